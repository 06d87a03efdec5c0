//! The two phases of an aggregation: each worker totals the rows that it reads, then each output partition merges
//! its share of the groups from all workers.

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
    /// The groups that each output partition merges.
    shares: Vec<Vec<u32>>,
}

/// The memory that groups take is reserved twice over from the start, so that the merge cannot run out of it.
const COPIES: usize = 2;

/// Tells the error of groups that outgrow the pool from errors of the input.
pub const OUT_OF_MEMORY: &str = "the groups do not fit in memory";

/// The workers share `layout`, which the first of them to see a chunk fits to it.
pub async fn total_rows(
    mut worker: Worker,
    spec: Arc<AggregateSpec>,
    layout: Arc<OnceLock<KeyLayout>>,
    partitions: usize,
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
        Ok(Some(Partial { layout, shares: share_out(&keys, partitions), keys, totals }))
    })
}

fn share_out(keys: &Keys, partitions: usize) -> Vec<Vec<u32>> {
    let mut shares = vec![Vec::with_capacity(keys.len() / partitions); partitions];
    for first in (0..keys.len()).step_by(CHUNK_ROWS) {
        for (group, hash) in (first as u32..).zip(keys.hashes(first..keys.len().min(first + CHUNK_ROWS))) {
            shares[(usize::from(hash as u8) * partitions) >> 8].push(group);
        }
    }
    shares
}

impl Partial {
    pub fn groups_for(&self, partition: usize) -> usize {
        self.shares[partition].len()
    }
}

/// The finished groups of one output partition.
pub struct Merged {
    spec: Arc<AggregateSpec>,
    layout: KeyLayout,
    keys: Keys,
    results: Vec<Vector>,
    emitted: usize,
}

impl Merged {
    pub fn of(spec: Arc<AggregateSpec>, partials: &[Partial], partition: usize) -> Result<Self> {
        let incoming = partials.iter().map(|partial| partial.groups_for(partition)).sum();
        let layout = partials.first().map_or(&spec.layout, |partial| &partial.layout).clone();
        let mut groups = Groups::new(&layout, incoming);
        let mut totals = Totals::new(&spec.functions, Phase::Merge)?;
        for partial in partials {
            for rows in partial.shares[partition].chunks(CHUNK_ROWS) {
                let numbers = groups.number_keys(&partial.keys.take(rows))?;
                let inputs =
                    partial.totals.iter().map(|totals| Ok(Input { columns: take_all(totals, rows)?, kept: None }));
                totals.add(&inputs.collect::<Result<Vec<_>>>()?, &numbers, groups.len())?;
            }
        }
        let keys = groups.into_keys();
        let results = if keys.len() == 0 { Vec::new() } else { totals.finish(&spec.functions, keys.len())?.concat() };
        Ok(Self { spec, layout, keys, results, emitted: 0 })
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }
}

impl Iterator for Merged {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (first, rows) = (self.emitted, CHUNK_ROWS.min(self.len() - self.emitted));
        self.emitted += rows;
        (rows > 0).then(|| {
            let mut columns = self.layout.decode(&self.keys, first..first + rows)?;
            columns.extend(self.results.iter().map(|result| result.slice(first, rows)));
            Chunk { columns, rows }.to_batch(&self.spec.stock.schema())
        })
    }
}
