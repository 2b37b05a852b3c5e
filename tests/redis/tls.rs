//! TLS, with a private authority and a client's certificate.

use nextfree::redis::Connector;
use nextfree_support::server::Server;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::setup::assert_mistake;
use crate::{PATIENT, connect, daily, granted};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
fn issue(authority: &Authority) -> (String, String) {
    let (params, key) =
        (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    (params.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

fn start(authority: &Authority, checks_clients: &str) -> (Server, Connector) {
    let ((certificate, key), directory) = (issue(authority), tempfile::tempdir().unwrap());
    let mut options = format!("--tls-port PORT --tls-auth-clients {checks_clients}");
    for (name, pem) in [("cert", certificate), ("key", key), ("ca-cert", authority.pem())] {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        options += &format!(" --tls-{name}-file {}", path.display());
    }
    let server = Server::with_options(&options);
    let connector =
        Connector::server(format!("rediss://127.0.0.1:{}", server.option("--tls-port")));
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
        let (certificate, key) = issue(authority);
        connector.clone().client_certificate(certificate, key)
    };
    let other = authority();
    for _ in 0..10 {
        assert_mistake(connector.clone(), "TLS certificates").await;
        assert_mistake(signed_by(&other), "TLS certificates").await;
    }
    assert_shared(signed_by(&ours), &server).await;
}
