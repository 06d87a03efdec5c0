//! Java's regular expressions, as far as the `regex` crate can match the same text.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringViewBuilder};
use datafusion::error::Result;
use regex::{Captures, Regex};

use super::{Args, Kernel, fallible, total};
use crate::error::{bad_value, mistake, refusal};

const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

pub(super) const KERNELS: &[Kernel] = &[
    total("rlike", |a| {
        let regex = compiled(a)?;
        a.try1(|text: &str| regex.is_match(text).map(Some))
    }),
    fallible("regexp_extract", |a| {
        let (regex, texts, groups) = (compiled(a)?, a.reader::<&str>(0), a.reader::<i32>(2));
        a.each_row(|row| match regex.matches(texts(row))?.next() {
            Some(found) => group(&found, groups(row).into()).map(Some),
            None => Ok(Some("")),
        })
    }),
    fallible("regexp_replace", |a| {
        let (regex, texts, replacements) = (compiled(a)?, a.reader::<&str>(0), a.reader::<&str>(2));
        a.each_row(|row| replace(regex, texts(row), replacements(row)).map(Some))
    }),
    total("split", split),
];

fn compiled<'a>(a: &Args<'a>) -> Result<&'a JavaRegex> {
    match a.call.compiled.get() {
        Some(regex) => Ok(regex),
        None => JavaRegex::new(a.setting(1)).map(|regex| a.call.compiled.get_or_init(|| regex)),
    }
}

#[derive(Debug)]
pub struct JavaRegex {
    regex: Regex,
    pattern: String,
    has_dollar: bool,
    ignores_case: bool,
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<Self> {
        let refuse = |what: &str| refusal(format!("{what} in the regular expression '{pattern}'"));
        let body = pattern.strip_prefix("(?i)").unwrap_or(pattern);
        let ignores_case = body != pattern;
        if ignores_case && (!body.is_ascii() || body.contains("\\u") || body.contains("\\x") || body.contains("\\p")) {
            return Err(refuse("(?i) with letters beyond ASCII"));
        }
        let mut out = String::from(if ignores_case { "(?i)" } else { "" });
        let (mut chars, mut in_class, mut has_dollar) = (body.chars().peekable(), false, false);
        while let Some(c) = chars.next() {
            let next = chars.peek().copied();
            match c {
                '\\' => {
                    out += &translate_escape(&mut chars).ok_or_else(|| refuse(&format!("\\{}", next.unwrap_or(' '))))?
                }
                '[' if in_class => return Err(refuse("a class inside a class")),
                '&' | '-' | '~' if in_class && next == Some(c) => return Err(refuse(&format!("{c}{c} in a class"))),
                '[' => {
                    in_class = true;
                    out.push(c);
                    out.extend(chars.next_if_eq(&'^'));
                    out.extend(chars.next_if_eq(&']'));
                }
                _ if in_class => {
                    in_class = c != ']';
                    out.push(c);
                }
                '.' => out += r"[^\n\r\x{85}\x{2028}\x{2029}]",
                '*' | '+' | '?' | '}' if next == Some('+') => return Err(refuse("a possessive quantifier")),
                '(' if next == Some('?') && chars.clone().nth(1) != Some(':') => {
                    return Err(refuse("a look-around, named group or flag"));
                }
                _ => {
                    has_dollar |= c == '$';
                    out.push(c);
                }
            }
        }
        let regex = Regex::new(&out).map_err(|_| mistake(format!("'{pattern}' is not a valid regular expression")))?;
        Ok(Self { regex, pattern: pattern.into(), has_dollar, ignores_case })
    }

