//! The queue of one limit's waiters, be they threads or tasks.
//!
//! It knows whose turn it is and wakes that waiter. It never touches the limit: each waiter does
//! that for itself, in `wait`, so a waiter that isn't running is never charged.

mod catch_up;
mod line;
#[cfg(feature = "async")]
mod watchdog;

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

pub(crate) use self::catch_up::TimerCatchUp;
pub(crate) use self::line::{Demand, Group, Rank};
use self::line::{Line, Seat};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicU64, Mutex, StaticU64, fence, lock};
use crate::time::Stopwatch;

/// The next place in the order of arrival, which is the same in all queues.
pub(crate) fn next_arrival() -> u64 {
    static ARRIVALS: StaticU64 = StaticU64::new(0);
    ARRIVALS.fetch_add(1, Relaxed)
}

/// What the queues know of a waiter.
pub(crate) struct Waiter {
    pub(crate) group: Group,
    pub(crate) rank: Rank,
    /// A thread always answers when it is woken. A future may never be polled again.
    pub(crate) is_thread: bool,
    /// The queues of all its limits.
    pub(crate) queues: Vec<Weak<Queue>>,
}

impl Waiter {
    fn seat(&self) -> Seat {
        (self.group, self.rank)
    }
}

/// Where a waiter stands in one queue.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    /// The priority of one who goes before it.
    pub(crate) behind: Option<Reverse<i8>>,
    /// One who goes before it waits for just the same limits.
    pub(crate) behind_own_group: bool,
    /// It wasn't in line: it is new, or it was passed over for not answering.
    pub(crate) has_joined: bool,
    /// Since it last looked, a waiter with a better rank has been first.
    pub(crate) was_outranked: bool,
    /// Callers who book ahead overtook the waiter before it, and are still about.
    pub(crate) contested: bool,
    /// What the queue has on record, so that a waiter needn't repeat it.
    pub(crate) stance: Stance,
}

/// What a waiter is going to do about one queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Stance {
    /// The permits that it has yet to book.
    pub(crate) cost: u64,
    /// Another limit is holding it up, so others may pass.
    pub(crate) aside: bool,
    /// The age at which its own timer will wake it.
    pub(crate) wakes_at: Option<Duration>,
}

struct Sleeper {
    waiter: Arc<Waiter>,
    waker: Waker,
    was_outranked: bool,
    wakes_at: Option<Duration>,
    /// When it was woken, until it answers.
    called_at: Option<Duration>,
}

pub(crate) struct Queue {
    /// Twice the number of waiters, plus one if it is anybody's turn. Written under the lock.
    summary: AtomicU64,
    pub(crate) catch_up: TimerCatchUp,
    stopwatch: Stopwatch,
    inner: Mutex<Inner>,
    #[cfg(feature = "async")]
    this: Weak<Self>,
}

struct Inner {
    line: Line<Sleeper>,
    /// Those who have booked ahead. They must hear of changes even when it isn't their turn.
    booked: Vec<Seat>,
    contested_until: Option<Duration>,
    #[cfg(feature = "async")]
    watchdog: watchdog::Watchdog,
}

/// What must wait until the lock is released, because it runs an executor's code.
#[derive(Default)]
struct Deferred {
    /// Apart from the others, so that a refund allocates nothing.
    first_call: Option<Waker>,
    more_calls: Vec<Waker>,
}

impl Queue {
    pub(crate) fn new(stopwatch: Stopwatch) -> Arc<Self> {
        Arc::new_cyclic(|_this| Self {
            summary: AtomicU64::new(0),
            catch_up: TimerCatchUp::default(),
            stopwatch,
            inner: Mutex::new(Inner {
                line: Line::new(),
                booked: Vec::new(),
                contested_until: None,
                #[cfg(feature = "async")]
                watchdog: watchdog::Watchdog::default(),
            }),
            #[cfg(feature = "async")]
            this: _this.clone(),
        })
    }

    /// The limit's stopwatch.
    pub(crate) fn stopwatch(&self) -> &Stopwatch {
        &self.stopwatch
    }

    pub(crate) fn len(&self) -> usize {
        (self.summary.load(Relaxed) / 2) as usize
    }

