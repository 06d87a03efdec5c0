//! The two phases of an aggregation: each worker totals the rows that it reads, then each output partition merges
//! its share of the groups from all workers.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::spec::AggregateSpec;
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

/// Tells the error of groups that outgrow the pool from errors of the input.
pub const OUT_OF_MEMORY: &str = "the groups do not fit in memory";

/// The workers share `layout`, which the first of them to see a chunk fits to it.
pub async fn total_rows(
    mut worker: Worker,
    spec: Arc<AggregateSpec>,
    layout: Arc<OnceLock<KeyLayout>>,
    reservation: Arc<MemoryReservation>,
) -> Result<Option<Partial>> {
    let schema = &spec.input_schema;
    let mut keys = Expressions::new(&spec.keys, schema)?;
    let mut functions = Vec::new();
    for function in &spec.functions {
        let filter = function.filter.as_ref().map(|filter| Expression::new(filter, schema)).transpose()?;
        functions.push((Expressions::new(&function.stock.expressions(), schema)?, filter));
    }
    let mut groups = Groups::new(&spec.layout, 0);
    let mut totals = Totals::new(&spec.functions, Phase::Partial)?;
    let mut reserved = 0;
    while let Some(chunk) = worker.next().await? {
        worker.meter.time(|| {
            let keys = keys.evaluate(&chunk)?;
            if groups.len() == 0 {
                groups = Groups::new(layout.get_or_init(|| spec.layout.fitted(&keys)), 0);
            }
            let numbers = groups.number(&keys, chunk.rows)?;
            let inputs = functions.iter_mut().map(|(arguments, filter)| {
                let kept = filter.as_mut().map(|filter| filter.evaluate(&chunk)?.is_true()).transpose()?;
                Ok(Input { columns: arguments.evaluate(&chunk)?, kept: kept.map(NullBuffer::new) })
            });
            totals.add(&inputs.collect::<Result<Vec<_>>>()?, &numbers, groups.len())
        })?;
        let needed = COPIES * (groups.memory() + totals.memory());
        if needed > reserved {
            reservation.try_grow(needed - reserved).map_err(|error| error.context(OUT_OF_MEMORY))?;
            reserved = needed;
        }
    }
    worker.meter.time(|| {
        let keys = groups.into_keys();
        if keys.len() == 0 {
            return Ok(None);
        }
        let totals = totals.finish(&spec.functions, keys.len())?;
        let layout = layout.get().unwrap_or(&spec.layout).clone();
        Ok(Some(Partial { layout, shares: share_out(&keys), keys, totals }))
    })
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
        let (first, rows) = (self.emitted, CHUNK_ROWS.min(self.keys.len() - self.emitted));
        self.emitted += rows;
        let mut columns = self.layout().decode(&self.keys, first..first + rows)?;
        columns.extend(self.results.iter().map(|result| result.slice(first, rows)));
        Chunk { columns, rows }.to_batch(&self.spec.stock.schema()).map(Some)
    }
}
