//! `+`, `-`, `*`, `/`, `%` and `div`, on numbers, dates and intervals.

use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use crate::error::{mistake, refusal};
use crate::kernels::{self, OnError};
use crate::time::interval::{Unit, Units};
use crate::time::{DAY, Zone};
use crate::types::MAX_PRECISION;
use crate::types::Type::{self, *};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Division that gives NULL where it would fail.
    TryDivide,
    Quotient,
    Remainder,
    Pmod,
}

use Arithmetic::*;

impl Arithmetic {
    fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "/", "div", "%", "pmod"][self as usize]
    }

    fn kernel(self) -> &'static str {
        ["add", "subtract", "multiply", "divide", "divide", "quotient", "remainder", "pmod"][self as usize]
    }

    fn stock(self) -> Option<Operator> {
        [Operator::Plus, Operator::Minus, Operator::Multiply].get(self as usize).copied()
    }

    pub fn apply(self, left: Value, right: Value, zone: Zone) -> Result<Value> {
        let is_temporal = |value: &Value| value.ty.is_datetime() || matches!(value.ty, Interval(_));
        if is_temporal(&left) || is_temporal(&right) {
            return self.on_times(left, right, zone);
        }
        let name = format!("({} {} {})", left.name, self.symbol(), right.name);
        let (left, right) = narrow_literals(left, right, zone)?;
        let ty = match (left.ty.wider(right.ty), self) {
            (Some(Null), Quotient) => Long,
            (Some(Null), _) => Double,
            (Some(Decimal(..)), Divide | TryDivide) if left.ty == Null => Double,
            (Some(Decimal(..)), _) => return Ok(self.on_decimals(left, right, zone)?.named(name)),
            (Some(ty), Divide | TryDivide) if ty.is_number() => Double,
            (Some(ty), Quotient) if ty.is_integer() => Long,
            (Some(ty), _) if ty.is_number() && self != Quotient => ty,
            _ => return Err(self.mismatch(&left, &right)),
        };
        // One remainder kernel serves integers of every width.
        let working = if ty.is_integer() && self.stock().is_none() { Long } else { ty };
        let operand = |value: Value| value.cast(ty, zone)?.cast(working, zone);
        let (left, right) = (operand(left)?.expr, operand(right)?.expr);
        let result = match self.stock() {
            Some(op) if ty.is_float() => Value::new(binary_expr(left, op, right), ty),
            _ => self.call(self.kernel(), left, right, working)?.cast(ty, zone)?,
        };
        Ok(result.named(name))
    }

    fn call(self, kernel: &str, left: Expr, right: Expr, ty: Type) -> Result<Value> {
        let on_error = if self == TryDivide { OnError::Null } else { OnError::Fail };
        Ok(Value::new(kernels::call(kernel, [left, right], ty.arrow(Zone::UTC), on_error)?, ty))
    }

    fn mismatch(self, left: &Value, right: &Value) -> DataFusionError {
        let (symbol, types) = (self.symbol(), format!("{} and {}", left.ty, right.ty));
        refusal(format!("`{} {symbol} {}`, on {types},", left.name, right.name))
    }

    fn on_decimals(self, left: Value, right: Value, zone: Zone) -> Result<Value> {
        // A NULL takes the type of the other side.
        let digits = |own: &Value, other: &Value| own.ty.digits().or(other.ty.digits()).unwrap_or_default();
        let ((p1, s1), (p2, s2)) = (digits(&left, &right), digits(&right, &left));
        let (left, right) = (left.cast(Decimal(p1, s1), zone)?.expr, right.cast(Decimal(p2, s2), zone)?.expr);
        let (precision, scale) = match self {
            Add | Subtract => ((p1 - s1).max(p2 - s2) + s1.max(s2) + 1, s1.max(s2)),
            Multiply => (p1 + p2 + 1, s1 + s2),
            Divide | TryDivide => (p1 - s1 + s2 + (s1 + p2 + 1).max(6), (s1 + p2 + 1).max(6)),
            Remainder | Pmod => ((p1 - s1).min(p2 - s2) + s1.max(s2), s1.max(s2)),
            Quotient => (MAX_PRECISION, 0),
        };
        let ty = Type::adjusted_decimal(precision, scale);
        // The kernel folds constants at once. DataFusion would turn `x * 0` into a zero of another type.
        let is_zero = |expr: &Expr| matches!(expr.as_literal(), Some(ScalarValue::Decimal128(Some(0), ..)));
        let are_constants = left.as_literal().and(right.as_literal()).is_some();
        let is_special = are_constants || (self == Multiply && (is_zero(&left) || is_zero(&right)));
        match self.stock() {
            Some(op) if precision <= MAX_PRECISION && !is_special => Ok(Value::new(binary_expr(left, op, right), ty)),
            _ => {
                let result = self.call(&format!("decimal_{}", self.kernel()), left, right, ty)?;
                result.cast(if self == Quotient { Long } else { ty }, zone)
            }
        }
    }

    fn on_times(self, left: Value, right: Value, zone: Zone) -> Result<Value> {
        let name = format!("({} {} {})", left.name, self.symbol(), right.name);
        let is_days = |ty| matches!(ty, Byte | Short | Int);
        match (self, left.ty, right.ty) {
            (Add | Subtract, Interval(_), Interval(_)) if let Some(ty) = left.ty.wider(right.ty) => {
                Ok(Value::kernel(self.kernel(), [left.expr, right.expr], ty, zone)?.named(name))
            }
            (Add, Interval(_), time) if time.is_datetime() => self.on_times(right, left, zone),
            (Add, days, Date) if is_days(days) => self.on_times(right, left, zone),
            (Add | Subtract, Date, days) if is_days(days) => {
                let function = if self == Add { "date_add" } else { "date_sub" };
                let name = format!("{function}({}, {})", left.name, right.name);
                Ok(Value::kernel(function, [left.expr, right.cast(Int, zone)?.expr], Date, zone)?.named(name))
            }
            (Add | Subtract, time, Interval(units)) if time.is_datetime() => self.shift(left, right, units, zone),
            (Add | Subtract, Text, Interval(units)) if !units.counts_months() => {
                self.shift(left, right, units, zone)?.cast(Text, zone)
            }
            (Subtract, Date, Date) => {
                let days = Value::kernel("datediff", [left.expr, right.expr], Int, zone)?.cast(Long, zone)?;
                let ty = Interval(Units(Unit::Day, Unit::Day));
                Ok(Value::kernel("scale_units", [days.expr, lit(DAY)], ty, zone)?.named(name))
            }
            (Subtract, end, start) if end.is_datetime() && start.is_datetime() => {
                let common = Type::widest([end, start], "a subtraction")?;
                let local = |time: Value| time.cast(common, zone)?.cast(TimestampNtz, zone);
                Ok(Value::kernel(
                    "local_difference",
                    [local(left)?.expr, local(right)?.expr],
                    Interval(Units::TIME),
                    zone,
                )?
                .named(name))
            }
            (Multiply, count, Interval(_)) if count.is_integer() => self.on_times(right, left, zone),
            (Multiply, Interval(units), count) if count.is_integer() => {
                let (stored, units) = if units.counts_months() { (Int, Units::MONTHS) } else { (Long, Units::TIME) };
                let size = Value::kernel("retype", [left.expr], stored, zone)?.cast(Long, zone)?;
                let product = Multiply.apply(size, right, zone)?.cast(stored, zone)?;
                Ok(Value::kernel("retype", [product.expr], Interval(units), zone)?.named(name))
            }
            _ => Err(self.mismatch(&left, &right)),
        }
    }

    /// A date or timestamp plus or minus an interval.
    fn shift(self, time: Value, interval: Value, units: Units, zone: Zone) -> Result<Value> {
        let name = format!("{} {} {}", time.name, self.symbol(), interval.name);
        let days = format!("extractansiintervaldays({})", interval.name);
        let step = if self == Add { interval } else { negate(interval, zone)? };
        if time.ty == Date && units.counts_months() {
            return Ok(Value::kernel("add_months", [time.expr, step.expr], Date, zone)?.named(name));
        }
        if time.ty == Date && units.1 == Unit::Day {
            let name = format!("date_add({}, {})", time.name, if self == Add { days } else { format!("(- {days})") });
            return Ok(Value::kernel("date_add", [time.expr, step.cast(Int, zone)?.expr], Date, zone)?.named(name));
        }
        let (ty, time_zone) = if time.ty == TimestampNtz { (TimestampNtz, Zone::UTC) } else { (Timestamp, zone) };
        let kernel = if units.counts_months() { "timestamp_add_months" } else { "timestamp_add" };
        Ok(Value::kernel(kernel, [time.cast(ty, zone)?.expr, step.expr, lit(time_zone.name())], ty, zone)?.named(name))
    }
}

