//! A central bucket, from which each thread draws batches into its own shard.
//!
//! The central bucket is a whole limiter with the user's policy, and has charged every permit that is
//! in a shard. Only a try uses a shard. Any other call first *settles* its own: it ends the lease and
//! gives back what is left. Permits go back like those of a grant, as far as they still count, so
//! however long a thread stalls on the way, they can't come on top of a full bucket.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::leases::Leases;
use super::shard::Shard;
use super::threads::{MOST_THREADS, Numbers, own_number};
use crate::account::{Account, AccountId, Command, Receipt};
use crate::error::{ConfigError, Denied};
use crate::flavors::{
    Access, CONTINUOUS, Decide, Flavor, Holder, Ledger, OwnWord, Single, Sliding, UnlessSealed,
};
use crate::packed::{Arithmetic, Attempt, Booking, Masked, Params, Rules, State, State64, Word};
use crate::policy::{Algorithm, Bucket};
use crate::queue::Queue;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicU64, Mutex, fence, lock};
use crate::time::{Clock, SharedReading, Stopwatch, Ticks, nanos};

/// The shards hold at most one part in this many of the capacity. After idling they may be empty or
/// out of reach, and a busy thread's draw comes on top, which costs a burst two such parts.
const PARTS: u64 = 32;
/// A smaller batch would cost more to move than it saves.
const SMALLEST_BATCH: u64 = 8;
/// After a look for a batch has found none, the next comes after so many grants.
const MISSES_PER_LOOK: u64 = 16;
/// A thread that has found all leases taken for this long ends them, as their threads may be idle.
const MISSES_PER_TURN: u64 = 1 << 14;
/// In overload a shard never finds a whole batch at hand, and every call would go to the central
/// bucket. So a thread that was refused stays away for this long, and then draws what was earned...
const AWAY: Duration = Duration::from_micros(10);
/// ...if that is at least this much.
const FEWEST_EARNED: u64 = 32;

/// Twice the cores. The floor is for a program that pins the asking thread first.
static MOST_LEASES: LazyLock<u64> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    (2 * cores as u64).clamp(8, 256).next_power_of_two()
});

pub(super) struct ShardedBucket {
    pub(super) central: Single,
    /// By the threads' numbers. A stepped bucket has none.
    shards: Box<[CachePadded<Shard>]>,
    leases: Leases,
    /// The shift from the capacity to a batch, or zero if it is too small to share out. These three
    /// are relaxed: they change only while the leases are closed, and reopening them releases.
    shift: AtomicU64,
    /// The most permits that a try can get without ending the leases.
    largest_try: AtomicU64,
    stays_away: AtomicU64,
    /// What shards have left from before this epoch is forgiven or forfeit, and doesn't go back.
    void_before: AtomicU64,
    numbers: Arc<Numbers>,
    /// How many threads had ended when their shards were last settled.
    exits_seen: AtomicU64,
    /// Orders changes. Takers never touch it.
    changing: Mutex<()>,
}

/// The central word, under settings that leave room for the shards.
struct CentralWord<'a> {
    word: OwnWord<'a, State64>,
    bucket: &'a ShardedBucket,
}

impl Word for CentralWord<'_> {
    #[inline(always)]
    fn load(&self) -> Masked {
        self.word.load()
    }

    #[inline(always)]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        self.word.replace(old, new)
    }

    #[inline(always)]
    fn commit(
        &self,
        old: Masked,
        new: State,
        mask: u64,
        forgotten: impl FnOnce() -> Ticks,
    ) -> bool {
        self.word.commit(old, new, mask, forgotten)
    }

    #[inline(always)]
    fn adapt(&self, mut params: Params) -> Params {
        params.window -= self.bucket.set_aside(params.window).min(params.window);
        params
    }

    #[inline(always)]
    fn address(&self) -> usize {
        self.word.address()
    }
}

impl ShardedBucket {
    pub(super) fn new(policy: Bucket, clock: Clock) -> Result<Self, ConfigError> {
        let count =
            if policy.is_stepped() { 0 } else { MOST_THREADS.min(8 * *MOST_LEASES as usize) };
        let (central, numbers) = (Single::new(policy.into(), clock)?, Numbers::of_process());
        let bucket = Self {
            central,
            shards: (0..count).map(|_| CachePadded::default()).collect(),
            leases: Leases::default(),
            shift: AtomicU64::new(0),
            largest_try: AtomicU64::new(0),
            stays_away: AtomicU64::new(0),
            void_before: AtomicU64::new(0),
            exits_seen: AtomicU64::new(numbers.exits()),
            numbers,
            changing: Mutex::new(()),
        };
        bucket.plan();
        Ok(bucket)
    }

