//! Reads the files of a stock Parquet scan straight into chunks, keeping their dictionary codes.
//!
//! The plan still holds an ordinary `DataSourceExec`. Where it, or any of its files, has something that this reader
//! does not cover, the pipeline runs that node instead.

mod column;
mod other_encodings;
mod pages;
mod plain;
mod rle;
mod row_group;
mod snappy;
mod source;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    CachedParquetFileReaderFactory, ParquetAccessPlan, RowGroupAccessPlanFilter,
};
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileSource, ParquetFileMetrics, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use parquet::file::metadata::ParquetMetaData;

use crate::expr::{can_renumber, renumber_columns};
use crate::key_range::{KeyRange, bare_column, pass_down};
pub use row_group::RowGroupReader;
use source::ColumnSource;

/// Footers that are fetched at once.
const CONCURRENT_FOOTERS: usize = 32;

pub struct Scan {
    /// The columns that the chunks have.
    pub schema: SchemaRef,
    /// Computes the scan node's output from those columns.
    pub projection: Vec<Arc<dyn PhysicalExpr>>,
    readers: Arc<dyn ParquetFileReaderFactory>,
    /// What no worker has taken yet; the next is last.
    row_groups: Mutex<Vec<(Arc<File>, usize)>>,
}

struct File {
    location: PartitionedFile,
    footer: Arc<ParquetMetaData>,
    columns: Vec<ColumnSource>,
}

impl Scan {
    /// `None` if `plan` is not a Parquet scan that can be read directly.
    pub async fn open(plan: &dyn ExecutionPlan, ranges: Vec<KeyRange>, context: &TaskContext) -> Result<Option<Self>> {
        let scan =
            plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.downcast_to_file_source::<ParquetSource>());
        let Some((config, source)) = scan.filter(|(config, source)| is_plain(config, source)) else { return Ok(None) };
        let Some(projection) = source.projection() else { return Ok(None) };
        let table = source.table_schema().table_schema();
        for expr in projection.expr_iter() {
            // The stock reader answers functions such as `input_file_name()` itself.
            let asks_reader = expr.exists(|e| Ok(e.is::<ScalarFunctionExpr>() && e.children().is_empty()))?;
            if asks_reader || !can_renumber(&expr, table)? {
                return Ok(None);
            }
        }
        let wanted = projection.column_indices();
        let projection =
            projection.expr_iter().map(|expr| renumber_columns(&expr, &wanted)).collect::<Result<Vec<_>>>()?;
        let prunes = source.table_parquet_options().global.pruning;
        let ranges = pass_down(ranges, |column| bare_column(&projection[column]).filter(|_| prunes));
        let readers = reader_factory(config, source, context)?;
        let locations: Vec<_> = config.file_groups.iter().flat_map(|group| group.iter().cloned()).collect();
        let footers = futures::stream::iter(locations).map(|location| read_footer(Arc::clone(&readers), location));
        let mut footers = footers.buffered(CONCURRENT_FOOTERS);
        let mut row_groups = Vec::new();
        while let Some((location, footer)) = footers.try_next().await? {
            let Some(columns) = source::locate(source, &wanted, &location, &footer) else { return Ok(None) };
            let file = Arc::new(File { location, footer, columns });
            let may_match = |&index: &usize| {
                ranges
                    .iter()
                    .all(|range| file.columns[range.column].may_hold(&range.values, file.footer.row_group(index)))
            };
            let kept = file.row_groups(source, &wanted).into_iter().filter(may_match);
            row_groups.extend(kept.map(|index| (Arc::clone(&file), index)));
        }
        drop(footers);
        // Large row groups go first, so that the workers finish together.
        row_groups.reverse();
        row_groups.sort_by_key(|(file, index)| file.footer.row_group(*index).num_rows().checked_ilog2());
        Ok(Some(Self {
            schema: Arc::new(table.project(&wanted)?),
            projection,
            readers,
            row_groups: Mutex::new(row_groups),
        }))
    }

    /// Fetches a row group that no other worker has.
    pub async fn next_row_group(&self) -> Result<Option<RowGroupReader>> {
        let Some((file, index)) = self.row_groups.lock().pop() else { return Ok(None) };
        let reader = RowGroupReader::fetch(self.readers.as_ref(), Arc::clone(&file), index).await;
        reader.map(Some).map_err(|error| unreadable(&file.location, error))
    }
}

