//! Windows against an exact log.

#![no_main]

use nextfree_support::model;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut dice = model::Dice(bytes);
    let mut check = model::WindowCheck::new(&mut dice);
    while !dice.is_spent() {
        check.play(&mut dice);
    }
});
