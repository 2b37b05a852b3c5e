//! One bucket, divided by weight.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use nextfree::{All, Clock, Limiter, ManualClock, Rate, Shares};
use nextfree_support::tasks::largest_burst;
use nextfree_support::*;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

const RATE: u64 = 100_000;
const CAPACITY: u64 = 2_000;

struct Disk {
    shares: Shares,
    start: Instant,
    taken: [AtomicU64; 3],
    uses: Mutex<Vec<(f64, u64)>>,
}

#[derive(Clone, Copy)]
enum Way {
    Waits,
    /// Tries until it is refused, every so many milliseconds.
    Polls(u64),
    /// One try every so many milliseconds.
    Trickles(u64),
    Streams,
}

impl Disk {
    fn new() -> Arc<Self> {
        let shares = Shares::with_clock(bucket(RATE, CAPACITY), [6, 3, 1], Clock::tokio()).unwrap();
        Arc::new(Self {
            shares,
            start: Instant::now(),
            taken: Default::default(),
            uses: Mutex::default(),
        })
    }

    fn start(self: &Arc<Self>, index: usize, way: Way, size: u64) -> JoinHandle<()> {
        let (disk, class) = (Arc::clone(self), self.shares.class(index).clone());
        tokio::spawn(async move {
            let mut stream = nextfree::io::Writer::new(tokio::io::sink(), class.clone());
            loop {
                let taken = match way {
                    Way::Waits => (class.acquire_async(size).await, size).1,
                    Way::Polls(gap) | Way::Trickles(gap) => {
                        sleep(millis(gap)).await;
                        let most = if matches!(way, Way::Polls(_)) { usize::MAX } else { 1 };
                        size * (0..most).take_while(|_| class.try_acquire(size).is_ok()).count()
                            as u64
                    }
                    Way::Streams => {
                        let bytes = vec![0; size as usize];
                        tokio::io::AsyncWriteExt::write(&mut stream, &bytes).await.unwrap() as u64
                    }
                };
                disk.taken[index].fetch_add(taken, Relaxed);
                disk.uses.lock().unwrap().push((disk.start.elapsed().as_secs_f64(), taken));
            }
        })
    }

