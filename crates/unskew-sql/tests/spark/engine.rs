//! A session with the tables of `tables.slt`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionConfig;
use unskew_sql::{Query, TableName, with_spark_semantics};

pub struct Engine {
    pub state: SessionState,
    pub tables: HashMap<TableName, Arc<dyn TableProvider>>,
}

impl Engine {
    pub async fn new(timezone: &str, partitions: usize) -> Result<Self> {
        let builder = SessionStateBuilder::new().with_config(SessionConfig::new().with_target_partitions(partitions));
        let mut engine = Self { state: with_spark_semantics(builder, timezone)?.build(), tables: HashMap::new() };
        for block in include_str!("tables.slt").split("\n\n") {
            if let Some((name, sql)) = block.strip_prefix("table ").and_then(|rest| rest.split_once('\n')) {
                let (schema, batches) = engine.run(sql).await?;
                // Slices, so that kernels meet arrays with an offset and arrays of one row.
                let halves = |batch: &RecordBatch| [batch.slice(0, 1), batch.slice(1, batch.num_rows() - 1)];
                let batches = batches.iter().filter(|batch| batch.num_rows() > 0).flat_map(halves).collect();
                engine
                    .tables
                    .insert(TableName::Name(name.to_lowercase()), Arc::new(MemTable::try_new(schema, vec![batches])?));
            }
        }
        Ok(engine)
    }

    pub fn plan(&self, sql: &str) -> Result<LogicalPlan> {
        let query = Query::parse(sql, &BTreeMap::new())?;
        let needed =
            query.tables().into_iter().filter_map(|name| Some((name.clone(), self.tables.get(&name)?.clone())));
        query.plan(&self.state, &needed.collect())
    }

    pub async fn run(&self, sql: &str) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let plan = self.state.create_physical_plan(&self.plan(sql)?).await?;
        Ok((plan.schema(), collect(plan, self.state.task_ctx()).await?))
    }
}
