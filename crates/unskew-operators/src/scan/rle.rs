//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes, NULL flags and booleans.

use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use datafusion::common::exec_err;
use datafusion::error::Result;
use multiversion::multiversion;

use super::pages::cut_short;
use crate::kernels::leading_bytes;

pub struct Runs {
    bytes: Bytes,
    /// Where the next run's header is.
    next: usize,
    width: usize,
    run: Run,
    left_in_run: usize,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    Packed { bit: usize },
}

impl Runs {
    pub fn new(bytes: Bytes, width: u8) -> Result<Self> {
        if width > 32 {
            return exec_err!("a page has codes of {width} bits");
        }
        Ok(Self { bytes, next: 0, width: width.into(), run: Run::Repeated(0), left_in_run: 0 })
    }

    /// Bits that are packed with no headers, as plain booleans are.
    pub fn one_packed_run(bytes: Bytes) -> Self {
        Self { next: bytes.len(), left_in_run: bytes.len() * 8, bytes, width: 1, run: Run::Packed { bit: 0 } }
    }

    pub fn codes(&mut self, count: usize) -> Result<Vec<u32>> {
        read_codes(self, count).ok_or_else(cut_short)
    }

    /// Values of one bit.
    pub fn bits(&mut self, count: usize) -> Result<BooleanBuffer> {
        let mut bytes = vec![0u8; count / 8 + 16];
        let mut done = 0;
        while done < count {
            let (run, length) = self.advance(count - done).ok_or_else(cut_short)?;
            match run {
                Run::Repeated(1) if length == count => return Ok(BooleanBuffer::new_set(count)),
                Run::Repeated(value) => copy_bits(&mut bytes, done, length, |_| u64::from(value != 0).wrapping_neg()),
                Run::Packed { bit } => copy_bits(&mut bytes, done, length, |at| bits_at(&self.bytes, bit + at)),
            }
            done += length;
        }
        Ok(BooleanBuffer::new(bytes.into(), 0, count))
    }

    /// The next values, up to `most` of them, that lie in one run.
    #[inline(always)]
    fn advance(&mut self, most: usize) -> Option<(Run, usize)> {
        while self.left_in_run == 0 {
            self.start_run()?;
        }
        let (run, length) = (self.run, self.left_in_run.min(most));
        self.left_in_run -= length;
        if let Run::Packed { bit } = &mut self.run {
            *bit += length * self.width;
        }
        Some((run, length))
    }

    #[inline(always)]
    fn start_run(&mut self) -> Option<()> {
        let mut header = 0;
        for shift in (0..35).step_by(7) {
            let byte = *self.bytes.get(self.next)?;
            self.next += 1;
            header |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let length = header >> 1;
        if header & 1 == 0 {
            let end = Some(self.next + self.width.div_ceil(8)).filter(|&end| end <= self.bytes.len())?;
            self.run = Run::Repeated((bits_at(&self.bytes, self.next * 8) & ((1 << self.width) - 1)) as u32);
            self.left_in_run = length;
            self.next = end;
        } else {
            // Some writers leave out the padding of the last run.
            let bytes = (length * self.width).min(self.bytes.len() - self.next);
            self.run = Run::Packed { bit: self.next * 8 };
            self.left_in_run = if bytes == length * self.width { length * 8 } else { bytes * 8 / self.width };
            self.next += bytes;
        }
        Some(())
    }
}

/// At least 56 bits from `bit` on, with zeros past the end.
#[inline(always)]
fn bits_at(bytes: &[u8], bit: usize) -> u64 {
    let rest = &bytes[bit / 8..];
    rest.first_chunk().map_or_else(|| leading_bytes(rest) as u64, |word| u64::from_le_bytes(*word)) >> (bit % 8)
}

/// Writes `length` bits at `start`, and perhaps some more that a later call overwrites. `source` gives the bits
/// from an offset on.
#[inline(always)]
fn copy_bits(bytes: &mut [u8], start: usize, length: usize, source: impl Fn(usize) -> u64) {
    for offset in (0..length).step_by(56) {
        let (byte, bit) = ((start + offset) / 8, (start + offset) % 8);
        let word = u64::from(bytes[byte]) & ((1 << bit) - 1) | source(offset) << bit;
        bytes[byte..byte + 8].copy_from_slice(&word.to_le_bytes());
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
fn read_codes(runs: &mut Runs, count: usize) -> Option<Vec<u32>> {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match runs.width {
                $($width => read_codes_of::<$width>(runs, count),)*
                _ => None,
            }
        };
    }
    by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
}

/// Hot keys make runs short, so codes are written in whole groups and the next run overwrites the excess.
#[inline(always)]
fn read_codes_of<const WIDTH: usize>(runs: &mut Runs, count: usize) -> Option<Vec<u32>> {
    const REPEATS: usize = 32;
    let mask = (1u64 << WIDTH) - 1;
    let mut codes = vec![0; count + REPEATS];
    let mut done = 0;
    while done < count {
        let (run, length) = runs.advance(count - done)?;
        let (codes, bytes) = (&mut codes[done..], &runs.bytes[..]);
        done += length;
        match run {
            Run::Repeated(code) => codes.as_chunks_mut().0[..length.div_ceil(REPEATS)].fill([code; REPEATS]),
            Run::Packed { bit } if bit % 8 == 0 && bytes.len() - bit / 8 >= length.div_ceil(8) * WIDTH + 8 => {
                for (index, group) in codes.as_chunks_mut::<8>().0[..length.div_ceil(8)].iter_mut().enumerate() {
                    let packed = &bytes[bit / 8 + index * WIDTH..][..WIDTH + 8];
                    for (place, code) in group.iter_mut().enumerate() {
                        *code = (bits_at(packed, place * WIDTH) & mask) as u32;
                    }
                }
            }
            Run::Packed { bit } => {
                for (place, code) in codes[..length].iter_mut().enumerate() {
                    *code = (bits_at(bytes, bit + place * WIDTH) & mask) as u32;
                }
            }
        }
    }
    codes.truncate(count);
    Some(codes)
}
