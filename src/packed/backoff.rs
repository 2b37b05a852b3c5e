//! What the loser of a race does next. The simulation in `benches/cores` runs this file too.

/// After each wait the loser tries this often in a row, because even a lost CAS brings the cache line here.
pub(crate) const TRIES: u32 = 7;

/// After losing so many of those, it asks all who have waited less to stand back. Otherwise a
/// thread that takes longer from its load to its CAS could lose every time. Asking sooner costs
/// two busy threads a fifth of their throughput.
pub(crate) const ASK_AFTER: u32 = 3;

/// The wait after one of `micros`, or after none.
///
/// In the first, the winner gets a run of calls out of its own cache; longer would buy little
/// throughput, and add to the tail latency. A second means that many cores are at it, and they spoil
/// each other's tries unless they come less often.
pub(crate) fn next_wait(micros: usize) -> usize {
    (4 * micros).clamp(1, 256)
}
