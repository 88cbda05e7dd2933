//! A connection's bytes, as HTTP/2 reads and writes them.
//!
//! h2 reads 8 KiB at a time until the socket is empty, and only then hands out any call. Here it gets one large read
//! for each [`ReadPermit::grant`]. That takes fewer system calls, and lets the store write the messages of one read
//! while the next is decoded.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_lite::{AsyncRead as _, AsyncWrite as _};
use ogive_driver::grpc::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 64 << 10;

pub(super) struct Socket {
    stream: Box<dyn Stream>,
    permit: ReadPermit,
    /// What is left of the last read. A quiet connection has no buffer.
    unread: Bytes,
    next_read_bytes: usize,
}

/// Lets a [`Socket`] read. It is atomic only so that the connection's task can move between threads.
#[derive(Clone, Default)]
pub(super) struct ReadPermit(Arc<AtomicBool>);

impl Socket {
    pub(super) fn new(stream: Box<dyn Stream>, permit: ReadPermit) -> Self {
        Self { stream, permit, unread: Bytes::new(), next_read_bytes: MIN_READ_BYTES }
    }

    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unread = Bytes::new();
        if !self.permit.0.swap(false, Relaxed) {
            return Poll::Pending;
        }
        let mut buffer = vec![0; self.next_read_bytes];
        let count = ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer))?;
        self.next_read_bytes = (2 * count).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        self.unread = Bytes::from(buffer.into_boxed_slice());
        self.unread.truncate(count);
        // The stream may have more, and will not wake the task for that.
        context.waker().wake_by_ref();
        Poll::Ready(Ok(()))
    }
}

impl ReadPermit {
    /// Allows one read. The task must call this whenever it is woken, and then poll HTTP/2.
    pub(super) fn grant(&self) {
        self.0.store(true, Relaxed);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            ready!(self.poll_fill(context))?;
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    /// Otherwise the head of a large frame would take a system call of its own.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(context)
    }
}
