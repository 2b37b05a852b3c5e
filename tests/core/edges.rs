//! The edges of the arithmetic, of settings and of clocks.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Denied, Limiter, Rate, Status, WarmingUp};
use nextfree_support::*;

#[test]
fn a_year_of_permits_takes_exactly_a_year_at_any_rate() {
    let seconds = YEAR.as_secs();
    for per_second in (1..=100).chain([1_008, 44_100, 48_000, 999_983, 3_000_000_000]) {
        let (limiter, clock) = on_manual_clock(bucket(per_second, per_second).starting_with(0));
        assert_eq!(limiter.reserve(per_second * seconds), YEAR, "{per_second}/s");
        assert_eq!(limiter.available(), -((per_second * seconds) as i64), "{per_second}/s");
        clock.advance(YEAR + secs(1));
        assert_eq!(limiter.available(), per_second as i64, "{per_second}/s");
    }
}

#[test]
fn the_largest_finite_rates_still_have_a_capacity() {
    for per_second in [1e19, 1e30, f64::MAX] {
        let (limiter, _) = on_manual_clock(Bucket::new(Rate::per_second_f64(per_second), 10));
        assert_eq!(limiter.try_acquire(11), Err(Denied::NEVER), "{per_second:e}");
    }
}

#[test]
fn a_debt_without_end_outlasts_a_new_rate() {
    let (limiter, _) = on_manual_clock(Bursty::new(Rate::per_second(10)));
    assert_eq!(limiter.reserve(u64::MAX), Duration::ZERO);
    let longest = limiter.wait_time(1);
    for per_second in [3, 5_000_000_000, 10] {
        limiter.set_rate(Rate::per_second(per_second)).unwrap();
        assert_eq!(limiter.wait_time(1), longest, "{per_second}/s");
    }
}

#[test]
fn the_default_clock_runs() {
    let limiter = Limiter::new(bucket(10_000, 5).starting_with(0)).unwrap();
    std::thread::sleep(millis(2));
    assert_eq!(limiter.available(), 5);
}

#[test]
fn a_second_settle_frees_no_permits_of_a_later_caller() {
    let (limiter, clock) = on_manual_clock(bucket(1, 10));
    let grant = limiter.request(10).wait().unwrap();
    grant.settle(&limiter, 6);
    clock.advance(secs(4));
    limiter.try_acquire(3).unwrap();
    grant.settle(&limiter, 0);
    assert_eq!(limiter.available(), 7);
}

#[test]
fn idle_time_earns_back_the_use_above_a_smaller_capacity_though_a_try_follows() {
    let (limiter, clock) = on_manual_clock(bucket(10, 100));
    limiter.try_acquire(100).unwrap();
    limiter.reconfigure(bucket(10, 10)).unwrap();
    clock.advance(secs(5));
    limiter.try_acquire(1).unwrap();
    limiter.reconfigure(bucket(10, 100)).unwrap();
    assert_eq!(limiter.available(), 49);
}

#[test]
fn a_back_off_of_any_length_ends_with_one_permit_and_holds_no_refund_from_then_on() {
    for length in [0, 1, 5].map(secs) {
        let (limiter, clock) = on_manual_clock(bucket(10, 10));
        limiter.try_acquire(5).unwrap();
        limiter.back_off(length);
        clock.advance(length);
        assert_eq!(limiter.available(), 1, "{length:?}");
        limiter.refund(5);
        assert_eq!(limiter.available(), 6, "{length:?}");
    }
}

#[test]
fn a_debt_shows_and_is_paid_off_during_a_stop() {
    let (limiter, clock) = on_manual_clock(bucket(1, 10));
    assert_eq!(limiter.reserve(15), secs(5));
    limiter.pause_for(Duration::MAX);
    clock.advance(secs(2));
    assert_eq!(limiter.available(), -3);
}

#[test]
fn a_query_during_a_long_pause_reads_the_clock_once() {
    let (control, clock) = interrupted::Interrupted::new();
    let limiter = Limiter::with_clock(bucket(1, 10), clock).unwrap();
    limiter.pause_for(secs(1));
    let before = control.readings();
    assert_eq!((limiter.wait_time(1), control.readings() - before), (secs(1), 1));
}

#[test]
fn a_status_is_compared_and_printed_by_all_that_it_says() {
    let (limiter, _) = on_manual_clock(bucket(2, 10).starting_with(0));
    let status = Status::new(10, 0, secs(5));
    assert_eq!(limiter.status(), status);
    for other in [
        Status::new(11, 0, secs(5)),
        Status::new(10, 1, secs(5)),
        Status::new(10, 0, secs(6)),
        status.with_pause(secs(1)),
    ] {
        assert_ne!(status, other);
    }
    let printed = "Status { capacity: 10, available: 0, full_in: 5s, paused_for: None }";
    assert_eq!(format!("{:?}", limiter.status()), printed);
}

#[test]
fn a_cold_factor_prints_as_its_number() {
    let printed = format!("{:?}", WarmingUp::new(Rate::per_second(1), secs(1)).cold_factor(2.5));
    assert!(printed.contains("cold_factor: 2.5"), "{printed}");
}

