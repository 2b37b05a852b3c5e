//! A limiter's state across a restart.

use std::time::Duration;

use super::content::Content;
use super::counts::{Counts, MOST_RUNS};
use super::excess::Excess;
use super::fixed::FixedFlavor;
use super::flavor::{Change, Flavor};
use super::ledger::{Ledger, Unpaused};
use super::select;
use super::single::Single;
use super::sliding::{Entry, Log, LogView, MOST_ENTRIES, Sliding};
use crate::account::Account;
use crate::error::ConfigError;
use crate::packed::{Gate, Params, Rules, State};
use crate::policy::{Algorithm, MOST_IN_WINDOW, Policy, check_change};
use crate::time::{FOREVER, Fixed, MAX_BURST, NEVER, Ticks, nanos, saturate, saturating_end};

const VERSION: u32 = 1;

/// What a [`Limiter`](crate::Limiter) had used at one instant, to carry across a restart.
///
/// With the feature `serde` it can be written to any format. [The manual] describes the fields,
/// which later releases will read.
///
/// [The manual]: crate::manual::formats#a-limits-snapshot
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct Snapshot {
    #[cfg_attr(feature = "serde", serde(deserialize_with = "version::<_, VERSION>"))]
    pub(crate) version: u32,
    pub(crate) taken_at_unix_nanos: u64,
    pub(crate) refill_nanos: u64,
    pub(crate) since_step_nanos: u64,
    pub(crate) pause_nanos: u64,
    pub(crate) coolness: f64,
    /// For a sliding window: in how many nanoseconds how many permits come back.
    pub(crate) returns: Vec<(u64, u64)>,
    pub(crate) policy: Policy,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(crate) notes: Option<SavedNotes>,
}

/// What few limiters have. A field that doesn't apply is zero or empty.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub(crate) struct SavedNotes {
    pub(crate) back_off_nanos: u64,
    booked_in_pause: u64,
    unpaused_refill_nanos: u64,
    unpaused_coolness: f64,
    excess_permits: f64,
    excess_nanos_per_permit: f64,
    /// From the current fixed window on: how many in a row have how many permits.
    windows: Vec<(u64, u64)>,
}

/// Text leaves out notes that aren't there, so that the release before can read it. A binary format
/// may know a field only by its position.
#[cfg(feature = "serde")]
impl serde::Serialize for Snapshot {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let has_notes = self.notes.is_some() || !serializer.is_human_readable();
        let mut fields = serializer.serialize_struct("Snapshot", 8 + usize::from(has_notes))?;
        macro_rules! write_fields {
            ($($name:ident),*) => {{ $(fields.serialize_field(stringify!($name), &self.$name)?;)* }};
        }
        write_fields!(version, taken_at_unix_nanos, refill_nanos, since_step_nanos, pause_nanos);
        write_fields!(coolness, returns, policy);
        if has_notes {
            write_fields!(notes);
        }
        fields.end()
    }
}

/// Comes first, so that another version's fields aren't taken for damage.
#[cfg(feature = "serde")]
pub(crate) fn version<'de, D: serde::Deserializer<'de>, const KNOWN: u32>(
    from: D,
) -> Result<u32, D::Error> {
    match serde::Deserialize::deserialize(from)? {
        version if version == KNOWN => Ok(version),
        other => Err(serde::de::Error::custom(ConfigError::new("snapshot version", other, KNOWN))),
    }
}

/// The highest limit that a window with the period of `policy` can have. An entry with more permits
/// would hold up nobody for longer, so none is written.
fn most_permits(policy: Policy) -> u64 {
    nanos(policy.rate().period()).saturating_mul(8).min(MOST_IN_WINDOW)
}

impl Snapshot {
    /// Checks that it is whole, and that a limiter with `policy` can take it over.
    pub(crate) fn check_for(&self, policy: Policy) -> Result<(), ConfigError> {
        check_change(policy, self.policy)?;
        self.check()
    }

