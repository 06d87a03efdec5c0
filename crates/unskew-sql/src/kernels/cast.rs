//! Spark's ANSI casts.

use std::fmt::{Display, LowerExp};
use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::ColumnarValue;

use super::decimal::{self, fits, power_of_ten};
use super::{Args, Kernel, KernelCall, OnError, fallible, total};
use crate::error::{bad_value, refusal};
use crate::time::interval::{Unit, Units};
use crate::time::text::{date_text, parse_date, parse_timestamp, timestamp_text, trim_blanks};
use crate::time::{DAY, SECOND, Zone, at_time};
use crate::types::Type::{self, *};

pub(super) const KERNELS: &[Kernel] = &[
    total("to_text", |a| text_of(a, a.zone(1)?)),
    fallible("parse", parse),
    total("encode_utf8", |a| Ok(Arc::new(a.arrays[0].as_string_view().clone().to_binary_view()))),
    fallible("decode_utf8", |a| {
        a.try1(|bytes: &[u8]| str::from_utf8(bytes).map(Some).map_err(|_| refusal("a STRING that is not valid UTF-8")))
    }),
    fallible("to_exact", to_exact),
    total("to_float", to_float),
    total("is_nonzero", |a| match a.type_of(0) {
        Decimal(..) => a.map1(|value: i128| value != 0),
        _ => Ok(cast(&a.arrays[0], &DataType::Boolean)?),
    }),
    total("convert_timestamp", convert_timestamp),
    fallible("midnight", |a| {
        let zone = a.zone(1)?;
        a.try1(|days: i32| match at_time(days.into(), 0) {
            Some(local) => Ok(Some(zone.instant(local))),
            None => Err(overflow(date_text(days), Timestamp)),
        })
    }),
    fallible("timestamp_to_number", |a| match a.result_type() {
        Double => a.unary(|micros: i64| micros as f64 / SECOND as f64),
        Float => a.unary(|micros: i64| (micros as f64 / SECOND as f64) as f32),
        target => {
            let micros = a.reader::<i64>(0);
            let seconds = |row| micros(row) as f64 / SECOND as f64;
            let exact = |row| match target {
                Decimal(_, scale) => decimal::from_double(seconds(row), scale),
                _ => Some(micros(row).div_euclid(SECOND).into()),
            };
            exact_rows(a, |row| Ok(exact(row)), |row| float_text(seconds(row)))
        }
    }),
    fallible("number_to_timestamp", number_to_timestamp),
    total("interval_text", |a| {
        let unit = |index| Unit::ALL[a.reader::<i32>(index)(0) as usize];
        interval_text(a, Units(unit(1), unit(2)))
    }),
    total("interval_count", |a| match a.type_of(0) {
        Interval(Units::MONTHS) => a.map2(|months: i32, size: i64| i64::from(months) / size),
        _ => a.map2(|micros: i64, size: i64| micros / size),
    }),
];

fn overflow(value: impl Display, target: Type) -> DataFusionError {
    bad_value(format!("overflow: {value} does not fit in {target}"))
}

/// The arguments with the first cast by Arrow, which must be exact.
fn widened<'a>(a: &Args<'a>, data_type: &DataType) -> Result<Args<'a>> {
    Ok(a.with_first(cast(&a.arrays[0], data_type)?))
}

/// Builds an integer or decimal result from unscaled values, where `None` is a value too large to compute.
fn exact_rows(
    a: &Args,
    value: impl Fn(usize) -> Result<Option<i128>>,
    shown: impl Fn(usize) -> String,
) -> Result<ArrayRef> {
    let target = a.result_type();
    macro_rules! narrowed {
        ($narrow:expr) => {
            a.each_row(|row| value(row)?.and_then($narrow).map(Some).ok_or_else(|| overflow(shown(row), target)))
        };
    }
    match target {
        Byte => narrowed!(|value| i8::try_from(value).ok()),
        Short => narrowed!(|value| i16::try_from(value).ok()),
        Int => narrowed!(|value| i32::try_from(value).ok()),
        Long => narrowed!(|value| i64::try_from(value).ok()),
        Decimal(precision, _) => narrowed!(|value| fits(value, precision)),
        other => internal_err!("{other} is not an exact number"),
    }
}

