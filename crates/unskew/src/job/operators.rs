//! Physical operators in the words of a report.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use crate::footers::file_scan;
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
    columns.sort_by_key(Column::index);
    let names = |column: Column| match source(&column, plan) {
        Some((source, Some(input))) => match bare_names(&source, input.as_ref()) {
            // The result of an aggregate or a window is better known by its alias.
            names if names.iter().any(|name| name.contains('(')) => vec![as_written(column.name()).to_owned()],
            names => names,
        },
        Some((source, None)) => {
            let mut names: Vec<_> = collect_columns(&source).iter().map(|column| column.name().to_owned()).collect();
            names.sort();
            names
        }
        None => vec![as_written(column.name()).to_owned()],
    };
    columns.into_iter().flat_map(names).collect()
}

/// A computed column's name without the number that makes it unique in the plan.
pub(super) fn as_written(name: &str) -> &str {
    name.rsplit_once('#').filter(|(_, number)| number.parse::<usize>().is_ok()).map_or(name, |(name, _)| name)
}

/// The expression that gives one of the plan's columns, and the input that it reads: `None` for a scan's files.
fn source<'p>(column: &Column, plan: &'p dyn ExecutionPlan) -> Option<(Arc<dyn PhysicalExpr>, Option<&'p Plan>)> {
    let input = plan.children().first().copied();
    let expr = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        Arc::clone(&projection.expr().get(column.index())?.expr)
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        Arc::clone(&aggregate.group_expr().expr().get(column.index())?.0)
    } else if let Some(scan) = file_scan(plan) {
        Arc::clone(&scan.file_source.projection()?.iter().nth(column.index())?.expr)
    } else {
        (input?.schema() == plan.schema()).then(|| Arc::new(column.clone()))?
    };
    Some((expr, input))
}
