//! Each bad input gets one message that names it, the right exit code, and leaves nothing behind.

use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::Int64Array;

use crate::sandbox::{JOIN, Sandbox};

fn run_to_file(sql: &str) -> [&str; 9] {
    ["run", "-c", sql, "--data", "data", "-o", "out.parquet", "--report", "report.json"]
}

#[test]
fn misused_flags_are_usage_errors() {
    let sandbox = Sandbox::new();
    for flags in [
        ["--threads", "0"],
        ["--partitions", "0"],
        ["--target-rows", "0"],
        ["--memory-limit", "plenty"],
        ["--broadcast-limit", "some"],
        ["--strategy", "magic"],
        ["--format", "xml"],
        ["--table", "nameless.csv"],
        ["--var", "=1"],
        ["--report", "report.html"],
    ] {
        sandbox.refuses(&[&["run", "-c", "SELECT 1"][..], &flags].concat(), 2, flags[0]);
    }
    sandbox.refuses(&["run"], 2, "QUERY");
    sandbox.refuses(&["run", "q.sql", "-c", "SELECT 1"], 2, "-c");
    sandbox.refuses(&["run", "-c", "SELECT 1", "--mode", "append"], 2, "--output");
    sandbox.refuses(&["run", "-c", "SELECT 1", "-o", "x.csv", "--format", "json"], 2, "--format");
    sandbox.refuses(&["demo", "--rows", "0"], 2, "--rows");
    for fraction in ["0", "1.5", "NaN"] {
        sandbox.refuses(&["profile", "data/orders.csv", "--sample", fraction], 2, "--sample");
    }
}

#[test]
fn missing_things_are_named() {
    let sandbox = Sandbox::new();
    sandbox.refuses(&["run", "lost.sql"], 1, "lost.sql");
    sandbox.refuses(&["run", "-c", JOIN, "--data", "lost"], 1, "lost");
    sandbox.refuses(&["run", "-c", "SELECT * FROM t", "--table", "t=lost.csv"], 1, "lost.csv");
    sandbox.refuses(&["run", "-c", "SELECT 1", "--timezone", "Mars/Olympus"], 1, "Mars/Olympus");
    sandbox.refuses(&run_to_file("SELECT * FROM lost"), 1, "lost");
    sandbox.refuses(&run_to_file("SELECT lost(id) FROM orders"), 1, "lost");
    sandbox.refuses(&run_to_file("SELECT ${lost}"), 1, "lost");
    sandbox.refuses(&["profile", "lost.parquet"], 1, "lost.parquet");
    sandbox.refuses(&["profile", "data/orders.csv", "--key", "shop,lost"], 1, "'lost'");
    sandbox.refuses(&["profile", "data/orders.csv", "--key", "shop,SHOP"], 1, "'SHOP' twice");
}

#[test]
fn mistakes_point_into_the_sql() {
    let sandbox = Sandbox::new();
    sandbox.write("q.sql", "\u{feff}SELECT id,\r\n\tamont\r\nFROM orders");
    let message = sandbox.refuses(&["run", "q.sql", "--data", "data"], 1, "amont");
    assert!(message.ends_with(" --> q.sql:2:2\n2 |  amont\n  |  ^^^^^\n"), "{message}");
    for more_than_a_condition in ["id > 1 LIMIT 3", "id > 1) LIMIT (3"] {
        sandbox.refuses(&["profile", "data/orders.csv", "--where", more_than_a_condition], 1, "syntax error");
    }
    sandbox.refuses(&run_to_file("SELEC 1"), 1, "SELEC");
    sandbox.refuses(&run_to_file(""), 1, "query");
    let message = sandbox.refuses(&["profile", "data/orders.csv", "--where", "id > 1 AND amont > 2"], 1, "amont");
    assert!(message.contains("--> --where:1:12\n"), "{message}");
}

