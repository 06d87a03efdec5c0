//! A repeatable sample from all over a table.
//!
//! A key may be hot in the last file only, and data may be sorted by key, so every file and row group gives its share,
//! in short runs of neighbouring rows. Parquet is read by row selection. Any other table is read whole and thinned
//! on the way.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::hash_utils::QualityRandomState;
use datafusion::common::plan_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use crate::footers::{Footer, file_scan, read_footers, typical_row_groups};

pub(crate) const LONG_RUN: usize = 128;
/// Slower to read, but it sees the warm keys of sorted data.
pub(crate) const SHORT_RUN: usize = 8;
/// Runs in each row group or batch that has the rows for them.
const FEWEST_RUNS: usize = 8;
const SAMPLE_BATCH_ROWS: usize = 8192;

/// Some rows of a table.
#[derive(Clone, Debug)]
pub struct Sample {
    pub batches: Vec<RecordBatch>,
    /// The rows that the sample stands for.
    pub table_rows: u64,
}

impl Sample {
    pub fn rows(&self) -> u64 {
        self.batches.iter().map(|batch| batch.num_rows() as u64).sum()
    }

    /// The table's rows for each sampled row.
    pub fn scale(&self) -> f64 {
        self.table_rows as f64 / self.rows().max(1) as f64
    }
}

/// About `fraction` of the table's rows, with the given columns. The same table gives the same sample.
pub async fn sample_table(
    table: &Arc<dyn TableProvider>,
    columns: &[usize],
    fraction: f64,
    state: &dyn Session,
) -> Result<Sample> {
    sample_scan(table.scan(state, Some(&columns.to_vec()), &[], None).await?, fraction, LONG_RUN, state).await
}

pub(crate) async fn sample_scan(
    scan: Arc<dyn ExecutionPlan>,
    fraction: f64,
    longest_run: usize,
    state: &dyn Session,
) -> Result<Sample> {
    if fraction.is_nan() || fraction <= 0.0 {
        return plan_err!("a sample's fraction must be above 0, not {fraction}");
    }
    if let Some(config) = file_scan(scan.as_ref()).filter(|config| fraction < 1.0 && reads_whole_files(config))
        && let Some(footers) = read_footers(config, state).await?
    {
        let table_rows = footers.iter().map(|(_, footer)| footer.file_metadata().num_rows() as u64).sum();
        let sample = read(
            scan_of(config, select_rows(footers, fraction, longest_run, |_| true), state),
            1.0,
            longest_run,
            state,
        )
        .await?;
        return Ok(Sample { table_rows, ..sample });
    }
    read(scan, fraction, longest_run, state).await
}

/// About `rows` rows from a few row groups that stand for all the others. `None` where the footers show no such few.
pub(crate) async fn glance_at(scan: &dyn ExecutionPlan, rows: f64, state: &dyn Session) -> Result<Option<Sample>> {
    let Some(config) = file_scan(scan).filter(|config| reads_whole_files(config)) else { return Ok(None) };
    let Some(footers) = read_footers(config, state).await? else { return Ok(None) };
    let schema = scan.schema();
    let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let Some(typical) = typical_row_groups(&footers, &columns) else { return Ok(None) };

    let table_rows = footers.iter().map(|(_, footer)| footer.file_metadata().num_rows() as u64).sum();
    let rows_of = |&(file, group): &(usize, usize)| footers[file].1.row_group(group).num_rows() as f64;
    let fraction = rows / typical.iter().map(rows_of).sum::<f64>();
    let mut files = select_rows(footers, fraction, SHORT_RUN, |place| typical.contains(&place));
    let mut index = 0..;
    files.retain(|_| index.next().is_some_and(|index| typical.iter().any(|(file, _)| *file == index)));
    let sample = read(scan_of(config, files, state), 1.0, SHORT_RUN, state).await?;
    Ok(Some(Sample { table_rows, ..sample }))
}

fn reads_whole_files(config: &FileScanConfig) -> bool {
    let mut files = config.file_groups.iter().flat_map(FileGroup::iter);
    files.all(|file| file.range.is_none() && file.extension::<ParquetAccessPlan>().is_none())
}

