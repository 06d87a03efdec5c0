//! Physical rules that make DataFusion place rows as the planner decided.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::{ConfigOnlyContext, PhysicalOptimizerContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use datafusion::prelude::SessionConfig;
use unskew_core::decide::Side;

use super::join_mark::JoinMark;
use super::lineage::is_preserved;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;
type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn add_placement_rules(rules: &mut Vec<Rule>, is_partitioned: bool) {
    match rules.iter().position(|rule| rule.name() == JoinSelection::new().name()) {
        Some(index) => rules[index] = Arc::new(FollowJoinMarks { selection: Some(Arc::clone(&rules[index])) }),
        None => rules.insert(0, Arc::new(FollowJoinMarks { selection: None })),
    }
    if is_partitioned {
        for rule in rules.iter_mut().filter(|rule| rule.name() == EnsureRequirements::new().name()) {
            *rule = Arc::new(ShareNothing { requirements: Arc::clone(rule) });
        }
    }
}

/// A join that holds all of its left input in one table, which every task reads.
pub(crate) struct CopiedSide {
    join_type: JoinType,
}

impl CopiedSide {
    pub(crate) fn of(plan: &dyn ExecutionPlan) -> Option<Self> {
        let join_type = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            (*join.partition_mode() == PartitionMode::CollectLeft).then_some(*join.join_type())
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            Some(*join.join_type())
        } else {
            plan.is::<CrossJoinExec>().then_some(JoinType::Inner)
        };
        join_type.map(|join_type| Self { join_type })
    }

    /// Whether tasks would have to tell each other which of its rows they matched.
    pub(crate) fn needs_shared_memory(&self) -> bool {
        is_preserved(self.join_type, Side::Left)
    }
}

/// Puts each marked side on the left, where DataFusion builds, and then runs DataFusion's own join selection.
#[derive(Debug)]
struct FollowJoinMarks {
    selection: Option<Rule>,
}

impl PhysicalOptimizerRule for FollowJoinMarks {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.optimize_with_context(plan, &ConfigOnlyContext::new(config))
    }

    fn optimize_with_context(&self, plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
        let mut all_marked = true;
        let plan = plan.transform_up(|node| {
            let followed = follow_mark(node)?;
            all_marked &= followed.transformed || !is_join(followed.data.as_ref());
            Ok(followed)
        })?;
        let Some(selection) = &self.selection else { return Ok(plan.data) };
        if !(plan.transformed && all_marked) {
            return selection.optimize_with_context(plan.data, context);
        }
        let mut config = context.config_options().clone();
        config.optimizer.join_reordering = false;
        selection.optimize(plan.data, &config)
    }

    fn name(&self) -> &str {
        self.selection.as_ref().map_or("FollowJoinMarks", |selection| selection.name())
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_join(plan: &dyn ExecutionPlan) -> bool {
    plan.is::<HashJoinExec>() || CopiedSide::of(plan).is_some()
}

fn follow_mark(node: Plan) -> Result<Transformed<Plan>> {
    let [left, right] = node.children()[..] else { return Ok(Transformed::no(node)) };
    let (mark, side, inputs) = match (JoinMark::take_from(left)?, JoinMark::take_from(right)?) {
        (Some((mark, left)), _) => (mark, Side::Left, vec![left, Arc::clone(right)]),
        (_, Some((mark, right))) => (mark, Side::Right, vec![Arc::clone(left), right]),
        (None, None) => return Ok(Transformed::no(node)),
    };
    let node = replace_children_if_necessary(node, inputs)?;
    let swap = side == Side::Right;
    let placed = if let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        let mode = match mark {
            JoinMark::Build => *join.partition_mode(),
            JoinMark::Broadcast => PartitionMode::CollectLeft,
            JoinMark::Shuffle => PartitionMode::Partitioned,
        };
        if swap { join.swap_inputs(mode)? } else { join.builder().with_partition_mode(mode).build_exec()? }
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>().filter(|_| swap) {
        join.swap_inputs()?
    } else if let Some(join) = node.downcast_ref::<CrossJoinExec>().filter(|_| swap) {
        join.swap_inputs()?
    } else {
        node
    };
    Ok(Transformed::yes(placed))
}

/// Adds shuffles as a cluster would need them.
#[derive(Debug)]
struct ShareNothing {
    requirements: Rule,
}

impl PhysicalOptimizerRule for ShareNothing {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        // DataFusion leaves an input of one batch in one task, but the user has asked for this many at any size.
        let config = SessionConfig::from(config.clone()).with_batch_size(1);
        let plan = self.requirements.optimize(plan, config.options())?;
        Ok(plan.transform_up(run_alone)?.data)
    }

    fn name(&self) -> &str {
        self.requirements.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Gives a join that needs shared memory a single task. Such a join promises no partitioning, so nothing above minds.
fn run_alone(node: Plan) -> Result<Transformed<Plan>> {
    let shares_memory = CopiedSide::of(node.as_ref()).is_some_and(|side| side.needs_shared_memory());
    match node.children()[..] {
        [left, right] if shares_memory && right.output_partitioning().partition_count() > 1 => {
            let inputs = vec![Arc::clone(left), Arc::new(CoalescePartitionsExec::new(Arc::clone(right))) as Plan];
            replace_children_if_necessary(node, inputs).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    }
}
