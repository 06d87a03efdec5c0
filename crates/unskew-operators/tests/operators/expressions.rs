use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::check::{Engines, seeded};
use crate::tables::{Table, table};

const EXPRESSIONS: [&str; 22] = [
    "amount + price",
    "amount - CAST(quantity AS decimal(9, 4))",
    "amount * price * amount",
    "CAST(extreme AS decimal(20, 0)) + CAST(sparse AS decimal(20, 0))",
    "CAST(extreme AS decimal(20, 0)) * amount",
    "CAST(extreme AS decimal(25, 5))",
    "CAST(price AS decimal(9, 1))",
    "huge + amount",
    "extreme - quantity",
    "small * small",
    "CAST(tiny AS bigint) * 3",
    "coalesce(amount, price, 0)",
    "coalesce(huge, amount)",
    "CASE WHEN flag THEN amount WHEN short > 'k2' THEN price END",
    "CASE WHEN quantity <> 0 THEN dense / quantity ELSE -1 END",
    "CASE WHEN small <> 0 THEN 100 / small END",
    "CASE small WHEN 1 THEN short ELSE long END",
    "coalesce(short, 'none') || '!'",
    "upper(mixed) LIKE '%É1'",
    "day > DATE '2024-10-01' OR amount < price",
    "date_trunc('day', hour)",
    "(long IS NULL) = (amount IS NOT NULL)",
];

const FILTERS: [&str; 6] = [
    "id >= 0",
    "amount > price",
    "small IN (1, 2, 3) AND long LIKE '%3' AND weight < 100",
    "short <> 'k3' AND NOT flag",
    "real > 1",
    "huge < 0 AND quantity BETWEEN 0 AND 20",
];

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn expressions_give_the_stock_values(
        table in table(),
        expressions in subsequence(EXPRESSIONS.to_vec(), 4),
        filter in prop::sample::select(FILTERS.to_vec()),
    ) {
        let engines = Engines::with(&[("t", &table)], 2);
        let expressions = expressions.join(", ");
        let ran = engines.check(&format!("SELECT id, {expressions} FROM t WHERE {filter} GROUP BY ALL"));
        prop_assert!(ran.has("SharedAggregateExec"));
    }
}

#[test]
fn a_dictionary_entry_that_no_row_keeps_raises_no_error() {
    let engines = Engines::with(&[("t", &Table::large(1_000, 5, 1))], 2);
    engines.check("SELECT 100 / small, count(*) FROM t WHERE small <> 0 GROUP BY 1");
    assert!(engines.error("SELECT 100 / small, count(*) FROM t GROUP BY 1").contains("Divide by zero"));
}
