//! The CAS loop.

use super::backoff::{ASK_AFTER, FIRST_WAIT, TRIES, next_wait};
use crate::sync::{HintFlag, Ordering::Relaxed, StaticU64};
use crate::time::Instant;

/// Whether a call is new, or has just lost a race on the hot path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    Fresh,
    AfterLostRace,
}

/// Makes the threads that race for a word take turns.
#[derive(Debug, Default)]
pub(crate) struct Turns {
    /// A thread keeps losing. The next caller stands back once, so nobody waits for that thread.
    is_asked_for: HintFlag,
}

impl Turns {
    /// Whether a new call should act as if it had lost a race.
    #[inline(always)]
    pub(crate) fn is_asked_for(&self) -> bool {
        self.is_asked_for.load(Relaxed)
    }

    /// Repeats `attempt` until it has an answer. It returns `None` when its CAS fails, and must have
    /// no side effects then.
    #[inline(always)]
    pub(crate) fn until_won<T>(&self, start: Start, attempt: impl Fn() -> Option<T> + Copy) -> T {
        if start == Start::Fresh
            && !self.is_asked_for()
            && let Some(answer) = attempt()
        {
            return answer;
        }
        self.retry(attempt)
    }

    #[cold]
    #[inline(never)]
    fn retry<T>(&self, attempt: impl Fn() -> Option<T>) -> T {
        let mut wait = FIRST_WAIT;
        self.set_asked_for(false);
        loop {
            spin(wait * pauses_per_micro());
            for lost in 0..TRIES {
                if lost >= ASK_AFTER {
                    self.set_asked_for(true);
                }
                if let Some(answer) = attempt() {
                    self.set_asked_for(false);
                    return answer;
                }
            }
            wait = next_wait(wait);
        }
    }

    /// Writes only a change, as every caller reads it.
    #[inline]
    fn set_asked_for(&self, to: bool) {
        if self.is_asked_for() != to {
            self.is_asked_for.store(to, Relaxed);
        }
    }
}

/// [`Turns::until_won`], for a word that threads don't race for over and over.
#[inline(always)]
pub(crate) fn until_won<T>(attempt: impl Fn() -> Option<T> + Copy) -> T {
    Turns::default().until_won(Start::Fresh, attempt)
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
    use std::cell::{Cell, RefCell};

    use super::*;

    #[test]
    fn a_thread_that_keeps_losing_asks_for_a_turn_until_it_has_won() {
        let (turns, seen) = (Turns::default(), RefCell::new(Vec::new()));
        turns.until_won(Start::Fresh, || {
            seen.borrow_mut().push(turns.is_asked_for());
            (seen.borrow().len() == 5).then_some(())
        });
        assert_eq!(seen.into_inner(), [false, false, false, true, true]);
        assert!(!turns.is_asked_for());
    }

    #[test]
    fn the_request_of_a_thread_that_has_stalled_holds_up_one_call() {
        let (turns, attempts) = (Turns::default(), Cell::new(0));
        turns.set_asked_for(true);
        turns.until_won(Start::Fresh, || {
            assert!(!turns.is_asked_for(), "it tried before it stood back");
            Some(attempts.replace(attempts.get() + 1))
        });
        assert_eq!(attempts.get(), 1);
    }
}
