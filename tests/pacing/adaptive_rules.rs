//! Each rule by which an `Adaptive` sets its rate, on scripted timelines.

use std::time::Duration;

use nextfree::{Adaptive, Feedback, Grant, ManualClock, Rate};
use nextfree_support::*;

/// What a refusal leaves of the rate. A climb starts at this part of the estimate too.
const AFTER_CUT: f64 = 0.88;
const SHORTEST_CLIMB: f64 = 6.5;

/// A client whose calls go when the test says, whatever the rate.
struct Script {
    api: Adaptive,
    clock: ManualClock,
}

impl Script {
    fn new() -> Self {
        let clock = ManualClock::new();
        let api = Adaptive::with_clock(Rate::per_second(1), Rate::per_second(100_000), &clock);
        Self { api: api.unwrap(), clock }
    }

    /// After each of `stages` in turn: so many permits a second, accepted for so many milliseconds.
    fn after(stages: &[(u64, u64)]) -> Self {
        let script = Self::new();
        stages.iter().for_each(|&(rate, span)| script.steady(rate, span));
        script
    }

    /// The rate is then a little over 1,600, of which half is used.
    fn warm() -> Self {
        Self::after(&[(800, 20_000)])
    }

    fn rate(&self) -> f64 {
        self.api.rate().as_per_second()
    }

    fn pass(&self, span: u64) {
        self.clock.advance(millis(span));
    }

    fn send(&self, permits: u64) -> Grant {
        let grant = self.api.request(permits).within(Duration::ZERO).wait().unwrap();
        self.api.refund(permits);
        grant
    }

    fn accept(&self, permits: u64) {
        self.api.report(&self.send(permits), Feedback::accepted());
    }

    fn refuse(&self, permits: u64) {
        self.api.report(&self.send(permits), Feedback::throttled());
    }

    fn refuse_surely(&self, permits: u64) {
        self.api.report(&self.send(permits), Feedback::throttled().retry_after(Duration::ZERO));
    }

    /// The permits that take `seconds` at the present rate.
    fn worth(&self, seconds: f64) -> u64 {
        (seconds * self.rate()).round() as u64
    }

    /// Eight calls a second, or fewer of one permit each.
    fn steady(&self, rate: u64, span: u64) {
        let step = 1_000 / rate.min(8);
        for _ in 0..span / step {
            self.accept(rate * step / 1_000);
            self.pass(step);
        }
    }

    /// Cuts the rate so far that the next estimate comes from what was accepted.
    fn refuse_and_reopen(&self) {
        (0..6).for_each(|_| self.refuse_surely(1));
        self.accept(1);
    }

    fn outage(&self, span: u64) {
        self.refuse(1);
        self.pass(span);
        self.refuse_and_reopen();
    }

    /// Refuses until that cuts the rate.
    fn refusals_let_pass(&self) -> usize {
        let is_let_pass = |_: &u32| {
            let before = self.rate();
            self.refuse(1);
            self.rate() > 0.95 * before
        };
        (0..50).take_while(is_let_pass).count()
    }

    /// Changes of 0.2% or less aren't applied.
    #[track_caller]
    fn assert_rate(&self, expected: f64) {
        assert!((self.rate() / expected - 1.0).abs() < 0.003, "{} for {expected}", self.rate());
    }

    /// Goes `part` of the way through a climb that has just begun, and should last `seconds`.
    #[track_caller]
    fn assert_on_curve(&self, seconds: f64, part: f64) {
        let (start, permits) = (self.rate(), self.worth(part * seconds));
        self.accept(permits);
        let part = permits as f64 / start / seconds;
        self.assert_rate(start / AFTER_CUT * (1.0 + 0.12 * (part - 1.0).powi(3)));
    }

    /// `seconds` is for 50 permits a second. It looks where the curve is steep.
    #[track_caller]
    fn assert_climb(&self, seconds: f64) {
        self.assert_on_curve(scaled(seconds, self.rate() / AFTER_CUT), 2.5);
    }
}

/// A faster client climbs a little later.
fn scaled(climb: f64, estimate: f64) -> f64 {
    climb * (estimate / 50.0).powf(0.12)
}

#[test]
fn at_first_it_rises_by_three_quarters_of_each_call_while_half_is_used() {
    let script = Script::new();
    // Nothing has been used before the first, and no call more than doubles it.
    for rate in [1.0, 2.0, 4.0, 8.0, 14.0, 20.0, 26.0] {
        script.steady(64, 125);
        script.assert_rate(rate);
    }
    // From 8 in steps of 6, it comes to just twice what is used, and so takes one more.
    script.steady(64, 5_000);
    script.assert_rate(128.0 + 6.0);
}

#[test]
fn a_refusal_cuts_by_an_eighth_and_further_ones_by_more_but_none_that_was_in_flight() {
    let script = Script::warm();
    let (start, in_flight) = (script.rate(), [script.send(1), script.send(1)]);
    script.pass(10);
    script.refuse_surely(1);
    script.assert_rate(start * AFTER_CUT);
    script.api.report(&in_flight[0], Feedback::throttled());
    script.api.report(&in_flight[1], Feedback::accepted());
    script.assert_rate(start * AFTER_CUT);
    script.refuse(1);
    script.assert_rate(start * AFTER_CUT * 0.6);
    script.pass(10);
    script.refuse(1);
    script.assert_rate(start * AFTER_CUT * 0.6 * 0.6);
}

