//! Comparisons and IN. They stay stock expressions, on bare columns wherever that is exact.

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use super::arithmetic::narrow_literals;
use crate::time::Zone;
use crate::types::Type;
use crate::value::Value;

pub fn compare(left: Value, op: Operator, right: Value, zone: Zone) -> Result<Expr> {
    let (left, right) = narrow_literals(left, right, zone)?;
    let place = format!("the comparison of `{}` with `{}`", left.name, right.name);
    let mut keys = comparable(vec![left, right], &place, zone)?;
    Ok(binary_expr(keys.remove(0), op, keys.remove(0)))
}

pub fn in_list(needle: Value, list: Vec<Value>, zone: Zone) -> Result<Expr> {
    let mut keys = comparable([needle].into_iter().chain(list).collect(), "IN", zone)?;
    let needle = keys.remove(0);
    // DataFusion intersects lists as if they held only constants other than NULL, so other items become comparisons.
    let (constants, others): (Vec<_>, Vec<_>) =
        keys.into_iter().partition(|key| key.as_literal().is_some_and(|constant| !constant.is_null()));
    let listed = (!constants.is_empty()).then(|| needle.clone().in_list(constants, false));
    let tests = listed.into_iter().chain(others.into_iter().map(|other| needle.clone().eq(other)));
    Ok(any(tests.collect()))
}

/// A balanced OR, so that a long list does not make a deep expression.
fn any(mut tests: Vec<Expr>) -> Expr {
    match tests.len() {
        0 | 1 => tests.pop().unwrap_or(lit(false)),
        length => {
            let second_half = tests.split_off(length / 2);
            any(tests).or(any(second_half))
        }
    }
}

/// AND or OR. DataFusion reduces `x IN (1, 2) AND x IN (3, 4)` to false even for a NULL, so it must not see that.
pub fn logical(left: Expr, op: Operator, right: Expr, zone: Zone) -> Result<Expr> {
    let is_union = |is_negated| is_negated == (op == Operator::And);
    let right = match (list_test(&left), list_test(&right)) {
        (Some((x, first)), Some((y, second)))
            if x == y && !(is_union(first) && is_union(second)) && has_list(&left) && has_list(&right) =>
        {
            Value::boolean(right).opaque(zone)?.expr
        }
        _ => right,
    };
    Ok(binary_expr(left, op, right))
}

/// What an expression tests against constants, and whether it is negated.
fn list_test(expr: &Expr) -> Option<(&Expr, bool)> {
    match expr {
        Expr::InList(list) => Some((&list.expr, list.negated)),
        Expr::Not(inner) => list_test(inner).map(|(needle, is_negated)| (needle, !is_negated)),
        Expr::BinaryExpr(binary) if binary.op == Operator::Eq => {
            Some((if binary.left.as_literal().is_some() { &binary.right } else { &binary.left }, false))
        }
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::Or | Operator::And) => list_test(&binary.left),
        _ => None,
    }
}

/// A lone `x = 1` is no list, but an OR of them becomes one.
fn has_list(expr: &Expr) -> bool {
    match expr {
        Expr::Not(inner) => has_list(inner),
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, Operator::Or | Operator::And) && list_test(&binary.left) == list_test(&binary.right)
        }
        other => matches!(other, Expr::InList(_)),
    }
}

/// Spark turns `i > 6.5` into `i > 6`, which shows in the column's name.
pub fn whole_bound(integer: &Value, op: Operator, bound: Value, zone: Zone) -> Result<Value> {
    let direction = match op {
        _ if !(integer.ty.is_integer() && bound.ty.is_decimal() && bound.is_written_literal) => return Ok(bound),
        Operator::Gt | Operator::LtEq => "decimal_floor",
        Operator::GtEq | Operator::Lt => "decimal_ceil",
        _ => return Ok(bound),
    };
    let whole = Value::kernel(direction, [bound.expr.clone()], Type::Decimal(38, 0), zone)?.cast(Type::Long, zone)?;
    Ok(whole.constant_integer().map_or(bound, |number| whole.named(number.to_string())))
}

/// The keys of values in the type that Spark compares them in, or in a narrower one that gives the same answers.
fn comparable(values: Vec<Value>, place: &str, zone: Zone) -> Result<Vec<Expr>> {
    let ty = match Type::widest(values.iter().map(|value| value.ty), place)? {
        Type::Null => Type::Int,
        ty => ty,
    };
    let values = match in_column_type(&values, ty, zone) {
        Some(narrow) => narrow,
        None => values.into_iter().map(|value| value.cast(ty, zone)).collect::<Result<_>>()?,
    };
    values.iter().map(Value::key).collect()
}

/// Where one value varies and the constants all fit its type, it needs no cast, and Parquet statistics can be used.
fn in_column_type(values: &[Value], wide: Type, zone: Zone) -> Option<Vec<Value>> {
    let mut columns = values.iter().filter(|value| value.constant().is_none());
    let narrow = columns.next().filter(|_| columns.next().is_none())?.ty;
    let is_shift = (narrow, wide) == (Type::TimestampNtz, Type::Timestamp) && matches!(zone, Zone::Fixed(_));
    if narrow == Type::Null || !(narrow.widens_to(wide) || is_shift) {
        return None;
    }
    let narrowed = |value: &Value| {
        if value.constant().is_none() {
            return Some(value.clone());
        }
        let constant = value.clone().cast(wide, zone).ok()?;
        let narrowed = constant.clone().cast(narrow, zone).ok()?;
        (narrowed.clone().cast(wide, zone).ok()?.constant()? == constant.constant()?).then_some(narrowed)
    };
    values.iter().map(narrowed).collect()
}
