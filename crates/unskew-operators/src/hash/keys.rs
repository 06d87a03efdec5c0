//! Keys of any number of columns as rows of 64-bit words.
//!
//! A number takes one word, and a string two: up to 15 bytes, then its length. What does not fit goes to the row's
//! *tail*, and an escape value in the words says so. Two keys are equal when their words and tails are, and most
//! keys have no tail, so hashing and comparing them touches one cache line.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, StringViewArray};
use arrow::array::{StringViewBuilder, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::error::Result;
use foldhash::fast::FixedState;

use crate::kernels::{LOW_BYTES, fill_unset, leading_bytes, map};
use crate::parallel::{parallel_map, split_lengths};
use crate::vector::{Vector, is_integer_like, is_string};

/// The word of a number that is NULL, wider than 64 bits, or this very value. The tail tells which.
const ESCAPE: u64 = 1 << 63;
const TAIL_NULL: u8 = 0;
const TAIL_NUMBER: u8 = 1;

const INLINE_BYTES: usize = 15;
/// Stand in a string's last byte, in place of its length.
const NULL_STRING: u8 = 0xfe;
const LONG_STRING: u8 = 0xff;

/// Calls a function that is generic over the key width. The constant 0 stands for any other width.
macro_rules! with_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            3 => $function::<3>($($argument),*),
            4 => $function::<4>($($argument),*),
            _ => $function::<0>($($argument),*),
        }
    };
}
pub(super) use with_width;

/// The types of a key's columns.
#[derive(Clone, Debug)]
pub struct KeyLayout {
    types: Arc<[DataType]>,
}

fn words_of(data_type: &DataType) -> usize {
    if is_string(data_type) { 2 } else { 1 }
}

impl KeyLayout {
    /// `None` if a column's type cannot be a key.
    pub fn new(types: Vec<DataType>) -> Option<Self> {
        let supported = |t: &DataType| {
            is_integer_like(t) || is_string(t) || matches!(t, DataType::Boolean | DataType::Float32 | DataType::Float64)
        };
        types.iter().all(supported).then(|| Self { types: types.into() })
    }

    pub fn strings() -> Self {
        Self { types: Arc::new([DataType::Utf8View]) }
    }

    pub fn is_one_integer(&self) -> bool {
        matches!(&self.types[..], [only] if is_integer_like(only))
    }

    pub fn empty(&self) -> Keys {
        Keys { width: self.types.iter().map(words_of).sum(), ..Keys::default() }
    }

    pub fn encode(&self, columns: &[Vector], rows: usize) -> Result<Keys> {
        let mut keys = self.empty();
        keys.rows = rows;
        keys.words = vec![0; rows * keys.width];
        let mut escaped = Vec::new();
        let mut first_word = 0;
        for (column, data_type) in columns.iter().zip(self.types.iter()) {
            let array = column.decode()?;
            let words = keys.words.chunks_exact_mut(keys.width).map(|row| &mut row[first_word..]);
            let needs_tails = match array.as_string_view_opt() {
                Some(strings) => encode_strings(strings, words),
                None => words.zip(number_words(&array)?).fold(false, |escaped, (words, word)| {
                    words[0] = word;
                    escaped | (word == ESCAPE)
                }),
            };
            if needs_tails {
                escaped.push((first_word, array));
            }
            first_word += words_of(data_type);
        }
        if !escaped.is_empty() {
            keys.write_tails(&escaped);
        }
        Ok(keys)
    }

    pub fn decode(&self, keys: &Keys, rows: Range<usize>) -> Result<Vec<Vector>> {
        let mut tails: Vec<&[u8]> = rows.clone().map(|row| keys.tail(row)).collect();
        let mut first_word = 0;
        let mut columns = Vec::new();
        for data_type in self.types.iter() {
            let words = rows.clone().map(|row| &keys.row::<0>(row)[first_word..]);
            columns.push(if is_string(data_type) {
                decode_strings(words, &mut tails)?
            } else {
                decode_numbers(words.map(|words| words[0]).collect(), &mut tails, data_type)?
            });
            first_word += words_of(data_type);
        }
        Ok(columns)
    }
}

fn number_words(array: &ArrayRef) -> Result<Vec<u64>> {
    let mut words = match array.data_type() {
        DataType::Decimal128(..) => map(array.as_primitive::<Decimal128Type>().values(), |value| {
            i64::try_from(value).map_or(ESCAPE, |value| value as u64)
        }),
        // Zero has two spellings. The negative one, whose bits are ESCAPE, never becomes a word.
        DataType::Float32 | DataType::Float64 => {
            let doubles = cast(array, &DataType::Float64)?;
            map(doubles.as_primitive::<Float64Type>().values(), |value| if value == 0.0 { 0 } else { value.to_bits() })
        }
        _ => map(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values(), |value| value as u64),
    };
    if let Some(nulls) = array.nulls() {
        fill_unset(&mut words, nulls.inner(), ESCAPE);
    }
    Ok(words)
}

