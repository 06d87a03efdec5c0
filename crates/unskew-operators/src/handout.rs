//! Shares one piece of asynchronous work among the partitions of an operator.

use std::sync::{Arc, OnceLock};

use datafusion::error::{DataFusionError, Result};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};

type Slots<T> = Arc<Vec<parking_lot::Mutex<Option<T>>>>;
type Preparation<T> = Shared<BoxFuture<'static, Result<Slots<T>, Arc<DataFusionError>>>>;

/// Work that runs once for all partitions of an operator, and gives each of them one item.
pub struct Handout<T>(OnceLock<Preparation<T>>);

impl<T> Default for Handout<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> std::fmt::Debug for Handout<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Handout")
    }
}

impl<T: Send + 'static> Handout<T> {
    /// Only the first caller's `prepare` runs.
    pub fn take<F>(&self, partition: usize, prepare: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: Future<Output = Result<Vec<T>>> + Send + 'static,
    {
        let into_slots = |items: Vec<T>| Arc::new(items.into_iter().map(|item| Some(item).into()).collect());
        let shared = self.0.get_or_init(|| prepare.map_ok(into_slots).map_err(Arc::new).boxed().shared()).clone();
        async move {
            let slots = shared.await.map_err(DataFusionError::Shared)?;
            let item = slots.get(partition).and_then(|slot| slot.lock().take());
            item.ok_or_else(|| DataFusionError::Internal(format!("partition {partition} of a plan was run twice")))
        }
    }
}
