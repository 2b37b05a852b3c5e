//! The closed entries of a log, in parts that are allocated as they are needed.

use super::slot::{Open, Slot};
use super::view::MOST_ENTRIES;
use crate::sync::OnceLock;
use crate::time::Ticks;

/// The sizes of the parts.
const FIRST: usize = 4;
const LATER: [usize; 2] = [12, MOST_ENTRIES - FIRST - 12];

/// A part that isn't there reads as empty. It is made before a slot of it is named in the open word.
pub(super) struct Ring {
    first: [Slot; FIRST],
    later: [OnceLock<Box<[Slot]>>; 2],
}

fn empty_part(len: usize) -> Box<[Slot]> {
    (0..len).map(|_| Slot::empty()).collect()
}

impl Ring {
    pub(super) fn new() -> Self {
        Self { first: [(); FIRST].map(|()| Slot::empty()), later: Default::default() }
    }

    pub(super) fn whole() -> Self {
        Self { later: LATER.map(|len| empty_part(len).into()), ..Self::new() }
    }

    #[inline]
    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.first.iter().chain(self.later.iter().map_while(OnceLock::get).flatten())
    }

    pub(super) fn slot(&self, index: u8) -> &Slot {
        self.slots().nth(index.into()).expect("its part was made before it was named")
    }

    /// A slot for `open`: one whose permits are back `now`, or else the first to be so by `due`.
    pub(super) fn free_slot(&self, open: Open, now: Ticks, due: Ticks) -> Option<u8> {
        loop {
            let (mut count, mut soonest) = (0, (Ticks::MAX, 0));
            let free = self.slots().map(Slot::load).position(|Open { entry, .. }| {
                // A copy is recognised by its time, so the slot must have another.
                if entry.returns_at != open.entry.returns_at {
                    let free_at = if entry.permits == 0 { 0 } else { entry.returns_at };
                    soonest = soonest.min((free_at, count));
                }
                count += 1;
                soonest.0 <= now
            });
            if free.is_some() || usize::from(count) == MOST_ENTRIES {
                return (soonest.0 <= due.max(now)).then_some(soonest.1);
            }
            // Made outside the cell, so that a racing caller never waits for the allocator.
            let next = usize::from(usize::from(count) > FIRST);
            let part = empty_part(LATER[next]);
            self.later[next].get_or_init(|| part);
        }
    }

    /// A ring with what `read` gives for each slot. It is asked again while it gives nothing.
    pub(super) fn copy(&self, read: impl Fn(&Slot) -> Option<Open>) -> Self {
        let copy = |slot: &Slot| loop {
            if let Some(open) = read(slot) {
                return Slot::new(open);
            }
        };
        let copy_part = |part: &OnceLock<Box<[Slot]>>| match part.get() {
            Some(slots) => Box::from_iter(slots.iter().map(copy)).into(),
            None => OnceLock::new(),
        };
        Self { first: self.first.each_ref().map(copy), later: self.later.each_ref().map(copy_part) }
    }
}