    /// Java's `$` also matches before a last line break.
    fn before_last_break<'t>(&self, text: &'t str) -> Option<&'t str> {
        text.strip_suffix("\r\n").or(text.strip_suffix(LINE_ENDS)).filter(|_| self.has_dollar)
    }

    /// Stops at a text on which the two engines could disagree.
    fn check(&self, text: &str, allows_break: bool) -> Result<()> {
        let folds_differently = self.ignores_case && text.contains(['\u{17f}', '\u{212a}']);
        match folds_differently || (!allows_break && self.before_last_break(text).is_some()) {
            true => Err(refusal(format!("matching '{}' against {text:?}", self.pattern))),
            false => Ok(()),
        }
    }

    fn is_match(&self, text: &str) -> Result<bool> {
        self.check(text, self.pattern.find('$').is_some_and(|offset| offset + 1 == self.pattern.len()))?;
        Ok(self.regex.is_match(text) || self.before_last_break(text).is_some_and(|line| self.regex.is_match(line)))
    }

    /// Unlike the crate's own iterator, Java's finds an empty match right after another match.
    fn matches<'t>(&self, text: &'t str) -> Result<impl Iterator<Item = Captures<'t>>> {
        self.check(text, false)?;
        let mut start = 0;
        Ok(std::iter::from_fn(move || {
            let found = (start <= text.len()).then(|| self.regex.captures_at(text, start))??;
            let whole = found.get_match();
            let step = if whole.is_empty() { text[whole.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 };
            start = whole.end() + step;
            Some(found)
        }))
    }
}

/// Java's shorthand classes cover only ASCII.
fn translate_escape(chars: &mut Peekable<Chars>) -> Option<String> {
    Some(match chars.next()? {
        'd' => "[0-9]".into(),
        'D' => "[^0-9]".into(),
        'w' => "[0-9A-Za-z_]".into(),
        'W' => "[^0-9A-Za-z_]".into(),
        's' => r"[ \t\n\x0B\f\r]".into(),
        'S' => r"[^ \t\n\x0B\f\r]".into(),
        c @ ('t' | 'n' | 'r' | 'f' | 'A' | 'z' | 'x' | 'u') => format!("\\{c}"),
        c @ ('p' | 'P') => {
            let name: String = chars.by_ref().take_while(|&c| c != '}').collect();
            ["{L", "{Lu", "{Ll", "{N", "{Nd", "{P", "{Z"].contains(&name.as_str()).then(|| format!("\\{c}{name}}}"))?
        }
        c if c.is_ascii_alphanumeric() => return None,
        c => format!("\\x{{{:x}}}", u32::from(c)),
    })
}

fn group<'t>(found: &Captures<'t>, number: i64) -> Result<&'t str> {
    match usize::try_from(number).ok().filter(|&number| number < found.len()) {
        Some(number) => Ok(found.get(number).map_or("", |group| group.as_str())),
        None => Err(bad_value(format!("the regular expression has no group {number}"))),
    }
}

fn replace(regex: &JavaRegex, text: &str, replacement: &str) -> Result<String> {
    let malformed = || bad_value(format!("the replacement '{replacement}' has a stray $ or \\"));
    let (mut out, mut copied) = (String::with_capacity(text.len()), 0);
    for found in regex.matches(text)? {
        out += &text[copied..found.get_match().start()];
        copied = found.get_match().end();
        let mut chars = replacement.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '\\' => out.push(chars.next().ok_or_else(malformed)?),
                '$' => {
                    let mut number = chars.next().and_then(|digit| digit.to_digit(10)).ok_or_else(malformed)?;
                    // A group's number takes as many digits as still name a group.
                    while let Some(digit) = chars.peek().and_then(|digit| digit.to_digit(10))
                        && ((number * 10 + digit) as usize) < found.len()
                    {
                        number = number * 10 + digit;
                        chars.next();
                    }
                    out += group(&found, number.into())?;
                }
                _ => out.push(c),
            }
        }
    }
    Ok(out + &text[copied..])
}

fn split(a: &Args) -> Result<ArrayRef> {
    let (regex, limit) = (compiled(a)?, a.reader::<i32>(2)(0));
    let cuts = if limit > 0 { limit as usize - 1 } else { usize::MAX };
    let texts = a.arrays[0].as_string_view();
    let mut lists = ListBuilder::with_capacity(StringViewBuilder::new(), texts.len());
    for text in texts {
        if let Some(text) = text {
            let mut start = 0;
            // An empty pattern splits into characters, with no empty piece at the end.
            let last = if regex.pattern.is_empty() { text.len() } else { usize::MAX };
            let separators = regex.matches(text)?.map(|found| found.get_match().range());
            for separator in separators.filter(|range| range.end > 0 && range.start < last).take(cuts) {
                lists.values().append_value(&text[start..separator.start]);
                start = separator.end;
            }
            lists.values().append_value(&text[start..]);
        }
        lists.append(text.is_some());
    }
    Ok(Arc::new(lists.finish()))
}