    /// Whether a newcomer has to line up, even if its permits are at hand.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.summary.load(Relaxed) % 2 == 1
    }

    /// The permits that go to others before a newcomer's.
    pub(crate) fn cost_ahead(&self, group: Group, priority: Reverse<i8>) -> u64 {
        lock(&self.inner).line.cost_ahead(group, priority)
    }

    /// Puts `waiter` in line if it isn't, notes that it is running, and says where it stands.
    pub(crate) fn attend(&self, waiter: &Arc<Waiter>, demand: Demand, waker: &Waker) -> Place {
        let (seat, mut waker) = (waiter.seat(), waker.clone());
        let place = self.edit(Some(seat), |inner, deferred| {
            let (has_joined, was_outranked) = match inner.line.get_mut(seat) {
                Some(sleeper) => {
                    std::mem::swap(&mut sleeper.waker, &mut waker);
                    (sleeper.called_at, sleeper.wakes_at) = (None, None);
                    (false, std::mem::take(&mut sleeper.was_outranked))
                }
                None => {
                    self.insert(inner, deferred, waiter, demand, &mut waker);
                    (true, false)
                }
            };
            let front = inner.line.front_of(waiter.group).filter(|&rank| rank < waiter.rank);
            let first = inner.line.first().map(|(_, rank)| rank).filter(|&it| it < waiter.rank);
            let behind = front.into_iter().chain(first).min().map(|rank| rank.priority);
            #[cfg(feature = "async")]
            if behind.is_none() {
                inner.watchdog.first_has_answered();
            }
            let contested = inner.contested_until.is_some_and(|it| self.stopwatch.age() <= it);
            let (cost, aside) = inner.line.stance(seat);
            let stance = Stance { cost, aside, wakes_at: None };
            Place {
                behind,
                behind_own_group: front.is_some(),
                has_joined,
                was_outranked,
                contested,
                stance,
            }
        });
        // Pairs with the fence in `Limit::wake`: that sees this waiter, or this sees its change.
        fence(SeqCst);
        place
    }

    fn insert(
        &self,
        inner: &mut Inner,
        deferred: &mut Deferred,
        waiter: &Arc<Waiter>,
        demand: Demand,
        waker: &mut Waker,
    ) {
        // They may hand their bookings back, to let a higher priority go first.
        for &seat in &inner.booked {
            if waiter.rank.priority < seat.1.priority {
                self.call(&mut inner.line, seat, deferred);
            }
        }
        let (waker, waiter) = (std::mem::replace(waker, Waker::noop().clone()), Arc::clone(waiter));
        let seat = waiter.seat();
        let sleeper =
            Sleeper { waiter, waker, was_outranked: false, wakes_at: None, called_at: None };
        inner.line.insert(seat, demand, sleeper);
    }

    /// Notes how `waiter` is going to sleep. Returns whether it was standing aside and no longer
    /// is: it may have missed its call meanwhile, so it has to look again.
    pub(crate) fn take_stance(&self, waiter: &Waiter, stance: Stance) -> bool {
        let seat = waiter.seat();
        self.edit(Some(seat), |inner, _| {
            let Some(sleeper) = inner.line.get_mut(seat) else { return false };
            sleeper.wakes_at = stance.wakes_at;
            inner.booked.retain(|&other| other != seat);
            inner.booked.extend((stance.cost == 0).then_some(seat));
            inner.line.set(seat, stance.cost, stance.aside)
        })
    }

    /// Returns its waker, if it was in line.
    pub(crate) fn leave(&self, waiter: &Waiter) -> Option<Waker> {
        let left = self.edit(None, |inner, _| {
            let was_aside = inner.line.stance(waiter.seat()).1;
            let left = inner.remove(waiter.seat())?;
            // It may have taken its permits without coming back, which is no overtaking either.
            if let Some(first) = inner.line.first().filter(|it| was_aside && waiter.rank < it.1) {
                inner.line.get_mut(first)?.was_outranked = true;
            }
            Some(left)
        });
        left.map(|sleeper| sleeper.waker)
    }

    /// Has the waiters who come first within `span` book ahead at once.
    pub(crate) fn contest_for(&self, span: Duration) {
        lock(&self.inner).contested_until = self.stopwatch.age().checked_add(span);
    }

    /// Has the first waiter, and any that have booked, look at the limit again.
    pub(crate) fn wake(&self) {
        if self.is_busy() {
            self.edit(None, |inner, deferred| {
                for seat in inner.line.first().into_iter().chain(inner.booked.iter().copied()) {
                    self.call(&mut inner.line, seat, deferred);
                }
            });
        }
    }

    /// Makes a `change` under the lock, and calls whoever it makes first, unless that is `running`.
    fn edit<T>(
        &self,
        running: Option<Seat>,
        change: impl FnOnce(&mut Inner, &mut Deferred) -> T,
    ) -> T {
        let (mut deferred, mut inner) = (Deferred::default(), lock(&self.inner));
        let was_first = inner.line.first();
        let answer = change(&mut inner, &mut deferred);
        let first = inner.line.first();
        if first != was_first {
            if let Some(passed) = was_first.filter(|&seat| Some(seat) != running)
                && let Some(sleeper) = inner.line.get_mut(passed)
            {
                sleeper.was_outranked = true;
            }
            if let Some(seat) = first.filter(|&seat| Some(seat) != running) {
                self.call(&mut inner.line, seat, &mut deferred);
            }
        }
        self.summary.store(2 * inner.line.len() as u64 + u64::from(first.is_some()), Relaxed);
        #[cfg(feature = "async")]
        let alarm = inner.plan_alarm();
        drop(inner);
        deferred.first_call.into_iter().chain(deferred.more_calls).for_each(Waker::wake);
        #[cfg(feature = "async")]
        self.set_alarm(alarm);
        answer
    }

    /// Wakes the waiter at `seat`, unless it has yet to answer an earlier call.
    fn call(&self, line: &mut Line<Sleeper>, seat: Seat, deferred: &mut Deferred) {
        if let Some(sleeper) = line.get_mut(seat).filter(|it| it.called_at.is_none()) {
            sleeper.called_at = Some(self.stopwatch.age());
            match deferred.first_call {
                None => deferred.first_call = Some(sleeper.waker.clone()),
                Some(_) => deferred.more_calls.push(sleeper.waker.clone()),
            }
        }
    }
}

impl Inner {
    fn remove(&mut self, seat: Seat) -> Option<Sleeper> {
        self.booked.retain(|&other| other != seat);
        self.line.remove(seat)
    }
}
