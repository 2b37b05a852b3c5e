//! The conformance suite on arbitrary bytes, which choose the holder, the settings and the calls.

#![no_main]

use nextfree_support::conformance::{Check, Dice, HOLDERS};

/// Longer runs find no more, and slow the search down.
const MOST_CALLS: usize = 100;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut dice = Dice(bytes);
    let holder = &HOLDERS[dice.below(HOLDERS.len())];
    let kind = dice.pick(holder.kinds);
    let policy = dice.policy_of(kind);
    let mut check = Check::new(holder, holder.narrow.map_or(policy, |narrow| narrow(policy)));
    for _ in 0..MOST_CALLS {
        if dice.is_spent() {
            break;
        }
        check.roll(&mut dice);
    }
});