/// Returns whether any string is too long for its words.
fn encode_strings<'a>(strings: &StringViewArray, rows: impl Iterator<Item = &'a mut [u64]>) -> bool {
    const VIEW_INLINE_BYTES: usize = 12;
    let buffers: Vec<&[u8]> = strings.data_buffers().iter().map(|buffer| buffer.as_slice()).collect();
    let nulls = strings.nulls().filter(|nulls| nulls.null_count() > 0);
    let mut longest = 0;
    for (row, (words, view)) in rows.zip(strings.views().iter()).enumerate() {
        let length = *view as u32 as usize;
        // Short and long strings mix unpredictably, so both readings are made and one is picked without a branch.
        let outside =
            buffers.get((*view >> 64) as u32 as usize & usize::from(length > VIEW_INLINE_BYTES).wrapping_neg());
        let start = (*view >> 96) as usize & usize::from(length > VIEW_INLINE_BYTES).wrapping_neg();
        let outside = outside.map_or(0, |buffer| leading_bytes(&buffer[start..]));
        let bytes = std::hint::select_unpredictable(length > VIEW_INLINE_BYTES, outside, *view >> 32);
        let mark = if length > INLINE_BYTES { LONG_STRING } else { length as u8 };
        let mut cell = bytes & LOW_BYTES[length.min(INLINE_BYTES)] | u128::from(mark) << 120;
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
            cell = u128::from(NULL_STRING) << 120;
        }
        words[0] = cell as u64;
        words[1] = (cell >> 64) as u64;
        longest = longest.max(length);
    }
    longest > INLINE_BYTES
}

fn take_bytes<'a>(tail: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (head, rest) = tail.split_at(count);
    *tail = rest;
    head
}

fn decode_strings<'a>(rows: impl Iterator<Item = &'a [u64]>, tails: &mut [&[u8]]) -> Result<Vector> {
    let mut strings = StringViewBuilder::with_capacity(tails.len());
    let mut joined = Vec::new();
    for (words, tail) in rows.zip(tails) {
        let cell = (u128::from(words[1]) << 64 | u128::from(words[0])).to_le_bytes();
        let bytes = match cell[INLINE_BYTES] {
            NULL_STRING => {
                strings.append_null();
                continue;
            }
            LONG_STRING => {
                let length = leading_bytes(take_bytes(tail, size_of::<u32>())) as usize;
                joined.clear();
                joined.extend_from_slice(&cell[..INLINE_BYTES]);
                joined.extend_from_slice(take_bytes(tail, length));
                &joined[..]
            }
            length => &cell[..usize::from(length)],
        };
        // SAFETY: these are exactly the bytes that `encode` took from a string.
        strings.try_append_value(unsafe { std::str::from_utf8_unchecked(bytes) })?;
    }
    Ok(Vector::flat(Arc::new(strings.finish())))
}

fn decode_numbers(words: Vec<u64>, tails: &mut [&[u8]], data_type: &DataType) -> Result<Vector> {
    let mut nulls = None;
    if words.contains(&ESCAPE) {
        let numbers = words.iter().zip(tails).map(|(&word, tail)| match word {
            ESCAPE if take_bytes(tail, 1) == [TAIL_NULL] => None,
            ESCAPE => Some(leading_bytes(take_bytes(tail, size_of::<i128>())) as i128),
            _ => Some(i128::from(word as i64)),
        });
        let numbers: Decimal128Array = numbers.collect();
        if matches!(data_type, DataType::Decimal128(..)) {
            return Ok(Vector::flat(Arc::new(numbers.with_data_type(data_type.clone()))));
        }
        nulls = numbers.nulls().cloned();
    }
    numbers_of_words(&UInt64Array::new(words.into(), None), nulls, data_type)
}

