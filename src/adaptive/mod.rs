//! A limit that finds an upstream's rate.

mod feedback;
#[cfg(feature = "tower")]
mod headers;
mod limit;
mod search;

pub use self::feedback::Feedback;
pub use self::limit::Adaptive;
