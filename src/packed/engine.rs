//! One step on a word: load it, read the clock, decide, and swap the result in.
//!
//! The clock is read after the word. The other way round, a thread that was preempted in between
//! would judge a new ticket by an old time, and be refused wrongly.

use std::time::Duration;

use super::cas::{Start, Turns};
use super::live::{Live, Sequence, Version, Wanted};
use super::params::Params;
use super::rules::Rules;
use super::word::{Masked, State, Word};
use crate::time::{Reading, Scale, SharedReading, Stopwatch, Ticks};

/// How old a reading of the CPU's counter can be: from one microsecond to two.
pub(crate) const STALEST_READING: Ticks = 1 << 13;

/// What a request would do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Booking {
    pub(crate) state: State,
    /// When the caller may go ahead.
    pub(crate) due: Ticks,
}

/// What a policy has to say for a try to be decided. These are pure, and know nothing of pauses.
pub(crate) trait Arithmetic {
    fn book(&self, rules: &Rules<'_>, state: State, permits: u64) -> Booking;

    /// The `due` of [`book`](Self::book).
    #[inline(always)]
    fn due(&self, rules: &Rules<'_>, state: State, permits: u64) -> Ticks {
        self.book(rules, state, permits).due
    }

    /// Whether [`due`](Self::due) is now, which can be quicker to tell than when it is.
    #[inline(always)]
    fn is_due(&self, rules: &Rules<'_>, state: State, permits: u64) -> bool {
        self.due(rules, state, permits) <= rules.now
    }

    /// The `state` of [`book`](Self::book), for permits that are due now.
    #[inline(always)]
    fn after_taking(&self, rules: &Rules<'_>, state: State, permits: u64) -> State {
        self.book(rules, state, permits).state
    }

    /// Whether a full limiter would ever grant `permits` to a caller who waits at most `max_wait`.
    fn could_grant(&self, params: &Params, permits: u64, max_wait: Duration) -> bool;

    /// The instant up to which permits have been earned.
    #[inline(always)]
    fn refilled(&self, rules: &Rules<'_>) -> Ticks {
        rules.now
    }

    /// The ticket of a limit that has just become full.
    #[inline(always)]
    fn fullest(&self, rules: &Rules<'_>) -> Ticks {
        self.refilled(rules) - rules.params.window
    }

    /// How long it had been full, if the step from `old` to `new` forgets that.
    #[inline(always)]
    fn forgotten(&self, rules: &Rules<'_>, old: State, new: State) -> Ticks {
        if new.ticket > old.ticket { self.fullest(rules).saturating_sub(old.ticket) } else { 0 }
    }

    /// Whether a reading that is [`STALEST_READING`] old could refuse a caller who has plenty.
    #[inline(always)]
    fn needs_ordered_clock(&self, rules: &Rules<'_>) -> bool {
        rules.params.window.max(rules.params.cost(1)) < STALEST_READING
    }

    /// Whether its state needs a word of 128 bits.
    #[inline(always)]
    fn is_wide(&self) -> bool {
        false
    }

    /// How many of [`Params::own`] it needs for [`due`](Self::due), and for all the rest.
    #[inline(always)]
    fn own_words(&self) -> (usize, usize) {
        (0, 0)
    }

    #[inline(always)]
    fn read_clock(&self, stopwatch: &Stopwatch, shared: &mut SharedReading) -> Reading {
        stopwatch.read_once(shared)
    }
}

/// Marks a try's instant as ticks. A word's hot path gives the clock's reading, which it has at hand.
pub(crate) const IN_TICKS: u64 = 1 << 63;

/// The outcome of [`Engine::try_once`].
pub(crate) enum Attempt {
    Granted(Reading),
    /// The parts of a `Denied`. A whole one would be copied in wider pieces than it was written
    /// in, which stalls the processor.
    Refused {
        now: Ticks,
        due: Ticks,
        scale: Scale,
    },
    LostRace,
    /// It is paused or changing, the word is sealed, or the clock has to be read more carefully.
    Unsure,
}

/// The clock and the settings: all of a limiter but its state. Many words can share one engine.
#[repr(C)]
pub(crate) struct Engine {
    pub(crate) turns: Turns,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) live: Live,
}

impl Engine {
    pub(crate) fn new(params: Params, stopwatch: Stopwatch) -> Self {
        Self { turns: Turns::new(), stopwatch, live: Live::new(params) }
    }

