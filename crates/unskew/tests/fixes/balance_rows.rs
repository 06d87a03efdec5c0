//! Every fix, join type and hot side gives stock DataFusion's rows, whatever the planner was told about the data.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{Expr, SessionContext};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use unskew::Options;
use unskew::Strategy::{Auto, Isolate, Salt};

use crate::support::{fixed, local, partitioned, sorted_rows, stock};

/// `{}` stands for the condition.
const JOINS: [&str; 11] = [
    "SELECT * FROM a JOIN b ON {}",
    "SELECT * FROM a LEFT JOIN b ON {}",
    "SELECT * FROM a RIGHT JOIN b ON {}",
    "SELECT * FROM a FULL JOIN b ON {}",
    "SELECT a.v FROM a LEFT JOIN b ON {} WHERE a.g <> b.g OR b.g IS NULL",
    "SELECT b.v, a.g FROM a FULL JOIN b ON {} WHERE coalesce(a.v, 5) > 3",
    "SELECT * FROM a LEFT SEMI JOIN b ON {}",
    "SELECT * FROM a LEFT ANTI JOIN b ON {}",
    "SELECT * FROM a RIGHT SEMI JOIN b ON {}",
    "SELECT * FROM a RIGHT ANTI JOIN b ON {}",
    "SELECT * FROM a WHERE g = 0 OR NOT EXISTS (SELECT 1 FROM b WHERE {})",
];
const CONDITIONS: [&str; 7] = [
    "a.k = b.k",
    "a.k = b.k AND a.v < b.v",
    "a.k = b.k AND a.g = b.g",
    "a.k = b.k AND CAST(a.f AS TEXT) = 'x' || b.v OR a.k = b.k AND CAST(a.f AS TEXT) < CAST(b.f AS TEXT)",
    "(a.k IS NOT DISTINCT FROM b.k)",
    "(a.k IS NOT DISTINCT FROM b.k) AND a.v + b.v > 9",
    "a.k = b.k AND a.g * 0 = b.g * 0 AND a.v <> b.g",
];

/// The key that most rows have.
#[derive(Clone, Copy, Debug)]
enum Heat {
    None,
    Key(i32),
    Null,
}

/// What the planner sees of a table.
#[derive(Clone, Copy, Debug)]
enum Told {
    Truth,
    /// Other rows, with another hot key.
    Stale,
    /// No end of rows, all with one key.
    Absurd,
}

/// A table whose rows change between planning and running.
#[derive(Debug)]
struct Rows {
    planned: RecordBatch,
    real: RecordBatch,
    claimed_rows: usize,
    is_running: Arc<AtomicBool>,
}

#[derive(Debug)]
struct Table(Arc<Rows>);

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        self.real.schema_ref()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batch = if self.is_running.load(Ordering::Relaxed) { &self.real } else { &self.planned };
        Box::pin(RecordBatchStreamAdapter::new(batch.schema(), futures::stream::iter([Ok(batch.clone())])))
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.0.real.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.0.claimed_rows)))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        StreamingTable::try_new(self.schema(), vec![self.0.clone()])?.scan(state, projection, filters, limit).await
    }
}

struct Cases {
    runner: TestRunner,
    /// Which parts of a fix some plan has held.
    seen: BTreeSet<&'static str>,
}

impl Cases {
    fn new() -> Self {
        Self { runner: TestRunner::deterministic(), seen: BTreeSet::new() }
    }

    fn draw<T>(&mut self, strategy: impl Strategy<Value = T>) -> T {
        strategy.new_tree(&mut self.runner).unwrap().current()
    }

