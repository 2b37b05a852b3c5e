//! Names the synchronisation primitives, so that loom can replace them.

#[cfg(not(nextfree_loom))]
pub(crate) use {
    portable_atomic::{AtomicU64, AtomicU128},
    std::sync::atomic::fence,
    std::sync::{Mutex, MutexGuard},
    std::thread_local,
};

#[cfg(nextfree_loom)]
include!(concat!(env!("CARGO_MANIFEST_DIR"), "/sync.rs"));

/// Locks `mutex`. Its holders leave the data whole at every step, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