    /// Works out the batch, after the settings have been made or changed.
    fn plan(&self) {
        let capacity = self.central.largest_try();
        let leases = (capacity / PARTS / SMALLEST_BATCH).min(*MOST_LEASES);
        let is_shared_out = leases >= 2 && !self.shards.is_empty() && capacity < u64::MAX;
        let shift = if is_shared_out { PARTS.ilog2() + leases.ilog2() } else { 0 };
        // The bucket must hold what is earned meanwhile, with room to spare, or the rate would drop.
        let earned = self.central.earned_in(AWAY);
        let fits = is_shared_out && earned <= capacity / 4 && capacity >> shift >= FEWEST_EARNED;
        self.shift.store(shift.into(), Relaxed);
        self.largest_try.store(capacity - capacity / PARTS, Relaxed);
        self.stays_away.store((fits && earned >= FEWEST_EARNED).into(), Relaxed);
    }

    /// Runs `change` on the central bucket while no shard is in use.
    ///
    /// If it `replaces` the balance, what shards have left no longer belongs to that.
    pub(super) fn change<T>(&self, replaces: bool, change: impl FnOnce(&Single) -> T) -> T {
        let _changing = lock(&self.changing);
        self.settle_within_reach();
        self.release(self.leases.end_all(true));
        if replaces {
            // A thread that is giving permits back either has done so before `change`, or loses its
            // CAS to the new version, which releases this store.
            self.void_before.store(self.leases.epoch(), Relaxed);
            self.central.renew();
        }
        let answer = change(&self.central);
        self.plan();
        self.leases.reopen();
        answer
    }

    /// What the leases take off the central bucket's `window`.
    #[inline(always)]
    fn set_aside(&self, window: Ticks) -> Ticks {
        let counted = self.leases.tally().counted();
        counted.saturating_mul((window >> self.shift.load(Relaxed)) + 1)
    }

