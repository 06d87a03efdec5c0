//! Gathers a result's batches into groups, and encodes several groups at once without changing their order.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::physical_plan::SendableRecordBatchStream;
use futures::TryStreamExt;

use crate::parallel;

/// Bounds the memory of wide rows: one group for each thread is held at a time.
const GROUP_BYTES: usize = 32 << 20;

/// A result, and the form in which it is to be stored.
pub(super) struct Rows {
    stream: SendableRecordBatchStream,
    pub schema: SchemaRef,
    /// The result's column for each of `schema`.
    columns: Arc<[usize]>,
}

impl Rows {
    pub fn new(stream: SendableRecordBatchStream, schema: SchemaRef, columns: Vec<usize>) -> Self {
        Self { stream, schema, columns: columns.into() }
    }

    /// Encodes groups of `group_rows` rows in parallel, hands them to `store` in order, and returns the row count.
    pub async fn encode<T: Send + 'static>(
        mut self,
        group_rows: usize,
        encode: impl Fn(&[RecordBatch]) -> Result<T> + Send + Sync + 'static,
        mut store: impl FnMut(T) -> Result<()>,
    ) -> Result<u64> {
        let (encode, threads) = (Arc::new(encode), parallel::threads());
        let start = |group: Vec<RecordBatch>| {
            let (encode, schema, columns) = (Arc::clone(&encode), Arc::clone(&self.schema), Arc::clone(&self.columns));
            SpawnedTask::spawn(async move {
                encode(&group.iter().map(|batch| stored(batch, &schema, &columns)).collect::<Result<Vec<_>>>()?)
            })
        };
        let mut running = VecDeque::new();
        let (mut group, mut rows, mut bytes, mut total) = (Vec::new(), 0, 0, 0);
        while let Some(mut batch) = self.stream.try_next().await? {
            total += batch.num_rows() as u64;
            while batch.num_rows() > 0 {
                let taken = batch.slice(0, batch.num_rows().min(group_rows - rows));
                batch = batch.slice(taken.num_rows(), batch.num_rows() - taken.num_rows());
                rows += taken.num_rows();
                bytes += taken.columns().iter().map(value_bytes).sum::<usize>();
                group.push(taken);
                if rows == group_rows || bytes >= GROUP_BYTES {
                    running.push_back(start(std::mem::take(&mut group)));
                    (rows, bytes) = (0, 0);
                    if running.len() > threads
                        && let Some(oldest) = running.pop_front()
                    {
                        store(parallel::join(oldest).await?)?;
                    }
                }
            }
        }
        if !group.is_empty() {
            running.push_back(start(group));
        }
        for task in running {
            store(parallel::join(task).await?)?;
        }
        Ok(total)
    }
}

fn stored(batch: &RecordBatch, schema: &SchemaRef, columns: &[usize]) -> Result<RecordBatch> {
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = (columns.iter().zip(schema.fields()))
        .map(|(&column, field)| cast_with_options(batch.column(column), field.data_type(), &exactly));
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_, _>>()?)?)
}

/// The size of these rows alone. The buffers behind views, dictionaries and lists may be shared with many batches.
fn value_bytes(array: &ArrayRef) -> usize {
    let share = |values: &ArrayRef, used: usize| value_bytes(values) / values.len().max(1) * used;
    match array.data_type() {
        DataType::Utf8View => array.len() * size_of::<u128>() + array.as_string_view().total_buffer_bytes_used(),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            share(&values.slice(0, values.len().min(array.len())), array.len())
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let (first, last) = (list.value_offsets()[0] as usize, list.value_offsets()[list.len()] as usize);
            value_bytes(&list.values().slice(first, last - first))
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(value_bytes).sum(),
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}