#[cfg(feature = "serde")]
mod settings {
    use nextfree::{Policy, Window};
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_time_of_day_has_two_digits_for_up_to_59_minutes() {
        let read = |offset| {
            from_value::<Policy>(json!({"kind": "fixed_window", "rate": "1/day", "offset": offset}))
        };
        let window = Window::fixed(Rate::per_day(1)).offset(secs(8 * 3_600 + 59 * 60));
        assert_eq!(read("08:59").unwrap(), window.into());
        for offset in ["08:60", "08:75", "08:5", "08:005"] {
            assert!(read(offset).is_err(), "{offset}");
        }
    }

    #[test]
    fn a_setting_of_the_wrong_type_says_what_it_should_be() {
        for (kind, setting, expected) in [
            ("bucket", "capacity", "expected a whole number"),
            ("bucket", "stepped", "expected true or false"),
            ("warming_up", "cold_factor", "expected a number"),
        ] {
            let error = from_value::<Policy>(json!({"kind": kind, "rate": "1/s", setting: []}));
            let error = error.unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[cfg(feature = "keyed")]
    #[test]
    fn a_tables_snapshot_is_damaged_by_any_change_to_its_policy() {
        let bursty = Bursty::new(Rate::per_second(1));
        let pairs: [[Policy; 2]; 3] = [
            [bursty, bursty.starting_full()].map(Into::into),
            [100, 200].map(|it| Bucket::new(Rate::new(1, millis(it)), 1).into()),
            // A fraction, and the whole number that has its bits.
            [Rate::per_second_f64(0.5), Rate::per_second(0.5_f64.to_bits())]
                .map(|it| Bucket::new(it, 1).into()),
        ];
        let table = |it| nextfree::Keyed::<u64>::with_clock(it, nextfree::ManualClock::new());
        for [saved, other] in pairs {
            let mut snapshot = json!(table(saved).unwrap().snapshot());
            for policy in [saved, other] {
                snapshot["table"]["policy"] = json!(policy);
                let read = from_value(snapshot.clone());
                let is_sound = read.is_ok_and(|it| table(policy).unwrap().restoring(&it).is_ok());
                assert_eq!(is_sound, policy == saved, "{policy:?}");
            }
        }
    }
}

#[cfg(feature = "tokio")]
mod clocks {
    use std::pin::pin;
    use std::sync::{Arc, mpsc};
    use std::task::{Context, Wake, Waker};

    use nextfree::{Clock, ManualClock};
    use tokio::time::{Instant, timeout};

    use super::*;

    const HOUR: Duration = secs(3_600);

    fn empty(interval: Duration, clock: impl Into<Clock>) -> Limiter {
        Limiter::with_clock(Bucket::new(Rate::new(1, interval), 9).starting_with(0), clock).unwrap()
    }

    /// A waker, and a message for each time that it is woken.
    fn waker() -> (Waker, mpsc::Receiver<()>) {
        struct Sends(mpsc::Sender<()>);
        impl Wake for Sends {
            fn wake(self: Arc<Self>) {
                let _ = self.0.send(());
            }
        }
        let (sender, woken) = mpsc::channel();
        (Arc::new(Sends(sender)).into(), woken)
    }

    /// The first sleep of a waiter that has an hour to go.
    fn first_sleep(clock: Clock) -> Duration {
        let (sender, sleeps) = mpsc::channel();
        let sleep = move |wait| (sender.send(wait), std::future::pending::<()>()).1;
        let limiter = empty(HOUR, clock.with_async_sleep(sleep));
        assert!(!tasks::poll_once(pin!(limiter.acquire_async(1))));
        sleeps.try_recv().unwrap()
    }

    #[test]
    fn an_async_wait_uses_the_sleep_that_it_was_given() {
        assert_eq!(first_sleep(ManualClock::new().into()), HOUR);
    }

    #[test]
    fn a_long_wait_on_the_os_clock_is_cut_up_as_timers_stand_still_in_a_suspend() {
        assert!((secs(1)..=HOUR / 8).contains(&first_sleep(Clock::monotonic())));
    }

    #[tokio::test(start_paused = true)]
    async fn a_custom_clock_waits_on_tokios_timer_while_that_is_paused() {
        let start = Instant::now();
        let limiter = empty(HOUR, Clock::custom(move || start.elapsed(), drop));
        assert_eq!(timeout(2 * HOUR, limiter.acquire_async(1)).await, Ok(HOUR));
    }

    #[test]
    fn a_waiter_is_woken_after_the_paused_runtime_that_it_began_on_has_shut_down() {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let ((waker, woken), entered) = (waker(), runtime.enter());
        let limiter = empty(millis(2), Clock::tokio());
        let mut waiter = pin!(limiter.acquire_async(1));
        assert!(waiter.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        drop(entered);
        drop(runtime);
        woken.recv_timeout(secs(10)).expect("it was stranded");
    }
}

#[cfg(feature = "tower")]
#[test]
fn a_deadline_for_a_busy_service_passes_though_nobody_moves_a_manual_clock() {
    use tower::{Layer, Service, ServiceExt, limit::ConcurrencyLimit, service_fn};

    let never_ready = ConcurrencyLimit::new(service_fn(async |()| Ok::<_, Denied>(())), 0);
    let layer = nextfree::middleware::PaceLayer::new(on_manual_clock(bucket(1, 1)).0);
    let mut service = layer.max_wait(millis(1)).layer(never_ready);
    let call = async move { service.ready().await?.call(()).await };
    let (sender, answer) = std::sync::mpsc::channel();
    std::thread::spawn(move || _ = sender.send(futures::executor::block_on(call)));
    assert!(answer.recv_timeout(secs(10)).expect("it was stranded").unwrap_err().is::<Denied>());
}
