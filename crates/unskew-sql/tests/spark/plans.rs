//! The fast operators recognise stock expressions, so everyday queries must not gain kernels or casts.

use std::sync::Arc;

use datafusion::catalog::MemTable;
use datafusion::error::Result;
use datafusion::physical_plan::displayable;
use unskew_sql::TableName;

use crate::engine::Engine;

async fn physical_plan(sql: &str) -> Result<String> {
    let engine = Engine::new("UTC", 1).await?;
    let plan = engine.state.create_physical_plan(&engine.plan(sql)?).await?;
    Ok(displayable(plan.as_ref()).indent(true).to_string())
}

#[tokio::test]
async fn decimal_arithmetic_and_conditions_stay_stock() -> Result<()> {
    let plan = physical_plan(
        "SELECT d * (1 - d) + coalesce(d, 0), CASE WHEN i IN (1, 2, 3, 4) THEN l END
         FROM nums WHERE d > 0.5 AND (i BETWEEN 1 AND 9 OR l <> 3)",
    );
    assert!(!plan.await?.contains("spark_"));
    assert!(!physical_plan("SELECT 1 FROM texts WHERE s LIKE 'a%' OR s = p").await?.contains("spark_"));
    Ok(())
}

#[tokio::test]
async fn constants_take_the_type_of_the_column() -> Result<()> {
    for sql in [
        "SELECT id FROM nums WHERE y = 1 AND i > 6.5 AND h IN (1L, 2.0) AND d < 100 AND l = '7'",
        "SELECT id FROM times WHERE d < '2024-01-01' AND d > DATE '2020-01-01' - INTERVAL 3 MONTH",
        "SELECT id FROM times WHERE ntz > TIMESTAMP '2020-01-01 10:00:00' AND ts < DATE '2024-01-01'",
    ] {
        let plan = physical_plan(sql).await?;
        assert!(!plan.contains("CAST") && !plan.contains("spark_"), "{plan}");
    }
    Ok(())
}

#[tokio::test]
async fn equalities_become_hash_joins() -> Result<()> {
    for sql in [
        "SELECT 1 FROM staff s, nums n WHERE s.id = n.id AND n.i + 1 > s.deptid",
        "SELECT 1 FROM staff s JOIN nums n ON s.id <=> n.id",
        "SELECT 1 FROM staff s JOIN nums n ON s.pay > n.d WHERE s.id = n.id + 1",
        "SELECT 1 FROM staff WHERE id NOT IN (SELECT i FROM nums)",
        "SELECT 1 FROM staff s WHERE pay > (SELECT avg(d) FROM nums n WHERE n.id = s.id)",
        "SELECT id FROM staff EXCEPT ALL SELECT i FROM nums",
    ] {
        let plan = physical_plan(sql).await?;
        assert!(plan.contains("HashJoinExec") && !plan.contains("NestedLoop") && !plan.contains("CrossJoin"), "{plan}");
    }
    Ok(())
}

#[tokio::test]
async fn checks_stand_above_stock_aggregates() -> Result<()> {
    let plan = physical_plan("SELECT y, count(*), sum(i), sum(l), sum(d), avg(d), avg(i), max(d) FROM nums GROUP BY y")
        .await?;
    let (above, aggregation) = plan.split_once("AggregateExec").unwrap();
    assert!(above.contains("spark_check_sum") && !aggregation.contains("spark_"), "{plan}");
    Ok(())
}

#[tokio::test]
async fn tpch_queries_run() -> Result<()> {
    const TABLES: [(&str, &str, &str); 8] = [
        ("region", "r", "regionkey name comment"),
        ("nation", "n", "nationkey name regionkey"),
        ("supplier", "s", "suppkey name address nationkey phone acctbal comment"),
        ("customer", "c", "custkey name address nationkey phone acctbal mktsegment comment"),
        ("part", "p", "partkey name mfgr brand type size container"),
        ("partsupp", "ps", "partkey suppkey availqty supplycost"),
        ("orders", "o", "orderkey custkey orderstatus totalprice orderdate orderpriority shippriority comment"),
        (
            "lineitem",
            "l",
            "orderkey partkey suppkey quantity extendedprice discount tax returnflag linestatus shipdate commitdate \
             receiptdate shipinstruct shipmode",
        ),
    ];
    let mut engine = Engine::new("UTC", 2).await?;
    for (table, prefix, columns) in TABLES {
        let column = |name: &str| {
            let is = |endings: &str| endings.split(' ').any(|ending| name.ends_with(ending));
            let value = match () {
                () if is("key size qty") => "1L",
                () if is("bal cost price quantity discount tax") => "CAST(1 AS DECIMAL(15, 2))",
                () if is("date") => "DATE '1995-03-01'",
                () => "'a'",
            };
            format!("{value} AS {prefix}_{name}")
        };
        let (schema, rows) =
            engine.run(&format!("SELECT {}", columns.split(' ').map(column).collect::<Vec<_>>().join(", "))).await?;
        engine.tables.insert(TableName::Name(table.into()), Arc::new(MemTable::try_new(schema, vec![rows])?));
    }
    let mut queries = 0;
    for file in std::fs::read_dir("../../bench/tpch/queries")? {
        let path = file?.path();
        let outcome = engine.run(&std::fs::read_to_string(&path)?).await;
        assert!(outcome.is_ok(), "{}: {outcome:?}", path.display());
        queries += 1;
    }
    assert_eq!(queries, 22);
    Ok(())
}
