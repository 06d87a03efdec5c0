//! Decimal arithmetic that rounds half up and checks the result's precision.

use std::fmt::LowerExp;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, i256};
use datafusion::error::{DataFusionError, Result};

use super::number::division_by_zero;
use super::{Args, Kernel, fallible, total};
use crate::error::bad_value;

pub(super) const KERNELS: &[Kernel] = &[
    fallible("decimal_add", |a| add(a, 1)),
    fallible("decimal_subtract", |a| add(a, -1)),
    fallible("decimal_multiply", |a| {
        let (from, to) = (scale_of(a, 0) + scale_of(a, 1), result_scale(a));
        checked(a, |x, y| {
            Ok(match x.checked_mul(y) {
                Some(product) if from - to < 38 => rescale(product, from, to),
                _ => rescale_wide(wide(x).wrapping_mul(wide(y)), from, to),
            })
        })
    }),
    fallible("decimal_divide", |a| {
        let shift = result_scale(a) - scale_of(a, 0) + scale_of(a, 1);
        checked(a, |x, y| if y == 0 { Err(division_by_zero()) } else { Ok(divide(wide(x), y, shift)) })
    }),
    fallible("decimal_remainder", |a| aligned(a, |x, y| x.checked_rem(y))),
    fallible("decimal_pmod", |a| {
        aligned(a, |x, y| x.checked_rem(y).map(|rest| if rest.is_negative() { (rest + y) % y } else { rest }))
    }),
    fallible("decimal_quotient", |a| aligned(a, |x, y| x.checked_div(y))),
    fallible("decimal_round", |a| {
        let (from, to) = (scale_of(a, 0), result_scale(a));
        a.try2(|value: i128, digits: i32| {
            let digits = digits.clamp(-39, from);
            let rounded = rescale_wide(wide(value), from, digits);
            in_range(a, rounded.and_then(|rounded| if rounded == 0 { Some(0) } else { rescale(rounded, digits, to) }))
        })
    }),
    total("decimal_floor", |a| {
        let unit = POWERS[scale_of(a, 0) as usize];
        a.map1(|value: i128| value.div_euclid(unit))
    }),
    total("decimal_ceil", |a| {
        let unit = POWERS[scale_of(a, 0) as usize];
        a.map1(|value: i128| -(-value).div_euclid(unit))
    }),
    fallible("check_sum", |a| match a.arrays[0].data_type() {
        DataType::Decimal256(..) => a.try1(|sum: i256| in_range(a, sum.to_i128())),
        _ => a.try1(|sum: i128| in_range(a, Some(sum))),
    }),
    fallible("decimal_average", |a| {
        let shift = result_scale(a) - scale_of(a, 0);
        let average = |sum, count: i64| in_range(a, divide(sum, count.into(), shift));
        match a.arrays[0].data_type() {
            DataType::Decimal256(..) => a.try2(average),
            _ => a.try2(|sum: i128, count: i64| average(wide(sum), count)),
        }
    }),
    // Spark averages decimals of up to 11 digits as doubles, which shows when the result is a tie.
    fallible("short_decimal_average", |a| {
        let (unit, to) = (POWERS[scale_of(a, 0) as usize] as f64, result_scale(a));
        a.try2(|sum: i128, count: i64| in_range(a, from_double(sum as f64 / count as f64 / unit, to)))
    }),
];

const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

pub fn power_of_ten(exponent: i32) -> Option<i128> {
    POWERS.get(usize::try_from(exponent).ok()?).copied()
}

pub fn fits(value: i128, precision: i32) -> Option<i128> {
    (value.unsigned_abs() < POWERS[precision as usize] as u128).then_some(value)
}

fn wide(value: i128) -> i256 {
    i256::from_i128(value)
}

fn wide_power(exponent: i32) -> Option<i256> {
    power_of_ten(exponent).map(wide).or_else(|| wide(10).checked_pow(exponent.try_into().ok()?))
}

fn digits_of(data_type: &DataType) -> (i32, i32) {
    match *data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            (precision.into(), scale.into())
        }
        _ => (0, 0),
    }
}

fn scale_of(a: &Args, index: usize) -> i32 {
    digits_of(a.arrays[index].data_type()).1
}

fn result_scale(a: &Args) -> i32 {
    digits_of(a.returns()).1
}

fn in_range(a: &Args, value: Option<i128>) -> Result<Option<i128>> {
    value.and_then(|value| fits(value, digits_of(a.returns()).0)).map(Some).ok_or_else(|| overflow(a))
}

fn overflow(a: &Args) -> DataFusionError {
    bad_value(format!("overflow: a result does not fit in {}", a.result_type()))
}

fn checked(a: &Args, compute: impl Fn(i128, i128) -> Result<Option<i128>>) -> Result<ArrayRef> {
    a.try2(|x: i128, y: i128| in_range(a, compute(x, y)?))
}

/// The factors that bring both arguments to the larger of their scales, and that scale.
fn alignment(a: &Args) -> (i128, i128, i32) {
    let (left, right) = (scale_of(a, 0), scale_of(a, 1));
    let scale = left.max(right);
    (POWERS[(scale - left) as usize], POWERS[(scale - right) as usize], scale)
}

fn add(a: &Args, sign: i128) -> Result<ArrayRef> {
    let ((left, right, from), to) = (alignment(a), result_scale(a));
    let right = right * sign;
    checked(a, |x, y| {
        Ok(match x.checked_mul(left).and_then(|x| x.checked_add(y.checked_mul(right)?)) {
            Some(sum) => rescale(sum, from, to),
            None => rescale_wide(wide(x) * wide(left) + wide(y) * wide(right), from, to),
        })
    })
}

