//! Tables and results, tested through SQL on real files.

#![cfg(test)]

mod csv;
mod json;
mod output;
mod parquet_tables;
mod paths;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;
use unskew_io::{Output, WriteMode, name_damaged_file, open_table};

/// A scratch folder. Paths are relative to it, and in SQL `t` is the table at the given path.
struct Files {
    folder: TempDir,
    zone: &'static str,
}

impl Files {
    fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), zone: "UTC" }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn put(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Row groups have two rows.
    fn put_parquet(&self, name: &str, columns: Vec<(&str, ArrayRef)>) -> &Self {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
        let file = File::create(self.put(name, "").path(name)).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        self
    }

    fn put_ids(&self, name: &str, ids: &[i64]) -> &Self {
        self.put_parquet(name, vec![("id", Arc::new(Int64Array::from(ids.to_vec())))])
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn context(&self) -> SessionContext {
        let mut config = SessionConfig::new().with_target_partitions(3).with_repartition_file_min_size(100_000);
        config.options_mut().execution.time_zone = Some(self.zone.into());
        SessionContext::new_with_config(config)
    }

    /// An empty `table` opens none.
    async fn plan(&self, table: &str, sql: &str) -> Result<Arc<dyn ExecutionPlan>> {
        let context = self.context();
        if !table.is_empty() {
            context.register_table("t", open_table(self.path(table).to_str().unwrap(), &context.state()).await?)?;
        }
        context.sql(sql).await?.create_physical_plan().await
    }

    async fn try_query(&self, table: &str, sql: &str) -> Result<Vec<String>> {
        let plan = self.plan(table, sql).await?;
        match collect(Arc::clone(&plan), self.context().task_ctx()).await {
            Ok(batches) => Ok(batches.iter().flat_map(lines).collect()),
            Err(error) => Err(name_damaged_file(plan.as_ref(), error).await),
        }
    }

    async fn query(&self, table: &str, sql: &str) -> Vec<String> {
        self.try_query(table, sql).await.unwrap()
    }

    /// All rows, sorted as text.
    async fn rows(&self, table: &str) -> Vec<String> {
        let mut rows = self.query(table, "SELECT * FROM t").await;
        rows.sort();
        rows
    }

    async fn schema(&self, table: &str) -> Vec<String> {
        let schema = self.plan(table, "SELECT * FROM t").await.unwrap().schema();
        schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect()
    }

    async fn error(&self, table: &str) -> String {
        self.try_query(table, "SELECT * FROM t").await.unwrap_err().to_string()
    }

    async fn write(&self, table: &str, sql: &str, output: &str, mode: WriteMode) -> Result<u64> {
        let output = Output::prepare(Path::new(&self.path(output)), mode)?;
        output.write(self.plan(table, sql).await?, self.context().task_ctx()).await
    }
}

fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap()).collect();
    let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
    (0..batch.num_rows()).map(line).collect()
}

#[track_caller]
fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} should hold all of {parts:?}");
}
