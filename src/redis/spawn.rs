//! Round trips that outlive a caller who gives up.
//!
//! Otherwise a batch would be lost with its caller, and callers with less patience than the
//! deadline would never find out about an outage.

use std::pin::Pin;

use tokio::runtime::Handle;

/// Awaits `work`. If this is dropped midway, the rest runs as a task.
pub(super) async fn spawn_if_dropped<F>(work: F) -> F::Output
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut unfinished = Unfinished(None);
    let output = unfinished.0.insert(Box::pin(work)).await;
    unfinished.0 = None;
    output
}

struct Unfinished<F: Future<Output: Send> + Send + 'static>(Option<Pin<Box<F>>>);

impl<F: Future<Output: Send> + Send + 'static> Drop for Unfinished<F> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take().filter(|_| !std::thread::panicking())
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
