//! An Apache RocketMQ client and embeddable broker for [compio](https://compio.rs), on Unix.
//!
//! On Linux, compio uses io_uring, or epoll where that is not allowed. A handle's sockets stay on the thread that starts
//! it, so start one on each thread that should do its own I/O. A client then works from any thread, except for
//! `Consumer::run`, which spawns its handlers on the runtime that polls it. For callbacks that are not `Send`, use
//! `Consumer::run_local` and `ProducerBuilder::local_checker`.
//!
//! The handles here are aliases. [`ogive_driver`] documents their methods and the Cargo features.
//!
//! # Quickstart
//!
//! ```no_run
#![doc = include_str!("../examples/quickstart.rs")]
//! ```

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use compio::BufResult;
use compio::buf::IntoInner;
use compio::bytes::{Bytes, BytesMut};
use compio::io::{AsyncRead, AsyncWrite};
use compio::runtime::fd::PollFd;

ogive_driver::export!(crate::Compio);

/// Makes a server or a test cluster serve the gRPC clients of RocketMQ 5.
#[cfg(feature = "grpc")]
pub type Grpc = ogive_grpc::Grpc<Compio>;

/// The runtime that this crate's handles run on.
#[derive(Clone, Copy, Debug)]
pub struct Compio;

impl ogive_driver::LocalRuntime for Compio {
    type Reader = compio::net::TcpStream;
    type Writer = compio::net::TcpStream;
    type Listener = PollFd<TcpListener>;

    fn spawn(task: impl Future<Output = ()> + 'static) {
        compio::runtime::spawn(task).detach();
    }

    async fn sleep(duration: Duration) {
        compio::time::sleep(duration).await;
    }

    async fn connect(address: &str) -> io::Result<TcpStream> {
        let stream = compio::net::TcpStream::connect(address).await?;
        Ok(stream.as_fd().try_clone_to_owned()?.into())
    }

    /// Waits for readiness, since dropping an `accept` that the kernel has completed would lose that connection.
    async fn accept(listener: &Self::Listener) -> io::Result<TcpStream> {
        loop {
            match listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => listener.accept_ready().await?,
                accepted => return Ok(accepted?.0),
            }
        }
    }

    fn watch_stream(stream: TcpStream) -> io::Result<(Self::Reader, Self::Writer)> {
        // compio expects a blocking socket on io_uring, and makes it non-blocking itself on epoll.
        stream.set_nonblocking(false)?;
        Ok(compio::net::TcpStream::from_std(stream)?.into_split())
    }

    fn watch_listener(listener: TcpListener) -> io::Result<Self::Listener> {
        PollFd::new(listener)
    }

    async fn read(reader: &mut Self::Reader, buffer: BytesMut) -> io::Result<(usize, BytesMut)> {
        let BufResult(count, buffer) = reader.read(buffer).await;
        Ok((count?, buffer))
    }

    async fn write(writer: &mut Self::Writer, chunks: Vec<Bytes>) -> io::Result<usize> {
        writer.write_vectored(chunks).await.0
    }

    async fn shutdown_write(writer: &mut Self::Writer) -> io::Result<()> {
        writer.shutdown().await
    }

    async fn close_listener(listener: Self::Listener) {
        // This waits until the cancelled operation has given up its share of the socket.
        drop(listener.into_inner().take().await);
    }
}
