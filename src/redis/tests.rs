//! The real script on a real server, with the time and the starting state injected.

use std::sync::LazyLock;
use std::time::Duration;

use nextfree_support::server::Server;
use nextfree_support::trace::{self, Answer, Call};
use nextfree_support::{Random, YEAR, library, millis, nanos, secs};

use super::wire::{Reply, Request, SCRIPT, Stamp, Terms};
use crate::policy::Algorithm;
use crate::{Bucket, Bursty, Policy, Rate, WarmingUp, Window};

/// The script behind a stand-in for `redis`, which reads `TIME` from two more arguments and keeps
/// the expiry beside the key, since it would run on the real clock.
static INJECTED: LazyLock<String> = LazyLock::new(|| {
    let prelude = "local real = redis
        local redis = { error_reply = real.error_reply, pcall = real.pcall, call = function(command, key, value, _, expiry)
            if command == 'TIME' then return { ARGV[2], ARGV[3] / 1000 } end
            if command == 'SET' then return real.call('MSET', key, value, 'expiry', expiry) end
            return real.call(command, key)
        end }";
    format!("{prelude}\n{SCRIPT}")
});

/// Some time in 2027.
const EPOCH: Duration = secs(1_800_000_000);

/// Of a call that is on time, and later than the last.
fn stamp() -> Stamp {
    static MICROS: crate::sync::StaticU64 = crate::sync::StaticU64::new(0);
    let since = Duration::from_micros(MICROS.fetch_add(1, crate::sync::Ordering::Relaxed));
    Stamp { made_at: EPOCH + since, by: 7, is_late: false }
}

/// The support crate links another build of this one, so its types have to be converted.
fn own_rate(rate: library::Rate) -> Rate {
    rate.to_string().parse().unwrap()
}

fn own_policy(policy: library::Policy) -> Policy {
    let rate = own_rate(policy.rate());
    match policy {
        library::Policy::Bursty(it) => Bursty::new(rate).max_burst(it.get_max_burst()).into(),
        library::Policy::WarmingUp(it) => {
            WarmingUp::new(rate, it.period()).cold_factor(it.get_cold_factor()).into()
        }
        library::Policy::Bucket(it) => {
            let bucket = Bucket::new(rate, it.capacity());
            if it.is_stepped() { bucket.stepped() } else { bucket }.into()
        }
        _ => panic!("no test here uses {policy:?}"),
    }
}

fn every_policy() -> [Policy; 4] {
    nextfree_support::every_policy().map(own_policy)
}