#[test]
fn a_refusal_that_is_let_pass_costs_its_own_permits_and_at_most_a_cut() {
    let script = Script::warm();
    let start = script.rate();
    script.refuse(1);
    assert_eq!(script.rate(), start, "so small a change isn't worth waking the waiters for");
    script.refuse(49);
    script.assert_rate(start - 50.0);
    script.refuse(800);
    script.assert_rate((start - 50.0) * AFTER_CUT);
    assert_eq!(script.refusals_let_pass(), 20 - 3);
}

#[test]
fn fifty_accepted_calls_make_up_for_a_refusal() {
    for (accepted, forgiven) in [(45, 0), (55, 1), (155, 3)] {
        let script = Script::warm();
        (0..20).for_each(|_| script.refuse(1));
        (0..accepted).for_each(|_| script.accept(1));
        assert_eq!(script.refusals_let_pass(), forgiven, "{accepted}");
    }
}

#[test]
fn over_a_second_of_nothing_but_refusals_is_not_let_pass() {
    // The last call stands for the time that its permits take.
    for (apart, last, is_broken, is_cut) in [
        (750, 0.2, false, false),
        (750, 0.3, false, true),
        (1_125, 0.01, false, true),
        (1_125, 0.01, true, false),
    ] {
        let script = Script::warm();
        script.refuse(1);
        if is_broken {
            script.accept(1);
        }
        script.pass(apart);
        script.refuse(script.worth(last));
        assert_eq!(script.refusals_let_pass() == 0, is_cut, "{apart} {last} {is_broken}");
    }
}

#[test]
fn more_refusals_are_let_pass_after_a_few_have_come_early_in_a_climb() {
    let script = Script::warm();
    assert_eq!(script.refusals_let_pass(), 20);
    script.accept(1);
    // Early is under 0.6 of 6.5 s, and few is under 1.6%. That allows two more, up to five, and
    // anything else a fifth fewer. Each row has what the rows before it have left.
    let (early, late, few, many) = (3.7, 4.1, 0.01, 0.02);
    for (let_pass, seconds, refused) in [
        (0, early, few),
        (2, early, few),
        (4, early, few),
        (5, late, few),
        (4, early, many),
        (3, early, few),
    ] {
        let permits = script.worth(seconds);
        script.accept(permits);
        script.clock.advance(Duration::from_secs_f64(seconds));
        assert_eq!(script.refusals_let_pass(), let_pass);
        script.refuse((permits as f64 * refused) as u64);
        script.accept(1);
    }
}

#[test]
fn the_estimate_is_the_most_of_a_long_span_a_short_one_and_the_rate_itself() {
    let falling = Script::after(&[(800, 20_000), (400, 3_000)]);
    falling.refuse_and_reopen();
    falling.assert_rate(AFTER_CUT * (3.5 * 800.0 + 3.0 * 400.0) / SHORTEST_CLIMB);

    // Three eighths of a climb go back to the call of 2.5 s ago.
    let rising = Script::after(&[(400, 20_000), (800, 1_250)]);
    rising.refuse_and_reopen();
    rising.assert_rate(AFTER_CUT * 600.0);

    let unlucky = Script::warm();
    let start = unlucky.rate();
    unlucky.refuse_surely(1);
    unlucky.accept(1);
    unlucky.assert_rate(AFTER_CUT * 0.9 * (start * AFTER_CUT));
}

#[test]
fn many_small_calls_do_not_shorten_what_it_remembers() {
    let script = Script::after(&[(1_600, 10_000)]);
    for _ in 0..1_500 {
        script.accept(1);
        script.pass(2);
    }
    script.refuse_and_reopen();
    script.assert_rate(AFTER_CUT * (3.5 * 1_600.0 + 1_500.0) / SHORTEST_CLIMB);
}

#[test]
fn it_climbs_to_the_estimate_stays_near_it_and_doubles_again_in_the_end() {
    let (climb, reopened) = (scaled(SHORTEST_CLIMB, 800.0), || {
        let script = Script::warm();
        script.refuse_and_reopen();
        script.assert_rate(AFTER_CUT * 800.0);
        script
    });
    [0.25, 1.0, 2.0, 2.75].into_iter().for_each(|part| reopened().assert_on_curve(climb, part));
    let script = reopened();
    script.accept(script.worth(2.85 * climb));
    script.assert_rate(2.0 * AFTER_CUT * 800.0);
}

#[test]
fn a_slow_clients_climb_lasts_36_calls_or_11_seconds() {
    for (rate, seconds) in [(4, 9.0), (2, 11.0)] {
        let script = Script::after(&[(rate, 20_000)]);
        script.refuse_and_reopen();
        script.assert_rate(AFTER_CUT * rate as f64);
        script.assert_on_curve(seconds, 2.5);
    }
}

