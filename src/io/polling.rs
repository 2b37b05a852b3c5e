//! The wrappers over tokio's traits.
//!
//! Both pay first, and take the permits back unless bytes moved, so an idle stream holds none.

use std::io::Result;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Reader, Writer};
use crate::Member;

impl<S: AsyncRead + Unpin, L: Member + Unpin> AsyncRead for Reader<S, L> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        let Self { inner, meter } = self.get_mut();
        let piece = ready!(meter.poll_prepay(cx, buffer.remaining()));
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(piece));
        let result = Pin::new(inner).poll_read(cx, &mut part);
        let moved = part.filled().len();
        meter.settle_poll(piece, moved);
        buffer.advance(moved);
        result
    }
}

impl<S: AsyncWrite + Unpin, L: Member + Unpin> AsyncWrite for Writer<S, L> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<Result<usize>> {
        let Self { inner, meter } = self.get_mut();
        let piece = ready!(meter.poll_prepay(cx, buffer.len()));
        let result = Pin::new(inner).poll_write(cx, &buffer[..piece]);
        meter.settle_poll(piece, if let Poll::Ready(Ok(moved)) = result { moved } else { 0 });
        result
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_shutdown(cx)
    }
}
