//! Spreads short, blocking work over threads.

use std::cell::Cell;

use parking_lot::Mutex;

use crate::kernels::{PREFETCH_DISTANCE, prefetch};

/// Runs `work` on every job, and returns the results in the jobs' order.
pub fn parallel_map<J: Send, R: Send>(threads: usize, jobs: Vec<J>, work: impl Fn(J) -> R + Sync) -> Vec<R> {
    let threads = threads.min(jobs.len());
    let results = Mutex::new(Vec::with_capacity(jobs.len()));
    let queue = Mutex::new(jobs.into_iter().enumerate());
    let next = || queue.lock().next();
    let drain = || {
        while let Some((place, job)) = next() {
            let result = work(job);
            results.lock().push((place, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(drain);
        }
        drain();
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Cuts `items` into consecutive slices of the given lengths.
pub fn split_lengths<T>(mut items: &mut [T], lengths: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lengths
        .map(|length| {
            let (head, rest) = std::mem::take(&mut items).split_at_mut(length);
            items = rest;
            head
        })
        .collect()
}

/// A slice that several threads write at once, each to places of its own.
pub struct Scatter<'a, T>(&'a [Cell<T>]);

// SAFETY: the cells are reached only through `write`, whose callers keep the threads apart.
unsafe impl<T: Send> Sync for Scatter<'_, T> {}

impl<'a, T: Copy> Scatter<'a, T> {
    pub fn new(items: &'a mut [T]) -> Self {
        Self(Cell::from_mut(items).as_slice_of_cells())
    }

    /// For each of `rows`, writes `value` of its position to `place` of that row.
    ///
    /// # Safety
    /// No other thread may write to any of those places.
    pub unsafe fn write(&self, rows: &[u32], place: impl Fn(usize) -> usize, value: impl Fn(usize) -> T) {
        for (at, &row) in rows.iter().enumerate() {
            if let Some(&ahead) = rows.get(at + PREFETCH_DISTANCE) {
                prefetch(self.0, place(ahead as usize));
            }
            self.0[place(row as usize)].set(value(at));
        }
    }
}
