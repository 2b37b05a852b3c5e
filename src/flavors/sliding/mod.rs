//! A sliding window, whose state is a log: its arithmetic, its atomic words and its verbs.

mod log;
mod slot;
mod verbs;
mod view;

pub(crate) use self::log::{Log, Quick, UnlessSealed, WithRules};
pub(crate) use self::verbs::Sliding;
#[cfg(feature = "keyed")]
pub(crate) use self::view::LogView;
pub(super) use self::view::{Entry, MOST_ENTRIES, params};
