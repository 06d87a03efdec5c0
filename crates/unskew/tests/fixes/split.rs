use unskew::Strategy::{Auto, Off, Split};
use unskew::{Options, SplitLimits};
use unskew_core::report::{FixKind, Stage};

use crate::support::{PARTITIONS, Run, Shops, generate, local, partitioned, write_parquet};

const JOIN: &str = "SELECT t.id, s.city FROM sales t JOIN shops s ON t.shop = s.shop";

fn forced() -> Options {
    partitioned(Split, 0)
}

fn join_stage(run: &Run) -> &Stage {
    run.report.stages.iter().rfind(|stage| stage.name.contains("join")).unwrap()
}

/// These are shuffled hash joins: splitting needs no sort-merge join, whatever tutorials say.
#[tokio::test]
async fn the_side_that_a_join_keeps_is_split() {
    let shops = Shops::new().await;
    for from in [
        "sales t JOIN shops s",
        "sales t LEFT JOIN shops s",
        "shops s RIGHT JOIN sales t",
        "sales t LEFT SEMI JOIN shops s",
        "sales t LEFT ANTI JOIN shops s",
    ] {
        let run =
            shops.check(&format!("SELECT t.id FROM {from} ON t.shop = s.shop AND t.id % 7 > s.city"), forced()).await;
        assert_eq!((run.count(FixKind::Split), &run.report.fixes[0].keys[..]), (1, &["shop".to_owned()][..]), "{from}");
        assert!(run.report.load.unwrap() < 1.4 && run.report.findings.is_empty(), "{from}: {:?}", run.report.load);
        assert_eq!((join_stage(&run).tasks.len(), run.notices.len()), (PARTITIONS, 0));
    }
}

#[tokio::test]
async fn a_side_is_not_split_if_the_other_keeps_unmatched_rows() {
    let shops = Shops::new().await;
    for (join, notices) in [("LEFT JOIN", 0), ("LEFT ANTI JOIN", 0), ("FULL JOIN", 1)] {
        let sql = format!("SELECT s.city FROM shops s {join} sales t ON t.shop = s.shop AND t.id < s.city + 9");
        let run = shops.check(&format!("{sql} AND t.id % 7 > s.city"), forced()).await;
        assert_eq!((run.count(FixKind::Split), run.notices.len()), (0, notices), "{join}: {:?}", run.notices);
    }
}

#[tokio::test]
async fn hot_rows_of_one_row_group_are_split() {
    let shops = Shops::new().await;
    write_parquet(&shops.0.path().join("one.parquet"), &generate("i AS id, 's0' AS shop", 0, 8000).await, 8000);
    let run = shops.check(&JOIN.replace("sales", "one"), forced()).await;
    assert!(run.busiest_task() < 800, "{}", run.busiest_task());
}

#[tokio::test]
async fn auto_splits_a_key_that_an_aggregate_computes_once_it_is_above_the_floor() {
    let shops = Shops::new().await;
    let sql = "SELECT t.id, s.fee FROM (SELECT id, count(*) AS n FROM sales GROUP BY id) t
               JOIN (SELECT CAST(fee AS BIGINT) AS n, fee FROM shops) s ON t.n = s.n";
    let floor =
        |floor_bytes| Options { split: SplitLimits { floor_bytes, ..Default::default() }, ..partitioned(Auto, 0) };
    let (above, below) = (shops.check(sql, floor(Some(100_000))).await, shops.run(sql, floor(None)).await);
    assert_eq!((above.count(FixKind::Split), below.count(FixKind::Split)), (1, 0));
    assert!(above.report.load.unwrap() < 1.4 && below.report.load.unwrap() > 15.0);
    assert_eq!(shops.run(sql, Options { strategy: Off, ..floor(Some(0)) }).await.report.fixes, []);
}

#[tokio::test]
async fn work_on_the_same_key_follows_a_split_join() {
    let shops = Shops::new().await;
    for sql in [
        "SELECT t.shop, count(*), sum(t.amount - s.fee) FROM sales t JOIN shops s ON t.shop = s.shop GROUP BY t.shop",
        "SELECT t.id, s.city, r.fee FROM sales t JOIN shops s ON t.shop = s.shop LEFT JOIN shops r ON t.shop = r.shop",
    ] {
        let run = shops.check(sql, forced()).await;
        assert!(run.count(FixKind::Split) > 0 && run.report.load.unwrap() < 1.6, "{sql}: {:?}", run.report.load);
    }
}

#[tokio::test]
async fn a_side_with_random_values_is_not_copied() {
    let sql = "SELECT count(DISTINCT r) FROM sales t
               JOIN (SELECT shop, max(city) + rand() AS r FROM shops GROUP BY shop) s ON t.shop = s.shop WHERE t.id % 5 = 0";
    assert_eq!(Shops::new().await.run(sql, forced()).await.rows, ["1"]);
}

#[tokio::test]
async fn a_key_that_is_hot_on_both_sides_gets_a_grid() {
    let sql = "SELECT a.id + b.id FROM sales a JOIN sales b ON a.shop = b.shop WHERE a.id < 300 AND b.id < 300";
    let run = Shops::new().await.check(sql, forced()).await;
    let most = join_stage(&run).tasks.iter().map(|task| task.output_rows).max().unwrap();
    assert!(most < run.rows.len() as u64 / 8, "{most} of {}", run.rows.len());
}

#[tokio::test]
async fn an_even_shuffle_keeps_its_tasks_and_a_tiny_one_is_merged() {
    let shops = Shops::new().await;
    let rows = |run: &Run| Vec::from_iter(join_stage(run).tasks.iter().map(|task| task.shuffle_rows));
    let even = "SELECT a.shop FROM sales a JOIN sales b ON a.id = b.id";
    let (stored, streamed) = (shops.run(even, forced()).await, shops.run(even, partitioned(Off, 0)).await);
    assert_eq!((rows(&stored), stored.report.fixes.len()), (rows(&streamed), 0));
    let tiny = shops.check(&format!("{even} WHERE a.id < 25"), forced()).await;
    assert_eq!(rows(&tiny), [50]);
}

#[tokio::test]
async fn a_shuffle_beyond_the_memory_limit_is_spilled() {
    let sql = "SELECT t.text, t.parts, s.city FROM shops s JOIN
               (SELECT shop, repeat(CAST(max(id) AS STRING), 40) AS text, collect_list(repeat(shop, 9)) AS parts FROM sales GROUP BY shop, id) t
               ON t.shop = s.shop";
    let run = Shops::new().await.check(sql, Options { memory_limit: Some(4_000_000), ..forced() }).await;
    assert_eq!((run.rows.len(), run.count(FixKind::Split)), (20_000, 1));
}

#[tokio::test]
async fn an_order_that_the_shuffle_keeps_survives() {
    let sql = "SELECT a.id FROM range(50) b JOIN range(5000) a ON greatest(a.id % 200 - 150, 0) = b.id ORDER BY a.id LIMIT 900";
    assert_eq!(Shops::new().await.check(sql, forced()).await.count(FixKind::Split), 1);
}

#[tokio::test]
async fn the_local_plan_has_nothing_to_split() {
    let run = Shops::new().await.check(JOIN, local(Split)).await;
    assert!(run.notices[0].contains("--partitions"));
}
