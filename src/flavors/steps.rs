//! The instants at which a stepped bucket or a fixed window is refilled.

use std::time::Duration;

use crate::packed::Params;
use crate::time::{BIRTH, Fixed, Ticks};

#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub(super) length: Ticks,
    /// 2^64 over `length`, as multiplying is several times as fast as dividing.
    reciprocal: u64,
    /// Where they count from: the birth, unless a snapshot has said otherwise.
    pub(super) first: Ticks,
}

impl Steps {
    pub(super) const WORDS: usize = 3;

    /// `params` with steps of `length`, which fall `shift` earlier than from the birth if there is
    /// time enough before that.
    pub(super) fn added_to(mut params: Params, length: Ticks, shift: Duration) -> Params {
        // Rounded up, as a step that is a part of a tick late would be a whole nanosecond late.
        let shift = params.scale.ticks(shift) + u64::from(!shift.is_zero());
        let first = BIRTH.checked_sub(shift).filter(|&it| it >= params.window);
        let words = [length, u64::MAX / length, first.unwrap_or(BIRTH)];
        params.own[..Self::WORDS].copy_from_slice(&words);
        params
    }

    #[inline(always)]
    pub(super) fn of(params: &Params) -> Self {
        let [length, reciprocal, first, ..] = params.own;
        Self { length, reciprocal, first }
    }

    #[inline(always)]
    pub(super) fn at_or_before(self, instant: Ticks) -> Ticks {
        instant - self.past_last(instant - self.first)
    }

    /// How many have come by `instant`.
    pub(super) fn count(self, instant: Ticks) -> u64 {
        (instant - self.first) / self.length
    }

    #[inline(always)]
    fn past_last(self, span: Ticks) -> Ticks {
        // At most one step short.
        let steps = Fixed::new(0, self.reciprocal).repeated(span).whole();
        let rest = span - steps * self.length;
        rest.checked_sub(self.length).unwrap_or(rest)
    }

    /// `span`, rounded up to whole steps.
    #[inline(always)]
    pub(super) fn round_up(self, span: Ticks) -> Ticks {
        match span.checked_sub(1) {
            None => 0,
            Some(less) if less < self.length => self.length,
            Some(less) => (less - self.past_last(less)).saturating_add(self.length),
        }
    }
}
