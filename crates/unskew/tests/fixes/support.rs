//! Tables and runs that the tests share.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, exec_err};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, common, displayable};
use datafusion::prelude::{Expr, SessionConfig, SessionContext};
use tempfile::TempDir;
use unskew::{Catalog, Options, Query, Report, Session, Strategy, UnskewExt};
use unskew_core::report::{FixKind, Stage};

pub const PARTITIONS: usize = 16;

pub fn local(strategy: Strategy) -> Options {
    Options { strategy, threads: Some(2), ..Options::default() }
}

pub fn partitioned(strategy: Strategy, broadcast_limit: u64) -> Options {
    Options { partitions: Some(PARTITIONS), broadcast_limit: Some(broadcast_limit), ..local(strategy) }
}

pub fn builder() -> SessionStateBuilder {
    SessionStateBuilder::new().with_default_features().with_config(SessionConfig::new().with_target_partitions(2))
}

pub fn stock() -> SessionContext {
    SessionContext::new_with_state(builder().build())
}

pub fn fixed(options: Options) -> SessionContext {
    SessionContext::new_with_state(builder().with_unskew(options).build())
}

pub async fn batches(context: &SessionContext, sql: &str) -> Vec<RecordBatch> {
    let run = async { context.sql(sql).await?.collect().await };
    run.await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

pub async fn plan_text(context: &SessionContext, sql: &str) -> String {
    let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    displayable(plan.as_ref()).indent(false).to_string()
}

pub fn sorted_rows(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows.sort();
    rows
}

/// The rows of `SELECT {columns}` over the numbers `i` from `start` up to `end`.
pub async fn generate(columns: &str, start: usize, end: usize) -> Vec<RecordBatch> {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    batches(&context, &format!("SELECT {columns} FROM range({start}, {end}) r(i)")).await
}

pub fn write_parquet(path: &Path, batches: &[RecordBatch], row_group_rows: usize) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(row_group_rows)).build();
    let mut writer = ArrowWriter::try_new(File::create(path).unwrap(), batches[0].schema(), Some(properties)).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.close().unwrap();
}

/// 20,000 `sales`, 60% of them in the shop `s0`; 1,000 `shops`; and `offers`, one for each shop and 49 more for `s0`.
pub struct Shops(pub TempDir);

pub struct Run {
    pub rows: Vec<String>,
    pub report: Report,
    pub notices: Vec<String>,
    pub progress: (u64, Option<u64>),
}

impl Shops {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let sales = "i AS id, 's' || CASE WHEN i % 5 < 3 THEN 0 ELSE i / 5 % 1000 END AS shop,
                     CAST(i * 7 % 10007 AS DECIMAL(12, 2)) AS amount";
        let shops = "'s' || i AS shop, i % 7 AS city, CAST(i AS DECIMAL(12, 2)) AS fee";
        let offers = "'s' || CASE WHEN i < 1000 THEN i ELSE 0 END AS shop, i % 3 AS channel";
        for (file, columns, start, end) in [
            ("sales/0", sales, 0, 10_000),
            ("sales/1", sales, 10_000, 20_000),
            ("shops/0", shops, 0, 1000),
            ("offers/0", offers, 0, 1049),
        ] {
            write_parquet(&folder.path().join(format!("{file}.parquet")), &generate(columns, start, end).await, 2500);
        }
        Self(folder)
    }

    pub async fn run(&self, sql: &str, options: Options) -> Run {
        let mut catalog = Catalog::default();
        catalog.add_folder(self.0.path()).unwrap();
        let session = Session::new(options, catalog).unwrap();
        let job = session.prepare(&Query::parse(sql, &BTreeMap::new()).unwrap()).await.unwrap();
        let rows = sorted_rows(&common::collect(job.stream().unwrap()).await.unwrap());
        Run { rows, report: job.report(), notices: job.notices(), progress: job.progress() }
    }

    /// Runs `sql`, and checks that its rows are those of the plan without fixes.
    pub async fn check(&self, sql: &str, options: Options) -> Run {
        let run = self.run(sql, options).await;
        assert!(run.rows == self.run(sql, local(Strategy::Off)).await.rows, "other rows for {sql}");
        run
    }
}

impl Run {
    pub fn count(&self, kind: FixKind) -> usize {
        self.report.fixes.iter().filter(|fix| fix.kind == kind).count()
    }

    pub fn busiest_task(&self) -> u64 {
        self.report.stages.iter().map(Stage::most_shuffle_rows).max().unwrap()
    }
}

/// A table that claims any row count or none, and counts how often it is read.
#[derive(Debug)]
pub struct Claiming {
    batch: RecordBatch,
    claimed_rows: Option<usize>,
    failing_reads: usize,
    reads: AtomicUsize,
}

impl Claiming {
    /// Its first `failing_reads` reads fail.
    pub fn new(batch: RecordBatch, claimed_rows: Option<usize>, failing_reads: usize) -> Arc<Self> {
        Arc::new(Self { batch, claimed_rows, failing_reads, reads: AtomicUsize::new(0) })
    }

    pub fn reads(&self) -> usize {
        self.reads.load(Ordering::Relaxed)
    }

    pub fn table(self: &Arc<Self>) -> Arc<dyn TableProvider> {
        Arc::new(ClaimingTable(Arc::clone(self)))
    }
}

impl PartitionStream for Claiming {
    fn schema(&self) -> &SchemaRef {
        self.batch.schema_ref()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let fails = self.reads.fetch_add(1, Ordering::Relaxed) < self.failing_reads;
        let batch = if fails { exec_err!("the table is busy") } else { Ok(self.batch.clone()) };
        Box::pin(RecordBatchStreamAdapter::new(self.batch.schema(), futures::stream::iter([batch])))
    }
}

#[derive(Debug)]
struct ClaimingTable(Arc<Claiming>);

#[async_trait]
impl TableProvider for ClaimingTable {
    fn schema(&self) -> SchemaRef {
        self.0.batch.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        self.0.claimed_rows.map(|rows| Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows)))
    }

    async fn scan(
        &self,
        state: &dyn datafusion::catalog::Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        StreamingTable::try_new(self.schema(), vec![self.0.clone()])?.scan(state, projection, filters, limit).await
    }
}
