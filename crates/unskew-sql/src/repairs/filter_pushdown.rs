//! Pushes physical filters down only where a column's name identifies it.
//!
//! ```sql
//! FROM orders o RIGHT JOIN customers c ON o.customer_id = c.id WHERE o.id IS NULL
//! ```
//!
//! Physical columns have no table name, and DataFusion follows a filter's columns down the plan by name: here it
//! would test `c.id`. The logical optimiser has moved static filters already, so little is lost.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub fn restrict(rules: &mut [Rule]) {
    let phases = [FilterPushdown::new(), FilterPushdown::new_post_optimization()];
    for rule in rules.iter_mut().filter(|rule| phases.iter().any(|phase| phase.name() == rule.name())) {
        *rule = Arc::new(WhereNamesAreClear(Arc::clone(rule)));
    }
}

#[derive(Debug)]
struct WhereNamesAreClear(Rule);

impl PhysicalOptimizerRule for WhereNamesAreClear {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_down(|node| {
            if node.exists(|below| Ok(confuses_names(below.as_ref())))? {
                return Ok(Transformed::no(node));
            }
            Ok(Transformed::new(self.0.optimize(node, config)?, true, TreeNodeRecursion::Jump))
        })
        .data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn confuses_names(node: &dyn ExecutionPlan) -> bool {
    let schema = node.schema();
    let names: HashSet<_> = schema.fields().iter().map(|field| field.name()).collect();
    // A semi join hands a filter on one side's key to the column of that name on the other, whether it is a key or not.
    let mixes_inputs = match node.downcast_ref::<HashJoinExec>() {
        Some(join) => matches!(join.join_type(), JoinType::LeftSemi | JoinType::RightSemi),
        None => node.children().len() > 1,
    };
    mixes_inputs || names.len() < schema.fields().len()
}
