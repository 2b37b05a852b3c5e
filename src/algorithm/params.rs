//! A limiter's settings, in ticks.

use std::time::Duration;

use super::warmup::Curve;
use crate::policy::{Algorithm, Policy, Rate};
use crate::time::{BIRTH, Fixed, LAST, NEVER, Reading, Scale, Stopwatch, Ticks, Unit, saturate};

/// A warm-up's surcharge isn't a whole number of ticks. It is rounded down up to this rate, where a
/// permit missing at a round time would be noticed. Above it, a tick matters to the rate, and it
/// is rounded up, as are the charges for permits that are shorter than a tick.
const ROUND_DOWN_UP_TO: f64 = 100_000.0;

/// What permits cost, how many can be saved, and when a pause ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Params {
    /// The cost of one permit, worked out ahead for the hot path.
    single: Ticks,
    /// The most idle time that can be saved.
    pub(super) window: Ticks,
    /// The earliest ticket that a pause allows.
    pub(super) earliest: Ticks,
    /// Marks the states that are counted in these settings, as `state::word` explains.
    pub(crate) mask: u64,
    ticks_per_reading: Fixed,
    pub(crate) scale: Scale,
    /// When the last pause ends, or zero.
    pub(super) resume: Ticks,
    /// The time between a stepped bucket's refills, or a window's period.
    pub(super) step: Ticks,
    /// 2^64 over `step`, as multiplying is several times as fast as dividing.
    step_reciprocal: u64,
    /// Where the steps count from: the birth, unless a snapshot has said otherwise.
    pub(super) first_step: Ticks,
    /// Ticks per permit: whole up to 8e9/s, and zero if unlimited.
    pub(super) interval: Fixed,
    /// The fraction added to a charge before it is cut to whole ticks: none, or all but a tick.
    pub(super) rounding: u64,
    /// The most permits that can be saved, where the policy counts them.
    pub(crate) capacity: u64,
    pub(super) curve: Curve,
}

impl Params {
    const WORDS_BEFORE_CURVE: usize = 15;
    pub(crate) const WORDS: usize = Self::WORDS_BEFORE_CURVE + Curve::WORDS;

    /// The settings of a valid `policy`, with no pause.
    pub(crate) fn new(policy: Policy, stopwatch: &Stopwatch, mask: u64) -> Self {
        let rate = policy.rate();
        let limited = rate != Rate::UNLIMITED;
        let slides = policy.algorithm() == Algorithm::SlidingWindow;
        let unit = if slides { Unit::SMALLEST } else { Unit::fitting(rate.interval()) };
        let interval = unit.interval(rate.interval());
        // Below a tick, enough permits can pass for the last bit to add up. It must not be a gain.
        let last_bit = Fixed((limited && interval < Fixed::ONE).into());
        let mut params = Self {
            mask,
            ticks_per_reading: stopwatch.ticks_per_reading(unit.scale()),
            scale: unit.scale(),
            interval: interval.plus(last_bit),
            rounding: if rate.as_per_second() > ROUND_DOWN_UP_TO { u64::MAX } else { 0 },
            capacity: u64::MAX,
            first_step: BIRTH,
            ..Self::from_words([0; Self::WORDS])
        };
        if interval >= Fixed::ONE && !slides {
            // The unit is rounded up, which can leave a trace in the fraction.
            params.interval = Fixed::new(interval.whole(), 0);
        }
        params.single = params.rounded_cost(1);
        match policy {
            Policy::Bursty(bursty) => params.window = unit.span(bursty.get_max_burst()).ceil(),
            Policy::Bucket(bucket) if limited => {
                params.window = params.cost(bucket.capacity());
                params.capacity = bucket.capacity();
                params.step = unit.span(rate.period()).whole();
            }
            Policy::Bucket(_) => {}
            Policy::Window(_) => {
                params.capacity = rate.permits().unwrap_or(1);
                params.window = unit.span(rate.period()).whole();
                params.step = params.window;
            }
            Policy::WarmingUp(warming) => params.curve = Curve::new(warming, unit),
        }
        params.step_reciprocal = u64::MAX.checked_div(params.step).unwrap_or(0);
        params
    }

    /// The same settings with steps that fall `shift` earlier, if there is time enough before the birth.
    pub(crate) fn with_earlier_steps(self, shift: Duration) -> Self {
        let first_step = BIRTH.checked_sub(self.scale.ticks(shift)).filter(|&it| it >= self.window);
        Self { first_step: first_step.unwrap_or(BIRTH), ..self }
    }

    /// The same settings with a pause that ends at the age `end`, if there is one.
    pub(crate) fn paused_until(mut self, algorithm: Algorithm, end: Option<Duration>) -> Self {
        if let Some(end) = end {
            self.resume = self.scale.instant(end);
            self.earliest = self.earliest_ticket(algorithm);
        }
        self
    }

    /// The age at which the last pause ends.
    pub(crate) fn pause_end(&self) -> Option<Duration> {
        match self.resume {
            0 => None,
            NEVER => Some(Duration::MAX),
            resume => Some(self.scale.age(resume)),
        }
    }

    /// The earliest ticket that a pause allows. A stepped bucket or a window may be full when it
    /// ends, and the others have one permit ready.
    fn earliest_ticket(&self, algorithm: Algorithm) -> Ticks {
        match algorithm {
            _ if self.resume == NEVER => NEVER,
            Algorithm::Bursty | Algorithm::WarmingUp => self.resume,
            Algorithm::Bucket => self.resume.saturating_sub(self.single),
            _ => self.step_at_or_before(self.resume) - self.window,
        }
    }

