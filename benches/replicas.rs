//! Shared limits on a `redis-server` that this starts: three processes in overload on one limit,
//! and one process on many keys.
//!
//! `cargo bench --bench replicas --features redis` rewrites their tables in `docs/performance.md`.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nextfree::redis::{All, Store};
use nextfree::{Bucket, Policy, Rate, Window};
use nextfree_benches as bench;
use nextfree_support::server;
use tokio::task::JoinSet;

const REPLICAS: u64 = 3;
const SECONDS: u64 = 5;
/// For the processes to start, and to spend the first burst.
const SETTLING: Duration = Duration::from_secs(2);
const KEYS: u64 = 100_000;

/// The usual way to share a limit: GCRA at 10/s with a burst of 20, one script for each call.
const PLAIN_SCRIPT: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1e6 + time[2]
    local due = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + 1e5
    if due - now > 2e6 then return 0 end
    redis.call('SET', KEYS[1], string.format('%d', due), 'PX', math.ceil((due - now) / 1000) + 1000)
    return 1";

/// The wall clock, which the processes and the server share.
fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap()
}

/// Offers `demand` tries a second, and prints the decisions, grants and trips after `start`.
#[tokio::main(flavor = "current_thread")]
async fn replica(url: &str, [rate, capacity, demand, start]: [u64; 4]) {
    let store = Store::connect(url).await.unwrap();
    let limiter = store
        .limiter(
            &format!("{rate}.{capacity}.{demand}"),
            Bucket::new(Rate::per_second(rate), capacity),
        )
        .unwrap();
    let (start, mut tick) =
        (Duration::from_millis(start), tokio::time::interval(Duration::from_millis(1)));
    let mut offer_until = async |end| {
        let (mut decisions, mut grants, trips) = (0, 0, store.round_trips());
        while now() < end {
            tick.tick().await;
            for _ in 0..demand / 1_000 {
                grants += u64::from(limiter.try_acquire(1).await.is_ok());
                decisions += 1;
            }
        }
        assert!(!store.is_degraded(), "the fallback was timed");
        [decisions, grants, store.round_trips() - trips]
    };
    offer_until(start).await;
    let [decisions, grants, trips] = offer_until(start + Duration::from_secs(SECONDS)).await;
    println!("{decisions} {grants} {trips}");
}

fn row(url: &str, [rate, capacity, demand]: [u64; 3]) -> Vec<String> {
    let numbers = [rate, capacity, demand / REPLICAS, (now() + SETTLING).as_millis() as u64]
        .map(|it| it.to_string());
    let spawn = |_| {
        Command::new(std::env::current_exe().unwrap())
            .arg(url)
            .args(&numbers)
            .stdout(Stdio::piped())
            .spawn()
    };
    let replicas: Vec<_> = (0..REPLICAS).map(spawn).collect();
    let outputs = replicas
        .into_iter()
        .map(|it| String::from_utf8(it.unwrap().wait_with_output().unwrap().stdout).unwrap());
    let counts: Vec<Vec<f64>> =
        outputs.map(|it| it.split_whitespace().map(|it| it.parse().unwrap()).collect()).collect();
    let [decisions, grants, trips] =
        [0, 1, 2].map(|index| counts.iter().map(|it| it[index]).sum::<f64>());
    assert!(decisions > 1.9 * grants, "it was not overloaded");
    let shares: Vec<_> =
        counts.iter().map(|it| format!("{:.0}%", 100.0 * it[1] / grants)).collect();
    vec![
        format!("{rate}/s, capacity {capacity}"),
        format!("{:.0}", decisions / SECONDS as f64),
        format!(
            "{:.1} ({:+.2}%)",
            grants / SECONDS as f64,
            100.0 * (grants / (rate * SECONDS) as f64 - 1.0)
        ),
        format!("{:.0}", decisions / trips),
        shares.join(" / "),
    ]
}

