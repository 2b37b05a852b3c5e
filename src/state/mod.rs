//! The arithmetic on atomic words: the CAS loop, settings that change live, and each verb once.

mod atomic_params;
mod backoff;
mod cas;
mod engine;
mod log;
mod log_slot;
mod settings;
mod sliding;
mod snapshot;
mod verbs;
mod word;

pub(crate) use self::cas::until_won;
pub(crate) use self::engine::{Decide, Engine};
pub(crate) use self::log::{Log, UnlessSealed, WithRules};
pub(crate) use self::sliding::Sliding;
pub use self::snapshot::Snapshot;
pub(crate) use self::verbs::{Access, Stored, trying};
pub(crate) use self::word::{Masked, OwnedWord, State64, State128, Word, mask};
