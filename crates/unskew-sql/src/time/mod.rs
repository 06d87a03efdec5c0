//! Dates and times as Spark counts them: days and microseconds since 1970 in the proleptic Gregorian calendar.

pub mod interval;
pub mod pattern;
pub mod text;
mod zone;

pub use zone::Zone;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The calendar repeats every 400 years.
const ERA_DAYS: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01. Counting years from March puts the leap day last.
const EPOCH_DAYS: i64 = 719_468;

/// A calendar date. Unlike chrono's, it covers every `Date32` and converts without branches on errors.
#[derive(Clone, Copy)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Civil {
    pub fn checked(year: i64, month: i64, day: i64) -> Option<Self> {
        let date = Self { year, month, day };
        ((1..=12).contains(&month) && (1..=date.month_length()).contains(&day)).then_some(date)
    }

    #[inline]
    pub fn of(days: impl Into<i64>) -> Self {
        let days = days.into() + EPOCH_DAYS;
        let in_era = days.rem_euclid(ERA_DAYS) as u32;
        let years = (in_era - in_era / 1460 + in_era / 36_524 - in_era / 146_096) / 365;
        let in_year = in_era - (365 * years + years / 4 - years / 100);
        let months = (5 * in_year + 2) / 153;
        Self {
            year: days.div_euclid(ERA_DAYS) * 400 + i64::from(years) + i64::from(months >= 10),
            month: i64::from((months + 2) % 12 + 1),
            day: i64::from(in_year - (153 * months + 2) / 5 + 1),
        }
    }

    #[inline]
    pub fn days(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let years = year.rem_euclid(400);
        let in_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        year.div_euclid(400) * ERA_DAYS + years * 365 + years / 4 - years / 100 + in_year - EPOCH_DAYS
    }

    pub fn month_length(self) -> i64 {
        match self.month {
            2 => 28 + i64::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    pub fn day_of_year(self) -> i64 {
        self.days() - Self { month: 1, day: 1, ..self }.days() + 1
    }

    pub fn quarter(self) -> i64 {
        (self.month + 2) / 3
    }

    /// A day past the end of the new month becomes its last day.
    pub fn add_months(self, months: i64) -> Self {
        let months = self.year * 12 + self.month - 1 + months;
        let moved = Self { year: months.div_euclid(12), month: months.rem_euclid(12) + 1, day: 1 };
        Self { day: self.day.min(moved.month_length()), ..moved }
    }
}

/// Monday is 0.
pub fn weekday(days: impl Into<i64>) -> i64 {
    (days.into() + 3).rem_euclid(7)
}

/// The local time that is `time` microseconds into a day, if it fits.
pub fn at_time(days: i64, time: i64) -> Option<i64> {
    days.checked_mul(DAY)?.checked_add(time)
}
