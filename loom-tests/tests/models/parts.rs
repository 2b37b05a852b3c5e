//! Private files of the library that can be built by themselves.

#[path = "../../../src/queue/catch_up.rs"]
#[expect(dead_code, reason = "only its atomics are modelled")]
mod catch_up;
#[path = "../../../src/redis/lease/permits.rs"]
mod permits;

pub mod sync {
    pub use loom::sync::atomic::Ordering;

    #[derive(Default)]
    pub struct AtomicU64(loom::sync::atomic::AtomicU64);

    impl AtomicU64 {
        /// A swap, as loom would let a CAS that came before a plain store outlast it.
        pub fn store(&self, value: u64, order: Ordering) {
            self.0.swap(value, order);
        }
    }

    impl std::ops::Deref for AtomicU64 {
        type Target = loom::sync::atomic::AtomicU64;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}

pub mod time {
    use std::time::Duration;

    /// One that stands still.
    pub struct Stopwatch(pub Duration);

    impl Stopwatch {
        pub fn age(&self) -> Duration {
            self.0
        }
    }

    pub fn nanos(span: Duration) -> u64 {
        span.as_nanos() as u64
    }
}

use std::sync::Arc;
use std::time::Duration;

use self::catch_up::CatchUp;
use self::permits::Held;
use crate::harness::{Op, Scenario, pairs, report};
use crate::limiter::{done, firm};

/// Three permits are leased under the settings with the tag 1.
#[test]
fn a_leased_permit_is_spent_once_and_only_under_its_own_settings() {
    const OPS: [Op<Held>; 6] = [
        Op("spend 2", |it| firm(it.spend(1, 2, 2).unwrap_or(0))),
        Op("spend all", |it| firm(it.spend(1, 1, 9).unwrap_or(0))),
        Op("add", |it| done(|| it.add(1, 4))),
        Op("spend under new settings", |it| firm(it.spend(2, 1, 9).unwrap_or(0))),
        Op("add under new settings", |it| done(|| it.add(2, 5))),
        Op("forget", |it| done(|| it.forget())),
    ];
    let build = || {
        let held = Held::default();
        held.add(1, 3);
        held
    };
    let check = |[a, b]: [Op<Held>; 2]| {
        let scenario = Scenario {
            name: "a lease".to_owned(),
            build: Arc::new(build),
            threads: vec![vec![a], vec![b]],
            probe: |it| vec![it.under(1).into(), it.under(2).into()],
            bound: None,
        };
        scenario.check()
    };
    report("a Redis lease", pairs(&OPS).map(check));
}

/// A request finds that an old allowance is over, just as a late waiter notes a new one.
#[test]
fn a_request_is_backdated_by_a_whole_allowance_or_not_at_all() {
    const NOW: Duration = Duration::from_secs(10);
    const LATE: Duration = Duration::from_millis(2);
    const NOTE: Op<CatchUp> = Op("note", |it| done(|| it.note(NOW - LATE, NOW)));
    const REQUEST: Op<CatchUp> =
        Op("request", |it| firm(it.as_of(&time::Stopwatch(NOW)).map_or(0, time::nanos)));
    let build = || {
        let catch_up = CatchUp::default();
        catch_up.note(Duration::ZERO, LATE);
        catch_up
    };
    let scenario = Scenario {
        name: "catching up".to_owned(),
        build: Arc::new(build),
        threads: vec![vec![REQUEST], vec![NOTE]],
        probe: |it| vec![REQUEST.1(it).firm],
        bound: None,
    };
    report("catching up", [scenario.check()]);
}
