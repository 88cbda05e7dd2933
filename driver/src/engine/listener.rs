//! The task that accepts connections.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use futures_lite::future::or;
use ogive_core::Machine;

use super::{Engine, Hosted, socket};
use crate::Runtime;

/// Running out of file descriptors passes, but trying again at once would spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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
            tracing::debug!(peer = %addresses.peer, "accepted a connection");
            R::spawn(socket::serve(self.task(), connection, addresses.peer, stream));
        }
        Ok(())
    }
}
