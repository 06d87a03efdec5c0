//! Fixes as plain values, and the cost model that chooses them.
//!
//! A planner gathers facts about a query, asks here, and renders the answer. Whatever the facts say, every answer is
//! legal, so wrong facts cost only time.

mod balance;
mod decision;
mod join;
mod pre_aggregate;
mod skew;
mod spread;
mod strategy;

pub use balance::FEWEST_ROWS_TO_FIX;
pub use decision::{
    Alternative, Grid, HeavyKey, JoinDecision, JoinHints, Layer, Lost, NullRoute, PredictedLoad, Remedy, Route,
    RoutedKey, RoutedNulls, SkewHint,
};
pub use join::{BroadcastDeclined, JoinFacts, JoinFix, JoinInput, JoinKeys, Side};
pub use pre_aggregate::{Grouping, JoinCost, JoinGrowth, PreAggregateDeclined};
pub use skew::{MANY_PARTNERS, Repeat, SkewFacts, SkewInput, key_work, warm_work};
pub use strategy::Strategy;

/// What a plan is made for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub strategy: Strategy,
    /// Shuffle tasks that share no memory; `None` for threads that do.
    pub partitions: Option<usize>,
    /// The most decoded bytes that one fix may broadcast.
    pub broadcast_limit: u64,
    /// The rows that a task should get, where the user has said.
    pub target_rows: Option<u64>,
}

/// The broadcast limit where the user names none: 1 GB, or less where `memory` could not hold the table and its index.
pub fn default_broadcast_limit(memory: Option<u64>) -> u64 {
    memory.map_or(u64::MAX, |bytes| bytes / 4).min(1_000_000_000)
}
