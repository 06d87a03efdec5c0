//! The build side's columns, stored small so that more of a table stays in the cache.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, UInt32Array, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;

use crate::hash::{Groups, KeyLayout};
use crate::kernels::{PREFETCH_DISTANCE, bounds, gather_nulls, prefetch, widest};
use crate::vector::{Vector, is_string};

/// A string column with up to this many distinct values becomes a dictionary.
const MOST_DICTIONARY_ENTRIES: usize = 1 << 16;

pub enum Payload {
    Integers { lowest: i64, offsets: Packed, nulls: Option<NullBuffer> },
    Coded { dictionary: ArrayRef, codes: Packed },
}

/// The vectors of one column, and for each the places of its rows in the table.
pub struct Pieces<'a> {
    pub vectors: Vec<Vector>,
    pub places: &'a [Vec<u32>],
    pub rows: usize,
}

impl Payload {
    pub fn build(pieces: Pieces, data_type: &DataType) -> Result<Self> {
        if pieces.vectors.iter().all(|vector| vector.values().data_type() == &DataType::Int64) && pieces.rows > 0 {
            return Ok(Self::integers(pieces));
        }
        if is_string(data_type)
            && let Some(strings) = Self::few_strings(&pieces)?
        {
            return Ok(strings);
        }
        // The column is its own dictionary, in the order of its arrival.
        let form = if is_string(data_type) { &DataType::Utf8View } else { data_type };
        let arrays = pieces.vectors.iter().map(|vector| vector.to_arrow(form)).collect::<Result<Vec<_>>>()?;
        let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
        let dictionary = if arrays.is_empty() { new_empty_array(form) } else { concat(&arrays)? };
        let mut codes = Packed::zeroed(pieces.rows, pieces.rows as u64);
        let mut first = 0;
        for places in pieces.places {
            codes.scatter(places, first..);
            first += places.len() as u64;
        }
        Ok(Self::Coded { dictionary: Vector::from_arrow(dictionary)?.decode()?, codes })
    }

    fn integers(pieces: Pieces) -> Self {
        // What lies under a NULL, or unused in a dictionary, can only make the range wider than it has to be.
        let mut distinct: Vec<&ArrayRef> = pieces.vectors.iter().map(Vector::values).collect();
        distinct.sort_unstable_by_key(|values| Arc::as_ptr(values).addr());
        distinct.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let all_bounds = distinct.iter().map(|values| bounds(values.as_primitive::<Int64Type>().values()));
        let (lowest, highest) = widest(all_bounds).unwrap_or_default();
        let mut offsets = Packed::zeroed(pieces.rows, highest.abs_diff(lowest));
        let mut valid = None;
        for (values, places) in pieces.vectors.into_iter().filter_map(|v| v.as_integers()).zip(pieces.places) {
            offsets.scatter(places, values.values().iter().map(|value| value.wrapping_sub(lowest) as u64));
            if let Some(nulls) = values.nulls() {
                let valid = valid.get_or_insert_with(|| {
                    let mut valid = BooleanBufferBuilder::new(pieces.rows);
                    valid.append_n(pieces.rows, true);
                    valid
                });
                (!nulls.inner()).set_indices().for_each(|row| valid.set_bit(places[row] as usize, false));
            }
        }
        Self::Integers { lowest, offsets, nulls: valid.map(|mut valid| NullBuffer::new(valid.finish())) }
    }

    /// Gives equal strings one code, whichever row group they came from. `None` if there are too many.
    fn few_strings(pieces: &Pieces) -> Result<Option<Self>> {
        let layout = KeyLayout::strings();
        let mut groups = Groups::new(&layout, 0);
        let mut numbered = Vec::new();
        for vector in &pieces.vectors {
            let codes = groups.number(std::slice::from_ref(vector), vector.len())?;
            if groups.len() > MOST_DICTIONARY_ENTRIES {
                return Ok(None);
            }
            numbered.push(codes.into_iter().map(|code| code as u16).collect::<Vec<_>>());
        }
        let entries = groups.len();
        let mut codes = Packed::zeroed(pieces.rows, entries.saturating_sub(1) as u64);
        for (numbers, places) in numbered.into_iter().zip(pieces.places) {
            codes.scatter(places, numbers.into_iter().map(u64::from));
        }
        let dictionary = layout.decode(&groups.into_keys(), 0..entries)?[0].decode()?;
        Ok(Some(Self::Coded { dictionary, codes }))
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Integers { offsets, nulls, .. } => offsets.memory() + nulls.as_ref().map_or(0, |n| n.len() / 8),
            Self::Coded { dictionary, codes } => dictionary.get_array_memory_size() + codes.memory(),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Vector {
        match self {
            Self::Integers { lowest, offsets, nulls } => Vector::integers(
                offsets.gather(rows, |offset| lowest.wrapping_add_unsigned(offset)),
                gather_nulls(nulls.as_ref(), rows),
            ),
            Self::Coded { dictionary, codes } => {
                Vector::coded(Arc::clone(dictionary), codes.gather(rows, |code| code as u32).into())
            }
        }
    }

    /// NULLs in the same form as the column's values, which spares the operators above a change of dictionary.
    pub fn nulls(&self, rows: usize) -> Vector {
        match self {
            Self::Integers { .. } => Vector::integers(vec![0; rows], Some(NullBuffer::new_null(rows))),
            Self::Coded { dictionary, .. } => Vector::coded(Arc::clone(dictionary), UInt32Array::new_null(rows)),
        }
    }
}

/// Unsigned integers in the fewest bytes that hold the highest.
pub enum Packed {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
    U64(Vec<u64>),
}

macro_rules! on_values {
    ($packed:expr, $values:ident => $body:expr) => {
        match $packed {
            Packed::U8($values) => $body,
            Packed::U16($values) => $body,
            Packed::U32($values) => $body,
            Packed::U64($values) => $body,
        }
    };
}

impl Packed {
    fn zeroed(rows: usize, highest: u64) -> Self {
        match highest {
            0..=0xff => Self::U8(vec![0; rows]),
            0x100..=0xffff => Self::U16(vec![0; rows]),
            0x1_0000..=0xffff_ffff => Self::U32(vec![0; rows]),
            _ => Self::U64(vec![0; rows]),
        }
    }

    fn memory(&self) -> usize {
        on_values!(self, values => size_of_val(&values[..]))
    }

    fn scatter(&mut self, places: &[u32], new: impl Iterator<Item = u64>) {
        on_values!(self, values => places.iter().zip(new).for_each(|(&place, new)| values[place as usize] = new as _));
    }

    fn gather<T>(&self, rows: &[u32], convert: impl Fn(u64) -> T) -> Vec<T> {
        fn gather<P: Copy + Into<u64>, T>(values: &[P], rows: &[u32], convert: impl Fn(u64) -> T) -> Vec<T> {
            let fetch = |(place, &row): (usize, &u32)| {
                if let Some(&ahead) = rows.get(place + 2 * PREFETCH_DISTANCE) {
                    prefetch(values, ahead as usize);
                }
                convert(values[row as usize].into())
            };
            rows.iter().enumerate().map(fetch).collect()
        }
        on_values!(self, values => gather(values, rows, convert))
    }
}
