//! UNION, INTERSECT, EXCEPT and VALUES.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Union, Values, binary_expr};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier, Spanned};

use super::from::join_plans;
use super::scope::{Named, Relation, Scope};
use super::{Binder, Bound, column, project};
use crate::error::{at, excerpt, mistake, refusal};
use crate::types::Type;
use crate::value::Value;

impl<'a> Binder<'a> {
    pub(super) fn set_expr(&mut self, body: &'a SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => match self.select(select, None, false)? {
                Bound::Whole(relation) => Ok(relation),
                Bound::Correlated(_) => Err(refusal("this correlated subquery")),
            },
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let keeps_duplicates = match set_quantifier {
                    SetQuantifier::All => true,
                    SetQuantifier::Distinct | SetQuantifier::None => false,
                    _ => return Err(refusal(format!("{op} {set_quantifier}"))),
                };
                let (left, right) = (self.set_expr(left)?, self.set_expr(right)?);
                self.set_operation(left, op, keeps_duplicates, right)
            }
            _ => Err(mistake(format!("only queries are supported, not {}", excerpt(body)))),
        }
        .map_err(|error| at(error, body.span()))
    }

    fn set_operation(
        &mut self,
        left: Relation,
        op: &SetOperator,
        keeps_duplicates: bool,
        right: Relation,
    ) -> Result<Relation> {
        let mut rows = vec![left.values(), right.values()];
        self.unify(&mut rows, &op.to_string())?;
        if !keeps_duplicates || *op != SetOperator::Union {
            for value in rows.iter_mut().flatten() {
                value.expr = value.key()?;
            }
        }
        let combined = if *op == SetOperator::Union {
            let names: Vec<String> = rows[0].iter().map(|value| self.fresh_name(&value.name)).collect();
            let renamed = |plan, values: &[Value]| {
                project(plan, values.iter().zip(&names).map(|(value, name)| value.expr.clone().alias(name)).collect())
                    .map(Arc::new)
            };
            let union =
                Union::try_new_with_loose_types(vec![renamed(left.plan, &rows[0])?, renamed(right.plan, &rows[1])?])?;
            let columns = rows[0].iter().zip(&names).map(|(value, name)| Named::new(value.with_expr(column(name))));
            Relation { plan: LogicalPlan::Union(union), columns: columns.collect() }
        } else {
            let left = self.project_fresh(left.plan, &rows[0])?;
            let right = self.project_fresh(right.plan, &rows[1])?;
            let columns = left.columns.clone();
            let ((left, left_keys), (right, right_keys)) =
                (self.matching_keys(left, keeps_duplicates)?, self.matching_keys(right, keeps_duplicates)?);
            let equal = left_keys
                .into_iter()
                .zip(right_keys)
                .map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
            let kind = if *op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
            Relation { plan: join_plans(left, right, kind, equal.reduce(Expr::and))?, columns }
        };
        if keeps_duplicates {
            return Ok(combined);
        }
        let keys = combined.values().into_iter().map(|value| value.expr);
        Ok(Relation {
            plan: LogicalPlanBuilder::from(combined.plan).aggregate(keys, Vec::<Expr>::new())?.build()?,
            ..combined
        })
    }

    /// With ALL, the nth copy of a row matches only the nth copy on the other side.
    fn matching_keys(&mut self, side: Relation, numbers_copies: bool) -> Result<(LogicalPlan, Vec<Expr>)> {
        let mut keys: Vec<Expr> = side.values().into_iter().map(|value| value.expr).collect();
        if !numbers_copies {
            return Ok((side.plan, keys));
        }
        let (mut copy, name) = (WindowFunction::new(row_number_udwf(), vec![]), self.fresh_name("copy"));
        copy.params.partition_by = keys.clone();
        keys.push(column(&name));
        Ok((LogicalPlanBuilder::from(side.plan).window([Expr::from(copy).alias(name)])?.build()?, keys))
    }

    /// Casts each column of the rows to one type.
    fn unify(&self, rows: &mut [Vec<Value>], place: &str) -> Result<()> {
        let width = rows[0].len();
        if let Some(other) = rows.iter().find(|row| row.len() != width) {
            return Err(mistake(format!(
                "{place} needs the same number of columns throughout, not {width} and {}",
                other.len()
            )));
        }
        for index in 0..width {
            if rows.iter().all(|row| row[index].nested.is_some() && row[index].nested == rows[0][index].nested) {
                continue;
            }
            let ty = Type::widest(rows.iter().map(|row| row[index].ty), &format!("column {} of {place}", index + 1))?;
            for row in rows.iter_mut() {
                row[index] = row[index].clone().cast(ty, self.clock.zone)?;
            }
        }
        Ok(())
    }

    fn values(&mut self, values: &'a ast::Values) -> Result<Relation> {
        let mut rows = Vec::new();
        for row in &values.rows {
            rows.push(
                row.content
                    .iter()
                    .map(|expr| self.row_value(expr, &Scope::of(&[]), "VALUES"))
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        let is_text = |row: &Vec<Value>, index: usize| row.get(index).is_some_and(|value| value.ty == Type::Text);
        let texts: Vec<usize> =
            (0..rows[0].len()).filter(|&index| rows.iter().any(|row| is_text(row, index))).collect();
        self.unify(&mut rows, "VALUES")?;
        if let Some(index) = texts.into_iter().find(|&index| !is_text(&rows[0], index)) {
            return Err(mistake(format!("column {} of VALUES cannot mix STRING with other types", index + 1)));
        }
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (index, value) in rows[0].iter().enumerate() {
            let visible = format!("col{}", index + 1);
            let name = self.fresh_name(&visible);
            fields.push(Field::new(&name, value.nested.clone().unwrap_or(value.ty.arrow(self.clock.zone)), true));
            columns.push(Named::new(value.with_expr(column(name)).named(visible)));
        }
        let values: Vec<Vec<Expr>> =
            rows.into_iter().map(|row| row.into_iter().map(|value| value.expr).collect()).collect();
        if values.iter().flatten().any(|expr| expr.any_column_refs() || expr.contains_scalar_subquery()) {
            return Err(refusal("a subquery in VALUES"));
        }
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields))?);
        Ok(Relation { plan: LogicalPlan::Values(Values { schema, values }), columns })
    }
}
