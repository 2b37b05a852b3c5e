//! Arbitrary settings and calls, with every answer judged by the exact model.

#![no_main]

use nextfree_support::model::{Dice, Referee, Subject};

/// Longer runs find no more, and slow the search down.
const MOST_CALLS: usize = 100;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut dice = Dice(bytes);
    let policy = dice.policy();
    let (mut subject, mut referee) = (Subject::new(policy), Referee::new(policy));
    for _ in 0..MOST_CALLS {
        if dice.is_spent() {
            break;
        }
        let call = dice.call(&subject);
        referee.judge(call, subject.play(call));
    }
});
