//! Time zones, and the step between an instant and its local time.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;
use datafusion::error::Result;

use super::{DAY, HOUR, MINUTE, SECOND};
use crate::error::mistake;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    /// Microseconds east of UTC.
    Fixed(i64),
    Region(Tz),
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    pub fn parse(name: &str) -> Result<Self> {
        Self::find(name).ok_or_else(|| {
            mistake(format!("unknown time zone `{name}`; use a name such as Asia/Kolkata or an offset such as +05:30"))
        })
    }

    pub fn find(name: &str) -> Option<Self> {
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        match offset.split_at_checked(1) {
            _ if name == "Z" || name == "Etc/UTC" => Some(Self::UTC),
            None if offset.is_empty() && !name.is_empty() => Some(Self::UTC),
            Some(("+", digits)) => parse_offset(digits).map(Self::Fixed),
            Some(("-", digits)) => parse_offset(digits).map(|offset| Self::Fixed(-offset)),
            // Java reads these as fixed offsets, where the tz database links them to cities.
            _ if name == "EST" => Some(Self::Fixed(-5 * HOUR)),
            _ if name == "MST" => Some(Self::Fixed(-7 * HOUR)),
            _ if name == "HST" => Some(Self::Fixed(-10 * HOUR)),
            _ => name.parse().ok().map(Self::Region),
        }
    }

    /// The spelling that Arrow types carry.
    pub fn name(self) -> String {
        match self {
            Self::UTC => "UTC".into(),
            Self::Fixed(offset) if offset % MINUTE == 0 => offset_text(offset, ":"),
            Self::Fixed(offset) => format!("{}:{:02}", offset_text(offset, ":"), offset.abs() % MINUTE / SECOND),
            Self::Region(region) => region.name().into(),
        }
    }

    #[inline]
    pub fn offset_at(self, instant: i64) -> i64 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Region(region) => region_offset(region, instant),
        }
    }

    #[inline]
    pub fn local(self, instant: i64) -> i64 {
        instant.saturating_add(self.offset_at(instant))
    }

    /// As in Java, a repeated local time takes its earlier instant, and a skipped one moves on by the gap.
    #[inline]
    pub fn instant(self, local: i64) -> i64 {
        let before = self.offset_at(local.saturating_sub(DAY));
        let after = self.offset_at(local.saturating_add(DAY));
        let is_after = before != after && !self.has_offset(local, before) && self.has_offset(local, after);
        local.saturating_sub(if is_after { after } else { before })
    }

    /// Changes the local time of an instant, which keeps its offset if the new local time allows.
    #[inline]
    pub fn change_local(self, instant: i64, change: impl FnOnce(i64) -> Option<i64>) -> Option<i64> {
        let offset = self.offset_at(instant);
        let local = change(instant.checked_add(offset)?)?;
        if self.has_offset(local, offset) { local.checked_sub(offset) } else { Some(self.instant(local)) }
    }

    #[inline]
    fn has_offset(self, local: i64, offset: i64) -> bool {
        self.offset_at(local.saturating_sub(offset)) == offset
    }
}

fn region_offset(region: Tz, instant: i64) -> i64 {
    // The tables stop at 2099. Later years follow the same rules as a year in them with the same calendar.
    const YEAR_2100: i64 = 47_482 * DAY;
    let instant = if instant < YEAR_2100 { instant } else { in_like_year(instant) };
    let time = DateTime::from_timestamp_micros(instant).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC);
    i64::from(region.offset_from_utc_datetime(&time.naive_utc()).fix().local_minus_utc()) * SECOND
}

/// The same date, time and weekday in the last 28 years of the tables. The 29th of February maps to a 1st of March.
fn in_like_year(instant: i64) -> i64 {
    let days = instant.div_euclid(DAY);
    let date = super::Civil::of(days);
    let mut candidates = (2072..2100).rev().map(|year| super::Civil { year, ..date }.days());
    let like = candidates.find(|&like| super::weekday(like) == super::weekday(days)).unwrap_or(days);
    like * DAY + instant.rem_euclid(DAY)
}

fn parse_offset(digits: &str) -> Option<i64> {
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let parts: Vec<&str> = match digits.len() {
        4 | 6 if !digits.contains(':') => (0..digits.len()).step_by(2).map(|start| &digits[start..start + 2]).collect(),
        _ => digits.split(':').collect(),
    };
    let mut offset = 0;
    for (index, part) in parts.iter().enumerate() {
        let count = part.parse::<i64>().ok().filter(|&count| part.len() <= 2 && count < 60)?;
        offset += count * [HOUR, MINUTE, SECOND].get(index)?;
    }
    (offset <= 18 * HOUR).then_some(offset)
}

pub(super) fn offset_text(offset: i64, separator: &str) -> String {
    let sign = if offset < 0 { '-' } else { '+' };
    format!("{sign}{:02}{separator}{:02}", offset.abs() / HOUR, offset.abs() % HOUR / MINUTE)
}
