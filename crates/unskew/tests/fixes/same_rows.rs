//! Whatever the plan, the data and the statistics, the rows and the schema are stock DataFusion's.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::SessionContext;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unskew::Options;
use unskew::Strategy::{Auto, Broadcast, Isolate, Off, PreAggregate, Salt};

use crate::support::{Claiming, fixed, local, partitioned, sorted_rows, stock};

const JOINS: [&str; 4] = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
const CONDITIONS: [&str; 6] = [
    "a.k = b.k",
    "a.k = b.k AND a.g = b.g",
    "a.k = b.k AND a.v < b.v",
    "a.k IS NOT DISTINCT FROM b.k",
    "a.g + 1 = b.g",
    "a.g < b.g",
];
const AGGREGATES: [&str; 17] = [
    "count(*)",
    "count(a.v)",
    "count(b.k)",
    "count(a.v + b.v)",
    "sum(a.v)",
    "sum(b.v * 4611686018427387904)",
    "sum(a.d)",
    "sum(b.d - a.d)",
    "sum(coalesce(b.v, 7))",
    "sum(2)",
    "sum(100 / (a.v + 50))",
    "min(a.k)",
    "max(b.d)",
    "avg(a.v)",
    "avg(b.v)",
    "count(DISTINCT b.v)",
    "sum(a.v) FILTER (WHERE a.g > 0)",
];

#[derive(Clone, Debug)]
struct Table {
    /// Key, group and value.
    rows: Vec<[Option<i32>; 3]>,
    /// `None` for true statistics.
    claimed_rows: Option<Option<usize>>,
}

fn table() -> impl Strategy<Value = Table> {
    let value = |values| proptest::option::weighted(0.85, values);
    let rows = prop_oneof![1 => Just(Vec::new()), 7 => proptest::collection::vec([value(0..4), value(0..3), value(-3..4)], 1..30)];
    let claims = select(vec![None, None, None, Some(None), Some(Some(0)), Some(Some(5000)), Some(Some(1 << 40))]);
    (rows, claims).prop_map(|(rows, claimed_rows)| Table { rows, claimed_rows })
}

impl Table {
    fn provider(&self, key_type: &DataType) -> Arc<dyn TableProvider> {
        let columns = [
            ("k", 0, key_type.clone()),
            ("g", 1, DataType::Int32),
            ("v", 2, DataType::Int64),
            ("d", 2, DataType::Decimal128(12, 2)),
        ];
        let (fields, arrays): (Vec<_>, Vec<ArrayRef>) = columns
            .into_iter()
            .map(|(name, source, data_type)| {
                let array = cast(&Int32Array::from_iter(self.rows.iter().map(|row| row[source])), &data_type).unwrap();
                (Field::new(name, data_type, array.null_count() > 0), array)
            })
            .unzip();
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap();
        if let Some(claimed_rows) = self.claimed_rows {
            return Claiming::new(batch, claimed_rows, 0).table();
        }
        let half = batch.num_rows() / 2;
        let halves = vec![vec![batch.slice(0, half)], vec![batch.slice(half, batch.num_rows() - half)]];
        Arc::new(MemTable::try_new(batch.schema(), halves).unwrap())
    }
}

/// A `FROM` clause in which `a` and `b` are visible.
fn joined() -> impl Strategy<Value = String> {
    (select(&JOINS[..]), select(&CONDITIONS[..]), select(&JOINS[..]), 0..8).prop_map(|(join, on, second, shape)| {
        match shape {
            0 => format!("a {join} b ON {on} {second} c ON c.g = a.g"),
            1 => {
                format!("a {join} (SELECT c.k, b.g, coalesce(b.v, 1) v, c.d FROM b {second} c ON b.k = c.k) b ON {on}")
            }
            2 => format!("a {join} a b ON {on} WHERE a.g <> b.g OR b.g IS NULL"),
            3 => format!("a {join} b ON {on} LEFT ANTI JOIN c ON c.k = a.k AND c.v > b.v"),
            4 => format!("a {join} b ON {on} WHERE a.k NOT IN (SELECT k FROM c WHERE g = 1)"),
            _ => format!("a {join} b ON {on}"),
        }
    })
}

