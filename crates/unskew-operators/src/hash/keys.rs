//! Keys of any number of columns as rows of 64-bit words.
//!
//! What does not fit a row's words goes to its *tail*, and the words say so. Two keys are equal when their words and
//! tails are. Most keys have no tail, so hashing and comparing them touches memory in one place.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;

use super::KeyLayout;
use crate::kernels::{PREFETCH_DISTANCE, collect, prefetch, reserve_ahead};
use crate::parallel::{parallel_map, split_lengths};

/// Calls a function that is generic over the key width. The constant 0 stands for any other width.
macro_rules! with_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            3 => $function::<3>($($argument),*),
            4 => $function::<4>($($argument),*),
            5 => $function::<5>($($argument),*),
            6 => $function::<6>($($argument),*),
            7 => $function::<7>($($argument),*),
            8 => $function::<8>($($argument),*),
            _ => $function::<0>($($argument),*),
        }
    };
}
pub(super) use with_width;

#[derive(Debug, Default)]
pub struct Keys {
    width: usize,
    rows: usize,
    words: Vec<u64>,
    /// Where each row's tail starts, then where the last ends. Rows past these have no tail.
    tail_offsets: Vec<usize>,
    tails: Vec<u8>,
}

impl Keys {
    /// Keys without tails.
    pub(super) fn new(width: usize, rows: usize, words: Vec<u64>) -> Self {
        Self { width, rows, words, ..Self::default() }
    }

    /// Calls `write` with each row's number and words, to append that row's tail.
    pub(super) fn write_tails(&mut self, write: impl Fn(usize, &[u64], &mut Vec<u8>)) {
        self.tail_offsets.reserve(self.rows + 1);
        for (row, words) in self.words.chunks_exact(self.width).enumerate() {
            self.tail_offsets.push(self.tails.len());
            write(row, words, &mut self.tails);
        }
        self.tail_offsets.push(self.tails.len());
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn has_tails(&self) -> bool {
        !self.tails.is_empty()
    }

    pub fn memory(&self) -> usize {
        (self.words.len() + self.tail_offsets.capacity()) * size_of::<u64>() + self.tails.capacity()
    }

    /// A row's words. `WIDTH` is the width, or 0 where that is not a constant.
    #[inline(always)]
    pub fn row<const WIDTH: usize>(&self, row: usize) -> &[u64] {
        let width = if WIDTH == 0 { self.width } else { WIDTH };
        &self.words[row * width..][..width]
    }

    #[inline]
    pub fn tail(&self, row: usize) -> &[u8] {
        match self.tail_offsets.get(row..row + 2) {
            Some(&[start, end]) => &self.tails[start..end],
            _ => &[],
        }
    }

    pub(super) fn tail_offsets(&self) -> &[usize] {
        &self.tail_offsets
    }

    pub(super) fn tails(&self) -> &[u8] {
        &self.tails
    }

    #[inline]
    pub fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        self.row::<0>(row).iter().eq(other.row::<0>(other_row))
            && (!self.has_tails() || self.tail(row) == other.tail(other_row))
    }

    pub fn hashes(&self, rows: Range<usize>) -> Vec<u64> {
        fn hash_words<const WIDTH: usize>(keys: &Keys, rows: Range<usize>) -> Vec<u64> {
            let hash = |words: &[u64]| {
                let (pairs, odd) = words.as_chunks::<2>();
                mix(pairs.iter().fold(SEED, |hash, [a, b]| fold_multiply(hash ^ a, b ^ MULTIPLIER))
                    ^ odd.first().unwrap_or(&0))
            };
            match if WIDTH == 0 { keys.width } else { WIDTH } {
                0 => vec![0; rows.len()],
                width => collect(keys.words[rows.start * width..rows.end * width].chunks_exact(width).map(hash)),
            }
        }
        let mut hashes = with_width!(self.width, hash_words(self, rows.clone()));
        if self.has_tails() {
            for (hash, tail) in hashes.iter_mut().zip(rows.map(|row| self.tail(row))).filter(|(_, t)| !t.is_empty()) {
                *hash = mix(*hash ^ FixedState::default().hash_one(tail));
            }
        }
        hashes
    }

    /// Appends some rows of other keys.
    pub fn extend(&mut self, from: &Self, rows: &[u32]) {
        fn copy_words<const WIDTH: usize>(words: &mut Vec<u64>, from: &Keys, rows: &[u32]) {
            for (place, &row) in rows.iter().enumerate() {
                if let Some(&ahead) = rows.get(place + PREFETCH_DISTANCE) {
                    prefetch(&from.words, ahead as usize * from.width);
                    prefetch(&from.words, ((ahead as usize + 1) * from.width).wrapping_sub(1));
                }
                words.extend_from_slice(from.row::<WIDTH>(row as usize));
            }
        }
        reserve_ahead(&mut self.words, rows.len() * self.width);
        with_width!(self.width, copy_words(&mut self.words, from, rows));
        if from.has_tails() {
            (self.rows..).zip(rows).for_each(|(row, &from_row)| self.push_tail(row, from.tail(from_row as usize)));
        }
        self.rows += rows.len();
    }

    #[inline]
    fn push_tail(&mut self, row: usize, tail: &[u8]) {
        if !tail.is_empty() {
            self.tail_offsets.resize(row + 1, self.tails.len());
            self.tails.extend_from_slice(tail);
            self.tail_offsets.push(self.tails.len());
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let mut taken = Self::new(self.width, 0, Vec::new());
        taken.extend(self, rows);
        taken
    }

    pub fn concat(layout: &KeyLayout, pieces: Vec<Self>, threads: usize) -> Self {
        let mut all = layout.empty();
        if pieces.iter().any(Self::has_tails) {
            all.tail_offsets.reserve(pieces.iter().map(Self::len).sum::<usize>() + 1);
        }
        let mut tail_bytes = 0;
        for piece in &pieces {
            if piece.has_tails() {
                all.tail_offsets.resize(all.rows, tail_bytes);
                all.tail_offsets.extend(piece.tail_offsets.iter().map(|offset| tail_bytes + offset));
            }
            all.rows += piece.rows;
            tail_bytes += piece.tails.len();
        }
        all.words = vec![0; all.rows * all.width];
        all.tails = vec![0; tail_bytes];
        let words = split_lengths(&mut all.words, pieces.iter().map(|piece| piece.words.len()));
        let tails = split_lengths(&mut all.tails, pieces.iter().map(|piece| piece.tails.len()));
        parallel_map(threads, pieces.into_iter().zip(words).zip(tails).collect(), |((piece, words), tails)| {
            words.copy_from_slice(&piece.words);
            tails.copy_from_slice(&piece.tails);
        });
        all
    }
}

const SEED: u64 = 0x243f_6a88_85a3_08d3;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn fold_multiply(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
fn mix(value: u64) -> u64 {
    fold_multiply(value, MULTIPLIER)
}