fn bucket(per_second: u64, capacity: u64) -> Bucket {
    Bucket::new(Rate::per_second(per_second), capacity)
}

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
        let (mut call, mut packed) = (self.script.key("state"), Vec::new());
        request.pack(&Terms::new(policy), 0, false, &mut packed);
        call.arg(packed).arg(now.as_secs()).arg(now.subsec_nanos());
        Reply::unpack(&call.invoke::<Vec<u8>>(&mut self.connection).unwrap()).unwrap()
    }

    fn book(
        &mut self,
        policy: Policy,
        now: Duration,
        permits: u64,
        patience: Duration,
    ) -> Option<Duration> {
        let reply = self.run(
            policy,
            now,
            Request::Take { least: permits, most: permits, patience, during_pause: true },
        );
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
        let (mut policy, period) =
            (own_policy(case.policy), case.policy.rate().period().as_nanos());
        // On a step, as the traces' buckets count theirs from creation.
        let birth = nanos(EPOCH.as_nanos().next_multiple_of(period) as u64);
        let empty = format!("1 {} {}.0 0.0", birth.as_secs(), birth.subsec_nanos());
        script.set_state(matches!(policy, Policy::Bursty(_)).then_some(&empty));
        for line in &case.lines {
            let (now, count) = (birth + line.time, |count: u64| Answer::Count(count as i64));
            let up_to = |most| Request::Take {
                least: 1,
                most,
                patience: Duration::ZERO,
                during_pause: true,
            };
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
                    policy = policy.with_rate(own_rate(rate));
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
        let clock = crate::ManualClock::new();
        let limiter = crate::Limiter::with_clock(policy, &clock).unwrap();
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
            // The script's refund leaves a warm-up's surcharge.
            let refunded = if policy.algorithm() == Algorithm::WarmingUp { 0 } else { refunded };
            limiter.refund(refunded);
            let reply = script.run(policy, now, Request::Refund(refunded, Duration::ZERO));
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
fn version_2_of_the_state_reads_and_writes_as_documented() {
    let (mut script, policy) = (Script::start(), bucket(2, 10).into());
    let state = |numbers: &[f64]| {
        Vec::from_iter(b"2 ".iter().copied().chain(numbers.iter().flat_map(|it| it.to_le_bytes())))
    };
    let plain = [1_799_999_996.0, 5e8, 5e8, 10.0, 1.0];
    let paused =
        [&plain[..], &[1_800_000_002e6, 0.0, 0.0, 0.0, 0.0, 0.0, 1_800_000_000e6, 0.0, 0.0, 7.0]]
            .concat();
    script.book(policy, EPOCH, 3, secs(0)).unwrap();
    assert_eq!(script.server.run::<Vec<u8>>("GET state"), state(&plain));
    script.run(
        policy,
        EPOCH,
        Request::Pause(secs(2), Stamp { made_at: EPOCH, by: 7, is_late: false }),
    );
    assert_eq!(script.server.run::<Vec<u8>>("GET state"), state(&paused));
    for (numbers, expected) in [(&plain[..], (7, secs(0))), (&paused, (-3, secs(2)))] {
        ::redis::cmd("SET").arg("state").arg(state(numbers)).exec(&mut script.connection).unwrap();
        let reply = script.run(policy, EPOCH, Request::Look(1));
        assert_eq!((reply.available, reply.wait), expected);
    }
}

#[test]
#[ignore = "starts a redis-server"]
fn a_warm_up_goes_on_from_version_1_of_the_state() {
    let (mut script, policy) =
        (Script::start(), WarmingUp::new(Rate::per_second(2), secs(4)).into());
    script.set_state(Some("1 1800000001 375000000.000000000 0.87500000000000000"));
    assert_eq!(
        [(); 2].map(|()| script.book(policy, EPOCH, 1, secs(9))),
        [1_375, 2_500].map(|it| Some(millis(it)))
    );
}

/// Random calls of every verb, under two policies in turn, on the script and on a local key.
#[test]
#[ignore = "starts a redis-server"]
fn it_agrees_with_a_local_key_on_every_verb() {
    let (mut script, mut differences) = (Script::start(), Vec::new());
    let (ten, four) = (Rate::per_second(10), Rate::per_second(4));
    let pairs: [[Policy; 2]; 6] = [
        [Bursty::new(ten).into(); 2],
        [WarmingUp::new(ten, secs(1)).into(); 2],
        [bucket(10, 10).into(), bucket(4, 4).into()],
        [bucket(10, 20).stepped().into(), bucket(4, 4).stepped().into()],
        [Window::fixed(ten).into(), Window::fixed(four).into()],
        [Window::sliding(ten).into(), Window::sliding(four).into()],
    ];
    for (policies, seed) in pairs.into_iter().flat_map(|it| (0..40).map(move |seed| (it, seed))) {
        let (clock, mut random, mut history) =
            (crate::ManualClock::new(), Random(seed), Vec::new());
        let table = crate::Keyed::<u8>::with_clock(policies[0], &clock).unwrap();
        script.set_state(None);
        for _ in 0..40 {
            clock.advance(millis(random.pick(&[0, 0, 125, 250, 1_125])));
            let (which, permits) = (random.below(1 + seed % 2) as usize, 1 + random.below(4));
            // The two earn back differently what a smaller continuous bucket can't hold.
            let has_excess =
                policies[0].algorithm() == Algorithm::Bucket && table.key(&0).available() < 6;
            let which = if has_excess { 0 } else { which };
            let (policy, now) = (policies[which], EPOCH + clock.now());
            let key = table.key(&0).with_policy(policy).unwrap();
            // Here the script's pause is a local back-off, which a local `resume` doesn't end.
            let backs_off =
                !policy.algorithm().is_window() && policy.algorithm() != Algorithm::SteppedBucket;
            let is_paused = || key.status().paused_for().is_some();
            let request = match random.below(16) {
                // Across a switch, the two place a refund and a pause's end differently.
                0 | 2 | 3 if seed % 2 == 1 => Request::try_for(permits),
                3 if backs_off && is_paused() => Request::try_for(permits),
                // The script's refund leaves a warm-up's surcharge.
                0 if policy.algorithm() == Algorithm::WarmingUp => Request::try_for(permits),
                0 => (key.refund(permits), Request::Refund(permits, Duration::ZERO)).1,
                1 => (key.cap_available(permits), Request::Cap(permits)).1,
                2 if backs_off => {
                    (key.back_off(millis(625)), Request::Pause(millis(625), stamp())).1
                }
                2 => (key.pause_for(millis(625)), Request::Pause(millis(625), stamp())).1,
                3 => (key.resume(), Request::Resume(stamp())).1,
                4 => (key.reset(), Request::Reset(stamp())).1,
                _ => Request::try_for(permits),
            };
            let is_granted =
                request == Request::try_for(permits) && key.try_acquire(permits).is_ok();
            let reply = script.run(policy, now, request);
            history.push((clock.now(), which, request));
            // The script shows a pause as a debt.
            let shown = |available: i64| if is_paused() { available.max(0) } else { available };
            let (ours, theirs) =
                ((is_granted, shown(key.available())), (reply.taken > 0, shown(reply.available)));
            if ours != theirs || key.wait_time(1).abs_diff(reply.next) > nanos(1_000) {
                differences.push((
                    history.len(),
                    format!("{policy:?} {history:?}: {ours:?} {:?} {reply:?}", key.wait_time(1)),
                ));
                break;
            }
        }
    }
    differences.sort();
    let shortest = Vec::from_iter(differences.iter().take(12).map(|it| &*it.1));
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), shortest.join("\n"));
}

