//! The OS clock at the speed of the CPU's counter.
//!
//! A counter can restart after a suspend, jump after a migration, or differ between cores. So it
//! never says what time it is, only how long ago this thread last read the OS clock, and only for
//! 100 µs. Any reading outside that span sends the thread back to the OS.

use std::cell::Cell;
use std::sync::LazyLock;
use std::thread::LocalKey;
use std::time::Duration;

use super::fixed::{Fixed, nanos};
use super::os::{steady_time, wall_time};

/// How long a thread goes by the counter alone. No fault of the counter moves the time by more.
const TRUSTED_FOR: Duration = Duration::from_micros(100);
/// If reading the OS clock took longer, the thread was interrupted, and the two clocks' readings
/// don't belong together.
const SLOWEST_READ: Duration = Duration::from_micros(1);

/// Where this thread last matched the counter to the OS clock.
#[derive(Clone, Copy)]
struct Anchor {
    raw: u64,
    /// For how many counts after `raw` it holds.
    span: u64,
    /// What turns a raw reading into the OS's time, in counts.
    offset: u64,
}

impl Anchor {
    const NONE: Self = Self { raw: 0, span: 0, offset: 0 };

    #[inline(always)]
    fn time(self, raw: u64) -> Option<u64> {
        (raw.wrapping_sub(self.raw) < self.span).then_some(raw.wrapping_add(self.offset))
    }

    /// The anchor for the OS's time `os`, which was read between two raw readings.
    fn new(before: u64, os: u64, after: u64, frequency: Frequency) -> Self {
        if after.wrapping_sub(before) > frequency.counts(SLOWEST_READ) {
            return Self::NONE;
        }
        // By the later reading, so that the thread's time is never ahead of the OS's.
        Self { raw: after, span: frequency.counts(TRUSTED_FOR), offset: os.wrapping_sub(after) }
    }
}

// Not loom's: the models run on manual clocks.
std::thread_local! {
    static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor::NONE) };
    static WALL_ANCHOR: Cell<Anchor> = const { Cell::new(Anchor::NONE) };
}

/// Counts per nanosecond.
#[derive(Clone, Copy, Debug)]
struct Frequency(Fixed);

impl Frequency {
    fn counts(self, span: Duration) -> u64 {
        self.0.repeated(nanos(span)).whole()
    }
}

#[derive(Debug)]
pub(super) struct Counter {
    source: quanta::Clock,
    frequency: Frequency,
    pub(super) nanos_per_count: Fixed,
}

impl Counter {
    /// The process's counter, unless the kernel has found it unsteady.
    ///
    /// quanta checks that the CPU calls its counter invariant, and reads the OS clock otherwise.
    pub(super) fn if_steady() -> Option<&'static Self> {
        static COUNTER: LazyLock<Option<Counter>> =
            LazyLock::new(|| kernel_allows_counter().then(Counter::calibrated));
        COUNTER.as_ref()
    }

    fn calibrated() -> Self {
        const SAMPLE: u64 = 1 << 48;
        let source = quanta::Clock::new();
        let nanos = Fixed::new(source.delta_as_nanos(0, SAMPLE), 0);
        let frequency = Frequency(Fixed::new(SAMPLE, 0).over(nanos));
        Self { source, frequency, nanos_per_count: Fixed::ONE.over(frequency.0) }
    }

    /// The time, in counts.
    #[inline(always)]
    pub(super) fn read(&self) -> u64 {
        let raw = self.source.raw();
        ANCHOR.get().time(raw).unwrap_or_else(|| self.read_and_anchor(&ANCHOR, Self::read_os))
    }

    /// The time since the Unix epoch, in counts.
    #[inline(always)]
    pub(super) fn read_wall(&self) -> u64 {
        let (raw, os) = (self.source.raw(), |it: &Self| it.counts(wall_time()));
        WALL_ANCHOR.get().time(raw).unwrap_or_else(|| self.read_and_anchor(&WALL_ANCHOR, os))
    }

    /// The time by the OS clock itself, in counts.
    pub(super) fn read_os(&self) -> u64 {
        self.counts(steady_time())
    }

    pub(super) fn counts(&self, span: Duration) -> u64 {
        self.frequency.counts(span)
    }

    #[cold]
    #[inline(never)]
    fn read_and_anchor(
        &self,
        anchor: &'static LocalKey<Cell<Anchor>>,
        os: fn(&Self) -> u64,
    ) -> u64 {
        let (before, os, after) = (self.source.raw(), os(self), self.source.raw());
        anchor.set(Anchor::new(before, os, after, self.frequency));
        os
    }
}

/// Linux drops the counter from its list once it has seen it drift or differ between cores.
fn kernel_allows_counter() -> bool {
    const LIST: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return false;
    }
    std::fs::read_to_string(LIST).map_or(true, |list| lists_counter(&list))
}

fn lists_counter(clocksources: &str) -> bool {
    clocksources.split_whitespace().any(|name| matches!(name, "tsc" | "arch_sys_counter"))
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests;
