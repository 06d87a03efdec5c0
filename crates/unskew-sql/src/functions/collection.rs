//! Taking arrays and structs apart.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};

use super::text::check_regex;
use super::{Call, Function, function};
use crate::error::{mistake, refusal, unknown};
use crate::kernels::{self, OnError};
use crate::time::Zone;
use crate::types::Type::{self, *};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("split", 2..=3, |c| {
        check_regex(c.or_default(2, Value::int(-1)))?;
        let args = [c.arg(0, Text)?.expr, c.arg(1, Text)?.expr, lit(c.constant_int(2)?)];
        any_kernel("split", args, &array_of(DataType::Utf8View), OnError::Fail, c.zone)
    }),
    function("size cardinality", 1..=1, |c| match c.args[0].nested {
        Some(DataType::List(_) | DataType::Map(..)) => Value::kernel("size", [c.args[0].expr.clone()], Int, c.zone),
        _ => Err(c.wrong_type(0, "an array or map")),
    }),
    function("element_at", 2..=2, |c| element(&c.args[0], "element_at", c.args[1].clone(), OnError::Fail, c.zone)),
    function("try_element_at", 2..=2, |c| element(&c.args[0], "element_at", c.args[1].clone(), OnError::Null, c.zone)),
    function("get", 2..=2, |c| element(&c.args[0], "subscript", c.args[1].clone(), OnError::Null, c.zone)),
    function("sort_array", 1..=1, |c| {
        let array = c.or_default(1, Value::boolean(lit(true)).named("true")).args[0].clone();
        match (item_type(c)?, &array.nested) {
            (Nested | Float | Double, _) | (_, None) => {
                Err(refusal("`sort_array` of floating point or nested elements"))
            }
            (_, Some(list)) => any_kernel("sort_array", [array.expr], list, OnError::Fail, c.zone),
        }
    }),
    function("array_join", 2..=2, |c| match item_type(c)? {
        Text => Value::kernel("array_join", [c.args[0].expr.clone(), c.arg(1, Text)?.expr], Text, c.zone),
        _ => Err(c.wrong_type(0, "an array of STRING")),
    }),
];

pub(super) fn array_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new_list_field(item, true)))
}

/// A kernel whose result may be of any Arrow type.
pub(super) fn any_kernel(
    name: &str,
    args: impl IntoIterator<Item = Expr>,
    returns: &DataType,
    on_error: OnError,
    zone: Zone,
) -> Result<Value> {
    Ok(Value::from_arrow(kernels::call(name, args, returns.clone(), on_error)?, returns, zone))
}

fn item_type(call: &Call) -> Result<Type> {
    match &call.args[0].nested {
        Some(DataType::List(item)) => Ok(Type::of(item.data_type())),
        _ => Err(call.wrong_type(0, "an array")),
    }
}

pub fn element(array: &Value, kernel: &str, index: Value, on_error: OnError, zone: Zone) -> Result<Value> {
    match &array.nested {
        Some(DataType::List(item)) if index.ty.is_integer() || index.ty == Null => {
            any_kernel(kernel, [array.expr.clone(), index.cast(Int, zone)?.expr], item.data_type(), on_error, zone)
        }
        _ => Err(refusal(format!("a look-up in `{}` that is not an integer index into an array", array.name))),
    }
}

pub fn field(parent: &Value, name: &str, zone: Zone) -> Result<Value> {
    let Some(DataType::Struct(fields)) = &parent.nested else {
        return Err(mistake(format!("`{}` is not a struct, so it has no field `{name}`", parent.name)));
    };
    let mut found = fields.iter().enumerate().filter(|(_, field)| field.name().to_lowercase() == name.to_lowercase());
    match (found.next(), found.next()) {
        (Some((index, field)), None) => {
            let value =
                any_kernel("field", [parent.expr.clone(), lit(index as i32)], field.data_type(), OnError::Fail, zone)?;
            Ok(value.named(format!("{}.{name}", parent.name)))
        }
        (None, _) => Err(unknown("field", name, fields.iter().map(|field| field.name().as_str()))),
        _ => Err(mistake(format!("`{}` has more than one field `{name}`", parent.name))),
    }
}
