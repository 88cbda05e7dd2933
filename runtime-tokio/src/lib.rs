//! An Apache RocketMQ client and embeddable broker for [tokio](https://tokio.rs).
//!
//! Start each handle inside a runtime that has I/O and time enabled. A client then works from any task or thread,
//! except for `Consumer::run`, which spawns its handlers on the runtime that polls it.
//!
//! The handles here are aliases. [`ogive_driver`] documents their methods and the Cargo features.
//!
//! # Quickstart
//!
//! ```no_run
#![doc = include_str!("../examples/quickstart.rs")]
//! ```

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};

ogive_driver::export!(crate::Tokio);

/// The runtime that this crate's handles run on.
#[derive(Clone, Copy, Debug)]
pub struct Tokio;

impl ogive_driver::Runtime for Tokio {
    type Stream = Stream;
    type Listener = TcpListener;

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }

    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    async fn connect(address: &str) -> io::Result<std::net::TcpStream> {
        TcpStream::connect(address).await?.into_std()
    }

    async fn accept(listener: &TcpListener) -> io::Result<std::net::TcpStream> {
        listener.accept().await?.0.into_std()
    }

    fn watch_stream(stream: std::net::TcpStream) -> io::Result<Stream> {
        TcpStream::from_std(stream).map(Stream)
    }

    fn watch_listener(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        TcpListener::from_std(listener)
    }
}

/// A tokio socket behind the traits of `futures-io`.
#[doc(hidden)]
#[derive(Debug)]
pub struct Stream(TcpStream);

impl futures_io::AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        Pin::new(&mut self.0).poll_read(context, &mut buffer).map_ok(|()| buffer.filled().len())
    }
}

impl futures_io::AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
