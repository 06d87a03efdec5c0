//! A table of files: its schema, its statistics, and scans that skip the partitions that a filter rules out.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ColumnStatistics, DFSchema, ScalarValue, Statistics, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;

use crate::format::Format;
use crate::listing::list;
use crate::parallel::blocking;
use crate::parquet_files::ParquetFiles;
use crate::partitions::partition_values;
use crate::text::{TextFiles, TextOptions};
use crate::types::{same_name, session_zone};

/// Opens a file, a folder or a glob as a table. Parquet files have their footers read, and text files are read whole.
pub async fn open_table(path: &str, state: &SessionState) -> Result<Arc<dyn TableProvider>> {
    let (path, zone) = (path.to_owned(), session_zone(state.config_options()));
    let cache = state.runtime_env().cache_manager.get_file_metadata_cache();
    blocking(move || {
        let (path, options) = TextOptions::split_from(&path)?;
        let listing = list(Path::new(path))?;
        let partitions = partition_values(&listing, &zone)?;
        let contents: Box<dyn Contents> = match listing.format {
            Format::Parquet => Box::new(ParquetFiles::open(&listing.files, &zone)?.shared_with(cache.as_ref())),
            Format::Csv | Format::Json => Box::new(TextFiles::open(&listing, options, &zone)?),
        };
        Ok(Arc::new(FileTable::new(contents, partitions)?) as _)
    })
    .await
}

/// What a format has learnt about the files of a table.
pub(crate) trait Contents: Debug + Send + Sync {
    fn columns(&self) -> &[FieldRef];

    /// The listing's file at `index`, and its statistics for [`Self::columns`].
    fn file(&self, index: usize) -> (PartitionedFile, Statistics);

    /// Starts a scan. `schema` may leave columns out.
    fn scan(&self, schema: TableSchema, state: &dyn Session) -> Result<FileScanConfigBuilder>;
}

#[derive(Debug)]
struct FileTable {
    contents: Box<dyn Contents>,
    schema: SchemaRef,
    /// The same columns with the partition columns last, as DataFusion's scans want them.
    scan_schema: TableSchema,
    /// For each column of `schema`, its place in `scan_schema`.
    scan_positions: Vec<usize>,
    files: Vec<PartitionedFile>,
    /// One row for each file.
    partitions: RecordBatch,
    statistics: Statistics,
}

impl FileTable {
    fn new(contents: Box<dyn Contents>, partitions: RecordBatch) -> Result<Self> {
        // As in Spark, a column that is both in the files and in the folder names keeps its place in the files,
        // and takes its value from the folder.
        let keys = partitions.schema_ref().fields();
        let key_of = |field: &FieldRef| keys.iter().position(|key| same_name(key.name(), field.name()));
        let columns = contents.columns();
        let stored: Vec<_> = (0..columns.len()).filter(|&index| key_of(&columns[index]).is_none()).collect();
        let mut scan_positions: Vec<_> = (columns.iter().enumerate())
            .map(|(index, field)| {
                key_of(field).map_or(stored.partition_point(|&i| i < index), |key| stored.len() + key)
            })
            .collect();
        let other_keys = (stored.len()..stored.len() + keys.len()).filter(|key| !scan_positions.contains(key));
        scan_positions.extend(other_keys.collect::<Vec<_>>());

        let file_schema = Arc::new(Schema::new(columns).project(&stored)?);
        let scan_schema = TableSchema::builder(file_schema).with_table_partition_cols(keys.clone()).build();
        let schema = Arc::new(scan_schema.table_schema().project(&scan_positions)?);
        let files = (0..partitions.num_rows())
            .map(|index| {
                let (file, statistics) = contents.file(index);
                let values = partitions.columns().iter().map(|column| ScalarValue::try_from_array(column, index));
                Ok(described(file, statistics.project(Some(&stored)), values.collect::<Result<_>>()?))
            })
            .collect::<Result<Vec<_>>>()?;
        let statistics = total(&files, &scan_schema)?.project(Some(&scan_positions));
        Ok(Self { contents, schema, scan_schema, scan_positions, files, partitions, statistics })
    }

