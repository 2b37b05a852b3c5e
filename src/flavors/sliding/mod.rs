//! A sliding window, whose state is a log: its arithmetic, its atomic words and its verbs.

mod log;
mod ring;
mod slot;
mod verbs;
mod view;

pub(crate) use self::log::{Log, UnlessSealed, WithRules};
pub(crate) use self::verbs::Sliding;
pub(super) use self::view::{Entry, LogView, MOST_ENTRIES, params};
