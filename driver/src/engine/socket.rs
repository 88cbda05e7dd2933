//! The task that moves one connection's bytes.

use std::future::poll_fn;
use std::io;
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures_io::AsyncWrite;
use futures_lite::AsyncWriteExt;
use futures_lite::future::poll_once;
use ogive_core::remoting::FrameReader;
use ogive_core::{ConnectionId, Instant, Machine};

use super::transport::Transport;
use super::{Engine, Hosted};

/// A read buffer starts at this size, so that a quiet connection takes little memory. Each read that fills it doubles
/// it.
const MIN_READ_BYTES: usize = 4 * 1024;
/// Brokers cap a pull's messages at about half of this. Only a frame that does not fit into one buffer is copied.
const MAX_READ_BYTES: usize = 512 * 1024;
/// A buffer grows to no more than its share of this, because it keeps its size when its connection falls quiet.
const SHARED_READ_BYTES: usize = 8 << 20;
/// A task that has read this much in one poll lets the others run, even if its socket has more.
const READ_BYTES_PER_POLL: usize = 32 * 1024;

/// What the machine wants of a socket's task. When this is removed from the engine, the task closes the socket.
#[derive(Default)]
pub(super) struct Control {
    /// The machine has bytes to write.
    pub(super) transmit: bool,
    /// The machine takes no more input for now.
    pub(super) paused: bool,
    pub(super) waker: Option<Waker>,
}

/// Serves a connection to its end. If the machine closed it with nothing left to write, this returns the time of its
/// last traffic.
///
/// `first_byte` is one that was already read, to tell a plain connection from one with TLS.
pub(super) async fn serve<H: Hosted, T: Transport>(
    engine: &Engine<H>,
    connection: ConnectionId,
    peer: SocketAddr,
    transport: T,
    first_byte: Option<u8>,
) -> Option<Instant> {
    let mut socket = Socket {
        engine,
        connection,
        transport,
        reader: engine.inspect(|hosted| hosted.frame_reader(connection)),
        buffer: BytesMut::zeroed(MIN_READ_BYTES),
        buffer_bytes: MIN_READ_BYTES,
        filled_buffer: false,
        chunks: Vec::new(),
        unflushed_bytes: 0,
        transmit: false,
        yielded: false,
        last_traffic: None,
    };
    if let Some(byte) = first_byte {
        socket.give_to_machine(vec![byte].into());
    }
    match poll_fn(|context| socket.poll(context)).await {
        Ok(()) => {
            // This sends TLS's `close_notify` if the socket takes it at once. A peer that does not read is not waited
            // for.
            let _ = poll_once(socket.transport.stream().close()).await;
            tracing::debug!(%peer, "closed a connection");
            let all_written = socket.chunks.is_empty() && socket.unflushed_bytes == 0;
            if all_written { socket.last_traffic } else { None }
        }
        Err(error) => {
            tracing::debug!(%peer, %error, "lost a connection");
            engine.report_closed(connection, &error);
            None
        }
    }
}

struct Socket<'a, H, T> {
    engine: &'a Engine<H>,
    connection: ConnectionId,
    transport: T,
    /// `None` if the machine decodes for itself.
    reader: Option<FrameReader>,
    /// Room for the next reads. Each is split off and handed to the machine without a copy. The runtime may have taken
    /// it while a read is pending.
    buffer: BytesMut,
    /// The size of the next buffer.
    buffer_bytes: usize,
    /// The last read filled the buffer, so the socket probably has more.
    filled_buffer: bool,
    /// What the machine has handed out, and the stream has not yet taken.
    chunks: Vec<Bytes>,
    /// How much the stream has taken, but may still hold in a TLS buffer.
    unflushed_bytes: usize,
    /// The machine has bytes to write that this task has not yet asked for.
    transmit: bool,
    /// Whether this poll is to end by waking the task again. As a poll begins, it tells that others have had a turn.
    yielded: bool,
    last_traffic: Option<Instant>,
}

