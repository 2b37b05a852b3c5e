//! The real script on a real server, with the time and the starting state injected.

#[allow(unreachable_pub)]
#[path = "../../tests/common/mod.rs"]
mod common;

use std::sync::LazyLock;
use std::time::Duration;

use self::common::server::Server;
use self::common::trace::{self, Answer, Call};
use self::common::*;
use super::wire::{Reply, Request, SCRIPT};
use crate::{Bucket, Bursty, Policy, Rate, WarmingUp};

/// The script behind a stand-in for `redis`, which reads `TIME` from two more arguments and keeps
/// the expiry beside the key, since it would run on the real clock.
static INJECTED: LazyLock<String> = LazyLock::new(|| {
    let prelude = "local real = redis
        local redis = { error_reply = real.error_reply, call = function(command, key, value, _, expiry)
            if command == 'TIME' then return { ARGV[10], ARGV[11] / 1000 } end
            if command == 'SET' then return real.call('MSET', key, value, 'expiry', expiry) end
            return real.call(command, key)
        end }";
    format!("{prelude}\n{SCRIPT}")
});

/// Some time in 2027.
const EPOCH: Duration = secs(1_800_000_000);

struct Script {
    connection: ::redis::Connection,
    script: ::redis::Script,
    server: Server,
}

impl Script {
    fn start() -> Self {
        let server = Server::start();
        let connection = ::redis::Client::open(server.url()).unwrap().get_connection().unwrap();
        Self { connection, script: ::redis::Script::new(&INJECTED), server }
    }

    fn run(&mut self, policy: Policy, now: Duration, request: Request) -> Reply {
        let (verb, kind, numbers) = request.arguments(policy);
        let mut call = self.script.key("state");
        call.arg(verb).arg(kind).arg(&numbers).arg(now.as_secs()).arg(now.subsec_nanos());
        call.invoke::<[f64; 5]>(&mut self.connection).unwrap().into()
    }

    fn book(
        &mut self,
        policy: Policy,
        now: Duration,
        permits: u64,
        patience: Duration,
    ) -> Option<Duration> {
        let reply =
            self.run(policy, now, Request::Take { least: permits, most: permits, patience });
        (reply.taken > 0).then_some(reply.wait)
    }

    fn set_state(&self, state: Option<&str>) {
        self.server.run_words::<()>(
            &state.map_or(vec!["DEL", "state"], |state| vec!["SET", "state", state]),
        );
    }
}

#[test]
#[ignore = "starts a redis-server"]
fn the_reference_traces_replay_within_a_microsecond() {
    let (mut script, mut replayed) = (Script::start(), 0);
    for case in [trace::GUAVA, trace::JUJU, trace::XTIME].into_iter().flat_map(trace::parse) {
        let (mut policy, period) = (case.policy, case.policy.rate().period().as_nanos());
        // On a step, as the traces' buckets count theirs from creation.
        let birth = nanos(EPOCH.as_nanos().next_multiple_of(period) as u64);
        let empty = format!("1 {} {}.0 0.0", birth.as_secs(), birth.subsec_nanos());
        script.set_state(matches!(policy, Policy::Bursty(_)).then_some(&empty));
        for line in &case.lines {
            let (now, count) = (birth + line.time, |count: u64| Answer::Count(count as i64));
            let up_to = |most| Request::Take { least: 1, most, patience: Duration::ZERO };
            let answer = match line.call {
                // The client answers these by itself.
                Call::Reserve(0) | Call::Within(0, _) | Call::UpTo(0) => continue,
                Call::Reserve(n) => {
                    Answer::Wait(script.book(policy, now, n, Duration::MAX).unwrap())
                }
                Call::Within(n, max_wait) => {
                    script.book(policy, now, n, max_wait).map_or(Answer::Denied, Answer::Wait)
                }
                Call::UpTo(n) => count(script.run(policy, now, up_to(n)).taken),
                Call::Available => {
                    Answer::Count(script.run(policy, now, Request::Look(1)).available)
                }
                Call::SetRate(rate) => {
                    policy = policy.with_rate(rate);
                    Answer::Done
                }
            };
            line.expect(answer, nanos(1_000));
            replayed += 1;
        }
    }
    assert!(replayed > 7_700, "{replayed}");
}

