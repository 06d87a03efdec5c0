//! One SELECT: its clauses are bound to expressions first, and then laid out as plan nodes.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind, Spanned};

use super::group::{Grouping, has_aggregate, has_window, replace};
use super::scope::{Named, Prefer, Relation, Scope, only, same_name};
use super::{Binder, Bound, column, project, refuse_any};
use crate::error::{at, excerpt, mistake, refusal, unknown};
use crate::types::Type;
use crate::value::Value;

/// The FROM, WHERE and select list of a correlated subquery.
pub struct Block {
    pub plan: LogicalPlan,
    /// The conditions that refer to the enclosing query.
    pub correlation: Vec<Expr>,
    pub items: Vec<Value>,
    pub is_distinct: bool,
}

impl<'a> Binder<'a> {
    pub(super) fn select(
        &mut self,
        select: &'a ast::Select,
        order_by: Option<&'a ast::OrderBy>,
        correlates: bool,
    ) -> Result<Bound> {
        check_clauses(select).map_err(|error| at(error, select.select_token.0.span))?;
        let first_nameable = self.expect_hints(select);
        let from = self.tables(&select.from)?;
        self.bind_hints(select, &from, first_nameable);
        let Relation { plan, columns } = from;
        let scope = Scope { windows: &select.named_window, ..Scope::of(&columns) };
        let (mut plan, correlation) =
            self.where_clause(plan, select.selection.as_ref(), &Scope { correlates, ..scope })?;
        let mut items = self.items(&select.projection, &scope)?;
        let scope = Scope { aliases: &items, ..scope };
        let grouping = self.grouping(&select.group_by, &scope)?;
        let is_distinct = matches!(select.distinct, Some(ast::Distinct::Distinct));
        if !correlation.is_empty() {
            if grouping.is_some() || select.having.is_some() || items.iter().any(|item| has_window(&item.expr)) {
                return Err(refusal("GROUP BY, HAVING or a window in a correlated subquery"));
            }
            return Ok(Bound::Correlated(Block { plan, correlation, items, is_distinct }));
        }

        let keys: Vec<Expr> = grouping.iter().flat_map(|grouping| &grouping.keys).map(|key| key.expr.clone()).collect();
        let mut having = match &select.having {
            Some(having) => {
                Some(self.expr(having, &Scope { prefer: Prefer::Keys(&keys), ..scope })?.condition("HAVING")?)
            }
            None => None,
        };
        if having.as_ref().is_some_and(has_window) {
            return Err(mistake("HAVING cannot hold a window function"));
        }
        let mut sorts = self.sorts(order_by, &scope)?;
        let selected: Vec<_> = items.iter().map(|item| (item.expr.clone(), column("item"))).collect();
        for sort in &sorts {
            if has_window(&replace(sort.expr.clone(), &selected)?) {
                return Err(mistake("a window function in ORDER BY must be in the select list too"));
            }
        }
        let is_grouped = grouping.is_some() || having.is_some() || items.iter().any(|item| has_aggregate(&item.expr));
        if is_grouped {
            let exprs = outputs(&mut items, &mut sorts).chain(&mut having).collect();
            plan =
                self.group(plan, &grouping.unwrap_or_default(), exprs, "is neither in GROUP BY nor in an aggregate")?;
            plan = self.filter_with_subqueries(plan, Vec::from_iter(having))?;
        } else if sorts.iter().any(|sort| has_aggregate(&sort.expr)) {
            return Err(mistake("ORDER BY can hold an aggregate only if the query aggregates"));
        }
        plan = self.join_subqueries(plan, outputs(&mut items, &mut sorts).map(|expr| &*expr))?;
        plan = self.compute_windows(plan, outputs(&mut items, &mut sorts).collect())?;
        if is_distinct {
            let grouping = Grouping { keys: items.clone(), sets: None };
            plan = self.group(
                plan,
                &grouping,
                outputs(&mut items, &mut sorts).collect(),
                "is in ORDER BY but not in SELECT DISTINCT",
            )?;
        }
        self.project_and_sort(plan, &items, sorts, &columns).map(Bound::Whole)
    }

