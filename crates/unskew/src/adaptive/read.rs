//! The operator that gives each task its rows of a stored shuffle.

use std::sync::Arc;
use std::{fmt, iter};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::stream;
use parking_lot::Mutex;

use super::Plan;
use super::store::{Run, compact};

/// Stands in for a `RepartitionExec`. A task takes its runs with it, so a block is freed once all its readers are done.
#[derive(Debug)]
pub(super) struct StoredReadExec {
    properties: Arc<PlanProperties>,
    tasks: Vec<Mutex<Option<Vec<Run>>>>,
}

impl StoredReadExec {
    pub(super) fn new(properties: Arc<PlanProperties>, tasks: Vec<Vec<Run>>) -> Self {
        Self { properties, tasks: tasks.into_iter().map(|runs| Mutex::new(Some(runs))).collect() }
    }
}

impl DisplayAs for StoredReadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StoredReadExec {
    fn name(&self) -> &str {
        "StoredReadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let runs = self.tasks[partition].lock().take();
        let runs = runs.ok_or_else(|| exec_datafusion_err!("a plan with shuffles runs only once; plan it again"))?;
        // The operators above may rely on an order that the shuffle promised, and merged partitions are not in it.
        if let Some(order) = self.properties.output_ordering() {
            let unordered = EquivalenceProperties::new(self.schema());
            let unordered = self.properties.as_ref().clone().with_eq_properties(unordered);
            let one_task =
                Self::new(Arc::new(unordered.with_partitioning(Partitioning::UnknownPartitioning(1))), vec![runs]);
            return SortExec::new(order.clone(), Arc::new(one_task)).execute(0, context);
        }
        let (schema, batch_rows) = (self.schema(), context.session_config().batch_size());
        let mut runs = runs.into_iter().peekable();
        let batches = iter::from_fn(move || {
            let first = runs.next()?;
            let mut rows = first.len();
            let more = iter::from_fn(|| {
                runs.next_if(|run| {
                    rows += run.len();
                    rows <= batch_rows
                })
            });
            Some(gather(&schema, iter::once(first).chain(more)))
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::iter(batches)))))
    }
}

/// A batch with buffers of its own. A join or a sort reserves all of every buffer that its batches point into.
fn gather(schema: &SchemaRef, runs: impl Iterator<Item = Run>) -> Result<RecordBatch> {
    let mut slices = runs.map(|run| run.read()).collect::<Result<Vec<_>>>()?;
    if let [only] = &slices[..] {
        // Concatenating a single slice would not copy it.
        slices.push(only.slice(0, 0));
    }
    compact(&concat_batches(schema, &slices)?)
}
