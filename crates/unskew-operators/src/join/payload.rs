//! The build side's columns, packed row by row into as few bits as their values need. More of a table then stays in
//! the cache, and a row costs one cache miss however many columns it has.

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion::error::Result;

use super::column::{BuildColumn, Form};
use crate::kernels::{gather, gather_strided, map, pack_bits};
use crate::parallel::{Scatter, parallel_map};
use crate::vector::Vector;

pub struct Payload {
    words: Words,
    words_per_row: usize,
    columns: Vec<PackedColumn>,
}

/// Rows of one word use the narrowest that holds them.
enum Words {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
    U64(Vec<u64>),
}

macro_rules! on_words {
    ($words:expr, $values:ident => $body:expr) => {
        match $words {
            Words::U8($values) => $body,
            Words::U16($values) => $body,
            Words::U32($values) => $body,
            Words::U64($values) => $body,
        }
    };
}

struct PackedColumn {
    form: Form,
    value: Field,
    is_null: Option<Field>,
}

/// Some bits of one word of a row.
#[derive(Clone, Copy)]
struct Field {
    word: usize,
    shift: u32,
    mask: u64,
}

impl Field {
    /// Takes room for numbers up to `highest` in the first word that has it. `used` holds each word's taken bits.
    fn place(used: &mut Vec<u32>, highest: u64) -> Self {
        let bits = highest.max(1).ilog2() + 1;
        let word = used.iter().position(|used| used + bits <= u64::BITS).unwrap_or(used.len());
        used.resize(used.len().max(word + 1), 0);
        used[word] += bits;
        Self { word, shift: used[word] - bits, mask: u64::MAX >> (u64::BITS - bits) }
    }

    fn write(self, words: &mut [Vec<u64>], numbers: &[u64]) {
        words[self.word].iter_mut().zip(numbers).for_each(|(word, number)| *word |= number << self.shift);
    }
}

/// Rows of the table, and those of their words that have been read so far.
pub struct Rows {
    pub numbers: Vec<u32>,
    words: Vec<Option<Vec<u64>>>,
}

impl Rows {
    pub fn new(numbers: Vec<u32>) -> Self {
        Self { numbers, words: Vec::new() }
    }

    pub fn keep(&self, kept: &[u32]) -> Self {
        let words = self.words.iter().map(|words| words.as_ref().map(|words| gather(words, kept)));
        Self { numbers: gather(&self.numbers, kept), words: words.collect() }
    }
}

impl Payload {
    /// Each column comes in pieces, and `places` has the table's row for each row of each piece.
    ///
    /// # Safety
    /// No row may occur twice in `places`.
    pub unsafe fn build(columns: Vec<(Vec<Vector>, &DataType)>, places: &[Vec<u32>], threads: usize) -> Result<Self> {
        let sources = parallel_map(threads, columns, |(pieces, data_type)| BuildColumn::of(pieces, data_type));
        let sources = sources.into_iter().collect::<Result<Vec<_>>>()?;
        let mut used = Vec::new();
        let pack = |source: &BuildColumn| PackedColumn {
            form: source.form.clone(),
            value: Field::place(&mut used, source.highest),
            is_null: source.has_nulls.then(|| Field::place(&mut used, 1)),
        };
        let columns: Vec<_> = sources.iter().map(pack).collect();
        let rows: usize = places.iter().map(Vec::len).sum();
        let mut words = match used[..] {
            [0..=8] => Words::U8(vec![0; rows]),
            [9..=16] => Words::U16(vec![0; rows]),
            [17..=32] => Words::U32(vec![0; rows]),
            _ => Words::U64(vec![0; rows * used.len()]),
        };
        let words_of_piece = |piece: usize| {
            let mut words = vec![vec![0; places[piece].len()]; used.len()];
            for (source, column) in sources.iter().zip(&columns) {
                let (numbers, null_flags) = source.piece(piece);
                column.value.write(&mut words, &numbers);
                column.is_null.iter().zip(null_flags).for_each(|(field, flags)| field.write(&mut words, &flags));
            }
            words
        };
        on_words!(&mut words, table => {
            let table = Scatter::new(table);
            parallel_map(threads, (0..places.len()).collect(), |piece| {
                for (word, values) in words_of_piece(piece).into_iter().enumerate() {
                    // SAFETY: the caller vouches that each row belongs to one piece, and so to one thread.
                    unsafe { table.write(&places[piece], |row| row * used.len() + word, |at| values[at] as _) };
                }
            });
        });
        Ok(Self { words, words_per_row: used.len(), columns })
    }

    pub fn memory(&self) -> usize {
        let dictionaries = self.columns.iter().map(|column| match &column.form {
            Form::Coded(dictionary) => dictionary.get_array_memory_size(),
            Form::Integers { .. } => 0,
        });
        on_words!(&self.words, words => size_of_val(&words[..])) + dictionaries.sum::<usize>()
    }

    pub fn take(&self, column: usize, rows: &mut Rows) -> Vector {
        let PackedColumn { form, value, is_null } = &self.columns[column];
        let nulls = is_null.map(|Field { word, shift, .. }| {
            let words = self.words(word, rows);
            NullBuffer::new(pack_bits(words, words, |word, _| word & 1 << shift == 0))
        });
        let (words, Field { shift, mask, .. }) = (self.words(value.word, rows), *value);
        match *form {
            Form::Integers { lowest } => Vector::integers(
                map(words, move |word| lowest.wrapping_add_unsigned(word >> shift & mask)),
                nulls.filter(|nulls| nulls.null_count() > 0),
            ),
            Form::Coded(ref dictionary) => {
                Vector::coded(Arc::clone(dictionary), map(words, move |word| (word >> shift & mask) as u32))
            }
        }
    }

    fn words<'a>(&self, word: usize, rows: &'a mut Rows) -> &'a [u64] {
        rows.words.resize(self.words_per_row, None);
        rows.words[word].get_or_insert_with(|| {
            on_words!(&self.words, words => gather_strided(&words[word.min(words.len())..], self.words_per_row, &rows.numbers, u64::from))
        })
    }

    /// NULLs in the same form as the column's values, which spares the operators above a change of dictionary.
    pub fn nulls(&self, column: usize, rows: usize) -> Vector {
        match &self.columns[column].form {
            Form::Integers { .. } => Vector::integers(vec![0; rows], Some(NullBuffer::new_null(rows))),
            Form::Coded(dictionary) => Vector::coded(Arc::clone(dictionary), vec![dictionary.len() as u32 - 1; rows]),
        }
    }
}
