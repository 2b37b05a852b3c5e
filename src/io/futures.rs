//! The wrappers over futures-io's traits, which smol and async-std use.

use std::io::Result;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};

use super::{Duplex, Reader, Writer};
use crate::limit::Limit;

macro_rules! read {
    ($($name:ident<$($limit:ident),*>),*) => {$(
        impl<S: AsyncRead + Unpin, $($limit: Limit + Unpin),*> AsyncRead for $name<S, $($limit),*> {
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buffer: &mut [u8],
            ) -> Poll<Result<usize>> {
                let Self { inner, reading, .. } = self.get_mut();
                reading.poll_transfer(cx, buffer.len(), |cx, piece| {
                    Pin::new(inner).poll_read(cx, &mut buffer[..piece])
                })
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

            fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
                Pin::new(&mut self.get_mut().inner).poll_close(cx)
            }
        }
    )*};
}

read!(Reader<L>, Duplex<R, W>);
write!(Writer<L>, Duplex<R, W>);
