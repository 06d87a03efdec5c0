//! Swaps stock hash joins and aggregates for ours.
//!
//! ```text
//! AggregateExec: FinalPartitioned            SharedAggregateExec
//!   AggregateExec: Partial             ──►     SharedJoinExec
//!     HashJoinExec: Partitioned
//! ```
//!
//! The rule runs after DataFusion has chosen each join's build side, and before it adds the repartitions that our
//! operators do not need.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::{SharedAggregateExec, SharedJoinExec};

/// Inserts the rule at its place in a session's list. A list without DataFusion's `EnsureRequirements` is left as
/// it is, since nothing would then give the operators above ours the partitioning and order that they need.
pub fn add_operators(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
    let place_of = |name: &str| rules.iter().position(|rule| rule.name() == name);
    if let (None, Some(place)) = (place_of(UseSharedOperators.name()), place_of(EnsureRequirements::new().name())) {
        rules.insert(place, Arc::new(UseSharedOperators));
    }
}

#[derive(Debug)]
struct UseSharedOperators;

impl PhysicalOptimizerRule for UseSharedOperators {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let threads = config.execution.target_partitions.max(1);
        plan.transform_down(narrow_join)?
            .data
            .transform_up(|node| {
                if node.boundedness().is_unbounded() {
                    return Ok(Transformed::no(node));
                }
                Ok(if let Some(join) = SharedJoinExec::replacing(&node, threads) {
                    Transformed::yes(Arc::new(join) as _)
                } else if let Some(aggregate) = SharedAggregateExec::replacing(&node, threads) {
                    Transformed::yes(Arc::new(aggregate) as _)
                } else {
                    Transformed::no(node)
                })
            })
            .data()
    }

    fn name(&self) -> &str {
        "use_shared_operators"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Tells a join which of its columns are used. DataFusion does so only later, when the join is ours already.
fn narrow_join(node: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let mut below = &node;
    while let Some(projection) = below.downcast_ref::<ProjectionExec>() {
        below = projection.input();
    }
    if !below.is::<HashJoinExec>() {
        return Ok(Transformed::no(node));
    }
    // Swapping a join's sides adds a projection. The first pass merges the two, and the second embeds the result.
    remove_unnecessary_projections(node)?.transform_data(remove_unnecessary_projections)
}
