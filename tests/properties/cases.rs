//! Seeded cases. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override their number and the seed.

use proptest::collection::vec;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use nextfree_support::conformance::Dice;

/// Runs `test` on dice for its own use and up to `most_calls` more, one for each call.
///
/// That way proptest can shrink a failure by leaving calls out.
pub fn for_scripts(cases: u32, most_calls: usize, test: impl Fn(Dice, Vec<Dice>)) {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let bytes = |words: &[u128]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let scripts = (any::<[u128; 12]>(), vec(any::<[u128; 4]>(), 0..=most_calls));
    let outcome = TestRunner::new(config).run(&scripts, |(own, calls)| {
        let calls: Vec<_> = calls.iter().map(|words| bytes(words)).collect();
        test(Dice(&bytes(&own)), calls.iter().map(|it| Dice(it)).collect());
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
