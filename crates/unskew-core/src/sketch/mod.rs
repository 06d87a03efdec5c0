//! Counts keys in bounded memory, and loses no hot one.
//!
//! A [`KeySketch`] counts exactly until its table is full. Then it forgets the lighter half, and remembers the most
//! rows that a forgotten key can have had: the *floor*. A key that enters later may have missed that many rows.
//! Each rise of the floor uses up as many rows from half of the counters, so the floor stays under
//! 2 × rows / capacity, and the capacity is chosen to keep that below the hot threshold.

mod distinct;
mod table;

use hashbrown::HashMap;

use self::distinct::DistinctSketch;
use self::table::{Counter, CounterTable};
use crate::hash::{Fingerprint, SparkHash};
use crate::measures::{hot_parts, hot_threshold};
use crate::profile::{Distinct, HotKey, KeyProfile};

/// Counters for each key that could be hot. Two would do; four keep the floor at half the threshold.
const COUNTERS_PER_HOT_KEY: usize = 4;

/// A batch of keys. Only the fingerprints are needed for every row.
pub trait KeyRows {
    type Value;
    type Error;

    fn fingerprints(&self) -> &[Fingerprint];
    fn null_rows(&self) -> u64;
    /// Asked for when a key enters the table.
    fn spark_hash(&self, row: usize) -> SparkHash;
    /// Asked for when a key first looks hot.
    fn values(&self, row: usize) -> Result<Vec<Self::Value>, Self::Error>;
}

/// One worker's count of one key. Workers' sketches merge.
pub struct KeySketch<V> {
    capacity: usize,
    rows: u64,
    null_rows: u64,
    table: CounterTable,
    values: HashMap<Fingerprint, Vec<V>>,
    floor: u64,
    /// These two hold only forgotten keys, so that a key in the table costs one increment a row.
    forgotten_task_rows: Vec<u64>,
    forgotten_keys: Option<DistinctSketch>,
}

impl<V> KeySketch<V> {
    /// A sketch for a shuffle into `partitions` that is exact for at least `exact_keys` different keys.
    pub fn new(partitions: usize, exact_keys: usize) -> Self {
        Self {
            capacity: exact_keys.max(COUNTERS_PER_HOT_KEY * hot_parts(partitions)),
            rows: 0,
            null_rows: 0,
            table: CounterTable::new(),
            values: HashMap::new(),
            floor: 0,
            forgotten_task_rows: vec![0; partitions.max(1)],
            forgotten_keys: None,
        }
    }

    fn partitions(&self) -> usize {
        self.forgotten_task_rows.len()
    }

    pub fn add<R: KeyRows<Value = V>>(&mut self, batch: &R) -> Result<(), R::Error> {
        let partitions = self.partitions();
        self.rows += batch.fingerprints().len() as u64;
        self.null_rows += batch.null_rows();
        // A key that is hot in the end is above this at its last row in some worker, so its values get kept.
        let looks_hot = self.rows / hot_parts(partitions) as u64;
        for row in self.table.count_settled(batch.fingerprints(), looks_hot) {
            let key = batch.fingerprints()[row];
            let position = match self.table.position(key) {
                Some(position) => position,
                None => self.admit(key, batch.spark_hash(row).partition(partitions)),
            };
            let counter = &mut self.table.counters_mut()[position];
            counter.at_most += 1;
            if counter.at_most > looks_hot && !counter.has_values {
                counter.has_values = true;
                self.values.insert(key, batch.values(row)?);
            }
        }
        Ok(())
    }

    fn admit(&mut self, key: Fingerprint, task: usize) -> usize {
        if self.table.counters().len() >= self.capacity {
            self.forget_lighter_half();
        }
        self.table.push(Counter { key, at_most: self.floor, missed: self.floor, task: task as u32, has_values: false })
    }

    #[cold]
    fn forget_lighter_half(&mut self) {
        let mut weights: Vec<u64> = self.table.counters().iter().map(|counter| counter.at_most).collect();
        self.floor = *weights.select_nth_unstable(self.table.counters().len() / 2).1;
        let forgotten_keys = self.forgotten_keys.get_or_insert_with(DistinctSketch::new);
        self.table.retain(|counter| {
            if counter.at_most > self.floor {
                return true;
            }
            forgotten_keys.add(counter.key);
            self.forgotten_task_rows[counter.task as usize] += counter.counted();
            if counter.has_values {
                self.values.remove(&counter.key);
            }
            false
        });
    }

    /// Takes in another worker's count of the same key, made for the same partitions.
    pub fn merge(&mut self, other: Self) {
        // A key that one side lacks may have had that side's floor there.
        for ours in self.table.counters_mut() {
            if other.floor > 0 && other.table.position(ours.key).is_none() {
                ours.at_most += other.floor;
                ours.missed += other.floor;
            }
        }
        for theirs in other.table.counters() {
            let position = self
                .table
                .position(theirs.key)
                .unwrap_or_else(|| self.table.push(Counter { at_most: self.floor, missed: self.floor, ..*theirs }));
            let ours = &mut self.table.counters_mut()[position];
            ours.at_most += theirs.at_most;
            ours.missed += theirs.missed;
            ours.has_values |= theirs.has_values;
        }
        self.rows += other.rows;
        self.null_rows += other.null_rows;
        self.floor += other.floor;
        self.values.extend(other.values);
        self.forgotten_task_rows.iter_mut().zip(other.forgotten_task_rows).for_each(|(ours, theirs)| *ours += theirs);
        if let Some(theirs) = other.forgotten_keys {
            self.forgotten_keys.get_or_insert_with(DistinctSketch::new).merge(&theirs);
        }
    }

    fn candidates(&self) -> impl Iterator<Item = &Counter> {
        let threshold = hot_threshold(self.rows, self.partitions());
        self.table.counters().iter().filter(move |counter| counter.at_most > threshold && counter.has_values)
    }

    /// The keys that may be hot and may have missed rows, which happens when a key first comes late.
    /// Counting these again, for [`Self::finish`], makes the profile exact.
    pub fn unsure_keys(&self) -> Vec<Fingerprint> {
        self.candidates().filter(|counter| counter.missed > 0).map(|counter| counter.key).collect()
    }

    /// `recounted` gives the true rows of an unsure key; where it does not, the key gets the rows it is sure of.
    pub fn finish(mut self, recounted: impl Fn(Fingerprint) -> Option<u64>) -> KeyProfile<V> {
        let threshold = hot_threshold(self.rows, self.partitions());
        let mut hot: Vec<(u64, Counter)> = self
            .candidates()
            .map(|counter| (recounted(counter.key).unwrap_or(counter.counted()), *counter))
            .filter(|(rows, _)| *rows > threshold)
            .collect();
        hot.sort_unstable_by_key(|(rows, counter)| (std::cmp::Reverse(*rows), counter.key));
        let hot_keys = hot.into_iter().filter_map(|(rows, counter)| {
            Some(HotKey { values: self.values.remove(&counter.key)?, rows, task: counter.task as usize })
        });
        let hot_keys = hot_keys.collect();

        let mut task_rows = self.forgotten_task_rows;
        self.table.counters().iter().for_each(|counter| task_rows[counter.task as usize] += counter.counted());
        let distinct = match self.forgotten_keys {
            None => Distinct { count: self.table.counters().len() as u64, exact: true },
            Some(mut keys) => {
                self.table.counters().iter().for_each(|counter| keys.add(counter.key));
                Distinct { count: keys.estimate().min(self.rows), exact: false }
            }
        };
        KeyProfile { rows: self.rows, sampled_rows: None, null_rows: self.null_rows, distinct, hot_keys, task_rows }
    }
}
