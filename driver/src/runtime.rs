//! The little that Ogive needs from an async runtime.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::AsyncWriteExt;

/// An async runtime: tasks, a timer and TCP.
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
}
