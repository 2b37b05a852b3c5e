//! A concurrent map of bounded size that newcomers keep tidy.

use std::collections::VecDeque;
use std::hash::Hash;

use crate::sync::{Mutex, MutexGuard, lock};

/// The most entries that one newcomer looks at, so that no call stalls to sweep the table.
const MOST_EXAMINED: usize = 16;
/// If there is room, it stops once it has seen this many in use. That is more than the one it adds,
/// so the sweep outruns any flood.
const MOST_KEPT: usize = 3;

/// The hasher is seeded at random and built to hold up against chosen keys.
type Entries<K, V> = papaya::HashMap<K, V, rapidhash::fast::RandomState>;

/// Reading takes no lock. Adding and removing take one, which also guards an `X`.
pub(crate) struct BoundedMap<K, V, X = ()> {
    pub(crate) entries: Entries<K, V>,
    writer: Mutex<Writer<K, X>>,
}

/// The right to add and remove entries.
pub(crate) struct Writer<K, X> {
    /// Every key, the one that was looked at longest ago first.
    order: VecDeque<K>,
    pub(crate) extra: X,
}

impl<K: Hash + Eq, V, X: Default> BoundedMap<K, V, X> {
    pub(crate) fn new() -> Self {
        let writer = Writer { order: VecDeque::new(), extra: X::default() };
        Self { entries: Entries::default(), writer: Mutex::new(writer) }
    }

    pub(crate) fn writer(&self) -> MutexGuard<'_, Writer<K, X>> {
        lock(&self.writer)
    }
}

impl<K: Hash + Eq, X> Writer<K, X> {
    pub(crate) fn len(&self) -> usize {
        self.order.len()
    }

    /// Looks at the next few entries, and removes those that `evict` says to. `most` is the
    /// size at which there is no room.
    pub(crate) fn sweep<V>(
        &mut self,
        entries: &Entries<K, V>,
        most: usize,
        mut evict: impl FnMut(&V, &mut X) -> bool,
    ) {
        let (entries, mut kept) = (entries.pin(), 0);
        for _ in 0..self.len().min(MOST_EXAMINED) {
            let done = kept >= MOST_KEPT && self.len() < most;
            let Some(key) = self.order.front().filter(|_| !done) else { break };
            if entries.get(key).is_none_or(|value| evict(value, &mut self.extra)) {
                entries.remove(key);
                self.order.pop_front();
            } else {
                self.order.rotate_left(1);
                kept += 1;
            }
        }
    }

    /// Adds a key that isn't there.
    pub(crate) fn insert<V>(&mut self, entries: &Entries<K, V>, key: K, value: V)
    where
        K: Copy,
    {
        self.order.push_back(key);
        entries.pin().insert(key, value);
    }
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_stops_early_only_if_there_is_room() {
        for (most, expected) in [(101, MOST_KEPT), (100, MOST_EXAMINED)] {
            let (map, mut examined) = (BoundedMap::<u8, ()>::new(), 0);
            let mut writer = map.writer();
            (0..100).for_each(|key| writer.insert(&map.entries, key, ()));
            writer.sweep(&map.entries, most, |(), ()| {
                examined += 1;
                false
            });
            assert_eq!(examined, expected);
        }
    }
}
