use std::fs;
use std::sync::Arc;

use arrow::array::StringArray;
use futures::FutureExt;
use unskew_io::Output;
use unskew_io::WriteMode::{Append, Overwrite, Refuse};

use crate::{Files, assert_says};

const OUTPUTS: [&str; 5] = ["out.parquet", "out", "out.csv", "out.tsv", "out.jsonl"];

#[tokio::test]
async fn values_read_back_the_same() {
    let sql = r#"SELECT n, s, x, CAST(d AS DATE) d, arrow_cast(ts, 'Timestamp(Microsecond, Some("Asia/Tokyo"))') ts, b FROM (VALUES
        (1, ' a,"b";
c', 0.1, '2024-01-31', '2024-01-31T01:02:03.000004Z', true),
        (-9223372036854775807, '', CAST('NaN' AS DOUBLE), '0001-01-01', '1969-12-31T23:59:59Z', false),
        (2, NULL, CAST('-inf' AS DOUBLE), NULL, NULL, NULL),
        (3, 'NULL', 1e300, NULL, NULL, NULL),
        (NULL, NULL, NULL, NULL, NULL, NULL)) v(n, s, x, d, ts, b)"#;
    let files = Files { zone: "Asia/Tokyo", ..Files::new() };
    let mut expected = files.query("", sql).await;
    expected.sort();
    for output in OUTPUTS {
        assert_eq!(files.write("", sql, output, Refuse).await.unwrap(), 5);
        assert_eq!(files.rows(output).await, expected, "{output}");
    }
}

