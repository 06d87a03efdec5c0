//! The joins below an aggregate, with the projections, filters and aliases between them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::common::{Column, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, Filter, Join, LogicalPlan, Projection, SubqueryAlias};
use unskew_core::decide::Side;

use super::movable::{cannot_fail, is_null_on_null};
use crate::plan::CallCanFail;
use crate::plan::lineage::{below, column_at, input, is_over, is_preserved, output_sides, row_wise_input};

/// The side to take at each join, from the top, to reach one input of the tree.
pub(super) type Path = Vec<Side>;

/// A plan, and the columns that were added to it, in the order in which the inputs added them.
pub(super) struct Rebuilt {
    pub(super) plan: LogicalPlan,
    pub(super) added: Vec<Column>,
}

/// Given an input's path, its plan and the columns of it that are still read, gives the plan to put in its place.
type ReplaceInput<'a> = dyn FnMut(&[Side], &LogicalPlan, Vec<Expr>) -> Result<Rebuilt> + 'a;

/// The join that `plan` is, or reaches through row-wise nodes. A mark join makes a column, and counts as an input.
fn top_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) if matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark) => None,
        LogicalPlan::Join(join) => Some(join),
        _ => top_join(row_wise_input(plan)?),
    }
}

pub(super) fn holds_join(plan: &LogicalPlan) -> bool {
    top_join(plan).is_some()
}

/// The joins that `path` passes, from the top.
pub(super) fn joins_on<'p>(mut plan: &'p LogicalPlan, path: &[Side]) -> Vec<&'p Join> {
    let step = |side: &Side| {
        let join = top_join(plan)?;
        plan = input(join, *side);
        Some(join)
    };
    path.iter().map_while(step).collect()
}

/// Whether the aggregate or the tree evaluates anything like `rand()`. The inputs may: they keep their rows.
pub(super) fn holds_volatile(aggregate: &Aggregate) -> bool {
    fn in_tree(plan: &LogicalPlan) -> bool {
        holds_join(plan) && (plan.expressions().iter().any(Expr::is_volatile) || plan.inputs().into_iter().any(in_tree))
    }
    aggregate.group_expr.iter().chain(&aggregate.aggr_expr).any(Expr::is_volatile) || in_tree(&aggregate.input)
}

/// The one input on which `expr` can be evaluated instead of on the tree's output, and `expr` in that input's terms.
pub(super) fn move_to_input(expr: &Expr, mut plan: &LogicalPlan, call_can_fail: CallCanFail) -> Option<(Path, Expr)> {
    let (mut path, mut expr) = (Path::new(), expr.clone());
    while holds_join(plan) {
        if let LogicalPlan::Join(join) = plan {
            let side = *output_sides(join).iter().find(|side| is_over(&expr, input(join, **side)))?;
            // Where an outer join makes up NULLs, `coalesce(x, 0)` is 0 above it but would be NULL if moved below.
            if is_preserved(join.join_type, side.other()) && !is_null_on_null(&expr) {
                return None;
            }
            path.push(side);
            plan = input(join, side);
        } else {
            expr = below(&expr, plan).ok()?;
            plan = row_wise_input(plan)?;
        }
    }
    // The join may drop the very row on which the expression would fail.
    (expr.any_column_refs() && cannot_fail(&expr, plan.schema(), call_can_fail)).then_some((path, expr))
}

/// Builds the tree again over replaced inputs, with only the columns in `read` and those that the inputs add.
pub(super) fn rebuild(plan: &LogicalPlan, read: &HashSet<Column>, replace: &mut ReplaceInput) -> Result<Rebuilt> {
    rebuild_at(plan, read, &[], replace)
}

fn rebuild_at(
    plan: &LogicalPlan,
    read: &HashSet<Column>,
    path: &[Side],
    replace: &mut ReplaceInput,
) -> Result<Rebuilt> {
    let positions: BTreeSet<_> = read.iter().filter_map(|column| plan.schema().maybe_index_of_column(column)).collect();
    let columns_of = |plan| positions.iter().map(move |index| column_at(plan, *index));
    match plan {
        LogicalPlan::Join(join) if holds_join(plan) => {
            let condition = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
            let read = columns_of(plan).chain(columns_in(condition)).collect();
            let mut rebuild_side = |side| match output_sides(join).contains(&side) {
                true => rebuild_at(input(join, side), &read, &[path, &[side]].concat(), replace),
                false => Ok(Rebuilt { plan: input(join, side).clone(), added: Vec::new() }),
            };
            let (left, right) = (rebuild_side(Side::Left)?, rebuild_side(Side::Right)?);
            let join = Join::try_new(
                Arc::new(left.plan),
                Arc::new(right.plan),
                join.on.clone(),
                join.filter.clone(),
                join.join_type,
                join.join_constraint,
                join.null_equality,
                join.null_aware,
            )?;
            Ok(Rebuilt { plan: LogicalPlan::Join(join), added: [left.added, right.added].concat() })
        }
        LogicalPlan::Filter(filter) if holds_join(plan) => {
            let read = columns_of(plan).chain(columns_in([&filter.predicate])).collect();
            let Rebuilt { plan, added } = rebuild_at(&filter.input, &read, path, replace)?;
            Ok(Rebuilt { plan: LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), Arc::new(plan))?), added })
        }
        LogicalPlan::Projection(projection) if holds_join(plan) => {
            let mut exprs: Vec<_> = positions.iter().map(|index| projection.expr[*index].clone()).collect();
            let Rebuilt { plan, added } = rebuild_at(&projection.input, &columns_in(&exprs).collect(), path, replace)?;
            exprs.extend(added.iter().cloned().map(Expr::Column));
            Ok(Rebuilt { plan: LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?), added })
        }
        LogicalPlan::SubqueryAlias(alias) if holds_join(plan) => {
            let Rebuilt { plan, added } = rebuild_at(&alias.input, &columns_of(&alias.input).collect(), path, replace)?;
            let added = added.into_iter().map(|column| column.with_relation(alias.alias.clone())).collect();
            let plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(plan), alias.alias.clone())?);
            Ok(Rebuilt { plan, added })
        }
        _ => replace(path, plan, columns_of(plan).map(Expr::Column).collect()),
    }
}

fn columns_in<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> impl Iterator<Item = Column> {
    exprs.into_iter().flat_map(Expr::column_refs).cloned()
}
