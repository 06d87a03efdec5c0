//! Keeps DataFusion's own optimiser rules away from the plans on which they give wrong answers.

mod filter_pushdown;
mod null_safe_keys;

use datafusion::execution::SessionStateBuilder;

pub fn repair_rules(builder: &mut SessionStateBuilder) {
    null_safe_keys::fold_last(&mut builder.optimizer().get_or_insert_default().rules);
    filter_pushdown::restrict(&mut builder.physical_optimizers().get_or_insert_default().rules);
}