    /// Applies `decide` to `word` as one atomic step. `None` if the word is sealed.
    ///
    /// `decide` is pure, as it runs again after each lost race.
    #[inline(always)]
    pub(crate) fn update<W: Word, T>(
        &self,
        arithmetic: &(impl Arithmetic + ?Sized),
        word: &W,
        decide: impl Fn(&Rules<'_>, State) -> (State, T) + Copy,
    ) -> Option<T> {
        let wanted = Wanted { all_common: true, own: arithmetic.own_words().1 };
        self.turns.until_won(
            word.address(),
            Start::Fresh,
            #[inline(always)]
            move || {
                let (begun, stored) = (self.live.begin(), word.load());
                if stored.is_sealed() {
                    return Some(None);
                }
                let reading = self.stopwatch.read();
                let params = &self.params(word, (begun, stored), wanted)?;
                let (old, mut rules) =
                    (stored.under(params.mask)?, Rules::at_reading(params, reading));
                if arithmetic.needs_ordered_clock(&rules) && old.ticket > arithmetic.fullest(&rules)
                    || rules.is_paused() && params.gate - rules.now < STALEST_READING
                {
                    rules = Rules::at_reading(params, self.stopwatch.read_in_order(reading));
                }
                let (new, answer) = decide(&rules, old);
                let is_done = new == old || commit(arithmetic, word, &rules, (stored, old), new);
                is_done.then_some(Some(answer))
            },
        )
    }

    /// The hot path: one round of [`update`](Self::update) for a try, cut down to what is small
    /// enough to inline. Without `TAKE` it only says what a try would get.
    #[inline(always)]
    pub(crate) fn try_once<const TAKE: bool, W: Word>(
        &self,
        arithmetic: &impl Arithmetic,
        word: &W,
        permits: u64,
        shared: &mut SharedReading,
    ) -> Attempt {
        let (begun, stored) = (self.live.begin(), word.load());
        // Time only adds permits, so an earlier reading can grant, but it can't refuse.
        let may_refuse = !shared.is_taken();
        let reading = arithmetic.read_clock(&self.stopwatch, shared);
        let (to_decide, to_book) = arithmetic.own_words();
        let params = match permits {
            1 => self.params(word, (begun, stored), Wanted { all_common: false, own: to_decide }),
            _ => self.params(word, (begun, stored), Wanted { all_common: true, own: to_decide }),
        };
        let Some(params) = &params else { return Attempt::Unsure };
        let Some(old) =
            stored.under(params.mask).filter(|_| reading <= self.stopwatch.safe_reading)
        else {
            return Attempt::Unsure;
        };
        let rules = Rules { params, now: params.instant_in_range(reading) };
        if rules.is_paused() {
            Attempt::Unsure
        } else if arithmetic.is_due(&rules, old, permits) {
            if !TAKE || params.is_unlimited() {
                return Attempt::Granted(reading);
            }
            let params = match to_book > to_decide {
                true => {
                    self.params(word, (begun, stored), Wanted { all_common: true, own: to_book })
                }
                false => Some(*params),
            };
            let Some(params) = &params else { return Attempt::Unsure };
            let new = arithmetic.after_taking(&Rules { params, ..rules }, old, permits);
            match commit(arithmetic, word, &rules, (stored, old), new) {
                true => Attempt::Granted(reading),
                false => Attempt::LostRace,
            }
        } else if !may_refuse || arithmetic.needs_ordered_clock(&rules) {
            Attempt::Unsure
        } else if permits == 1 || arithmetic.could_grant(params, permits, Duration::ZERO) {
            let due = arithmetic.due(&rules, old, permits);
            Attempt::Refused { now: rules.now, due, scale: params.scale }
        } else {
            Attempt::Refused { now: 0, due: 0, scale: Scale::NANOS }
        }
    }

    /// The settings that `stored` is counted in, unless they have changed since `begun`.
    #[inline(always)]
    fn params<W: Word>(
        &self,
        word: &W,
        (begun, stored): (Sequence, Masked),
        wanted: Wanted,
    ) -> Option<Params> {
        let version = if word.has_own_mask() { Version::Latest } else { Version::Of(stored) };
        Some(word.adapt(self.live.finish(begun, version, wanted)?))
    }
}

#[inline(always)]
fn commit(
    arithmetic: &(impl Arithmetic + ?Sized),
    word: &impl Word,
    rules: &Rules<'_>,
    (stored, old): (Masked, State),
    new: State,
) -> bool {
    // Inlined, or every call would write its settings to the stack for the sake of this.
    word.commit(
        stored,
        new,
        rules.params.mask,
        #[inline(always)]
        || arithmetic.forgotten(rules, old, new),
    )
}
