//! An Apache RocketMQ client and embeddable broker for [tokio](https://tokio.rs).
//!
//! Start each handle inside a runtime that has I/O and time enabled. A client then works from any task or thread,
//! except for `Consumer::run`, which spawns its handlers on the runtime that polls it. Timeouts and delays follow
//! tokio's clock, also under `start_paused`.
//!
//! The handles here are aliases. [`ogive_driver`] documents their methods and the Cargo features.
//!
//! # Quickstart
//!
//! ```no_run
#![doc = include_str!("../examples/quickstart.rs")]
//! ```

mod clock;
mod stream;
mod traffic;

use std::io;
use std::time::Duration;

pub use stream::Stream;
use tokio::net::{TcpListener, TcpStream};

ogive_driver::export!(crate::Tokio);

/// Makes a server or a test cluster serve the gRPC clients of RocketMQ 5.
#[cfg(feature = "grpc")]
pub type Grpc = ogive_grpc::Grpc<Tokio>;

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
        clock::check_for_pause();
        traffic::connecting(TcpStream::connect(address)).await?.into_std()
    }

    async fn accept(listener: &TcpListener) -> io::Result<std::net::TcpStream> {
        listener.accept().await?.0.into_std()
    }

    fn watch_stream(stream: std::net::TcpStream) -> io::Result<Stream> {
        Stream::new(stream)
    }

    fn watch_listener(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        TcpListener::from_std(listener)
    }

    fn clock() -> impl ogive_driver::Clock {
        clock::TokioClock::new()
    }
}
