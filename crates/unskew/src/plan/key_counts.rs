//! How often each key occurs in a sample, and what that says about the whole input.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::ArrayRef;
use datafusion::common::NullEquality;
use datafusion::common::hash_utils::RandomState;

use super::balance::{UNMATCHABLE, fingerprints};
use crate::sample::{SHORT_RUN, Sample};

/// A key seen less often than this may owe its place in the sample to chance.
const FEWEST_SIGHTINGS: u32 = 24;

#[derive(Clone, Copy)]
struct Sightings {
    rows: u32,
    /// The runs of the sample that hold it. In sorted data one run may hold many rows of a rare key.
    runs: u32,
    /// Where in the sample the last of those runs began to hold it.
    position: u32,
}

/// Keys are told apart by fingerprint, which is quick and good enough for a plan.
pub(super) struct KeyCounts {
    counts: HashMap<u64, Sightings, RandomState>,
    /// The sampled rows that match nothing, by their other key columns.
    unmatchable: HashMap<u64, u32, RandomState>,
    sampled_rows: u64,
    /// The input's rows for each sampled row.
    scale: f64,
    is_whole_table: bool,
}

impl KeyCounts {
    pub(super) fn of(sample: &Sample, nulls: NullEquality) -> Option<Self> {
        let mut counts = HashMap::with_capacity_and_hasher(sample.rows() as usize, RandomState::default());
        let mut unmatchable = HashMap::default();
        let mut position = 0;
        for batch in &sample.batches {
            let keys = fingerprints(batch.columns(), batch.num_rows(), nulls).ok()?;
            if keys.contains(&UNMATCHABLE) {
                let tuples = fingerprints(batch.columns(), batch.num_rows(), NullEquality::NullEqualsNull).ok()?;
                for (_, tuple) in keys.iter().zip(tuples).filter(|(key, _)| **key == UNMATCHABLE) {
                    *unmatchable.entry(tuple).or_insert(0) += 1;
                }
            }
            for key in keys {
                if key != UNMATCHABLE {
                    let seen = counts.entry(key).or_insert(Sightings { rows: 0, runs: 1, position });
                    seen.rows += 1;
                    if position - seen.position >= SHORT_RUN as u32 {
                        (seen.runs, seen.position) = (seen.runs + 1, position);
                    }
                }
                position += 1;
            }
        }
        let scale = sample.scale();
        Some(Self { counts, unmatchable, sampled_rows: sample.rows(), scale, is_whole_table: scale <= 1.0 })
    }

    /// Takes the keys to have the same shares in an input of `rows`.
    pub(super) fn scaled_to(self, rows: u64) -> Self {
        Self { scale: rows as f64 / self.sampled_rows.max(1) as f64, ..self }
    }

    pub(super) fn keys(&self) -> impl ExactSizeIterator<Item = u64> {
        self.counts.keys().copied()
    }

    /// The keys that are known to repeat, and about how often.
    pub(super) fn certain_keys(&self) -> impl Iterator<Item = u64> {
        let fewest = if self.is_whole_table { 2 } else { FEWEST_SIGHTINGS };
        self.counts.iter().filter(move |(_, seen)| seen.rows >= fewest).map(|(key, _)| *key)
    }

    /// The key's rows in the input. Scaling a lone sighting up would give a unique key many rows.
    pub(super) fn estimate(&self, key: u64) -> f64 {
        match self.counts.get(&key) {
            Some(seen) if self.is_whole_table || seen.runs > 1 => f64::from(seen.rows) * self.scale,
            Some(seen) => f64::from(seen.rows),
            None if self.is_whole_table => 0.0,
            None => 1.0,
        }
    }

    /// Sampled rows of the commonest key.
    pub(super) fn largest(&self) -> u32 {
        self.counts.values().map(|seen| seen.rows).max().unwrap_or(0)
    }

    /// How many keys are in just so many of the sample's runs.
    pub(super) fn keys_in_runs(&self, runs: u32) -> u64 {
        self.counts.values().filter(|seen| seen.runs == runs).count() as u64
    }

    /// The rows that a join of the two inputs makes.
    pub(super) fn pairs_with(&self, other: &Self) -> f64 {
        let pairs = self
            .counts
            .iter()
            .filter_map(|(key, seen)| Some(u64::from(seen.rows) * u64::from(other.counts.get(key)?.rows)));
        pairs.sum::<u64>() as f64 * self.scale * other.scale
    }

    /// The input's rows that match nothing, and the most of them that are alike.
    pub(super) fn unmatchable_rows(&self) -> (u64, u64) {
        let scaled = |rows: u32| (f64::from(rows) * self.scale).round() as u64;
        (scaled(self.unmatchable.values().sum()), scaled(self.unmatchable.values().copied().max().unwrap_or(0)))
    }

    /// The sum of the squared row counts of all other keys. In a sample only pairs of rows from different runs tell.
    pub(super) fn squares_without(&self, keys: &HashSet<u64>) -> f64 {
        let square = |seen: &Sightings| {
            let share = if self.is_whole_table { 1.0 } else { 1.0 - 1.0 / f64::from(seen.runs) };
            f64::from(seen.rows).powi(2) * share
        };
        let others =
            self.counts.iter().filter(|(key, seen)| (self.is_whole_table || seen.runs > 1) && !keys.contains(key));
        others.map(|(_, seen)| square(seen)).sum::<f64>() * self.scale.powi(2)
    }

    /// The key's values, as columns of one row.
    pub(super) fn columns(&self, key: u64, sample: &Sample) -> Option<Vec<ArrayRef>> {
        let mut row = self.counts.get(&key)?.position as usize;
        for batch in &sample.batches {
            match row.checked_sub(batch.num_rows()) {
                Some(beyond) => row = beyond,
                None => return Some(batch.slice(row, 1).columns().to_vec()),
            }
        }
        None
    }
}
