//! Counts keys over batches in memory, or over the partitions of a plan in parallel.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{HashMap, ScalarValue};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;
use futures::future::try_join_all;
use unskew_core::{Fingerprint, KeyProfile, KeySketch};
use unskew_io::name_damaged_file;

use super::key_batch::{KeyBatch, hash_keys};

/// The different keys that a worker counts exactly, in about 6 MB.
const EXACT_KEYS: usize = 100_000;
/// What all the keys of one pass share, so that a wide table needs no more memory than one of 16 columns.
const EXACT_KEYS_IN_ALL: usize = 16 * EXACT_KEYS;

/// Profiles the key made of `columns` of `batches`, for a shuffle into `partitions`. Hot keys' rows are exact.
/// For a sample, follow with [`KeyProfile::scaled_to`].
pub fn count_keys(batches: &[RecordBatch], columns: &[usize], partitions: usize) -> Result<KeyProfile<ScalarValue>> {
    let keys = batches.iter().map(|batch| batch.project(columns)).collect::<Result<Vec<_>, _>>()?;
    let mut sketch = KeySketch::new(partitions, EXACT_KEYS);
    for batch in &keys {
        sketch.add(&KeyBatch::new(batch.columns())?)?;
    }
    let mut recount = Recount::of(&sketch);
    for batch in &keys {
        recount.add(batch, 0..columns.len())?;
    }
    Ok(sketch.finish(|key| recount.rows.get(&key).copied()))
}

/// One reading of a plan, with a task for each of its partitions.
pub(super) struct Pass {
    pub plan: Arc<dyn ExecutionPlan>,
    pub context: Arc<TaskContext>,
    pub rows_read: Arc<AtomicU64>,
}

impl Pass {
    /// Feeds each partition's batches to a state of its own, and returns the states.
    async fn fold<S: Send + 'static>(
        self,
        start: impl Fn() -> S,
        add: impl Fn(&mut S, &RecordBatch) -> Result<()> + Clone + Send + 'static,
    ) -> Result<Vec<S>> {
        self.rows_read.store(0, Ordering::Relaxed);
        let mut tasks = Vec::new();
        for partition in 0..self.plan.output_partitioning().partition_count() {
            let mut batches = self.plan.execute(partition, self.context.clone())?;
            let (mut state, add, rows_read) = (start(), add.clone(), self.rows_read.clone());
            let task = SpawnedTask::spawn(async move {
                while let Some(batch) = batches.try_next().await? {
                    add(&mut state, &batch)?;
                    rows_read.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                }
                Ok::<S, DataFusionError>(state)
            });
            tasks.push(async {
                task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
            });
        }
        match try_join_all(tasks).await {
            Err(error) => Err(name_damaged_file(self.plan.as_ref(), error).await),
            states => states,
        }
    }
}

/// Profiles each of `keys`, a range of the plan's columns, all in one pass. A second pass is made only if a hot key
/// came too late to be counted from its first row. A plan runs once, so `pass` makes a new one each time.
pub(super) async fn count_keys_in_parallel<F: Future<Output = Result<Pass>>>(
    pass: impl Fn() -> F,
    keys: &[Range<usize>],
    partitions: usize,
) -> Result<Vec<KeyProfile<ScalarValue>>> {
    let exact_keys = EXACT_KEYS.min(EXACT_KEYS_IN_ALL / keys.len());
    let start = || keys.iter().map(|key| (key.clone(), KeySketch::new(partitions, exact_keys))).collect::<Vec<_>>();
    let workers = pass().await?.fold(start, |sketches, batch| {
        sketches.iter_mut().try_for_each(|(key, sketch)| sketch.add(&KeyBatch::new(&batch.columns()[key.clone()])?))
    });
    let merged = workers.await?.into_iter().reduce(|mut merged, worker| {
        merged.iter_mut().zip(worker).for_each(|((_, merged), (_, sketch))| merged.merge(sketch));
        merged
    });
    let sketches = merged.unwrap_or_else(start);

    let unsure: Vec<_> = sketches.iter().map(|(key, sketch)| (key.clone(), Recount::of(sketch))).collect();
    let mut workers = Vec::new();
    if unsure.iter().any(|(_, recount)| !recount.rows.is_empty()) {
        let add = |recounts: &mut Vec<(Range<usize>, Recount)>, batch: &RecordBatch| {
            recounts.iter_mut().try_for_each(|(key, recount)| recount.add(batch, key.clone()))
        };
        workers = pass().await?.fold(|| unsure.clone(), add).await?;
    }
    let profiles = sketches.into_iter().enumerate().map(|(index, (_, sketch))| {
        sketch.finish(|key| workers.iter().map(|worker| worker[index].1.rows.get(&key).copied()).reduce(add_counts)?)
    });
    Ok(profiles.collect())
}

fn add_counts(left: Option<u64>, right: Option<u64>) -> Option<u64> {
    Some(left? + right?)
}

/// Exact counts of the few keys that a sketch is unsure of.
#[derive(Clone)]
struct Recount {
    rows: HashMap<Fingerprint, u64>,
}

impl Recount {
    fn of(sketch: &KeySketch<ScalarValue>) -> Self {
        Self { rows: sketch.unsure_keys().into_iter().map(|key| (key, 0)).collect() }
    }

    fn add(&mut self, batch: &RecordBatch, key: Range<usize>) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        for fingerprint in hash_keys::<Fingerprint>(&batch.columns()[key])? {
            if let Some(rows) = self.rows.get_mut(&fingerprint) {
                *rows += 1;
            }
        }
        Ok(())
    }
}
