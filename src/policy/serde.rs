//! Rates and policies in configuration files and binary formats.

use std::fmt;
use std::time::Duration;

use serde::de::{Error, Visitor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::kinds::{Bucket, Bursty, Policy, WarmingUp};
use super::rate::Rate;
use super::text::{in_largest_unit, parse_count, parse_duration, parse_factor, parse_offset};
use super::validate::check;
use super::window::Window;
use crate::error::ConfigError;

const KINDS: &[&str] =
    &["bucket", "bursty", "warming_up", "sliding_window", "fixed_window", "closed"];
const WHOLE_NUMBER: &str = "a whole number";
/// Stands for a rate that was left out. No text parses to it.
const NO_RATE: Rate = Rate::new(0, Duration::ZERO);

fn no_rate() -> Rate {
    NO_RATE
}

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

#[derive(Serialize)]
#[serde(transparent)]
struct Offset(Span);

impl<'de> Deserialize<'de> for Offset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_str(Text(r#"an offset such as "8h""#, parse_offset))
            .map(|it| Self(Span(it)))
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

    fn visit_f64<E: Error>(self, value: f64) -> Result<T, E> {
        // The format has dropped the zeros, so a count of 2.0 may have been written 2.000.
        if self.0 == WHOLE_NUMBER && (1.0..1_000.0).contains(&value) {
            let thousands = (value * 1e3).round();
            let allowed = format!(
                "a whole number, written without a point, which could set off thousands, as in {thousands}"
            );
            return Err(E::custom(ConfigError::new("count", format!("{value:?}"), allowed)));
        }
        // With an exponent, so that its point is sure to be a decimal one.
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
    ($($name:ident($type:ty) $expected:tt $parse:ident $read_binary:ident),*) => {$(
        #[derive(Serialize)]
        #[serde(transparent)]
        struct $name($type);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let visitor = Scalar($expected, $parse);
                if deserializer.is_human_readable() {
                    deserializer.deserialize_any(visitor).map(Self)
                } else {
                    // A binary format may not know the type of what comes next.
                    deserializer.$read_binary(visitor).map(Self)
                }
            }
        }
    )*};
}

scalars!(
    Count(u64) WHOLE_NUMBER parse_count deserialize_u64,
    Factor(f64) "a number" parse_factor deserialize_f64,
    Flag(bool) "true or false" parse_flag deserialize_bool
);

/// The name of a kind of policy, as it was written.
#[derive(Serialize)]
#[serde(transparent)]
struct Kind(String);

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return String::deserialize(deserializer).map(Self);
        }
        // Asked for a `String`, bincode allocates whatever length the bytes claim, and may abort.
        deserializer.deserialize_str(Text("a kind of policy", |text| Ok(Self(text.to_owned()))))
    }
}

macro_rules! fields {
    ($($setting:ident: $type:ty),*) => {
        /// The settings of any policy, named after its builder's methods.
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a policy, with a kind and a rate")]
        struct Fields {
            kind: Option<Kind>,
            #[serde(default = "no_rate")]
            rate: Rate,
            $($setting: Option<$type>),*
        }

        impl Fields {
            fn new(kind: &str, rate: Rate) -> Self {
                Self { kind: Some(Kind(kind.to_owned())), rate, $($setting: None),* }
            }

            /// The name of a setting that is given, if any is.
            fn leftover(&self) -> Option<&'static str> {
                None$(.or(self.$setting.as_ref().map(|_| stringify!($setting))))*
            }
        }

        /// Text leaves out the settings that aren't given. A binary format gets them all, as it may
        /// know a field only by its position.
        impl Serialize for Fields {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let writes_all = !serializer.is_human_readable();
                let has_rate = writes_all || self.rate != NO_RATE;
                let count = 1 + usize::from(has_rate) $(+ usize::from(writes_all || self.$setting.is_some()))*;
                let mut fields = serializer.serialize_struct("Fields", count)?;
                fields.serialize_field("kind", &self.kind)?;
                match self.rate {
                    NO_RATE if writes_all => fields.serialize_field("rate", &Rate::UNLIMITED)?,
                    NO_RATE => fields.skip_field("rate")?,
                    rate => fields.serialize_field("rate", &rate)?,
                }
                $(if writes_all || self.$setting.is_some() {
                    fields.serialize_field(stringify!($setting), &self.$setting)?;
                } else {
                    fields.skip_field(stringify!($setting))?;
                })*
                fields.end()
            }
        }
    };
}

// Stored bytes depend on this list: to add or move a setting breaks the formats without names.
fields!(
    capacity: Count,
    starting_with: Count,
    stepped: Flag,
    max_burst: Span,
    starting_full: Flag,
    period: Span,
    cold_factor: Factor,
    offset: Offset
);

impl Fields {
    fn of(policy: Policy) -> Self {
        let named = |kind| Self::new(kind, policy.rate());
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
            Policy::Closed => Self::new("closed", NO_RATE),
            Policy::Window(it) if it.is_sliding() => named("sliding_window"),
            Policy::Window(it) => Self {
                offset: Some(it.get_offset()).filter(|it| !it.is_zero()).map(|it| Offset(Span(it))),
                ..named("fixed_window")
            },
        }
    }

    /// The policy, checked. `default_kind` is for a type that can only be one kind.
    fn into_policy<E: Error>(mut self, default_kind: Option<&str>) -> Result<Policy, E> {
        let written = self.kind.as_ref().map(|kind| &*kind.0);
        let kind = written.or(default_kind).ok_or(E::missing_field("kind"))?.to_owned();
        let policy = match &*kind
            .to_lowercase()
            .replace(|it: char| it.is_whitespace() || "_-".contains(it), "")
        {
            "closed" => Policy::CLOSED,
            _ if self.rate == NO_RATE => return Err(E::missing_field("rate")),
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
                .offset(self.offset.take().map_or(Duration::ZERO, |it| it.0.0))
                .into(),
            _ => return Err(E::unknown_variant(&kind, KINDS)),
        };
        if let Some(field) = self.leftover() {
            return Err(E::custom(format_args!("`{field}` is not a setting of the kind `{kind}`")));
        }
        match policy {
            Policy::Closed => Ok(policy),
            _ => check(policy).map(|()| policy).map_err(E::custom),
        }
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
