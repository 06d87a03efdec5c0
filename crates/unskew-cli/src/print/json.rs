//! Values as JSON, spelled as Spark casts them to strings. Numbers keep every digit.

use std::fmt::Write;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::{DataFusionError, Result};
use unskew::profile::value_texts;

/// The JSON text of each value.
pub(super) fn json_texts(column: &ArrayRef, timezone: &str) -> Result<StringArray> {
    match column.data_type() {
        DataType::Struct(fields) => {
            let names = fields.iter().map(|field| quoted(field.name())).collect::<Result<Vec<_>>>()?;
            let values = column.as_struct().columns().iter().map(|field| json_texts(field, timezone));
            let values = values.collect::<Result<Vec<_>>>()?;
            each_value(column, |text, row| {
                let members = names.iter().zip(&values).map(|(name, values)| [name, ":", values.value(row)]);
                write_joined(text, ["{", "}"], members)
            })
        }
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            let items = json_texts(lists.values(), timezone)?;
            each_value(column, |text, row| {
                write_joined(text, ["[", "]"], positions(lists.offsets(), row).map(|item| [items.value(item)]))
            })
        }
        DataType::Map(..) => {
            let maps = column.as_map();
            let keys = value_texts(maps.keys(), timezone)?;
            let keys = keys.iter().map(|key| quoted(key.unwrap_or_default())).collect::<Result<Vec<_>>>()?;
            let values = json_texts(maps.values(), timezone)?;
            each_value(column, |text, row| {
                let members = positions(maps.offsets(), row).map(|entry| [&keys[entry], ":", values.value(entry)]);
                write_joined(text, ["{", "}"], members)
            })
        }
        scalar => {
            let is_bare = scalar.is_numeric() || *scalar == DataType::Boolean;
            let values = value_texts(column, timezone)?;
            each_value(column, |text, row| match values.value(row) {
                value if is_bare && !matches!(value, "NaN" | "Infinity" | "-Infinity") => Ok(text.write_str(value)?),
                value => Ok(text.write_str(&quoted(value)?)?),
            })
        }
    }
}

fn each_value(column: &ArrayRef, write: impl Fn(&mut StringBuilder, usize) -> Result<()>) -> Result<StringArray> {
    let nulls = column.logical_nulls();
    let mut texts = StringBuilder::new();
    for row in 0..column.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.append_value("null");
        } else {
            write(&mut texts, row)?;
            texts.append_value("");
        }
    }
    Ok(texts.finish())
}

fn write_joined<'a, const PARTS: usize>(
    text: &mut StringBuilder,
    [open, close]: [&str; 2],
    items: impl Iterator<Item = [&'a str; PARTS]>,
) -> Result<()> {
    text.write_str(open)?;
    for (index, parts) in items.enumerate() {
        text.write_str(if index == 0 { "" } else { "," })?;
        parts.iter().try_for_each(|part| text.write_str(part))?;
    }
    Ok(text.write_str(close)?)
}

fn positions(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn quoted(text: &str) -> Result<String> {
    serde_json::to_string(text).map_err(|error| DataFusionError::External(error.into()))
}
