//! Which fix a skewed join gets, what it does to the load, and the advice that it must not follow.

use std::fs::File;

use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use unskew::Options;
use unskew::Strategy::{Auto, Isolate, Off, Salt};
use unskew_core::report::FixKind::{self, Grid, NullKeys, Placement};

use crate::support::{Run, Shops, generate, local, partitioned, write_parquet};

const JOIN: &str = "SELECT t.id, s.city FROM sales t JOIN shops s ON t.shop = s.shop";
/// Room for some partners, but not for a table.
const SMALL: u64 = 1000;

async fn add(shops: &Shops, table: &str, columns: &str, rows: usize) {
    write_parquet(&shops.0.path().join(format!("{table}.parquet")), &generate(columns, 0, rows).await, 2500);
}

/// 10,000 `visits`: 60% without a shop, and 20% in `s0`.
async fn with_visits() -> Shops {
    let shops = Shops::new().await;
    add(&shops, "visits", "i AS id, 's' || CASE WHEN i % 5 = 3 THEN 0 WHEN i % 5 = 4 THEN i / 5 END AS shop", 10_000)
        .await;
    shops
}

fn kinds(run: &Run) -> Vec<FixKind> {
    let mut kinds: Vec<_> = run.report.fixes.iter().map(|fix| fix.kind).collect();
    kinds.dedup();
    kinds
}

fn load(run: &Run) -> f64 {
    run.report.load.unwrap()
}

#[tokio::test]
async fn a_hot_key_is_isolated_if_its_partners_fit_and_salted_if_not() {
    let shops = Shops::new().await;
    assert!(load(&shops.run(JOIN, partitioned(Off, SMALL)).await) > 9.0);
    for join in ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"] {
        let sql = JOIN.replace("JOIN", join);
        let isolated = shops.check(&sql, partitioned(Auto, SMALL)).await;
        assert_eq!(kinds(&isolated), [FixKind::Isolate], "{join}");
        assert!(isolated.report.fixes.iter().map(|fix| fix.broadcast_bytes).sum::<u64>() <= SMALL);
        let salted = shops.check(&sql, partitioned(Auto, 0)).await;
        assert_eq!(salted.count(FixKind::Salt), 1, "{join}");
        assert!(load(&isolated) < 0.7 && load(&salted) < 1.3, "{join}: {} {}", load(&isolated), load(&salted));
    }
}

#[tokio::test]
async fn it_is_as_even_beside_a_table_five_times_larger() {
    let shops = Shops::new().await;
    add(&shops, "all_shops", "'s' || i AS shop, i AS city", 100_000).await;
    let sql = JOIN.replace("shops", "all_shops");
    assert!(load(&shops.run(&sql, partitioned(Off, SMALL)).await) > 2.9);
    assert!(load(&shops.check(&sql, partitioned(Auto, SMALL)).await) < 1.2);
}

#[tokio::test]
async fn a_key_that_is_hot_on_both_sides_gets_a_grid_even_if_a_side_could_be_broadcast() {
    let shops = Shops::new().await;
    add(&shops, "bids", "1 + i * 0 AS item, i AS price", 1200).await;
    let sql =
        "SELECT max(a.price - b.price), count(*) FROM bids a JOIN bids b ON a.item = b.item AND a.price < b.price";
    let run = shops.run(sql, partitioned(Auto, 1 << 20)).await;
    assert_eq!((kinds(&run), &run.rows[..]), (vec![Grid], &[format!("-1|{}", 1200 * 1199 / 2)][..]));
    let join = run.report.stages.iter().find(|stage| stage.name.contains("join")).unwrap();
    assert!(join.tasks.len() == 16 && join.skew_ratio() < 1.2 && join.most_shuffle_rows() < 700, "{join:?}");
}

#[tokio::test]
async fn warm_keys_are_placed_by_weight() {
    let shops = Shops::new().await;
    add(&shops, "orders", "i AS id, 's' || (i % 48) AS shop", 20_000).await;
    let sql = JOIN.replace("sales", "orders");
    assert!(load(&shops.run(&sql, partitioned(Off, SMALL)).await) > 1.5);
    let run = shops.check(&sql, partitioned(Auto, SMALL)).await;
    assert_eq!(kinds(&run), [Placement]);
    assert!(load(&run) < 1.1, "{}", load(&run));
}

#[tokio::test]
async fn even_data_gets_no_fix() {
    let shops = Shops::new().await;
    add(&shops, "orders", "i AS id, i % 5000 AS sale", 20_000).await;
    let sql = "SELECT t.shop, count(*) FROM orders o JOIN sales t ON o.sale = t.id GROUP BY t.shop";
    assert_eq!(shops.check(sql, partitioned(Auto, SMALL)).await.report.fixes, []);
}

