//! Looks one worker's chunks up in a join's table.
//!
//! A chunk yields its matched pairs, at most [`CHUNK_ROWS`] at a time however many partners a key has, and then the
//! rows that come out alone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use datafusion::error::Result;

use super::payload::Rows;
use super::spec::{Alone, Origin};
use super::table::JoinTable;
use crate::expr::{Expressions, Filter};
use crate::hash::Memo;
use crate::kernels::{NONE, PREFETCH_DISTANCE, gather, highest, pack_bits, prefetch, set_rows};
use crate::vector::{CHUNK_ROWS, Chunk, Vector, all_valid, take_all};

pub struct Probe {
    table: Arc<JoinTable>,
    keys: Expressions,
    condition: Option<Filter>,
    memo: Memo,
    current: Option<Current>,
    /// Build rows that this worker has yet to emit alone.
    leftovers: Range<usize>,
}

/// Rows of the probe chunk, each with a number on the build side: a key's id at first, later a row.
struct Pairs {
    /// `None` for every row in order, which saves copying the chunk's columns.
    probe: Option<Vec<u32>>,
    build: Rows,
}

impl Pairs {
    fn keep(self, kept: Vec<u32>) -> Self {
        let build = self.build.keep(&kept);
        Self { build, probe: Some(self.probe.map(|rows| gather(&rows, &kept)).unwrap_or(kept)) }
    }

    fn probe_row(&self, pair: usize) -> u32 {
        self.probe.as_ref().map_or(pair as u32, |rows| rows[pair])
    }
}

struct Current {
    chunk: Chunk,
    /// The rows whose key is in the table.
    found: Pairs,
    next_found: usize,
    /// Partners of the next found row that have been emitted already.
    partners_done: u32,
    /// Which rows have a partner. Empty unless the join asks.
    matched: Vec<bool>,
}

impl Probe {
    pub fn new(table: Arc<JoinTable>) -> Result<Self> {
        let spec = &table.spec;
        let keys = Expressions::new(&spec.probe_keys, &spec.probe_schema)?;
        let condition = spec.condition.as_ref().map(|c| Filter::new(&c.expr, &c.schema)).transpose()?;
        Ok(Self { table, keys, condition, memo: Memo::default(), current: None, leftovers: 0..0 })
    }

    /// Starts on a chunk. [`Probe::pull`] must have run dry.
    pub fn push(&mut self, chunk: Chunk) -> Result<()> {
        let found = self.find(&chunk)?;
        let (table, spec) = (&self.table, &self.table.spec);
        let matched = vec![false; if spec.probe_alone == Alone::Never { 0 } else { chunk.rows }];
        let mut current = Current { chunk, found, next_found: 0, partners_done: 0, matched };
        if !spec.emits_pairs && spec.condition.is_none() {
            // Only the existence of a partner counts, so no pairs are formed.
            current.next_found = current.found.build.numbers.len();
            mark_probe_rows(&mut current.matched, &current.found);
            if spec.build_alone != Alone::Never {
                for &id in &current.found.build.numbers {
                    table.rows_of(id).all(|row| !table.mark_matched(row));
                }
            }
        }
        self.current = Some(current);
        Ok(())
    }

    fn find(&mut self, chunk: &Chunk) -> Result<Pairs> {
        let spec = &self.table.spec;
        let mut keys = self.keys.evaluate(chunk)?;
        let probe = all_valid(&keys).filter(|_| !spec.null_matches_null).map(|valid| set_rows(valid.inner()));
        if let Some(rows) = &probe {
            keys = take_all(&keys, rows)?;
        }
        let rows = probe.as_ref().map_or(chunk.rows, Vec::len);
        let ids = self.table.index.find(&self.table.layout, &mut self.memo, &keys, rows)?;
        let pairs = Pairs { probe, build: Rows::new(ids) };
        if highest(&pairs.build.numbers) < Some(NONE) {
            return Ok(pairs);
        }
        let found = set_rows(&pack_bits(&pairs.build.numbers, &pairs.build.numbers, |id, _| id != NONE));
        Ok(pairs.keep(found))
    }

    /// Says that this worker has no more chunks. The last one to do so gets the build rows that come out alone.
    pub fn finish(&mut self) {
        if self.table.finish_probing() && self.table.spec.build_alone != Alone::Never {
            self.leftovers = 0..self.table.rows;
        }
    }

    /// The next rows, which may be none at all. `None` once there is nothing left to do.
    pub fn pull(&mut self) -> Result<Option<Chunk>> {
        let Some(current) = &mut self.current else { return self.build_rows_alone() };
        let (table, spec) = (self.table.as_ref(), &self.table.spec);
        let Some(mut pairs) = current.next_pairs(table) else {
            return self.current.take().map_or(Ok(None), |current| current.rows_alone(table));
        };
        if let (Some(filter), Some(condition)) = (&mut self.condition, &spec.condition)
            && let Some(passing) =
                filter.passing_rows(&joined(table, &current.chunk, &mut pairs, &condition.columns)?)?
        {
            pairs = pairs.keep(passing);
        }
        mark_probe_rows(&mut current.matched, &pairs);
        if spec.build_alone != Alone::Never {
            pairs.build.numbers.iter().for_each(|&row| _ = table.mark_matched(row));
        }
        Ok(Some(if spec.emits_pairs {
            joined(table, &current.chunk, &mut pairs, &spec.output)?
        } else {
            Chunk::default()
        }))
    }

