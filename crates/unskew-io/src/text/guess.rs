//! A column's type, from all of its values: each value rules out the readings that it does not fit.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};

use super::blocks::Problem;
use super::dates::{self, Order};
use super::numbers::{self, Mark, Number};
use super::{Layout, TextOptions};

/// A double holds every number of up to this many digits.
const DOUBLE_DIGITS: usize = 15;
/// A double is printed with at most this many.
const PRINTED_DOUBLE_DIGITS: usize = 17;

/// How one file writes the values of one column.
#[derive(Clone, Debug)]
pub(super) enum Spelling {
    /// Decimal points, and the day before the month.
    Usual,
    DecimalComma,
    MonthFirst,
    /// Two readings fit every value and give different results. Only a query that reads the column fails.
    Ambiguous(Problem),
}

/// Whether `text` stands for a missing value. In a column of text it is kept: `NA` is also Namibia.
pub(super) fn is_missing(text: &str) -> bool {
    matches!(text, "" | "NA" | "N/A" | "n/a" | "#N/A" | "NULL" | "null" | "None" | "\\N")
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|&value| text.eq_ignore_ascii_case(if value { "true" } else { "false" }))
}

#[derive(Clone, Debug)]
pub(super) struct Guess {
    has_values: bool,
    boolean: bool,
    /// By [`Mark`].
    numbers: [Option<Digits>; 2],
    /// By [`Order`].
    dates: [bool; 2],
    has_time: bool,
    /// The first value that the two marks, or the two orders, read differently, and its offset.
    two_faced: Option<(String, u64)>,
}

impl Default for Guess {
    fn default() -> Self {
        let numbers = [Some(Digits::NONE); 2];
        Self { has_values: false, boolean: true, numbers, dates: [true; 2], has_time: false, two_faced: None }
    }
}

impl Guess {
    #[inline]
    pub fn see(&mut self, text: &str, offset: u64) {
        if self.boolean || self.is_date() || self.is_number() && !self.is_like_known_integers(text.as_bytes()) {
            self.narrow(text.trim(), offset);
        }
    }

    /// Whether this is a plain integer that would rule nothing out, as most values of most number columns are.
    #[inline]
    fn is_like_known_integers(&self, text: &[u8]) -> bool {
        const BIGINT_DIGITS: usize = 18;
        let is_known = |digits: &Digits| digits.least_scale == 0 && text.len() <= digits.whole.min(BIGINT_DIGITS);
        self.numbers.iter().flatten().all(is_known) && !text.starts_with(b"0") && text.iter().all(u8::is_ascii_digit)
    }

    fn narrow(&mut self, text: &str, offset: u64) {
        if is_missing(text) {
            return;
        }
        self.has_values = true;
        self.boolean = self.boolean && parse_boolean(text).is_some();
        let mut reads_two_ways = false;
        if self.is_number() {
            let with_point = self.numbers[0].and_then(|_| numbers::scan(text, Mark::Point));
            let with_comma = match with_point {
                Some(number) if number.scale == 0 && !number.is_grouped => with_point,
                _ => self.numbers[1].and_then(|_| numbers::scan(text, Mark::Comma)),
            };
            reads_two_ways = with_point.zip(with_comma).is_some_and(|(a, b)| a.scale != b.scale);
            for (digits, number) in self.numbers.iter_mut().zip([with_point, with_comma]) {
                *digits = digits.zip(number).map(|(digits, number)| digits.merged(number.into()));
            }
        }
        if self.is_date() {
            let moment = dates::scan(text);
            let [day_first, month_first] = [Order::DayFirst, Order::MonthFirst].map(|order| moment?.date(order));
            self.dates = [self.dates[0] && day_first.is_some(), self.dates[1] && month_first.is_some()];
            self.has_time |= moment.is_some_and(|moment| moment.time.is_some());
            reads_two_ways |= day_first != month_first;
        }
        if reads_two_ways && self.two_faced.is_none() {
            self.two_faced = Some((text.to_owned(), offset));
        }
    }

    /// Adds the values that come after these in the same file.
    pub fn merge(&mut self, other: &Self) {
        self.has_values |= other.has_values;
        self.boolean &= other.boolean;
        self.has_time |= other.has_time;
        for reading in 0..2 {
            self.numbers[reading] = self.numbers[reading].zip(other.numbers[reading]).map(|(a, b)| a.merged(b));
            self.dates[reading] &= other.dates[reading];
        }
        self.two_faced = self.two_faced.take().or_else(|| other.two_faced.clone());
    }

    /// The type under the first reading that is left.
    pub fn data_type(&self, zone: &Arc<str>) -> DataType {
        match self.numbers[0].or(self.numbers[1]) {
            _ if !self.has_values => DataType::Utf8View,
            _ if self.boolean => DataType::Boolean,
            Some(digits) => digits.data_type(),
            None if self.is_date() && self.has_time => {
                DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::clone(zone)))
            }
            None if self.is_date() => DataType::Date32,
            None => DataType::Utf8View,
        }
    }

    /// Rules out all but dates, since a JSON string is never a number or a boolean.
    pub fn only_dates(&mut self) {
        (self.boolean, self.numbers) = (false, [None; 2]);
    }

    fn is_number(&self) -> bool {
        self.numbers[0].is_some() || self.numbers[1].is_some()
    }

    fn is_date(&self) -> bool {
        self.dates[0] || self.dates[1]
    }

    /// The decimal mark that these values prove.
    fn mark(&self) -> Option<Mark> {
        match self.numbers {
            [Some(_), None] => Some(Mark::Point),
            [None, Some(_)] => Some(Mark::Comma),
            _ => None,
        }
    }

    /// The order of day and month that these values prove.
    fn order(&self) -> Option<Order> {
        match self.dates {
            [true, false] => Some(Order::DayFirst),
            [false, true] => Some(Order::MonthFirst),
            _ => None,
        }
    }
}

