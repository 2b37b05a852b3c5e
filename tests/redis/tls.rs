//! TLS, with a private authority and a client's certificate.

use nextfree::redis::Connector;
use nextfree_support::server::{CLUSTER_NODE, Server};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::setup::assert_mistake;
use crate::{PATIENT, connect, daily, granted, grants};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
fn issue(authority: &Authority, name: &str) -> (String, String) {
    let (params, key) =
        (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    (params.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

/// With a certificate for `name`.
fn server(authority: &Authority, name: &str, options: &str) -> Server {
    let ((certificate, key), directory) = (issue(authority, name), tempfile::tempdir().unwrap());
    let mut options = format!("{options} --tls-port PORT");
    for (name, pem) in [("cert", certificate), ("key", key), ("ca-cert", authority.pem())] {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        options += &format!(" --tls-{name}-file {}", path.display());
    }
    Server::with_options(&options)
}

fn url(host: &str, server: &Server) -> String {
    format!("rediss://{host}:{}", server.option("--tls-port"))
}

fn start(authority: &Authority, checks_clients: &str) -> (Server, Connector) {
    let server = server(authority, "127.0.0.1", &format!("--tls-auth-clients {checks_clients}"));
    let connector = Connector::server(url("127.0.0.1", &server));
    (server, connector.deadline(PATIENT))
}

async fn assert_shared(connector: Connector, server: &Server) {
    let limiter = connector.connect().await.unwrap().limiter("api", daily(10)).unwrap();
    assert_eq!(granted(&limiter, 7).await, 7);
    assert_eq!(connect(server).await.limiter("api", daily(10)).unwrap().available().await, 3);
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_private_authority_works_and_an_untrusted_server_is_named() {
    let (ours, other) = (authority(), authority());
    let (server, connector) = start(&ours, "no");
    assert_mistake(connector.clone(), "that of the server is not").await;
    assert_mistake(connector.clone().root_certificate(other.pem()), "that of the server is not")
        .await;
    assert_mistake(connector.clone().root_certificate("not PEM"), "TLS certificates").await;
    assert_mistake(Connector::server(server.url()).root_certificate(ours.pem()), "rediss://").await;
    assert_shared(connector.root_certificate(ours.pem()), &server).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_client_certificate_works_and_a_missing_or_untrusted_one_is_named() {
    let ours = authority();
    let (server, connector) = start(&ours, "yes");
    let connector = connector.root_certificate(ours.pem());
    let signed_by = |authority| {
        let (certificate, key) = issue(authority, "client");
        connector.clone().client_certificate(certificate, key)
    };
    let other = authority();
    for _ in 0..10 {
        assert_mistake(connector.clone(), "ours is missing or is not").await;
        assert_mistake(signed_by(&other), "ours is missing or is not").await;
    }
    assert_shared(signed_by(&ours), &server).await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn no_provider_is_installed_for_the_process() {
    let ours = authority();
    let (server, connector) = start(&ours, "no");
    assert_shared(connector.root_certificate(ours.pem()), &server).await;
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_cluster_may_announce_addresses_while_its_certificates_name_the_host() {
    let (ours, options) =
        (authority(), format!("{CLUSTER_NODE} --tls-cluster yes --tls-auth-clients no"));
    let nodes = Server::cluster_of([(); 3].map(|()| server(&ours, "cluster.invalid", &options)));
    let through = |host| {
        Connector::cluster([url(host, &nodes[0])])
            .stream(|_, port| tokio::net::TcpStream::connect(("127.0.0.1", port)))
            .root_certificate(ours.pem())
            .deadline(PATIENT)
    };
    assert_mistake(through("other.invalid"), "that of the server is not").await;
    let store = through("cluster.invalid").connect().await.unwrap();
    crate::recovery(&store).await;
    assert_eq!(grants(&store.keyed("api", daily(4)).unwrap(), "tls").await, [4; 30]);
    assert!(nodes.iter().all(|node| !node.states().is_empty()));
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn a_sentinel_and_its_master_are_both_reached_with_tls() {
    let ours = authority();
    let master = server(&ours, "127.0.0.1", "--tls-auth-clients yes");
    let sentinel = server(&ours, "127.0.0.1", "--sentinel --tls-replication yes");
    sentinel
        .run::<()>(&format!("SENTINEL MONITOR main 127.0.0.1 {} 1", master.option("--tls-port")));
    let connector = Connector::sentinel([url("127.0.0.1", &sentinel)], "main").deadline(PATIENT);
    assert_mistake(connector.clone(), "that of the server is not").await;
    let (certificate, key) = issue(&ours, "client");
    assert_shared(
        connector.root_certificate(ours.pem()).client_certificate(certificate, key),
        &master,
    )
    .await;
}

#[tokio::test]
#[ignore = "starts a redis-server"]
async fn the_wrong_scheme_is_named() {
    let (server, sentinel) = (
        server(&authority(), "127.0.0.1", "--tls-auth-clients no"),
        Server::with_options("--sentinel"),
    );
    let tls_port = server.option("--tls-port");
    sentinel.run::<()>(&format!("SENTINEL MONITOR main 127.0.0.1 {tls_port} 1"));
    for (url, words) in [
        (format!("redis://127.0.0.1:{tls_port}"), "rediss://"),
        (format!("rediss://:hunter2@127.0.0.1:{}", server.port), "redis://"),
    ] {
        assert_mistake(Connector::server(&url), words).await;
        assert_mistake(Connector::cluster([&url]), words).await;
        assert_mistake(Connector::sentinel([&url], "main"), words).await;
    }
    assert_mistake(Connector::sentinel([sentinel.url()], "main"), "rediss://").await;
}
