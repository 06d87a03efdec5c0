//! What the footers of a Parquet scan say, without reading its data.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetFileReaderFactory, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};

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

fn has_only_dictionary_pages(chunk: &ColumnChunkMetaData) -> bool {
    let is_dictionary = |encoding| matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
    match chunk.page_encoding_stats_mask() {
        Some(data_pages) => data_pages.encodings().all(is_dictionary),
        None => chunk.encodings().any(is_dictionary),
    }
}
