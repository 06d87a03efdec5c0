//! Decompresses a Snappy page a piece at a time.
//!
//! Decompression is most of the cost of reading Snappy Parquet, and this is about twice as fast as the `snap` crate
//! there, for two reasons. A page can be 100 MB, and here its bytes pass through a window that stays in the cache.
//! And numbers compress into very short elements, each of which says where the next one starts; vector
//! instructions work that out ahead for every input byte, so the copying loop does not wait on the chain.

use std::hint::select_unpredictable;

use bytes::Bytes;
use multiversion::multiversion;

/// How far back the usual compressors refer. A page that refers further is decompressed again, and kept whole.
const HISTORY: usize = 64 << 10;
/// The room that the window has beyond its history, unless a reader asks for more at once.
const FRESH: usize = 128 << 10;

/// Input bytes whose element boundaries are worked out together.
const BLOCK: usize = 1024;
/// No element that starts in a block, other than a long literal, is read further than this past its end.
const BLOCK_MARGIN: usize = 128;
/// The most that the elements of a block can write: a copy of 64 bytes takes three.
const BLOCK_OUTPUT: usize = (BLOCK + BLOCK_MARGIN) / 3 * 64;
/// Short elements copy this many bytes whatever their length. The next element overwrites the excess.
const STRIDE: usize = 32;

pub struct Damaged;

pub struct Snappy {
    input: Bytes,
    /// Where the next element starts.
    next: usize,
    window: Vec<u8>,
    /// The part of the window that is decompressed and not yet read.
    unread: std::ops::Range<usize>,
    /// Bytes that have left the window at its front.
    dropped: usize,
    length: usize,
    keeps_everything: bool,
}

impl Snappy {
    pub fn new(mut input: Bytes) -> Result<Self, Damaged> {
        let header = input.iter().take(5).position(|&byte| byte < 0x80).ok_or(Damaged)? + 1;
        let length = input.split_to(header).iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
        if length > input.len() / 3 * 64 + 64 {
            return Err(Damaged);
        }
        Ok(Self { input, next: 0, window: Vec::new(), unread: 0..0, dropped: 0, length, keeps_everything: false })
    }

    pub fn remaining(&self) -> usize {
        self.length - self.dropped - self.unread.start
    }

    /// At least `count` unread bytes, or all that are left.
    pub fn peek(&mut self, count: usize) -> Result<&[u8], Damaged> {
        let count = count.min(self.remaining());
        while self.unread.len() < count {
            if self.decompress_some(count - self.unread.len()).is_err() {
                self.start_over()?;
            }
        }
        Ok(&self.window[self.unread.clone()])
    }

    /// Marks bytes that [`Snappy::peek`] has returned as read.
    pub fn advance(&mut self, count: usize) {
        self.unread.start += count;
    }

    pub fn take_rest(&mut self) -> Result<Bytes, Damaged> {
        self.peek(usize::MAX)?;
        let rest = Bytes::from(std::mem::take(&mut self.window)).slice(std::mem::take(&mut self.unread));
        self.dropped = self.length;
        Ok(rest)
    }

    /// What looks like damage may be a reference to bytes that have left the window.
    fn start_over(&mut self) -> Result<(), Damaged> {
        if self.dropped == 0 {
            return Err(Damaged);
        }
        let read = self.dropped + self.unread.start;
        (self.next, self.unread, self.dropped, self.keeps_everything) = (0, 0..0, 0, true);
        self.peek(read)?;
        self.advance(read);
        Ok(())
    }

    fn decompress_some(&mut self, missing: usize) -> Result<(), Damaged> {
        self.make_room(BLOCK_OUTPUT, missing);
        let mut at = Cursor { read: 0, written: self.unread.end };
        if let Some(block) = self.input[self.next..].first_chunk() {
            at = decompress_block(block, &mut self.window, at.written)?;
        }
        if at.read == 0 {
            let (element, header) = Element::parse(&self.input[self.next..])?;
            if element.length > self.length {
                return Err(Damaged);
            }
            self.make_room(element.length, missing);
            at = element.write(&self.input[self.next..], header, &mut self.window, self.unread.end)?;
        }
        self.next += at.read;
        self.unread.end = at.written;
        if self.dropped + at.written > self.length { Err(Damaged) } else { Ok(()) }
    }

    /// Makes room for `needed` more bytes, and if the window has to grow, for all that are `missing`.
    fn make_room(&mut self, needed: usize, missing: usize) {
        if self.window.len() - self.unread.end >= needed {
            return;
        }
        let stale = if self.keeps_everything { 0 } else { self.unread.end.saturating_sub(HISTORY) };
        let stale = stale.min(self.unread.start);
        self.window.copy_within(stale..self.unread.end, 0);
        self.unread = self.unread.start - stale..self.unread.end - stale;
        self.dropped += stale;
        let to_come = self.length - self.dropped - self.unread.end;
        let wanted = if self.keeps_everything { to_come } else { missing.max(FRESH).min(to_come) };
        self.window.resize(self.window.len().max(self.unread.end + wanted + needed), 0);
    }
}

