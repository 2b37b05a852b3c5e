//! Every answer agrees with the model, and the calls reach the cases that matter.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use nextfree::Policy;
use nextfree_support::model::exact::whole;
use nextfree_support::model::{Answer, Call, Referee, Subject};
use nextfree_support::{YEAR, nanos};

use crate::cases::for_scripts;

#[test]
fn every_answer_agrees_with_the_model() {
    let tally = RefCell::new(BTreeMap::<_, u32>::new());
    let count = |key| *tally.borrow_mut().entry(key).or_default() += 1;
    for_scripts(800, 60, |mut dice, calls| {
        let policy = dice.policy();
        let (mut subject, mut referee) = (Subject::new(policy), Referee::new(policy));
        for mut dice in calls {
            let call = dice.call(&subject);
            let answer = subject.play(call);
            let sharp = referee.allowance().is_some_and(|it| it <= whole(4));
            count((kind(policy), if sharp { outcome(call, answer) } else { "blurred" }));
            referee.judge(call, answer);
        }
    });
    let tally = tally.into_inner();
    println!("{tally:#?}");
    for kind in ["bursty", "warming up", "bucket", "stepped"] {
        let outcomes = ["granted", "booked", "just in time", "1 ns early", "refused", "saturated"];
        for outcome in outcomes {
            assert!(tally.get(&(kind, outcome)) >= Some(&10), "{kind}: too few {outcome:?}");
        }
    }
}

fn kind(policy: Policy) -> &'static str {
    match policy {
        Policy::Bursty(_) => "bursty",
        Policy::Bucket(it) if it.is_stepped() => "stepped",
        Policy::Bucket(_) => "bucket",
        _ => "warming up",
    }
}

fn outcome(call: Call, answer: Answer) -> &'static str {
    match (call.request(), answer) {
        (_, Answer::Wait(wait)) if wait > 36 * YEAR => "saturated",
        (Some(_), Answer::Wait(Duration::ZERO)) => "granted",
        (Some((_, max_wait)), Answer::Wait(wait)) if wait == max_wait => "just in time",
        (Some(_), Answer::Wait(_)) => "booked",
        (_, Answer::Denied(Some(wait))) if wait == nanos(1) => "1 ns early",
        (_, Answer::Denied(Some(_))) => "refused",
        (_, Answer::Denied(None)) => "too large",
        _ => "other",
    }
}
