//! The wrappers over `std::io`.

use std::io::{Read, Result, Write};

use super::{Duplex, Reader, Writer};
use crate::limit::Limit;

macro_rules! read {
    ($($name:ident<$($limit:ident),*>),*) => {$(
        impl<S: Read, $($limit: Limit),*> Read for $name<S, $($limit),*> {
            fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
                // Paid for afterwards, so that a read that blocks holds no permits.
                let piece = self.reading.next_piece(buffer.len());
                let moved = self.inner.read(&mut buffer[..piece])?;
                self.reading.pay(moved);
                self.reading.finish_piece(moved);
                Ok(moved)
            }
        }
    )*};
}

macro_rules! write {
    ($($name:ident<$($limit:ident),*>),*) => {$(
        impl<S: Write, $($limit: Limit),*> Write for $name<S, $($limit),*> {
            fn write(&mut self, buffer: &[u8]) -> Result<usize> {
                let piece = self.writing.next_prepaid_piece(buffer.len());
                let piece = self.writing.pay(piece);
                let result = self.inner.write(&buffer[..piece]);
                self.writing.finish_piece(*result.as_ref().unwrap_or(&0));
                result
            }

            fn flush(&mut self) -> Result<()> {
                self.inner.flush()
            }
        }
    )*};
}

read!(Reader<L>, Duplex<R, W>);
write!(Writer<L>, Duplex<R, W>);
