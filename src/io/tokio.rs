//! The wrappers over tokio's traits.

use std::io::Result;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Duplex, Reader, Writer};
use crate::limit::Limit;

macro_rules! read {
    ($($name:ident<$($limit:ident),*>),*) => {$(
        impl<S: AsyncRead + Unpin, $($limit: Limit + Unpin),*> AsyncRead for $name<S, $($limit),*> {
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buffer: &mut ReadBuf<'_>,
            ) -> Poll<Result<()>> {
                let Self { inner, reading, .. } = self.get_mut();
                let moved = reading.poll_transfer(cx, buffer.remaining(), |cx, piece| {
                    let mut part = ReadBuf::new(buffer.initialize_unfilled_to(piece));
                    Pin::new(inner).poll_read(cx, &mut part).map_ok(|()| part.filled().len())
                });
                moved.map_ok(|moved| buffer.advance(moved))
            }
        }
    )*};
}

macro_rules! write {
    ($($name:ident<$($limit:ident),*>),*) => {$(
        impl<S: AsyncWrite + Unpin, $($limit: Limit + Unpin),*> AsyncWrite for $name<S, $($limit),*> {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buffer: &[u8],
            ) -> Poll<Result<usize>> {
                let Self { inner, writing, .. } = self.get_mut();
                writing.poll_transfer(cx, buffer.len(), |cx, piece| {
                    Pin::new(inner).poll_write(cx, &buffer[..piece])
                })
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
                Pin::new(&mut self.get_mut().inner).poll_flush(cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
                Pin::new(&mut self.get_mut().inner).poll_shutdown(cx)
            }
        }
    )*};
}

read!(Reader<L>, Duplex<R, W>);
write!(Writer<L>, Duplex<R, W>);
