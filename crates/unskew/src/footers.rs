//! What the footers of a Parquet scan say, without reading its data.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetFileReaderFactory, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};

/// Row groups whose bytes for each row are within this factor are taken to hold alike values.
const ALIKE_SIZE: f64 = 1.01;

pub(crate) type Footer = (PartitionedFile, Arc<ParquetMetaData>);

/// The files behind a plan that is a bare scan.
pub(crate) fn file_scan(plan: &dyn ExecutionPlan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

pub(crate) fn files(scan: &FileScanConfig) -> Vec<PartitionedFile> {
    scan.file_groups.iter().flat_map(|group| group.iter().cloned()).collect()
}

/// `None` unless the files are Parquet.
pub(crate) async fn read_footers(scan: &FileScanConfig, state: &dyn Session) -> Result<Option<Vec<Footer>>> {
    let Some(source) = scan.file_source.downcast_ref::<ParquetSource>() else { return Ok(None) };
    let readers: Arc<dyn ParquetFileReaderFactory> = match source.parquet_file_reader_factory() {
        Some(readers) => Arc::clone(readers),
        None => {
            Arc::new(DefaultParquetFileReaderFactory::new(state.runtime_env().object_store(&scan.object_store_url)?))
        }
    };
    let reads = files(scan).into_iter().map(|file| {
        let reader = readers.create_reader(0, file.clone(), file.metadata_size_hint, &ExecutionPlanMetricsSet::new());
        async move { Ok::<_, DataFusionError>((file, reader?.get_metadata(None).await?)) }
    });
    let concurrency = state.config_options().execution.meta_fetch_concurrency.get();
    stream::iter(reads.collect::<Vec<_>>()).buffered(concurrency).try_collect().await.map(Some)
}

/// Writers give up on a dictionary when values seldom repeat. A column in no file is a folder name, and repeats.
pub(crate) fn is_dictionary_encoded(footers: &[Footer], column: &str) -> bool {
    footers
        .iter()
        .flat_map(|(_, footer)| footer.row_groups())
        .flat_map(|row_group| row_group.columns())
        .filter(|chunk| chunk.column_descr().name() == column)
        .all(has_only_dictionary_pages)
}

/// The file and row group of one of each size to which `columns` compress. `None` unless those are few.
///
/// A hot key makes its row groups compress better, so it shows in one of these. It would not shrink dictionary codes or
/// uncompressed pages.
pub(crate) fn typical_row_groups(footers: &[Footer], columns: &[&str]) -> Option<Vec<(usize, usize)>> {
    let mut sizes = Vec::new();
    for (file, (_, footer)) in footers.iter().enumerate() {
        for (index, group) in footer.row_groups().iter().enumerate().filter(|(_, group)| group.num_rows() > 0) {
            let bytes = |name: &&str| {
                let chunk = group.columns().iter().find(|chunk| chunk.column_descr().name() == *name)?;
                let size_tells = chunk.compression() != Compression::UNCOMPRESSED && !has_only_dictionary_pages(chunk);
                size_tells.then(|| chunk.compressed_size())
            };
            let bytes: i64 = columns.iter().map(bytes).sum::<Option<_>>()?;
            sizes.push((bytes as f64 / group.num_rows() as f64, (file, index)));
        }
    }
    let row_groups = sizes.len();
    sizes.sort_by(|a, b| a.0.total_cmp(&b.0));
    sizes.dedup_by(|next, kept| next.0 <= kept.0 * ALIKE_SIZE);
    (!sizes.is_empty() && sizes.len() * 2 <= row_groups).then(|| sizes.into_iter().map(|(_, place)| place).collect())
}

fn has_only_dictionary_pages(chunk: &ColumnChunkMetaData) -> bool {
    let is_dictionary = |encoding| matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
    match chunk.page_encoding_stats_mask() {
        Some(data_pages) => data_pages.encodings().all(is_dictionary),
        None => chunk.encodings().any(is_dictionary),
    }
}
