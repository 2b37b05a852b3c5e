//! Limits that are kept outside the process.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use super::client::ClientKey;
use super::control::Control;
use crate::account::Status;
use crate::error::{ConfigError, Denied, Unsupported};
use crate::policy::Policy;
use crate::time::{Clock, Stopwatch};

pub(super) type BoxError = Box<dyn Error + Send + Sync>;
pub(super) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;
pub(super) type Obeying = BoxFuture<Result<(), BoxError>>;

/// Whose limit a call is about.
///
/// Needs the feature `tower`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Caller {
    /// It is [`ClientKey::ANONYMOUS`] for a cap. A [shadow](super::Rule::shadow) rule has keys of its own.
    pub key: ClientKey,
    /// What [`Rule::policy`](super::Rule::policy) has picked, if anything.
    pub policy: Option<Policy>,
}

impl Caller {
    pub(super) const EVERYONE: Self = Self { key: ClientKey::ANONYMOUS, policy: None };
}

/// A limit in a database, for the layers. The Redis limits implement it.
///
/// Needs the feature `tower`.
///
/// Give one to [`Tier::shared`](super::Tier::shared) or [`GlobalCap::shared`](super::GlobalCap::shared). No
/// decision fails: while the database can't be reached, it is yours to grant or refuse.
pub trait AsyncLimit: Send + Sync + 'static {
    /// What [`settle`](Self::settle) has to know of a charge, such as its window.
    type Receipt: Send + 'static;

    /// Takes `permits`, at least one, if that needs no wait.
    fn try_acquire(
        &self,
        caller: Caller,
        permits: u64,
    ) -> impl Future<Output = Result<Self::Receipt, Denied>> + Send;

    /// The refusal that a try would get, if that is known without asking the database. It spares the
    /// other rules' databases a request that can't pass.
    fn known_refusal(&self, caller: Caller, permits: u64) -> Option<Denied> {
        let _ = (caller, permits);
        None
    }

    /// Leaves just `used` permits of a charge, which may be none or more than were taken.
    ///
    /// If its request is dropped, this is still polled once. So start the work at once.
    fn settle(
        &self,
        caller: Caller,
        receipt: Self::Receipt,
        used: u64,
    ) -> impl Future<Output = ()> + Send;

    /// How the limit stands.
    fn status(&self, caller: Caller) -> impl Future<Output = Status> + Send;

    /// The same for a response's headers, where that of the last call will do.
    fn recent_status(&self, caller: Caller) -> impl Future<Output = Option<Status>> + Send {
        async move { Some(self.status(caller).await) }
    }

    /// Waits for `permits`, unless that takes longer than `max_wait`. By default it tries again
    /// whenever a refusal says, in no order.
    fn acquire(
        &self,
        caller: Caller,
        permits: u64,
        max_wait: Option<Duration>,
    ) -> impl Future<Output = Result<Self::Receipt, Denied>> + Send {
        async move {
            let stopwatch = Stopwatch::start(Clock::system());
            loop {
                let denied = match self.try_acquire(caller, permits).await {
                    Ok(receipt) => return Ok(receipt),
                    Err(denied) => denied,
                };
                let is_in_time =
                    |wait: &Duration| max_wait.is_none_or(|it| stopwatch.age() + *wait <= it);
                let wait = denied.retry_after().filter(is_in_time).ok_or(denied)?;
                stopwatch.clock.timer(wait.max(Duration::from_millis(1))).await;
            }
        }
    }

    /// Grants nothing for `duration`. [`Rule::lock_out`](super::Rule::lock_out) needs it, and needs the
    /// refusals meanwhile to be [`Denied::paused`].
    fn pause_for(
        &self,
        caller: Caller,
        duration: Duration,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (caller, duration);
        async { Err(Unsupported::new("pause_for").into()) }
    }

    /// Ends a pause.
    fn resume(&self, caller: Caller) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = caller;
        async { Err(Unsupported::new("resume").into()) }
    }

    /// Forgets all use, and leaves a pause as it is. [`Rule::reset_if`](super::Rule::reset_if) needs it.
    fn refund_all(&self, caller: Caller) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = caller;
        async { Err(Unsupported::new("refund_all").into()) }
    }

    /// Forgets all use and any pause.
    fn reset(&self, caller: Caller) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = caller;
        async { Err(Unsupported::new("reset").into()) }
    }

    /// Its policy, for the IETF field that describes that.
    fn policy(&self) -> Option<Policy> {
        None
    }
}

