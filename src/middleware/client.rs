//! Who a request is from.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

use super::{ClientAddress, FromRequest};
use crate::digest::digest;
use crate::error::ConfigError;

/// A client, in 17 bytes however long its name. A name never equals an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ClientKey([u8; 17]);

impl ClientKey {
    /// Shared by all requests that have no key.
    pub const ANONYMOUS: Self = Self([0; 17]);

    /// The client with this API key, user name or the like. Only a digest is kept.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self::tagged(b'n', digest(name.as_ref()))
    }

    /// The client at this address. For IPv6, pass the first address of its prefix.
    pub fn address(address: IpAddr) -> Self {
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self::tagged(b'a', address.octets())
    }

    fn tagged(tag: u8, value: [u8; 16]) -> Self {
        let mut bytes = [tag; 17];
        bytes[1..].copy_from_slice(&value);
        Self(bytes)
    }
}

/// In one write and without a length, which the hasher would spend a round on.
impl std::hash::Hash for ClientKey {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0);
    }
}

impl AsRef<[u8]> for ClientKey {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClientKey({})", self.0.escape_ascii())
    }
}

/// How to find a request's [`ClientKey`].
///
/// Requests for which it finds none share [`ClientKey::ANONYMOUS`]: they are never let through
/// unlimited.
#[derive(Clone)]
pub struct KeyBy(FromRequest<Option<ClientKey>>);

impl KeyBy {
    /// The client's IPv4 address or IPv6 prefix.
    pub fn address(address: ClientAddress) -> Self {
        Self::custom(move |request| address.of(request).map(ClientKey::address))
    }

    /// The first value of a header, unless it is empty.
    ///
    /// A client can make up a new value for each request, so authenticate it first, or add a
    /// [global cap](super::RateLimitLayer::global).
    ///
    /// # Errors
    /// If `name` can't be the name of a header.
    pub fn header(name: &str) -> Result<Self, ConfigError> {
        let invalid =
            |_| ConfigError::new("header", format!("{name:?}"), "a header's name, as in x-api-key");
        let name: HeaderName = name.trim().parse().map_err(invalid)?;
        Ok(Self::custom(move |request| {
            request.headers.get(&name).filter(|value| !value.is_empty()).map(ClientKey::named)
        }))
    }

    /// Whatever `key` returns.
    pub fn custom(key: impl Fn(&Parts) -> Option<ClientKey> + Send + Sync + 'static) -> Self {
        Self(Arc::new(key))
    }

    /// No key, so that all requests share one limit.
    pub fn nothing() -> Self {
        Self::custom(|_| None)
    }

    /// Turns to `other` where this finds no key.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self::custom(move |request| self.0(request).or_else(|| other.0(request)))
    }

    pub(super) fn of(&self, request: &Parts) -> ClientKey {
        self.0(request).unwrap_or(ClientKey::ANONYMOUS)
    }
}

impl fmt::Debug for KeyBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyBy").finish_non_exhaustive()
    }
}
