//! The controls, as a value.

use std::time::Duration;

use crate::account::with_parts;
use crate::error::Unsupported;
use crate::limit::Limit;

/// What a rule or an admin does to a client's limit.
#[derive(Clone, Copy)]
pub(super) enum Control {
    Pause(Duration),
    Resume,
    RefundAll,
    Reset,
}

impl Control {
    pub(super) fn on(self, limit: &impl Limit) -> Result<(), Unsupported> {
        match self {
            Self::Pause(duration) => limit.pause_for(duration)?,
            Self::Resume => limit.resume()?,
            Self::Reset => limit.reset()?,
            Self::RefundAll => with_parts(limit, |parts| {
                for (part, it) in parts.iter().map(|part| (part, part.status())) {
                    // A limit of the user's own may not be ready for more than it has granted.
                    let used = it.capacity().saturating_add_signed(it.available().saturating_neg());
                    part.refund(if part.is_built_in() { u64::MAX } else { used });
                }
            }),
        }
        Ok(())
    }
}