/// To an integer a fraction is cut off; to a decimal it is rounded half up.
fn to_exact(a: &Args) -> Result<ArrayRef> {
    let target = a.result_type();
    let scale = target.digits().map_or(0, |(_, scale)| scale);
    match a.type_of(0) {
        Float | Double => {
            let a = widened(a, &DataType::Float64)?;
            let value = a.reader::<f64>(0);
            let exact = |value: f64| match target {
                Decimal(..) => decimal::from_double(value, scale),
                // Java compares as doubles, in which the largest BIGINT is 2^63.
                Long if value == i64::MAX as f64 => Some(i64::MAX.into()),
                _ => value.is_finite().then_some(value as i128),
            };
            let finite = match target {
                Decimal(..) => a.with_first(super::number::finite_or_null(&a.arrays[0])),
                _ => a.with_first(a.arrays[0].clone()),
            };
            exact_rows(&finite, |row| Ok(exact(value(row))), |row| float_text(value(row)))
        }
        Decimal(_, from) => {
            let value = a.reader::<i128>(0);
            let exact = |value: i128| match target {
                Decimal(..) => decimal::rescale(value, from, scale),
                _ if from == 0 => Some(value),
                _ => Some(value / power_of_ten(from)?),
            };
            exact_rows(a, |row| Ok(exact(value(row))), |row| decimal::text(value(row), from))
        }
        _ => {
            let a = widened(a, &DataType::Int64)?;
            let value = a.reader::<i64>(0);
            exact_rows(&a, |row| Ok(decimal::rescale(value(row).into(), 0, scale)), |row| value(row).to_string())
        }
    }
}

fn to_float(a: &Args) -> Result<ArrayRef> {
    match (a.type_of(0), a.result_type()) {
        (Decimal(_, scale), Double) => a.unary(|value: i128| decimal::to_double(value, scale)),
        (Decimal(_, scale), _) => a.try1(|value: i128| Ok(format!("{value}e-{scale}").parse::<f32>().ok())),
        _ => Ok(cast(&a.arrays[0], a.returns())?),
    }
}

fn number_to_timestamp(a: &Args) -> Result<ArrayRef> {
    match a.type_of(0) {
        Decimal(_, scale) => a.try1(|value: i128| {
            let micros = if scale > 6 {
                power_of_ten(scale - 6).map(|unit| value / unit)
            } else {
                decimal::rescale(value, scale, 6)
            };
            let micros = micros.and_then(|micros| i64::try_from(micros).ok());
            micros.map(Some).ok_or_else(|| overflow(decimal::text(value, scale), Timestamp))
        }),
        Float | Double => widened(a, &DataType::Float64)?.try1(|seconds: f64| {
            let micros = seconds * SECOND as f64;
            if micros.abs() <= i64::MAX as f64 {
                Ok(Some(micros as i64))
            } else {
                Err(overflow(float_text(seconds), Timestamp))
            }
        }),
        _ => widened(a, &DataType::Int64)?.unary(|seconds: i64| seconds.saturating_mul(SECOND)),
    }
}

fn convert_timestamp(a: &Args) -> Result<ArrayRef> {
    match (a.result_type(), a.zone(1)?) {
        (Date, Zone::Fixed(offset)) => a.unary(|time: i64| time.wrapping_add(offset).div_euclid(DAY) as i32),
        (Date, zone) => a.map1(|time: i64| zone.local(time).div_euclid(DAY) as i32),
        (_, Zone::UTC) => a.retype(),
        (Timestamp, Zone::Fixed(offset)) => a.unary(|local: i64| local.saturating_sub(offset)),
        (_, Zone::Fixed(offset)) => a.unary(|instant: i64| instant.saturating_add(offset)),
        (Timestamp, zone) => a.map1(|local: i64| zone.instant(local)),
        (_, zone) => a.map1(|instant: i64| zone.local(instant)),
    }
}

fn parse(a: &Args) -> Result<ArrayRef> {
    let target = a.result_type();
    let malformed =
        |text: &str| bad_value(format!("cannot cast '{text}' to {target}; try_cast gives NULL for such values"));
    macro_rules! parsed {
        ($parse:expr) => {
            a.try1(|text: &str| $parse(trim_blanks(text)).map(Some).ok_or_else(|| malformed(text)))
        };
    }
    match target {
        Boolean => parsed!(parse_boolean),
        Byte => parsed!(|text: &str| text.parse::<i8>().ok()),
        Short => parsed!(|text: &str| text.parse::<i16>().ok()),
        Int => parsed!(|text: &str| text.parse::<i32>().ok()),
        Long => parsed!(|text: &str| text.parse::<i64>().ok()),
        Float => a.try1(|text: &str| parse_float::<f32>(text)?.map(Some).ok_or_else(|| malformed(text))),
        Double => a.try1(|text: &str| parse_float::<f64>(text)?.map(Some).ok_or_else(|| malformed(text))),
        Decimal(precision, scale) => a.try1(|text: &str| match decimal::parse(java_trim(text), scale) {
            None if text.chars().any(|c| c.is_numeric() && !c.is_ascii()) => {
                Err(refusal(format!("the digits of '{text}' in a DECIMAL")))
            }
            parsed => parsed.and_then(|value| fits(value, precision)).map(Some).ok_or_else(|| malformed(text)),
        }),
        Date => parsed!(parse_date),
        _ => {
            let session = a.zone(1)?;
            a.try1(|text: &str| {
                let (local, zone) = parse_timestamp(text)?.ok_or_else(|| malformed(text))?;
                Ok(Some(if target == Timestamp { zone.unwrap_or(session).instant(local) } else { local }))
            })
        }
    }
}

