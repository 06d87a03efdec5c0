//! The range of a join's build keys, carried down to the scan so that it can skip row groups and folders.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;

/// Rows whose value in an integer-like column lies outside the range, or is NULL, will be dropped by a join above.
#[derive(Clone)]
pub struct KeyRange {
    pub column: usize,
    pub values: RangeInclusive<i64>,
}

/// The ranges that still hold one node further down. `source` names the input column that an output column copies.
pub fn pass_down(ranges: Vec<KeyRange>, source: impl Fn(usize) -> Option<usize>) -> Vec<KeyRange> {
    ranges.into_iter().filter_map(|range| Some(KeyRange { column: source(range.column)?, ..range })).collect()
}

pub fn bare_column(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}
