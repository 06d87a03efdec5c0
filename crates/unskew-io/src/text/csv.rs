//! Surveys and decodes CSV files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::Schema;
use datafusion::error::Result;

use super::blocks::{Block, Problem, TextFile};
use super::column::{CHANGED, ColumnBuilder};
use super::csv_header::{self, Header};
use super::csv_records::{Cell, Dialect, Records};
use super::{ColumnSurvey, Layout, Survey, Syntax, TextOptions};
use crate::format::FileName;

pub(super) fn inspect(file: &TextFile, options: TextOptions, threads: usize) -> Result<Layout, Problem> {
    let expected = FileName::of(&file.path).separator();
    // Without a separator yet, any line break may end the first block. A row that this cuts is left out of the sample.
    let first = file.blocks(Syntax::Json, 0..u64::MAX)?.next().ok_or_else(|| Problem::new("the file is empty"))??;
    let header = csv_header::find(&first, expected, options.header)?;
    let with_backslashes = Dialect { backslashes: true, ..header.dialect };
    survey_file(file, &header, header.dialect, threads)
        .or_else(|problem| survey_file(file, &header, with_backslashes, threads).map_err(|_| problem))
}

fn survey_file(file: &TextFile, header: &Header, dialect: Dialect, threads: usize) -> Result<Layout, Problem> {
    let (syntax, width) = (Syntax::Csv(dialect), header.names.len());
    let (bounds, parts) = Layout::survey(file, syntax, header.end, threads, |block| {
        let mut columns = vec![ColumnSurvey::default(); width];
        let rows = each_row(block, dialect, width, |cells| {
            for (column, cell) in columns.iter_mut().zip(cells) {
                column.bytes += cell.raw.len();
                column.guess.see(cell.raw, block.offset_of(cell.raw));
            }
            Ok(())
        })?;
        Ok(Survey { rows, columns })
    })?;

    let named = |name: &String| ColumnSurvey { name: name.clone(), ..ColumnSurvey::default() };
    let mut survey = Survey { rows: 0, columns: header.names.iter().map(named).collect() };
    for part in parts {
        survey.rows += part.rows;
        for (column, part) in survey.columns.iter_mut().zip(part.columns) {
            column.bytes += part.bytes;
            column.guess.merge(&part.guess);
        }
    }
    Ok(Layout { file: file.clone(), syntax, bounds, survey, columns: HashMap::new() })
}

/// Returns the columns of `schema`, and the number of rows.
pub(super) fn decode(
    layout: &Layout,
    dialect: Dialect,
    block: &Block,
    schema: &Schema,
    zone: &Arc<str>,
) -> Result<(Vec<ArrayRef>, usize)> {
    let mut builders = Vec::new();
    for field in schema.fields() {
        builders.push(match layout.columns.get(field.name()) {
            Some((place, spelling)) => Some((*place, ColumnBuilder::new(field.data_type(), spelling, zone)?)),
            None => None,
        });
    }
    let rows = each_row(block, dialect, layout.survey.columns.len(), |cells| {
        // A row of NULLs is written with quotes, since it would otherwise be an empty row.
        let empty_is_null = dialect.quotes_all || cells.iter().all(|cell| cell.is_quoted && cell.raw.is_empty());
        for (place, builder) in builders.iter_mut().flatten() {
            let cell = &cells[*place];
            let is_null = cell.raw.is_empty() && (empty_is_null || !cell.is_quoted);
            let text = cell.text(dialect);
            builder.push((!is_null).then_some(&text)).ok_or_else(|| block.problem(cell.raw, CHANGED))?;
        }
        Ok(())
    })
    .map_err(|problem| layout.file.error(problem))?;
    let columns = builders.into_iter().zip(schema.fields()).map(|(builder, field)| {
        builder.map_or_else(|| new_null_array(field.data_type(), rows), |(_, builder)| builder.finish())
    });
    Ok((columns.collect(), rows))
}

/// Visits the rows that are not empty, each with at least `width` cells, and counts them.
fn each_row(
    block: &Block,
    dialect: Dialect,
    width: usize,
    mut visit: impl FnMut(&[Cell]) -> Result<(), Problem>,
) -> Result<usize, Problem> {
    let mut records = Records::new(block.text()?, dialect);
    let (mut cells, mut rows) = (Vec::with_capacity(width), 0);
    while records.read(&mut cells).map_err(|bad| block.problem(bad.0, bad.1))? {
        if cells.iter().all(|cell| cell.is_blank() && (dialect.quotes_all || !cell.is_quoted)) {
            continue;
        }
        if cells.len() < width || !cells[width..].iter().all(Cell::is_blank) {
            let (found, separator) = (cells.len(), char::from(dialect.separator));
            let advice = if found > width { ". Put quotes round a value that holds the separator" } else { "" };
            let message = format!("expected {width} fields separated by {separator:?}, but found {found}{advice}");
            return Err(block.problem(cells[0].raw, message));
        }
        visit(&cells)?;
        rows += 1;
    }
    Ok(rows)
}
