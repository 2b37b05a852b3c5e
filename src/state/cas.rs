//! The CAS loop.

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
    /// About 400 ns. Each further pause buys less throughput, and adds to the tail latency.
    const PAUSES: u32 = 20;
    /// Fewer leave a slow thread less of the grants, most of all under `WarmingUp`.
    const TRIES: u32 = 4;
    loop {
        (0..PAUSES).for_each(|_| std::hint::spin_loop());
        if let Some(answer) = (0..TRIES).find_map(|_| attempt()) {
            return answer;
        }
    }
}
