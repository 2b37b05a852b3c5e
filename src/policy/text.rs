//! Rates and durations as people write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::rate::Rate;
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
/// Read, but printed as days.
const WEEK: (u128, &[&str]) = (7 * TIME_UNITS[0].0, &["w", "wk", "wks", "week", "weeks"]);
/// The last letters of `rps`, `TPM` and the like, and their periods.
const ACRONYM_PERIODS: [(&str, &str); 4] = [("ps", "s"), ("pm", "min"), ("ph", "h"), ("pd", "day")];
/// Words for a permit, which say nothing more.
const NOUNS: [&str; 8] = ["", "r", "req", "request", "call", "permit", "token", "byte"];

/// Besides a slash, what comes between the permits and the period.
const SEPARATORS: [&str; 6] = [" per ", " every ", " each ", " a ", " an ", " in "];
/// Parts of the words that are, or could be, a unit or a multiplier.
const NOT_NOUNS: [&str; 36] = [
    "bit", "byt", "octet", "baud", "nibble", "kilo", "mega", "megs", "giga", "gigs", "tera",
    "peta", "kibi", "mebi", "gibi", "tebi", "milli", "micro", "nano", "hundred", "thousand",
    "llion", "ilion", "dozen", "gross", "grand", "lakh", "crore", "pair", "half", "percent",
    "second", "minute", "hour", "days", "week",
];
/// Those that are shorter than four letters could be abbreviations of anything, but for these.
const SHORT_NOUNS: [&str; 13] =
    ["api", "hit", "job", "key", "log", "msg", "op", "ops", "req", "row", "run", "sms", "try"];

/// What to write instead.
type Advice = Cow<'static, str>;

const RATE_FORM: Advice =
    Cow::Borrowed("a number and a period, as in 100/s, 5 per minute or 10/250ms, or unlimited");
const DURATION_FORM: Advice =
    Cow::Borrowed("a time in ns, us, ms, s, min, h, days or weeks, as in 5s or 250ms");
const IN_RANGE: Advice =
    Cow::Borrowed("a number that is neither this large nor this finely divided");

/// Prints as `100/s`, `0.5/s`, `10/250ms` or `unlimited`, which parses back to the same rate.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match (self.permits(), in_largest_unit(self.period())) {
            _ if *self == Self::UNLIMITED => "unlimited".to_owned(),
            (None, _) => format!("{}/s", unambiguous(&format!("{:?}", self.as_per_second()))),
            (Some(permits), (1, unit)) => format!("{permits}/{unit}"),
            (Some(permits), (count, unit)) => format!("{permits}/{count}{unit}"),
        })
    }
}

/// Whether the point in a number such as `1.500` could be there to set off the thousands.
fn could_be_thousands(number: &str) -> bool {
    let is_digits = |text: &str| text.bytes().all(|it| it.is_ascii_digit());
    number.split_once('.').is_some_and(|(whole, rest)| {
        let is_first_group = (1..=3).contains(&whole.len()) && !whole.starts_with('0');
        is_first_group && rest.len() == 3 && is_digits(whole) && is_digits(rest)
    })
}

/// A decimal `number`, with a zero added if it could be taken for thousands.
fn unambiguous(number: &str) -> String {
    format!("{number}{}", if could_be_thousands(number) { "0" } else { "" })
}

pub(crate) fn in_largest_unit(duration: Duration) -> (u128, &'static str) {
    let nanos = duration.as_nanos();
    let unit = TIME_UNITS.iter().find(|(size, _)| nanos > 0 && nanos.is_multiple_of(*size));
    unit.map_or((0, "s"), |(size, names)| (nanos / size, names[0]))
}

/// Reads `100/s`, `5 per minute`, `0.5/sec`, `10/250ms`, `1_000 / Hour`, `10 MB/s`, `64KiB/s` or
/// `unlimited`, in any spacing and, where the meaning is clear, any case.
///
/// What is ambiguous, such as `1,5/s`, `1.000/s`, `10 Mb/s` or a bare `100`, is an error that says what to
/// write. So is text of more than 128 bytes.
impl FromStr for Rate {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        parse("rate", text, Scanner::rate)
    }
}

#[cfg(any(feature = "serde", feature = "tower"))]
pub(crate) fn parse_duration(text: &str) -> Result<Duration, ConfigError> {
    parse("duration", text, |scanner| scanner.duration_or_zero())
}

