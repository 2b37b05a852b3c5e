//! Laws that relate a limiter's answers to each other. They need no model.

use std::time::Duration;

use nextfree::{Bucket, Policy, Rate};
use nextfree_support::conformance::Answer::{Count, Denied, Done, Paused, Wait};
use nextfree_support::conformance::{Call, Dice, Log, Subject};
use nextfree_support::model::Scope;
use nextfree_support::{YEAR, nanos};

use crate::cases::for_scripts;

const AT_ONCE: Duration = Duration::ZERO;

/// Runs `law` on limiters with a random past. It returns whether it applied, as a fifth must.
fn for_limiters(law: impl Fn(&mut Subject, &mut Dice) -> bool) {
    let (applied, all) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    for_scripts(2_000, 12, |mut dice, calls| {
        let mut subject = Subject::new(dice.policy());
        for mut dice in calls {
            subject.play(dice.call(&subject));
        }
        applied.set(applied.get() + u32::from(law(&mut subject, &mut dice)));
        all.set(all.get() + 1);
    });
    assert!(applied.get() >= all.get() / 5, "it applied in only {applied:?} of {all:?} cases");
}

fn is_warming(subject: &Subject) -> bool {
    matches!(subject.built_with, Policy::WarmingUp(_))
}

/// How far a few rounded charges can move a wait: under a nanosecond, which may cross a step.
fn rounding(subject: &Subject) -> Duration {
    match subject.policy() {
        it if it.rate() == subject.built_with.rate() && !is_warming(subject) => AT_ONCE,
        Policy::Bucket(it) if it.is_stepped() => it.rate().period(),
        _ => nanos(1),
    }
}

/// Whether `wait` ends before time and debt may saturate.
fn is_in_reach(subject: &Subject, wait: Duration) -> bool {
    subject.clock.now().saturating_add(wait) < 32 * YEAR
}

/// Plays the same random calls to both, and expects the same answers.
fn assert_alike(one: &mut Subject, other: &mut Subject, dice: &mut Dice, changes: bool) {
    for _ in 0..8 {
        let call = dice.call(one);
        let is_change = matches!(call, Call::SetRate(_) | Call::Reconfigure(_) | Call::Restart(..));
        // A waiter may be booked as of a moment ago, which shows idle time as a change does.
        if (changes || !is_change) && !call.blocks() {
            assert_eq!(one.play(call), other.play(call));
            assert_eq!(one.play(Call::WaitTime(1)), other.play(Call::WaitTime(1)));
            assert_eq!(one.play(Call::Available), other.play(Call::Available));
        }
    }
}

#[test]
fn grants_stay_within_the_envelope() {
    for_scripts(1_000, 60, |mut dice, calls| {
        let (mut subject, mut log) = (Subject::new(dice.policy()), Log::default());
        for mut dice in calls {
            // Taking all there is after each call keeps the limiter at the envelope's edge.
            for call in [dice.call(&subject), Call::UpTo(dice.pick(&[0, u64::MAX]))] {
                let (now, answer) = (subject.clock.now(), subject.play(call));
                log.note(subject.policy(), now, call, answer);
            }
        }
    });
}

#[test]
fn splitting_a_request_keeps_its_cost() {
    for_limiters(|whole, dice| {
        let parts = [(); 3].map(|()| dice.permits(whole) / 3 + 1);
        let Some(sum) = parts.into_iter().try_fold(0, u64::checked_add) else { return false };
        let mut split = whole.twin();
        whole.play(Call::Reserve(sum));
        parts.into_iter().for_each(|part| _ = split.play(Call::Reserve(part)));
        let permits = dice.permits(whole);
        let [one, other] = [&*whole, &split].map(|it| it.wait_time(permits));
        assert!(one.abs_diff(other) <= rounding(whole), "{one:?} whole, {other:?} split");
        !one.is_zero() && is_in_reach(whole, one)
    });
}

#[test]
fn retry_after_is_the_first_instant_that_works() {
    for_limiters(|subject, dice| {
        subject.play(Call::UpTo(u64::MAX));
        let permits = dice.permits(subject);
        let max_wait = dice.patience(subject, permits) / dice.pick(&[1, 2]);
        let call = dice.pick(&[Call::Try(permits), Call::ReserveWithin(permits, max_wait)]);
        let in_reach = is_in_reach(subject, subject.wait_time(permits));
        match subject.play(call) {
            Denied(Some(retry_after)) | Paused(Some(retry_after)) if in_reach => {
                subject.play(Call::Advance(retry_after - nanos(1)));
                assert_eq!(subject.play(call).retry_after(), Some(nanos(1)));
                subject.play(Call::Advance(nanos(1)));
                assert!(matches!(subject.play(call), Wait(_)));
                true
            }
            Denied(None) => {
                subject.play(Call::Refund(u64::MAX));
                subject.play(Call::Advance(dice.time_at(subject.rate())));
                // Whether a full limiter's wait is too long is itself decided to within 1 ns.
                let max_wait = call.request().unwrap().1.saturating_sub(nanos(1));
                assert_eq!(subject.play(Call::ReserveWithin(permits, max_wait)), Denied(None));
                false
            }
            _ => false,
        }
    });
}

