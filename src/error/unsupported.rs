//! A verb that a limit lacks.

use std::fmt;

/// A [`Limit`](crate::Limit) of your own was asked for a control that it doesn't implement.
///
/// This crate's limits have them all, so they never return it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsupported {
    verb: &'static str,
}

impl Unsupported {
    pub(crate) const fn new(verb: &'static str) -> Self {
        Self { verb }
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this limit doesn't implement `{}`", self.verb)
    }
}

impl std::error::Error for Unsupported {}