#[tokio::test]
async fn parquet_holds_nested_and_dictionary_columns() {
    let sql = "SELECT [1, NULL] a, {'x': 'y', 'z': [{'w': 2}]} s, MAP {'k': 1} m, NULL n, \
               arrow_cast('d', 'Dictionary(Int32, Utf8)') d, CAST('12345678901234567890.12' AS DECIMAL(22, 2)) e";
    let files = Files::new();
    files.write("", sql, "out.parquet", Refuse).await.unwrap();
    files.write("", sql, "out.parquet", Append).await.unwrap();
    assert_eq!(
        files.rows("out.parquet").await,
        ["[1, NULL]|{x: y, z: [{w: 2}]}|{k: 1}|NULL|d|12345678901234567890.12"; 2]
    );
    assert_says(files.write("", sql, "out.csv", Refuse).await.unwrap_err(), &["`a`", "CSV"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sorted_result_keeps_its_order_across_row_groups() {
    let files = Files::new();
    let sql = "SELECT value n, value % 3 k FROM range(300000) ORDER BY n DESC";
    assert_eq!(files.write("", sql, "out.parquet", Refuse).await.unwrap(), 300_000);
    let file = fs::File::open(files.path("out.parquet")).unwrap();
    let reader = parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
    assert!(reader.metadata().num_row_groups() > 1);
    let rows = reader.build().unwrap().flat_map(|batch| crate::lines(&batch.unwrap()));
    assert!(rows.eq((0..300_000).rev().map(|n| format!("{n}|{}", n % 3))));
}

#[tokio::test]
async fn an_empty_result_keeps_its_columns() {
    let files = Files::new();
    for output in ["new/deep/out.parquet", "out", "out.csv"] {
        assert_eq!(files.write("", r#"SELECT 'x' a, 'y' "7" WHERE false"#, output, Refuse).await.unwrap(), 0);
        assert_eq!(files.schema(output).await, ["a Utf8View", "7 Utf8View"]);
        assert!(files.rows(output).await.is_empty());
    }
}

#[tokio::test]
async fn modes_refuse_replace_and_add() {
    for output in OUTPUTS {
        let files = Files::new();
        files.write("", "SELECT 1 id, 'a' s", output, Append).await.unwrap();
        assert_says(files.write("", "SELECT 2 id", output, Refuse).await.unwrap_err(), &[output, "already exists"]);
        files.write(output, "SELECT id + 1 id, s FROM t", output, Overwrite).await.unwrap();
        files.write(output, r#"SELECT 'b' "S", CAST(id + 1 AS INT) id FROM t"#, output, Append).await.unwrap();
        for (sql, problem) in
            [("SELECT 1 id", "`s`"), ("SELECT 1 id, 'a' s, 2 x", "`x`"), ("SELECT true id, 'a' s", "BOOLEAN")]
        {
            assert_says(files.write("", sql, output, Append).await.unwrap_err(), &["cannot append", problem]);
        }
        assert_eq!(files.rows(output).await, ["2|a", "3|b"], "{output}");
        assert_eq!(files.names(""), [output]);
    }
}

#[tokio::test]
async fn a_failed_or_dropped_write_leaves_what_was_there() {
    for output in OUTPUTS {
        let files = Files::new();
        files.write("", "SELECT 1 n", output, Refuse).await.unwrap();
        for mode in [Overwrite, Append] {
            let error =
                files.write("", "SELECT 1 / (value - 20000) n FROM range(30000)", output, mode).await.unwrap_err();
            assert_says(error, &["Divide by zero"]);
        }
        let plan = files.plan("", "SELECT value FROM range(1000000)").await.unwrap();
        let write = Output::prepare(&files.path(output), Overwrite).unwrap().write(plan, files.context().task_ctx());
        assert!(write.now_or_never().is_none());
        assert_eq!(files.rows(output).await, ["1"]);
        assert_eq!(files.names(""), [output]);
    }
}

#[tokio::test]
async fn output_that_appears_during_the_run_is_not_replaced() {
    let files = Files::new();
    let plan = files.plan("", "SELECT value FROM range(10)").await.unwrap();
    let mut write =
        Output::prepare(&files.path("out.csv"), Refuse).unwrap().write(plan, files.context().task_ctx()).boxed();
    assert!((&mut write).now_or_never().is_none());
    files.put("out.csv", "theirs");
    assert_says(write.await.unwrap_err(), &["already exists"]);
    assert_eq!(fs::read_to_string(files.path("out.csv")).unwrap(), "theirs");
}

#[tokio::test]
async fn overwrite_deletes_nothing_but_a_table() {
    let files = Files::new();
    files.put_ids("table/day=1/part-0.snappy.parquet", &[1]).put("table/_SUCCESS", "").put("table/._SUCCESS.crc", "");
    files.write("", "SELECT 2 n", "table", Overwrite).await.unwrap();
    assert_eq!(files.rows("table").await, ["2"]);

    files
        .put_ids("notes/a.parquet", &[1])
        .put("notes/notes.txt", "mine")
        .put("hidden/.env", "mine")
        .put("raw/a.csv", "a\n");
    files.put_ids("nested/sales/a.parquet", &[1]).put_ids("two/a.parquet", &[1]);
    files.write("", "SELECT 2 n", "two/b.parquet", Refuse).await.unwrap();
    for folder in ["notes", "hidden", "raw", "nested", "two"] {
        assert_says(files.write("", "SELECT 1", folder, Overwrite).await.unwrap_err(), &[folder, "not overwritten"]);
    }
}

#[tokio::test]
async fn bad_targets_and_results_are_refused() {
    let files = Files::new();
    files.put("delta/_delta_log/0.json", "{}").put_ids("days/day=1/a.parquet", &[1]);
    for (output, mode) in [("delta", Append), ("delta", Overwrite), ("delta/day=1/x.parquet", Refuse)] {
        assert_says(files.write("", "SELECT 1", output, mode).await.unwrap_err(), &["Delta Lake"]);
    }
    assert_says(files.write("", "SELECT 1", "x.xlsx", Refuse).await.unwrap_err(), &["x.xlsx", "unknown output format"]);
    assert_says(
        files.write("", r#"SELECT 1 a, 2 "A""#, "x.csv", Refuse).await.unwrap_err(),
        &["two columns named `A`"],
    );
    assert_says(files.write("", "SELECT 1 id", "days", Append).await.unwrap_err(), &["key=value"]);
    assert_eq!(files.names(""), ["days", "delta"]);
}

#[cfg(unix)]
#[tokio::test]
async fn results_have_ordinary_permissions_and_replacements_keep_the_old_ones() {
    use std::os::unix::fs::PermissionsExt;
    let files = Files::new();
    let mode = |name| fs::metadata(files.path(name)).unwrap().permissions().mode();
    files.put("plain/file", "");
    files.write("", "SELECT 1", "out", Refuse).await.unwrap();
    files.write("", "SELECT 1", "out.csv", Refuse).await.unwrap();
    assert_eq!((mode("out"), mode("out.csv")), (mode("plain"), mode("plain/file")));
    fs::set_permissions(files.path("out.csv"), fs::Permissions::from_mode(0o600)).unwrap();
    files.write("", "SELECT 1", "out.csv", Overwrite).await.unwrap();
    assert_eq!(mode("out.csv") & 0o777, 0o600);
}

/// Small tables of awkward strings are where the reader's guesses about titles, separators and quotes could go wrong.
#[tokio::test]
async fn awkward_strings_survive_text_files() {
    const PIECES: [&str; 14] = ["x", "é", ",", ";", "\t", "|", "\"", "\\", "\n", "\r", " ", "# ", "NA", "sep=;"];
    let mut seed = 1_u64;
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % limit
    };
    for _ in 0..100 {
        let (files, rows) = (Files::new(), 1 + below(5));
        let mut columns = Vec::new();
        for name in ["sum(a, b)", "k", "c; d"].into_iter().cycle().skip(below(3)).take(1 + below(3)) {
            let value =
                |_| (below(4) > 0).then(|| (0..=below(3)).map(|_| PIECES[below(PIECES.len())]).collect::<String>());
            columns.push((name, Arc::new((0..rows).map(value).collect::<StringArray>()) as _));
        }
        files.put_parquet("t.parquet", columns);
        let output = ["t.csv", "t.tsv", "t.jsonl"][below(3)];
        files.write("t.parquet", "SELECT * FROM t", output, Refuse).await.unwrap();
        let text = fs::read_to_string(files.path(output)).unwrap();
        let read = files.try_query(output, "SELECT * FROM t").await.map_err(|error| error.to_string());
        assert_eq!(read, Ok(files.query("t.parquet", "SELECT * FROM t").await), "{text:?}");
    }
}