/// Settles one column of a table, given its place in each file that has it. Each file may spell it in its own way.
pub(super) fn settle(parts: &[(&Layout, usize)], options: TextOptions, zone: &Arc<str>) -> (DataType, Vec<Spelling>) {
    let guesses = || parts.iter().map(|(layout, place)| &layout.survey.columns[*place].guess);
    let (table_mark, table_order) = (agreed(guesses().map(Guess::mark)), agreed(guesses().map(Guess::order)));
    let mut whole = Guess::default();
    let mut spellings = Vec::new();
    for &(layout, place) in parts {
        let column = &layout.survey.columns[place];
        let neighbours = || layout.survey.columns.iter().map(|column| &column.guess);
        let mut guess = column.guess.clone();
        let example = guess.two_faced.as_ref().map_or("", |(text, _)| text);

        let mark = match (guess.mark(), layout.separator()) {
            _ if options.decimal.is_some() => options.decimal,
            // In a file of commas, `"1,2"` is more often a list than a number.
            (Some(_), Some(b',')) => Some(Mark::Point),
            (Some(proven), _) => Some(proven),
            (None, _) if example.is_empty() => Some(Mark::Point),
            (None, Some(b',')) if !example.contains(',') => Some(Mark::Point),
            // With no evidence `1.234` has a decimal point, unless semicolons suggest a European spreadsheet.
            (None, separator) => (table_mark.or_else(|| agreed(neighbours().map(Guess::mark))))
                .or((!example.contains(',') && separator != Some(b';')).then_some(Mark::Point)),
        };
        let order = (options.dates.or(guess.order()).or(table_order))
            .or_else(|| agreed(neighbours().map(Guess::order)))
            .or(example.is_empty().then_some(Order::DayFirst));

        let ambiguous = |meaning: &str, settings: &str| {
            let message = format!(
                "`{example}` in column `{}` could have {meaning}. Say which by adding {settings} to the table's path, \
                 or keep the text with ?types=text",
                column.name
            );
            Spelling::Ambiguous(Problem::at(column.guess.two_faced.as_ref().map_or(0, |(_, offset)| *offset), message))
        };
        spellings.push(match (guess.is_number(), mark, order) {
            _ if !guess.has_values => Spelling::Usual,
            (true, Some(Mark::Comma), _) => Spelling::DecimalComma,
            (true, None, _) => ambiguous("a decimal mark or a thousands separator", "?decimal=point or ?decimal=comma"),
            (false, _, Some(Order::MonthFirst)) => Spelling::MonthFirst,
            (false, _, None) => ambiguous("the day or the month first", "?dates=dmy or ?dates=mdy"),
            _ => Spelling::Usual,
        });
        guess.numbers = [guess.numbers[mark.unwrap_or(Mark::Point) as usize], None];
        guess.dates = [guess.dates[order.unwrap_or(Order::DayFirst) as usize], false];
        whole.merge(&guess);
    }
    match whole.data_type(zone) {
        data_type if data_type != DataType::Utf8View && !options.only_text => (data_type, spellings),
        _ => (DataType::Utf8View, vec![Spelling::Usual; parts.len()]),
    }
}

/// The one opinion that all who have one share.
fn agreed<T: PartialEq>(opinions: impl Iterator<Item = Option<T>>) -> Option<T> {
    let mut opinions = opinions.flatten();
    let first = opinions.next()?;
    opinions.all(|opinion| opinion == first).then_some(first)
}

/// The extremes of a column's numbers.
#[derive(Clone, Copy, Debug)]
struct Digits {
    whole: usize,
    significant: usize,
    least_scale: usize,
    greatest_scale: usize,
    fit_bigint: bool,
    need_double: bool,
}

impl From<Number> for Digits {
    fn from(number: Number) -> Self {
        Self {
            whole: number.whole_digits,
            significant: number.significant_digits,
            least_scale: number.scale,
            greatest_scale: number.scale,
            fit_bigint: number.fits_bigint,
            need_double: number.has_exponent || !number.is_finite,
        }
    }
}

impl Digits {
    const NONE: Self = Self {
        whole: 0,
        significant: 0,
        least_scale: usize::MAX,
        greatest_scale: 0,
        fit_bigint: true,
        need_double: false,
    };

    fn merged(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            significant: self.significant.max(other.significant),
            least_scale: self.least_scale.min(other.least_scale),
            greatest_scale: self.greatest_scale.max(other.greatest_scale),
            fit_bigint: self.fit_bigint && other.fit_bigint,
            need_double: self.need_double || other.need_double,
        }
    }

    /// Fractions are doubles, as in Spark, unless that would lose digits that were meant.
    fn data_type(self) -> DataType {
        let is_long_key = self.whole > DOUBLE_DIGITS && self.least_scale == 0;
        let is_long_amount = self.significant > DOUBLE_DIGITS && self.least_scale == self.greatest_scale;
        let is_exact = is_long_key || is_long_amount || self.significant > PRINTED_DOUBLE_DIGITS;
        let precision = self.whole + self.greatest_scale;
        if self.fit_bigint {
            DataType::Int64
        } else if is_exact && !self.need_double && precision <= usize::from(DECIMAL128_MAX_PRECISION) {
            DataType::Decimal128(precision as u8, self.greatest_scale as i8)
        } else if is_long_key {
            DataType::Utf8View
        } else {
            DataType::Float64
        }
    }
}
