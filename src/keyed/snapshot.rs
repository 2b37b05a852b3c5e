//! A whole table across a restart.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use super::common::Moment;
use super::directory::Directory;
use super::eviction::Room;
use super::hash::{KeyHasher, Seed, as_key};
use super::open_key::OpenKey;
use super::table::Table;
use crate::error::ConfigError;
use crate::flavors::{Content, Need, SavedNotes, Snapshot, Use};
use crate::packed::{Masked, OwnedWord, State};
use crate::policy::{Policy, check};
use crate::time::{nanos, saturate};

const VERSION: u32 = 1;

/// What all keys of a [`Keyed`](crate::Keyed) table had used, to carry across a restart.
///
/// Needs the feature `keyed`. With `serde` it can be written to any format. [The manual] describes
/// the fields, which later releases will read.
///
/// It has the seed of the table's hash, so keep it as secret as the keys.
///
/// **A key's `Hash` must feed the hasher the same data in both programs.** Strings and integers do, and so does a
/// derived `Hash` while its fields and variants keep their types and order. The standard library doesn't
/// promise that for its other types, such as `IpAddr`, between its versions or across byte orders.
///
/// [The manual]: crate::manual::formats#a-tables-snapshot
#[derive(Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct KeyedSnapshot {
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "crate::flavors::version::<_, VERSION>")
    )]
    version: u32,
    seed: Seed,
    key_type: u64,
    since_first_step_nanos: u64,
    /// An unknown key, with the table's policy and pause.
    table: Snapshot,
    /// Each with its `since_step_nanos`.
    own_policies: Vec<(Policy, u64)>,
    keys: Vec<SavedKey>,
    checksum: u64,
}

/// Its hash, its place in the own policies from 1 or else 0, `refill_nanos`, `returns`, and the rest.
/// A tuple, as a million sets of names would be most of a text.
#[derive(Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct SavedKey(u64, u32, u64, Vec<(u64, u64)>, Option<Box<Rare>>);

#[derive(Clone, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
struct Rare {
    pause_nanos: u64,
    coolness: f64,
    notes: Option<SavedNotes>,
    /// Its permits, and the nanoseconds since they were due, until they are back, and between returns.
    uncounted: Option<(u64, i64, u64, u64)>,
}

/// The hash of the name of `K` without its modules, which change more often than the type does.
pub(super) fn key_type<K>() -> u64 {
    let parts =
        std::any::type_name::<K>().split_inclusive(|it: char| !it.is_alphanumeric() && it != '_');
    let name = String::from_iter(parts.filter(|part| !part.ends_with(':')));
    KeyHasher::fixed().hash_with(|chain| chain.write(name.as_bytes()))
}

impl KeyedSnapshot {
    /// A text format may not give back the last bit of a float, so those count only roughly.
    fn checksum(&self) -> u64 {
        let rough = |number: f64| (number * 256.0) as u64;
        let exact = |policy: Policy| {
            let mut numbers = policy.numbers();
            if let Policy::WarmingUp(it) = policy {
                numbers[4] = rough(it.get_cold_factor());
            }
            numbers.into_iter()
        };
        KeyHasher::fixed().hash_with(|chain| {
            let table = &self.table;
            let times = [table.taken_at_unix_nanos, table.refill_nanos, table.since_step_nanos];
            let numbers = self.seed.into_iter().chain(times);
            let more = [table.pause_nanos, self.since_first_step_nanos, self.keys.len() as u64];
            numbers.chain(more).chain(exact(table.policy)).for_each(|it| chain.write_u64(it));
            table.notes.iter().for_each(|notes| notes.hash_stably(chain));
            for &(policy, since_step) in &self.own_policies {
                exact(policy).chain([since_step]).for_each(|it| chain.write_u64(it));
            }
            for SavedKey(hash, policy, refill_nanos, returns, rare) in &self.keys {
                (hash, policy, refill_nanos).hash(chain);
                returns.iter().for_each(|pair| pair.hash(chain));
                if let Some(rare) = rare {
                    chain.write_u64(rare.pause_nanos);
                    chain.write_u64(rough(rare.coolness));
                    rare.uncounted.iter().for_each(|it| it.hash(chain));
                    rare.notes.iter().for_each(|notes| notes.hash_stably(chain));
                }
            }
        })
    }

