//! TLS, with a provider that stays this store's own.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::error::ConfigError;

/// A CA's certificate, and a client's certificate and key, in PEM.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Certificates {
    pub(super) authority: Option<Vec<u8>>,
    pub(super) client: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct Tls(TlsConnector);

pub(super) fn bad_certificates<T>(_: T) -> ConfigError {
    ConfigError::new("TLS certificates", "(not shown)", "in PEM, and for a rediss:// URL")
}

fn chain(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(bad_certificates)?;
    if chain.is_empty() { Err(bad_certificates(())) } else { Ok(chain) }
}

impl Tls {
    pub(super) fn new(certificates: &Certificates) -> Result<Self, ConfigError> {
        let provider = CryptoProvider::get_default().cloned();
        #[cfg(feature = "redis-tls")]
        #[allow(deprecated, reason = "the other provider needs a far larger C build")]
        let provider =
            provider.or_else(|| Some(Arc::new(rustls::crypto::ring::default_provider())));
        let no_provider =
            || ConfigError::new("TLS provider", "(none)", "installed, with TLS 1.2 or 1.3");
        let builder = ClientConfig::builder_with_provider(provider.ok_or_else(no_provider)?);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &certificates.authority {
            Some(pem) => chain(pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = builder.with_safe_default_protocol_versions().map_err(|_| no_provider())?;
        let builder = builder.with_root_certificates(roots);
        let config = match &certificates.client {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key).map_err(bad_certificates)?;
                builder.with_client_auth_cert(chain(certificate)?, key).map_err(bad_certificates)?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config).into()))
    }

    /// `host` is what the server's certificate has to name.
    pub(super) async fn start<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.0.connect(name, stream).await
    }
}
