//! The client's address, behind any trusted proxies.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;

use http::HeaderName;
use http::header::FORWARDED;
use http::request::Parts;
use ipnet::{IpNet, Ipv4Net};

use crate::error::ConfigError;

/// The first 96 bits of an IPv4 address on a dual-stack socket, and through NAT64.
const IPV4: u128 = 0xffff;
const NAT64: u128 = 0x0064_ff9b << 64;

/// Something worked out from the head of each request.
pub(super) type FromRequest<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

pub(super) fn header_name(name: &str) -> Result<HeaderName, ConfigError> {
    let invalid =
        |_| ConfigError::new("header", format!("{name:?}"), "a header's name, as in x-api-key");
    name.trim().parse().map_err(invalid)
}

/// An address as IPv6, in a form that stays in registers.
#[inline(always)]
pub(super) fn to_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => IPV4 << 32 | u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn from_bits(address: u128) -> IpAddr {
    Ipv6Addr::from_bits(address).to_canonical()
}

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
    peer: Option<FromRequest<Option<u128>>>,
    proxies: Vec<IpNet>,
    /// How many of the nearest are proxies, whatever their addresses.
    hops: usize,
    header: HeaderName,
    ipv6_prefix: u8,
}

impl ClientAddress {
    /// Asks `peer` for the other end of the connection, which each server records in its own way.
    ///
    /// Under tonic, that is the `remote_addr()` of the `TcpConnectInfo` extension. Under hyper, put the
    /// accepted `SocketAddr` in each request's extensions. For axum, see [`from_extension`](Self::from_extension).
    pub fn new(peer: impl Fn(&Parts) -> Option<SocketAddr> + Send + Sync + 'static) -> Self {
        let peer = move |request: &Parts| Some(to_bits(peer(request)?.ip()));
        Self { peer: Some(Arc::new(peer)), ..Self::behind_unix_socket() }
    }

    /// For a server that listens on a Unix socket, where the peer is a proxy without an address.
    ///
    /// That proxy is trusted, and has to set `X-Forwarded-For`.
    pub fn behind_unix_socket() -> Self {
        let header = HeaderName::from_static("x-forwarded-for");
        Self { peer: None, proxies: Vec::new(), hops: 0, header, ipv6_prefix: 64 }
    }

