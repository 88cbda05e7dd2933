//! An Apache RocketMQ client and embeddable broker for [async-std](https://async.rs).
//!
//! The handles here are aliases. [`ogive_driver`] documents their methods and the Cargo features.
//!
//! # Quickstart
//!
//! ```no_run
#![doc = include_str!("../examples/quickstart.rs")]
//! ```

use std::io;
use std::time::Duration;

use async_std::net::{Shutdown, TcpListener, TcpStream};

ogive_driver::export!(crate::AsyncStd);

/// Makes a server or a test cluster serve the gRPC clients of RocketMQ 5.
#[cfg(feature = "grpc")]
pub type Grpc = ogive_grpc::Grpc<AsyncStd>;

/// The runtime that this crate's handles run on.
#[derive(Clone, Copy, Debug)]
pub struct AsyncStd;

impl ogive_driver::Runtime for AsyncStd {
    type Stream = TcpStream;
    type Listener = TcpListener;

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        async_std::task::spawn(task);
    }

    async fn sleep(duration: Duration) {
        async_std::task::sleep(duration).await;
    }

    async fn connect(address: &str) -> io::Result<std::net::TcpStream> {
        TcpStream::connect(address).await?.try_into()
    }

    async fn accept(listener: &TcpListener) -> io::Result<std::net::TcpStream> {
        listener.accept().await?.0.try_into()
    }

    fn watch_stream(stream: std::net::TcpStream) -> io::Result<TcpStream> {
        Ok(stream.into())
    }

    fn watch_listener(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        Ok(listener.into())
    }

    async fn shutdown_write(stream: &mut TcpStream) -> io::Result<()> {
        stream.shutdown(Shutdown::Write)
    }
}