/// An [`AsyncLimit`] of any type.
pub(super) trait AnyAsyncLimit: Send + Sync {
    /// A `max_wait` of zero is a try.
    fn take(
        self: Arc<Self>,
        caller: Caller,
        permits: u64,
        max_wait: Option<Duration>,
    ) -> BoxFuture<Result<Held, Denied>>;
    fn look(self: Arc<Self>, caller: Caller, is_fresh: bool) -> BoxFuture<Option<Status>>;
    fn obey(self: Arc<Self>, caller: Caller, control: Control) -> Obeying;
    fn known_policy(&self) -> Option<Policy>;
    fn foresee(&self, caller: Caller, permits: u64) -> Option<Denied>;
}

impl<L: AsyncLimit> AnyAsyncLimit for L {
    fn take(
        self: Arc<Self>,
        caller: Caller,
        permits: u64,
        max_wait: Option<Duration>,
    ) -> BoxFuture<Result<Held, Denied>> {
        Box::pin(async move {
            let receipt = match max_wait {
                _ if permits == 0 => return Ok(Held(None)),
                Some(Duration::ZERO) => self.try_acquire(caller, permits).await?,
                _ => self.acquire(caller, permits, max_wait).await?,
            };
            Ok(Held(Some(Box::new(move |used| {
                Chore(Some(Box::pin(async move {
                    self.settle(caller, receipt, used).await;
                    None
                })))
            }))))
        })
    }

    fn look(self: Arc<Self>, caller: Caller, is_fresh: bool) -> BoxFuture<Option<Status>> {
        Box::pin(async move {
            if is_fresh {
                Some(self.status(caller).await)
            } else {
                self.recent_status(caller).await
            }
        })
    }

    fn obey(self: Arc<Self>, caller: Caller, control: Control) -> Obeying {
        Box::pin(async move {
            match control {
                Control::Pause(duration) => self.pause_for(caller, duration).await,
                Control::Resume => self.resume(caller).await,
                Control::RefundAll => self.refund_all(caller).await,
                Control::Reset => self.reset(caller).await,
            }
        })
    }

    fn known_policy(&self) -> Option<Policy> {
        self.policy()
    }

    fn foresee(&self, caller: Caller, permits: u64) -> Option<Denied> {
        self.known_refusal(caller, permits)
    }
}

/// A charge that can be settled. It stands if this is dropped.
pub(super) struct Held(Option<Box<dyn FnOnce(u64) -> Chore + Send>>);

impl Held {
    pub(super) fn settle(self, used: u64) -> Chore {
        self.0.map_or(Chore(None), |settle| settle(used))
    }
}

/// A control that a rule needs, and that its limit doesn't implement.
#[derive(Clone, Copy)]
pub(super) struct Lack {
    pub(super) cause: Unsupported,
    /// Its item's place on the bill, and how that was refused before any lock-out.
    pub(super) at: usize,
    pub(super) refusal: Option<Denied>,
}

/// Work that a request leaves for a limit. Dropping it at least starts it.
pub(super) struct Chore(pub(super) Option<BoxFuture<Option<Lack>>>);

impl Chore {
    pub(super) async fn finish(mut self) -> Option<Lack> {
        self.0.take()?.await
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        if let Some(work) = self.0.as_mut().filter(|_| !std::thread::panicking()) {
            let _ = work.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        }
    }
}

/// Changes the settings of a limit whose type is known.
pub(super) type Reconfigure = Arc<dyn Fn(Policy) -> Result<(), ConfigError> + Send + Sync>;
