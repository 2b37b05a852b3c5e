//! Rates and policies in configuration files.

use std::fmt;
use std::time::Duration;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::{in_largest_unit, parse_count, parse_duration, parse_factor};
use super::{Bucket, Bursty, Policy, Rate, WarmingUp, Window, check};
use crate::error::ConfigError;

const KINDS: &[&str] = &["bucket", "bursty", "warming_up", "sliding_window", "fixed_window"];

/// Reads a string with a parser, and says what is expected if it finds anything else.
struct Text<T>(&'static str, fn(&str) -> Result<T, ConfigError>);

impl<T> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.1(text).map_err(E::custom)
    }
}

/// Written as its text, such as `"100/s"`.
impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Text(r#"a rate such as "100/s""#, str::parse))
    }
}

struct Span(Duration);

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (count, unit) = in_largest_unit(self.0);
        serializer.collect_str(&format_args!("{count}{unit}"))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Text(r#"a duration such as "5s""#, parse_duration)).map(Self)
    }
}

/// Reads a number or a flag, also from a string, which is how environment variables arrive.
struct Scalar<T>(&'static str, fn(&str) -> Result<T, ConfigError>);

impl<T> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.1(text).map_err(E::custom)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    /// With an exponent, so that its point is sure to be a decimal one.
    fn visit_f64<E: Error>(self, value: f64) -> Result<T, E> {
        self.visit_str(&format!("{value:e}"))
    }
}

fn parse_flag(text: &str) -> Result<bool, ConfigError> {
    let is_among = |words: [&str; 4]| words.iter().any(|it| text.trim().eq_ignore_ascii_case(it));
    match (is_among(["true", "yes", "on", "1"]), is_among(["false", "no", "off", "0"])) {
        (false, false) => Err(ConfigError::new("flag", format!("{text:.32?}"), "true or false")),
        (flag, _) => Ok(flag),
    }
}

macro_rules! scalars {
    ($($name:ident($type:ty) $expected:literal $parse:ident),*) => {$(
        #[derive(Serialize)]
        #[serde(transparent)]
        struct $name($type);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Scalar($expected, $parse)).map(Self)
            }
        }
    )*};
}

scalars!(
    Count(u64) "a whole number" parse_count,
    Factor(f64) "a number" parse_factor,
    Flag(bool) "true or false" parse_flag
);

/// The settings of any policy, named after its builder's methods.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a policy, with a kind and a rate")]
struct Fields {
    kind: Option<String>,
    rate: Rate,
    #[serde(skip_serializing_if = "Option::is_none")]
    capacity: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    starting_with: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stepped: Option<Flag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_burst: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    starting_full: Option<Flag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cold_factor: Option<Factor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<Span>,
}

impl Fields {
    fn of(policy: Policy) -> Self {
        let named = |kind: &str| Self {
            kind: Some(kind.to_owned()),
            rate: policy.rate(),
            capacity: None,
            starting_with: None,
            stepped: None,
            max_burst: None,
            starting_full: None,
            period: None,
            cold_factor: None,
            offset: None,
        };
        match policy {
            Policy::Bucket(it) => Self {
                capacity: Some(Count(it.capacity())),
                starting_with: Some(it.starting_permits())
                    .filter(|&start| start != it.capacity())
                    .map(Count),
                stepped: it.is_stepped().then_some(Flag(true)),
                ..named("bucket")
            },
            Policy::Bursty(it) => Self {
                max_burst: Some(Span(it.get_max_burst())),
                starting_full: it.starts_full().then_some(Flag(true)),
                ..named("bursty")
            },
            Policy::WarmingUp(it) => Self {
                period: Some(Span(it.period())),
                cold_factor: Some(Factor(it.get_cold_factor())),
                ..named("warming_up")
            },
            Policy::Window(it) if it.is_sliding() => named("sliding_window"),
            Policy::Window(it) => Self {
                offset: Some(it.get_offset()).filter(|it| !it.is_zero()).map(Span),
                ..named("fixed_window")
            },
        }
    }

    /// The policy, checked. `default_kind` is for a type that can only be one kind.
    fn into_policy<E: Error>(mut self, default_kind: Option<&str>) -> Result<Policy, E> {
        let kind =
            self.kind.as_deref().or(default_kind).ok_or(E::missing_field("kind"))?.to_owned();
        let policy = match &*kind.to_lowercase().replace(['_', '-', ' '], "") {
            "bucket" => {
                let capacity = self.capacity.take().ok_or(E::missing_field("capacity"))?.0;
                let start = self.starting_with.take().map_or(capacity, |it| it.0);
                let bucket = Bucket::new(self.rate, capacity).starting_with(start);
                if self.stepped.take().is_some_and(|it| it.0) { bucket.stepped() } else { bucket }
                    .into()
            }
            "bursty" => {
                let bursty = Bursty::new(self.rate);
                let bursty = self.max_burst.take().map_or(bursty, |span| bursty.max_burst(span.0));
                if self.starting_full.take().is_some_and(|it| it.0) {
                    bursty.starting_full()
                } else {
                    bursty
                }
                .into()
            }
            "warmingup" => {
                let period = self.period.take().ok_or(E::missing_field("period"))?;
                let warming = WarmingUp::new(self.rate, period.0);
                self.cold_factor
                    .take()
                    .map_or(warming, |factor| warming.cold_factor(factor.0))
                    .into()
            }
            "slidingwindow" | "sliding" => Window::sliding(self.rate).into(),
            "fixedwindow" | "fixed" => Window::fixed(self.rate)
                .offset(self.offset.take().map_or(Duration::ZERO, |it| it.0))
                .into(),
            _ => return Err(E::unknown_variant(&kind, KINDS)),
        };
        if let Some(field) = self.leftover() {
            return Err(E::custom(format_args!("`{field}` is not a setting of the kind `{kind}`")));
        }
        check(policy).map(|()| policy).map_err(E::custom)
    }

    fn leftover(&self) -> Option<&'static str> {
        let fields = [
            ("capacity", self.capacity.is_some()),
            ("starting_with", self.starting_with.is_some()),
            ("stepped", self.stepped.is_some()),
            ("max_burst", self.max_burst.is_some()),
            ("starting_full", self.starting_full.is_some()),
            ("period", self.period.is_some()),
            ("offset", self.offset.is_some()),
            ("cold_factor", self.cold_factor.is_some()),
        ];
        fields.into_iter().find_map(|(name, given)| given.then_some(name))
    }
}

/// Written as a map with a `kind`, a `rate` and that kind's settings.
impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Fields::of(*self).serialize(serializer)
    }
}

/// Unknown fields and settings that a limiter would refuse are errors.
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Fields::deserialize(deserializer)?.into_policy(None)
    }
}

macro_rules! one_kind {
    ($($policy:ident $kind:literal $default:expr),*) => {$(
        impl Serialize for $policy {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Policy::from(*self).serialize(serializer)
            }
        }

        /// As a [`Policy`], whose `kind` may be left out if the type has only one.
        impl<'de> Deserialize<'de> for $policy {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match Fields::deserialize(deserializer)?.into_policy($default)? {
                    Policy::$policy(policy) => Ok(policy),
                    _ => Err(Error::custom(concat!("the kind must be `", $kind, "` here"))),
                }
            }
        }
    )*};
}

one_kind!(
    Bucket "bucket" Some("bucket"),
    Bursty "bursty" Some("bursty"),
    WarmingUp "warming_up" Some("warming_up"),
    Window "sliding_window` or `fixed_window" None
);
