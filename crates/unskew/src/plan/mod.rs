//! The planner: from an optimised logical plan to a physical plan with the skew gone.
//!
//! Each fix recognises a shape, gathers [`Evidence`], asks `unskew_core::decide`, and rewrites the logical plan into
//! stock nodes. Every pass leaves a plan that any DataFusion planner can run.

mod balance;
mod estimate;
mod evidence;
mod hints;
mod join_mark;
mod key_counts;
mod lineage;
mod place_joins;
mod placement_rules;
mod pre_aggregate;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::future::BoxFuture;
use unskew_core::Strategy;
use unskew_core::decide::{JoinFix, PreAggregateDeclined, Remedy, Side, Target, default_broadcast_limit};
use unskew_core::report::{Fix, FixKind};

pub(crate) use self::balance::is_isolating;
use self::evidence::Evidence;
pub(crate) use self::hints::QueryHints;
pub(crate) use self::lineage::{bare_names, is_preserved, keys};
pub use self::place_joins::JoinNote;
pub(crate) use self::placement_rules::{CopiedSide, add_placement_rules};
use crate::Options;

/// Whether some row could make a call of a scalar function fail.
pub(crate) type CallCanFail = fn(&Expr) -> bool;

/// What a caller adds to the plan itself.
#[derive(Debug, Default)]
pub(crate) struct Request {
    pub(crate) hints: QueryHints,
    /// Look at every join's keys, also where the decision does not need them.
    pub(crate) explains: bool,
}

/// What the planner has to tell about a plan.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    /// Fixes that the physical plan does not show by itself.
    pub(crate) fixes: Vec<Fix>,
    pub(crate) notices: Vec<String>,
    /// A join comes after the joins that it reads.
    pub(crate) joins: Vec<JoinNote>,
}

impl Notes {
    pub(crate) fn uses(&self, remedy: Remedy) -> bool {
        self.joins.iter().any(|note| note.decision.remedies().contains(&remedy))
    }

    fn notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Planner {
    options: Options,
    /// The session's own planner, if it had one.
    inner: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

impl Planner {
    pub(crate) fn new(options: Options, inner: Option<Arc<dyn QueryPlanner + Send + Sync>>) -> Self {
        Self { options, inner }
    }

    pub(crate) async fn plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn Session,
        call_can_fail: CallCanFail,
        Request { hints, explains }: Request,
    ) -> Result<(Arc<dyn ExecutionPlan>, Notes)> {
        let mut planning = Planning {
            target: self.target(state),
            evidence: Evidence::new(state, self.options.partitions),
            notes: Notes::default(),
            names: 0,
            call_can_fail,
            hints,
            explains,
            pre_aggregations: Vec::new(),
            largest_table: 0,
        };
        if self.options.partitions.is_some() {
            planning.largest_table = planning.evidence.largest_table(plan).await;
        }
        let mut plan = plan.clone();
        for pass in [Pass::PreAggregate, Pass::PlaceJoins] {
            plan = planning.rewrite_up(pass, plan).await?;
        }
        let mut notes = planning.notes;
        let pre_aggregated = notes.fixes.iter().any(|fix| fix.kind == FixKind::PreAggregate);
        if self.options.strategy == Strategy::PreAggregate && !pre_aggregated && notes.notices.is_empty() {
            notes.notice(pre_aggregate::notice(&PreAggregateDeclined::NoAggregateOverJoin));
        }
        let plan = match &self.inner {
            Some(inner) => inner.create_physical_plan(&plan, state).await?,
            None => DefaultPhysicalPlanner::default().create_physical_plan(&plan, state).await?,
        };
        Ok((plan, notes))
    }

    fn target(&self, state: &dyn Session) -> Target {
        let memory = match state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(bytes) => Some(bytes as u64),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        };
        Target {
            strategy: self.options.strategy,
            partitions: self.options.partitions,
            broadcast_limit: self.options.broadcast_limit.unwrap_or_else(|| default_broadcast_limit(memory)),
            target_rows: self.options.target_rows,
        }
    }
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        // Nothing is known of another session's functions.
        Ok(self.plan(plan, state, |_| true, Request::default()).await?.0)
    }
}

#[derive(Clone, Copy)]
enum Pass {
    PreAggregate,
    /// Last, because it fixes each join's inputs in place.
    PlaceJoins,
}

/// The planning of one query.
struct Planning<'a> {
    target: Target,
    evidence: Evidence<'a>,
    notes: Notes,
    /// How many columns the fixes have added, which keeps their names apart.
    names: usize,
    call_can_fail: CallCanFail,
    hints: QueryHints,
    explains: bool,
    /// For a join, known by its keys: a side that was aggregated first, or why none was.
    pre_aggregations: Vec<(Vec<(Expr, Expr)>, PreAggregation)>,
    /// The rows against which load is measured.
    largest_table: u64,
}

type PreAggregation = Result<Side, PreAggregateDeclined>;

fn fresh_name(names: &mut usize) -> String {
    *names += 1;
    format!("__unskew_{names}")
}

impl Planning<'_> {
    /// Applies `pass` to every node, subqueries included, from the leaves up. DataFusion's own walks cannot await.
    fn rewrite_up(&mut self, pass: Pass, plan: LogicalPlan) -> BoxFuture<'_, Result<LogicalPlan>> {
        Box::pin(async move {
            let written = match (pass, &plan) {
                (Pass::PlaceJoins, LogicalPlan::Join(join)) => Some(join.clone()),
                _ => None,
            };
            let earlier_joins = self.notes.joins.len();
            let mut below = Vec::new();
            let mut collect = |input: &LogicalPlan| {
                below.push(input.clone());
                Ok(TreeNodeRecursion::Continue)
            };
            plan.apply_subqueries(&mut collect)?;
            plan.apply_children(&mut collect)?;

            let mut rewritten = Vec::with_capacity(below.len());
            for input in below {
                rewritten.push(self.rewrite_up(pass, input).await?);
            }
            let mut rewritten = rewritten.into_iter();
            let mut replace = |input| Ok(Transformed::yes(rewritten.next().unwrap_or(input)));
            let plan = plan.map_subqueries(&mut replace)?.data.map_children(&mut replace)?.data;

            match (pass, plan, written) {
                (Pass::PreAggregate, LogicalPlan::Aggregate(aggregate), _) => {
                    Ok(Box::pin(self.pre_aggregate(aggregate)).await)
                }
                (_, LogicalPlan::Join(join), Some(written)) => {
                    let mut below = self.notes.joins[earlier_joins..].iter();
                    let follows_shuffle = below.any(|note| !matches!(note.decision.fix, JoinFix::Broadcast(_)));
                    Box::pin(self.place_join(written, join, follows_shuffle)).await
                }
                (_, other, _) => Ok(other),
            }
        })
    }
}
