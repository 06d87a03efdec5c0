//! Reads the wanted columns of one row group side by side.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::exec_datafusion_err;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use parquet::file::metadata::ColumnChunkMetaData;

use super::column::ColumnReader;
use super::other_encodings::LibraryReader;
use super::pages::{FetchedChunk, Pages};
use super::source::{ColumnSource, has_common_encodings};
use super::{File, unreadable};
use crate::vector::{CHUNK_ROWS, Chunk, Vector};

pub struct RowGroupReader {
    file: Arc<File>,
    columns: Vec<Column>,
    rows_left: usize,
    /// The bytes that were fetched from the file.
    pub bytes: u64,
}

enum Column {
    Stored(Box<ColumnReader>),
    Library(Box<LibraryReader>),
    Constant(ArrayRef),
}

impl RowGroupReader {
    pub(super) async fn fetch(readers: &dyn ParquetFileReaderFactory, file: Arc<File>, index: usize) -> Result<Self> {
        let group = file.footer.row_group(index);
        let rows = usize::try_from(group.num_rows()).map_err(|_| exec_datafusion_err!("a negative row count"))?;
        let mut reader = readers.create_reader(0, file.location.clone(), None, &ExecutionPlanMetricsSet::new())?;
        let leaves = file.columns.iter().filter_map(|column| match column {
            ColumnSource::Stored { leaf, .. } if rows > 0 => Some(*leaf),
            _ => None,
        });
        let size = file.location.object_meta.size;
        let ranges = leaves.map(|leaf| byte_range(group.column(leaf), size)).collect::<Result<Vec<_>>>()?;
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        let fetched = if ranges.is_empty() { Vec::new() } else { reader.get_byte_ranges(ranges).await? };
        let mut fetched = fetched.into_iter();
        let columns = file.columns.iter().map(|column| match column {
            ColumnSource::Stored { leaf, format } => {
                let stored = group.column(*leaf);
                let (chunk, format) = (FetchedChunk::new(stored, fetched.next().unwrap_or_default()), format.clone());
                Ok(if has_common_encodings(stored) {
                    Column::Stored(Box::new(ColumnReader::new(Pages::new(stored, chunk, rows)?, format)))
                } else {
                    Column::Library(Box::new(LibraryReader::new(&file.footer, index, *leaf, chunk, format)?))
                })
            }
            ColumnSource::Constant(value) => Ok(Column::Constant(Arc::clone(value))),
        });
        let columns = if rows > 0 { columns.collect::<Result<_>>()? } else { Vec::new() };
        Ok(Self { file: Arc::clone(&file), columns, rows_left: rows, bytes })
    }

    pub fn next(&mut self) -> Result<Option<Chunk>> {
        if self.rows_left == 0 {
            return Ok(None);
        }
        self.read().map(Some).map_err(|error| unreadable(&self.file.location, error))
    }

    /// A chunk ends where any column's page does, so each of its vectors has one encoding.
    fn read(&mut self) -> Result<Chunk> {
        let mut rows = self.rows_left.min(CHUNK_ROWS);
        for column in &mut self.columns {
            rows = rows.min(match column {
                Column::Stored(reader) => reader.rows_in_page()?,
                Column::Library(reader) => reader.rows_ready()?,
                Column::Constant(_) => rows,
            });
        }
        self.rows_left -= rows;
        let columns = self.columns.iter_mut().map(|column| match column {
            Column::Stored(reader) => reader.read(rows),
            Column::Library(reader) => Ok(reader.read(rows)),
            Column::Constant(value) => Ok(Vector::coded(Arc::clone(value), vec![0; rows])),
        });
        Ok(Chunk { columns: columns.collect::<Result<_>>()?, rows })
    }
}

fn byte_range(column: &ColumnChunkMetaData, file_size: u64) -> Result<std::ops::Range<u64>> {
    let start = u64::try_from(column.dictionary_page_offset().unwrap_or(column.data_page_offset())).ok();
    let range = start.zip(u64::try_from(column.compressed_size()).ok()).map(|(start, length)| start..start + length);
    range
        .filter(|range| range.end <= file_size)
        .ok_or_else(|| exec_datafusion_err!("column {} lies outside the file", column.column_path()))
}
