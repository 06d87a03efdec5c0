//! Values in Parquet's plain encoding, which dictionaries use too.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float32Array, Int64Array, StringViewArray};
use arrow::buffer::Buffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use datafusion::common::exec_err;
use datafusion::error::Result;

use super::pages::{Body, cut_short};
use crate::kernels::{leading_bytes, map};
use crate::vector::Vector;

#[derive(Clone, Copy)]
pub enum Physical {
    Boolean,
    Int32,
    Int64,
    Int96Micros,
    Int96Nanos,
    Float,
    Double,
    Decimal { bytes: usize, precision: u8, scale: i8 },
    String,
}

/// How a column is stored, and the cast from the file's type to the table's where they differ.
#[derive(Clone)]
pub struct Format {
    pub physical: Physical,
    pub conversion: Option<(DataType, DataType)>,
}

impl Format {
    /// Reads `count` values, none of them NULL, into the pipeline's form.
    pub fn read(&self, body: &mut Body, count: usize) -> Result<ArrayRef> {
        let values: ArrayRef = match self.physical {
            Physical::Int32 => Arc::new(Int64Array::from(fixed(body, count, |v| i64::from(i32::from_le_bytes(v)))?)),
            Physical::Int64 | Physical::Double => Arc::new(Int64Array::from(fixed(body, count, i64::from_le_bytes)?)),
            Physical::Int96Micros => Arc::new(Int64Array::from(fixed(body, count, int96_ticks::<1000>)?)),
            Physical::Int96Nanos => Arc::new(Int64Array::from(fixed(body, count, int96_ticks::<1>)?)),
            Physical::Float => Arc::new(Float32Array::from(fixed(body, count, f32::from_le_bytes)?)),
            Physical::Decimal { bytes, precision, scale } => {
                body.read(count * bytes, |values| decimals(values, bytes, DataType::Decimal128(precision, scale)))??
            }
            Physical::String => Arc::new(strings(body, count)?),
            Physical::Boolean => return exec_err!("a boolean column has a dictionary"),
        };
        self.convert(values)
    }

    /// Takes values of the file's type to the table's. Both are in the pipeline's form.
    pub fn convert(&self, values: ArrayRef) -> Result<ArrayRef> {
        let Some((stored, wanted)) = &self.conversion else { return Ok(values) };
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        Vector::from_arrow(cast_with_options(&Vector::flat(values).to_arrow(stored)?, wanted, &exact)?)?.decode()
    }
}

fn fixed<const BYTES: usize, T>(body: &mut Body, count: usize, decode: impl Fn([u8; BYTES]) -> T) -> Result<Vec<T>> {
    body.read(count * BYTES, |bytes| map(bytes.as_chunks().0, decode))
}

/// Nanoseconds of the day, then a Julian day number.
fn int96_ticks<const NANOS_PER_TICK: i64>([nanos @ .., a, b, c, d]: [u8; 12]) -> i64 {
    const JULIAN_DAY_OF_1970: i64 = 2_440_588;
    const NANOS_PER_DAY: i64 = 86_400_000_000_000;
    let days = i64::from(i32::from_le_bytes([a, b, c, d])) - JULIAN_DAY_OF_1970;
    days.wrapping_mul(NANOS_PER_DAY / NANOS_PER_TICK).wrapping_add(i64::from_le_bytes(nanos) / NANOS_PER_TICK)
}

/// Big-endian integers of `width` bytes.
fn decimals(bytes: &[u8], width: usize, data_type: DataType) -> Result<ArrayRef> {
    let wide = |start: usize| {
        let word = bytes[start..].first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..width].copy_from_slice(&bytes[start..start + width]);
            padded
        });
        i128::from_be_bytes(word) >> (128 - 8 * width)
    };
    let starts = (0..bytes.len() / width).map(|index| index * width);
    if width <= size_of::<i64>() {
        let narrow = |start: usize| match bytes[start..].first_chunk() {
            Some(word) => i64::from_be_bytes(*word) >> (64 - 8 * width),
            None => wide(start) as i64,
        };
        return Ok(Arc::new(Int64Array::from(starts.map(narrow).collect::<Vec<_>>())));
    }
    let values = Decimal128Array::from(starts.map(wide).collect::<Vec<_>>()).with_data_type(data_type);
    Vector::from_arrow(Arc::new(values))?.decode()
}

/// Strings that each follow a four-byte length. The views point into the page's own bytes.
fn strings(body: &mut Body, count: usize) -> Result<StringViewArray> {
    const LENGTH_BYTES: usize = 4;
    let mut views = Vec::with_capacity(count.min(1 << 20));
    let mut end = 0;
    let mut wanted = count * 2 * LENGTH_BYTES;
    while views.len() < count {
        let bytes = body.peek(wanted)?;
        let is_last_try = bytes.len() < wanted;
        while views.len() < count {
            let Some((length, rest)) = bytes[end..].split_first_chunk::<LENGTH_BYTES>() else { break };
            let length = u32::from_le_bytes(*length) as usize;
            if length > rest.len() {
                break;
            }
            views.push(view(&bytes[end..], length, end + LENGTH_BYTES));
            end += LENGTH_BYTES + length;
        }
        if views.len() < count && is_last_try {
            return Err(cut_short());
        }
        wanted = bytes.len() + bytes.len() / 2 + 1;
    }
    let bytes = body.take(end)?;
    let views = views.into();
    let buffers = vec![Buffer::from(bytes)];
    // Lengths under 128 are ASCII too, which lets one quick pass vouch for most pages.
    if !buffers[0].is_ascii() {
        return Ok(StringViewArray::try_new(views, buffers, None)?);
    }
    // SAFETY: each view was made from a range inside the buffer, and ASCII is valid UTF-8.
    Ok(unsafe { StringViewArray::new_unchecked(views, buffers, None) })
}

/// An Arrow string view starts as the stored string does: its length, then its first bytes.
#[inline(always)]
fn view(stored: &[u8], length: usize, offset: usize) -> u128 {
    const INLINE_BYTES: usize = 12;
    const LOW_BYTES: [u128; 17] = {
        let mut masks = [u128::MAX; 17];
        let mut bytes = 0;
        while bytes < 16 {
            masks[bytes] = (1 << (8 * bytes)) - 1;
            bytes += 1;
        }
        masks
    };
    let head = leading_bytes(stored);
    let inline = head & LOW_BYTES[4 + length.min(INLINE_BYTES)];
    std::hint::select_unpredictable(length <= INLINE_BYTES, inline, u128::from(head as u64) | (offset as u128) << 96)
}
