//! `unskew profile`

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, ListArray, StringArray,
};
use datafusion::arrow::datatypes::Int32Type;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

fn profile(sandbox: &Sandbox, path: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&sandbox.stdout(&[&["profile", path, "--format", "json"], flags].concat())).unwrap()
}

/// `[[values, rows], ...]`
fn hot_keys(profile: &Value) -> Value {
    profile["hot_keys"].as_array().unwrap().iter().map(|key| json!([key["values"], key["rows"]])).collect()
}

/// The first value five times, the next four times, and so on.
fn in_falling_numbers<T: Clone>(values: &[T]) -> Vec<T> {
    values.iter().zip((2..=5).rev()).flat_map(|(value, times)| vec![value.clone(); times]).collect()
}

#[test]
fn a_key_gets_its_hot_values_tasks_and_verdict() {
    let sandbox = Sandbox::new();
    let found = profile(&sandbox, "data/orders.csv", &["--key", "SHOP", "--partitions", "25"]);
    assert_eq!(hot_keys(&found), json!([[[0], 3000]]));
    assert_eq!([&found["version"], &found["rows"], &found["key"]], [&json!(1), &json!(5000), &json!(["shop"])]);
    assert_eq!([&found["distinct"], &found["verdict"]], [&json!({"count": 21, "exact": true}), &json!("crisis")]);
    assert_eq!([&found["hot_keys"][0]["share"], &found["hot_keys"][0]["salt_buckets"]], [&json!(0.6), &json!(15)]);
    let with_target = profile(&sandbox, "data/orders.csv", &["--key", "shop", "--target-rows", "700"]);
    assert_eq!([&with_target["partitions"], &with_target["hot_keys"][0]["salt_buckets"]], [200, 5]);

    let text = sandbox.stdout(&["profile", "data/orders.csv", "--key", "shop"]);
    assert!(text.starts_with("shop: crisis, skew ratio 12"), "{text}");
    assert!(text.contains("60.0%") && text.contains("and 1 more"), "{text}");
}

#[test]
fn values_keep_their_identity() {
    let sandbox = Sandbox::new();
    let check = |column: ArrayRef, expected: Value| {
        sandbox.write_parquet("t.parquet", vec![("k", column)]);
        let expected = expected.as_array().unwrap().iter().zip((2..=5).rev());
        let expected: Value = expected.map(|(value, rows)| json!([[value], rows])).collect();
        assert_eq!(hot_keys(&profile(&sandbox, "t.parquet", &["--key", "k"])), expected);
    };
    let big = 1 << 53;
    check(Arc::new(Int64Array::from(in_falling_numbers(&[big + 1, big, i64::MIN]))), json!([big + 1, big, i64::MIN]));
    check(Arc::new(BooleanArray::from(in_falling_numbers(&[Some(false), None]))), json!([false, null]));
    check(Arc::new(Date32Array::from(in_falling_numbers(&[0]))), json!(["1970-01-01"]));
    check(Arc::new(BinaryArray::from(in_falling_numbers(&[&b"\xff"[..], b"\xfe"]))), json!(["0xff", "0xfe"]));
    let zeros_and_nans = vec![-0.0, 0.0, 0.0, -0.0, 0.0, f64::NAN, -f64::NAN, f64::NAN, f64::NAN];
    check(Arc::new(Float64Array::from(zeros_and_nans)), json!([0.0, "NaN"]));
    let decimals = Decimal128Array::from(in_falling_numbers(&[10_i128.pow(25) + 10])).with_precision_and_scale(30, 2);
    check(Arc::new(decimals.unwrap()), json!(["100000000000000000000000.10"]));
    let lists = in_falling_numbers(&[Some(vec![None, Some(1)]), Some(vec![Some(1), None]), Some(vec![]), None]);
    check(
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
        json!(["[null, 1]", "[1, null]", "[]", null]),
    );

    let strings = in_falling_numbers(&[None, Some("NULL"), Some(""), Some("\u{1b}[2J\u{9b}")]);
    check(Arc::new(StringArray::from(strings)), json!([null, "NULL", "", "\u{1b}[2J\u{9b}"]));
    let text = sandbox.stdout(&["profile", "t.parquet", "--key", "k"]);
    for shown in [" NULL ", " 'NULL' ", " '' ", r" \u001b[2J\u009b ", "35.7% NULL"] {
        assert!(text.contains(shown), "{shown} in {text}");
    }
}

