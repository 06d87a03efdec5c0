//! Splits CSV text into records and fields.
//!
//! The CSV crates do not tell `""` from nothing, which is the empty string from NULL, and they accept a quote that is
//! never closed, which swallows the rows after it.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memrchr2};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dialect {
    pub separator: u8,
    /// Spaces follow each separator, and are not part of the value.
    pub padded: bool,
    /// A quote within quotes is `\"`, as Spark writes it, and not `""`.
    pub backslashes: bool,
    /// Every field is quoted, so `""` is a missing value.
    pub quotes_all: bool,
}

impl Dialect {
    pub fn plain(separator: u8) -> Self {
        Self { separator, padded: false, backslashes: false, quotes_all: false }
    }

    /// The last line break outside quotes. `text` starts with a record.
    pub fn last_record_end(self, text: &[u8]) -> Option<usize> {
        let (mut end, mut at) = (None, 0);
        loop {
            let quote = memchr(b'"', &text[at..]).map(|found| at + found);
            let outside = &text[at..quote.unwrap_or(text.len())];
            end = memrchr2(b'\n', b'\r', outside).map(|found| at + found).or(end);
            let Some(quote) = quote else { return end };
            let before = text[..quote].iter().rfind(|&&byte| !(self.padded && byte == b' '));
            at = quote + 1;
            if before.is_none_or(|&byte| self.ends_field(byte)) {
                let Some((closing, _)) = self.closing_quote(text, at) else { return end };
                at = closing + 1;
            }
        }
    }

    fn ends_field(self, byte: u8) -> bool {
        byte == self.separator || byte == b'\n' || byte == b'\r'
    }

    /// Looks at eight bytes at a time. Fields are too short for `memchr` to repay its set-up.
    fn field_length(self, text: &[u8]) -> usize {
        const ONES: u64 = u64::from_ne_bytes([1; 8]);
        let (words, rest) = text.as_chunks();
        for (index, word) in words.iter().enumerate() {
            // The lowest flag marks the first byte that equals `end`. Higher ones may be false.
            let flags = |end: u8| {
                let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(end));
                differences.wrapping_sub(ONES) & !differences & (ONES << 7)
            };
            let ends = flags(self.separator) | flags(b'\n') | flags(b'\r');
            if ends != 0 {
                return index * 8 + ends.trailing_zeros() as usize / 8;
            }
        }
        words.len() * 8 + rest.iter().position(|&byte| self.ends_field(byte)).unwrap_or(rest.len())
    }

    /// The quote that ends the field whose contents start at `at`, and whether the contents hold escapes.
    fn closing_quote(self, text: &[u8], mut at: usize) -> Option<(usize, bool)> {
        let escape = if self.backslashes { b'\\' } else { b'"' };
        let mut has_escapes = false;
        loop {
            at += memchr2(b'"', escape, &text[at..])?;
            if text[at] == escape && text.get(at + 1).is_some_and(|&next| next == b'"' || next == escape) {
                has_escapes = true;
                at += 1;
            } else if text[at] == b'"' {
                return Some((at, has_escapes));
            }
            at += 1;
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cell<'a> {
    /// Without the enclosing quotes, but with any escapes.
    pub raw: &'a str,
    pub is_quoted: bool,
    has_escapes: bool,
}

impl<'a> Cell<'a> {
    pub fn text(&self, dialect: Dialect) -> Cow<'a, str> {
        match (self.has_escapes, dialect.backslashes) {
            (false, _) => Cow::Borrowed(self.raw),
            (true, false) => Cow::Owned(self.raw.replace("\"\"", "\"")),
            (true, true) => {
                let parts: Vec<_> = self.raw.split("\\\\").map(|part| part.replace("\\\"", "\"")).collect();
                Cow::Owned(parts.join("\\"))
            }
        }
    }

    pub fn is_blank(&self) -> bool {
        self.raw.trim_ascii_start().is_empty()
    }
}

/// What is wrong with the quotes of the field that starts this text.
pub(super) struct BadQuote<'a>(pub &'a str, pub &'static str);

pub(super) struct Records<'a> {
    text: &'a str,
    at: usize,
    dialect: Dialect,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { text, at: 0, dialect }
    }

    /// The text that has not been read yet.
    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Fills `cells` with the next record, which has at least one. Returns false at the end.
    pub fn read(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<bool, BadQuote<'a>> {
        cells.clear();
        let bytes = self.text.as_bytes();
        if self.at == bytes.len() {
            return Ok(false);
        }
        loop {
            if self.dialect.padded {
                self.skip_spaces();
            }
            cells.push(if bytes.get(self.at) == Some(&b'"') { self.quoted()? } else { self.unquoted() });
            let Some(&ending) = bytes.get(self.at) else { return Ok(true) };
            self.at += 1;
            if ending != self.dialect.separator {
                self.at += usize::from(ending == b'\r' && bytes.get(self.at) == Some(&b'\n'));
                return Ok(true);
            }
        }
    }

    fn unquoted(&mut self) -> Cell<'a> {
        let rest = self.rest();
        let length = self.dialect.field_length(rest.as_bytes());
        self.at += length;
        Cell { raw: &rest[..length], is_quoted: false, has_escapes: false }
    }

    fn quoted(&mut self) -> Result<Cell<'a>, BadQuote<'a>> {
        let field = self.rest();
        let (closing, has_escapes) = self
            .dialect
            .closing_quote(field.as_bytes(), 1)
            .ok_or(BadQuote(field, "a quote is opened and never closed"))?;
        self.at += closing + 1;
        self.skip_spaces();
        if self.rest().bytes().next().is_some_and(|byte| !self.dialect.ends_field(byte)) {
            return Err(BadQuote(
                field,
                "text follows the closing quote of a field. Write a quote within quotes as \"\"",
            ));
        }
        Ok(Cell { raw: &field[1..closing], is_quoted: true, has_escapes })
    }

    fn skip_spaces(&mut self) {
        self.at += self.rest().bytes().take_while(|&byte| byte == b' ').count();
    }
}
