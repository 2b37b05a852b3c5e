//! Policies in TOML and JSON.

use nextfree::{Bucket, Bursty, Policy, Rate, WarmingUp};
use nextfree_support::*;

const RATE: Rate = Rate::per_second(10);

#[test]
fn policies_are_read_with_their_defaults() {
    let read = |text: &str| toml::from_str::<Policy>(&format!("rate = '10/s'\n{text}")).unwrap();
    assert_eq!(read("kind = 'Bucket'\ncapacity = 5\nstepped = false"), bucket(10, 5).into());
    assert_eq!(read("kind = 'bursty'"), Bursty::new(RATE).into());
    for kind in ["warming_up", "warming-up", "WarmingUp", " warming up"] {
        assert_eq!(
            read(&format!("kind = '{kind}'\nperiod = '1 Min 5S'")),
            WarmingUp::new(RATE, secs(65)).into()
        );
    }
    assert_eq!(toml::from_str("rate = '10/s'\ncapacity = 5"), Ok(bucket(10, 5)));
}

#[test]
fn policies_are_written_so_that_they_read_back() {
    let tuned: [Policy; 4] = [
        bucket(10, 5).starting_with(0).stepped().into(),
        Bursty::new(Rate::UNLIMITED).max_burst(secs(0)).starting_full().into(),
        Bursty::new(Rate::per_second_f64(0.3)).max_burst(nanos(1_500)).into(),
        WarmingUp::new(RATE, millis(2_500)).cold_factor(1.5).into(),
    ];
    for policy in every_policy().into_iter().chain(tuned) {
        assert_eq!(toml::from_str(&toml::to_string(&policy).unwrap()), Ok(policy));
        assert_eq!(
            serde_json::from_str::<Policy>(&serde_json::to_string(&policy).unwrap()).unwrap(),
            policy
        );
    }
    let written = serde_json::to_string(&Bursty::new(RATE).max_burst(secs(5))).unwrap();
    assert_eq!(written, r#"{"kind":"bursty","rate":"10/s","max_burst":"5s"}"#);
}

#[test]
fn errors_name_the_cause() {
    let errors = [
        ("rate = '1/s'", "missing field `kind`"),
        ("kind = 'leaky'\nrate = '1/s'", "unknown variant `leaky`"),
        ("kind = 'bucket'\nrate = '1/s'", "missing field `capacity`"),
        ("kind = 'warming_up'\nrate = '1/s'", "missing field `period`"),
        ("kind = 'bucket'\nrate = '1/s'\ncapacity = 0", "invalid capacity 0"),
        ("kind = 'bursty'\nrate = '1/s'\nburst = 5", "unknown field `burst`"),
        (
            "kind = 'bursty'\nrate = '1/s'\ncapacity = 5",
            "`capacity` is not a setting of the kind `bursty`",
        ),
        ("kind = 'bursty'\nrate = 100", "expected a rate such as \"100/s\""),
        ("kind = 'bursty'\nrate = '10 Mb/s'", "capital B"),
        ("kind = 'bursty'\nrate = '1/s'\nmax_burst = 5", "expected a duration such as \"5s\""),
        ("kind = 'bursty'\nrate = '1/s'\nmax_burst = '5'", "invalid duration \"5\""),
        ("kind = 'bursty'\nrate = '1/s'\nmax_burst = 's'", "invalid duration \"s\""),
    ];
    for (text, cause) in errors {
        let error = toml::from_str::<Policy>(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let error = toml::from_str::<Bucket>("kind = 'bursty'\nrate = '1/s'").unwrap_err();
    assert!(error.to_string().contains("the kind must be `bucket`"));
}

#[test]
fn numbers_and_flags_are_read_from_strings() {
    let read = |text: &str| toml::from_str::<Policy>(&format!("rate = '10/s'\n{text}"));
    let expected = bucket(10, 1_000).starting_with(5).stepped();
    let text = "kind = 'bucket'\ncapacity = ' 1_000 '\nstarting_with = '5'\nstepped = 'True'";
    assert_eq!(read(text), Ok(expected.into()));
    for factor in ["'2.5'", "2.5", "2.500"] {
        let policy = read(&format!("kind = 'warming_up'\nperiod = '1s'\ncold_factor = {factor}"));
        assert_eq!(policy, Ok(WarmingUp::new(RATE, secs(1)).cold_factor(2.5).into()));
    }
    for (capacity, cause) in
        [("'1.000'", "1_000"), ("1.5", "whole"), ("-1", "more than zero"), ("''", "whole")]
    {
        let error = read(&format!("kind = 'bucket'\ncapacity = {capacity}")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_offset_is_read_or_the_error_offers_its_spellings() {
    let read = |it| {
        toml::from_str::<Policy>(&format!("kind = 'fixed_window'\nrate = '5/day'\noffset = '{it}'"))
    };
    for (text, minutes) in [("0", 0), ("08:00", 480), ("5:30", 330), ("15h", 900)] {
        let window = nextfree::Window::fixed(Rate::per_day(5)).offset(secs(minutes * 60));
        assert_eq!(read(text), Ok(window.into()));
    }
    for text in ["-9h", "+9h", "+09:00"] {
        let error = read(text).unwrap_err().to_string();
        assert!(error.contains(r#""9h" begins"#) && error.contains(r#""15h" in UTC+"#), "{error}");
    }
}

#[test]
fn a_count_with_a_point_is_not_taken_for_a_small_one() {
    let error = toml::from_str::<Bucket>("rate = '1/s'\ncapacity = 2.000").unwrap_err();
    assert!(error.to_string().contains("as in 2000"), "{error}");
}

#[test]
fn a_kind_may_end_in_any_space() {
    for space in ['\t', '\u{a0}'] {
        let text = format!("kind = 'bucket{space}'\nrate = '10/s'\ncapacity = 5");
        assert_eq!(toml::from_str::<Policy>(&text), Ok(bucket(10, 5).into()));
    }
}
