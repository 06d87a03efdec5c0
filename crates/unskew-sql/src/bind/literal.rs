//! Literals, with the types that Spark gives them.

use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast;

use crate::error::{excerpt, mistake, refusal};
use crate::kernels::cast::float_text;
use crate::kernels::decimal;
use crate::time::Zone;
use crate::time::interval::{Unit, Units};
use crate::time::text::parse_timestamp;
use crate::types::MAX_PRECISION;
use crate::types::Type::{self, *};
use crate::value::Value;

pub fn literal(value: &ast::Value) -> Result<Value> {
    match value {
        ast::Value::Number(text, _) => number(text),
        ast::Value::SingleQuotedString(text) => Ok(Value::text(text)),
        ast::Value::Boolean(truth) => Ok(Value::boolean(lit(*truth)).named(truth.to_string())),
        ast::Value::Null => Ok(Value::null()),
        ast::Value::HexStringLiteral(digits) => {
            let digits = format!("{}{}", "0".repeat(digits.len() % 2), digits.to_uppercase());
            let byte = |start| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok();
            let bytes: Option<Vec<u8>> = (0..digits.len()).step_by(2).map(byte).collect();
            let bytes = bytes.ok_or_else(|| mistake(format!("{value} is not hexadecimal")))?;
            Ok(Value::new(lit(ScalarValue::BinaryView(Some(bytes))), Binary).named(format!("X'{digits}'")))
        }
        _ => Err(refusal(format!("the literal {}", excerpt(value)))),
    }
}

pub fn number(text: &str) -> Result<Value> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let (suffix, has_exponent) = (text[digits.len()..].to_uppercase(), digits.contains(['e', 'E']));
    let exact = |ty: Type| Value::text(digits).cast(ty, Zone::UTC).ok().filter(|value| value.constant().is_some());
    let integer =
        |ty: Type| exact(ty).and_then(|value| Some(value.clone().named(value.constant_integer()?.to_string())));
    let value = match suffix.as_str() {
        "Y" => integer(Byte),
        "S" => integer(Short),
        "L" => integer(Long),
        "F" => {
            digits.parse::<f32>().ok().filter(|x| x.is_finite()).map(|x| Value::new(lit(x), Float).named(float_text(x)))
        }
        "" if !has_exponent => integer(Int).or_else(|| integer(Long)).or_else(|| decimal(digits)),
        "" | "D" => digits
            .parse::<f64>()
            .ok()
            .filter(|x| x.is_finite())
            .map(|x| Value::new(lit(x), Double).named(float_text(x))),
        "BD" => decimal(digits),
        _ => None,
    };
    let value =
        value.ok_or_else(|| mistake(format!("{} is not a number, or is out of its type's range", excerpt(text))))?;
    Ok(Value { is_written_literal: true, ..value })
}

fn decimal(text: &str) -> Option<Value> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let fraction = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let scale = i32::try_from(fraction).ok()?.checked_sub(exponent.parse().ok()?)?.max(0);
    let unscaled = decimal::parse(text, scale)?;
    let size = unscaled.unsigned_abs().to_string();
    let precision = Some(scale.max(size.len() as i32)).filter(|&precision| precision <= MAX_PRECISION)?;
    // Java prints the smallest numbers with an exponent.
    let name = match size.len() as i32 - 1 - scale {
        exponent @ ..-6 => format!("{}E{exponent}", decimal::text(unscaled, size.len() as i32 - 1)),
        _ => decimal::text(unscaled, scale),
    };
    let constant = ScalarValue::Decimal128(Some(unscaled), precision as u8, scale as i8);
    Some(Value::new(lit(constant), Decimal(precision, scale)).named(name))
}

/// `DATE '...'`, `TIMESTAMP '...'` or `INTERVAL ...`.
pub fn typed_literal(prefix: &str, text: &str, zone: Zone) -> Result<Value> {
    let prefix = prefix.to_uppercase();
    let invalid = || mistake(format!("{} is not a valid {prefix}", excerpt(text)));
    if prefix == "INTERVAL" {
        let (units, count) = interval(text).ok_or_else(invalid)??;
        let constant = match units.counts_months() {
            true => ScalarValue::IntervalYearMonth(Some(count.try_into().map_err(|_| invalid())?)),
            false => ScalarValue::DurationMicrosecond(Some(count)),
        };
        return Ok(Value::new(lit(constant), Interval(units)).named(units.text(count)));
    }
    let ty = Type::parse(&prefix)?;
    if ty == TimestampNtz && matches!(parse_timestamp(text)?, Some((_, Some(_)))) {
        return Err(refusal("a TIMESTAMP_NTZ literal with a time zone"));
    }
    let value = Value::text(text).cast(ty, zone)?;
    let name = format!("{ty} '{}'", value.clone().cast(Text, zone)?.constant_text().ok_or_else(invalid)?);
    Ok(value.named(name))
}

/// Reads `'1 02:03' DAY TO MINUTE`, `1 DAY 2 HOURS` or `'1 day 2 hours'`. `None` if it is malformed.
fn interval(text: &str) -> Option<Result<(Units, i64)>> {
    let text = text.replace('\'', " ").to_uppercase();
    let mut words: Vec<&str> = text.split_whitespace().skip_while(|word| *word == "INTERVAL").collect();
    let last_unit = match words.as_slice() {
        [.., "TO", last] => Some(Unit::parse(last)?.0),
        _ => None,
    };
    words.truncate(words.len() - 2 * usize::from(last_unit.is_some()));
    let mut total: Option<(Units, i64)> = None;
    for term in words.split_inclusive(|word| Unit::parse(word).is_some()) {
        let (unit, count) = term.split_last()?;
        let (unit, size) = Unit::parse(unit)?;
        let units = Units(unit, unit).merge(last_unit.map_or(Units(unit, unit), |last| Units(last, last)))?;
        let count = match count {
            ["-", rest @ ..] => -units.parse(&rest.join(" "), size)?,
            ["+", rest @ ..] | rest => units.parse(&rest.join(" "), size)?,
        };
        let (earlier, sum) = total.unwrap_or((units, 0));
        let Some(units) = earlier.merge(units) else {
            return Some(Err(refusal("an interval of both months and days")));
        };
        total = Some((units, sum.checked_add(count)?));
    }
    total.map(Ok)
}
