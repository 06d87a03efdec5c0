//! Whether two runs gave the same rows, in any order and at any size.
//!
//! An answer goes to disk as it arrives, is sorted there, and is then compared value by value. Floating-point sums
//! depend on the order of their terms, so such values need only agree within rounding.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float32Array, Float64Array, RecordBatch, make_comparator};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Float64Type, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::spill_file::SpillFile;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan, SpillManager};
use futures::{StreamExt, TryStreamExt};
use unskew_sql::display_column;

use crate::sample::unnamed_batch;

/// Floating-point values may differ by this share of the larger, or by this much where they are below 1.
const ROUNDING: f64 = 1e-9;

/// The rows of one run, in a temporary file.
#[derive(Clone)]
pub struct Answer {
    files: SpillManager,
    /// `None` without rows.
    file: Option<Arc<dyn SpillFile>>,
    rows: u64,
}

/// An [`Answer`] in an order that depends only on its rows.
pub struct SortedAnswer {
    answer: Answer,
    names: Vec<String>,
}

/// The first way in which two answers differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    Columns,
    Rows(u64, u64),
    /// In this column, once both are sorted.
    Value(String),
}

impl Answer {
    /// Reads `batches` to their end. The file is in the temporary folder of `context`.
    pub async fn store(mut batches: SendableRecordBatchStream, context: &TaskContext) -> Result<Self> {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let files = SpillManager::new(context.runtime_env(), metrics, batches.schema());
        let (mut file, mut rows) = (files.create_in_progress_file("storing an answer")?, 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows() as u64;
            file.append_batch(&batch)?;
        }
        Ok(Self { file: file.finish()?, files, rows })
    }

    /// Sorts within the memory limit of `context`.
    pub async fn sorted(self, context: &Arc<TaskContext>) -> Result<SortedAnswer> {
        let names = self.files.schema().fields().iter().map(|field| field.name().clone()).collect();
        let schema = comparable(&RecordBatch::new_empty(Arc::clone(self.files.schema())))?.schema();
        let mut columns = Vec::from_iter(schema.fields().iter().enumerate());
        columns.sort_by_key(|(_, field)| field.data_type() == &DataType::Float64);
        let key = |(index, _)| PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)));
        let order = LexOrdering::new(columns.into_iter().map(key));
        let order = order.ok_or_else(|| internal_datafusion_err!("an answer has no columns"))?;

        let rows = Arc::new(ComparableRows { answer: self, schema: Arc::clone(&schema) });
        let rows = StreamingTableExec::try_new(schema, vec![rows], None, [], false, None)?;
        let sorted = SortExec::new(order, Arc::new(rows)).execute(0, Arc::clone(context))?;
        Ok(SortedAnswer { answer: Self::store(sorted, context).await?, names })
    }

    fn read(&self) -> Result<SendableRecordBatchStream> {
        match &self.file {
            Some(file) => self.files.read_spill_as_stream_unbuffered(Arc::clone(file), None),
            None => Ok(Box::pin(EmptyRecordBatchStream::new(Arc::clone(self.files.schema())))),
        }
    }
}

impl SortedAnswer {
    pub fn rows(&self) -> u64 {
        self.answer.rows
    }

    /// `None` if the answers are equal.
    pub async fn difference(&self, other: &Self) -> Result<Option<Difference>> {
        if self.names != other.names || self.answer.files.schema() != other.answer.files.schema() {
            return Ok(Some(Difference::Columns));
        }
        if self.rows() != other.rows() {
            return Ok(Some(Difference::Rows(self.rows(), other.rows())));
        }
        let mut streams = [self.answer.read()?, other.answer.read()?];
        let mut unread = streams.each_ref().map(|stream| RecordBatch::new_empty(stream.schema()));
        loop {
            for (batch, stream) in unread.iter_mut().zip(&mut streams) {
                while batch.num_rows() == 0 {
                    let Some(next) = stream.try_next().await? else { return Ok(None) };
                    *batch = next;
                }
            }
            let rows = unread[0].num_rows().min(unread[1].num_rows());
            for (column, name) in self.names.iter().enumerate() {
                if !agree(unread[0].column(column), unread[1].column(column), rows)? {
                    return Ok(Some(Difference::Value(name.clone())));
                }
            }
            unread = unread.map(|batch| batch.slice(rows, batch.num_rows() - rows));
        }
    }
}

/// Whether the first `rows` values are equal.
fn agree(left: &ArrayRef, right: &ArrayRef, rows: usize) -> Result<bool> {
    let order = make_comparator(left, right, SortOptions::default())?;
    let floats = left.as_primitive_opt::<Float64Type>().zip(right.as_primitive_opt::<Float64Type>());
    let is_close = |row| {
        floats.filter(|(left, right)| left.is_valid(row) && right.is_valid(row)).is_some_and(|(left, right)| {
            let (left, right) = (left.value(row), right.value(row));
            (left - right).abs() / left.abs().max(right.abs()).max(1.0) <= ROUNDING
        })
    };
    Ok((0..rows).all(|row| order(row, row).is_eq() || is_close(row)))
}

/// The batch's columns in types that can be sorted, and after them a coarse form of each floating-point column.
/// Sorting by those first keeps two sums that differ only by rounding from changing places.
fn comparable(batch: &RecordBatch) -> Result<RecordBatch> {
    let (mut columns, mut coarse) = (Vec::<ArrayRef>::new(), Vec::<ArrayRef>::new());
    for column in batch.columns() {
        columns.push(if column.data_type().is_floating() {
            let one_zero_and_one_nan = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
            let values: Float64Array =
                cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().unary(one_zero_and_one_nan);
            let rounded: Float32Array = values.unary(|value| (value * 1e6).round() as f32 + 0.0);
            coarse.push(Arc::new(rounded));
            Arc::new(values)
        } else if column.data_type().is_nested() {
            Arc::new(display_column(column, "UTC")?)
        } else {
            Arc::clone(column)
        });
    }
    unnamed_batch([columns, coarse].concat(), batch.num_rows())
}

struct ComparableRows {
    answer: Answer,
    schema: SchemaRef,
}

impl fmt::Debug for ComparableRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} stored rows", self.answer.rows)
    }
}

impl PartitionStream for ComparableRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = futures::stream::iter([self.answer.read()]).try_flatten().map(|batch| comparable(&batch?));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Columns => f.write_str("the columns differ"),
            Self::Rows(left, right) => write!(f, "one has {left} rows and the other {right}"),
            Self::Value(column) => write!(f, "a value of `{column}` differs"),
        }
    }
}
