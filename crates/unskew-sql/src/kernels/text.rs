//! String functions. Positions count characters, from 1.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use super::{Args, Kernel, fallible, reads_nulls, total};
use crate::error::bad_value;

/// The longest string that Spark, and a string view, can hold.
const MAX_BYTES: usize = i32::MAX as usize;

pub(super) const KERNELS: &[Kernel] = &[
    total("upper", |a| a.map1(str::to_uppercase)),
    total("lower", |a| a.map1(str::to_lowercase)),
    total("initcap", |a| a.map1(initcap)),
    total("length", |a| a.map1(|text: &str| text.chars().count() as i32)),
    total("octet_length", |a| a.map1(|bytes: &[u8]| bytes.len() as i32)),
    total("substring", |a| a.map3(substring)),
    total("right", |a| a.map2(|text: &str, count: i32| if count > 0 { substring(text, -count, i32::MAX) } else { "" })),
    total("trim", |a| a.map2(|text: &str, cut: &str| text.trim_matches(|c| cut.contains(c)))),
    total("ltrim", |a| a.map2(|text: &str, cut: &str| text.trim_start_matches(|c| cut.contains(c)))),
    total("rtrim", |a| a.map2(|text: &str, cut: &str| text.trim_end_matches(|c| cut.contains(c)))),
    total("lpad", |a| {
        a.map3(|text: &str, length: i32, pad: &str| padding(text, length, pad) + substring(text, 1, length))
    }),
    total("rpad", |a| {
        a.map3(|text: &str, length: i32, pad: &str| {
            substring(text, 1, length).to_string() + &padding(text, length, pad)
        })
    }),
    total("replace", |a| {
        a.map3(
            |text: &str, from: &str, to: &str| if from.is_empty() { text.to_string() } else { text.replace(from, to) },
        )
    }),
    total("translate", |a| a.map3(translate)),
    total("reverse", |a| a.map1(|text: &str| text.chars().rev().collect::<String>())),
    fallible("repeat", |a| {
        a.try2(|text: &str, count: i32| match count.max(0) as usize {
            count if text.len() * count > MAX_BYTES => Err(bad_value("overflow: repeat makes a string of over 2 GB")),
            count => Ok(Some(text.repeat(count))),
        })
    }),
    total("locate", |a| a.map3(locate)),
    total("contains", |a| a.map2(|text: &str, part: &str| text.contains(part))),
    total("startswith", |a| a.map2(|text: &str, part: &str| text.starts_with(part))),
    total("endswith", |a| a.map2(|text: &str, part: &str| text.ends_with(part))),
    fallible("split_part", |a| a.try3(split_part)),
    total("substring_index", |a| a.map3(substring_index)),
    total("ascii", |a| a.map1(|text: &str| text.chars().next().map_or(0, |c| c as i32))),
    total("chr", |a| a.map1(|code: i64| if code < 0 { String::new() } else { char::from(code as u8).to_string() })),
    total("levenshtein", |a| a.map2(|left: &str, right: &str| strsim::levenshtein(left, right) as i32)),
    total("concat", |a| concat(a, false)),
    reads_nulls(total("concat_ws", |a| concat(a, true))),
    // Spark rejects an escape that is last or stands before an ordinary character, where Arrow lets it pass.
    fallible("like_pattern", |a| a.try2(like_pattern)),
];

/// The text after its first `count` characters.
fn skip(text: &str, count: usize) -> &str {
    match text.as_bytes().get(..count) {
        Some(start) if start.is_ascii() => &text[count..],
        Some(_) => text.char_indices().nth(count).map_or("", |(offset, _)| &text[offset..]),
        None => "",
    }
}

fn substring(text: &str, position: i32, length: i32) -> &str {
    let start = match i64::from(position) {
        position @ ..0 => text.chars().count() as i64 + position,
        position => (position - 1).max(0),
    };
    let count = start + i64::from(length) - start.max(0);
    let rest = skip(text, start.max(0) as usize);
    &rest[..rest.len() - skip(rest, count.max(0) as usize).len()]
}

fn padding(text: &str, length: i32, pad: &str) -> String {
    pad.chars().cycle().take((length.max(0) as usize).saturating_sub(text.chars().count())).collect()
}

