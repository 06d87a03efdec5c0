use crate::check::Engines;
use crate::tables::Table;

#[test]
fn groups_that_outgrow_the_memory_limit_spill() {
    let (engines, table) = (Engines::new(2, Some(6 << 20)), Table::large(120_000, 1 << 20, 1));
    engines.add("t", &table.batch(), &table.storage);
    let ran = engines.check("SELECT count(*), sum(n) FROM (SELECT long, sum(quantity) AS n FROM t GROUP BY long)");
    assert!(ran.rows_read_directly() < 120_000, "our operator should have given up part of the way");
}

#[test]
fn a_join_table_is_reserved_from_the_pool() {
    let (engines, table) = (Engines::new(2, Some(1 << 20)), Table::large(50_000, 1 << 20, 1));
    engines.add("t", &table.batch(), &table.storage);
    assert!(engines.error("SELECT a.id, b.id FROM t a JOIN t b ON a.long = b.long").contains("SharedJoinExec"));
}
