//! One Parquet file's footer: its columns, and those of its statistics that can be trusted.

use std::fs::File;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue};
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::error::Result;
use object_store::ObjectMeta;
use parquet::arrow::{parquet_column, parquet_to_arrow_schema};
use parquet::basic::{LogicalType, SortOrder, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;

use crate::error::{InFile, file_error};
use crate::listing::DataFile;
use crate::table::value_bytes;
use crate::types::with_type;

pub(crate) struct Footer {
    pub object: ObjectMeta,
    pub metadata: Arc<ParquetMetaData>,
    /// The types that the file is decoded to. As in Spark, an embedded Arrow schema plays no part.
    pub schema: SchemaRef,
}

impl Footer {
    pub fn read(file: &DataFile, zone: &Arc<str>) -> Result<Self> {
        if file.object.size == 0 {
            return Err(file_error(&file.path, "the file is empty"));
        }
        let reader = File::open(&file.path).in_file(&file.path)?;
        let read = || {
            let metadata = ParquetMetaDataReader::new().parse_and_finish(&reader)?;
            check_extents(&metadata, file.object.size)?;
            let schema = Arc::new(decoded_schema(&metadata, zone)?);
            Ok(Self { object: file.object.clone(), metadata: Arc::new(corrected(metadata)?), schema })
        };
        read().map_err(|error: ParquetError| file_error(&file.path, format!("is damaged, or is not Parquet ({error})")))
    }

    pub fn rows(&self) -> usize {
        self.metadata.row_groups().iter().map(|group| group.num_rows() as usize).sum()
    }

    pub fn has_int96(&self) -> bool {
        self.metadata.file_metadata().schema_descr().columns().iter().any(|leaf| leaf.physical_type() == Type::INT96)
    }

    /// Statistics of the column at `place`, read as `data_type`. DataFusion counts rows and skips files by
    /// them, so nothing is exact unless every row group vouches for it.
    pub fn statistics(&self, place: Option<usize>, data_type: &DataType) -> ColumnStatistics {
        let fixed_bytes = self.rows() * value_bytes(data_type);
        let statistics = ColumnStatistics::new_unknown().with_byte_size(Precision::Inexact(fixed_bytes));
        let Some(place) = place else { return statistics.with_null_count(Precision::Exact(self.rows())) };
        let field = self.schema.field(place);
        let descriptor = self.metadata.file_metadata().schema_descr();
        let chunks = |leaf| self.metadata.row_groups().iter().map(move |group| group.column(leaf));
        let statistics = match data_type.primitive_width() {
            Some(_) => statistics.with_byte_size(Precision::Exact(fixed_bytes)),
            None => {
                let leaves =
                    (0..descriptor.num_columns()).filter(|&leaf| descriptor.get_column_root_idx(leaf) == place);
                let contents = |chunk: &ColumnChunkMetaData| {
                    chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()).max(0) as usize
                };
                let bytes = leaves.flat_map(chunks).map(contents).fold(fixed_bytes, usize::saturating_add);
                statistics.with_byte_size(Precision::Inexact(bytes))
            }
        };
        let Some((leaf, _)) = parquet_column(descriptor, &self.schema, field.name()) else { return statistics };

        let nulls = if field.is_nullable() { chunks(leaf).map(null_count).sum() } else { Some(0) };
        let range = integer_range(chunks(leaf));
        let bound = |value: Option<i64>| {
            let value = value.and_then(|value| scalar(value, field.data_type())?.cast_to(data_type).ok());
            value.map_or(Precision::Absent, Precision::Exact)
        };
        statistics
            .with_null_count(nulls.map_or(Precision::Absent, |nulls| Precision::Exact(nulls as usize)))
            .with_min_value(bound(range.map(|(min, _)| min)))
            .with_max_value(bound(range.map(|(_, max)| max)))
    }
}

/// The reader trusts these numbers, and a file that has lost its middle still has a footer.
fn check_extents(metadata: &ParquetMetaData, size: u64) -> Result<(), ParquetError> {
    let fits = |chunk: &ColumnChunkMetaData| {
        let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()));
        matches!((start, u64::try_from(chunk.compressed_size())), (Ok(start), Ok(length)) if start + length <= size)
    };
    if metadata.row_groups().iter().all(|group| group.num_rows() >= 0 && group.columns().iter().all(fits)) {
        return Ok(());
    }
    Err(ParquetError::General("the footer describes data that is not in the file".into()))
}

