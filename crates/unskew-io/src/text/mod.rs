//! CSV and JSON Lines files as one table.
//!
//! Opening reads every file once, in parallel. That settles the types from all rows, counts the rows, and notes where
//! blocks of whole records start, so that a scan can split a file even if its fields hold line breaks.

mod blocks;
mod column;
mod csv;
mod csv_header;
mod csv_records;
mod dates;
mod guess;
mod json;
mod numbers;
mod options;
mod source;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfigBuilder;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;

use self::blocks::{Block, Problem, TextFile};
use self::column::ColumnBuilder;
use self::csv_records::Dialect;
use self::guess::{Guess, Spelling};
use self::json::Shape;
pub(crate) use self::options::TextOptions;
use self::source::TextSource;
use crate::error::file_error;
use crate::format::Format;
use crate::listing::Listing;
use crate::parallel;
use crate::table::{Contents, value_bytes};
use crate::types::ColumnNames;

#[derive(Clone, Copy, Debug)]
enum Syntax {
    Csv(Dialect),
    Json,
}

/// What a block, or a whole file, holds.
#[derive(Debug, Default)]
struct Survey {
    rows: usize,
    columns: Vec<ColumnSurvey>,
    /// The offset of the last row, if it starts with a word such as `Total`.
    totals_row: Option<u64>,
}

#[derive(Clone, Debug, Default)]
struct ColumnSurvey {
    name: String,
    guess: Guess,
    /// For JSON: the kind of its values. `guess` is then about its strings.
    shape: Shape,
    bytes: usize,
}

/// All that a scan needs to know about one file.
#[derive(Debug)]
struct Layout {
    file: TextFile,
    syntax: Syntax,
    /// Where each block starts, and then where the last one ends.
    bounds: Vec<u64>,
    survey: Survey,
    /// By the name of the table's column: its place in this file, and how this file spells its values.
    columns: HashMap<String, (usize, Spelling)>,
}

impl Layout {
    /// Surveys all blocks from `start` on. Returns their bounds too.
    fn survey(
        file: &TextFile,
        syntax: Syntax,
        start: u64,
        threads: usize,
        survey_block: impl Fn(&Block) -> Result<Survey, Problem> + Sync,
    ) -> Result<(Vec<u64>, Vec<Survey>), Problem> {
        let threads = if file.is_small() { 1 } else { threads };
        let surveyed = parallel::map(file.blocks(syntax, start..u64::MAX)?, threads, |block| {
            let block = block?;
            Ok::<_, Problem>((block.end(), survey_block(&block)?))
        })?;
        let (mut bounds, surveys): (Vec<_>, _) = surveyed.into_iter().unzip();
        bounds.insert(0, start);
        Ok((bounds, surveys))
    }