fn numbers_of_words(words: &UInt64Array, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<Vector> {
    let words = words.values();
    Ok(match data_type {
        DataType::Boolean => Vector::flat(Arc::new(BooleanArray::new(words.iter().map(|&w| w == 1).collect(), nulls))),
        DataType::Float32 | DataType::Float64 => {
            Vector::flat(cast(&Float64Array::new(map(words, f64::from_bits).into(), nulls), data_type)?)
        }
        _ => Vector::integers(map(words, |word| word as i64), nulls),
    })
}

#[derive(Debug, Default)]
pub struct Keys {
    width: usize,
    rows: usize,
    words: Vec<u64>,
    /// Where each row's tail starts, then where the last ends. Rows past these have no tail.
    tail_offsets: Vec<usize>,
    tails: Vec<u8>,
}

impl Keys {
    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn has_tails(&self) -> bool {
        !self.tails.is_empty()
    }

    pub fn memory(&self) -> usize {
        (self.words.capacity() + self.tail_offsets.capacity()) * size_of::<u64>() + self.tails.capacity()
    }

    /// A row's words. `WIDTH` is the width, or 0 where that is not a constant.
    #[inline(always)]
    pub fn row<const WIDTH: usize>(&self, row: usize) -> &[u64] {
        let width = if WIDTH == 0 { self.width } else { WIDTH };
        &self.words[row * width..][..width]
    }

    #[inline]
    pub fn tail(&self, row: usize) -> &[u8] {
        match self.tail_offsets.get(row..row + 2) {
            Some(&[start, end]) => &self.tails[start..end],
            _ => &[],
        }
    }

    pub(super) fn tail_offsets(&self) -> &[usize] {
        &self.tail_offsets
    }

    pub(super) fn tails(&self) -> &[u8] {
        &self.tails
    }

    #[inline]
    pub fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        self.row::<0>(row).iter().eq(other.row::<0>(other_row)) && self.tail(row) == other.tail(other_row)
    }

    pub fn hashes(&self, rows: Range<usize>) -> Vec<u64> {
        fn hash_words<const WIDTH: usize>(keys: &Keys, rows: Range<usize>) -> Vec<u64> {
            rows.map(|row| keys.row::<WIDTH>(row).iter().fold(0x243f_6a88_85a3_08d3, |hash, &word| mix(hash ^ word)))
                .collect()
        }
        let mut hashes = with_width!(self.width, hash_words(self, rows.clone()));
        if self.has_tails() {
            for (hash, tail) in hashes.iter_mut().zip(rows.map(|row| self.tail(row))).filter(|(_, t)| !t.is_empty()) {
                *hash = mix(*hash ^ FixedState::default().hash_one(tail));
            }
        }
        hashes
    }

    #[inline]
    pub fn push(&mut self, from: &Self, row: usize) {
        self.words.extend(from.row::<0>(row).iter().copied());
        self.push_tail(self.rows, from.tail(row));
        self.rows += 1;
    }

    #[inline]
    fn push_tail(&mut self, row: usize, tail: &[u8]) {
        if !tail.is_empty() {
            self.tail_offsets.resize(row + 1, self.tails.len());
            self.tails.extend_from_slice(tail);
            self.tail_offsets.push(self.tails.len());
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let mut taken =
            Self { width: self.width, words: Vec::with_capacity(rows.len() * self.width), ..Self::default() };
        rows.iter().for_each(|&row| taken.push(self, row as usize));
        taken
    }

    pub fn concat(layout: &KeyLayout, pieces: Vec<Self>, threads: usize) -> Self {
        let mut all = layout.empty();
        if pieces.iter().any(Self::has_tails) {
            all.tail_offsets.reserve(pieces.iter().map(Self::len).sum::<usize>() + 1);
        }
        let mut tail_bytes = 0;
        for piece in &pieces {
            if piece.has_tails() {
                all.tail_offsets.resize(all.rows, tail_bytes);
                all.tail_offsets.extend(piece.tail_offsets.iter().map(|offset| tail_bytes + offset));
            }
            all.rows += piece.rows;
            tail_bytes += piece.tails.len();
        }
        all.words = vec![0; all.rows * all.width];
        all.tails = vec![0; tail_bytes];
        let words = split_lengths(&mut all.words, pieces.iter().map(|piece| piece.words.len()));
        let tails = split_lengths(&mut all.tails, pieces.iter().map(|piece| piece.tails.len()));
        parallel_map(threads, pieces.into_iter().zip(words).zip(tails).collect(), |((piece, words), tails)| {
            words.copy_from_slice(&piece.words);
            tails.copy_from_slice(&piece.tails);
        });
        all
    }

    /// `escaped` lists the columns that may need a tail, each with the place of its first word.
    fn write_tails(&mut self, escaped: &[(usize, ArrayRef)]) {
        let columns: Vec<_> = escaped.iter().map(|(word, array)| (*word, array, array.as_string_view_opt())).collect();
        self.tail_offsets.reserve(self.rows + 1);
        for (row, words) in self.words.chunks_exact(self.width).enumerate() {
            self.tail_offsets.push(self.tails.len());
            for &(word, array, strings) in &columns {
                match strings {
                    Some(strings) if (words[word + 1] >> 56) as u8 == LONG_STRING => {
                        let rest = &strings.value(row).as_bytes()[INLINE_BYTES..];
                        self.tails.extend_from_slice(&(rest.len() as u32).to_le_bytes());
                        self.tails.extend_from_slice(rest);
                    }
                    None if words[word] == ESCAPE && array.is_null(row) => self.tails.push(TAIL_NULL),
                    None if words[word] == ESCAPE => {
                        let wide = array.as_primitive_opt::<Decimal128Type>();
                        self.tails.push(TAIL_NUMBER);
                        self.tails
                            .extend_from_slice(&wide.map_or(i64::MIN.into(), |wide| wide.value(row)).to_le_bytes());
                    }
                    _ => {}
                }
            }
        }
        self.tail_offsets.push(self.tails.len());
    }
}

#[inline(always)]
fn mix(value: u64) -> u64 {
    let product = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