fn totals() -> impl Strategy<Value = String> {
    let groups = select(vec!["", "a.g", "b.g", "a.k, b.g", "a.g + b.g"]);
    (joined(), groups, subsequence(&AGGREGATES[..], 1..5), 0..6).prop_map(|(from, group, aggregates, form)| {
        let aggregates = aggregates.join(", ");
        match (group, form) {
            ("", _) => format!("SELECT {aggregates} FROM {from}"),
            (_, 0) => format!("SELECT {group}, {aggregates} FROM {from} GROUP BY ROLLUP ({group})"),
            _ => format!("SELECT {group}, {aggregates} FROM {from} GROUP BY {group}"),
        }
    })
}

fn rows() -> impl Strategy<Value = String> {
    let filtering = select(vec!["LEFT SEMI JOIN", "LEFT ANTI JOIN"]);
    prop_oneof![
        3 => joined().prop_map(|from| format!("SELECT a.k, a.v, b.k, b.d FROM {from}")),
        2 => (filtering, select(&CONDITIONS[..])).prop_map(|(join, on)| format!("SELECT a.* FROM a {join} b ON {on}")),
        1 => select(vec![
            "SELECT * FROM a WHERE k NOT IN (SELECT k FROM b)",
            "SELECT * FROM a WHERE g = 0 OR EXISTS (SELECT 1 FROM b WHERE b.k = a.k)",
            "SELECT * FROM a WHERE v < (SELECT count(*) - 5 FROM b JOIN c ON b.k = c.k)",
            "SELECT a.k, b.v FROM a CROSS JOIN b",
        ])
        .prop_map(str::to_owned),
    ]
}

fn options() -> impl Strategy<Value = Options> {
    let mut all = vec![local(PreAggregate), partitioned(PreAggregate, 0), partitioned(Auto, 1 << 20)];
    all.extend(
        [Auto, Off, Broadcast, PreAggregate, Salt, Isolate]
            .into_iter()
            .flat_map(|strategy| [local(strategy), partitioned(strategy, 0)]),
    );
    select(all).prop_map(|options| Options { partitions: options.partitions.map(|_| 3), ..options })
}

/// Compares `cases` queries with stock DataFusion, and gives the number that were pre-aggregated.
fn compare(queries: impl Strategy<Value = String>, cases: u32) -> u32 {
    let key_types = select(vec![
        DataType::Int32,
        DataType::Utf8View,
        DataType::Utf8,
        DataType::Date32,
        DataType::Decimal128(20, 1),
    ]);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let pre_aggregated = Cell::new(0);
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let inputs = (queries, options(), key_types, [table(), table(), table()]);
    let outcome = TestRunner::new(config).run(&inputs, |(sql, options, key_type, tables)| {
        let run = async |context: SessionContext| {
            for (name, table) in ["a", "b", "c"].into_iter().zip(&tables) {
                context.register_table(name, table.provider(&key_type))?;
            }
            let plan = context.sql(&sql).await?.create_physical_plan().await?;
            let text = displayable(plan.as_ref()).indent(false).to_string();
            pre_aggregated.set(pre_aggregated.get() + u32::from(text.contains("__unskew")));
            Ok::<_, TestCaseError>((plan.schema(), sorted_rows(&collect(plan, context.task_ctx()).await?)))
        };
        let case = format!("{sql} with {:?} on {:?} partitions", options.strategy, options.partitions);
        prop_assert_eq!(runtime.block_on(run(stock()))?, runtime.block_on(run(fixed(options)))?, "{}", case);
        Ok(())
    });
    outcome
        .unwrap_or_else(|failure| panic!("{}", failure.to_string().split_whitespace().collect::<Vec<_>>().join(" ")));
    pre_aggregated.get()
}

#[test]
fn totals_over_joins() {
    let cases = 250;
    assert!(compare(totals(), cases) > cases / 5);
}

#[test]
fn rows_of_joins() {
    compare(rows(), 150);
}
