use unskew::Strategy::{Auto, Off, PreAggregate};
use unskew_core::report::FixKind;

use crate::support::{Shops, batches, fixed, generate, local, partitioned, plan_text, sorted_rows, write_parquet};

const BY_CITY: &str =
    "SELECT s.city, count(*), sum(t.amount) FROM sales t JOIN shops s ON t.shop = s.shop GROUP BY s.city";
const BY_CHANNEL: &str =
    "SELECT o.channel, count(*), sum(t.amount) FROM sales t JOIN offers o ON t.shop = o.shop GROUP BY o.channel";

#[tokio::test]
async fn the_busiest_task_shrinks() {
    let shops = Shops::new().await;
    let before = shops.run(BY_CITY, partitioned(Off, 0)).await;
    let after = shops.check(BY_CITY, partitioned(Auto, 0)).await;
    assert_eq!(after.count(FixKind::PreAggregate), 1);
    assert_eq!(after.report.fixes[0].keys, ["shop"]);
    assert!(before.busiest_task() > 12_000 && after.busiest_task() < 500, "{}", after.busiest_task());
}

#[tokio::test]
async fn it_fires_where_the_join_multiplies_rows_and_not_where_it_looks_them_up() {
    let shops = Shops::new().await;
    for options in [local(Auto), partitioned(Auto, 1 << 20)] {
        assert_eq!(shops.check(BY_CHANNEL, options.clone()).await.count(FixKind::PreAggregate), 1);
        assert_eq!(shops.check(BY_CITY, options).await.count(FixKind::PreAggregate), 0);
    }
}

#[tokio::test]
async fn every_aggregate_of_spark_sql_moves_below_the_join() {
    let shops = Shops::new().await;
    let sql = "SELECT count(t.id), sum(t.id), sum(t.amount), avg(t.id), avg(t.amount), min(t.amount), max(t.id),
                      max(CAST(t.amount AS DOUBLE)), sum(t.amount * 2), sum(s.city), sum(s.fee), avg(s.fee)
               FROM sales t LEFT JOIN shops s ON t.shop = s.shop";
    let run = shops.check(sql, partitioned(Auto, 0)).await;
    assert_eq!(run.count(FixKind::PreAggregate), 1);
    assert!(run.busiest_task() < 500);
}

#[tokio::test]
async fn it_declines_where_the_rows_would_not_shrink() {
    let sql = BY_CITY.replace("GROUP BY", "WHERE t.id > s.fee GROUP BY");
    assert_eq!(Shops::new().await.check(&sql, partitioned(Auto, 0)).await.count(FixKind::PreAggregate), 0);
}

#[tokio::test]
async fn both_sides_of_a_join_that_is_hot_on_both() {
    let sql = "SELECT count(*), sum(a.amount), sum(b.amount) FROM sales a JOIN sales b ON a.shop = b.shop";
    let run = Shops::new().await.run(sql, local(Auto)).await;
    assert_eq!(run.count(FixKind::PreAggregate), 2);
    let pairs = 12_008 * 12_008 + 999 * 8 * 8;
    assert!(run.rows[0].starts_with(&format!("{pairs}|")), "{:?}", run.rows);
}

#[tokio::test]
async fn footers_show_that_the_keys_of_a_large_table_repeat() {
    let shops = Shops::new().await;
    let visits = generate("'s' || (i % 100) AS shop", 0, 310_000).await;
    write_parquet(&shops.0.path().join("visits.parquet"), &visits, 100_000);
    let run = shops.run("SELECT count(*) FROM visits a JOIN visits b ON a.shop = b.shop", local(Auto)).await;
    assert_eq!((run.count(FixKind::PreAggregate), run.rows), (2, vec![(100 * 3100 * 3100).to_string()]));
}

#[tokio::test]
async fn through_a_chain_of_joins_and_a_subquery() {
    let sql = "SELECT town, o.channel, sum(paid) FROM (
                   SELECT t.shop, s.city AS town, t.amount AS paid FROM sales t LEFT JOIN shops s ON t.shop = s.shop) x
               JOIN offers o ON x.shop = o.shop GROUP BY town, o.channel";
    let shops = Shops::new().await;
    assert_eq!(shops.check(sql, local(Auto)).await.count(FixKind::PreAggregate), 1);
    assert_eq!(shops.check(sql, local(PreAggregate)).await.count(FixKind::PreAggregate), 3);
}

#[tokio::test]
async fn forced_it_says_why_it_declines() {
    let shops = Shops::new().await;
    let from = "FROM shops s JOIN offers o ON s.shop = o.shop";
    for (select, reason) in [
        ("s.city", "aggregates no join"),
        ("stddev(s.city)", "partial results"),
        ("sum(rand())", "volatile"),
        ("sum(CAST(s.city AS DECIMAL(22, 2)) + o.channel)", "overflow"),
    ] {
        let run = shops.run(&format!("SELECT {select} {from}"), partitioned(PreAggregate, 0)).await;
        assert_eq!(run.report.fixes, [], "{select}");
        assert!(run.notices[0].contains(reason), "{select}: {:?}", run.notices);
    }
}

#[tokio::test]
async fn an_expression_that_can_fail_stays_above_the_join() {
    let context = fixed(local(PreAggregate));
    batches(&context, "CREATE TABLE a (k INT, v INT, s TEXT) AS VALUES (1, 2, '3'), (1, 2, '3'), (2, 0, 'x')").await;
    batches(&context, "CREATE TABLE b (k INT) AS VALUES (1)").await;
    let sql = "SELECT sum(10 / v), sum(CAST(s AS INT)) FROM a JOIN b ON a.k = b.k";
    assert!(plan_text(&context, sql).await.contains("__unskew"));
    assert_eq!(sorted_rows(&batches(&context, sql).await), ["10|6"]);

    // The sale with id 5000 has no partner.
    let sql = "SELECT count(10 / (t.id - 5000)) FROM sales t JOIN shops s ON t.id = s.city";
    let run = Shops::new().await.run(sql, local(PreAggregate)).await;
    assert_eq!((run.count(FixKind::PreAggregate), run.rows), (2, vec!["1000".to_owned()]));
}

#[tokio::test]
async fn a_count_of_no_rows_is_zero() {
    let sql = "SELECT count(*), count(t.id), sum(t.amount) FROM sales t JOIN shops s ON t.id = s.city - 10";
    let run = Shops::new().await.run(sql, local(PreAggregate)).await;
    assert!(run.count(FixKind::PreAggregate) > 0);
    assert_eq!(run.rows, ["0|0|NULL"]);
}
