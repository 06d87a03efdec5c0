//! The flags of `unskew run`.

use std::fs::File;

use serde_json::{Value, json};

use crate::sandbox::{JOIN, JOIN_CSV, Sandbox};

const CSV: &[&str] = &["--format", "csv"];

#[test]
fn the_query_comes_from_a_file_standard_input_or_the_flag() {
    let sandbox = Sandbox::new();
    sandbox.write("q.sql", format!("\u{feff}-- From Windows\r\n{};\r\n", JOIN.replace(" FROM", "\r\nFROM")));
    assert_eq!(sandbox.stdout(&["run", "q.sql", "--data", "data", "--format", "csv"]), JOIN_CSV);
    let mut from_stdin = sandbox.command(&["run", "-", "--data", "data", "--format", "csv"]);
    let output = from_stdin.stdin(File::open(sandbox.path("q.sql")).unwrap()).output().unwrap();
    assert_eq!((&output.stdout[..], &output.stderr[..]), (JOIN_CSV.as_bytes(), &b""[..]));
    assert_eq!(sandbox.query(&format!("-- A comment first\n{JOIN}"), CSV), JOIN_CSV);
}

#[test]
fn tables_come_from_flags_or_paths() {
    let sandbox = Sandbox::new();
    let named = ["run", "-c", "SELECT count(*) AS n FROM S", "--table", "s=data/shops.csv", "--format", "csv"];
    assert_eq!(sandbox.stdout(&named), "n\n50\n");
    assert_eq!(
        sandbox.stdout(&["run", "-c", "SELECT count(*) AS n FROM 'data/o*.csv'", "--format", "csv"]),
        "n\n5000\n"
    );
}

#[test]
fn variables_and_the_time_zone_reach_the_query() {
    let sandbox = Sandbox::new();
    let flags = ["--var", "shop=3", "--var", "note=a=b", "--format", "csv"];
    assert_eq!(
        sandbox.query("SELECT city, '${note}' AS n FROM shops WHERE shop = ${shop}", &flags),
        "city,n\nPune,a=b\n"
    );
    let epoch = "SELECT CAST(0 AS TIMESTAMP) AS t";
    assert_eq!(sandbox.query(epoch, CSV), "t\n1970-01-01 00:00:00\n");
    assert_eq!(sandbox.query(epoch, &["--timezone", "Asia/Kolkata", "--format", "csv"]), "t\n1970-01-01 05:30:00\n");
}

#[test]
fn each_format_keeps_awkward_values() {
    let sandbox = Sandbox::new();
    let sql = r#"SELECT CAST(NULL AS STRING) AS a, '' AS b, 'x,"y"|\nz' AS c, 12345678901234567890.10 AS d"#;
    assert_eq!(sandbox.query(sql, CSV), "a,b,c,d\n,\"\",\"x,\"\"y\"\"|\nz\",12345678901234567890.10\n");
    let json = r#"{"a":null,"b":"","c":"x,\"y\"|\nz","d":12345678901234567890.10}"#;
    assert_eq!(sandbox.query(sql, &["--format", "json"]), format!("[\n{json}\n]\n"));
    let markdown =
        "| a | b | c | d |\n| --- | --- | --- | --: |\n| NULL |  | x,\"y\"\\|\\\\nz | 12345678901234567890.10 |\n";
    assert_eq!(sandbox.query(sql, &["--format", "markdown"]), markdown);
}

#[test]
fn json_nests_and_names_what_is_not_a_number() {
    let sandbox = Sandbox::new();
    sandbox.write("data/nested.json", r#"{"list": [1, null], "point": {"x": 1.5, "ok": true}}"#);
    let text =
        sandbox.query("SELECT *, CAST('NaN' AS DOUBLE) AS nan, x'ff00' AS bytes FROM nested", &["--format", "json"]);
    let expected = json!([{"list": [1, null], "point": {"x": 1.5, "ok": true}, "nan": "NaN", "bytes": "0xff00"}]);
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), expected);
}

#[test]
fn an_empty_result_keeps_its_shape() {
    let sandbox = Sandbox::new();
    let nothing = "SELECT city FROM shops WHERE shop < 0";
    assert_eq!(sandbox.query(nothing, CSV), "city\n");
    assert_eq!(sandbox.query(nothing, &["--format", "json"]), "[\n]\n");
    let table = sandbox.query(nothing, &[]);
    assert!(table.contains("city") && table.ends_with("(0 rows)\n"), "{table}");
}