#[test]
#[ignore = "starts a redis-server"]
fn high_rates_do_not_drift() {
    let mut script = Script::start();
    for per_second in [100, 3_000_000, 7_000_000_001] {
        let rate = Rate::per_second(per_second);
        let unsaved = Bursty::new(rate).max_burst(Duration::ZERO);
        for policy in [
            Policy::from(unsaved),
            Bucket::new(rate, 1).into(),
            WarmingUp::new(rate, secs(0)).into(),
        ] {
            script.set_state(None);
            // A year in debt, where one double could no longer tell these permits apart.
            let (year, singles) = (per_second * YEAR.as_secs(), 3_000);
            script.book(policy, EPOCH, year, Duration::MAX);
            (0..singles).for_each(|_| _ = script.book(policy, EPOCH, 1, Duration::MAX));
            let wait = script.run(policy, EPOCH + YEAR, Request::Look(1)).wait;
            assert!(
                wait.abs_diff(nanos(singles * 1_000_000_000 / per_second)) < nanos(10),
                "{policy:?}: {wait:?}"
            );
        }
    }
}

#[test]
#[ignore = "starts a redis-server"]
fn rates_are_not_rounded() {
    let mut script = Script::start();
    for (rate, poll, granted) in
        [(Rate::per_second(100), millis(1), 301), (Rate::new(1, secs(10)), millis(10), 4)]
    {
        script.set_state(None);
        let try_at = |index: &u32| {
            script.book(Bucket::new(rate, 1).into(), EPOCH + poll * *index, 1, secs(0)).is_some()
        };
        assert_eq!((0..=3_000).filter(try_at).count(), granted);
    }
}

#[test]
#[ignore = "starts a redis-server"]
fn it_agrees_with_a_local_limiter_on_refunds_extremes_and_a_clock_that_steps_back() {
    let mut script = Script::start();
    for policy in every_policy() {
        let (limiter, clock) = on_manual_clock(policy);
        script.set_state(None);
        for (time, taken, refunded) in
            [(9_000, 4, 1), (9_050, 25, 3), (3_000, 1, 0), (20_500, 2, 99), (20_600, u64::MAX, 0)]
        {
            clock.set(millis(time));
            let now = EPOCH + clock.now();
            let (theirs, ours) =
                (script.book(policy, now, taken, Duration::MAX).unwrap(), limiter.reserve(taken));
            assert!(
                theirs.abs_diff(ours) <= nanos(1) || theirs.min(ours) > 30 * YEAR,
                "{policy:?} at {time}"
            );
            limiter.refund(refunded);
            let reply = script.run(policy, now, Request::Refund(refunded));
            assert!(
                reply.available == limiter.available() || reply.next > 30 * YEAR,
                "{policy:?} at {time}"
            );
        }
    }
}

#[test]
#[ignore = "starts a redis-server"]
fn a_key_expires_a_second_after_it_is_full_or_cold() {
    let mut script = Script::start();
    for (policy, expiry) in every_policy().into_iter().zip([1_300, 2_720, 1_300, 1_750]) {
        script.set_state(None);
        script.book(policy, EPOCH + millis(250), 3, secs(0)).unwrap();
        assert_eq!(script.server.run::<u64>("GET expiry"), expiry, "{policy:?}");
    }
}

/// Every later release must read this state as this one does.
#[test]
#[ignore = "starts a redis-server"]
fn version_1_of_the_state_reads_and_writes_as_documented() {
    let (mut script, policy) =
        (Script::start(), WarmingUp::new(Rate::per_second(2), secs(4)).into());
    let state = "1 1800000001 375000000.000000000 0.87500000000000000";
    script.book(policy, EPOCH, 1, secs(0)).unwrap();
    assert_eq!(script.server.run::<String>("GET state"), state);
    script.set_state(Some(state));
    assert_eq!(
        [(); 2].map(|()| script.book(policy, EPOCH, 1, secs(9))),
        [1_375, 2_500].map(|it| Some(millis(it)))
    );
}
