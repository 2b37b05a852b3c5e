//! Trying again after a lost CAS.

use super::backoff::{ASK_AFTER, TRIES, next_wait};
use crate::sync::{Hint, Ordering::Relaxed, StaticU64};
use crate::time::Instant;

/// Whether a call is new, or has just lost a race on the hot path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    Fresh,
    AfterLostRace,
}

/// Makes the threads that race for a word take turns. The words of a table share one.
///
/// It has the address of a word for which a thread keeps losing, and the length of that thread's
/// last wait; or else zero. Others stand back only until they have waited as long, so a thread that
/// stalls there holds up nobody for longer.
#[derive(Debug)]
pub(crate) struct Turns(Hint);

impl Turns {
    /// More than any wait.
    const WAITS: usize = 512;

    pub(crate) const fn new() -> Self {
        Self(Hint::new(0))
    }

    #[inline(always)]
    pub(crate) fn is_any_asked_for(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Repeats `attempt` on the word at `address` until it has an answer. It returns `None` when its
    /// CAS fails, and must have no side effects then.
    #[inline(always)]
    pub(crate) fn until_won<T>(
        &self,
        address: usize,
        start: Start,
        attempt: impl Fn() -> Option<T> + Copy,
    ) -> T {
        if start == Start::Fresh
            && self.asked_after(address) == 0
            && let Some(answer) = attempt()
        {
            return answer;
        }
        self.retry(address, next_wait, attempt)
    }

    #[cold]
    #[inline(never)]
    fn retry<T>(
        &self,
        address: usize,
        next_wait: fn(usize) -> usize,
        attempt: impl Fn() -> Option<T>,
    ) -> T {
        let mut wait = 0;
        loop {
            wait = next_wait(wait);
            spin(wait as u64 * pauses_per_micro());
            if self.asked_after(address) > wait {
                continue;
            }
            for lost in 0..TRIES {
                if lost >= ASK_AFTER && self.asked_after(address) < wait {
                    self.0.store(address.wrapping_mul(Self::WAITS) + wait, Relaxed);
                }
                if let Some(answer) = attempt() {
                    if (1..=wait).contains(&self.asked_after(address)) {
                        self.0.store(0, Relaxed);
                    }
                    return answer;
                }
            }
        }
    }

    /// The last wait of the thread that is asking for a turn at `address`, or zero.
    #[inline(always)]
    fn asked_after(&self, address: usize) -> usize {
        let wait = self.0.load(Relaxed).wrapping_sub(address.wrapping_mul(Self::WAITS));
        if wait < Self::WAITS { wait } else { 0 }
    }
}

/// [`Turns::until_won`] for a caller that others won't stand back for, so its wait doesn't grow.
#[cfg(feature = "keyed")]
#[inline(always)]
pub(super) fn until_won<T>(attempt: impl Fn() -> Option<T> + Copy) -> T {
    attempt().unwrap_or_else(|| Turns::new().retry(0, |_| next_wait(0), attempt))
}

fn spin(pauses: u64) {
    (0..pauses).for_each(|_| std::hint::spin_loop());
}

/// How many pause instructions make a microsecond. Their length differs tenfold between processors.
///
/// Threads that find it unknown each measure it, rather than wait for one another.
fn pauses_per_micro() -> u64 {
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
        PAUSES.store((1_000 * u128::from(SAMPLE) / took).clamp(4, 4_096) as u64, Relaxed);
    }
    PAUSES.load(Relaxed)
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// What is asked for at the address 8 in each attempt of a call that wins the `last`.
    fn seen(turns: &Turns, address: usize, last: usize) -> Vec<usize> {
        let seen = RefCell::new(Vec::new());
        turns.until_won(address, Start::Fresh, || {
            seen.borrow_mut().push(turns.asked_after(8));
            (seen.borrow().len() == last).then_some(())
        });
        seen.into_inner()
    }

    #[test]
    fn a_thread_that_keeps_losing_asks_for_a_turn_until_it_has_won() {
        let turns = Turns::new();
        assert_eq!(seen(&turns, 8, 13), [0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 4, 4]);
        assert!(!turns.is_any_asked_for());
    }

    #[test]
    fn the_request_of_a_thread_that_has_stalled_holds_up_one_call_on_its_own_word() {
        let turns = Turns(Hint::new(8 * Turns::WAITS + 256));
        assert_eq!((seen(&turns, 16, 2), turns.is_any_asked_for()), (vec![256, 256], true));
        // Only a call that has waited as long takes it down.
        assert_eq!((seen(&turns, 8, 1), turns.is_any_asked_for()), (vec![256], false));
    }
}
