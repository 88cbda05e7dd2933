//! An Apache RocketMQ client and embeddable broker for [smol](https://github.com/smol-rs/smol).
//!
//! Background tasks run on smol's global executor, which has one thread unless `SMOL_THREADS` says otherwise.
//!
//! The handles here are aliases. [`ogive_driver`] documents their methods and the Cargo features.
//!
//! # Quickstart
//!
//! ```no_run
#![doc = include_str!("../examples/quickstart.rs")]
//! ```

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use smol::{Async, Timer};

ogive_driver::export!(crate::Smol);

/// Makes a server or a test cluster serve the gRPC clients of RocketMQ 5.
#[cfg(feature = "grpc")]
pub type Grpc = ogive_grpc::Grpc<Smol>;

/// The runtime that this crate's handles run on.
#[derive(Clone, Copy, Debug)]
pub struct Smol;

impl ogive_driver::Runtime for Smol {
    type Stream = Async<TcpStream>;
    type Listener = Async<TcpListener>;

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        smol::spawn(task).detach();
    }

    async fn sleep(duration: Duration) {
        Timer::after(duration).await;
    }

    async fn connect(address: &str) -> io::Result<TcpStream> {
        let stream: Arc<Async<TcpStream>> = smol::net::TcpStream::connect(address).await?.into();
        Arc::into_inner(stream).expect("a new stream has one owner").into_inner()
    }

    async fn accept(listener: &Self::Listener) -> io::Result<TcpStream> {
        listener.accept().await?.0.into_inner()
    }

    fn watch_stream(stream: TcpStream) -> io::Result<Self::Stream> {
        Async::new_nonblocking(stream)
    }

    fn watch_listener(listener: TcpListener) -> io::Result<Self::Listener> {
        Async::new_nonblocking(listener)
    }

    async fn shutdown_write(stream: &mut Self::Stream) -> io::Result<()> {
        stream.get_ref().shutdown(Shutdown::Write)
    }
}
