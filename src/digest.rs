//! A fixed-size stand-in for a key that a stranger chose.

use sha2::{Digest as _, Sha256};

/// The first 128 bits of SHA-256: the same in every process, and no copy of a secret.
pub(crate) type Digest = [u8; 16];

/// The bytes of a layer's client whose name has this digest.
pub(crate) fn named_client(name: Digest) -> [u8; 17] {
    let mut bytes = [b'n'; 17];
    bytes[1..].copy_from_slice(&name);
    bytes
}

pub(crate) fn digest(key: &[u8]) -> Digest {
    let hash = Sha256::digest(key);
    std::array::from_fn(|index| hash[index])
}