#[test]
fn wait_time_predicts_a_booking() {
    for_limiters(|subject, dice| {
        let permits = dice.permits(subject);
        let predicted = subject.play(Call::WaitTime(permits));
        let tried = subject.twin().play(Call::Try(permits));
        assert_eq!(tried == Wait(AT_ONCE), predicted == Wait(AT_ONCE));
        assert_eq!(subject.play(Call::Reserve(permits)), predicted);
        predicted != Wait(AT_ONCE)
    });
}

#[test]
fn available_predicts_what_can_be_taken() {
    for_limiters(|subject, _| {
        let available = subject.available().max(0);
        assert_eq!(subject.twin().play(Call::UpTo(u64::MAX)), Count(available.into()));
        assert!(available <= 1 || !is_warming(subject));
        // Single tries are each rounded at any other rate.
        if rounding(subject).is_zero() || available <= 1 {
            let singles = available.min(20);
            subject.play(Call::UpTo((available - singles) as u64));
            (0..singles).for_each(|_| assert_eq!(subject.play(Call::Try(1)), Wait(AT_ONCE)));
            assert!(subject.play(Call::Try(1)).is_refusal());
        }
        available > 0
    });
}

#[test]
fn a_refund_undoes_a_take() {
    for_limiters(|subject, dice| {
        let (mut untouched, permits) = (subject.twin(), dice.permits(subject));
        subject.play(Call::Reserve(permits));
        if is_warming(subject) || !is_in_reach(subject, subject.wait_time(1)) {
            return false;
        }
        subject.play(Call::Refund(permits));
        let [after, before] = [&*subject, &untouched].map(|it| it.wait_time(permits));
        assert!(after <= before && before - after <= rounding(subject), "{after:?}, {before:?}");
        if rounding(subject).is_zero() {
            // The take forgot idle time beyond the burst, which a change of settings could show.
            assert_alike(subject, &mut untouched, dice, false);
        }
        true
    });
}

#[test]
fn the_same_settings_again_change_nothing() {
    for_limiters(|subject, dice| {
        let (mut untouched, policy) = (subject.twin(), subject.policy());
        let again = dice.pick(&[Call::SetRate(policy.rate()), Call::Reconfigure(policy)]);
        assert_eq!(subject.play(again), Done);
        assert_alike(subject, &mut untouched, dice, true);
        true
    });
}

#[test]
fn a_pause_holds() {
    for_limiters(|subject, dice| {
        let pause = dice.time_at(subject.rate());
        let (end, wait) = (subject.clock.now() + pause, subject.wait_time(1));
        subject.play(Call::Pause(Scope::Own, pause));
        assert!(subject.wait_time(1) >= wait.min(36 * YEAR), "it shortened a wait");
        for _ in 0..12 {
            let (call, now) = (dice.call(subject), subject.clock.now());
            if !matches!(call, Call::Reset | Call::Resume(_))
                && let Some((_, wait)) = call.grant(subject.play(call))
            {
                assert!(now + wait >= end.min(32 * YEAR));
            }
        }
        !pause.is_zero()
    });
}

#[test]
fn no_permit_is_missing_at_a_round_time_after_a_change() {
    for_scripts(2_000, 8, |mut dice, parts| {
        let (built, rate) = (dice.rate(), Rate::per_second(dice.up_to(8_000_000_000).max(1)));
        let (seconds, per_second) = (dice.up_to(60).max(1), rate.permits().unwrap());
        let mut subject = Subject::new(Bucket::new(built, 1).starting_with(0).into());
        let mut left = seconds * per_second;
        subject.play(Call::Reconfigure(Bucket::new(rate, left * dice.pick(&[1, 2])).into()));
        subject.play(Call::UpTo(u64::MAX));
        subject.play(Call::Advance(Duration::from_secs(seconds)));
        for mut dice in parts {
            let part = dice.up_to(left);
            assert_eq!(subject.play(Call::Try(part)), Wait(AT_ONCE));
            left -= part;
        }
        assert_eq!(subject.play(Call::UpTo(u64::MAX)), Count(left.into()));
    });
}