    /// Each class gets its percentage of `RATE` within 5% over the next `span` of milliseconds.
    async fn expect(&self, span: u64, percentages: [f64; 3]) {
        self.taken.iter().for_each(|it| it.store(0, Relaxed));
        sleep(millis(span)).await;
        let got =
            self.taken.each_ref().map(|it| it.load(Relaxed) as f64 * 1e5 / (RATE * span) as f64);
        let is_near = |(got, due): (&f64, f64)| (got - due).abs() <= 0.05 * due;
        assert!(got.iter().zip(percentages).all(is_near), "{got:?} for {percentages:?}");
        assert!(got.iter().sum::<f64>() >= 0.97 * percentages.iter().sum::<f64>(), "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn busy_classes_get_their_shares_whatever_their_callers_and_sizes() {
    use Way::*;
    let mixes = [
        [(Waits, 1, 100), (Waits, 1, 100), (Waits, 1, 100)],
        [(Waits, 1, 50), (Waits, 5, 700), (Waits, 100, 300)],
        [(Waits, 30, 1_000), (Waits, 1, 20), (Waits, 2, 1_500)],
        [(Polls(3), 1, 10), (Polls(1), 2, 400), (Polls(1), 8, 5)],
        [(Waits, 1, 64), (Streams, 3, 4_096), (Polls(1), 4, 10)],
    ];
    for mix in mixes {
        let disk = Disk::new();
        let classes = mix.into_iter().enumerate();
        let tasks = Vec::from_iter(classes.flat_map(|(index, (way, count, size))| {
            Vec::from_iter((0..count).map(|_| disk.start(index, way, size)))
        }));
        sleep(millis(100)).await;
        disk.expect(4_000, [60.0, 30.0, 10.0]).await;
        tasks.iter().for_each(JoinHandle::abort);
        let burst = largest_burst(&disk.uses.lock().unwrap(), RATE);
        assert!(burst <= CAPACITY as f64 + 0.01, "{burst} {:?}", mix.map(|it| it.2));
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_idle_is_lent_by_weight_and_earns_no_credit() {
    let disk = Disk::new();
    let _backup = disk.start(2, Way::Waits, 50);
    sleep(millis(100)).await;
    disk.expect(2_000, [0.0, 0.0, 100.0]).await;
    let _middle = disk.start(1, Way::Waits, 50);
    sleep(millis(20)).await;
    disk.expect(500, [0.0, 75.0, 25.0]).await;
    // It never retries, so each of its tries has to pass.
    let light = disk.start(0, Way::Trickles(2), 40);
    sleep(millis(20)).await;
    disk.expect(2_000, [20.0, 60.0, 20.0]).await;
    light.abort();
    let busy = disk.start(0, Way::Waits, 50);
    sleep(millis(20)).await;
    disk.expect(200, [60.0, 30.0, 10.0]).await;
    busy.abort();
    sleep(millis(50)).await;
    disk.expect(500, [0.0, 75.0, 25.0]).await;
}

#[tokio::test(start_paused = true)]
async fn weights_and_the_rate_change_live() {
    let disk = Disk::new();
    let _tasks = [0, 1, 2].map(|class| disk.start(class, Way::Waits, 50));
    sleep(millis(100)).await;
    disk.shares.set_weight(2, 11).unwrap();
    disk.shares.set_rate(Rate::per_second(RATE / 2)).unwrap();
    sleep(millis(100)).await;
    disk.expect(2_000, [15.0, 7.5, 27.5]).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_bucket_of_one_is_divided_too() {
    let shares = Shares::with_clock(bucket(10, 1), [3, 1], Clock::tokio()).unwrap();
    let end = Instant::now() + secs(100);
    let count = async |class| {
        let mut count = 0;
        while tokio::time::timeout_at(end, shares.class(class).acquire_async(1)).await.is_ok() {
            count += 1;
        }
        count
    };
    let counts = tokio::join!(count(0), count(1));
    assert!(matches!(counts, (745..=755, 245..=255)), "{counts:?}");
}

#[test]
fn a_class_in_an_all_is_charged_only_with_the_others() {
    let clock = ManualClock::new();
    let shares = Shares::with_clock(bucket(1, 10), [1, 1], &clock).unwrap();
    let own = Limiter::with_clock(bucket(1, 3), &clock).unwrap();
    let both = All::new((shares.class(0), shares.class(0).clone(), &own));
    assert_eq!([2, 2].map(|it| both.try_acquire(it).is_ok()), [true, false]);
    assert_eq!(shares.class(1).available(), 8);
}

#[test]
fn bad_settings_are_named_and_change_nothing() {
    let error = |weights: Vec<u32>| Shares::new(bucket(1, 1), weights).unwrap_err().to_string();
    assert_eq!(error(vec![]), "invalid number of classes 0: must be from 1 to 1,024");
    assert_eq!(error(vec![1, 0]), "invalid weight 0: must be at least 1");
    assert!(Shares::new(bucket(1, 1), std::iter::repeat(1)).is_err());
    let shares = Shares::new(bucket(1, 1), [1, 1]).unwrap();
    assert_eq!(shares.try_class(2).unwrap_err().to_string(), "invalid class 2: must be below 2");
    assert_eq!(
        [(2, 1), (1, 0)].map(|it| shares.set_weight(it.0, it.1).unwrap_err().setting()),
        ["class", "weight"]
    );
    assert_eq!(shares.class(0).try_acquire(2).unwrap_err().retry_after(), None);
}

#[tokio::test(start_paused = true)]
async fn a_large_request_gets_past_small_ones_of_its_own_class_and_of_others() {
    let disk = Disk::new();
    let _small = [(0, Way::Polls(1)), (1, Way::Waits), (2, Way::Polls(1))]
        .map(|it| disk.start(it.0, it.1, 10));
    sleep(millis(100)).await;
    for size in [1_900, CAPACITY, 5 * CAPACITY] {
        let waited = tokio::time::timeout(secs(5), disk.shares.class(2).acquire_async(size)).await;
        assert!(waited.is_ok(), "{size}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_may_leave_permits_and_is_passed_by_no_try_of_its_own_size() {
    let disk = Disk::new();
    let _tries = disk.start(0, Way::Polls(1), 600);
    sleep(millis(100)).await;
    for leaving in [0, 1_000] {
        let request = disk.shares.class(0).request(600).leaving(leaving).within(secs(1));
        assert!(request.await.is_ok(), "{leaving}");
        _tries.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_another_limit_holds_up_keeps_nothing() {
    let (disk, paused) = (Disk::new(), tasks::on_tokio_clock(bucket(1, 1)));
    paused.pause_for(secs(60));
    let _busy = disk.start(1, Way::Waits, CAPACITY);
    let (class, mut arrivals) = (disk.shares.class(0).clone(), tokio::time::interval(millis(5)));
    tokio::spawn(async move {
        loop {
            arrivals.tick().await;
            let both = All::new((class.clone(), Arc::clone(&paused)));
            tokio::spawn(nextfree::Request::new(both, 1).into_future());
        }
    });
    sleep(millis(100)).await;
    disk.expect(2_000, [0.0, 100.0, 0.0]).await;
}

#[tokio::test(start_paused = true)]
async fn an_all_of_two_classes_pays_for_each_and_holds_up_nobody() {
    let disk = Disk::new();
    let _bystander = disk.start(2, Way::Waits, 100);
    let both = All::new((disk.shares.class(0), disk.shares.class(1)));
    for _ in 0..100 {
        timeout(secs(1), both.request(100)).await.unwrap().unwrap();
    }
    assert!(disk.taken[2].load(Relaxed) > 0);
}

/// What each class of 6:3:1 gets in half a second, in percent of 20,000/s, and the largest burst.
async fn small_bucket(capacity: u64, mix: &[(usize, Way, u64)]) -> ([f64; 3], f64) {
    let disk = Disk::new();
    disk.shares.reconfigure(bucket(20_000, capacity)).unwrap();
    let tasks = Vec::from_iter(mix.iter().map(|it| disk.start(it.0, it.1, it.2)));
    sleep(millis(500)).await;
    tasks.iter().for_each(JoinHandle::abort);
    let burst = largest_burst(&disk.uses.lock().unwrap(), 20_000);
    (disk.taken.each_ref().map(|it| it.load(Relaxed) as f64 / 100.0), burst)
}

/// Tokio's timers tick once a millisecond, in which 20 permits fall due.
#[tokio::test(start_paused = true)]
async fn waiters_get_the_whole_rate_of_a_small_bucket_in_their_shares() {
    use Way::*;
    let mixes: [(&[_], _); 5] = [
        (&[(2, Waits, 1)], [0.0, 0.0, 100.0]),
        (&[(2, Waits, 1), (1, Waits, 1), (0, Waits, 1)], [60.0, 30.0, 10.0]),
        (&[(1, Waits, 1), (2, Waits, 1), (2, Waits, 1), (2, Waits, 1)], [0.0, 75.0, 25.0]),
        (&[(0, Waits, 7), (1, Waits, 1), (2, Waits, 3)], [60.0, 30.0, 10.0]),
        (&[(0, Trickles(1), 1), (1, Waits, 1)], [5.0, 95.0, 0.0]),
    ];
    for (capacity, (mix, due)) in [1, 8, 20, 50].into_iter().flat_map(|it| mixes.map(|m| (it, m))) {
        let (got, burst) = small_bucket(capacity, mix).await;
        assert!((0..3).all(|it| (got[it] - due[it]).abs() < 2.0), "{capacity}: {got:?} {due:?}");
        assert!(burst <= (capacity + 60) as f64, "{capacity}: {burst} {due:?}");
    }
}

#[test]
fn timers_that_are_always_late_are_made_up_for_and_a_stall_is_not() {
    let (clock, late) = (ManualClock::new(), Arc::new(AtomicU64::new(100)));
    let (reader, sleeper, by) = (clock.clone(), clock.clone(), Arc::clone(&late));
    let sleep = move |wait| sleeper.advance(wait + millis(by.load(Relaxed)));
    let shares =
        Shares::with_clock(bucket(10_000, 1), [1, 1], Clock::custom(move || reader.now(), sleep));
    let class = shares.unwrap().class(0).clone();
    [1, 1].into_iter().for_each(|it| _ = class.acquire(it));
    assert!((0..).take_while(|_| class.try_acquire(1).is_ok()).count() <= 31);
    late.store(15, Relaxed);
    let start = clock.now();
    (0..10_000).for_each(|_| _ = class.acquire(1));
    assert!((millis(990)..millis(1_030)).contains(&(clock.now() - start)), "{:?}", clock.now());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_made_up_for_a_waiter_that_has_left() {
    let shares = Shares::with_clock(bucket(1_000, 5), [1], Clock::tokio()).unwrap();
    let class = shares.class(0);
    class.try_acquire(5).unwrap();
    tokio::time::timeout(millis(1), class.acquire_async(5)).await.unwrap_err();
    sleep(millis(50)).await;
    assert_eq!((0..).take_while(|_| class.try_acquire(1).is_ok()).count(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_large_try_passes_when_it_was_told_to_retry() {
    let mut random = Random(1);
    for (way, size) in [(Way::Waits, 50), (Way::Waits, 700), (Way::Polls(1), 10)] {
        for (own, others) in [(0, [1, 2]), (2, [0, 1])] {
            let disk = Disk::new();
            let tasks = others.map(|it| disk.start(it, way, size));
            for permits in [1_001, 1_500, 1_900, CAPACITY] {
                sleep(millis(300 + random.below(50))).await;
                let class = disk.shares.class(own);
                if let Err(denied) = class.try_acquire(permits) {
                    sleep(denied.retry_after().unwrap()).await;
                    assert_eq!(class.try_acquire(permits), Ok(()), "{own} {size} {permits}");
                }
            }
            tasks.iter().for_each(JoinHandle::abort);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_classes_whose_costs_do_not_fit_in_the_bucket_together_are_served() {
    for permits in [1_200, CAPACITY - 1, CAPACITY] {
        let disk = Disk::new();
        let both = All::new([disk.shares.class(0), disk.shares.class(1)]);
        let waited = tokio::time::timeout(secs(1), both.acquire_async(permits)).await.unwrap();
        assert!(waited.as_secs_f64() >= (2 * permits - CAPACITY) as f64 / RATE as f64);
    }
    let tiny = Shares::with_clock(bucket(1, 1), [1, 1], Clock::tokio()).unwrap();
    let both = All::new([tiny.class(0), tiny.class(1)]);
    assert!(timeout(secs(3), both.acquire_async(1)).await.unwrap() >= secs(1));
}
