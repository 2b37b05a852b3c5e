//! The library's own source under loom. `--nocapture` prints how many executions were explored.

mod all;
mod chains;
mod harness;
mod keyed;
mod limiter;
mod notes;
mod pairs;
mod queue;
mod races;
mod sharded;
mod shares;
mod windows;