    #[inline(always)]
    fn word(&self) -> CentralWord<'_> {
        CentralWord { word: self.central.narrow(), bucket: self }
    }

    #[inline]
    fn on_central<T>(&self, access: Access, decide: impl Decide<T>) -> T {
        self.central.update_through(&self.word(), &CONTINUOUS, access, decide)
    }

    /// Lets the central bucket hold what `count` leases that have ended had set aside.
    ///
    /// It first forgets the idle time that it had no room for, which their shards may have spent.
    fn release(&self, count: u64) -> Option<Receipt> {
        let forget_idle = |rules: &Rules<'_>, ledger: &mut Ledger| {
            let booking = CONTINUOUS.book(rules, ledger.state, 0);
            ledger.state = booking.state;
            self.receipt(rules, booking.state)
        };
        let receipt = (count > 0).then(|| self.on_central(Access::Try, forget_idle))?;
        self.leases.release(count);
        Some(receipt)
    }

    /// For permits that have left the central bucket in `state`, counted against its whole capacity.
    fn receipt(&self, rules: &Rules<'_>, state: State) -> Receipt {
        let mut params = *rules.params;
        params.window = params.cost(params.capacity);
        let rules = &Rules { params: &params, ..*rules };
        Receipt::new(rules, 0, Booking { state, due: 0 }, CONTINUOUS.fullest(rules))
    }

    /// Ends the lease of `shard`, for its owner, and gives back what it has left.
    ///
    /// False if that has to be put off, because another thread has ended the lease and may not have
    /// released it. Until then a central bucket that is nearly full would forget the permits.
    fn settle(&self, shard: &Shard) -> bool {
        let epoch = shard.epoch();
        if epoch != 0 {
            let was_live = self.leases.end_one(epoch);
            if !was_live && self.leases.tally().is_any_ending() {
                return false;
            }
            let (left, drawn) = shard.empty();
            let released = self.release(was_live.into());
            self.give_back(left, released.or(drawn), epoch);
        }
        true
    }

    fn give_back(&self, permits: u64, receipt: Option<Receipt>, epoch: u64) {
        let Some(receipt) = receipt.filter(|_| permits > 0) else { return };
        self.on_central(Access::Forgive, move |rules: &Rules<'_>, ledger: &mut Ledger| {
            if epoch >= self.void_before.load(Relaxed) {
                let mut params = *rules.params;
                params.window = params.cost(params.capacity).min(self.central.params().window);
                CONTINUOUS.give_back(
                    &Rules { params: &params, ..*rules },
                    ledger,
                    &receipt,
                    permits,
                );
            }
        });
        self.central.wake();
    }

    /// Settles this thread's shard, and those of threads that have ended.
    #[inline(never)]
    fn settle_within_reach(&self) {
        if let Some(shard) = self.shards.get(own_number()) {
            shard.next_draw.store(0, Relaxed);
            self.settle(shard);
        }
        let exits = self.numbers.exits();
        if exits != self.exits_seen.load(Relaxed) {
            self.exits_seen.store(exits, Relaxed);
            for (number, shard) in self.shards.iter().enumerate().filter(|(_, it)| it.epoch() != 0)
            {
                if self.numbers.stand_in(number, || self.settle(shard)) == Some(false) {
                    self.exits_seen.store(exits.wrapping_sub(1), Relaxed);
                }
            }
        }
    }

    /// A try that the thread's own shard can't cover.
    #[inline(never)]
    fn try_elsewhere(&self, permits: u64, takes: bool, shared: &mut SharedReading) -> Attempt {
        self.numbers.enrol();
        let shard = self.shards.get(own_number());
        let next_draw = shard.map_or(0, |shard| shard.next_draw.load(Relaxed));
        if next_draw != 0
            && let away @ 1.. = next_draw.saturating_sub(nanos(self.central.age()))
            && away <= nanos(AWAY)
        {
            return Attempt::Refused(Denied::after(Duration::from_nanos(away)));
        }
        if permits > self.largest_try.load(Relaxed) && self.leases.tally().live() > 0 {
            self.settle_within_reach();
            self.release(self.leases.end_all(false));
        } else if shard.is_some_and(|shard| shard.left() > 0) {
            self.settle_within_reach();
        }
        let (word, settings) = (&self.word(), self.central.settings());
        let attempt = match takes {
            true => settings.try_words::<true>((word, word), permits, shared),
            false => settings.try_words::<false>((word, word), permits, shared),
        };
        match (attempt, shard) {
            (Attempt::Refused(_), _) if self.numbers.exits() != self.exits_seen.load(Relaxed) => {
                Attempt::Unsure
            }
            (Attempt::Refused(denied), Some(shard))
                if permits == 1 && self.stays_away.load(Relaxed) != 0 =>
            {
                Attempt::Refused(self.stay_away(shard, denied))
            }
            (Attempt::Granted(reading), Some(shard)) if takes => {
                self.refill(shard, permits, next_draw != 0);
                Attempt::Granted(reading)
            }
            (attempt, _) => attempt,
        }
    }

    fn stay_away(&self, shard: &Shard, denied: Denied) -> Denied {
        let is_brief = denied.retry_after().is_some_and(|wait| wait <= AWAY);
        shard.next_draw.store(if is_brief { nanos(self.central.age() + AWAY) } else { 0 }, Relaxed);
        if is_brief { Denied::after(AWAY) } else { denied }
    }

    /// Draws a batch into an empty shard, after a grant of `permits`. Unless the thread has stayed
    /// away, that is only if a whole one is at hand, so that scarce permits aren't hoarded.
    fn refill(&self, shard: &Shard, permits: u64, has_stayed_away: bool) {
        let misses = shard.misses.load(Relaxed);
        shard.misses.store(misses + 1, Relaxed);
        if !misses.is_multiple_of(MISSES_PER_LOOK) && !has_stayed_away {
            return;
        }
        let (tally, shift) = (self.leases.tally(), self.shift.load(Relaxed));
        let (epoch, most_leases) = (tally.epoch(), (1 << shift) / PARTS);
        if shard.epoch() != epoch {
            if !self.settle(shard) {
                return;
            }
            if !tally.has_room(most_leases) {
                if misses >= MISSES_PER_TURN && tally.live() > 0 {
                    shard.misses.store(0, Relaxed);
                    self.release(self.leases.end_all(false));
                }
                return;
            }
        }
        let draw = |rules: &Rules<'_>, ledger: &mut Ledger| {
            let batch = rules.params.capacity >> shift;
            let drawn = CONTINUOUS.available(rules, ledger.state).clamp(0, batch.into()) as u64;
            let least = if has_stayed_away { 1 } else { batch };
            (drawn >= least && permits <= batch / 2 && !rules.is_paused()).then(|| {
                ledger.state = CONTINUOUS.book(rules, ledger.state, drawn).state;
                (drawn, drawn == batch, self.receipt(rules, ledger.state))
            })
        };
        shard.next_draw.store(0, Relaxed);
        let Some((mut drawn, is_whole, receipt)) = self.on_central(Access::Try, draw) else {
            return;
        };
        if shard.epoch() != epoch {
            if !self.leases.begin(epoch, most_leases) {
                return self.give_back(drawn, Some(receipt), epoch);
            }
            // The central bucket made no room until now, and may have earned some of them again.
            // The clock is read after the lease can be seen, so whoever missed that had read it before.
            fence(SeqCst);
            let stopwatch = self.central.stopwatch();
            let now = stopwatch.age_at(stopwatch.read_in_order(0));
            let passed = now.saturating_sub(receipt.scale.age(receipt.booked_at));
            let counting = receipt.used.saturating_sub(receipt.scale.ticks(passed));
            drawn = drawn.min(self.central.params().earned_in(counting));
        }
        shard.fill(drawn, epoch, receipt);
        shard.misses.store(0, Relaxed);
        if !is_whole {
            shard.next_draw.store(nanos(self.central.age() + AWAY), Relaxed);
        }
    }

    /// The permits in the shards of other threads.
    fn resting(&self) -> u64 {
        let tally = self.leases.tally();
        let live = self.shards.iter().filter(|shard| shard.epoch() == tally.epoch());
        live.take(tally.live() as usize).map(|shard| shard.left()).sum()
    }
}

