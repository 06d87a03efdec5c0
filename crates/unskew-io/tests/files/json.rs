use crate::{Files, assert_says};

#[tokio::test]
async fn types_come_from_all_lines() {
    let text = r#"{"n": 1, "code": 7, "id": 1, "day": "2024-01-31", "tags": [], "who": {"a": 1}}

{"who": {"b": "x"}, "n": 2.5, "code": "007", "id": 123456789012345678901, "tags": [1, null], "late": true}"#;
    let files = Files::new();
    files.put("t.jsonl", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let rows = [
        "1.0|7|1|2024-01-31|[]|{a: 1, b: NULL}|NULL",
        "2.5|007|123456789012345678901|NULL|[1, NULL]|{a: NULL, b: x}|true",
    ];
    assert_eq!(files.rows("t.jsonl").await, rows);
    assert_eq!(files.schema("t.jsonl").await[3], "day Date32");
    assert_eq!(files.query("t.jsonl", "SELECT count(*) FROM t WHERE random() < 2").await, ["2"]);
}

#[tokio::test]
async fn files_are_matched_by_key_in_any_letter_case() {
    let files = Files::new();
    files.put("t/a.json", r#"{"id": 1}"#).put("t/b.json", r#"{"x": "y", "ID": 2}"#).put("t/c.json", "");
    assert_eq!(files.rows("t").await, ["1|NULL", "2|y"]);
    assert_says(files.error("t/c.json").await, &["c.json", "empty"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_large_file_is_split_between_lines() {
    let lines: String =
        (0..20_000).map(|row| format!("{{\"n\": {row}, \"note\": \"{}\"}}\n", "x".repeat(50))).collect();
    let files = Files::new();
    files.put("t.jsonl", lines + r#"{"n": 0.5}"#);
    assert_eq!(files.query("t.jsonl", "SELECT sum(n), count(note) FROM t").await, ["199990000.5|20000"]);
}

#[tokio::test]
async fn other_json_is_refused_with_the_line() {
    let cases = [
        ("{\"a\": 1}\n{\"a\": ", ["line 2", "invalid JSON"]),
        ("{\"a\": NaN}", ["line 1", "need quotes"]),
        ("[{\"a\": 1}]", ["line 1", "array"]),
        ("{\n  \"a\": 1\n}", ["line 1", "one object on each line"]),
        ("{\"a\": 1}\n{\"a\": [1]}", ["line 2", "`a`"]),
    ];
    for (text, parts) in cases {
        assert_says(Files::new().put("t.json", text).error("t.json").await, &parts);
    }
}
