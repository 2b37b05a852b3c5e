//! When a limit reports to the server, and what it learns from that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use nextfree::redis::{Connector, Fallback, Limiter, Store};
use nextfree_support::proxy::refusing_scripts;
use nextfree_support::server::Server;
use nextfree_support::*;
use tokio::time::sleep;

use crate::{PATIENT, daily, granted, until};

/// A replica whose reports on the limit `api` are counted, and which can be cut off.
struct Watched {
    store: Store,
    reports: Arc<AtomicU64>,
    is_cut_off: Arc<AtomicBool>,
}

impl Watched {
    async fn connect(server: &Server) -> Self {
        let (reports, is_cut_off) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (count, fails) = (Arc::clone(&reports), Arc::clone(&is_cut_off));
        let url = refusing_scripts(server, move |keys| {
            let error = fails.load(SeqCst).then_some("ERR down");
            count.fetch_add(keys[0].ends_with(b":api:replicas").into(), SeqCst);
            error
        });
        let connector = Connector::server(url).deadline(PATIENT).fallback(Fallback::Share);
        Self { store: connector.connect().await.unwrap(), reports, is_cut_off }
    }

    /// Limits that make the store's idle ones report about once in two minutes.
    fn crowd(&self) -> Vec<Limiter> {
        (0..120).map(|name| self.store.limiter(&name.to_string(), daily(1)).unwrap()).collect()
    }

    async fn until_reports(&self, count: u64) {
        let start = Instant::now();
        until(|| self.reports.load(SeqCst) >= count || start.elapsed() > secs(5)).await;
        assert!(self.reports.load(SeqCst) >= count, "fewer than {count} reports");
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn an_idle_limit_reports_at_most_once_a_second() {
    let server = Server::start();
    let (replica, start) = (Watched::connect(&server).await, Instant::now());
    let _limiter = replica.store.limiter("api", daily(10)).unwrap();
    sleep(millis(600)).await;
    assert!(replica.reports.load(SeqCst) <= 1 + start.elapsed().as_secs());
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_limit_that_comes_into_use_reports_and_then_again() {
    let server = Server::start();
    let replica = Watched::connect(&server).await;
    let _crowd = replica.crowd();
    let limiter = replica.store.limiter("api", daily(10)).unwrap();
    replica.until_reports(1).await;
    sleep(millis(30)).await;
    limiter.try_acquire(1).await.unwrap();
    replica.until_reports(3).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_newcomer_keeps_asking_for_a_share_and_refuses_alone_until_it_has_one() {
    let server = Server::start();
    let (first, second) = (Watched::connect(&server).await, Watched::connect(&server).await);
    let (_crowd, start) = (second.crowd(), Instant::now());
    let _established = first.store.limiter("api", daily(100)).unwrap();
    server.wait_for("KEYS *", "api:replicas");
    first.is_cut_off.store(true, SeqCst);
    let newcomer = second.store.limiter("api", daily(100)).unwrap();
    second.until_reports(4).await;
    let replicas = newcomer.replicas();
    second.is_cut_off.store(true, SeqCst);
    let outcome = (replicas, granted(&newcomer, 1).await);
    assert!(outcome == (2, 0) || start.elapsed() > secs(4), "{outcome:?}");
}
