//! From a policy to its flavor. This is the only place that tells them apart.

use std::time::Duration;

use super::bucket::{CONTINUOUS, STEPPED};
use super::bursty::BurstyFlavor;
use super::fixed::FixedFlavor;
use super::flavor::Flavor;
use super::sliding;
use super::warm::WarmFlavor;
use crate::packed::{Arithmetic, Attempt, Engine, Gate, Params, Start, Word};
use crate::policy::{Algorithm, Policy, Rate};
use crate::time::{Clock, SharedReading, Stopwatch, Ticks};

/// Runs `$work` with the flavor of `$algorithm` as a concrete type, or `$sliding`.
macro_rules! with_flavor {
    ($algorithm:expr, $flavor:ident => $work:expr, $sliding:expr) => {{
        use $crate::flavors::{bucket, bursty, fixed, warm};
        use $crate::policy::Algorithm;
        match $algorithm {
            Algorithm::Bucket => with_flavor!(@one $flavor, bucket::CONTINUOUS, $work),
            Algorithm::SteppedBucket => with_flavor!(@one $flavor, bucket::STEPPED, $work),
            Algorithm::Bursty => with_flavor!(@one $flavor, bursty::BurstyFlavor, $work),
            Algorithm::WarmingUp => with_flavor!(@one $flavor, warm::WarmFlavor, $work),
            Algorithm::FixedWindow => with_flavor!(@one $flavor, fixed::FixedFlavor, $work),
            Algorithm::SlidingWindow => $sliding,
        }
    }};
    (@one $flavor:ident, $value:expr, $work:expr) => {{
        let $flavor = &$value;
        $work
    }};
}
pub(super) use with_flavor;

/// `None` for a sliding window, whose state is a log.
#[inline]
pub(crate) fn flavor(algorithm: Algorithm) -> Option<&'static dyn Flavor> {
    with_flavor!(algorithm, flavor => Some(flavor), None)
}

/// A fixed window's follows the wall clock, from the start of the current window.
pub(super) fn stopwatch(policy: Policy, clock: Clock) -> Stopwatch {
    match policy {
        Policy::Window(it) if !it.is_sliding() => {
            Stopwatch::start_on_wall(clock, it.rate().period(), it.get_offset())
        }
        _ => Stopwatch::start(clock),
    }
}

/// The settings of a valid `policy`. Its steps fall `shift` earlier than from the stopwatch's start.
pub(crate) fn params(policy: Policy, stopwatch: &Stopwatch, shift: Duration) -> Params {
    match policy {
        Policy::Bucket(it) if it.is_stepped() => {
            STEPPED.params((it.rate(), it.capacity()), stopwatch, shift)
        }
        Policy::Bucket(it) => CONTINUOUS.params((it.rate(), it.capacity()), stopwatch, shift),
        Policy::Bursty(it) => BurstyFlavor::params(it, stopwatch),
        Policy::WarmingUp(it) => WarmFlavor::params(it, stopwatch),
        Policy::Window(it) if it.is_sliding() => sliding::params(it, stopwatch),
        Policy::Window(it) => FixedFlavor::params(it, stopwatch, shift),
        Policy::Closed => CONTINUOUS
            .params((Rate::per_second(1), 1), stopwatch, shift)
            .with_gate(Gate::pause_until(Duration::MAX)),
    }
}

/// The idle time that `policy` starts with.
pub(super) fn saved_at_start(policy: Policy, params: &Params) -> Ticks {
    match policy {
        // Idle for as long as any burst can be, so it is full at whatever rate comes.
        _ if params.is_unlimited() => Ticks::MAX,
        Policy::Bucket(bucket) => params.cost(bucket.starting_permits()),
        Policy::Bursty(bursty) if !bursty.starts_full() => 0,
        _ => params.window,
    }
}

/// Gives a holder's narrow word and its wide one. It is no more than a pointer, so that the hot path
/// needn't write the words to the stack for the sake of the others.
pub(crate) trait Words: Fn() -> (Self::Narrow, Self::Wide) + Copy {
    type Narrow: Word;
    type Wide: Word;
}

impl<N: Word, W: Word, F: Fn() -> (N, W) + Copy> Words for F {
    type Narrow = N;
    type Wide = W;
}

/// The hot path of a try for `permits`, at least one, on whichever of the words the policy uses.
///
/// It never answers [`Attempt::LostRace`].
#[inline(always)]
pub(crate) fn try_words<const TAKE: bool>(
    (engine, algorithm): (&Engine, Algorithm),
    words: impl Words,
    permits: u64,
    shared: &mut SharedReading,
) -> Attempt {
    let mut start = Start::AfterLostRace;
    let first = if TAKE && engine.turns.is_any_asked_for() {
        start = Start::Fresh;
        Attempt::LostRace
    } else if algorithm == Algorithm::Bucket {
        engine.try_once::<TAKE, _>(&CONTINUOUS, &words().0, permits, shared)
    } else if algorithm == Algorithm::Bursty {
        engine.try_once::<TAKE, _>(&BurstyFlavor, &words().0, permits, shared)
    } else {
        try_any_once::<TAKE>((engine, algorithm), words, permits)
    };
    match first {
        Attempt::LostRace => keep_trying((engine, algorithm), words, permits, start),
        answer => answer,
    }
}

#[inline(always)]
fn try_any_once<const TAKE: bool>(
    (engine, algorithm): (&Engine, Algorithm),
    words: impl Words,
    permits: u64,
) -> Attempt {
    with_flavor!(algorithm, flavor => try_apart::<TAKE>(flavor, engine, words, permits), Attempt::Unsure)
}

/// The other flavors' arithmetic is too long to copy into every caller.
#[inline(never)]
fn try_apart<const TAKE: bool>(
    flavor: &impl Arithmetic,
    engine: &Engine,
    words: impl Words,
    permits: u64,
) -> Attempt {
    let shared = &mut SharedReading::default();
    match flavor.is_wide() {
        true => engine.try_once::<TAKE, _>(flavor, &words().1, permits, shared),
        false => engine.try_once::<TAKE, _>(flavor, &words().0, permits, shared),
    }
}

#[inline(never)]
fn keep_trying(
    (engine, algorithm): (&Engine, Algorithm),
    words: impl Words,
    permits: u64,
    start: Start,
) -> Attempt {
    let (narrow, wide) = words();
    let address = if algorithm == Algorithm::WarmingUp { wide.address() } else { narrow.address() };
    engine.turns.until_won(address, start, || {
        match try_any_once::<true>((engine, algorithm), words, permits) {
            Attempt::LostRace => None,
            answer => Some(answer),
        }
    })
}
