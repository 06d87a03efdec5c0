//! A hash aggregation that takes its rows straight from a pipeline.

mod exact;
mod phases;
mod spec;
mod totals;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, Statistics, StatisticsArgs,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt};

use crate::handout::Handout;
use crate::load::{Loads, Meter, WorkerLoad};
use crate::node::{statistics_of, unordered_properties};
use crate::pipeline::Pipeline;
use phases::{Merge, OUT_OF_MEMORY, total_rows};
use spec::AggregateSpec;

/// Aggregates like the pair of `AggregateExec`s that it replaces.
///
/// Nothing comes out until the input has ended, and then in no order. Groups are reserved from the memory pool; if
/// they do not fit, the input is read again by the stock operator, which spills.
#[derive(Debug)]
pub struct SharedAggregateExec {
    spec: Arc<AggregateSpec>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    shares: Handout<Share>,
    threads: usize,
    loads: Loads,
}

/// What is left to do for one output partition once the input has been read.
enum Share {
    Merge { merge: Box<Merge>, reservation: Arc<MemoryReservation>, meter: Meter },
    Spill(SendableRecordBatchStream),
    Nothing,
}

impl SharedAggregateExec {
    /// `None` unless `stock` is the final half of an aggregation that this operator covers.
    pub(crate) fn replacing(stock: &Arc<dyn ExecutionPlan>, threads: usize) -> Option<Self> {
        let spec = Arc::new(AggregateSpec::of(stock)?);
        let partitions = if spec.keys.is_empty() { 1 } else { threads };
        let properties = unordered_properties(stock.as_ref(), partitions, EmissionType::Final);
        let input = Arc::clone(stock.children()[0].children()[0]);
        Some(Self { spec, input, properties, shares: Handout::default(), threads, loads: Loads::default() })
    }

    pub(crate) fn loads(&self) -> &Loads {
        &self.loads
    }

    fn read_input(&self, context: Arc<TaskContext>) -> impl Future<Output = Result<Vec<Share>>> + use<> {
        let (spec, input, loads) = (Arc::clone(&self.spec), Arc::clone(&self.input), self.loads.clone());
        let (workers, partitions) = (self.threads, self.properties.partitioning.partition_count());
        async move {
            let reservation = Arc::new(MemoryConsumer::new("SharedAggregateExec").register(context.memory_pool()));
            let pipeline = Pipeline { name: "aggregate", plan: Arc::clone(&input), workers, loads: loads.clone() };
            let layout = Arc::default();
            let total = |worker| total_rows(worker, Arc::clone(&spec), Arc::clone(&layout), Arc::clone(&reservation));
            match pipeline.run(Arc::clone(&context), total).await {
                Ok(partials) => {
                    let partials = Arc::new(partials.into_iter().flatten().collect());
                    let share = |(partition, meter)| Share::Merge {
                        merge: Box::new(Merge::new(Arc::clone(&spec), Arc::clone(&partials), partition, partitions)),
                        reservation: Arc::clone(&reservation),
                        meter,
                    };
                    Ok(loads.add("aggregate merge", false, partitions).into_iter().enumerate().map(share).collect())
                }
                Err(DataFusionError::Context(what, _)) if what == OUT_OF_MEMORY => {
                    let unused = input.transform_up(|node| node.reset_state().map(Transformed::yes))?.data;
                    let spill = Share::Spill(spec.spilling(unused)?.execute(0, context)?);
                    Ok(std::iter::once(spill).chain((1..partitions).map(|_| Share::Nothing)).collect())
                }
                Err(error) => Err(error),
            }
        }
    }
}

impl Share {
    fn into_stream(self) -> BoxStream<'static, Result<RecordBatch>> {
        match self {
            Self::Merge { mut merge, reservation, meter } => {
                meter.record(WorkerLoad { input_rows: merge.incoming() as u64, ..WorkerLoad::default() });
                let batches = std::iter::from_fn(move || {
                    let _held_until_the_last_batch = &reservation;
                    let batch = meter.time(|| merge.next_batch()).transpose()?;
                    let output_rows = batch.as_ref().map_or(0, RecordBatch::num_rows) as u64;
                    meter.record(WorkerLoad { output_rows, ..WorkerLoad::default() });
                    Some(batch)
                });
                futures::stream::iter(batches).boxed()
            }
            Self::Spill(stream) => stream.boxed(),
            Self::Nothing => futures::stream::empty().boxed(),
        }
    }
}

impl DisplayAs for SharedAggregateExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let keys: Vec<_> = self.spec.keys.iter().map(ToString::to_string).collect();
        let functions: Vec<_> = self.spec.functions.iter().map(|function| function.stock.name()).collect();
        write!(formatter, "SharedAggregateExec: gby=[{}], aggr=[{}]", keys.join(", "), functions.join(", "))
    }
}

impl ExecutionPlan for SharedAggregateExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            spec: Arc::clone(&self.spec),
            input: Arc::clone(&inputs[0]),
            properties: Arc::clone(&self.properties),
            shares: Handout::default(),
            threads: self.threads,
            loads: Loads::default(),
        }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.spec.stock.children()[0].apply_expressions(visit)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        statistics_of(self.spec.stock.as_ref(), args)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.shares.take(partition, self.read_input(context)).map_ok(Share::into_stream);
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream()))))
    }
}
