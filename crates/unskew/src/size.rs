//! Sizes as limits and reports speak of them: rows, and decoded bytes whatever the layout in memory.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Statistics;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};

/// What a string costs beyond its text.
pub(crate) const LENGTH_BYTES: usize = 4;

/// `None` where values differ in size.
pub(crate) fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Null => Some(0),
        DataType::Boolean => Some(1),
        other => other.primitive_width(),
    }
}

pub(crate) fn batch_bytes(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(|column| array_bytes(column) as u64).sum()
}

fn array_bytes(array: &dyn Array) -> usize {
    let view_bytes = |views: &[u128]| views.iter().map(|view| *view as u32 as usize + LENGTH_BYTES).sum();
    match (fixed_width(array.data_type()), array.data_type()) {
        (Some(width), _) => width * array.len(),
        (None, DataType::Utf8View) => view_bytes(array.as_string_view().views()),
        (None, DataType::BinaryView) => view_bytes(array.as_binary_view().views()),
        (None, DataType::Dictionary(..)) => {
            let values = array.as_any_dictionary().values();
            array_bytes(values) * array.len() / values.len().max(1)
        }
        (None, _) => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

pub(crate) fn scans(plan: &Arc<dyn ExecutionPlan>) -> Vec<&Arc<dyn ExecutionPlan>> {
    match plan.children() {
        children if children.is_empty() => vec![plan],
        children => children.into_iter().flat_map(scans).collect(),
    }
}

pub(crate) fn statistics(plan: &dyn ExecutionPlan) -> Option<Arc<Statistics>> {
    StatisticsContext::new().compute(plan, &StatisticsArgs::new()).ok()
}

pub(crate) fn estimated_rows(plan: &dyn ExecutionPlan) -> Option<u64> {
    statistics(plan)?.num_rows.get_value().map(|rows| *rows as u64)
}
