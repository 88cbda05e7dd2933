//! Sets up an outgoing or an incoming connection, with TLS if that is on, and then hands it to [`socket::serve`].

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::task::Poll;

use futures_lite::future::or;
use ogive_core::{Addresses, ConnectionId, Machine};

#[cfg(feature = "tls")]
use super::transport::Tls;
use super::transport::{Tcp, Transport};
use super::{Engine, Hosted, linger, socket};
use crate::Runtime;
#[cfg(feature = "tls")]
use crate::tls::{Accepted, TlsServer};

/// The task of a connection that the machine has asked for.
pub(super) async fn run_outgoing<R: Runtime, H: Hosted>(
    engine: Engine<H>,
    connection: ConnectionId,
    address: Arc<str>,
) {
    let connect = async {
        let stream = R::connect(&address).await?;
        Ok((engine.0.options.prepare(&stream)?, R::watch_stream(stream)?))
    };
    let Some((addresses, mut stream)) = engine.setup_step(connection, connect).await else { return };
    #[cfg(feature = "tls")]
    if let Some(tls) = engine.0.options.tls_client_for(&address) {
        let Some(mut stream) = engine.setup_step(connection, tls.connect(&address, stream)).await else { return };
        return engine.serve_outgoing(connection, addresses, Tls(&mut stream)).await;
    }
    engine.serve_outgoing(connection, addresses, Tcp::<R>(&mut stream)).await;
}

/// The task of a connection that a listener has accepted.
pub(super) async fn run_incoming<R: Runtime, H: Hosted>(
    engine: Engine<H>,
    connection: ConnectionId,
    peer: SocketAddr,
    stream: R::Stream,
) {
    #[cfg(feature = "tls")]
    if let Some(tls) = &engine.0.options.tls_server {
        return match engine.accept_tls::<R>(connection, peer, tls, None, stream).await {
            Some(Accepted::Tls(mut stream)) => {
                if let Some(last_traffic) = socket::serve(&engine, connection, peer, Tls(&mut stream), None).await {
                    linger::close::<R, H>(&engine, stream.into_inner().0, last_traffic).await;
                }
            }
            Some(Accepted::Plain { first_byte, stream }) => {
                engine.serve_incoming::<R>(connection, peer, stream, Some(first_byte)).await;
            }
            None => {}
        };
    }
    engine.serve_incoming::<R>(connection, peer, stream, None).await;
}

impl<H: Hosted> Engine<H> {
    /// Tells the machine of an accepted connection, and spawns `serve` as its task.
    pub(super) fn add_incoming<R: Runtime, F: Future<Output = ()> + Send + 'static>(
        &self,
        stream: TcpStream,
        serve: impl FnOnce(Self, ConnectionId, SocketAddr, R::Stream) -> F,
    ) -> io::Result<()> {
        let addresses = self.0.options.prepare(&stream)?;
        let stream = R::watch_stream(stream)?;
        let accepted = self.update_inner(|inner, now, _| {
            let connection = (!inner.stopped).then(|| inner.hosted.machine().handle_accepted(now, addresses))?;
            inner.sockets.insert(connection, socket::Control::default());
            Some(connection)
        });
        if let Some(connection) = accepted {
            tracing::debug!(peer = %addresses.peer, "accepted a connection");
            self.spawn::<R>(serve(self.clone(), connection, addresses.peer, stream));
        }
        Ok(())
    }

    /// Takes an accepted connection through TLS, which offers `protocol` by ALPN. See [`setup_step`](Self::setup_step) for
    /// `None`.
    #[cfg(feature = "tls")]
    pub(crate) async fn accept_tls<R: Runtime>(
        &self,
        connection: ConnectionId,
        peer: SocketAddr,
        tls: &TlsServer,
        protocol: Option<&[u8]>,
        stream: R::Stream,
    ) -> Option<Accepted<R::Stream>> {
        // A failed handshake has the kind `Other`. A client that only connects and leaves, as a health check does, is
        // worth no warning.
        let warn = |error: &io::Error| {
            if error.kind() == io::ErrorKind::Other {
                tracing::warn!(%peer, %error, "refused a connection");
            }
        };
        self.setup_step(connection, async { tls.accept::<R>(stream, protocol).await.inspect_err(warn) }).await
    }

    pub(crate) async fn closed_by_machine(&self, connection: ConnectionId) {
        poll_fn(|context| self.socket_control(connection, context, |_| Poll::Pending).unwrap_or(Poll::Ready(()))).await;
    }

    /// Runs one step of setting a connection up. Returns `None` if the machine closes the connection first, or if the
    /// step fails, which the machine is then told.
    async fn setup_step<T>(&self, connection: ConnectionId, step: impl Future<Output = io::Result<T>>) -> Option<T> {
        let closed_by_machine = async {
            self.closed_by_machine(connection).await;
            None
        };
        or(closed_by_machine, async { step.await.inspect_err(|error| self.report_closed(connection, error)).ok() })
            .await
    }

    async fn serve_incoming<R: Runtime>(
        &self,
        id: ConnectionId,
        peer: SocketAddr,
        mut stream: R::Stream,
        first_byte: Option<u8>,
    ) {
        if let Some(last_traffic) = socket::serve(self, id, peer, Tcp::<R>(&mut stream), first_byte).await {
            linger::close::<R, H>(self, stream, last_traffic).await;
        }
    }

    async fn serve_outgoing(&self, id: ConnectionId, addresses: Addresses, transport: impl Transport) {
        tracing::debug!(peer = %addresses.peer, "connected");
        self.input(|machine, now| machine.handle_connected(now, id, addresses));
        socket::serve(self, id, addresses.peer, transport, None).await;
    }
}