    /// Whether the folder names alone decide `filter`.
    fn decides(&self, filter: &Expr) -> Result<bool> {
        let keys: Vec<_> = self.scan_schema.table_partition_cols().iter().map(|key| key.name().as_str()).collect();
        let is_subquery = |expr: &Expr| {
            Ok(matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_)))
        };
        Ok(filter.any_column_refs()
            && expr_applicable_for_cols(&keys, filter)
            && !filter.contains_outer()
            && !filter.exists(is_subquery)?)
    }

    fn files_matching(&self, filters: &[Expr], state: &dyn Session) -> Result<Vec<PartitionedFile>> {
        let Some(filter) = conjunction(filters.iter().cloned()) else { return Ok(self.files.clone()) };
        let filter = state.create_physical_expr(filter, &DFSchema::try_from(self.partitions.schema())?)?;
        let matches = filter.evaluate(&self.partitions)?.into_array(self.files.len())?;
        let files = self.files.iter().zip(matches.as_boolean());
        Ok(files.filter(|(_, matches)| *matches == Some(true)).map(|(file, _)| file.clone()).collect())
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(self.statistics.clone())
    }

    /// Other filters reach the scan later, through the physical optimizer.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        filters.iter().map(|filter| Ok(if self.decides(filter)? { Exact } else { Unsupported })).collect()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = self.files_matching(filters, state)?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema, projection)?)));
        }
        let positions = match projection {
            Some(columns) => columns.iter().map(|&column| self.scan_positions[column]).collect(),
            None => self.scan_positions.clone(),
        };
        let config = (self.contents.scan(self.scan_schema.clone(), state)?)
            .with_statistics(total(&files, &self.scan_schema)?)
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_projection_indices(Some(positions))?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

/// Gives `file` its partition values, and statistics that cover them too.
fn described(mut file: PartitionedFile, mut statistics: Statistics, values: Vec<ScalarValue>) -> PartitionedFile {
    let rows = statistics.num_rows.get_value().copied().unwrap_or(0);
    for value in &values {
        // An empty file holds no row with its folder's value, so that must not become the table's least or greatest.
        let bound = if value.is_null() || rows == 0 { Precision::Absent } else { Precision::Exact(value.clone()) };
        statistics.column_statistics.push(ColumnStatistics {
            null_count: Precision::Exact(if value.is_null() { rows } else { 0 }),
            min_value: bound.clone(),
            max_value: bound,
            byte_size: Precision::Inexact(rows * value_bytes(&value.data_type())),
            ..ColumnStatistics::new_unknown()
        });
    }
    let bytes = statistics.column_statistics.iter().filter_map(|column| column.byte_size.get_value()).sum();
    statistics.total_byte_size = Precision::Inexact(bytes);
    file.partition_values = values;
    file.statistics = Some(Arc::new(statistics));
    file
}

/// The bytes of one decoded value, without any contents that are stored apart from it.
pub(crate) fn value_bytes(data_type: &DataType) -> usize {
    const STRING_VIEW_BYTES: usize = 16;
    match data_type {
        DataType::Boolean => 1,
        _ => data_type.primitive_width().unwrap_or(STRING_VIEW_BYTES),
    }
}

/// The bounds are true, but not offered as exact: DataFusion carries exact bounds through any cast, and would answer
/// `max(CAST(n AS STRING))` with `10` where there is a `9`. Each file keeps its exact bounds, for skipping it.
fn total(files: &[PartitionedFile], schema: &TableSchema) -> Result<Statistics> {
    let of_files = files.iter().filter_map(|file| file.statistics.as_deref());
    let mut statistics = Statistics::try_merge_iter(of_files, schema.table_schema())?;
    for column in &mut statistics.column_statistics {
        column.min_value = std::mem::take(&mut column.min_value).to_inexact();
        column.max_value = std::mem::take(&mut column.max_value).to_inexact();
    }
    Ok(statistics)
}
