//! Aggregates a join's inputs before the join, so that a hot key is one row by the time it is joined.
//!
//! ```sql
//! SELECT a.branch, count(*), sum(t.amount), sum(a.fee)
//! FROM transactions t JOIN accounts a ON t.account = a.account GROUP BY a.branch
//! -- becomes
//! SELECT a.branch, sum(t.n), sum(t.amount), sum(a.fee * t.n)
//! FROM (SELECT account, count(*) n, sum(amount) amount FROM transactions GROUP BY account) t
//! JOIN accounts a ON t.account = a.account GROUP BY a.branch
//! ```
//!
//! An input is grouped by every column that anything above still reads, so the rows of a group are alike to all
//! joins and filters, and its count says how many rows it stands for. Any of the inputs of a tree of joins can be
//! treated so, each by itself; the counts of several multiply.

mod join_tree;
mod measure;
mod movable;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Column, internal_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, Join, LogicalPlan, Projection, lit, when};
use unskew_core::Strategy;
use unskew_core::decide::{JoinCost, JoinFix, PreAggregateDeclined as Declined, Side};
use unskew_core::report::{Fix, FixKind};

use self::join_tree::{Path, Rebuilt, holds_join, holds_volatile, joins_on, rebuild};
use self::measure::{Measure, Measures};
use self::movable::is_safe_to_group_by;
use super::lineage::{bare_names, column_at, keys};
use super::{Planning, fresh_name};

/// An input of the join tree that may be aggregated.
struct Candidate {
    path: Path,
    plan: LogicalPlan,
    group_by: Vec<Expr>,
}

pub(super) fn notice(why: &Declined) -> String {
    format!("Not pre-aggregated: {why}.")
}

