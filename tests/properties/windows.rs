//! Windows keep to an exact log.

use nextfree_support::model::WindowCheck;

use crate::cases::for_scripts;

#[test]
fn a_window_stays_between_its_bounds() {
    for_scripts(1_000, 250, |mut dice, calls| {
        let mut check = WindowCheck::new(&mut dice);
        calls.into_iter().for_each(|mut dice| check.play(&mut dice));
    });
}
