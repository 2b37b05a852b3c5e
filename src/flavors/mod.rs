//! The policies, each whole in one file or folder, and the verbs that they share.

mod bucket;
mod bursty;
mod content;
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
#[cfg(feature = "keyed")]
mod uses;
mod verbs;
mod warm;

pub(crate) use self::bucket::CONTINUOUS;
pub(crate) use self::flavor::Flavor;
pub(crate) use self::holder::{Access, Decide, Holder};
pub(crate) use self::ledger::Ledger;
pub(crate) use self::single::{OwnWord, Single};
pub(crate) use self::sliding::{Sliding, UnlessSealed};
pub use self::snapshot::Snapshot;
#[cfg(all(feature = "keyed", feature = "serde"))]
pub(crate) use self::snapshot::version;
#[cfg(feature = "keyed")]
pub(crate) use self::{
    content::Content,
    flavor::Change,
    forgetting::{Forgetting, Need, unknown_ticket},
    holder::without_notes,
    select::{flavor, params, try_words},
    settings::Settings,
    sliding::{Log, WithRules},
    snapshot::SavedNotes,
    uses::Use,
};
