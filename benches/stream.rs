//! The rate that streams and waiters reach on the real clock.
//!
//! `cargo bench --bench stream --features tokio` rewrites the table in `docs/performance.md`.

use std::future::poll_fn;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use nextfree_benches as bench;

use nextfree::io::Writer;
use nextfree::{Bucket, Limiter, Rate};
use tokio::io::AsyncWriteExt;

const BYTES_PER_SECOND: u64 = 100_000_000;
const GRANTS_PER_SECOND: u64 = 30_000;
const SECONDS: u64 = 3;
static BUFFER: [u8; 50_000] = [0; 50_000];
const WRITES: u64 = SECONDS * BYTES_PER_SECOND / BUFFER.len() as u64;

fn empty_bucket(per_second: u64, capacity: u64) -> Limiter {
    Limiter::new(Bucket::new(Rate::per_second(per_second), capacity).starting_with(0)).unwrap()
}

/// The bytes per second that arrive at the far end of a loopback socket.
fn received(send: impl FnOnce(TcpStream)) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut far, start) = (listener.accept().unwrap().0, Instant::now());
    let receiver = thread::spawn(move || std::io::copy(&mut far, &mut std::io::sink()).unwrap());
    send(near);
    receiver.join().unwrap() as f64 / start.elapsed().as_secs_f64()
}

fn send(socket: TcpStream, capacity: u64) {
    let mut writer = Writer::new(socket, empty_bucket(BYTES_PER_SECOND, capacity));
    (0..WRITES).for_each(|_| writer.write_all(&BUFFER).unwrap());
}

#[tokio::main(flavor = "current_thread")]
async fn send_async(socket: TcpStream, capacity: u64) {
    socket.set_nonblocking(true).unwrap();
    let socket = tokio::net::TcpStream::from_std(socket).unwrap();
    let mut writer = Writer::new(socket, empty_bucket(BYTES_PER_SECOND, capacity));
    for _ in 0..WRITES {
        writer.write_all(&BUFFER).await.unwrap();
    }
}

#[tokio::main]
async fn grants_per_second(tasks: u64) -> f64 {
    let (limiter, start) = (Arc::new(empty_bucket(GRANTS_PER_SECOND, 1)), Instant::now());
    let wait = |limiter: Arc<Limiter>| async move {
        for _ in 0..SECONDS * GRANTS_PER_SECOND / tasks {
            limiter.acquire_async(1).await;
        }
    };
    tokio::task::JoinSet::from_iter((0..tasks).map(|_| wait(Arc::clone(&limiter))))
        .join_all()
        .await;
    (SECONDS * GRANTS_PER_SECOND) as f64 / start.elapsed().as_secs_f64()
}

/// The same through async-speed-limit, with its default refill of 100 ms.
#[tokio::main(flavor = "current_thread")]
async fn send_through_peer(socket: TcpStream) {
    let socket = smol::Async::new(socket).unwrap();
    let mut writer = <async_speed_limit::Limiter>::new(BYTES_PER_SECOND as f64).limit(socket);
    for _ in 0..WRITES {
        futures::AsyncWriteExt::write_all(&mut writer, &BUFFER).await.unwrap();
    }
}

/// The megabytes per second of three streams with unequal buffers, under 10 MB/s together.
#[tokio::main(flavor = "current_thread")]
async fn shares<W: futures::AsyncWrite + Unpin>(writer: impl Fn() -> W) -> Vec<String> {
    let pump = async |size| {
        let (mut writer, buffer, mut moved) = (writer(), vec![0; size], 0);
        let endless = async {
            loop {
                moved += futures::AsyncWriteExt::write(&mut writer, &buffer).await.unwrap();
            }
        };
        tokio::time::timeout(Duration::from_secs(SECONDS), endless).await.unwrap_err();
        format!("{:.1}", moved as f64 / SECONDS as f64 / 1e6)
    };
    futures::future::join_all([1 << 20, 16 << 10, 16 << 10].map(pump)).await
}

/// Serves `count` waiters at 50,000/s, and then cancels as many.
#[tokio::main]
async fn crowd(count: u64) -> Vec<String> {
    let (limiter, start) = (Arc::new(empty_bucket(50_000, 1)), Instant::now());
    let wait = |limiter: Arc<Limiter>| async move {
        let (mut waiter, mut polls) = (pin!(limiter.acquire_async(1)), 0);
        poll_fn(|cx| (polls += 1, waiter.as_mut().poll(cx)).1).await;
        polls - 1
    };
    let tasks = tokio::task::JoinSet::from_iter((0..count).map(|_| wait(Arc::clone(&limiter))));
    let wake_ups: u64 = tasks.join_all().await.iter().sum();
    let served = start.elapsed();

    limiter.pause_for(Duration::MAX);
    let mut waiters = Vec::from_iter((0..count).map(|_| Box::pin(limiter.acquire_async(1))));
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    let start = Instant::now();
    drop(waiters);
    let cancelled = start.elapsed().as_secs_f64() * 1e3;
    let wake_ups = wake_ups as f64 / count as f64;
    vec![
        count.to_string(),
        format!("{:.3}", served.as_secs_f64()),
        format!("{wake_ups:.2}"),
        format!("{cancelled:.0}"),
    ]
}

fn main() {
    if !bench::is_bench_run() {
        return;
    }
    // Calibrates the clock outside the timed part.
    nextfree::Clock::system();
    let row = |name: String, measured: f64, asked: u64| {
        vec![name, format!("{:+.2}%", (measured / asked as f64 - 1.0) * 100.0)]
    };
    let mut rows = Vec::new();
    for (kind, send) in [("blocking", send as fn(_, _)), ("async", send_async)] {
        for (size, capacity) in [("1 MB", 1_000_000), ("1 byte", 1)] {
            let name = format!("{kind} `Writer`, 100 MB/s, capacity {size}");
            rows.push(row(name, received(|socket| send(socket, capacity)), BYTES_PER_SECOND));
        }
    }
    rows.push(row(
        "async-speed-limit, 100 MB/s".to_owned(),
        received(send_through_peer),
        BYTES_PER_SECOND,
    ));
    let name = "300 async waiters, 30,000/s, capacity 1".to_owned();
    rows.push(row(name, grants_per_second(300), GRANTS_PER_SECOND));
    bench::report::publish("pacing", &["on the real clock", "rate error"].map(String::from), &rows);

    let (ours, peer) = (empty_bucket(10_000_000, 100_000), <async_speed_limit::Limiter>::new(1e7));
    let rows = [
        [vec!["nextfree".to_owned()], shares(|| Writer::new(futures::io::sink(), &ours))].concat(),
        [vec!["async-speed-limit".to_owned()], shares(|| peer.clone().limit(futures::io::sink()))]
            .concat(),
    ];
    bench::report::publish(
        "shares",
        &["MB/s with a buffer of", "1 MiB", "16 KiB", "16 KiB"].map(String::from),
        &rows,
    );

    let titles = ["waiters at 50,000/s", "served in, s", "wake-ups per grant", "cancelled in, ms"];
    bench::report::publish("crowd", &titles.map(String::from), &[25_000, 100_000].map(crowd));
}
