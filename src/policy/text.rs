//! Rates and durations as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::Rate;
use crate::error::ConfigError;

const LONGEST_TEXT: usize = 128;
const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Nanoseconds and names, largest first. The first name is the one that is printed.
const TIME_UNITS: [(u128, &[&str]); 7] = [
    (86_400 * NANOS_PER_SECOND, &["day", "d", "days"]),
    (3_600 * NANOS_PER_SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * NANOS_PER_SECOND, &["min", "m", "mins", "minute", "minutes"]),
    (NANOS_PER_SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1_000_000, &["ms", "msec", "millis", "millisecond", "milliseconds"]),
    (1_000, &["us", "µs", "μs", "usec", "micros", "microsecond", "microseconds"]),
    (1, &["ns", "nsec", "nanos", "nanosecond", "nanoseconds"]),
];
/// Words for a permit, which say nothing more.
const NOUNS: [&str; 8] = ["", "r", "req", "request", "call", "permit", "token", "byte"];

/// What to write instead.
type Advice = &'static str;

const RATE_FORM: Advice =
    "a number and a period, as in 100/s, 5 per minute or 10/250ms, or unlimited";
const DURATION_FORM: Advice = "a time in ns, us, ms, s, min, h or days, as in 5s or 250ms";
const IN_RANGE: Advice = "a number that is neither this large nor this finely divided";

/// Prints as `100/s`, `0.5/s`, `10/250ms` or `unlimited`, which parses back to the same rate.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match (self.permits(), in_largest_unit(self.period())) {
            _ if *self == Self::UNLIMITED => "unlimited".to_owned(),
            (None, _) => format!("{:?}/s", self.as_per_second()),
            (Some(permits), (1, unit)) => format!("{permits}/{unit}"),
            (Some(permits), (count, unit)) => format!("{permits}/{count}{unit}"),
        })
    }
}

pub(crate) fn in_largest_unit(duration: Duration) -> (u128, &'static str) {
    let nanos = duration.as_nanos();
    let unit = TIME_UNITS.iter().find(|(size, _)| nanos > 0 && nanos.is_multiple_of(*size));
    unit.map_or((0, "s"), |(size, names)| (nanos / size, names[0]))
}

/// Reads `100/s`, `5 per minute`, `0.5/sec`, `10/250ms`, `1_000 / Hour`, `10 MB/s`, `64KiB/s` or
/// `unlimited`, in any spacing and, where the meaning is clear, any case.
///
/// What is ambiguous, such as `1,5/s`, `10 Mb/s` or a bare `100`, is an error that says what to
/// write. So is text of more than 128 bytes.
impl FromStr for Rate {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        parse("rate", text, Scanner::rate)
    }
}

#[cfg(feature = "serde")]
pub(crate) fn parse_duration(text: &str) -> Result<Duration, ConfigError> {
    parse("duration", text, |scanner| scanner.duration(None))
}

fn parse<'a, T>(
    setting: &'static str,
    text: &'a str,
    read: impl FnOnce(&mut Scanner<'a>) -> Result<T, Advice>,
) -> Result<T, ConfigError> {
    if text.len() > LONGEST_TEXT {
        let allowed = format!("at most {LONGEST_TEXT} bytes long");
        return Err(ConfigError::new(setting, format!("of {} bytes", text.len()), allowed));
    }
    read(&mut Scanner(text.trim()))
        .map_err(|advice| ConfigError::new(setting, format!("{text:?}"), advice))
}

/// `digits` times ten to the power of `exponent`.
#[derive(Clone, Copy)]
struct Decimal {
    digits: u128,
    exponent: i32,
}

impl Decimal {
    const ONE: Self = Self { digits: 1, exponent: 0 };

    fn times(self, factor: u128) -> Option<Self> {
        Some(Self { digits: self.digits.checked_mul(factor)?, ..self })
    }

    /// As a fraction in its lowest terms.
    fn fraction(self) -> Option<(u128, u128)> {
        let power = 10u128.checked_pow(self.exponent.unsigned_abs())?;
        if self.exponent >= 0 {
            return Some((self.digits.checked_mul(power)?, 1));
        }
        let (mut above, mut below) = (self.digits, power);
        for prime in [2, 5] {
            while above.is_multiple_of(prime) && below.is_multiple_of(prime) {
                (above, below) = (above / prime, below / prime);
            }
        }
        Some((above, below))
    }
}

