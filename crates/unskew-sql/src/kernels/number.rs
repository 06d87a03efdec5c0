//! Checked integer arithmetic, and Java's floating point.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::arrow::error::ArrowError;
use datafusion::error::{DataFusionError, Result};

use super::{Args, Kernel, decimal, fallible, total};
use crate::error::bad_value;
use crate::types::Type::{Decimal, Double, Float};

pub(super) const KERNELS: &[Kernel] = &[
    fallible("add", |a| checked(a, numeric::add(&*a.datum(0), &*a.datum(1)))),
    fallible("subtract", |a| checked(a, numeric::sub(&*a.datum(0), &*a.datum(1)))),
    fallible("multiply", |a| checked(a, numeric::mul(&*a.datum(0), &*a.datum(1)))),
    fallible("negate", |a| checked(a, numeric::neg(&a.arrays[0]))),
    total("flip_sign", |a| Ok(numeric::neg_wrapping(&a.arrays[0])?)),
    fallible("divide", |a| a.try2(|x: f64, y: f64| nonzero(y).map(|y| Some(x / y)))),
    fallible("quotient", |a| a.try2(|x: i64, y: i64| x.checked_div(nonzero(y)?).map(Some).ok_or_else(|| overflow(a)))),
    fallible("remainder", |a| match a.result_type() {
        Float => a.try2(|x: f32, y: f32| Ok(Some(x % nonzero(y)?))),
        Double => a.try2(|x: f64, y: f64| Ok(Some(x % nonzero(y)?))),
        _ => a.try2(|x: i64, y: i64| Ok(Some(x.wrapping_rem(nonzero(y)?)))),
    }),
    fallible("pmod", |a| match a.result_type() {
        Float => a.try2(|x: f32, y: f32| Ok(Some(if x % nonzero(y)? < 0.0 { (x % y + y) % y } else { x % y }))),
        Double => a.try2(|x: f64, y: f64| Ok(Some(if x % nonzero(y)? < 0.0 { (x % y + y) % y } else { x % y }))),
        _ => a.try2(|x: i64, y: i64| {
            let rest = x.wrapping_rem(nonzero(y)?);
            Ok(Some(if rest < 0 { rest.wrapping_add(y).wrapping_rem(y) } else { rest }))
        }),
    }),
    fallible("abs", |a| match a.result_type() {
        Float => a.unary(f32::abs),
        Double => a.unary(f64::abs),
        Decimal(..) => a.unary(i128::wrapping_abs),
        _ => a.try1(|x: i64| x.checked_abs().map(Some).ok_or_else(|| overflow(a))),
    }),
    fallible("round", |a| match a.result_type() {
        Double => a.map2(|x: f64, digits: i32| {
            let digits = digits.clamp(-400, 400);
            decimal::from_double(x, digits).map_or(x, |rounded| decimal::to_double(rounded, digits))
        }),
        _ => a.try2(|x: i64, digits: i32| {
            let digits = digits.clamp(-38, 0);
            let rounded =
                decimal::rescale(x.into(), 0, digits).and_then(|rounded| decimal::rescale(rounded, digits, 0));
            rounded.and_then(|rounded| i64::try_from(rounded).ok()).map(Some).ok_or_else(|| overflow(a))
        }),
    }),
    total("floor", |a| a.unary(|x: f64| if x.is_nan() { 0.0 } else { x.floor() })),
    total("ceil", |a| a.unary(|x: f64| if x.is_nan() { 0.0 } else { x.ceil() })),
    // DataFusion simplifies its own `x ^ x` to 0 even for NULL.
    total("bit_and", |a| a.map2(|x: i64, y: i64| x & y)),
    total("bit_or", |a| a.map2(|x: i64, y: i64| x | y)),
    total("bit_xor", |a| a.map2(|x: i64, y: i64| x ^ y)),
    total("sign", |a| a.unary(|x: f64| if x == 0.0 { x } else { x.signum() })),
    total("sqrt", |a| a.unary(f64::sqrt)),
    total("cbrt", |a| a.unary(f64::cbrt)),
    total("exp", |a| a.unary(f64::exp)),
    total("sin", |a| a.unary(f64::sin)),
    total("cos", |a| a.unary(f64::cos)),
    total("tan", |a| a.unary(f64::tan)),
    total("asin", |a| a.unary(f64::asin)),
    total("acos", |a| a.unary(f64::acos)),
    total("atan", |a| a.unary(f64::atan)),
    total("degrees", |a| a.unary(f64::to_degrees)),
    total("radians", |a| a.unary(f64::to_radians)),
    total("atan2", |a| a.map2(|y: f64, x: f64| (y + 0.0).atan2(x + 0.0))),
    // Unlike C, Java has no answer for 1 to the power of NaN or infinity.
    total("pow", |a| a.map2(|x: f64, y: f64| if x.abs() == 1.0 && !y.is_finite() { f64::NAN } else { x.powf(y) })),
    total("ln", |a| a.try1(|x: f64| Ok(positive(x).map(f64::ln)))),
    total("log10", |a| a.try1(|x: f64| Ok(positive(x).map(f64::log10)))),
    total("log", |a| {
        a.try2(|base: f64, x: f64| Ok(positive(base).zip(positive(x)).map(|(base, x)| x.ln() / base.ln())))
    }),
    total("isnan", |a| a.map1(f64::is_nan)),
    total("normalize", |a| match a.result_type() {
        Float => a.unary(|x: f32| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        _ => a.unary(|x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 }),
    }),
    // An integer that sorts as the double does in Spark, so that stock min and max treat NaN as the largest.
    total("float_rank", |a| a.unary(|x: f64| flip_negative(if x.is_nan() { f64::NAN } else { x }.to_bits() as i64))),
    total("float_of_rank", |a| a.unary(|rank: i64| f64::from_bits(flip_negative(rank) as u64))),
];

pub fn division_by_zero() -> DataFusionError {
    bad_value("division by zero; try_divide or nullif gives NULL instead")
}

fn overflow(a: &Args) -> DataFusionError {
    bad_value(format!("overflow: a result does not fit in {}", a.result_type()))
}

fn checked(a: &Args, result: Result<ArrayRef, ArrowError>) -> Result<ArrayRef> {
    result.map_err(|error| if matches!(error, ArrowError::ArithmeticOverflow(_)) { overflow(a) } else { error.into() })
}

fn nonzero<T: Default + PartialEq>(divisor: T) -> Result<T> {
    if divisor == T::default() { Err(division_by_zero()) } else { Ok(divisor) }
}

/// The argument of a logarithm, which is NULL from zero down.
fn positive(x: f64) -> Option<f64> {
    (x > 0.0 || x.is_nan()).then_some(x)
}

fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

pub fn finite_or_null(doubles: &ArrayRef) -> ArrayRef {
    Arc::new(doubles.as_primitive::<Float64Type>().unary_opt::<_, Float64Type>(|x| x.is_finite().then_some(x)))
}
