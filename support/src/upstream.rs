//! Clients that always have calls to make, against an upstream that only accepts or refuses.

use std::collections::VecDeque;
use std::time::Duration;

use nextfree::{Adaptive, Feedback, Grant, Limit, Limiter, ManualClock, Policy, Rate, Request};

use crate::Random;

pub const HIGHEST: u64 = 20_000;

/// Something that paces calls by their answers.
pub trait Pacer {
    fn limit(&self) -> &dyn Limit;
    fn report(&mut self, grant: &Grant, is_accepted: bool, now: Duration);
}

impl Pacer for Adaptive {
    fn limit(&self) -> &dyn Limit {
        self
    }

    fn report(&mut self, grant: &Grant, is_accepted: bool, _: Duration) {
        let feedback = if is_accepted { Feedback::accepted() } else { Feedback::throttled() };
        Adaptive::report(self, grant, feedback);
    }
}

pub fn adaptive(clock: &ManualClock) -> Box<dyn Pacer> {
    Box::new(Adaptive::with_clock(Rate::per_second(1), Rate::per_second(HIGHEST), clock).unwrap())
}

#[derive(Clone)]
pub struct Scenario {
    /// The upstream's policy at so many calls a second.
    pub policy: fn(u64) -> Policy,
    /// Its rate in each phase.
    pub rates: Vec<u64>,
    pub phase_seconds: usize,
    /// Each call's is up to a tenth longer.
    pub round_trip: Duration,
    /// The second at which each client starts.
    pub starts: Vec<u64>,
}

/// By the second in which they were sent: the calls that were refused, and each client's accepted ones.
pub struct Seconds {
    pub refused: Vec<u64>,
    pub accepted: Vec<Vec<u64>>,
}

/// How the second half of a phase went.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub used: f64,
    pub refused: f64,
    pub smallest_share: f64,
}

struct Client {
    pacer: Box<dyn Pacer>,
    start: Duration,
    /// In the order of their answers.
    in_flight: VecDeque<(Duration, Grant, bool)>,
}

impl Scenario {
    pub fn run(&self, pacer: fn(&ManualClock) -> Box<dyn Pacer>, seed: u64) -> Seconds {
        let (clock, mut random) = (ManualClock::new(), Random(seed));
        let upstream = Limiter::with_clock((self.policy)(self.rates[0]), &clock).unwrap();
        let mut now = Duration::from_millis(random.below(1_000));
        clock.advance(now);
        let client = |&start| Client {
            pacer: pacer(&clock),
            start: Duration::from_secs(start) + now + Duration::from_millis(random.below(1_000)),
            in_flight: VecDeque::new(),
        };
        let mut clients = Vec::from_iter(self.starts.iter().map(client));
        let length = self.rates.len() * self.phase_seconds;
        let (mut refused, mut accepted) = (vec![0; length], vec![vec![0; length]; clients.len()]);
        let mut phase = 0;
        while let second = now.as_secs() as usize
            && second < length
        {
            if phase < second / self.phase_seconds {
                phase += 1;
                upstream.reconfigure((self.policy)(self.rates[phase])).unwrap();
            }
            let mut next = Duration::MAX;
            for (Client { pacer, start, in_flight }, accepted) in
                clients.iter_mut().zip(&mut accepted)
            {
                while in_flight.front().is_some_and(|it| it.0 <= now) {
                    let (_, grant, is_accepted) = in_flight.pop_front().unwrap();
                    pacer.report(&grant, is_accepted, now);
                }
                if *start <= now && pacer.limit().available() > 0 {
                    let grant = Request::new(pacer.limit(), 1).wait().unwrap();
                    let is_accepted = upstream.try_acquire(1).is_ok();
                    *if is_accepted { &mut accepted[second] } else { &mut refused[second] } += 1;
                    let back = now + self.round_trip.mul_f64(1.0 + random.below(100) as f64 / 1e3);
                    in_flight.insert(
                        in_flight.partition_point(|it| it.0 <= back),
                        (back, grant, is_accepted),
                    );
                }
                let turn = (now + pacer.limit().wait_time(1)).max(*start);
                next = in_flight.front().map_or(turn, |it| it.0.min(turn)).min(next);
            }
            clock.advance(next - now);
            now = next;
        }
        Seconds { refused, accepted }
    }

    pub fn scores(&self, seconds: &Seconds) -> Vec<Score> {
        let half = self.phase_seconds / 2;
        let score = |(phase, &rate): (usize, &u64)| {
            let sum =
                |it: &Vec<u64>| it[(2 * phase + 1) * half..][..half].iter().sum::<u64>() as f64;
            let (refused, each) = (sum(&seconds.refused), seconds.accepted.iter().map(sum));
            let accepted: f64 = each.clone().sum();
            Score {
                used: accepted / (rate * half as u64) as f64,
                refused: refused / (refused + accepted),
                smallest_share: each.fold(f64::MAX, f64::min) / accepted,
            }
        };
        self.rates.iter().enumerate().map(score).collect()
    }
}
