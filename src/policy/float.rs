//! A floating-point setting that can be compared and hashed.

use std::fmt;

/// An `f64` kept as its bits. Settings are checked only when a limiter is built, so one may be NaN,
/// which as an `f64` wouldn't equal itself. Valid settings compare just as their numbers do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Float(u64);

impl Float {
    pub(super) const fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub(super) const fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl fmt::Debug for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
