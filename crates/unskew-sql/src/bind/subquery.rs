//! WHERE, and subqueries in expressions.
//!
//! IN, EXISTS and correlated subqueries become joins here, because DataFusion's own rewrites lose the difference
//! between false and NULL in places. Only an uncorrelated scalar subquery stays a subquery.

use std::sync::Arc;

use datafusion::common::{Column, ScalarValue, Spans, TableReference};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, first_value, max};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{
    Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit, not, when,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Spanned, UnaryOperator};

use super::from::join_plans;
use super::group::{Grouping, has_aggregate, replace};
use super::scope::Scope;
use super::select::Block;
use super::{Binder, Bound, column, filter, project};
use crate::error::{at, mistake, refusal};
use crate::functions::comparison::compare;
use crate::functions::conditional::coalesce;
use crate::types::Type;
use crate::value::Value;

/// A join that must be added below any expression that reads one of its outputs.
#[derive(Clone)]
pub struct SubqueryJoin {
    plan: LogicalPlan,
    kind: JoinType,
    pub condition: Expr,
    outputs: Vec<Column>,
}

/// An IN or EXISTS subquery: its rows, and the conditions on a pair of an outer row and one of them.
struct Search {
    plan: LogicalPlan,
    correlation: Vec<Expr>,
    /// The comparisons of IN.
    equalities: Vec<Expr>,
    name: String,
}

impl Search {
    fn matches(&self) -> Option<Expr> {
        self.correlation.iter().chain(&self.equalities).cloned().reduce(Expr::and)
    }

    /// Like `matches`, but also where a NULL leaves the comparison unknown.
    fn may_match(&self) -> Option<Expr> {
        self.correlation
            .iter()
            .cloned()
            .chain(self.equalities.iter().cloned().map(Expr::is_not_false))
            .reduce(Expr::and)
    }

    /// For the usual `x IN (SELECT y ...)`: whether a row without a match is unknown, which needs no second join.
    fn is_unknown(&self) -> Result<Option<Expr>> {
        let ([], [Expr::BinaryExpr(equality)]) = (self.correlation.as_slice(), self.equalities.as_slice()) else {
            return Ok(None);
        };
        let needle_is_null = equality.left.clone().is_null();
        if !equality.right.nullable(self.plan.schema())? {
            return Ok(Some(needle_is_null.and(has_rows(self.plan.clone())?)));
        }
        // NULL if the subquery has no rows.
        let has_null = summary(self.plan.clone(), max(equality.right.clone().is_null()))?;
        Ok(Some(has_null.clone().is_true().or(needle_is_null.and(has_null.is_not_null()))))
    }
}

