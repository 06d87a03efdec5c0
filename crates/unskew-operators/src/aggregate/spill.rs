//! Where partial totals go when they outgrow the memory limit: to disk, and from there through DataFusion's own final
//! aggregation, which can spill in turn.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use parking_lot::Mutex;

use super::phases::Partial;
use super::spec::AggregateSpec;

/// Appends a batch to a file, or given none, closes the file and returns a reader of it.
type Writer = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<SendableRecordBatchStream>> + Send>;

/// One worker's file, which is made when it is first written.
pub struct Spill {
    manager: SpillManager,
    writer: Option<Writer>,
}

impl Spill {
    pub fn new(spec: &AggregateSpec, context: &TaskContext) -> Self {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        Self { manager: SpillManager::new(context.runtime_env(), metrics, spec.partial_schema()), writer: None }
    }

    pub fn is_used(&self) -> bool {
        self.writer.is_some()
    }

    pub fn write(&mut self, partial: &Partial) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(open(self.manager.clone())?),
        };
        partial.batches(self.manager.schema()).try_for_each(|batch| writer(Some(&batch?)).map(drop))
    }
}

/// A closure holds the file, because DataFusion does not export its type.
fn open(manager: SpillManager) -> Result<Writer> {
    let mut file = manager.create_in_progress_file("spilling the groups of an aggregation")?;
    Ok(Box::new(move |batch| match batch {
        Some(batch) => file.append_batch(batch).map(|_| None),
        None => file.finish()?.map(|file| manager.read_spill_as_stream_unbuffered(file, None)).transpose(),
    }))
}

/// The aggregation's result, from everything that the workers have spilled.
pub fn merge_spills(
    spec: &AggregateSpec,
    spills: Vec<Spill>,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let readers = spills.into_iter().filter_map(|spill| spill.writer?(None).transpose());
    let files = Arc::new(Files { schema: spec.partial_schema(), readers: Mutex::new(readers.collect::<Result<_>>()?) });
    let partials = StreamingTableExec::try_new(spec.partial_schema(), vec![files], None, [], false, None)?;
    spec.stock_merge(Arc::new(partials))?.execute(0, context)
}

struct Files {
    schema: SchemaRef,
    readers: Mutex<Vec<SendableRecordBatchStream>>,
}

impl fmt::Debug for Files {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("spilled groups")
    }
}

impl PartitionStream for Files {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let readers = std::mem::take(&mut *self.readers.lock());
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), futures::stream::iter(readers).flatten()))
    }
}
