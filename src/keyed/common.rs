//! What all keys of a table have in common: its settings, its clock and its hash.

use std::sync::Arc;
use std::time::Duration;

use super::hash::KeyHasher;
use super::plan::{Plan, Plans};
use crate::error::ConfigError;
use crate::flavors::{self, Change, Flavor, Ledger, Settings, unknown_ticket};
use crate::packed::{Gate, Masked, OwnedWord, Params, Rules, State, State128, Word, mask};
use crate::policy::{Algorithm, Policy};
use crate::time::{Clock, Reading, Scale, Stopwatch, Ticks, saturate};

pub(super) struct Common {
    pub(super) settings: Settings,
    pub(super) hasher: KeyHasher,
    /// The state of a key that has never called. It is full, unless the table has backed off.
    pub(super) stranger: State128,
    /// What can't change in it is what the table's policy always has.
    pub(super) first_policy: Policy,
    /// How many nanoseconds before the age zero the steps of stepped buckets began.
    pub(super) steps_began: i128,
    /// The nanoseconds from the Unix epoch to the age zero.
    born_at: i128,
    pub(super) plans: Plans,
}

impl Common {
    pub(super) fn new(policy: Policy, clock: Clock) -> Result<Self, ConfigError> {
        let settings = Settings::new(policy, clock)?;
        let stopwatch = &settings.engine.stopwatch;
        let mut born_at =
            stopwatch.clock.wall_time().as_nanos() as i128 - stopwatch.age().as_nanos() as i128;
        if let (Policy::Window(it), Algorithm::FixedWindow) = (policy, policy.algorithm()) {
            // It is at the start of a window, though the two readings were not at one instant.
            let (period, offset) = (it.rate().period().as_nanos() as i128, offset_of(policy));
            born_at = (born_at - offset + period / 2).div_euclid(period) * period + offset;
        }
        Ok(Self {
            stranger: State128::new(Masked::new(State::at(0), settings.latest().mask)),
            settings,
            hasher: KeyHasher::random(),
            first_policy: policy,
            steps_began: 0,
            born_at,
            plans: Plans::default(),
        })
    }

    #[inline(always)]
    pub(super) fn stopwatch(&self) -> &Stopwatch {
        &self.settings.engine.stopwatch
    }

    /// Moves the steps of a table that has no keys, and gives it `gate`.
    pub(super) fn start_over(&mut self, steps_began: i128, gate: Gate) {
        (self.steps_began, self.plans) = (steps_began, Plans::default());
        let params = self.params_of(self.settings.writer().policy()).with_gate(gate);
        let params = self.settings.engine.live.publish(params);
        self.stranger.store(Masked::new(State::at(0), params.mask));
    }

    /// Has stepped buckets count their steps from the Unix epoch.
    #[cfg(feature = "redis")]
    pub(super) fn put_steps_on_wall(&mut self) {
        self.start_over(self.born_at, Gate::default());
    }

    pub(super) fn plan(&self, policy: Policy) -> Arc<Plan> {
        self.plans.get(policy, || self.own_params(policy))
    }

    pub(super) fn own_params(&self, policy: Policy) -> Params {
        let mut params = self.params_of(policy);
        params.mask = mask(self.hasher.hash(policy.numbers()));
        params
    }

    fn params_of(&self, policy: Policy) -> Params {
        let since_first_step = match policy.algorithm() {
            Algorithm::FixedWindow => self.born_at - offset_of(policy),
            _ => self.steps_began,
        };
        let shift = since_first_step.rem_euclid(policy.rate().period().as_nanos() as i128);
        let shift = Duration::from_nanos(saturate(shift.unsigned_abs()));
        flavors::params(policy, self.stopwatch(), shift)
    }

    /// The latest settings, and a reading that no other thread's is ahead of.
    pub(super) fn moment(&self) -> Moment<'_> {
        let table = self.settings.latest();
        Moment { common: self, table, reading: self.stopwatch().read_in_order(0) }
    }

    /// A [`moment`](Self::moment) that is quicker to get, and only sure not to be before `age`.
    #[inline]
    pub(super) fn moment_after(&self, age: Duration) -> Moment<'_> {
        let (table, mut reading) = (self.settings.latest(), self.stopwatch().read());
        if !age.is_zero() && self.stopwatch().age_at(reading) <= age {
            reading = self.stopwatch().read_in_order(reading);
        }
        Moment { common: self, table, reading }
    }
}

fn offset_of(policy: Policy) -> i128 {
    if let Policy::Window(it) = policy { it.get_offset().as_nanos() as i128 } else { 0 }
}

/// The settings of a key with this `plan` and `gate`, when the table has the settings `table`.
#[inline(always)]
pub(super) fn params_for(table: &Params, plan: Option<&Plan>, gate: Option<&Gate>) -> Params {
    let mut params = plan.map_or(*table, |plan| plan.params);
    if gate.is_some() || plan.is_some() && table.gate > 0 {
        let (ends, scales) = ((table.gate, table.back_off_end), (table.scale, params.scale));
        let (end, back_off_end) = both_gates(ends, scales, gate);
        (params.gate, params.back_off_end) = (end.max(params.gate), back_off_end);
    }
    params
}

/// The later ends of a table's gate and a key's, in the ticks `to`. It takes no `Params`, which the
/// hot path would have to write to the stack.
#[inline(never)]
fn both_gates(
    table: (Ticks, Ticks),
    (from, to): (Scale, Scale),
    key: Option<&Gate>,
) -> (Ticks, Ticks) {
    Gate::of_instants(table, from).and(key.copied().unwrap_or_default()).instants(to)
}

/// The table's latest settings and the time, read once for a step under a page's lock.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub(super) common: &'a Common,
    pub(super) table: Params,
    pub(super) reading: Reading,
}

impl Moment<'_> {
    #[inline]
    pub(super) fn rules<'p>(&self, params: &'p Params) -> Rules<'p> {
        Rules::at_reading(params, self.reading)
    }

    pub(super) fn age(&self) -> Duration {
        self.rules(&self.table).age()
    }

    pub(super) fn follow(&self, flavor: &dyn Flavor, old: &Params, new: &Params, it: &mut Ledger) {
        flavor.follow(&Change::new(old, new, self.reading), it);
    }

    /// The table's settings with this `mask`, which are the latest or those before. A lock on a page
    /// keeps a change from finishing meanwhile.
    pub(super) fn table_with(&self, mask: u64) -> Params {
        self.common.settings.engine.live.of(Masked::new(State::at(0), mask))
    }

    /// What a `word` under the table's policy holds, in the latest settings.
    #[inline]
    pub(super) fn ledger_in(&self, flavor: &dyn Flavor, word: Masked) -> Ledger {
        word.under(self.table.mask).map_or_else(
            || {
                let old = &self.common.settings.engine.live.of(word);
                let mut ledger = Ledger::new(word.under(old.mask).expect("it isn't sealed"));
                self.follow(flavor, old, &self.table, &mut ledger);
                ledger
            },
            Ledger::new,
        )
    }

    /// See [`OpenKey::unknown`](super::open_key::OpenKey::unknown), for the table's policy.
    #[inline(always)]
    pub(super) fn unknown(&self, flavor: &dyn Flavor, refilled_by: Duration) -> State {
        let backed_off = self.stranger(flavor).ticket;
        State::at(unknown_ticket(flavor, &self.rules(&self.table), refilled_by).max(backed_off))
    }

    pub(super) fn stranger(&self, flavor: &dyn Flavor) -> State {
        self.ledger_in(flavor, self.common.stranger.load()).state
    }
}