    /// Checks that it is whole, given that its policy is valid.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let (period, longest) = (nanos(self.policy.rate().period()), 2 * nanos(FOREVER));
        let most_entries =
            if self.policy.algorithm() == Algorithm::SlidingWindow { MOST_ENTRIES + 1 } else { 0 };
        let is_sound = |&(wait, permits): &(u64, u64)| {
            wait <= nanos(FOREVER - MAX_BURST) && (1..=most_permits(self.policy)).contains(&permits)
        };
        let (field, allowed) = match () {
            () if !(0.0..=1.0).contains(&self.coolness) => ("coolness", "from 0 to 1"),
            () if self.refill_nanos.max(self.pause_nanos) > longest => {
                ("refill_nanos or pause_nanos", "at most 73 years")
            }
            () if self.since_step_nanos > period => ("since_step_nanos", "within the period"),
            () if self.returns.len() > most_entries || !self.returns.iter().all(is_sound) => {
                ("returns", "a sliding window's log")
            }
            () if self.notes.as_ref().is_some_and(|it| !it.is_sound(self)) => {
                ("notes", "as a limiter with this policy and pause writes them")
            }
            () => return Ok(()),
        };
        Err(ConfigError::new("snapshot", format_args!("field {field}"), allowed))
    }
}

impl SavedNotes {
    /// Feeds `hasher` its whole numbers.
    #[cfg(feature = "keyed")]
    pub(crate) fn hash_stably(&self, hasher: &mut impl std::hash::Hasher) {
        let numbers = [self.back_off_nanos, self.booked_in_pause, self.unpaused_refill_nanos];
        let windows = self.windows.iter().flat_map(|&(windows, count)| [windows, count]);
        numbers.into_iter().chain(windows).for_each(|it| hasher.write_u64(it));
    }

    fn is_sound(&self, snapshot: &Snapshot) -> bool {
        let (algorithm, longest) = (snapshot.policy.algorithm(), 2 * nanos(FOREVER));
        let is_in_range = |number: f64| (0.0..=u64::MAX as f64).contains(&number);
        let is_run = |&(windows, count): &(u64, u64)| windows < 1 << 48 && count <= 1 << 48;
        let most_runs = if algorithm == Algorithm::FixedWindow { MOST_RUNS } else { 0 };
        self.back_off_nanos <= snapshot.pause_nanos
            && self.unpaused_refill_nanos <= longest
            && (0.0..=1.0).contains(&self.unpaused_coolness)
            && (self.booked_in_pause == 0 || !algorithm.is_window())
            && is_in_range(self.excess_permits)
            && is_in_range(self.excess_nanos_per_permit)
            && (self.excess_permits == 0.0 || matches!(snapshot.policy, Policy::Bucket(_)))
            && self.windows.len() <= most_runs
            && self.windows.iter().all(is_run)
    }
}

fn to_f64(number: Fixed) -> f64 {
    number.0 as f64 / Fixed::ONE.0 as f64
}

fn to_fixed(number: f64) -> Fixed {
    Fixed((number * Fixed::ONE.0 as f64) as u128)
}

impl Snapshot {
    /// That of a full limiter with no pause.
    pub(crate) fn full(policy: Policy) -> Self {
        Self {
            version: VERSION,
            taken_at_unix_nanos: 0,
            refill_nanos: 0,
            since_step_nanos: 0,
            pause_nanos: 0,
            coolness: 0.0,
            returns: Vec::new(),
            policy,
            notes: None,
        }
    }

    /// That of `content` under `rules`, with the pause of `gated`. The caller sets the wall time.
    pub(crate) fn of(policy: Policy, content: Content, rules: &Rules<'_>, gated: &Params) -> Self {
        let mut saved = match content {
            Content::Ticket(flavor, ledger) => Self::of_ledger(policy, flavor, rules, ledger),
            Content::Log(log) => Self::of_log(policy, rules, &log),
        };
        let left = |end| nanos(gated.scale.wait(rules.now, end));
        saved.pause_nanos = left(gated.gate);
        saved.notes.get_or_insert_default().back_off_nanos = left(gated.back_off_end);
        saved.notes.take_if(|notes| *notes == SavedNotes::default());
        saved
    }

