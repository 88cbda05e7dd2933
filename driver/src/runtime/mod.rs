//! The little that Ogive needs from an async runtime.

mod clock;
mod local;

use std::io::{self, IoSlice};
use std::net::{TcpListener, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
pub use clock::Clock;
use clock::SystemClock;
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::AsyncWriteExt;
pub use local::{LocalListener, LocalRuntime, LocalStream};

const MAX_CHUNKS_PER_WRITE: usize = 64;

/// An async runtime: tasks, a timer and TCP.
///
/// Implement this for a runtime whose tasks and sockets are `Send`. For a thread-per-core runtime, implement
/// [`LocalRuntime`], which provides this trait.
///
/// Sockets change hands as those of `std`, so that their options are set in one place for all runtimes.
pub trait Runtime: Send + Sync + 'static {
    /// A connection that the runtime watches.
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;
    /// A listener that the runtime watches.
    type Listener: Send + Sync + 'static;

    /// Runs `task` in the background, to its end.
    fn spawn(task: impl Future<Output = ()> + Send + 'static);

    /// Waits for `duration`.
    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send;

    /// Resolves `host:port` and connects to the first of its addresses that accepts.
    fn connect(address: &str) -> impl Future<Output = io::Result<TcpStream>> + Send;

    /// Waits for the next connection.
    fn accept(listener: &Self::Listener) -> impl Future<Output = io::Result<TcpStream>> + Send;

    /// Starts watching a connection that is in non-blocking mode.
    fn watch_stream(stream: TcpStream) -> io::Result<Self::Stream>;

    /// Starts watching a listener that is in non-blocking mode.
    fn watch_listener(listener: TcpListener) -> io::Result<Self::Listener>;

    /// Shuts down the writing half of a connection, and leaves it open for reading. The default is right for a stream
    /// whose [`poll_close`](AsyncWrite::poll_close) does that.
    fn shutdown_write(stream: &mut Self::Stream) -> impl Future<Output = io::Result<()>> + Send {
        stream.close()
    }

    /// Closes a listener, and waits until its port is free. The default only drops it.
    fn close_listener(listener: Self::Listener) -> impl Future<Output = ()> + Send {
        async move { drop(listener) }
    }

    /// Returns the clock for a handle that is starting. The default is the operating system's.
    fn clock() -> impl Clock {
        SystemClock
    }

    /// Like [`poll_read`](AsyncRead::poll_read), but lets a runtime that must own its buffers read without a copy.
    ///
    /// It may take `buffer` while it is pending. When it is ready, `buffer` must start with the bytes that were read.
    fn poll_read_owned(
        stream: &mut Self::Stream,
        context: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        Pin::new(stream).poll_read(context, buffer)
    }

    /// Like [`poll_write_vectored`](AsyncWrite::poll_write_vectored), but lets a runtime that must own its buffers
    /// write without a copy, by cloning `chunks`.
    ///
    /// After `Pending`, the driver calls it again with the same chunks, unless it closes the connection.
    fn poll_write_owned(
        stream: &mut Self::Stream,
        context: &mut Context<'_>,
        chunks: &[Bytes],
    ) -> Poll<io::Result<usize>> {
        poll_write_chunks(stream, context, chunks)
    }
}

/// Writes as much of `chunks` as `stream` takes in one call.
pub(crate) fn poll_write_chunks(
    stream: &mut (impl AsyncWrite + Unpin),
    context: &mut Context<'_>,
    chunks: &[Bytes],
) -> Poll<io::Result<usize>> {
    let stream = Pin::new(stream);
    if let [chunk] = chunks {
        return stream.poll_write(context, chunk);
    }
    let mut slices = [IoSlice::new(&[]); MAX_CHUNKS_PER_WRITE];
    for (slice, chunk) in slices.iter_mut().zip(chunks) {
        *slice = IoSlice::new(chunk);
    }
    stream.poll_write_vectored(context, &slices[..chunks.len().min(MAX_CHUNKS_PER_WRITE)])
}
