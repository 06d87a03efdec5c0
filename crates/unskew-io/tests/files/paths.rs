use unskew_io::{Catalog, open_table};

use crate::{Files, assert_says};

#[tokio::test]
async fn a_folder_is_read_to_any_depth_without_markers_and_work_in_progress() {
    let files = Files::new();
    files.put_ids("t/a.parquet", &[1]).put_ids("t/x/y/000000_0", &[2]).put_ids("t/_temporary/0/b.parquet", &[3]);
    files.put("t/_SUCCESS", "").put("t/.a.parquet.crc", "x").put("t/a.parquet.crc", "x");
    assert_eq!(files.rows("t").await, ["1", "2"]);
    assert_eq!(files.rows("t/*").await, ["1", "2"]);
    assert_eq!(files.rows("t/**/*").await, ["1", "2"]);
    assert_eq!(files.rows("t/**/*.parquet").await, ["1"]);
}

#[tokio::test]
async fn odd_characters_in_paths_are_literal() {
    let files = Files::new();
    for folder in ["a b", "100%25", "x#1", "d[1]", "why?", "é{}"] {
        files.put_ids(&format!("{folder}/{folder}.parquet"), &[1]).put(&format!("{folder}.csv"), "id\n1\n");
        for table in [
            folder.into(),
            format!("{folder}/*.parquet"),
            format!("{folder}/{folder}.parquet"),
            format!("{folder}.csv"),
        ] {
            assert_eq!(files.rows(&table).await, ["1"], "{table}");
        }
    }
}

#[tokio::test]
async fn a_delta_table_is_refused_however_it_is_reached() {
    let files = Files::new();
    files.put_ids("lake/t/day=1/a.parquet", &[1]).put("lake/t/_delta_log/0.json", "{}");
    for table in ["lake/t", "lake", "lake/t/day=1", "lake/t/*/*.parquet", "lake/**/*.parquet", "lake/t/day=1/a.parquet"]
    {
        assert_says(files.error(table).await, &["Delta Lake", "_delta_log"]);
    }
}

#[tokio::test]
async fn what_is_no_table_is_named() {
    let files = Files::new();
    files.put_ids("mixed/a.parquet", &[1]).put("mixed/b.csv", "id\n2\n").put("none/_SUCCESS", "").put("x.xlsx", "PK");
    assert_says(files.error("gone.parquet").await, &["gone.parquet", "no such file"]);
    assert_says(files.error("mixed").await, &["b.csv", "a.parquet", "glob"]);
    assert_says(files.error("none").await, &["none", "no data files"]);
    assert_says(files.error("mixed/*.json").await, &["*.json", "no data files"]);
    assert_says(files.error("x.xlsx").await, &["x.xlsx", "unknown file type"]);
    assert_says(open_table("s3://bucket/t", &files.context().state()).await.unwrap_err(), &["s3://", "local"]);
}

#[tokio::test]
async fn folder_names_are_typed_columns() {
    let files = Files::new();
    files.put_ids("t/n=1/big=5000000000/code=007/day=2024-01-31/city=a%2Fb%20c/rate=0.5/a.parquet", &[1]);
    files.put_ids("t/n=-2/big=1/code=12/day=__HIVE_DEFAULT_PARTITION__/city=NA/rate=2/a.parquet", &[2]);
    let types = ["id Int64", "n Int32", "big Int64", "code Utf8View", "day Date32", "city Utf8View", "rate Float64"];
    assert_eq!(files.schema("t").await, types);
    assert_eq!(files.rows("t").await, ["1|1|5000000000|007|2024-01-31|a/b c|0.5", "2|-2|1|12|NULL|NA|2.0"]);
    assert_eq!(files.query("t", "SELECT min(n), max(day), count(day) FROM t").await, ["-2|2024-01-31|1"]);
    assert_eq!(files.query("t", "SELECT id FROM t WHERE day IS NULL").await, ["2"]);
}

#[tokio::test]
async fn filters_prune_partitions() {
    let files = Files::new();
    files.put("t/day=1/a.csv", "id\n1\n").put("t/day=2/a.csv", "id\n2\n3\n");
    let plan = files.plan("t", "SELECT id FROM t WHERE day + 1 = 3").await.unwrap();
    let shown = datafusion::physical_plan::displayable(plan.as_ref()).indent(true).to_string();
    assert!(shown.contains("day=2") && !shown.contains("day=1"), "{shown}");
    assert_eq!(files.query("t", "SELECT sum(id) FROM t WHERE day = 2 AND id > 2").await, ["3"]);
    assert_eq!(files.query("t", "SELECT count(*) FROM t WHERE day = 9").await, ["0"]);
    assert_eq!(files.query("t", "SELECT count(*) FROM t WHERE day = (SELECT max(day) FROM t)").await, ["2"]);
}

#[tokio::test]
async fn a_key_that_is_also_in_the_files_keeps_its_place() {
    let files = Files::new();
    files.put("t/day=1/a.csv", "Day,id\n1,5\n");
    assert_eq!(files.schema("t").await, ["day Int32", "id Int64"]);
    assert_eq!(files.rows("t").await, ["1|5"]);
}

#[tokio::test]
async fn an_empty_partition_is_not_the_greatest_and_uneven_keys_are_refused() {
    let files = Files::new();
    files.put_ids("t/day=1/a.parquet", &[1]).put_ids("t/day=2/a.parquet", &[]);
    assert_eq!(files.query("t", "SELECT max(day), max(id) FROM t").await, ["1|1"]);
    files.put_ids("t/loose.parquet", &[3]);
    assert_says(files.error("t").await, &["loose.parquet", "key=value"]);
}

#[tokio::test]
async fn a_catalog_opens_only_the_table_asked_for() {
    let files = Files::new();
    files.put_ids("Sales/a.parquet", &[1]).put("broken.parquet", "x").put("both.csv", "a\n").put("both.json", "{}");
    let (mut catalog, state) = (Catalog::default(), files.context().state());
    catalog.add_folder(&files.path("")).unwrap();
    assert_eq!(catalog.open("SALES", &state).await.unwrap().schema().field(0).name(), "id");
    assert_says(catalog.open("sale", &state).await.unwrap_err(), &["`sale`", "both, broken, sales"]);
    assert_says(catalog.open("both", &state).await.unwrap_err(), &["both.csv", "both.json"]);
    catalog.add_table("Both", files.path("both.csv").to_str().unwrap()).unwrap();
    assert_eq!(catalog.open("both", &state).await.unwrap().schema().field(0).name(), "a");
    assert_says(catalog.add_table("both", "other.csv").unwrap_err(), &["twice"]);
}
