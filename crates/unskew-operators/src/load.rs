//! What each worker of a pipeline has done so far.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use crate::{SharedAggregateExec, SharedJoinExec};

#[derive(Clone, Debug, Default)]
pub struct WorkerLoad {
    pub input_rows: u64,
    /// Bytes fetched from files, or the memory of the batches that another operator handed over.
    pub input_bytes: u64,
    /// Rows that reached the pipeline's end.
    pub output_rows: u64,
    /// Time spent computing, not waiting.
    pub seconds: f64,
}

#[derive(Clone, Debug)]
pub struct PipelineLoad {
    pub name: &'static str,
    /// Whether the input rows come straight from Parquet files, and not from another operator.
    pub reads_files: bool,
    pub workers: Vec<WorkerLoad>,
}

/// The pipelines that end in one operator.
#[derive(Clone, Debug, Default)]
pub struct Loads(Arc<Mutex<Vec<PipelineLoad>>>);

impl Loads {
    /// Adds a pipeline, and returns a meter for each of its workers.
    pub fn add(&self, name: &'static str, reads_files: bool, workers: usize) -> Vec<Meter> {
        let mut pipelines = self.0.lock();
        pipelines.push(PipelineLoad { name, reads_files, workers: vec![WorkerLoad::default(); workers] });
        (0..workers).map(|worker| Meter { loads: self.clone(), pipeline: pipelines.len() - 1, worker }).collect()
    }
}

#[derive(Clone)]
pub struct Meter {
    loads: Loads,
    pipeline: usize,
    worker: usize,
}

impl Meter {
    pub fn record(&self, done: WorkerLoad) {
        let total = &mut self.loads.0.lock()[self.pipeline].workers[self.worker];
        total.input_rows += done.input_rows;
        total.input_bytes += done.input_bytes;
        total.output_rows += done.output_rows;
        total.seconds += done.seconds;
    }

    /// Runs `work`, and counts its time.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = std::time::Instant::now();
        let result = work();
        self.record(WorkerLoad { seconds: start.elapsed().as_secs_f64(), ..WorkerLoad::default() });
        result
    }
}

/// The pipelines that end in `node`, as far as they have run. A stock node has none.
pub fn pipeline_loads(node: &dyn ExecutionPlan) -> Vec<PipelineLoad> {
    let of_join = node.downcast_ref::<SharedJoinExec>().map(SharedJoinExec::loads);
    let loads = of_join.or_else(|| node.downcast_ref::<SharedAggregateExec>().map(SharedAggregateExec::loads));
    loads.map(|loads| loads.0.lock().clone()).unwrap_or_default()
}

/// The memory of the table that a [`SharedJoinExec`] has built for all threads.
pub fn shared_table_bytes(node: &dyn ExecutionPlan) -> Option<u64> {
    node.downcast_ref::<SharedJoinExec>()?.table_bytes()
}
