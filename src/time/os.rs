//! The operating system's clocks.

use std::time::Duration;
#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
pub(crate) use std::time::{Instant, SystemTime};

// The standard library's clocks trap there.
#[cfg(all(target_family = "wasm", target_os = "unknown"))]
pub(crate) use web_time::{Instant, SystemTime};

/// The time since a fixed instant. Nobody can set it, and it goes on while the machine sleeps.
///
/// On these systems `Instant` stands still in a suspend, so a laptop would wake with its quota spent.
#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
#[inline]
fn os_steady_time() -> Duration {
    #[cfg(not(target_vendor = "apple"))]
    use rustix::time::ClockId::Boottime as Steady;
    #[cfg(target_vendor = "apple")]
    use rustix::time::ClockId::Monotonic as Steady;

    let time = rustix::time::clock_gettime(Steady);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time since a fixed instant. Nobody can set it.
#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
#[inline]
fn os_steady_time() -> Duration {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    START.elapsed()
}

#[inline]
pub(super) fn steady_time() -> Duration {
    let time = os_steady_time();
    #[cfg(all(test, not(nextfree_loom)))]
    let time = time + tests::SLEPT.get();
    time
}

/// The time since the Unix epoch.
pub(super) fn wall_time() -> Duration {
    let time = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    #[cfg(all(test, not(nextfree_loom)))]
    let time = time + tests::SLEPT.get() + tests::SET_FORWARD.get();
    time
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{Bucket, Clock, Limiter, Rate};

    const HOUR: Duration = Duration::from_secs(3_600);

    std::thread_local! {
        pub(super) static SLEPT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
        pub(super) static SET_FORWARD: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    }

    #[test]
    fn sleep_counts_and_setting_the_wall_clock_does_not() {
        for clock in [Clock::system(), Clock::monotonic()] {
            let limiter = Limiter::with_clock(Bucket::new(Rate::per_hour(5), 5), clock).unwrap();
            limiter.try_acquire(5).unwrap();
            for (mock, available) in [(&SET_FORWARD, 0), (&SLEPT, 5)] {
                mock.set(mock.get() + 10 * HOUR);
                // For longer than a thread goes by the CPU's counter alone.
                std::thread::sleep(Duration::from_millis(1));
                assert_eq!(limiter.available(), available);
            }
        }
    }
}
