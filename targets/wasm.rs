//! Limits in a JavaScript host, on its clocks and timers. A failed assertion traps.

#![cfg(target_family = "wasm")]

use futures_util::future::join3;
use nextfree::{Bucket, Keyed, Limiter, Policy, Rate, Sharded, WarmingUp, Window};
use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = console)]
    fn error(message: &str);
}

/// Returns the milliseconds that the last of three waiters took, at 20 a second.
#[wasm_bindgen]
pub async fn run() -> u32 {
    std::panic::set_hook(Box::new(|panic| error(&panic.to_string())));
    let (rate, year) = (Rate::per_day(600), std::time::Duration::from_secs(365 * 86_400));
    let policies: [(Policy, usize); 4] = [
        (Bucket::new(rate, 600).into(), 600),
        (WarmingUp::new(rate, year).into(), 1),
        (Window::sliding(rate).into(), 600),
        (Window::fixed(Rate::new(600, year)).into(), 600),
    ];
    let granted = |try_one: &dyn Fn() -> bool| (0..1_000).filter(|_| try_one()).count();
    for (policy, burst) in policies {
        let (limiter, keyed) = (Limiter::new(policy).unwrap(), Keyed::<u8>::new(policy).unwrap());
        assert_eq!(granted(&|| limiter.try_acquire(1).is_ok()), burst);
        assert_eq!(granted(&|| keyed.key(&7).try_acquire(1).is_ok()), burst);
        let restarted = Limiter::new(policy).unwrap();
        restarted.restore(&limiter.snapshot()).unwrap();
        assert!(restarted.try_acquire(1).is_err());
    }
    let sharded = Sharded::new(Bucket::new(rate, 600)).unwrap();
    assert_eq!(granted(&|| sharded.try_acquire(1).is_ok()), 600);

    let limiter = Limiter::new(Bucket::new(Rate::per_second(20), 1).starting_with(0)).unwrap();
    let wait = || limiter.acquire_async(1);
    let (first, second, third) = join3(wait(), wait(), wait()).await;
    assert!(first <= second && second <= third && third.as_millis() >= 100, "{third:?}");
    third.as_millis() as u32
}
