//! Streams that share a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nextfree::{All, Limiter, Rate, io::Writer};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::io::{AsyncWrite, AsyncWriteExt, sink};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

/// Writes for ever from a buffer of `size`, and adds what moves to `moved`.
fn pump(
    mut writer: impl AsyncWrite + Unpin + Send + 'static,
    size: usize,
    moved: &Arc<AtomicU64>,
) -> JoinHandle<()> {
    let (buffer, moved) = (vec![0; size], Arc::clone(moved));
    tokio::spawn(async move {
        loop {
            moved.fetch_add(writer.write(&buffer).await.unwrap() as u64, Relaxed);
        }
    })
}

#[tokio::test(start_paused = true)]
async fn streams_get_equal_bytes_whatever_their_buffers_and_nesting() {
    for capacity in [1, 100_000, 10_000_000] {
        let limit = || on_tokio_clock(bucket(10_000_000, capacity).starting_with(0));
        let (shared, moved) = (limit(), [(); 7].map(|()| Arc::new(AtomicU64::new(0))));
        let writer = || Writer::new(sink(), Arc::clone(&shared));
        let own = || on_tokio_clock(bucket(4_000_000, 8_000));
        let pumps = [
            pump(writer(), 1 << 20, &moved[0]),
            pump(writer(), 16 << 10, &moved[1]),
            pump(writer(), 16 << 10, &moved[2]),
            pump(writer(), 1_000, &moved[3]),
            pump(Writer::new(writer(), limit()), 1 << 20, &moved[4]),
            pump(Writer::new(Writer::new(sink(), own()), Arc::clone(&shared)), 1 << 20, &moved[5]),
            pump(Writer::new(sink(), All::new((own(), Arc::clone(&shared)))), 1 << 20, &moved[6]),
        ];
        sleep(millis(4_200)).await;
        let moved = moved.map(|it| it.load(Relaxed));
        assert!(moved.iter().all(|it| it.abs_diff(6_000_000) < 600_000), "{capacity}: {moved:?}");
        pumps.iter().for_each(JoinHandle::abort);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_streams_neither_idles_the_limit_nor_lets_the_rest_exceed_it() {
    let (limiter, moved) = (on_tokio_clock(bucket(1_000_000, 10_000)), Arc::default());
    let start = |_| pump(Writer::new(sink(), Arc::clone(&limiter)), 64 << 10, &moved);
    let pumps = Vec::from_iter((0..400).map(start));
    for tenth in 0..60 {
        if tenth == 20 {
            pumps.iter().step_by(2).for_each(JoinHandle::abort);
        }
        sleep(millis(100)).await;
        let bytes = moved.swap(0, Relaxed);
        assert!((89_000..=111_000).contains(&bytes), "{bytes} in tenth {tenth}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_wrapped_twice_in_one_limit_gets_half_of_it() {
    for capacity in [1, 1_000, 100_000] {
        let limiter = on_tokio_clock(bucket(100_000, capacity).starting_with(0));
        let (mut writer, start) =
            (Writer::new(Writer::new(sink(), &limiter), &limiter), Instant::now());
        writer.write_all(&[0; 100_000]).await.unwrap();
        assert!(
            (secs(2)..millis(2_500)).contains(&start.elapsed()),
            "{capacity}: {:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_lower_rate_does_not_leave_a_stream_waiting_for_a_piece_of_the_old_size() {
    let limiter: Arc<Limiter> = on_tokio_clock(bucket(10_000_000, 100_000));
    let moved = Arc::default();
    pump(Writer::new(sink(), Arc::clone(&limiter)), 1 << 20, &moved);
    sleep(millis(1_000)).await;
    limiter.set_rate(Rate::per_second(1_000)).unwrap();
    sleep(millis(100)).await;
    moved.store(0, Relaxed);
    sleep(secs(1)).await;
    assert!((980..=1_020).contains(&moved.load(Relaxed)), "{moved:?}");
}