#[derive(Clone, Copy)]
struct Cursor {
    read: usize,
    written: usize,
}

/// A literal, or a copy of bytes that lie `offset` back.
struct Element {
    length: usize,
    offset: Option<usize>,
}

impl Element {
    /// The element that `input` starts with, and the size of its header.
    #[inline]
    fn parse(input: &[u8]) -> Result<(Self, usize), Damaged> {
        let tag = usize::from(*input.first().ok_or(Damaged)?);
        let header = [1 + (tag >> 2).saturating_sub(59), 2, 3, 5][tag & 3];
        let number = input.get(1..header).ok_or(Damaged)?.iter().rev().fold(0, |n, &byte| n << 8 | usize::from(byte));
        let element = match tag & 3 {
            0 => Self { length: 1 + if header == 1 { tag >> 2 } else { number }, offset: None },
            1 => Self { length: 4 + (tag >> 2 & 7), offset: Some(tag >> 5 << 8 | number) },
            _ => Self { length: 1 + (tag >> 2), offset: Some(number) },
        };
        Ok((element, header))
    }

    #[inline]
    fn write(&self, input: &[u8], header: usize, window: &mut [u8], at: usize) -> Result<Cursor, Damaged> {
        let end = at + self.length;
        let Some(offset) = self.offset else {
            window[at..end].copy_from_slice(input.get(header..header + self.length).ok_or(Damaged)?);
            return Ok(Cursor { read: header + self.length, written: end });
        };
        let from = at.checked_sub(offset).filter(|_| offset > 0).ok_or(Damaged)?;
        // A copy that overlaps itself repeats a pattern, and each round doubles what there is to copy.
        let mut written = at;
        while written < end {
            let count = (written - from).min(end - written);
            window.copy_within(from..from + count, written);
            written += count;
        }
        Ok(Cursor { read: header, written })
    }
}

/// What a tag byte says of a short element.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Short {
    length: u8,
    offset_high: u8,
    offset_mask: u16,
    /// A smaller offset overlaps the bytes being written. No offset reaches this if the element is not short.
    least_offset: u32,
}

static SHORT: [Short; 256] = {
    let mut table = [Short { length: 0, offset_high: 0, offset_mask: 0, least_offset: u32::MAX }; 256];
    let mut tag = 0;
    while tag < 256 {
        let (length, offset_high, offset_mask) = match tag & 3 {
            0 => (1 + (tag >> 2), 0, 0),
            1 => (4 + (tag >> 2 & 7), (tag >> 5) as u8, 0xff),
            _ => (1 + (tag >> 2), 0, 0xffff),
        };
        if length <= STRIDE && tag & 3 != 3 {
            let least_offset = if offset_mask == 0 { 0 } else { length as u32 };
            table[tag] = Short { length: length as u8, offset_high, offset_mask, least_offset };
        }
        tag += 1;
    }
    table
};

/// Decompresses the elements that start in a block, but stops at a long literal. `window` must have
/// [`BLOCK_OUTPUT`] bytes of room.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
fn decompress_block(
    block: &[u8; BLOCK + BLOCK_MARGIN],
    window: &mut [u8],
    mut written: usize,
) -> Result<Cursor, Damaged> {
    // For each byte, if it were a short element's tag: its size, and if that is small the size of it and the next.
    let sizes = block.map(|tag| if tag & 3 == 0 { 2 + (tag >> 2) } else { 1 + (tag & 3) });
    let mut pair_sizes = [0u8; BLOCK];
    for (at, pair) in pair_sizes.iter_mut().enumerate() {
        for size in 2..10 {
            *pair |= (size + sizes[at + usize::from(size)]) & u8::from(sizes[at] == size).wrapping_neg();
        }
    }
    assert!(window.len() - written >= BLOCK_OUTPUT);
    let mut read = 0;
    while read < BLOCK {
        // SAFETY: `read` is inside the block, and no element writes more than 64 bytes for every three that it
        // reads (or 11 for two), so the room asserted above lasts to the block's end with a stride to spare.
        if unsafe { copy_short(block, read, window, &mut written) } {
            let (first, pair) = (read, usize::from(pair_sizes[read]));
            read += usize::from(sizes[first]);
            if pair == 0 {
                continue;
            }
            // SAFETY: as above, and the second of a pair starts under 10 bytes after the first.
            if unsafe { copy_short(block, read, window, &mut written) } {
                read = first + pair;
                continue;
            }
        }
        let Some(after) = copy_other(&block[read..], window, written)? else { break };
        (read, written) = (read + after.read, after.written);
    }
    Ok(Cursor { read, written })
}

