//! Sends the frames that are ready together in one write.
//!
//! HTTP/2 flushes after each frame of data, so a response's headers, message and trailers would
//! each cost a TLS record, a system call and a wake-up of the peer.

use std::io::{IoSlice, Result};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};
use tokio::task::yield_now;

/// The largest TLS record.
const BUFFER_BYTES: usize = 16 << 10;
/// How often in a row a flush is put off, so that a steady trickle cannot hold back a frame.
const MAX_DELAYS: u8 = 16;

/// A stream whose flush first lets the tasks that are ready run, until they add nothing more. It
/// uses no timer, so an idle process sends at once.
pub(crate) struct Coalescing<S> {
    stream: BufWriter<S>,
    /// What the buffer held when the flush was last put off.
    delayed_bytes: usize,
    delays: u8,
}

impl<S: AsyncWrite> Coalescing<S> {
    pub fn new(stream: S) -> Self {
        Self { stream: BufWriter::with_capacity(BUFFER_BYTES, stream), delayed_bytes: 0, delays: 0 }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Coalescing<S> {
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let bytes = self.stream.buffer().len();
        if bytes > self.delayed_bytes
            && self.delays < MAX_DELAYS
            && pin!(yield_now()).poll(cx).is_pending()
        {
            self.delayed_bytes = bytes;
            self.delays += 1;
            return Poll::Pending;
        }
        let flushed = ready!(Pin::new(&mut self.stream).poll_flush(cx));
        self.delayed_bytes = 0;
        self.delays = 0;
        Poll::Ready(flushed)
    }

    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Coalescing<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn what_is_written_while_a_flush_waits_goes_with_it() {
        let mut stream = Coalescing::new(Vec::new());
        for frame in ["headers ", "message ", "trailers"] {
            stream.write_all(frame.as_bytes()).await.unwrap();
            assert!(stream.flush().now_or_never().is_none());
            assert!(stream.stream.get_ref().is_empty());
        }
        stream.flush().await.unwrap();
        assert_eq!(stream.stream.get_ref(), b"headers message trailers");
    }

    #[tokio::test]
    async fn a_steady_trickle_is_still_sent() {
        let mut stream = Coalescing::new(Vec::new());
        for _ in 0..100 {
            stream.write_all(b".").await.unwrap();
            drop(stream.flush().now_or_never());
            assert!(stream.stream.buffer().len() <= MAX_DELAYS.into());
        }
    }
}