impl Planning<'_> {
    pub(super) async fn pre_aggregate(&mut self, aggregate: Aggregate) -> LogicalPlan {
        if matches!(self.target.strategy, Strategy::Auto | Strategy::PreAggregate) && holds_join(&aggregate.input) {
            match self.try_pre_aggregate(&aggregate).await {
                Ok(plan) => return plan,
                Err(why) => {
                    if self.target.strategy == Strategy::PreAggregate {
                        self.notes.notice(notice(&why));
                    }
                    let top = joins_on(&aggregate.input, &[Side::Left]).pop();
                    self.pre_aggregations.extend(top.map(|join| (join.on.clone(), Err(why))));
                }
            }
        }
        LogicalPlan::Aggregate(aggregate)
    }

    async fn try_pre_aggregate(&mut self, aggregate: &Aggregate) -> Result<LogicalPlan, Declined> {
        if holds_volatile(aggregate) {
            return Err(Declined::Volatile);
        }
        let measures = Measures::of(aggregate, self.call_can_fail)?;
        let cannot_build = |_| Declined::NotDecomposable(bare_names(&aggregate.aggr_expr).join(", "));

        let (mut chosen, mut why) = (Vec::new(), Declined::NotGroupable);
        let mut costly_joins = Vec::new();
        for candidate in candidates(aggregate, &measures).map_err(cannot_build)? {
            let verdict = match is_legal(&candidate, &measures) {
                Ok(()) => self.pays(&candidate, aggregate, &mut costly_joins).await,
                illegal => illegal,
            };
            match verdict {
                Ok(()) => chosen.push(candidate.path),
                Err(declined) => why = declined,
            }
        }
        if chosen.is_empty() {
            return Err(why);
        }
        let plan = rewrite(aggregate, &measures, &chosen, &mut self.names).map_err(cannot_build)?;
        for path in &chosen {
            let nearest = joins_on(&aggregate.input, path).pop().zip(path.last());
            self.pre_aggregations.extend(nearest.map(|(join, side)| (join.on.clone(), Ok(*side))));
            let keys = nearest.map(|(join, side)| bare_names(&keys(join, *side))).unwrap_or_default();
            self.notes.fixes.push(Fix { kind: FixKind::PreAggregate, keys, broadcast_bytes: 0 });
        }
        Ok(plan)
    }

    /// `costly_joins` remembers the verdict on each join, by the path to it, since inputs share the joins above them.
    async fn pays(
        &mut self,
        candidate: &Candidate,
        aggregate: &Aggregate,
        costly_joins: &mut Vec<(Path, JoinCost)>,
    ) -> Result<(), Declined> {
        if self.target.strategy == Strategy::PreAggregate {
            return Ok(());
        }
        let mut most = JoinCost::Lookup;
        for (depth, join) in joins_on(&aggregate.input, &candidate.path).into_iter().enumerate() {
            let path = &candidate.path[..depth];
            let cost = match costly_joins.iter().find(|(known, _)| known == path) {
                Some((_, cost)) => *cost,
                None => {
                    let cost = self.join_cost(join).await;
                    costly_joins.push((path.to_vec(), cost));
                    cost
                }
            };
            most = most.max(cost);
            if most == JoinCost::Multiply {
                break;
            }
        }
        if most == JoinCost::Lookup {
            return Err(Declined::JoinIsCheap);
        }
        if most == JoinCost::Shuffle && !self.has_hot_key(candidate, aggregate).await {
            return Err(Declined::NoHotKey);
        }
        let grouping = self.evidence.grouping(&candidate.group_by, &candidate.plan).await;
        grouping.ok_or(Declined::NoSample)?.pre_aggregation_pays(most, &self.target)
    }

    /// Asked before the groups are sampled, because the join needs a sample of its key anyway.
    async fn has_hot_key(&mut self, candidate: &Candidate, aggregate: &Aggregate) -> bool {
        let nearest = joins_on(&aggregate.input, &candidate.path).pop().zip(candidate.path.last());
        let keys = nearest.map(|(join, side)| keys(join, *side)).unwrap_or_default();
        let grouping = self.evidence.grouping(&keys, &candidate.plan).await;
        grouping.is_some_and(|grouping| grouping.has_hot_group(&self.target))
    }

    async fn join_cost(&mut self, join: &Join) -> JoinCost {
        if self.evidence.join_growth(join).await.is_some_and(|growth| growth.multiplies()) {
            JoinCost::Multiply
        } else if self.target.partitions.is_some() && !matches!(self.decide_join(join).await, JoinFix::Broadcast(_)) {
            JoinCost::Shuffle
        } else {
            JoinCost::Lookup
        }
    }
}

/// The columns of the join tree that the final aggregate reads, if the inputs that `is_chosen` are aggregated.
fn columns_read(aggregate: &Aggregate, measures: &Measures, is_chosen: impl Fn(&[Side]) -> bool) -> HashSet<Column> {
    let unmoved = measures.parts().filter(|measure| !measure.home().is_some_and(&is_chosen)).map(Measure::argument);
    let exprs = aggregate.group_expr.iter().chain(measures.unchanged()).chain(unmoved);
    exprs.flat_map(Expr::column_refs).cloned().collect()
}

fn candidates(aggregate: &Aggregate, measures: &Measures) -> Result<Vec<Candidate>> {
    let mut candidates = Vec::new();
    rebuild(&aggregate.input, &columns_read(aggregate, measures, |_| true), &mut |path, plan, group_by| {
        candidates.push(Candidate { path: path.to_vec(), plan: plan.clone(), group_by });
        Ok(Rebuilt { plan: plan.clone(), added: Vec::new() })
    })?;
    Ok(candidates)
}

fn is_legal(candidate: &Candidate, measures: &Measures) -> Result<(), Declined> {
    let is_safe = |column: &Expr| column.get_type(candidate.plan.schema()).is_ok_and(|kind| is_safe_to_group_by(&kind));
    // Without a group, an empty input would turn into one row.
    if candidate.group_by.is_empty() || !candidate.group_by.iter().all(is_safe) {
        return Err(Declined::NotGroupable);
    }
    match measures.parts().find(|measure| measure.home() != Some(&candidate.path) && !measure.can_be_weighted()) {
        Some(measure) => Err(Declined::CouldOverflow(format!("the sum of {}", measure.argument()))),
        None => Ok(()),
    }
}