/// Writes the element at `read` if it is short and does not overlap itself.
///
/// # Safety
/// `block` must have more than [`STRIDE`] bytes from `read`, and `window` at least as many from `written`.
#[inline(always)]
unsafe fn copy_short(block: &[u8], read: usize, window: &mut [u8], written: &mut usize) -> bool {
    debug_assert!(read + STRIDE < block.len() && *written + STRIDE <= window.len());
    // SAFETY: the caller vouches for the room in both slices, and a copy's source is checked to start in the window.
    unsafe {
        let (tag, window) = (block.as_ptr().add(read), window.as_mut_ptr());
        let short = &SHORT[usize::from(*tag)];
        let trailer = u16::from_le_bytes(tag.add(1).cast::<[u8; 2]>().read());
        let offset = usize::from(trailer & short.offset_mask) | usize::from(short.offset_high) << 8;
        if offset < short.least_offset as usize || offset > *written {
            return false;
        }
        let from = select_unpredictable(offset == 0, tag.add(1), window.add(*written - offset));
        std::ptr::copy(from, window.add(*written), STRIDE);
        *written += usize::from(short.length);
    }
    true
}

/// Writes the element that `input` starts with, unless it is a literal of more than 60 bytes.
#[inline(never)]
fn copy_other(input: &[u8], window: &mut [u8], written: usize) -> Result<Option<Cursor>, Damaged> {
    let (element, header) = Element::parse(input)?;
    match element.offset {
        None if header > 1 => Ok(None),
        // Two strides do for any copy that lies this far back, and cost less than a call to `memmove`.
        Some(offset) if (element.length..=written).contains(&offset) => {
            window.copy_within(written - offset..written - offset + 2 * STRIDE, written);
            Ok(Some(Cursor { read: header, written: written + element.length }))
        }
        _ => element.write(input, header, window, written).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn read_all(compressed: &[u8], step: usize) -> Option<Vec<u8>> {
        let mut stream = Snappy::new(Bytes::copy_from_slice(compressed)).ok()?;
        let mut bytes = Vec::new();
        while stream.remaining() > step {
            bytes.extend_from_slice(&stream.peek(step).ok()?[..step]);
            stream.advance(step);
        }
        bytes.extend_from_slice(&stream.take_rest().ok()?);
        Some(bytes)
    }

    /// Stretches of records in which a few bytes vary and the rest repeat.
    fn compressible() -> impl Strategy<Value = Vec<u8>> {
        let stretch = (1..90usize, 0..70usize, 0..60_000usize, any::<u64>(), any::<u8>());
        let stretch = stretch.prop_map(|(width, varying, length, mut state, mask)| {
            let byte = |at: usize| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                if at % width < varying * varying / 70 { (state >> 56) as u8 & mask } else { (at % width) as u8 }
            };
            (0..length).map(byte).collect::<Vec<u8>>()
        });
        prop::collection::vec(stretch, 0..14).prop_map(|stretches| stretches.concat())
    }

    proptest! {
        #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn reads_what_snap_wrote(bytes in compressible(), step in 1..200_000usize) {
            let compressed = snap::raw::Encoder::new().compress_vec(&bytes).unwrap();
            prop_assert!(read_all(&compressed, step) == Some(bytes));
        }

        #[test]
        fn damage_is_an_error_or_reads_as_snap_reads_it(bytes in compressible(), damage in any::<[(usize, u8); 2]>()) {
            let mut compressed = snap::raw::Encoder::new().compress_vec(&bytes).unwrap();
            for (at, byte) in damage {
                let at = at % compressed.len();
                compressed[at] = byte;
            }
            let ours = read_all(&compressed, 5000);
            if let Ok(expected) = snap::raw::Decoder::new().decompress_vec(&compressed) {
                prop_assert!(ours == Some(expected));
            }
        }
    }

    #[test]
    fn a_copy_may_reach_back_further_than_the_window() {
        let start: Vec<u8> = (0..=255).collect();
        let mut compressed = vec![0x80, 0x80, 0x20, 60 << 2, 255];
        compressed.extend(&start);
        let repeats = ((1 << 19) - 256 - 64) / 64;
        (0..repeats).for_each(|_| compressed.extend([63 << 2 | 2, 1, 0]));
        compressed.push(63 << 2 | 3);
        compressed.extend(((1u32 << 19) - 64).to_le_bytes());
        assert!(read_all(&compressed, 1000) == Some([&start[..], &vec![255; repeats * 64], &start[..64]].concat()));
    }
}
