//! How a connection comes to be: dialled or accepted, and then perhaps wrapped in TLS.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future::or;
use ogive_core::{Addresses, ConnectionId, Machine};

use super::{Engine, Hosted, Task, socket};
use crate::Runtime;

/// Running out of file descriptors passes, but trying again at once would spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(super) async fn dial<R: Runtime, H: Hosted>(task: Task<H>, connection: ConnectionId, address: Arc<str>) {
    let engine = &task.engine;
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

async fn greet<R: Runtime, H: Hosted>(task: Task<H>, connection: ConnectionId, peer: SocketAddr, stream: R::Stream) {
    let engine = &task.engine;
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
            Some(Accepted::Tls(stream)) => socket::serve(engine, connection, peer, stream).await,
            Some(Accepted::Plain { first_byte, stream }) => {
                engine.update(|hosted, now, _| hosted.machine().handle_bytes(now, connection, vec![first_byte].into()));
                socket::serve(engine, connection, peer, stream).await;
            }
            None => {}
        };
    }
    socket::serve(engine, connection, peer, stream).await;
}

impl<H: Hosted> Engine<H> {
    /// Hands the machine every connection to `listener`, until the engine stops.
    pub(crate) fn listen<R: Runtime>(&self, listener: TcpListener) -> io::Result<()> {
        let listener = R::watch_listener(listener)?;
        let task = self.task();
        R::spawn(async move {
            or(task.engine.watch(|inner| inner.stopped), task.engine.accept_all::<R>(listener)).await;
            drop(task);
        });
        Ok(())
    }

    async fn accept_all<R: Runtime>(&self, listener: R::Listener) {
        loop {
            match R::accept(&listener).await.map(|stream| self.adopt::<R>(stream)) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::debug!(%error, "a connection ended as it was accepted"),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    R::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    fn adopt<R: Runtime>(&self, stream: TcpStream) -> io::Result<()> {
        let addresses = self.0.options.prepare(&stream)?;
        let stream = R::watch_stream(stream)?;
        let accepted = self.update_inner(|inner, now, _| {
            let connection = (!inner.stopped).then(|| inner.hosted.machine().handle_accepted(now, addresses))?;
            inner.sockets.insert(connection, socket::Orders::default());
            Some(connection)
        });
        if let Some(connection) = accepted {
            R::spawn(greet::<R, H>(self.task(), connection, addresses.peer, stream));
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

    async fn serve_dialled(&self, id: ConnectionId, addresses: Addresses, stream: impl AsyncRead + AsyncWrite + Unpin) {
        tracing::debug!(peer = %addresses.peer, "connected");
        self.update(|hosted, now, _| hosted.machine().handle_connected(now, id, addresses));
        socket::serve(self, id, addresses.peer, stream).await;
    }
}
