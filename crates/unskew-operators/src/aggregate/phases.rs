//! The two phases of an aggregation: each worker totals the rows that it reads, then each output partition merges
//! its share of the groups from all workers.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::spec::AggregateSpec;
use super::spill::Spill;
use super::totals::{Input, Phase, Totals};
use crate::expr::{Expression, Expressions};
use crate::hash::{Groups, KeyLayout, Keys};
use crate::pipeline::Worker;
use crate::vector::{CHUNK_ROWS, Chunk, Vector, take_all};

/// One worker's groups and their totals.
pub struct Partial {
    layout: KeyLayout,
    keys: Keys,
    totals: Vec<Vec<Vector>>,
    /// The groups, by the low byte of their hash.
    shares: Vec<Vec<u32>>,
}

/// Output partitions divide this many shares of the groups among them.
const SHARES: usize = 256;
/// Shares are merged until they bring this many groups, which keeps the merge's table small and in the cache.
const GROUPS_PER_MERGE: usize = 1 << 16;

/// The memory that groups take is reserved twice over from the start, since finishing them makes a copy.
const COPIES: usize = 2;

/// What the workers of one aggregation have in common.
pub struct Shared {
    pub spec: Arc<AggregateSpec>,
    /// Fitted to the first chunk that any worker sees.
    pub layout: OnceLock<KeyLayout>,
    pub reservation: MemoryReservation,
}

/// Totals a worker's rows. Whenever the groups outgrow the pool, they go to `spill` and the worker starts afresh.
pub async fn total_rows(mut worker: Worker, shared: Arc<Shared>, mut spill: Spill) -> Result<(Option<Partial>, Spill)> {
    let (spec, schema) = (&shared.spec, &shared.spec.input_schema);
    let mut keys = Expressions::new(&spec.keys, schema)?;
    let mut functions = Vec::new();
    for function in &spec.functions {
        let filter = function.filter.as_ref().map(|filter| Expression::new(filter, schema)).transpose()?;
        functions.push((Expressions::new(&function.stock.expressions(), schema)?, filter));
    }
    let start = || Result::<_>::Ok((Groups::new(&spec.layout, 0), Totals::new(&spec.functions, Phase::Partial)?));
    let (mut running, mut reserved) = (start()?, 0);
    while let Some(chunk) = worker.next().await? {
        worker.meter.time(|| {
            let ((groups, totals), keys) = (&mut running, keys.evaluate(&chunk)?);
            if groups.len() == 0 {
                *groups = Groups::new(shared.layout.get_or_init(|| spec.layout.fitted(&keys)), 0);
            }
            let numbers = groups.number(&keys, chunk.rows)?;
            let inputs = functions.iter_mut().map(|(arguments, filter)| {
                let kept = filter.as_mut().map(|filter| filter.evaluate(&chunk)?.is_true()).transpose()?;
                Ok(Input { columns: arguments.evaluate(&chunk)?, kept: kept.map(NullBuffer::new) })
            });
            totals.add(&inputs.collect::<Result<Vec<_>>>()?, &numbers, groups.len())?;
            let missing = (COPIES * (groups.memory() + totals.memory())).saturating_sub(reserved);
            if missing == 0 || shared.reservation.try_grow(missing).is_ok() {
                reserved += missing;
            } else if let Some(partial) = Partial::of(std::mem::replace(&mut running, start()?), &shared)? {
                spill.write(&partial)?;
                shared.reservation.shrink(std::mem::take(&mut reserved));
            }
            Result::<()>::Ok(())
        })?;
    }
    Ok((worker.meter.time(|| Partial::of(running, &shared))?, spill))
}

impl Partial {
    fn of((groups, totals): (Groups, Totals), shared: &Shared) -> Result<Option<Self>> {
        let keys = groups.into_keys();
        if keys.len() == 0 {
            return Ok(None);
        }
        let totals = totals.finish(&shared.spec.functions, keys.len())?;
        let layout = shared.layout.get().unwrap_or(&shared.spec.layout).clone();
        Ok(Some(Self { layout, shares: share_out(&keys), keys, totals }))
    }