/// What is left of the text, with no space in front.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    fn rate(&mut self) -> Result<Rate, Advice> {
        if self.0.eq_ignore_ascii_case("unlimited") {
            return Ok(Rate::UNLIMITED);
        }
        let number = self.number()?.ok_or(RATE_FORM)?;
        let lowercase = self.0.to_ascii_lowercase();
        let all_but = |last: usize| &self.0[..self.0.len() - last];
        let (unit, period) = match (lowercase.split_once('/'), lowercase.rsplit_once("per")) {
            _ if lowercase.ends_with("rps") || lowercase.ends_with("qps") => (all_but(3), "s"),
            _ if lowercase.ends_with("rpm") => (all_but(3), "min"),
            _ if self.0.ends_with("Bps") => (all_but(2), "s"),
            (Some((unit, period)), _) | (_, Some((unit, period))) => {
                (&self.0[..unit.len()], &self.0[self.0.len() - period.len()..])
            }
            _ => return Err(if lowercase.ends_with("bps") { IN_BYTES } else { RATE_FORM }),
        };
        let permits = number.times(unit_size(unit)?).ok_or(IN_RANGE)?;
        let period = Scanner(period.trim_start()).duration(Some(Decimal::ONE))?;
        if permits.digits == 0 || period.is_zero() {
            return Err("more than zero permits in a period of more than zero");
        }
        rate_of(permits, period).ok_or(IN_RANGE)
    }

    /// One or more numbers with units, as in `1h 30min`. A lone unit counts `default` times.
    fn duration(&mut self, mut default: Option<Decimal>) -> Result<Duration, Advice> {
        let mut total = Duration::ZERO;
        loop {
            let implied = default.take();
            let written = self.number()?;
            let count = written.or(implied).ok_or(DURATION_FORM)?;
            let name = self.take_while(char::is_alphabetic);
            if name == "M" {
                return Err(
                    "in min for minutes, or in days: M could be either a minute or a month",
                );
            }
            let unit = TIME_UNITS.iter().find(|(_, names)| names.contains(&&*name.to_lowercase()));
            let nanos = count.times(unit.ok_or(DURATION_FORM)?.0).and_then(Decimal::fraction);
            let Some((nanos, 1)) = nanos else { return Err(IN_RANGE) };
            total = from_nanos(nanos).and_then(|part| total.checked_add(part)).ok_or(IN_RANGE)?;
            match self.0 {
                "" => return Ok(total),
                _ if written.is_none() => return Err(DURATION_FORM),
                _ => {}
            }
        }
    }

    fn number(&mut self) -> Result<Option<Decimal>, Advice> {
        if self.0.starts_with('-') {
            return Err("more than zero");
        }
        let written =
            self.take_while(|it| it.is_ascii_digit() || it.is_whitespace() || "_.,".contains(it));
        if written.contains(',') {
            return Err("without a comma, which is ambiguous: write 1.5 for a fraction, or 1_500");
        }
        let (whole, decimals) =
            written.trim_end().split_once('.').unwrap_or((written.trim_end(), ""));
        let mut groups = whole.split_whitespace().skip(1);
        if groups.any(|group| group.len() != 3)
            || decimals.contains(|it: char| it == '.' || it.is_whitespace())
        {
            return Err("a single number, as in 1500, 1_500 or 1.5");
        }
        let digits_of = |text: &str| text.chars().filter(char::is_ascii_digit).collect::<String>();
        let (digits, places) = (digits_of(written), digits_of(decimals).len() as i32);
        if digits.is_empty() {
            return if written.is_empty() { Ok(None) } else { Err(RATE_FORM) };
        }
        let mut exponent = 0;
        if let Some(rest) =
            self.0.strip_prefix(['e', 'E']).filter(|it| !it.starts_with(char::is_alphabetic))
        {
            self.0 = rest;
            let written = self.take_while(|it| it.is_ascii_digit() || "+-".contains(it));
            exponent = written.parse::<i16>().map_err(|_| IN_RANGE)?.into();
        }
        Ok(Some(Decimal {
            digits: digits.parse().map_err(|_| IN_RANGE)?,
            exponent: exponent - places,
        }))
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|it| !wanted(it)).unwrap_or(self.0.len()));
        self.0 = rest.trim_start();
        taken
    }
}

const UNIT_FORM: Advice =
    "a count of permits, or of bytes in B, kB, MB, GB, TB, KiB, MiB, GiB or TiB";
const IN_BYTES: Advice =
    "in bytes with a capital B, as in 10 MB/s: a small b can mean bits, which are 1/8 of that";

/// How many permits `unit` stands for: `k`, `MB`, `KiB`, `requests`, or nothing.
fn unit_size(unit: &str) -> Result<u128, Advice> {
    let unit: String = unit.split_whitespace().collect();
    let lowercase = unit.to_ascii_lowercase();
    let is_noun = |word: &str| {
        NOUNS.contains(&word.strip_suffix('s').filter(|it| !it.is_empty()).unwrap_or(word))
    };
    if is_noun(&lowercase) {
        return Ok(1);
    }
    let prefixed = |(prefix, power)| Some((power, lowercase.strip_prefix(prefix)?));
    let (power, rest) = "kmgt".chars().zip(1..).find_map(prefixed).unwrap_or((0, &lowercase));
    match rest {
        "ib" if power == 0 => Err(UNIT_FORM),
        "b" if unit.ends_with('B') => Ok(1_000u128.pow(power)),
        // Nobody counts bits in `kib`, but `Kib` is spelled that way on purpose.
        "ib" if unit.ends_with('B') || unit == lowercase => Ok(1_024u128.pow(power)),
        "b" | "ib" | "bit" | "bits" => Err(IN_BYTES),
        _ if unit.starts_with('m') && is_noun(rest) => {
            Err("written with M for a million: m is a thousandth")
        }
        _ if is_noun(rest) => Ok(1_000u128.pow(power)),
        _ => Err(UNIT_FORM),
    }
}

/// A fraction of a permit is kept exactly, by making the period longer.
fn rate_of(permits: Decimal, period: Duration) -> Option<Rate> {
    let exact =
        permits.fraction().and_then(|(above, below)| Some((u64::try_from(above).ok()?, below)));
    match exact {
        Some((permits, 1)) => Some(Rate::new(permits, period)),
        _ if period == Duration::from_secs(1) => {
            let per_second: f64 =
                format!("{}e{}", permits.digits, permits.exponent).parse().ok()?;
            (per_second > 0.0 && per_second.is_finite()).then(|| Rate::per_second_f64(per_second))
        }
        _ => Some(Rate::new(exact?.0, from_nanos(period.as_nanos().checked_mul(exact?.1)?)?)),
    }
}

fn from_nanos(nanos: u128) -> Option<Duration> {
    Some(Duration::new(
        (nanos / NANOS_PER_SECOND).try_into().ok()?,
        (nanos % NANOS_PER_SECOND) as u32,
    ))
}
