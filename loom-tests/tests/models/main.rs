//! The library's own source under loom. `--nocapture` prints how many executions were explored.

mod all;
mod chains;
mod harness;
mod keyed;
mod limiter;
mod notes;
mod own;
mod pairs;
mod parts;
mod queue;
mod races;
mod sharded;
mod shares;
mod snapshots;
mod windows;

// What the files in `parts` import from their crate.
use self::parts::{sync, time};
