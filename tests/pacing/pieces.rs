//! The size of a stream's pieces, its turns, and what it holds between them.

use std::cell::Cell;
use std::io::{Read, Write};
use std::ops::Range;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use futures::{FutureExt, Sink, Stream, StreamExt, stream};
use nextfree::io::{Reader, Writer};
use nextfree::{All, Limit, ManualClock, Rate, ThrottleExt, ThrottleSinkExt};
use nextfree_support::tasks::poll_once;
use nextfree_support::*;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, sink};

use crate::timeline::*;

/// How many of 1,000 bytes one poll writes, unless it is pending.
fn write_now(writer: &mut (impl AsyncWrite + Unpin)) -> Option<usize> {
    writer.write(&[0; 1_000]).now_or_never().map(Result::unwrap)
}

#[test]
fn the_first_piece_is_what_is_at_hand() {
    for (cost, expected) in [(1, 40), (4, 10)] {
        let clock = ManualClock::still();
        let limiter = empty(&clock, 10_000, 100);
        assert!(!poll_once(pin!(limiter.acquire_async(1))));
        clock.advance(millis(4));
        assert_eq!(write_now(&mut Writer::new(sink(), limiter.times(cost))), Some(expected));
    }
}

#[test]
fn a_piece_that_is_waiting_shrinks_if_the_rate_falls_below_half() {
    // The piece of 100 bytes has 10 when the rate changes.
    for (rate, bytes, time) in [(5_000, 100, 19), (4_000, 40, 9), (2_000, 20, 6)] {
        let (clock, written) = (ManualClock::still(), Cell::new(0));
        let limiter = full(&clock, 10_000, 100);
        let mut writer = Writer::new(sink(), &limiter);
        assert_eq!(write_now(&mut writer), Some(100));
        let mut tasks = Timeline::new(&clock);
        tasks.join(async { written.set(writer.write(&[0; 1_000]).await.unwrap()) });
        tasks.run_until(1);
        limiter.set_rate(Rate::per_second(rate)).unwrap();
        tasks.run_until(30);
        assert_eq!((written.get(), tasks.times()), (bytes, vec![time]));
        drop(tasks);
        assert_eq!(writer.waited(), millis(time));
    }
}

#[test]
fn a_stream_whose_own_limit_cuts_its_pieces_smaller_gets_as_many_bytes() {
    async fn pour(limit: impl Limit + Unpin, total: &Cell<usize>) {
        let mut writer = Writer::new(sink(), limit);
        loop {
            let written = writer.write(&[0; 1_000]).await.unwrap();
            total.set(total.get() + written);
        }
    }
    let (clock, totals) = (ManualClock::still(), [(); 3].map(|()| Cell::new(0)));
    let (shared, own) = (empty(&clock, 10_000, 100), full(&clock, 20_000, 20));
    let mut tasks = Timeline::new(&clock);
    tasks.join(pour(All::new((&own, &shared)), &totals[0]));
    tasks.join(pour(&shared, &totals[1]));
    tasks.join(pour(&shared, &totals[2]));
    tasks.run_until(600);
    assert!(totals.iter().all(|it| it.get().abs_diff(2_000) <= 200), "{totals:?}");
}

#[test]
fn a_stream_that_was_idle_has_one_turn_before_a_later_waiter() {
    let (clock, (near, mut far)) = (ManualClock::still(), duplex(1_000));
    let limiter = full(&clock, 10_000, 100);
    let (mut reader, buffer) = (Reader::new(near, &limiter), &mut [0; 200]);
    assert!(!poll_once(pin!(reader.read(buffer))));
    limiter.try_acquire(100).unwrap();
    let mut tasks = Timeline::new(&clock);
    tasks.join(limiter.acquire_async(100));
    assert_eq!(write_now(&mut far), Some(1_000));
    tasks.join(async {
        reader.read_exact(&mut buffer[..100]).await.unwrap();
        reader.read_exact(&mut buffer[100..]).await.unwrap();
    });
    tasks.run_until(40);
    assert!(matches!(tasks.times()[..], [20..=21, 30..=31]), "{:?}", tasks.times());
}

