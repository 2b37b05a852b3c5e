//! `io::Reader` and `io::Writer` over `std::io`.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use nextfree::io::{Reader, Writer};
use nextfree::{Bucket, Bursty, ManualClock, Policy, Rate, WarmingUp};
use nextfree_support::*;

/// Moves what its function says of the length that it is offered, without touching a byte.
struct Fake<F>(F);

impl<F: FnMut(usize) -> io::Result<usize>> Read for Fake<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0(buffer.len())
    }
}

impl<F: FnMut(usize) -> io::Result<usize>> Write for Fake<F> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.0(buffer.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0(0).map(drop)
    }
}

fn bytes_per_second(clock: &ManualClock, mut transfer: impl FnMut() -> usize) -> f64 {
    let moved: usize = std::iter::from_fn(|| (clock.now() < secs(5)).then(&mut transfer)).sum();
    moved as f64 / clock.now().as_secs_f64()
}

#[test]
fn the_rate_is_within_a_percent_from_kilobytes_to_gigabytes() {
    let mut buffer = vec![0; 1 << 20];
    for bytes in [1_000, 64_000, 3_000_000, 1_250_000_000, 10_000_000_000] {
        let rate = Rate::per_second(bytes);
        let policies: [Policy; 5] = [
            Bursty::new(rate).into(),
            WarmingUp::new(rate, millis(10)).into(),
            Bucket::new(rate, 1).into(),
            Bucket::new(rate, bytes).starting_with(0).into(),
            Bucket::new(rate, bytes).starting_with(bytes / 100).stepped().into(),
        ];
        for (policy, reading) in policies.into_iter().flat_map(|it| [(it, true), (it, false)]) {
            let (limiter, clock) = on_manual_clock(policy);
            let (mut reader, mut writer) =
                (Reader::new(Fake(Ok), &limiter), Writer::new(Fake(Ok), &limiter));
            let transfer =
                || if reading { reader.read(&mut buffer) } else { writer.write(&buffer) }.unwrap();
            let measured = bytes_per_second(&clock, transfer);
            // A step's worth is moved the instant that the clock reaches it.
            let expected = if policy == policies[4] { 0.8 } else { 1.0 } * bytes as f64;
            assert!((measured / expected - 1.0).abs() < 0.01, "{measured} for {policy:?}");
        }
    }
}

#[test]
fn a_write_larger_than_the_burst_is_an_even_stream() {
    let (limiter, clock) = on_manual_clock(bucket(64_000, 64_000).starting_with(0));
    let mut pieces = Vec::new();
    let sink = Fake(|length| {
        pieces.push((clock.now(), length));
        Ok(length)
    });
    Writer::new(sink, &limiter).write_all(&[0; 1_024_000]).unwrap();
    assert_eq!(pieces, Vec::from_iter((1..=1_600).map(|index| (millis(10 * index), 640))));
}

#[test]
fn a_piece_fits_the_bucket_unless_that_is_finer_than_a_timer() {
    for (capacity, piece) in [(1, 1_000), (4_096, 4_096), (1 << 20, 10_000)] {
        let (limiter, _) = on_manual_clock(bucket(1_000_000, capacity));
        assert_eq!(Writer::new(Fake(Ok), &limiter).write(&[0; 50_000]).unwrap(), piece);
    }
    let (slow, _) = on_manual_clock(Bursty::new(Rate::per_hour(1)));
    assert_eq!(Writer::new(Fake(Ok), slow).write(&[0; 9]).unwrap(), 1);
    let (unlimited, _) = on_manual_clock(Bucket::new(Rate::UNLIMITED, 1));
    assert_eq!(Writer::new(Fake(Ok), unlimited).write(&[0; 50_000]).unwrap(), 50_000);
}

#[test]
fn only_bytes_that_moved_are_charged() {
    let outcomes = [Ok(10), Ok(0), Err(ErrorKind::WouldBlock), Err(ErrorKind::BrokenPipe)];
    let rate = Rate::per_second(1_000_000);
    let policies: [Policy; 3] = [
        Bucket::new(rate, 10_000).into(),
        Bursty::new(rate).into(),
        WarmingUp::new(rate, secs(1)).into(),
    ];
    for (policy, outcome) in
        policies.into_iter().flat_map(|it| outcomes.map(|outcome| (it, outcome)))
    {
        let stream = || Fake(|_| outcome.map_err(io::Error::from));
        let [(read, _), (written, _), (expected, _)] = [policy; 3].map(on_manual_clock);
        assert_eq!(
            Reader::new(stream(), &read).read(&mut [0; 1_000]).map_err(|it| it.kind()),
            outcome
        );
        assert_eq!(
            Writer::new(stream(), &written).write(&[0; 1_000]).map_err(|it| it.kind()),
            outcome
        );
        expected.acquire(outcome.unwrap_or(0) as u64);
        assert_eq!(
            [read.wait_time(10_000), written.wait_time(10_000)],
            [expected.wait_time(10_000); 2]
        );
    }
}

#[test]
fn a_short_write_is_refunded_when_others_have_booked_since() {
    let (limiter, _) = on_manual_clock(bucket(1_000_000, 10_000));
    let sink = Fake(|_| limiter.try_acquire(5).map(|()| 10).map_err(io::Error::other));
    assert_eq!(Writer::new(sink, &limiter).write(&[0; 1_000]).unwrap(), 10);
    assert_eq!(limiter.available(), 9_985);
}

#[test]
fn end_of_file_empty_buffers_and_flushes_do_not_wait() {
    let (limiter, clock) = on_manual_clock(bucket(1, 1).starting_with(0));
    assert_eq!(Reader::new(io::empty(), &limiter).read(&mut [0; 9]).unwrap(), 0);
    assert_eq!(Writer::new(io::sink(), &limiter).write(&[]).unwrap(), 0);
    let broken = Fake(|_| Err(ErrorKind::BrokenPipe.into()));
    assert_eq!(Writer::new(broken, &limiter).flush().unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert_eq!(clock.now(), Duration::ZERO);
}

#[test]
fn streams_share_a_limit_and_keep_the_bytes_intact() {
    let (limiter, clock) = on_manual_clock(bucket(1_000, 10).starting_with(0));
    let data: Vec<u8> = (0..=255).cycle().take(5_000).collect();
    let (mut reader, mut writer) =
        (Reader::new(&data[..], &limiter), Writer::new(Vec::new(), &limiter));
    io::copy(&mut reader, &mut writer).unwrap();
    writer.get_mut().push(7);
    assert_eq!((clock.now(), reader.get_ref().len()), (secs(10), 0));
    assert_eq!(writer.into_inner(), [&data[..], &[7]].concat());
}

#[test]
fn a_slow_short_write_is_charged_as_of_its_start() {
    struct Slow(nextfree::ManualClock);
    impl Write for Slow {
        fn write(&mut self, _: &[u8]) -> std::io::Result<usize> {
            self.0.advance(millis(2));
            Ok(5)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let (limiter, clock) = on_manual_clock(bucket(1_000, 10));
    assert_eq!(Writer::new(Slow(clock), &limiter).write(&[0; 10]).unwrap(), 5);
    assert_eq!(limiter.available(), 7);
}

#[test]
fn the_end_of_file_does_not_wait_for_a_pause() {
    let (limiter, clock) = on_manual_clock(bucket(1_000, 10));
    limiter.pause_for(secs(60));
    assert_eq!(Reader::new(std::io::empty(), &limiter).read(&mut [0; 9]).unwrap(), 0);
    assert!(clock.now().is_zero());
}
