//! The client of a language-model API that allows 500 requests and 200,000 tokens in any minute.
//!
//! It estimates each call's tokens and settles them afterwards, follows the upstream's headers,
//! backs off on a 429, puts interactive calls first, gives up on deadlines and keeps 20 calls in flight.
//! The upstream is a mock that keeps an exact log. A "minute" lasts a second here.
//!
//! `cargo run --release --example paced_client --features tokio`

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nextfree::{All, Clock, ConfigError, Limiter, Rate, Window};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const MINUTE: Duration = Duration::from_secs(1);
const REQUESTS: u64 = 500;
const TOKENS: u64 = 200_000;
const IN_FLIGHT: usize = 20;
const BATCH_CALLS: u64 = 1_400;
/// A call reaches the upstream a moment after its grant, and that moment varies. So the client's
/// minute is longer by the most that it can.
const JITTER: Duration = Duration::from_millis(15);

struct Client {
    upstream: Upstream,
    requests: Limiter,
    tokens: Limiter,
    /// Interactive calls have connections of their own, or they would queue behind the batch there.
    connections: [Semaphore; 2],
}

#[derive(Clone, Copy)]
struct Call {
    prompt_tokens: u64,
    most_output_tokens: u64,
    is_interactive: bool,
}

impl Client {
    /// How long the call took, unless it couldn't be made in time.
    async fn complete(&self, call: Call) -> Option<Duration> {
        let (priority, patience) = if call.is_interactive { (1, MINUTE) } else { (0, 60 * MINUTE) };
        let start = Instant::now();
        // First, so that a call is sent as soon as it has its permits.
        let _connection = self.connections[usize::from(call.is_interactive)].acquire().await;
        let estimate = call.prompt_tokens + call.most_output_tokens;
        let limits = All::new((&self.requests, self.tokens.times(estimate)));
        loop {
            let time_left = patience.saturating_sub(start.elapsed());
            let grant = limits.request(1).priority(priority).within(time_left).await.ok()?;
            match self.upstream.serve(call).await {
                Reply::Done { tokens_used, requests_remaining } => {
                    grant.settle(&self.tokens, tokens_used);
                    self.requests.cap_available(requests_remaining);
                    return Some(start.elapsed());
                }
                Reply::TooManyRequests { retry_after } => {
                    grant.settle(&self.tokens, 0);
                    self.requests.back_off(retry_after);
                }
            }
        }
    }
}

#[derive(Debug)]
struct Report {
    staged_refusals: u64,
    other_refusals: u64,
    share_of_tokens: f64,
    interactive: Vec<Option<Duration>>,
}

async fn run(clock: Clock) -> Result<Report, ConfigError> {
    let window = |limit| {
        Limiter::with_clock(Window::sliding(Rate::new(limit, MINUTE + JITTER)), clock.clone())
    };
    let connections = [IN_FLIGHT - 4, 4].map(Semaphore::new);
    let (requests, tokens, upstream) = (window(REQUESTS)?, window(TOKENS)?, Upstream::default());
    let (client, mut batch) =
        (Arc::new(Client { upstream, requests, tokens, connections }), JoinSet::new());
    let call = |number: u64, is_interactive| Call {
        prompt_tokens: 200 + number * 7_919 % 900,
        most_output_tokens: 500,
        is_interactive,
    };
    for number in 0..BATCH_CALLS {
        let client = Arc::clone(&client);
        batch.spawn(async move { client.complete(call(number, false)).await });
    }
    let mut interactive = Vec::new();
    for number in 0..8 {
        sleep(MINUTE / 4).await;
        interactive.push(client.complete(call(number, true)).await);
    }
    assert!(batch.join_all().await.iter().all(Option::is_some), "a batch call gave up");
    let log = client.upstream.log.lock().expect("the mock doesn't panic");
    let (staged_refusals, other_refusals) = (log.staged_refusals, log.other_refusals);
    Ok(Report {
        staged_refusals,
        other_refusals,
        share_of_tokens: log.share_of_tokens(),
        interactive,
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), ConfigError> {
    let report = run(Clock::system()).await?;
    println!(
        "refused: {}, apart from {} that the mock staged",
        report.other_refusals, report.staged_refusals
    );
    println!(
        "used {:.1}% of the tokens, which are the tighter quota",
        100.0 * report.share_of_tokens
    );
    println!("interactive calls took {:.0?}", report.interactive);
    Ok(())
}

enum Reply {
    Done { tokens_used: u64, requests_remaining: u64 },
    TooManyRequests { retry_after: Duration },
}

#[derive(Default)]
struct Upstream {
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// The time and the tokens of each call in the last minute.
    recent: VecDeque<(Instant, u64)>,
    all: Vec<(Instant, u64)>,
    staged_refusals: u64,
    other_refusals: u64,
}

impl Upstream {
    async fn serve(&self, call: Call) -> Reply {
        let tokens = call.prompt_tokens + call.prompt_tokens * 31 % call.most_output_tokens;
        let reply = self.log.lock().expect("the mock doesn't panic").admit(tokens);
        sleep(MINUTE / 200).await;
        reply
    }
}

impl Log {
    fn admit(&mut self, tokens_used: u64) -> Reply {
        let now = Instant::now();
        self.recent.retain(|&(at, _)| now - at < MINUTE);
        let tokens: u64 = self.recent.iter().map(|(_, tokens)| tokens).sum();
        if self.all.len() == 300 && self.staged_refusals == 0 {
            self.staged_refusals += 1;
        } else if self.recent.len() as u64 == REQUESTS || tokens + tokens_used > TOKENS {
            self.other_refusals += 1;
        } else {
            self.recent.push_back((now, tokens_used));
            self.all.push((now, tokens_used));
            return Reply::Done {
                tokens_used,
                requests_remaining: REQUESTS - self.recent.len() as u64,
            };
        }
        Reply::TooManyRequests { retry_after: MINUTE / 10 }
    }

    /// From the first call to the one that is five windows' worth of tokens later.
    fn share_of_tokens(&self) -> f64 {
        let mut sum = 0;
        let sixth_window = self.all.iter().find(|(_, tokens)| (sum += tokens, sum > 5 * TOKENS).1);
        sixth_window.map_or(0.0, |&(at, _)| (5 * MINUTE).div_duration_f64(at - self.all[0].0))
    }
}

#[tokio::test(start_paused = true)]
async fn the_paced_client_uses_its_quota_and_is_never_refused() {
    let report = run(Clock::tokio()).await.unwrap();
    assert_eq!((report.staged_refusals, report.other_refusals), (1, 0));
    assert!(
        report.share_of_tokens >= 0.95 && report.interactive.iter().all(Option::is_some),
        "{report:?}"
    );
}
