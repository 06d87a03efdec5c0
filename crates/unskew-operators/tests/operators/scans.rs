use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, TimestampMillisecondArray, TimestampNanosecondArray};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::prelude::ParquetReadOptions;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use proptest::prelude::*;

use crate::check::{Engines, seeded};
use crate::tables::{KEYS, Storage, Table, scramble, table, write_parquet};

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn every_type_reads_back_as_written(table in table()) {
        let ran = Engines::with(&[("t", &table)], 2).check(&format!("SELECT DISTINCT id, {} FROM t", KEYS.join(", ")));
        if matches!(table.storage, Storage::Parquet { .. }) {
            prop_assert_eq!(ran.rows_read_directly(), table.rows as u64);
        }
    }
}

#[test]
fn codes_of_every_width_read_back() {
    for bits in 0..16 {
        let values: Int32Array = (0..40_003).map(|row| (scramble(row) % (1 << bits)) as i32).collect();
        let ids = Int32Array::from_iter_values(0..40_003);
        let batch = RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("v", Arc::new(values))]).unwrap();
        let engines = Engines::new(2, None);
        engines.add("t", &batch, &Table::large(0, 1, 1).storage);
        engines.check("SELECT sum(CAST(id AS bigint) * v) FROM t");
    }
}

#[test]
fn statistics_skip_row_groups() {
    let engines = Engines::with(&[("t", &Table::large(60_000, 100, 1))], 2);
    assert_eq!(engines.check("SELECT sum(amount) FROM t WHERE id >= 55000").rows_read_directly(), 10_000);
}

#[test]
fn folder_columns_added_columns_and_other_units_read_as_stock_reads_them() {
    let engines = Engines::new(2, None);
    let storage = Table::large(0, 1, 1).storage;
    let write = |name: &str, columns: Vec<(&str, ArrayRef)>| {
        write_parquet(&engines.folder.path().join(name), &RecordBatch::try_from_iter(columns).unwrap(), &storage);
    };
    write("t/region=north/a.parquet", vec![("at", Arc::new(TimestampMillisecondArray::from(vec![-1500, 7])))]);
    let later = Arc::new(TimestampNanosecondArray::from(vec![Some(-1500), None]));
    write("t/region=south/b.parquet", vec![("n", Arc::new(Int32Array::from(vec![4, 5]))), ("at", later)]);
    let at = Field::new("at", DataType::Timestamp(TimeUnit::Microsecond, None), true);
    let schema = Schema::new(vec![at, Field::new("n", DataType::Int64, true)]);
    let folders = vec![("region".to_owned(), DataType::Utf8)];
    engines.add_folder("t", ParquetReadOptions::default().schema(&schema).table_partition_cols(folders));
    assert_eq!(engines.check("SELECT region, at, sum(n) FROM t GROUP BY 1, 2").rows_read_directly(), 4);
}

#[test]
fn statistics_are_those_of_the_right_column_in_files_of_another_order() {
    let (engines, table) = (Engines::new(2, None), Table::large(100, 50, 1));
    for (name, columns) in [("t/a.parquet", [0, 2, 1]), ("t/b.parquet", [2, 1, 0])] {
        write_parquet(&engines.folder.path().join(name), &table.batch().project(&columns).unwrap(), &table.storage);
    }
    engines.add_folder("t", ParquetReadOptions::default());
    assert_eq!(engines.check("SELECT sum(id) FROM t WHERE dense > 1100").rows_read_directly(), 200);
}

#[test]
fn int96_timestamps_read_as_stock_reads_them() {
    let engines = Engines::new(2, None);
    let folder = engines.folder.path().join("t");
    std::fs::create_dir(&folder).unwrap();
    let schema = Arc::new(parse_message_type("message m { optional int96 at; }").unwrap());
    let file = std::fs::File::create(folder.join("a.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let values = [Int96::from(vec![123_456_789, 77, 2_461_000]), Int96::from(vec![5, 0, 2_400_000])];
    column.typed::<Int96Type>().write_batch(&values, Some(&[1, 0, 1]), None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    engines.add_folder("t", ParquetReadOptions::default());
    assert_eq!(engines.check("SELECT at, count(*) FROM t GROUP BY at").rows_read_directly(), 3);
}

#[test]
fn a_damaged_page_is_an_error_that_names_the_file() {
    let engines = Engines::with(&[("t", &Table::large(20_000, 100_000, 1))], 2);
    let path = engines.folder.path().join("t/part.parquet");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[100..50_000].fill(0xfe);
    std::fs::write(&path, bytes).unwrap();
    assert!(engines.error("SELECT sum(id) FROM t").contains("part.parquet"));
}
