//! GROUP BY, and the aggregates of a query.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier, Spanned};

use super::scope::Scope;
use super::{Binder, column, filter, project};
use crate::error::{at, mistake, refusal};
use crate::value::Value;

/// Spark's own limit.
const MAX_SETS: usize = 4096;

/// Sets of positions in a list of keys.
type Sets = Vec<Vec<usize>>;

#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<Value>,
    /// Only for ROLLUP, CUBE and GROUPING SETS.
    pub sets: Option<Sets>,
}

impl<'a> Binder<'a> {
    pub(super) fn grouping(&mut self, group_by: &'a GroupByExpr, scope: &Scope<'_, 'a>) -> Result<Option<Grouping>> {
        let (exprs, modifiers) = match group_by {
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let keys = scope.aliases.iter().filter(|item| !has_aggregate(&item.expr) && !has_window(&item.expr));
                return Ok(Some(Grouping { keys: keys.cloned().collect(), sets: None }));
            }
            GroupByExpr::All(_) => return Err(refusal(format!("`{group_by}`"))),
            GroupByExpr::Expressions(exprs, modifiers) if exprs.is_empty() && modifiers.is_empty() => return Ok(None),
            GroupByExpr::Expressions(exprs, modifiers) => (exprs, modifiers),
        };
        let mut keys = Vec::new();
        let mut factors = exprs.iter().map(|expr| self.sets(expr, scope, &mut keys)).collect::<Result<Vec<_>>>()?;
        match modifiers.as_slice() {
            [] => {}
            [GroupByWithModifier::Rollup] => factors = vec![rollup(&factors.concat())],
            [GroupByWithModifier::Cube] => factors = vec![cube(&factors.concat())?],
            [GroupByWithModifier::GroupingSets(sets)] => factors = vec![self.sets(sets, scope, &mut keys)?],
            _ => return Err(refusal(format!("`{group_by}`"))),
        }
        let is_sets =
            |expr: &ast::Expr| matches!(expr, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_));
        let has_sets = !modifiers.is_empty() || exprs.iter().any(is_sets);
        Ok(Some(Grouping { keys, sets: if has_sets { Some(product(factors)?) } else { None } }))
    }

    /// The sets that one element of GROUP BY stands for. New keys are added to `keys`.
    fn sets(&mut self, element: &'a ast::Expr, scope: &Scope<'_, 'a>, keys: &mut Vec<Value>) -> Result<Sets> {
        let mut positions = |exprs: &'a [ast::Expr]| {
            let positions = exprs.iter().map(|expr| {
                let key = self.ordinal_or_expr(expr, scope, "GROUP BY")?;
                if has_aggregate(&key.expr) || has_window(&key.expr) {
                    return Err(at(
                        mistake(format!("GROUP BY cannot hold the aggregate or window `{}`", key.name)),
                        expr.span(),
                    ));
                }
                Ok(keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
                    keys.push(key);
                    keys.len() - 1
                }))
            });
            positions.collect::<Result<Vec<_>>>()
        };
        let mut each = |lists: &'a [Vec<ast::Expr>]| lists.iter().map(|list| positions(list)).collect::<Result<Sets>>();
        match element {
            ast::Expr::Rollup(lists) => Ok(rollup(&each(lists)?)),
            ast::Expr::Cube(lists) => cube(&each(lists)?),
            ast::Expr::GroupingSets(lists) => each(lists),

            _ => Ok(vec![positions(std::slice::from_ref(element))?]),
        }
    }

    /// Adds the aggregation, and rewrites `exprs` to read its output. `complaint` is about a column that is not there.
    pub(super) fn group(
        &mut self,
        plan: LogicalPlan,
        grouping: &Grouping,
        exprs: Vec<&mut Expr>,
        complaint: &str,
    ) -> Result<LogicalPlan> {
        // In `HAVING count(*) IN (SELECT ...)` the aggregate is in the condition of the subquery's join.
        let joins = exprs.iter().flat_map(|expr| self.subquery_joins_of(expr));
        let conditions: Vec<Expr> = joins.map(|join| join.condition.clone()).collect();
        let mut aggregates = find_aggregate_exprs(exprs.iter().map(|expr| &**expr).chain(&conditions));
        let mut plan = self.join_subqueries(plan, grouping.keys.iter().map(|key| &key.expr).chain(&aggregates))?;
        // Pairs of an expression as it was bound and what computes it.
        let mut keys: Vec<(Expr, Expr)> = Vec::new();
        for key in &grouping.keys {
            if key.constant().is_some() && grouping.sets.is_some() {
                return Err(refusal("a constant key in ROLLUP, CUBE or GROUPING SETS"));
            }
            if key.constant().is_none() && keys.iter().all(|(known, _)| *known != key.expr) {
                keys.push((key.expr.clone(), key.key()?));
            }
        }
        if keys.is_empty() && !grouping.keys.is_empty() {
            // One group, but none for an empty input.
            keys.push((lit(true), lit(true)));
        } else if keys.is_empty() && aggregates.is_empty() {
            // `SELECT 1 FROM t HAVING true` has one row, and DataFusion needs something to compute for it.
            aggregates.push(count(lit(1_i64)));
        }
        if grouping.sets.is_some() && !aggregates.contains(&count(lit(1_i64))) {
            aggregates.push(count(lit(1_i64)));
        }
        let mut taken = HashSet::new();
        let group_exprs = if let Some(sets) = &grouping.sets {
            let mut columns: Vec<Expr> = plan.schema().columns().into_iter().map(Expr::Column).collect();
            for (_, key) in &mut keys {
                let name = self.fresh_name("key");
                columns.push(std::mem::replace(key, column(&name)).alias(name));
            }
            plan = project(plan, columns)?;
            let sets = sets.iter().map(|set| set.iter().map(|&position| keys[position].1.clone()).collect());
            vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.collect()))]
        } else {
            keys.iter().map(|(_, key)| self.distinctly_named(key.clone(), &mut taken)).collect()
        };
        let mut computed = Vec::new();
        for aggregate in &aggregates {
            let aggregate = with_grouping_keys(aggregate.clone(), &keys, grouping.sets.is_some())?;
            computed.push(self.distinctly_named(aggregate, &mut taken));
        }
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), group_exprs, computed)?);

        let columns: Vec<Expr> = plan.schema().columns().into_iter().map(Expr::Column).collect();
        if grouping.sets.is_none() {
            keys.iter_mut().zip(&columns).for_each(|((_, key), column)| *key = column.clone());
        }
        keys.extend(aggregates.into_iter().rev().zip(columns.into_iter().rev()));
        for expr in exprs {
            *expr = replace(expr.clone(), &keys)?;
            self.check_available(expr, &plan, complaint)?;
        }
        for join in self.subquery_joins.iter_mut().filter(|join| conditions.contains(&join.condition)) {
            join.condition = replace(join.condition.clone(), &keys)?;
        }
        if grouping.keys.is_empty() {
            // DataFusion would move a condition without columns below this aggregate, which then still gives its row.
            return LogicalPlanBuilder::from(plan).limit(0, Some(1))?.build();
        }
        // Spark has no grand total for an empty input.
        let has_rows = replace(count(lit(1_i64)), &keys)?.gt(lit(0_i64));
        filter(plan, grouping.sets.is_some().then_some(has_rows))
    }

    fn check_available(&self, expr: &Expr, plan: &LogicalPlan, complaint: &str) -> Result<()> {
        let is_missing = |column: &&_| !plan.schema().has_column(column) && !self.is_from_subquery(column);
        match expr.column_refs().into_iter().filter(is_missing).min() {
            Some(missing) => {
                let name = missing
                    .name
                    .rsplit_once('#')
                    .filter(|_| missing.relation.is_none())
                    .map_or(missing.name.as_str(), |(name, _)| name);
                Err(mistake(format!("the column `{name}` {complaint}")))
            }
            None => Ok(()),
        }
    }

    /// DataFusion's rules match bare aggregates, so only a name that may clash gets an alias. Names omit casts.
    fn distinctly_named(&mut self, expr: Expr, taken: &mut HashSet<String>) -> Expr {
        let needs_alias =
            matches!(expr, Expr::Cast(_) | Expr::Literal(..)) || !taken.insert(expr.schema_name().to_string());
        if needs_alias && !matches!(expr, Expr::Column(_)) { expr.alias(self.fresh_name("group")) } else { expr }
    }
}