    fn of_log(policy: Policy, rules: &Rules<'_>, log: &Log) -> Self {
        let most = most_permits(policy);
        let save = |view: &LogView<'_>| Self {
            refill_nanos: nanos(rules.params.scale.wait(rules.now, view.floor())),
            returns: view.returns().map(|(wait, permits)| (wait, permits.min(most))).collect(),
            ..Self::full(policy)
        };
        Sliding { log, source: *rules }.read(save).expect("a copy isn't sealed")
    }

    fn of_ledger(
        policy: Policy,
        flavor: &dyn Flavor,
        rules: &Rules<'_>,
        mut ledger: Ledger,
    ) -> Self {
        flavor.prune(rules, &mut ledger);
        let (params, fullest) = (rules.params, flavor.fullest(rules));
        let span = |ticks| nanos(params.scale.span_rounded_down(ticks));
        let save = |state: State| {
            (
                span(state.ticket.saturating_sub(fullest)),
                flavor.coolness(rules, state).unwrap_or(0.0),
            )
        };
        let mut saved = Self::full(policy);
        (saved.refill_nanos, saved.coolness) = save(ledger.state);
        saved.since_step_nanos = span(rules.now - flavor.refilled(rules));
        let notes = saved.notes.get_or_insert_default();
        if let Some(unpaused) = ledger.unpaused() {
            notes.booked_in_pause = unpaused.booked.min(i64::MAX as u128) as u64;
            (notes.unpaused_refill_nanos, notes.unpaused_coolness) = save(unpaused.state);
        }
        let full_for = fullest.saturating_sub(ledger.present().ticket);
        if let Some(excess) = ledger.excess() {
            notes.excess_permits =
                to_f64(excess.left(flavor.refilled(rules), full_for, params.interval));
            notes.excess_nanos_per_permit =
                to_f64(excess.interval.over(params.scale.ticks_per_nano()));
        }
        if policy.algorithm() == Algorithm::FixedWindow && ledger.has_notes() {
            let counts = FixedFlavor.counts(rules, &ledger);
            notes.windows = counts.runs().iter().map(|run| (run.windows, run.count)).collect();
        }
        saved
    }

    /// What is left of a `span` of it at the wall time `wall`. A clock that went back earns nothing.
    pub(crate) fn left(&self, span: u64, wall: u64) -> Duration {
        Duration::from_nanos(span.saturating_sub(wall.saturating_sub(self.taken_at_unix_nanos)))
    }

    /// Its gate, for a limit that is `age` old at the wall time `wall`.
    pub(crate) fn gate(&self, age: Duration, wall: u64) -> Gate {
        let end = |span| match self.left(span, wall) {
            _ if span >= nanos(FOREVER) => Some(Duration::MAX),
            left => (!left.is_zero()).then(|| age + left),
        };
        let back_off_nanos = self.notes.as_ref().map_or(0, |notes| notes.back_off_nanos);
        Gate { end: end(self.pause_nanos), back_off_end: end(back_off_nanos) }
    }

    /// Its state under `rules`, which are those of its policy at the wall time `wall`.
    #[cfg(feature = "keyed")]
    pub(crate) fn content(&self, rules: &Rules<'_>, wall: u64) -> Content {
        if let Some(flavor) = select::flavor(self.policy.algorithm()) {
            return Content::Ticket(flavor, self.ledger(flavor, rules, wall));
        }
        let ((entries, floor), log) = (self.entries(rules, wall), Log::new());
        log.extend(*rules, &entries, floor);
        Content::Log(log)
    }

    /// The entries and the floor of its log.
    fn entries(&self, rules: &Rules<'_>, wall: u64) -> (Vec<Entry>, Ticks) {
        let instant = |span| match rules.params.scale.ticks(self.left(span, wall)) {
            0 => 0,
            left => saturating_end(rules.now, left.min(NEVER)),
        };
        let entry = |&(wait, permits): &(u64, u64)| Entry { returns_at: instant(wait), permits };
        let entries = self.returns.iter().map(entry).filter(|it| it.returns_at > 0);
        (entries.collect(), instant(self.refill_nanos))
    }

    /// Its ledger under `rules`. If their steps fall elsewhere than its own did, the nearest count.
    fn ledger(&self, flavor: &dyn Flavor, rules: &Rules<'_>, wall: u64) -> Ledger {
        let passed = i128::from(wall) - i128::from(self.taken_at_unix_nanos);
        // If the clock went back, a fixed window that was open must not open a second time.
        let passed = if flavor.is_window() { passed } else { passed.max(0) };
        let (params, notes) = (rules.params, self.notes.clone().unwrap_or_default());
        let ticks = |nanos| i128::from(params.scale.ticks(Duration::from_nanos(nanos)));
        let mut earned = ticks(saturate(passed.unsigned_abs())) * passed.signum();
        let step = ticks(nanos(self.policy.rate().period())).max(1);
        if self.policy.algorithm().has_steps() {
            let phases =
                ticks(self.since_step_nanos) - i128::from(rules.now - flavor.refilled(rules));
            // To the nearest step, as the two phases were rounded.
            earned = (earned + phases + step / 2).div_euclid(step) * step;
        }
        let then = |instant: u64, later: i128| {
            (i128::from(instant) - earned + later).clamp(0, NEVER.into()) as u64
        };
        let state = |refill, coolness| State {
            ticket: then(flavor.fullest(rules), ticks(refill)),
            warmth: flavor.warmth(params, coolness),
        };
        if !notes.windows.is_empty() {
            let mut counts = Counts::default();
            counts.push(saturate((-earned / step).max(0) as u128), params.capacity);
            notes.windows.iter().for_each(|&(windows, count)| counts.push(windows, count));
            let counts = counts.part(saturate((earned / step).max(0) as u128), u64::MAX);
            return FixedFlavor::ledger_of(params, FixedFlavor::number(rules), counts);
        }
        let mut ledger = Ledger::new(state(self.refill_nanos, self.coolness));
        if self.notes.is_none() {
            return ledger;
        }
        let unpaused = state(notes.unpaused_refill_nanos, notes.unpaused_coolness);
        ledger.notes_mut().unpaused = (notes.booked_in_pause > 0).then_some(Unpaused {
            state: unpaused,
            booked: notes.booked_in_pause.into(),
            beside: ledger.state.ticket,
            gate_end: Some(Duration::MAX),
        });
        let interval = to_fixed(notes.excess_nanos_per_permit).times(params.scale.ticks_per_nano());
        let (permits, since) = (to_fixed(notes.excess_permits), then(flavor.refilled(rules), 0));
        ledger.notes_mut().excess = Excess::new(permits, since, interval, params.interval);
        ledger
    }
}

