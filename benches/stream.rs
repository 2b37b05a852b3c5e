//! The rate that streams and waiters reach on the real clock.
//!
//! `cargo bench --bench stream --features tokio` rewrites the table in `docs/performance.md`.

mod common;

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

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

fn main() {
    if !common::is_bench_run() {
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
    let name = "300 async waiters, 30,000/s, capacity 1".to_owned();
    rows.push(row(name, grants_per_second(300), GRANTS_PER_SECOND));
    common::report::publish(
        "pacing",
        &["on the real clock", "rate error"].map(String::from),
        &rows,
    );
}
