//! The hash of a key. Snapshots hold it, so it is the same in every release and on every platform.

use std::hash::{Hash, Hasher};

use rapidhash::v3::{RapidSecrets, rapidhash_v3_inline};

/// rapidhash's seed and its seven secrets. Keys that collide can be chosen unless all are secret.
pub(super) type Seed = [u64; 8];

/// The bits of a key's hash in which a slot keeps the number of its plan.
pub(super) const NUMBER_BITS: u64 = 0xf << 7;

/// Makes room for that, and keeps clear of the two values that mark a slot without a key.
#[inline(always)]
pub(super) fn as_key(hash: u64) -> u64 {
    (hash & !NUMBER_BITS).max(2)
}

pub(super) struct KeyHasher(RapidSecrets);

impl KeyHasher {
    /// loom replays each run, so there the keys must land in the same slots every time.
    pub(super) fn random() -> Self {
        if cfg!(nextfree_loom) {
            return Self::fixed();
        }
        let mut bytes = [[0; 8]; 8];
        getrandom::fill(bytes.as_flattened_mut()).expect("the system gives random bytes");
        Self::new(bytes.map(u64::from_le_bytes))
    }

    /// For what needs no secret.
    pub(super) fn fixed() -> Self {
        Self(RapidSecrets::seed_cpp(0))
    }

    pub(super) fn new([seed, secrets @ ..]: Seed) -> Self {
        Self(RapidSecrets { seed, secrets })
    }

    pub(super) fn seed(&self) -> Seed {
        let RapidSecrets { seed, secrets: [a, b, c, d, e, f, g] } = self.0;
        [seed, a, b, c, d, e, f, g]
    }

    #[inline(always)]
    pub(super) fn hash(&self, key: impl Hash) -> u64 {
        as_key(self.hash_with(|chain| key.hash(chain)))
    }

    #[inline(always)]
    pub(super) fn hash_with(&self, feed: impl FnOnce(&mut Chain<'_>)) -> u64 {
        let mut chain = Chain { secrets: &self.0.secrets, hash: self.0.seed };
        feed(&mut chain);
        chain.hash
    }
}

/// Hashes each write with rapidhash V3, seeded with the hash of those before.
pub(super) struct Chain<'a> {
    secrets: &'a [u64; 7],
    hash: u64,
}

/// The standard library would write them in the platform's width and byte order.
macro_rules! little_endian {
    ($($name:ident($from:ty as $to:ty)),*) => {$(
        #[inline(always)]
        fn $name(&mut self, number: $from) {
            self.write(&(number as $to).to_le_bytes());
        }
    )*};
}

impl Hasher for Chain<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        let secrets = RapidSecrets { seed: self.hash, secrets: *self.secrets };
        self.hash = rapidhash_v3_inline::<true, false, false>(bytes, &secrets);
    }

    // The signed ones call these, but for `isize`.
    little_endian!(
        write_u16(u16 as u16),
        write_u32(u32 as u32),
        write_u64(u64 as u64),
        write_u128(u128 as u128),
        write_usize(usize as u64),
        write_isize(isize as i64)
    );

    fn finish(&self) -> u64 {
        self.hash
    }
}
