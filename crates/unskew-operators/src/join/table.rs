//! The build side of a join: an index from keys to ids, and the rows laid out by id.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::common::resources_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::index::{Index, Indexed};
use super::payload::Payload;
use super::spec::{Alone, JoinSpec, Origin};
use crate::expr::Expressions;
use crate::hash::{KeyLayout, Keys, Slots};
use crate::kernels::set_rows;
use crate::key_range::{KeyRange, bare_column, pass_down};
use crate::pipeline::{Pipeline, Worker};
use crate::vector::{Chunk, Vector, all_valid, take_all};

/// A table gets one building thread for this many rows. Starting a thread takes as long as indexing thousands.
const ROWS_PER_THREAD: usize = 1 << 16;

pub struct JoinTable {
    pub spec: Arc<JoinSpec>,
    pub layout: KeyLayout,
    pub index: Index,
    /// Where the rows of each id start. `None` if every key has one row, whose number is then the id.
    pub starts: Option<Vec<u32>>,
    /// The most rows that any key has.
    pub most_partners: u32,
    pub payload: Payload,
    pub rows: usize,
    /// Which rows have found a partner. Empty unless the join asks.
    pub matched: Vec<AtomicBool>,
    /// For each key column, the bounds of its values, if they are all integers.
    key_bounds: Vec<Option<(i64, i64)>>,
    probing_workers: AtomicUsize,
    reservation: MemoryReservation,
}

/// Build rows as they arrive.
#[derive(Default)]
struct Collected {
    /// Fitted to the first chunk that any worker sees.
    layout: Arc<OnceLock<KeyLayout>>,
    keys: Vec<Keys>,
    payloads: Vec<Chunk>,
    /// Rows with a NULL key, which match nothing but may still come out.
    unmatchable: Vec<Chunk>,
}

impl JoinTable {
    pub async fn build(
        spec: Arc<JoinSpec>,
        input: Pipeline,
        probers: usize,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let reservation = Arc::new(MemoryConsumer::new("SharedJoinExec").register(context.memory_pool()));
        let threads = input.workers;
        let mut all = Collected::default();
        let layout = Arc::clone(&all.layout);
        let collect = |worker| collect(worker, Arc::clone(&spec), Arc::clone(&layout), Arc::clone(&reservation));
        for part in input.run(context, collect).await? {
            all.keys.extend(part.keys);
            all.payloads.extend(part.payloads);
            all.unmatchable.extend(part.unmatchable);
        }
        let reservation = reservation.split(reservation.size());
        let arrange = SpawnedTask::spawn_blocking(move || Self::arrange(spec, all, threads, probers, reservation));
        arrange.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }

    fn arrange(
        spec: Arc<JoinSpec>,
        collected: Collected,
        threads: usize,
        probers: usize,
        reservation: MemoryReservation,
    ) -> Result<Self> {
        let Collected { layout, keys, mut payloads, unmatchable } = collected;
        let layout = layout.get().unwrap_or(&spec.layout).clone();
        let matchable_rows: usize = keys.iter().map(Keys::len).sum();
        let rows = matchable_rows + unmatchable.iter().map(|chunk| chunk.rows).sum::<usize>();
        if rows > Slots::MOST_ROWS {
            return resources_err!("the smaller side of a join has more than {} rows", Slots::MOST_ROWS);
        }
        // The index, and each row's id and place.
        reservation.try_grow(rows * 4 * size_of::<u32>())?;
        let threads = threads.min(1 + rows / ROWS_PER_THREAD);
        let key_bounds: Vec<_> = (0..spec.build_keys.len()).map(|column| layout.bounds(column, &keys)).collect();
        let Indexed { index, ids: mut places, id_count, has_duplicates } =
            Index::build(&layout, keys, &key_bounds, threads);
        let starts = has_duplicates.then(|| group_by_id(&mut places, id_count));
        let mut next = matchable_rows as u32;
        for chunk in &unmatchable {
            places.push((next..).take(chunk.rows).collect());
            next += chunk.rows as u32;
        }
        payloads.extend(unmatchable);
        let mut columns = vec![Vec::new(); spec.payload.len()];
        for chunk in payloads {
            columns.iter_mut().zip(chunk.columns).for_each(|(column, vector)| column.push(vector));
        }
        let types = spec.payload.iter().map(|&column| spec.build_schema.field(column).data_type());
        // SAFETY: places are distinct ids, or else come from a counting sort, and unmatchable rows follow them all.
        let payload = unsafe { Payload::build(columns.into_iter().zip(types).collect(), &places, threads) }?;
        let flags = if spec.build_alone == Alone::Never { 0 } else { rows };
        let starts_memory = starts.as_deref().map_or(0, size_of_val);
        reservation.try_resize(index.memory() + starts_memory + payload.memory() + flags)?;
        let matched = std::iter::repeat_with(AtomicBool::default).take(flags).collect();
        let most_partners =
            starts.iter().flat_map(|starts| starts.windows(2)).map(|id| id[1] - id[0]).max().unwrap_or(1);
        Ok(Self {
            spec,
            layout,
            index,
            starts,
            most_partners,
            payload,
            rows,
            matched,
            key_bounds,
            probing_workers: probers.into(),
            reservation,
        })
    }

