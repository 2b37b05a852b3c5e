//! What a layer and all services made from it share.

use http::request::Parts;

use super::address::FromRequest;
use super::client::ClientKey;
use super::decision::{Decision, Hook, Outcome};
use super::headers::Styles;
use super::rule::Rule;

#[derive(Clone, Default)]
pub(super) struct LayerConfig {
    /// Those that are enforced come first.
    pub(super) rules: Vec<Rule>,
    pub(super) weight: Option<FromRequest<u64>>,
    pub(super) exempt: Option<FromRequest<bool>>,
    pub(super) styles: Styles,
    pub(super) is_grpc: bool,
    /// Whether any rule looks at the response.
    pub(super) has_late_rules: bool,
    pub(super) hook: Option<Hook>,
}

impl LayerConfig {
    #[inline]
    pub(super) fn report(
        &self,
        rule: &Rule,
        key: ClientKey,
        outcome: Outcome<'_>,
        request: &Parts,
    ) {
        if let Some(hook) = &self.hook {
            hook(&Decision { rule: &rule.name, key: key.in_shadow(false), outcome, request });
        }
    }
}
