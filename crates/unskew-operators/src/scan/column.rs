//! Reads one flat column of a row group, page by page.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::exec_err;
use datafusion::error::Result;
use parquet::basic::Encoding;

use super::pages::{Body, Page, Pages};
use super::plain::{Format, Physical};
use super::rle::Runs;
use crate::kernels::{highest, spread};
use crate::vector::{Vector, with_null_entry};

pub struct ColumnReader {
    pages: Pages,
    format: Format,
    /// Ends with the entry for NULL.
    dictionary: ArrayRef,
    rows_in_page: usize,
    /// Which rows have a value, unless the column is required.
    levels: Option<Runs>,
    values: Values,
}

enum Values {
    NoPage,
    Plain(Body),
    Codes(Runs),
    Booleans(Runs),
}

impl ColumnReader {
    pub fn new(pages: Pages, format: Format) -> Self {
        let dictionary = new_empty_array(&DataType::Null);
        Self { pages, format, dictionary, rows_in_page: 0, levels: None, values: Values::NoPage }
    }

    /// The rows left in the current page, after moving on if there are none.
    pub fn rows_in_page(&mut self) -> Result<usize> {
        while self.rows_in_page == 0 {
            // Dropped first, so that the allocator can hand the same memory to the next page.
            self.values = Values::NoPage;
            self.levels = None;
            match self.pages.next()? {
                Page::Dictionary { entries, mut body } => {
                    self.dictionary = with_null_entry(&self.format.read(&mut body, entries)?)?;
                }
                Page::Data { rows, encoding, levels, body } => {
                    self.rows_in_page = rows;
                    self.levels = levels.map(|levels| Runs::new(levels, 1)).transpose()?;
                    self.values = self.start_values(encoding, body)?;
                }
            }
        }
        Ok(self.rows_in_page)
    }

    fn start_values(&self, encoding: Encoding, mut body: Body) -> Result<Values> {
        Ok(match (encoding, self.format.physical) {
            (Encoding::PLAIN, Physical::Boolean) => Values::Booleans(Runs::one_packed_run(body.take_rest()?)),
            (Encoding::RLE, Physical::Boolean) => Values::Booleans(Runs::new(body.take_counted()?, 1)?),
            (Encoding::PLAIN, _) => Values::Plain(body),
            // A page of nothing but NULLs may have no dictionary, and no values at all.
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, _) if self.dictionary.is_empty() => {
                body.take_rest()?;
                Values::Plain(body)
            }
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, _) => {
                let mut runs = body.take_rest()?;
                let width = runs.split_to(runs.len().min(1)).first().copied();
                Values::Codes(Runs::new(runs, width.unwrap_or(0))?)
            }
            _ => return exec_err!("a page has the encoding {encoding}, which the footer does not list"),
        })
    }

    /// Reads rows of the current page.
    pub fn read(&mut self, rows: usize) -> Result<Vector> {
        self.rows_in_page -= rows;
        let valid = self.levels.as_mut().map(|levels| levels.bits(rows)).transpose()?;
        let nulls = valid.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
        let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        let values: ArrayRef = match &mut self.values {
            Values::Plain(body) => self.format.read(body, count)?,
            Values::Booleans(runs) => Arc::new(BooleanArray::new(runs.bits(count)?, None)),
            Values::Codes(runs) => {
                let (codes, null_code) = (runs.codes(count)?, self.dictionary.len() as u32 - 1);
                if highest(&codes) >= Some(null_code) {
                    return exec_err!("a page refers to a value that its dictionary does not have");
                }
                let codes = if let Some(nulls) = &nulls { spread(&codes, nulls.inner(), null_code) } else { codes };
                return Ok(Vector::coded(Arc::clone(&self.dictionary), codes));
            }
            Values::NoPage => return exec_err!("a column has no page"),
        };
        let Some(nulls) = nulls else { return Ok(Vector::flat(values)) };
        if let Some(integers) = values.as_primitive_opt::<Int64Type>() {
            let under_nulls = integers.values().first().copied().unwrap_or(0);
            return Ok(Vector::integers(spread(integers.values(), nulls.inner(), under_nulls), Some(nulls)));
        }
        let places = spread(&(0..count as u32).collect::<Vec<_>>(), nulls.inner(), count as u32);
        Vector::coded(with_null_entry(&values)?, places).decode().map(Vector::flat)
    }
}
