//! Spark's types in Arrow form, and the one schema that holds the rows of several files.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;

use crate::error::file_error;

pub(crate) fn session_zone(options: &ConfigOptions) -> Arc<str> {
    options.execution.time_zone.as_deref().unwrap_or("UTC").into()
}

/// The type that Spark gives to such values. All that is nested may be NULL, but for a map's keys.
pub(crate) fn spark_type(data_type: &DataType, zone: &Arc<str>) -> DataType {
    use DataType::*;
    let nested = |name: &str, field: &Field, nullable| Field::new(name, spark_type(field.data_type(), zone), nullable);
    match data_type {
        Utf8 | LargeUtf8 => Utf8View,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Date64 => Date32,
        Timestamp(_, stored) => Timestamp(TimeUnit::Microsecond, stored.as_ref().map(|_| Arc::clone(zone))),
        Dictionary(_, values) => spark_type(values, zone),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            DataType::new_list(spark_type(item.data_type(), zone), true)
        }
        Struct(fields) => Struct(fields.iter().map(|field| nested(field.name(), field, true)).collect()),
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                let pair = vec![nested("key", &pair[0], false), nested("value", &pair[1], true)];
                Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
            }
            _ => data_type.clone(),
        },
        other => other.clone(),
    }
}

/// The type that holds every value of two Spark types exactly, if there is one.
pub(crate) fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        _ if a.is_signed_integer() && b.is_signed_integer() => {
            Some(if a.primitive_width() > b.primitive_width() { a } else { b }.clone())
        }
        (Int8 | Int16 | Int32 | Float32, Float64 | Float32) | (Float64 | Float32, Int8 | Int16 | Int32 | Float32) => {
            Some(Float64)
        }
        (List(a), List(b)) => Some(DataType::new_list(wider(a.data_type(), b.data_type())?, true)),
        (Struct(a), Struct(b)) => wider_struct(a, b).map(Struct),
        _ => {
            let ((whole_a, scale_a), (whole_b, scale_b)) = (digits(a)?, digits(b)?);
            let scale = scale_a.max(scale_b);
            let precision = u8::try_from(whole_a.max(whole_b) + i16::from(scale)).ok()?;
            (precision <= DECIMAL128_MAX_PRECISION).then_some(Decimal128(precision, scale))
        }
    }
}

fn wider_struct(a: &Fields, b: &Fields) -> Option<Fields> {
    let mut fields = a.to_vec();
    for field in b {
        match fields.iter_mut().find(|known| same_name(known.name(), field.name())) {
            // Nested fields are read by their exact name, so another spelling would be read as NULL.
            Some(known) if known.name() != field.name() => return None,
            Some(known) => *known = with_type(known, wider(known.data_type(), field.data_type())?),
            None => fields.push(Arc::clone(field)),
        }
    }
    Some(fields.into())
}

/// The digits before and after the point of an exact number.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    match data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((i16::from(*precision) - i16::from(*scale), *scale)),
        _ => None,
    }
}

pub(crate) fn with_type(field: &Field, data_type: DataType) -> FieldRef {
    Arc::new(field.clone().with_data_type(data_type))
}

/// Spark compares names without regard to letter case.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a == b || a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The first name that is there twice, in any letter case.
pub(crate) fn repeated_name<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = std::collections::HashSet::new();
    names.into_iter().find(|name| !seen.insert(name.to_lowercase()))
}

/// Numbers a table's columns in the order in which its files first name them.
#[derive(Default)]
pub(crate) struct ColumnNames {
    pub names: Vec<String>,
    positions: HashMap<String, usize>,
}

impl ColumnNames {
    /// The table column of each of one file's columns.
    pub fn place<'a>(&mut self, file: &Path, names: impl Iterator<Item = &'a String> + Clone) -> Result<Vec<usize>> {
        if let Some(name) = repeated_name(names.clone()) {
            return Err(file_error(file, format!("has two columns named `{name}` (letter case does not count)")));
        }
        let position = |name: &String| {
            *self.positions.entry(name.to_lowercase()).or_insert_with(|| {
                self.names.push(name.clone());
                self.names.len() - 1
            })
        };
        Ok(names.map(position).collect())
    }
}

/// A type as Spark SQL spells it, for messages.
pub(crate) fn sql_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        DataType::Utf8View => "STRING".into(),
        DataType::Date32 => "DATE".into(),
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP".into(),
        DataType::Timestamp(_, None) => "TIMESTAMP_NTZ".into(),
        DataType::Interval(_) | DataType::Duration(_) => "INTERVAL".into(),
        DataType::List(item) => format!("ARRAY<{}>", sql_name(item.data_type())),
        DataType::Map(entries, _) => sql_name(entries.data_type()).replacen("STRUCT", "MAP", 1),
        DataType::Struct(fields) => {
            let fields: Vec<_> = fields.iter().map(|f| format!("{}: {}", f.name(), sql_name(f.data_type()))).collect();
            format!("STRUCT<{}>", fields.join(", "))
        }
        other => other.to_string().to_uppercase(),
    }
}
