//! From a syntax tree to a logical plan.
//!
//! Every column of the plan has a name that is unique in the whole query, and the names that SQL sees are kept beside
//! the plan in a [`Relation`]. So letter case, duplicate names and nested scopes never reach DataFusion.

mod call;
mod expr;
mod from;
mod group;
mod hints;
mod literal;
mod scope;
mod select;
mod set;
mod subquery;
mod window;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, TableReference};
use datafusion::error::Result;

use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion::sql::sqlparser::ast;

use crate::TableName;
use crate::error::{at, mistake, refusal};
use crate::functions::Clock;
use crate::kernels::arguments_of;
use crate::syntax::{MAX_DEPTH, too_deep};
use crate::time::Zone;
use crate::value::Value;
use hints::Nameable;
pub use hints::{Hint, HintKind, Hints, ScanId};
use scope::{Named, Relation, Scope};
use select::Block;
use subquery::SubqueryJoin;

/// A CTE is bound anew wherever it is used, so a short text can stand for very many queries.
const MAX_QUERIES: usize = 2000;

pub fn plan(
    query: &ast::Query,
    tables: &HashMap<TableName, Arc<dyn TableProvider>>,
    zone: Zone,
) -> Result<(LogicalPlan, Hints)> {
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64);
    let mut binder = Binder {
        tables,
        clock: Clock { zone, now },
        ctes: Vec::new(),
        outer: Vec::new(),
        outer_uses: Vec::new(),
        subquery_joins: Vec::new(),
        column_depths: HashMap::new(),
        qualifiers: HashSet::new(),
        names: 0,
        queries: 0,
        query_depth: 0,
        hints: Hints::default(),
        nameable: None,
    };
    let plan = name_output(binder.query(query)?)?;
    check_plan(&plan)?;
    Ok((plan, binder.hints))
}

struct Binder<'a> {
    tables: &'a HashMap<TableName, Arc<dyn TableProvider>>,
    clock: Clock,
    /// The CTEs in scope, innermost last.
    ctes: Vec<&'a ast::Cte>,
    /// The columns of the queries that enclose a subquery, innermost last.
    outer: Vec<Vec<Named>>,
    /// The outer columns that the subquery in hand has used, which Spark puts in its name.
    outer_uses: Vec<String>,
    subquery_joins: Vec<SubqueryJoin>,
    /// The depth of the expression behind each computed column.
    column_depths: HashMap<String, usize>,
    qualifiers: HashSet<String>,
    names: usize,
    queries: usize,
    query_depth: usize,
    hints: Hints,
    /// What hints can name. `None` until a hint is seen.
    nameable: Option<Vec<Nameable>>,
}

enum Bound {
    Whole(Relation),
    /// A subquery that refers to the query round it, and so has no plan of its own.
    Correlated(Block),
}

impl<'a> Binder<'a> {
    fn query(&mut self, query: &'a ast::Query) -> Result<Relation> {
        match self.query_or_block(query, false)? {
            Bound::Whole(relation) => Ok(relation),
            Bound::Correlated(_) => Err(refusal("this correlated subquery")),
        }
    }