/// A division of both arguments at one scale, which gives `None` for a zero divisor.
fn aligned(a: &Args, compute: impl Fn(i256, i256) -> Option<i256>) -> Result<ArrayRef> {
    let (left, right, _) = alignment(a);
    checked(a, |x, y| Ok(compute(wide(x) * wide(left), wide(y) * wide(right)).ok_or_else(division_by_zero)?.to_i128()))
}

fn divide_half_up(dividend: i128, divisor: i128) -> Option<i128> {
    let quotient = dividend.checked_div(divisor)?;
    let rest = (dividend - quotient * divisor).unsigned_abs();
    Some(quotient + if rest * 2 >= divisor.unsigned_abs() { dividend.signum() * divisor.signum() } else { 0 })
}

fn divide_wide_half_up(dividend: i256, divisor: i256) -> Option<i128> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let rounds_up = rest >= divisor.wrapping_abs() - rest;
    (if rounds_up { quotient + dividend.signum() * divisor.signum() } else { quotient }).to_i128()
}

/// `dividend * 10^shift / divisor`.
fn divide(dividend: i256, divisor: i128, shift: i32) -> Option<i128> {
    match dividend.to_i128().and_then(|dividend| dividend.checked_mul(power_of_ten(shift)?)) {
        Some(shifted) => divide_half_up(shifted, divisor),
        None if shift < 0 => divide_wide_half_up(dividend, wide(divisor).checked_mul(wide_power(-shift)?)?),
        None => divide_wide_half_up(dividend.checked_mul(wide_power(shift)?)?, wide(divisor)),
    }
}

#[inline]
pub fn rescale(value: i128, from: i32, to: i32) -> Option<i128> {
    match to - from {
        0 => Some(value),
        shift @ 1.. => value.checked_mul(power_of_ten(shift)?),
        shift => divide_half_up(value, power_of_ten(-shift)?),
    }
}

/// Only lowers the scale.
fn rescale_wide(value: i256, from: i32, to: i32) -> Option<i128> {
    wide_power(from - to).map_or(Some(0), |unit| divide_wide_half_up(value, unit))
}

/// Reads a number such as `-1.5e3`, rounded to a scale. `None` if it is malformed or too large.
pub fn parse(text: &str, scale: i32) -> Option<i128> {
    let (number, exponent) = match text.split_once(['e', 'E']) {
        Some((number, exponent)) => (number, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let length = (whole.len() + fraction.len()) as i64;
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut value: i128 = 0;
    for (index, digit) in (0..).zip(whole.chars().chain(fraction.chars())) {
        let digit = i128::from(digit.to_digit(10)?);
        if index < kept {
            value = value.checked_mul(10)?.checked_add(digit)?;
        } else if index == kept && digit >= 5 {
            value = value.checked_add(1)?;
        }
    }
    if kept > length && value != 0 {
        value = value.checked_mul(power_of_ten((kept - length).try_into().ok()?)?)?;
    }
    (length > 0).then_some(if number.starts_with('-') { -value } else { value })
}

/// Rounds the shortest decimal text of a double, as Java's `BigDecimal.valueOf` does: 1.005 becomes 1.01.
pub fn from_double(value: f64, scale: i32) -> Option<i128> {
    if (0..=15).contains(&scale) {
        let scaled = value * POWERS[scale as usize] as i64 as f64;
        // This far from a tie, the error of the multiplication cannot change the rounding.
        if scaled.abs() < 1e12 && (scaled.fract().abs() - 0.5).abs() > 1e-3 {
            return Some((scaled.round() as i64).into());
        }
    }
    parse(&java_digits(value), scale)
}

/// A float in the form `1.5e3`, with the fewest digits that tell it from its neighbours. For whole numbers that have
/// outgrown their mantissa and fit a BIGINT, Java 17 gives a digit or two more.
pub fn java_digits<F: Into<f64> + LowerExp + Copy>(value: F) -> String {
    let mantissa_bits = if size_of::<F>() == size_of::<f32>() { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
    let double: f64 = value.into();
    if !((1_u64 << mantissa_bits) as f64..i64::MAX as f64).contains(&double.abs()) {
        let shortest = format!("{value:e}");
        let digits = shortest.bytes().take_while(|&byte| byte != b'e').filter(u8::is_ascii_digit).count().max(1);
        // Only a short binary fraction can lie halfway between two shortest forms. Java then takes the even one, as
        // Rust does for a given precision.
        let may_tie = double.fract() != 0.0 && (double * f64::from(1 << 20)).fract() == 0.0;
        return if may_tie { format!("{value:.0$e}", digits - 1) } else { shortest };
    }
    let noise_bits = (double.abs() as u64).ilog2().saturating_sub(mantissa_bits + 1);
    let unit = 10_i128.pow((1_u64 << noise_bits).ilog10());
    format!("{:e}", divide_half_up(double as i128, unit).unwrap_or_default() * unit)
}

pub fn to_double(value: i128, scale: i32) -> f64 {
    // When both operands are exact doubles, the quotient is correctly rounded.
    if value.unsigned_abs() < 1 << 53 && (0..=18).contains(&scale) {
        return value as i64 as f64 / POWERS[scale as usize] as i64 as f64;
    }
    format!("{value}e{}", -scale).parse().unwrap_or(f64::NAN)
}

pub fn text(value: i128, scale: i32) -> String {
    let (size, unit, width) = (value.unsigned_abs(), POWERS[scale as usize] as u128, scale as usize);
    match scale {
        0 => value.to_string(),
        _ => format!("{}{}.{:0width$}", if value < 0 { "-" } else { "" }, size / unit, size % unit),
    }
}
