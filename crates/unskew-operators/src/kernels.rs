//! Loops over plain slices. Those marked `multiversion` pick their vector instructions at run time.

use std::hint::select_unpredictable;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use multiversion::multiversion;

/// The id of no row, no key and no group.
pub const NONE: u32 = u32::MAX;

/// How many rows ahead a loop over a large table asks for memory: enough to cover a trip to RAM, even when
/// most rows hit a hot key and cost next to nothing.
pub const PREFETCH_DISTANCE: usize = 96;

/// A table of up to this many bytes stays in the L2 cache, and gains nothing from prefetching.
pub const CACHED_BYTES: usize = 256 << 10;

/// Asks the processor to load `items[index]` into its cache. Any index is harmless.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address, and every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, whatever the address, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    let _ = address;
}

/// The first 16 bytes as a little-endian word, padded with zeros.
#[inline(always)]
pub fn leading_bytes(bytes: &[u8]) -> u128 {
    u128::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    }))
}

/// Collects like `Iterator::collect`, but always inlines, and so runs with its caller's vector instructions.
#[inline(always)]
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut collected = Vec::with_capacity(items.len());
    let mut written = 0;
    for (slot, item) in collected.spare_capacity_mut().iter_mut().zip(items) {
        slot.write(item);
        written += 1;
    }
    // SAFETY: the loop has just written that many items.
    unsafe { collected.set_len(written) };
    collected
}

#[inline(never)]
pub fn gather<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    gather_from(values, 1, rows, |value| value)
}

/// Takes every row's first of `stride` values, and converts it.
#[inline(never)]
pub fn gather_strided<T: Copy, U>(values: &[T], stride: usize, rows: &[u32], convert: impl Fn(T) -> U) -> Vec<U> {
    gather_from(values, stride, rows, convert)
}

#[inline(always)]
fn gather_from<T: Copy, U>(values: &[T], stride: usize, rows: &[u32], convert: impl Fn(T) -> U) -> Vec<U> {
    assert!(highest(rows).is_none_or(|row| row as usize * stride < values.len()));
    // SAFETY: no row lies past the values, as asserted above. One vectorised check is cheaper than one a row.
    let fetch = |row: u32| convert(unsafe { *values.get_unchecked(row as usize * stride) });
    if size_of_val(values) <= CACHED_BYTES {
        return collect(rows.iter().map(|&row| fetch(row)));
    }
    collect(rows.iter().enumerate().map(|(place, &row)| {
        prefetch(values, rows[(place + PREFETCH_DISTANCE).min(rows.len() - 1)] as usize * stride);
        fetch(row)
    }))
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
pub fn highest(values: &[u32]) -> Option<u32> {
    (!values.is_empty()).then_some(values.iter().fold(0, |highest, &value| highest.max(value)))
}

pub fn gather_bits(bits: &BooleanBuffer, rows: &[u32]) -> BooleanBuffer {
    if bits.len() <= 32 {
        let word = bits.bit_chunks().remainder_bits() as u32;
        return pack_bits(rows, rows, |row, _| word.wrapping_shr(row) & 1 != 0);
    }
    if bits.len() <= 8 * rows.len() {
        let flags = gather(&unpack_bits::<u8>(bits), rows);
        return pack_bits(&flags, &flags, |flag, _| flag != 0);
    }
    let (bytes, offset) = (bits.values(), bits.offset());
    pack_bits(rows, rows, |row, _| {
        let bit = offset + row as usize;
        bytes[bit / 8] >> (bit % 8) & 1 != 0
    })
}

/// One or zero for each bit.
pub fn unpack_bits<T: Copy + From<bool>>(bits: &BooleanBuffer) -> Vec<T> {
    let mut flags = vec![T::from(true); bits.len()];
    fill_unset(&mut flags, bits, T::from(false));
    flags
}

pub fn gather_nulls(nulls: Option<&NullBuffer>, rows: &[u32]) -> Option<NullBuffer> {
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0)?;
    if nulls.null_count() == nulls.len() {
        return Some(NullBuffer::new_null(rows.len()));
    }
    Some(NullBuffer::new(gather_bits(nulls.inner(), rows))).filter(|nulls| nulls.null_count() > 0)
}

/// One bit for each pair of values.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
pub fn pack_bits<T: Copy, F: Fn(T, T) -> bool>(left: &[T], right: &[T], test: F) -> BooleanBuffer {
    #[inline(always)]
    fn word<T: Copy>(left: &[T], right: &[T], test: impl Fn(T, T) -> bool) -> u64 {
        left.iter()
            .zip(right)
            .enumerate()
            .fold(0, |word, (bit, (&left, &right))| word | u64::from(test(left, right)) << bit)
    }
    let ((lefts, left_rest), (rights, right_rest)) = (left.as_chunks::<64>(), right.as_chunks::<64>());
    let mut words = Vec::with_capacity(lefts.len() + 1);
    for (left, right) in lefts.iter().zip(rights) {
        words.push(word(left, right, &test).to_le());
    }
    words.push(word(left_rest, right_rest, &test).to_le());
    BooleanBuffer::new(Buffer::from_vec(words), 0, left.len())
}