    fn query_or_block(&mut self, query: &'a ast::Query, correlates: bool) -> Result<Bound> {
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse_any([
            (with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (fetch.is_some(), "FETCH"),
            (!locks.is_empty() || for_clause.is_some(), "FOR"),
            (settings.is_some() || format_clause.is_some(), "SETTINGS or FORMAT"),
            (!pipe_operators.is_empty(), "the pipe operator"),
        ])?;
        self.queries += 1;
        self.query_depth += 1;
        if self.queries > MAX_QUERIES {
            return Err(mistake(format!(
                "the query is too large: with its CTEs written out it has over {MAX_QUERIES} subqueries"
            )));
        }
        if self.query_depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let enclosing = self.ctes.len();
        for cte in with.iter().flat_map(|with| &with.cte_tables) {
            let name = &cte.alias.name;
            if self.ctes[enclosing..].iter().any(|earlier| scope::same_name(&earlier.alias.name.value, &name.value)) {
                return Err(at(mistake(format!("the CTE `{}` is defined twice", name.value)), name.span));
            }
            self.ctes.push(cte);
        }
        let (skip, fetch) = self.limits(limit_clause.as_ref())?;
        let bound = match body.as_ref() {
            ast::SetExpr::Select(select) => self.select(select, order_by.as_ref(), correlates)?,
            _ => {
                let relation = self.set_expr(body)?;
                Bound::Whole(self.order(relation, order_by.as_ref())?)
            }
        };
        self.ctes.truncate(enclosing);
        self.query_depth -= 1;
        Ok(match bound {
            _ if (skip, fetch) == (0, None) => bound,
            Bound::Whole(Relation { plan, columns }) => {
                Bound::Whole(Relation { plan: LogicalPlanBuilder::from(plan).limit(skip, fetch)?.build()?, columns })
            }
            Bound::Correlated(_) => return Err(refusal("LIMIT in a correlated subquery")),
        })
    }

    fn limits(&mut self, clause: Option<&'a ast::LimitClause>) -> Result<(usize, Option<usize>)> {
        let (limit, offset) = match clause {
            None => return Ok((0, None)),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => (limit, offset),
            Some(_) => return Err(refusal("this form of LIMIT")),
        };
        let mut count = |expr: &'a ast::Expr| {
            let count =
                self.expr(expr, &Scope::of(&[]))?.constant_integer().and_then(|count| usize::try_from(count).ok());
            count.ok_or_else(|| mistake(format!("LIMIT and OFFSET need a constant integer from 0 up, not `{expr}`")))
        };
        Ok((offset.as_ref().map_or(Ok(0), |offset| count(&offset.value))?, limit.as_ref().map(count).transpose()?))
    }

    /// A column name that nothing else in the plan has.
    fn fresh_name(&mut self, hint: &str) -> String {
        self.names += 1;
        format!("{}#{}", hint.chars().take(40).collect::<String>(), self.names)
    }

    /// Computes each value as a new column.
    fn project_fresh(&mut self, plan: LogicalPlan, values: &[Value]) -> Result<Relation> {
        let names: Vec<String> = values.iter().map(|value| self.fresh_name(&value.name)).collect();
        let exprs = values.iter().zip(&names).map(|(value, name)| value.expr.clone().alias(name)).collect();
        let columns = values.iter().zip(names).map(|(value, name)| Named::new(value.with_expr(column(name)))).collect();
        Ok(Relation { plan: project(plan, exprs)?, columns })
    }
}

fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?))
}

fn filter(plan: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    match conditions.into_iter().reduce(Expr::and) {
        Some(condition) => Ok(LogicalPlan::Filter(Filter::try_new(condition, Arc::new(plan))?)),
        None => Ok(plan),
    }
}

fn refuse_any<const N: usize>(constructs: [(bool, &str); N]) -> Result<()> {
    constructs.into_iter().find(|(is_used, _)| *is_used).map_or(Ok(()), |(_, name)| Err(refusal(name)))
}

/// Gives the columns Spark's names. DataFusion allows equal names only under different qualifiers.
fn name_output(relation: Relation) -> Result<LogicalPlan> {
    let values = relation.values();
    let named = values.iter().enumerate().map(|(index, Value { expr, name, .. })| match expr {
        _ if values.iter().filter(|other| other.name == *name).count() > 1 => {
            expr.clone().alias_qualified(Some(TableReference::bare(format!("#{index}"))), name)
        }
        Expr::Column(column) if column.name == *name => expr.clone(),
        _ => expr.clone().alias(name),
    });
    project(relation.plan, named.collect())
}

fn check_plan(plan: &LogicalPlan) -> Result<()> {
    fn depth(plan: &LogicalPlan) -> usize {
        let steps = usize::from(!matches!(plan, LogicalPlan::Projection(_)));
        steps + plan.inputs().into_iter().map(depth).max().unwrap_or(0)
    }
    if depth(plan) > MAX_DEPTH {
        return Err(too_deep());
    }
    // An expression that was copied, by a CTE, an alias or BETWEEN, would draw a new number in each copy.
    let mut sites = HashSet::new();
    let mut visit = |part: &Expr| match arguments_of("call_site", part) {
        Some([_, site]) if !sites.insert(site.clone()) => {
            Err(refusal("using one call of rand() or uuid() in two places"))
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut visit))).map(drop)
}
