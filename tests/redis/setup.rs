//! Mistakes in the settings fail at `connect`, and the least that a user needs is enough.

use nextfree::redis::Connector;
use nextfree_support::server::Server;

use crate::{PATIENT, connect, daily, granted};

/// As the manual lists them.
const COMMANDS: [&str; 6] = ["ping", "eval", "evalsha", "time", "get", "set"];

pub fn url_of(user: &str, password: &str, server: &Server) -> String {
    format!("redis://{user}:{password}@127.0.0.1:{}", server.port)
}

pub async fn assert_mistake(connector: Connector, words: &str) {
    let error = connector.connect().await.expect_err(words);
    let shown = format!("{error} {error:?}");
    assert!(shown.contains(words) && !shown.contains("hunter"), "{words}: {shown}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_wrong_database_or_kind_of_server_is_named() {
    let (server, node, sentinel) =
        (Server::start(), Server::cluster_node(), Server::with_options("--sentinel"));
    server.run::<()>("ACL SETUSER app on >hunter2 ~* +@all");
    let url = url_of("app", "hunter2", &server);
    assert_mistake(Connector::server(format!("{url}/99")), "Redis database").await;
    assert_mistake(Connector::server(node.url()), "Connector::cluster").await;
    assert_mistake(Connector::server(sentinel.url()), "Connector::sentinel").await;
    assert_mistake(Connector::cluster([&url]), "Connector::server").await;
    assert_mistake(Connector::sentinel([&url], "main"), "Connector::server").await;
    assert_mistake(Connector::sentinel([sentinel.url()], "unknown"), "master name").await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn each_missing_permission_is_named() {
    let server = Server::start();
    for missing in COMMANDS {
        server.run::<()>(&format!("ACL SETUSER app reset on >hunter2 ~* +@all -{missing}"));
        println!("without {missing}");
        assert_mistake(Connector::server(url_of("app", "hunter2", &server)), "Redis permissions")
            .await;
    }
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_user_with_only_the_listed_commands_and_its_own_keys_works() {
    let server = Server::start();
    server
        .run::<()>(&format!("ACL SETUSER app on >hunter2 ~nextfree:api* +{}", COMMANDS.join(" +")));
    let store = Connector::server(url_of("app", "hunter2", &server))
        .deadline(PATIENT)
        .connect()
        .await
        .unwrap();
    let [allowed, forbidden] =
        ["api", "other"].map(|name| store.keyed(name, daily(10)).unwrap().key("ada"));
    assert_eq!([granted(&allowed, 7).await, granted(&forbidden, 99).await], [7, 10]);
    assert_eq!([allowed.is_degraded(), forbidden.is_degraded()], [false, true]);
    assert!(store.outage().unwrap().contains("enough to use a limit's keys"));
    assert_eq!(
        connect(&server).await.keyed("api", daily(10)).unwrap().key("ada").available().await,
        3
    );
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn prefixes_and_databases_keep_limits_apart() {
    let server = Server::start();
    for (prefix, database) in [("a/", 0), ("b/", 0), ("a/", 1)] {
        let connector = Connector::server(format!("{}/{database}", server.url())).prefix(prefix);
        let limiter =
            connector.deadline(PATIENT).connect().await.unwrap().limiter("api", daily(3)).unwrap();
        assert_eq!(granted(&limiter, 9).await, 3);
    }
    assert_eq!(server.run::<u64>("EXISTS a/api b/api nextfree:api"), 2);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_read_only_replica_fails_at_connect() {
    let (master, replica) = (Server::start(), Server::start());
    let url = master.url();
    replica.run_words::<()>(&[
        "REPLICAOF",
        "127.0.0.1",
        url.trim_end_matches('/').rsplit(':').next().unwrap(),
    ]);
    let error = nextfree::redis::Store::connect(replica.url()).await.unwrap_err();
    assert!(error.to_string().contains("read-only replica"), "{error}");
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_user_without_info_asks_for_it_once() {
    let server = Server::start();
    server.run::<()>("ACL SETUSER app on >hunter2 ~* +@all -info");
    let connector = Connector::server(url_of("app", "hunter2", &server)).deadline(PATIENT);
    let store = connector.connect().await.unwrap();
    server.wait_for("ACL LOG", "info");
    tokio::time::sleep(std::time::Duration::from_millis(2_500)).await;
    let log = server.run::<Vec<redis::Value>>("ACL LOG");
    assert!(log.len() == 1 && format!("{log:?}").contains(r#""count"'), int(1),"#), "{log:?}");
    assert_eq!((store.outage(), store.is_evicting()), (None, false));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_server_without_scripts_fails_at_connect() {
    for command in ["EVAL", "EVALSHA"] {
        let server = Server::with_options(&format!("--rename-command {command} hidden"));
        assert_mistake(Connector::server(server.url()), "runs scripts").await;
    }
}

#[tokio::test]
async fn a_server_of_another_protocol_fails_at_connect() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    for url in ["redis://web.invalid", "redis://:hunter2@web.invalid/1"] {
        let connector = Connector::server(url).stream(|_, _| async {
            let (ours, mut theirs) = tokio::io::duplex(1_024);
            tokio::spawn(async move {
                theirs.read_u8().await?;
                theirs.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await?;
                theirs.read_to_end(&mut Vec::new()).await
            });
            Ok(ours)
        });
        assert_mistake(connector, "Redis protocol").await;
    }
}
