//! The gRPC port: binding it, and taking each connection through TLS to the service.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};
use ogive_core::ConnectionId;
use ogive_core::broker::BrokerConfig;

use super::{Connection, Service, Stream};
use crate::engine::Engine;
use crate::server::ServerError;
use crate::server::broker::HostedBroker;
use crate::tls::{Accepted, TlsServer};
use crate::{Runtime, SocketOptions};

/// The name by which TLS agrees on HTTP/2. gRPC clients refuse a server that does not confirm it.
const HTTP2: &[u8] = b"h2";

/// How a broker is to serve gRPC.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) service: Arc<dyn Service>,
    /// Whether the broker goes on without gRPC if it cannot have the port.
    pub(crate) is_optional: bool,
}

/// A gRPC port that is bound, and waits for its broker.
pub(crate) struct Listening {
    listener: TcpListener,
    pub(crate) port: u16,
    acceptor: Acceptor,
}

#[derive(Clone)]
struct Acceptor {
    service: Arc<dyn Service>,
    tls: Option<TlsServer>,
}

impl Setup {
    /// Binds the port in `settings`, or a free one if they name none.
    pub(crate) fn bind(
        self,
        settings: &BrokerConfig,
        sockets: &SocketOptions,
    ) -> Result<Option<Listening>, ServerError> {
        let Self { service, is_optional } = self;
        let address = SocketAddr::new(settings.listen_address().ip(), settings.grpc_port().unwrap_or(0));
        match sockets.bind(address).and_then(|listener| Ok((listener.local_addr()?.port(), listener))) {
            Ok((port, listener)) => {
                let tls = sockets.offered_tls().cloned().or_else(|| service.default_tls());
                Ok(Some(Listening { listener, port, acceptor: Acceptor { service, tls } }))
            }
            Err(error) if is_optional => {
                // The system's text for a taken port has "already" in it, and scripts wait for the word "ready".
                tracing::warn!(%address, error = ?error.kind(), "cannot listen for gRPC, so it is not served; choose another port");
                Ok(None)
            }
            Err(error) => Err(ServerError::listen("gRPC port (grpcServerPort)", address)(error)),
        }
    }
}

impl Listening {
    /// Serves every connection, until the broker stops.
    pub(crate) fn serve<R: Runtime>(self, engine: &Engine<HostedBroker>) -> io::Result<()> {
        let Self { listener, acceptor, .. } = self;
        engine.listen_with::<R, _>(listener, move |engine, id, peer, stream| {
            acceptor.clone().serve::<R>(engine, id, peer, stream)
        })
    }
}

impl Acceptor {
    async fn serve<R: Runtime>(
        self,
        engine: Engine<HostedBroker>,
        id: ConnectionId,
        peer: SocketAddr,
        stream: R::Stream,
    ) {
        let stream: Box<dyn Stream> = match &self.tls {
            None => Box::new(stream),
            Some(tls) => match engine.accept_tls::<R>(id, peer, tls, Some(HTTP2), stream).await {
                Some(Accepted::Tls(stream)) => stream,
                Some(Accepted::Plain { first_byte, stream }) => Box::new(Unread { byte: Some(first_byte), stream }),
                None => return,
            },
        };
        let served = self.service.serve(stream, Connection::new(engine.clone(), id)).await;
        engine.report_closed(id, &served.err().unwrap_or_else(|| io::Error::other("closed by the peer")));
    }
}

/// A stream with its first byte put back.
struct Unread<S> {
    byte: Option<u8>,
    stream: S,
}

impl<S: AsyncRead + Unpin> AsyncRead for Unread<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if let Some(first) = buffer.first_mut()
            && let Some(byte) = self.byte.take()
        {
            *first = byte;
            return Poll::Ready(Ok(1));
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Unread<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(context)
    }
}
