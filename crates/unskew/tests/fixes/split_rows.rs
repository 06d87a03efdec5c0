//! However partitions are split and merged, the rows are stock DataFusion's.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::MemTable;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unskew::Strategy::{Auto, Split};
use unskew::{Options, SplitLimits};

use crate::support::{fixed, partitioned, sorted_rows, stock};

const JOINS: [&str; 4] = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
const CONDITIONS: [&str; 4] =
    ["a.k = b.k", "a.k = b.k AND a.v < b.v", "a.k IS NOT DISTINCT FROM b.k", "a.k = b.k AND a.v % 2 = b.v % 2"];

type Rows = Vec<(Option<i64>, i64)>;

/// Even, or with most rows on the key 0 or on NULL.
fn table() -> impl Strategy<Value = Rows> {
    let rows = |hot: Option<i64>, weight, most| {
        let key = prop_oneof![weight => Just(hot), 10 => (0..12i64).prop_map(Some)];
        proptest::collection::vec((key, 0..9i64), 0..most)
    };
    prop_oneof![3 => rows(None, 1, 12), 3 => rows(Some(0), 40, 50), 1 => rows(None, 40, 50)]
}

fn register(context: &SessionContext, name: &str, rows: &Rows, key_type: &DataType) {
    let keys = cast(&Int64Array::from_iter(rows.iter().map(|row| row.0)), key_type).unwrap();
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)));
    let batch = RecordBatch::try_from_iter_with_nullable([("k", keys, true), ("v", values, false)]).unwrap();
    let third = rows.len() / 3;
    let parts = vec![vec![batch.slice(0, third)], vec![batch.slice(third, rows.len() - third)]];
    context.register_table(name, Arc::new(MemTable::try_new(batch.schema(), parts).unwrap())).unwrap();
}

fn query() -> impl Strategy<Value = String> {
    let filtering = select(vec!["LEFT SEMI JOIN", "LEFT ANTI JOIN", "RIGHT SEMI JOIN", "RIGHT ANTI JOIN"]);
    let parts = (select(&JOINS[..]), select(&CONDITIONS[..]), select(&JOINS[..]), filtering, 0..16);
    parts.prop_map(|(join, on, second, filtering, shape)| {
        let ab = format!("a {join} b ON {on}");
        match shape {
            0..3 => format!("SELECT * FROM a {filtering} b ON {on}"),
            3 => "SELECT * FROM a WHERE v = 0 OR EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.v > a.v)".to_owned(),
            // What follows a join relies on its partitioning.
            4 => format!("SELECT a.k, count(*), sum(b.v), count(DISTINCT a.v) FROM {ab} GROUP BY a.k"),
            5 => format!("SELECT b.k, a.v, count(*) FROM {ab} GROUP BY b.k, a.v"),
            6 => format!("SELECT a.k, b.v, sum(a.v) OVER (PARTITION BY a.k ORDER BY b.v) FROM {ab}"),
            7 => format!("SELECT * FROM {ab} {second} c ON a.k = c.k"),
            8 => format!("SELECT * FROM {ab} {filtering} c ON b.k = c.k AND b.v > c.v"),
            9 => format!("SELECT * FROM (SELECT a.k, count(*) n FROM {ab} GROUP BY a.k) t {second} c ON t.k = c.k"),
            10 => format!("SELECT k, count(*) FROM (SELECT a.k FROM {ab} UNION ALL SELECT a.k FROM a JOIN c ON a.k = c.k) GROUP BY k"),
            // The key comes from an earlier aggregate or join.
            11 => format!("SELECT * FROM a {join} (SELECT k, max(v) v FROM b GROUP BY k) b ON {on}"),
            12 => format!("SELECT * FROM {ab} {second} c ON (a.v + b.v) / 8 = c.v"),
            _ => format!("SELECT * FROM {ab}"),
        }
    })
}

fn options() -> impl Strategy<Value = Options> {
    let choices = (select(vec![Split, Split, Auto]), 2..7usize, select(vec![0.0, 1.5, 5.0]), select(vec![40, 1 << 20]));
    choices.prop_map(|(strategy, partitions, factor, advisory_bytes)| Options {
        partitions: Some(partitions),
        split: SplitLimits { factor, floor_bytes: Some(0), advisory_bytes },
        ..partitioned(strategy, 0)
    })
}

fn has_split(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let split = plan.metrics().and_then(|metrics| metrics.sum_by_name("split_partitions"));
    split.is_some_and(|split| split.as_usize() > 0) || plan.children().into_iter().any(has_split)
}

#[test]
fn split_joins_give_the_same_rows() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (cases, split) = (220, Cell::new(0));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let inputs = (query(), options(), select(vec![DataType::Int64, DataType::Utf8View]), [table(), table(), table()]);
    let outcome = TestRunner::new(config).run(&inputs, |(sql, options, key_type, tables)| {
        let [expected, found] = [stock(), fixed(options)].map(|context| {
            ["a", "b", "c"].iter().zip(&tables).for_each(|(name, rows)| register(&context, name, rows, &key_type));
            let plan = runtime.block_on(async { context.sql(&sql).await?.create_physical_plan().await }).unwrap();
            let rows = sorted_rows(&runtime.block_on(collect(Arc::clone(&plan), context.task_ctx())).unwrap());
            split.set(split.get() + u32::from(has_split(&plan)));
            rows
        });
        prop_assert_eq!(expected, found);
        Ok(())
    });
    outcome
        .unwrap_or_else(|failure| panic!("{}", failure.to_string().split_whitespace().collect::<Vec<_>>().join(" ")));
    assert!(split.get() > cases / 4, "only {} were split", split.get());
}
