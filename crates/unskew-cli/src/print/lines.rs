//! The formats that print a line for each row, and so can stream.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StructArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::plan_err;
use datafusion::error::Result;
use unskew_report::printable;

use super::json::json_texts;
use super::{display_columns, text_at};

#[derive(Clone, Copy)]
pub(super) enum LineFormat {
    Csv,
    /// One array of objects.
    Json,
    Markdown,
}

impl LineFormat {
    pub(super) fn opening(self, schema: &Schema) -> Result<String> {
        let mut names = schema.fields().iter().map(|field| Some(field.name().as_str()));
        let mut text = String::new();
        match self {
            Self::Csv => push_csv_line(&mut text, names),
            Self::Json => {
                let mut seen = HashSet::new();
                if let Some(name) = names.find(|name| !seen.insert(*name)).flatten() {
                    return plan_err!("the result has two columns named `{name}`, which JSON cannot hold; use AS");
                }
                text.push('[');
            }
            Self::Markdown => {
                push_markdown_line(&mut text, names);
                let rule = schema.fields().iter().map(|field| field.data_type().is_numeric());
                push_markdown_line(&mut text, rule.map(|is_number| Some(if is_number { "--:" } else { "---" })));
            }
        }
        Ok(text)
    }

    pub(super) fn push_rows(
        self,
        text: &mut String,
        batch: &RecordBatch,
        rows_before: usize,
        zone: &str,
    ) -> Result<()> {
        if let Self::Json = self {
            let objects = json_texts(&(Arc::new(StructArray::from(batch.clone())) as ArrayRef), zone)?;
            for (row, object) in objects.iter().flatten().enumerate() {
                text.extend([if rows_before + row == 0 { "\n" } else { ",\n" }, object]);
            }
            return Ok(());
        }
        let columns = display_columns(batch, zone)?;
        for row in 0..batch.num_rows() {
            let cells = columns.iter().map(|column| text_at(column, row));
            if let Self::Csv = self { push_csv_line(text, cells) } else { push_markdown_line(text, cells) }
        }
        Ok(())
    }

    pub(super) fn closing(self) -> &'static str {
        if let Self::Json = self { "\n]\n" } else { "" }
    }

    /// Ends the rows of a query that failed, so that they cannot pass for a result: the JSON array and a CSV quote
    /// are left open.
    pub(super) fn broken_ending(self) -> &'static str {
        match self {
            Self::Csv => "\"INCOMPLETE: the query failed\n",
            Self::Json => "\n",
            Self::Markdown => "\nINCOMPLETE: the query failed\n",
        }
    }
}

/// NULL is nothing and the empty string is `""`.
fn push_csv_line<'a>(text: &mut String, cells: impl Iterator<Item = Option<&'a str>>) {
    for (column, cell) in cells.enumerate() {
        if column > 0 {
            text.push(',');
        }
        if let Some(cell) = cell {
            unskew_io::push_csv_field(text, cell, false);
        }
    }
    text.push('\n');
}

fn push_markdown_line<'a>(text: &mut String, cells: impl Iterator<Item = Option<&'a str>>) {
    for cell in cells {
        text.push_str("| ");
        for character in printable(cell.unwrap_or("NULL")).chars() {
            // Data must not become a column, HTML, a link or emphasis.
            if matches!(character, '\\' | '|' | '<' | '&' | '[' | '`' | '*' | '~') {
                text.push('\\');
            }
            text.push(character);
        }
        text.push(' ');
    }
    text.push_str("|\n");
}
