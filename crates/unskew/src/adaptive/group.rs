//! The shuffles whose partitions one stage lines up, and which of them may be split.
//!
//! A piece of one shuffle needs a copy of all the others. In `a LEFT JOIN b`, pieces of `a` are right. Pieces of `b`
//! are not: each task would emit the rows of its copy of `a` that *its* piece did not match. So a full outer join
//! splits neither side.

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::InterleaveExec;
use datafusion::physical_plan::{
    Distribution, ExecutionPlan, ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};
use unskew_core::decide::Side;

use super::Plan;
use crate::plan::{CopiedSide, is_preserved};

pub(crate) struct Shuffle {
    /// The `RepartitionExec`.
    pub(crate) exchange: Plan,
    pub(crate) keys: Vec<Arc<dyn PhysicalExpr>>,
    pub(crate) may_split: bool,
}

/// Operators that read shuffles of one partitioning, with no other shuffle between them.
pub(crate) struct Group {
    /// From left to right.
    pub(crate) shuffles: Vec<Shuffle>,
    /// Whether two tasks that run the operators on the same rows get the same rows.
    is_repeatable: bool,
}

impl Group {
    /// `None` if rows reach `top` in a way that routes cannot follow, such as a table that is stored partitioned.
    pub(crate) fn below(top: &Plan) -> Option<Self> {
        if let Some(exchange) = top.downcast_ref::<RepartitionExec>() {
            let Partitioning::Hash(keys, _) = exchange.partitioning() else { return None };
            let shuffle = Shuffle { exchange: Arc::clone(top), keys: keys.clone(), may_split: true };
            // Rows without columns, shuffled by a constant, have no size to split by.
            let can_store = !top.boundedness().is_unbounded() && !top.schema().fields().is_empty();
            return can_store.then(|| Self { shuffles: vec![shuffle], is_repeatable: true });
        }
        let tasks = top.output_partitioning().partition_count();
        let below =
            |input: &Plan| Self::below(input).filter(|_| input.output_partitioning().partition_count() == tasks);
        let mut inputs = streamed_inputs(top).into_iter().map(below).collect::<Option<Vec<_>>>()?;
        let may_split = match (&inputs[..], top.downcast_ref::<HashJoinExec>()) {
            ([_], _) => vec![!needs_partitioning(top.as_ref())],
            ([left, right], Some(join)) => {
                let may_copy =
                    |side: Side| side.pick(left, right).is_repeatable && !is_preserved(*join.join_type(), side);
                Side::BOTH.map(|side| may_copy(side.other())).to_vec()
            }
            _ if top.is::<InterleaveExec>() => vec![false; inputs.len()],
            _ => return None,
        };
        for (input, may_split) in inputs.iter_mut().zip(may_split) {
            input.shuffles.iter_mut().for_each(|shuffle| shuffle.may_split &= may_split);
        }
        Some(Self {
            is_repeatable: is_repeatable(top.as_ref()) && inputs.iter().all(|input| input.is_repeatable),
            shuffles: inputs.into_iter().flat_map(|input| input.shuffles).collect(),
        })
    }

    pub(crate) fn may_split(&self) -> bool {
        self.shuffles.iter().any(|shuffle| shuffle.may_split)
    }
}

/// Puts `readers` in the places of the shuffles that [`Group::below`] finds.
pub(super) fn replace_shuffles(top: &Plan, readers: &mut dyn Iterator<Item = Plan>) -> Result<Plan> {
    if top.is::<RepartitionExec>() {
        return readers.next().ok_or_else(|| internal_datafusion_err!("a shuffle was not stored"));
    }
    let mut inputs: Vec<_> = top.children().into_iter().cloned().collect();
    for input in inputs.iter_mut().skip(broadcast_inputs(top)) {
        *input = replace_shuffles(input, readers)?;
    }
    replace_children_if_necessary(Arc::clone(top), inputs)
}

/// Whether the answer depends on equal keys being in one partition of the inputs.
pub(super) fn needs_partitioning(node: &dyn ExecutionPlan) -> bool {
    let is_by_key = |needed: &Distribution| {
        !matches!(needed, Distribution::UnspecifiedDistribution | Distribution::SinglePartition)
    };
    node.is::<InterleaveExec>() || node.input_distribution_requirements().into_per_child().iter().any(is_by_key)
}

/// How many of the first inputs every task sees whole.
pub(super) fn broadcast_inputs(node: &Plan) -> usize {
    usize::from(CopiedSide::of(node.as_ref()).is_some())
}

fn streamed_inputs(node: &Plan) -> Vec<&Plan> {
    node.children().split_off(broadcast_inputs(node))
}

/// A limit, or a window over ties, may choose other rows the second time.
fn is_repeatable(node: &dyn ExecutionPlan) -> bool {
    let stop_at_volatile = &mut |expr: &Arc<dyn PhysicalExpr>| {
        Ok(if is_volatile(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    let is_stable = matches!(node.apply_expressions(stop_at_volatile), Ok(TreeNodeRecursion::Continue));
    let sees_whole_groups = match node.downcast_ref::<AggregateExec>() {
        Some(aggregate) => aggregate.limit_options().is_none(),
        None => !needs_partitioning(node) || node.children().len() > 1,
    };
    is_stable && sees_whole_groups && node.fetch().is_none()
}
