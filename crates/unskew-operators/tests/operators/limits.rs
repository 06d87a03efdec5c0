use crate::check::Engines;
use crate::tables::Table;

#[test]
fn groups_that_outgrow_the_memory_limit_spill() {
    let (engines, table) = (Engines::new(2, Some(6 << 20)), Table::large(120_000, 1 << 20, 1));
    engines.add("t", &table.batch(), &table.storage);
    engines.check("SELECT flag, count(*) FROM t GROUP BY flag");
    assert!(!engines.has_spilled());
    let totals = "count(*), count(long), sum(amount), min(day), avg(weight), max(short)";
    assert!(engines.check(&format!("SELECT dense, {totals} FROM t GROUP BY dense")).has("SharedAggregateExec"));
    assert!(engines.has_spilled());
}

#[test]
fn a_join_table_is_reserved_from_the_pool() {
    let (engines, table) = (Engines::new(2, Some(1 << 20)), Table::large(50_000, 1 << 20, 1));
    engines.add("t", &table.batch(), &table.storage);
    assert!(engines.error("SELECT a.id, b.id FROM t a JOIN t b ON a.long = b.long").contains("SharedJoinExec"));
}
