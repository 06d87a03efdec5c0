//! `key=value` folders as columns.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use percent_encoding::percent_decode_str;

use crate::error::file_error;
use crate::listing::{DataFile, Listing};
use crate::text::folder_values;
use crate::types::{repeated_name, same_name};

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// The partition columns of a table, with one row for each of its files.
pub(crate) fn partition_values(listing: &Listing, zone: &Arc<str>) -> Result<RecordBatch> {
    let pairs: Vec<_> = listing.files.iter().map(|file| pairs_of(listing, file)).collect();
    let keys: Vec<_> = pairs[0].iter().map(|(key, _)| key).collect();
    if let Some(key) = repeated_name(keys.iter().copied()) {
        return Err(file_error(&listing.files[0].path, format!("lies in two folders with the key `{key}`")));
    }
    for (file, pairs) in listing.files.iter().zip(&pairs) {
        if pairs.len() != keys.len() || !pairs.iter().zip(&keys).all(|((a, _), b)| same_name(a, b)) {
            let first = listing.files[0].path.display();
            return Err(file_error(&file.path, format!("its key=value folders have other keys than those of {first}")));
        }
    }

    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (index, key) in keys.into_iter().enumerate() {
        let values = pairs.iter().map(|pairs| Some(pairs[index].1.as_str()).filter(|value| *value != NULL_VALUE));
        let mut column = folder_values(values, zone)?;
        if column.data_type() == &DataType::Int64 {
            // Spark takes INT where every value fits.
            let narrow = cast(&column, &DataType::Int32)?;
            if narrow.null_count() == column.null_count() {
                column = narrow;
            }
        }
        fields.push(Field::new(key, column.data_type().clone(), true));
        columns.push(column);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(pairs.len()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

fn pairs_of(listing: &Listing, file: &DataFile) -> Vec<(String, String)> {
    let folders = file.path.parent().and_then(|parent| parent.strip_prefix(&listing.base).ok());
    let unescape = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
    let pair = |folder: &std::ffi::OsStr| {
        let (key, value) = folder.to_str()?.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((unescape(key), unescape(value)))
    };
    folders.into_iter().flatten().filter_map(pair).collect()
}
