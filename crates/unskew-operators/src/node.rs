//! What our two operators have in common as plan nodes.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::execution_plan::{EmissionType, SchedulingType};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties, Statistics};
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};

/// The properties of an operator that stands in for `stock`: the same columns, in no order.
pub fn unordered_properties(
    stock: &dyn ExecutionPlan,
    partitions: usize,
    emission: EmissionType,
) -> Arc<PlanProperties> {
    let columns = EquivalenceProperties::new(stock.schema());
    let properties =
        PlanProperties::new(columns, Partitioning::UnknownPartitioning(partitions), emission, stock.boundedness());
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// The estimates for the stock node hold for its stand-in, but not partition by partition.
pub fn statistics_of(stock: &dyn ExecutionPlan, args: &StatisticsArgs) -> Result<Arc<Statistics>> {
    match args.partition() {
        None => StatisticsContext::new().compute(stock, args),
        Some(_) => Ok(Arc::new(Statistics::new_unknown(&stock.schema()))),
    }
}
