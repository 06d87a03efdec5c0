//! A parsed query, and the tables that it reads.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Visit, Visitor};

use crate::error::{excerpt, refusal};
use crate::time::Zone;
use crate::{Hints, bind, syntax};

/// Room for the deepest SQL that the limits allow, in a debug build. Only the pages that are used cost anything.
const STACK_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TableName {
    /// In lower case.
    Name(String),
    Path(String),
}

impl TableName {
    pub(crate) fn of(name: &ast::ObjectName) -> Result<Self> {
        let parts: Option<Vec<_>> = name.0.iter().map(|part| part.as_ident()).collect();
        match parts.as_deref() {
            Some([path]) if matches!(path.quote_style, Some('\'' | '"')) => Ok(Self::Path(path.value.clone())),
            Some([name]) => Ok(Self::Name(name.value.to_lowercase())),
            Some([format, path]) if format.value.eq_ignore_ascii_case("parquet") => Ok(Self::Path(path.value.clone())),
            _ => Err(refusal(format!("the qualified table name {}", excerpt(name)))),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Query {
    tree: Arc<ast::Query>,
}

impl Query {
    /// Parses one query. As in Spark, each `${name}` is first replaced by the variable's text.
    pub fn parse(sql: &str, vars: &BTreeMap<String, String>) -> Result<Self> {
        stacker::grow(STACK_BYTES, || Ok(Self { tree: syntax::parse(sql, vars)?.into() }))
    }

    /// The tables that [`Query::plan`] needs, each once, in the order of the text.
    pub fn tables(&self) -> Vec<TableName> {
        let mut finder = TableFinder::default();
        let _ = self.tree.visit(&mut finder);
        finder.tables
    }

    /// The plan with Spark's semantics and column names, not yet optimised.
    pub fn plan(
        &self,
        state: &SessionState,
        tables: &HashMap<TableName, Arc<dyn TableProvider>>,
    ) -> Result<LogicalPlan> {
        Ok(self.plan_with_hints(state, tables)?.0)
    }

    /// As [`Query::plan`], with the query's hints bound to the plan's scans.
    pub fn plan_with_hints(
        &self,
        state: &SessionState,
        tables: &HashMap<TableName, Arc<dyn TableProvider>>,
    ) -> Result<(LogicalPlan, Hints)> {
        let zone = state.config().options().execution.time_zone.as_deref().map_or(Ok(Zone::UTC), Zone::parse)?;
        stacker::grow(STACK_BYTES, || bind::plan(&self.tree, tables, zone))
    }
}

#[derive(Default)]
struct TableFinder {
    tables: Vec<TableName>,
    /// For each enclosing query: the names of its CTEs, and how many of them have been defined so far.
    ctes: Vec<(Vec<TableName>, usize)>,
}

impl Visitor for TableFinder {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        let names: Vec<_> = ctes.map(|cte| TableName::Name(cte.alias.name.value.to_lowercase())).collect();
        let defined = if query.with.as_ref().is_some_and(|with| with.recursive) { names.len() } else { 0 };
        self.ctes.push((names, defined));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.ctes.pop();
        // The first queries inside a query are its CTEs.
        if let Some((_, defined)) = self.ctes.last_mut() {
            *defined += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        if let ast::TableFactor::Table { name, args: None, .. } = factor
            && let Ok(table) = TableName::of(name)
            && !self.ctes.iter().any(|(names, defined)| names.iter().take(*defined).any(|name| *name == table))
            && !self.tables.contains(&table)
        {
            self.tables.push(table);
        }
        ControlFlow::Continue(())
    }
}