    fn batch(&mut self, rows: usize, heat: Heat, key_type: &DataType) -> RecordBatch {
        let mut column = |values| self.draw(proptest::collection::vec(proptest::option::weighted(0.9, values), rows));
        let keys = column(0..30).into_iter().enumerate().map(|(row, key)| match heat {
            Heat::Key(hot) if row % 3 > 0 => Some(hot),
            Heat::Null if row % 3 > 0 => None,
            _ => key,
        });
        let keys = cast(&Int32Array::from_iter(keys), key_type).unwrap();
        let floats =
            Float64Array::from_iter(column(0..3).into_iter().map(|at| Some([0.0, -0.0, f64::NAN][at? as usize])));
        let columns: [(_, ArrayRef, _); 4] = [
            ("k", keys, true),
            ("g", Arc::new(Int32Array::from(column(0..2))), true),
            ("v", Arc::new(Int32Array::from(column(0..12))), true),
            ("f", Arc::new(floats), true),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    }

    async fn check(&mut self, sql: &str, options: Options, heats: [Heat; 2], told: Told) {
        let types = vec![DataType::Int32, DataType::Utf8View, DataType::Float64, DataType::Decimal128(20, 1)];
        let key_type = self.draw(select(types));
        let is_running = Arc::new(AtomicBool::new(false));
        let tables = heats.map(|heat| {
            let real = self.batch(if matches!(heat, Heat::None) { 30 } else { 60 }, heat, &key_type);
            // Enough rows for a fix to be worth its while.
            let (planned, claimed_rows) = match (told, heat) {
                (Told::Truth, _) if options.strategy != Auto => (real.clone(), real.num_rows()),
                (Told::Truth, Heat::None) | (Told::Stale, Heat::Key(_) | Heat::Null) => {
                    (self.batch(30, Heat::None, &key_type), 30)
                }
                (Told::Truth, _) => (self.batch(1800, heat, &key_type), 1800),
                (Told::Stale, Heat::None) => (self.batch(1800, Heat::Key(7), &key_type), 1800),
                (Told::Absurd, _) => {
                    (self.batch(600, Heat::Key(1), &key_type), 600 * self.draw(select(vec![0, 1, 100, 1 << 40])))
                }
            };
            Arc::new(Rows { planned, real, claimed_rows, is_running: Arc::clone(&is_running) })
        });
        let mut run = async |context: SessionContext| {
            for (name, rows) in ["a", "b"].into_iter().zip(&tables) {
                context.register_table(name, Arc::new(Table(Arc::clone(rows)))).unwrap();
            }
            let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
            is_running.store(true, Ordering::Relaxed);
            let text = displayable(plan.as_ref()).indent(false).to_string();
            self.seen
                .extend(["unskew_row", "UnnestExec", "unskew_fence"].into_iter().filter(|part| text.contains(part)));
            let rows = collect(Arc::clone(&plan), context.task_ctx()).await;
            (plan.schema(), sorted_rows(&rows.unwrap_or_else(|error| panic!("{sql}: {error}\n{text}"))), text)
        };
        let (schema, rows, plan) = run(fixed(options.clone())).await;
        let (stock_schema, stock_rows, _) = run(stock()).await;
        let case = format!("{sql}, {:?}, {heats:?}, {told:?}, {key_type}", options.strategy);
        assert_eq!(schema, stock_schema, "{case}");
        assert!(rows == stock_rows, "{} rows for {} in {case}\n{plan}", rows.len(), stock_rows.len());
    }
}

const HEATS: [[Heat; 2]; 5] = [
    [Heat::Key(1), Heat::None],
    [Heat::None, Heat::Key(1)],
    [Heat::Key(1), Heat::Key(1)],
    [Heat::Key(1), Heat::Key(2)],
    [Heat::Null, Heat::Null],
];

fn four_tasks(strategy: unskew::Strategy, broadcast_limit: u64) -> Options {
    Options { partitions: Some(4), ..partitioned(strategy, broadcast_limit) }
}

async fn every_join(options: Options) -> BTreeSet<&'static str> {
    let mut cases = Cases::new();
    for join in JOINS {
        for heats in HEATS {
            for told in [Told::Truth, Told::Stale, Told::Absurd] {
                let sql = join.replace("{}", cases.draw(select(&CONDITIONS[..])));
                cases.check(&sql, options.clone(), heats, told).await;
            }
        }
    }
    cases.seen
}

#[tokio::test]
async fn salt_and_grid() {
    assert_eq!(every_join(four_tasks(Salt, 0)).await.len(), 3);
}

#[tokio::test]
async fn isolate() {
    assert!(every_join(four_tasks(Isolate, 0)).await.contains("unskew_fence"));
}

#[tokio::test]
async fn fixes_combined_by_the_cost_model() {
    assert_eq!(every_join(four_tasks(Auto, 60)).await.len(), 3);
}

#[tokio::test]
async fn chains_self_joins_and_the_local_plan() {
    let mut cases = Cases::new();
    for from in [
        "a FULL JOIN a b ON a.k = b.k AND a.v < b.v",
        "a LEFT JOIN b ON a.k = b.k AND a.v = b.v + 9 FULL JOIN b c ON c.k = a.k AND c.v = 3",
        "a JOIN b ON a.k = b.k AND a.v > b.v + 8 RIGHT JOIN b c ON c.v = a.v",
        "a LEFT JOIN b ON a.k = b.k AND a.v = 1 LEFT JOIN b c ON c.k = b.k AND c.v = 2 WHERE coalesce(a.g, c.g) <> b.v",
        "a FULL JOIN (SELECT k, count(*) v FROM b GROUP BY k) b ON a.k = b.k",
    ] {
        for options in [four_tasks(Salt, 0), four_tasks(Isolate, 0), four_tasks(Auto, 60), local(Salt), local(Isolate)]
        {
            let heats = cases.draw(select(&HEATS[..]));
            cases.check(&format!("SELECT a.k, a.v, b.v FROM {from}"), options, heats, Told::Truth).await;
        }
    }
    assert_eq!(cases.seen.len(), 3);
}
