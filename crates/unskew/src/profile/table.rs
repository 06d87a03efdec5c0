//! Profiles a table: picks the columns, filters or samples the rows, and counts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use datafusion::arrow::array::{Array, ArrayRef, StringArray};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, Span, plan_datafusion_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use unskew_core::{KeyProfile, KeySummary, KeyValue, PROFILE_VERSION, ProfileReport};
use unskew_io::{name_damaged_file, open_table};
use unskew_sql::{Query, TableName, display_column};

use super::counter::{Pass, count_keys_in_parallel};
use crate::sample_table;

/// What the table is called in the SQL of a filter.
const TABLE_NAME: &str = "t";

#[derive(Clone, Debug)]
pub struct ProfileOptions {
    /// The columns of one key, in any letter case. If empty, the likely key columns are ranked.
    pub key: Vec<String>,
    /// A Spark SQL condition on the rows. Spans in its errors count from its own first line.
    pub filter: Option<String>,
    /// The fraction of the rows to read, instead of all.
    pub sample: Option<f64>,
    pub partitions: usize,
    pub target_rows: Option<u64>,
}

impl Default for ProfileOptions {
    fn default() -> Self {
        Self { key: Vec::new(), filter: None, sample: None, partitions: 200, target_rows: None }
    }
}

/// Profiles the table at `path`. `rows_read` follows the work, for a progress bar.
pub async fn profile_path(
    path: &str,
    options: &ProfileOptions,
    state: &SessionState,
    rows_read: &Arc<AtomicU64>,
) -> Result<ProfileReport> {
    let mut table = open_table(path, state).await?;
    let ranking = options.key.is_empty();
    let (columns, keys): (_, Vec<Range<usize>>) = if ranking {
        let columns = likely_keys(&table.schema());
        let keys = (0..columns.len()).map(|column| column..column + 1).collect();
        (columns, keys)
    } else {
        (named_columns(&table.schema(), &options.key, path)?, std::iter::once(0..options.key.len()).collect())
    };
    if columns.is_empty() {
        return plan_err!("{path} has no integer, string or date column to rank; name the key with --key");
    }
    let names: Vec<String> = columns.iter().map(|&column| table.schema().field(column).name().clone()).collect();

    let mut rows = filtered(&table, options, state)?;
    let mut positions = columns.clone();
    let mut scale = 1.0;
    if let Some(fraction) = options.sample.filter(|fraction| *fraction < 1.0) {
        let wanted = with_filter_columns(columns.clone(), &table.schema(), &rows)?;
        positions = columns.iter().filter_map(|column| wanted.binary_search(column).ok()).collect();
        (table, scale) = sampled(&table, &wanted, fraction, state).await?;
        rows = filtered(&table, options, state)?;
    }
    let key_rows = LogicalPlanBuilder::new(rows).select(positions)?.build()?;

    let pass = || async {
        let plan = state.create_physical_plan(&key_rows).await?;
        // DataFusion splits a scan among the threads only for an operator above it.
        let split = plan.repartitioned(state.config().target_partitions(), state.config_options())?;
        Ok(Pass { plan: split.unwrap_or(plan), context: state.task_ctx(), rows_read: rows_read.clone() })
    };
    let profiles = count_keys_in_parallel(pass, &keys, options.partitions).await?;

    let timezone = state.config_options().execution.time_zone.as_deref().unwrap_or("UTC");
    let mut summaries = Vec::new();
    for (key, profile) in keys.into_iter().zip(profiles) {
        let table_rows = (profile.rows as f64 * scale).round() as u64;
        // Also when the filter left nothing of the sample to scale.
        let sampled_rows = (scale > 1.0).then_some(profile.rows);
        let profile = KeyProfile { sampled_rows, ..profile.scaled_to(table_rows) };
        let profile = profile.try_map_values(|value| key_value(&value, timezone))?;
        summaries.push((profile.imbalance(), KeySummary::new(names[key].to_vec(), profile, options.target_rows)));
    }
    summaries.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    let summary = summaries[0].1.clone();
    let candidates = if ranking { summaries.into_iter().map(|(_, summary)| summary).collect() } else { Vec::new() };
    Ok(ProfileReport { version: PROFILE_VERSION, summary, candidates })
}

/// Jobs seldom shuffle by measurements, instants, flags or nested values.
fn likely_keys(schema: &Schema) -> Vec<usize> {
    let is_likely = |data_type: &DataType| {
        data_type.is_integer()
            || data_type.is_string()
            || data_type.is_binary()
            || matches!(data_type, DataType::Date32 | DataType::Decimal128(_, 0))
    };
    (0..schema.fields().len()).filter(|&column| is_likely(schema.field(column).data_type())).collect()
}

