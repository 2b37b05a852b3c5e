//! A backup borrows the bandwidth that the foreground doesn't use, and gives it back.
//!
//! ```sh
//! cargo run --release --example backup
//! ```

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use nextfree::{Bucket, Shares, io::Writer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let disk = Shares::new(Bucket::new("100 MB/s".parse()?, 2 << 20), [9, 1])?;
    let (start, written) = (Instant::now(), [AtomicU64::new(0), AtomicU64::new(0)]);
    let wait_for =
        |second| thread::sleep(Duration::from_secs(second).saturating_sub(start.elapsed()));
    let write = |class: usize, from, until| {
        let mut file = Writer::new(io::sink(), disk.class(class));
        wait_for(from);
        while start.elapsed().as_secs() < until {
            file.write_all(&[0; 65_536]).expect("a sink takes everything");
            written[class].fetch_add(65_536, Relaxed);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| write(0, 2, 4));
        scope.spawn(|| write(1, 0, 6));
        for second in 1..=6 {
            wait_for(second);
            let [foreground, backup] =
                written.each_ref().map(|it| it.swap(0, Relaxed) as f64 / 1e6);
            println!("{second} s: foreground {foreground:3.0} MB, backup {backup:3.0} MB");
        }
    });
    Ok(())
}
