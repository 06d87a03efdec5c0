//! Turns any error into one message, which points into the SQL where it can.

use std::fmt::Display;
use std::io::Write;

use clap::builder::styling::AnsiColor;
use datafusion::common::Span;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use unskew_report::{is_unprintable, printable_lines};

/// The characters shown on each side of a mistake in a long line.
const EXCERPT_REACH: usize = 80;

const OUT_OF_MEMORY: &str = "the query needs more memory than --memory-limit allows";

pub struct Failure {
    message: String,
    span: Option<Span>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None }
    }

    /// `cannot read x.sql: No such file or directory`
    pub fn cannot(action: &str, object: impl Display, cause: impl Display) -> Self {
        Self::new(format!("cannot {action} {object}: {cause}"))
    }

    pub fn with_line(mut self, line: &str) -> Self {
        self.message = format!("{}\n{line}", self.message);
        self
    }

    /// Shows the place of the mistake in `sql`, which came from `origin`.
    pub fn pointing_into(mut self, origin: &str, sql: &str) -> Self {
        match self.span.take().and_then(|span| excerpt(span, origin, sql)) {
            Some(excerpt) => self.with_line(&excerpt),
            None => self,
        }
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.message == OUT_OF_MEMORY
    }

    pub fn print(&self) {
        let style = AnsiColor::Red.on_default().bold();
        // If stderr is closed, the exit code still tells.
        let _ = writeln!(anstream::stderr(), "{style}error:{style:#} {}", printable_lines(&self.message));
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        let message = match error.find_root() {
            DataFusionError::SQL(cause, _) => match cause.as_ref() {
                ParserError::ParserError(text) | ParserError::TokenizerError(text) => text.clone(),
                ParserError::RecursionLimitExceeded => "the query is nested too deeply".to_owned(),
            },
            DataFusionError::NotImplemented(what) => format!("not supported: {what}"),
            DataFusionError::Internal(what) => format!("internal error: {what}"),
            // The memory pool's own text is a list of its consumers.
            DataFusionError::ResourcesExhausted(what) if what.contains("memory pool") => OUT_OF_MEMORY.to_owned(),
            root => root.message().into_owned(),
        };
        let message = message.split(DataFusionError::BACK_TRACE_SEP).next().unwrap_or_default().trim_end().to_owned();
        Self { message, span: error.diagnostic().and_then(|diagnostic| diagnostic.span) }
    }
}

fn excerpt(Span { start, end }: Span, origin: &str, sql: &str) -> Option<String> {
    // Tabs and other controls become spaces, which keeps the marks under their characters.
    let line = sql.lines().nth((start.line as usize).checked_sub(1)?)?;
    let line: Vec<char> = line.chars().map(|shown| if is_unprintable(shown) { ' ' } else { shown }).collect();
    let first = (start.column as usize).saturating_sub(1).min(line.len());
    let shown = first.saturating_sub(EXCERPT_REACH)..line.len().min(first + EXCERPT_REACH);
    let last = if end.line == start.line { (end.column as usize).saturating_sub(1).min(shown.end) } else { shown.end };

    let text: String = line[shown.clone()].iter().collect();
    let marks = " ".repeat(first - shown.start) + &"^".repeat(last.saturating_sub(first).max(1));
    let (number, column) = (start.line.to_string(), start.column);
    let margin = " ".repeat(number.len());
    Some(format!("{margin}--> {origin}:{number}:{column}\n{number} | {text}\n{margin} | {marks}"))
}
