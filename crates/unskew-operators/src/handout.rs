//! Shares one piece of asynchronous work among the partitions of an operator.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;

type Slots<T> = Arc<Vec<Mutex<Option<T>>>>;
type Preparation<T> = Shared<BoxFuture<'static, Result<Slots<T>, Arc<DataFusionError>>>>;

/// Work that runs once for all partitions of an operator, and gives each of them one item.
pub struct Handout<T>(Mutex<Option<Round<T>>>);

/// One run of the operator, and the partitions that have joined it.
struct Round<T> {
    preparation: Preparation<T>,
    partitions: Vec<usize>,
}

impl<T> Default for Handout<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> std::fmt::Debug for Handout<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Handout")
    }
}

impl<T: Send + 'static> Handout<T> {
    /// Only the first caller's `prepare` runs, unless a partition comes again: that starts another run.
    pub fn take<F>(&self, partition: usize, prepare: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: Future<Output = Result<Vec<T>>> + Send + 'static,
    {
        let into_slots = |items: Vec<T>| Arc::new(items.into_iter().map(|item| Some(item).into()).collect());
        let mut current = self.0.lock();
        let mut round = current.take().filter(|round| !round.partitions.contains(&partition)).unwrap_or_else(|| {
            Round { preparation: prepare.map_ok(into_slots).map_err(Arc::new).boxed().shared(), partitions: Vec::new() }
        });
        round.partitions.push(partition);
        let shared = current.insert(round).preparation.clone();
        async move {
            let slots = shared.await.map_err(DataFusionError::Shared)?;
            let item = slots.get(partition).and_then(|slot| slot.lock().take());
            item.ok_or_else(|| DataFusionError::Internal(format!("a plan has no partition {partition}")))
        }
    }
}