    pub fn memory(&self) -> usize {
        self.reservation.size()
    }

    /// Whether nothing comes out whatever the probe side holds.
    pub fn rejects_everything(&self) -> bool {
        self.rows == 0 && self.spec.drops_unmatched_probe_rows()
    }

    /// The ranges that hold for the probe side: this join's own, and those of the joins `above` it.
    pub fn probe_ranges(&self, above: Vec<KeyRange>) -> Vec<KeyRange> {
        let spec = &self.spec;
        // Without some of its partners, a build row could come out alone where it should not.
        let mut ranges = pass_down(above, |column| match spec.output[column] {
            Origin::Probe(column) if spec.build_alone == Alone::Never => Some(column),
            _ => None,
        });
        if spec.drops_unmatched_probe_rows() {
            let own = spec.probe_keys.iter().zip(&self.key_bounds);
            ranges.extend(own.filter_map(|(key, bounds)| {
                bounds.zip(bare_column(key)).map(|((low, high), column)| KeyRange { column, values: low..=high })
            }));
        }
        ranges
    }

    #[inline]
    pub fn rows_of(&self, id: u32) -> Range<u32> {
        self.starts.as_ref().map_or(id..id + 1, |starts| starts[id as usize]..starts[id as usize + 1])
    }

    /// Returns whether the row had been marked before.
    #[inline]
    pub fn mark_matched(&self, row: u32) -> bool {
        // Reading first keeps the threads from fighting over a hot key's cache line.
        let flag = &self.matched[row as usize];
        let was_marked = flag.load(Ordering::Relaxed);
        if !was_marked {
            flag.store(true, Ordering::Relaxed);
        }
        was_marked
    }

    /// Returns true to the last worker, which then sees the marks of all.
    pub fn finish_probing(&self) -> bool {
        self.probing_workers.fetch_sub(1, Ordering::AcqRel) == 1
    }
}

async fn collect(
    mut worker: Worker,
    spec: Arc<JoinSpec>,
    layout: Arc<OnceLock<KeyLayout>>,
    reservation: Arc<MemoryReservation>,
) -> Result<Collected> {
    let mut keys = Expressions::new(&spec.build_keys, &spec.build_schema)?;
    let mut collected = Collected { layout, ..Collected::default() };
    while let Some(chunk) = worker.next().await? {
        let memory =
            worker.meter.time(|| collected.add(&spec, keys.evaluate(&chunk)?, chunk.project(&spec.payload)))?;
        reservation.try_grow(memory)?;
    }
    Ok(collected)
}

impl Collected {
    /// Returns the memory that the rows take.
    fn add(&mut self, spec: &JoinSpec, mut keys: Vec<Vector>, payload: Chunk) -> Result<usize> {
        let detach = |chunk: Chunk| Chunk { columns: chunk.columns.into_iter().map(Vector::detach).collect(), ..chunk };
        let mut payload = detach(payload);
        let memory: usize = payload.columns.iter().map(Vector::memory).sum();
        if let Some(valid) = all_valid(&keys).filter(|_| !spec.null_matches_null) {
            if matches!(spec.build_alone, Alone::Unmatched | Alone::All) {
                self.unmatchable.push(payload.take(&set_rows(&!valid.inner()))?);
            }
            let rows = set_rows(valid.inner());
            (keys, payload) = (take_all(&keys, &rows)?, payload.take(&rows)?);
        }
        let keys = self.layout.get_or_init(|| spec.layout.fitted(&keys)).encode(&keys, payload.rows)?;
        let memory = memory + keys.memory();
        self.keys.push(keys);
        self.payloads.push(payload);
        Ok(memory)
    }
}

/// Turns each row's id into its place, with the rows of one id side by side, and returns where each id starts.
fn group_by_id(ids: &mut [Vec<u32>], id_count: usize) -> Vec<u32> {
    let mut starts = vec![0u32; id_count + 1];
    ids.iter().flatten().for_each(|&id| starts[id as usize] += 1);
    let mut end = 0;
    for start in &mut starts {
        end += *start;
        *start = end;
    }
    // Filling each id's range from its end leaves `starts` at the beginnings.
    for id in ids.iter_mut().flatten().rev() {
        let start = &mut starts[*id as usize];
        *start -= 1;
        *id = *start;
    }
    starts
}
