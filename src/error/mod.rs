//! The errors: a bad setting, a refusal, and a verb that a limit lacks.

mod config;
mod denied;
mod unsupported;

pub use self::config::ConfigError;
pub use self::denied::Denied;
pub use self::unsupported::Unsupported;