impl<'a> Binder<'a> {
    /// The filtered plan, and the conditions that were left out because they refer to the enclosing query.
    pub(super) fn where_clause(
        &mut self,
        plan: LogicalPlan,
        condition: Option<&'a ast::Expr>,
        scope: &Scope<'_, 'a>,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (mut conditions, mut searches) = (Vec::new(), Vec::new());
        for part in condition.map(conjuncts).unwrap_or_default() {
            match self.search(part, scope).map_err(|error| at(error, part.span()))? {
                Some(search) => searches.push(search),
                None => conditions.push(
                    self.row_value(part, scope, "WHERE")?.condition("WHERE").map_err(|error| at(error, part.span()))?,
                ),
            }
        }
        let is_outer = |column: &Column| !plan.schema().has_column(column) && !self.is_from_subquery(column);
        let (correlation, conditions): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| condition.column_refs().into_iter().any(is_outer));
        if correlation.iter().any(|condition| !self.subquery_joins_of(condition).is_empty()) {
            return Err(refusal("a condition with both an outer column and a subquery"));
        }
        let mut plan = self.filter_with_subqueries(plan, conditions)?;
        for (search, is_negated) in searches {
            let (kind, condition) = match (is_negated, search.matches()) {
                (_, None) => {
                    let exists = has_rows(search.plan)?;
                    plan = filter(plan, [if is_negated { not(exists) } else { exists }])?;
                    continue;
                }
                (false, Some(matches)) => (JoinType::LeftSemi, matches),
                (true, Some(matches)) => match search.is_unknown()? {
                    Some(is_unknown) => {
                        plan = self.filter_with_subqueries(plan, vec![not(is_unknown)])?;
                        (JoinType::LeftAnti, matches)
                    }
                    None => (JoinType::LeftAnti, search.may_match().unwrap_or(matches)),
                },
            };
            plan = self.add_join(plan, SubqueryJoin { plan: search.plan, kind, condition, outputs: vec![] })?;
        }
        Ok((plan, correlation))
    }

    /// Conditions without a subquery's join go below those joins.
    pub(super) fn filter_with_subqueries(&self, plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
        let (plain, others): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|c| self.subquery_joins_of(c).is_empty());
        filter(self.join_subqueries(filter(plan, plain)?, &others)?, others)
    }

    pub(super) fn is_from_subquery(&self, column: &Column) -> bool {
        self.subquery_joins.iter().any(|join| join.outputs.contains(column))
    }

    pub(super) fn subquery_joins_of(&self, expr: &Expr) -> Vec<&SubqueryJoin> {
        let columns = expr.column_refs();
        self.subquery_joins.iter().filter(|join| join.outputs.iter().any(|output| columns.contains(output))).collect()
    }

    pub(super) fn join_subqueries<'e>(
        &self,
        mut plan: LogicalPlan,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<LogicalPlan> {
        for join in exprs.into_iter().flat_map(|expr| self.subquery_joins_of(expr)) {
            if !join.outputs.iter().any(|output| plan.schema().has_column(output)) {
                plan = self.add_join(plan, join.clone())?;
            }
        }
        Ok(plan)
    }

    fn add_join(&self, plan: LogicalPlan, join: SubqueryJoin) -> Result<LogicalPlan> {
        let earlier = join.condition.column_refs().into_iter().filter(|column| !join.plan.schema().has_column(column));
        let earlier: Vec<Expr> = earlier.cloned().map(Expr::Column).collect();
        let plan = self.join_subqueries(plan, &earlier)?;
        if has_aggregate(&join.condition)
            || earlier.iter().filter_map(Expr::try_as_col).any(|c| !plan.schema().has_column(c))
        {
            return Err(refusal("a subquery that depends on an aggregate, an ungrouped column or a query further out"));
        }
        join_plans(plan, join.plan, join.kind, Some(join.condition))
    }

    /// The subquery, and the names of the outer columns that it uses.
    fn subquery(&mut self, query: &'a ast::Query, scope: &Scope<'_, 'a>) -> Result<(Bound, String)> {
        let earlier_uses = self.outer_uses.len();
        self.outer.push(scope.columns.to_vec());
        let bound = self.query_or_block(query, true)?;
        self.outer.pop();
        Ok((bound, self.outer_uses.split_off(earlier_uses).join(", ")))
    }

    /// The search that a condition is, if it is one, and whether it is negated.
    fn search(&mut self, condition: &'a ast::Expr, scope: &Scope<'_, 'a>) -> Result<Option<(Search, bool)>> {
        let (needles, query, is_negated) = match condition {
            ast::Expr::Nested(inner) => return self.search(inner, scope),
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                return Ok(self.search(expr, scope)?.map(|(search, is_negated)| (search, !is_negated)));
            }
            ast::Expr::Exists { subquery, negated } => (vec![], subquery, *negated),
            ast::Expr::InSubquery { expr, subquery, negated } => (self.tuple(expr, scope)?, subquery, *negated),
            _ => return Ok(None),
        };
        let (bound, outer) = self.subquery(query, scope)?;
        let (plan, correlation, items) = match bound {
            Bound::Whole(relation) => (relation.plan.clone(), vec![], relation.values()),
            Bound::Correlated(block) => {
                if block.items.iter().any(|item| has_aggregate(&item.expr)) {
                    return Err(refusal("an aggregate in a correlated IN or EXISTS subquery"));
                }
                (
                    self.join_subqueries(block.plan, block.items.iter().map(|item| &item.expr))?,
                    block.correlation,
                    block.items,
                )
            }
        };
        if !needles.is_empty() && needles.len() != items.len() {
            return Err(mistake(format!(
                "IN has {} values on its left, but its subquery has {} columns",
                needles.len(),
                items.len()
            )));
        }

        let name = match needles.as_slice() {
            [] => format!("exists({outer})"),
            [needle] => format!("({} IN (listquery({outer})))", needle.name),
            several => format!("({} IN (listquery({outer})))", struct_name(several)),
        };
        let equalities =
            needles.into_iter().zip(items).map(|(needle, item)| compare(needle, Operator::Eq, item, self.clock.zone));
        Ok(Some((Search { plan, correlation, equalities: equalities.collect::<Result<_>>()?, name }, is_negated)))
    }

    /// IN or EXISTS as a value. Spark never answers NULL here: an unknown IN is false, and so is an unknown NOT IN.
    /// The exception is a NULL constant on the left.
    pub(super) fn search_value(&mut self, condition: &'a ast::Expr, scope: &Scope<'_, 'a>) -> Result<Value> {
        let (search, is_negated) = self.search(condition, scope)?.ok_or_else(|| refusal("this subquery"))?;
        let is_null = |equality: &Expr| match equality {
            Expr::BinaryExpr(binary) => binary.left.as_literal().is_some_and(ScalarValue::is_null),
            _ => false,
        };
        let found = match search.is_unknown()? {
            Some(is_unknown) if search.equalities.iter().all(is_null) => when(not(is_unknown), lit(false)).end()?,
            _ if is_negated == scope.is_under_not => self.mark(&search.plan, search.matches())?,
            Some(is_unknown) => self.mark(&search.plan, search.matches())?.or(is_unknown),
            None => self.mark(&search.plan, search.may_match())?,
        };
        let found = Value::boolean(found).named(search.name);
        Ok(if is_negated { super::expr::negated(found) } else { found })
    }

    /// Whether any row of the plan meets the condition.
    fn mark(&mut self, plan: &LogicalPlan, condition: Option<Expr>) -> Result<Expr> {
        let condition = condition.unwrap_or(lit(true));
        let inner: Vec<Column> =
            plan.schema().columns().into_iter().filter(|c| condition.column_refs().contains(c)).collect();
        if inner.is_empty() {
            return Ok(condition.is_true().and(has_rows(plan.clone())?));
        }
        // DataFusion names the result `mark`, under the qualifier of the join's right side.
        let table = TableReference::bare(self.fresh_name("subquery"));
        let (mut exprs, mut renames) = (Vec::new(), Vec::new());
        for original in inner {
            let name = self.fresh_name(&original.name);
            exprs.push(Expr::Column(original.clone()).alias(&name));
            renames.push((Expr::Column(original), Expr::Column(Column::new(Some(table.clone()), name))));
        }
        let plan = LogicalPlanBuilder::from(project(plan.clone(), exprs)?).alias(table.clone())?.build()?;
        let (mark, condition) = (Column::new(Some(table), "mark"), replace(condition, &renames)?);
        self.subquery_joins.push(SubqueryJoin {
            plan,
            kind: JoinType::LeftMark,
            condition,
            outputs: vec![mark.clone()],
        });
        Ok(Expr::Column(mark))
    }

    pub(super) fn scalar_subquery(&mut self, query: &'a ast::Query, scope: &Scope<'_, 'a>) -> Result<Value> {
        let only = |values: &[Value]| match values {
            [value] => Ok(value.clone()),
            _ => Err(mistake(format!("a scalar subquery must have one column, not {}", values.len()))),
        };
        match self.subquery(query, scope)? {
            (Bound::Whole(relation), _) => {
                let value = only(&relation.values())?;
                let plan = project(relation.plan, vec![value.expr.clone().alias(self.fresh_name("scalar"))])?;
                Ok(value.with_expr(scalar(plan)).named("scalarsubquery()"))
            }
            (Bound::Correlated(block), outer) => {
                let name = format!("scalarsubquery({outer})");
                Ok(self.correlated_scalar(only(&block.items)?, block)?.named(name))
            }
        }
    }

    /// Aggregates the subquery by its side of the correlation, for a left join to look up.
    fn correlated_scalar(&mut self, mut value: Value, block: Block) -> Result<Value> {
        if !has_aggregate(&value.expr) {
            if block.is_distinct {
                return Err(refusal("DISTINCT in a correlated scalar subquery"));
            }
            let is_single = Value::kernel("is_single_row", [count(lit(1_i64))], Type::Boolean, self.clock.zone)?;
            value.expr = when(is_single.expr, first_value(value.expr.clone(), vec![])).end()?;
        }
        let is_inner = |column: &Column| block.plan.schema().has_column(column);
        let sides =
            |expr: &Expr| (expr.column_refs().into_iter().any(is_inner), !expr.column_refs().into_iter().all(is_inner));
        let mut keys = Vec::new();
        for condition in block.correlation.iter().filter(|condition| sides(condition).0) {
            keys.push(
                match condition {
                    Expr::BinaryExpr(equality) if matches!(equality.op, Operator::Eq | Operator::IsNotDistinctFrom) => {
                        match (sides(&equality.left), sides(&equality.right)) {
                            ((true, false), (false, true)) => Some(*equality.left.clone()),
                            ((false, true), (true, false)) => Some(*equality.right.clone()),
                            _ => None,
                        }
                    }
                    _ => None,
                }
                .ok_or_else(|| refusal("a scalar subquery that is correlated by anything but equality"))?,
            );
        }
        let aggregates = find_aggregate_exprs([&value.expr]);
        let originals: Vec<Expr> = keys.iter().chain(&aggregates).cloned().collect();
        let mut results = originals.clone();
        // The keys are normalised already, so their type no longer matters.
        let grouping = Grouping { keys: keys.into_iter().map(|key| Value::new(key, Type::Null)).collect(), sets: None };
        let mut checked = value.expr.clone();
        let exprs = results.iter_mut().chain([&mut checked]).collect();
        let plan = self.group(block.plan, &grouping, exprs, "of a scalar subquery is not in an aggregate")?;

        let (mut exprs, mut outputs, mut renames) = (Vec::new(), Vec::new(), Vec::new());
        for (original, result) in originals.into_iter().zip(results) {
            let name = self.fresh_name("scalar");
            exprs.push(result.alias(&name));
            outputs.push(Column::new_unqualified(&name));
            // An outer row without a partner stands for an empty input, which a count does not answer with NULL.
            let read = match &original {
                Expr::AggregateFunction(call) if call.func.name() == "count" => {
                    coalesce(vec![Value::new(column(name), Type::Long), Value::int(0)], self.clock.zone)?.expr
                }
                _ => column(name),
            };
            renames.push((original, read));
        }
        let condition = replace(block.correlation.into_iter().reduce(Expr::and).unwrap_or(lit(true)), &renames)?;
        self.subquery_joins.push(SubqueryJoin {
            plan: project(plan, exprs)?,
            kind: JoinType::Left,
            condition,
            outputs,
        });
        Ok(value.with_expr(replace(value.expr.clone(), &renames)?))
    }
}

fn conjuncts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    match condition {
        ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => [conjuncts(left), conjuncts(right)].concat(),
        ast::Expr::Nested(inner) => conjuncts(inner),
        _ => vec![condition],
    }
}

fn scalar(plan: LogicalPlan) -> Expr {
    Expr::ScalarSubquery(Subquery { subquery: Arc::new(plan), outer_ref_columns: vec![], spans: Spans::new() })
}

fn summary(plan: LogicalPlan, aggregate: Expr) -> Result<Expr> {
    Ok(scalar(LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), [aggregate])?.build()?))
}

fn has_rows(plan: LogicalPlan) -> Result<Expr> {
    Ok(summary(LogicalPlanBuilder::from(plan).limit(0, Some(1))?.build()?, count(lit(1_i64)))?.gt(lit(0_i64)))
}

fn struct_name(values: &[Value]) -> String {
    let label = |(index, value): (usize, &Value)| match value.expr {
        Expr::Column(_) => format!("{0}, {0}", value.name),
        _ => format!("col{}, {}", index + 1, value.name),
    };
    format!("named_struct({})", values.iter().enumerate().map(label).collect::<Vec<_>>().join(", "))
}
