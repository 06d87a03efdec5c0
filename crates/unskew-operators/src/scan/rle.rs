//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes, NULL flags and booleans.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use datafusion::common::exec_err;
use datafusion::error::Result;
use multiversion::multiversion;

use super::pages::cut_short;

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
        let mut codes = vec![0; count];
        let mut done = 0;
        while done < count {
            let (run, length) = self.advance(count - done)?;
            let codes = &mut codes[done..done + length];
            match run {
                Run::Repeated(code) => codes.fill(code),
                Run::Packed { bit } => unpack(&self.bytes, bit, self.width, codes),
            }
            done += length;
        }
        Ok(codes)
    }

    /// Values of one bit.
    pub fn bits(&mut self, count: usize) -> Result<BooleanBuffer> {
        let mut bits = BooleanBufferBuilder::new(count);
        while bits.len() < count {
            match self.advance(count - bits.len())? {
                (Run::Repeated(value), length) => bits.append_n(length, value != 0),
                (Run::Packed { bit }, length) => bits.append_packed_range(bit..bit + length, &self.bytes),
            }
        }
        Ok(bits.finish())
    }

    /// The next values, up to `most` of them, that lie in one run.
    #[inline]
    fn advance(&mut self, most: usize) -> Result<(Run, usize)> {
        while self.left_in_run == 0 {
            self.start_run().ok_or_else(cut_short)?;
        }
        let (run, length) = (self.run, self.left_in_run.min(most));
        self.left_in_run -= length;
        if let Run::Packed { bit } = &mut self.run {
            *bit += length * self.width;
        }
        Ok((run, length))
    }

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
            let value = self.bytes.get(self.next..self.next + self.width.div_ceil(8))?;
            self.run = Run::Repeated(value.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)));
            self.left_in_run = length;
            self.next += value.len();
        } else {
            // Some writers leave out the padding of the last run.
            let bytes = (length * self.width).min(self.bytes.len() - self.next);
            self.run = Run::Packed { bit: self.next * 8 };
            self.left_in_run = (bytes * 8).checked_div(self.width).unwrap_or(length * 8);
            self.next += bytes;
        }
        Some(())
    }
}

fn unpack(bytes: &[u8], mut bit: usize, width: usize, mut codes: &mut [u32]) {
    while !codes.is_empty() {
        let mut done = if bit.is_multiple_of(8) { unpack_groups(&bytes[bit / 8..], width, codes) } else { 0 };
        if done == 0 {
            let window = bytes[bit / 8..].iter().take(5).rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            codes[0] = (window >> (bit % 8) & ((1 << width) - 1)) as u32;
            done = 1;
        }
        bit += done * width;
        codes = &mut codes[done..];
    }
}

/// Unpacks as many groups of eight as can be read a word at a time, and returns the number of values.
#[multiversion(targets = "simd")]
fn unpack_groups(bytes: &[u8], width: usize, codes: &mut [u32]) -> usize {
    #[inline(always)]
    fn groups<const WIDTH: usize>(bytes: &[u8], codes: &mut [u32]) -> usize {
        let mut done = 0;
        for (index, group) in codes.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let Some(packed) = bytes.get(index * WIDTH..index * WIDTH + WIDTH + 8) else { break };
            for (place, code) in group.iter_mut().enumerate() {
                let word = packed[place * WIDTH / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
                *code = (word >> (place * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32;
            }
            done += 8;
        }
        done
    }
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => groups::<$width>(bytes, codes),)*
                _ => {
                    codes.fill(0);
                    codes.len()
                }
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
}
