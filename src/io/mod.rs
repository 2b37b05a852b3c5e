//! Byte streams at a limited rate. A permit is a byte.
//!
//! [`Reader`] and [`Writer`] wrap the `std::io` traits, and tokio's with the `tokio` feature. They
//! charge the bytes that really moved, pass errors and end of file through, and split large buffers
//! into pieces of 1 to 10 ms, so that the stream is even. Any number of them can share a limit.
//!
//! ```
//! use nextfree::{Bucket, Limiter, ManualClock, Rate, io::Writer};
//! use std::io::Write;
//!
//! let clock = ManualClock::new();
//! let bandwidth = Limiter::with_clock(Bucket::new(Rate::per_second(64_000), 64_000), &clock)?;
//! let mut writer = Writer::new(Vec::new(), &bandwidth);
//! writer.write_all(&[0; 640_000])?;
//! assert_eq!((writer.into_inner().len(), clock.now().as_secs()), (640_000, 9));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod meter;
#[cfg(feature = "tokio")]
mod polling;

use std::io::{Read, Result, Write};

use self::meter::Meter;
use crate::Member;

macro_rules! stream {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<S, L: Member> {
            inner: S,
            meter: Meter<L>,
        }

        impl<S, L: Member> $name<S, L> {
            /// Charges `limit`, such as a `&Limiter` or an `Arc<Limiter>`, for each byte of `inner`.
            pub fn new(inner: S, limit: L) -> Self {
                Self { inner, meter: Meter::new(limit) }
            }

            /// The stream inside.
            pub fn get_ref(&self) -> &S {
                &self.inner
            }

            /// The stream inside. Bytes that move through this are not charged.
            pub fn get_mut(&mut self) -> &mut S {
                &mut self.inner
            }

            /// Gives the stream back. Nothing is buffered, so no byte is lost.
            pub fn into_inner(self) -> S {
                self.inner
            }
        }
    };
}

stream! {
    /// Reads no faster than a limit allows. An async stream must be `Unpin`; `Box::pin` makes it so.
    Reader
}

stream! {
    /// Writes no faster than a limit allows. An async stream must be `Unpin`; `Box::pin` makes it so.
    Writer
}

impl<S: Read, L: Member> Read for Reader<S, L> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        // Paid for afterwards, so that a read that blocks holds no permits.
        let piece = self.meter.piece(buffer.len());
        let moved = self.inner.read(&mut buffer[..piece])?;
        self.meter.prepay(moved);
        self.meter.settle(moved);
        Ok(moved)
    }
}

impl<S: Write, L: Member> Write for Writer<S, L> {
    fn write(&mut self, buffer: &[u8]) -> Result<usize> {
        let piece = self.meter.piece(buffer.len());
        self.meter.prepay(piece);
        let result = self.inner.write(&buffer[..piece]);
        self.meter.settle(*result.as_ref().unwrap_or(&0));
        result
    }

    fn flush(&mut self) -> Result<()> {
        self.inner.flush()
    }
}