/// Decisions a second and their 99th percentile, as `callers` go round the keys for `span`.
async fn time_keys<F: Future<Output = bool> + Send>(
    callers: u64,
    span: Duration,
    decide: impl Fn(String) -> F + Clone + Send + 'static,
) -> (f64, Duration) {
    let start = Instant::now();
    let caller = |first| {
        let decide = decide.clone();
        async move {
            let (mut times, mut key) = (Vec::new(), first);
            while start.elapsed() < span {
                let (name, asked) = (format!("user{}", key % KEYS), Instant::now());
                assert!(decide(name).await, "a refusal was timed");
                times.push(asked.elapsed());
                key += callers;
            }
            times
        }
    };
    let mut times = JoinSet::from_iter((0..callers).map(caller)).join_all().await.concat();
    let (per_second, p99) =
        (times.len() as f64 / start.elapsed().as_secs_f64(), times.len() * 99 / 100);
    (per_second, *times.select_nth_unstable(p99).1)
}

#[tokio::main(flavor = "current_thread")]
async fn many_keys_row(url: &str, (what, callers): (&str, u64), span: Duration) -> Vec<String> {
    let (store, rate) = (Store::connect(url).await.unwrap(), Rate::per_second(20));
    let policy: Policy = match what {
        "fixed window" => Window::fixed(rate).into(),
        "sliding window" => Window::sliding(rate).into(),
        _ => rate.into(),
    };
    let [users, routes] = ["users", "routes"]
        .map(|it| store.keyed(&format!("{it}.{callers}.{what}"), policy).unwrap());
    let has_two = what == "`All` of two";
    let ours = time_keys(callers, span, move |name| {
        let (key, other) = (users.key(&name), has_two.then(|| routes.key(&name)));
        async move {
            match other {
                Some(other) => All::new([key, other]).try_acquire(1).await.is_ok(),
                None => key.try_acquire(1).await.is_ok(),
            }
        }
    });
    let ours = ours.await;
    assert!(!store.is_degraded(), "the fallback was timed");
    drop(store);

    let no_delay = redis::io::tcp::TcpSettings::default().set_nodelay(true);
    let info =
        redis::IntoConnectionInfo::into_connection_info(url).unwrap().set_tcp_settings(no_delay);
    let connection =
        redis::Client::open(info).unwrap().get_multiplexed_async_connection().await.unwrap();
    let script = std::sync::Arc::new(redis::Script::new(PLAIN_SCRIPT));
    let plain = time_keys(callers, span, move |name| {
        let (script, mut connection) = (script.clone(), connection.clone());
        async move { script.key(name).invoke_async(&mut connection).await.unwrap() }
    });
    let plain = plain.await;
    let cells = |(per_second, p99): (f64, Duration)| {
        [format!("{per_second:.0}"), format!("{:.2} ms", p99.as_secs_f64() * 1e3)]
    };
    [
        &[format!("{what}, {callers}")][..],
        &cells(ours),
        &cells(plain),
        &[format!("{:.2}", ours.0 / plain.0)],
    ]
    .concat()
}

fn main() {
    if let [_, url, numbers @ ..] = &Vec::from_iter(std::env::args())[..]
        && url.starts_with("redis://")
    {
        return replica(url, std::array::from_fn(|index| numbers[index].parse().unwrap()));
    }
    if bench::is_bench_run() {
        let server = server::Server::start();
        let limits = [
            [100_000, 10_000, 210_000],
            [100_000, 10_000, 3_000_000],
            [100_000, 1_000, 210_000],
            [10, 10, 30_000],
        ];
        let titles = ["shared limit", "tries/s", "granted/s", "decisions per round trip", "shares"];
        bench::report::publish(
            "replicas",
            &titles.map(String::from),
            &limits.map(|it| row(&server.url(), it)),
        );
        let titles = [
            "limit, concurrent callers",
            "decisions/s",
            "p99",
            "plain script: decisions/s",
            "plain script: p99",
            "ratio",
        ];
        let others = ["fixed window", "sliding window", "`All` of two"].map(|it| (it, 64));
        let rows = [1, 64, 1_024].map(|it| ("bucket", it)).into_iter().chain(others);
        let rows = Vec::from_iter(
            rows.map(|it| many_keys_row(&server.url(), it, Duration::from_secs(SECONDS))),
        );
        bench::report::publish("many-keys", &titles.map(String::from), &rows);
    }
}
