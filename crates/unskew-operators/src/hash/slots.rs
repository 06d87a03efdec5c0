//! A flat hash index over stored [`Keys`].
//!
//! A slot is 32 bits: a stored row's number below, and as many bits of its hash as are left above. Eight slots make
//! a bucket, which one vector instruction searches. A full bucket overflows into the next.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::Zeroable;
use multiversion::multiversion;

use super::keys::{Keys, with_width};
use crate::kernels::{CACHED_BYTES, NONE, PREFETCH_DISTANCE, collect, pack_bits, prefetch, set_rows};

const SLOTS_PER_BUCKET: usize = 8;
/// At half full, about one key in a hundred lies outside its own bucket.
const ROWS_PER_BUCKET: usize = 4;

#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Bucket([u32; SLOTS_PER_BUCKET]);

// SAFETY: a bucket is nothing but integers.
unsafe impl Zeroable for Bucket {}

#[derive(Clone, Copy)]
struct Shape {
    buckets: usize,
    row_mask: u32,
}

impl Shape {
    #[inline(always)]
    fn bucket(self, hash: u64) -> usize {
        (((hash >> 32) * self.buckets as u64) >> 32) as usize
    }

    /// Never zero, which is an empty slot.
    #[inline(always)]
    fn tag(self, hash: u64) -> u32 {
        hash as u32 & !self.row_mask | 1 << 31
    }

    /// The buckets in which a key may lie, in order.
    fn chain(self, hash: u64) -> impl Iterator<Item = usize> {
        let first = self.bucket(hash);
        (first..self.buckets).chain(0..first)
    }
}

pub struct Slots {
    buckets: Vec<Bucket>,
    shape: Shape,
    capacity: usize,
}

impl Slots {
    /// The most rows that an index can number.
    pub const MOST_ROWS: usize = (1 << 31) - 1;

    pub fn with_capacity(capacity: usize) -> Self {
        let capacity = capacity.min(Self::MOST_ROWS);
        let shape = Shape {
            buckets: capacity / ROWS_PER_BUCKET + 1,
            // The low byte of a hash picks a group's partition, so it would make a useless tag.
            row_mask: (capacity.max(256).next_power_of_two() - 1) as u32,
        };
        Self { buckets: bytemuck::zeroed_vec(shape.buckets), shape, capacity }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.buckets[..])
    }

    /// The stored row of each key, or [`NONE`].
    pub fn find(&self, stored: &Keys, keys: &Keys, hashes: &[u64]) -> Vec<u32> {
        if stored.len() == 0 {
            return vec![NONE; keys.len()];
        }
        let mut rows = candidates(self, hashes);
        let mut unsure = with_width!(keys.width(), confirm_words(stored, keys, &mut rows));
        if keys.has_tails() {
            confirm_tails(stored, keys, &rows, &mut unsure);
        }
        for key in unsure {
            rows[key] = self.search(hashes[key], |row| stored.same(row as usize, keys, key));
        }
        rows
    }

    fn search(&self, hash: u64, is_key: impl Fn(u32) -> bool) -> u32 {
        let tag = self.shape.tag(hash);
        for bucket in self.shape.chain(hash) {
            let Bucket(slots) = &self.buckets[bucket];
            if let Some(row) =
                slots.iter().map(|slot| slot ^ tag).find(|&row| row <= self.shape.row_mask && is_key(row))
            {
                return row;
            }
            if slots[SLOTS_PER_BUCKET - 1] == 0 {
                break;
            }
        }
        NONE
    }

    /// A handle through which several threads can insert at once.
    pub fn inserter(&mut self) -> Inserter<'_> {
        // SAFETY: `AtomicU32` has the size and alignment of `u32`, a bucket has no padding, and the exclusive
        // borrow keeps plain reads away for as long as the atomic view lives.
        let buckets = unsafe { std::slice::from_raw_parts(self.buckets.as_mut_ptr().cast(), self.buckets.len()) };
        Inserter { buckets, shape: self.shape }
    }
}

/// Stands for a key that is not in its own bucket, but may have overflowed from it.
const OVERFLOWED: u32 = NONE - 1;

