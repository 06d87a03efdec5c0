//! Reads a column chunk in an encoding that only the `parquet` crate decodes, such as the delta encodings. The
//! other columns of its row group keep their dictionary codes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ParquetMetaData;

use super::pages::FetchedChunk;
use super::plain::Format;
use crate::vector::{CHUNK_ROWS, Vector};

pub struct LibraryReader {
    batches: ParquetRecordBatchReader,
    format: Format,
    unread: ArrayRef,
}

impl LibraryReader {
    pub fn new(
        footer: &Arc<ParquetMetaData>,
        row_group: usize,
        leaf: usize,
        chunk: FetchedChunk,
        format: Format,
    ) -> Result<Self> {
        let metadata =
            ArrowReaderMetadata::try_new(Arc::clone(footer), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(chunk, metadata)
            .with_row_groups(vec![row_group])
            .with_projection(ProjectionMask::leaves(footer.file_metadata().schema_descr(), [leaf]))
            .with_batch_size(CHUNK_ROWS)
            .build()?;
        Ok(Self { batches, format, unread: new_empty_array(&DataType::Null) })
    }

    /// The rows that can be read at once.
    pub fn rows_ready(&mut self) -> Result<usize> {
        while self.unread.is_empty() {
            let batch = self.batches.next().ok_or_else(|| exec_datafusion_err!("a column has too few rows"))??;
            self.unread = self.format.convert(Vector::from_arrow(Arc::clone(batch.column(0)))?.decode()?)?;
        }
        Ok(self.unread.len())
    }

    pub fn read(&mut self, rows: usize) -> Vector {
        let read = self.unread.slice(0, rows);
        self.unread = self.unread.slice(rows, self.unread.len() - rows);
        Vector::flat(read)
    }
}
