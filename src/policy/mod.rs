//! What users configure: rates and policies, as plain data.

mod float;
mod kinds;
mod rate;
#[cfg(feature = "serde")]
mod serde;
mod text;
mod validate;
mod window;

pub(crate) use self::kinds::Algorithm;
pub use self::kinds::{Bucket, Bursty, Policy, WarmingUp};
pub use self::rate::Rate;
#[cfg(feature = "tower")]
pub(crate) use self::text::parse_duration;
pub(crate) use self::validate::{MOST_IN_WINDOW, check, check_change};
pub use self::window::Window;