#[tokio::test]
async fn a_key_that_is_hot_in_one_row_group_only_is_found() {
    let shops = Shops::new().await;
    let key = "CASE WHEN i BETWEEN 200000 AND 239999 AND i % 4 > 0 THEN 7 ELSE i * 7919 % 1000003 END";
    let batches = generate(&format!("{key} AS sale"), 0, 320_000).await;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_enabled(false);
    let properties = properties.set_max_row_group_row_count(Some(40_000)).build();
    let file = File::create(shops.0.path().join("refunds.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batches[0].schema(), Some(properties)).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.close().unwrap();
    let run = shops.run("SELECT t.shop FROM refunds r JOIN sales t ON r.sale = t.id", partitioned(Auto, SMALL)).await;
    assert!(kinds(&run) == [FixKind::Isolate] && load(&run) < 1.1, "{:?} {}", kinds(&run), load(&run));
}

#[tokio::test]
async fn rows_that_are_all_alike_are_salted_by_their_place_in_the_file() {
    let sql = "SELECT s.city FROM sales t JOIN shops s ON t.shop = s.shop";
    let run = Shops::new().await.check(sql, partitioned(Salt, 0)).await;
    assert!(load(&run) < 1.3, "{}", load(&run));
}

#[tokio::test]
async fn an_input_that_could_change_is_read_once() {
    let shops = Shops::new().await;
    let sql =
        "SELECT t.id, t.luck < 2, s.city FROM (SELECT *, rand() AS luck FROM sales) t JOIN shops s ON t.shop = s.shop";
    let run = shops.check(sql, partitioned(Auto, SMALL)).await;
    assert_eq!((kinds(&run), run.progress.0), (vec![FixKind::Salt], 21_000));
    let forced = shops.check(sql, partitioned(Isolate, SMALL)).await;
    assert!(forced.report.fixes.is_empty() && forced.notices[0].contains("twice"), "{:?}", forced.notices);
}

#[tokio::test]
async fn a_fix_adds_no_error() {
    let shops = Shops::new().await;
    for sql in [
        // The key fails on a row that the filter drops.
        "SELECT t.id FROM (SELECT * FROM sales WHERE id <> 5) t JOIN shops s ON 9 DIV (t.id - 5) = s.fee",
        // The filter fails on the hot shop if it has no partner, but it has.
        "SELECT s.fee FROM sales t RIGHT JOIN shops s ON t.shop = s.shop WHERE 1 / (s.fee + coalesce(t.id, -1) + 1) > 0",
        "SELECT 1 / (s.fee + coalesce(t.id, -1) + 1) FROM sales t RIGHT JOIN shops s ON t.shop = s.shop",
    ] {
        for strategy in [Salt, Isolate] {
            assert!(!shops.check(sql, partitioned(strategy, 0)).await.report.fixes.is_empty(), "{sql}");
        }
    }
}

#[tokio::test]
async fn not_in_and_null_safe_keys() {
    let shops = with_visits().await;
    for sql in [
        "SELECT id FROM sales WHERE shop NOT IN (SELECT shop FROM shops WHERE city > 0)",
        "SELECT id FROM visits WHERE shop NOT IN (SELECT shop FROM shops WHERE city > 0)",
        "SELECT fee FROM shops WHERE shop NOT IN (SELECT shop FROM visits)",
        "SELECT v.id, s.fee FROM visits v JOIN (SELECT nullif(shop, 's1') shop, fee FROM shops) s ON v.shop <=> s.shop",
    ] {
        let run = shops.check(sql, partitioned(Auto, SMALL)).await;
        assert!(!run.report.fixes.is_empty() && load(&run) < 1.3, "{sql}: {}", load(&run));
    }
}

#[tokio::test]
async fn a_retry_sends_every_row_where_it_went_before() {
    let shops = Shops::new().await;
    let tasks = async |threads| {
        let run = shops.run(JOIN, Options { threads: Some(threads), ..partitioned(Salt, 0) }).await;
        let join = run.report.stages.into_iter().find(|stage| stage.name.contains("join")).unwrap();
        join.tasks.iter().map(|task| (task.shuffle_rows, task.shuffle_bytes)).collect::<Vec<_>>()
    };
    assert_eq!(tasks(1).await, tasks(3).await);
}

#[tokio::test]
async fn a_salt_is_not_part_of_the_key() {
    let shops = Shops::new().await;
    add(&shops, "lookalikes", "CASE WHEN i = 999 THEN 's0' ELSE 's0_' || i END AS shop, i AS city", 1000).await;
    let run = shops.check(&JOIN.replace("shops", "lookalikes"), partitioned(Salt, 0)).await;
    assert_eq!((run.count(FixKind::Salt), run.rows.len()), (1, 12_008));
}

#[tokio::test]
async fn null_keys_stay_in_outer_and_anti_joins_and_match_no_stand_in() {
    let shops = with_visits().await;
    add(&shops, "known", "CASE WHEN i = 1 THEN 'UNKNOWN' WHEN i > 2 OR i = 0 THEN 's' || i END AS shop", 2000).await;
    for (join, rows) in [("LEFT JOIN", 10_000), ("LEFT ANTI JOIN", 6002), ("JOIN", 3998)] {
        for strategy in [Auto, Salt, Isolate] {
            let sql = format!("SELECT v.* FROM visits v {join} known k ON v.shop = k.shop");
            let run = shops.check(&sql, partitioned(strategy, SMALL)).await;
            assert_eq!((run.rows.len(), run.count(NullKeys)), (rows, 1), "{join} {strategy}");
            assert!(load(&run) < 1.5, "{join} {strategy}: {}", load(&run));
        }
    }
}

#[tokio::test]
async fn a_copied_row_without_a_partner_is_emitted_once() {
    let shops = Shops::new().await;
    let sql = "SELECT o.channel FROM offers o LEFT JOIN sales t ON o.shop = t.shop AND t.id + o.channel < 1 WHERE o.shop = 's0'
               OR t.id > 0";
    for strategy in [Salt, Isolate] {
        let run = shops.check(sql, partitioned(strategy, 0)).await;
        assert!(run.rows.len() == 50 && !run.report.fixes.is_empty(), "{strategy}");
    }
}

#[tokio::test]
async fn a_tumbling_total_is_not_a_rolling_one() {
    let sql = "SELECT t.id, count(*) OVER (PARTITION BY t.shop ORDER BY t.id RANGE BETWEEN 9 PRECEDING AND CURRENT ROW)
               FROM sales t JOIN shops s ON t.shop = s.shop WHERE t.id < 3000";
    let run = Shops::new().await.check(sql, partitioned(Salt, 0)).await;
    assert!(run.count(FixKind::Salt) == 1 && run.rows.contains(&"100|6".to_owned()));
}

#[tokio::test]
async fn the_result_is_not_shuffled_by_key_again() {
    let run = Shops::new().await.run(JOIN, partitioned(Auto, 0)).await;
    let last = run.report.stages.last().unwrap();
    assert!(last.name.contains("join") && last.tasks.iter().all(|task| task.output_rows < 1600), "{last:?}");
}

#[tokio::test]
async fn one_join_combines_fixes() {
    let shops = Shops::new().await;
    let shop = "CASE WHEN i % 10 < 3 THEN 's0' WHEN i % 10 < 6 THEN 's1' WHEN i % 10 < 7 THEN 's' || (i / 10) END";
    add(&shops, "orders", &format!("i AS id, {shop} AS shop"), 20_000).await;
    let sql = "SELECT t.id, o.channel FROM orders t LEFT JOIN offers o ON t.shop = o.shop AND t.id % 100 < o.channel";
    let run = shops.check(sql, partitioned(Auto, 100)).await;
    assert_eq!([NullKeys, FixKind::Salt, FixKind::Isolate].map(|kind| run.count(kind)), [1; 3], "{:?}", kinds(&run));
}

#[tokio::test]
async fn each_join_of_a_chain_is_balanced() {
    let shops = Shops::new().await;
    let sql = format!("{JOIN} JOIN shops other ON other.shop = t.shop AND other.fee <= t.id");
    let run = shops.check(&sql, partitioned(Auto, SMALL)).await;
    assert!(kinds(&run) == [FixKind::Salt, FixKind::Isolate] && load(&run) < 1.3, "{:?} {}", kinds(&run), load(&run));
}

#[tokio::test]
async fn a_hint_names_a_key_that_no_sample_shows() {
    let sql = "SELECT /*+ SKEW('t', 'size', 1) */ t.id, s.city
               FROM (SELECT id, count(*) AS size FROM sales GROUP BY id) t JOIN shops s ON t.size = s.fee + 0";
    let run = Shops::new().await.check(sql, partitioned(Auto, 0)).await;
    assert!(run.count(FixKind::Salt) == 1 && load(&run) < 3.0, "{:?} {} {:?}", kinds(&run), load(&run), run.notices);
}

#[tokio::test]
async fn the_local_plan_needs_none_of_this() {
    assert_eq!(kinds(&Shops::new().await.run(JOIN, local(Auto)).await), [FixKind::Broadcast]);
}
