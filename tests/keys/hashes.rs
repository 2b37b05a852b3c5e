//! Keys whose hashes are known, as they are to whoever has the seed.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use nextfree::{Keyed, ManualClock};
use nextfree_support::*;

/// A key that notes what the hasher has made of it.
struct Name {
    number: u64,
    hash: Cell<u64>,
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.number);
        self.hash.set(hasher.finish());
    }
}

fn table() -> Keyed<Name> {
    Keyed::with_clock(bucket(1, 10), ManualClock::new()).unwrap()
}

fn hashed(keyed: &Keyed<Name>, number: u64) -> Name {
    let name = Name { number, hash: Cell::new(0) };
    let _ = keyed.key(&name);
    name
}

#[test]
#[cfg(feature = "serde")]
fn a_snapshot_has_a_keys_hash_without_bits_7_to_10() {
    let keyed = table();
    let name = hashed(&keyed, 7);
    keyed.key(&name).try_acquire(1).unwrap();
    let saved = serde_json::to_value(keyed.snapshot()).unwrap();
    assert_eq!(saved["keys"][0][0], (name.hash.get() & !(0xf << 7)).max(2));
}

#[test]
fn keys_that_crowd_one_page_push_out_only_each_other_and_take_bounded_memory() {
    const MAX_KEYS: usize = 831;
    let keyed = table().max_keys(MAX_KEYS);
    let names = || (0..1_000_000).map(|number| hashed(&keyed, number));
    let crowd = Vec::from_iter(names().filter(|it| it.hash.get() >> 58 == 0).take(550));
    let others = Vec::from_iter(names().filter(|it| it.hash.get() >> 60 != 0).take(200));
    let counted = allocation_counter::measure(|| {
        for name in crowd.iter().chain(&others) {
            assert_eq!([(); 2].map(|()| keyed.key(name).try_acquire_up_to(99)), [10, 0]);
        }
    });
    assert!(others.iter().all(|name| keyed.key(name).available() == 0));
    assert_eq!(keyed.len() as u64 + keyed.evicted(), 750);
    assert!(counted.bytes_current as usize <= 13_000 + MAX_KEYS * 45 * 102 / 100, "{counted:?}");
}
