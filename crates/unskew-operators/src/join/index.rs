//! Maps a join key to the id under which the table keeps its rows.

use arrow::array::Array;
use datafusion::error::Result;
use multiversion::multiversion;

use crate::hash::{KeyLayout, Keys, Memo, Slots};
use crate::kernels::{NONE, collect, gather, map};
use crate::parallel::parallel_map;
use crate::vector::{CHUNK_ROWS, Vector};

/// A bitmap of up to this many bits a key is no larger than a hash index and its keys.
const MOST_BITS_PER_KEY: u64 = 64;
/// A bitmap this small stays in the cache, however few keys it holds.
const SMALL_BITMAP_BITS: u64 = 1 << 23;

pub enum Index {
    /// One integer key from a narrow range. Its id is its rank among the keys.
    Ranked(Ranks),
    /// Any other key. Its id is the first of its rows to be inserted.
    Hashed { slots: Slots, keys: Keys },
}

/// An index, and the id of each row that it was built from.
pub struct Indexed {
    pub index: Index,
    /// One list for each piece of keys.
    pub ids: Vec<Vec<u32>>,
    /// All ids are below this.
    pub id_count: usize,
    pub has_duplicates: bool,
}

impl Index {
    /// `key_bounds` has the [`KeyLayout::bounds`] of each column.
    pub fn build(layout: &KeyLayout, pieces: Vec<Keys>, key_bounds: &[Option<(i64, i64)>], threads: usize) -> Indexed {
        let rows: usize = pieces.iter().map(Keys::len).sum();
        if let [Some(bounds)] = *key_bounds
            && let Some(ranks) = Ranks::of(&pieces, rows, bounds)
        {
            let ids = parallel_map(threads, pieces, |piece| ranks.find(integers(&piece)));
            let id_count = ranks.count;
            return Indexed { index: Self::Ranked(ranks), ids, id_count, has_duplicates: id_count < rows };
        }
        let mut first = 0;
        let ranges = pieces.iter().map(|piece| {
            first += piece.len();
            first - piece.len()..first
        });
        let ranges: Vec<_> = ranges.collect();
        let keys = Keys::concat(layout, pieces, threads);
        let mut slots = Slots::with_capacity(rows.max(CHUNK_ROWS / 8));
        let inserter = slots.inserter();
        let inserted = parallel_map(threads, ranges, |range| {
            let ids = inserter.insert_all(&keys.hashes(range.clone()), range.start, |a, b| keys.same(a, &keys, b));
            let has_duplicates = !ids.iter().map(|&id| id as usize).eq(range);
            (ids, has_duplicates)
        });
        let has_duplicates = inserted.iter().any(|(_, has_duplicates)| *has_duplicates);
        let ids = inserted.into_iter().map(|(ids, _)| ids).collect();
        Indexed { index: Self::Hashed { slots, keys }, ids, id_count: rows, has_duplicates }
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Ranked(ranks) => size_of_val(&ranks.blocks[..]),
            Self::Hashed { slots, keys } => slots.memory() + keys.memory(),
        }
    }

    /// The id of each key, or [`NONE`].
    pub fn find(&self, layout: &KeyLayout, memo: &mut Memo, columns: &[Vector], rows: usize) -> Result<Vec<u32>> {
        match self {
            Self::Ranked(ranks) => Ok(match columns[0].as_integers() {
                Some(values) if values.null_count() == 0 => ranks.find(values.values()),
                // The word of a NULL or of a huge decimal is one that no ranked key has.
                _ => ranks.find(integers(&layout.encode(columns, rows)?)),
            }),
            Self::Hashed { slots, keys: stored } => memo.look_up(columns, rows, |columns, rows| {
                let keys = layout.encode(columns, rows)?;
                Ok(slots.find(stored, &keys, &keys.hashes(0..rows)))
            }),
        }
    }
}

fn integers(keys: &Keys) -> &[i64] {
    bytemuck::cast_slice(keys.words())
}

/// A bit for each integer of a range, set if it is a key.
pub struct Ranks {
    lowest: i64,
    /// Ends with an empty block, which stands for everything outside the range.
    blocks: Vec<Block>,
    count: usize,
    /// Every integer from the lowest key to the highest is a key.
    is_full: bool,
}

/// 32 integers, and the number of keys before them.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Block {
    bits: u32,
    before: u32,
}

impl Ranks {
    fn of(pieces: &[Keys], rows: usize, (lowest, highest): (i64, i64)) -> Option<Self> {
        let span = highest.abs_diff(lowest);
        if span
            >= (rows as u64 * MOST_BITS_PER_KEY)
                .max(SMALL_BITMAP_BITS.min(rows as u64 * 4096))
                .min(u64::from(u32::MAX) * 16)
        {
            return None;
        }
        let mut blocks = vec![Block { bits: 0, before: 0 }; span as usize / 32 + 2];
        for piece in pieces {
            for key in integers(piece) {
                let place = key.wrapping_sub(lowest) as usize;
                blocks[place / 32].bits |= 1 << (place % 32);
            }
        }
        let mut count = 0;
        for block in &mut blocks {
            block.before = count;
            count += block.bits.count_ones();
        }
        Some(Self { lowest, blocks, count: count as usize, is_full: u64::from(count) == span + 1 })
    }

    fn find(&self, keys: &[i64]) -> Vec<u32> {
        let (lowest, count) = (self.lowest, self.count as u64);
        if self.is_full {
            let rank = move |key: i64| Some(key.wrapping_sub(lowest) as u64).filter(|&rank| rank < count);
            return map(keys, move |key| rank(key).map_or(NONE, |rank| rank as u32));
        }
        rank_all(&self.blocks, lowest, keys)
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
fn rank_all(blocks: &[Block], lowest: i64, keys: &[i64]) -> Vec<u32> {
    let last = blocks.len() as u64 - 1;
    let found = gather(blocks, &map(keys, move |key| (key.wrapping_sub(lowest) as u64 / 32).min(last) as u32));
    collect(found.iter().zip(keys).map(|(block, key)| {
        let bit = 1 << (key.wrapping_sub(lowest) as u32 % 32);
        let rank = block.before + (block.bits & (bit - 1)).count_ones();
        std::hint::select_unpredictable(block.bits & bit != 0, rank, NONE)
    }))
}
