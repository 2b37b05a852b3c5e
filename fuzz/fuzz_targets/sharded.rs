//! Arbitrary calls to `Sharded`, which stays between its bounds.

#![no_main]

use nextfree_support::model;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut dice = model::Dice(bytes);
    let mut check = model::ShardedCheck::new(&mut dice);
    while !dice.is_spent() {
        check.play(&mut dice);
    }
});
