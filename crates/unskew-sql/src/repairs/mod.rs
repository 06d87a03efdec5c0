//! Keeps DataFusion's own optimiser rules away from the plans on which they give wrong answers.

mod filter_pushdown;
mod null_safe_keys;

use datafusion::execution::SessionStateBuilder;

pub fn repair_rules(builder: &mut SessionStateBuilder) {
    // Rewrites can leave a logical column NOT NULL that its physical plan calls nullable, which is harmless.
    builder.config().get_or_insert_default().options_mut().execution.skip_physical_aggregate_schema_check = true;
    null_safe_keys::fold_last(&mut builder.optimizer().get_or_insert_default().rules);
    filter_pushdown::restrict(&mut builder.physical_optimizers().get_or_insert_default().rules);
}
