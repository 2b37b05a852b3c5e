//! Rates as text.

use std::time::Duration;

use nextfree::Rate;
use nextfree_support::*;

#[test]
fn rates_are_read_as_people_write_them() {
    let spellings: [(Rate, &[&str]); 21] = [
        (Rate::new(1, secs(7 * 86_400)), &["1 per week", "1/Wk", "1/7 days"]),
        (Rate::per_second(1_250_000), &["10mbit/s", "10 Mbits per second", "10_000 kbit/s"]),
        (Rate::per_second(50_000_000), &["50 mbytes/second", "50 MByte/s"]),
        (Rate::per_minute(200_000), &["200K TPM", "200k rpm", "200 000 tpm", "200.0000k qpm"]),
        (Rate::per_second_f64(0.125), &["0.125/s", "1 bit/s", "1.250e-1/s"]),
        (
            Rate::per_second(100),
            &["100/s", " 100 / S\r\n", "100 Per Second", "100persec", "1e2/s", "100.0/1s"],
        ),
        (
            Rate::per_second(100),
            &["100r/s", "100 requests per second", "100 RPS", "100\u{a0}/\u{a0}s", "0.1k qps"],
        ),
        (
            Rate::per_minute(5),
            &["5 per minute", "5/min", "5/m", "5/60s", "5rpm", "5 permits per MIN"],
        ),
        (Rate::per_second_f64(0.5), &["0.5/sec", ".5/s", "5e-1/s"]),
        (Rate::new(10, millis(250)), &["10/250ms", "10 per 250 MS", "10/0.25s", "10/250_000µs"]),
        (Rate::per_hour(1_000), &["1_000 / Hour", "1 000/h", "1K/hr", "1k tokens/h"]),
        (Rate::per_day(7), &["7/day", "7/24h"]),
        (Rate::new(9, secs(5_400)), &["9/1h30m", "9 per 1 hour 30 minutes", "9/1.5h"]),
        (Rate::new(3, secs(120)), &["1.5/min"]),
        (Rate::per_second(10_000_000), &["10 MB/s", "10mB/S", "10M/s", "10 Mbytes/s", "10 MBps"]),
        (
            Rate::per_second(65_536),
            &["64KiB/s", "64 KIB/S", "64kib/s", "65536 B/s", "65536 bytes/s"],
        ),
        (Rate::per_second(1_500), &["1.5kB/s", "1.5 KB/s"]),
        (Rate::per_second(1 << 40), &["1TiB/s", "1024 GiB/s", "1024GiBps"]),
        (Rate::per_second(u64::MAX), &["18446744073709551615/s"]),
        (Rate::per_second_f64(1e30), &["1e30/s"]),
        (Rate::UNLIMITED, &["unlimited", " Unlimited "]),
    ];
    assert_eq!(format!("{:128}", "1/s").parse(), Ok(Rate::per_second(1)));
    for (rate, texts) in spellings {
        texts.iter().for_each(|text| assert_eq!(text.parse(), Ok(rate), "{text:?}"));
    }
}

#[test]
fn what_is_unclear_is_an_error_that_says_what_to_write() {
    let long = "1".repeat(1_000_000);
    let errors: [(&str, &[&str]); 18] = [
        ("either 1 or 1_000", &["1.000 req/s", "1/1.000s"]),
        ("either 100 or 100_000", &["100.000 requests per day"]),
        ("either 1.2340 or 1_234", &["1.234/s"]),
        ("months vary: write 30days", &["1000/month", "5 per 3 Months"]),
        ("years vary", &["1/year"]),
        ("two or more", &["10/hour;100/day", "10 per hour, 100 per day", "5 rps and 100 RPM"]),
        ("as in 100/s", &["100", "", "/s", "fast", "_/s", "NaN/s", "inf/s", "10 MB", "１０/s"]),
        ("write 1.5", &["1,5/s", "1,000/s", "1/1,5s"]),
        ("capital B", &["10 Mb/s", "10 mb/s", "64 Kib/s", "100 Mbps", "1 MBPS"]),
        ("M for a million", &["10m/s"]),
        ("minute or a month", &["5/M"]),
        ("as in 5s", &["5/", "5/10", "5/1h30"]),
        ("left over", &["5/s/s", "5/s 2", "5/s2s"]),
        ("more than zero", &["0/s", "-1/s", "1/0s", "1/-1s"]),
        ("a single number", &["1 5/s", "1.2.3/s", "1. 5/s"]),
        ("a count of permits", &["5 iB/s", "5x/s", "5é/s"]),
        (
            "neither this large",
            &["1e999/s", "1e-999/s", "1e30/h", "1/0.5ns", "1/1e30s", "1e99999/s"],
        ),
        ("at most 128 bytes", &[&long]),
    ];
    for (advice, texts) in errors {
        for text in texts {
            let error = text.parse::<Rate>().expect_err(text).to_string();
            assert!(
                error.starts_with("invalid rate") && error.contains(advice) && error.len() < 200,
                "{error}"
            );
        }
    }
}

