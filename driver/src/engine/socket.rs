//! The task that moves one connection's bytes.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future::or;
use ogive_core::{ConnectionId, Machine};

use super::{Engine, Hosted, Task};
use crate::Runtime;

/// A quiet connection holds the least; each read that fills the buffer doubles it, up to the most.
const MIN_READ_BYTES: usize = 4 * 1024;
const MAX_READ_BYTES: usize = 256 * 1024;
const MAX_CHUNKS_PER_WRITE: usize = 64;

/// What the machine wants of a socket. The order to close is that these are gone.
#[derive(Default)]
pub(super) struct Orders {
    pub(super) transmit: bool,
    pub(super) paused: bool,
    pub(super) waker: Option<Waker>,
}

pub(super) async fn dial<R: Runtime, H: Hosted>(task: Task<H>, connection: ConnectionId, address: Arc<str>) {
    let engine = &task.engine;
    let connect = async {
        let stream = R::connect(&address).await?;
        Ok::<_, io::Error>((engine.0.options.prepare(&stream)?, R::watch_stream(stream)?))
    };
    let called_off = poll_fn(|context| match engine.orders(connection, context, |_| ()) {
        Some(()) => Poll::Pending,
        None => Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
    });
    match or(connect, called_off).await {
        Ok((addresses, stream)) => {
            tracing::debug!(?address, "connected");
            engine.update(|hosted, now, _| hosted.machine().handle_connected(now, connection, addresses));
            serve(task, connection, addresses.peer, stream).await;
        }
        Err(error) => {
            tracing::debug!(?address, %error, "cannot connect");
            engine.report_closed(connection, &error);
        }
    }
}

pub(super) async fn serve<H: Hosted, S: AsyncRead + AsyncWrite + Unpin>(
    task: Task<H>,
    connection: ConnectionId,
    peer: SocketAddr,
    stream: S,
) {
    let mut socket = Socket {
        engine: &task.engine,
        connection,
        stream,
        buffer: BytesMut::new(),
        buffer_bytes: MIN_READ_BYTES,
        chunks: Vec::new(),
        transmit: false,
        yielded: false,
    };
    match poll_fn(|context| socket.poll(context)).await {
        Ok(()) => tracing::debug!(%peer, "closed a connection"),
        Err(error) => {
            tracing::debug!(%peer, %error, "lost a connection");
            task.engine.report_closed(connection, &error);
        }
    }
}

struct Socket<'a, H, S> {
    engine: &'a Engine<H>,
    connection: ConnectionId,
    stream: S,
    /// Room for the next reads. Each is split off and handed to the machine without a copy.
    buffer: BytesMut,
    buffer_bytes: usize,
    /// Taken from the machine, and not yet by the socket.
    chunks: Vec<Bytes>,
    transmit: bool,
    yielded: bool,
}

impl<H: Hosted, S: AsyncRead + AsyncWrite + Unpin> Socket<'_, H, S> {
    /// Writes once and reads once, and then lets other tasks run.
    ///
    /// A write comes only after such a yield. A runtime may run a woken task next, and each sender wakes this one, so
    /// it would otherwise write their frames one at a time.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let take = |orders: &mut Orders| (mem::take(&mut orders.transmit), orders.paused);
        let Some((transmit, paused)) = self.engine.orders(self.connection, context, take) else {
            return Poll::Ready(Ok(()));
        };
        self.transmit |= transmit;
        if self.yielded || !transmit {
            let wrote = self.poll_write(context)?.is_ready();
            let read = !paused && self.poll_read(context)?.is_ready();
            self.yielded = read || (wrote && !self.chunks.is_empty());
        } else {
            self.yielded = true;
        }
        if self.yielded {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { engine, connection, chunks, .. } = self;
        if mem::take(&mut self.transmit) && chunks.is_empty() {
            engine.update(|hosted, now, _| hosted.machine().poll_transmit(now, *connection, chunks));
        }
        let stream = Pin::new(&mut self.stream);
        let written = ready!(match &chunks[..] {
            [] => return Poll::Pending,
            [chunk] => stream.poll_write(context, chunk),
            many => {
                let slices: [_; MAX_CHUNKS_PER_WRITE] =
                    std::array::from_fn(|index| IoSlice::new(many.get(index).map_or(&[], |chunk| chunk)));
                stream.poll_write_vectored(context, &slices[..many.len().min(MAX_CHUNKS_PER_WRITE)])
            }
        })?;
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let mut left = written;
        chunks.retain_mut(|chunk| {
            let count = left.min(chunk.len());
            chunk.advance(count);
            left -= count;
            !chunk.is_empty()
        });
        engine.update(|hosted, now, _| {
            hosted.machine().handle_written(now, *connection, written);
            if chunks.is_empty() {
                hosted.machine().poll_transmit(now, *connection, chunks);
            }
        });
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.buffer.len() < self.buffer_bytes / 4 {
            self.buffer.clear();
            self.buffer.resize(self.buffer_bytes, 0);
        }
        let count = ready!(Pin::new(&mut self.stream).poll_read(context, &mut self.buffer))?;
        if count == 0 {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the peer")));
        }
        if count == self.buffer.len() {
            self.buffer_bytes = MAX_READ_BYTES.min(2 * self.buffer_bytes);
        }
        let bytes = self.buffer.split_to(count).freeze();
        self.engine.update(|hosted, now, _| hosted.machine().handle_bytes(now, self.connection, bytes));
        Poll::Ready(Ok(()))
    }
}

impl<H: Hosted> Engine<H> {
    /// Reads a socket's orders, and has its task woken by the next.
    fn orders<T>(&self, id: ConnectionId, context: &Context<'_>, read: impl FnOnce(&mut Orders) -> T) -> Option<T> {
        let mut inner = self.lock();
        let orders = inner.sockets.get_mut(&id)?;
        orders.waker.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
        Some(read(orders))
    }

    fn report_closed(&self, connection: ConnectionId, error: &io::Error) {
        let reason = error.to_string();
        self.update_inner(|inner, now, _| {
            inner.sockets.remove(&connection);
            inner.hosted.machine().handle_closed(now, connection, &reason);
        });
    }
}
