//! `unskew run --compare`

use serde_json::{Value, json};

use crate::sandbox::{JOIN, Sandbox};

#[test]
fn each_strategy_that_applies_is_run_and_measured() {
    let sandbox = Sandbox::new();
    let flags = ["--compare", "--partitions", "16", "--format", "json", "--report", "r.json"];
    let comparison: Value = serde_json::from_str(&sandbox.query(JOIN, &flags)).unwrap();
    let trials = comparison["strategies"].as_array().unwrap();
    let trial = |name: &str| trials.iter().find(|trial| trial["strategy"] == name).unwrap();
    let figure = |name, field: &str| trial(name)[field].as_f64().unwrap();
    assert!(figure("off", "load") > 9.0 && figure("split", "load") < 1.5 && figure("auto", "load") < 1.0);
    assert!(figure("off", "shuffled_rows") >= 5050.0 && figure("broadcast", "shuffled_rows") < 50.0);
    assert!(trials.iter().all(|trial| trial["estimated_seconds"].as_f64().unwrap() > 0.0));
    assert_eq!((&comparison["rows"], &trial("split")["fixes"]), (&json!(2), &json!(["split"])));
    assert_eq!(sandbox.read_json("r.json")["comparison"]["rows"], 2);
}

#[test]
fn the_table_says_what_was_left_out_and_what_is_an_estimate() {
    let sandbox = Sandbox::new();
    let before = sandbox.snapshot();
    let text = sandbox.query("SELECT shop, sum(amount / 7) AS s FROM orders GROUP BY shop", &["--compare"]);
    for expected in
        ["200 partitions", "(estimate)", "auto, this machine", "Left out split", "answers are equal: 21 rows"]
    {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    assert!(sandbox.snapshot() == before);
}

#[test]
fn answers_that_differ_are_a_failure() {
    let sandbox = Sandbox::new();
    let run =
        ["run", "-c", "SELECT shop, rand() AS luck FROM shops", "--data", "data", "--compare", "--partitions", "2"];
    sandbox.refuses(&run, 1, "`luck` differs");
    for flags in [["-o", "out.csv"], ["--strategy", "off"], ["--format", "csv"]] {
        sandbox.refuses(&[&run[..], &flags].concat(), 2, "--compare");
    }
}
