//! Spark SQL over files, with unskew's fixes and operators.

use std::any::Any;
use std::collections::HashMap;
use std::time::Instant;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;
use unskew_core::explain::Explanation;
use unskew_io::{Catalog, open_table};
use unskew_sql::{Hints, Query, TableName, with_spark_semantics};

use crate::plan::{Planner, QueryHints, Request};
use crate::{Job, Options, Strategy, UnskewExt};

/// Runs Spark SQL on the tables of a [`Catalog`].
pub struct Session {
    options: Options,
    catalog: Catalog,
    state: SessionState,
}

impl Session {
    pub fn new(options: Options, catalog: Catalog) -> Result<Self> {
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(bytes) = options.memory_limit.or_else(default_memory_limit) {
            runtime = runtime.with_memory_limit(bytes, 1.0);
        }
        let builder =
            SessionStateBuilder::new().with_config(SessionConfig::new()).with_runtime_env(runtime.build_arc()?);
        let state = with_spark_semantics(builder, &options.timezone)?.with_unskew(options.clone()).build();
        Ok(Self { options, catalog, state })
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Chooses the query's fixes, and makes it ready to run once.
    pub async fn prepare(&self, query: &Query) -> Result<Job> {
        self.plan(query, self.planner()?, false).await
    }

    /// The fixes that [`Session::prepare`] chooses, and why. It reads samples and runs nothing.
    pub async fn explain(&self, query: &Query) -> Result<Explanation> {
        let mut explanation = self.plan(query, self.planner()?, true).await?.explanation();
        // Pre-aggregation removes hot keys before any join is looked at, so they are found in a plan without it.
        let is_pre_aggregated =
            explanation.joins.iter().any(|join| join.left.pre_aggregated || join.right.pre_aggregated);
        if is_pre_aggregated && self.options.partitions.is_some() {
            let without_fixes = Planner::new(Options { strategy: Strategy::Off, ..self.options.clone() }, None);
            let plain = self.plan(query, &without_fixes, true).await?.explanation();
            explanation.joins.iter_mut().zip(plain.joins).for_each(|(join, plain)| join.start_from(plain));
        }
        Ok(explanation)
    }

    async fn bind(&self, query: &Query) -> Result<(LogicalPlan, Hints)> {
        let mut tables = HashMap::new();
        for name in query.tables() {
            let table = match &name {
                TableName::Name(name) => self.catalog.open(name, &self.state).await?,
                TableName::Path(path) => open_table(path, &self.state).await?,
            };
            tables.insert(name, table);
        }
        query.plan_with_hints(&self.state, &tables)
    }

    fn planner(&self) -> Result<&Planner> {
        let planner: &dyn Any = self.state.query_planner().as_ref();
        planner.downcast_ref().ok_or_else(|| internal_datafusion_err!("the session lost unskew's planner"))
    }

    async fn plan(&self, query: &Query, planner: &Planner, explains: bool) -> Result<Job> {
        let started = Instant::now();
        let (plan, hints) = self.bind(query).await?;
        let plan = self.state.optimize(&plan)?;
        let (hints, notices) = QueryHints::new(hints, &plan);
        let (plan, mut notes) =
            planner.plan(&plan, &self.state, unskew_sql::can_fail, Request { hints, explains }).await?;
        notes.notices.extend(notices);
        Job::new(plan, notes, self.state.task_ctx(), self.options.clone(), started)
    }
}

/// Three quarters of the machine's or container's memory: readers and batches in flight reserve none of theirs.
fn default_memory_limit() -> Option<usize> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let bytes = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    usize::try_from(bytes / 4 * 3).ok().filter(|bytes| *bytes > 0)
}
