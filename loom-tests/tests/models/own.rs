//! A user's own limit.

use loom::sync::atomic::{AtomicU64, Ordering::Relaxed};
use nextfree_loom::{Clock, Denied, Limit, Status};

use crate::limiter::secs;

/// Permits that only a refund brings back. Relaxed, as the library can't count on more.
pub struct Own(AtomicU64, Clock);

impl Own {
    pub fn new(permits: u64, clock: impl Into<Clock>) -> Self {
        Self(AtomicU64::new(permits), clock.into())
    }
}

impl Limit for Own {
    fn try_acquire(&self, permits: u64) -> Result<(), Denied> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(permits));
        taken.map(drop).map_err(|_| Denied::after(secs(1)))
    }

    fn refund(&self, permits: u64) {
        self.0.fetch_add(permits, Relaxed);
    }

    fn status(&self) -> Status {
        Status::new(5, self.0.load(Relaxed) as i64, secs(1))
    }

    fn clock(&self) -> Clock {
        self.1.clone()
    }
}
