//! Items at a limited rate: from an `Iterator` or a `Stream`, or into a `Sink`.

mod iter;
#[cfg(feature = "async")]
mod sink;
#[cfg(feature = "async")]
mod stream;

pub use self::iter::{ThrottleIter, ThrottleIterExt};
#[cfg(feature = "async")]
pub use self::sink::{ThrottleSink, ThrottleSinkExt};
#[cfg(feature = "async")]
pub use self::stream::{Throttle, ThrottleExt};
