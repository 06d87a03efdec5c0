//! The examples in the manual page of the fixes.

use serde_json::Value;

use crate::sandbox::Sandbox;

const MANUAL: &str = include_str!("../../../../docs/fixes.md");

#[test]
fn each_example_gets_its_fix_and_keeps_its_answer() {
    let sandbox = Sandbox::new();
    let mut shown = Vec::new();
    for (flags, sql) in MANUAL.lines().filter_map(|line| line.strip_prefix("unskew ")?.split_once(" -c ")) {
        let args: Vec<_> = flags.split_whitespace().chain(["-c", sql.trim_matches('"')]).collect();
        let Some(report) = args.iter().find(|arg| arg.ends_with(".json")) else {
            sandbox.stdout(&args);
            continue;
        };
        let run = |more: &[&str]| {
            let mut rows: Vec<_> = sandbox.stdout(&[&args, more].concat()).lines().map(str::to_owned).collect();
            rows.sort();
            (rows, sandbox.read_json(report))
        };
        let ((rows, after), (plain_rows, before)) = (run(&[]), run(&["--strategy", "off"]));
        let fix = report.trim_end_matches(".json");
        assert_eq!((rows, after["fixes"][0]["kind"].as_str()), (plain_rows, Some(fix)));
        assert!(after["load"].as_f64() < before["load"].as_f64(), "{fix}");
        shown.push(fix.to_owned());
    }
    assert_eq!(shown, ["broadcast", "pre-aggregate", "null-keys", "placement", "isolate", "salt", "grid"]);
}

#[test]
fn the_recommended_partitions_bring_a_task_down_to_the_target() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["run", "-o", "ids.parquet", "-c", "SELECT id FROM range(10000)"]);
    let recommended = |target_rows| {
        let sql = "SELECT a.id FROM ids a FULL JOIN ids b ON a.id = b.id";
        let flags = ["--table", "ids=ids.parquet", "--partitions", "8", "--target-rows", target_rows];
        let text = sandbox.stdout(&[&["explain", "-c", sql, "--format", "json"], &flags[..]].concat());
        serde_json::from_str::<Value>(&text).unwrap()["joins"][0]["recommended_partitions"].as_u64()
    };
    assert_eq!((recommended("500"), recommended("1000000")), (Some(40), Some(8)));
}