/// A duration, or a time of day such as `08:00`.
#[cfg(feature = "serde")]
pub(crate) fn parse_offset(text: &str) -> Result<Duration, ConfigError> {
    fn unsigned(text: &str) -> Result<Duration, Advice> {
        let clock =
            text.split_once(':').filter(|(_, minutes)| minutes.len() == 2 && *minutes < "60");
        Scanner(&clock.map_or(text.to_owned(), |(hours, minutes)| format!("{hours}h{minutes}min")))
            .duration_or_zero()
    }
    parse("offset", text, |scanner| {
        let Some(rest) = scanner.0.strip_prefix(['+', '-', '−']) else {
            return unsigned(scanner.0);
        };
        // A sign may be a time zone's, which moves midnight the other way.
        let (span, day) = (unsigned(rest.trim_start())?, Duration::from_secs(86_400));
        let [(later, unit), (earlier, other_unit)] =
            [span, day.saturating_sub(span)].map(in_largest_unit);
        Err(format!(
            "without a sign: \"{later}{unit}\" begins a day at midnight in UTC-{rest}, and \"{earlier}{other_unit}\" in UTC+{rest}"
        )
        .into())
    })
}

/// A whole number, such as `5`, `1_000` or `64KiB`.
#[cfg(feature = "serde")]
pub(crate) fn parse_count(text: &str) -> Result<u64, ConfigError> {
    const WHOLE: Advice = Cow::Borrowed("a whole number, as in 5 or 1_000");
    parse("count", text, |scanner| {
        let count = scanner.number()?.ok_or(WHOLE)?.times(unit_size(scanner.0)?);
        let Some((count, 1)) = count.and_then(Decimal::fraction) else { return Err(WHOLE) };
        count.try_into().map_err(|_| IN_RANGE)
    })
}

