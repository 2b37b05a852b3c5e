//! Every kind of caller at once, on three limits, from a seed. `SIMULATION_SEEDS` sets how many.

use std::future::IntoFuture;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nextfree::{All, Bucket, Bursty, Limiter, Policy, Rate, Times, io::Writer};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::io::{AsyncWriteExt, sink};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const RUN: Duration = secs(20);
const HEAVIEST: u64 = 12;
/// Late timers are made up for, by up to 3 ms, and fire on whole milliseconds.
const TIMER_SLACK: f64 = 0.004;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    Tries,
    Books,
    Waits { priority: i8 },
    WaitsForSeveral,
    GivesUp,
    HasADeadline,
    ForgetsToPoll,
    Streams,
    Pauses,
    Changes,
}

struct Limit {
    limiter: Arc<Limiter>,
    rate: u64,
    capacity: u64,
    /// When permits were used, and how many.
    uses: Mutex<Vec<(f64, u64)>>,
}

struct World {
    limits: [Limit; 3],
    start: Instant,
    longest_wait: Mutex<Duration>,
    /// How late the executor may run a task.
    latest: Duration,
}

impl World {
    fn new(random: &mut Random, latest: Duration) -> Self {
        let limit = |_| {
            let (rate, capacity) = (random.pick(&[100, 250, 1_000]), random.pick(&[HEAVIEST, 50]));
            let (policy, capacity): (Policy, _) = match random.below(4) {
                0 => (
                    Bursty::new(Rate::per_second(rate)).max_burst(millis(40)).into(),
                    rate / 25 + HEAVIEST,
                ),
                _ => (Bucket::new(Rate::per_second(rate), capacity).into(), capacity),
            };
            Limit { limiter: on_tokio_clock(policy), rate, capacity, uses: Mutex::default() }
        };
        Self {
            limits: std::array::from_fn(limit),
            start: Instant::now(),
            longest_wait: Mutex::default(),
            latest,
        }
    }

    fn used(&self, limit: usize, permits: u64) {
        self.limits[limit].uses.lock().unwrap().push((self.start.elapsed().as_secs_f64(), permits));
    }

    /// Fails if `waiter` hangs.
    async fn timed<T>(&self, waiter: impl IntoFuture<Output = T>) -> T {
        let start = Instant::now();
        let outcome = timeout(10 * RUN, waiter).await.expect("a waiter hangs");
        let mut longest = self.longest_wait.lock().unwrap();
        *longest = start.elapsed().max(*longest);
        outcome
    }

    async fn play(self: Arc<Self>, caller: Caller, home: usize, mut random: Random) {
        let Limit { limiter, rate, .. } = &self.limits[home];
        let mut writer = Writer::new(sink(), limiter);
        while self.start.elapsed() < RUN {
            let permits = random.pick(&[1, 1, 2, 5, HEAVIEST]);
            let moment = millis(1 + random.below(60));
            let used = match caller {
                Caller::Tries => {
                    sleep(moment / 10 + millis(1)).await;
                    limiter.try_acquire(1).map_or(0, |()| 1)
                }
                Caller::Books => {
                    sleep(limiter.reserve(permits)).await;
                    permits
                }
                Caller::Waits { priority } => {
                    // Or it would keep the others waiting without end, as it may.
                    sleep(millis(900) * u32::from(priority > 0)).await;
                    self.timed(limiter.request(permits).priority(priority)).await.unwrap();
                    permits
                }
                Caller::WaitsForSeveral => {
                    let other = (home + 1 + random.below(2) as usize) % 3;
                    let both =
                        All::new((&self.limits[other].limiter, Times::new(limiter, permits)));
                    self.timed(both.acquire_async(1)).await;
                    self.used(other, 1);
                    permits
                }
                Caller::GivesUp => {
                    timeout(moment, limiter.acquire_async(permits)).await.map_or(0, |_| permits)
                }
                Caller::HasADeadline => {
                    sleep(millis(5)).await;
                    let start = Instant::now();
                    let outcome = limiter.request(permits).within(3 * moment).await;
                    assert!(start.elapsed() <= 3 * moment + millis(1) + self.latest);
                    outcome.map_or(0, |_| permits)
                }
                Caller::ForgetsToPoll => {
                    let mut waiter = Box::pin(limiter.acquire_async(1));
                    if poll_once(waiter.as_mut()) {
                        self.used(home, 1);
                    }
                    sleep(20 * moment).await;
                    0
                }
                Caller::Streams => self.timed(writer.write(&[0; 999])).await.unwrap() as u64,
                Caller::Pauses => {
                    sleep(100 * moment).await;
                    limiter.pause_for(random.pick(&[moment, Duration::MAX]));
                    sleep(moment).await;
                    limiter.resume();
                    0
                }
                Caller::Changes => {
                    sleep(20 * moment).await;
                    limiter.set_rate(Rate::per_second(rate - random.below(rate / 10))).unwrap();
                    0
                }
            };
            self.used(home, used);
        }
    }
}

