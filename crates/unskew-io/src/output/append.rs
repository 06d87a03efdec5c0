//! Checks that a result fits the table that it is appended to.

use std::fs;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::error::Result;

use super::target::{Kind, Target};
use crate::error::{InFile, file_error};
use crate::listing::{is_hidden, list};
use crate::parallel::blocking;
use crate::parquet_files::ParquetFiles;
use crate::partitions::partition_values;
use crate::table::Contents;
use crate::text::{TextFiles, TextOptions};
use crate::types::{same_name, sql_name, wider};

/// Returns the schema to store, which has the table's names and order, and the result's column for each of its own.
pub(super) async fn fit(target: &Target, result: &SchemaRef, zone: &Arc<str>) -> Result<(SchemaRef, Vec<usize>)> {
    let Some(existing) = existing_columns(target, zone).await? else {
        return Ok((Arc::clone(result), (0..result.fields().len()).collect()));
    };
    let refuse = |problem: String| file_error(&target.shown, format!("cannot append: {problem}"));
    let place_in = |fields: &[FieldRef], name: &str| fields.iter().position(|field| same_name(field.name(), name));
    if let Some(extra) = result.fields().iter().find(|field| place_in(&existing, field.name()).is_none()) {
        return Err(refuse(format!("it has no column `{}`", extra.name())));
    }
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for field in &existing {
        let name = field.name();
        let column =
            place_in(result.fields(), name).ok_or_else(|| refuse(format!("the result has no column `{name}`")))?;
        let (old, new) = (field.data_type(), result.field(column).data_type());
        let stored = match target.kind {
            Kind::Parquet => wider(old, new).filter(|both| both == old || old.is_null()),
            Kind::Csv(_) | Kind::Json => reads_alike(old, new).then(|| new.clone()),
        };
        let mismatch =
            || refuse(format!("its column `{name}` is {}, but the result's is {}", sql_name(old), sql_name(new)));
        fields.push(Field::new(name, stored.ok_or_else(mismatch)?, true));
        columns.push(column);
    }
    Ok((Arc::new(Schema::new(fields)), columns))
}

/// Text has only the types that its values suggest, so a string column says nothing against any other.
fn reads_alike(old: &DataType, new: &DataType) -> bool {
    let both = |test: fn(&DataType) -> bool| test(old) && test(new);
    let is_open = |data_type: &DataType| matches!(data_type, DataType::Utf8View | DataType::Null);
    old == new
        || is_open(old)
        || is_open(new)
        || both(DataType::is_numeric)
        || both(DataType::is_temporal)
        || both(DataType::is_nested)
}

/// `None` for an empty file or folder, which takes anything.
async fn existing_columns(target: &Target, zone: &Arc<str>) -> Result<Option<Vec<FieldRef>>> {
    let (path, kind, zone) = (target.shown.clone(), target.kind, Arc::clone(zone));
    let is_empty = if target.is_folder {
        fs::read_dir(&path).in_file(&path)?.all(|entry| entry.is_ok_and(|entry| is_hidden(&entry.file_name())))
    } else {
        fs::metadata(&path).in_file(&path)?.len() == 0
    };
    if is_empty {
        return Ok(None);
    }
    blocking(move || {
        let refuse = |problem: &str| Err(file_error(&path, format!("cannot append: {problem}")));
        let listing = list(&path)?;
        if listing.format != kind.format() {
            return refuse(&format!("it holds {} files", listing.format));
        }
        if partition_values(&listing, &zone)?.num_columns() > 0 {
            return refuse("it has key=value folders. Write to one of those");
        }
        if kind == Kind::Parquet {
            return Ok(Some(ParquetFiles::open(&listing.files, &zone)?.columns().to_vec()));
        }
        let text = TextFiles::open(&listing, TextOptions::default(), &zone)?;
        if matches!(kind, Kind::Csv(separator) if !text.can_take_rows(separator)) {
            return refuse("its separators, quotes or decimal marks are not those that unskew writes");
        }
        Ok(Some(text.columns().to_vec()))
    })
    .await
}
