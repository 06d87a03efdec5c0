//! The demo's tables. Each value is a hash of its row number, so the same size always gives the same files.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Int64Array, RecordBatch, StringViewArray, UInt32Array,
};
use datafusion::arrow::compute::take;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use futures::future::try_join_all;
use unskew_core::{KeyHash, SparkHash};

use super::PARTITIONS;
use crate::progress::Progress;

pub const TRANSACTIONS: &str = "transactions";
pub const MERCHANTS: &str = "merchants";
pub const MERCHANT_COUNT: u32 = 50_000;

/// The hot merchants, with their transactions in a thousand.
const HOT_MERCHANTS: [(&str, u32); 4] =
    [("mch_megamart", 600), ("mch_quickcab", 50), ("mch_foodrun", 30), ("mch_streamly", 25)];
const CATEGORIES: [&str; 8] = ["retail", "transport", "food", "media", "travel", "health", "utilities", "education"];
/// 1 June 2026, in days since 1970.
const FIRST_DAY: i32 = 20_605;
const DAYS: u64 = 7;

const FILES: u64 = 8;
const MOST_GROUP_ROWS: u64 = 1_000_000;
const BATCH_ROWS: u64 = 32_768;

/// Writes both tables as folders in `folder`.
pub async fn write_tables(folder: &Path, rows: u64) -> Result<()> {
    let merchants = merchants()?;
    let mut writer = parquet_writer(&folder.join(MERCHANTS), 0, &merchants, MERCHANT_COUNT.into())?;
    writer.write(&merchants)?;
    writer.close()?;

    let written = Arc::new(AtomicU64::new(0));
    // A task reads whole row groups, so a broadcast join needs many. With a few fewer than tasks, none gets two.
    let group_rows = rows.div_ceil(PARTITIONS as u64 - FILES).min(MOST_GROUP_ROWS);
    let mut tasks = Vec::new();
    for file in 0..FILES {
        let (merchant_ids, written) = (merchants.column(0).clone(), written.clone());
        // Opened here and not in the task, so that no file appears after an interrupt has removed the folder.
        let mut writer =
            parquet_writer(&folder.join(TRANSACTIONS), file, &transactions(0..0, rows, &merchant_ids)?, group_rows)?;
        let task = SpawnedTask::spawn(async move {
            let end = rows * (file + 1) / FILES;
            for start in (rows * file / FILES..end).step_by(BATCH_ROWS as usize) {
                let batch = transactions(start..end.min(start + BATCH_ROWS), rows, &merchant_ids)?;
                writer.write(&batch)?;
                written.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                tokio::task::yield_now().await;
            }
            Ok::<_, DataFusionError>(writer.close()?)
        });
        tasks.push(async { task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))? });
    }
    let _progress = Progress::start(move || (written.load(Ordering::Relaxed), Some(rows)));
    try_join_all(tasks).await.map(drop)
}

fn parquet_writer(table: &Path, file: u64, like: &RecordBatch, group_rows: u64) -> Result<ArrowWriter<File>> {
    fs::create_dir_all(table)?;
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows as usize))
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_column_dictionary_enabled("amount".into(), false)
        .set_column_dictionary_enabled("txn_id".into(), false)
        .set_column_encoding("txn_id".into(), Encoding::DELTA_BINARY_PACKED);
    let file = File::create_new(table.join(format!("part-{file}.parquet")))?;
    Ok(ArrowWriter::try_new(file, like.schema(), Some(properties.build()))?)
}

fn merchants() -> Result<RecordBatch> {
    let column = |value: fn(usize) -> String| -> ArrayRef {
        Arc::new(StringViewArray::from_iter_values((0..MERCHANT_COUNT as usize).map(value)))
    };
    let id = |merchant| {
        HOT_MERCHANTS.get(merchant).map_or_else(|| format!("mch_{merchant:06}"), |hot: &(&str, _)| hot.0.into())
    };
    Ok(RecordBatch::try_from_iter([
        ("merchant_id", column(id)),
        ("name", column(|merchant| format!("Merchant {merchant}"))),
        ("category", column(|merchant| CATEGORIES[merchant % CATEGORIES.len()].into())),
    ])?)
}

fn transactions(rows: Range<u64>, table_rows: u64, merchant_ids: &ArrayRef) -> Result<RecordBatch> {
    let merchants = UInt32Array::from_iter_values(rows.clone().map(merchant_of));
    let cents = Decimal128Array::from_iter_values(rows.clone().map(|row| (100 + draw(row, 2, 500_000)).into()));
    let days = Date32Array::from_iter_values(rows.clone().map(|row| FIRST_DAY + (row * DAYS / table_rows) as i32));
    Ok(RecordBatch::try_from_iter([
        ("txn_id", Arc::new(Int64Array::from_iter_values(rows.map(u64::cast_signed))) as ArrayRef),
        ("merchant_id", take(merchant_ids, &merchants, None)?),
        ("amount", Arc::new(cents.with_precision_and_scale(12, 2)?)),
        ("event_date", Arc::new(days)),
    ])?)
}

fn merchant_of(row: u64) -> u32 {
    let mut ticket = draw(row, 0, 1000);
    for (merchant, (_, tickets)) in (0..).zip(HOT_MERCHANTS) {
        if ticket < tickets {
            return merchant;
        }
        ticket -= tickets;
    }
    let hot = HOT_MERCHANTS.len() as u32;
    hot + draw(row, 1, MERCHANT_COUNT - hot)
}

/// A number below `bound`; each `stream` is independent of the others.
fn draw(row: u64, stream: i32, bound: u32) -> u32 {
    SparkHash::default().long(row.cast_signed()).int(stream).value().cast_unsigned() % bound
}
