//! `io::Reader` and `io::Writer` over tokio's traits.

use std::io::ErrorKind;

use nextfree::io::{Reader, Writer};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, repeat, sink};
use tokio::time::{Instant, timeout};

#[tokio::test(start_paused = true)]
async fn the_rate_is_within_a_percent_whatever_the_timers() {
    let buffer = vec![0; 8_000];
    for (rate, capacity) in
        [(1_000, 1), (3_000_000, 1), (100_000_000, 4_096), (100_000_000, 1 << 20)]
    {
        let limiter = on_tokio_clock(bucket(rate, capacity).starting_with(0));
        let (mut writer, start) = (Writer::new(sink(), &limiter), Instant::now());
        for _ in 0..rate / 1_000 {
            writer.write_all(&buffer).await.unwrap();
        }
        assert!(
            (8_000..8_080).contains(&start.elapsed().as_millis()),
            "{rate}/s: {:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn streams_share_a_limit_evenly_and_keep_the_bytes_intact() {
    let (limiter, start) = (on_tokio_clock(bucket(10_000, 100).starting_with(0)), Instant::now());
    let data: Vec<u8> = (0..=255).cycle().take(10_000).collect();
    let (mut reader, mut writer) =
        (Reader::new(&data[..], &limiter), Writer::new(Vec::new(), &limiter));
    let mut read = vec![0; data.len()];
    let reading = async { reader.read_exact(&mut read).await.map(|_| start.elapsed()) };
    let writing = async { writer.write_all(&data).await.map(|()| start.elapsed()) };
    let (read_at, written_at) = tokio::try_join!(reading, writing).unwrap();
    assert!(read_at.min(written_at) >= millis(1_990) && read_at.max(written_at) == secs(2));
    assert_eq!((&read, &writer.into_inner()), (&data, &data));
}

#[tokio::test(start_paused = true)]
async fn idle_and_full_streams_hold_no_permits() {
    let (limiter, (near, mut far)) = (on_tokio_clock(bucket(100_000, 1_000)), duplex(10));
    let (incoming, outgoing) = tokio::io::split(near);
    let (mut reader, mut writer) =
        (Reader::new(incoming, &limiter), Writer::new(outgoing, &limiter));
    assert!(!poll_once(std::pin::pin!(reader.read(&mut [0; 500]))));
    assert!(!poll_once(std::pin::pin!(writer.write_all(&[0; 500]))));
    assert_eq!(limiter.available(), 990);

    far.write_all(b"abc").await.unwrap();
    writer.shutdown().await.unwrap();
    drop(far);
    let mut rest = Vec::new();
    reader.read_to_end(&mut rest).await.unwrap();
    assert_eq!(writer.write(b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert_eq!((&rest[..], limiter.available()), (&b"abc"[..], 987));
}

#[tokio::test(start_paused = true)]
async fn idle_streams_do_not_keep_a_busy_one_waiting() {
    let limiter = on_tokio_clock(bucket(100_000, 1_000).starting_with(0));
    let _far_ends = [(); 1_000].map(|()| {
        let (near, far) = duplex(10);
        let mut idle = Reader::new(near, limiter.clone());
        tokio::spawn(async move { idle.read(&mut [0; 8_192]).await });
        far
    });
    tokio::task::yield_now().await;
    let start = Instant::now();
    Writer::new(sink(), &limiter).write_all(&[0; 100_000]).await.unwrap();
    assert!((1_000..=1_010).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_piece_that_was_booked_and_never_moved_is_given_back() {
    let limiter = on_tokio_clock(bucket(1_000, 10).starting_with(1));
    let mut reader = Reader::new(repeat(1), &limiter);
    assert_eq!(reader.read(&mut [0; 10]).await.unwrap(), 1);
    timeout(millis(4), reader.read(&mut [0; 10])).await.unwrap_err();
    assert_eq!(reader.read(&mut [0; 3]).await.unwrap(), 3);
    assert_eq!(limiter.available(), 7);
    timeout(millis(1), reader.read(&mut [0; 10])).await.unwrap_err();
    drop(reader);
    assert_eq!(limiter.available(), 8);
}

#[tokio::test(start_paused = true)]
async fn small_writes_between_large_ones_do_not_shrink_the_pieces() {
    let limiter = on_tokio_clock(bucket(1_000_000, 10_000).starting_with(0));
    let mut writer = Writer::new(sink(), &limiter);
    writer.write_all(&[0; 1_000]).await.unwrap();
    limiter.pause_for(secs(1));
    writer.write_all(&[0]).await.unwrap();
    assert_eq!(writer.write(&[0; 8_000]).await.unwrap(), 8_000);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_has_gone_idle_waits_for_one_byte_again() {
    let (limiter, (near, mut far)) = (on_tokio_clock(bucket(100_000, 1_000)), duplex(1_000));
    let (mut reader, buffer) = (Reader::new(near, &limiter), &mut [0; 1_000]);
    far.write_all(buffer).await.unwrap();
    reader.read_exact(buffer).await.unwrap();
    timeout(secs(1), reader.read(buffer)).await.unwrap_err();
    limiter.try_acquire(limiter.available() as u64).unwrap();
    assert!(!poll_once(std::pin::pin!(reader.read(buffer))));
    tokio::time::advance(millis(1)).await;
    far.write_all(buffer).await.unwrap();
    assert_eq!(reader.read(buffer).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn flush_and_shutdown_reach_the_stream() {
    let (limiter, (near, mut far)) = (on_tokio_clock(bucket(1_000, 10)), duplex(10));
    let mut writer = Writer::new(tokio::io::BufWriter::new(near), &limiter);
    writer.write_all(b"abc").await.unwrap();
    writer.flush().await.unwrap();
    assert!(writer.get_ref().buffer().is_empty());
    writer.shutdown().await.unwrap();
    assert_eq!(timeout(secs(1), far.read_to_end(&mut Vec::new())).await.unwrap().unwrap(), 3);
}
