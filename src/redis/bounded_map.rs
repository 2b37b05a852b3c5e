//! A concurrent map of bounded size that newcomers keep tidy.

use std::collections::VecDeque;
use std::hash::Hash;

use crate::sync::{Mutex, lock};

/// The most entries that one newcomer looks at, so that no call stalls to sweep the map.
const MOST_EXAMINED: usize = 16;
/// If there is room, it stops once it has seen this many in use. That is more than the one it adds,
/// so the sweep outruns any flood.
const MOST_KEPT: usize = 3;

/// Reading takes no lock.
pub(super) struct BoundedMap<K, V> {
    entries: papaya::HashMap<K, V, rapidhash::fast::RandomState>,
    /// Every key, the one that was looked at longest ago first.
    order: Mutex<VecDeque<K>>,
    most: usize,
}

impl<K: Hash + Eq + Copy, V: Clone + Default> BoundedMap<K, V> {
    pub(super) fn new(most: usize) -> Self {
        Self { entries: papaya::HashMap::default(), order: Mutex::default(), most }
    }

    /// The value of `key`, or a new one, which is kept if there is room. `is_stale` is given a value
    /// and whether room is short.
    pub(super) fn get_or_add(&self, key: K, is_stale: impl Fn(&V, bool) -> bool) -> V {
        let entries = self.entries.pin();
        if let Some(known) = entries.get(&key) {
            return known.clone();
        }
        let (mut order, mut kept) = (lock(&self.order), 0);
        for _ in 0..order.len().min(MOST_EXAMINED) {
            let is_full = order.len() >= self.most;
            if kept >= MOST_KEPT && !is_full {
                break;
            } else if entries.get(&order[0]).is_none_or(|value| is_stale(value, is_full)) {
                entries.remove(&order.remove(0).expect("it was just looked at"));
            } else {
                order.rotate_left(1);
                kept += 1;
            }
        }
        entries.get(&key).cloned().unwrap_or_else(|| {
            let value = V::default();
            if order.len() < self.most {
                order.push_back(key);
                entries.insert(key, value.clone());
            }
            value
        })
    }
}
