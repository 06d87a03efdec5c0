//! A small sample of the keys that one task reads from a shuffle, from which a report names the hot ones.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use unskew_core::HotKey;

use crate::profile::count_keys;
use crate::sample::{Runs, unnamed_batch};

const SAMPLE_ROWS: f64 = 1024.0;

/// An even sample of all rows seen so far.
#[derive(Debug, Default)]
pub(super) struct KeySample {
    columns: Vec<ArrayRef>,
    rows_seen: u64,
}

impl KeySample {
    /// Thins the old sample to make room for the batch's share of the new one.
    pub(super) fn add(&mut self, batch: &RecordBatch, keys: &[Arc<dyn PhysicalExpr>]) -> Result<()> {
        let (rows_before, kept) = (self.rows_seen, self.columns.first().map_or(0, Array::len));
        self.rows_seen += batch.num_rows() as u64;
        let fraction = (SAMPLE_ROWS / self.rows_seen as f64).min(1.0);
        let old = self.pick(kept, fraction * rows_before as f64 / kept.max(1) as f64);
        let new = self.pick(batch.num_rows(), fraction);
        let column = |(index, key): (usize, &Arc<dyn PhysicalExpr>)| -> Result<ArrayRef> {
            let mut column = take(&key.evaluate(batch)?.into_array(batch.num_rows())?, &new, None)?;
            if let Some(earlier) = self.columns.get(index) {
                column = concat(&[&take(earlier, &old, None)?, &column])?;
            }
            // A view would keep the whole batch's text alive.
            Ok(column.as_string_view_opt().map_or_else(|| Arc::clone(&column), |strings| Arc::new(strings.gc())))
        };
        self.columns = keys.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(())
    }

    /// The commonest keys, with their estimated rows in this task.
    pub(super) fn common_keys(&self, partitions: usize) -> Result<Vec<HotKey<ScalarValue>>> {
        let Some(rows) = self.columns.first().map(Array::len) else { return Ok(Vec::new()) };
        let columns: Vec<_> = (0..self.columns.len()).collect();
        let profile = count_keys(&[unnamed_batch(self.columns.clone(), rows)?], &columns, partitions)?;
        Ok(profile.scaled_to(self.rows_seen).hot_keys)
    }

    fn pick(&self, rows: usize, fraction: f64) -> UInt64Array {
        Runs::new(fraction, self.rows_seen).next(rows, 1).into_iter().flatten().map(|row| row as u64).collect()
    }
}
