//! Every policy through every holder, on seeded scripts of all the verbs.
//!
//! `SCRIPTS` sets how many each pair gets, `SEED` the first one's seed, and `HOLDER` narrows a run
//! to the holder of that name. `--nocapture` shows the tallies, and `NO_SHRINKING` reports a failure as it was found.

use std::cell::Cell;
use std::str::FromStr;
use std::sync::Once;

use nextfree_support::conformance::{HOLDERS, Holder, Tally, run_script};
use nextfree_support::model::Kind;

const SCRIPTS: usize = 300;

fn setting<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

/// Runs `work` without printing its panics, as a failing script is replayed hundreds of times.
fn quietly<T>(work: impl FnOnce() -> T) -> T {
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |it| _ = (!IS_QUIET.get()).then(|| print(it))));
    });
    IS_QUIET.set(true);
    let result = work();
    IS_QUIET.set(false);
    result
}

fn run_scripts(holder: &'static Holder, kind: Kind, first_seed: u64) -> Result<(), String> {
    let (mut tally, scripts) = (Tally::default(), setting("SCRIPTS").unwrap_or(SCRIPTS));
    for seed in (first_seed..).take(scripts) {
        tally.add(&quietly(|| run_script(holder, kind, seed))?);
    }
    println!("{kind:?} through {}: {tally:?}", holder.name);
    match tally.missing(holder, kind, 3) {
        // A shorter run needn't reach everything.
        missing if missing.is_empty() || scripts < SCRIPTS => Ok(()),
        missing => Err(format!("{} has too few of {missing:?}", holder.name)),
    }
}

fn conforms(kind: Kind) {
    let is_chosen = |it: &Holder| setting("HOLDER").is_none_or(|name: String| name == it.name);
    // Each holder gets other scripts.
    let holders = HOLDERS.iter().zip((0..).step_by(1_000_000));
    let mut failures =
        holders.filter(|(holder, _)| holder.kinds.contains(&kind) && is_chosen(holder)).filter_map(
            |(holder, seed)| run_scripts(holder, kind, setting("SEED").unwrap_or(seed)).err(),
        );
    if let Some(failure) = failures.next() {
        panic!("\n{failure}");
    }
}

#[test]
fn bursty() {
    conforms(Kind::Bursty);
}

#[test]
fn warming_up() {
    conforms(Kind::WarmingUp);
}

#[test]
fn bucket() {
    conforms(Kind::Bucket);
}

#[test]
fn stepped_bucket() {
    conforms(Kind::Stepped);
}

#[test]
fn fixed_window() {
    conforms(Kind::Fixed);
}

#[test]
fn sliding_window() {
    conforms(Kind::Sliding);
}
