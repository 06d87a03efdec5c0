//! The files in `cases/`. Blank lines separate their blocks:
//!
//! - `timezone ZONE` sets the session time zone of the file.
//! - `query`, the SQL, `----`, and what `record.py` got from Spark: a line of column names and types and then the rows,
//!   or `error` and Spark's error class. Rows are sorted, unless the head says `query ordered`. With `query approx`,
//!   doubles may differ in their last digits.
//! - `refused`, the SQL, `----`, and words that unskew's message must contain.
//! - A block that starts with `#` is a comment.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::{DataFusionError, Result};
use regex::Regex;
use unskew_sql::{display_column, function_names};

use crate::engine::Engine;

const FOLDER: &str = "tests/spark/cases";

/// For Spark's errors at run time, what our message must say.
const ERROR_WORDS: [(&str, &str); 6] = [
    ("_BY_ZERO", "division by zero"),
    ("OVERFLOW", "overflow|cannot cast"),
    ("NUMERIC_VALUE_OUT_OF_RANGE", "overflow|cannot cast"),
    ("CAST_INVALID_INPUT", "cannot cast|overflow"),
    ("CANNOT_PARSE_TIMESTAMP", "is not a time of the pattern"),
    ("TOO_MANY_ROWS", "more than one row"),
];

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "void",
        DataType::Boolean => "boolean",
        DataType::Int8 => "tinyint",
        DataType::Int16 => "smallint",
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8View => "string",
        DataType::BinaryView => "binary",
        DataType::Date32 => "date",
        DataType::Timestamp(_, Some(_)) => "timestamp",
        DataType::Timestamp(_, None) => "timestamp_ntz",
        DataType::Duration(_) => "interval day to second",
        DataType::Interval(_) => "interval year to month",
        DataType::Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        DataType::List(item) => return format!("array<{}>", type_name(item.data_type())),
        other => return other.to_string(),
    }
    .into()
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

async fn answer(engine: &Engine, sql: &str, timezone: &str, is_ordered: bool) -> Result<Vec<String>> {
    let (schema, batches) = engine.run(sql).await?;
    let mut lines = Vec::new();
    for batch in batches {
        let texts =
            batch.columns().iter().map(|column| display_column(column, timezone)).collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let cells = texts.iter().zip(schema.fields()).map(|(texts, field)| match field.data_type() {
                _ if texts.is_null(row) => "NULL".to_string(),
                DataType::Utf8View => quoted(texts.value(row)),
                _ => texts.value(row).to_string(),
            });
            lines.push(cells.collect::<Vec<_>>().join(" | "));
        }
    }
    if !is_ordered {
        lines.sort();
    }
    let header =
        schema.fields().iter().map(|field| format!("{} {}", quoted(field.name()), type_name(field.data_type())));
    lines.insert(0, header.collect::<Vec<_>>().join(" | "));
    Ok(lines)
}

/// The cells that differ, with their line and column.
fn differences(ours: &[String], spark: &str, is_approximate: bool) -> Vec<String> {
    let spark: Vec<&str> = spark.split('\n').collect();
    if ours.len() != spark.len() || ours[0].split(" | ").count() != spark[0].split(" | ").count() {
        return vec![format!("ours: {ours:?}\n  Spark: {spark:?}")];
    }
    let is_close = |ours: &str, spark: &str| match (ours.parse::<f64>(), spark.parse::<f64>()) {
        (Ok(ours), Ok(spark)) => is_approximate && (ours - spark).abs() <= 1e-13 * spark.abs() && spark.is_finite(),
        _ => false,
    };
    let mut found = Vec::new();
    for (line, (ours, spark)) in ours.iter().zip(spark).enumerate() {
        for (column, (ours, spark)) in ours.split(" | ").zip(spark.split(" | ")).enumerate() {
            if ours != spark && !is_close(ours, spark) {
                found.push(format!("{line}:{} ours {ours}, Spark {spark}", column + 1));
            }
        }
    }
    found
}

/// Whether an error is one clear message that matches a pattern.
fn says(error: &DataFusionError, pattern: &str) -> bool {
    match error.find_root() {
        DataFusionError::Plan(message) | DataFusionError::Execution(message) => {
            Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(message))
        }
        _ => false,
    }
}

async fn check(engine: &Engine, timezone: &str, block: &str) -> Vec<String> {
    let Some((question, expected)) = block.split_once("\n----\n") else {
        return vec!["has no answer; run record.py".into()];
    };
    let (head, sql) = question.split_once('\n').unwrap_or_default();
    let message = match expected.strip_prefix("error ") {
        _ if head == "refused" => Some(regex::escape(expected)),
        Some(class) => {
            Some(ERROR_WORDS.iter().find(|(part, _)| class.contains(part)).map_or("", |(_, words)| words).into())
        }
        None => None,
    };
    match (answer(engine, sql, timezone, head.contains("ordered")).await, message) {
        (Ok(lines), None) => differences(&lines, expected, head.contains("approx")),
        (Err(error), Some(message)) if says(&error, &message) => vec![],
        (outcome, _) => vec![format!("ours: {:?}\n  expected: {expected}", outcome.map_err(|error| error.to_string()))],
    }
}

async fn replay(name: &str) -> Result<()> {
    let text = std::fs::read_to_string(format!("{FOLDER}/{name}.slt"))?;
    let blocks: Vec<&str> = text.trim_end_matches('\n').split("\n\n").collect();
    let timezone = blocks.iter().find_map(|block| block.strip_prefix("timezone ")).unwrap_or("UTC");
    let engine = Engine::new(timezone, 2).await?;
    let mut failures = String::new();
    for block in blocks.iter().filter(|block| !block.starts_with('#') && !block.starts_with("timezone ")) {
        let problems = check(&engine, timezone, block).await;
        if !problems.is_empty() {
            failures += &format!("\n{}\n  {}\n", block.lines().nth(1).unwrap_or_default(), problems.join("\n  "));
        }
    }
    assert!(failures.is_empty(), "{name}.slt:\n{failures}");
    Ok(())
}

macro_rules! case_files {
    ($($name:ident),*) => {
        const FILES: &[&str] = &[$(stringify!($name)),*];
        $(
            #[tokio::test]
            async fn $name() -> Result<()> {
                replay(stringify!($name)).await
            }
        )*
    };
}

case_files!(
    aggregates,
    arithmetic,
    casts,
    comparisons,
    dates,
    fixed_zone,
    joins,
    math,
    refusals,
    region_zone,
    select,
    strings,
    subqueries,
    windows
);

#[test]
fn every_file_is_replayed() -> Result<()> {
    assert_eq!(std::fs::read_dir(FOLDER)?.count(), FILES.len());
    Ok(())
}

#[test]
fn every_function_has_a_case_with_rows() -> Result<()> {
    let mut queries = String::new();
    for entry in std::fs::read_dir(FOLDER)? {
        let text = std::fs::read_to_string(entry?.path())?;
        let cases = text
            .split("\n\n")
            .filter(|block| block.starts_with("query"))
            .filter_map(|block| block.split_once("\n----\n"));
        queries.extend(cases.filter(|(_, answer)| !answer.starts_with("error ")).map(|(sql, _)| sql.to_lowercase()));
    }
    let calls =
        queries.split('(').filter_map(|before| before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
    let calls: Vec<&str> = calls.collect();
    assert_eq!(function_names().filter(|name| !calls.contains(name)).collect::<Vec<_>>(), [""; 0]);
    Ok(())
}
