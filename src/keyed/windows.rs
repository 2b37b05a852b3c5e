//! The keys of a sliding window, each of which has a log that is too large for a slot.

use std::cell::Cell;
use std::time::Duration;

use super::bounded_map::{BoundedMap, Writer};
use super::call::Call;
use super::eviction::Counts;
use crate::account::Command;
use crate::flavors::{Access, Log, LogView, Sliding, WithRules};
use crate::packed::{Gate, Rules};
use crate::sync::{AtomicU64, Ordering::Relaxed};
use crate::time::nanos;

/// A key stays this long after its last permit has come back, unless the table is full. Otherwise
/// a busy key with a short window would be forgotten and added again all the time.
const GRACE: Duration = Duration::from_secs(1);
/// How many keys a newcomer to a full table looks at, for one that has used little.
const MOST_EXAMINED: usize = 64;
/// How many it looks at if the last newcomer found none, so that a flood doesn't repeat the search.
const FEWEST_EXAMINED: usize = 2;
/// Marks a limit that came from the key's own policy.
const OWN: u64 = 1 << 63;
const KEYS_PER_OVERFLOW_LIMIT: usize = 256;
const MOST_OVERFLOW_LIMITS: usize = 4_096;

pub(super) struct WindowTable {
    keys: BoundedMap<u64, KeyLog, Crowding>,
    pub(super) max_keys: usize,
    pub(super) counts: Box<Counts>,
}

/// What only a full table needs.
#[derive(Default)]
struct Crowding {
    overflow: Vec<KeyLog>,
    /// The last newcomer found no key to take the place of.
    found_no_place: bool,
}

/// Relaxed throughout: each word stands alone.
pub(super) struct KeyLog {
    log: Log,
    /// The limit of its last charge, which says whether it has used little, and [`OWN`].
    limit: AtomicU64,
    /// The ages of its own gate, in nanoseconds, or zero.
    gate_end: AtomicU64,
    back_off_end: AtomicU64,
    /// The age of its last call, to the second.
    used_at: AtomicU64,
}

/// The settings of one call on one key.
#[derive(Clone, Copy)]
pub(crate) struct KeyRules<'a> {
    call: Call<'a>,
    key: &'a KeyLog,
}

impl WithRules for KeyRules<'_> {
    #[inline]
    fn with_rules<T>(self, work: impl FnOnce(&Rules<'_>) -> T) -> T {
        let Call { common, own, .. } = self.call;
        let (table, reading) = (&common.settings.latest(), common.settings.engine.stopwatch.read());
        let mut params = common.params(table, own, self.key.gate());
        if self.call.access == Access::Lower {
            params.capacity = self.key.own_limit().unwrap_or(params.capacity);
        }
        work(&Rules::at_reading(&params, reading))
    }
}

impl KeyLog {
    fn new(limit: u64) -> Self {
        let [limit_word, gate_end, back_off_end, used_at] = [limit, 0, 0, 0].map(AtomicU64::new);
        Self { log: Log::new(limit & !OWN), limit: limit_word, gate_end, back_off_end, used_at }
    }

    fn own_limit(&self) -> Option<u64> {
        self.limit.load(Relaxed).checked_sub(OWN)
    }

    fn sliding<'a>(&'a self, call: Call<'a>) -> Sliding<'a, KeyRules<'a>> {
        Sliding { log: &self.log, source: KeyRules { call, key: self } }
    }

    fn gate(&self) -> Gate {
        let age = |word: &AtomicU64| {
            Some(word.load(Relaxed)).filter(|&it| it > 0).map(Duration::from_nanos)
        };
        Gate { end: age(&self.gate_end), back_off_end: age(&self.back_off_end) }
    }

    fn set_gate(&self, gate: Gate) {
        self.gate_end.store(gate.end.map_or(0, nanos), Relaxed);
        self.back_off_end.store(gate.back_off_end.map_or(0, nanos), Relaxed);
    }

    fn is_paused(&self, view: &LogView<'_>) -> bool {
        u128::from(self.gate_end.load(Relaxed)) > view.rules.age().as_nanos()
    }
}

impl WindowTable {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { keys: BoundedMap::new(), max_keys, counts: Box::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.keys.entries.len()
    }

    /// Runs `verb` on the key's log. `None` if there is none to forgive.
    #[inline]
    pub(super) fn update<T>(
        &self,
        call: Call<'_>,
        limit: u64,
        verb: impl Fn(Sliding<'_, KeyRules<'_>>) -> Option<T>,
    ) -> Option<T> {
        let entries = self.keys.entries.pin();
        let known = entries.get(&call.key).and_then(|key| {
            if is_charge(call) && key.limit.load(Relaxed) != marked(limit, call) {
                key.limit.store(marked(limit, call), Relaxed);
            }
            // A log that is too short for a higher limit still keeps it, so nobody waits to replace it.
            let is_replaced =
                is_charge(call) && !key.log.fits(limit) && !self.keys.is_being_written();
            (!is_replaced).then(|| verb(key.sliding(call)))?
        });
        known.or_else(|| self.update_locked(call, limit, |_, sliding| verb(sliding)))
    }

