//! `unskew demo`

use std::fs;

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn the_demo_shows_the_skew_fixes_it_and_cleans_up() {
    let sandbox = Sandbox::new();
    let before = sandbox.snapshot();
    let text = sandbox.stdout(&["demo", "--rows", "200000", "--report", "demo.json"]);
    for expected in ["200,000 transactions", "4 hot keys", "mch_megamart", "crisis", "healthy", "answers are equal"] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    let report = sandbox.read_json("demo.json");
    assert_eq!(report["without_fix"]["findings"][0]["keys"], json!(["merchant_id"]));
    assert!(report["without_fix"]["load"].as_f64().unwrap() > 100.0);
    assert!(report["findings"] == json!([]) && report["fixes"] != json!([]), "{}", report["fixes"]);
    fs::remove_file(sandbox.path("demo.json")).unwrap();
    assert!(sandbox.snapshot() == before);
}

#[test]
fn kept_data_is_the_same_each_time_and_never_replaced() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["demo", "--rows", "20000", "--keep", "a"]);
    sandbox.stdout(&["demo", "--rows", "20000", "--keep", "b", "--threads", "1"]);
    let last_file = |folder| fs::read(sandbox.path(folder).join("transactions/part-7.parquet")).unwrap();
    assert!(last_file("a") == last_file("b"));
    let sql = "SELECT count(*) AS n, max(txn_id) AS last FROM transactions JOIN merchants USING (merchant_id)";
    assert_eq!(sandbox.stdout(&["run", "-c", sql, "--data", "a", "--format", "csv"]), "n,last\n20000,19999\n");
    sandbox.refuses(&["demo", "--rows", "10", "--keep", "a"], 1, "transactions");
}
