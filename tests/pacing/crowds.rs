//! Thousands of tenants that each wait for their own key and two shared caps.

use std::sync::Arc;
use std::time::Duration;

use nextfree::{All, Clock, Keyed, Limit, Limiter, Times};
use nextfree_support::tasks::*;
use nextfree_support::*;
use tokio::time::Instant;

struct Service {
    tenants: Arc<Keyed<u64>>,
    calls: Arc<Limiter>,
    tokens: Arc<Limiter>,
}

impl Service {
    /// The weights come to 5 on average, so neither cap is the slower for long.
    fn new() -> Self {
        Self {
            tenants: Arc::new(Keyed::with_clock(bucket(10, 1), Clock::tokio()).unwrap()),
            calls: on_tokio_clock(bucket(1_000, 5).starting_with(0)),
            tokens: on_tokio_clock(bucket(5_000, 24).starting_with(0)),
        }
    }

    fn limit(
        &self,
        tenant: u64,
        weight: u64,
    ) -> All<(impl Limit + Send + use<>, Arc<Limiter>, Times<Arc<Limiter>>)> {
        let tokens = Times::new(Arc::clone(&self.tokens), weight);
        All::new((self.tenants.owned_key(&tenant), Arc::clone(&self.calls), tokens))
    }

    /// Also returns the time that the caps need for them all.
    async fn crowd(&self, tenants: u64) -> (Crowd, Duration) {
        let (mut crowd, mut random, mut tokens) = (Crowd::new(), Random(tenants), 0);
        for tenant in 0..tenants {
            let weight = random.pick(&[1, 2, 5, 12]);
            let limit = self.limit(tenant, weight);
            if random.below(4) == 0 {
                self.tenants.key(&tenant).try_acquire(1).unwrap();
            }
            crowd.join(async move { limit.acquire_async(1).await }).await;
            tokens += weight;
        }
        (crowd, millis(tenants.max(tokens / 5)))
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_polled_no_more_often_in_a_larger_crowd() {
    let mut polls = Vec::new();
    for tenants in [200, 5_000] {
        let (crowd, ideal) = Service::new().crowd(tenants).await;
        let served = crowd.served().await;
        let took = served.last().unwrap().at;
        assert!(took >= ideal && took <= ideal.mul_f64(1.15), "{took:?}, and {ideal:?} at best");
        polls
            .push(served.iter().map(|it| f64::from(it.wake_ups + 1)).sum::<f64>() / tenants as f64);
    }
    assert!(polls[1] <= 1.25 * polls[0] && polls[1] < 4.0, "{polls:?}");
}

#[tokio::test(start_paused = true)]
async fn a_hopeless_deadline_is_refused_at_once_and_a_fair_one_is_met() {
    let (service, start) = (Service::new(), Instant::now());
    let (crowd, ideal) = service.crowd(2_000).await;
    let newcomer = service.limit(u64::MAX, 1);
    for within in [millis(10), ideal / 2, ideal * 3 / 4] {
        let denied = newcomer.request(1).within(within).await.unwrap_err();
        assert!(matches!(denied.member(), Some(1 | 2)), "{denied:?}");
        assert_eq!(start.elapsed(), Duration::ZERO, "within {within:?}");
    }
    // The crowd isn't ahead of a higher priority.
    newcomer.request(1).priority(1).within(millis(10)).await.unwrap();
    newcomer.request(1).within(ideal * 5 / 4).await.unwrap();
    assert_eq!(crowd.served().await.len(), 2_000);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_cost_overflows_holds_up_nobody() {
    let service = Service::new();
    let (huge, modest) = (service.limit(0, u64::MAX / 2), service.limit(0, 5));
    assert_eq!(huge.request(3).await.unwrap_err().retry_after(), None);
    // This verb can't refuse.
    let waiter = tokio::spawn(async move { huge.acquire_async(3).await });
    tokio::task::yield_now().await;
    assert_eq!(modest.request(1).within(millis(5)).await.unwrap().waited(), millis(1));
    assert!(!waiter.is_finished());
}