    /// Adds `key`, unless it can't be told from an unknown one.
    fn push(
        &mut self,
        places: &mut HashMap<Policy, u32>,
        hash: u64,
        key: OpenKey,
        now: &Moment<'_>,
    ) {
        let (is_own, uncounted) = (key.plan.is_some(), key.uncounted);
        if !is_own && matches!(key.need(now), Need::IdleSince(_)) {
            return;
        }
        let saved = key.into_snapshot(self.table.policy, now);
        let place = is_own.then(|| {
            *places.entry(saved.policy).or_insert_with(|| {
                self.own_policies.push((saved.policy, saved.since_step_nanos));
                self.own_policies.len() as u32
            })
        });
        let uncounted = uncounted.map(|it| {
            let since = now.age().as_nanos() as i128 - it.due;
            let since = since.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            (it.permits, since, nanos(it.back_at.saturating_sub(now.age())), nanos(it.interval))
        });
        let Snapshot { pause_nanos, coolness, notes, refill_nanos, returns, .. } = saved;
        let rare = Some(Rare { pause_nanos, coolness, notes, uncounted })
            .filter(|it| *it != Rare::default());
        self.keys.push(SavedKey(
            hash,
            place.unwrap_or(0),
            refill_nanos,
            returns,
            rare.map(Box::new),
        ));
    }

    /// One key's, checked.
    fn of_key(
        &self,
        SavedKey(hash, place, refill_nanos, returns, rare): &SavedKey,
    ) -> Result<Snapshot, ConfigError> {
        let (policy, since_step_nanos) = match place.checked_sub(1) {
            None => Some((self.table.policy, self.table.since_step_nanos)),
            Some(index) => self.own_policies.get(index as usize).copied(),
        }
        .filter(|_| *hash == as_key(*hash))
        .ok_or_else(|| damaged("field keys", "a hash and a listed policy for each"))?;
        let Rare { pause_nanos, coolness, notes, .. } =
            rare.as_deref().cloned().unwrap_or_default();
        let saved = Snapshot {
            taken_at_unix_nanos: self.table.taken_at_unix_nanos,
            refill_nanos: *refill_nanos,
            returns: returns.clone(),
            since_step_nanos,
            pause_nanos,
            coolness,
            notes,
            ..Snapshot::full(policy)
        };
        saved.check().map(|()| saved)
    }

    /// The use that a key's policy has no room for, at the wall time `wall`.
    fn uncounted(&self, key: &SavedKey, wall: u64, age: Duration) -> Option<Use> {
        let (permits, since, until, interval) = key.4.as_ref()?.uncounted?;
        let since =
            i128::from(since) + i128::from(wall.saturating_sub(self.table.taken_at_unix_nanos));
        let (due, back_at) = (age.as_nanos() as i128 - since, age + self.table.left(until, wall));
        Use { permits, due, back_at, interval: Duration::from_nanos(interval) }.left_at(age)
    }
}

fn damaged(part: &str, allowed: &str) -> ConfigError {
    ConfigError::new("snapshot", part, allowed)
}

/// Shows neither the seed nor the keys.
impl fmt::Debug for KeyedSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedSnapshot")
            .field("policy", &self.table.policy)
            .field("keys", &self.keys.len())
            .finish_non_exhaustive()
    }
}

