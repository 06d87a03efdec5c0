//! Writes one Parquet file, whose row groups are encoded in parallel.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, parquet_to_arrow_schema};
use parquet::basic::{Compression, Type, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use super::batches::Rows;
use super::target::Target;
use crate::error::{InFile, file_error};

/// Enough for readers to work efficiently, and few enough that a million rows keep all threads busy.
const ROW_GROUP_ROWS: usize = 128 * 1024;
const SAMPLE_ROWS: usize = 512;
/// This many repeats in the sample mean a hot value, or fewer than about 20,000 distinct ones.
const REPEATS_FOR_DICTIONARY: usize = 6;

/// With `earlier`, the file starts with the rows of the target.
pub(super) async fn write(rows: Rows, file: File, target: &Target, earlier: bool) -> Result<u64> {
    let path = &target.shown;
    // No Arrow schema is embedded: Parquet's own types say it all, and older readers do not know view types.
    let layout = ArrowSchemaConverter::new().with_coerce_types(true).convert(&rows.schema).in_file(path)?;
    let mut writer =
        SerializedFileWriter::new(file, layout.root_schema_ptr(), Arc::new(properties().build())).in_file(path)?;
    if earlier && !copy_row_groups(&File::open(&target.path).in_file(path)?, &mut writer).in_file(path)? {
        let problem =
            "cannot append: another program wrote this file with other Parquet types. Append to a folder instead";
        return Err(file_error(path, problem));
    }

    let (schema, shown) = (Arc::clone(&rows.schema), path.clone());
    let encode = move |batches: &[RecordBatch]| encode_row_group(batches, &schema, &layout).in_file(&shown);
    let store = |chunks: Vec<ArrowColumnChunk>| {
        let mut group = writer.next_row_group().in_file(path)?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)).in_file(path)?;
        group.close().map(drop).in_file(path)
    };
    let written = rows.encode(ROW_GROUP_ROWS, encode, store).await?;
    writer.close().in_file(path)?;
    Ok(written)
}

fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(ROW_GROUP_ROWS)
        .set_dictionary_page_size_limit(4 << 20)
        .set_write_batch_size(4096)
}

fn encode_row_group(
    batches: &[RecordBatch],
    schema: &SchemaRef,
    layout: &SchemaDescriptor,
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    let mut properties = properties();
    for (index, leaf) in layout.columns().iter().enumerate() {
        let path = leaf.path();
        // Bounds of floats leave out NaN, so that readers skip it. Those of long decimals are slow to find.
        if matches!(leaf.physical_type(), Type::FLOAT | Type::DOUBLE | Type::FIXED_LEN_BYTE_ARRAY) {
            properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
        }
        // A dictionary of values that do not repeat costs a hash of each, and makes the file larger.
        if !values_repeat(batches, layout.get_column_root_idx(index)) {
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
        }
    }
    // Column writers take their settings from a file writer, so each row group's own settings need one.
    let settings = SerializedFileWriter::new(io::sink(), layout.root_schema_ptr(), Arc::new(properties.build()))?;
    let mut writers = ArrowRowGroupWriterFactory::new(&settings, Arc::clone(schema)).create_column_writers(0)?;
    let mut first_leaf = 0;
    for (column, field) in schema.fields().iter().enumerate() {
        let mut leaf_count = 0;
        for batch in batches {
            let leaves = compute_leaves(field, batch.column(column))?;
            leaf_count = leaves.len();
            writers[first_leaf..].iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
        }
        first_leaf += leaf_count;
    }
    writers.into_iter().map(|writer| writer.close()).collect()
}

/// Judges by evenly spaced rows. Short runs of a sorted column go unnoticed, but compress well without a dictionary.
fn values_repeat(batches: &[RecordBatch], column: usize) -> bool {
    let arrays: Vec<_> = batches.iter().map(|batch| (batch.column(column), batch.column(column).to_data())).collect();
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let stride = (rows / SAMPLE_ROWS).max(1);
    let (mut seen, mut sampled, mut position) = (HashSet::new(), 0, 0);
    for (array, data) in &arrays {
        let first = (stride - position % stride) % stride;
        for row in (first..array.len()).step_by(stride).filter(|&row| array.is_valid(row)) {
            sampled += 1;
            seen.insert(match (array.data_type(), array.data_type().primitive_width()) {
                (DataType::Utf8View, _) => array.as_string_view().value(row).as_bytes(),
                (DataType::Binary, _) => array.as_binary::<i32>().value(row),
                (_, Some(width)) => &data.buffers()[0][(data.offset() + row) * width..][..width],
                _ => return true,
            });
        }
        position += array.len();
    }
    sampled - seen.len() >= REPEATS_FOR_DICTIONARY || rows <= SAMPLE_ROWS
}

/// Copies the encoded rows of `earlier`. Returns false if its columns are not stored as the writer's are.
fn copy_row_groups(earlier: &File, writer: &mut SerializedFileWriter<File>) -> Result<bool, ParquetError> {
    if earlier.metadata()?.len() == 0 {
        return Ok(true);
    }
    let metadata = ParquetMetaDataReader::new().parse_and_finish(earlier)?;
    let (old, new) = (metadata.file_metadata().schema_descr(), writer.schema_descr().clone());
    let storage = |leaf: &ColumnDescPtr| {
        let length = Some(leaf.type_length()).filter(|_| leaf.physical_type() == Type::FIXED_LEN_BYTE_ARRAY);
        (leaf.physical_type(), length, leaf.max_def_level(), leaf.max_rep_level())
    };
    let types = |layout| {
        let schema = parquet_to_arrow_schema(layout, None)?;
        Ok::<Vec<_>, ParquetError>(schema.fields().iter().map(|field| field.data_type().clone()).collect())
    };
    if !old.columns().iter().map(storage).eq(new.columns().iter().map(storage)) || types(old)? != types(&new)? {
        return Ok(false);
    }
    let metadata = ParquetMetaDataReader::new()
        .with_metadata_options(Some(ParquetMetaDataOptions::new().with_schema(Arc::new(new))))
        .parse_and_finish(earlier)?;
    for old in metadata.row_groups() {
        let mut group = writer.next_row_group()?;
        for chunk in old.columns() {
            let copied = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: old.num_rows() as u64,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(earlier, copied)?;
        }
        group.close()?;
    }
    Ok(true)
}