    pub(super) fn obey(&self, call: Call<'_>, limit: u64, command: Command) {
        self.update_locked(call, limit, |key, window| {
            if command == Command::Reset {
                window.log.clear(window.source);
                key.limit.fetch_and(!OWN, Relaxed);
            }
            key.set_gate(
                command.applied_to(key.gate(), call.common.settings.engine.stopwatch.age()),
            );
            Some(())
        });
    }

    /// The same under the writers' lock, where no log is sealed.
    #[inline(never)]
    fn update_locked<T>(
        &self,
        call: Call<'_>,
        limit: u64,
        verb: impl Fn(&KeyLog, Sliding<'_, KeyRules<'_>>) -> Option<T>,
    ) -> Option<T> {
        let (mut writer, entries) = (self.keys.writer(), self.keys.entries.pin());
        if let Some(mut key) = entries.get(&call.key) {
            if is_charge(call) {
                key.limit.store(marked(limit, call), Relaxed);
                if !key.log.fits(limit) {
                    entries.insert(call.key, Self::enlarged(key, call, limit));
                    key = entries.get(&call.key)?;
                }
            }
            return verb(key, key.sliding(call));
        }
        if call.access == Access::Forgive {
            return None;
        }
        // Pauses have as many places again, as sharing one would hold up others.
        let spare = if call.access == Access::Pause { self.max_keys.max(1) } else { 0 };
        self.make_room(&mut writer, call);
        if writer.len() >= self.max_keys.saturating_add(spare) {
            self.counts.overflowed.fetch_add(1, Relaxed);
            if call.access == Access::Pause {
                return None;
            }
            let count = (self.max_keys / KEYS_PER_OVERFLOW_LIMIT).clamp(1, MOST_OVERFLOW_LIMITS);
            writer.extra.overflow.resize_with(count, || KeyLog::new(!OWN));
            let shared = &writer.extra.overflow[call.key as usize % count];
            return verb(shared, shared.sliding(call));
        }
        let key = KeyLog::new(marked(limit, call));
        let answer = verb(&key, key.sliding(call));
        if key.sliding(call).read(|view| !view.is_idle() || key.is_paused(view)) == Some(true) {
            key.used_at.store(call.common.settings.engine.stopwatch.age().as_secs(), Relaxed);
            writer.insert(&self.keys.entries, call.key, key);
        }
        answer
    }

    /// A copy with room for a higher limit. It seals the original.
    fn enlarged(old: &KeyLog, call: Call<'_>, limit: u64) -> KeyLog {
        let new = KeyLog::new(marked(limit, call));
        new.set_gate(old.gate());
        let contents = old.log.seal(old.sliding(call).source);
        let (entries, floor) = contents.expect("a log in the table is sealed only under the lock");
        new.log.extend(new.sliding(call).source, &entries, floor);
        new
    }

    fn make_room(&self, writer: &mut Writer<u64, Crowding>, call: Call<'_>) {
        let (call, is_full) = (Call { own: None, ..call }, writer.len() >= self.max_keys);
        let remove_if = |key: &KeyLog, agrees: &dyn Fn(&LogView<'_>) -> bool| {
            let agrees = |view: &LogView<'_>| (!key.is_paused(view) && agrees(view)).then_some(());
            key.log.seal_if(key.sliding(call).source, agrees).is_some()
        };
        let is_futile = is_full && writer.extra.found_no_place;
        if !is_futile {
            writer.sweep(&self.keys.entries, self.max_keys, |key, _| {
                remove_if(key, &|view| {
                    let now = view.rules.age();
                    if !view.is_idle() {
                        key.used_at.store(now.as_secs(), Relaxed);
                    }
                    let grace_end = key.used_at.load(Relaxed) + GRACE.as_secs();
                    view.is_idle() && (is_full || now.as_secs() > grace_end)
                })
            });
        }
        let was_idle = Cell::new(false);
        let is_light = |key: &KeyLog| {
            remove_if(key, &|view| {
                was_idle.set(view.is_idle());
                view.is_light(key.limit.load(Relaxed) & !OWN)
            })
        };
        let most = if is_futile { FEWEST_EXAMINED } else { MOST_EXAMINED };
        let is_full = writer.len() >= self.max_keys;
        let removed = is_full && writer.remove_one(&self.keys.entries, most, is_light);
        writer.extra.found_no_place = is_full && !removed;
        if removed && !was_idle.get() {
            self.counts.evicted.fetch_add(1, Relaxed);
        }
    }
}

fn is_charge(call: Call<'_>) -> bool {
    matches!(call.access, Access::Try | Access::Book)
}

#[inline]
fn marked(limit: u64, call: Call<'_>) -> u64 {
    if call.own.is_some() { limit | OWN } else { limit }
}
