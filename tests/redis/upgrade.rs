//! Sharing a server with 0.1.0 and 0.2.0, whose scripts are in `tests/data`.

use std::time::{Instant, UNIX_EPOCH};

use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp, Window};
use nextfree_support::server::Server;
use nextfree_support::*;
use redis::{RedisResult, Script};

use crate::{connect, daily, granted, until};

const DAY: f64 = 86_400e9;

/// Books `permits` as 0.1.0 does, and returns what is then available.
fn book_as_released(
    server: &Server,
    kind: &str,
    terms: [f64; 4],
    permits: u64,
) -> RedisResult<i64> {
    let script = Script::new(include_str!("../data/decide-v1.lua"));
    let mut call = script.key(format!("nextfree:{kind}"));
    call.arg("take").arg(kind).arg(&terms).arg(permits).arg(permits).arg(1e18);
    Ok(call.invoke::<[i64; 5]>(&mut server.connection())?[2])
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn what_the_released_script_wrote_keeps_its_balance_and_is_then_foreign_to_it() {
    let (server, rate) = (Server::start(), Rate::per_day(1));
    let (store, year) = (connect(&server).await, 365.0 * DAY);
    let cases: [(&str, Policy, [f64; 4], u64, i64); 5] = [
        ("bucket", daily(10).into(), [DAY, 10.0 * DAY, DAY, 0.0], 7, 3),
        ("bucket", daily(10).into(), [DAY, 10.0 * DAY, DAY, 0.0], 14, -4),
        (
            "stepped",
            Bucket::new(Rate::new(10, YEAR), 10).stepped().into(),
            [year / 10.0, year, year, 0.0],
            4,
            6,
        ),
        (
            "bursty",
            Bursty::new(rate).max_burst(secs(9 * 86_400)).into(),
            [DAY, 9.0 * DAY, 0.0, 0.0],
            2,
            8,
        ),
        (
            "warming_up",
            WarmingUp::new(rate, secs(4 * 86_400)).into(),
            [DAY, 0.0, 4.0 * DAY, 3.0],
            1,
            -2,
        ),
    ];
    for (kind, policy, terms, permits, left) in cases {
        server.run::<()>("FLUSHALL");
        assert_eq!(book_as_released(&server, kind, terms, permits).unwrap(), left, "{kind}");
        let limiter = store.limiter(kind, policy).unwrap();
        assert_eq!((limiter.available().await, limiter.is_degraded()), (left, false), "{kind}");
        assert_eq!(granted(&limiter, 99).await as i64, left.max(0), "{kind}");
        let _ = limiter.reserve(1).await;
        let error = book_as_released(&server, kind, terms, 1).unwrap_err();
        assert_eq!(error.code(), Some("WRONGFORMAT"), "{kind}");
    }
}

/// A replica of 0.2.0 with one limit. It packs its calls as that release does.
struct Released {
    connection: redis::Connection,
    key: String,
    kind: u8,
    /// The interval, the capacity, the window, the period, and the cold factor or the offset.
    terms: [f64; 5],
}

impl Released {
    fn new(server: &Server, name: &str, kind: u8, terms: [f64; 5]) -> Self {
        Self { connection: server.connection(), key: format!("nextfree:{name}"), kind, terms }
    }

    /// The reply begins with what was taken, its wait, what is available and the next wait.
    fn call(&mut self, verb: u8, least: f64, most: f64, span: f64) -> Vec<f64> {
        let mut call = vec![verb, self.kind, 0];
        call.extend(
            self.terms.into_iter().chain([least, most, span, 0.0]).flat_map(f64::to_le_bytes),
        );
        let script = Script::new(include_str!("../data/decide-v2.lua"));
        let reply: Vec<u8> = script.key(&self.key).arg(call).invoke(&mut self.connection).unwrap();
        let reply = Vec::from_iter(reply.as_chunks().0.iter().copied().map(f64::from_le_bytes));
        assert!(reply[0] >= 0.0, "0.2.0 can't read {}", self.key);
        reply
    }

    fn try_acquire(&mut self) -> u64 {
        self.call(0, 1.0, 1.0, 0.0)[0] as u64
    }

    /// Returns what is then available.
    fn reserve(&mut self, permits: u64) -> i64 {
        self.call(0, permits as f64, permits as f64, u64::MAX as f64)[2] as i64
    }

    fn control(&mut self, verb: u8, span: f64) {
        self.call(verb, UNIX_EPOCH.elapsed().unwrap().as_micros() as f64, 2.0, span);
    }

    fn pause_for(&mut self, nanos: f64) {
        self.control(5, nanos);
    }

    fn resume(&mut self) {
        self.control(6, 0.0);
    }
}

/// Each kind, with its number and terms in 0.2.0, and what it grants from idle. None earns during a test.
fn kinds() -> [(Policy, u8, [f64; 5], u64); 6] {
    let (slow, yearly, year) = (Rate::per_day(1), Rate::new(10, YEAR), 365.0 * DAY);
    let per_year = |offset| [year / 10.0, 10.0, year, year, offset];
    [
        (
            Bursty::new(slow).max_burst(secs(9 * 86_400)).into(),
            0,
            [DAY, 0.0, 9.0 * DAY, 0.0, 0.0],
            10,
        ),
        (WarmingUp::new(slow, secs(4 * 86_400)).into(), 1, [DAY, 0.0, 0.0, 4.0 * DAY, 3.0], 1),
        (daily(10).into(), 2, [DAY, 10.0, 10.0 * DAY, DAY, 0.0], 10),
        (Bucket::new(yearly, 10).stepped().into(), 3, per_year(0.0), 10),
        (Window::fixed(yearly).offset(secs(86_400)).into(), 4, per_year(DAY), 10),
        (Window::sliding(yearly).into(), 5, per_year(0.0), 10),
    ]
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn version_2_opens_with_its_balance_its_debt_and_its_warmth() {
    let server = Server::start();
    let store = connect(&server).await;
    for (policy, kind, terms, _) in kinds() {
        for bookings in [&[1][..], &[3, 4], &[10], &[10, 4], &[10, 10, 3]] {
            let name = format!("{kind}-{}", bookings.iter().sum::<u64>());
            let mut old = Released::new(&server, &name, kind, terms);
            let left = bookings.iter().map(|&it| old.reserve(it)).fold(0, |_, last| last);
            let new = store.limiter(&name, policy).unwrap();
            assert_eq!((new.available().await, new.is_degraded()), (left, false), "{name}");
            let waits_as_old_would = async |old: &mut Released| {
                let wait = old.call(2, 2.0, 0.0, 0.0)[1] / 1e9;
                assert!(
                    (new.wait_time(2).await.as_secs_f64() - wait).abs() < 60.0,
                    "{name}: {wait}"
                );
            };
            waits_as_old_would(&mut old).await;
            let _ = new.reserve(2).await;
            waits_as_old_would(&mut old).await;
        }
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_pause_of_either_release_holds_both_and_either_can_end_it() {
    let server = Server::start();
    let store = connect(&server).await;
    for (policy, kind, terms, burst) in kinds() {
        for (old_pauses, old_resumes) in
            [(true, true), (true, false), (false, true), (false, false)]
        {
            let name = format!("{kind}-{old_pauses}-{old_resumes}");
            let mut old = Released::new(&server, &name, kind, terms);
            let (new, used) = (store.limiter(&name, policy).unwrap(), burst.min(5) - 1);
            (0..used).for_each(|_| assert_eq!(old.try_acquire(), 1));
            match old_pauses {
                true => old.pause_for(600e9),
                false => new.pause_for(secs(600)).await.unwrap(),
            }
            let pause = new.status().await.paused_for().expect(&name);
            assert!((secs(500)..=secs(600)).contains(&pause), "{name}: {pause:?}");
            assert_eq!((old.try_acquire(), granted(&new, 1).await), (0, 0), "{name}");
            match old_resumes {
                true => old.resume(),
                false => new.resume().await.unwrap(),
            }
            // 0.2.0 ends a pause as a back-off ends.
            let left = if old_resumes && kind <= 2 { 1 } else { burst - used };
            assert_eq!(new.available().await, left as i64, "{name}");
            assert_eq!((0..20).map(|_| old.try_acquire()).sum::<u64>(), left, "{name}");
        }
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_stop_of_the_old_release_has_no_end_and_a_back_off_holds_it() {
    let server = Server::start();
    let store = connect(&server).await;
    for (policy, kind, terms, burst) in kinds() {
        let name = kind.to_string();
        let (mut old, new) =
            (Released::new(&server, &name, kind, terms), store.limiter(&name, policy).unwrap());
        old.pause_for(std::time::Duration::MAX.as_nanos() as f64);
        let denied = new.try_acquire(1).await.unwrap_err();
        assert_eq!((denied.is_paused(), denied.retry_after()), (true, None), "{name}");
        new.reset().await.unwrap();
        new.back_off(secs(600)).await.unwrap();
        assert_eq!(old.try_acquire(), 0, "{name}");
        old.control(7, 0.0);
        assert_eq!(new.available().await, burst as i64, "{name}");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn old_and_new_replicas_take_turns_on_one_key_and_the_limit_holds() {
    let server = Server::start();
    let store = connect(&server).await;
    for (policy, kind, terms, burst) in kinds() {
        for old_begins in [true, false] {
            let name = format!("{kind}-{old_begins}");
            let mut old = Released::new(&server, &name, kind, terms);
            let (new, mut passed) = (store.limiter(&name, policy).unwrap(), 0);
            for turn in 0..30 {
                passed += match (turn % 2 == 0) == old_begins {
                    true => old.try_acquire(),
                    false => granted(&new, 1).await,
                };
            }
            assert_eq!(passed, burst, "{name}");
        }
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn they_keep_the_rate_between_them_while_it_refills() {
    let server = Server::start();
    let (store, rate) = (connect(&server).await, Rate::new(10, millis(100)));
    let policies: [(Policy, u8); 4] = [
        (Bucket::new(rate, 10).into(), 2),
        (Bucket::new(rate, 10).stepped().into(), 3),
        (Window::fixed(rate).into(), 4),
        (Window::sliding(rate).into(), 5),
    ];
    for (policy, kind) in policies {
        let name = kind.to_string();
        let mut old = Released::new(&server, &name, kind, [1e7, 10.0, 1e8, 1e8, 0.0]);
        let (new, start, mut passed) = (store.limiter(&name, policy).unwrap(), Instant::now(), 0);
        while passed < 60 {
            passed += granted(&new, 1).await + old.try_acquire();
            assert!(start.elapsed() < secs(20), "{policy:?}: {passed}");
        }
        assert!(start.elapsed() >= millis(400), "{policy:?}: {:?}", start.elapsed());
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn old_and_new_replicas_count_each_other_and_split_the_shares() {
    let server = Server::start();
    let new = connect(&server).await.limiter("api", daily(10)).unwrap();
    new.available().await;
    let (mut old, mut share) = (Released::new(&server, "api:replicas", 2, [1.0; 5]), 0.0);
    until(|| {
        let reply = old.call(8, 7.0, share, 0.0);
        share = reply[3] / 1e9;
        (reply[2], share, new.replicas()) == (2.0, 0.5, 2)
    })
    .await;
}
