//! Copies a file at a given rate, with a progress bar.
//!
//! `cargo run --release --example throttled_copy -- FROM TO 2MB/s`

use std::error::Error;
use std::fs::File;
use std::io::{Read, Write};
use std::process::ExitCode;
use std::time::Instant;

use nextfree::io::Reader;
use nextfree::{Bursty, Limiter};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [from, to, rate] = &arguments[..] else {
        eprintln!("usage: throttled_copy FROM TO RATE    (a rate is like 2MB/s or 65536/s)");
        return ExitCode::FAILURE;
    };
    copy(from, to, rate).map_or_else(
        |error| {
            eprintln!("throttled_copy: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn copy(from: &str, to: &str, rate: &str) -> Result<(), Box<dyn Error>> {
    let limiter = Limiter::new(Bursty::new(rate.parse()?))?;
    let source = File::open(from).map_err(|error| format!("{from}: {error}"))?;
    if same_file::is_same_file(from, to).unwrap_or(false) {
        return Err(format!("{from} and {to} are the same file").into());
    }
    if source.metadata()?.is_dir() {
        return Err(format!("{from} is a directory").into());
    }
    let total = source.metadata()?.len();
    let mut target = File::create(to).map_err(|error| format!("{to}: {error}"))?;

    let mut source = Reader::new(source, &limiter);
    let (mut buffer, mut copied, start) = (vec![0; 1 << 20], 0, Instant::now());
    while let length @ 1.. = source.read(&mut buffer)? {
        target.write_all(&buffer[..length])?;
        copied += length as u64;
        draw_progress(copied, total);
    }
    eprintln!("\ncopied {copied} bytes in {:.2?}", start.elapsed());
    Ok(())
}

fn draw_progress(copied: u64, total: u64) {
    let percent = (100 * copied / total.max(copied)) as usize;
    eprint!("\r[{:<50}] {percent:>3}%", "#".repeat(percent / 2));
}
