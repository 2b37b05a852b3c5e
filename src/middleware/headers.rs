//! The headers that tell a client how its limit stands.

use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, response};

use crate::account::Status;
use crate::policy::Rate;

/// The largest integer that a structured field can hold.
const LARGEST_IN_FIELD: u64 = 999_999_999_999_999;

/// Which headers a layer writes.
#[derive(Clone, Copy, Default)]
pub(super) struct Styles {
    pub(super) x_ratelimit: bool,
    pub(super) ietf: bool,
}

impl Styles {
    pub(super) fn any(self) -> bool {
        self.x_ratelimit || self.ietf
    }
}

/// How one limit stands.
#[derive(Clone)]
pub(super) struct Quota {
    rule: Arc<str>,
    pub(super) burst: u64,
    pub(super) remaining: u64,
    until_full: Duration,
    pub(super) rate: Option<Rate>,
    /// The time until more than `remaining` can be had, or a refused request would pass.
    pub(super) more_in: Option<Duration>,
}

/// What the headers describe. It goes into the response's extensions, for the layers further out.
#[derive(Clone)]
pub(super) struct QuotaHeaders {
    quota: Option<Quota>,
    is_refusal: bool,
    styles: Styles,
}

impl QuotaHeaders {
    pub(super) fn refused(quota: Option<Quota>, styles: Styles) -> Self {
        Self { quota, is_refusal: true, styles }
    }

    pub(super) fn granted(quotas: impl Iterator<Item = Quota>, styles: Styles) -> Self {
        Self { quota: tightest(quotas), is_refusal: false, styles }
    }

    /// Describes the limit that refused, or else the tightest, of this layer and those inside it.
    pub(super) fn write(mut self, response: &mut response::Parts) {
        if let Some(inner) = response.extensions.remove::<Self>() {
            self.styles.x_ratelimit |= inner.styles.x_ratelimit;
            self.styles.ietf |= inner.styles.ietf;
            let own = self.quota.filter(|_| !inner.is_refusal);
            self.quota = tightest(inner.quota.into_iter().chain(own));
            self.is_refusal |= inner.is_refusal;
        }
        if let Some(quota) = &self.quota {
            if self.styles.x_ratelimit {
                quota.write_x_ratelimit(&mut response.headers);
            }
            if self.styles.ietf {
                quota.write_ietf(&mut response.headers);
            }
        }
        response.extensions.insert(self);
    }
}

fn tightest(quotas: impl Iterator<Item = Quota>) -> Option<Quota> {
    quotas.min_by_key(|quota| (quota.remaining, Reverse(quota.until_full)))
}

impl Quota {
    /// `None` if there is no limit to tell of.
    pub(super) fn new(rule: &Arc<str>, status: Status) -> Option<Self> {
        let (burst, until_full) = (status.capacity(), status.full_in());
        let remaining = burst.min(status.available().max(0).unsigned_abs());
        let rule = Arc::clone(rule);
        (burst < u64::MAX).then_some(Self {
            rule,
            burst,
            remaining,
            until_full,
            rate: None,
            more_in: None,
        })
    }

    fn write_x_ratelimit(&self, headers: &mut HeaderMap) {
        const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
        const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
        const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
        headers.insert(LIMIT, self.burst.into());
        headers.insert(REMAINING, self.remaining.into());
        headers.insert(RESET, seconds(self.until_full).into());
    }

    fn write_ietf(&self, headers: &mut HeaderMap) {
        let window = self.rate.map(|rate| seconds_to_earn(self.burst, rate).max(1));
        let policy = field(&self.rule, [('q', Some(self.burst)), ('w', window)]);
        let state =
            field(&self.rule, [('r', Some(self.remaining)), ('t', self.more_in.map(seconds))]);
        headers.insert(const { HeaderName::from_static("ratelimit-policy") }, policy);
        headers.insert(const { HeaderName::from_static("ratelimit") }, state);
    }
}

fn seconds_to_earn(permits: u64, rate: Rate) -> u64 {
    match rate.permits() == Some(permits) {
        true => seconds(rate.period()),
        // Less a little, so that a float's error doesn't add a second.
        false => (permits as f64 / rate.as_per_second() - 1e-6).ceil() as u64,
    }
}

/// An item of a structured field: a quoted name with integer parameters.
fn field(name: &str, parameters: [(char, Option<u64>); 2]) -> HeaderValue {
    let mut text = format!("\"{}\"", printable(name).replace('\\', "\\\\").replace('"', "\\\""));
    for (key, value) in parameters.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        let _ = write!(text, ";{key}={}", value.min(LARGEST_IN_FIELD));
    }
    text.try_into().expect("it is printable ASCII")
}

/// `text` as a header's value, with whatever isn't printable ASCII percent-encoded.
pub(super) fn text_value(text: &str) -> HeaderValue {
    printable(text).try_into().expect("it is printable ASCII")
}

fn printable(text: &str) -> String {
    const ESCAPED: percent_encoding::AsciiSet = percent_encoding::CONTROLS.add(b'%');
    percent_encoding::utf8_percent_encode(text, &ESCAPED).to_string()
}

/// Rounded up, so that a client that waits this long isn't early.
pub(super) fn seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0))
}