#[test]
fn a_composite_key_counts_whole_tuples() {
    let sandbox = Sandbox::new();
    assert_eq!(hot_keys(&profile(&sandbox, "data/orders.csv", &["--key", "shop,id"])), json!([]));
    sandbox.write("pairs.csv", "a,b\n1,\n1,\n1,\n,1\n,1\n1,1\n");
    let found = profile(&sandbox, "pairs.csv", &["--key", "b,a"]);
    assert_eq!(hot_keys(&found), json!([[[null, 1], 3], [[1, null], 2]]));
    assert_eq!(found["null_rows"], 5);
}

#[test]
fn a_key_that_comes_late_among_many_is_counted_exactly() {
    let sandbox = Sandbox::new();
    let write = |file, keys: Vec<i64>| sandbox.write_parquet(file, vec![("k", Arc::new(Int64Array::from(keys)))]);
    // The sketch forgets the first row of -1.
    write("t/0.parquet", (-1..250_000).collect());
    write("t/1.parquet", vec![-1; 2_000]);
    for threads in ["1", "2"] {
        let found = profile(&sandbox, "t", &["--key", "k", "--threads", threads]);
        assert_eq!(hot_keys(&found), json!([[[-1], 2001]]));
        assert_eq!(found["distinct"]["exact"], false);
        assert!(found["distinct"]["count"].as_u64().unwrap().abs_diff(250_001) < 4_000);
    }
}

#[test]
fn a_filter_and_a_sample_narrow_the_rows() {
    let sandbox = Sandbox::new();
    let flags = ["--key", "shop", "--partitions", "10", "--where", "ID < 1000 -- the early ones"];
    assert_eq!(hot_keys(&profile(&sandbox, "data/orders.csv", &flags)), json!([[[0], 600]]));
    let nothing = profile(&sandbox, "data/orders.csv", &["--key", "shop", "--where", "false"]);
    assert_eq!([&nothing["rows"], &nothing["hot_keys"]], [&json!(0), &json!([])]);

    sandbox.query("SELECT * FROM orders", &["-o", "orders.parquet"]);
    let sampled = profile(&sandbox, "orders.parquet", &["--key", "shop", "--sample", "0.2"]);
    assert_eq!([&sampled["rows"], &sampled["sampled_rows"]], [5000, 1000]);
    assert!(sampled["hot_keys"][0]["rows"].as_u64().unwrap().abs_diff(3000) < 200);
    let both = profile(&sandbox, "orders.parquet", &["--key", "shop", "--sample", "0.2", "--where", "id % 2 = 0"]);
    assert!(both["rows"].as_u64().unwrap().abs_diff(2500) < 200, "{}", both["rows"]);
}

#[test]
fn without_a_key_the_likely_columns_are_ranked() {
    let sandbox = Sandbox::new();
    let sql = "SELECT id, id % 2 AS flag, amount / 3 AS price, shop FROM orders";
    sandbox.query(sql, &["-o", "wide.parquet"]);
    let found = profile(&sandbox, "wide.parquet", &[]);
    let ranked: Vec<&Value> = found["candidates"].as_array().unwrap().iter().map(|column| &column["key"][0]).collect();
    assert_eq!(ranked, ["shop", "id", "flag"]);
    assert_eq!(found["hot_keys"][0]["rows"], 3000);
    assert!(sandbox.stdout(&["profile", "wide.parquet"]).starts_with("Likely keys"));

    sandbox.query("SELECT 1e0 AS x", &["-o", "floats.parquet"]);
    sandbox.refuses(&["profile", "floats.parquet"], 1, "--key");
}

/// The rows of each partition after Spark 4.3.0 repartitioned the same keys.
#[test]
fn tasks_get_the_rows_that_spark_gives_them() {
    let sandbox = Sandbox::new();
    let keys = StringArray::from_iter_values((0..1_000).map(|id| format!("k{}", id % 23)));
    sandbox.write_parquet("t.parquet", vec![("k", Arc::new(keys))]);
    let found = profile(&sandbox, "t.parquet", &["--key", "k", "--partitions", "7"]);
    assert_eq!(found["task_rows"], json!([130, 261, 131, 44, 130, 218, 86]));
}
