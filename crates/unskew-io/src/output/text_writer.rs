//! Writes CSV and JSON Lines, spelled so that the values read back the same.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use arrow::array::{Array, AsArray, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::WriterBuilder;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;

use super::batches::Rows;
use super::target::Target;
use crate::error::InFile;
use crate::text::looks_like_value;

const GROUP_ROWS: usize = 16 * 1024;

/// Writes CSV with `separator`, or without one JSON Lines. With `earlier`, the file starts with the target's text.
pub(super) async fn write(
    rows: Rows,
    separator: Option<u8>,
    mut file: File,
    target: &Target,
    earlier: bool,
) -> Result<u64> {
    let path = &target.shown;
    let has_start = earlier && copy_lines(&mut File::open(&target.path).in_file(path)?, &mut file).in_file(path)?;
    if let Some(separator) = separator.filter(|_| !has_start) {
        file.write_all(header(&rows.schema, separator).as_bytes()).in_file(path)?;
    }
    let encode = move |batches: &[RecordBatch]| match separator {
        Some(separator) => Ok(encode_csv(batches, separator)?.into_bytes()),
        None => Ok(encode_json(batches)?),
    };
    rows.encode(GROUP_ROWS, encode, |text| file.write_all(&text).in_file(path)).await
}

/// Returns whether there was anything to copy.
fn copy_lines(from: &mut File, to: &mut File) -> io::Result<bool> {
    if io::copy(from, to)? == 0 {
        return Ok(false);
    }
    let mut last = [0];
    from.seek(SeekFrom::End(-1))?;
    from.read_exact(&mut last)?;
    if &last != b"\n" {
        to.write_all(b"\n")?;
    }
    Ok(true)
}

fn header(schema: &Schema, separator: u8) -> String {
    let mut line = String::new();
    for field in schema.fields() {
        // Unquoted, a name such as `1` would make the header look like data.
        push_csv_field(&mut line, field.name(), looks_like_value(field.name()));
        line.push(separator.into());
    }
    line.pop();
    line + "\n"
}

/// Quotes the empty string, which would be NULL, and any text that holds something a reader might split on or trim.
pub fn push_csv_field(line: &mut String, text: &str, always_quote: bool) {
    let is_special = |byte| matches!(byte, b',' | b';' | b'\t' | b'|' | b'"' | b'\n' | b'\r');
    if always_quote || text.is_empty() || text.trim_ascii().len() != text.len() || text.bytes().any(is_special) {
        line.extend(["\"", &text.replace('"', "\"\""), "\""]);
    } else {
        line.push_str(text);
    }
}

fn encode_csv(batches: &[RecordBatch], separator: u8) -> Result<String, ArrowError> {
    let (options, mut text) = (FormatOptions::new(), String::new());
    for batch in batches {
        let mut columns = Vec::new();
        for array in batch.columns() {
            columns.push((array, array.logical_nulls(), ArrayFormatter::try_new(array, &options)?));
        }
        for row in 0..batch.num_rows() {
            let start = text.len();
            for (array, nulls, formatter) in &columns {
                let field = text.len();
                match array.as_string_view_opt() {
                    _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => {}
                    Some(strings) => push_csv_field(&mut text, strings.value(row), false),
                    None => {
                        formatter.value(row).write(&mut text)?;
                        if text[field..].ends_with("inf") {
                            text.replace_range(text.len() - "inf".len().., "Infinity");
                        }
                    }
                }
                text.push(separator.into());
            }
            // Readers skip a row of nothing but separators, so its NULLs are written as `""`.
            if text.len() - start == columns.len() {
                text.truncate(start);
                columns.iter().for_each(|_| text.extend(['"', '"', separator.into()]));
            }
            text.pop();
            text.push('\n');
        }
    }
    Ok(text)
}

fn encode_json(batches: &[RecordBatch]) -> Result<Vec<u8>, ArrowError> {
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(NamedFloats))
        .build::<_, LineDelimited>(Vec::new());
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()?;
    Ok(writer.into_inner())
}

/// Writes NaN and the infinities as strings, as Spark does. Arrow would write `null`.
#[derive(Debug)]
struct NamedFloats;

impl EncoderFactory for NamedFloats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
        let encoder = FloatEncoder { values, digits: ArrayFormatter::try_new(array, &FormatOptions::new())? };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

struct FloatEncoder<'a> {
    values: Float64Array,
    digits: ArrayFormatter<'a>,
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.values.value(row) {
            f64::INFINITY => out.extend(br#""Infinity""#),
            f64::NEG_INFINITY => out.extend(br#""-Infinity""#),
            value if value.is_nan() => out.extend(br#""NaN""#),
            _ => out.extend(self.digits.value(row).to_string().bytes()),
        }
    }
}
