//! A string as words of a key: its bytes, zeros, and its length in the last byte.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{Array, StringViewArray, StringViewBuilder};
use datafusion::error::Result;
use multiversion::multiversion;

use super::layout::take_bytes;
use crate::kernels::{leading_bytes, set_rows};
use crate::vector::Vector;

/// A cache line.
const MOST_WORDS: usize = 8;

/// Stand in the last byte, in place of the length. The rest of a long string is in the tail.
const NULL: u8 = 0xfe;
const LONG: u8 = 0xff;

/// The words that hold nearly all of these strings whole.
pub fn words_for(sample: &StringViewArray) -> usize {
    let views = sample.views().iter().step_by(sample.len() / 256 + 1);
    let mut lengths: Vec<usize> = views.map(|&view| view as u32 as usize).collect();
    lengths.sort_unstable();
    match lengths.get(lengths.len() * 97 / 100) {
        // Later ids often have a digit or two more than the first ones.
        Some(0..=4) => 1,
        Some(length) if *length < MOST_WORDS * 8 => (length / 8 + 1).max(2),
        _ => 2,
    }
}

/// Writes each string to the first `words` words of a row, and returns whether any needs a tail.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
pub fn encode(strings: &StringViewArray, rows: &mut [u64], row_width: usize, words: usize) -> bool {
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(rows);
    let longest = match words {
        1 => encode_cells::<8>(strings, bytes, row_width * 8),
        2 => encode_cells::<16>(strings, bytes, row_width * 8),
        3 => encode_cells::<24>(strings, bytes, row_width * 8),
        4 => encode_cells::<32>(strings, bytes, row_width * 8),
        5 => encode_cells::<40>(strings, bytes, row_width * 8),
        6 => encode_cells::<48>(strings, bytes, row_width * 8),
        7 => encode_cells::<56>(strings, bytes, row_width * 8),
        _ => encode_cells::<64>(strings, bytes, row_width * 8),
    };
    for row in strings.nulls().map(|nulls| set_rows(&!nulls.inner())).unwrap_or_default() {
        let cell = &mut bytes[row as usize * row_width * 8..][..words * 8];
        cell.fill(0);
        cell[words * 8 - 1] = NULL;
    }
    longest >= words * 8
}

/// Returns the length of the longest string.
#[inline(always)]
fn encode_cells<const BYTES: usize>(strings: &StringViewArray, rows: &mut [u8], row_bytes: usize) -> usize {
    const VIEW_INLINE_BYTES: usize = 12;
    static ONES_THEN_ZEROS: [[u8; MOST_WORDS * 8]; 2] = [[0xff; MOST_WORDS * 8], [0; MOST_WORDS * 8]];
    // A short string lies in its view, so the views are one more buffer. That makes the choice free of branches.
    let buffers = std::iter::once(strings.views().inner()).chain(strings.data_buffers().iter());
    let buffers: Vec<&[u8]> = buffers.map(|buffer| buffer.as_slice()).collect();
    let mut longest = 0;
    for (row, &view) in strings.views().iter().enumerate() {
        let length = view as u32 as usize;
        let is_outside = length > VIEW_INLINE_BYTES;
        let buffer = select_unpredictable(is_outside, 1 + (view >> 64) as u32 as usize, 0);
        let start = select_unpredictable(is_outside, (view >> 96) as usize, row * size_of::<u128>() + 4);
        let source = &buffers[buffer][start..];
        let padded;
        let source: &[u8; BYTES] = match source.first_chunk() {
            Some(source) => source,
            None => {
                padded = pad(source);
                &padded
            }
        };
        let mask = &ONES_THEN_ZEROS.as_flattened()[MOST_WORDS * 8 - length.min(BYTES)..][..BYTES];
        let cell = &mut rows[row * row_bytes..][..BYTES];
        for ((cell, source), mask) in
            cell.as_chunks_mut::<8>().0.iter_mut().zip(source.as_chunks().0).zip(mask.as_chunks().0)
        {
            *cell = (u64::from_ne_bytes(*source) & u64::from_ne_bytes(*mask)).to_ne_bytes();
        }
        cell[BYTES - 1] = select_unpredictable(length < BYTES, length as u8, LONG);
        longest = longest.max(length);
    }
    longest
}

#[cold]
fn pad<const BYTES: usize>(bytes: &[u8]) -> [u8; BYTES] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

#[inline]
pub fn write_tail(strings: &StringViewArray, row: usize, words: &[u64], tails: &mut Vec<u8>) {
    if let [head @ .., LONG] = bytemuck::cast_slice::<u64, u8>(words) {
        let rest = &strings.value(row).as_bytes()[head.len()..];
        tails.extend_from_slice(&(rest.len() as u32).to_le_bytes());
        tails.extend_from_slice(rest);
    }
}

pub fn decode<'a>(rows: impl Iterator<Item = &'a [u64]>, tails: &mut [&[u8]]) -> Result<Vector> {
    let mut strings = StringViewBuilder::with_capacity(tails.len());
    let mut joined = Vec::new();
    for (words, tail) in rows.zip(tails) {
        let bytes = match bytemuck::cast_slice::<u64, u8>(words) {
            [] | [.., NULL] => {
                strings.append_null();
                continue;
            }
            [head @ .., LONG] => {
                let length = leading_bytes(take_bytes(tail, size_of::<u32>())) as usize;
                joined.clear();
                joined.extend_from_slice(head);
                joined.extend_from_slice(take_bytes(tail, length));
                &joined[..]
            }
            [head @ .., length] => &head[..usize::from(*length)],
        };
        // SAFETY: these are exactly the bytes that `encode` took from a string.
        strings.try_append_value(unsafe { std::str::from_utf8_unchecked(bytes) })?;
    }
    Ok(Vector::flat(Arc::new(strings.finish())))
}
