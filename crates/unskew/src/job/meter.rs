//! An operator that passes batches on unchanged and counts them for each partition.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::{Stream, StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

use super::key_sample::KeySample;
use crate::size::batch_bytes;

thread_local! {
    /// Time that other stages have spent inside the poll now under way. A broadcast side runs inside the first task
    /// that asks for it.
    static OTHER_STAGES: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// What passed a meter in one partition.
#[derive(Debug, Default)]
pub(super) struct Reading {
    pub(super) rows: u64,
    pub(super) bytes: u64,
    pub(super) busy: Duration,
    pub(super) keys: KeySample,
}

#[derive(Debug)]
pub(super) enum Place {
    Scan,
    /// Where a stage reads a shuffle by these keys.
    Shuffle(Vec<Arc<dyn PhysicalExpr>>),
    /// The top of a stage. With `slots`, only so many of its tasks run at a time.
    Output {
        slots: Option<Arc<Semaphore>>,
    },
}

#[derive(Debug)]
pub(super) struct Meter {
    place: Place,
    readings: Vec<Mutex<Reading>>,
}

impl Meter {
    /// A meter on the output of `input`, and the plan to use in its place.
    pub(super) fn on(input: Arc<dyn ExecutionPlan>, place: Place) -> (Arc<Self>, Arc<dyn ExecutionPlan>) {
        let readings = (0..input.output_partitioning().partition_count()).map(|_| Mutex::default()).collect();
        let meter = Arc::new(Self { place, readings });
        (Arc::clone(&meter), Arc::new(MeterExec { input, meter }))
    }

    pub(super) fn readings(&self) -> impl Iterator<Item = MutexGuard<'_, Reading>> {
        self.readings.iter().map(Mutex::lock)
    }

    pub(super) fn rows(&self) -> u64 {
        self.readings().map(|reading| reading.rows).sum()
    }

    fn count(&self, partition: usize, batch: &RecordBatch) {
        let mut reading = self.readings[partition].lock();
        reading.rows += batch.num_rows() as u64;
        reading.bytes += batch_bytes(batch);
        if let Place::Shuffle(keys) = &self.place
            && !keys.is_empty()
            && reading.keys.add(batch, keys).is_err()
        {
            // The report then names no keys, which is no reason to stop the query.
            reading.keys = KeySample::default();
        }
    }

    fn timed<T>(&self, partition: usize, poll: impl FnOnce() -> T) -> T {
        if !matches!(self.place, Place::Output { .. }) {
            return poll();
        }
        let (outer, started) = (OTHER_STAGES.take(), Instant::now());
        let result = poll();
        let elapsed = started.elapsed();
        self.readings[partition].lock().busy += elapsed.saturating_sub(OTHER_STAGES.replace(outer + elapsed));
        result
    }
}

/// Keeps its input's partitions, order and errors, and holds no batches.
#[derive(Debug)]
struct MeterExec {
    input: Arc<dyn ExecutionPlan>,
    meter: Arc<Meter>,
}

impl DisplayAs for MeterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for MeterExec {
    fn name(&self) -> &str {
        "MeterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), meter: Arc::clone(&self.meter) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut input, meter) = (self.input.execute(partition, context)?, Arc::clone(&self.meter));
        let metered = stream::poll_fn(move |waker| {
            let poll = meter.timed(partition, || input.poll_next_unpin(waker));
            if let Poll::Ready(Some(Ok(batch))) = &poll {
                meter.count(partition, batch);
            }
            poll
        });
        let batches = match &self.meter.place {
            Place::Output { slots: Some(slots) } => in_a_slot(metered, Arc::clone(slots)).boxed(),
            _ => metered.boxed(),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Starts `task` when a slot is free, and frees the slot when it ends or is dropped.
fn in_a_slot<S: Stream>(task: S, slots: Arc<Semaphore>) -> impl Stream<Item = S::Item> {
    let start = async move {
        let slot = slots.acquire_owned().await;
        task.inspect(move |_| {
            let _held = &slot;
        })
    };
    stream::once(start).flatten()
}
