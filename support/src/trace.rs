//! Reads the reference traces; `tests/data/README.md` has the format.

use std::time::Duration;

use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp};

use super::nanos;

pub const GUAVA: &str = include_str!("../../tests/data/guava.trace");
pub const JUJU: &str = include_str!("../../tests/data/juju.trace");
pub const XTIME: &str = include_str!("../../tests/data/xtime.trace");
pub const XTIME_SET_LIMIT: &str = include_str!("../../tests/data/xtime-set-limit.trace");

pub struct Case {
    pub policy: Policy,
    /// How far a wait may be from the recorded one.
    pub tolerance: Duration,
    pub lines: Vec<Line>,
}

#[derive(Debug)]
pub struct Line {
    pub number: usize,
    pub time: Duration,
    pub call: Call,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Reserve(u64),
    Within(u64, Duration),
    UpTo(u64),
    Available,
    SetRate(Rate),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Wait(Duration),
    Denied,
    Count(i64),
    Done,
}

impl Line {
    #[track_caller]
    pub fn expect(&self, answer: Answer, tolerance: Duration) {
        let agrees = match (answer, self.answer) {
            (Answer::Wait(got), Answer::Wait(recorded)) => got.abs_diff(recorded) <= tolerance,
            (got, recorded) => got == recorded,
        };
        assert!(agrees, "got {answer:?} for {self:?}");
    }
}

pub fn parse(trace: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    for (text, number) in trace.lines().zip(1..) {
        match &text.split(' ').collect::<Vec<_>>()[..] {
            ["case", settings @ ..] => cases.push(parse_case(settings)),
            [time, call @ ..] => {
                let (time, (call, answer)) = (span(time), parse_call(call));
                let line = Line { number, time, call, answer };
                cases.last_mut().unwrap().lines.push(line);
            }
            [] => unreachable!("`split` yields at least one word"),
        }
    }
    cases
}

fn parse_case(words: &[&str]) -> Case {
    let bucket = |permits, period, capacity| {
        Bucket::new(Rate::new(count(permits), span(period)), count(capacity))
    };
    let (policy, tolerance) = match *words {
        ["bursty", per_second, burst] => {
            (Bursty::new(rate(per_second)).max_burst(span(burst)).into(), 10)
        }
        ["warming_up", per_second, period, factor] => {
            let policy = WarmingUp::new(rate(per_second), span(period));
            (policy.cold_factor(factor.parse().unwrap()).into(), 50)
        }
        ["stepped", quantum, step, capacity] => {
            (bucket(quantum, step, capacity).stepped().into(), 0)
        }
        ["bucket", permits, period, capacity] => (bucket(permits, period, capacity).into(), 2),
        // Each change rounds by up to 1/4 ns. At the highest rate, that is 6 µs at the lowest.
        ["changing_bucket", permits, period, capacity] => {
            (bucket(permits, period, capacity).into(), 20_000)
        }
        _ => panic!("unknown case {words:?}"),
    };
    Case { policy, tolerance: nanos(tolerance), lines: Vec::new() }
}

fn parse_call(words: &[&str]) -> (Call, Answer) {
    let wait = |word| match word {
        "denied" => Answer::Denied,
        _ => Answer::Wait(span(word)),
    };
    let counted = |word: &str| Answer::Count(word.parse().unwrap());
    match *words {
        ["reserve", n, "=", answer] => (Call::Reserve(count(n)), wait(answer)),
        ["within", n, max, "=", answer] => (Call::Within(count(n), span(max)), wait(answer)),
        ["up_to", n, "=", answer] => (Call::UpTo(count(n)), counted(answer)),
        ["available", "=", answer] => (Call::Available, counted(answer)),
        ["set_rate", per_second] => (Call::SetRate(rate(per_second)), Answer::Done),
        _ => panic!("unknown call {words:?}"),
    }
}

fn count(word: &str) -> u64 {
    word.parse().unwrap()
}

fn span(word: &str) -> Duration {
    nanos(count(word))
}

fn rate(word: &str) -> Rate {
    Rate::per_second_f64(word.parse().unwrap())
}
