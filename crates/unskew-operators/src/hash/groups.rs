//! Numbers distinct keys in the order in which they first appear.

use datafusion::common::resources_err;
use datafusion::error::Result;

use super::{KeyLayout, Keys, Memo, Slots};
use crate::kernels::{NONE, PREFETCH_DISTANCE, pack_bits, set_rows};
use crate::vector::{CHUNK_ROWS, Vector};

pub struct Groups {
    table: Table,
    memo: Memo,
}

struct Table {
    layout: KeyLayout,
    keys: Keys,
    slots: Slots,
}

impl Groups {
    /// A key of no columns has one group, even before any row comes.
    pub fn new(layout: &KeyLayout, expected: usize) -> Self {
        let mut table = Table { layout: layout.clone(), keys: layout.empty(), slots: Slots::with_capacity(expected) };
        if table.keys.width() == 0 {
            table.keys.extend(&layout.empty(), &[0]);
        }
        Self { table, memo: Memo::default() }
    }

    pub fn len(&self) -> usize {
        self.table.keys.len()
    }

    pub fn memory(&self) -> usize {
        self.table.keys.memory() + self.table.slots.memory() + self.memo.memory()
    }

    /// Each row's group.
    pub fn number(&mut self, columns: &[Vector], rows: usize) -> Result<Vec<u32>> {
        let table = &mut self.table;
        self.memo.look_up(columns, rows, |columns, rows| table.number(&table.layout.encode(columns, rows)?))
    }

    pub fn number_keys(&mut self, keys: &Keys) -> Result<Vec<u32>> {
        self.table.number(keys)
    }

    /// The key of each group.
    pub fn into_keys(self) -> Keys {
        self.table.keys
    }
}

impl Table {
    fn number(&mut self, keys: &Keys) -> Result<Vec<u32>> {
        if keys.width() == 0 {
            return Ok(vec![0; keys.len()]);
        }
        let hashes = keys.hashes(0..keys.len());
        let mut groups = self.slots.find(&self.keys, keys, &hashes);
        let unknown = set_rows(&pack_bits(&groups, &groups, |group, _| group == NONE));
        if unknown.is_empty() {
            return Ok(groups);
        }
        let known = self.keys.len();
        self.make_room(known + unknown.len())?;
        let inserter = self.slots.inserter();
        let mut firsts: Vec<u32> = Vec::with_capacity(unknown.len());
        for (place, &row) in unknown.iter().enumerate() {
            if let Some(&ahead) = unknown.get(place + PREFETCH_DISTANCE) {
                inserter.prefetch(hashes[ahead as usize]);
            }
            // The key is none of the known ones, but may have come earlier in this chunk.
            let earlier = |held: u32| (held as usize).checked_sub(known).map(|new| firsts[new] as usize);
            let is_key = |held| earlier(held).is_some_and(|first| keys.same(first, keys, row as usize));
            let next = (known + firsts.len()) as u32;
            groups[row as usize] = inserter.insert(hashes[row as usize], next, is_key);
            if groups[row as usize] == next {
                firsts.push(row);
            }
        }
        self.keys.extend(keys, &firsts);
        Ok(groups)
    }

    fn make_room(&mut self, groups: usize) -> Result<()> {
        if groups <= self.slots.capacity() {
            return Ok(());
        }
        if groups > Slots::MOST_ROWS {
            return resources_err!("an aggregation has more than {} groups", Slots::MOST_ROWS);
        }
        // Slots are small beside keys and totals, so growing in long strides costs little memory.
        self.slots = Slots::with_capacity(groups * 3);
        let inserter = self.slots.inserter();
        for first in (0..self.keys.len()).step_by(CHUNK_ROWS) {
            let hashes = self.keys.hashes(first..self.keys.len().min(first + CHUNK_ROWS));
            inserter.insert_all(&hashes, first, |_, _| false);
        }
        Ok(())
    }
}
