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
use super::numbers::{self, Mark};
use super::{ColumnSurvey, Layout, Survey, Syntax, TextOptions};
use crate::format::FileName;

pub(super) fn inspect(file: &TextFile, options: TextOptions, threads: usize) -> Result<Layout, Problem> {
    let expected = FileName::of(&file.path).separator();
    // Without a separator yet, any line break may end the first block. A row that this cuts is left out of the sample.
    let first = file.blocks(Syntax::Json, 0..u64::MAX)?.next().ok_or_else(|| Problem::new("the file is empty"))??;
    let header = csv_header::find(&first, expected, options.header)?;
    let survey = |backslashes| survey_file(file, &header, Dialect { backslashes, ..header.dialect }, threads);
    let layout = survey(false)
        .or_else(|problem| survey(true).map_err(|other| if header.dialect.backslashes { other } else { problem }))?;
    if !options.keep_totals {
        refuse_totals(&layout)?;
    }
    Ok(layout)
}

fn survey_file(file: &TextFile, header: &Header, dialect: Dialect, threads: usize) -> Result<Layout, Problem> {
    let (syntax, width) = (Syntax::Csv(dialect), header.names.len());
    let (bounds, parts) = Layout::survey(file, syntax, header.end, threads, |block| {
        let mut columns = vec![ColumnSurvey::default(); width];
        let mut totals_row = None;
        let rows = each_row(block, dialect, width, |cells| {
            totals_row = says_total(&cells[0]).then(|| block.offset_of(cells[0].raw));
            for (column, cell) in columns.iter_mut().zip(cells) {
                column.bytes += cell.raw.len();
                column.guess.see(cell.raw, block.offset_of(cell.raw));
            }
            Ok(())
        })?;
        Ok(Survey { rows, columns, totals_row })
    })?;

    let named = |name: &String| ColumnSurvey { name: name.clone(), ..ColumnSurvey::default() };
    let mut survey = Survey { columns: header.names.iter().map(named).collect(), ..Survey::default() };
    for part in parts {
        survey.rows += part.rows;
        if part.rows > 0 {
            survey.totals_row = part.totals_row;
        }
        for (column, part) in survey.columns.iter_mut().zip(part.columns) {
            column.bytes += part.bytes;
            column.guess.merge(&part.guess);
        }
    }
    Ok(Layout { file: file.clone(), syntax, bounds, survey, columns: HashMap::new() })
}

/// A spreadsheet's last row of totals would double every sum. A shop that is called Total does not add up that way.
fn refuse_totals(layout: &Layout) -> Result<(), Problem> {
    let (Syntax::Csv(dialect), Some(offset)) = (layout.syntax, layout.survey.totals_row) else { return Ok(()) };
    let width = layout.survey.columns.len();
    let value = |cell: &Cell| {
        let text = cell.raw.trim();
        let mark = [Mark::Point, Mark::Comma].into_iter().find(|mark| numbers::scan(text, *mark).is_some());
        mark.and_then(|mark| numbers::canonical(text, mark).parse().ok()).unwrap_or(0.0)
    };
    let (mut sums, mut last) = (vec![0.0_f64; width], vec![0.0; width]);
    for block in layout.file.blocks(layout.syntax, layout.bounds[0]..u64::MAX)? {
        each_row(&block?, dialect, width, |cells| {
            for ((sum, last), cell) in sums.iter_mut().zip(&mut last).zip(cells) {
                *sum += std::mem::replace(last, value(cell));
            }
            Ok(())
        })?;
    }
    if sums.iter().zip(last).any(|(sum, last)| last != 0.0 && (sum / last - 1.0).abs() < 1e-6) {
        let message =
            "this row holds the totals of those above. Delete it, or keep it by adding ?totals=keep to the path";
        return Err(Problem::at(offset, message));
    }
    Ok(())
}

fn says_total(cell: &Cell) -> bool {
    let label = cell.raw.trim_ascii().trim_end_matches(':');
    ["total", "totals", "grand total", "sum"].iter().any(|word| label.eq_ignore_ascii_case(word))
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