fn same_name(left: &str, right: &str) -> bool {
    left.to_lowercase() == right.to_lowercase()
}

fn named_columns(schema: &Schema, names: &[String], path: &str) -> Result<Vec<usize>> {
    let known: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let mut columns = Vec::new();
    for name in names {
        let exact = known.iter().position(|known| known == name);
        let column = exact
            .or_else(|| known.iter().position(|known| same_name(known, name.trim())))
            .ok_or_else(|| plan_datafusion_err!("{path} has no column '{name}'; it has {}", known.join(", ")))?;
        if columns.contains(&column) {
            return plan_err!("the key names the column '{name}' twice");
        }
        columns.push(column);
    }
    Ok(columns)
}

/// Every column of the rows that pass the filter.
fn filtered(table: &Arc<dyn TableProvider>, options: &ProfileOptions, state: &SessionState) -> Result<LogicalPlan> {
    let Some(filter) = &options.filter else {
        return LogicalPlanBuilder::scan(TABLE_NAME, provider_as_source(table.clone()), None)?.build();
    };
    // On lines of its own, the condition keeps its column numbers and may end in a comment.
    let parse = |open, close| {
        Query::parse(&format!("SELECT * FROM {TABLE_NAME} WHERE {open}\n{filter}\n{close}"), &BTreeMap::new())
    };
    let tables = HashMap::from([(TableName::Name(TABLE_NAME.to_owned()), table.clone())]);
    // Text that parses both bare and in brackets is one condition, with no further clause.
    parse("", "").and_then(|_| parse("(", ")")).and_then(|query| query.plan(state, &tables)).map_err(one_line_up)
}

fn one_line_up(error: DataFusionError) -> DataFusionError {
    let Some(mut diagnostic) = error.diagnostic().cloned() else { return error };
    if let Some(Span { start, end }) = &mut diagnostic.span {
        start.line = start.line.saturating_sub(1);
        end.line = end.line.saturating_sub(1);
    }
    error.with_diagnostic(diagnostic)
}

/// `columns` and those that the plan's filters read, in the table's order.
fn with_filter_columns(mut columns: Vec<usize>, schema: &Schema, plan: &LogicalPlan) -> Result<Vec<usize>> {
    let mut read = HashSet::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Filter(filter) = node {
            read.extend(filter.predicate.column_refs().into_iter().map(|column| column.name.clone()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let is_read = |column: &usize| read.iter().any(|name| same_name(name, schema.field(*column).name()));
    columns.extend((0..schema.fields().len()).filter(is_read));
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}

/// A sample of `columns` as a table, and the rows of the whole that each of its rows stands for.
async fn sampled(
    table: &Arc<dyn TableProvider>,
    columns: &[usize],
    fraction: f64,
    state: &SessionState,
) -> Result<(Arc<dyn TableProvider>, f64)> {
    let sample = match sample_table(table, columns, fraction, state).await {
        Ok(sample) => sample,
        Err(error) => {
            let scan = table.scan(state, Some(&columns.to_vec()), &[], None).await?;
            return Err(name_damaged_file(scan.as_ref(), error).await);
        }
    };
    let schema = Arc::new(table.schema().project(columns)?);
    let scale = sample.scale();
    Ok((Arc::new(MemTable::try_new(schema, vec![sample.batches])?), scale))
}

/// Values as Spark casts them to strings, but binary as hex, since bytes that are not text would all look alike.
pub fn value_texts(column: &ArrayRef, timezone: &str) -> Result<StringArray> {
    if !column.data_type().is_binary() {
        return display_column(column, timezone);
    }
    let hex = ArrayFormatter::try_new(column, &FormatOptions::new())?;
    Ok((0..column.len()).map(|row| column.is_valid(row).then(|| format!("0x{}", hex.value(row)))).collect())
}

pub(crate) fn key_value(value: &ScalarValue, timezone: &str) -> Result<KeyValue> {
    let array = value.to_array()?;
    if array.logical_null_count() > 0 {
        return Ok(KeyValue::Null);
    }
    let text = value_texts(&array, timezone)?.value(0).to_owned();
    let typed = match array.data_type() {
        DataType::Boolean => text.parse().ok().map(KeyValue::Boolean),
        number if number.is_integer() => text.parse().ok().map(KeyValue::Integer),
        // Adding zero makes -0.0 the 0.0 that it is counted with.
        number if number.is_floating() => {
            text.parse().ok().filter(|float: &f64| float.is_finite()).map(|float| KeyValue::Float(float + 0.0))
        }
        _ => None,
    };
    Ok(typed.unwrap_or(KeyValue::Text(text)))
}
