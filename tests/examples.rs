//! The examples do what they say, on tokio's paused clock.

#![cfg(all(feature = "keyed", feature = "tokio"))]
#![allow(dead_code, reason = "each example has a `main`")]

#[path = "../examples/crawler.rs"]
mod crawler;
#[path = "../examples/paced_client.rs"]
mod paced_client;

use std::time::Duration;

use nextfree::Clock;

#[tokio::test(start_paused = true)]
async fn the_paced_client_uses_its_quota_and_is_never_refused() {
    let report = paced_client::run(Clock::tokio()).await.unwrap();
    assert_eq!((report.staged_refusals, report.other_refusals), (1, 0));
    assert!(
        report.share_of_tokens >= 0.95 && report.interactive.iter().all(Option::is_some),
        "{report:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_crawler_keeps_each_delay_the_pause_and_the_cap() {
    let requests = crawler::run(Clock::tokio()).await.unwrap();
    for (host, delay) in crawler::HOSTS {
        let times = Vec::from_iter(requests.iter().filter(|it| it.1 == host).map(|it| it.0));
        let gaps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(
            gaps.iter().all(|&gap| gap >= Duration::from_millis(delay - 1)),
            "{host}: {gaps:?}"
        );
        assert_eq!(gaps.iter().any(|&gap| gap >= crawler::RETRY_AFTER), host == "busy.example");
    }
    assert_eq!(requests.len(), 81);
    assert!(requests.windows(12).all(|run| run[11].0 - run[0].0 >= Duration::from_millis(99)));
}

#[cfg(feature = "tower")]
#[path = "../examples/paced_http.rs"]
mod paced_http;

/// On the real clock, as it uses sockets.
#[cfg(feature = "tower")]
#[tokio::test]
async fn the_paced_http_client_is_never_refused() {
    assert_eq!(paced_http::refusals().await.unwrap(), 0);
}
