//! Thread-per-core runtimes, whose tasks and sockets are not `Send`.
//!
//! The driver is written against [`Runtime`], which asks for `Send`. But it uses a socket only in tasks that it has
//! spawned, and on such a runtime a task never leaves its thread. So each value that is not `Send` goes into a
//! [`SendWrapper`], which checks that at run time. The handles hold no such value, and work on any thread.

mod callbacks;
mod stream;

use std::net::{TcpListener, TcpStream};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use send_wrapper::SendWrapper;
pub use stream::LocalStream;

use super::{Clock, Runtime, SystemClock};

/// A thread-per-core runtime, such as one on io_uring: its tasks stay on one thread, and its I/O owns its buffers.
///
/// Every `LocalRuntime` is a [`Runtime`]. A handle's tasks and sockets live on the thread that starts it, so await
/// `start` there from beginning to end. The handle itself is `Send` and `Sync`, and then works from any thread.
///
/// The driver drops a future to cancel its operation. It does so with a read or a write only to close the connection.
pub trait LocalRuntime: Send + Sync + 'static {
    /// The reading half of a connection. The connection closes once both halves are dropped.
    type Reader: 'static;
    /// The writing half of a connection. A read and a write may be under way at the same time.
    type Writer: 'static;
    /// A listener that the runtime watches.
    type Listener: 'static;

    /// Runs `task` on this thread in the background, to its end. Other threads must be able to wake it.
    fn spawn(task: impl Future<Output = ()> + 'static);

    /// Waits for `duration`.
    fn sleep(duration: Duration) -> impl Future<Output = ()>;

    /// Resolves `host:port` and connects to the first of its addresses that accepts.
    fn connect(address: &str) -> impl Future<Output = io::Result<TcpStream>>;

    /// Waits for the next connection.
    fn accept(listener: &Self::Listener) -> impl Future<Output = io::Result<TcpStream>>;

    /// Takes over a connection that is in non-blocking mode, and splits it.
    fn watch_stream(stream: TcpStream) -> io::Result<(Self::Reader, Self::Writer)>;

    /// Takes over a listener that is in non-blocking mode.
    fn watch_listener(listener: TcpListener) -> io::Result<Self::Listener>;

    /// Reads once, overwriting the start of `buffer`, which is not empty. Returns how many bytes it read, which is 0 at
    /// the end of the stream, and the buffer.
    fn read(reader: &mut Self::Reader, buffer: BytesMut) -> impl Future<Output = io::Result<(usize, BytesMut)>>;

    /// Writes once, from the start of `chunks`, and returns how many bytes it wrote. There are 1 to 64 chunks. Writing
    /// only the first is correct, but a vectored write is faster.
    fn write(writer: &mut Self::Writer, chunks: Vec<Bytes>) -> impl Future<Output = io::Result<usize>>;

    /// Shuts down the writing half of a connection, and leaves it open for reading.
    fn shutdown_write(writer: &mut Self::Writer) -> impl Future<Output = io::Result<()>>;

    /// Closes a listener, and waits until its port is free. The default only drops it. That is not enough on io_uring,
    /// where a cancelled `accept` keeps the socket open until the kernel has confirmed the cancellation.
    fn close_listener(listener: Self::Listener) -> impl Future<Output = ()> {
        async move { drop(listener) }
    }

    /// Returns the clock for a handle that is starting. The default is the operating system's.
    fn clock() -> impl Clock {
        SystemClock
    }
}

// Without this attribute, the compiler would tell those who lack `Runtime` to implement `LocalRuntime`.
#[diagnostic::do_not_recommend]
impl<R: LocalRuntime> Runtime for R {
    type Stream = LocalStream<R>;
    type Listener = LocalListener<R>;

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        <R as LocalRuntime>::spawn(task);
    }

    async fn sleep(duration: Duration) {
        SendWrapper::new(<R as LocalRuntime>::sleep(duration)).await;
    }

    async fn connect(address: &str) -> io::Result<TcpStream> {
        SendWrapper::new(<R as LocalRuntime>::connect(address)).await
    }

    async fn accept(listener: &LocalListener<R>) -> io::Result<TcpStream> {
        let accepting = SendWrapper::new(<R as LocalRuntime>::accept(&listener.0));
        accepting.await
    }

    fn watch_stream(stream: TcpStream) -> io::Result<LocalStream<R>> {
        let (reader, writer) = <R as LocalRuntime>::watch_stream(stream)?;
        Ok(LocalStream::new(reader, writer))
    }

    fn watch_listener(listener: TcpListener) -> io::Result<LocalListener<R>> {
        let listener = <R as LocalRuntime>::watch_listener(listener)?;
        Ok(LocalListener(SendWrapper::new(listener)))
    }

    async fn close_listener(listener: LocalListener<R>) {
        let closing = SendWrapper::new(<R as LocalRuntime>::close_listener(listener.0.take()));
        closing.await;
    }

    fn clock() -> impl Clock {
        <R as LocalRuntime>::clock()
    }

    fn poll_read_owned(
        stream: &mut LocalStream<R>,
        context: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        stream.poll_read_owned(context, buffer)
    }

    fn poll_write_owned(
        stream: &mut LocalStream<R>,
        context: &mut Context<'_>,
        chunks: &[Bytes],
    ) -> Poll<io::Result<usize>> {
        stream.poll_write_owned(context, chunks)
    }
}

/// The [`Runtime::Listener`] of a [`LocalRuntime`]. It panics if it is used or dropped on another thread.
pub struct LocalListener<R: LocalRuntime>(SendWrapper<R::Listener>);

impl<R: LocalRuntime> fmt::Debug for LocalListener<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalListener").finish_non_exhaustive()
    }
}
