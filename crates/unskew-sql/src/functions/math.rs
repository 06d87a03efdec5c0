//! Functions of numbers, and casts that are written as functions.

use std::f64::consts;

use datafusion::error::Result;
use datafusion::functions::math::random;
use datafusion::logical_expr::lit;

use super::arithmetic::{Arithmetic, negate};
use super::{Call, Function, function};
use crate::types::Type::{self, *};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("abs", 1..=1, |c| in_widest(c, c.number(0)?, "abs", None)),
    function("negative", 1..=1, |c| negate(c.args[0].clone(), c.zone)),
    function("round", 1..=2, round),
    function("floor", 1..=1, |c| whole(c.show_upper(), "floor")),
    function("ceil", 1..=1, |c| whole(c.show_upper(), "ceil")),
    function("ceiling", 1..=1, |c| whole(c, "ceil")),
    function("mod", 2..=2, |c| operator(c, Arithmetic::Remainder)),
    function("pmod", 2..=2, |c| operator(c, Arithmetic::Pmod)),
    function("try_divide", 2..=2, |c| operator(c, Arithmetic::TryDivide)),
    function("sign", 1..=1, |c| c.own_kernel(&[Double], Double)),
    function("signum", 1..=1, |c| c.show_upper().kernel("sign", &[Double], Double)),
    function("sqrt cbrt exp log10 sin cos tan asin acos atan degrees radians", 1..=1, |c| {
        c.show_upper().own_kernel(&[Double], Double)
    }),
    function("ln", 1..=1, |c| c.own_kernel(&[Double], Double)),
    function("log2", 1..=1, |c| {
        let number = c.show_upper().arg(0, Double)?.expr;
        Value::kernel("log", [lit(2.0), number], Double, c.zone)
    }),
    function("log", 1..=2, |c| {
        if c.args.len() == 1 {
            c.args.insert(0, Value::new(lit(consts::E), Double).named("E()"));
        }
        c.show_upper().own_kernel(&[Double, Double], Double)
    }),
    function("atan2", 2..=2, |c| c.show_upper().own_kernel(&[Double, Double], Double)),
    function("pow", 2..=2, |c| c.own_kernel(&[Double, Double], Double)),
    function("power", 2..=2, |c| c.show_upper().kernel("pow", &[Double, Double], Double)),
    function("pi e", 0..=0, |c| {
        Ok(Value::new(lit(if c.show_upper().name == "pi" { consts::PI } else { consts::E }), Double))
    }),
    function("rand random", 0..=0, |c| {
        Value::kernel("call_site", [random().call(vec![]), lit(c.show_as("rand").site)], Double, c.zone)
    }),
    function("boolean tinyint smallint int bigint float double decimal string binary date timestamp", 1..=1, |c| {
        c.shown = Some(c.args[0].name.clone());
        c.args[0].clone().cast(Type::parse(&c.name)?, c.zone)
    }),
];

fn operator(call: &Call, op: Arithmetic) -> Result<Value> {
    op.apply(call.args[0].clone(), call.args[1].clone(), call.zone)
}

/// Runs a kernel in BIGINT or DOUBLE, and casts the result back to the number's own type.
fn in_widest(call: &Call, number: Value, kernel: &str, digits: Option<i32>) -> Result<Value> {
    let ty = number.ty;
    let wide = match ty {
        Float => Double,
        _ if ty.is_integer() => Long,
        _ => ty,
    };
    let args = [number.cast(wide, call.zone)?.expr].into_iter().chain(digits.map(lit));
    Value::kernel(kernel, args, wide, call.zone)?.cast(ty, call.zone)
}

fn round(call: &mut Call) -> Result<Value> {
    let (digits, number) = (call.or_default(1, Value::int(0)).constant_int(1)?, call.number(0)?);
    let Decimal(precision, scale) = number.ty else { return in_widest(call, number, "round", Some(digits)) };
    // Rounding up may carry into one more digit.
    let whole = precision - scale + 1;
    let ty = match digits {
        ..0 => Type::bounded_decimal(whole.max(1_i32.saturating_sub(digits)), 0),
        _ => Type::bounded_decimal(whole + scale.min(digits), scale.min(digits)),
    };
    Value::kernel("decimal_round", [number.expr, lit(digits)], ty, call.zone)
}

fn whole(call: &Call, direction: &str) -> Result<Value> {
    let number = call.number(0)?;
    match number.ty {
        Decimal(_, 0) | Long => Ok(number),
        Decimal(precision, scale) => {
            Value::kernel(&format!("decimal_{direction}"), [number.expr], Decimal(precision - scale + 1, 0), call.zone)
        }
        _ => call.kernel(direction, &[Double], Double)?.cast(Long, call.zone),
    }
}
