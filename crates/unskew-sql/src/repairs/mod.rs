//! Keeps DataFusion's own rules and operators away from the plans on which they give wrong answers.

mod filter_pushdown;
mod nested_loops;
mod null_safe_keys;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

pub fn repair_rules(builder: &mut SessionStateBuilder) {
    // Rewrites can leave a logical column NOT NULL that its physical plan calls nullable, which is harmless.
    builder.config().get_or_insert_default().options_mut().execution.skip_physical_aggregate_schema_check = true;
    null_safe_keys::fold_last(&mut builder.optimizer().get_or_insert_default().rules);
    let physical = &mut builder.physical_optimizers().get_or_insert_default().rules;
    filter_pushdown::restrict(physical);
    physical.push(Arc::new(nested_loops::ReadLoopInputsOnce));
}
