//! The client's address, behind any trusted proxies.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;

use http::request::Parts;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::from_request::FromRequest;
use crate::error::ConfigError;

/// How to find the address of a request's client.
///
/// Needs the feature `tower`.
///
/// It is the peer's, unless that is a trusted proxy. An IPv6 client is its /64 prefix, because one
/// host can use any address in it. IPv4 clients keep their own addresses, also on a dual-stack
/// socket or through NAT64.
#[derive(Clone)]
pub struct ClientAddress {
    /// `None` on a Unix socket.
    peer: Option<FromRequest<Option<SocketAddr>>>,
    proxies: Vec<IpNet>,
    ipv6_prefix: u8,
}

impl ClientAddress {
    /// Asks `peer` for the other end of the connection, which each server records in its own way.
    ///
    /// Under tonic, that is the `remote_addr()` of the `TcpConnectInfo` extension.
    pub fn new(peer: impl Fn(&Parts) -> Option<SocketAddr> + Send + Sync + 'static) -> Self {
        Self { peer: Some(Arc::new(peer)), ..Self::behind_unix_socket() }
    }

    /// For a server that listens on a Unix socket, where the peer is a proxy without an address.
    ///
    /// That proxy is trusted, and has to set `X-Forwarded-For`.
    pub fn behind_unix_socket() -> Self {
        Self { peer: None, proxies: Vec::new(), ipv6_prefix: 64 }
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
            let allowed = "an address or a network, as in 10.0.0.7 or 10.0.0.0/8";
            let invalid = |_| ConfigError::new("trusted proxy", format!("{text:?}"), allowed);
            let network: IpNet = text
                .parse()
                .or_else(|_| text.parse::<IpAddr>().map(Into::into))
                .map_err(invalid)?;
            // Addresses are compared as IPv4 wherever they stand for one.
            self.proxies.push(match (unwrap_ipv4(network.addr()), network.prefix_len()) {
                (IpAddr::V4(address), bits @ 96..) => {
                    Ipv4Net::new_assert(address, bits - 96).into()
                }
                _ => network,
            });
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
        let mut client = match &self.peer {
            Some(peer) => Some(unwrap_ipv4(peer(request)?.ip())),
            None => None,
        };
        if client.is_none_or(|peer| self.is_proxy(peer)) {
            let lines = request.headers.get_all("x-forwarded-for").into_iter().rev();
            let hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
            let hops = hops.filter(|hop| !hop.trim_ascii().is_empty());
            // If a proxy wrote nonsense, its clients share its limit.
            for hop in hops.map_while(parse_hop).map(unwrap_ipv4) {
                client = Some(hop);
                if !self.is_proxy(hop) {
                    break;
                }
            }
        }
        let client = client?;
        Some(match client {
            IpAddr::V4(_) => client,
            IpAddr::V6(address) => Ipv6Net::new(address, self.ipv6_prefix).ok()?.network().into(),
        })
    }

    /// Why [`of`](Self::of) has found no address.
    pub(super) fn why_none(&self) -> &'static str {
        match self.peer {
            Some(_) => {
                "no peer address reached the rate limiter: under axum, serve with \
                 into_make_service_with_connect_info"
            }
            None => "the proxy on the Unix socket put no address in X-Forwarded-For",
        }
    }

    fn is_proxy(&self, address: IpAddr) -> bool {
        self.proxies.iter().any(|proxy| proxy.contains(&address))
    }
}

/// The IPv4 address that `address` stands for on a dual-stack socket or through NAT64, if any.
fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    /// The first 96 bits of `64:ff9b::/96`.
    const NAT64: u128 = 0x0064_ff9b << 64;
    match address {
        IpAddr::V6(it) if it.to_bits() >> 32 == NAT64 => {
            Ipv4Addr::from_bits(it.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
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
