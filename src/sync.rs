//! Every atomic and lock that the crate uses, so that loom can replace them.
//!
//! The atomics are portable-atomic's, which exist on targets where the standard library's don't.

#[cfg(all(feature = "keyed", not(nextfree_loom)))]
pub(crate) use arc_swap::ArcSwapOption;
/// For a `static` or a count that orders nothing. loom's atomics can't be made at compile time.
pub(crate) use portable_atomic::AtomicU64 as StaticU64;
/// For a word that changes only who goes first, which loom needn't explore.
pub(crate) use portable_atomic::AtomicUsize as Hint;
pub(crate) use std::sync::atomic::Ordering;
#[cfg(not(nextfree_loom))]
pub(crate) use {
    portable_atomic::{AtomicU64, AtomicU128, fence},
    std::sync::{Condvar, Mutex, MutexGuard, OnceLock},
    std::thread_local,
};

#[cfg(nextfree_loom)]
include!(concat!(env!("CARGO_MANIFEST_DIR"), "/sync.rs"));

/// A `static` that loom makes anew for each run.
#[cfg(not(nextfree_loom))]
macro_rules! std_lazy_static {
    (static ref $name:ident: $type:ty = $value:expr;) => {
        static $name: std::sync::LazyLock<$type> = std::sync::LazyLock::new(|| $value);
    };
}
#[cfg(not(nextfree_loom))]
pub(crate) use std_lazy_static as lazy_static;

/// Locks `mutex`. Its holders leave the data whole at every step, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