    pub fn batches(&self, schema: &SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> {
        let totals = self.totals.concat();
        (0..self.keys.len())
            .step_by(CHUNK_ROWS)
            .map(move |first| batch_from(first, &self.layout, &self.keys, &totals, schema))
    }
}

/// A chunk's worth of groups, from the `first` on.
fn batch_from(
    first: usize,
    layout: &KeyLayout,
    keys: &Keys,
    totals: &[Vector],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let rows = CHUNK_ROWS.min(keys.len() - first);
    let mut columns = layout.decode(keys, first..first + rows)?;
    columns.extend(totals.iter().map(|totals| totals.slice(first, rows)));
    Chunk { columns, rows }.to_batch(schema)
}

fn share_out(keys: &Keys) -> Vec<Vec<u32>> {
    let mut shares = vec![Vec::new(); SHARES];
    for first in (0..keys.len()).step_by(CHUNK_ROWS) {
        for (group, hash) in (first as u32..).zip(keys.hashes(first..keys.len().min(first + CHUNK_ROWS))) {
            shares[hash as usize % SHARES].push(group);
        }
    }
    shares
}

/// Merges the groups of one output partition, a few shares at a time, and yields them as batches.
pub struct Merge {
    spec: Arc<AggregateSpec>,
    partials: Arc<Vec<Partial>>,
    shares_left: Range<usize>,
    keys: Keys,
    results: Vec<Vector>,
    emitted: usize,
}

impl Merge {
    pub fn new(spec: Arc<AggregateSpec>, partials: Arc<Vec<Partial>>, partition: usize, partitions: usize) -> Self {
        let shares_left = SHARES * partition / partitions..SHARES * (partition + 1) / partitions;
        Self { spec, partials, shares_left, keys: Keys::default(), results: Vec::new(), emitted: 0 }
    }

    /// The workers' groups that are still to be merged.
    pub fn incoming(&self) -> usize {
        self.shares_left.clone().map(|share| self.incoming_of(share)).sum()
    }

    fn incoming_of(&self, share: usize) -> usize {
        self.partials.iter().map(|partial| partial.shares[share].len()).sum()
    }

    fn layout(&self) -> &KeyLayout {
        self.partials.first().map_or(&self.spec.layout, |partial| &partial.layout)
    }

    fn merge_some(&mut self) -> Result<()> {
        let (first, mut incoming) = (self.shares_left.start, 0);
        while incoming < GROUPS_PER_MERGE
            && let Some(share) = self.shares_left.next()
        {
            incoming += self.incoming_of(share);
        }
        let mut groups = Groups::new(self.layout(), incoming);
        let mut totals = Totals::new(&self.spec.functions, Phase::Merge)?;
        for partial in self.partials.iter() {
            for rows in partial.shares[first..self.shares_left.start].concat().chunks(CHUNK_ROWS) {
                let numbers = groups.number_keys(&partial.keys.take(rows))?;
                let inputs =
                    partial.totals.iter().map(|totals| Ok(Input { columns: take_all(totals, rows)?, kept: None }));
                totals.add(&inputs.collect::<Result<Vec<_>>>()?, &numbers, groups.len())?;
            }
        }
        (self.keys, self.emitted) = (groups.into_keys(), 0);
        if self.keys.len() > 0 {
            self.results = totals.finish(&self.spec.functions, self.keys.len())?.concat();
        }
        Ok(())
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.emitted == self.keys.len() {
            if self.shares_left.is_empty() {
                return Ok(None);
            }
            self.merge_some()?;
        }
        let batch = batch_from(self.emitted, self.layout(), &self.keys, &self.results, &self.spec.stock.schema())?;
        self.emitted += batch.num_rows();
        Ok(Some(batch))
    }
}