/// For each hash, a row of its bucket with the same tag, or else [`OVERFLOWED`] or [`NONE`].
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
fn candidates(slots: &Slots, hashes: &[u64]) -> Vec<u32> {
    let (buckets, shape) = (&slots.buckets[..], slots.shape);
    let is_large = size_of_val(buckets) > CACHED_BYTES;
    collect(hashes.iter().enumerate().map(|(key, &hash)| {
        if is_large && let Some(&ahead) = hashes.get(key + PREFETCH_DISTANCE) {
            prefetch(buckets, shape.bucket(ahead));
        }
        // XOR clears the tag of a matching slot alone, which makes that slot the least.
        let (tag, Bucket(slots)) = (shape.tag(hash), &buckets[shape.bucket(hash)]);
        let least = slots.iter().fold(u32::MAX, |least, slot| least.min(slot ^ tag));
        select_unpredictable(least <= shape.row_mask, least, NONE - u32::from(slots[SLOTS_PER_BUCKET - 1] != 0))
    }))
}

/// Keeps the candidates whose words match, and returns the keys that need a full search.
fn confirm_words<const WIDTH: usize>(stored: &Keys, keys: &Keys, rows: &mut [u32]) -> Vec<usize> {
    let mut unsure = set_rows(&pack_bits(rows, rows, |row, _| row == OVERFLOWED));
    let tagged = set_rows(&pack_bits(rows, rows, |row, _| row < OVERFLOWED));
    let (width, is_large) = (keys.width(), size_of_val(stored.words()) > CACHED_BYTES);
    for (place, &key) in tagged.iter().enumerate() {
        if is_large && let Some(&ahead) = tagged.get(place + PREFETCH_DISTANCE) {
            let first = rows[ahead as usize] as usize * width;
            prefetch(stored.words(), first);
            if WIDTH != 1 && WIDTH != 2 {
                prefetch(stored.words(), first + width - 1);
            }
        }
        let pairs = stored.row::<WIDTH>(rows[key as usize] as usize).iter().zip(keys.row::<WIDTH>(key as usize));
        if pairs.fold(0, |difference, (a, b)| difference | (a ^ b)) != 0 {
            unsure.push(key);
        }
    }
    unsure.iter().for_each(|&key| rows[key as usize] = NONE);
    unsure.into_iter().map(|key| key as usize).collect()
}

fn confirm_tails(stored: &Keys, keys: &Keys, rows: &[u32], unsure: &mut Vec<usize>) {
    for (key, &row) in rows.iter().enumerate() {
        if let Some(&ahead) = rows.get(key + PREFETCH_DISTANCE) {
            prefetch(stored.tail_offsets(), ahead as usize);
        }
        if let Some(&start) = rows.get(key + PREFETCH_DISTANCE / 2).and_then(|&r| stored.tail_offsets().get(r as usize))
        {
            prefetch(stored.tails(), start);
        }
        let tail = keys.tail(key);
        if !tail.is_empty() && row != NONE && tail != stored.tail(row as usize) {
            unsure.push(key);
        }
    }
}

pub struct Inserter<'a> {
    buckets: &'a [[AtomicU32; SLOTS_PER_BUCKET]],
    shape: Shape,
}

impl Inserter<'_> {
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(self.buckets, self.shape.bucket(hash));
    }

    /// Inserts `row` unless a row with the same key is there, and returns the one that stays. The index must have
    /// capacity for it.
    #[inline]
    pub fn insert(&self, hash: u64, row: u32, is_key: impl Fn(u32) -> bool) -> u32 {
        let tag = self.shape.tag(hash);
        let mut bucket = self.shape.bucket(hash);
        loop {
            let slots = &self.buckets[bucket];
            // Counting the leading slots that hold other tags finds where to start without a branch to mispredict.
            let others = slots.iter().enumerate().fold(0u32, |others, (place, slot)| {
                let slot = slot.load(Ordering::Relaxed);
                others | u32::from((slot != 0) & (slot ^ tag > self.shape.row_mask)) << place
            });
            for slot in &slots[others.trailing_ones() as usize..] {
                let held = match slot.load(Ordering::Relaxed) {
                    0 => match slot.compare_exchange(0, tag | row, Ordering::Relaxed, Ordering::Relaxed) {
                        Ok(_) => return row,
                        Err(held) => held,
                    },
                    held => held,
                } ^ tag;
                if held <= self.shape.row_mask && is_key(held) {
                    return held;
                }
            }
            bucket = if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 };
        }
    }

    /// Inserts consecutive rows from `first_row` on, and returns the row that stays for each.
    pub fn insert_all(&self, hashes: &[u64], first_row: usize, same: impl Fn(usize, usize) -> bool) -> Vec<u32> {
        let insert = |(place, &hash): (usize, &u64)| {
            if let Some(&ahead) = hashes.get(place + PREFETCH_DISTANCE) {
                self.prefetch(ahead);
            }
            let row = first_row + place;
            self.insert(hash, row as u32, |held| same(held as usize, row))
        };
        hashes.iter().enumerate().map(insert).collect()
    }
}
