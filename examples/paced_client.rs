//! Hundreds of tasks call an API that allows 10 requests a second and 500 a minute.
//!
//! Each has a timeout, backs off on a 429, corrects its estimate of the tokens that it used, and
//! uploads at a capped bandwidth. The upstream is a mock on loopback that keeps its own count.
//!
//! `cargo run --release --example paced_client --features tokio`

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nextfree::io::Writer;
use nextfree::{All, Bucket, Limiter, Rate};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

const TASKS: usize = 300;
const PATIENCE: Duration = Duration::from_secs(6);
const UPLOAD: usize = 20_000;
const ESTIMATED_TOKENS: u64 = 100;

struct Client {
    upstream: SocketAddr,
    per_second: Limiter,
    per_minute: Limiter,
    tokens: Limiter,
    bandwidth: Limiter,
}

impl Client {
    fn new(upstream: SocketAddr) -> Result<Self, Box<dyn Error>> {
        Ok(Self {
            upstream,
            // The rate plus the capacity is the upstream's limit, so no window can exceed it.
            per_second: Limiter::new(Bucket::new(Rate::per_second(9), 1))?,
            per_minute: Limiter::new(Bucket::new(Rate::per_minute(450), 50))?,
            tokens: Limiter::new(Bucket::new(Rate::per_second(700), 1_000))?,
            bandwidth: Limiter::new(Bucket::new(Rate::per_second(1_000_000), 10_000))?,
        })
    }

    /// Gives up if its turn doesn't come in time. Returns how it went.
    async fn call(&self) -> io::Result<&'static str> {
        let deadline = Instant::now() + PATIENCE;
        let patience = || deadline.saturating_duration_since(Instant::now());
        if timeout(patience(), self.tokens.acquire_async(ESTIMATED_TOKENS)).await.is_err() {
            return Ok("timed out, at no cost to the others");
        }
        let requests = All::new((&self.per_second, &self.per_minute));
        let mut outcome = "answered";
        while timeout(patience(), requests.acquire_async(1)).await.is_ok() {
            match self.send().await? {
                (429, seconds) => {
                    println!("429: every task pauses for {seconds} s");
                    self.per_second.pause_for(Duration::from_secs(seconds));
                    outcome = "answered after a 429";
                }
                (_, used) => {
                    self.tokens.refund(ESTIMATED_TOKENS.saturating_sub(used));
                    // What it used beyond the estimate is a debt for later calls to wait out.
                    let _ = self.tokens.reserve(used.saturating_sub(ESTIMATED_TOKENS));
                    return Ok(outcome);
                }
            }
        }
        self.tokens.refund(ESTIMATED_TOKENS);
        Ok("timed out, at no cost to the others")
    }

    /// The status, and the tokens used or the seconds to wait.
    async fn send(&self) -> io::Result<(u16, u64)> {
        let mut upload = Writer::new(TcpStream::connect(self.upstream).await?, &self.bandwidth);
        upload.write_all(&[0; UPLOAD]).await?;
        let mut stream = upload.into_inner();
        Ok((stream.read_u16().await?, stream.read_u64().await?))
    }
}

/// Refuses the 20th request, as if overloaded, and any beyond 10 in a second.
async fn mock_upstream(listener: TcpListener) -> io::Result<()> {
    let mut last_second = VecDeque::new();
    for number in 1.. {
        let (mut stream, _) = listener.accept().await?;
        last_second.retain(|arrival: &Instant| arrival.elapsed() < Duration::from_secs(1));
        last_second.push_back(Instant::now());
        let too_many = last_second.len() > 10;
        if too_many {
            println!("upstream: more than 10 requests in a second");
        }
        stream.read_exact(&mut [0; UPLOAD]).await?;
        let (status, value) =
            if too_many || number == 20 { (429, 1) } else { (200, 20 + number * 37 % 110) };
        stream.write_u16(status).await?;
        stream.write_u64(value).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let client = Arc::new(Client::new(listener.local_addr()?)?);
    tokio::spawn(mock_upstream(listener));

    println!("{TASKS} tasks, each willing to wait {PATIENCE:?}");
    let call = |client: Arc<Client>| async move { client.call().await };
    let tasks: JoinSet<_> = std::iter::repeat_n(client, TASKS).map(call).collect();
    let mut outcomes = BTreeMap::<_, u32>::new();
    for outcome in tasks.join_all().await {
        *outcomes.entry(outcome?).or_default() += 1;
    }
    outcomes.iter().for_each(|(outcome, count)| println!("{count:>4} {outcome}"));
    Ok(())
}