impl Limit {
    /// By how many permits the worst span exceeds the envelope.
    fn excess(&self) -> f64 {
        let worst = largest_burst(&self.uses.lock().unwrap(), self.rate);
        worst - self.capacity as f64 - TIMER_SLACK * self.rate as f64
    }

    fn share_used(&self) -> f64 {
        let uses = self.uses.lock().unwrap();
        let in_time = uses.iter().filter(|(at, _)| *at <= RUN.as_secs_f64());
        in_time.map(|(_, permits)| permits).sum::<u64>() as f64 / (self.rate * RUN.as_secs()) as f64
    }
}

fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    std::env::var("SIMULATION_SEEDS").map_or(usual, |it| 0..it.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn limits_hold_everyone_is_served_and_nothing_idles() {
    for seed in seeds(0..12) {
        simulate(seed, Duration::ZERO, 1).await;
    }
}

/// About one seed in ten fails: a try forgets what late waiters were to make up for, as in 27.
#[tokio::test(start_paused = true)]
async fn so_it_is_when_tasks_run_late_and_out_of_order() {
    // In 92, a waiter is only ever called by estimates.
    for seed in seeds(0..3).chain([92]) {
        simulate(seed, millis(30), 20).await;
    }
}

/// Each limit has `regulars` waiters that are always there, so it should never be idle.
async fn simulate(seed: u64, latest: Duration, regulars: usize) {
    use Caller::*;
    let (mut random, mut tasks) = (Random(seed), JoinSet::new());
    let world = Arc::new(World::new(&mut random, latest));
    let kinds = [
        Tries,
        Books,
        Waits { priority: 0 },
        Waits { priority: 1 },
        WaitsForSeveral,
        WaitsForSeveral,
        GivesUp,
        HasADeadline,
        ForgetsToPoll,
        Streams,
        Pauses,
        Changes,
    ];
    let mut callers = Vec::from_iter((0..3 * regulars).map(|it| (Waits { priority: 0 }, it % 3)));
    callers.extend((0..18).map(|_| (random.pick(&kinds), random.below(3) as usize)));
    for &(caller, home) in &callers {
        let own = random.below(u64::MAX);
        let task = Arc::clone(&world).play(caller, home, Random(own));
        tasks.spawn(run_late(task, latest, Random(!own)));
    }
    tasks.join_all().await;

    // One turn for every caller, twice over, at the slowest rate.
    let longest_wait = *world.longest_wait.lock().unwrap();
    let bound = secs(3) + millis(2 * 10 * HEAVIEST) * (regulars as u32 - 1);
    assert!(longest_wait < bound, "seed {seed}: {longest_wait:?}, {callers:?}");
    for (home, limit) in world.limits.iter().enumerate() {
        let count = |kind| callers.iter().filter(|&&it| it == (kind, home)).count() as f64;
        // Those who sleep on a booking keep their time through a pause or a change.
        let disturbed = count(Pauses) + count(Changes) > 0.0;
        let kept = if disturbed { count(Books) * HEAVIEST as f64 } else { 0.0 };
        // A waiter that was overtaken on two limits can use one's permits late, for the other.
        let overtakes = callers.iter().any(|(caller, _)| [Books, Tries].contains(caller));
        let late = if overtakes { HEAVIEST as f64 } else { 0.0 };
        // A waiter is late for its call, and the one that it calls is late again.
        let made_up = 2.0 * latest.as_secs_f64() * limit.rate as f64;
        assert!(
            limit.excess() <= kept + late + made_up + 0.01,
            "seed {seed}, {home}: {} over, {callers:?}",
            limit.excess()
        );

        // An overtaken waiter that gives up loses its request, which needs a caller that books.
        let lost = count(Books).min(1.0) * 0.15 * (count(GivesUp) + count(HasADeadline));
        // One for several limits may hold up each for as long as its request takes to earn.
        let several = callers.iter().filter(|(it, _)| *it == WaitsForSeveral).count() as f64;
        let idle = 0.02
            + 0.015 * several
            + 0.04 * count(ForgetsToPoll)
            + 0.02 * count(Pauses)
            + 0.06 * count(Changes).min(1.0)
            + lost;
        assert!(
            limit.share_used() >= 1.0 - idle,
            "seed {seed}, {home}: {} used, {callers:?}",
            limit.share_used()
        );
        assert_eq!(limit.limiter.waiting(), 0);
    }
}
