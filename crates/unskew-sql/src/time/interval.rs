//! Spark's two kinds of interval: a count of months, or of microseconds.

use super::text::{fraction_text, take_fraction, take_number, take_prefix};
use super::{DAY, HOUR, MINUTE, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

impl Unit {
    pub const ALL: [Self; 6] = [Self::Year, Self::Month, Self::Day, Self::Hour, Self::Minute, Self::Second];

    /// The unit that a word counts in, and how many months or microseconds one of it is.
    pub fn parse(word: &str) -> Option<(Self, i64)> {
        let word = word.to_uppercase();
        match word.strip_suffix('S').unwrap_or(&word) {
            "WEEK" => Some((Self::Day, 7 * DAY)),
            "MILLISECOND" => Some((Self::Second, 1000)),
            "MICROSECOND" => Some((Self::Second, 1)),
            word => Self::ALL.into_iter().find(|unit| unit.name() == word).map(|unit| (unit, unit.size())),
        }
    }

    pub fn name(self) -> &'static str {
        ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"][self as usize]
    }

    pub fn size(self) -> i64 {
        [12, 1, DAY, HOUR, MINUTE, SECOND][self as usize]
    }

    /// What stands before this unit's digits when it is not the first.
    fn separator(self) -> &'static str {
        ["", "-", "", " ", ":", ":"][self as usize]
    }
}

/// The largest and smallest unit of an interval type, as in `DAY TO SECOND`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Units(pub Unit, pub Unit);

impl Units {
    pub const MONTHS: Self = Self(Unit::Year, Unit::Month);
    pub const TIME: Self = Self(Unit::Day, Unit::Second);

    pub fn counts_months(self) -> bool {
        self.0 <= Unit::Month
    }

    pub fn merge(self, other: Self) -> Option<Self> {
        (self.counts_months() == other.counts_months()).then(|| Self(self.0.min(other.0), self.1.max(other.1)))
    }

    pub fn name(self) -> String {
        if self.0 == self.1 { self.0.name().into() } else { format!("{} TO {}", self.0.name(), self.1.name()) }
    }

    fn after_first(self) -> impl Iterator<Item = Unit> {
        Unit::ALL.into_iter().filter(move |&unit| self.0 < unit && unit <= self.1)
    }

    /// Reads text such as `-1 02:03:04.5`, whose first number counts steps of `size`.
    pub fn parse(self, text: &str, size: i64) -> Option<i64> {
        let text = &mut text.trim();
        let negative = take_prefix(text, "-");
        if !negative {
            take_prefix(text, "+");
        }
        let mut total = take_number(text, 1, 18)?.checked_mul(size)?;
        let mut last_size = size;
        for unit in self.after_first() {
            *text = text.strip_prefix(unit.separator())?;
            let part = take_number(text, 1, 2)? * unit.size();
            total = total.checked_add(Some(part).filter(|&part| part < last_size)?)?;
            last_size = unit.size();
        }
        if last_size == SECOND && take_prefix(text, ".") {
            total = total.checked_add(take_fraction(text, 9))?;
        }
        text.is_empty().then_some(if negative { -total } else { total })
    }

    pub fn text(self, value: i64) -> String {
        let mut rest = value.unsigned_abs();
        let mut take = |unit: Unit| {
            let count = rest / unit.size() as u64;
            rest %= unit.size() as u64;
            count
        };
        let width = if self.0 > Unit::Day { 2 } else { 1 };
        let mut text = format!("{}{:0width$}", if value < 0 { "-" } else { "" }, take(self.0));
        for unit in self.after_first() {
            let width = if unit == Unit::Month { 1 } else { 2 };
            text += &format!("{}{:0width$}", unit.separator(), take(unit));
        }
        if self.1 == Unit::Second {
            text += &fraction_text(rest as i64);
        }
        format!("INTERVAL '{text}' {}", self.name())
    }
}
