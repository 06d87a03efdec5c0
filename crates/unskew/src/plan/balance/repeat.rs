//! Evaluating an input twice: whether it gives the same rows, and one snapshot of its tables for both times.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, internal_datafusion_err};
use datafusion::datasource::{TableType, provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::functions::core::file_row_index;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias, TableScan,
};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::footers::file_scan;
use crate::plan::evidence::{Evidence, is_stored};
use crate::plan::lineage::{column_at, scans};

/// Whether `plan` gives the same rows each time. A subquery in an expression is no concern: it runs only once.
pub(super) fn is_repeatable(plan: &LogicalPlan) -> bool {
    let node_is_repeatable = match plan {
        LogicalPlan::TableScan(scan) => {
            scan.fetch.is_none() && source_as_provider(&scan.source).is_ok_and(|table| is_stored(table.as_ref()))
        }
        LogicalPlan::Aggregate(aggregate) => is_exact(aggregate),
        LogicalPlan::Sort(sort) => sort.fetch.is_none(),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Values(_)
        | LogicalPlan::EmptyRelation(_) => true,
        _ => false,
    };
    node_is_repeatable
        && !plan.expressions().iter().any(Expr::is_volatile)
        && plan.inputs().into_iter().all(is_repeatable)
}

/// Whether the results are free of the order in which rows arrive, as a sum of floats and `first` are not.
fn is_exact(aggregate: &Aggregate) -> bool {
    let is_exact_type = |expr: &Expr, schema: &DFSchema| expr.get_type(schema).is_ok_and(|kind| !kind.is_floating());
    aggregate.aggr_expr.iter().all(|expr| match expr.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => match call.func.name() {
            "count" | "min" | "max" => true,
            "sum" => is_exact_type(expr, aggregate.input.schema()),
            _ => false,
        },
        _ => false,
    })
}

/// A scan that is planned already, so that every use of it reads the same files.
#[derive(Debug)]
struct Snapshot(Arc<dyn ExecutionPlan>);

impl Snapshot {
    fn scan_in_place_of(self, scan: &TableScan) -> Result<LogicalPlan> {
        LogicalPlanBuilder::scan(scan.table_name.clone(), provider_as_source(Arc::new(self)), None)?.build()
    }
}

#[async_trait]
impl TableProvider for Snapshot {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// Its one caller asks for all columns and rows: the optimiser has run already.
    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        reset_plan_states(Arc::clone(&self.0))
    }
}

impl Evidence<'_> {
    /// `plan` over a snapshot of each of its tables.
    pub(super) async fn pin(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut pinned = Vec::new();
        for scan in scans(&plan) {
            pinned.push(if source_as_provider(&scan.source)?.is::<Snapshot>() {
                LogicalPlan::TableScan(scan)
            } else {
                let planned = self.planned_scan(&scan).await;
                Snapshot(planned.ok_or_else(|| internal_datafusion_err!("no snapshot"))?).scan_in_place_of(&scan)?
            });
        }
        let mut pinned = pinned.into_iter();
        let replaced = plan.transform_down(|node| match node {
            LogicalPlan::TableScan(_) => {
                Ok(Transformed::new(pinned.next().unwrap_or(node), true, TreeNodeRecursion::Jump))
            }
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(replaced.data)
    }

    /// `plan` with each row's index in its file as a last column. `None` unless it is a filtered Parquet table.
    pub(super) async fn with_row_index(&mut self, plan: &LogicalPlan, name: &str) -> Option<LogicalPlan> {
        let [scan] = &scans(plan)[..] else { return None };
        let planned = self.planned_scan(scan).await?;
        let schema = planned.schema();
        let column = |(index, field): (usize, &FieldRef)| {
            (Arc::new(expressions::Column::new(field.name(), index)) as Arc<dyn PhysicalExpr>, field.name().clone())
        };
        let index = self.state.create_physical_expr(file_row_index().call(Vec::new()), &DFSchema::empty()).ok()?;
        let columns = schema.fields().iter().enumerate().map(column).chain([(index, name.to_owned())]);
        let projection = ProjectionExec::try_new(columns, Arc::clone(&planned)).ok()?;
        let is_parquet = file_scan(planned.as_ref())?.file_source.file_type() == "parquet";
        let indexed = planned.try_swapping_with_projection(&projection).ok()?.filter(|_| is_parquet)?;
        pass_last_column_up(plan, Snapshot(indexed).scan_in_place_of(scan).ok()?)
    }
}

/// `plan` over `scan`, which has one column more than the scan that it replaces.
fn pass_last_column_up(plan: &LogicalPlan, scan: LogicalPlan) -> Option<LogicalPlan> {
    let widened = |input: &LogicalPlan, scan| pass_last_column_up(input, scan).map(Arc::new);
    Some(match plan {
        LogicalPlan::TableScan(_) => scan,
        LogicalPlan::Filter(filter) => {
            LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), widened(&filter.input, scan)?).ok()?)
        }
        LogicalPlan::SubqueryAlias(alias) => {
            LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(widened(&alias.input, scan)?, alias.alias.clone()).ok()?)
        }
        LogicalPlan::Projection(projection) => {
            let input = widened(&projection.input, scan)?;
            let exprs = projection.expr.iter().cloned().chain([Expr::Column(last_column(&input))]);
            LogicalPlan::Projection(Projection::try_new(exprs.collect(), input).ok()?)
        }
        _ => return None,
    })
}

pub(super) fn last_column(plan: &LogicalPlan) -> Column {
    column_at(plan, plan.schema().fields().len() - 1)
}