/// Points `grouping` at the keys that it names, or at all of them.
fn with_grouping_keys(mut aggregate: Expr, keys: &[(Expr, Expr)], has_sets: bool) -> Result<Expr> {
    if let Expr::AggregateFunction(call) = &mut aggregate
        && call.func.name() == "grouping"
    {
        let key = |arg: &Expr| keys.iter().find(|(bound, _)| bound == arg).map(|(_, key)| key.clone());
        let args = match call.params.args.as_slice() {
            [] => Some(keys.iter().map(|(_, key)| key.clone()).collect()),
            args => args.iter().map(key).collect(),
        };
        call.params.args = args
            .filter(|_| has_sets)
            .ok_or_else(|| mistake("`grouping` needs a key of ROLLUP, CUBE or GROUPING SETS"))?;
    }
    Ok(aggregate)
}

fn rollup(lists: &[Vec<usize>]) -> Sets {
    (0..=lists.len()).rev().map(|length| lists[..length].concat()).collect()
}

fn cube(lists: &[Vec<usize>]) -> Result<Sets> {
    product(lists.iter().map(|list| vec![list.clone(), vec![]]).collect())
}

/// Every way to take one set from each factor.
fn product(factors: Vec<Sets>) -> Result<Sets> {
    factors.into_iter().try_fold(vec![vec![]], |sets: Sets, factor| {
        if sets.len() * factor.len() > MAX_SETS {
            return Err(refusal(format!("a GROUP BY of more than {MAX_SETS} sets")));
        }
        let merged = |set: &Vec<usize>, more: &Vec<usize>| {
            let mut set = [set.as_slice(), more].concat();
            set.sort_unstable();
            set.dedup();
            set
        };
        Ok(sets.iter().flat_map(|set| factor.iter().map(move |more| merged(set, more))).collect())
    })
}

pub fn has_aggregate(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::AggregateFunction(_)))).unwrap_or(true)
}

pub fn has_window(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::WindowFunction(_)))).unwrap_or(true)
}

/// Replaces the largest parts that have a replacement. Constants stay, since kernels need some as literals.
pub fn replace(expr: Expr, replacements: &[(Expr, Expr)]) -> Result<Expr> {
    let replaced = expr.transform_down(|part| match replacements.iter().find(|(from, _)| *from == part) {
        Some((_, to)) if part.as_literal().is_none() => Ok(Transformed::new(to.clone(), true, TreeNodeRecursion::Jump)),
        _ => Ok(Transformed::no(part)),
    });
    Ok(replaced?.data)
}
