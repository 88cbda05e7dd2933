//! The task that accepts connections, and leaves the last file descriptors to the store.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::pin::pin;
use std::time::Duration;

use futures_lite::future::or;
use ogive_core::{ConnectionId, Instant};

use super::establish::run_incoming;
use super::{Engine, Hosted};
use crate::Runtime;

/// How long to wait after `accept` fails. The usual cause is a lack of file descriptors, so a retry at once would spin.
const RETRY_DELAY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

impl<H: Hosted> Engine<H> {
    /// Hands the machine every connection to `listener`, until the engine stops.
    pub(crate) fn listen<R: Runtime>(&self, listener: TcpListener) -> io::Result<()> {
        self.listen_with::<R, _>(listener, run_incoming::<R, H>)
    }

    /// Like [`listen`](Self::listen), with `serve` as the task of each connection.
    pub(crate) fn listen_with<R: Runtime, F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        serve: impl Fn(Self, ConnectionId, SocketAddr, R::Stream) -> F + Send + Sync + 'static,
    ) -> io::Result<()> {
        let address = listener.local_addr()?;
        let listener = R::watch_listener(listener)?;
        let engine = self.clone();
        self.spawn::<R>(async move {
            let add = |stream| engine.add_incoming::<R, F>(stream, &serve);
            or(engine.stopping(), engine.accept_all::<R>(&listener, address, add)).await;
            R::close_listener(listener).await;
        });
        Ok(())
    }

    async fn accept_all<R: Runtime>(
        &self,
        listener: &R::Listener,
        address: SocketAddr,
        add: impl Fn(TcpStream) -> io::Result<()>,
    ) {
        let mut next_warning = Instant::START;
        loop {
            match accept::<R>(listener).await.map(&add) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::debug!(%error, "a connection ended as it was accepted"),
                Err(error) => {
                    if next_warning <= self.instant() {
                        next_warning = self.instant() + WARNING_INTERVAL;
                        tracing::warn!(%address, %error, "cannot accept a connection for now, so new ones wait");
                    }
                    R::sleep(RETRY_DELAY).await;
                }
            }
        }
    }
}

/// The reserve is checked before every try, because other listeners take descriptors while this one waits.
async fn accept<R: Runtime>(listener: &R::Listener) -> io::Result<TcpStream> {
    let mut accepting = pin!(R::accept(listener));
    poll_fn(|context| {
        #[cfg(feature = "store")]
        check_reserve()?;
        accepting.as_mut().poll(context)
    })
    .await
}

/// Fails if the next descriptor would be one of those that accepted connections must leave free.
///
/// POSIX gives a new descriptor the lowest free number, and `RLIMIT_NOFILE` limits those numbers. So the reserve is
/// simply the highest numbers. That needs no counting, and holds for all listeners in the process together.
#[cfg(feature = "store")]
fn check_reserve() -> io::Result<()> {
    use std::os::fd::{AsFd, AsRawFd};

    use rustix::process::{Resource, getrlimit};

    /// The store has fewer than 24 files open at a time, whatever its size. The rest is for the connections that the
    /// broker opens, for rule files, and for the 16 connections that `ogive serve` allows to its metrics.
    const RESERVE: u64 = 64;

    let Some(limit) = getrlimit(Resource::Nofile).current else { return Ok(()) };
    // Any descriptor serves to find the next number. If there is none left, `accept` says so.
    let Ok(next) = io::stderr().as_fd().try_clone_to_owned() else { return Ok(()) };
    let reserve = RESERVE.min(limit / 2);
    if u64::from(next.as_raw_fd().unsigned_abs()) < limit - reserve {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "the last {reserve} of {limit} file descriptors are kept for the store; raise the limit (ulimit -n)"
    )))
}
