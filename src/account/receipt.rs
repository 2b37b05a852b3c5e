//! What a charge did, so that it can be taken back.

use std::time::Duration;

use crate::packed::{Booking, Rules};
use crate::time::{Fixed, Scale, Ticks};

/// Only the account that wrote it can read it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    pub(crate) permits: u64,
    pub(crate) booked_at: Ticks,
    /// When the permits may be used, which is never before they were booked.
    pub(crate) due: Ticks,
    /// The ticket that it left.
    pub(crate) end: Ticks,
    /// How far that was from full, and how far empty was.
    pub(crate) used: Ticks,
    pub(crate) window: Ticks,
    /// The settings that the ticks here are counted in.
    pub(crate) mask: u64,
    pub(crate) scale: Scale,
    pub(crate) interval: Fixed,
}

impl Receipt {
    /// For a `booking` of `permits`, when a full limit would have had the ticket `fullest`.
    #[inline]
    pub(crate) fn new(rules: &Rules<'_>, permits: u64, booking: Booking, fullest: Ticks) -> Self {
        let (params, end) = (rules.params, booking.state.ticket);
        Self {
            permits,
            booked_at: rules.now,
            due: booking.due.max(rules.now),
            end,
            used: end.saturating_sub(fullest),
            window: params.window,
            mask: params.mask,
            scale: params.scale,
            interval: params.interval,
        }
    }

    /// For permits that were at hand, and came from no ticket.
    #[inline]
    pub(crate) fn at_hand(permits: u64) -> Self {
        let (scale, interval) = (Scale::NANOS, Fixed(0));
        Self { permits, booked_at: 0, due: 0, end: 0, used: 0, window: 0, mask: 0, scale, interval }
    }

    pub(crate) fn due_age(&self) -> Duration {
        self.scale.age(self.due)
    }

    /// How long after the booking the permits are due.
    #[inline]
    pub(crate) fn wait(&self) -> Duration {
        self.scale.wait(self.booked_at, self.due)
    }

    /// What is left of it once `unused` of its permits have been given back.
    pub(crate) fn without(self, unused: u64) -> Self {
        let worth = self.interval.repeated(unused).ceil();
        let (end, used) = (self.end.saturating_sub(worth), self.used.saturating_sub(worth));
        Self { permits: self.permits - unused, end, used, ..self }
    }
}

/// A list with an entry for each account that a call was charged to. A short one allocates nothing.
pub(crate) struct Receipts<T, const INLINE: usize> {
    first: [Option<T>; INLINE],
    more: Vec<T>,
}

impl<T, const INLINE: usize> Default for Receipts<T, INLINE> {
    #[inline]
    fn default() -> Self {
        Self { first: [const { None }; INLINE], more: Vec::new() }
    }
}

impl<T, const INLINE: usize> Receipts<T, INLINE> {
    #[inline(always)]
    pub(crate) fn of(entry: T) -> Self {
        let mut list = Self::default();
        list.first[0] = Some(entry);
        list
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, entry: T) {
        match self.first.iter_mut().find(|it| it.is_none()) {
            Some(free) => *free = Some(entry),
            None => self.more.push(entry),
        }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().map_while(Option::as_ref).chain(&self.more)
    }

    pub(crate) fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut T> {
        self.first.iter_mut().flatten().chain(&mut self.more)
    }
}
