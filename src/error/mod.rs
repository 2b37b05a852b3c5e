//! The two errors: a bad setting, and a refusal.

mod config;
mod denied;

pub use self::config::ConfigError;
pub use self::denied::Denied;
