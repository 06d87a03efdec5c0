//! Marks the parts of a finished plan whose shuffles may be split and merged.
//!
//! The mark goes on the highest operator that depends on a shuffle's partitioning, so nothing above it does. In
//!
//! ```sql
//! SELECT t.account_id, count(*) FROM transactions t JOIN accounts a USING (account_id) GROUP BY t.account_id
//! ```
//!
//! that is the aggregate, which needs each account in one task, and the join cannot be split. A forced split first
//! gives such an aggregate a shuffle of its own, for its partial results.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, replace_children_if_necessary};
use unskew_core::Strategy;

use super::group::{broadcast_inputs, needs_partitioning};
use super::{AdaptiveExec, Group, Plan, Settings};
use crate::Options;

/// Whether the plan splits and merges the partitions that it stores.
pub(crate) fn adapts(options: &Options) -> bool {
    options.partitions.is_some() && matches!(options.strategy, Strategy::Auto | Strategy::Split)
}

/// Runs last: later rules would not know that a marked operator must keep its shuffles.
#[derive(Debug)]
pub(crate) struct AdaptShuffles(Settings);

impl AdaptShuffles {
    /// `None` if the options ask for a plan that stores no shuffle.
    pub(crate) fn new(options: &Options) -> Option<Self> {
        let is_forced = options.strategy == Strategy::Split;
        let limits = adapts(options).then_some(options.split);
        // Streaming spares the disk, but all tasks must then run at once, each with its own hash table.
        let streams = options.strategy == Strategy::Off && options.memory_limit.is_none();
        let settings = Settings { limits, is_forced, target_rows: options.target_rows };
        (options.partitions.is_some() && !streams).then_some(Self(settings))
    }

    /// `is_relied_on` says that an operator above depends on how `node` is partitioned.
    fn mark(&self, node: &Plan, is_relied_on: bool) -> Result<Plan> {
        if node.is::<RecursiveQueryExec>() {
            return Ok(Arc::clone(node));
        }
        let needs_partitioning = needs_partitioning(node.as_ref());
        let is_relied_on = is_relied_on && !node.is::<RepartitionExec>();
        let inputs = node.children().into_iter().enumerate().map(|(index, input)| {
            self.mark(input, (is_relied_on || needs_partitioning) && index >= broadcast_inputs(node))
        });
        let node = replace_children_if_necessary(Arc::clone(node), inputs.collect::<Result<_>>()?)?;
        let is_top = needs_partitioning && !is_relied_on && Group::below(&node).is_some();
        Ok(if is_top { Arc::new(AdaptiveExec::new(node, self.0)) } else { node })
    }
}

impl PhysicalOptimizerRule for AdaptShuffles {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let plan = if self.0.is_forced { plan.transform_up(shuffle_partial_results)?.data } else { plan };
        self.mark(&plan, false)
    }

    fn name(&self) -> &str {
        "AdaptShuffles"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Frees a join from the aggregate above it. The aggregate's own rows stay in the partitions that they were in.
fn shuffle_partial_results(node: Plan) -> Result<Transformed<Plan>> {
    let Some(aggregate) = node.downcast_ref::<AggregateExec>() else { return Ok(Transformed::no(node)) };
    let Partitioning::Hash(keys, _) = node.output_partitioning() else { return Ok(Transformed::no(node)) };
    let holds_back_a_join = *aggregate.mode() == AggregateMode::SinglePartitioned
        && Group::below(aggregate.input()).is_some_and(|group| group.shuffles.len() > 1 && group.may_split());
    let is_plain = node.output_ordering().is_none() && aggregate.limit_options().is_none();
    if !(holds_back_a_join && is_plain && keys.iter().all(|key| key.is::<Column>())) {
        return Ok(Transformed::no(node));
    }
    let phase = |mode, groups, input| {
        let (totals, filters) = (aggregate.aggr_expr().to_vec(), aggregate.filter_expr().to_vec());
        AggregateExec::try_new(mode, groups, totals, filters, input, aggregate.input_schema()).map(Arc::new)
    };
    let partial = phase(AggregateMode::Partial, aggregate.group_expr().clone(), Arc::clone(aggregate.input()))?;
    let shuffle = Arc::new(RepartitionExec::try_new(partial, node.output_partitioning().clone())?);
    Ok(Transformed::yes(phase(AggregateMode::FinalPartitioned, aggregate.group_expr().as_final(), shuffle)?))
}
