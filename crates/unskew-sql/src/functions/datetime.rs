//! Functions of dates and timestamps.

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};

use super::arithmetic::Arithmetic;
use super::{Call, Function, function};
use crate::error::refusal;
use crate::kernels::{self, OnError};
use crate::time::interval::{Unit, Units};
use crate::time::pattern::Pattern;
use crate::time::{SECOND, Zone};
use crate::types::Type::{self, *};
use crate::value::{Value, names};

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) const FUNCTIONS: &[Function] = &[
    function("year quarter month day dayofyear dayofweek weekday weekofyear", 1..=1, |c| c.own_kernel(&[Date], Int)),
    function("dayofmonth", 1..=1, |c| c.kernel("day", &[Date], Int)),
    function("hour minute second", 1..=1, |c| Value::kernel(&c.name, [local_time(c, 0)?], Int, c.zone)),
    function("extract datepart", 2..=2, |c| {
        c.shown = Some(format!("{}({} FROM {})", c.name, c.args[0].name, c.args[1].name));
        date_part(c)
    }),
    function("date_part", 2..=2, |c| date_part(c)),
    function("date_trunc", 2..=2, |c| match (period(&c.constant_text(0)?), c.arg(1, Timestamp)?) {
        (Some(period), time) => {
            Value::kernel("date_trunc", [time.expr, lit(period), lit(c.zone.name())], Timestamp, c.zone)
        }
        (None, _) => c.typed_null(Timestamp),
    }),
    function("trunc", 2..=2, |c| match (period(&c.constant_text(1)?), c.arg(0, Date)?) {
        (Some(period @ ("year" | "quarter" | "month" | "week")), date) => {
            Value::kernel("trunc", [date.expr, lit(period)], Date, c.zone)
        }
        _ => c.typed_null(Date),
    }),
    function("last_day", 1..=1, |c| c.own_kernel(&[Date], Date)),
    function("next_day", 2..=2, |c| c.own_kernel(&[Date, Text], Date)),
    function("date_sub", 2..=2, |c| add_days(c, "date_sub")),
    function("date_add dateadd", 2..=3, |c| {
        if c.args.len() == 3 { timestamp_add(c) } else { add_days(c.show_as("date_add"), "date_add") }
    }),
    function("datediff date_diff", 2..=3, |c| match c.args.len() {
        2 => c.kernel("datediff", &[Date, Date], Int),
        _ => timestamp_diff(c),
    }),
    function("timestampadd", 3..=3, timestamp_add),
    function("timestampdiff", 3..=3, timestamp_diff),
    function("add_months", 2..=2, |c| c.own_kernel(&[Date, Int], Date)),
    function("months_between", 2..=3, |c| {
        let args =
            c.or_default(2, Value::boolean(lit(true)).named("true")).cast_args(&[Timestamp, Timestamp, Boolean])?;
        Value::kernel("months_between", args.into_iter().chain([lit(c.zone.name())]), Double, c.zone)
    }),
    function("make_date", 3..=3, |c| c.own_kernel(&[Int, Int, Int], Date)),
    function("to_date", 1..=2, |c| match c.args.len() {
        1 => convert(c, Date, OnError::Fail),
        _ => convert(c, Timestamp, OnError::Fail)?.cast(Date, c.zone),
    }),
    function("to_timestamp", 1..=2, |c| convert(c, Timestamp, OnError::Fail)),
    function("to_timestamp_ntz", 1..=2, |c| convert(c, TimestampNtz, OnError::Fail)),
    function("try_to_timestamp", 1..=2, |c| convert(c, Timestamp, OnError::Null)),
    function("date_format", 2..=2, |c| format_time(c, c.arg(0, Timestamp)?)),
    function("from_unixtime", 1..=2, |c| {
        let seconds = c.or_default(1, Value::text(DEFAULT_PATTERN)).arg(0, Long)?;
        format_time(c, Value::kernel("scale_units", [seconds.expr, lit(SECOND)], Timestamp, c.zone)?)
    }),
    function("unix_timestamp to_unix_timestamp", 0..=2, |c| {
        let now = now(c)?.named("current_timestamp()");
        let time = match c.or_default(0, now).or_default(1, Value::text(DEFAULT_PATTERN)).ty(0) {
            TimestampNtz => c.args[0].clone(),
            _ => convert(c, Timestamp, OnError::Fail)?,
        };
        Value::kernel("interval_count", [time.expr, lit(SECOND)], Long, c.zone)
    }),
    function("unix_seconds unix_millis unix_micros", 1..=1, |c| match c.ty(0) {
        Timestamp | Null => {
            Value::kernel("count_units", [c.arg(0, Timestamp)?.expr, lit(unit_in_name(c))], Long, c.zone)
        }
        _ => Err(c.wrong_type(0, Timestamp)),
    }),
    function("timestamp_seconds timestamp_millis timestamp_micros", 1..=1, |c| match c.ty(0) {
        ty if ty.is_integer() || ty == Null => {
            Value::kernel("scale_units", [c.arg(0, Long)?.expr, lit(unit_in_name(c))], Timestamp, c.zone)
        }
        ty => Err(refusal(format!("`{}` of {ty}", c.name))),
    }),
    function("unix_date", 1..=1, |c| c.kernel("retype", &[Date], Int)),
    function("date_from_unix_date", 1..=1, |c| c.kernel("retype", &[Int], Date)),
    function("from_utc_timestamp to_utc_timestamp", 2..=2, |c| c.own_kernel(&[Timestamp, Text], Timestamp)),
    function("current_timestamp now", 0..=0, |c| now(c)),
    function("current_date", 0..=0, |c| now(c)?.cast(Date, c.zone)),
];

