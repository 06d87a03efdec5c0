//! Results to stdout, notes to stderr.

mod json;
mod lines;

use std::io::{self, IsTerminal, Write};

use datafusion::arrow::array::{Array, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use serde::Serialize;
use unskew::profile::value_texts;
use unskew_report::{Align, printable, printable_lines, quantity, table};

use self::lines::LineFormat;
use crate::args::ResultFormat;
use crate::failure::Failure;
use crate::progress::Progress;

const TABLE_ROWS: usize = 100;
/// Text waits until there is this much, so a query that fails early prints nothing at all.
const HELD_BYTES: usize = 4 << 20;

/// Whether anyone still reads stdout. A closed pipe is no failure.
#[derive(PartialEq, Eq)]
pub enum Reader {
    Present,
    Gone,
}

pub async fn print(text: String) -> Result<Reader, Failure> {
    let write = move || {
        let mut stdout = io::stdout().lock();
        // A file or pipe gets the data as it is.
        let text = if stdout.is_terminal() { printable_lines(&text) } else { text };
        stdout.write_all(text.as_bytes())?;
        stdout.flush()
    };
    // Off this thread, so that Ctrl-C works while a pipe is full.
    match tokio::task::spawn_blocking(write).await.map_err(io::Error::from).flatten() {
        Ok(()) => Ok(Reader::Present),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Reader::Gone),
        Err(error) => Err(Failure::cannot("write to", "standard output", error)),
    }
}

pub async fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Failure::new(error.to_string()))?;
    // JSON lets some controls through unescaped.
    print(printable_lines(&json) + "\n").await.map(drop)
}

pub fn note(text: &str) {
    // A note is not worth failing for.
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Prints `batches`, as far as the reader wants them.
pub async fn print_result(
    batches: &mut SendableRecordBatchStream,
    format: ResultFormat,
    timezone: &str,
    progress: &mut Progress,
) -> Result<(), Failure> {
    let rest = match format {
        ResultFormat::Table => first_rows(batches, timezone).await?,
        ResultFormat::Csv => stream(batches, LineFormat::Csv, timezone, progress).await?,
        ResultFormat::Json => stream(batches, LineFormat::Json, timezone, progress).await?,
        ResultFormat::Markdown => stream(batches, LineFormat::Markdown, timezone, progress).await?,
    };
    progress.clear();
    print(rest).await.map(drop)
}

async fn first_rows(batches: &mut SendableRecordBatchStream, timezone: &str) -> Result<String> {
    let (mut shown, mut rows) = (Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        if shown.len() < TABLE_ROWS {
            let batch = batch.slice(0, batch.num_rows().min(TABLE_ROWS - shown.len()));
            let columns = display_columns(&batch, timezone)?;
            let cells = |row| columns.iter().map(|column| text_at(column, row).unwrap_or("NULL").to_owned()).collect();
            shown.extend((0..batch.num_rows()).map(cells));
        }
    }
    let schema = batches.schema();
    let align = |is_number| if is_number { Align::Right } else { Align::Left };
    let columns: Vec<_> =
        schema.fields().iter().map(|field| (field.name().as_str(), align(field.data_type().is_numeric()))).collect();
    let cut = if rows > TABLE_ROWS {
        format!(", of which the first {TABLE_ROWS} are shown; --format csv or -o gives all")
    } else {
        String::new()
    };
    Ok(format!("{}({}{cut})\n", table(&columns, shown), quantity(rows as u64, "row")))
}

/// Prints the result as it comes, and returns the last piece.
async fn stream(
    batches: &mut SendableRecordBatchStream,
    format: LineFormat,
    timezone: &str,
    progress: &mut Progress,
) -> Result<String, Failure> {
    let mut text = format.opening(&batches.schema())?;
    let (mut rows, mut has_printed) = (0, false);
    loop {
        let added = batches.try_next().await.and_then(|batch| {
            batch
                .map(|batch| format.push_rows(&mut text, &batch, rows, timezone).map(|()| batch.num_rows()))
                .transpose()
        });
        match added {
            Ok(Some(added)) => rows += added,
            Ok(None) => return Ok(text + format.closing()),
            Err(error) if has_printed => {
                print(format.broken_ending().to_owned()).await?;
                return Err(Failure::from(error).with_line("The rows printed so far are not the whole result."));
            }
            Err(error) => return Err(error.into()),
        }
        if text.len() >= HELD_BYTES {
            if io::stdout().is_terminal() {
                progress.clear();
            }
            has_printed = true;
            if print(std::mem::take(&mut text)).await? == Reader::Gone {
                return Ok(text);
            }
        }
    }
}

fn display_columns(batch: &RecordBatch, timezone: &str) -> Result<Vec<StringArray>> {
    batch.columns().iter().map(|column| value_texts(column, timezone)).collect()
}

fn text_at(column: &StringArray, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.value(row))
}
