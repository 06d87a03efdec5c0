//! Where the values of an expression come from.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, TableScan};
use unskew_core::decide::Side;

/// The input of a node that works on each row by itself.
pub(super) fn row_wise_input(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection) => Some(&projection.input),
        LogicalPlan::Filter(filter) => Some(&filter.input),
        LogicalPlan::SubqueryAlias(alias) => Some(&alias.input),
        _ => None,
    }
}

/// `expr`, which is over the output of a row-wise `plan`, in terms of that plan's input.
pub(super) fn below(expr: &Expr, plan: &LogicalPlan) -> Result<Expr> {
    substitute(expr, plan, |index| match plan {
        LogicalPlan::Projection(projection) => projection.expr[index].clone(),
        _ => Expr::Column(column_at(row_wise_input(plan).unwrap_or(plan), index)),
    })
}

/// Replaces each column of `plan` in `expr` by what `source` gives for its position.
pub(super) fn substitute(expr: &Expr, plan: &LogicalPlan, source: impl Fn(usize) -> Expr) -> Result<Expr> {
    let replaced = expr.clone().transform_up(|expr| match &expr {
        Expr::Column(column) => Ok(Transformed::yes(source(plan.schema().index_of_column(column)?).unalias())),
        _ => Ok(Transformed::no(expr)),
    })?;
    Ok(replaced.data)
}

pub(super) fn column_at(plan: &LogicalPlan, index: usize) -> Column {
    plan.schema().qualified_field(index).into()
}

pub(super) fn input(join: &Join, side: Side) -> &LogicalPlan {
    side.pick(&join.left, &join.right)
}

pub(crate) fn keys(join: &Join, side: Side) -> Vec<Expr> {
    join.on.iter().map(|(left, right)| side.pick(left, right).clone()).collect()
}

pub(super) fn scans(plan: &LogicalPlan) -> Vec<TableScan> {
    match plan {
        LogicalPlan::TableScan(scan) => vec![scan.clone()],
        _ => plan.inputs().into_iter().flat_map(scans).collect(),
    }
}

/// Whether every column of `expr` is one of `plan`.
pub(super) fn is_over(expr: &Expr, plan: &LogicalPlan) -> bool {
    expr.column_refs().into_iter().all(|column| plan.schema().has_column(column))
}

/// The sides whose columns the join emits.
pub(super) fn output_sides(join: &Join) -> &'static [Side] {
    match join.join_type {
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => &Side::BOTH,
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => &[Side::Left],
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => &[Side::Right],
    }
}

/// Whether the join must know, for each row of `side`, if it has any partner.
pub(crate) fn is_preserved(join_type: JoinType, side: Side) -> bool {
    match join_type {
        JoinType::Inner => false,
        JoinType::Full => true,
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => side == Side::Left,
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => side == Side::Right,
    }
}

/// The names of the columns in `exprs`, without their tables.
pub(crate) fn bare_names(exprs: &[Expr]) -> Vec<String> {
    let mut names = Vec::new();
    for expr in exprs {
        let mut columns = Vec::from_iter(expr.column_refs());
        columns.sort();
        names.extend(columns.into_iter().map(|column| column.name.clone()));
    }
    names
}
