//! What `unskew profile` reports: key profiles with the measures worked out.
//!
//! Scripts read this model as JSON, so a field may be added but never renamed.

use serde::{Deserialize, Serialize};

use crate::measures::{Verdict, default_target_rows, salt_buckets};
use crate::profile::{Distinct, KeyProfile, KeyValue};

/// The version of the JSON form.
pub const PROFILE_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProfileReport {
    pub version: u32,
    /// The key that was asked for, or else the first candidate.
    #[serde(flatten)]
    pub summary: KeySummary,
    /// The likely key columns, worst first. Empty if a key was asked for.
    pub candidates: Vec<KeySummary>,
}

/// A [`KeyProfile`], whose fields these share, with its names and measures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeySummary {
    /// Column names, spelled as in the table.
    pub key: Vec<String>,
    pub rows: u64,
    pub sampled_rows: Option<u64>,
    pub distinct: Distinct,
    pub null_rows: u64,
    pub null_share: f64,
    pub partitions: usize,
    pub skew_ratio: f64,
    pub verdict: Verdict,
    /// A key with more rows than this is hot.
    pub hot_threshold: u64,
    /// The rows of one salt bucket.
    pub target_rows: u64,
    pub hot_keys: Vec<HotKeySummary>,
    pub task_rows: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotKeySummary {
    pub values: Vec<KeyValue>,
    pub rows: u64,
    pub share: f64,
    pub task: usize,
    pub salt_buckets: u64,
}

impl KeySummary {
    pub fn new(key: Vec<String>, profile: KeyProfile, target_rows: Option<u64>) -> Self {
        let target_rows = target_rows.unwrap_or_else(|| default_target_rows(profile.rows, profile.partitions()));
        let hot_keys = profile.hot_keys.iter().map(|hot| HotKeySummary {
            values: hot.values.clone(),
            rows: hot.rows,
            share: profile.share(hot.rows),
            task: hot.task,
            salt_buckets: salt_buckets(hot.rows, target_rows),
        });
        Self {
            key,
            rows: profile.rows,
            sampled_rows: profile.sampled_rows,
            distinct: profile.distinct,
            null_rows: profile.null_rows,
            null_share: profile.share(profile.null_rows),
            partitions: profile.partitions(),
            skew_ratio: profile.skew_ratio(),
            verdict: profile.verdict(),
            hot_threshold: profile.hot_threshold(),
            target_rows,
            hot_keys: hot_keys.collect(),
            task_rows: profile.task_rows,
        }
    }
}