    /// The idle time that `policy`, whose settings these are, starts with.
    pub(crate) fn saved_at_start(&self, policy: Policy) -> Ticks {
        match policy {
            Policy::Bursty(bursty) if bursty.starts_full() => self.window,
            Policy::Bucket(bucket) => self.cost(bucket.starting_permits()),
            Policy::Window(_) => self.window,
            Policy::Bursty(_) | Policy::WarmingUp(_) => 0,
        }
    }

    /// The same settings with no pause.
    pub(super) fn unpaused(&self) -> Self {
        Self { earliest: 0, resume: 0, ..*self }
    }

    /// The instant of `reading`, which stops at [`LAST`].
    #[inline]
    pub(crate) fn instant(&self, reading: Reading) -> Ticks {
        self.exact_instant(reading).whole()
    }

    /// [`instant`](Self::instant), for a reading that is known not to pass [`LAST`].
    #[inline(always)]
    pub(crate) fn instant_in_range(&self, reading: Reading) -> Ticks {
        BIRTH + Fixed(self.ticks_per_reading.0 * u128::from(reading)).whole()
    }

    #[inline]
    pub(super) fn exact_instant(&self, reading: Reading) -> Fixed {
        let since_birth = self.ticks_per_reading.repeated(reading);
        since_birth.plus(Fixed::new(BIRTH, 0)).min(Fixed::new(LAST, 0))
    }

    #[inline]
    pub(super) fn step_at_or_before(&self, instant: Ticks) -> Ticks {
        instant - self.past_last_step(instant - self.first_step)
    }

    #[inline(always)]
    fn past_last_step(&self, span: Ticks) -> Ticks {
        // At most one step short.
        let steps = Fixed::new(0, self.step_reciprocal).repeated(span).whole();
        let rest = span - steps * self.step;
        rest.checked_sub(self.step).unwrap_or(rest)
    }

    /// `span`, rounded up to whole steps.
    #[inline]
    pub(super) fn whole_steps(&self, span: Ticks) -> Ticks {
        match span.checked_sub(1) {
            None => 0,
            Some(less) if less < self.step => self.step,
            Some(less) => (less - self.past_last_step(less)).saturating_add(self.step),
        }
    }

    #[inline]
    pub(crate) fn is_unlimited(&self) -> bool {
        self.single == 0
    }

    /// The time that `permits` take to earn, up to [`NEVER`].
    #[inline(always)]
    pub(crate) fn cost(&self, permits: u64) -> Ticks {
        match permits {
            1 => self.single,
            _ => self.rounded_cost(permits),
        }
    }

    #[inline(always)]
    fn rounded_cost(&self, permits: u64) -> Ticks {
        let exact = self.interval.repeated(permits);
        let cost = exact.plus(Fixed::new(0, self.rounding)).whole().min(NEVER);
        if permits > self.capacity {
            // Permits shorter than a tick mustn't round their way into a full bucket.
            cost.max(self.window + 1)
        } else {
            cost
        }
    }

    /// What giving back `permits` returns: rounded up, so that the parts of a charge cover it.
    pub(super) fn worth(&self, permits: u64) -> Ticks {
        self.interval.repeated(permits).ceil()
    }

    /// The most permits that cost at most `time`.
    pub(crate) fn earned_in(&self, time: Ticks) -> u64 {
        let budget = Fixed::new(time, !self.rounding);
        saturate(budget.0.checked_div(self.interval.0).unwrap_or(u128::MAX))
    }

    /// The most permits that are ever at hand without going into debt, and at least one.
    pub(crate) fn burst(&self) -> u64 {
        match self.capacity {
            u64::MAX => self.earned_in(self.window).max(1),
            capacity => capacity,
        }
    }

    /// How many of the leading words it takes to tell when `permits` are due.
    #[inline(always)]
    pub(crate) const fn words_needed(algorithm: Algorithm, permits: u64) -> usize {
        match (algorithm, permits) {
            (Algorithm::SteppedBucket | Algorithm::FixedWindow, 1) => 11,
            (_, 1) => 7,
            _ => Self::WORDS_BEFORE_CURVE,
        }
    }

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        words[..Self::WORDS_BEFORE_CURVE].copy_from_slice(&[
            self.single,
            self.window,
            self.earliest,
            self.mask,
            self.ticks_per_reading.whole(),
            self.ticks_per_reading.fraction(),
            self.scale.0,
            self.resume,
            self.step,
            self.step_reciprocal,
            self.first_step,
            self.interval.whole(),
            self.interval.fraction(),
            self.rounding,
            self.capacity,
        ]);
        words[Self::WORDS_BEFORE_CURVE..].copy_from_slice(&self.curve.to_words());
        words
    }

    #[inline(always)]
    pub(crate) fn from_words(words: [u64; Self::WORDS]) -> Self {
        let [single, window, earliest, mask, per_whole, per_fraction, scale, rest @ ..] = words;
        let [resume, step, step_reciprocal, first_step, rest @ ..] = rest;
        let [whole, fraction, rounding, capacity, curve @ ..] = rest;
        Self {
            single,
            window,
            earliest,
            mask,
            ticks_per_reading: Fixed::new(per_whole, per_fraction),
            scale: Scale(scale),
            resume,
            step,
            step_reciprocal,
            first_step,
            interval: Fixed::new(whole, fraction),
            rounding,
            capacity,
            curve: Curve::from_words(curve),
        }
    }
}
