//! Physical operators in the words of a report.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use crate::plan::CopiedSide;

type Plan = Arc<dyn ExecutionPlan>;

/// `None` for operators that are not worth a mention.
pub(super) fn operator_name(node: &dyn ExecutionPlan) -> Option<&'static str> {
    if node.children().is_empty() {
        Some("scan")
    } else if node.is::<HashJoinExec>() || node.is::<SortMergeJoinExec>() || CopiedSide::of(node).is_some() {
        Some("join")
    } else if node.is::<AggregateExec>() {
        Some("aggregate")
    } else if node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>() {
        Some("window")
    } else {
        node.is::<SortExec>().then_some("sort")
    }
}

/// The operator that needs a shuffle which `node` reads. A sort only prepares for the one above it.
pub(super) fn shuffle_reader(node: &dyn ExecutionPlan, above: &'static str) -> &'static str {
    operator_name(node).filter(|name| *name != "sort").unwrap_or(above)
}

pub(super) fn scans(plan: &Plan) -> Vec<&Plan> {
    match plan.children() {
        children if children.is_empty() => vec![plan],
        children => children.into_iter().flat_map(scans).collect(),
    }
}

/// The keys by which `node` shuffles its input, if it does.
pub(super) fn shuffle_keys(node: &dyn ExecutionPlan) -> Option<&[Arc<dyn PhysicalExpr>]> {
    match node.downcast_ref::<RepartitionExec>()?.partitioning() {
        Partitioning::Hash(keys, _) => Some(keys),
        _ => None,
    }
}

/// The bare names of the keys of a hash join's build side.
pub(super) fn build_key_names(node: &dyn ExecutionPlan) -> Vec<String> {
    let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Vec::new() };
    join.on().iter().flat_map(|(key, _)| bare_names(key, join.left().as_ref())).collect()
}

/// The columns from which `key`, over the output of `plan`, is computed.
pub(super) fn bare_names(key: &Arc<dyn PhysicalExpr>, plan: &dyn ExecutionPlan) -> Vec<String> {
    let mut columns = Vec::from_iter(collect_columns(key));
    columns.sort_by_key(|column| column.index());
    let names = columns.into_iter().flat_map(|column| {
        let source = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            projection.expr().get(column.index()).map(|source| Arc::clone(&source.expr))
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            aggregate.group_expr().expr().get(column.index()).map(|(source, _)| Arc::clone(source))
        } else {
            let passes_through = matches!(plan.children()[..], [input] if input.schema() == plan.schema());
            passes_through.then(|| Arc::new(column.clone()) as _)
        };
        source.map_or_else(|| vec![column.name().to_owned()], |source| bare_names(&source, plan.children()[0].as_ref()))
    });
    names.collect()
}
