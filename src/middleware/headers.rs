//! The headers that tell a client how its limits stand.

use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, response};

use crate::account::Status;
use crate::error::Unsupported;
use crate::policy::Policy;
use crate::time::saturate;

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
pub(super) const ERROR: HeaderName = HeaderName::from_static("x-ratelimit-error");
const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const IETF_STATE: HeaderName = HeaderName::from_static("ratelimit");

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
#[derive(Clone, Copy)]
pub(super) struct Quota {
    pub(super) burst: u64,
    pub(super) remaining: u64,
    /// In seconds, or `u64::MAX` during a stop.
    until_full: u64,
}

/// What a layer's headers say.
pub(super) struct Quotas {
    pub(super) x_ratelimit: Option<Quota>,
    pub(super) fields: Fields,
    pub(super) is_own_refusal: bool,
    pub(super) lack: Option<Unsupported>,
}

/// The IETF fields: a list of policies, and for each the start of its state, what is left, and when
/// there is more.
#[derive(Default)]
pub(super) struct Fields {
    policies: String,
    states: Vec<(Arc<str>, u64, Option<u64>)>,
}

impl Quota {
    /// `None` if there is no limit to tell of.
    #[inline(always)]
    pub(super) fn new(status: Status) -> Option<Self> {
        let (burst, until_full) = (status.capacity(), seconds(status.full_in()));
        let remaining = burst.min(status.available().max(0).unsigned_abs());
        (burst < u64::MAX).then_some(Self { burst, remaining, until_full })
    }

    #[inline(always)]
    pub(super) fn tighter(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        let rank = |it: Self| (it.remaining, Reverse(it.until_full));
        match (one, other) {
            (Some(one), Some(other)) if rank(other) < rank(one) => Some(other),
            _ => one.or(other),
        }
    }

    /// Writes the `X-RateLimit` headers, unless the `response` has stricter ones.
    pub(super) fn write(self, response: &mut response::Parts) {
        self.write_within(promised(response), &mut response.headers);
    }

    fn write_within(self, promised: u64, headers: &mut HeaderMap) {
        if promised <= self.remaining && headers.contains_key(REMAINING) {
            return;
        }
        headers.insert(LIMIT, number(self.burst));
        headers.insert(REMAINING, number(self.remaining.min(promised)));
        // Where another limit is the stricter, this one's time would be a promise too.
        match self.until_full < u64::MAX && promised >= self.remaining {
            true => headers.insert(RESET, number(self.until_full)),
            false => headers.remove(RESET),
        };
    }
}

/// The most that is left by what an inner layer or the upstream has said.
#[inline]
fn promised(response: &response::Parts) -> u64 {
    let headers = &response.headers;
    if response.status == StatusCode::TOO_MANY_REQUESTS {
        return 0;
    } else if headers.is_empty() {
        return u64::MAX;
    } else if headers.get("grpc-status").is_some_and(|it| it == "8")
        || response.status == StatusCode::SERVICE_UNAVAILABLE && headers.contains_key(RETRY_AFTER)
    {
        return 0;
    }
    let text = |name| headers.get_all(name).into_iter().filter_map(|it| it.to_str().ok());
    let in_fields = text(IETF_STATE)
        .flat_map(|it| it.split([';', ',']))
        .filter_map(|it| it.trim().strip_prefix("r="));
    text(REMAINING)
        .chain(in_fields)
        .filter_map(|it| it.trim().parse().ok())
        .min()
        .unwrap_or(u64::MAX)
}

