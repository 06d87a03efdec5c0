//! A shuffle that is written whole before it is read.
//!
//! A partition's rows are in the order of the tasks that wrote them, whichever finished first. So a place in a
//! partition names the same row for every reader and every retry.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, make_array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::create_hashes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;
use futures::TryStreamExt;
use futures::future::try_join_all;
use unskew_core::split::PartitionSize;

use super::group::Shuffle;
use super::spill::{SpillArea, Spilled};
use crate::size::batch_bytes;

/// Rows are sorted by partition in blocks of about this size, so that a partition's runs are not tiny.
const BLOCK_BYTES: u64 = 4 << 20;
/// Blocks stay in memory until the query holds this much, or a quarter of its limit. The joins need the rest.
const MOST_MEMORY_BYTES: usize = 1 << 30;

#[derive(Debug)]
enum Place {
    /// The reservation lasts as long as any run of the block.
    Memory(RecordBatch, #[expect(dead_code, reason = "held until dropped")] MemoryReservation),
    Disk(Spilled),
}

/// Rows of one partition that are stored side by side.
#[derive(Clone, Debug)]
pub(super) struct Run {
    place: Arc<Place>,
    rows: Range<usize>,
}

impl Run {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn read(&self) -> Result<RecordBatch> {
        Ok(match self.place.as_ref() {
            Place::Memory(block, _) => block.slice(self.rows.start, self.len()),
            Place::Disk(spilled) => spilled.read()?.slice(self.rows.start, self.len()),
        })
    }
}

struct WrittenRun {
    partition: usize,
    bytes: u64,
    run: Run,
}

pub(super) struct StoredShuffle {
    partitions: Vec<(PartitionSize, Vec<Run>)>,
}

impl StoredShuffle {
    /// Runs every task of the shuffle's input.
    pub(super) async fn write(shuffle: &Shuffle, context: &Arc<TaskContext>) -> Result<Self> {
        let (input, pool) = (shuffle.exchange.children()[0], context.memory_pool());
        let writer = Arc::new(Writer {
            keys: shuffle.keys.clone(),
            partitions: shuffle.exchange.output_partitioning().partition_count(),
            reservation: MemoryConsumer::new("StoredShuffle").with_can_spill(true).register(pool),
            spill: SpillArea::new(context.runtime_env()),
            context: Arc::clone(context),
        });
        let mut tasks = Vec::new();
        for task in 0..input.output_partitioning().partition_count() {
            let written = SpawnedTask::spawn(Arc::clone(&writer).write_task(input.execute(task, Arc::clone(context))?));
            tasks.push(async {
                written.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
            });
        }
        let mut partitions = vec![(PartitionSize::default(), Vec::new()); writer.partitions];
        for WrittenRun { partition, bytes, run } in try_join_all(tasks).await?.into_iter().flatten() {
            let (size, runs) = &mut partitions[partition];
            size.rows += run.len() as u64;
            size.bytes += bytes;
            runs.push(run);
        }
        Ok(Self { partitions })
    }

    pub(super) fn sizes(&self) -> Vec<PartitionSize> {
        self.partitions.iter().map(|(size, _)| *size).collect()
    }

    /// The rows at these places in a partition.
    pub(super) fn runs(&self, partition: usize, places: Range<u64>) -> impl Iterator<Item = Run> {
        let mut passed = 0;
        self.partitions[partition].1.iter().filter_map(move |run| {
            let row = |place: u64| run.rows.start + place.saturating_sub(passed).min(run.len() as u64) as usize;
            let rows = row(places.start)..row(places.end);
            passed += run.len() as u64;
            (!rows.is_empty()).then(|| Run { place: Arc::clone(&run.place), rows })
        })
    }
}

struct Writer {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    partitions: usize,
    reservation: MemoryReservation,
    spill: Arc<SpillArea>,
    context: Arc<TaskContext>,
}

impl Writer {
    async fn write_task(self: Arc<Self>, mut input: SendableRecordBatchStream) -> Result<Vec<WrittenRun>> {
        let (mut runs, mut batches, mut bytes) = (Vec::new(), Vec::new(), 0);
        loop {
            let batch = input.try_next().await?;
            let is_last = batch.is_none();
            bytes += batch.as_ref().map_or(0, batch_bytes);
            batches.extend(batch.filter(|batch| batch.num_rows() > 0));
            if (is_last || bytes >= BLOCK_BYTES) && !batches.is_empty() {
                runs.extend(self.write_block(&concat_batches(&input.schema(), &batches)?)?);
                (batches, bytes) = (Vec::new(), 0);
            }
            if is_last {
                return Ok(runs);
            }
        }
    }

