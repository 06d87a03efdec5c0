//! Calendar fields, truncation and arithmetic. A TIMESTAMP_NTZ is passed with the zone UTC.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::internal_err;
use datafusion::error::Result;

use super::{Args, Kernel, fallible, total};
use crate::error::bad_value;
use crate::time::pattern::{Pattern, WEEKDAYS};
use crate::time::{Civil, DAY, HOUR, MINUTE, SECOND, Zone, at_time, weekday};
use crate::types::Type;

pub(super) const KERNELS: &[Kernel] = &[
    total("year", |a| a.unary(|days: i32| Civil::of(days).year as i32)),
    total("quarter", |a| a.unary(|days: i32| Civil::of(days).quarter() as i32)),
    total("month", |a| a.unary(|days: i32| Civil::of(days).month as i32)),
    total("day", |a| a.unary(|days: i32| Civil::of(days).day as i32)),
    total("dayofyear", |a| a.unary(|days: i32| Civil::of(days).day_of_year() as i32)),
    total("dayofweek", |a| a.unary(|days: i32| (weekday(days) as i32 + 1) % 7 + 1)),
    total("weekday", |a| a.unary(|days: i32| weekday(days) as i32)),
    // An ISO week belongs to the year of its Thursday.
    total("weekofyear", |a| {
        a.unary(|days: i32| (Civil::of(i64::from(days) - weekday(days) + 3).day_of_year() as i32 + 6) / 7)
    }),
    total("hour", |a| a.unary(|local: i64| (local.rem_euclid(DAY) / HOUR) as i32)),
    total("minute", |a| a.unary(|local: i64| (local.rem_euclid(HOUR) / MINUTE) as i32)),
    total("second", |a| a.unary(|local: i64| (local.rem_euclid(MINUTE) / SECOND) as i32)),
    total("exact_second", |a| a.unary(|local: i64| i128::from(local.rem_euclid(MINUTE)))),
    total("date_trunc", truncate_timestamp),
    total("trunc", |a| {
        let start = period_start(a.setting(1))?;
        a.unary(|days: i32| start(days.into()) as i32)
    }),
    total("last_day", |a| {
        a.unary(|days: i32| {
            let date = Civil::of(days);
            (i64::from(days) - date.day + date.month_length()) as i32
        })
    }),
    fallible("next_day", |a| a.try2(next_day)),
    fallible("date_add", |a| a.try2(|days: i32, count: i32| in_range(days.checked_add(count)))),
    fallible("date_sub", |a| a.try2(|days: i32, count: i32| in_range(days.checked_sub(count)))),
    total("datediff", |a| a.map2(i32::wrapping_sub)),
    fallible("add_months", |a| {
        a.try2(|days: i32, months: i32| in_range(i32::try_from(Civil::of(days).add_months(months.into()).days()).ok()))
    }),
    fallible("timestamp_add_months", |a| {
        let zone = a.zone(2)?;
        a.try2(|time: i64, months: i32| in_range(zone.change_local(time, |local| add_months(local, months.into()))))
    }),
    // Whole days move the local date, and the rest is elapsed time.
    fallible("timestamp_add", |a| {
        let zone = a.zone(2)?;
        a.try2(|time: i64, micros: i64| {
            let moved = zone.change_local(time, |local| local.checked_add(micros / DAY * DAY));
            in_range(moved.and_then(|moved| moved.checked_add(micros % DAY)))
        })
    }),
    fallible("local_difference", |a| a.try2(|end: i64, start: i64| in_range(end.checked_sub(start)))),
    total("whole_months", |a| a.map2(whole_months)),
    total("months_between", |a| {
        let zone = a.zone(3)?;
        a.map3(|end: i64, start: i64, rounds: bool| months_between(end, start, rounds, zone))
    }),
    fallible("make_date", |a| {
        a.try3(|year: i32, month: i32, day: i32| match Civil::checked(year.into(), month.into(), day.into()) {
            Some(date) => in_range(i32::try_from(date.days()).ok()),
            None => Err(bad_value(format!("make_date({year}, {month}, {day}) is not a date"))),
        })
    }),
    // Moves between a count and the date, timestamp or interval that is stored as that count.
    total("retype", |a| a.retype()),
    total("count_units", |a| a.map2(|micros: i64, unit: i64| micros.div_euclid(unit))),
    fallible("scale_units", |a| a.try2(|count: i64, unit: i64| in_range(count.checked_mul(unit)))),
    fallible("from_utc_timestamp", |a| shift_zone(a, Zone::local)),
    fallible("to_utc_timestamp", |a| shift_zone(a, Zone::instant)),
    total("date_format", |a| {
        let (pattern, zone) = (Pattern::for_formatting(a.setting(1))?, a.zone(2)?);
        a.map1(|instant: i64| pattern.format(instant, zone))
    }),
    fallible("parse_with_pattern", |a| {
        let (pattern, session, is_local) =
            (Pattern::for_parsing(a.setting(1))?, a.zone(2)?, a.result_type() == Type::TimestampNtz);
        a.try1(|text: &str| match pattern.parse(text) {
            Some((local, None)) if is_local => Ok(Some(local)),
            Some((local, zone)) if !is_local => Ok(Some(zone.unwrap_or(session).instant(local))),
            _ => Err(bad_value(format!("'{text}' is not a time of the pattern '{}'", a.setting(1)))),
        })
    }),
];

