//! Dates and timestamps to and from the text of a cast.

use datafusion::error::Result;

use super::{Civil, DAY, HOUR, MINUTE, SECOND, Zone, at_time};
use crate::error::refusal;

/// Spark's casts ignore spaces and control characters round a value.
pub fn trim_blanks(text: &str) -> &str {
    text.trim_matches(|c: char| c <= ' ' || c == '\x7f')
}

/// Takes a number of `min` to `max` digits from the start of the text.
pub fn take_number(text: &mut &str, min: usize, max: usize) -> Option<i64> {
    let length = text.bytes().take(max).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(length);
    *text = rest;
    digits.parse().ok().filter(|_| length >= min)
}

pub fn take_prefix(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

/// Takes the digits after a decimal point, as microseconds.
pub fn take_fraction(text: &mut &str, max: usize) -> i64 {
    let (digits, rest) = text.split_at(text.bytes().take(max).take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits.bytes().chain([b'0'; 6]).take(6).fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))
}

/// Splits `yyyy[-m[-d[ rest]]]` into days and what follows the space or `T`.
fn split_date(mut text: &str, year_digits: usize) -> Option<(i64, Option<&str>)> {
    let text = &mut text;
    let negative = take_prefix(text, "-");
    if !negative {
        take_prefix(text, "+");
    }
    let year = take_number(text, 4, year_digits)?;
    let mut next =
        || if text.is_empty() { Some(1) } else { take_prefix(text, "-").then(|| take_number(text, 1, 2))? };
    let (month, day) = (next()?, next()?);
    let rest = if text.is_empty() { None } else { Some(text.strip_prefix([' ', 'T'])?) };
    Some((Civil::checked(if negative { -year } else { year }, month, day)?.days(), rest))
}

pub fn parse_date(text: &str) -> Option<i32> {
    split_date(trim_blanks(text), 7)?.0.try_into().ok()
}

/// Splits `h[:m[:s[.fraction][zone]]]` into microseconds and the zone.
fn split_time(mut text: &str) -> Option<(i64, &str)> {
    let text = &mut text;
    let mut time = take_number(text, 1, 2).filter(|&hour| hour < 24)? * HOUR;
    for unit in [MINUTE, SECOND] {
        if text.is_empty() {
            return Some((time, ""));
        }
        *text = text.strip_prefix(':')?;
        time += take_number(text, 1, 2).filter(|&count| count < 60)? * unit;
    }
    if take_prefix(text, ".") {
        time += take_fraction(text, usize::MAX);
    }
    Some((time, text.trim()))
}

/// The local time that a text gives, and its zone if it names one.
pub fn parse_timestamp(text: &str) -> Result<Option<(i64, Option<Zone>)>> {
    let text = trim_blanks(text);
    let Some((days, rest)) = split_date(text, 6) else {
        // Spark puts a bare time on the day that the query runs.
        let is_time =
            (text.starts_with('T') || text.contains(':')) && split_time(text.trim_start_matches('T')).is_some();
        return if is_time { Err(refusal(format!("a timestamp without a date, '{text}',"))) } else { Ok(None) };
    };
    let Some((time, zone_name)) = rest.map_or(Some((0, "")), split_time) else { return Ok(None) };
    let zone = Zone::find(zone_name);
    if zone.is_none() && zone_name.len() == 3 && zone_name.bytes().all(|byte| byte.is_ascii_uppercase()) {
        return Err(refusal(format!("the time zone abbreviation in '{text}'")));
    }
    Ok(at_time(days, time).filter(|_| zone.is_some() || zone_name.is_empty()).map(|local| (local, zone)))
}

pub fn date_text(days: impl Into<i64>) -> String {
    let Civil { year, month, day } = Civil::of(days);
    match year {
        0..=9999 => format!("{year:04}-{month:02}-{day:02}"),
        _ => format!("{year:+05}-{month:02}-{day:02}"),
    }
}

pub fn timestamp_text(local: i64) -> String {
    let time = local.rem_euclid(DAY);
    let (hour, minute, second) = (time / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND);
    format!("{} {hour:02}:{minute:02}:{second:02}{}", date_text(local.div_euclid(DAY)), fraction_text(time % SECOND))
}

pub fn fraction_text(micros: i64) -> String {
    if micros == 0 { String::new() } else { format!(".{micros:06}").trim_end_matches('0').into() }
}
