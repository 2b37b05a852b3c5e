//! Reads feedback from an HTTP response.

use std::cmp::Reverse;
use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, Response};
use sfv::{Dictionary, Item, List, ListEntry, Parser};

use super::feedback::Feedback;
use crate::policy::parse_duration;
use crate::time::Clock;

/// No header holds callers for longer.
const LONGEST_HOLD: Duration = Duration::from_secs(3_600);

/// The names of what is left, and of when there is more. Of two with the same first name, the first counts.
const PAIRS: [(&str, &[&str]); 4] = [
    ("x-ratelimit-remaining", &["x-ratelimit-reset-after", "x-ratelimit-reset"]),
    ("x-rate-limit-remaining", &["x-rate-limit-reset"]),
    ("ratelimit-remaining", &["ratelimit-reset"]),
    ("x-ratelimit-remaining-requests", &["x-ratelimit-reset-requests"]),
];

impl Feedback {
    /// Reads `response`. A 429, a 503 and gRPC's `RESOURCE_EXHAUSTED` are throttled, another 5xx says
    /// nothing of the limit, and the rest is accepted.
    ///
    /// Needs the feature `tower`.
    ///
    /// It reads a refusal's `Retry-After`, `X-RateLimit-Remaining` and `-Reset` in their usual spellings,
    /// and the IETF field `RateLimit`. The limit with least left counts. A time can be a span, a Unix
    /// time or a date, and the last two are measured from the response's `Date` if it has one.
    /// A header that can't be read is ignored, and none holds callers for over an hour.
    pub fn from_response<B>(response: &Response<B>) -> Self {
        let headers = response.headers();
        let is_accepted = match response.status().as_u16() {
            429 | 503 => Some(false),
            500.. => None,
            _ => Some(headers.get("grpc-status").is_none_or(|it| it != "8")),
        };
        let pairs = PAIRS.into_iter().filter_map(|(left, resets)| {
            let left = lines(headers, left)
                .find_map(|it| it.parse::<f64>().ok().filter(|it| it.is_finite()))?;
            Some((left as u64, resets.iter().find_map(|name| wait(headers, name))?))
        });
        let all = pairs.chain(lines(headers, "ratelimit").flat_map(ietf_limits));
        Self {
            is_accepted,
            retry_after: wait(headers, "retry-after")
                .filter(|_| response.status().as_u16() >= 400 || is_accepted == Some(false)),
            remaining: all.min_by_key(|&(left, resets_in)| (left, Reverse(resets_in))),
        }
    }
}

fn lines<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|it| Some(it.to_str().ok()?.trim()))
}

/// The time until what the header `name` says.
fn wait(headers: &HeaderMap, name: &str) -> Option<Duration> {
    let date = |text| httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok();
    let until = |time: Duration| {
        time.saturating_sub(
            lines(headers, "date").find_map(date).unwrap_or_else(|| Clock::system().wall_time()),
        )
    };
    let span = |seconds: f64| Duration::try_from_secs_f64(seconds.min(1e15)).ok();
    let read = |text| match str::parse::<f64>(text) {
        Ok(number) if !number.is_finite() => None,
        // No upstream names a span of over 30 years, so these are Unix times.
        Ok(millis @ 1e12..) => span(millis / 1e3).map(until),
        Ok(seconds @ 1e9..) => span(seconds).map(until),
        Ok(seconds) => span(seconds),
        Err(_) => date(text).map(until).or_else(|| parse_duration(text).ok()),
    };
    lines(headers, name).filter_map(read).max().map(|it| it.min(LONGEST_HOLD))
}

/// The limits in a `RateLimit` field: `"name";r=5;t=30`, or in earlier drafts `remaining=5, reset=30`.
fn ietf_limits(line: &str) -> Vec<(u64, Duration)> {
    let count = |it: &sfv::BareItem| u64::try_from(it.as_integer()?).ok();
    let limit = |left, seconds| {
        Some((count(left)?, LONGEST_HOLD.min(Duration::from_secs(count(seconds)?))))
    };
    fn item(entry: &ListEntry) -> Option<&Item> {
        if let ListEntry::Item(item) = entry { Some(item) } else { None }
    }
    let (list, fields) =
        (Parser::new(line).parse::<List>(), Parser::new(line).parse::<Dictionary>());
    let listed = list.iter().flatten().filter_map(item);
    let listed = listed.filter_map(|it| limit(it.params.get("r")?, it.params.get("t")?));
    let earlier = fields.iter().filter_map(|it| {
        limit(&item(it.get("remaining")?)?.bare_item, &item(it.get("reset")?)?.bare_item)
    });
    listed.chain(earlier).collect()
}