fn is_plain(config: &FileScanConfig, source: &ParquetSource) -> bool {
    let options = source.table_parquet_options();
    config.limit.is_none()
        && config.expr_adapter_factory.is_none()
        && source.table_schema().virtual_columns().is_empty()
        && !(options.global.pushdown_filters && source.filter().is_some())
        && options.crypto.file_decryption.is_none()
        && options.crypto.factory_id.is_none()
        && config.file_groups.iter().flat_map(|group| group.iter()).all(|file| file.extensions.is_empty())
}

fn reader_factory(
    config: &FileScanConfig,
    source: &ParquetSource,
    context: &TaskContext,
) -> Result<Arc<dyn ParquetFileReaderFactory>> {
    if let Some(factory) = source.parquet_file_reader_factory() {
        return Ok(Arc::clone(factory));
    }
    let runtime = context.runtime_env();
    let store = runtime.object_store(&config.object_store_url)?;
    Ok(Arc::new(CachedParquetFileReaderFactory::new(store, runtime.cache_manager.get_file_metadata_cache())))
}

async fn read_footer(
    readers: Arc<dyn ParquetFileReaderFactory>,
    location: PartitionedFile,
) -> Result<(PartitionedFile, Arc<ParquetMetaData>)> {
    let hint = location.metadata_size_hint;
    let mut reader = readers.create_reader(0, location.clone(), hint, &ExecutionPlanMetricsSet::new())?;
    let footer = reader.get_metadata(None).await.map_err(|error| unreadable(&location, error.into()))?;
    Ok((location, footer))
}

fn unreadable(file: &PartitionedFile, error: DataFusionError) -> DataFusionError {
    let cause = match error {
        DataFusionError::ParquetError(error) => error.to_string(),
        other => other.message().into_owned(),
    };
    DataFusionError::Execution(format!("cannot read the Parquet file /{}: {cause}", file.object_meta.location))
}

impl File {
    /// The row groups that lie in the scan's byte range and whose statistics do not rule out its filter.
    fn row_groups(&self, source: &ParquetSource, wanted: &[usize]) -> Vec<usize> {
        let groups = self.footer.row_groups();
        let mut access = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        if let Some(range) = &self.location.range {
            access.prune_by_range(groups, range);
        }
        let has_statistics = |column: usize| {
            wanted.iter().position(|&wanted| wanted == column).is_some_and(|at| self.columns[at].has_true_statistics())
        };
        let filter = source.filter().filter(|_| source.table_parquet_options().global.pruning);
        let terms = filter.iter().flat_map(split_conjunction);
        let terms = terms.filter(|term| collect_columns(term).iter().all(|column| has_statistics(column.index())));
        let schema = source.table_schema().file_schema();
        let pruning = conjunction_opt(terms.cloned())
            .and_then(|filter| PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema)).build(filter));
        if let Some(pruning) = pruning {
            let metrics = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
            // Statistics are found by a column's place in this schema, so it has to be the file's order.
            let leaves = self.footer.file_metadata().schema_descr();
            let in_file = leaves.root_schema().get_fields().iter().map(|stored| {
                schema
                    .field_with_name(stored.name())
                    .cloned()
                    .unwrap_or_else(|_| Field::new(stored.name(), DataType::Null, true))
            });
            access.prune_by_statistics(&Schema::new(in_file.collect::<Vec<_>>()), leaves, groups, &pruning, &metrics);
        }
        access.row_group_indexes().collect()
    }
}
