//! `unskew explain`, and the hints that it shows.

use serde_json::{Value, json};

use crate::sandbox::{JOIN, Sandbox};

const ROWS: &str = "SELECT o.id, s.city FROM orders o JOIN shops s ON o.shop = s.shop";

fn explain(sandbox: &Sandbox, sql: &str, flags: &[&str]) -> String {
    sandbox.stdout(&[&["explain", "-c", sql, "--data", "data"], flags].concat())
}

fn explain_json(sandbox: &Sandbox, sql: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&explain(sandbox, sql, &[flags, &["--format", "json"]].concat())).unwrap()
}

#[test]
fn without_a_count_it_speaks_of_this_machine_and_of_200_tasks() {
    let sandbox = Sandbox::new();
    let text = explain(&sandbox, ROWS, &[]);
    for expected in [
        "The run on this machine",
        "Threads share one hash table of shops",
        "Fix: broadcast (query layer)",
        "Broadcast shops to every task, so orders is not shuffled.",
        "Predicted load at 200 partitions",
        "why not",
        "HashJoinExec",
    ] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    let json = explain_json(&sandbox, ROWS, &[]);
    assert_eq!((&json["partitions"], &json["this_machine"]["partitions"]), (&json!(200), &Value::Null));
    assert!(explain(&sandbox, "SELECT 1", &[]).contains("no join"));
}

#[test]
fn the_prediction_is_what_a_run_measures() {
    let sandbox = Sandbox::new();
    for (strategy, field) in [("off", "load_before"), ("salt", "load_after")] {
        let flags = ["--partitions", "16", "--strategy", strategy];
        let explanation = explain_json(&sandbox, ROWS, &flags);
        let join = &explanation["joins"][0];
        assert_eq!((&join["hot_keys"][0]["values"], &join["left"]["keys"]), (&json!([0]), &json!(["shop"])));
        assert_eq!(join["layer"], if strategy == "salt" { json!("data") } else { Value::Null });
        assert!(explanation.get("this_machine").is_none());

        sandbox.query(ROWS, &[&flags[..], &["--report", "r.json"]].concat());
        let measured = sandbox.read_json("r.json")["load"].as_f64().unwrap();
        assert!((join[field].as_f64().unwrap() / measured - 1.0).abs() < 0.15, "{measured} for {join}");
    }
}

#[test]
fn a_pre_aggregated_join_keeps_its_hot_keys_and_its_load_before() {
    let flags = ["--partitions", "16", "--strategy", "pre-aggregate"];
    let join = &explain_json(&Sandbox::new(), JOIN, &flags)["joins"][0];
    assert_eq!((&join["fixes"], &join["hot_keys"][0]["values"]), (&json!(["pre-aggregate"]), &json!([0])));
    assert!(join["load_before"].as_f64().unwrap() > 9.0 && join["load_after"].as_f64().unwrap() < 1.0, "{join}");
}

#[test]
fn it_runs_nothing_and_points_at_mistakes() {
    let sandbox = Sandbox::new();
    let failing = ROWS.replace("o.id,", "o.id / (o.shop - s.shop),");
    sandbox.refuses(&["run", "-c", &failing, "--data", "data"], 1, "zero");
    assert!(explain(&sandbox, &failing, &[]).contains("Join 1"));
    sandbox.refuses(&["explain", "-c", "SELECT nothing FROM shops", "--data", "data"], 1, "^^^^^^^");
}

#[test]
fn it_says_where_adaptive_split_may_step_in() {
    let sandbox = Sandbox::new();
    let outlook = |join: &str| {
        let sql =
            format!("SELECT city FROM (SELECT count(*) AS shop FROM orders GROUP BY id) {join} shops USING (shop)");
        explain_json(&sandbox, &sql, &["--partitions", "8", "--broadcast-limit", "0"])["adaptive_split"][0].to_string()
    };
    assert!(outlook("JOIN").contains("above 5 × the median") && outlook("FULL JOIN").contains("is not split"));
}

#[test]
fn a_skew_hint_brings_a_fix_for_its_keys_and_keeps_the_answer() {
    let sandbox = Sandbox::new();
    let flags = ["--partitions", "8", "--broadcast-limit", "0"];
    let sql = |hint: &str, on: &str| {
        format!("SELECT /*+ {hint} */ o.id, s.city FROM orders o JOIN shops s ON o.shop = s.shop {on} ORDER BY o.id")
    };
    let two_keys = "AND o.id = s.shop";
    for (hint, on, key) in [
        ("SKEW('Orders')", "", json!([0])),
        ("skew(O, 'SHOP')", "", json!([0])),
        ("SKEW('o', 'shop', -7)", "", json!([-7])),
        ("SKEW('o', ('shop'), ('x', NULL, 1, 77L))", "", json!([77])),
        ("SKEW('o', ('id', 'shop'), (5, 6))", two_keys, json!([6, 5])),
        ("SKEW('o', ('shop', 'id'), ((1, 2), (3, 4)))", two_keys, json!([3, 4])),
    ] {
        let join = &explain_json(&sandbox, &sql(hint, on), &flags)["joins"][0];
        let is_routed = |found: &Value| found["values"] == key && found["fix"].is_string();
        assert!(join["hot_keys"].as_array().unwrap().iter().any(is_routed), "{hint}: {join}");
        let csv = ["--format", "csv"];
        assert!(
            sandbox.query(&sql(hint, on), &[&flags[..], &csv].concat()) == sandbox.query(&sql("", on), &csv),
            "{hint}"
        );
    }
}
