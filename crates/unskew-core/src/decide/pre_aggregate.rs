//! Whether aggregating one input of a join, before the join, pays.

use std::fmt;

use super::Target;
use crate::measures::hot_threshold;

/// Aggregating a row costs about as much as probing with it, so the join must make several rows of each.
const MULTIPLYING_GROWTH: f64 = 3.0;
/// A join that cannot make this many rows is over before a look at its keys would be.
const FEWEST_PAIRS_TO_LOOK: f64 = 1e7;
const WORTHWHILE_SHRINKAGE: f64 = 2.0;
/// Other fixes even a shuffle out without holding every group in memory, so below this they are better.
const SHRINKAGE_TO_BEAT_OTHER_FIXES: f64 = 10.0;
/// A group seen less often than this may owe its place in the sample to chance.
const FEWEST_SIGHTINGS: u64 = 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PreAggregateDeclined {
    NoAggregateOverJoin,
    /// This aggregate cannot be put together from partial results.
    NotDecomposable(String),
    /// An expression such as `rand()` must be evaluated once for each joined row.
    Volatile,
    /// This sum, times a row count, could overflow where the sum alone does not.
    CouldOverflow(String),
    /// The input would have to be grouped by no column, or by one whose equal values are not all alike (`0.0`, `-0.0`).
    NotGroupable,
    /// The joins above neither shuffle the rows nor multiply them.
    JoinIsCheap,
    TooFewRepeats,
    NoHotKey,
    NoSample,
}

impl fmt::Display for PreAggregateDeclined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAggregateOverJoin => f.write_str("the query aggregates no join"),
            Self::NotDecomposable(name) => write!(f, "{name} cannot be put together from partial results"),
            Self::Volatile => f.write_str("a volatile expression must see every joined row"),
            Self::CouldOverflow(name) => write!(f, "{name} could overflow"),
            Self::NotGroupable => f.write_str("the join's inputs have no columns that are safe to group by"),
            Self::JoinIsCheap => f.write_str("the join neither shuffles nor multiplies its rows"),
            Self::TooFewRepeats => f.write_str("too few rows share a group"),
            Self::NoHotKey => f.write_str("no key of the join is hot"),
            Self::NoSample => f.write_str("the input cannot be sampled"),
        }
    }
}

/// What a join does to the rows that pre-aggregation would spare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JoinCost {
    /// It looks them up where they are, which costs no more than aggregating them.
    Lookup,
    Shuffle,
    Multiply,
}

/// Estimated rows into and out of a join.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JoinGrowth {
    pub input_rows: f64,
    pub output_rows: f64,
}

impl JoinGrowth {
    /// Whether a join of these sizes could multiply its rows enough to matter.
    pub fn is_worth_a_look(left_rows: f64, right_rows: f64) -> bool {
        left_rows * right_rows >= FEWEST_PAIRS_TO_LOOK
    }

    pub fn multiplies(&self) -> bool {
        self.output_rows >= self.input_rows * MULTIPLYING_GROWTH
    }
}

/// How a sample of an input falls into the groups that pre-aggregating it would make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grouping {
    pub input_rows: u64,
    pub sampled_rows: u64,
    pub sampled_groups: u64,
    /// Sampled rows of the largest group.
    pub largest_group: u64,
    /// Groups seen in just one place of the sample, and in just two.
    pub seen_once: u64,
    pub seen_twice: u64,
}

impl Grouping {
    /// An upper estimate of the input's groups: rows repeat at least as much in the whole as in a sample.
    pub fn groups(&self) -> f64 {
        self.input_rows as f64 * self.sampled_groups as f64 / self.sampled_rows.max(1) as f64
    }

    /// The likeliest count of groups: halfway, by ratio, between Chao's lower estimate and the upper one.
    pub fn likely_groups(&self) -> f64 {
        let missed = (self.seen_once as f64).powi(2) / (2.0 * (self.seen_twice + 1) as f64);
        (self.groups().min(self.sampled_groups as f64 + missed) * self.groups()).sqrt()
    }

    pub fn has_hot_group(&self, target: &Target) -> bool {
        target.partitions.is_some_and(|partitions| {
            let rows = self.input_rows as f64 * self.largest_group as f64 / self.sampled_rows.max(1) as f64;
            let hot_rows = hot_threshold(self.input_rows, partitions).min(target.target_rows.unwrap_or(u64::MAX));
            self.largest_group >= FEWEST_SIGHTINGS && rows > hot_rows as f64
        })
    }

    /// Below a join that multiplies rows, any real shrinking pays. Below a shuffle it must beat the other fixes.
    pub fn pre_aggregation_pays(&self, cost: JoinCost, target: &Target) -> Result<(), PreAggregateDeclined> {
        let shrinks = |groups: f64, factor| self.sampled_rows > 0 && groups * factor <= self.input_rows as f64;
        let has_hot_group = self.has_hot_group(target);
        match cost {
            JoinCost::Lookup => Err(PreAggregateDeclined::JoinIsCheap),
            JoinCost::Multiply if has_hot_group || shrinks(self.groups(), WORTHWHILE_SHRINKAGE) => Ok(()),
            JoinCost::Shuffle if shrinks(self.likely_groups(), SHRINKAGE_TO_BEAT_OTHER_FIXES) => Ok(()),
            JoinCost::Shuffle | JoinCost::Multiply => Err(PreAggregateDeclined::TooFewRepeats),
        }
    }
}
