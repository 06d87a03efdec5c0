//! The pages of one column chunk, and a cursor over a page's bytes.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page as StoredPage, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::snappy::{Damaged, Snappy};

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
    /// Snappy pages come from the reader still compressed, for [`Snappy`] to decompress.
    is_snappy: bool,
}

impl Pages {
    pub fn new(column: &ColumnChunkMetaData, chunk: FetchedChunk, rows: usize) -> Result<Self> {
        let has_levels = column.column_descr().max_def_level() > 0;
        let is_snappy = column.compression() == Compression::SNAPPY;
        let codec = if is_snappy { Compression::UNCOMPRESSED } else { column.compression() };
        let column = column.clone().into_builder().set_compression(codec).build()?;
        Ok(Self { reader: SerializedPageReader::new(Arc::new(chunk), &column, rows, None)?, has_levels, is_snappy })
    }

    pub fn next(&mut self) -> Result<Page> {
        let page = self.reader.get_next_page()?.ok_or_else(|| exec_datafusion_err!("a column has too few rows"))?;
        Ok(match page {
            StoredPage::DictionaryPage { buf, num_values, .. } => {
                Page::Dictionary { entries: num_values as usize, body: Body::new(buf, self.is_snappy)? }
            }
            StoredPage::DataPage { buf, num_values, encoding, def_level_encoding, .. } => {
                if self.has_levels && def_level_encoding != Encoding::RLE {
                    return Err(exec_datafusion_err!("its NULLs have the obsolete encoding {def_level_encoding}"));
                }
                let mut body = Body::new(buf, self.is_snappy)?;
                let levels = self.has_levels.then(|| body.take_counted()).transpose()?;
                Page::Data { rows: num_values as usize, encoding, levels, body }
            }
            StoredPage::DataPageV2 {
                buf,
                num_values,
                encoding,
                def_levels_byte_len,
                rep_levels_byte_len,
                is_compressed,
                ..
            } => {
                let mut page = Body::Whole(buf);
                page.take(rep_levels_byte_len as usize)?;
                let levels = Some(page.take(def_levels_byte_len as usize)?).filter(|_| self.has_levels);
                let body = Body::new(page.take_rest()?, self.is_snappy && is_compressed)?;
                Page::Data { rows: num_values as usize, encoding, levels, body }
            }
        })
    }
}

/// The bytes of a page that have not been read yet.
pub enum Body {
    Whole(Bytes),
    Snappy(Snappy),
}

fn damaged(_: Damaged) -> DataFusionError {
    exec_datafusion_err!("a page's Snappy data is damaged")
}

impl Body {
    fn new(bytes: Bytes, is_snappy: bool) -> Result<Self> {
        if is_snappy && !bytes.is_empty() {
            Snappy::new(bytes).map(Self::Snappy).map_err(damaged)
        } else {
            Ok(Self::Whole(bytes))
        }
    }

    /// At least `count` bytes, or all that are left. They stay unread.
    pub fn peek(&mut self, count: usize) -> Result<&[u8]> {
        match self {
            Self::Whole(bytes) => Ok(bytes),
            Self::Snappy(stream) => stream.peek(count).map_err(damaged),
        }
    }

    /// Reads `count` bytes that are needed only for a moment.
    pub fn read<T>(&mut self, count: usize, decode: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let value = decode(self.peek(count)?.get(..count).ok_or_else(cut_short)?);
        match self {
            Self::Whole(bytes) => bytes.advance(count),
            Self::Snappy(stream) => stream.advance(count),
        }
        Ok(value)
    }

    /// Reads `count` bytes to keep.
    pub fn take(&mut self, count: usize) -> Result<Bytes> {
        match self {
            Self::Whole(bytes) if count <= bytes.len() => Ok(bytes.split_to(count)),
            _ => self.read(count, Bytes::copy_from_slice),
        }
    }

    /// Reads a four-byte length, then that many bytes.
    pub fn take_counted(&mut self) -> Result<Bytes> {
        let count = self.read(4, |mut bytes| bytes.get_u32_le())?;
        self.take(count as usize)
    }

    pub fn take_rest(&mut self) -> Result<Bytes> {
        match self {
            Self::Whole(bytes) => Ok(std::mem::take(bytes)),
            Self::Snappy(stream) => stream.take_rest().map_err(damaged),
        }
    }
}

/// A column chunk in memory, addressed by its place in the file.
pub struct FetchedChunk {
    start: u64,
    bytes: Bytes,
}

impl FetchedChunk {
    pub fn new(column: &ColumnChunkMetaData, bytes: Bytes) -> Self {
        Self { start: column.byte_range().0, bytes }
    }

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