    /// The ORDER BY of a query that is not a plain SELECT.
    pub(super) fn order(&mut self, relation: Relation, order_by: Option<&'a ast::OrderBy>) -> Result<Relation> {
        let items = relation.values();
        let sorts = self.sorts(order_by, &Scope { aliases: &items, ..Scope::of(&relation.columns) })?;
        if sorts.iter().any(|sort| has_aggregate(&sort.expr) || has_window(&sort.expr)) {
            return Err(refusal("an aggregate or window in the ORDER BY of a set operation"));
        }
        let plan = self.join_subqueries(relation.plan, sorts.iter().map(|sort| &sort.expr))?;
        Ok(Relation { plan: sort(plan, sorts), ..relation })
    }

    fn items(&mut self, projection: &'a [SelectItem], scope: &Scope<'_, 'a>) -> Result<Vec<Value>> {
        let (mut items, mut aliases) = (Vec::new(), Vec::new());
        for item in projection {
            // An item may use the aliases before it.
            let scope = Scope { aliases: &aliases, ..*scope };
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    let value = self.expr(expr, &scope)?;
                    items.push(match own_name(expr) {
                        Some(name) => value.named(name),
                        None => value,
                    });
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let value = self.expr(expr, &scope)?.named(&alias.value);
                    aliases.push(value.clone());
                    items.push(value);
                }
                _ => items.extend(expand_star(item, scope.columns).map_err(|error| at(error, item.span()))?),
            }
        }
        if items.is_empty() { Err(mistake("the query selects no columns")) } else { Ok(items) }
    }

    fn sorts(&mut self, order_by: Option<&'a ast::OrderBy>, scope: &Scope<'_, 'a>) -> Result<Vec<Sort>> {
        let scope = Scope { prefer: Prefer::Aliases, ..*scope };
        let sorts = match order_by.map(|order_by| &order_by.kind) {
            None => vec![],
            Some(ast::OrderByKind::All(options)) => scope.aliases.iter().map(|item| sort_key(item, options)).collect(),
            Some(ast::OrderByKind::Expressions(keys)) => keys
                .iter()
                .map(|key| sort_key(&self.ordinal_or_expr(&key.expr, &scope, "ORDER BY")?, &key.options))
                .collect(),
        };
        sorts.into_iter().filter(|sort| !matches!(sort, Ok(Sort { expr: Expr::Literal(..), .. }))).collect()
    }

    /// A bare INT is a position in the select list.
    pub(super) fn ordinal_or_expr(&mut self, expr: &'a ast::Expr, scope: &Scope<'_, 'a>, place: &str) -> Result<Value> {
        let value = self.expr(expr, scope)?;
        let is_ordinal = value.is_written_literal && value.ty == Type::Int;
        let Some(position) = value.constant_integer().filter(|_| is_ordinal) else { return Ok(value) };
        let item = usize::try_from(position - 1).ok().and_then(|index| scope.aliases.get(index));
        let outside = || {
            mistake(format!("{place} {position} is outside the select list, which has {} columns", scope.aliases.len()))
        };
        item.cloned().ok_or_else(|| at(outside(), expr.span()))
    }

    /// A column of the input passes through under its own name, so that later rules can follow it to its table.
    fn project_and_sort(
        &mut self,
        plan: LogicalPlan,
        items: &[Value],
        mut sorts: Vec<Sort>,
        input: &[Named],
    ) -> Result<Relation> {
        let (mut exprs, mut columns, mut computed) = (Vec::new(), Vec::new(), Vec::new());
        for item in items {
            let is_input =
                matches!(item.expr, Expr::Column(_)) && input.iter().any(|column| column.value.expr == item.expr);
            let result = if is_input && !exprs.contains(&item.expr) {
                exprs.push(item.expr.clone());
                item.expr.clone()
            } else {
                let name = self.fresh_name(&item.name);
                self.column_depths.insert(name.clone(), self.stack_use(&item.expr, &mut 0)?);
                exprs.push(item.expr.clone().alias(&name));
                column(name)
            };
            computed.push((item.expr.clone(), result.clone()));
            columns.push(Named::new(item.with_expr(result)));
        }
        for sort in &mut sorts {
            sort.expr = replace(sort.expr.clone(), &computed)?;
            let needed = sort.expr.column_refs().into_iter().filter(|needed| plan.schema().has_column(needed));
            let mut needed: Vec<_> = needed.cloned().collect();
            needed.sort();
            for unselected in needed.into_iter().map(Expr::Column) {
                if !exprs.contains(&unselected) {
                    let name = self.fresh_name("order");
                    exprs.push(unselected.clone().alias(&name));
                    sort.expr = replace(sort.expr.clone(), &[(unselected, column(name))])?;
                }
            }
        }
        Ok(Relation { plan: sort(project(plan, exprs)?, sorts), columns })
    }
}