#[test]
#[ignore = "starts a redis-server"]
fn a_window_takes_back_only_the_permits_that_a_refund_names() {
    let (mut script, rate) = (Script::start(), Rate::new(5, secs(10)));
    for window in [crate::policy::Window::fixed(rate), crate::policy::Window::sliding(rate)] {
        let policy = Policy::from(window);
        script.set_state(None);
        let old = script.run(policy, EPOCH, Request::try_for(5)).due;
        let new = script.run(policy, EPOCH + secs(11), Request::try_for(5)).due;
        let mut refund =
            |due| script.run(policy, EPOCH + secs(12), Request::Refund(3, due)).available;
        assert_eq!([refund(old), refund(new)], [0, 3], "{policy:?}");
    }
}

#[test]
#[ignore = "starts a redis-server"]
fn a_late_pause_resume_or_reset_yields_to_a_newer_one() {
    let (mut script, policy) = (Script::start(), Bucket::new(Rate::per_day(5), 5).stepped().into());
    let stamp = |made: u64, by, is_late| Stamp { made_at: EPOCH + secs(made), by, is_late };
    let pause = |stamp| Request::Pause(Duration::MAX, stamp);
    let lifts: [fn(Stamp) -> Request; 2] = [Request::Resume, Request::Reset];
    for (lift, is_reset) in lifts.into_iter().zip([false, true]) {
        // When the second was made, and by whom, if replica 1 made the first at 10 s.
        let cases =
            [(5, 2, true, false), (15, 2, true, true), (5, 2, false, true), (5, 1, false, false)];
        for (made, by, is_late, wins) in cases {
            let mut play = |first, second| {
                script.set_state(None);
                script.run(policy, EPOCH, Request::try_for(2));
                script.run(policy, EPOCH + secs(10), first);
                script.run(policy, EPOCH + secs(20), second)
            };
            let lifted = play(pause(stamp(10, 1, false)), lift(stamp(made, by, is_late)));
            assert_eq!(lifted.pause_left.is_zero(), wins);
            assert_eq!(
                lifted.available.max(lifted.kept_through_pause),
                if is_reset { 5 } else { 3 }
            );
            let paused = play(lift(stamp(10, 1, false)), pause(stamp(made, by, is_late)));
            assert_eq!(!paused.pause_left.is_zero(), wins);
        }
    }
}

#[test]
#[ignore = "starts a redis-server"]
fn a_reset_that_is_sent_again_runs_once() {
    let (mut script, policy, first) = (Script::start(), bucket(1, 5).into(), stamp());
    script.run(policy, EPOCH, Request::Reset(first));
    script.run(policy, EPOCH, Request::try_for(5));
    let again = Request::Reset(Stamp { is_late: true, ..first });
    assert_eq!(script.run(policy, EPOCH, again).available, 0);
    assert_eq!(script.run(policy, EPOCH, Request::Reset(stamp())).available, 5);
}

#[test]
#[ignore = "starts a redis-server"]
fn a_replica_whose_clock_is_ahead_does_not_block_the_others() {
    let (mut script, policy) = (Script::start(), bucket(1, 5).into());
    script.run(
        policy,
        EPOCH,
        Request::Reset(Stamp { made_at: EPOCH + YEAR, by: 1, is_late: false }),
    );
    for seconds in [1, 2] {
        let reply = script.run(policy, EPOCH, Request::Pause(secs(seconds), stamp()));
        assert_eq!(reply.pause_left, secs(seconds));
    }
    assert_eq!(script.run(policy, EPOCH, Request::Reset(stamp())).available, 5);
}
