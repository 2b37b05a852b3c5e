//! The arithmetic of a sliding window: a log of when the permits that were taken come back.
//!
//! The period is cut into 64 cells. Permits that fall due in one cell share an entry, and all come
//! back with the last of them. So the log is short whatever the limit, and never errs early.
//!
//! Bookings for the future count from the moment they are made. Then the permit that was booked
//! last in any span has seen all the others in it, which is why no span can hold too many.

use std::time::Duration;

use crate::packed::{Params, Rules};
use crate::policy::Window;
use crate::time::{NEVER, Stopwatch, Ticks, Unit, saturating_end};

const CELLS: u64 = 64;
/// A period touches one cell more than it has, and there is a spare for a booking.
pub(crate) const MOST_ENTRIES: usize = CELLS as usize + 2;

/// The settings of a sliding window. Its period is their `window`.
pub(crate) fn params(policy: Window, stopwatch: &Stopwatch) -> Params {
    let mut params = Params::new(policy.rate(), Unit::SMALLEST, stopwatch);
    params.capacity = policy.rate().permits().unwrap_or(1);
    params.window = Unit::SMALLEST.span(policy.rate().period()).whole();
    params
}

/// Permits that come back together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub(crate) returns_at: Ticks,
    pub(crate) permits: u64,
}

impl Entry {
    /// Takes up to `permits` off an entry that isn't spread.
    pub(crate) fn refund(self, permits: u64) -> Refund {
        let permits = permits.min(self.permits);
        Refund { permits, left: Self { permits: self.permits - permits, ..self }, is_spread: false }
    }
}

/// What a refund does to one entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refund {
    /// How many it gives back.
    pub(crate) permits: u64,
    pub(crate) left: Entry,
    /// Whether what is left has windows before its last.
    pub(crate) is_spread: bool,
}

/// A booking to add to the log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogBooking {
    pub(crate) entry: Entry,
    pub(crate) due: Ticks,
    /// It is above the limit, and has all the windows before its last to itself.
    pub(crate) is_spread: bool,
}

/// A log and its settings, at one instant.
#[derive(Debug)]
pub(crate) struct LogView<'a> {
    pub(crate) rules: Rules<'a>,
    /// Those that haven't come back, the soonest first.
    entries: &'a [Entry],
    /// Nothing falls due before this, as entries up to it may be missing.
    floor: Ticks,
}

impl<'a> LogView<'a> {
    /// Sorts `entries`, all of which have yet to come back.
    pub(crate) fn new(rules: Rules<'a>, entries: &'a mut [Entry], floor: Ticks) -> Self {
        // A ring is usually in order from some slot on, and a sorted list is quick to sort.
        let closed = entries.len().saturating_sub(1);
        let descent = entries[..closed].windows(2).position(|pair| pair[0] > pair[1]);
        entries[..closed].rotate_left(descent.map_or(0, |at| at + 1));
        entries.sort_unstable();
        Self { rules, entries, floor }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        self.entries
    }

    pub(crate) fn floor(&self) -> Ticks {
        self.floor
    }

    /// The entry that has the permits which fell due at the age `due`, or one that comes back sooner.
    pub(crate) fn entry_of(&self, due: Duration) -> Option<Entry> {
        // The age was rounded up.
        let returns_at =
            self.rules.params.scale.instant(due) + self.rules.params.window - (NANOSECOND - 1);
        let is_out = |it: &&Entry| it.returns_at >= returns_at && returns_at > self.rules.now;
        let first = self.entries.iter().find(is_out)?;
        // Several may come back at once, and the last of those has the most.
        self.entries.iter().rfind(|it| it.returns_at == first.returns_at).copied()
    }

    /// The booking of `permits` that count from now, whether or not they fit.
    pub(crate) fn charge_now(&self, permits: u64) -> LogBooking {
        let returns_at = saturating_end(self.rules.now, self.rules.params.window);
        // Not as a try, as it may be paused or have a floor.
        LogBooking {
            entry: Entry { returns_at, permits },
            due: self.floor.max(self.rules.now),
            is_spread: false,
        }
    }

    /// Takes up to `permits` off a spread `entry`: off its last window, and then off those before.
    ///
    /// Its first window began as another entry came back, or the `dropped` one, or else in the past.
    pub(crate) fn refund_spread(&self, entry: Entry, permits: u64, dropped: Ticks) -> Refund {
        let Some(beyond_last) = permits.checked_sub(entry.permits) else {
            return Refund { is_spread: true, ..entry.refund(permits) };
        };
        let (limit, period) = (self.rules.params.capacity, self.rules.params.window);
        let last_start = entry.returns_at.saturating_sub(period);
        let returns = self.entries.iter().map(|it| it.returns_at).chain([dropped]);
        let windows = returns
            .filter(|&it| it < last_start && (last_start - it).is_multiple_of(period))
            .map(|it| (last_start - it) / period)
            .fold(last_start.saturating_sub(self.rules.now).div_ceil(period), u64::min);
        if beyond_last / limit >= windows {
            return Refund { permits: entry.permits + windows * limit, ..entry.refund(permits) };
        }
        let returns_at = last_start - beyond_last / limit * period;
        let left = Entry { returns_at, permits: limit - beyond_last % limit };
        Refund { permits, left, is_spread: windows - beyond_last / limit > 1 }
    }

