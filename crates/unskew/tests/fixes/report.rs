use serde_json::json;
use unskew::Strategy::{Auto, Off};
use unskew::{Options, Report};
use unskew_core::report::Task;

use crate::support::{PARTITIONS, Shops, local, partitioned};

const JOIN: &str = "SELECT t.id, s.city FROM sales t JOIN shops s ON t.shop = s.shop";

fn total(report: &Report, field: impl Fn(&Task) -> u64) -> u64 {
    report.stages.iter().flat_map(|stage| &stage.tasks).map(field).sum()
}

#[tokio::test]
async fn a_skewed_join_is_found_with_its_key() {
    let run = Shops::new().await.run(JOIN, partitioned(Off, 0)).await;
    assert_eq!(total(&run.report, |task| task.shuffle_rows), 21_000);
    assert_eq!(run.progress, (21_000, Some(21_000)));
    assert!((9.6..11.0).contains(&run.report.load.unwrap()));

    let json = serde_json::to_value(&run.report).unwrap();
    let finding = &json["findings"][0];
    assert_eq!((&json["version"], &json["fixes"]), (&json!(1), &json!([])));
    assert_eq!((&finding["kind"], &finding["operator"]), (&json!("skewed-shuffle"), &json!("join")));
    assert_eq!((&finding["keys"], &finding["hot_keys"][0]["values"]), (&json!(["shop"]), &json!(["s0"])));
    assert!((0.57..0.63).contains(&finding["hot_keys"][0]["share"].as_f64().unwrap()));

    let tasks = &run.report.stages[run.report.findings[0].stage].tasks;
    assert_eq!((tasks.len(), tasks.iter().map(|task| task.output_rows).sum()), (PARTITIONS, 20_000));
    assert!(tasks.iter().all(|task| task.seconds > 0.0 && task.shuffle_bytes > task.shuffle_rows));
}

#[tokio::test]
async fn a_key_expression_is_named_by_its_columns() {
    let sql = "SELECT t.id FROM sales t JOIN shops s ON upper(t.shop) = upper(s.shop)";
    let report = Shops::new().await.run(sql, partitioned(Off, 0)).await.report;
    assert_eq!(report.findings[0].keys, ["shop"]);
    assert_eq!(report.findings[0].hot_keys[0].values, [Some("S0".to_owned())]);
}

#[tokio::test]
async fn a_skewed_window_is_found() {
    let sql = "SELECT id, row_number() OVER (PARTITION BY shop ORDER BY id) FROM sales";
    let report = Shops::new().await.check(sql, partitioned(Auto, 0)).await.report;
    assert_eq!((report.findings[0].operator.as_str(), report.findings[0].keys[0].as_str()), ("window", "shop"));
}

#[tokio::test]
async fn nothing_is_found_in_an_even_shuffle_or_in_too_few_partitions() {
    let shops = Shops::new().await;
    let even = shops.run("SELECT a.shop FROM sales a JOIN sales b ON a.id = b.id", partitioned(Off, 0)).await;
    let few = shops.run(JOIN, Options { partitions: Some(2), ..partitioned(Off, 0) }).await;
    assert_eq!((even.report.findings, few.report.findings), (vec![], vec![]));
}

#[tokio::test]
async fn every_row_read_is_counted_once() {
    let shops = Shops::new().await;
    let union = "SELECT id FROM sales UNION ALL SELECT city FROM shops";
    let subquery = "SELECT id FROM sales WHERE id % 9 > (SELECT avg(city) FROM shops) ORDER BY id";
    for sql in [JOIN, union, subquery] {
        for options in [local(Auto), local(Off), partitioned(Auto, 1 << 20)] {
            let run = shops.check(sql, options.clone()).await;
            if options.partitions.is_some() {
                assert_eq!(total(&run.report, |task| task.input_rows), 21_000, "{sql}");
            }
            assert_eq!(run.progress, (21_000, Some(21_000)), "{sql} {options:?}");
        }
    }
}
