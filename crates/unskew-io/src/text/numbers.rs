//! Numbers as people write them: `1234.5`, `1,234.5`, `1.234,5` and `1 234,5`.

use std::borrow::Cow;

/// The sign between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Point,
    Comma,
}

/// What a number needs from the type that is to hold it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Number {
    pub whole_digits: usize,
    pub scale: usize,
    /// All digits but for leading zeros.
    pub significant_digits: usize,
    pub has_exponent: bool,
    pub is_grouped: bool,
    pub is_finite: bool,
    pub fits_bigint: bool,
}

const MINUS_SIGN: &str = "\u{2212}";
const GROUP_SPACES: [&str; 3] = [" ", "\u{a0}", "\u{202f}"];

pub(super) fn is_number(text: &str) -> bool {
    [Mark::Point, Mark::Comma].into_iter().any(|mark| scan(text, mark).is_some_and(|number| number.is_finite))
}

/// `00123` and `+4912345` are not numbers: they are keys and telephone numbers, which a number would change.
pub(super) fn scan(text: &str, mark: Mark) -> Option<Number> {
    let (point, group) = if mark == Mark::Point { ('.', ",") } else { (',', ".") };
    let in_the_red = accounting_negative(text);
    let signed = || text.strip_prefix(['-', '+']).or_else(|| text.strip_prefix(MINUS_SIGN));
    let unsigned = in_the_red.or_else(signed).unwrap_or(text);
    let (leading, mut rest) = split_digits(unsigned);
    if leading.is_empty() && in_the_red.is_none() && matches!(rest, "NaN" | "nan" | "Infinity" | "Inf" | "inf") {
        return Some(Number::default());
    }
    if leading.len() > 1 && leading.starts_with('0') {
        return None;
    }
    let mut whole_digits = if leading == "0" { 0 } else { leading.len() };
    let mut is_grouped = false;
    if !rest.is_empty() && !rest.starts_with(point) && (1..=3).contains(&whole_digits) {
        // Groups set off by plain spaces count only before a decimal comma: `555 123 456` is more often a key.
        let spaces =
            GROUP_SPACES.into_iter().filter(|space| mark == Mark::Comma && (*space != " " || rest.contains(',')));
        if let Some(group) = spaces.chain([group]).find(|group| rest.starts_with(group)) {
            while let Some(after) = rest.strip_prefix(group) {
                let (digits, after) = split_digits(after);
                (digits.len() == 3).then_some(())?;
                (whole_digits, rest, is_grouped) = (whole_digits + 3, after, true);
            }
        }
    }
    let mut fraction = "";
    if let Some(after) = rest.strip_prefix(point) {
        (fraction, rest) = split_digits(after);
        (!fraction.is_empty()).then_some(())?;
    }
    if fraction.is_empty() && (leading.is_empty() || text.starts_with('+') || in_the_red.is_some()) {
        return None;
    }
    let has_exponent = !rest.is_empty();
    if has_exponent {
        let exponent: i16 = rest.strip_prefix(['e', 'E'])?.parse().ok()?;
        (-324..=308).contains(&exponent).then_some(())?;
    }
    let significant_fraction = if whole_digits == 0 { fraction.trim_start_matches('0') } else { fraction };
    let is_whole = fraction.is_empty() && !has_exponent;
    Some(Number {
        whole_digits,
        scale: fraction.len(),
        significant_digits: whole_digits + significant_fraction.len(),
        has_exponent,
        is_grouped,
        is_finite: true,
        fits_bigint: is_whole && (whole_digits < 19 || canonical(text, mark).parse::<i64>().is_ok()),
    })
}

/// The inside of `(17.25)` or `17.25-`. Without a fraction these are more often codes.
fn accounting_negative(text: &str) -> Option<&str> {
    text.strip_suffix('-').or_else(|| text.strip_suffix(')')?.strip_prefix('('))
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Respells a number that [`scan`] accepts as Rust and Arrow parse it.
pub(super) fn canonical(text: &str, mark: Mark) -> Cow<'_, str> {
    if let Some(amount) = accounting_negative(text) {
        return Cow::Owned(format!("-{}", canonical(amount, mark)));
    }
    if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-' || (byte == b'.' && mark == Mark::Point)) {
        return Cow::Borrowed(text);
    }
    let respell = |c: char| match (c, mark) {
        (',', Mark::Comma) => Some('.'),
        (',', Mark::Point) | ('.', Mark::Comma) => None,
        _ if MINUS_SIGN.starts_with(c) => Some('-'),
        _ => Some(c).filter(|c| !c.is_whitespace()),
    };
    Cow::Owned(text.chars().filter_map(respell).collect())
}