    /// How many permits to charge now, so that at most `most` are left.
    pub(crate) fn excess_over(&self, most: u64) -> u64 {
        match self.floor < saturating_end(self.rules.now, self.rules.params.window) {
            true => self.balance().max(0).unsigned_abs().saturating_sub(most),
            // They would be back before anything can fall due.
            false => 0,
        }
    }

    /// The permits that have yet to fall due.
    fn booked(&self) -> u64 {
        let horizon = saturating_end(self.rules.now, self.rules.params.window + NANOSECOND);
        self.entries.iter().filter(|it| it.returns_at > horizon).map(|it| it.permits).sum()
    }

    pub(crate) fn used(&self) -> u64 {
        self.entries.iter().map(|entry| entry.permits).sum()
    }

    /// The booking of `permits`, at least one, for no sooner than `earliest`.
    pub(crate) fn book(&self, permits: u64, earliest: Ticks) -> LogBooking {
        let (limit, period) = (self.rules.params.capacity, self.rules.params.window);
        let whole_windows = (permits - 1) / limit;
        let spread = whole_windows.saturating_mul(period).min(NEVER);
        let due = saturating_end(self.room_at(permits.min(limit)).max(earliest), spread);
        let returns_at = saturating_end(due, period);
        let entry = Entry { returns_at, permits: permits - whole_windows * limit };
        LogBooking { entry, due, is_spread: whole_windows > 0 }
    }

    /// When enough have come back for `permits`, at most the limit, to fit.
    fn room_at(&self, permits: u64) -> Ticks {
        let mut excess = (self.used() + permits).saturating_sub(self.rules.params.capacity);
        let needed = self.entries.iter().take_while(|entry| {
            let is_needed = excess > 0;
            excess = excess.saturating_sub(entry.permits);
            is_needed
        });
        needed.last().map_or(0, |entry| entry.returns_at).max(self.floor).max(self.rules.now)
    }

    /// The soonest that `permits` can fall due after others have taken `ahead`.
    pub(crate) fn due_behind(&self, ahead: u64, permits: u64) -> Ticks {
        let (limit, total) = (self.rules.params.capacity, ahead.saturating_add(permits));
        if permits > limit {
            return self.book(total, self.opens_at()).due;
        }
        let whole_windows = (total - 1) / limit;
        let first = self.book(total - whole_windows * limit, self.opens_at()).due;
        saturating_end(first, whole_windows.saturating_mul(self.rules.params.window).min(NEVER))
    }

    /// What is left of the limit. Only bookings for the future are a debt, and not a lowered limit.
    pub(crate) fn balance(&self) -> i64 {
        (self.rules.params.capacity as i64 - self.used() as i64).max(-(self.booked() as i64))
    }

    /// How many can be charged now, whether or not it is paused.
    pub(crate) fn room(&self) -> i64 {
        self.balance().min(if self.floor > self.rules.now { 0 } else { i64::MAX })
    }

    /// The same when a pause ends, or now.
    pub(crate) fn room_when_open(&self) -> i64 {
        let rules = self.rules.at_gate();
        let returned = self.entries.partition_point(|it| it.returns_at <= rules.now);
        LogView { rules, entries: &self.entries[returned..], floor: self.floor }.room()
    }

    /// When a pause ends, or now.
    pub(crate) fn opens_at(&self) -> Ticks {
        self.rules.at_gate().now
    }

    /// In how long each entry's permits come back.
    pub(crate) fn returns(&self) -> impl Iterator<Item = (u64, u64)> {
        let nanos = |entry: &Entry| (entry.returns_at - self.rules.now).div_ceil(NANOSECOND);
        self.entries.iter().map(move |entry| (nanos(entry), entry.permits))
    }
}

/// A sliding window always has ticks of this size, so that its log outlasts changes of the limit.
pub(crate) const NANOSECOND: Ticks = 8;

impl Rules<'_> {
    /// The last instant of the cell that `instant` is in. A small limit has room to log each permit.
    pub(crate) fn cell_end(&self, instant: Ticks) -> Ticks {
        let nanos =
            if self.params.capacity > CELLS { self.params.window / CELLS / NANOSECOND } else { 1 };
        let cell = nanos * NANOSECOND;
        instant.next_multiple_of(cell).min(NEVER)
    }

    /// A 50-bit hash of `parts` and of the settings that a refusal depends on.
    #[inline(always)]
    pub(crate) fn fingerprint(&self, [a, b, c, d]: [u64; 4]) -> u64 {
        let mix = |hash: u64, part: u64| {
            (hash.rotate_left(29) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        // In two halves, which the processor works on at once.
        let settings = mix(mix(mix(2, self.params.capacity), self.params.gate), a);
        mix(mix(mix(mix(1, b), c), d), settings) >> 14
    }
}
