//! A fixed-size stand-in for a key that a stranger chose.

use sha2::{Digest as _, Sha256};

/// The first 128 bits of SHA-256: the same in every process, and no copy of a secret.
pub(crate) type Digest = [u8; 16];

pub(crate) fn digest(key: &[u8]) -> Digest {
    let hash = Sha256::digest(key);
    std::array::from_fn(|index| hash[index])
}
