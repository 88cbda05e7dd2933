//! What the crate `ogive-grpc` needs of a server. An application has no use for this module.
//!
//! The server accepts connections, holds them to its limits and sets up TLS. A [`Service`] then speaks HTTP/2 on each,
//! and makes [typed calls](ogive_core::broker::call) to the broker through its [`Connection`].

mod accept;
mod connection;
mod replies;

use std::io;
use std::pin::Pin;

pub(crate) use accept::Setup;
pub use connection::{Connection, PendingCall};
use futures_io::{AsyncRead, AsyncWrite};
pub(crate) use replies::Replies;

use crate::tls::TlsServer;

/// Serves gRPC on the connections that a server has accepted.
pub trait Service: Send + Sync + 'static {
    /// The TLS to offer if the server's [socket options](crate::SocketOptions) have none. It is asked once, at the start.
    fn default_tls(&self) -> Option<TlsServer>;

    /// Serves `stream` until the client closes it, or until [`Connection::closed`].
    fn serve(&self, stream: Box<dyn Stream>, connection: Connection) -> Serving;
}

/// The work on one connection.
pub type Serving = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

/// A connection's bytes, with TLS taken off.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}
