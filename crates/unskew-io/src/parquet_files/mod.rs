//! Parquet files as one table, scanned by DataFusion's own `ParquetSource`.

mod damage;
mod footer;
mod letter_case;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::catalog::Session;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadataCache};
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::object_store::ObjectStoreUrl;

pub(crate) use self::damage::find_damage;
pub use self::damage::name_damaged_file;
pub(crate) use self::footer::Footer;
use self::letter_case::AnyLetterCase;
use crate::error::file_error;
use crate::listing::DataFile;
use crate::parallel;
use crate::table::Contents;
use crate::types::{ColumnNames, spark_type, sql_name, wider};

/// Starting a thread costs about as much as reading a few footers.
const FOOTERS_PER_THREAD: usize = 4;

pub(crate) struct ParquetFiles {
    columns: Vec<FieldRef>,
    footers: Vec<Footer>,
    /// For each file and each of the table's columns, the column's place in the file.
    places: Vec<Vec<Option<usize>>>,
    /// Unlike the session's cache this one evicts nothing, so scans never see the statistics that [`Footer`] drops.
    cache: Arc<FileMetadataCache>,
    spellings_differ: bool,
    zone: Arc<str>,
}

impl fmt::Debug for ParquetFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Parquet files", self.footers.len())
    }
}

impl ParquetFiles {
    pub fn open(files: &[DataFile], zone: &Arc<str>) -> Result<Self> {
        let threads = parallel::threads().min(files.len() / FOOTERS_PER_THREAD);
        let footers = parallel::map(files.iter(), threads, |file| Footer::read(file, zone))?;

        let mut names = ColumnNames::default();
        let mut types: Vec<(DataType, &Path)> = Vec::new();
        let mut places = Vec::with_capacity(files.len());
        let mut spellings_differ = false;
        for (file, footer) in files.iter().zip(&footers) {
            let fields = footer.schema.fields();
            let columns = names.place(&file.path, fields.iter().map(|field| field.name()))?;
            types.resize(names.names.len(), (DataType::Null, &file.path));
            let mut place_of = vec![None; types.len()];
            for (place, (field, column)) in fields.iter().zip(columns).enumerate() {
                widen(&mut types[column], field, &file.path, zone)?;
                spellings_differ |= field.name() != &names.names[column];
                place_of[column] = Some(place);
            }
            places.push(place_of);
        }
        places.iter_mut().for_each(|places| places.resize(types.len(), None));

        let column = |(column, (name, (data_type, _))): (usize, (String, (DataType, _)))| {
            let nullable = (footers.iter().zip(&places))
                .any(|(footer, places)| places[column].is_none_or(|place| footer.schema.field(place).is_nullable()));
            Arc::new(Field::new(name, data_type, nullable))
        };
        let columns = names.names.into_iter().zip(types).enumerate().map(column).collect();
        let cache = Arc::new(DefaultCache::new(usize::MAX));
        fill(cache.as_ref(), &footers);
        Ok(Self { columns, footers, places, cache, spellings_differ, zone: Arc::clone(zone) })
    }

    /// Offers the footers to whatever else reads these files in the session.
    pub fn shared_with(self, cache: &FileMetadataCache) -> Self {
        fill(cache, &self.footers);
        self
    }
}

fn fill(cache: &FileMetadataCache, footers: &[Footer]) {
    for Footer { object, metadata, .. } in footers {
        let metadata = Arc::new(CachedParquetMetaData::new(Arc::clone(metadata)));
        cache.put(&object.location, CachedFileMetadataEntry::new(object.clone(), metadata));
    }
}

/// Makes a column's type hold `field` too. The type is kept with the file that last changed it.
fn widen<'a>(column: &mut (DataType, &'a Path), field: &Field, file: &'a Path, zone: &Arc<str>) -> Result<()> {
    let found = spark_type(field.data_type(), zone);
    let Some(both) = wider(&column.0, &found) else {
        let (name, found, known, other) = (field.name(), sql_name(&found), sql_name(&column.0), column.1.display());
        return Err(file_error(file, format!("column `{name}` is {found} here, but {known} in {other}")));
    };
    if both != column.0 {
        *column = (both, file);
    }
    Ok(())
}

impl Contents for ParquetFiles {
    fn columns(&self) -> &[FieldRef] {
        &self.columns
    }

    fn file(&self, index: usize) -> (PartitionedFile, Statistics) {
        let footer = &self.footers[index];
        let columns = self.columns.iter().zip(&self.places[index]);
        let statistics = Statistics {
            num_rows: Precision::Exact(footer.rows()),
            total_byte_size: Precision::Absent,
            column_statistics: columns.map(|(column, place)| footer.statistics(*place, column.data_type())).collect(),
        };
        let file = PartitionedFile::new_from_meta(footer.object.clone());
        (file.with_arrow_schema(Arc::clone(&footer.schema)), statistics)
    }

    fn scan(&self, schema: TableSchema, state: &dyn Session) -> Result<FileScanConfigBuilder> {
        let url = ObjectStoreUrl::local_filesystem();
        let readers =
            CachedParquetFileReaderFactory::new(state.runtime_env().object_store(&url)?, Arc::clone(&self.cache));
        let mut options = state.default_table_options().parquet;
        if self.footers.iter().any(Footer::has_int96) {
            options.global.coerce_int96 = Some("us".into());
            options.global.coerce_int96_tz = Some(self.zone.to_string());
        }
        let source = ParquetSource::new(schema)
            .with_table_parquet_options(options)
            .with_parquet_file_reader_factory(Arc::new(readers));
        let adapter = self.spellings_differ.then(|| Arc::new(AnyLetterCase) as _);
        Ok(FileScanConfigBuilder::new(url, Arc::new(source)).with_expr_adapter(adapter))
    }
}
