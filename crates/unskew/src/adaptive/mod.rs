//! Adaptive split: store a stage's shuffles, measure them, and only then decide which task reads which rows.
//!
//! `rule` finds the operators that depend on one hash partitioning and puts an [`AdaptiveExec`] on top of them. The
//! plan below it stays stock, and is still right without it. When it runs, it stores the input of each
//! `RepartitionExec` that `group` finds, asks `unskew_core::split` for routes, and runs a copy of its operators that
//! reads the stored rows.

mod group;
mod read;
mod rule;
mod spill;
mod store;

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, TryStreamExt, stream};
use unskew_core::split::{MeasuredShuffle, MeasuredStage, SplitLimits};

pub(crate) use self::group::Group;
use self::read::StoredReadExec;
pub(crate) use self::rule::{AdaptShuffles, adapts};
use self::store::StoredShuffle;
use crate::size::{estimated_rows, scans};

type Plan = Arc<dyn ExecutionPlan>;
/// The operators as they will run, which all tasks wait for.
type Routed = Shared<BoxFuture<'static, Result<Plan, Arc<DataFusionError>>>>;

#[derive(Clone, Copy, Debug)]
struct Settings {
    /// `None` keeps every partition whole and in its own task.
    limits: Option<SplitLimits>,
    is_forced: bool,
    target_rows: Option<u64>,
}

/// What the measurements led to.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) split_partitions: usize,
    /// For each task, whether merging left it nothing to read.
    pub(crate) is_idle: Vec<bool>,
}

/// Keeps its input's rows, partition count and order within a partition, but not which partition a row is in.
///
/// No task starts before all shuffles are stored, and then none waits for another. Each partition can be read once.
#[derive(Debug)]
pub(crate) struct AdaptiveExec {
    input: Plan,
    settings: Settings,
    properties: Arc<PlanProperties>,
    routed: OnceLock<Routed>,
    outcome: Arc<OnceLock<Outcome>>,
}

impl AdaptiveExec {
    fn new(input: Plan, settings: Settings) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = Arc::new(input.properties().as_ref().clone().with_partitioning(partitioning));
        Self { input, settings, properties, routed: OnceLock::new(), outcome: Arc::default() }
    }

    /// Empty until the shuffles are stored.
    pub(crate) fn outcome(&self) -> Arc<OnceLock<Outcome>> {
        Arc::clone(&self.outcome)
    }
}

/// Stores the shuffles below `top`, and returns the operators that read them by their routes.
async fn route(top: Plan, settings: Settings, outcome: &OnceLock<Outcome>, context: Arc<TaskContext>) -> Result<Plan> {
    let group = Group::below(&top).ok_or_else(|| internal_datafusion_err!("an adaptive stage lost its shuffles"))?;
    let stored = try_join_all(group.shuffles.iter().map(|shuffle| StoredShuffle::write(shuffle, &context))).await?;
    let measured = (group.shuffles.iter().zip(&stored))
        .map(|(shuffle, stored)| MeasuredShuffle { partitions: stored.sizes(), may_split: shuffle.may_split });
    let Settings { limits, is_forced, target_rows } = settings;
    let table_rows = scans(&top).into_iter().filter_map(|scan| estimated_rows(scan.as_ref())).max().unwrap_or(0);
    let stage = MeasuredStage {
        shuffles: measured.collect(),
        limits: limits.unwrap_or_default(),
        is_forced,
        table_rows,
        target_rows,
    };
    let routes = if limits.is_some() { stage.route() } else { stage.plain_routes() };
    outcome.get_or_init(|| Outcome {
        split_partitions: routes.split_partitions,
        is_idle: routes.tasks.iter().map(Vec::is_empty).collect(),
    });

    let mut readers = group.shuffles.iter().zip(&stored).enumerate().map(|(input, (shuffle, stored))| {
        let tasks = routes
            .tasks
            .iter()
            .map(|cells| cells.iter().flat_map(|cell| stored.runs(cell.partition, cell.rows[input].clone())).collect());
        Arc::new(StoredReadExec::new(Arc::clone(shuffle.exchange.properties()), tasks.collect())) as Plan
    });
    group::replace_shuffles(&top, &mut readers)
}

impl DisplayAs for AdaptiveExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Settings { limits: Some(limits), is_forced, .. } = self.settings else {
            return write!(f, "{}: stores only", self.name());
        };
        let (factor, floor, advisory) = (limits.factor, limits.floor(is_forced), limits.advisory_bytes);
        write!(f, "{}: factor={factor}, floor_bytes={floor}, advisory_bytes={advisory}", self.name())
    }
}

impl ExecutionPlan for AdaptiveExec {
    fn name(&self) -> &str {
        "AdaptiveExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.settings)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let metrics = ExecutionPlanMetricsSet::new();
        MetricBuilder::new(&metrics).global_counter("split_partitions").add(self.outcome.get()?.split_partitions);
        Some(metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let start = || {
            let (top, settings, outcome) = (Arc::clone(&self.input), self.settings, self.outcome());
            let context = Arc::clone(&context);
            async move { route(top, settings, &outcome, context).await.map_err(Arc::new) }.boxed().shared()
        };
        let routed = self.routed.get_or_init(start).clone();
        let batches = async move { routed.await.map_err(DataFusionError::Shared)?.execute(partition, context) };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batches).try_flatten())))
    }
}
