//! An expression with its Spark type and name, and the casts between types.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, cast, lit};

use crate::error::{mistake, refusal};
use crate::kernels::{self, OnError};
use crate::time::Zone;
use crate::types::Type::{self, *};

#[derive(Clone, Debug)]
pub struct Value {
    pub expr: Expr,
    pub ty: Type,
    /// How Spark prints the expression, which is the name of a column without an alias.
    pub name: String,
    /// Whether the user wrote a literal here. Spark types `2` and `1 + 1` differently next to a decimal.
    pub is_written_literal: bool,
    /// The Arrow type of a `Nested` value.
    pub nested: Option<DataType>,
}

impl Value {
    pub fn new(expr: Expr, ty: Type) -> Self {
        Self { expr, ty, name: String::new(), is_written_literal: false, nested: None }
    }

    /// Brings an expression of any Arrow type into the form that its Spark type has.
    pub fn from_arrow(expr: Expr, arrow: &DataType, zone: Zone) -> Self {
        match Type::of(arrow) {
            Nested => Self { nested: Some(arrow.clone()), ..Self::new(expr, Nested) },
            ty if ty.arrow(zone) == *arrow => Self::new(expr, ty),
            ty => Self::new(cast(expr, ty.arrow(zone)), ty),
        }
    }

    pub fn int(number: i32) -> Self {
        Self::new(lit(number), Int).named(number.to_string())
    }

    pub fn text(text: &str) -> Self {
        Self::new(lit(ScalarValue::Utf8View(Some(text.into()))), Text).named(text)
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, Boolean)
    }

    pub fn null() -> Self {
        Self::new(lit(ScalarValue::Null), Null).named("NULL")
    }

    /// The result of one of our kernels.
    pub fn kernel(name: &str, args: impl IntoIterator<Item = Expr>, ty: Type, zone: Zone) -> Result<Self> {
        Ok(Self::new(kernels::call(name, args, ty.arrow(zone), OnError::Fail)?, ty))
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Another expression of the same type and name.
    pub fn with_expr(&self, expr: Expr) -> Self {
        Self { nested: self.nested.clone(), ..Self::new(expr, self.ty).named(&self.name) }
    }

    pub fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn constant_text(&self) -> Option<&str> {
        self.constant()?.try_as_str()?
    }

    pub fn constant_integer(&self) -> Option<i64> {
        match self.constant().filter(|_| self.ty.is_integer())?.cast_to(&DataType::Int64) {
            Ok(ScalarValue::Int64(number)) => number,
            _ => None,
        }
    }

    pub fn cast(self, target: Type, zone: Zone) -> Result<Self> {
        self.cast_or(target, zone, OnError::Fail)
    }

    pub fn cast_or(self, target: Type, zone: Zone, on_error: OnError) -> Result<Self> {
        let arrow = target.arrow(zone);
        let expr = match (self.ty, target) {
            (source, _) if source == target => return Ok(Self { is_written_literal: false, ..self }),
            (Nested, _) => return Err(refusal(format!("a cast of an array, map or struct to {target}"))),
            (Null, _) => lit(ScalarValue::try_new_null(&arrow)?),
            (Interval(source), Interval(units)) if source.merge(units) == Some(units) => self.expr,
            (source, _) if source.widens_to(target) => match self.constant() {
                Some(constant) => lit(constant.cast_to(&arrow)?),
                None => cast(self.expr, arrow),
            },
            (Interval(units), Text) => {
                kernels::call("interval_text", [self.expr, lit(units.0 as i32), lit(units.1 as i32)], arrow, on_error)?
            }
            (Interval(units), _) if target.is_integer() => {
                let count = Self::kernel("interval_count", [self.expr, lit(units.1.size())], Long, zone)?;
                count.cast_or(target, zone, on_error)?.expr
            }
            (Text, _) if target.is_datetime() && self.constant_text().is_some_and(is_special_date) => {
                return Err(refusal(format!("the special date '{}'", self.constant_text().unwrap_or_default())));
            }
            (source, _) => {
                let kernel = cast_kernel(source, target)?;
                let zone = (source == Timestamp || target == Timestamp).then(|| lit(zone.name()));
                kernels::call(kernel, [self.expr].into_iter().chain(zone), arrow, on_error)?
            }
        };
        Ok(Self::new(expr, target).named(self.name))
    }

    /// The expression to compare, sort, group or join by. Spark has one zero and one NaN, above all numbers.
    pub fn key(&self) -> Result<Expr> {
        match self.ty {
            Nested => Err(refusal(format!("comparing, sorting or grouping the array, map or struct `{}`", self.name))),
            Float | Double => Ok(Self::kernel("normalize", [self.expr.clone()], self.ty, Zone::UTC)?.expr),
            _ => Ok(self.expr.clone()),
        }
    }

    /// The same value, out of reach of DataFusion's simplifier.
    pub fn opaque(self, zone: Zone) -> Result<Self> {
        Ok(Self::kernel("opaque", [self.expr], self.ty, zone)?.named(self.name))
    }

    pub fn condition(self, place: &str) -> Result<Expr> {
        match self.ty {
            Boolean | Null => Ok(self.cast(Boolean, Zone::UTC)?.expr),
            other => Err(mistake(format!("{place} needs a BOOLEAN, but `{}` is {other}", self.name))),
        }
    }
}

/// The kernel for a cast that is not a plain widening.
fn cast_kernel(source: Type, target: Type) -> Result<&'static str> {
    Ok(match (source, target) {
        (Binary, Text) => "decode_utf8",
        (Text, Binary) => "encode_utf8",
        (_, Text) => "to_text",
        (Text, _) => "parse",
        (Timestamp | TimestampNtz, Date | Timestamp | TimestampNtz) => "convert_timestamp",
        (Date, Timestamp | TimestampNtz) => "midnight",
        (Timestamp, _) if target.is_number() => "timestamp_to_number",
        (_, Timestamp) if source.is_number() => "number_to_timestamp",
        (_, Boolean) if source.is_number() => "is_nonzero",
        (_, Float | Double) if source.is_number() || source == Boolean => "to_float",
        _ if target.is_number() && (source.is_number() || source == Boolean) => "to_exact",
        (Interval(_), _) | (_, Interval(_)) => return Err(refusal(format!("a cast of {source} to {target}"))),
        _ => return Err(mistake(format!("cannot cast {source} to {target}"))),
    })
}

/// Spark reads these words as dates, but only where they are constants.
fn is_special_date(text: &str) -> bool {
    let word = text.split_whitespace().next().unwrap_or_default();
    ["epoch", "now", "today", "yesterday", "tomorrow"].iter().any(|special| word.eq_ignore_ascii_case(special))
}

pub fn names(values: &[Value]) -> String {
    values.iter().map(|value| value.name.as_str()).collect::<Vec<_>>().join(", ")
}
