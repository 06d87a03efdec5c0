use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::check::{Engines, seeded};
use crate::tables::{KEYS, Table, table};

const CONDITIONS: [&str; 5] = [
    "",
    "",
    " AND a.amount > b.amount",
    " AND a.quantity + b.quantity < 30 AND a.short <> b.mixed",
    " AND a.id < b.id",
];

fn queries(on: &str) -> Vec<String> {
    let both = "a.id, a.short, a.huge, a.amount, b.id, b.long, b.extreme, b.weight, b.flag, b.huge, b.day";
    let pairs = ["INNER", "LEFT", "RIGHT", "FULL"].map(|kind| format!("SELECT {both} FROM a {kind} JOIN b ON {on}"));
    let alone = [("a", "LEFT SEMI"), ("a", "LEFT ANTI"), ("b", "RIGHT SEMI"), ("b", "RIGHT ANTI")]
        .map(|(kept, kind)| format!("SELECT {kept}.id, {kept}.mixed FROM a {kind} JOIN b ON {on}"));
    let marked = format!("SELECT a.id FROM a WHERE a.quantity = 1 OR EXISTS (SELECT 1 FROM b WHERE {on})");
    let totals =
        format!("SELECT b.short, a.day, count(*), sum(a.amount - b.price) FROM a FULL JOIN b ON {on} GROUP BY 1, 2");
    [&pairs[..], &alone, &[marked, totals]].concat()
}

proptest! {
    #![proptest_config(seeded(240))]

    #[test]
    fn every_join_type_gives_the_stock_rows(
        (a, b) in (table(), table()),
        keys in prop_oneof![subsequence(KEYS.to_vec(), 1), subsequence(KEYS.to_vec(), 1..=3)],
        equals in select(vec!["=", "=", "IS NOT DISTINCT FROM"]),
        condition in select(CONDITIONS.to_vec()),
        kinds in subsequence((0..10).collect::<Vec<usize>>(), 3),
        threads in 1..4usize,
    ) {
        // Few rows keep the pairs of a hot key few.
        let a = Table { rows: a.rows.min(150), ..a };
        let b = Table { rows: b.rows.min(150), ..b };
        let engines = Engines::with(&[("a", &a), ("b", &b)], threads);
        let on: Vec<_> = keys.iter().map(|key| format!("(a.{key} {equals} b.{key})")).collect();
        let queries = queries(&(on.join(" AND ") + condition));
        for kind in kinds {
            prop_assert!(!engines.check(&queries[kind]).has("HashJoinExec"));
        }
    }
}

#[test]
fn large_tables_are_built_in_parallel() {
    let (a, b) = (Table::large(80_000, 120_000, 1), Table::large(70_000, 120_000, 2));
    let engines = Engines::with(&[("a", &a), ("b", &b)], 3);
    for key in ["id", "dense", "sparse", "long"] {
        let totals = "count(*), count(a.id), count(b.id), sum(a.id * b.id), sum(length(b.mixed)), sum(b.amount)";
        let ran = engines.check(&format!("SELECT {totals} FROM a FULL JOIN b ON a.{key} = b.{key}"));
        assert!(ran.has("SharedJoinExec"));
        assert_eq!(ran.rows_read_directly(), 150_000);
    }
}

#[test]
fn one_key_may_have_more_partners_than_a_chunk_holds() {
    let (a, b) = (Table::large(9_000, 1, 1), Table::large(9_500, 400, 2));
    let engines = Engines::with(&[("a", &a), ("b", &b)], 2);
    engines.check("SELECT count(*), sum(a.id + b.id) FROM a RIGHT JOIN b ON a.short = b.short AND a.id < b.id");
}

#[test]
fn a_chain_of_outer_joins_passes_unmatched_rows_on() {
    let tables = [Table::large(300, 400, 1), Table::large(500, 400, 2), Table::large(900, 400, 3)];
    let engines = Engines::with(&[("a", &tables[0]), ("b", &tables[1]), ("c", &tables[2])], 3);
    engines.check("SELECT a.id, b.id, c.id FROM a FULL JOIN (b FULL JOIN c ON b.long = c.long) ON a.dense = b.dense");
}

#[test]
fn not_in_is_left_to_the_stock_join() {
    let (a, b) = (Table::large(300, 400, 1), Table::large(50, 400, 2));
    let engines = Engines::with(&[("a", &a), ("b", &b)], 2);
    assert!(engines.check("SELECT id FROM a WHERE dense NOT IN (SELECT dense FROM b)").has("HashJoinExec"));
}

#[test]
fn the_build_keys_range_skips_row_groups_only_where_unmatched_rows_are_dropped() {
    let (fact, lookup) = (Table::large(60_000, 100, 1), Table::large(100, 100, 2));
    let engines = Engines::with(&[("f", &fact), ("l", &lookup)], 2);
    let rows_read =
        |join: &str| engines.check(&format!("SELECT count(*), sum(f.amount) FROM {join}")).rows_read_directly();
    assert_eq!(rows_read("f JOIN l ON f.id = l.id + 55000"), 10_100);
    assert_eq!(rows_read("f JOIN l ON f.dense = l.dense JOIN l AS m ON f.id = m.id + 55000"), 10_200);
    assert_eq!(rows_read("f JOIN l ON f.id = l.id AND l.id * l.id = 2"), 100);
    assert_eq!(rows_read("f LEFT JOIN l ON f.id = l.id + 55000"), 60_100);
    assert_eq!(rows_read("f LEFT ANTI JOIN l ON f.id = l.id + 55000"), 60_100);
}