impl<H: Hosted, T: Transport> Socket<'_, H, T> {
    /// Writes and reads, and then lets other tasks run.
    ///
    /// When a poll begins with new bytes from the machine, it yields before it writes. Each sender wakes this task, and
    /// a runtime may run a woken task next, so it would otherwise write the senders' frames one at a time.
    ///
    /// After a read that fills the buffer, it goes on, up to [`READ_BYTES_PER_POLL`]. Requests that came together would
    /// otherwise be stored and answered apart, and a client that sends one for each answer would keep them apart.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A peer that is more than a poll ahead gets one read. With more, many such peers would fill a broker's queue
        // of sends in one round, and be refused where they could have waited.
        let mut bytes_left = if self.filled_buffer { 0 } else { READ_BYTES_PER_POLL };
        loop {
            let take = |control: &mut Control| (mem::take(&mut control.transmit), control.paused);
            let Some((transmit, paused)) = self.engine.socket_control(self.connection, context, take) else {
                return Poll::Ready(Ok(()));
            };
            self.transmit |= transmit;
            if transmit && !self.yielded {
                self.yielded = true;
                break;
            }
            let wrote = self.poll_write(context)?.is_ready();
            let read = if paused { Poll::Pending } else { self.poll_read(context)? };
            self.yielded = read.is_ready() || (wrote && !self.chunks.is_empty());
            match read {
                Poll::Ready(count) if self.filled_buffer && count < bytes_left => bytes_left -= count,
                _ => break,
            }
        }
        if self.yielded {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unflushed_bytes == 0 {
            if mem::take(&mut self.transmit) && self.chunks.is_empty() {
                self.engine.input(|machine, now| machine.poll_transmit(now, self.connection, &mut self.chunks));
            }
            self.unflushed_bytes = ready!(self.poll_write_chunks(context))?;
        }
        ready!(Pin::new(self.transport.stream()).poll_flush(context))?;
        let written = mem::take(&mut self.unflushed_bytes);
        self.engine.input(|machine, now| {
            self.last_traffic = Some(now.monotonic);
            machine.handle_written(now, self.connection, written);
            if self.chunks.is_empty() {
                machine.poll_transmit(now, self.connection, &mut self.chunks);
            }
        });
        Poll::Ready(Ok(()))
    }

    fn poll_write_chunks(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.chunks.is_empty() {
            return Poll::Pending;
        }
        let written = ready!(self.transport.poll_write(context, &self.chunks))?;
        let mut left = written;
        self.chunks.retain_mut(|chunk| {
            let count = left.min(chunk.len());
            chunk.advance(count);
            left -= count;
            !chunk.is_empty()
        });
        Poll::Ready(if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) })
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.filled_buffer = false;
        let count = ready!(self.transport.poll_read(context, &mut self.buffer))?;
        if count == 0 {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the peer")));
        }
        if count == self.buffer.len() {
            self.filled_buffer = true;
            let share = SHARED_READ_BYTES / self.engine.lock().sockets.len().max(1);
            self.buffer_bytes = share.min(2 * self.buffer_bytes).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        }
        let bytes = self.buffer.split_to(count).freeze();
        self.give_to_machine(bytes);
        if self.buffer.len() < self.buffer_bytes / 4 {
            self.buffer.clear();
            self.buffer.resize(self.buffer_bytes, 0);
        }
        Poll::Ready(Ok(count))
    }

    fn give_to_machine(&mut self, bytes: Bytes) {
        let Self { engine, connection, last_traffic, .. } = self;
        match &mut self.reader {
            Some(reader) => {
                reader.read(bytes);
                engine.update_if_running(|hosted, now| {
                    *last_traffic = Some(now.monotonic);
                    hosted.handle_frames(now, *connection, reader);
                });
            }
            None => engine.input(|machine, now| {
                *last_traffic = Some(now.monotonic);
                machine.handle_bytes(now, *connection, bytes);
            }),
        }
    }
}

impl<H: Hosted> Engine<H> {
    /// Reads a socket's [`Control`], and has the task woken when that changes. `None` means that the socket is to
    /// close.
    pub(super) fn socket_control<T>(
        &self,
        id: ConnectionId,
        context: &Context<'_>,
        read: impl FnOnce(&mut Control) -> T,
    ) -> Option<T> {
        let mut inner = self.lock();
        let control = inner.sockets.get_mut(&id)?;
        super::register(&mut control.waker, context);
        Some(read(control))
    }

    /// Tells the machine that a connection has failed, unless the machine has already closed it.
    pub(crate) fn report_closed(&self, connection: ConnectionId, error: &io::Error) {
        let reason = error.to_string();
        self.update_inner(|inner, now, _| {
            if inner.sockets.remove(&connection).is_some() {
                inner.hosted.machine().handle_closed(now, connection, &reason);
            }
        });
    }
}
