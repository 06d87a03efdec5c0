//! Spreads short, blocking work over threads.

use parking_lot::Mutex;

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