impl Table {
    /// All times are counted from its start. Tickets are instants, so later charges stay exact.
    pub(super) fn snapshot(&self, key_type: u64) -> KeyedSnapshot {
        // Held throughout, so that all keys are under the same settings.
        let (writer, now) = (self.common.settings.writer(), &self.common.moment());
        let taken_at_unix_nanos = nanos(self.common.stopwatch().clock.wall_time());
        let stranger = OpenKey::unknown(None, Duration::ZERO, now).content;
        let table = Snapshot::of(writer.policy(), stranger, &now.rules(&now.table), &now.table);
        let mut saved = KeyedSnapshot {
            version: VERSION,
            seed: self.common.hasher.seed(),
            key_type,
            since_first_step_nanos: saturate(
                (self.common.steps_began + now.age().as_nanos() as i128).max(0).unsigned_abs(),
            ),
            table: Snapshot { taken_at_unix_nanos, ..table },
            own_policies: Vec::new(),
            keys: Vec::new(),
            checksum: 0,
        };
        let (mut places, mut copies, mut next) = (HashMap::new(), Vec::new(), Some(0));
        while let Some(first) = next {
            // Newcomers to a page wait only while it is copied.
            let page = self.pages.lock_page_of(first);
            copies.extend(
                page.slots().map(|slot| (slot.key(), page.copy(slot, &self.common, false))),
            );
            next = page.last().checked_add(1);
            drop(page);
            for (hash, copied) in copies.drain(..) {
                saved.push(&mut places, hash, OpenKey::open(copied, now), now);
            }
        }
        KeyedSnapshot { checksum: saved.checksum(), ..saved }
    }

    /// Replaces all keys with those of `saved`, whose type is called `name`.
    pub(super) fn restore(
        &mut self,
        saved: &KeyedSnapshot,
        key_type: u64,
        name: &str,
    ) -> Result<(), ConfigError> {
        if saved.checksum != saved.checksum() {
            return Err(damaged("checksum", "that of its contents, which are damaged"));
        } else if saved.key_type != key_type {
            return Err(damaged("key_type", &format!("{key_type}, that of this table's `{name}`")));
        }
        let own_policies = saved.own_policies.iter().map(|it| it.0);
        own_policies.chain([saved.table.policy]).try_for_each(check)?;
        saved.table.check()?;

        let stopwatch = self.common.stopwatch();
        let (wall, age) = (nanos(stopwatch.clock.wall_time()), stopwatch.age());
        let passed = wall.saturating_sub(saved.table.taken_at_unix_nanos);
        let since_first_step = i128::from(saved.since_first_step_nanos) + i128::from(passed);
        self.common
            .start_over(since_first_step - age.as_nanos() as i128, saved.table.gate(age, wall));
        let max_keys = self.room.max_keys;
        (self.common.hasher, self.pages) = (KeyHasher::new(saved.seed), Directory::new());
        // Room for twice as many, so that it neither sweeps nor pushes out.
        self.room = Room::new(saved.keys.len().saturating_mul(2).max(max_keys));
        let restored = self.add_all(saved, wall);
        self.room.max_keys = max_keys;
        restored
    }

    fn add_all(&self, saved: &KeyedSnapshot, wall: u64) -> Result<(), ConfigError> {
        let (common, now) = (&self.common, &self.common.moment());
        let has_changed = saved.table.policy != common.settings.writer().policy();
        let of_table = has_changed.then(|| common.plan(saved.table.policy));
        let own = saved.own_policies.iter().map(|it| Some(common.plan(it.0)));
        let plans = Vec::from_iter([of_table].into_iter().chain(own));
        let open = |key: &Snapshot, place: u32, uncounted| {
            let mut key = OpenKey {
                uncounted,
                ..OpenKey::restored(key, plans[place as usize].clone(), wall, now)
            };
            if place == 0 {
                key.switch(None, now);
            }
            key
        };
        if let Content::Ticket(_, ledger) = open(&saved.table, 0, None).content {
            common.stranger.store(Masked::new(State::at(ledger.state.ticket), now.table.mask));
        }
        let mut page = self.pages.lock_page_of(0);
        for key @ &SavedKey(hash, place, ..) in &saved.keys {
            let key = open(&saved.of_key(key)?, place, saved.uncounted(key, wall, now.age()));
            while !(page.first..=page.last()).contains(&hash)
                || self.room.grow(&self.pages, &mut page)
            {
                drop(page);
                page = self.pages.lock_page_of(hash);
            }
            if page.find(hash).is_some() {
                return Err(damaged("field keys", "without two of the same hash"));
            }
            self.insert(&mut page, hash, key, now);
        }
        Ok(())
    }
}