#[test]
fn damaged_files_are_named() {
    let sandbox = Sandbox::new();
    for file in ["data/t/good.parquet", "data/t/bad.parquet"] {
        sandbox.write_parquet(file, vec![("k", Arc::new(Int64Array::from_iter_values(0..1_000)))]);
    }
    let whole = fs::read(sandbox.path("data/t/bad.parquet")).unwrap();
    let bad_pages = [&whole[..4], &[0xff; 100], &whole[104..]].concat();
    for damaged in [&whole[..whole.len() / 2], &bad_pages] {
        sandbox.write("data/t/bad.parquet", damaged);
        sandbox.refuses(&run_to_file("SELECT sum(k) AS s FROM t"), 1, "bad.parquet");
        sandbox.refuses(&["run", "-c", "SELECT k FROM t", "--data", "data", "--format", "csv"], 1, "bad.parquet");
        sandbox.refuses(&["profile", "data/t"], 1, "bad.parquet");
        sandbox.refuses(&["profile", "data/t", "--sample", "0.5"], 1, "bad.parquet");
    }
    sandbox.write("latin1.sql", b"SELECT '\xe9'");
    sandbox.refuses(&["run", "latin1.sql"], 1, "latin1.sql");
}

#[test]
fn existing_output_stays() {
    let sandbox = Sandbox::new();
    sandbox.write("out.csv", "precious\n");
    sandbox.refuses(&["run", "-c", JOIN, "--data", "data", "-o", "out.csv"], 1, "out.csv");
    let failing = "SELECT 1 / (id - 4999) AS x FROM orders";
    sandbox.refuses(&["run", "-c", failing, "--data", "data", "-o", "out.csv", "--mode", "overwrite"], 1, "zero");
}

#[test]
fn a_query_that_fails_prints_no_result() {
    let sandbox = Sandbox::new();
    let failing = "SELECT 1 / (id - 4999) AS x FROM orders";
    for format in ["table", "csv", "json", "markdown"] {
        sandbox.refuses(&["run", "-c", failing, "--data", "data", "--format", format], 1, "zero");
    }
    sandbox.refuses(&["run", "-c", "SELECT 1 AS a, 2 AS a", "--format", "json"], 1, "`a`");
}

#[test]
fn a_report_never_replaces_an_input_or_the_result() {
    let sandbox = Sandbox::new();
    sandbox.write("data/events/day1.json", "{\"k\": 1}\n");
    sandbox.write("settings.json", "{}");
    let run = ["run", "-c", "SELECT * FROM events", "--data", "data"];
    for flags in [
        &["--report", "data/events/day1.json"][..],
        &["--report", "data/events/report.json"],
        &["--report", "settings.json"],
        &["--report", "data/../out.json", "-o", "./out.json"],
        &["--report", "out/report.json", "-o", "out"],
        &["--report", "settings.json/report.json"],
    ] {
        sandbox.refuses(&[&run, flags].concat(), 1, flags[1]);
    }
}

#[test]
fn a_join_without_an_equality_loses_no_rows_when_memory_runs_out() {
    let sandbox = Sandbox::new();
    for part in 0..4 {
        let rows = format!("SELECT id, repeat(CAST(id AS STRING), 400) AS s FROM range({part}00, {part}99)");
        sandbox.stdout(&["run", "-c", &rows, "-o", &format!("wide/{part}.parquet")]);
    }
    let sql = "SELECT count(*) FROM 'wide' l JOIN 'wide' r ON l.id > r.id + 390 AND l.s <> r.s";
    sandbox.refuses(&["run", "-c", sql, "--memory-limit", "200KB"], 1, "--memory-limit");
}

#[test]
fn too_little_memory_names_the_limit() {
    let sql =
        "SELECT a.id, b.shop, count(DISTINCT a.amount) AS n FROM orders a, shops b GROUP BY 1, 2 ORDER BY 3, 1, 2";
    Sandbox::new().refuses(&[&run_to_file(sql)[..], &["--memory-limit", "1KB"]].concat(), 1, "--memory-limit");
}
