//! A hash aggregation that takes its rows straight from a pipeline.

mod exact;
mod phases;
mod spec;
mod spill;
mod totals;

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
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
use phases::{Merge, Shared, total_rows};
use spec::AggregateSpec;
use spill::{Spill, merge_spills};

/// Aggregates like the pair of `AggregateExec`s that it replaces.
///
/// Nothing comes out until the input has ended, and then in no order. Groups are reserved from the memory pool; if
/// they do not fit, they go to disk, and the stock operator merges them from there.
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
    Merge { merge: Box<Merge>, shared: Arc<Shared>, meter: Meter },
    Spilled(SendableRecordBatchStream),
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
            let reservation = MemoryConsumer::new("SharedAggregateExec").register(context.memory_pool());
            let shared = Arc::new(Shared { spec: Arc::clone(&spec), layout: OnceLock::new(), reservation });
            let pipeline = Pipeline { name: "aggregate", plan: input, workers, loads: loads.clone() };
            let total = |worker| total_rows(worker, Arc::clone(&shared), Spill::new(&spec, &context));
            let (partials, mut spills): (Vec<_>, Vec<_>) =
                pipeline.run(Arc::clone(&context), total).await?.into_iter().unzip();
            let partials: Vec<_> = partials.into_iter().flatten().collect();
            if let Some(spill) = spills.iter_mut().find(|spill| spill.is_used()) {
                partials.into_iter().try_for_each(|partial| spill.write(&partial))?;
                shared.reservation.free();
                let merged = Share::Spilled(merge_spills(&spec, spills, context)?);
                return Ok(std::iter::once(merged).chain((1..partitions).map(|_| Share::Nothing)).collect());
            }
            let partials = Arc::new(partials);
            let share = |(partition, meter)| Share::Merge {
                merge: Box::new(Merge::new(Arc::clone(&spec), Arc::clone(&partials), partition, partitions)),
                shared: Arc::clone(&shared),
                meter,
            };
            Ok(loads.add("aggregate merge", false, partitions).into_iter().enumerate().map(share).collect())
        }
    }
}

impl Share {
    fn into_stream(self) -> BoxStream<'static, Result<RecordBatch>> {
        match self {
            Self::Merge { mut merge, shared, meter } => {
                meter.record(WorkerLoad { input_rows: merge.incoming() as u64, ..WorkerLoad::default() });
                let batches = std::iter::from_fn(move || {
                    let _reserved_until_the_last_batch = &shared;
                    let batch = meter.time(|| merge.next_batch()).transpose()?;
                    let output_rows = batch.as_ref().map_or(0, RecordBatch::num_rows) as u64;
                    meter.record(WorkerLoad { output_rows, ..WorkerLoad::default() });
                    Some(batch)
                });
                futures::stream::iter(batches).boxed()
            }
            Self::Spilled(stream) => stream.boxed(),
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
