//! Sharing a server with 0.1.0, whose script is in `tests/data`.

use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp};
use nextfree_support::server::Server;
use nextfree_support::*;
use redis::{RedisResult, Script};

use crate::{connect, daily, granted};

const DAY: f64 = 86_400e9;

/// Books `permits` as 0.1.0 does, and returns what is then available.
fn book_as_released(
    server: &Server,
    kind: &str,
    terms: [f64; 4],
    permits: u64,
) -> RedisResult<i64> {
    let script = Script::new(include_str!("../data/decide-v1.lua"));
    let mut call = script.key(format!("nextfree:{kind}"));
    call.arg("take").arg(kind).arg(&terms).arg(permits).arg(permits).arg(1e18);
    Ok(call.invoke::<[i64; 5]>(&mut server.connection())?[2])
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn what_the_released_script_wrote_keeps_its_balance_and_is_then_foreign_to_it() {
    let (server, rate) = (Server::start(), Rate::per_day(1));
    let (store, year) = (connect(&server).await, 365.0 * DAY);
    let cases: [(&str, Policy, [f64; 4], u64, i64); 5] = [
        ("bucket", daily(10).into(), [DAY, 10.0 * DAY, DAY, 0.0], 7, 3),
        ("bucket", daily(10).into(), [DAY, 10.0 * DAY, DAY, 0.0], 14, -4),
        (
            "stepped",
            Bucket::new(Rate::new(10, YEAR), 10).stepped().into(),
            [year / 10.0, year, year, 0.0],
            4,
            6,
        ),
        (
            "bursty",
            Bursty::new(rate).max_burst(secs(9 * 86_400)).into(),
            [DAY, 9.0 * DAY, 0.0, 0.0],
            2,
            8,
        ),
        (
            "warming_up",
            WarmingUp::new(rate, secs(4 * 86_400)).into(),
            [DAY, 0.0, 4.0 * DAY, 3.0],
            1,
            -2,
        ),
    ];
    for (kind, policy, terms, permits, left) in cases {
        server.run::<()>("FLUSHALL");
        assert_eq!(book_as_released(&server, kind, terms, permits).unwrap(), left, "{kind}");
        let limiter = store.limiter(kind, policy).unwrap();
        assert_eq!((limiter.available().await, limiter.is_degraded()), (left, false), "{kind}");
        assert_eq!(granted(&limiter, 99).await as i64, left.max(0), "{kind}");
        let _ = limiter.reserve(1).await;
        let error = book_as_released(&server, kind, terms, 1).unwrap_err();
        assert_eq!(error.code(), Some("WRONGFORMAT"), "{kind}");
    }
}