    fn separator(&self) -> Option<u8> {
        match self.syntax {
            Syntax::Csv(dialect) => Some(dialect.separator),
            Syntax::Json => None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct TextFiles {
    columns: Vec<FieldRef>,
    layouts: Vec<Arc<Layout>>,
    zone: Arc<str>,
}

impl TextFiles {
    pub fn open(listing: &Listing, options: TextOptions, zone: &Arc<str>) -> Result<Self> {
        // Large files share their blocks among the threads. Where there are many files, each thread takes whole ones.
        let threads = parallel::threads();
        let file_threads = if listing.files.len() >= 4 * threads { threads } else { 1 };
        let mut layouts = parallel::map(listing.files.iter(), file_threads, |file| {
            let file = TextFile::new(file);
            let layout = match listing.format {
                Format::Json => json::inspect(&file, threads / file_threads),
                _ => csv::inspect(&file, options, threads / file_threads),
            };
            layout.map_err(|problem| file.error(problem))
        })?;

        let mut names = ColumnNames::default();
        let mut sources: Vec<Vec<(usize, usize)>> = Vec::new();
        for (index, layout) in layouts.iter().enumerate() {
            let columns = names.place(&layout.file.path, layout.survey.columns.iter().map(|column| &column.name))?;
            sources.resize(names.names.len(), Vec::new());
            for (place, column) in columns.into_iter().enumerate() {
                sources[column].push((index, place));
            }
        }
        if sources.is_empty() {
            return Err(file_error(&listing.files[0].path, "the file is empty"));
        }

        let mut columns = Vec::new();
        for (name, sources) in names.names.into_iter().zip(sources) {
            let parts: Vec<_> = sources.iter().map(|&(index, place)| (&layouts[index], place)).collect();
            let (data_type, spellings) = match listing.format {
                Format::Json => json::settle(&parts, options, zone)?,
                _ => guess::settle(&parts, options, zone),
            };
            for ((index, place), spelling) in sources.into_iter().zip(spellings) {
                layouts[index].columns.insert(name.clone(), (place, spelling));
            }
            // An unnamed column with nothing in it is a spreadsheet's margin, or a separator at the end of each line.
            let is_margin = |layout: &Layout| {
                let found = layout.columns.get(&name).map(|(place, _)| (*place, &layout.survey.columns[*place]));
                found.is_none_or(|(place, column)| column.bytes == 0 && column.name == csv_header::unnamed(place))
            };
            if listing.format == Format::Json || !layouts.iter().all(is_margin) {
                columns.push(Arc::new(Field::new(name, data_type, true)));
            }
        }
        Ok(Self { columns, layouts: layouts.into_iter().map(Arc::new).collect(), zone: Arc::clone(zone) })
    }

    /// Whether rows as unskew writes them, with this separator, would be read correctly at the end of these files.
    pub fn can_take_rows(&self, separator: u8) -> bool {
        self.layouts.iter().all(|layout| match layout.syntax {
            Syntax::Json => true,
            Syntax::Csv(dialect) => {
                dialect == Dialect::plain(separator)
                    && layout.survey.columns.len() == self.columns.len()
                    && layout.columns.values().all(|(_, spelling)| !matches!(spelling, Spelling::DecimalComma))
            }
        })
    }
}

impl Contents for TextFiles {
    fn columns(&self) -> &[FieldRef] {
        &self.columns
    }

    fn file(&self, index: usize) -> (PartitionedFile, Statistics) {
        let layout = &self.layouts[index];
        let rows = layout.survey.rows;
        let column = |field: &FieldRef| {
            let text = layout.columns.get(field.name()).filter(|_| field.data_type().primitive_width().is_none());
            let text_bytes = text.map_or(0, |(place, _)| layout.survey.columns[*place].bytes);
            let bytes = rows * value_bytes(field.data_type()) + text_bytes;
            ColumnStatistics::new_unknown().with_byte_size(Precision::Inexact(bytes))
        };
        let statistics = Statistics {
            num_rows: Precision::Exact(rows),
            total_byte_size: Precision::Absent,
            column_statistics: self.columns.iter().map(column).collect(),
        };
        (PartitionedFile::new_from_meta(layout.file.object.clone()), statistics)
    }

    fn scan(&self, schema: TableSchema, _: &dyn Session) -> Result<FileScanConfigBuilder> {
        let source = TextSource::new(schema, &self.layouts, &self.zone);
        Ok(FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source)))
    }
}

/// Whether `text` is a number or a date.
pub(crate) fn looks_like_value(text: &str) -> bool {
    numbers::is_number(text) || dates::scan(text).is_some()
}

/// Types the values of `key=value` folders. Only the spellings that programs write count as numbers and dates.
pub(crate) fn folder_values<'a>(
    values: impl Iterator<Item = Option<&'a str>> + Clone,
    zone: &Arc<str>,
) -> Result<ArrayRef> {
    let is_canonical = |value: &str| {
        numbers::scan(value, numbers::Mark::Point).is_some_and(|number| !number.is_grouped && number.is_finite)
            || (value.as_bytes().get(4) == Some(&b'-') && dates::scan(value).is_some())
    };
    let mut guess = Guess::default();
    values.clone().flatten().for_each(|value| guess.see(value, 0));
    let is_typed = values.clone().flatten().all(is_canonical);
    let data_type = if is_typed { guess.data_type(zone) } else { DataType::Utf8View };
    let mut column = ColumnBuilder::new(&data_type, &Spelling::Usual, zone)?;
    for value in values {
        column.push(value).ok_or_else(|| internal_datafusion_err!("the folder value {value:?} is not {data_type}"))?;
    }
    Ok(column.finish())
}
