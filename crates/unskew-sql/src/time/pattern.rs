//! The common part of Java's date and time patterns, such as `yyyy-MM-dd HH:mm:ss`.

use std::fmt::Write;

use datafusion::error::Result;

use super::text::{take_fraction, take_number, take_prefix};
use super::zone::offset_text;
use super::{Civil, DAY, HOUR, MINUTE, SECOND, Zone, at_time, weekday};
use crate::error::{mistake, refusal};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

enum Piece {
    Text(char),
    /// A pattern letter, and how often it is repeated.
    Field(char, usize),
}

impl Piece {
    fn is_number(&self) -> bool {
        matches!(self, Self::Field('y' | 'd' | 'H' | 'h' | 'm' | 's' | 'S', _) | Self::Field('M', 1 | 2))
    }
}

pub struct Pattern(Vec<Piece>);

impl Pattern {
    pub fn for_formatting(pattern: &str) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut chars = pattern.chars().peekable();
        let mut quoted = false;
        while let Some(c) = chars.next() {
            match c {
                '\'' if chars.next_if_eq(&'\'').is_some() => pieces.push(Piece::Text('\'')),
                '\'' => quoted = !quoted,
                _ if quoted || !(c.is_ascii_alphabetic() || "[]{}#".contains(c)) => pieces.push(Piece::Text(c)),
                _ => {
                    let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                    match (c, count) {
                        ('y', 1 | 2 | 4) | ('M' | 'E', 1..=4) | ('d' | 'H' | 'h' | 'm' | 's' | 'Q', 1 | 2) => {}
                        ('D' | 'Z', 1..=3) | ('S', 1..=9) | ('a', 1) | ('X', 2 | 3) => {}
                        _ => {
                            return Err(refusal(format!(
                                "`{}` in the pattern '{pattern}'",
                                c.to_string().repeat(count)
                            )));
                        }
                    }
                    pieces.push(Piece::Field(c, count));
                }
            }
        }
        if quoted { Err(mistake(format!("the pattern '{pattern}' has an unclosed quote"))) } else { Ok(Self(pieces)) }
    }

    pub fn for_parsing(pattern: &str) -> Result<Self> {
        let Self(pieces) = Self::for_formatting(pattern)?;
        let count =
            |letters: &str| pieces.iter().filter(|p| matches!(p, Piece::Field(c, _) if letters.contains(*c))).count();
        // Java resolves repeated fields, and numbers of open width that touch, by rules that we don't follow.
        let repeats = ["y", "M", "d", "Hh", "m", "s", "S", "a", "XZ"].iter().any(|letters| count(letters) > 1);
        let touches = pieces.windows(2).any(|pair| {
            pair.iter().all(Piece::is_number)
                && (matches!(pair[0], Piece::Field('S', _)) || pair.iter().any(|p| matches!(p, Piece::Field(_, 1))))
        });
        if repeats || touches || count("EQD") > 0 || count("a") > count("h") {
            return Err(refusal(format!("parsing with the pattern '{pattern}'")));
        }
        Ok(Self(pieces))
    }

    pub fn format(&self, instant: i64, zone: Zone) -> String {
        let local = zone.local(instant);
        let (days, time) = (local.div_euclid(DAY), local.rem_euclid(DAY));
        let date = Civil::of(days);
        let mut out = String::new();
        for piece in &self.0 {
            let (letter, width) = match *piece {
                Piece::Text(c) => {
                    out.push(c);
                    continue;
                }
                Piece::Field(letter, width) => (letter, width),
            };
            let name = |name: &'static str| if width == 4 { name } else { &name[..3] };
            // Writing to a String cannot fail.
            let _ = match (letter, width) {
                ('y', 2) => write!(out, "{:02}", date.year.abs() % 100),
                ('y', 4) if !(0..=9999).contains(&date.year) => write!(out, "{:+05}", date.year),
                ('y', _) => write!(out, "{:0width$}", date.year),
                ('M', 3 | 4) => out.write_str(name(MONTHS[date.month as usize - 1])),
                ('M', _) => write!(out, "{:0width$}", date.month),
                ('d', _) => write!(out, "{:0width$}", date.day),
                ('D', _) => write!(out, "{:0width$}", date.day_of_year()),
                ('Q', _) => write!(out, "{:0width$}", date.quarter()),
                ('E', _) => out.write_str(name(WEEKDAYS[weekday(days) as usize])),
                ('H', _) => write!(out, "{:0width$}", time / HOUR),
                ('h', _) => write!(out, "{:0width$}", (time / HOUR + 11) % 12 + 1),
                ('m', _) => write!(out, "{:0width$}", time % HOUR / MINUTE),
                ('s', _) => write!(out, "{:0width$}", time % MINUTE / SECOND),
                ('S', _) => write!(out, "{:0width$}", time % SECOND * 1000 / 10_i64.pow(9 - width as u32)),
                ('a', _) => out.write_str(if time < 12 * HOUR { "AM" } else { "PM" }),
                ('X', _) if local == instant => out.write_str("Z"),
                ('X', 3) => out.write_str(&offset_text(local - instant, ":")),
                _ => out.write_str(&offset_text(local - instant, "")),
            };
        }
        out
    }

    /// The local time that a text gives, and its zone if the pattern has one.
    pub fn parse(&self, mut text: &str) -> Option<(i64, Option<Zone>)> {
        let text = &mut text;
        let (mut year, mut month, mut day, mut time, mut zone) = (1970, 1, 1, 0, None);
        for piece in &self.0 {
            let (letter, width) = match *piece {
                Piece::Text(c) => {
                    take_word(text, c.encode_utf8(&mut [0; 4])).then_some(())?;
                    continue;
                }
                Piece::Field(letter, width) => (letter, width),
            };
            match (letter, width) {
                ('y', 1 | 4) if take_prefix(text, "-") => {
                    year = -take_number(text, width, 6).filter(|&year| year > 0)?
                }
                ('y', 4) if take_prefix(text, "+") => year = take_number(text, 5, 6)?,
                ('y', 1) => year = take_number(text, 1, 6)?,
                ('y', 2) => year = 2000 + take_number(text, 2, 2)?,
                ('y', _) => year = take_number(text, 4, 4)?,
                ('M', 3 | 4) => {
                    let mut names = MONTHS.iter().map(|name| if width == 4 { name } else { &name[..3] });
                    month = names.position(|name| take_word(text, name))? as i64 + 1;
                }
                ('S', _) if text.starts_with(|c: char| c.is_ascii_digit()) => time += take_fraction(text, width),
                ('S', _) => return None,
                ('a', _) => time += ["AM", "PM"].iter().position(|half| take_word(text, half))? as i64 * 12 * HOUR,
                ('X', _) if take_word(text, "Z") => zone = Some(Zone::UTC),
                ('X' | 'Z', _) => {
                    let sign = if take_prefix(text, "-") { -1 } else { take_prefix(text, "+").then_some(1)? };
                    let hours = take_number(text, 2, 2)?;
                    take_prefix(text, if (letter, width) == ('X', 3) { ":" } else { "" }).then_some(())?;
                    let offset = hours * HOUR + take_number(text, 2, 2).filter(|&minutes| minutes < 60)? * MINUTE;
                    zone = Some((offset <= 18 * HOUR).then_some(Zone::Fixed(sign * offset))?);
                }
                _ => match (letter, take_number(text, width, if width == 1 { 18 } else { 2 })?) {
                    ('M', number) => month = number,
                    ('d', number) => day = number,
                    ('H', number @ 0..24) => time += number * HOUR,
                    ('h', number @ 1..=12) => time += number % 12 * HOUR,
                    ('m', number @ 0..60) => time += number * MINUTE,
                    ('s', number @ 0..60) => time += number * SECOND,
                    _ => return None,
                },
            }
        }
        text.is_empty().then_some((at_time(Civil::checked(year, month, day)?.days(), time)?, zone))
    }
}

/// Takes a word in any letter case from the start of the text.
fn take_word(text: &mut &str, word: &str) -> bool {
    let split = text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
    split.map(|(_, rest)| *text = rest).is_some()
}
