//! Blocking work, spread over as many threads as the runtime was given.

use std::panic::resume_unwind;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub(crate) fn threads() -> usize {
    Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers())
}

/// Runs `work` off the runtime's own threads, which stay free to notice an interrupt.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    join(SpawnedTask::spawn_blocking(work)).await
}

pub(crate) async fn join<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// Maps `items` on up to `threads` threads. The results, and the choice of error, are those of a sequential map.
pub(crate) fn map<I: Iterator + Send, T: Send, E: Send>(
    items: I,
    threads: usize,
    work: impl Fn(I::Item) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let queue = Mutex::new(Some(items.enumerate()));
    let next = || queue.lock().as_mut()?.next();
    let drain = || {
        let mut done = Vec::new();
        while let Some((index, item)) = next() {
            let result = work(item);
            if result.is_err() {
                *queue.lock() = None;
            }
            done.push((index, result));
        }
        done
    };
    let mut results = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(drain)).collect();
        let mut results = drain();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
