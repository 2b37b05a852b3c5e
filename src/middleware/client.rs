//! Who a request is from.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::request::Parts;

use super::address::{ClientAddress, FromRequest, header_name, to_bits};
use crate::digest::{digest, named_client};
use crate::error::ConfigError;

/// A bit of a key's first byte.
const SHADOW: u8 = 0x80;

/// A client, in 17 bytes however long its name. A name never equals an address.
///
/// Needs the feature `tower`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ClientKey(pub(super) [u8; 17]);

impl ClientKey {
    /// Shared by all requests that have no key.
    pub const ANONYMOUS: Self = Self([0; 17]);

    /// The client with this API key, user name or the like. Only a digest is kept.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self(named_client(digest(name.as_ref())))
    }

    /// The client at this address. For IPv6, pass the first address of its prefix.
    #[inline]
    pub fn address(address: IpAddr) -> Self {
        Self::of_bits(to_bits(address))
    }

    #[inline(always)]
    fn of_bits(address: u128) -> Self {
        let mut bytes = [b'a'; 17];
        bytes[1..].copy_from_slice(&address.to_be_bytes());
        Self(bytes)
    }

    /// The same client as shadow rules count it, apart from all enforced ones, or as those do.
    #[inline]
    pub(super) fn in_shadow(mut self, is_in_shadow: bool) -> Self {
        self.0[0] = self.0[0] & !SHADOW | if is_in_shadow { SHADOW } else { 0 };
        self
    }

    /// The one that prints as `text`.
    fn printed(text: &str) -> Option<Self> {
        let digest = u128::from_str_radix(text, 16).map(|it| Self(named_client(it.to_be_bytes())));
        let readings = [digest.ok(), text.parse().map(Self::address).ok(), Some(Self::ANONYMOUS)];
        readings.into_iter().flatten().find(|it| it.to_string() == text)
    }
}

/// A table's snapshot depends on this. The hasher is quickest on 16 bytes or fewer.
impl std::hash::Hash for ClientKey {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0[1..]);
        hasher.write_u8(self.0[0]);
    }
}

impl fmt::Debug for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClientKey({self})")
    }
}

/// An address, `anonymous`, or a name's digest in hexadecimal, which gives no secret away. The key that
/// a shadow rule gives to its limit has `shadow:` before that.
impl fmt::Display for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [tag, value @ ..] = self.0;
        match tag {
            SHADOW.. => write!(f, "shadow:{}", self.in_shadow(false)),
            b'a' => IpAddr::from(value).to_canonical().fmt(f),
            b'n' => write!(f, "{:032x}", u128::from_be_bytes(value)),
            _ => f.pad("anonymous"),
        }
    }
}

/// How to find a request's [`ClientKey`].
///
/// Needs the feature `tower`.
///
/// Requests for which it finds none share [`ClientKey::ANONYMOUS`]: they are never let through
/// unlimited.
#[derive(Clone)]
pub struct KeyBy {
    /// Each is asked in turn, until one finds a key.
    ways: Vec<Way>,
}

#[derive(Clone)]
enum Way {
    Address(ClientAddress),
    Custom(FromRequest<Option<ClientKey>>),
}

impl KeyBy {
    /// The client's IPv4 address or IPv6 prefix.
    ///
    /// If the server passes no address, the request gets a 500 that says so.
    pub fn address(address: ClientAddress) -> Self {
        Self { ways: vec![Way::Address(address)] }
    }

    /// The first value of a header, such as an API key, if `is_known` says that it is a real one.
    ///
    /// Follow it with [`or`](Self::or) and an address, so that making up keys gains nothing.
    ///
    /// # Errors
    /// If `name` can't be the name of a header.
    pub fn known_header(
        name: &str,
        is_known: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        Self::header_if(name, move |value| std::str::from_utf8(value).is_ok_and(&is_known))
    }

    /// The first value of a header, unless it is empty.
    ///
    /// Every value has its own limit, so this is for a header that has been authenticated, or that
    /// names what is to be protected. For API keys, use [`known_header`](Self::known_header).
    ///
    /// # Errors
    /// If `name` can't be the name of a header.
    pub fn header(name: &str) -> Result<Self, ConfigError> {
        Self::header_if(name, |_| true)
    }

    fn header_if(
        name: &str,
        counts: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let name = header_name(name)?;
        Ok(Self::custom(move |request| {
            let value = request.headers.get(&name)?.as_bytes();
            (!value.is_empty() && counts(value)).then_some(value).map(ClientKey::named)
        }))
    }

    /// Whatever `key` returns.
    pub fn custom(key: impl Fn(&Parts) -> Option<ClientKey> + Send + Sync + 'static) -> Self {
        Self { ways: vec![Way::Custom(Arc::new(key))] }
    }

    /// No key, so that all requests share one limit.
    pub fn nothing() -> Self {
        Self { ways: Vec::new() }
    }

    /// Turns to `other` where this finds no key.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { ways: [self.ways, other.ways].concat() }
    }

    /// Leaves `found` as it is if there is no key. The error is a mistake in the server's set-up.
    #[inline(always)]
    pub(super) fn find(&self, request: &Parts, found: &mut ClientKey) -> Result<(), &'static str> {
        let mut otherwise = Ok(());
        for way in &self.ways {
            match way {
                Way::Address(address) => match address.bits_of(request) {
                    Some(client) => {
                        *found = ClientKey::of_bits(client);
                        return Ok(());
                    }
                    None => otherwise = Err(address.why_none()),
                },
                Way::Custom(key) => {
                    if let Some(key) = key(request) {
                        *found = key;
                        return Ok(());
                    }
                }
            }
        }
        otherwise
    }

    /// The keys that an admin may mean by `name`. An API key can look just like a digest.
    pub(super) fn of_name(&self, name: &str) -> Vec<ClientKey> {
        let by_address = self.ways.iter().find_map(|way| match way {
            Way::Address(address) => address.of_text(name),
            Way::Custom(_) => None,
        });
        match by_address {
            Some(address) => vec![ClientKey::of_bits(address)],
            None if self.ways.is_empty() => vec![ClientKey::ANONYMOUS],
            None => [ClientKey::named(name)].into_iter().chain(ClientKey::printed(name)).collect(),
        }
    }
}

impl fmt::Debug for KeyBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyBy").finish_non_exhaustive()
    }
}
