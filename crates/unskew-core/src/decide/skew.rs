//! What is known about the keys of a shuffled join, and what they cost.

use super::{HeavyKey, Side};
use crate::measures::hot_threshold;

/// Work is counted in pairs of rows compared. Shuffling a row and looking it up costs about this many.
pub(super) const ROW_WORK: f64 = 4.0;
/// A key below one part in this many of a task's share evens out with the others.
const WARM_PARTS: f64 = 20.0;
/// With this many rows of a key on both sides, shuffling them costs nothing beside their pairs.
pub const MANY_PARTNERS: u64 = 100;
const FEWEST_PAIRS_TO_SPREAD: f64 = 1e6;

/// What it means to evaluate an input a second time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repeat {
    /// Another scan.
    #[default]
    Cheap,
    /// Another shuffle.
    Costly,
    /// The input is itself made of so many repeats that the plan would grow out of hand.
    Excessive,
    /// It could give other rows.
    Unsafe,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SkewInput {
    pub rows: u64,
    /// Decoded.
    pub row_bytes: f64,
    /// Rows that match nothing because of a NULL in their key.
    pub null_rows: u64,
    /// Those of them that a hash sends to one task: all, unless the key has several columns.
    pub alike_null_rows: u64,
    /// The sum of the squared row counts of the keys that are not listed, which tells how evenly they hash.
    pub cold_squares: f64,
    /// See [`JoinInput::preserved`](super::JoinInput::preserved).
    pub preserved: bool,
    /// Whether a row without a partner is emitted.
    pub emits_unmatched: bool,
    /// Whether the rows that found a partner can be recognised by their values. Only then may a preserved side be copied.
    pub recognisable: bool,
    pub repeat: Repeat,
    /// How many different hot rows a salt can tell apart.
    pub variety: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SkewFacts {
    pub left: SkewInput,
    pub right: SkewInput,
    /// The heaviest first.
    pub keys: Vec<HeavyKey>,
    /// The join asks only whether a key occurs on the other side, so one partner is as good as many.
    pub only_tests_keys: bool,
    /// The user has said that the join is skewed.
    pub hinted: bool,
    /// The tasks that the shuffle feeds.
    pub tasks: usize,
    /// Of the query's largest table.
    pub table_rows: u64,
}

/// The work of joining so many rows of one key.
pub fn key_work(left_rows: f64, right_rows: f64) -> f64 {
    ROW_WORK * (left_rows + right_rows) + left_rows * right_rows
}

/// The least [`key_work`] of a key that is worth listing, in a join that reads `rows`.
pub fn warm_work(rows: u64, tasks: usize) -> f64 {
    ROW_WORK * rows as f64 / tasks as f64 / WARM_PARTS
}

impl HeavyKey {
    pub(super) fn work(&self) -> f64 {
        key_work(self.left_rows as f64, self.right_rows as f64)
    }
}

impl SkewFacts {
    pub fn input(&self, side: Side) -> &SkewInput {
        side.pick(&self.left, &self.right)
    }

    pub fn input_mut(&mut self, side: Side) -> &mut SkewInput {
        side.pick(&mut self.left, &mut self.right)
    }

    /// Whether a key makes so many pairs that they must not stay on the few tasks that scan its rows.
    pub fn has_exploding_key(&self) -> bool {
        let share = self.share();
        self.keys.iter().any(|key| explodes(key, share))
    }

    pub(super) fn cold_rows(&self, side: Side) -> f64 {
        let input = self.input(side);
        let listed: u64 = self.keys.iter().map(|key| key.rows(side)).sum();
        input.rows.saturating_sub(listed + input.null_rows) as f64
    }

    /// A cold row is taken to have one partner.
    pub(super) fn cold_work(&self) -> f64 {
        let (left, right) = (self.cold_rows(Side::Left), self.cold_rows(Side::Right));
        ROW_WORK * (left + right) + left.max(right)
    }

    /// An even share of the work of the plain join.
    pub(super) fn share(&self) -> f64 {
        let nulls = ROW_WORK * (self.left.null_rows + self.right.null_rows) as f64;
        (self.cold_work() + nulls + self.keys.iter().map(HeavyKey::work).sum::<f64>()) / self.tasks as f64
    }

    pub(super) fn is_hot(&self, key: &HeavyKey, share: f64) -> bool {
        let threshold = hot_threshold(self.left.rows.max(self.right.rows), self.tasks);
        key.rows(key.heavier_side()) > threshold || key.work() > share
    }
}

pub(super) fn explodes(key: &HeavyKey, share: f64) -> bool {
    let pairs = key.left_rows as f64 * key.right_rows as f64;
    key.left_rows.min(key.right_rows) >= MANY_PARTNERS && pairs >= FEWEST_PAIRS_TO_SPREAD && pairs > share
}
