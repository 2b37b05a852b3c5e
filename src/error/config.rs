//! A setting that is out of range.

use std::fmt::{self, Display};

/// A setting that a limiter can't use. The message names it, its value and what is allowed.
///
/// ```
/// use nextfree::{Bucket, Limiter, Rate};
///
/// let error = Limiter::new(Bucket::new(Rate::per_second(10), 0)).unwrap_err();
/// assert_eq!(error.to_string(), "invalid capacity 0: must be at least 1");
/// assert_eq!(error.setting(), "capacity");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: &'static str,
    value: String,
    allowed: String,
}

impl ConfigError {
    #[cold]
    pub(crate) fn new(setting: &'static str, value: impl Display, allowed: impl Display) -> Self {
        Self { setting, value: value.to_string(), allowed: allowed.to_string() }
    }

    /// The name of the setting at fault.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (setting, value, allowed) = (self.setting, &self.value, &self.allowed);
        write!(f, "invalid {setting} {value}: must be {allowed}")
    }
}

impl std::error::Error for ConfigError {}