fn check_clauses(select: &ast::Select) -> Result<()> {
    let ast::Select {
        select_token: _,
        optimizer_hints: _,
        projection: _,
        from: _,
        selection: _,
        group_by: _,
        having: _,
        named_window: _,
        top_before_distinct: _,
        window_before_qualify: _,
        distinct,
        select_modifiers,
        top,
        exclude,
        into,
        lateral_views,
        prewhere,
        connect_by,
        cluster_by,
        distribute_by,
        sort_by,
        qualify,
        value_table_mode,
        flavor,
    } = select;
    refuse_any([
        (matches!(distinct, Some(ast::Distinct::On(_))), "DISTINCT ON"),
        (top.is_some(), "TOP"),
        (into.is_some(), "SELECT INTO"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (qualify.is_some(), "QUALIFY"),
        (select_modifiers.is_some() || exclude.is_some() || prewhere.is_some(), "this form of SELECT"),
        (value_table_mode.is_some() || *flavor != ast::SelectFlavor::Standard, "this form of SELECT"),
    ])
}

fn outputs<'e>(items: &'e mut [Value], sorts: &'e mut [Sort]) -> impl Iterator<Item = &'e mut Expr> {
    items.iter_mut().map(|item| &mut item.expr).chain(sorts.iter_mut().map(|sort| &mut sort.expr))
}

fn sort(plan: LogicalPlan, expr: Vec<Sort>) -> LogicalPlan {
    if expr.is_empty() { plan } else { LogicalPlan::Sort(logical::Sort { expr, input: Arc::new(plan), fetch: None }) }
}

/// NULL is the smallest value, unless the query says otherwise.
pub(super) fn sort_key(value: &Value, options: &ast::OrderByOptions) -> Result<Sort> {
    let ascends = options.asc.unwrap_or(true);
    Ok(value.key()?.sort(ascends, options.nulls_first.unwrap_or(ascends)))
}

/// A column or field keeps its name, also under a cast.
fn own_name(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Identifier(name) => Some(&name.value),
        ast::Expr::CompoundIdentifier(parts) => Some(&parts.last()?.value),
        ast::Expr::Nested(expr) => own_name(expr),
        ast::Expr::Cast { expr, .. } if !matches!(**expr, ast::Expr::Cast { .. }) => own_name(expr),
        _ => None,
    }
}

fn expand_star(item: &SelectItem, columns: &[Named]) -> Result<Vec<Value>> {
    let (table, options) = match item {
        SelectItem::Wildcard(options) => (None, options),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
            if name.0.len() == 1 =>
        {
            (name.0[0].as_ident(), options)
        }
        _ => return Err(refusal(excerpt(item))),
    };
    let is_wanted = |column: &&Named| table.map_or(!column.is_hidden, |table| column.is_in(&table.value));
    let mut values: Vec<Value> = columns.iter().filter(is_wanted).map(|column| column.value.clone()).collect();
    if let Some(table) = table.filter(|_| values.is_empty()) {
        return Err(unknown("table", &table.value, columns.iter().filter_map(|column| column.table.as_deref())));
    }
    for name in options
        .opt_except
        .iter()
        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements))
    {
        only(&values, &name.value)?
            .ok_or_else(|| unknown("column", &name.value, values.iter().map(|value| value.name.as_str())))?;
        values.retain(|value| !same_name(&value.name, &name.value));
    }
    Ok(values)
}
