//! Any text is an error that names the rate, or a rate that prints as text that parses back.

#![no_main]

use nextfree::{Bursty, Limiter, ManualClock, Rate};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Rate>() {
        Ok(rate) => {
            assert_eq!(rate.to_string().parse(), Ok(rate));
            assert_eq!(format!(" {} ", text.replace('/', " / ")).parse().unwrap_or(rate), rate);
            Limiter::with_clock(Bursty::new(rate), ManualClock::new()).unwrap();
        }
        Err(error) => assert_eq!(error.setting(), "rate"),
    }
});
