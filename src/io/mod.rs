//! Byte streams at a limited rate. A permit is a byte.
//!
//! [`Reader`], [`Writer`] and [`Duplex`] wrap the `std::io` traits, futures-io's with the feature
//! `async`, and tokio's with `tokio`. They charge the bytes that really moved, pass errors and end
//! of file through, and split large buffers into pieces of 1 to 10 ms, so that the stream is even.
//! Streams that share a limit get equal bytes.
//!
//! An async stream must be `Unpin`; `Box::pin` makes it so. While idle or full it holds no permits. It
//! pays before it reads, so it can take one turn longer to report the end of the file.
//!
//! If a stream makes short writes, give its bucket at least a millisecond of the rate. With less, the
//! wait for the unwritten part is lost.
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

mod blocking;
#[cfg(feature = "async")]
mod futures;
mod meter;
#[cfg(feature = "tokio")]
mod tokio;

use std::time::Duration;

use self::meter::Meter;
use crate::limit::Limit;

/// Reads no faster than a limit allows.
#[derive(Debug)]
pub struct Reader<S, L: Limit> {
    inner: S,
    reading: Meter<L>,
}

/// Writes no faster than a limit allows.
#[derive(Debug)]
pub struct Writer<S, L: Limit> {
    inner: S,
    writing: Meter<L>,
}

/// A two-way stream, such as a `TcpStream`, with a limit for each direction.
///
/// ```
/// use nextfree::{Bucket, Limiter, ManualClock, Rate, io::Duplex};
/// use std::io::{Cursor, Write};
///
/// let limit = |rate| Limiter::with_clock(Bucket::new(Rate::per_second(rate), 1), ManualClock::new());
/// let mut stream = Duplex::new(Cursor::new(Vec::new()), limit(8_000)?, limit(100)?);
/// stream.write_all(&[0; 201])?;
/// assert_eq!((stream.read_waited().as_secs(), stream.write_waited().as_secs()), (0, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Duplex<S, R: Limit, W: Limit = R> {
    inner: S,
    reading: Meter<R>,
    writing: Meter<W>,
}

impl<S, L: Limit> Reader<S, L> {
    /// Charges `limit`, such as a `&Limiter` or an `Arc<Limiter>`, for each byte of `inner`.
    pub fn new(inner: S, limit: L) -> Self {
        Self { inner, reading: Meter::new(limit) }
    }

    /// How long the limit has held it up in all, including a wait that is going on.
    pub fn waited(&self) -> Duration {
        self.reading.waited()
    }
}

impl<S, L: Limit> Writer<S, L> {
    /// Charges `limit`, such as a `&Limiter` or an `Arc<Limiter>`, for each byte of `inner`.
    pub fn new(inner: S, limit: L) -> Self {
        Self { inner, writing: Meter::new(limit) }
    }

    /// How long the limit has held it up in all, including a wait that is going on.
    pub fn waited(&self) -> Duration {
        self.writing.waited()
    }
}

impl<S, R: Limit, W: Limit> Duplex<S, R, W> {
    /// Charges one limit for each byte that is read, and one for each that is written. They may
    /// be the same.
    pub fn new(inner: S, read_limit: R, write_limit: W) -> Self {
        Self { inner, reading: Meter::new(read_limit), writing: Meter::new(write_limit) }
    }

    /// How long reading has been held up in all, including a wait that is going on.
    pub fn read_waited(&self) -> Duration {
        self.reading.waited()
    }

    /// How long writing has been held up in all, including a wait that is going on.
    pub fn write_waited(&self) -> Duration {
        self.writing.waited()
    }
}

macro_rules! access {
    ($($name:ident<$($limit:ident),*>),*) => {$(
        impl<S, $($limit: Limit),*> $name<S, $($limit),*> {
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
    )*};
}

access!(Reader<L>, Writer<L>, Duplex<R, W>);
