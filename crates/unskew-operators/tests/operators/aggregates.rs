use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::check::{Engines, seeded};
use crate::tables::{KEYS, Table, table};

const FUNCTIONS: [&str; 20] = [
    "count(*)",
    "count(long)",
    "count(amount) FILTER (WHERE flag)",
    "sum(amount)",
    "sum(dense) FILTER (WHERE small > 1)",
    "sum(quantity)",
    "sum(extreme)",
    "sum(CAST(sparse AS decimal(20, 0)))",
    "sum(huge)",
    "sum(CAST(-huge AS decimal(50, 3)))",
    "sum(CAST(price AS decimal(50, 2)))",
    "sum(weight)",
    "avg(weight) FILTER (WHERE flag)",
    "avg(amount)",
    "min(extreme)",
    "max(extreme)",
    "min(day)",
    "max(hour)",
    "max(amount - price)",
    "min(tiny)",
];

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_function_gives_the_stock_rows(
        table in table(),
        keys in subsequence(KEYS.to_vec(), 0..=3),
        functions in subsequence(FUNCTIONS.to_vec(), 2..=5),
        threads in 1..4usize,
    ) {
        let engines = Engines::with(&[("t", &table)], threads);
        let group_by = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
        let columns = [&keys[..], &functions].concat().join(", ");
        let ran = engines.check(&format!("SELECT {columns} FROM t {group_by}"));
        prop_assert!(!ran.has("AggregateExec"));
    }
}

#[test]
fn many_groups_grow_the_table_and_merge() {
    let engines = Engines::with(&[("t", &Table::large(60_000, 30_000, 1))], 3);
    // Rising, falling and strided integers make the memo refit its axes.
    for keys in ["long", "sparse", "short, day", "id / 100", "-id / 7 * 3600", "id / 5000, tiny", "hour, flag"] {
        let ran = engines.check(&format!("SELECT {keys}, count(*), sum(amount), max(mixed) FROM t GROUP BY {keys}"));
        assert!(ran.has("SharedAggregateExec"));
    }
}

#[test]
fn other_functions_use_their_stock_accumulators() {
    let engines = Engines::with(&[("t", &Table::large(2_000, 30, 1))], 2);
    let sql = "SELECT short, min(long), max(huge), max(weight), bool_and(flag), bit_or(quantity) FROM t GROUP BY short";
    assert!(engines.check(sql).has("SharedAggregateExec"));
}

#[test]
fn what_a_stock_operator_leaves_under_a_null_is_ignored() {
    let engines = Engines::with(&[("t", &Table { null_percent: 70, ..Table::large(200, 100, 1) })], 2);
    engines.check("SELECT max(least) FROM (SELECT min(amount) AS least FROM t GROUP BY ROLLUP (short))");
}

#[test]
fn what_is_not_covered_stays_stock() {
    let engines = Engines::with(&[("t", &Table::large(500, 30, 1))], 2);
    for sql in [
        "SELECT short, day, sum(amount) FROM t GROUP BY ROLLUP (short, day)",
        "SELECT short, count(DISTINCT day), count(DISTINCT id) FROM t GROUP BY short",
        "SELECT short, array_agg(id ORDER BY id) FROM t GROUP BY short",
        "SELECT sum(100 / small) FILTER (WHERE small <> 0) FROM t",
        "SELECT make_array(day), count(*) FROM t GROUP BY 1",
    ] {
        assert!(!engines.check(sql).has("SharedAggregateExec"), "{sql}");
    }
}
