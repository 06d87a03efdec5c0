//! CASE, and the functions that choose among their arguments.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::core::{coalesce as stock_coalesce, greatest, least};
use datafusion::logical_expr::{Case, Expr, Operator, cast};

use super::comparison::compare;
use super::{Call, Function, MANY, function};
use crate::error::mistake;
use crate::guard::lazy_case;
use crate::kernels::can_fail;
use crate::time::Zone;
use crate::types::Type::{self, *};
use crate::value::{Value, names};

pub(super) const FUNCTIONS: &[Function] = &[
    function("coalesce", 1..=MANY, |c| coalesce(c.args.clone(), c.zone)),
    function("nvl ifnull", 2..=2, |c| coalesce(c.args.clone(), c.zone)),
    function("zeroifnull", 1..=1, |c| coalesce(vec![c.args[0].clone(), Value::int(0)], c.zone)),
    function("if", 3..=3, |c| {
        c.shown = Some(format!("(IF({}))", names(&c.args)));
        choose(c.args[0].clone().condition("`if`")?, c)
    }),
    function("nvl2", 3..=3, |c| choose(c.args[0].expr.clone().is_not_null(), c)),
    function("nullif", 2..=2, |c| null_if(c, c.args[1].clone())),
    function("nullifzero", 1..=1, |c| null_if(c, Value::int(0))),
    function("isnull", 1..=1, |c| {
        c.shown = Some(format!("({} IS NULL)", c.args[0].name));
        Ok(Value::boolean(c.args[0].expr.clone().is_null()))
    }),
    function("isnotnull", 1..=1, |c| {
        c.shown = Some(format!("({} IS NOT NULL)", c.args[0].name));
        Ok(Value::boolean(c.args[0].expr.clone().is_not_null()))
    }),
    function("isnan", 1..=1, |c| Ok(Value::boolean(c.own_kernel(&[Double], Boolean)?.expr.is_true()))),
    function("nanvl", 2..=2, |c| {
        let ty = if matches!((c.ty(0), c.ty(1)), (Float, Float | Null)) { Float } else { Double };
        case(vec![(c.kernel("isnan", &[Double], Boolean)?.expr, c.arg(1, ty)?)], c.arg(0, ty)?, c.zone)
    }),
    function("greatest least", 2..=MANY, |c| {
        let ty = Type::widest(c.args.iter().map(|arg| arg.ty), &format!("`{}`", c.name))?;
        if ty != Text && c.args.iter().any(|arg| arg.ty == Text) {
            return Err(mistake(format!("`{}` cannot mix STRING with other types", c.name)));
        }
        let keys = c.args.iter().map(|arg| arg.clone().cast(ty, c.zone)?.key()).collect::<Result<_>>()?;
        Ok(Value::new(if c.name == "least" { least() } else { greatest() }.call(keys), ty))
    }),
];

fn choose(condition: Expr, call: &Call) -> Result<Value> {
    case(vec![(condition, call.args[1].clone())], call.args[2].clone(), call.zone)
}

fn null_if(call: &Call, other: Value) -> Result<Value> {
    let is_equal = compare(call.args[0].clone(), Operator::Eq, other, call.zone)?;
    case(vec![(is_equal, Value::null())], call.args[0].clone(), call.zone)
}

pub fn case(branches: Vec<(Expr, Value)>, otherwise: Value, zone: Zone) -> Result<Value> {
    let ty = Type::widest(branches.iter().map(|(_, then)| then.ty).chain([otherwise.ty]), "the results of a CASE")?;
    let branches = branches.into_iter().map(|(when, then)| Ok((when, then.cast(ty, zone)?.expr)));
    let (branches, otherwise) = (branches.collect::<Result<Vec<_>>>()?, otherwise.cast(ty, zone)?.expr);
    if ty == Boolean && (can_fail(&otherwise) || branches.iter().any(|(when, then)| can_fail(when) || can_fail(then))) {
        return Ok(Value::boolean(lazy_case(branches, otherwise)));
    }
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    Ok(Value::new(Expr::Case(Case::new(None, branches, Some(Box::new(otherwise)))), ty))
}

pub fn coalesce(values: Vec<Value>, zone: Zone) -> Result<Value> {
    let ty = Type::widest(values.iter().map(|value| value.ty), "`coalesce`")?;
    let exprs = values.into_iter().map(|value| Ok(value.cast(ty, zone)?.expr)).collect::<Result<Vec<_>>>()?;
    if ty == Boolean && exprs.iter().any(can_fail) {
        // For the same reason as in `lazy_case`.
        let numbers = exprs.into_iter().map(|expr| cast(expr, DataType::Int8)).collect();
        return Ok(Value::boolean(cast(stock_coalesce().call(numbers), DataType::Boolean)));
    }
    Ok(Value::new(stock_coalesce().call(exprs), ty))
}