#[test]
fn small_writes_end_their_turn_with_the_one_that_completes_a_piece() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 10_000, 1_000);
    let mut writer = Writer::new(sink(), &limiter);
    let mut later = pin!(limiter.acquire_async(1_000));
    assert!(!poll_once(later.as_mut()));
    clock.advance(millis(50));
    let writes = std::iter::from_fn(|| writer.write(&[0; 30]).now_or_never());
    let written: usize = writes.map(Result::unwrap).sum();
    assert!((100..130).contains(&written), "{written}");
}

#[test]
fn a_piece_that_is_held_for_a_stream_inside_is_paid_for_again_after_20_ms() {
    for (held, left) in [(20, 100), (21, 99)] {
        let clock = ManualClock::still();
        let (outer, inner) = (full(&clock, 10_000, 100), empty(&clock, 1_000, 1));
        let mut writer = Writer::new(Writer::new(sink(), &inner), &outer);
        assert_eq!((write_now(&mut writer), outer.available()), (None, 0));
        clock.advance(millis(held));
        assert_eq!((write_now(&mut writer), outer.available()), (Some(1), left));
    }
}

#[test]
fn dropping_a_stream_gives_back_the_piece_that_it_holds() {
    let clock = ManualClock::still();
    let (outer, inner) = (full(&clock, 10_000, 100), empty(&clock, 1_000, 1));
    let mut writer = Writer::new(Writer::new(sink(), &inner), &outer);
    assert_eq!((write_now(&mut writer), outer.available()), (None, 0));
    drop(writer);
    assert_eq!(outer.available(), 100);
}

#[test]
fn a_blocking_write_ends_the_wait_that_an_async_one_left_behind() {
    let clock = ManualClock::still();
    let limiter = empty(&clock, 1_000, 10);
    let mut writer = Writer::new(Vec::new(), &limiter);
    assert_eq!(write_now(&mut writer), None);
    clock.advance(millis(10));
    assert_eq!((Write::write(&mut writer, &[0; 5]).unwrap(), limiter.waiting()), (5, 0));
}

#[test]
fn a_reader_counts_its_waits() {
    let limiter = empty(&ManualClock::new(), 1_000, 10);
    let mut reader = Reader::new(std::io::repeat(0), &limiter);
    Read::read_exact(&mut reader, &mut [0; 50]).unwrap();
    assert_eq!(reader.waited(), millis(50));
}

/// A stream of numbers, and a sink that takes anything.
struct Counting(Range<u8>);

impl Stream for Counting {
    type Item = u8;

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<u8>> {
        Poll::Ready(self.0.next())
    }
}

impl Sink<u8> for Counting {
    type Error = ();

    fn poll_ready(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), ()>> {
        Poll::Ready(Ok(()))
    }

    fn start_send(self: Pin<&mut Self>, _: u8) -> Result<(), ()> {
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), ()>> {
        self.poll_ready(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), ()>> {
        self.poll_ready(cx)
    }
}

#[test]
fn the_stream_side_of_a_throttled_sink_is_not_limited() {
    let limiter = empty(&ManualClock::still(), 1, 1);
    let items = Counting(1..4).throttle_sink(&limiter).collect::<Vec<_>>();
    assert_eq!(items.now_or_never(), Some(vec![1, 2, 3]));
}

#[test]
fn a_throttle_shows_what_is_inside() {
    let limiter = empty(&ManualClock::still(), 1, 1);
    let (inner, sink) = (stream::iter([7]), vec![7].throttle_sink(&limiter));
    assert_eq!(format!("{sink:?}"), "ThrottleSink { inner: [7], .. }");
    let expected = format!("Throttle {{ inner: {inner:?}, .. }}");
    assert_eq!(format!("{:?}", inner.throttle(&limiter)), expected);
}