    /// Takes the peer from the extension `T`, such as axum's `ConnectInfo<SocketAddr>`.
    ///
    /// With the feature `axum`, a test's `MockConnectInfo` does as well.
    pub fn from_extension<T: Deref<Target = SocketAddr> + Send + Sync + 'static>() -> Self {
        Self::new(|request| {
            let peer = request.extensions.get::<T>().map(|peer| **peer);
            #[cfg(feature = "axum")]
            let peer = peer.or_else(|| {
                Some(request.extensions.get::<axum::extract::connect_info::MockConnectInfo<_>>()?.0)
            });
            peer
        })
    }

    /// Believes `X-Forwarded-For` from these addresses or networks, such as `10.0.0.0/8`.
    ///
    /// All its lines are read from the right, and the client is the first address that isn't a trusted
    /// proxy. Whatever is left of that, the client may have written itself. If an entry can't be read, the
    /// client is the proxy that wrote it. From any other peer the header is ignored.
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
            self.proxies.push(
                match (from_bits(unwrap_nat64(to_bits(network.addr()))), network.prefix_len()) {
                    (IpAddr::V4(address), bits @ 96..) => {
                        Ipv4Net::new_assert(address, bits - 96).into()
                    }
                    _ => network,
                },
            );
        }
        Ok(self)
    }

    /// Believes the header from the `count` proxies that every request passes, whatever their addresses.
    ///
    /// The client is then so many entries from the header's end. No request must be able to reach the
    /// server in another way, or it could choose its own address.
    #[must_use]
    pub fn trusted_hops(self, count: usize) -> Self {
        Self { hops: count, ..self }
    }

    /// Reads the header `name` in place of `X-Forwarded-For`: `Forwarded`, or one that holds
    /// addresses, such as `X-Real-IP`. It too counts only from trusted proxies or hops.
    ///
    /// # Errors
    /// If `name` can't be the name of a header.
    pub fn forwarded_header(self, name: &str) -> Result<Self, ConfigError> {
        Ok(Self { header: header_name(name)?, ..self })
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
        self.bits_of(request).map(from_bits)
    }

    #[inline(always)]
    pub(super) fn bits_of(&self, request: &Parts) -> Option<u128> {
        let peer = match &self.peer {
            Some(peer) => Some(unwrap_nat64(peer(request)?)),
            None => None,
        };
        let is_proxy = self.hops > 0 || peer.is_none_or(|peer| self.is_proxy(peer));
        Some(self.prefix_of(if is_proxy { self.forwarded(request).or(peer) } else { peer }?))
    }

    /// The last address in the header that isn't a proxy's. If a proxy wrote nonsense, its clients
    /// share its limit.
    fn forwarded(&self, request: &Parts) -> Option<u128> {
        let lines = request.headers.get_all(&self.header).into_iter().rev();
        // From the right, so that a client's stray quote can't hide what a proxy has added.
        let entries = lines.flat_map(|line| rsplit_unquoted(line.as_bytes(), b','));
        let mut client = None;
        for (entry, hop) in entries.filter(|it| !it.trim_ascii().is_empty()).zip(1..) {
            let text = if self.header == FORWARDED {
                for_parameter(entry)
            } else {
                str::from_utf8(entry).ok()
            };
            let address = text.and_then(parse_address);
            client = address.or(client);
            if hop >= self.hops && address.is_none_or(|it| !self.is_proxy(it)) {
                break;
            }
        }
        client
    }

    /// What [`of`](Self::of) says of a client with this address.
    pub(super) fn of_text(&self, address: &str) -> Option<u128> {
        parse_address(address).map(|it| self.prefix_of(it))
    }

    #[inline(always)]
    fn prefix_of(&self, client: u128) -> u128 {
        if client >> 32 == IPV4 { client } else { client & u128::MAX << (128 - self.ipv6_prefix) }
    }

    /// Why [`of`](Self::of) has found no address.
    pub(super) fn why_none(&self) -> &'static str {
        match self.peer {
            Some(_) => {
                "no peer address reached the rate limiter: under axum, serve with \
                 into_make_service_with_connect_info, or for MockConnectInfo enable the feature axum"
            }
            None => {
                "the proxy on the Unix socket put no address in X-Forwarded-For, or the header that was named"
            }
        }
    }

    #[inline]
    fn is_proxy(&self, address: u128) -> bool {
        self.proxies.iter().any(|proxy| proxy.contains(&from_bits(address)))
    }
}

#[inline(always)]
fn unwrap_nat64(address: u128) -> u128 {
    if address >> 32 == NAT64 { address ^ (NAT64 ^ IPV4) << 32 } else { address }
}

/// The parts of `text` from the right. A `separator` in quotes is text, which a client may have chosen.
fn rsplit_unquoted(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (text, mut is_quoted) = (rest?, false);
        let found = (0..text.len()).rev().find(|&at| {
            let backslashes = || text[..at].iter().rev().take_while(|&&it| it == b'\\').count();
            is_quoted ^= text[at] == b'"' && backslashes() % 2 == 0;
            text[at] == separator && !is_quoted
        });
        rest = found.map(|at| &text[..at]);
        Some(&text[found.map_or(0, |at| at + 1)..])
    })
}

/// That of one element of a `Forwarded` header.
fn for_parameter(element: &[u8]) -> Option<&str> {
    let mut pairs = rsplit_unquoted(element, b';')
        .filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='));
    Some(
        pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("for"))?.1.trim().trim_matches('"'),
    )
}

/// Some proxies add brackets, or a port, which they may obfuscate.
fn parse_address(text: &str) -> Option<u128> {
    let parse = |text: &str| text.trim_matches(['[', ']']).parse().ok();
    parse(text.trim())
        .or_else(|| parse(text.trim().rsplit_once(':')?.0))
        .map(to_bits)
        .map(unwrap_nat64)
}

impl fmt::Debug for ClientAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientAddress")
            .field("proxies", &self.proxies)
            .field("ipv6_prefix", &self.ipv6_prefix)
            .finish_non_exhaustive()
    }
}
