//! A number or a boolean as one word of a key.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float32Array};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Int64Type};
use datafusion::common::internal_err;
use datafusion::error::Result;

use super::layout::take_bytes;
use crate::kernels::{fill_unset, leading_bytes, map, pack_bits, unpack_bits};
use crate::vector::Vector;

/// The word of a number that is NULL, wider than 64 bits, or this very value. The tail tells which.
const ESCAPE: u64 = 1 << 63;
const TAIL_NULL: u8 = 0;
const TAIL_NUMBER: u8 = 1;

/// The words, and whether any needs a tail.
pub fn encode(array: &ArrayRef, data_type: &DataType) -> Result<(Vec<u64>, bool)> {
    // A float has two zeros, and they are one key.
    let mut words = match array.data_type() {
        DataType::Int64 if data_type == &DataType::Float64 => {
            map(array.as_primitive::<Int64Type>().values(), |bits| if bits == i64::MIN { 0 } else { bits as u64 })
        }
        DataType::Int64 => map(array.as_primitive::<Int64Type>().values(), |value| value as u64),
        DataType::Decimal128(..) => map(array.as_primitive::<Decimal128Type>().values(), |value| {
            i64::try_from(value).map_or(ESCAPE, |value| value as u64)
        }),
        DataType::Float32 => {
            map(
                array.as_primitive::<Float32Type>().values(),
                |value| if value == 0.0 { 0 } else { value.to_bits().into() },
            )
        }
        DataType::Boolean => unpack_bits(array.as_boolean().values()),
        other => return internal_err!("a {data_type} key is held as {other}"),
    };
    if let Some(nulls) = array.nulls() {
        fill_unset(&mut words, nulls.inner(), ESCAPE);
    }
    let needs_tails = pack_bits(&words, &words, |word, _| word == ESCAPE).count_set_bits() > 0;
    Ok((words, needs_tails))
}

#[inline]
pub fn write_tail(array: &ArrayRef, row: usize, word: u64, tails: &mut Vec<u8>) {
    if word == ESCAPE && array.is_null(row) {
        tails.push(TAIL_NULL);
    } else if word == ESCAPE {
        let number = array.as_primitive_opt::<Decimal128Type>().map_or(i64::MIN.into(), |wide| wide.value(row));
        tails.push(TAIL_NUMBER);
        tails.extend_from_slice(&number.to_le_bytes());
    }
}

pub fn decode(words: &[u64], tails: &mut [&[u8]], data_type: &DataType) -> Result<Vector> {
    let mut nulls = None;
    if words.contains(&ESCAPE) {
        let numbers = words.iter().zip(tails).map(|(&word, tail)| match word {
            ESCAPE if take_bytes(tail, 1) == [TAIL_NULL] => None,
            ESCAPE => Some(leading_bytes(take_bytes(tail, size_of::<i128>())) as i128),
            _ => Some(i128::from(word as i64)),
        });
        let numbers: Decimal128Array = numbers.collect();
        if matches!(data_type, DataType::Decimal128(..)) {
            return Vector::from_arrow(Arc::new(numbers.with_data_type(data_type.clone())));
        }
        nulls = numbers.nulls().cloned();
    }
    Ok(match data_type {
        DataType::Boolean => Vector::flat(Arc::new(BooleanArray::new(pack_bits(words, words, |w, _| w == 1), nulls))),
        DataType::Float32 => {
            Vector::flat(Arc::new(Float32Array::new(map(words, |word| f32::from_bits(word as u32)).into(), nulls)))
        }
        _ => Vector::integers(map(words, |word| word as i64), nulls),
    })
}