impl Quotas {
    pub(super) fn write(self, response: &mut response::Parts) {
        let promised = if self.is_own_refusal { u64::MAX } else { promised(response) };
        let headers = &mut response.headers;
        if let Some(lack) = self.lack {
            headers.insert(ERROR, text_value(&lack.to_string()));
        }
        self.x_ratelimit.into_iter().for_each(|it| it.write_within(promised, headers));
        // A list that has the stricter limit in it promises no more than that.
        let promised = if headers.contains_key(IETF_STATE) { u64::MAX } else { promised };
        let mut states = String::new();
        for (name, remaining, more_in) in self.fields.states {
            push_item(
                &mut states,
                &name,
                [
                    ('r', Some(remaining.min(promised))),
                    ('t', more_in.filter(|_| remaining <= promised)),
                ],
            );
        }
        for (name, list) in [(IETF_POLICY, self.fields.policies), (IETF_STATE, states)]
            .into_iter()
            .filter(|it| !it.1.is_empty())
        {
            // On one line, as many clients read only the first.
            let inner =
                headers.get_all(&name).into_iter().flat_map(|it| [b", ", it.as_bytes()]).flatten();
            let line = Vec::from_iter(list.bytes().chain(inner.copied()));
            headers.insert(name, line.try_into().expect("its parts were valid"));
        }
    }
}

impl Fields {
    /// `name` is from [`field_name`].
    pub(super) fn push(
        &mut self,
        name: &Arc<str>,
        quota: Quota,
        policy: Option<Policy>,
        more_in: Option<Duration>,
    ) {
        let (permits, window) =
            policy.map_or((quota.burst, None), |it| quota_and_window(it, quota.burst));
        push_item(&mut self.policies, name, [('q', Some(permits)), ('w', window)]);
        self.states.push((name.clone(), quota.remaining, more_in.map(seconds)));
    }
}

/// Permits and whole seconds whose ratio is the real rate: the fewest that hold the `burst`.
fn quota_and_window(policy: Policy, burst: u64) -> (u64, Option<u64>) {
    let (interval, period) = (policy.rate().interval(), policy.rate().period());
    let (permits, nanos) = match policy {
        Policy::Closed => return (0, None),
        // What doesn't fit at a step is lost.
        Policy::Bucket(it) if it.is_stepped() => (interval.permits.min(burst), period.as_nanos()),
        _ => (interval.permits, interval.nanos),
    };
    let in_steps = policy.algorithm().has_steps() || policy.algorithm().is_window();
    let (permits, nanos, second) = (u128::from(permits) * 1_000_000_000, nanos, 1_000_000_000);
    let (mut divisor, mut rest) = (if in_steps { second } else { permits }, nanos);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    let (permits, window) = (permits / divisor, nanos / divisor);
    let times = u128::from(burst).div_ceil(permits);
    (saturate(permits * times), Some(saturate(window.saturating_mul(times))))
}

/// Adds an item with integer parameters to the list of a structured field.
fn push_item(list: &mut String, name: &str, parameters: [(char, Option<u64>); 2]) {
    list.extend([if list.is_empty() { "" } else { ", " }, name]);
    for (key, value) in parameters.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        let _ = write!(list, ";{key}={}", value.min(LARGEST_IN_FIELD));
    }
}

/// A rule's `name` as a structured field's string.
pub(super) fn field_name(name: &str) -> String {
    format!("\"{}\"", printable(name).replace('\\', "\\\\").replace('"', "\\\""))
}

/// `text` as a header's value, with whatever isn't printable ASCII percent-encoded.
pub(super) fn text_value(text: &str) -> HeaderValue {
    printable(text).try_into().expect("it is printable ASCII")
}

fn printable(text: &str) -> String {
    const ESCAPED: percent_encoding::AsciiSet = percent_encoding::CONTROLS.add(b'%');
    percent_encoding::utf8_percent_encode(text, &ESCAPED).to_string()
}

/// Most are small, and a slice of a static text needs no allocation.
#[inline]
pub(super) fn number(value: u64) -> HeaderValue {
    static SMALL: LazyLock<String> =
        LazyLock::new(|| (0..10_000).map(|it| format!("{it:4}")).collect());
    match value {
        ..10_000 => HeaderValue::from_static(SMALL[4 * value as usize..][..4].trim_ascii_start()),
        _ => value.into(),
    }
}

/// Rounded up, so that a client that waits this long isn't early.
#[inline]
pub(super) fn seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0))
}