fn decoded_schema(metadata: &ParquetMetaData, zone: &Arc<str>) -> Result<Schema, ParquetError> {
    let descriptor = metadata.file_metadata().schema_descr();
    let plain = parquet_to_arrow_schema(descriptor, None)?;
    // INT96 is Spark's TIMESTAMP. As nanoseconds it would overflow on dates such as 9999-12-31.
    let coercer = Int96Coercer::new(descriptor, &plain, &TimeUnit::Microsecond).with_timezone(Some(Arc::clone(zone)));
    let schema = coercer.coerce().unwrap_or(plain);
    let decoded = |field: &FieldRef| match field.data_type() {
        DataType::Utf8 => with_type(field, DataType::Utf8View),
        DataType::Timestamp(unit, Some(_)) => with_type(field, DataType::Timestamp(*unit, Some(Arc::clone(zone)))),
        _ => Arc::clone(field),
    };
    Ok(Schema::new(schema.fields().iter().map(decoded).collect::<Vec<_>>()))
}

/// The footer as scans are to see it.
fn corrected(metadata: ParquetMetaData) -> Result<ParquetMetaData, ParquetError> {
    let file = metadata.file_metadata().clone();
    let mut groups = metadata.into_builder().take_row_groups();
    drop_false_bounds(&mut groups)?;
    // Some writers leave the file's own row count at 0, and the reader then returns no rows.
    let rows = groups.iter().map(RowGroupMetaData::num_rows).sum();
    let (writer, orders) = (file.created_by().map(str::to_owned), file.column_orders().cloned());
    let no_arrow_schema = None;
    let file = FileMetaData::new(file.version(), rows, writer, no_arrow_schema, file.schema_descr_ptr(), orders);
    Ok(ParquetMetaData::new(file, groups))
}

/// Drops the bounds by which a scan would skip rows that match: those of floats, which leave out NaN although it is
/// the greatest value in Spark, and those that old writers found by comparing unsigned values as signed.
fn drop_false_bounds(groups: &mut [RowGroupMetaData]) -> Result<(), ParquetError> {
    let is_false = |chunk: &ColumnChunkMetaData| {
        let column = chunk.column_descr();
        let is_legacy = chunk.statistics().is_some_and(|s| s.is_min_max_deprecated() && s.min_bytes_opt().is_some());
        let is_signed =
            matches!(column.physical_type(), Type::INT32 | Type::INT64) && column.sort_order() == SortOrder::SIGNED;
        matches!(column.physical_type(), Type::FLOAT | Type::DOUBLE | Type::INT96)
            || column.logical_type_ref() == Some(&LogicalType::Float16)
            || (is_legacy && !is_signed)
    };
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).filter(|chunk| is_false(chunk)) {
        let nulls = null_count(chunk);
        let plain = chunk.clone().into_builder().set_column_index_offset(None).set_column_index_length(None);
        *chunk = match chunk.column_type() {
            Type::FLOAT => plain.set_statistics(Statistics::float(None, None, None, nulls, false)),
            Type::DOUBLE => plain.set_statistics(Statistics::double(None, None, None, nulls, false)),
            _ => plain.clear_statistics(),
        }
        .build()?;
    }
    Ok(())
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

/// Only integers are asked for their bounds: those of strings may have been cut short.
fn integer_range<'a>(chunks: impl Iterator<Item = &'a ColumnChunkMetaData>) -> Option<(i64, i64)> {
    let mut range: Option<(i64, i64)> = None;
    for chunk in chunks.filter(|chunk| null_count(chunk).unwrap_or(0) != chunk.num_values() as u64) {
        let (min, max) = match chunk.statistics()? {
            Statistics::Int32(values) => (i64::from(*values.min_opt()?), i64::from(*values.max_opt()?)),
            Statistics::Int64(values) => (*values.min_opt()?, *values.max_opt()?),
            _ => return None,
        };
        range = Some(range.map_or((min, max), |(least, greatest)| (least.min(min), greatest.max(max))));
    }
    range
}

fn scalar(value: i64, data_type: &DataType) -> Option<ScalarValue> {
    match data_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => Some(ScalarValue::Int64(Some(value))),
        DataType::Date32 => Some(ScalarValue::Date32(Some(value.try_into().ok()?))),
        DataType::Decimal128(precision, scale) => Some(ScalarValue::Decimal128(Some(value.into()), *precision, *scale)),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            Some(ScalarValue::TimestampMicrosecond(Some(value), zone.clone()))
        }
        _ => None,
    }
}
