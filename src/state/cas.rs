//! The CAS loop.

use std::time::Duration;

use crate::sync::{Ordering::Relaxed, StaticU64};
use crate::time::Instant;

/// How long the loser of a race stands back. Longer buys less and less throughput, and adds to the
/// tail latency.
const BACKOFF: Duration = Duration::from_micros(1);

/// Whether a call is new, or has just lost a race on the hot path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    Fresh,
    AfterLostRace,
}

/// Repeats `attempt` until it has an answer. It returns `None` when its CAS fails, and must have no
/// side effects then.
#[inline(always)]
pub(crate) fn until_won<T>(start: Start, attempt: impl Fn() -> Option<T> + Copy) -> T {
    if start == Start::Fresh
        && let Some(answer) = attempt()
    {
        return answer;
    }
    retry(attempt)
}

/// Stands back, so that the winner gets a run of calls out of its own cache. Then it tries a few
/// times in a row, because even a lost CAS brings the cache line here. So busy threads take turns,
/// where a backoff that grows with each loss would starve the loser.
#[cold]
#[inline(never)]
fn retry<T>(attempt: impl Fn() -> Option<T>) -> T {
    /// Fewer leave a slow thread less of the grants, most of all under `WarmingUp`.
    const TRIES: u32 = 4;
    loop {
        spin(pauses());
        if let Some(answer) = (0..TRIES).find_map(|_| attempt()) {
            return answer;
        }
    }
}

fn spin(pauses: u64) {
    (0..pauses).for_each(|_| std::hint::spin_loop());
}

/// How many pause instructions make a [`BACKOFF`]. Their length differs tenfold between processors.
///
/// Threads that find it unknown each measure it, rather than wait for one another.
fn pauses() -> u64 {
    const SAMPLE: u64 = 256;
    static PAUSES: StaticU64 = StaticU64::new(if cfg!(nextfree_loom) { 1 } else { 0 });
    if PAUSES.load(Relaxed) == 0 {
        let sample = |_| {
            let start = Instant::now();
            spin(SAMPLE);
            start.elapsed()
        };
        // The fastest was interrupted least.
        let took = (0..3).map(sample).min().unwrap_or_default().as_nanos().max(1);
        PAUSES.store(
            (BACKOFF.as_nanos() * u128::from(SAMPLE) / took).clamp(4, 4_096) as u64,
            Relaxed,
        );
    }
    PAUSES.load(Relaxed)
}
