//! What a grant says about its charges.

use nextfree::All;
use nextfree_support::*;

#[test]
fn a_grant_knows_its_permits_and_its_age_on_each_limit() {
    let [(limiter, clock), (other, _)] = [(); 2].map(|()| on_manual_clock(bucket(1, 2)));
    // It is above the capacity, which takes a wait.
    let grant = limiter.request(5).wait().unwrap();
    clock.advance(secs(7));
    assert_eq!((grant.waited(), grant.permits(&limiter)), (secs(3), 5));
    assert_eq!(grant.age(&limiter), Some(secs(7)));
    assert_eq!((grant.permits(&other), grant.age(&other)), (0, None));
}

#[test]
fn settling_one_member_for_nothing_and_another_for_more_keeps_them_apart() {
    let [(first, _), (second, _)] = [(); 2].map(|()| on_manual_clock(bucket(1, 10)));
    let grant = All::new((&first, second.times(2))).request(1).wait().unwrap();
    assert!(grant.settle(&first, 0) && grant.settle(&second, 5));
    assert_eq!((grant.permits(&first), grant.permits(&second)), (0, 5));
    assert_eq!((first.available(), second.available()), (10, 5));
}
