//! Loops over plain slices. Those marked `multiversion` pick their vector instructions at run time.

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use multiversion::multiversion;

/// The id of no row, no key and no group.
pub const NONE: u32 = u32::MAX;

/// How many rows ahead a loop over a large table asks for memory: enough to cover a trip to RAM.
pub const PREFETCH_DISTANCE: usize = 32;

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

/// Masks that keep the first 0 to 16 bytes of a little-endian word.
pub const LOW_BYTES: [u128; 17] = {
    let mut masks = [u128::MAX; 17];
    let mut bytes = 0;
    while bytes < 16 {
        masks[bytes] = (1 << (8 * bytes)) - 1;
        bytes += 1;
    }
    masks
};

/// The first 16 bytes as a little-endian word, padded with zeros.
#[inline(always)]
pub fn leading_bytes(bytes: &[u8]) -> u128 {
    u128::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    }))
}

pub fn gather<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}

pub fn gather_bits(bits: &BooleanBuffer, rows: &[u32]) -> BooleanBuffer {
    let (bytes, offset) = (bits.values(), bits.offset());
    pack_bits(rows, rows, |row, _| {
        let bit = offset + row as usize;
        bytes[bit / 8] >> (bit % 8) & 1 != 0
    })
}

pub fn gather_nulls(nulls: Option<&NullBuffer>, rows: &[u32]) -> Option<NullBuffer> {
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0)?;
    Some(NullBuffer::new(gather_bits(nulls.inner(), rows))).filter(|nulls| nulls.null_count() > 0)
}

/// One bit for each pair of values.
#[multiversion(targets = "simd")]
pub fn pack_bits<T: Copy, F: Fn(T, T) -> bool>(left: &[T], right: &[T], test: F) -> BooleanBuffer {
    let mut words = vec![0u64; left.len().div_ceil(64)];
    for ((word, left), right) in words.iter_mut().zip(left.chunks(64)).zip(right.chunks(64)) {
        // Bytes first: the compiler vectorises a comparison that writes bytes, and a multiplication packs eight.
        let mut bytes = [0u8; 64];
        for ((byte, &left), &right) in bytes.iter_mut().zip(left).zip(right) {
            *byte = u8::from(test(left, right));
        }
        let packed = std::array::from_fn(|i| {
            (u64::from_le_bytes(bytes.as_chunks::<8>().0[i]).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
        });
        *word = u64::from_ne_bytes(packed);
    }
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
    #[multiversion(targets = "simd")]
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
#[multiversion(targets = "simd")]
pub fn fill_unset<T: Copy>(values: &mut [T], bits: &BooleanBuffer, filler: T) {
    for (values, word) in values.chunks_mut(64).zip(bits.bit_chunks().iter_padded()) {
        for (bit, value) in values.iter_mut().enumerate() {
            *value = if word >> bit & 1 != 0 { *value } else { filler };
        }
    }
}

/// Takes `chosen` where the bit is set and `otherwise` elsewhere.
#[multiversion(targets = "simd")]
pub fn blend(bits: &BooleanBuffer, chosen: &[i64], otherwise: &[i64]) -> Vec<i64> {
    let mut values = otherwise.to_vec();
    for ((values, chosen), word) in values.chunks_mut(64).zip(chosen.chunks(64)).zip(bits.bit_chunks().iter_padded()) {
        for (bit, (value, &chosen)) in values.iter_mut().zip(chosen).enumerate() {
            *value = if word >> bit & 1 != 0 { chosen } else { *value };
        }
    }
    values
}

/// The least and greatest value, or `None` of no values.
#[multiversion(targets = "simd")]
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
#[multiversion(targets = "simd")]
pub fn zip_flagged<F: Fn(i64, i64) -> (i64, i64)>(left: &[i64], right: &[i64], step: F) -> (Vec<i64>, i64) {
    let mut values = vec![0; left.len()];
    let mut flags = 0;
    for ((value, &left), &right) in values.iter_mut().zip(left).zip(right) {
        let (result, flag) = step(left, right);
        *value = result;
        flags |= flag;
    }
    (values, flags)
}

/// Converts each value.
#[multiversion(targets = "simd")]
pub fn map<T: Copy, U: Copy + Default, F: Fn(T) -> U>(values: &[T], convert: F) -> Vec<U> {
    let mut results = vec![U::default(); values.len()];
    for (result, &value) in results.iter_mut().zip(values) {
        *result = convert(value);
    }
    results
}
