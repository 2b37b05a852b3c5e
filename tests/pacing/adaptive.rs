//! Finding an upstream's rate, and following what it says is left.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use nextfree::{
    Adaptive, All, Clock, Feedback, Grant, Limit, Limiter, ManualClock, Policy, Rate, Request,
    Window,
};
use nextfree_support::upstream::{Scenario, adaptive};
use nextfree_support::*;
use tokio::time::{sleep, timeout};

fn on(clock: impl Into<Clock>) -> Adaptive {
    Adaptive::with_clock(Rate::per_second(1), Rate::per_second(5_000), clock).unwrap()
}

#[test]
fn it_finds_the_limit_and_follows_it_tenfold_either_way() {
    let policies: [fn(u64) -> Policy; 3] = [
        |rate| bucket(rate, 10).into(),
        |rate| Window::fixed(Rate::per_second(rate)).into(),
        |rate| Window::sliding(Rate::per_second(rate)).into(),
    ];
    for (policy, trip) in policies.into_iter().flat_map(|it| [(it, 10), (it, 300)]) {
        let (rates, round_trip) = (vec![200, 20, 200], millis(trip));
        let scenario = Scenario { policy, rates, phase_seconds: 120, round_trip, starts: vec![0] };
        for score in scenario.scores(&scenario.run(adaptive, 1)) {
            assert!(score.used >= 0.9 && score.refused <= 0.03, "{:?} {trip} {score:?}", policy(1));
        }
    }
}