    fn write_block(&self, block: &RecordBatch) -> Result<Vec<WrittenRun>> {
        let (order, ranges) = self.sort_by_partition(block)?;
        let block = compact(&take_record_batch(block, &order)?)?;
        let in_memory = self.reserve(block.get_array_memory_size())?;
        let in_memory = in_memory.map(|reservation| Arc::new(Place::Memory(block.clone(), reservation)));
        let write = |(partition, rows): (usize, Range<usize>)| {
            let slice = block.slice(rows.start, rows.len());
            let run = match &in_memory {
                Some(place) => Run { place: Arc::clone(place), rows },
                None => Run { place: Arc::new(Place::Disk(self.spill.write(&compact(&slice)?)?)), rows: 0..rows.len() },
            };
            Ok(WrittenRun { partition, bytes: batch_bytes(&slice), run })
        };
        ranges.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()).map(write).collect()
    }

    /// The block's rows by partition, as `RepartitionExec` would assign them, and each partition's range of them.
    fn sort_by_partition(&self, block: &RecordBatch) -> Result<(UInt32Array, Vec<Range<usize>>)> {
        let keys = self.keys.iter().map(|key| key.evaluate(block)?.into_array(block.num_rows()));
        let mut partitions = vec![0; block.num_rows()];
        create_hashes(&keys.collect::<Result<Vec<_>>>()?, REPARTITION_RANDOM_STATE.random_state(), &mut partitions)?;
        let mut ranges = vec![0..0; self.partitions];
        for partition in &mut partitions {
            *partition %= self.partitions as u64;
            ranges[*partition as usize].end += 1;
        }
        let mut start = 0;
        for range in &mut ranges {
            (*range, start) = (start..start, start + range.end);
        }
        let mut order = vec![0; partitions.len()];
        for (row, partition) in partitions.into_iter().enumerate() {
            let range = &mut ranges[partition as usize];
            order[range.end] = row as u32;
            range.end += 1;
        }
        Ok((order.into(), ranges))
    }

    /// `None` if the block belongs on disk.
    fn reserve(&self, bytes: usize) -> Result<Option<MemoryReservation>> {
        let (pool, reservation) = (self.context.memory_pool(), self.reservation.new_empty());
        if !self.spill.is_available() {
            return reservation.try_grow(bytes).map(|()| Some(reservation));
        }
        let most = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => MOST_MEMORY_BYTES.min(limit / 4),
            MemoryLimit::Infinite | MemoryLimit::Unknown => MOST_MEMORY_BYTES,
        };
        Ok((pool.reserved() + bytes <= most && reservation.try_grow(bytes).is_ok()).then_some(reservation))
    }
}

/// The batch with only its own text. Views keep whole pages alive, and would be reserved and spilled with them.
pub(super) fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(compact_column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

fn compact_column(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        nested if nested.is_nested() => {
            // A slice of a list keeps all of its items; `take` keeps only those of its rows.
            let rows = UInt32Array::from_iter_values(0..column.len() as u32);
            let data = datafusion::arrow::compute::take(column, &rows, None)?.to_data();
            let children =
                data.child_data().iter().map(|child| Ok(compact_column(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => Arc::clone(column),
    })
}