/// A number that may have decimals.
#[cfg(feature = "serde")]
pub(crate) fn parse_factor(text: &str) -> Result<f64, ConfigError> {
    parse("number", text, |scanner| {
        let number = scanner.number()?.filter(|_| scanner.0.is_empty());
        number.and_then(Decimal::to_f64).ok_or("a number, as in 3 or 2.5".into())
    })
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

    fn whole(digits: u128) -> Self {
        Self { digits, exponent: 0 }
    }

    fn times(self, factor: Self) -> Option<Self> {
        let digits = self.digits.checked_mul(factor.digits)?;
        Some(Self { digits, exponent: self.exponent + factor.exponent })
    }

    fn to_f64(self) -> Option<f64> {
        format!("{}e{}", self.digits, self.exponent).parse().ok()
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
        let lowercase = self.0.to_ascii_lowercase().replace(" and ", ";");
        let is_rate = |part: &&str| Scanner(part.trim()).one_rate().is_ok() || part.contains('/');
        if lowercase.split([';', ',', '&', '+']).filter(is_rate).count() > 1 {
            return Err("one limit, and these are two or more: make a limiter for each, and join them with All".into());
        }
        self.one_rate()
    }

    fn one_rate(&mut self) -> Result<Rate, Advice> {
        let number = self.number()?.ok_or(RATE_FORM)?;
        let text = self.0.replace(char::is_whitespace, " ");
        let lowercase = text.to_ascii_lowercase();
        let all_but = |last: usize| &text[..text.len() - last];
        let acronym_period = ACRONYM_PERIODS.iter().find_map(|&(letters, period)| {
            lowercase.strip_suffix(letters)?.ends_with(['r', 'q', 't']).then_some(period)
        });
        let find = |word: &'static str| Some((format!(" {lowercase}").find(word)?, word.len() - 1));
        let slash = lowercase.find('/').map(|at| (at, 1));
        let separator = SEPARATORS.into_iter().filter_map(find).chain(slash).min();
        let (unit, period) = match separator.or(lowercase.rfind("per").map(|at| (at, 3))) {
            _ if acronym_period.is_some() && separator.is_none() => {
                (all_but(3), acronym_period.unwrap_or_default())
            }
            _ if self.0.ends_with("Bps") && separator.is_none() => (all_but(2), "s"),
            Some((at, length)) => (&text[..at], &text[at + length..]),
            None => return Err(if lowercase.ends_with("bps") { IN_BYTES } else { RATE_FORM }),
        };
        let permits = number.times(unit_size(without_nouns(unit))?).ok_or(IN_RANGE)?;
        let period = Scanner(period.trim_start()).duration(Some(Decimal::ONE))?;
        if permits.digits == 0 || period.is_zero() {
            return Err("more than zero permits in a period of more than zero".into());
        }
        rate_of(permits, period).ok_or(IN_RANGE)
    }

    #[cfg(any(feature = "serde", feature = "tower"))]
    fn duration_or_zero(&mut self) -> Result<Duration, Advice> {
        if self.0 == "0" { Ok(Duration::ZERO) } else { self.duration(None) }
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
                    "in min for minutes, or in days: M could be either a minute or a month".into(),
                );
            }
            let name = name.to_lowercase();
            match name.strip_suffix('s').unwrap_or(&name) {
                "mo" | "mon" | "month" => {
                    return Err("a fixed period, and months vary: write 30days".into());
                }
                "y" | "yr" | "year" => {
                    return Err("a fixed period, and years vary: write 365days".into());
                }
                _ => {}
            }
            let unit = TIME_UNITS.iter().chain([&WEEK]).find(|(_, names)| names.contains(&&*name));
            let size = Decimal::whole(unit.ok_or(DURATION_FORM)?.0);
            let nanos = count.times(size).and_then(Decimal::fraction);
            let Some((nanos, 1)) = nanos else { return Err(IN_RANGE) };
            total = from_nanos(nanos).and_then(|part| total.checked_add(part)).ok_or(IN_RANGE)?;
            match self.0 {
                "" => return Ok(total),
                rest if written.is_some() && rest.starts_with(|it: char| it.is_ascii_digit()) => {}
                rest => return Err(format!("written without {rest:?}, which is left over").into()),
            }
        }
    }

    fn number(&mut self) -> Result<Option<Decimal>, Advice> {
        if self.0.starts_with('-') {
            return Err("more than zero".into());
        }
        let written =
            self.take_while(|it| it.is_ascii_digit() || it.is_whitespace() || "_.,".contains(it));
        if written.contains(',') {
            return Err(
                "without a comma, which is ambiguous: write 1.5 for a fraction, or 1_500".into()
            );
        }
        let (whole, decimals) =
            written.trim_end().split_once('.').unwrap_or((written.trim_end(), ""));
        let mut groups = whole.split_whitespace().skip(1);
        if groups.any(|group| group.len() != 3)
            || decimals.contains(|it: char| it == '.' || it.is_whitespace())
        {
            return Err("a single number, as in 1500, 1_500 or 1.5".into());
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
        } else if could_be_thousands(written.trim_end()) {
            let fraction =
                unambiguous(written.trim_end().trim_end_matches('0').trim_end_matches('.'));
            let advice =
                format!("either {fraction} or {whole}_{decimals}: the point could mean both");
            return Err(advice.into());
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
    Cow::Borrowed("a count of permits, or of bytes in B, kB, MB, GB, TB, KiB, MiB, GiB or TiB");
const IN_BYTES: Advice = Cow::Borrowed(
    "in bytes with a capital B, as in 10 MB/s, or in bits, as in 10 Mbit/s: a small b can mean either",
);

/// `unit` without the words at its end that only say what is counted, as in `login attempts`.
fn without_nouns(mut unit: &str) -> &str {
    loop {
        let (rest, word) =
            unit.trim_end().rsplit_once(char::is_whitespace).unwrap_or(("", unit.trim()));
        let lowercase = word.to_lowercase();
        let is_word = word.chars().all(|it| it.is_ascii_alphabetic());
        let is_plain = word.len() >= 4
            && !NOT_NOUNS.iter().any(|it| lowercase.contains(it))
            && !lowercase.ends_with("ib")
            && !lowercase.ends_with("bps");
        // `kreqs` has its multiplier in front of a noun that is known, and `mreqs` is ambiguous.
        let is_prefixed =
            lowercase.get(1..).is_some_and(|it| it.len() > 2 && unit_size(it).is_ok());
        if !is_word || is_prefixed || !is_plain && !SHORT_NOUNS.contains(&&*lowercase) {
            return unit;
        }
        unit = rest;
    }
}

/// How many permits `unit` stands for: `k`, `MB`, `KiB`, `Mbit`, `requests`, or nothing.
fn unit_size(unit: &str) -> Result<Decimal, Advice> {
    let unit: String = unit.split_whitespace().collect();
    let lowercase = unit.to_ascii_lowercase();
    let is_noun = |word: &str| {
        NOUNS.contains(&word.strip_suffix('s').filter(|it| !it.is_empty()).unwrap_or(word))
    };
    if is_noun(&lowercase) {
        return Ok(Decimal::ONE);
    }
    let prefixed = |(prefix, power)| Some((power, lowercase.strip_prefix(prefix)?));
    let (power, rest) = "kmgt".chars().zip(1..).find_map(prefixed).unwrap_or((0, &lowercase));
    let [decimal, binary] = [1_000u128, 1_024].map(|base| Decimal::whole(base.pow(power)));
    let in_bytes =
        |bits: Decimal| bits.times(Decimal { digits: 125, exponent: -3 }).ok_or(IN_RANGE);
    match rest {
        _ if rest.starts_with("ib") && power == 0 => Err(UNIT_FORM),
        "bit" | "bits" => in_bytes(decimal),
        "ibit" | "ibits" => in_bytes(binary),
        "byte" | "bytes" => Ok(decimal),
        "ibyte" | "ibytes" => Ok(binary),
        "b" if unit.ends_with('B') => Ok(decimal),
        // Nobody counts bits in `kib`, but `Kib` is spelled that way on purpose.
        "ib" if unit.ends_with('B') || unit == lowercase => Ok(binary),
        "b" | "ib" => Err(IN_BYTES),
        _ if unit.starts_with('m') && is_noun(rest) => {
            Err("written with M for a million: m is a thousandth".into())
        }
        _ if is_noun(rest) => Ok(decimal),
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
            let per_second = permits.to_f64()?;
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
