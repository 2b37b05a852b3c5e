//! All cores compete for each policy on the real clock, and then a client follows an upstream's limit.
//!
//! `cargo run --release --example tour`

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use nextfree::{Bucket, Bursty, Limiter, ManualClock, Policy, Rate, WarmingUp, Window};

/// Long enough to spend the first burst and to warm up, and ends between two steps.
const SETTLING: Duration = Duration::from_millis(305);
const MEASURED: Duration = Duration::from_secs(1);

fn main() -> Result<(), Box<dyn Error>> {
    let step = Rate::new(500, Duration::from_millis(10));
    let warm_up = Duration::from_millis(100);
    let policies: [(&str, Policy); 6] = [
        ("Bursty", Bursty::new(Rate::per_second(600_000)).into()),
        ("Bucket", Bucket::new(Rate::per_second(3_000_000), 100_000).into()),
        ("stepped Bucket", Bucket::new(step, 1_000).stepped().into()),
        ("WarmingUp", WarmingUp::new(Rate::per_second(200), warm_up).into()),
        ("sliding Window", Window::sliding(step).into()),
        ("fixed Window", Window::fixed(step).into()),
    ];

    let threads = thread::available_parallelism()?.get();
    println!("{threads} threads call try_acquire(1) on one limiter as fast as they can.\n");
    println!("{:<15}{:>11}{:>11}{:>9}{:>12}", "policy", "asked/s", "granted/s", "error", "calls/s");
    for (name, policy) in policies {
        let limiter = Limiter::new(policy)?;
        let (calls, granted) = compete(&limiter, threads);
        let asked = limiter.rate().as_per_second();
        let error = (granted as f64 / asked - 1.0) * 100.0;
        println!("{name:<15}{asked:>11}{granted:>11}{error:>+8.2}%{calls:>12}");
    }
    follow_an_upstream()
}

/// On a manual clock, so that nothing waits.
fn follow_an_upstream() -> Result<(), Box<dyn Error>> {
    let (clock, retry_after) = (ManualClock::new(), Duration::from_secs(30));
    let api = Limiter::with_clock(Bucket::new(Rate::per_second(10), 20), &clock)?;
    println!("\nA bucket of 20, at 10 a second:");

    let batch = || api.request(1).leaving(15).within(Duration::ZERO).wait();
    let served = std::iter::repeat_with(batch).take_while(Result::is_ok).count();
    println!("a batch job with leaving(15) gets {served} at once, and leaves {}", api.available());

    api.pause_for(retry_after);
    clock.advance(retry_after);
    println!("after pause_for({retry_after:?}) it has {}", api.available());

    api.back_off(retry_after);
    clock.advance(retry_after);
    println!("after back_off({retry_after:?}) it has {}", api.available());
    Ok(())
}

/// The calls and the grants of all threads in the measured second.
fn compete(limiter: &Limiter, threads: usize) -> (usize, usize) {
    let start = Instant::now() + SETTLING;
    let work = || {
        hammer(limiter, start);
        hammer(limiter, start + MEASURED)
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        let counts = workers.into_iter().map(|worker| worker.join().expect("workers don't panic"));
        counts.fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1))
    })
}

fn hammer(limiter: &Limiter, until: Instant) -> (usize, usize) {
    const BATCH: usize = 256;
    let (mut calls, mut granted) = (0, 0);
    while Instant::now() < until {
        calls += BATCH;
        granted += (0..BATCH).filter(|_| limiter.try_acquire(1).is_ok()).count();
    }
    (calls, granted)
}