#[test]
fn a_rate_prints_as_text_that_parses_back() {
    let rates = [
        (Rate::per_second(100), "100/s"),
        (Rate::per_hour(1), "1/h"),
        (Rate::per_day(2), "2/day"),
        (Rate::new(10, millis(250)), "10/250ms"),
        (Rate::new(3, secs(90)), "3/90s"),
        (Rate::new(1, nanos(7_000)), "1/7us"),
        (Rate::new(1, Duration::MAX), "1/18446744073709551615999999999ns"),
        (Rate::per_second_f64(0.1), "0.1/s"),
        (Rate::per_second_f64(1.125), "1.1250/s"),
        (Rate::per_second_f64(5e-324), "5e-324/s"),
        (Rate::per_second_f64(f64::MAX), "1.7976931348623157e308/s"),
        (Rate::UNLIMITED, "unlimited"),
    ];
    assert_eq!(Rate::new(1, Duration::ZERO).to_string(), "1/0s");
    for (rate, text) in rates {
        assert_eq!((&*rate.to_string(), text.parse()), (text, Ok(rate)));
    }
}

#[test]
fn binary_prefixes_may_be_spelled_with_whole_units() {
    let spellings = [("8 Kibit/s", 1_024), ("2 MiBytes/s", 2 << 20), ("1.5k/s", 1_500)];
    for (text, per_second) in spellings {
        assert_eq!(text.parse::<Rate>().unwrap(), Rate::per_second(per_second), "{text}");
    }
}

#[test]
fn a_noun_is_skipped_unless_it_could_be_a_unit_or_a_multiplier() {
    for (text, rate) in [
        ("1 message per minute", Rate::per_minute(1)),
        ("100 queries/s", Rate::per_second(100)),
        ("1000 connections every 10 seconds", Rate::new(1_000, secs(10))),
        ("5k API calls a day", Rate::per_day(5_000)),
        ("100 HTTP req/s", Rate::per_second(100)),
        ("2 Mtokens/s", Rate::per_second(2_000_000)),
        ("2 M input tokens/s", Rate::per_second(2_000_000)),
    ] {
        assert_eq!(text.parse(), Ok(rate), "{text}");
    }
    for word in ["million", "thousand requests", "dozen", "megabytes", "kilobits", "gigs", "mn"] {
        let read = format!("5 {word} per second").parse::<Rate>();
        assert_ne!(read, Ok(Rate::per_second(5)), "{word}");
    }
}

#[test]
fn an_error_points_at_what_is_left_over() {
    for (text, rest) in [
        ("10/m/ip", "/ip"),
        ("100 requests per minute per user", "per user"),
        ("60/minute (burst: 300)", "(burst: 300)"),
    ] {
        let error = text.parse::<Rate>().unwrap_err().to_string();
        assert!(error.contains(&format!("{rest:?}, which is left over")), "{error}");
    }
}

#[test]
fn any_space_may_stand_around_a_word() {
    for space in ["\u{85}", "\u{a0}", "\u{202f}", "\u{3000}"] {
        for text in ["5 per minute", "5 calls a minute", "5 every 60 s"] {
            assert_eq!(text.replace(' ', space).parse(), Ok(Rate::per_minute(5)), "{space:?}");
        }
    }
}
