//! The arithmetic on atomic words: the CAS loop, settings that change live, and each verb once.

mod atomic_params;
mod cas;
mod engine;
mod prices;
mod settings;
mod verbs;
mod word;

pub(crate) use self::cas::{Start, until_won};
pub(crate) use self::engine::{Decide, Engine};
pub(crate) use self::prices::Prices;
pub(crate) use self::verbs::{Stored, trying};
pub(crate) use self::word::{Masked, OwnedWord, State64, State128, Word, mask};
