//! The FROM clause: tables, CTEs and joins.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, Spanned, TableFactor};

use super::scope::{Named, Relation, Scope, only, same_name};
use super::{Binder, MAX_DEPTH, too_deep};
use crate::TableName;
use crate::error::{at, excerpt, mistake, refusal, unknown};
use crate::functions::comparison::compare;
use crate::functions::conditional::coalesce;
use crate::value::Value;

impl<'a> Binder<'a> {
    /// As in Spark, a comma binds as tightly as JOIN.
    pub(super) fn tables(&mut self, from: &'a [ast::TableWithJoins]) -> Result<Relation> {
        if from.iter().map(|tables| 1 + tables.joins.len()).sum::<usize>() > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut joined = None;
        for tables in from {
            let mut relation = self.factor(&tables.relation)?;
            if let Some(left) = joined {
                relation = join(left, relation, JoinType::Inner, None)?;
            }
            for next in &tables.joins {
                relation = self.join(relation, next).map_err(|error| at(error, next.span()))?;
            }
            joined = Some(relation);
        }
        joined.map_or_else(|| Ok(Relation { plan: LogicalPlanBuilder::empty(true).build()?, columns: vec![] }), Ok)
    }

    fn factor(&mut self, factor: &'a TableFactor) -> Result<Relation> {
        let relation = match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version: None,
                with_ordinality: false,
                partitions,
                json_path: None,
                sample: None,
                index_hints,
            } if with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty() => {
                let table = match args {
                    Some(args) => self.table_function(name, &args.args),
                    None => self.table(name),
                };
                table.map_err(|error| at(error, name.span()))?.aliased(alias.as_ref())
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                self.query(subquery)?.aliased(alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                self.tables(std::slice::from_ref(table_with_joins))?.aliased(alias.as_ref())
            }
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                Err(refusal("TABLESAMPLE"))
            }
            TableFactor::Pivot { .. } => Err(refusal("PIVOT")),
            TableFactor::Unpivot { .. } => Err(refusal("UNPIVOT")),
            _ => Err(refusal(format!("{} in FROM", excerpt(factor)))),
        };
        relation.inspect(|relation| self.offer_to_hints(factor, relation)).map_err(|error| at(error, factor.span()))
    }

    fn table(&mut self, name: &ast::ObjectName) -> Result<Relation> {
        let table = TableName::of(name)?;
        let (TableName::Name(text) | TableName::Path(text)) = &table;
        let is_named = |cte: &&ast::Cte| matches!(table, TableName::Name(_)) && same_name(&cte.alias.name.value, text);
        if let Some(index) = self.ctes.iter().rposition(is_named) {
            // A CTE sees only those before it.
            let later = self.ctes.split_off(index);
            let relation = self.query(&later[0].query)?.aliased(Some(&later[0].alias));
            self.ctes.extend(later);
            return relation;
        }
        let ctes = self.ctes.iter().map(|cte| cte.alias.name.value.as_str());
        let provider = self.tables.get(&table).ok_or_else(|| unknown("table", text, ctes))?;
        self.scan(text, provider.clone())
    }

    fn scan(&mut self, name: &str, provider: Arc<dyn TableProvider>) -> Result<Relation> {
        let mut scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(provider), None)?;
        if !self.qualifiers.insert(name.to_string()) {
            scan = scan.alias(TableReference::bare(self.fresh_name(name)))?;
        }
        let columns = scan.schema().iter().map(|(qualifier, field)| {
            let value = Value::from_arrow(Expr::from((qualifier, field)), field.data_type(), self.clock.zone);
            Named { table: Some(name.to_string()), ..Named::new(value.named(field.name())) }
        });
        Ok(Relation { columns: columns.collect(), plan: scan.build()? })
    }

    fn table_function(&mut self, name: &ast::ObjectName, args: &'a [ast::FunctionArg]) -> Result<Relation> {
        if !same_name(&name.to_string(), "range") {
            return Err(refusal(format!("the table function `{name}`")));
        }
        let bounds: Option<Vec<i64>> =
            self.arguments(args, &Scope::of(&[]))?.iter().map(Value::constant_integer).collect();
        let (start, end, step) = match bounds.as_deref() {
            Some(&[end]) => (0, end, 1),
            Some(&[start, end]) => (start, end, 1),
            Some(&[start, end, step] | &[start, end, step, _]) if step != 0 => (start, end, step),
            _ => {
                return Err(mistake(
                    "`range` needs constant integers: an end, or a start, an end and a step other than 0",
                ));
            }
        };
        let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)]));
        let series = GenSeriesArgs::Int64Args { start, end, step, include_end: false, name: "range" };
        self.scan("range", Arc::new(GenerateSeriesTable::new(schema, series)))
    }

    fn join(&mut self, left: Relation, next: &'a ast::Join) -> Result<Relation> {
        let (kind, constraint) = match &next.join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinType::Inner, on),
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
            JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
            JoinOperator::FullOuter(on) => (JoinType::Full, on),
            JoinOperator::Semi(on) | JoinOperator::LeftSemi(on) => (JoinType::LeftSemi, on),
            JoinOperator::Anti(on) | JoinOperator::LeftAnti(on) => (JoinType::LeftAnti, on),
            _ => return Err(refusal(excerpt(next))),
        };
        let right = self.factor(&next.relation)?;
        match constraint {
            JoinConstraint::None => join(left, right, kind, None),
            JoinConstraint::On(condition) => {
                let columns = [left.columns.as_slice(), &right.columns].concat();
                let condition = self.row_value(condition, &Scope::of(&columns), "ON")?.condition("ON")?;
                if self.subquery_joins_of(&condition).is_empty() {
                    return join(left, right, kind, Some(condition));
                }
                if kind != JoinType::Inner {
                    return Err(refusal("an IN or correlated subquery in the ON of an outer, semi or anti join"));
                }
                let Relation { plan, columns } = join(left, right, kind, None)?;
                Ok(Relation { plan: self.filter_with_subqueries(plan, vec![condition])?, columns })
            }
            JoinConstraint::Using(names) => {
                let bare = |name: &ast::ObjectName| match name.0.as_slice() {
                    [ast::ObjectNamePart::Identifier(name)] => Ok(name.value.clone()),
                    _ => Err(mistake(format!("USING takes bare column names, not `{name}`"))),
                };
                self.join_using(left, right, kind, &names.iter().map(bare).collect::<Result<Vec<_>>>()?)
            }
            JoinConstraint::Natural => {
                let right_values = right.values();
                let names = left.values().into_iter().map(|value| value.name);
                let shared: Vec<_> =
                    names.filter(|name| right_values.iter().any(|other| same_name(&other.name, name))).collect();
                self.join_using(left, right, kind, &shared)
            }
        }
    }

    /// Each key appears once, ahead of the other columns.
    fn join_using(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinType,
        names: &[String],
    ) -> Result<Relation> {
        let (mut keys, mut hidden, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
        for name in names {
            let (left_key, right_key) = (take_column(&mut left, name)?, take_column(&mut right, name)?);
            let (left_value, right_value) = (left_key.value.clone(), right_key.value.clone());
            conditions.push(compare(left_value.clone(), Operator::Eq, right_value.clone(), self.clock.zone)?);
            let (key, others) = match kind {
                JoinType::LeftSemi | JoinType::LeftAnti => (left_key, vec![]),
                JoinType::Right => (right_key, vec![left_key]),
                JoinType::Full => {
                    let either = coalesce(vec![left_value, right_value], self.clock.zone)?.named(&left_key.value.name);
                    (Named::new(either), vec![left_key, right_key])
                }
                _ => (left_key, vec![right_key]),
            };
            keys.push(key);
            hidden.extend(others.into_iter().map(|other| Named { is_hidden: true, ..other }));
        }
        let Relation { plan, columns } = join(left, right, kind, conditions.into_iter().reduce(Expr::and))?;
        Ok(Relation { plan, columns: [hidden, keys, columns].concat() })
    }
}

fn take_column(relation: &mut Relation, name: &str) -> Result<Named> {
    let values = relation.values();
    only(&values, name)?;
    match relation.columns.iter().position(|column| !column.is_hidden && same_name(&column.value.name, name)) {
        Some(index) => Ok(relation.columns.remove(index)),
        None => Err(unknown("USING column", name, values.iter().map(|value| value.name.as_str()))),
    }
}

fn join(mut left: Relation, right: Relation, kind: JoinType, condition: Option<Expr>) -> Result<Relation> {
    if !matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
        left.columns.extend(right.columns);
    }
    Ok(Relation { plan: join_plans(left.plan, right.plan, kind, condition)?, columns: left.columns })
}

pub(super) fn join_plans(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    condition: Option<Expr>,
) -> Result<LogicalPlan> {
    let left = LogicalPlanBuilder::from(left);
    match condition {
        None if kind == JoinType::Inner => left.cross_join(right),
        _ => left.join_on(right, kind, [condition.unwrap_or(lit(true))]),
    }?
    .build()
}
