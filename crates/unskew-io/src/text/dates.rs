//! Dates and times as people write them.
//!
//! One pass over the text finds the parts, whatever their order. Trying a list of chrono's formats on every value of
//! a large file would take many times as long.

use arrow::array::timezone::Tz;
use chrono::{Month, NaiveDate, NaiveTime, Offset, TimeDelta, TimeZone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    /// The date under each [`Order`]. They differ only for the likes of `01/02/2024`.
    dates: [Option<NaiveDate>; 2],
    pub time: Option<NaiveTime>,
    utc_offset: Option<TimeDelta>,
}

impl Moment {
    pub fn date(&self, order: Order) -> Option<NaiveDate> {
        self.dates[order as usize]
    }

    /// Microseconds since the epoch. As in Spark, a time that a clock change skips or repeats has the earlier offset.
    pub fn instant(&self, order: Order, zone: &Tz) -> Option<i64> {
        let local = self.date(order)?.and_time(self.time.unwrap_or_default());
        let offset = self.utc_offset.unwrap_or_else(|| {
            let offset = zone.offset_from_local_datetime(&local).earliest();
            let offset = offset.unwrap_or_else(|| zone.offset_from_utc_datetime(&(local - TimeDelta::days(1))));
            TimeDelta::seconds(offset.fix().local_minus_utc().into())
        });
        Some((local - offset).and_utc().timestamp_micros())
    }
}

pub(super) fn scan(text: &str) -> Option<Moment> {
    let mut cursor = Cursor(text);
    let dates = cursor.dates().filter(|dates| dates.iter().any(Option::is_some))?;
    if cursor.0.is_empty() {
        return Some(Moment { dates, time: None, utc_offset: None });
    }
    cursor.one_of(&["T", " ", ", "])?;
    let time = Some(cursor.time()?);
    let utc_offset = if cursor.0.is_empty() { None } else { Some(cursor.utc_offset()?) };
    cursor.0.is_empty().then_some(Moment { dates, time, utc_offset })
}

struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn dates(&mut self) -> Option<[Option<NaiveDate>; 2]> {
        let date = |year: u32, month, day| NaiveDate::from_ymd_opt(year as i32, month, day);
        if let Some(month) = self.month_name() {
            self.one_of(&[" "])?;
            let day = self.number(1, 2)?;
            self.one_of(&[", ", " "])?;
            return Some([date(self.number(4, 4)?, month, day); 2]);
        }
        if let Some(year) = self.number(4, 4) {
            let separator = self.one_of(&["-", "/", "."])?;
            // `2024.1.2` is more often a version than a date.
            let shortest = if separator == "." { 2 } else { 1 };
            let month = self.number(shortest, 2)?;
            self.one_of(&[separator])?;
            return Some([date(year, month, self.number(shortest, 2)?); 2]);
        }
        let first = self.number(1, 2)?;
        let separator = self.one_of(&["/", ".", "-", " "])?;
        let name = self.month_name();
        let second = name.or_else(|| self.number(1, 2).filter(|_| separator != " "))?;
        self.one_of(&[separator])?;
        let year = self.number(4, 4)?;
        let day_first = date(year, second, first);
        // No country that writes dates with dots puts the month first.
        Some([day_first, if name.is_some() || separator == "." { day_first } else { date(year, first, second) }])
    }

    fn time(&mut self) -> Option<NaiveTime> {
        let mut hour = self.number(1, 2)?;
        self.one_of(&[":"])?;
        let minute = self.number(2, 2)?;
        let (mut second, mut micros) = (0, 0);
        if self.one_of(&[":"]).is_some() {
            second = self.number(2, 2)?;
            if self.one_of(&[".", ","]).is_some() {
                let digits = self.digits();
                let fraction = u64::from(self.number(1, 9)?);
                micros = (fraction * 1_000_000 / 10_u64.pow(digits as u32)) as u32;
            }
        }
        if let Some(half) = self.one_of(&[" AM", " PM", " am", " pm"]) {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12 + if half.eq_ignore_ascii_case(" PM") { 12 } else { 0 };
        }
        NaiveTime::from_hms_micro_opt(hour, minute, second, micros)
    }

    fn utc_offset(&mut self) -> Option<TimeDelta> {
        self.one_of(&[" "]);
        let sign = match self.one_of(&["Z", "UTC", "GMT", "+", "-"])? {
            "+" => 1,
            "-" => -1,
            _ => return Some(TimeDelta::zero()),
        };
        let (hours, minutes) = match self.number(4, 4) {
            Some(both) => (both / 100, both % 100),
            None => (self.number(2, 2)?, self.one_of(&[":"]).map_or(Some(0), |_| self.number(2, 2))?),
        };
        (hours <= 18 && minutes < 60).then(|| TimeDelta::minutes(sign * i64::from(hours * 60 + minutes)))
    }

    fn month_name(&mut self) -> Option<u32> {
        let (name, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_alphabetic).count());
        let month: Month = Some(name).filter(|name| name.len() >= 3)?.parse().ok()?;
        self.0 = rest;
        Some(month.number_from_month())
    }

    fn digits(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    /// Takes the digits here if there are `shortest` to `longest` of them.
    fn number(&mut self, shortest: usize, longest: usize) -> Option<u32> {
        let (digits, rest) = self.0.split_at(Some(self.digits()).filter(|count| (shortest..=longest).contains(count))?);
        self.0 = rest;
        Some(digits.bytes().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
    }

    #[inline]
    fn one_of(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        let choice = *choices.iter().find(|choice| self.0.starts_with(**choice))?;
        self.0 = &self.0[choice.len()..];
        Some(choice)
    }
}