/// `is_read` is asked with the positions of a file and of a row group in it.
fn select_rows(
    footers: Vec<Footer>,
    fraction: f64,
    longest_run: usize,
    is_read: impl Fn((usize, usize)) -> bool,
) -> Vec<PartitionedFile> {
    let mut runs = Runs::new(fraction, 0);
    let mut select = |rows: i64| {
        let ranges = runs.next(rows as usize, longest_run);
        if ranges.is_empty() {
            return RowGroupAccess::Skip;
        }
        RowGroupAccess::Selection(RowSelection::from_consecutive_ranges(ranges.into_iter(), rows as usize))
    };
    footers
        .into_iter()
        .enumerate()
        .map(|(index, (file, footer))| {
            let row_groups =
                footer.row_groups().iter().enumerate().map(|(group, row_group)| match is_read((index, group)) {
                    true => select(row_group.num_rows()),
                    false => RowGroupAccess::Skip,
                });
            file.with_extension(ParquetAccessPlan::new(row_groups.collect()))
        })
        .collect()
}

fn scan_of(config: &FileScanConfig, files: Vec<PartitionedFile>, state: &dyn Session) -> Arc<dyn ExecutionPlan> {
    let per_thread = files.len().div_ceil(threads(state)).max(1);
    let groups = files.chunks(per_thread).map(|files| FileGroup::new(files.to_vec())).collect();
    let config = FileScanConfigBuilder::from(config.clone())
        .with_file_groups(groups)
        .with_output_ordering(Vec::new())
        .with_output_partitioning(None);
    DataSourceExec::from_data_source(config.build())
}

fn threads(state: &dyn Session) -> usize {
    let workers = tokio::runtime::Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
    state.config().target_partitions().min(workers)
}

/// Runs `scan` and keeps `fraction` of its rows.
async fn read(scan: Arc<dyn ExecutionPlan>, fraction: f64, longest_run: usize, state: &dyn Session) -> Result<Sample> {
    // Stolen files would arrive in a different order each time.
    let mut config = state.config().clone();
    config.options_mut().execution.enable_file_stream_work_stealing = false;
    let context =
        Arc::new(TaskContext::default().with_session_config(config).with_runtime(state.runtime_env().clone()));

    let partitions = 0..scan.output_partitioning().partition_count();
    let reads = partitions.map(move |partition| {
        let batches = scan.execute(partition, Arc::clone(&context));
        async move {
            let task = SpawnedTask::spawn(thin(batches?, Runs::new(fraction, partition as u64), longest_run));
            task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
        }
    });
    let parts: Vec<Sample> = stream::iter(reads).buffered(threads(state)).try_collect().await?;
    let table_rows = parts.iter().map(|part| part.table_rows).sum();
    Ok(Sample { batches: parts.into_iter().flat_map(|part| part.batches).collect(), table_rows })
}

async fn thin(mut input: SendableRecordBatchStream, mut runs: Runs, longest_run: usize) -> Result<Sample> {
    // Copying the runs lets go of the large buffers that they point into.
    let mut kept = BatchCoalescer::new(input.schema(), SAMPLE_BATCH_ROWS).with_biggest_coalesce_batch_size(Some(1024));
    let mut table_rows = 0;
    while let Some(batch) = input.try_next().await? {
        table_rows += batch.num_rows() as u64;
        for run in runs.next(batch.num_rows(), longest_run) {
            kept.push_batch(batch.slice(run.start, run.len()))?;
        }
    }
    kept.finish_buffered_batch()?;
    Ok(Sample { batches: std::iter::from_fn(|| kept.next_completed_batch()).collect(), table_rows })
}

/// Picks runs from one stretch of a table after another.
pub(crate) struct Runs {
    fraction: f64,
    /// What earlier stretches left over or overdrew, so that many small ones give no more than their share.
    owed: f64,
    draws: u64,
}

impl Runs {
    pub(crate) fn new(fraction: f64, seed: u64) -> Self {
        Self { fraction, owed: 0.0, draws: seed << 32 }
    }

    /// One run from each of several equal parts of `0..length`, at a scattered place so that no period in the data
    /// lines up with them.
    pub(crate) fn next(&mut self, length: usize, longest_run: usize) -> Vec<Range<usize>> {
        self.owed += length as f64 * self.fraction.min(1.0);
        let wanted = (self.owed.ceil() as usize).min(length);
        self.owed -= wanted as f64;
        let runs = if wanted == length {
            wanted.min(1)
        } else {
            wanted.div_ceil((wanted / FEWEST_RUNS).clamp(1, longest_run))
        };
        let share = |total: usize, part: usize| (total as u128 * part as u128 / runs as u128) as usize;
        (0..runs)
            .map(|run| {
                let (taken, skipped) = (share(wanted, run), share(length - wanted, run));
                let slack = share(length - wanted, run + 1) - skipped;
                self.draws += 1;
                let start =
                    taken + skipped + QualityRandomState::with_seed(0).hash_one(self.draws) as usize % (slack + 1);
                start..start + share(wanted, run + 1) - taken
            })
            .collect()
    }
}

pub(crate) fn unnamed_batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}
