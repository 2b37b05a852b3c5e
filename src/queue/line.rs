//! Who is waiting for one limit, and in what order. Plain data, with no lock or clock.
//!
//! A waiter for several limits is in the line of each, but *stands aside* in those that aren't
//! holding it up, so that others can pass. Waiters for the same set of limits form a *group*, and
//! only a group's front counts. Otherwise all of them would be woken in turn to stand aside,
//! whenever another limit became the bottleneck.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry::Occupied;

/// A hash of the limits that a waiter needs.
pub(crate) type Group = u64;

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) priority: Reverse<i8>,
    pub(crate) arrival: u64,
}

impl Rank {
    const FIRST: Self = Self { priority: Reverse(i8::MAX), arrival: 0 };
}

/// Names one waiter.
pub(super) type Seat = (Group, Rank);

/// What a waiter wants of this limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    /// Those that it has yet to book.
    pub(crate) permits: u64,
    /// No other limit holds it up for longer, so it will take them before other groups' newcomers.
    pub(crate) is_bottleneck: bool,
}

impl Demand {
    fn before_other_groups(self) -> u64 {
        if self.is_bottleneck { self.permits } else { 0 }
    }
}

type GroupCosts = BTreeMap<(Group, Reverse<i8>), u128>;

struct Entry<T> {
    demand: Demand,
    aside: bool,
    data: T,
}

pub(super) struct Line<T> {
    entries: BTreeMap<Seat, Entry<T>>,
    /// The front of each group that isn't standing aside.
    fronts: BTreeMap<Rank, Group>,
    /// What each group wants at each priority.
    group_costs: GroupCosts,
    /// The part of that which this limit is the bottleneck for.
    bottleneck_costs: GroupCosts,
    /// The same, summed over the groups in `fronts`.
    front_costs: BTreeMap<Reverse<i8>, u128>,
}

impl<T> Line<T> {
    pub(super) fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            fronts: BTreeMap::new(),
            group_costs: BTreeMap::new(),
            bottleneck_costs: BTreeMap::new(),
            front_costs: BTreeMap::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whose turn it is.
    pub(super) fn first(&self) -> Option<Seat> {
        self.fronts.first_key_value().map(|(&rank, &group)| (group, rank))
    }

    pub(super) fn front_of(&self, group: Group) -> Option<Rank> {
        self.members(group).next().map(|((_, rank), _)| *rank)
    }

    pub(super) fn get_mut(&mut self, seat: Seat) -> Option<&mut T> {
        self.entries.get_mut(&seat).map(|entry| &mut entry.data)
    }

    /// Its cost, and whether it is standing aside.
    pub(super) fn stance(&self, seat: Seat) -> (u64, bool) {
        self.entries.get(&seat).map_or((0, false), |entry| (entry.demand.permits, entry.aside))
    }

    /// Up to `count` fronts, and as many behind the first in its group.
    #[cfg(feature = "async")]
    pub(super) fn next_up(&self, count: usize) -> Vec<Seat> {
        let fronts = self.fronts.iter().map(|(&rank, &group)| (group, rank)).take(count);
        let behind = self.first().into_iter().flat_map(|(group, _)| self.members(group));
        fronts.chain(behind.map(|(&seat, _)| seat).take(count)).collect()
    }

    /// The permits that go to others before a newcomer in `group` with `priority`.
    pub(super) fn cost_ahead(&self, group: Group, priority: Reverse<i8>) -> u64 {
        let own = |costs: &GroupCosts| -> u128 {
            costs.range((group, Rank::FIRST.priority)..=(group, priority)).map(|it| it.1).sum()
        };
        let mut sum: u128 = self.front_costs.range(..=priority).map(|(_, cost)| cost).sum();
        sum += own(&self.group_costs);
        if self.counted_front(group).is_some() {
            sum -= own(&self.bottleneck_costs);
        }
        sum.try_into().unwrap_or(u64::MAX)
    }

    pub(super) fn insert(&mut self, seat: Seat, demand: Demand, data: T) {
        self.put(seat, Some(Entry { demand, aside: false, data }));
    }

    pub(super) fn remove(&mut self, seat: Seat) -> Option<T> {
        self.put(seat, None).map(|entry| entry.data)
    }

    /// Returns whether that brought it back from standing aside.
    pub(super) fn set(&mut self, seat: Seat, cost: u64, aside: bool) -> bool {
        if self.entries.get(&seat).is_none_or(|it| (it.demand.permits, it.aside) == (cost, aside)) {
            return false;
        }
        let Some(old) = self.put(seat, None) else { return false };
        let demand = Demand { permits: cost, ..old.demand };
        self.put(seat, Some(Entry { demand, aside, data: old.data }));
        old.aside && !aside
    }

    /// The one place where entries change, which keeps the fronts and the sums in step.
    fn put(&mut self, seat: Seat, entry: Option<Entry<T>>) -> Option<Entry<T>> {
        let (group, rank) = seat;
        let old_front = self.counted_front(group);
        let added = entry.as_ref().map_or_else(Demand::default, |entry| entry.demand);
        let old = match entry {
            Some(entry) => self.entries.insert(seat, entry),
            None => self.entries.remove(&seat),
        };
        let removed = old.as_ref().map_or_else(Demand::default, |entry| entry.demand);
        let change = |of: fn(Demand) -> u64| i128::from(of(added)) - i128::from(of(removed));
        let (key, front) = ((group, rank.priority), self.counted_front(group));
        add(&mut self.group_costs, key, change(|demand| demand.permits));
        if front != old_front {
            self.count_group(group, old_front, -1);
        } else if front.is_some() {
            add(&mut self.front_costs, rank.priority, change(Demand::before_other_groups));
        }
        add(&mut self.bottleneck_costs, key, change(Demand::before_other_groups));
        if front != old_front {
            self.count_group(group, front, 1);
        }
        old
    }

    /// Adds a group to the fronts, or with a `sign` of -1 takes it out.
    fn count_group(&mut self, group: Group, front: Option<Rank>, sign: i128) {
        let Some(front) = front else { return };
        match sign {
            1 => self.fronts.insert(front, group),
            _ => self.fronts.remove(&front),
        };
        let priorities = (group, Reverse(i8::MAX))..=(group, Reverse(i8::MIN));
        for (&(_, priority), &cost) in self.bottleneck_costs.range(priorities) {
            add(&mut self.front_costs, priority, sign * cost as i128);
        }
    }

    fn counted_front(&self, group: Group) -> Option<Rank> {
        self.members(group).next().filter(|(_, entry)| !entry.aside).map(|((_, rank), _)| *rank)
    }

    fn members(&self, group: Group) -> impl Iterator<Item = (&Seat, &Entry<T>)> {
        self.entries.range((group, Rank::FIRST)..).take_while(move |((it, _), _)| *it == group)
    }
}

/// Keeps no sum that is zero.
fn add<K: Ord>(sums: &mut BTreeMap<K, u128>, key: K, amount: i128) {
    match sums.entry(key) {
        Occupied(sum) if sum.get().saturating_add_signed(amount) == 0 => _ = sum.remove(),
        Occupied(mut sum) => *sum.get_mut() = sum.get().saturating_add_signed(amount),
        vacant if amount > 0 => _ = vacant.or_insert(amount.unsigned_abs()),
        _ => {}
    }
}
