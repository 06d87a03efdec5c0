//! A hash join whose one table is built in parallel and probed by every thread.

mod column;
mod index;
mod payload;
mod probe;
mod spec;
mod table;

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, Statistics, StatisticsArgs,
};
use futures::TryFutureExt;
use futures::stream::try_unfold;

use crate::handout::Handout;
use crate::load::Loads;
use crate::node::{statistics_of, unordered_properties};
use crate::pipeline::{Pipeline, Worker};
pub use probe::Probe;
use spec::JoinSpec;
use table::JoinTable;

/// Joins like the `HashJoinExec` that it replaces, with the left input as the table.
///
/// Threads take the probe side's row groups as they become free, so a hot key loads none of them more than the
/// others. Rows come out in no order. The table is reserved from the memory pool, and cannot spill.
#[derive(Debug)]
pub struct SharedJoinExec {
    spec: Arc<JoinSpec>,
    inputs: [Arc<dyn ExecutionPlan>; 2],
    properties: Arc<PlanProperties>,
    workers: Handout<Worker>,
    loads: Loads,
    table_bytes: Arc<OnceLock<u64>>,
}

impl SharedJoinExec {
    /// `None` unless `stock` is a hash join that this operator covers.
    pub(crate) fn replacing(stock: &Arc<dyn ExecutionPlan>, threads: usize) -> Option<Self> {
        let spec = Arc::new(JoinSpec::of(stock)?);
        let inputs = [Arc::clone(stock.children()[0]), Arc::clone(stock.children()[1])];
        Some(Self::new(spec, inputs, unordered_properties(stock.as_ref(), threads, EmissionType::Both)))
    }

    fn new(spec: Arc<JoinSpec>, inputs: [Arc<dyn ExecutionPlan>; 2], properties: Arc<PlanProperties>) -> Self {
        let (workers, loads, table_bytes) = Default::default();
        Self { spec, inputs, properties, workers, loads, table_bytes }
    }

    fn with_inputs(&self, inputs: [Arc<dyn ExecutionPlan>; 2]) -> Self {
        Self::new(Arc::clone(&self.spec), inputs, Arc::clone(&self.properties))
    }

    pub(crate) fn probe_input(&self) -> &Arc<dyn ExecutionPlan> {
        &self.inputs[1]
    }

    pub(crate) fn loads(&self) -> &Loads {
        &self.loads
    }

    pub(crate) fn table_bytes(&self) -> Option<u64> {
        self.table_bytes.get().copied()
    }

    /// Builds the table for a pipeline of this many workers.
    pub(crate) async fn build_table(&self, workers: usize, context: Arc<TaskContext>) -> Result<Arc<JoinTable>> {
        let threads = self.properties.partitioning.partition_count();
        let plan = Arc::clone(&self.inputs[0]);
        let input = Pipeline { name: "join build", plan, workers: threads, loads: self.loads.clone() };
        let table = JoinTable::build(Arc::clone(&self.spec), input, workers, context).await?;
        self.table_bytes.get_or_init(|| table.memory() as u64);
        Ok(Arc::new(table))
    }
}

impl DisplayAs for SharedJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let spec = &self.spec;
        let on: Vec<_> = spec.build_keys.iter().zip(&spec.probe_keys).map(|(b, p)| format!("({b}, {p})")).collect();
        write!(formatter, "SharedJoinExec: join_type={}, on=[{}]", spec.join_type, on.join(", "))?;
        spec.condition.iter().try_for_each(|condition| write!(formatter, ", filter={}", condition.expr))
    }
}

impl ExecutionPlan for SharedJoinExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.with_inputs([Arc::clone(&inputs[0]), Arc::clone(&inputs[1])])))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.spec.stock.apply_expressions(visit)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        statistics_of(self.spec.stock.as_ref(), args)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // The pipeline starts at this very join, through a twin that shares its meters.
        let (loads, table_bytes) = (self.loads.clone(), Arc::clone(&self.table_bytes));
        let plan = Arc::new(Self { loads: loads.clone(), table_bytes, ..self.with_inputs(self.inputs.clone()) });
        let workers = self.properties.partitioning.partition_count();
        let worker = self.workers.take(partition, Pipeline { name: "join", plan, workers, loads }.start(context));
        let schema = self.schema();
        let batches = worker.map_ok(|worker| {
            try_unfold((worker, schema), |(mut worker, schema)| async move {
                let Some(chunk) = worker.next().await? else { return Ok(None) };
                Ok(Some((worker.meter.time(|| chunk.to_batch(&schema))?, (worker, schema))))
            })
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream())))
    }
}
