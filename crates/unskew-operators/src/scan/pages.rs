//! The pages of one column chunk, and a cursor over a page's bytes.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use parquet::basic::Encoding;
use parquet::column::page::{Page as StoredPage, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

pub fn cut_short() -> DataFusionError {
    exec_datafusion_err!("a page ends before its values do")
}

pub enum Page {
    Dictionary { entries: usize, body: Body },
    Data { rows: usize, encoding: Encoding, levels: Option<Bytes>, body: Body },
}

pub struct Pages {
    reader: SerializedPageReader<FetchedChunk>,
    has_levels: bool,
}

impl Pages {
    pub fn new(column: &ColumnChunkMetaData, bytes: Bytes, rows: usize) -> Result<Self> {
        let chunk = Arc::new(FetchedChunk { start: column.byte_range().0, bytes });
        let has_levels = column.column_descr().max_def_level() > 0;
        Ok(Self { reader: SerializedPageReader::new(chunk, column, rows, None)?, has_levels })
    }

    pub fn next(&mut self) -> Result<Page> {
        let page = self.reader.get_next_page()?.ok_or_else(|| exec_datafusion_err!("a column has too few rows"))?;
        Ok(match page {
            StoredPage::DictionaryPage { buf, num_values, .. } => {
                Page::Dictionary { entries: num_values as usize, body: Body(buf) }
            }
            StoredPage::DataPage { buf, num_values, encoding, def_level_encoding, .. } => {
                if self.has_levels && def_level_encoding != Encoding::RLE {
                    return Err(exec_datafusion_err!("its NULLs have the obsolete encoding {def_level_encoding}"));
                }
                let mut body = Body(buf);
                let levels = self.has_levels.then(|| body.take_counted()).transpose()?;
                Page::Data { rows: num_values as usize, encoding, levels, body }
            }
            StoredPage::DataPageV2 { buf, num_values, encoding, def_levels_byte_len, rep_levels_byte_len, .. } => {
                let mut body = Body(buf);
                body.take(rep_levels_byte_len as usize)?;
                let levels = Some(body.take(def_levels_byte_len as usize)?).filter(|_| self.has_levels);
                Page::Data { rows: num_values as usize, encoding, levels, body }
            }
        })
    }
}

/// The bytes of a page that have not been read yet.
pub struct Body(Bytes);

impl Body {
    /// At least `count` bytes, or all that are left. They stay unread.
    pub fn peek(&mut self, _count: usize) -> Result<&[u8]> {
        Ok(&self.0)
    }

    /// Reads `count` bytes that are needed only for a moment.
    pub fn read<T>(&mut self, count: usize, decode: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let value = decode(self.peek(count)?.get(..count).ok_or_else(cut_short)?);
        self.0.advance(count);
        Ok(value)
    }

    /// Reads `count` bytes to keep.
    pub fn take(&mut self, count: usize) -> Result<Bytes> {
        if count > self.0.len() { Err(cut_short()) } else { Ok(self.0.split_to(count)) }
    }

    /// Reads a four-byte length, then that many bytes.
    pub fn take_counted(&mut self) -> Result<Bytes> {
        let count = self.read(4, |mut bytes| bytes.get_u32_le())?;
        self.take(count as usize)
    }

    pub fn take_rest(&mut self) -> Result<Bytes> {
        self.take(self.0.len())
    }
}

/// A column chunk in memory, addressed by its place in the file.
struct FetchedChunk {
    start: u64,
    bytes: Bytes,
}

impl FetchedChunk {
    fn tail(&self, start: u64, at_least: usize) -> parquet::errors::Result<Bytes> {
        let offset = start.checked_sub(self.start).and_then(|offset| usize::try_from(offset).ok());
        let offset = offset.filter(|offset| offset.saturating_add(at_least) <= self.bytes.len());
        Ok(self.bytes.slice(offset.ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))?..))
    }
}

impl Length for FetchedChunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for FetchedChunk {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.tail(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.tail(start, length)?.slice(..length))
    }
}
