//! Counters in a dense list, found through a sparse index so that most keys are at the first place looked.

use crate::hash::Fingerprint;

const FREE: u32 = u32::MAX;
const SLOTS_PER_COUNTER: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub key: Fingerprint,
    /// No fewer than the key's rows.
    pub at_most: u64,
    /// The part of `at_most` that stands for rows which may have come while the key had no counter.
    pub missed: u64,
    pub task: u32,
    pub has_values: bool,
}

impl Counter {
    pub fn counted(&self) -> u64 {
        self.at_most - self.missed
    }
}

pub(super) struct CounterTable {
    counters: Vec<Counter>,
    /// Positions in `counters`, by linear probing. The length is a power of two.
    slots: Vec<u32>,
}

impl CounterTable {
    pub fn new() -> Self {
        Self { counters: Vec::new(), slots: vec![FREE] }
    }

    pub fn counters(&self) -> &[Counter] {
        &self.counters
    }

    pub fn counters_mut(&mut self) -> &mut [Counter] {
        &mut self.counters
    }

    /// Counts the keys that are at their first slot and either stay within `looks_hot` or have their values.
    /// Returns the rows of the others. In these separate loops no branch and no store's address waits for a
    /// cache miss, so the misses overlap.
    pub fn count_settled(&mut self, keys: &[Fingerprint], looks_hot: u64) -> Vec<usize> {
        let Some(last) = self.counters.len().checked_sub(1) else { return (0..keys.len()).collect() };
        let (slots, counters) = (self.slots.as_slice(), self.counters.as_mut_slice());
        // A free slot leads to the last counter, which is some other key's.
        let first_tried = |key: &Fingerprint| slots[key.0 as usize & (slots.len() - 1)].min(last as u32);
        let positions: Vec<u32> = keys.iter().map(first_tried).collect();
        let count = |(key, position): (&Fingerprint, u32)| {
            let counter = &mut counters[position as usize];
            let settled = (counter.key == *key) & ((counter.at_most < looks_hot) | counter.has_values);
            counter.at_most += u64::from(settled);
            settled
        };
        let settled: Vec<bool> = keys.iter().zip(positions).map(count).collect();
        let (mut others, mut other_count) = (vec![0; keys.len()], 0);
        for (row, settled) in settled.into_iter().enumerate() {
            others[other_count] = row;
            other_count += usize::from(!settled);
        }
        others.truncate(other_count);
        others
    }

    /// The key's position in the counters.
    #[inline]
    pub fn position(&self, key: Fingerprint) -> Option<usize> {
        let slot = self.probe(key, |position| self.counters[position].key == key);
        (self.slots[slot] != FREE).then_some(self.slots[slot] as usize)
    }

    /// Adds the counter of a key that has none, and returns its position.
    #[inline]
    pub fn push(&mut self, counter: Counter) -> usize {
        let position = self.counters.len();
        self.counters.push(counter);
        if self.counters.len() * SLOTS_PER_COUNTER > self.slots.len() {
            self.index_all((self.counters.len() * SLOTS_PER_COUNTER).next_power_of_two());
        } else {
            self.index(position);
        }
        position
    }

    pub fn retain(&mut self, keep: impl FnMut(&Counter) -> bool) {
        self.counters.retain(keep);
        self.index_all(self.slots.len());
    }

    fn index_all(&mut self, slots: usize) {
        self.slots.clear();
        self.slots.resize(slots, FREE);
        (0..self.counters.len()).for_each(|position| self.index(position));
    }

    #[inline]
    fn index(&mut self, position: usize) {
        let slot = self.probe(self.counters[position].key, |_| false);
        self.slots[slot] = position as u32;
    }

    /// The first slot on the key's path that is free or holds a wanted position.
    #[inline]
    fn probe(&self, key: Fingerprint, is_wanted: impl Fn(usize) -> bool) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = key.0 as usize & mask;
        while self.slots[slot] != FREE && !is_wanted(self.slots[slot] as usize) {
            slot = (slot + 1) & mask;
        }
        slot
    }
}
