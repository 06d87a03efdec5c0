//! The messages that users see.

use std::fmt::Display;

use datafusion::common::{Diagnostic, Span};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::tokenizer;

/// A mistake in the query, which Spark rejects too.
pub fn mistake(message: impl Into<String>) -> DataFusionError {
    DataFusionError::Plan(message.into())
}

/// Something that unskew cannot run the way Spark does.
pub fn refusal(what: impl Display) -> DataFusionError {
    mistake(format!("{what} is not supported"))
}

/// A value that an expression fails on. Only these errors become NULL under `try_cast` and its kin.
#[cold]
pub fn bad_value(message: impl Into<String>) -> DataFusionError {
    DataFusionError::Execution(message.into())
}

/// An unknown name, with the closest of the known ones.
pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> DataFusionError {
    let wanted = name.to_lowercase();
    let distances = known.into_iter().map(|known| (strsim::osa_distance(&wanted, &known.to_lowercase()), known));
    mistake(match distances.min().filter(|(distance, _)| (1..=wanted.len().div_ceil(3)).contains(distance)) {
        Some((_, closest)) => format!("unknown {kind} `{name}`; did you mean `{closest}`?"),
        None => format!("unknown {kind} `{name}`"),
    })
}

/// Points an error at its place in the SQL, unless it has a narrower one already.
pub fn at(error: DataFusionError, span: tokenizer::Span) -> DataFusionError {
    match (&error, Span::try_from_sqlparser_span(span)) {
        (DataFusionError::Plan(message), Some(span)) => {
            let diagnostic = Diagnostic::new_error(message, Some(span));
            error.with_diagnostic(diagnostic)
        }
        _ => error,
    }
}

/// The start of a piece of SQL, short enough for a message.
pub fn excerpt(sql: impl Display) -> String {
    let text = sql.to_string();
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{}`", text.trim()),
    }
}
