//! How a connection comes to be: dialled or accepted, and then perhaps wrapped in TLS.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::task::Poll;

use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future::or;
use ogive_core::{Addresses, ConnectionId, Machine};

use super::{Engine, Hosted, linger, socket};
use crate::Runtime;

pub(super) async fn dial<R: Runtime, H: Hosted>(engine: Engine<H>, connection: ConnectionId, address: Arc<str>) {
    let connect = async {
        let stream = R::connect(&address).await?;
        Ok((engine.0.options.prepare(&stream)?, R::watch_stream(stream)?))
    };
    let Some((addresses, stream)) = engine.attempt(connection, connect).await else { return };
    #[cfg(feature = "tls")]
    if let Some(tls) = engine.0.options.tls_client_for(&address) {
        let Some(stream) = engine.attempt(connection, tls.connect(&address, stream)).await else { return };
        return engine.serve_dialled(connection, addresses, stream).await;
    }
    engine.serve_dialled(connection, addresses, stream).await;
}

async fn greet<R: Runtime, H: Hosted>(
    engine: Engine<H>,
    connection: ConnectionId,
    peer: SocketAddr,
    stream: R::Stream,
) {
    tracing::debug!(%peer, "accepted a connection");
    #[cfg(feature = "tls")]
    if let Some(tls) = &engine.0.options.tls_server {
        use crate::tls::Accepted;
        // A health check connects and leaves, which is worth no warning.
        let warn = |error: &io::Error| {
            if error.kind() == io::ErrorKind::Other {
                tracing::warn!(%peer, %error, "refused a connection");
            }
        };
        return match engine.attempt(connection, async { tls.accept::<R>(stream).await.inspect_err(warn) }).await {
            Some(Accepted::Tls(mut stream)) => {
                if let Some(last_traffic) = socket::serve(&engine, connection, peer, &mut stream).await {
                    linger::close::<R, H>(&engine, stream.into_inner().0, last_traffic).await;
                }
            }
            Some(Accepted::Plain { first_byte, stream }) => {
                engine.input(|machine, now| machine.handle_bytes(now, connection, vec![first_byte].into()));
                engine.serve_accepted::<R>(connection, peer, stream).await;
            }
            None => {}
        };
    }
    engine.serve_accepted::<R>(connection, peer, stream).await;
}

impl<H: Hosted> Engine<H> {
    pub(super) fn adopt<R: Runtime>(&self, stream: TcpStream) -> io::Result<()> {
        let addresses = self.0.options.prepare(&stream)?;
        let stream = R::watch_stream(stream)?;
        let accepted = self.update_inner(|inner, now, _| {
            let connection = (!inner.stopped).then(|| inner.hosted.machine().handle_accepted(now, addresses))?;
            inner.sockets.insert(connection, socket::Orders::default());
            Some(connection)
        });
        if let Some(connection) = accepted {
            self.spawn::<R>(greet::<R, H>(self.clone(), connection, addresses.peer, stream));
        }
        Ok(())
    }

    /// Runs one step of setting a connection up, unless the machine gives up on it first. A failure is reported.
    async fn attempt<T>(&self, connection: ConnectionId, step: impl Future<Output = io::Result<T>>) -> Option<T> {
        let given_up = poll_fn(|context| match self.orders(connection, context, |_| ()) {
            Some(()) => Poll::Pending,
            None => Poll::Ready(None),
        });
        or(given_up, async { step.await.inspect_err(|error| self.report_closed(connection, error)).ok() }).await
    }

    async fn serve_accepted<R: Runtime>(&self, id: ConnectionId, peer: SocketAddr, mut stream: R::Stream) {
        if let Some(last_traffic) = socket::serve(self, id, peer, &mut stream).await {
            linger::close::<R, H>(self, stream, last_traffic).await;
        }
    }

    async fn serve_dialled(&self, id: ConnectionId, addresses: Addresses, stream: impl AsyncRead + AsyncWrite + Unpin) {
        tracing::debug!(peer = %addresses.peer, "connected");
        self.input(|machine, now| machine.handle_connected(now, id, addresses));
        socket::serve(self, id, addresses.peer, stream).await;
    }
}