fn initcap(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for word in text.split_inclusive(' ') {
        let Some(first) = word.chars().next() else { continue };
        // Title case differs from upper case for these digraphs, for Georgian, and where a letter expands.
        match first {
            'Ǆ'..='ǌ' => out.push(['ǅ', 'ǈ', 'ǋ'][(first as usize - 'Ǆ' as usize) / 3]),
            'Ǳ'..='ǳ' => out.push('ǲ'),
            'ŉ' => out.push_str("ʼN"),
            'ა'..='ჿ' => out.push(first),
            _ => {
                let mut upper = first.to_uppercase();
                out.extend(upper.next());
                out.extend(upper.flat_map(char::to_lowercase));
            }
        }
        out.extend(word.to_lowercase().chars().skip(first.to_lowercase().count()));
    }
    out
}

fn translate(text: &str, from: &str, to: &str) -> String {
    let translated = |c: char| match from.chars().position(|known| known == c) {
        Some(index) => to.chars().nth(index).filter(|&to| to != '\0'),
        None => Some(c),
    };
    text.chars().filter_map(translated).collect()
}

fn locate(part: &str, text: &str, start: i32) -> i32 {
    if start < 1 || part.is_empty() {
        return i32::from(start >= 1);
    }
    let rest = skip(text, start as usize - 1);
    rest.find(part).map_or(0, |offset| start + rest[..offset].chars().count() as i32)
}

fn split_part<'a>(text: &'a str, delimiter: &str, number: i32) -> Result<Option<&'a str>> {
    let index =
        number.unsigned_abs().checked_sub(1).ok_or_else(|| bad_value("split_part counts from 1, not from 0"))? as usize;
    let part = match number {
        _ if delimiter.is_empty() => (index == 0).then_some(text),
        1.. => text.split(delimiter).nth(index),
        _ => text.split(delimiter).count().checked_sub(index + 1).and_then(|index| text.split(delimiter).nth(index)),
    };
    Ok(Some(part.unwrap_or_default()))
}

/// Unlike in `split_part`, delimiters may overlap.
fn substring_index<'a>(text: &'a str, delimiter: &str, count: i32) -> &'a str {
    let mut starts =
        text.char_indices().map(|(offset, _)| offset).filter(|&offset| text[offset..].starts_with(delimiter));
    match count {
        _ if count == 0 || delimiter.is_empty() => "",
        1.. => starts.nth(count as usize - 1).map_or(text, |end| &text[..end]),
        _ => starts.nth_back(count.unsigned_abs() as usize - 1).map_or(text, |start| &text[start + delimiter.len()..]),
    }
}

/// With a separator, which is the first argument, NULL parts are left out. Without one they make the result NULL.
fn concat(a: &Args, has_separator: bool) -> Result<ArrayRef> {
    let arrays = a.arrays.iter().map(|array| cast(array, &DataType::Utf8View)).collect::<Result<Vec<_>, _>>()?;
    let columns: Vec<_> =
        arrays.iter().enumerate().map(|(index, array)| (array.as_string_view(), a.mask(index))).collect();
    let mut builder = StringViewBuilder::with_capacity(a.rows);
    let mut joined = String::new();
    for row in 0..a.rows {
        let mut parts = columns.iter().map(|(texts, mask)| texts.is_valid(row & mask).then(|| texts.value(row & mask)));
        joined.clear();
        let complete = if has_separator {
            parts.next().flatten().map(|separator| {
                for (index, part) in parts.flatten().enumerate() {
                    joined.extend([if index > 0 { separator } else { "" }, part]);
                }
            })
        } else {
            parts.try_for_each(|part| part.map(|part| joined.push_str(part)))
        };
        builder.append_option(complete.map(|()| &joined));
    }
    Ok(Arc::new(builder.finish()))
}

/// Rewrites a LIKE pattern to use the backslash as its escape.
fn like_pattern(pattern: &str, escape: &str) -> Result<Option<String>> {
    let mut out = String::with_capacity(pattern.len());
    let mut chars = pattern.chars();
    while let Some(mut c) = chars.next() {
        let is_escaped = escape.starts_with(c);
        if is_escaped {
            c = chars.next().filter(|&next| matches!(next, '%' | '_') || next == c).ok_or_else(|| {
                bad_value(format!("in the LIKE pattern '{pattern}', {escape} must be followed by %, _ or {escape}"))
            })?;
        }
        if c == '\\' || (is_escaped && matches!(c, '%' | '_')) {
            out.push('\\');
        }
        out.push(c);
    }
    Ok(Some(out))
}
