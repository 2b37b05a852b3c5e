//! What the loser of a race does next. The simulation in `benches/cores` runs this file too.

/// The loser first waits for this many microseconds, so that the winner gets a run of calls out of
/// its own cache. Longer buys little throughput, and adds to the tail latency.
pub(crate) const FIRST_WAIT: u64 = 1;

/// Then it tries this often in a row, because even a lost CAS brings the cache line here.
pub(crate) const TRIES: u32 = 6;

/// After losing so many of those, it asks the winner to stand back. Otherwise a thread that takes
/// longer from its load to its CAS could lose every time.
pub(crate) const ASK_AFTER: u32 = 2;

/// Losing them all means that many cores are at it. They spoil each other's tries unless they come
/// less often.
pub(crate) fn next_wait(micros: u64) -> u64 {
    (4 * micros).min(256)
}