/// What a column that pre-aggregation adds to the join tree holds.
enum Added<'a> {
    /// How many rows of the input at this path a row stands for.
    Count(&'a [Side]),
    /// The partial result of the measure with this index.
    Partial(usize),
}

fn rewrite(aggregate: &Aggregate, measures: &Measures, chosen: &[Path], names: &mut usize) -> Result<LogicalPlan> {
    let mut fresh_name = || fresh_name(names);
    let mut meanings = Vec::new();
    let read = columns_read(aggregate, measures, |path| chosen.iter().any(|chosen| chosen == path));
    let tree = rebuild(&aggregate.input, &read, &mut |path, plan, group_by| {
        let Some(path) = chosen.iter().find(|chosen| *chosen == path) else {
            return Ok(Rebuilt { plan: plan.clone(), added: Vec::new() });
        };
        let mut partials = vec![(Added::Count(path), count(lit(1_i64)))];
        for (index, measure) in measures.parts().enumerate().filter(|(_, measure)| measure.home() == Some(path)) {
            partials.extend(measure.partial().map(|partial| (Added::Partial(index), partial)));
        }
        let (mut added, mut aggregates) = (Vec::new(), Vec::new());
        for (meaning, partial) in partials {
            let name = fresh_name();
            meanings.push(meaning);
            added.push(Column::from_name(&name));
            aggregates.push(partial.alias(name));
        }
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan.clone()), group_by, aggregates)?);
        Ok(Rebuilt { plan, added })
    })?;

    let (mut counts, mut partials) = (Vec::new(), vec![None; measures.parts().count()]);
    for (meaning, column) in meanings.into_iter().zip(tree.added) {
        let column = Expr::Column(column);
        match meaning {
            Added::Partial(index) => partials[index] = Some(column),
            // A row that an outer join made up stands for itself.
            Added::Count(path) if column.nullable(tree.plan.schema())? => {
                counts.push((path, or_else(column, lit(1_i64))?));
            }
            Added::Count(path) => counts.push((path, column)),
        }
    }

    let mut finals = Vec::new();
    for (measure, partial) in measures.parts().zip(partials) {
        // A partial result has already counted the rows of its own input.
        let others = counts.iter().filter(|(path, _)| measure.home() != Some(path));
        finals.push(measure.merge(partial, others.map(|(_, count)| count.clone()).reduce(|a, b| a * b))?);
    }
    finals.extend(measures.unchanged().cloned());
    let names: Vec<_> = finals.iter().map(|_| fresh_name()).collect();
    let finals = finals.into_iter().zip(&names).map(|(expr, name)| expr.alias(name)).collect();
    let merged = Aggregate::try_new(Arc::new(tree.plan), aggregate.group_expr.clone(), finals)?;
    let merged = LogicalPlan::Aggregate(merged);

    let results =
        measures.results(&names.iter().map(|name| Expr::Column(Column::from_name(name))).collect::<Vec<_>>())?;
    let groups = (0..aggregate.group_expr_len()?).map(|index| Expr::Column(column_at(&merged, index)));
    let named = results.into_iter().zip(aggregate.schema.iter().skip(aggregate.group_expr_len()?));
    let results = named.map(|(result, (table, field))| {
        Ok(result.cast_to(field.data_type(), merged.schema())?.alias_qualified(table.cloned(), field.name()))
    });
    let output = Projection::try_new(groups.map(Ok).chain(results).collect::<Result<_>>()?, Arc::new(merged))?;
    if !output.schema.iter().eq(aggregate.schema.iter()) {
        return internal_err!("pre-aggregation changed the schema");
    }
    Ok(LogicalPlan::Projection(output))
}

/// `coalesce`, in the form that DataFusion runs.
fn or_else(value: Expr, otherwise: Expr) -> Result<Expr> {
    when(value.clone().is_not_null(), value).otherwise(otherwise)
}
