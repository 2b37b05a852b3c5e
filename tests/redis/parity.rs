//! One suite, on a local table and on a shared one.

use nextfree::Policy;
use nextfree_support::*;

use crate::policies;

/// Needs a `Table` with `new` and `key`, and a `call!` and a `control!` that finish a call on a key.
macro_rules! suite {
    ($(#[$attribute:meta])*) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn a_change_keeps_what_was_used() {
            for ((policy, larger), smaller) in policies(10).into_iter().zip(policies(20)).zip(policies(8)) {
                let table = Table::new(policy).await;
                call!(table.key().try_acquire(7)).unwrap();
                for (policy, left) in [(larger, 13), (smaller, 1)] {
                    table.0.reconfigure(policy).unwrap();
                    assert_eq!(call!(table.key().available()), left, "{policy:?}");
                }
            }
        }

        #[tokio::test]
        $(#[$attribute])*
        async fn switching_between_policies_earns_nothing() {
            for (large, small) in policies(10).into_iter().zip(policies(2)) {
                let (table, mut passed) = (Table::new(large).await, 0);
                for policy in [small, large].repeat(20) {
                    passed += call!(table.key().with_policy(policy).unwrap().try_acquire_up_to(3));
                }
                assert_eq!(passed, 10, "{large:?}");
            }
        }

        #[tokio::test]
        $(#[$attribute])*
        async fn status_refunds_caps_and_resets() {
            for policy in policies(10) {
                let table = Table::new(policy).await;
                let key = table.key();
                assert_eq!(call!(key.try_acquire(11)).unwrap_err().retry_after(), None);
                call!(key.try_acquire(6)).unwrap();
                assert!(call!(key.try_acquire(5)).unwrap_err().retry_after().unwrap() > secs(1));
                call!(key.refund(2));
                let status = call!(key.status());
                assert_eq!((status.capacity(), status.available()), (10, 6), "{policy:?}");
                assert!(status.full_in() > secs(1));
                control!(key.cap_available(2));
                control!(key.cap_available(5));
                assert_eq!(call!(key.try_acquire_up_to(9)), 2, "{policy:?}");
                control!(key.reset());
                assert_eq!(call!(key.status()).full_in(), secs(0), "{policy:?}");
                assert_eq!(call!(key.try_acquire_up_to(99)), 10, "{policy:?}");
            }
        }

        #[tokio::test]
        $(#[$attribute])*
        async fn a_pause_refuses_until_it_is_resumed_and_forgives_nothing() {
            for policy in policies(10) {
                let table = Table::new(policy).await;
                let key = table.key();
                call!(key.try_acquire(4)).unwrap();
                control!(key.pause_for(secs(600)));
                let denied = call!(key.try_acquire(1)).unwrap_err();
                let (wait, status) = (denied.retry_after().unwrap(), call!(key.status()));
                assert!(denied.is_paused() && status.paused_for() > Some(secs(540)), "{policy:?}");
                assert_eq!(wait.as_secs().div_ceil(60), 10, "{policy:?}: {wait:?}");
                control!(key.resume());
                assert_eq!(call!(key.try_acquire_up_to(9)), 6, "{policy:?}");
                assert!(!call!(key.try_acquire(1)).unwrap_err().is_paused(), "{policy:?}");
            }
        }
    };
}

mod local {
    use nextfree::{Key, Keyed};

    use super::*;

    struct Table(Keyed<u8>);

    impl Table {
        async fn new(policy: Policy) -> Self {
            Self(Keyed::new(policy).unwrap())
        }

        fn key(&self) -> Key<'_, u8> {
            self.0.key(&0)
        }
    }

    macro_rules! call {
        ($call:expr) => {
            $call
        };
    }

    use call as control;

    suite!();
}

mod shared {
    use nextfree::redis::{Key, Keyed};

    use super::*;
    use nextfree_support::server::Server;

    struct Table(Keyed, #[expect(dead_code, reason = "it stops when dropped")] Server);

    impl Table {
        async fn new(policy: Policy) -> Self {
            let server = Server::start();
            Self(crate::connect(&server).await.keyed("api", policy).unwrap(), server)
        }

        fn key(&self) -> Key {
            self.0.key("ada")
        }
    }

    macro_rules! call {
        ($call:expr) => {
            $call.await
        };
    }

    macro_rules! control {
        ($call:expr) => {
            $call.await.unwrap()
        };
    }

    suite!(#[ignore = "starts a redis-server"]);
}
