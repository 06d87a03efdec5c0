//! Comparisons and IN. They stay stock expressions, on bare columns wherever that is exact.

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator, binary_expr};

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
    Ok(keys.remove(0).in_list(keys, false))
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
