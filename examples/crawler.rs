//! A polite crawler: each host has its own crawl delay, a 429 holds up that host alone, and all
//! share one cap. The hosts are a mock that records each request.
//!
//! `cargo run --example crawler --features keyed,tokio`

use std::sync::{Arc, Mutex};
use std::time::Duration;

use nextfree::{All, Bucket, Clock, ConfigError, Keyed, Limiter, Rate};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

/// Each with the milliseconds between requests that its robots.txt asks for.
const HOSTS: [(&str, u64); 4] =
    [("fast.example", 10), ("busy.example", 20), ("docs.example", 40), ("slow.example", 100)];
const PAGES_PER_HOST: usize = 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);

struct Crawler {
    hosts: Keyed<String>,
    everyone: Limiter,
    web: Web,
}

impl Crawler {
    async fn fetch(&self, host: &'static str, crawl_delay: Duration) -> Result<(), ConfigError> {
        let key = self.hosts.key(host).with_policy(Bucket::new(Rate::new(1, crawl_delay), 1))?;
        loop {
            All::new((key, &self.everyone)).acquire_async(1).await;
            match self.web.get(host).await {
                Ok(()) => return Ok(()),
                Err(retry_after) => key.back_off(retry_after),
            }
        }
    }
}

/// When each request was made, and to which host.
async fn run(clock: Clock) -> Result<Vec<(Duration, &'static str)>, ConfigError> {
    let crawler = Arc::new(Crawler {
        hosts: Keyed::with_clock(Bucket::new(Rate::per_second(1), 1), clock.clone())?,
        everyone: Limiter::with_clock(Bucket::new(Rate::per_second(100), 2), clock)?,
        web: Web { start: Instant::now(), requests: Mutex::default() },
    });
    let mut fetches = JoinSet::new();
    for (host, delay) in HOSTS.repeat(PAGES_PER_HOST) {
        let crawler = Arc::clone(&crawler);
        fetches.spawn(async move { crawler.fetch(host, Duration::from_millis(delay)).await });
    }
    fetches.join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok(crawler.web.requests.lock().expect("the mock doesn't panic").clone())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), ConfigError> {
    let requests = run(Clock::system()).await?;
    for (host, delay) in HOSTS {
        let times = Vec::from_iter(requests.iter().filter(|it| it.1 == host).map(|it| it.0));
        let (count, last) = (times.len(), times[times.len() - 1]);
        let longest = times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default();
        println!(
            "{host}: {count} requests, {delay} ms apart, done in {last:.1?}, longest gap {longest:.0?}"
        );
    }
    Ok(())
}

struct Web {
    start: Instant,
    requests: Mutex<Vec<(Duration, &'static str)>>,
}

impl Web {
    /// The busy host answers its fifth request with a 429.
    async fn get(&self, host: &'static str) -> Result<(), Duration> {
        let count = {
            let mut requests = self.requests.lock().expect("the mock doesn't panic");
            requests.push((self.start.elapsed(), host));
            requests.iter().filter(|request| request.1 == host).count()
        };
        sleep(Duration::from_millis(5)).await;
        if host == "busy.example" && count == 5 { Err(RETRY_AFTER) } else { Ok(()) }
    }
}

#[tokio::test(start_paused = true)]
async fn the_crawler_keeps_each_delay_the_pause_and_the_cap() {
    let requests = run(Clock::tokio()).await.unwrap();
    for (host, delay) in HOSTS {
        let times = Vec::from_iter(requests.iter().filter(|it| it.1 == host).map(|it| it.0));
        let gaps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(
            gaps.iter().all(|&gap| gap >= Duration::from_millis(delay - 1)),
            "{host}: {gaps:?}"
        );
        assert_eq!(gaps.iter().any(|&gap| gap >= RETRY_AFTER), host == "busy.example");
    }
    assert_eq!(requests.len(), 81);
    assert!(requests.windows(12).all(|run| run[11].0 - run[0].0 >= Duration::from_millis(99)));
}
