use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use tempfile::TempDir;
use unskew::{Catalog, Options, Session, sample_table};

use crate::support::{generate, write_parquet};

const ROWS: usize = 100_000;

/// Checks a 10% sample of a table whose first column counts from 0 to `ROWS`.
async fn check(table: &Arc<dyn TableProvider>) {
    let session = Session::new(Options::default(), Catalog::default()).unwrap();
    let sample = sample_table(table, &[0], 0.1, session.state()).await.unwrap();
    assert_eq!(sample.table_rows, ROWS as u64);
    assert_eq!(sample.batches, sample_table(table, &[0], 0.1, session.state()).await.unwrap().batches);

    let mut fifths = [0; 5];
    for batch in &sample.batches {
        let ids =
            datafusion::arrow::compute::cast(batch.column(0), &datafusion::arrow::datatypes::DataType::Int64).unwrap();
        ids.as_primitive::<Int64Type>().values().iter().for_each(|id| fifths[*id as usize * 5 / ROWS] += 1);
    }
    assert!(fifths.iter().all(|rows| (1500..2500).contains(rows)), "{fifths:?}");
    assert_eq!(sample_table(table, &[0], 1.0, session.state()).await.unwrap().rows(), ROWS as u64);
    assert!(sample_table(table, &[0], 0.0, session.state()).await.is_err());
}

async fn check_folder(folder: &TempDir) {
    let session = Session::new(Options::default(), Catalog::default()).unwrap();
    check(&unskew_io::open_table(folder.path().to_str().unwrap(), session.state()).await.unwrap()).await;
}

#[tokio::test]
async fn parquet_files_of_any_size_give_their_share() {
    let folder = TempDir::new().unwrap();
    for (start, end, row_group_rows) in [(0, 70_000, 70_000), (70_000, 72_000, 7), (72_000, ROWS, 5000)] {
        let batches = generate("i, i % 3 AS other", start, end).await;
        write_parquet(&folder.path().join(format!("{start}.parquet")), &batches, row_group_rows);
    }
    check_folder(&folder).await;
}

#[tokio::test]
async fn text_is_sampled_from_start_to_end() {
    let (mut csv, mut json) = ("id,name\n".to_owned(), String::new());
    for id in 0..ROWS {
        writeln!(csv, "{id},name{id}").unwrap();
        writeln!(json, r#"{{"id":{id}}}"#).unwrap();
    }
    for (name, text) in [("t.csv", csv), ("t.json", json)] {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
        check_folder(&folder).await;
    }
}

#[tokio::test]
async fn a_memory_table_is_thinned() {
    let batches = generate("i", 0, ROWS).await;
    let table: Arc<dyn TableProvider> = Arc::new(MemTable::try_new(batches[0].schema(), vec![batches]).unwrap());
    check(&table).await;
}
