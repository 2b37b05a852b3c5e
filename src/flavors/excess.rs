//! What a bucket had used above a smaller capacity that it was changed to.
//!
//! That is no debt. But if it were forgiven, each trip to the smaller capacity and back would earn a
//! burst. So it counts again after a raise, until the earlier policy would have earned it back: with
//! the part of its rate that the present one lacks, and with all of it while the bucket is full.

use crate::time::{Fixed, NEVER, Ticks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Excess {
    /// As of `since`.
    permits: Fixed,
    since: Ticks,
    /// The earlier policy's time per permit, in the present one's ticks.
    pub(super) interval: Fixed,
    /// How long the bucket has to be full to earn all of it, and what is left of that.
    idle_needed: Ticks,
    pub(super) idle_left: Ticks,
    /// When it is earned back even if the bucket is never full.
    gone_by: Ticks,
}

impl Excess {
    /// `present` is the time per permit of the policy that can't hold these `permits`.
    pub(super) fn new(
        permits: Fixed,
        since: Ticks,
        interval: Fixed,
        present: Fixed,
    ) -> Option<Self> {
        let slower = interval.max(present);
        let idle_needed = permits.times(slower).whole().min(NEVER);
        let busy = permits.times(interval).times(slower.over(slower.minus(interval))).ceil();
        let gone_by = if interval < present { since.saturating_add(busy) } else { Ticks::MAX };
        let excess =
            Self { permits, since, interval, idle_needed, idle_left: idle_needed, gone_by };
        (idle_needed > 0).then_some(excess)
    }

    /// Whether [`left`](Self::left) is surely zero, which is much quicker to tell.
    pub(super) fn is_gone(&self, now: Ticks, full_for: Ticks) -> bool {
        full_for >= self.idle_left || now >= self.gone_by
    }

    /// The permits that still count `now`, when the bucket has lately been `full_for` so long.
    pub(super) fn left(&self, now: Ticks, full_for: Ticks, present: Fixed) -> Fixed {
        if self.is_gone(now, full_for) {
            return Fixed(0);
        }
        let idle = Fixed::new(self.idle_needed - self.idle_left + full_for, 0);
        let passed = Fixed::new(now.saturating_sub(self.since), 0);
        let spare = passed.over(self.interval).minus(passed.over(present));
        self.permits.minus(spare).minus(idle.over(self.interval.max(present)))
    }
}
