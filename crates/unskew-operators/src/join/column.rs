//! Turns one column of a join's build side into small unsigned numbers.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;

use crate::hash::{Groups, KeyLayout};
use crate::kernels::{bounds, map, unpack_bits, widest};
use crate::vector::{Vector, is_string, with_null_entry};

/// A string column with up to this many distinct values becomes a dictionary of them.
const MOST_DICTIONARY_ENTRIES: usize = 1 << 16;

/// What the numbers mean.
#[derive(Clone)]
pub enum Form {
    /// How far each value lies above the lowest.
    Integers { lowest: i64 },
    /// Codes into a dictionary whose last entry is NULL.
    Coded(ArrayRef),
}

pub struct BuildColumn {
    pub form: Form,
    pub highest: u64,
    /// Whether NULLs need a flag beside the number.
    pub has_nulls: bool,
    pieces: Vec<Piece>,
}

enum Piece {
    Integers(Vector, i64),
    Codes(Vec<u16>),
    Consecutive(Range<u64>),
}

impl BuildColumn {
    pub fn of(pieces: Vec<Vector>, data_type: &DataType) -> Result<Self> {
        if !pieces.is_empty() && pieces.iter().all(|piece| piece.values().data_type() == &DataType::Int64) {
            return Ok(Self::integers(pieces));
        }
        if is_string(data_type)
            && let Some(strings) = Self::few_strings(&pieces)?
        {
            return Ok(strings);
        }
        Self::own_dictionary(&pieces, if is_string(data_type) { &DataType::Utf8View } else { data_type })
    }

    fn integers(pieces: Vec<Vector>) -> Self {
        // What lies under a NULL, or unused in a dictionary, can only make the range wider than it has to be.
        let mut distinct: Vec<&ArrayRef> = pieces.iter().map(Vector::values).collect();
        distinct.sort_unstable_by_key(|values| Arc::as_ptr(values).addr());
        distinct.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let all_bounds = distinct.iter().map(|values| bounds(values.as_primitive::<Int64Type>().values()));
        let (lowest, highest) = widest(all_bounds).unwrap_or_default();
        Self {
            form: Form::Integers { lowest },
            highest: highest.abs_diff(lowest),
            has_nulls: pieces.iter().any(|piece| piece.nulls().is_some()),
            pieces: pieces.into_iter().map(|piece| Piece::Integers(piece, lowest)).collect(),
        }
    }

    /// Gives equal strings one code, whichever row group they came from. `None` if there are too many.
    fn few_strings(strings: &[Vector]) -> Result<Option<Self>> {
        let layout = KeyLayout::strings().fitted(&strings[..strings.len().min(1)]);
        let mut groups = Groups::new(&layout, 0);
        let mut pieces = Vec::new();
        for piece in strings {
            let codes = groups.number(std::slice::from_ref(piece), piece.len())?;
            if groups.len() > MOST_DICTIONARY_ENTRIES {
                return Ok(None);
            }
            pieces.push(Piece::Codes(map(&codes, |code| code as u16)));
        }
        let entries = groups.len();
        let dictionary = with_null_entry(layout.decode(&groups.into_keys(), 0..entries)?[0].values())?;
        Ok(Some(Self { form: Form::Coded(dictionary), highest: entries as u64, has_nulls: false, pieces }))
    }

    /// Any other column is its own dictionary, in the order of its arrival.
    fn own_dictionary(vectors: &[Vector], data_type: &DataType) -> Result<Self> {
        let mut arrays = vectors.iter().map(|vector| vector.to_arrow(data_type)).collect::<Result<Vec<_>>>()?;
        arrays.push(new_null_array(data_type, 1));
        let mut dictionary = concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
        // Every chunk of output lists all of the dictionary's buffers, and each piece has brought its own.
        if let Some(strings) = dictionary.as_string_view_opt() {
            dictionary = Arc::new(strings.gc());
        }
        let mut rows = 0;
        let number = |vector: &Vector| {
            rows += vector.len() as u64;
            Piece::Consecutive(rows - vector.len() as u64..rows)
        };
        let pieces = vectors.iter().map(number).collect();
        Ok(Self {
            form: Form::Coded(Vector::from_arrow(dictionary)?.decode()?),
            highest: rows,
            has_nulls: false,
            pieces,
        })
    }

    /// The numbers of one piece and, if it has NULLs, a flag for each.
    pub fn piece(&self, index: usize) -> (Vec<u64>, Option<Vec<u64>>) {
        match &self.pieces[index] {
            Piece::Integers(vector, lowest) => vector.as_integers().map_or_else(Default::default, |values| {
                let flags = values.nulls().map(|nulls| unpack_bits(&!nulls.inner()));
                (map(values.values(), |value| value.wrapping_sub(*lowest) as u64), flags)
            }),
            Piece::Codes(codes) => (map(codes, u64::from), None),
            Piece::Consecutive(rows) => (rows.clone().collect(), None),
        }
    }
}
