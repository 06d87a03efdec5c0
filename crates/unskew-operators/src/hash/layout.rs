//! How a key's columns are laid out in its words.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::error::Result;

use super::{Keys, numbers, strings};
use crate::kernels::{bounds, widest};
use crate::vector::{Vector, is_integer_like, is_string, is_word};

#[derive(Clone, Debug)]
pub struct KeyLayout {
    /// Each column's type, and its words within a row.
    columns: Arc<[(DataType, Range<usize>)]>,
}

impl KeyLayout {
    /// `None` if a column's type cannot be a key.
    pub fn new(types: Vec<DataType>) -> Option<Self> {
        let supported = |t: &DataType| is_word(t) || is_string(t) || matches!(t, DataType::Boolean | DataType::Float32);
        types.iter().all(supported).then(|| Self::of(types.into_iter().map(|data_type| (data_type, 1))))
    }

    pub fn strings() -> Self {
        Self::of([(DataType::Utf8View, 1)].into_iter())
    }

    fn of(columns: impl Iterator<Item = (DataType, usize)>) -> Self {
        let placed = columns.scan(0, |end, (data_type, words)| {
            *end += words;
            Some((data_type, *end - words..*end))
        });
        Self { columns: placed.collect() }
    }

    /// The layout with as many words for each string as those of `sample` need. Any layout holds any key, so a
    /// sample that misleads costs only time.
    pub fn fitted(&self, sample: &[Vector]) -> Self {
        Self::of(self.columns.iter().enumerate().map(|(index, (data_type, _))| {
            let strings = sample.get(index).and_then(|column| column.values().as_string_view_opt());
            (data_type.clone(), strings.map_or(1, strings::words_for))
        }))
    }

    /// The least and greatest value of an integer-like column. `None` if some value is NULL or beyond 64 bits.
    pub fn bounds(&self, column: usize, pieces: &[Keys]) -> Option<(i64, i64)> {
        let (data_type, place) = &self.columns[column];
        let of_piece = |piece: &Keys| match bytemuck::cast_slice::<u64, i64>(piece.words()) {
            words if self.width() == 1 => bounds(words),
            words => bounds(&words.chunks_exact(self.width()).map(|row| row[place.start]).collect::<Vec<_>>()),
        };
        // The word that stands for those values is the least of all.
        is_integer_like(data_type).then(|| widest(pieces.iter().map(of_piece)))?.filter(|&(low, _)| low > i64::MIN)
    }

    fn width(&self) -> usize {
        self.columns.last().map_or(0, |(_, words)| words.end)
    }

    pub fn empty(&self) -> Keys {
        Keys::new(self.width(), 0, Vec::new())
    }

    pub fn encode(&self, columns: &[Vector], rows: usize) -> Result<Keys> {
        let width = self.width();
        let mut words = Vec::new();
        let mut with_tails = Vec::new();
        for (column, (data_type, place)) in columns.iter().zip(self.columns.iter()).filter(|_| rows > 0) {
            let array = column.decode()?;
            let needs_tails = if let Some(strings) = array.as_string_view_opt() {
                words.resize(rows * width, 0);
                strings::encode(strings, &mut words[place.start..], width, place.len())
            } else {
                let (numbers, needs_tails) = numbers::encode(&array, data_type)?;
                if width == 1 {
                    words = numbers;
                } else {
                    words.resize(rows * width, 0);
                    words.chunks_exact_mut(width).zip(numbers).for_each(|(row, number)| row[place.start] = number);
                }
                needs_tails
            };
            if needs_tails {
                with_tails.push((array, place.clone()));
            }
        }
        let mut keys = Keys::new(width, rows, words);
        if !with_tails.is_empty() {
            let columns: Vec<_> =
                with_tails.iter().map(|(array, place)| (array, array.as_string_view_opt(), place)).collect();
            keys.write_tails(|row, words, tails| {
                for &(array, strings, place) in &columns {
                    match strings {
                        Some(strings) => strings::write_tail(strings, row, &words[place.clone()], tails),
                        None => numbers::write_tail(array, row, words[place.start], tails),
                    }
                }
            });
        }
        Ok(keys)
    }

    pub fn decode(&self, keys: &Keys, rows: Range<usize>) -> Result<Vec<Vector>> {
        let mut tails: Vec<&[u8]> = rows.clone().map(|row| keys.tail(row)).collect();
        let decode = |(data_type, place): &(DataType, Range<usize>)| {
            let words = rows.clone().map(|row| &keys.row::<0>(row)[place.clone()]);
            if is_string(data_type) {
                strings::decode(words, &mut tails)
            } else {
                numbers::decode(&words.map(|words| words[0]).collect::<Vec<_>>(), &mut tails, data_type)
            }
        };
        self.columns.iter().map(decode).collect()
    }
}

/// Reads from the front of a tail.
pub(super) fn take_bytes<'a>(tail: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (head, rest) = tail.split_at(count);
    *tail = rest;
    head
}