#[test]
fn two_clients_share_an_upstream() {
    let policy = |rate| bucket(rate, rate).into();
    let scenario = Scenario {
        policy,
        rates: vec![100],
        phase_seconds: 120,
        round_trip: millis(100),
        starts: vec![0, 0],
    };
    for seed in 1..=4 {
        let score = scenario.scores(&scenario.run(adaptive, seed))[0];
        assert!(
            score.used >= 0.9 && score.refused <= 0.03 && score.smallest_share >= 0.333,
            "{score:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn hundreds_of_callers_are_one_client() {
    let (api, upstream) = (on(Clock::tokio()), tasks::on_tokio_clock(bucket(300, 10)));
    let counts = [Cell::new(0), Cell::new(0)];
    let caller = async |_| {
        while let Ok(grant) = api.request(1).await {
            let is_accepted = upstream.try_acquire(1).is_ok();
            counts[usize::from(is_accepted)].update(|it| it + 1);
            sleep(millis(150)).await;
            api.report(
                &grant,
                if is_accepted { Feedback::accepted() } else { Feedback::throttled() },
            );
        }
    };
    let mut callers = join_all((0..300).map(caller));
    let mut minute = async || {
        (timeout(secs(60), &mut callers).await.is_err(), counts.each_ref().map(Cell::take)).1
    };
    minute().await;
    let [refused, accepted] = minute().await;
    assert!(accepted >= 16_200 && refused * 33 <= accepted, "{accepted} {refused}");
}

#[test]
fn a_client_that_sends_little_does_not_creep_up() {
    let (clock, mut random) = (ManualClock::new(), Random(1));
    let api = on(&clock);
    for _ in 0..20_000 {
        clock.advance(millis(random.below(400)));
        api.report(&api.request(1).wait().unwrap(), Feedback::accepted());
    }
    assert!((5.0..50.0).contains(&api.rate().as_per_second()), "{api:?}");
}

#[test]
fn retry_after_holds_everyone_and_they_restart_evenly() {
    let clock = ManualClock::new();
    let api = Adaptive::with_clock(Rate::per_second(10), Rate::per_second(10), &clock).unwrap();
    let foreign = Limiter::new(bucket(1, 1)).unwrap().request(1).wait().unwrap();
    api.report(&foreign, Feedback::throttled().retry_after(secs(99)));
    let grant = All::new((&api, &on_manual_clock(bucket(1, 1)).0)).request(1).wait().unwrap();
    api.report(&grant, Feedback::throttled().retry_after(secs(30)));
    assert!(api.try_acquire(1).unwrap_err().is_paused());
    assert_eq!([(); 3].map(|()| api.acquire(1).as_millis()), [30_000, 100, 100]);
}

/// Eight callers for ten minutes on 60 a minute, of which another program takes 20: at once, or
/// every 3 s. Returns the calls that were refused and accepted.
async fn follow(
    limit: &dyn Limit,
    gap: Duration,
    tell: impl Fn(&Grant, u64, Duration),
) -> [u32; 2] {
    let upstream = tasks::on_tokio_clock(Window::fixed(Rate::per_minute(60)));
    let counts = [Cell::new(0), Cell::new(0)];
    let other = async {
        while upstream.try_acquire_up_to(gap.as_secs() / 3) < u64::MAX {
            sleep(gap).await;
        }
    };
    let caller = async |_| {
        while let Ok(grant) = Request::new(limit, 1).await {
            sleep(millis(100)).await;
            counts[usize::from(upstream.try_acquire(1).is_ok())].update(|it| it + 1);
            let status = upstream.status();
            sleep(millis(100)).await;
            tell(&grant, status.available() as u64, secs(status.full_in().as_secs() + 1));
        }
    };
    let _ = timeout(secs(599), async { tokio::join!(other, join_all((0..8).map(caller))) }).await;
    counts.map(Cell::into_inner)
}

#[tokio::test(start_paused = true)]
async fn what_is_left_allows_for_the_calls_in_flight() {
    for gap in [secs(60), secs(3)] {
        let api = on(Clock::tokio());
        let tell = |grant: &Grant, left, resets_in| {
            api.report(grant, Feedback::accepted().remaining(left, resets_in))
        };
        let counts = follow(&api, gap, tell).await;
        assert!(counts[0] == 0 && counts[1] >= 360, "{counts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_limiter_follows_what_is_left() {
    let api = tasks::on_tokio_clock(Window::fixed(Rate::per_minute(60)));
    assert_eq!(
        follow(&api, secs(60), |grant, left, _| api.follow_remaining(grant, left)).await,
        [0, 400]
    );
}

#[test]
fn what_was_left_of_an_earlier_window_does_not_count() {
    let (api, clock) = on_manual_clock(Window::fixed(Rate::per_minute(60)));
    let grant = api.request(1).wait().unwrap();
    clock.advance(secs(60));
    api.follow_remaining(&grant, 0);
    assert_eq!(api.available(), 60);
}

#[test]
fn bad_rates_are_named() {
    let error = |lowest, highest| Adaptive::new(lowest, highest).unwrap_err().to_string();
    let [one, two] = [1, 2].map(Rate::per_second);
    assert_eq!(error(two, one), "invalid lowest rate 2/s: must be at most the highest, 1/s");
    assert!(error(one, Rate::UNLIMITED).contains("highest rate"));
    assert!(Adaptive::new(Rate::per_second(0), one).is_err());
}

/// The calls that are accepted in each of 200 seconds, from an upstream of `rate` that also refuses
/// those that `fails` picks, by their second.
fn accepted_of(rate: u64, mut fails: impl FnMut(u64) -> bool) -> Vec<u64> {
    let (upstream, clock) = on_manual_clock(bucket(rate, rate));
    let (api, mut accepted) = (on(&clock), vec![0; 200]);
    while let (Ok(grant), second @ ..200) = (api.request(1).wait(), clock.now().as_secs()) {
        let is_accepted = !fails(second) && upstream.try_acquire(1).is_ok();
        accepted[second as usize] += u64::from(is_accepted);
        api.report(&grant, if is_accepted { Feedback::accepted() } else { Feedback::throttled() });
    }
    accepted
}

#[test]
fn a_few_unrelated_refusals_do_not_hold_the_rate_down() {
    for (rate, seed) in [(30, 1), (100, 2), (400, 3)] {
        let mut random = Random(seed);
        let accepted: u64 = accepted_of(rate, |_| random.below(200) == 0)[60..].iter().sum();
        assert!(accepted >= 126 * rate, "{accepted} of {}", 140 * rate);
    }
}

#[test]
fn the_rate_is_back_soon_after_an_outage() {
    for (outage, back) in [(100..103, 105), (100..130, 132), (60..180, 182), (0..30, 45)] {
        let accepted = accepted_of(100, |second| outage.contains(&second));
        assert!(accepted[back..][..10].iter().sum::<u64>() >= 880, "{outage:?} {accepted:?}");
    }
}
