//! The measures of skew. Each assumes a partition count.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A key above one part in this many (5%) is hot however few the partitions are.
const ALWAYS_HOT_PARTS: usize = 20;
pub(crate) const MAX_DEFAULT_TARGET_ROWS: u64 = 2_000_000;

const HEALTHY_BELOW: f64 = 3.0;
const ATTENTION_ABOVE: f64 = 5.0;
const CRISIS_ABOVE: f64 = 10.0;

/// A key is hot above one part in this many of the rows.
pub(crate) fn hot_parts(partitions: usize) -> usize {
    partitions.max(ALWAYS_HOT_PARTS)
}

/// A key with more rows than this is hot: 5% of the rows or one task's share, whichever is smaller.
/// A single row cannot be spread, so it is never hot.
pub fn hot_threshold(rows: u64, partitions: usize) -> u64 {
    (rows / hot_parts(partitions) as u64).max(1)
}

/// The rows that a task should get: an even share, at most 2 million.
pub fn default_target_rows(rows: u64, partitions: usize) -> u64 {
    rows.div_ceil(partitions.max(1) as u64).clamp(1, MAX_DEFAULT_TARGET_ROWS)
}

/// The buckets that bring a key down to `target_rows` in each.
pub fn salt_buckets(key_rows: u64, target_rows: u64) -> u64 {
    key_rows.div_ceil(target_rows.max(1))
}

/// The busiest task's rows over the mean. Tasks without any rows are even: 1.
pub fn skew_ratio(task_rows: &[u64]) -> f64 {
    let busiest = task_rows.iter().copied().max().unwrap_or(0);
    if busiest == 0 { 1.0 } else { load(busiest, task_rows.iter().sum(), task_rows.len()) }
}

/// The busiest task's rows over an even share of the largest table.
pub fn load(busiest_task_rows: u64, table_rows: u64, partitions: usize) -> f64 {
    busiest_task_rows as f64 * partitions as f64 / table_rows.max(1) as f64
}

/// What a skew ratio means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The ratio cannot exceed the partition count, so with five or fewer it could never call for attention.
    TooFewPartitions,
    Healthy,
    Uneven,
    Attention,
    Crisis,
}

impl Verdict {
    pub fn of(skew_ratio: f64, partitions: usize) -> Self {
        match skew_ratio {
            _ if partitions as f64 <= ATTENTION_ABOVE => Self::TooFewPartitions,
            ratio if ratio > CRISIS_ABOVE => Self::Crisis,
            ratio if ratio > ATTENTION_ABOVE => Self::Attention,
            ratio if ratio >= HEALTHY_BELOW => Self::Uneven,
            _ => Self::Healthy,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::TooFewPartitions => "too few partitions to judge",
            Self::Healthy => "healthy",
            Self::Uneven => "uneven",
            Self::Attention => "needs attention",
            Self::Crisis => "crisis",
        })
    }
}

/// The least, middle and greatest of some tasks' rows or seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread<T> {
    pub min: T,
    pub median: T,
    pub max: T,
}

impl<T: Copy + Default + PartialOrd> Spread<T> {
    /// The median of an even count is the upper one, as in Spark's UI.
    pub fn of(values: impl IntoIterator<Item = T>) -> Self {
        let mut sorted: Vec<T> = values.into_iter().collect();
        sorted.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        match sorted[..] {
            [] => Self::default(),
            [min, ..] => Self { min, median: sorted[sorted.len() / 2], max: sorted[sorted.len() - 1] },
        }
    }
}
