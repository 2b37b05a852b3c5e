//! `Sharded` grants no more than its bucket, and no less than one of 15/16 the size.

use nextfree_support::model::ShardedCheck;

use crate::cases::for_scripts;

#[test]
fn it_stays_between_its_bounds() {
    for_scripts(400, 60, |mut dice, calls| {
        let mut check = ShardedCheck::new(&mut dice);
        calls.into_iter().for_each(|mut dice| check.play(&mut dice));
    });
}
