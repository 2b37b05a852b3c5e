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
use crate::account::{Account, Receipt};
use crate::error::ConfigError;
use crate::flavors::{Access, CONTINUOUS, Decide, Flavor, Holder, Ledger, OwnWord, Single};
use crate::packed::{Arithmetic, Booking, Masked, Params, Rules, State, State64, Word};
use crate::policy::Bucket;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Mutex, lock};
use crate::time::{Clock, Ticks};

/// The shards hold at most one part in this many of the capacity. After idling they may be empty or
/// out of reach, and a busy thread's draw comes on top, which costs a burst two such parts.
pub(super) const PARTS: u64 = 32;
/// A smaller batch would cost more to move than it saves.
const SMALLEST_BATCH: u64 = 8;
/// In overload a shard never finds a whole batch at hand, and every call would go to the central
/// bucket. So a thread that was refused stays away for this long, and then draws what was earned...
pub(super) const AWAY: Duration = Duration::from_micros(10);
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
    pub(super) shards: Box<[CachePadded<Shard>]>,
    pub(super) leases: Leases,
    /// The shift from the capacity to a batch, or zero if it is too small to share out. These three
    /// are relaxed: they change only while the leases are closed, and reopening them releases.
    pub(super) shift: AtomicU64,
    /// The most permits that a try can get without ending the leases.
    pub(super) largest_try: AtomicU64,
    pub(super) stays_away: AtomicU64,
    /// What shards have left from before this epoch is forgiven or forfeit, and doesn't go back.
    void_before: AtomicU64,
    pub(super) numbers: Arc<Numbers>,
    /// [`Numbers::freed`], when the shards of threads that have ended were last settled.
    freed_seen: AtomicU64,
    /// Orders changes. Takers never touch it.
    changing: Mutex<()>,
}

/// The central word, under settings that leave room for the shards.
pub(super) struct CentralWord<'a> {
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
            freed_seen: AtomicU64::new(numbers.freed()),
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
        self.largest_try.store(capacity - capacity.div_ceil(PARTS), Relaxed);
        self.stays_away.store((fits && earned >= FEWEST_EARNED).into(), Relaxed);
    }

    /// Runs `change` on the central bucket while no shard is in use.
    ///
    /// If it `replaces` the balance, what shards have left no longer belongs to that.
    pub(super) fn change<T>(&self, replaces: bool, change: impl FnOnce(&Single) -> T) -> T {
        let _changing = lock(&self.changing);
        self.settle_within_reach(Access::Forgive);
        self.end_leases(true);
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
    pub(super) fn word(&self) -> CentralWord<'_> {
        CentralWord { word: self.central.narrow(), bucket: self }
    }

    #[inline]
    pub(super) fn on_central<T>(&self, access: Access, decide: impl Decide<T>) -> T {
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
    pub(super) fn receipt(&self, rules: &Rules<'_>, state: State) -> Receipt {
        let mut params = *rules.params;
        params.window = params.cost(params.capacity);
        let rules = &Rules { params: &params, ..*rules };
        Receipt::new(rules, 0, Booking { state, due: 0 }, CONTINUOUS.fullest(rules))
    }

    /// Ends all leases. What their shards have left is out of reach until their owners settle.
    pub(super) fn end_leases(&self, closes: bool) {
        self.release(self.leases.end_all(closes));
    }

    /// Ends all leases if the central bucket is full but for `taken` permits, and says whether it was.
    ///
    /// Only then does that cost nothing, as it has earned back whatever rests in a shard.
    pub(super) fn start_afresh_if_full(&self, taken: u64) -> bool {
        let is_full = self.on_central(Access::Query, |rules: &Rules<'_>, it: &mut Ledger| {
            it.state.ticket.saturating_sub(rules.params.cost(taken)) <= CONTINUOUS.fullest(rules)
        });
        if is_full {
            self.end_leases(false);
            self.leases.write_off_stranded();
        }
        is_full
    }

    /// Ends the lease of `shard`, for its owner, and gives back what it has left.
    ///
    /// False if that has to be put off, because another thread has ended the lease and may not have
    /// released it. Until then a central bucket that is nearly full would forget the permits.
    pub(super) fn settle(&self, shard: &Shard, access: Access) -> bool {
        let epoch = shard.epoch();
        if epoch != 0 {
            let was_live = self.leases.end_one(epoch);
            if !was_live && self.leases.tally().is_any_ending() {
                return false;
            }
            let (left, drawn) = shard.empty();
            let released = self.release(was_live.into());
            self.give_back(left, released.or(drawn), epoch, access);
            if !was_live {
                self.leases.recover(epoch);
            }
        }
        true
    }

    /// For a call with `access`. A try leaves out the notes of a pause, as they are under a lock.
    pub(super) fn give_back(
        &self,
        permits: u64,
        receipt: Option<Receipt>,
        epoch: u64,
        access: Access,
    ) {
        let Some(receipt) = receipt.filter(|_| permits > 0) else { return };
        let access = if access == Access::Try { access } else { Access::Forgive };
        self.on_central(access, move |rules: &Rules<'_>, ledger: &mut Ledger| {
            if epoch >= self.void_before.load(Relaxed) {
                let mut params = *rules.params;
                // In the middle of a change, those can be other settings, in other ticks.
                let whole = Some(self.central.params()).filter(|it| it.mask == params.mask);
                params.window =
                    params.cost(params.capacity).min(whole.map_or(Ticks::MAX, |it| it.window));
                let rules = &Rules { params: &params, ..*rules };
                CONTINUOUS.give_back(rules, ledger, &receipt, permits);
            }
        });
        self.central.wake();
    }

    /// Whether a shard may have lost its owner since they were last looked through.
    #[inline]
    pub(super) fn may_have_orphans(&self) -> bool {
        self.numbers.freed() != self.freed_seen.load(Relaxed)
    }

    /// Settles this thread's shard, and those of threads that have ended.
    ///
    /// A try puts that off during a pause, where `resume` would undo what it gave back.
    #[inline(never)]
    pub(super) fn settle_within_reach(&self, access: Access) {
        let (own, freed) = (self.shards.get(own_number()), self.numbers.freed());
        let may_have_orphans = freed != self.freed_seen.load(Relaxed);
        let has_ended = own.is_some_and(|it| ![0, self.leases.epoch()].contains(&it.epoch()));
        if access == Access::Try
            && (may_have_orphans || has_ended)
            && self.on_central(Access::Query, |rules: &Rules<'_>, _: &mut Ledger| rules.is_paused())
        {
            return;
        }
        if let Some(shard) = own {
            shard.next_draw.store(0, Relaxed);
            self.settle(shard, access);
        }
        if may_have_orphans {
            self.freed_seen.store(freed, Relaxed);
            for (number, shard) in self.shards.iter().enumerate() {
                if shard.epoch() != 0 {
                    self.numbers.stand_in(number, || _ = self.settle(shard, access));
                }
            }
        }
    }

    /// The permits in the shards of other threads.
    pub(super) fn resting(&self) -> u64 {
        let tally = self.leases.tally();
        let live = self.shards.iter().filter(|shard| shard.epoch() == tally.epoch());
        live.take(tally.live() as usize).map(|shard| shard.left()).sum()
    }
}