#[test]
fn a_climb_gets_longer_with_gaps_and_while_much_is_refused() {
    // A gap of 0.75 s is some 1,230 permits, which is 1.6% of what is accepted in 96 s.
    for (accepted_for, gap, climb) in [
        (105_000, 0.75, SHORTEST_CLIMB),
        (90_000, 0.75, SHORTEST_CLIMB * 1.16),
        (20_000, 0.46, 15.0 * 0.46),
        (20_000, 5.0, 2.0 * 5.0),
    ] {
        let script = Script::after(&[(800, accepted_for)]);
        script.refuse_surely(script.worth(gap));
        script.accept(1);
        script.assert_climb(climb);
    }
}

#[test]
fn a_long_climb_gets_shorter_while_little_is_refused() {
    let script = Script::warm();
    script.refuse_surely(script.worth(5.0));
    script.steady(800, 2_000);
    script.refuse_and_reopen();
    script.assert_climb(0.97 * 10.0);
}

#[test]
fn after_an_outage_it_goes_back_to_what_was_accepted_before() {
    // What was accepted is measured up to the last call before the gap, over as long as the gap
    // lasted or a climb does. A gap that is no outage counts in the estimate.
    let (steady, risen): (&[_], &[_]) = (&[(800, 20_000)], &[(400, 20_000), (800, 4_000)]);
    let burst: &[_] = &[(80, 20_000), (800, 2_125)];
    for (before, gap, estimate) in [
        (steady, 1_750, 800.0),
        (steady, 1_250, 800.0 * (6.5 - 1.25) / 6.5),
        (risen, 2_000, (3.875 * 800.0 + 2.625 * 400.0) / 6.5),
        (risen, 8_010, (3.875 * 800.0 + 4.25 * 400.0) / 8.125),
        (burst, 2_000, (2.125 * 800.0 + 2.375 * 80.0) / 6.5),
    ] {
        let script = Script::after(before);
        script.outage(gap);
        script.assert_rate(AFTER_CUT * estimate);
    }
}

#[test]
fn a_gap_within_two_minutes_of_another_is_a_windows_or_within_ten_if_it_is_short() {
    for (apart, gap, is_outage) in
        [(120, 11, false), (121, 11, true), (121, 10, true), (600, 9, false), (601, 9, true)]
    {
        let script = Script::warm();
        script.outage(2_000);
        script.pass((apart - 20) * 1_000);
        script.steady(800, 20_000);
        script.outage(gap * 1_000);
        // A window's climb is twice its gap, so nothing was accepted for half of that.
        let estimate = script.rate() / AFTER_CUT;
        let expected = if is_outage { 800.0 } else { 400.0 };
        assert!((estimate - expected).abs() < 5.0, "{apart} {gap}: {estimate}");
    }
}

/// An answer after 200 ms. Two such trips and 100 ms make half a second in which nothing is known.
fn tell(script: &Script, left: u64, resets_in: Duration) {
    let grant = script.send(1);
    script.pass(200);
    script.api.report(&grant, Feedback::accepted().remaining(left, resets_in));
}

#[test]
fn what_is_left_must_last_until_the_answers_can_tell_of_it() {
    // A twentieth of the most that was ever left, and at most three, are for other programs.
    for (words, rate, is_held) in [
        (&[100][..], 2.0 * 97.0, false),
        (&[41], 2.0 * 39.0, false),
        (&[100, 4], 2.0, false),
        (&[100, 3], 2.0 * 100.0, true),
    ] {
        let script = Script::warm();
        words.iter().for_each(|&left| tell(&script, left, secs(10)));
        script.assert_rate(rate);
        assert_eq!(script.api.wait_time(1) >= secs(10), is_held, "{words:?}");
    }
}

#[test]
fn what_is_left_holds_the_rate_down_until_its_reset_is_known_to_have_passed() {
    let script = Script::warm();
    let start = script.rate();
    tell(&script, 100, secs(10));
    for (later, rate) in [(10_499, 2.0 * 97.0), (1, start)] {
        script.pass(later);
        script.accept(1);
        script.assert_rate(rate);
    }
}

#[test]
fn what_is_left_is_ignored_if_it_is_too_coarse_or_has_been_overtaken() {
    let script = Script::warm();
    let start = script.rate();
    tell(&script, 100, secs(1));
    script.assert_rate(start);

    let older = script.send(1);
    script.pass(50);
    let [first, second] = [script.send(1), script.send(1)];
    script.pass(200);
    // What was granted after a call counts against what it says.
    for (grant, left, spare) in [(first, 100, 96.0), (older, 50, 96.0), (second, 80, 77.0)] {
        script.api.report(&grant, Feedback::accepted().remaining(left, secs(10)));
        script.assert_rate(2.0 * spare);
    }
}

#[test]
fn debug_output_has_the_rate() {
    let api = Script::new().api;
    assert_eq!(format!("{api:?}"), format!("Adaptive {{ rate: {:?}, .. }}", api.rate()));
}
