//! Matches the columns that a scan wants with those of one file.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::config::ParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{Encoding, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;

use super::plain::{Format, Physical};
use crate::vector::{Vector, is_string};

pub enum ColumnSource {
    Stored {
        leaf: usize,
        format: Format,
    },
    /// The value of a `key=value` folder, or NULL for a column that was added after this file was written.
    Constant(ArrayRef),
}

impl ColumnSource {
    /// Whether the footer's bounds hold in the table's type. They leave out NaN, and mean nothing for INT96.
    pub fn has_true_statistics(&self) -> bool {
        matches!(self, Self::Stored { format: Format { physical, conversion: None }, .. }
            if !matches!(physical, Physical::Float | Physical::Double | Physical::Int96Micros | Physical::Int96Nanos))
    }

    /// Whether the column may have one of these values in a row group.
    pub fn may_hold(&self, values: &RangeInclusive<i64>, group: &RowGroupMetaData) -> bool {
        let bounds = match self {
            Self::Constant(value) => {
                value.as_primitive_opt::<Int64Type>().map(|value| (value.value(0), value.value(0)))
            }
            Self::Stored { leaf, .. } if self.has_true_statistics() => match group.column(*leaf).statistics() {
                Some(Statistics::Int32(s)) => {
                    s.min_opt().zip(s.max_opt()).map(|(&low, &high)| (low.into(), high.into()))
                }
                Some(Statistics::Int64(s)) => s.min_opt().copied().zip(s.max_opt().copied()),
                _ => None,
            },
            Self::Stored { .. } => None,
        };
        bounds.is_none_or(|(low, high)| low <= *values.end() && high >= *values.start())
    }
}

/// `None` if some wanted column needs the stock reader.
pub fn locate(
    source: &ParquetSource,
    wanted: &[usize],
    file: &PartitionedFile,
    footer: &ParquetMetaData,
) -> Option<Vec<ColumnSource>> {
    let table = source.table_schema().file_schema();
    let leaves = footer.file_metadata().schema_descr();
    let stored = parquet_to_arrow_schema(leaves, None).ok()?;
    let constant = |value: &ScalarValue| {
        Some(ColumnSource::Constant(Vector::from_arrow(value.to_array().ok()?).ok()?.decode().ok()?))
    };
    let locate_one = |&column: &usize| {
        let Some(field) = table.fields().get(column) else {
            return constant(file.partition_values.get(column - table.fields().len())?);
        };
        let Ok(stored) = stored.field_with_name(field.name()) else {
            return constant(&ScalarValue::try_from(field.data_type()).ok().filter(|_| field.is_nullable())?);
        };
        let leaf = leaves.columns().iter().position(|leaf| leaf.path().parts() == [field.name().as_str()])?;
        let format = format_of(&leaves.column(leaf), stored, field, &source.table_parquet_options().global)?;
        // The library would read INT96 as nanoseconds.
        let mut chunks = footer.row_groups().iter().map(|group| group.column(leaf));
        (leaves.column(leaf).physical_type() != Type::INT96 || chunks.all(has_common_encodings))
            .then_some(ColumnSource::Stored { leaf, format })
    };
    wanted.iter().map(locate_one).collect()
}

/// Whether our own decoder covers the chunk.
#[expect(deprecated, reason = "Spark lists BIT_PACKED for the repetition levels that flat columns do not have")]
pub fn has_common_encodings(chunk: &ColumnChunkMetaData) -> bool {
    chunk.encodings().all(|encoding| match encoding {
        Encoding::PLAIN | Encoding::RLE => true,
        Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => chunk.column_type() != Type::BOOLEAN,
        Encoding::BIT_PACKED => {
            chunk.column_descr().max_def_level() == 0 || chunk.encodings_mask().is_set(Encoding::RLE)
        }
        _ => false,
    })
}

fn format_of(leaf: &ColumnDescriptor, stored: &Field, wanted: &Field, options: &ParquetOptions) -> Option<Format> {
    use DataType::*;
    if leaf.max_rep_level() > 0 || leaf.max_def_level() > 1 {
        return None;
    }
    let (stored, wanted) = (stored.data_type(), wanted.data_type());
    let physical = match (leaf.physical_type(), stored) {
        (Type::BOOLEAN, Boolean) => Physical::Boolean,
        (Type::INT32, Int8 | Int16 | Int32 | Date32 | Decimal128(..)) => Physical::Int32,
        (Type::INT64, Int64 | Timestamp(..) | Decimal128(..)) => Physical::Int64,
        (Type::FLOAT, Float32) => Physical::Float,
        (Type::DOUBLE, Float64) => Physical::Double,
        (Type::BYTE_ARRAY, Utf8) => Physical::String,
        (Type::FIXED_LEN_BYTE_ARRAY, &Decimal128(precision, scale)) if (1..=16).contains(&leaf.type_length()) => {
            Physical::Decimal { bytes: leaf.type_length() as usize, precision, scale }
        }
        (Type::INT96, _) => return int96_format(wanted, options),
        _ => return None,
    };
    let conversion = match (stored, wanted) {
        _ if stored == wanted || is_string(stored) && is_string(wanted) => None,
        (Int8, Int16 | Int32 | Int64) | (Int16, Int32 | Int64) | (Int32, Int64) => {
            Some((stored.clone(), wanted.clone()))
        }
        // Which zone an instant is shown in does not change its number.
        (Timestamp(from, from_zone), Timestamp(to, to_zone)) if from_zone.is_some() == to_zone.is_some() => {
            (from != to).then(|| (stored.clone(), wanted.clone()))
        }
        _ => return None,
    };
    Some(Format { physical, conversion })
}

/// INT96 has no unit or zone of its own. It is read here only where the stock reader would not convert it again.
fn int96_format(wanted: &DataType, options: &ParquetOptions) -> Option<Format> {
    let DataType::Timestamp(unit, zone) = wanted else { return None };
    let physical = match (unit, options.coerce_int96.as_deref()) {
        (TimeUnit::Microsecond, Some("us")) => Physical::Int96Micros,
        (TimeUnit::Nanosecond, None | Some("ns")) => Physical::Int96Nanos,
        _ => return None,
    };
    let is_zoned = options.coerce_int96.is_some() && options.coerce_int96_tz.is_some();
    (zone.is_some() == is_zoned).then_some(Format { physical, conversion: None })
}
