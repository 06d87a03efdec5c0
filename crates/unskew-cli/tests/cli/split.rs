//! The flags of adaptive split, and the example in its manual page.

use serde_json::json;

use crate::sandbox::{JOIN, Sandbox};

const MANUAL: &str = include_str!("../../../../docs/adaptive-split.md");

fn block(language: &str) -> &'static str {
    MANUAL.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_example_in_the_manual_runs_as_described() {
    let sandbox = Sandbox::new();
    sandbox.write("tiers.sql", block("sql"));
    let run = |command: &str| sandbox.stdout(&Vec::from_iter(command.split_whitespace().skip(1)));
    let answers: Vec<_> = block("sh").lines().map(run).collect();
    assert!(answers[0] == answers[1] && answers[0].contains("50000"));

    let (before, after) = (sandbox.read_json("before.json"), sandbox.read_json("after.json"));
    assert!(before["load"].as_f64().unwrap() > 13.0 && after["load"].as_f64().unwrap() < 1.1, "{}", after["load"]);
    assert_eq!((&before["findings"][0]["keys"], &after["findings"]), (&json!(["orders"]), &json!([])));
    assert_eq!((&after["fixes"][0]["kind"], &after["fixes"][0]["keys"]), (&json!("split"), &json!(["orders"])));
}

#[test]
fn the_factor_and_the_threshold_decide() {
    let sandbox = Sandbox::new();
    let splits = |flags: &[&str]| {
        sandbox.query(JOIN, &[&["--partitions", "8", "--strategy", "split", "--report", "r.json"], flags].concat());
        sandbox.read_json("r.json")["fixes"] != json!([])
    };
    assert!(splits(&["--advisory-size", "1KB"]));
    assert!(!splits(&["--split-factor", "100"]) && !splits(&["--split-threshold", "1MB"]));
    for flag in ["--split-factor=-1", "--split-factor=NaN", "--advisory-size=0", "--split-threshold=big"] {
        sandbox.refuses(&["run", "-c", "SELECT 1", flag], 2, flag.split_once('=').unwrap().0);
    }
}
