//! Windows keep to an exact log.

use crate::cases::for_scripts;
use crate::model::WindowCheck;

#[test]
fn a_window_stays_between_its_bounds() {
    for_scripts(1_000, 250, |mut dice, calls| {
        let mut check = WindowCheck::new(&mut dice);
        calls.into_iter().for_each(|mut dice| check.play(&mut dice));
    });
}