/// Next to a decimal, an integer literal counts with only the digits that it has.
pub fn narrow_literals(left: Value, right: Value, zone: Zone) -> Result<(Value, Value)> {
    let narrow = |value: Value, other: Type| match value.constant_integer() {
        Some(number) if value.is_written_literal && other.is_decimal() && value.ty != Byte => {
            value.cast(Decimal(number.unsigned_abs().to_string().len() as i32, 0), zone)
        }
        _ => Ok(value),
    };
    let left_type = left.ty;
    Ok((narrow(left, right.ty)?, narrow(right, left_type)?))
}

pub fn negate(value: Value, zone: Zone) -> Result<Value> {
    let name = format!("(- {})", value.name);
    let value = signed(value, zone)?;
    let kernel = if value.ty.is_float() || value.ty.is_decimal() { "flip_sign" } else { "negate" };
    Ok(Value::kernel(kernel, [value.expr], value.ty, zone)?.named(name))
}

/// The operand of a unary `+` or `-`.
pub fn signed(value: Value, zone: Zone) -> Result<Value> {
    match value.ty {
        Text | Null => value.cast(Double, zone),
        ty if ty.is_number() || matches!(ty, Interval(_)) => value.cast(ty, zone),
        ty => Err(mistake(format!("a sign needs a number or an interval, but `{}` is {ty}", value.name))),
    }
}

pub fn bitwise(kernel: &str, symbol: &str, left: Value, right: Value, zone: Zone) -> Result<Value> {
    let name = format!("({} {symbol} {})", left.name, right.name);
    let Some(ty) = left.ty.wider(right.ty).filter(|ty| ty.is_integer()) else {
        return Err(mistake(format!("`{name}` needs integers, not {} and {}", left.ty, right.ty)));
    };
    let operands = [left.cast(Long, zone)?.expr, right.cast(Long, zone)?.expr];
    Ok(Value::kernel(kernel, operands, Long, zone)?.cast(ty, zone)?.named(name))
}