impl Holder for ShardedBucket {
    type Source<'a> = <Single as Holder>::Source<'a>;

    #[inline(always)]
    fn algorithm(&self) -> Algorithm {
        self.central.algorithm()
    }

    fn stopwatch(&self) -> &Stopwatch {
        self.central.stopwatch()
    }

    #[inline(always)]
    fn identity(&self) -> AccountId {
        self.central.identity()
    }

    fn params(&self) -> Params {
        self.central.params()
    }

    #[inline(always)]
    fn try_quickly<const TAKE: bool>(&self, permits: u64, shared: &mut SharedReading) -> Attempt {
        let epoch = self.leases.epoch();
        let has = |shard: &Shard| match TAKE {
            true => shard.spend(permits, epoch),
            false => shard.left() >= permits && shard.epoch() == epoch,
        };
        match self.shards.get(own_number()) {
            Some(shard) if has(shard) => Attempt::Granted(0),
            _ => self.try_elsewhere(permits, TAKE, shared),
        }
    }

    fn update<T>(
        &self,
        flavor: &(impl Flavor + ?Sized),
        access: Access,
        decide: impl Decide<T>,
    ) -> Option<T> {
        self.settle_within_reach();
        let is_full = |rules: &Rules<'_>, it: &mut Ledger| it.state.ticket <= flavor.fullest(rules);
        let has_leases = self.leases.tally().live() > 0;
        Some(match access {
            Access::Query if has_leases => {
                let (whole, resting) = (&self.central.params(), self.resting());
                self.on_central(access, move |rules: &Rules<'_>, ledger: &mut Ledger| {
                    let mut copy = Ledger::new(flavor.book(rules, ledger.state, 0).state);
                    let params = if whole.mask == rules.params.mask { whole } else { rules.params };
                    flavor.refund(rules, &mut copy, resting);
                    decide(&Rules { params, ..*rules }, &mut copy)
                })
            }
            Access::Lower => self.change(true, |central| central.update(flavor, access, decide))?,
            _ => {
                // It earns no more while the leases last, which a request for nearly all of it needs.
                if has_leases
                    && access != Access::Forgive
                    && self.on_central(Access::Query, is_full)
                {
                    self.release(self.leases.end_all(false));
                }
                self.central.update_through(&self.word(), flavor, access, decide)
            }
        })
    }

    fn on_log<T>(
        &self,
        access: Access,
        verb: impl Fn(Sliding<'_, Self::Source<'_>>) -> UnlessSealed<T>,
    ) -> Option<T> {
        self.central.on_log(access, verb)
    }

    fn obey(&self, command: Command) {
        let replaces = matches!(command, Command::BackOff(_) | Command::Reset);
        self.change(replaces, |central| central.obey(command));
    }

    #[inline]
    fn with_queue(&self, look: &mut dyn FnMut(&Queue)) {
        self.central.with_queue(look);
    }

    fn shared_queue(&self) -> Arc<Queue> {
        self.central.shared_queue()
    }
}
