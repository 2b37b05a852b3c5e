//! The real script on a real server, with the time and the starting state injected.

mod conformance;

use std::sync::LazyLock;
use std::time::Duration;

use nextfree_support::server::Server;
use nextfree_support::trace::{self, Answer, Call};
use nextfree_support::{Random, YEAR, library, millis, nanos, secs};

use super::script::{Receipt, Reply, Request, SCRIPT, Take, Terms};
use crate::account::Command;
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
        library::Policy::Window(it) if it.is_sliding() => Window::sliding(rate).into(),
        library::Policy::Window(it) => Window::fixed(rate).offset(it.get_offset()).into(),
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
        let (mut call, packed) = (self.script.key("state"), request.pack(&Terms::new(policy), 0));
        call.arg(&packed[..]).arg(now.as_secs()).arg(now.subsec_nanos());
        Reply::unpack(&call.invoke::<Vec<u8>>(&mut self.connection).unwrap(), &Terms::new(policy))
            .unwrap()
    }

    fn book(
        &mut self,
        policy: Policy,
        now: Duration,
        permits: u64,
        patience: Duration,
    ) -> Option<Duration> {
        let reply = self.run(policy, now, Request::Take(Take { patience, ..Take::now(permits) }));
        (reply.taken.permits > 0).then_some(reply.wait)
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
            let up_to = |most| Request::Take(Take { least: 1, ..Take::now(most) });
            let answer = match line.call {
                // The client answers these by itself.
                Call::Reserve(0) | Call::Within(0, _) | Call::UpTo(0) => continue,
                Call::Reserve(n) => {
                    Answer::Wait(script.book(policy, now, n, Duration::MAX).unwrap())
                }
                Call::Within(n, max_wait) => {
                    script.book(policy, now, n, max_wait).map_or(Answer::Denied, Answer::Wait)
                }
                Call::UpTo(n) => count(script.run(policy, now, up_to(n)).taken.permits),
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
fn version_2_of_the_state_reads_and_writes_as_documented() {
    let (mut script, policy) = (Script::start(), bucket(2, 10).into());
    let state = |numbers: &[f64]| {
        Vec::from_iter(b"2 ".iter().copied().chain(numbers.iter().flat_map(|it| it.to_le_bytes())))
    };
    let plain = [1_799_999_996.0, 5e8, 5e8, 10.0, 2.0];
    let paused = [&plain[..], &[1_800_000_002e6], &[0.0; 9]].concat();
    script.book(policy, EPOCH, 3, secs(0)).unwrap();
    assert_eq!(script.server.run::<Vec<u8>>("GET state"), state(&plain));
    script.run(policy, EPOCH, Request::Command(Command::Pause(secs(2))));
    assert_eq!(script.server.run::<Vec<u8>>("GET state"), state(&paused));
    for (numbers, expected) in [(&plain[..], (7, secs(0))), (&paused, (0, secs(2)))] {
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

#[test]
#[ignore = "starts a redis-server"]
fn a_probe_writes_nothing() {
    let mut script = Script::start();
    let probe = Request::Probe.pack(&Terms::default(), 0);
    let reply = script.script.key("state").arg(&probe[..]).invoke::<String>(&mut script.connection);
    assert_eq!((reply.unwrap(), script.server.run::<u64>("DBSIZE")), (String::new(), 0));
}

/// Random calls of every verb, under two policies in turn, on the script and on a local key.
#[test]
#[ignore = "starts a redis-server"]
fn it_agrees_with_a_local_key_on_every_verb_and_every_move() {
    let (mut script, mut differences) = (Script::start(), Vec::new());
    let (ten, four, slow) = (Rate::per_second(10), Rate::per_second(4), Rate::new(20, secs(4)));
    let policies: [Policy; 14] = [
        Bursty::new(ten).into(),
        Bursty::new(four).into(),
        WarmingUp::new(ten, secs(1)).into(),
        bucket(10, 10).into(),
        bucket(4, 4).into(),
        bucket(10, 20).stepped().into(),
        bucket(4, 4).stepped().into(),
        Bucket::new(slow, 30).stepped().into(),
        Window::fixed(ten).into(),
        Window::fixed(four).into(),
        Window::fixed(slow).offset(secs(1)).into(),
        Window::sliding(ten).into(),
        Window::sliding(four).into(),
        Window::sliding(slow).into(),
    ];
    let seeds = std::env::var("SCRIPTS").map_or(600, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, first) = (Random(seed), seed as usize / 2 % policies.len());
        let pair =
            [policies[first], if seed % 2 == 0 { policies[first] } else { random.pick(&policies) }];
        script.set_state(None);
        differences.extend(play(&mut script, pair, &mut random).err());
    }
    differences.sort_by_key(String::len);
    let shortest = differences[..differences.len().min(8)].join("\n");
    assert!(differences.is_empty(), "{} differ:\n{shortest}", differences.len());
}

/// The error has the calls up to the first difference.
fn play(script: &mut Script, policies: [Policy; 2], random: &mut Random) -> Result<(), String> {
    let clock = crate::ManualClock::new();
    let table = crate::Keyed::<u8>::with_clock(Rate::per_second(1), &clock).unwrap();
    let (mut history, mut grants) =
        (format!("{policies:?}"), Vec::<(crate::Grant, Receipt)>::new());
    let (mut name, mut last, mut is_spread) = (0, 0, false);
    for _ in 0..40 {
        clock.advance(millis(random.pick(&[0, 0, 125, 250, 1_125])));
        let (which, most) = (random.below(2) as usize, random.pick(&[4, 4, 4, 25]));
        let (policy, now, permits) = (policies[which], EPOCH + clock.now(), 1 + random.below(most));
        let key = table.key(&name).with_policy(policy).unwrap();
        let (span, command) = (millis(random.pick(&[630, 2_380])), Request::Command);
        let (mut granted, mut grant) = (None, None);
        // Across a move, and for a request above a sliding window's limit, both only estimate what
        // there is to give back.
        if policies[std::mem::replace(&mut last, which)] != policy {
            grants.clear();
        }
        let request = match random.below(20) {
            0 | 1 if !is_spread => (key.refund(permits), Request::Refund(permits)).1,
            2 => (key.cap_available(permits), Request::Cap(permits)).1,
            3 => (key.back_off(span), command(Command::BackOff(span))).1,
            4 | 5 => (key.pause_for(span), command(Command::Pause(span))).1,
            6 => (key.resume(), command(Command::Resume)).1,
            // A local key that is reset is known, and on its table's policy.
            7 => (name += 1, grants.clear(), command(Command::Reset)).2,
            8 | 9 if !grants.is_empty() && !is_spread => {
                let (grant, mut receipt) =
                    grants.remove(random.below(grants.len() as u64) as usize);
                assert!(grant.settle(key, permits));
                match receipt.permits.checked_sub(permits) {
                    Some(unused) => Request::GiveBack(receipt.split(unused)),
                    None => Request::Charge(permits - receipt.permits),
                }
            }
            10..=12 => {
                granted = Some(key.reserve(permits));
                is_spread |= policy.algorithm() == crate::policy::Algorithm::SlidingWindow
                    && permits > key.status().capacity();
                Request::Take(Take { patience: Duration::MAX, ..Take::now(permits) })
            }
            _ => {
                // One that is too large is refused without a look at the key, as the client does.
                if !Terms::new(policy).could_grant(permits, Duration::ZERO) {
                    continue;
                }
                grant = key.request(permits).within(Duration::ZERO).wait().ok();
                granted = grant.as_ref().map(|_| Duration::ZERO);
                Request::Take(Take::now(permits))
            }
        };
        history += &format!(" {:?}/{which}:{request:?}", clock.now());
        let (mut reply, mut rest) = (script.run(policy, now, request), request);
        while let Request::Charge(left) = rest
            && left > reply.taken.permits
        {
            rest = Request::Charge(left - reply.taken.permits);
            reply = script.run(policy, now, rest);
        }
        grants.extend(grant.map(|it| (it, reply.taken)));
        let key = table.key(&name).with_policy(policy).unwrap();
        let (status, is_take) = (key.status(), matches!(request, Request::Take(_)));
        let ours = [
            granted.unwrap_or(YEAR),
            key.wait_time(1),
            status.full_in(),
            status.paused_for().unwrap_or_default(),
        ];
        let wait = if is_take && reply.taken.permits > 0 { reply.wait } else { YEAR };
        let theirs = [wait, reply.next, reply.until_full, reply.pause_left];
        // Neither need show the whole debt of requests above a sliding window's limit.
        let shown = |available: i64| if is_spread { available.max(0) } else { available };
        if shown(status.available()) != shown(reply.available)
            || (0..4).any(|it| ours[it].abs_diff(theirs[it]) > nanos(2_000))
        {
            return Err(format!(
                "{history}\n  local {} {ours:?}, script {} {theirs:?}",
                status.available(),
                reply.available
            ));
        }
    }
    Ok(())
}