/// The positions of the set bits.
pub fn set_rows(bits: &BooleanBuffer) -> Vec<u32> {
    const PLACES: [[u32; 8]; 256] = {
        let mut table = [[0; 8]; 256];
        let mut byte = 0;
        while byte < 256 {
            let (mut rest, mut found) = (byte, 0);
            while rest != 0 {
                table[byte][found] = (rest as u8).trailing_zeros();
                rest &= rest - 1;
                found += 1;
            }
            byte += 1;
        }
        table
    };
    #[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
    fn list(bits: &BooleanBuffer) -> Vec<u32> {
        let mut rows = vec![0u32; bits.count_set_bits() + 8];
        let mut found = 0;
        for (index, word) in bits.bit_chunks().iter_padded().enumerate().filter(|(_, word)| *word != 0) {
            for (step, byte) in word.to_le_bytes().into_iter().enumerate() {
                let first = (index * 64 + step * 8) as u32;
                rows[found..found + 8].copy_from_slice(&PLACES[byte as usize].map(|place| first + place));
                found += byte.count_ones() as usize;
            }
        }
        rows.truncate(found);
        rows
    }
    list(bits)
}

/// Overwrites the values whose bit is clear.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
pub fn fill_unset<T: Copy>(values: &mut [T], bits: &BooleanBuffer, filler: T) {
    #[inline(always)]
    fn fill<T: Copy>(values: &mut [T], word: u64, filler: T) {
        for (bit, value) in values.iter_mut().enumerate() {
            *value = select_unpredictable(word & 1 << bit != 0, *value, filler);
        }
    }
    let (words, (whole, rest)) = (bits.bit_chunks(), values.as_chunks_mut::<64>());
    for (values, word) in whole.iter_mut().zip(words.iter()) {
        fill(values, word, filler);
    }
    fill(rest, words.remainder_bits(), filler);
}

/// Deals the values out to the set bits' places, and `filler` to the others.
pub fn spread<T: Copy>(values: &[T], bits: &BooleanBuffer, filler: T) -> Vec<T> {
    /// With fewer gaps than one in this many, the stretches between them are worth copying whole.
    const LONG_STRETCH: usize = 24;
    if (bits.len() - values.len()) * LONG_STRETCH < bits.len() {
        let mut spread = Vec::with_capacity(bits.len());
        for (passed, gap) in set_rows(&!bits).into_iter().enumerate() {
            spread.extend_from_slice(&values[spread.len() - passed..gap as usize - passed]);
            spread.push(filler);
        }
        spread.extend_from_slice(&values[values.len() - (bits.len() - spread.len())..]);
        return spread;
    }
    let mut spread = vec![filler; bits.len()];
    set_rows(bits).into_iter().zip(values).for_each(|(row, &value)| spread[row as usize] = value);
    spread
}

/// Makes room for `additional` items. Memory that is never touched costs nothing, while each move to a larger
/// allocation copies and faults in every page again, so a long list grows in long strides.
#[inline]
pub fn reserve_ahead<T>(items: &mut Vec<T>, additional: usize) {
    const MOST_BYTES_AHEAD: usize = 512 << 20;
    if items.capacity() - items.len() < additional {
        items.reserve(additional + (items.len() * 15).min(MOST_BYTES_AHEAD / size_of::<T>()));
    }
}

/// Takes `chosen` where the bit is set and `otherwise` elsewhere.
pub fn blend(bits: &BooleanBuffer, chosen: &[i64], otherwise: &[i64]) -> Vec<i64> {
    let mut differences = zip_flagged(chosen, otherwise, |chosen, otherwise| (chosen ^ otherwise, 0)).0;
    fill_unset(&mut differences, bits, 0);
    zip_flagged(&differences, otherwise, |difference, otherwise| (difference ^ otherwise, 0)).0
}

/// The least and greatest value, or `None` of no values.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
pub fn bounds<T: Copy + Ord>(values: &[T]) -> Option<(T, T)> {
    let first = *values.first()?;
    let (mut low, mut high) = (first, first);
    for &value in values {
        low = low.min(value);
        high = high.max(value);
    }
    Some((low, high))
}

/// The bounds that hold all of the given ones.
pub fn widest<T: Copy + Ord>(bounds: impl IntoIterator<Item = Option<(T, T)>>) -> Option<(T, T)> {
    bounds.into_iter().flatten().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// Applies `step` to each pair, and ORs together the flags that it returns beside the values.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
pub fn zip_flagged<F: Fn(i64, i64) -> (i64, i64)>(left: &[i64], right: &[i64], step: F) -> (Vec<i64>, i64) {
    let mut flags = 0;
    let values = collect(left.iter().zip(right).map(|(&left, &right)| {
        let (value, flag) = step(left, right);
        flags |= flag;
        value
    }));
    (values, flags)
}

/// Converts each value.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
pub fn map<T: Copy, U, F: Fn(T) -> U>(values: &[T], convert: F) -> Vec<U> {
    collect(values.iter().map(|&value| convert(value)))
}
