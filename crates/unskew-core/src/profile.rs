//! How a table's rows fall over the values of one key.

use serde::{Deserialize, Serialize};

use crate::measures::{Verdict, hot_threshold, skew_ratio};

/// One column's value in a hot key. What JSON cannot hold exactly, such as a decimal, is text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum KeyValue {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotKey<V = KeyValue> {
    /// One value for each column of the key.
    pub values: Vec<V>,
    pub rows: u64,
    /// The partition that Spark's hash sends the key to.
    pub task: usize,
}

/// The number of different keys. NULL counts as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Distinct {
    pub count: u64,
    pub exact: bool,
}

/// The distribution of one key. `V` is how the holder keeps values: an engine uses its own scalars.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyProfile<V = KeyValue> {
    pub rows: u64,
    /// The rows that were counted, if the figures are scaled up from a sample.
    pub sampled_rows: Option<u64>,
    /// Rows with a NULL in any column of the key, which `=` matches with nothing.
    pub null_rows: u64,
    pub distinct: Distinct,
    /// The heaviest first.
    pub hot_keys: Vec<HotKey<V>>,
    /// The rows that each partition gets under Spark's hash.
    pub task_rows: Vec<u64>,
}

impl<V> KeyProfile<V> {
    pub fn partitions(&self) -> usize {
        self.task_rows.len()
    }

    pub fn hot_threshold(&self) -> u64 {
        hot_threshold(self.rows, self.partitions())
    }

    /// `rows` as a fraction of all rows.
    pub fn share(&self, rows: u64) -> f64 {
        rows as f64 / self.rows.max(1) as f64
    }

    pub fn skew_ratio(&self) -> f64 {
        skew_ratio(&self.task_rows)
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(self.skew_ratio(), self.partitions())
    }

    /// The skew ratio over only as many tasks as the key has values to fill. This ranks columns: a flag or a
    /// status leaves most tasks idle however even it is, and is seldom what a job shuffles by.
    pub fn imbalance(&self) -> f64 {
        self.skew_ratio() * (self.distinct.count as f64 / self.partitions() as f64).min(1.0)
    }

    /// Takes this as the profile of a sample, and estimates that of the `table_rows` it was drawn from.
    pub fn scaled_to(mut self, table_rows: u64) -> Self {
        if self.rows == 0 || table_rows <= self.rows {
            return self;
        }
        let factor = table_rows as f64 / self.rows as f64;
        let scale = |rows: &mut u64| *rows = (*rows as f64 * factor).round() as u64;

        let hot_keys = self.hot_keys.len() as u64;
        let cold_rows = self.rows.saturating_sub(self.hot_keys.iter().map(|key| key.rows).sum());
        let cold_keys = distinct_in_table(self.distinct.count.saturating_sub(hot_keys), cold_rows, factor);
        self.distinct = Distinct { count: hot_keys + cold_keys, exact: false };

        scale(&mut self.null_rows);
        self.hot_keys.iter_mut().for_each(|key| scale(&mut key.rows));
        self.task_rows.iter_mut().for_each(scale);
        Self { rows: table_rows, sampled_rows: Some(self.rows), ..self }
    }

    /// The same profile with its values in another form.
    pub fn try_map_values<W, E>(self, convert: impl Fn(V) -> Result<W, E>) -> Result<KeyProfile<W>, E> {
        let Self { rows, sampled_rows, null_rows, distinct, hot_keys, task_rows } = self;
        let convert_key = |HotKey { values, rows, task }| {
            Ok(HotKey { values: values.into_iter().map(&convert).collect::<Result<_, E>>()?, rows, task })
        };
        let hot_keys = hot_keys.into_iter().map(convert_key).collect::<Result<_, E>>()?;
        Ok(KeyProfile { rows, sampled_rows, null_rows, distinct, hot_keys, task_rows })
    }
}

/// The number of equally frequent keys that would show `seen` different ones in a sample of one row in `factor`.
fn distinct_in_table(seen: u64, sample_rows: u64, factor: f64) -> u64 {
    if seen == 0 {
        return 0;
    }
    let table_rows = sample_rows as f64 * factor;
    let expected_seen = |keys: f64| keys * (1.0 - (1.0 - 1.0 / factor).powf(table_rows / keys));
    let (mut low, mut high) = (seen as f64, table_rows.max(seen as f64));
    for _ in 0..u64::BITS {
        let middle = low.midpoint(high);
        if expected_seen(middle) < seen as f64 { low = middle } else { high = middle }
    }
    low.round() as u64
}
