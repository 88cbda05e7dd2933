//! The one task that moves a connection's bytes and serves all of its calls.
//!
//! It works in turns. Each writes the responses that are ready, and then reads once. Other tasks run between two turns, so
//! the store writes the messages of one read while the next is decoded.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use futures_lite::future::or;
use futures_lite::{AsyncRead, AsyncWrite};
use ogive_driver::Runtime;
use ogive_driver::grpc::{Connection as Broker, Stream};

use super::buffers::{Held, Side};
use super::calls::Calls;
use super::context::Context;
use crate::http2;

/// A read has room for twice as much as the one before it brought, within these limits.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 64 << 10;
/// Data stops well short of this. Past it, a client that makes calls or pings and reads nothing is not read either.
const MAX_UNWRITTEN_BYTES: usize = 256 << 10;

struct Connection<R> {
    stream: Box<dyn Stream>,
    calls: Calls<R>,
    /// Its first `input_bytes` are the start of a frame. A quiet connection keeps only those.
    buffer: Vec<u8>,
    input_bytes: usize,
    next_read_bytes: usize,
    /// Whether TLS may still hold some of what was written.
    needs_flush: bool,
    is_shut_down: bool,
    held_input: Held,
    held_output: Held,
}

/// Serves `stream` until the client or the broker closes it.
pub(super) async fn serve<R: Runtime>(stream: Box<dyn Stream>, broker: Broker) -> io::Result<()> {
    let mut connection = Connection::<R>::new(stream, Arc::new(Context::new(broker.clone())));
    let closed_by_broker = async { Ok(Some(broker.closed().await)) };
    let ended = or(closed_by_broker, async { connection.run().await.map(|()| None) }).await?;
    if let Some(time_left) = ended.filter(|time| !time.is_zero()) {
        connection.calls.http2.close();
        or(async { drop(connection.run().await) }, R::sleep(time_left)).await;
    }
    Ok(())
}

impl<R: Runtime> Connection<R> {
    fn new(stream: Box<dyn Stream>, context: Arc<Context>) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            input_bytes: 0,
            next_read_bytes: MIN_READ_BYTES,
            needs_flush: false,
            is_shut_down: false,
            held_input: context.buffers.hold(Side::Input, 0),
            held_output: context.buffers.hold(Side::Output, 0),
            calls: Calls::new(context),
        }
    }

    /// Runs until the client closes the connection. Dropping the future loses nothing.
    async fn run(&mut self) -> io::Result<()> {
        poll_fn(|task| self.take_turn(task)).await
    }

    fn take_turn(&mut self, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        self.calls.respond(task);
        let had_output = !self.calls.http2.output.unwritten().is_empty();
        let is_written = self.poll_write(task)?.is_ready();
        let unwritten_bytes = self.calls.http2.output.unwritten().len();
        self.held_output.set(unwritten_bytes);
        if had_output && unwritten_bytes == 0 && self.calls.has_blocked() {
            task.waker().wake_by_ref();
        }
        // The socket stays open for reading. Closing it with bytes unread could make the client lose its last responses.
        if is_written && !self.is_shut_down && self.calls.http2.is_finished() {
            self.is_shut_down = Pin::new(&mut self.stream).poll_close(task)?.is_ready();
        }
        if unwritten_bytes >= MAX_UNWRITTEN_BYTES {
            return Poll::Pending;
        }

        if ready!(self.poll_read(task))? == 0 {
            return Poll::Ready(Ok(()));
        }
        if let Err(error) = self.serve_input() {
            // The client learns of its error if the socket takes that at once.
            let _ = self.poll_write(task);
            return Poll::Ready(Err(io::Error::other(error)));
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }

    /// This is ready once all of the output is written.
    fn poll_write(&mut self, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        while let unwritten @ [_, ..] = self.calls.http2.output.unwritten() {
            // After the shutdown there are only answers to frames that were already on their way.
            let count = if self.is_shut_down {
                unwritten.len()
            } else {
                self.needs_flush = true;
                ready!(Pin::new(&mut self.stream).poll_write(task, unwritten))?
            };
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.calls.handle_written(count);
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(task))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, task: &mut task::Context<'_>) -> Poll<io::Result<usize>> {
        let end = self.input_bytes + self.next_read_bytes;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let Poll::Ready(count) = Pin::new(&mut self.stream).poll_read(task, &mut self.buffer[self.input_bytes..end])?
        else {
            self.buffer = self.buffer[..self.input_bytes].to_vec();
            self.calls.http2.output.shrink();
            return Poll::Pending;
        };
        self.input_bytes += count;
        self.next_read_bytes = (2 * count).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        Poll::Ready(Ok(count))
    }

    fn serve_input(&mut self) -> Result<(), http2::Error> {
        let mut rest = &self.buffer[..self.input_bytes];
        self.calls.handle_input(&mut rest)?;
        let rest_bytes = rest.len();
        self.buffer.copy_within(self.input_bytes - rest_bytes..self.input_bytes, 0);
        self.input_bytes = rest_bytes;
        self.held_input.set(self.calls.http2.unfinished_bytes());
        Ok(())
    }
}