fn in_range<T>(value: Option<T>) -> Result<Option<T>> {
    value.map(Some).ok_or_else(|| bad_value("overflow: a date, timestamp or interval is out of range"))
}

fn add_months(local: i64, months: i64) -> Option<i64> {
    at_time(Civil::of(local.div_euclid(DAY)).add_months(months).days(), local.rem_euclid(DAY))
}

/// The function from a day to the first day of its period.
fn period_start(period: &str) -> Result<fn(i64) -> i64> {
    Ok(match period {
        "day" => |days| days,
        "week" => |days| days - weekday(days),
        "month" => |days| days - Civil::of(days).day + 1,
        "quarter" => |days| {
            let date = Civil::of(days);
            Civil { month: date.quarter() * 3 - 2, day: 1, ..date }.days()
        },
        "year" => |days| Civil { month: 1, day: 1, ..Civil::of(days) }.days(),
        other => return internal_err!("{other} is not a period"),
    })
}

fn truncate_timestamp(a: &Args) -> Result<ArrayRef> {
    match (a.setting(1), a.zone(2)?) {
        ("microsecond", _) => a.retype(),
        ("millisecond", _) => truncate_to::<1000>(a, Zone::UTC),
        ("second", _) => truncate_to::<SECOND>(a, Zone::UTC),
        ("minute", zone) => truncate_to::<MINUTE>(a, zone),
        ("hour", zone) => truncate_to::<HOUR>(a, zone),
        ("day", zone) => truncate_to::<DAY>(a, zone),
        (period, zone) => {
            let start = period_start(period)?;
            a.map1(|time: i64| zone.instant(start(zone.local(time).div_euclid(DAY)).saturating_mul(DAY)))
        }
    }
}

fn truncate_to<const UNIT: i64>(a: &Args, zone: Zone) -> Result<ArrayRef> {
    match zone {
        Zone::Fixed(offset) => a.unary(|time: i64| time.wrapping_sub(time.wrapping_add(offset).rem_euclid(UNIT))),
        _ => a.try1(|time: i64| Ok(zone.change_local(time, |local| local.checked_sub(local.rem_euclid(UNIT))))),
    }
}

fn next_day(days: i32, name: &str) -> Result<Option<i32>> {
    let is_named = |day: &&str| [&day[..2], &day[..3], day].iter().any(|form| form.eq_ignore_ascii_case(name));
    let wanted =
        WEEKDAYS.iter().position(is_named).ok_or_else(|| bad_value(format!("'{name}' is not a day of the week")))?;
    in_range(days.checked_add((wanted as i64 - weekday(days) - 1).rem_euclid(7) as i32 + 1))
}

/// Java's count of complete months between two local times.
fn whole_months(end: i64, start: i64) -> i64 {
    let (start_day, mut end_day) = (start.div_euclid(DAY), end.div_euclid(DAY));
    let time_ahead = end.rem_euclid(DAY) - start.rem_euclid(DAY);
    if (end_day - start_day).signum() * time_ahead.signum() < 0 {
        end_day += time_ahead.signum();
    }
    let packed = |date: Civil| (date.year * 12 + date.month) * 32 + date.day;
    (packed(Civil::of(end_day)) - packed(Civil::of(start_day))) / 32
}

fn months_between(end: i64, start: i64, rounds: bool, zone: Zone) -> f64 {
    let split = |time: i64| {
        let days = zone.local(time).div_euclid(DAY);
        (Civil::of(days), (time - zone.instant(days.saturating_mul(DAY))) / SECOND)
    };
    let ((end, end_seconds), (start, start_seconds)) = (split(end), split(start));
    let months = ((end.year - start.year) * 12 + end.month - start.month) as f64;
    if end.day == start.day || (end.day == end.month_length() && start.day == start.month_length()) {
        return months;
    }
    let seconds = (end.day - start.day) * (DAY / SECOND) + end_seconds - start_seconds;
    let exact = months + seconds as f64 / (31 * DAY / SECOND) as f64;
    if rounds { (exact * 1e8 + 0.5).floor() / 1e8 } else { exact }
}

fn shift_zone(a: &Args, shift: fn(Zone, i64) -> i64) -> Result<ArrayRef> {
    let mut last = ("UTC", Zone::UTC);
    a.try2(|time: i64, name: &str| {
        if name != last.0 {
            last = (name, Zone::parse(name)?);
        }
        Ok(Some(shift(last.1, time)))
    })
}
