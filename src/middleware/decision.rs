//! What the hook is told.

use std::sync::Arc;

use http::request::Parts;

use super::client::ClientKey;
use crate::error::Denied;

pub(super) type Hook = Arc<dyn Fn(&Decision<'_>) + Send + Sync>;

/// What one rule made of one request.
///
/// Needs the feature `tower`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Decision<'a> {
    /// The rule's name.
    pub rule: &'a str,
    /// The client, which is [`ClientKey::ANONYMOUS`] for a global rule.
    pub key: ClientKey,
    /// What became of the request.
    pub outcome: Outcome<'a>,
    /// The head of the request.
    pub request: &'a Parts,
}

/// What became of a request under one rule.
///
/// Needs the feature `tower`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome<'a> {
    /// It passed, and was charged.
    Granted,
    /// This rule refused it, and no rule was charged.
    Refused(Denied),
    /// This rule would have refused it, but is in shadow mode.
    WouldRefuse(Denied),
    /// The rule couldn't be applied, for this cause. That is a 500, unless it is in shadow mode. It also
    /// follows a refusal whose [lock-out](super::Rule::lock_out) the limit doesn't implement.
    Failed(&'a str),
}

impl Outcome<'_> {
    /// A label for logs and metrics: `granted`, `refused`, `would_refuse` or `failed`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Granted => "granted",
            Self::Refused(_) => "refused",
            Self::WouldRefuse(_) => "would_refuse",
            Self::Failed(_) => "failed",
        }
    }
}