impl Single {
    pub(crate) fn snapshot(&self) -> Snapshot {
        let (mut writer, params) = (self.settings.writer(), &self.settings.latest());
        let stopwatch = &self.settings.engine.stopwatch;
        let (content, reading) = match (self.settings.flavor(), &self.log) {
            (Some(flavor), _) => self.edit(&mut writer, (params, params), |reading, ledger| {
                (Content::Ticket(flavor, ledger.clone()), reading)
            }),
            (None, log) => {
                let log = log.as_deref().expect("a sliding window has a log");
                (Content::Log(log.copy(false)), stopwatch.read_in_order(0))
            }
        };
        let rules = &Rules::at_reading(params, reading);
        let saved = Snapshot::of(writer.policy(), content, rules, params);
        // After the state, so that the time in between isn't earned twice.
        Snapshot { taken_at_unix_nanos: nanos(stopwatch.clock.wall_time()), ..saved }
    }

    pub(crate) fn restore(&self, snapshot: &Snapshot) -> Result<(), ConfigError> {
        let mut writer = self.settings.writer();
        snapshot.check_for(writer.policy())?;
        let stopwatch = &self.settings.engine.stopwatch;
        let (wall, reading) = (nanos(stopwatch.clock.wall_time()), stopwatch.read());
        let (age, passed) =
            (stopwatch.age_at(reading), wall.saturating_sub(snapshot.taken_at_unix_nanos));

        let period = snapshot.policy.rate().period().as_nanos();
        let into_step = u128::from(snapshot.since_step_nanos) + u128::from(passed);
        let shift = match self.settings.algorithm {
            Algorithm::SteppedBucket => (into_step + period - age.as_nanos() % period) % period,
            _ => 0,
        };
        let (shift, gate) = (Duration::from_nanos(saturate(shift)), snapshot.gate(age, wall));
        let [old, new] = [snapshot.policy, writer.policy()]
            .map(|policy| select::params(policy, stopwatch, shift).with_gate(gate));

        if let Some(log) = &self.log {
            let (entries, floor) = snapshot.entries(&Rules::at_reading(&new, reading), wall);
            // A log is replaced entry by entry, and a racing call mustn't find it empty in between.
            log.close_until(entries.iter().map(|it| it.returns_at).fold(floor, u64::max));
            self.settings.engine.live.publish(new);
            log.clear(&self.settings);
            log.extend(&self.settings, &entries, floor);
            log.reopen();
        } else {
            self.publish(&mut writer, new, |flavor, _, ledger| {
                let change = Change::new(&old, &new, reading);
                *ledger = snapshot.ledger(flavor, &change.old, wall);
                flavor.follow(&change, ledger);
            });
        }
        drop(writer);
        self.wake();
        Ok(())
    }
}
