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
pub(super) fn steady_time() -> Duration {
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
pub(super) fn steady_time() -> Duration {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    START.elapsed()
}

/// The time since the Unix epoch.
pub(super) fn wall_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