fn java_trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn parse_boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    among(["t", "true", "y", "yes", "1"]).then_some(true).or(among(["f", "false", "n", "no", "0"]).then_some(false))
}

/// Java also reads a type suffix, and allows a sign only before its own spelling of NaN.
fn parse_float<F: FromStr>(text: &str) -> Result<Option<F>> {
    let text = java_trim(text);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if unsigned.starts_with("0x") && unsigned.contains(['p', 'P']) {
        return Err(refusal(format!("the hexadecimal number '{text}'")));
    }
    if unsigned.eq_ignore_ascii_case("nan") && unsigned != text && unsigned != "NaN" {
        return Ok(None);
    }
    let bare =
        text.strip_suffix(['d', 'D', 'f', 'F']).filter(|bare| bare.ends_with(|c: char| c.is_ascii_digit() || c == '.'));
    Ok(bare.unwrap_or(text).parse().ok())
}

/// Java's `Double.toString`: plain from 0.001 up to ten million, and always with a fraction.
pub fn float_text<F: Into<f64> + Display + LowerExp + Copy>(value: F) -> String {
    let size = value.into().abs();
    if !size.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    let text = decimal::java_digits(value);
    let (digits, exponent) = text.split_once('e').unwrap_or_default();
    if size != 0.0 && !(1e-3..1e7).contains(&size) {
        return format!("{digits}{}E{exponent}", if digits.contains('.') { "" } else { ".0" });
    }
    let decimals =
        digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32) - exponent.parse().unwrap_or(0);
    let scale = decimals.max(1);
    let sign = if digits.starts_with('-') { "-" } else { "" };
    format!("{sign}{}", decimal::text(decimal::parse(&text, scale).unwrap_or_default().abs(), scale))
}

fn interval_text(a: &Args, units: Units) -> Result<ArrayRef> {
    if units.counts_months() {
        a.map1(|months: i32| units.text(months.into()))
    } else {
        a.map1(|micros: i64| units.text(micros))
    }
}

fn text_of(a: &Args, zone: Zone) -> Result<ArrayRef> {
    match a.type_of(0) {
        Float => a.map1(float_text::<f32>),
        Double => a.map1(float_text::<f64>),
        Decimal(_, scale) => a.map1(|value: i128| decimal::text(value, scale)),
        Binary => a.map1(|bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned()),
        Date => a.map1(|days: i32| date_text(days)),
        Timestamp => a.map1(|instant: i64| timestamp_text(zone.local(instant))),
        TimestampNtz => a.map1(timestamp_text),
        Interval(units) => interval_text(a, units),
        Nested => nested_text(a, zone),
        _ => Ok(cast(&a.arrays[0], &DataType::Utf8View)?),
    }
}

/// Any column as Spark's `CAST(column AS STRING)` gives it.
pub fn column_text(array: &ArrayRef, zone: Zone) -> Result<StringViewArray> {
    let array = match Type::of(array.data_type()) {
        Nested => array.clone(),
        ty => cast(array, &ty.arrow(zone))?,
    };
    let call = KernelCall::new("to_text", DataType::Utf8View, OnError::Fail)?;
    let rows = array.len();
    Ok(text_of(&Args::new(&call, &[ColumnarValue::Array(array)], rows)?, zone)?.as_string_view().clone())
}

fn nested_text(a: &Args, zone: Zone) -> Result<ArrayRef> {
    fn item(texts: &StringViewArray, row: usize) -> &str {
        if texts.is_null(row) { "null" } else { texts.value(row) }
    }
    let array = &a.arrays[0];
    match array.data_type() {
        DataType::List(_) => a.each_row(|row| {
            let items = column_text(&array.as_list::<i32>().value(row), zone)?;
            Ok(Some(format!("[{}]", (0..items.len()).map(|index| item(&items, index)).collect::<Vec<_>>().join(", "))))
        }),
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter().map(|field| column_text(field, zone));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            let inner = |row| fields.iter().map(|field| item(field, row)).collect::<Vec<_>>().join(", ");
            a.each_row(|row| Ok(Some(format!("{{{}}}", inner(row)))))
        }
        DataType::Map(..) => a.each_row(|row| {
            let entries = array.as_map().value(row);
            let (keys, values) = (column_text(entries.column(0), zone)?, column_text(entries.column(1), zone)?);
            let pairs = (0..keys.len()).map(|index| format!("{} -> {}", item(&keys, index), item(&values, index)));
            Ok(Some(format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))))
        }),
        _ => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::default())?;
            a.each_row(|row| Ok(Some(formatter.value(row).try_to_string()?)))
        }
    }
}
