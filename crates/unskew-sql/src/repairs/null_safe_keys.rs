//! Keeps `<=>` out of a join's keys until the other rules have run.
//!
//! ```sql
//! FROM a JOIN b ON a.k = b.k JOIN c ON a.id <=> c.id
//! ```
//!
//! A DataFusion join has one rule for NULLs in all of its keys. Rules that move keys between joins, or add the
//! equalities of a WHERE to them, ignore that: here NULL would match NULL in `k` too.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// Each pass of the optimiser then starts without such keys, and ends by finding them again.
pub fn fold_last(rules: &mut Vec<Arc<dyn OptimizerRule + Send + Sync>>) {
    let find_keys = Arc::new(ExtractEquijoinPredicate::new());
    if let Some(place) = rules.iter().position(|rule| rule.name() == find_keys.name()) {
        rules.insert(place + 1, Arc::new(UnfoldNullSafeKeys));
    }
    rules.insert(0, Arc::new(UnfoldNullSafeKeys));
    rules.push(find_keys);
}

#[derive(Debug)]
struct UnfoldNullSafeKeys;

impl OptimizerRule for UnfoldNullSafeKeys {
    fn name(&self) -> &str {
        "unfold_null_safe_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Join(mut join) if join.null_equality == NullEquality::NullEqualsNull => {
                let keys = join.on.drain(..).map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
                join.filter = conjunction(keys.chain(join.filter.take()));
                join.null_equality = NullEquality::NullEqualsNothing;
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}
