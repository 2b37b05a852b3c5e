//! The client's address, behind any trusted proxies.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;

use http::request::Parts;
use ipnet::{IpNet, Ipv6Net};

use super::FromRequest;
use crate::error::ConfigError;

/// How to find the address of a request's client.
///
/// It is the peer's, unless that is a trusted proxy. An IPv6 client is its /64 prefix, because one
/// host can use any address in it. IPv4 clients of a dual-stack socket keep their own addresses.
#[derive(Clone)]
pub struct ClientAddress {
    peer: FromRequest<Option<SocketAddr>>,
    proxies: Vec<IpNet>,
    ipv6_prefix: u8,
}

impl ClientAddress {
    /// Asks `peer` for the other end of the connection, which each server records in its own way.
    ///
    /// Under tonic, that is the `remote_addr()` of the `TcpConnectInfo` extension.
    pub fn new(peer: impl Fn(&Parts) -> Option<SocketAddr> + Send + Sync + 'static) -> Self {
        Self { peer: Arc::new(peer), proxies: Vec::new(), ipv6_prefix: 64 }
    }

    /// Takes the peer from the extension `T`, such as axum's `ConnectInfo<SocketAddr>`.
    pub fn from_extension<T: Deref<Target = SocketAddr> + Send + Sync + 'static>() -> Self {
        Self::new(|request| request.extensions.get::<T>().map(|peer| **peer))
    }

    /// Believes `X-Forwarded-For` from these addresses or networks, such as `10.0.0.0/8`.
    ///
    /// The client is then the last address in that header that isn't a trusted proxy. Whatever is
    /// left of it, the client may have written itself.
    ///
    /// # Errors
    /// If one is neither an address nor a network.
    pub fn trusted_proxies(
        mut self,
        proxies: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        for proxy in proxies {
            let text = proxy.as_ref().trim();
            let network =
                text.parse().or_else(|_| text.parse().map(|it: IpAddr| it.to_canonical().into()));
            let allowed = "an address or a network, as in 10.0.0.7 or 10.0.0.0/8";
            self.proxies
                .push(network.map_err(|_| {
                    ConfigError::new("trusted proxy", format!("{text:?}"), allowed)
                })?);
        }
        Ok(self)
    }

    /// Sets how many leading bits of an IPv6 address make a client: 64 by default.
    ///
    /// # Errors
    /// If `bits` is not from 1 to 128.
    pub fn ipv6_prefix(self, bits: u8) -> Result<Self, ConfigError> {
        match bits {
            1..=128 => Ok(Self { ipv6_prefix: bits, ..self }),
            _ => Err(ConfigError::new("ipv6_prefix", bits, "from 1 to 128")),
        }
    }

    /// The client's IPv4 address, or the first address of its IPv6 prefix.
    pub fn of(&self, request: &Parts) -> Option<IpAddr> {
        let mut client = (self.peer)(request)?.ip().to_canonical();
        if self.is_proxy(client) {
            let lines = request.headers.get_all("x-forwarded-for").into_iter().rev();
            let hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
            // If a proxy wrote nonsense, its clients share its limit.
            for hop in hops.map_while(parse_hop) {
                client = hop.to_canonical();
                if !self.is_proxy(client) {
                    break;
                }
            }
        }
        Some(match client {
            IpAddr::V4(_) => client,
            IpAddr::V6(address) => Ipv6Net::new(address, self.ipv6_prefix).ok()?.network().into(),
        })
    }

    fn is_proxy(&self, address: IpAddr) -> bool {
        self.proxies.iter().any(|proxy| proxy.contains(&address))
    }
}

/// Some proxies add the port, or brackets.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = std::str::from_utf8(hop).ok()?.trim();
    let with_port = || hop.parse().ok().map(|address: SocketAddr| address.ip());
    hop.trim_matches(['[', ']']).parse().ok().or_else(with_port)
}

impl fmt::Debug for ClientAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientAddress")
            .field("proxies", &self.proxies)
            .field("ipv6_prefix", &self.ipv6_prefix)
            .finish_non_exhaustive()
    }
}