    fn build_rows_alone(&mut self) -> Result<Option<Chunk>> {
        if self.leftovers.is_empty() {
            return Ok(None);
        }
        let (table, spec) = (&self.table, &self.table.spec);
        let first = self.leftovers.start;
        self.leftovers.start = self.leftovers.end.min(first + CHUNK_ROWS);
        let flags = &table.matched[first..self.leftovers.start];
        let matched: BooleanBuffer = flags.iter().map(|flag| flag.load(Ordering::Relaxed)).collect();
        let rows: Vec<u32> = alone(spec.build_alone, &matched).into_iter().map(|row| first as u32 + row).collect();
        let mut build = Rows::new(rows.clone());
        let column = |origin: &Origin| match *origin {
            Origin::Build(column) => Ok(table.payload.take(column, &mut build)),
            Origin::Probe(column) => {
                Vector::from_arrow(new_null_array(spec.probe_schema.field(column).data_type(), rows.len()))
            }
            Origin::Mark => Ok(marks(&matched)),
        };
        Ok(Some(Chunk { columns: spec.output.iter().map(column).collect::<Result<_>>()?, rows: rows.len() }))
    }
}

impl Current {
    fn next_pairs(&mut self, table: &JoinTable) -> Option<Pairs> {
        if self.next_found >= self.found.build.numbers.len() {
            return None;
        }
        if table.starts.is_none() {
            return Some(std::mem::replace(&mut self.found, Pairs { probe: None, build: Rows::new(Vec::new()) }));
        }
        Some(match table.most_partners {
            0..=4 => self.expand::<4>(table),
            5..=16 => self.expand::<16>(table),
            _ => self.expand::<32>(table),
        })
    }

    /// Writes `LANES` pairs at a time whatever a key has, and lets the next key overwrite the excess. Keys with few
    /// and with many partners mix unpredictably, and an exact loop would mispredict its end for each.
    fn expand<const LANES: usize>(&mut self, table: &JoinTable) -> Pairs {
        let (mut probe, mut build) = (vec![0; CHUNK_ROWS + LANES], vec![0; CHUNK_ROWS + LANES]);
        let (mut pairs, mut next, mut done) = (0, self.next_found, self.partners_done);
        while let Some(&id) = self.found.build.numbers.get(next) {
            if let (Some(starts), Some(&ahead)) =
                (&table.starts, self.found.build.numbers.get(next + PREFETCH_DISTANCE))
            {
                prefetch(starts, ahead as usize);
            }
            let (partners, probe_row) = (table.rows_of(id), self.found.probe_row(next));
            let first = partners.start + done;
            let count = ((partners.end - first) as usize).min(CHUNK_ROWS - pairs);
            let mut written = 0;
            while written < count {
                for (lane, row) in build[pairs + written..][..LANES].iter_mut().enumerate() {
                    *row = first + (written + lane) as u32;
                }
                probe[pairs + written..][..LANES].fill(probe_row);
                written += LANES;
            }
            pairs += count;
            if first + (count as u32) < partners.end {
                done += count as u32;
                break;
            }
            (next, done) = (next + 1, 0);
        }
        (self.next_found, self.partners_done) = (next, done);
        probe.truncate(pairs);
        build.truncate(pairs);
        Pairs { probe: Some(probe), build: Rows::new(build) }
    }

    fn rows_alone(self, table: &JoinTable) -> Result<Option<Chunk>> {
        let spec = &table.spec;
        if spec.probe_alone == Alone::Never {
            return Ok(None);
        }
        let matched = pack_bits(&self.matched, &self.matched, |matched, _| matched);
        let rows = alone(spec.probe_alone, &matched);
        let column = |origin: &Origin| match *origin {
            Origin::Build(column) => Ok(table.payload.nulls(column, rows.len())),
            Origin::Probe(column) => self.chunk.columns[column].take(&rows),
            Origin::Mark => Ok(marks(&matched)),
        };
        Ok(Some(Chunk { columns: spec.output.iter().map(column).collect::<Result<_>>()?, rows: rows.len() }))
    }
}

fn mark_probe_rows(matched: &mut [bool], pairs: &Pairs) {
    match &pairs.probe {
        _ if matched.is_empty() => {}
        Some(rows) => rows.iter().for_each(|&row| matched[row as usize] = true),
        None => matched.fill(true),
    }
}

fn joined(table: &JoinTable, chunk: &Chunk, pairs: &mut Pairs, columns: &[Origin]) -> Result<Chunk> {
    let column = |origin: &Origin| match (*origin, &pairs.probe) {
        (Origin::Build(column), _) => Ok(table.payload.take(column, &mut pairs.build)),
        (Origin::Probe(column), Some(rows)) => chunk.columns[column].take(rows),
        (Origin::Probe(column), None) => Ok(chunk.columns[column].clone()),
        (Origin::Mark, _) => Ok(marks(&BooleanBuffer::new_set(pairs.build.numbers.len()))),
    };
    Ok(Chunk { columns: columns.iter().map(column).collect::<Result<_>>()?, rows: pairs.build.numbers.len() })
}

fn alone(which: Alone, matched: &BooleanBuffer) -> Vec<u32> {
    match which {
        Alone::Never => Vec::new(),
        Alone::Matched => set_rows(matched),
        Alone::Unmatched => set_rows(&!matched),
        Alone::All => (0..matched.len() as u32).collect(),
    }
}

fn marks(matched: &BooleanBuffer) -> Vector {
    Vector::flat(Arc::new(BooleanArray::new(matched.clone(), None)))
}
