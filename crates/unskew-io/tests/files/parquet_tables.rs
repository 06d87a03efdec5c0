use std::fs::{self, File};
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::Int8Type;
use datafusion::common::stats::Precision;
use datafusion::scalar::ScalarValue;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use unskew_io::{WriteMode, open_table};

use crate::{Files, assert_says};

fn array(values: impl Array + 'static) -> ArrayRef {
    Arc::new(values)
}

#[tokio::test]
async fn schemas_merge_over_order_letter_case_width_and_new_columns() {
    let files = Files::new();
    files.put_parquet(
        "t/a.parquet",
        vec![("id", array(Int32Array::from(vec![1]))), ("name", array(LargeStringArray::from(vec!["a"])))],
    );
    let names = array(DictionaryArray::<Int8Type>::from_iter(["b"]));
    let (ids, flags) = (array(Int64Array::from(vec![5_000_000_000])), array(BooleanArray::from(vec![true])));
    files.put_parquet("t/b.parquet", vec![("NAME", names), ("new", flags), ("Id", ids)]);
    assert_eq!(files.schema("t").await, ["id Int64", "name Utf8View", "new Boolean"]);
    assert_eq!(files.rows("t").await, ["1|a|NULL", "5000000000|b|true"]);
    assert_eq!(files.query("t", "SELECT id FROM t WHERE name = 'b' AND id > 1").await, ["5000000000"]);
    assert_eq!(files.query("t", "SELECT count(new), count(name), max(id) FROM t").await, ["1|2|5000000000"]);
}

#[tokio::test]
async fn types_that_do_not_merge_exactly_are_refused() {
    let files = Files::new();
    files.put_ids("t/a.parquet", &[1]).put_parquet("t/b.parquet", vec![("id", array(Float64Array::from(vec![1.5])))]);
    assert_says(files.error("t").await, &["a.parquet", "b.parquet", "`id`", "BIGINT", "DOUBLE"]);
}

#[tokio::test]
async fn unsigned_integers_and_timestamps_get_sparks_types() {
    let files = Files { zone: "Asia/Tokyo", ..Files::new() };
    let columns = vec![
        ("a", array(UInt8Array::from(vec![255]))),
        ("b", array(UInt32Array::from(vec![u32::MAX]))),
        ("c", array(UInt64Array::from(vec![u64::MAX]))),
        ("instant", array(TimestampMillisecondArray::from(vec![1]).with_timezone("America/Lima"))),
        ("wall", array(TimestampNanosecondArray::from(vec![1999]))),
    ];
    files.put_parquet("t.parquet", columns);
    let row = "255|4294967295|18446744073709551615|1970-01-01T09:00:00.001+09:00|1970-01-01T00:00:00.000001";
    assert_eq!(files.rows("t.parquet").await, [row]);
    assert_eq!(files.schema("t.parquet").await[..3], ["a Int16", "b Int64", "c Decimal128(20, 0)"]);
    let sql = "SELECT max(b) FROM t WHERE wall = arrow_cast(1, 'Timestamp(Microsecond, None)') AND b > 5";
    assert_eq!(files.query("t.parquet", sql).await, ["4294967295"]);
}

#[tokio::test]
async fn int96_is_an_instant_even_beyond_the_range_of_nanoseconds() {
    let files = Files { zone: "Asia/Tokyo", ..Files::new() };
    let schema = Arc::new(parse_message_type("message spark { required int96 at; }").unwrap());
    let mut writer =
        SerializedFileWriter::new(File::create(files.path("t.parquet")).unwrap(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let last_julian_day = 5_373_484;
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, last_julian_day])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    assert_eq!(files.rows("t.parquet").await, ["9999-12-31T09:00:00+09:00"]);
}

#[tokio::test]
async fn statistics_never_change_an_answer() {
    let files = Files::new();
    let long = "z".repeat(100);
    let columns = vec![
        ("x", array(Float64Array::from(vec![1.0, f64::NAN, 1.0, 1.0]))),
        ("s", array(StringArray::from(vec!["a", &long, "b", "c"]))),
        ("n", array(Int64Array::from(vec![None, None, Some(9), Some(10)]))),
    ];
    files.put_parquet("t.parquet", columns);
    assert_eq!(files.query("t.parquet", "SELECT max(s), min(n), count(n) FROM t").await, [format!("{long}|9|2")]);
    assert_eq!(files.query("t.parquet", "SELECT x FROM t WHERE x > 5").await, ["NaN"]);
    assert_eq!(files.query("t.parquet", "SELECT count(*) FROM t WHERE x <> 1").await, ["1"]);
    let as_text = "SELECT min(v), max(v) FROM (SELECT CAST(n AS VARCHAR) v FROM t)";
    assert_eq!(files.query("t.parquet", as_text).await, ["10|9"]);

    let table = open_table(files.path("t.parquet").to_str().unwrap(), &files.context().state()).await.unwrap();
    let statistics = table.statistics().unwrap();
    assert_eq!(statistics.num_rows, Precision::Exact(4));
    let greatest: Vec<_> = statistics.column_statistics.iter().map(|column| column.max_value.clone()).collect();
    assert_eq!(greatest, [Precision::Absent, Precision::Absent, Precision::Inexact(ScalarValue::Int64(Some(10)))]);
}

#[tokio::test]
async fn rows_are_read_even_if_the_footer_counts_none() {
    let files = Files::new();
    let mut bytes = fs::read(files.put_ids("t.parquet", &[7, 8, 9]).path("t.parquet")).unwrap();
    // In Thrift: an i64 field with the value 3, and then the list of row groups.
    let count = bytes.windows(3).rposition(|field| field == [0x16, 0x06, 0x19]).unwrap();
    bytes[count + 1] = 0;
    let file = File::open(files.put("t.parquet", bytes).path("t.parquet")).unwrap();
    assert_eq!(ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().file_metadata().num_rows(), 0);
    assert_eq!(files.rows("t.parquet").await, ["7", "8", "9"]);
}

#[tokio::test]
async fn a_damaged_file_is_named_wherever_the_damage_is() {
    let files = Files::new();
    files.put_ids("t/good.parquet", &[1, 2, 3]);
    let good = fs::read(files.path("t/good.parquet")).unwrap();
    let mut bad_page = good.clone();
    bad_page[4..24].fill(0xff);
    for contents in [&[][..], &good[..good.len() / 2], b"id\n1\n", &bad_page] {
        files.put("t/bad.parquet", contents);
        assert_says(files.error("t").await, &["bad.parquet"]);
        let error = files.write("t", "SELECT * FROM t", "out.parquet", WriteMode::Refuse).await.unwrap_err();
        assert_says(error, &["bad.parquet"]);
        assert_eq!(files.names(""), ["t"]);
    }
}
