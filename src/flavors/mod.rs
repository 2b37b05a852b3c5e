//! The policies, each whole in one file or folder, and the verbs that they share.

mod bucket;
mod bursty;
mod counts;
mod excess;
mod fixed;
mod flavor;
mod following;
#[cfg(feature = "keyed")]
mod forgetting;
mod holder;
mod ledger;
mod select;
mod settings;
mod single;
mod sliding;
mod snapshot;
mod steps;
mod verbs;
mod warm;

pub(crate) use self::bucket::CONTINUOUS;
#[cfg(feature = "keyed")]
pub(crate) use self::flavor::Change;
pub(crate) use self::flavor::Flavor;
#[cfg(feature = "keyed")]
pub(crate) use self::forgetting::Forgetting;
#[cfg(feature = "keyed")]
pub(crate) use self::holder::without_notes;
pub(crate) use self::holder::{Access, Decide, Holder};
pub(crate) use self::ledger::Ledger;
#[cfg(feature = "keyed")]
pub(crate) use self::settings::Settings;
pub(crate) use self::single::{OwnWord, Single};
#[cfg(feature = "keyed")]
pub(crate) use self::sliding::{Log, LogView, WithRules};
pub(crate) use self::sliding::{Sliding, UnlessSealed};
pub use self::snapshot::Snapshot;