#[test]
fn a_table_shows_the_first_rows_and_counts_all() {
    let table = Sandbox::new().query("SELECT id FROM orders ORDER BY id", &[]);
    let lines: Vec<&str> = table.lines().map(str::trim).collect();
    assert_eq!((lines.len(), lines[0], lines[2], lines[101]), (103, "id", "0", "99"));
    assert!(lines[102].starts_with("(5,000 rows, of which the first 100 are shown"));
}

#[test]
fn a_table_escapes_control_characters() {
    let sandbox = Sandbox::new();
    sandbox.write("data/odd.json", r#"{"a\u0007": "\u001b[2J\u009b\n"}"#);
    let table = sandbox.query("SELECT * FROM odd", &[]);
    assert!(table.contains(r"a\u0007") && table.contains(r"\u001b[2J\u009b\n"), "{table}");
}

#[test]
fn output_goes_to_a_file_or_folder_in_each_mode() {
    let sandbox = Sandbox::new();
    for output in ["out.parquet", "out.csv", "out.json", "folder"] {
        let rows = || sandbox.query(&format!("SELECT count(*) AS n FROM '{output}'"), CSV);
        let (code, stdout, stderr) = sandbox.outcome(&["run", "-c", JOIN, "--data", "data", "-o", output]);
        assert_eq!((code, stdout.as_str()), (Some(0), ""), "{stderr}");
        assert!(stderr.starts_with(&format!("Wrote 2 rows to {output}")), "{stderr}");
        sandbox.query(JOIN, &["-o", output, "--mode", "append"]);
        assert_eq!(rows(), "n\n4\n");
        sandbox.query(JOIN, &["-o", output, "--mode", "overwrite"]);
        assert_eq!(rows(), "n\n2\n");
    }
    assert_eq!(sandbox.read("out.csv"), JOIN_CSV);
}

#[test]
fn no_plan_changes_the_answer() {
    let sandbox = Sandbox::new();
    for strategy in ["auto", "off", "broadcast", "pre-aggregate"] {
        for flags in [&["--threads", "1"][..], &["--threads", "3", "--memory-limit", "1GB"], &["--partitions", "7"]] {
            let flags = [flags, CSV, &["--strategy", strategy, "--target-rows", "100"]].concat();
            assert_eq!(sandbox.query(JOIN, &flags), JOIN_CSV, "{flags:?}");
        }
    }
}

#[test]
fn the_report_shows_the_skew_and_the_fix() {
    let sandbox = Sandbox::new();
    // Each run replaces the report of the one before.
    let report = |flags: &[&str]| {
        sandbox.query(JOIN, &[&["--partitions", "20", "--report", "reports/r.json"], flags].concat());
        sandbox.read_json("reports/r.json")
    };
    let off = report(&["--strategy", "off"]);
    assert_eq!((&off["version"], &off["fixes"]), (&json!(1), &json!([])));
    assert_eq!(off["findings"][0]["keys"], json!(["shop"]));
    let tasks = off["stages"][off["findings"][0]["stage"].as_u64().unwrap() as usize]["tasks"].as_array().unwrap();
    assert_eq!(tasks.len(), 20);
    assert!(tasks.iter().any(|task| task["shuffle_rows"].as_u64().unwrap() > 3_000));

    let broadcasts = |report: Value| report["fixes"].as_array().unwrap().iter().any(|fix| fix["kind"] == "broadcast");
    assert!(broadcasts(report(&["--strategy", "broadcast"])));
    assert!(!broadcasts(report(&["--broadcast-limit", "10B"])));
}

#[test]
fn help_opens_with_examples() {
    let sandbox = Sandbox::new();
    for args in [&["--help"][..], &["run", "--help"], &["profile", "-h"], &["demo", "--help"]] {
        assert_eq!(sandbox.stdout(args).lines().nth(2), Some("Examples:"), "{args:?}");
    }
    assert_eq!(sandbox.stdout(&["--version"]), format!("unskew {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_shuffle_may_have_no_columns() {
    let sql = "SELECT max(n) AS n FROM (SELECT count(*) OVER (PARTITION BY 1) AS n FROM range(30))";
    assert_eq!(Sandbox::new().query(sql, &[CSV, &["--partitions", "4"]].concat()), "n\n30\n");
}