fn now(call: &Call) -> Result<Value> {
    Value::kernel("retype", [lit(call.now)], Timestamp, call.zone)
}

fn unit_in_name(call: &Call) -> i64 {
    match call.name.rsplit('_').next() {
        Some("seconds") => SECOND,
        Some("millis") => 1000,
        _ => 1,
    }
}

fn local_time(call: &Call, index: usize) -> Result<Expr> {
    let ty = if call.ty(index) == TimestampNtz { TimestampNtz } else { Timestamp };
    Ok(call.arg(index, ty)?.cast(TimestampNtz, call.zone)?.expr)
}

/// Spark's answer for any other word is NULL.
fn period(word: &str) -> Option<&'static str> {
    let others = ["microsecond", "millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"];
    match word.to_lowercase().as_str() {
        "yyyy" | "yy" => Some("year"),
        "mon" | "mm" => Some("month"),
        "dd" => Some("day"),
        word => others.into_iter().find(|&period| period == word),
    }
}

fn date_part(call: &Call) -> Result<Value> {
    let field = call.constant_text(0)?.to_lowercase();
    let of_date = |kernel| Value::kernel(kernel, [call.arg(1, Date)?.expr], Int, call.zone);
    let of_time = |kernel, ty| Value::kernel(kernel, [local_time(call, 1)?], ty, call.zone);
    match field.as_str() {
        _ if matches!(call.ty(1), Interval(_)) => Err(refusal(format!("`{}` of an interval", call.name))),
        "year" | "y" | "years" | "yr" | "yrs" => of_date("year"),
        "quarter" | "qtr" => of_date("quarter"),
        "month" | "mon" | "mons" | "months" => of_date("month"),
        "week" | "w" | "weeks" => of_date("weekofyear"),
        "day" | "d" | "days" => of_date("day"),
        "dayofweek" | "dow" => of_date("dayofweek"),
        "dayofweek_iso" | "dow_iso" => Arithmetic::Add.apply(of_date("weekday")?, Value::int(1), call.zone),
        "doy" => of_date("dayofyear"),
        "hour" | "h" | "hours" | "hr" | "hrs" => of_time("hour", Int),
        "minute" | "m" | "min" | "mins" | "minutes" => of_time("minute", Int),
        "second" | "s" | "sec" | "seconds" | "secs" => of_time("exact_second", Decimal(8, 6)),
        _ => Err(refusal(format!("the field {} in `{}`", field.to_uppercase(), call.name))),
    }
}

fn add_days(call: &Call, kernel: &str) -> Result<Value> {
    match call.ty(1) {
        Byte | Short | Int | Null | Text => call.kernel(kernel, &[Date, Int], Date),
        _ => Err(call.wrong_type(1, Int)),
    }
}

/// The unit that is the first argument, and its size in months or microseconds.
fn unit(call: &mut Call, shown: &str) -> Result<(Unit, i64)> {
    let word = call.constant_text(0)?;
    call.shown = Some(format!("{shown}({})", names(&call.args)));
    let unit = if word.eq_ignore_ascii_case("quarter") { Some((Unit::Month, 3)) } else { Unit::parse(&word) };
    unit.filter(|_| !word.ends_with(['s', 'S'])).ok_or_else(|| refusal(format!("the unit {word} in `{}`", call.name)))
}

fn timestamp_add(call: &mut Call) -> Result<Value> {
    let (unit, size) = unit(call, "timestampadd")?;
    let ty = if call.ty(2) == TimestampNtz { TimestampNtz } else { Timestamp };
    // Hours and less are elapsed time, however many of them there are.
    let zone = if ty == Timestamp && unit <= Unit::Day { call.zone } else { Zone::UTC };
    let count = Value::kernel("scale_units", [call.arg(1, Long)?.expr, lit(size)], Long, zone)?;
    let (kernel, count) = match Units(unit, unit).counts_months() {
        true => ("timestamp_add_months", count.cast(Int, zone)?),
        false => ("timestamp_add", count),
    };
    Value::kernel(kernel, [call.arg(2, ty)?.expr, count.expr, lit(zone.name())], ty, call.zone)
}

fn timestamp_diff(call: &mut Call) -> Result<Value> {
    let (unit, size) = unit(call, "timestampdiff")?;
    let local = |index| call.arg(index, Timestamp)?.cast(TimestampNtz, call.zone);
    let kernel = if Units(unit, unit).counts_months() { "whole_months" } else { "local_difference" };
    let difference = Value::kernel(kernel, [local(2)?.expr, local(1)?.expr], Long, call.zone)?;
    Value::kernel("interval_count", [difference.expr, lit(size)], Long, call.zone)
}

/// A cast, or with a second argument a parse by that pattern.
fn convert(call: &Call, ty: Type, on_error: OnError) -> Result<Value> {
    let is_time = call.ty(0).is_datetime();
    if call.args.len() == 1 || is_time {
        let is_cast = is_time || (call.ty(0).is_number() && ty == Timestamp);
        return call.arg(0, if is_cast { call.ty(0) } else { Text })?.cast_or(ty, call.zone, on_error);
    }
    let pattern = call.constant_text(1)?;
    Pattern::for_parsing(&pattern)?;
    let args = [call.arg(0, Text)?.expr, lit(pattern), lit(call.zone.name())];
    Ok(Value::new(kernels::call("parse_with_pattern", args, ty.arrow(call.zone), on_error)?, ty))
}

fn format_time(call: &Call, time: Value) -> Result<Value> {
    let pattern = call.constant_text(1)?;
    Pattern::for_formatting(&pattern)?;
    Value::kernel("date_format", [time.expr, lit(pattern), lit(call.zone.name())], Text, call.zone)
}
