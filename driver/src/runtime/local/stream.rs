//! A connection whose reads and writes are futures that own their buffers, behind the polling interface of the driver.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::{Buf, Bytes, BytesMut};
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;
use send_wrapper::SendWrapper;

use super::LocalRuntime;
use crate::runtime::MAX_CHUNKS_PER_WRITE;

/// How much [`AsyncRead`] reads at a time: enough for the largest TLS record.
const READ_BYTES: usize = 17 * 1024;

/// The [`Runtime::Stream`](crate::Runtime::Stream) of a [`LocalRuntime`]. It panics if it is used or dropped on another
/// thread.
///
/// A plain connection is read and written without a copy. TLS goes through [`AsyncRead`] and [`AsyncWrite`], which
/// only lend their buffers, and so copy. What `AsyncWrite` has taken is written in full only once it is flushed.
pub struct LocalStream<R: LocalRuntime> {
    reader: SendWrapper<Half<R::Reader, (usize, BytesMut)>>,
    writer: SendWrapper<Half<R::Writer, usize>>,
    /// What [`AsyncRead`] has read, but its caller had no room for.
    unread: BytesMut,
    /// The rest of the buffer that `unread` was read into, for the next read.
    spare: BytesMut,
    is_shut_down: bool,
}

impl<R: LocalRuntime> LocalStream<R> {
    pub(super) fn new(reader: R::Reader, writer: R::Writer) -> Self {
        Self {
            reader: SendWrapper::new(Half::new(reader)),
            writer: SendWrapper::new(Half::new(writer)),
            unread: BytesMut::new(),
            spare: BytesMut::new(),
            is_shut_down: false,
        }
    }

    pub(super) fn poll_read_owned(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        // A server that offers TLS reads the first byte through `AsyncRead`, also on a plain connection.
        if !self.unread.is_empty() {
            *buffer = mem::take(&mut self.unread);
            return Poll::Ready(Ok(buffer.len()));
        }
        let (count, filled) = ready!(self.poll_runtime_read(context, || mem::take(buffer)))?;
        *buffer = filled;
        Poll::Ready(Ok(count))
    }

    pub(super) fn poll_write_owned(&mut self, context: &mut Context<'_>, chunks: &[Bytes]) -> Poll<io::Result<usize>> {
        self.writer.start_if_idle(|mut writer| {
            let chunks = chunks.iter().take(MAX_CHUNKS_PER_WRITE).cloned().collect();
            async move { (R::write(&mut writer, chunks).await, writer) }
        });
        self.writer.poll(context)
    }

    /// Polls the read that is under way, or else starts one into `buffer()`.
    fn poll_runtime_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: impl FnOnce() -> BytesMut,
    ) -> Poll<io::Result<(usize, BytesMut)>> {
        self.reader.start_if_idle(|mut reader| {
            let buffer = buffer();
            async move { (R::read(&mut reader, buffer).await, reader) }
        });
        self.reader.poll(context)
    }
}

impl<R: LocalRuntime> AsyncRead for LocalStream<R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, output: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.unread.is_empty() {
            // Dropping the empty view lets `spare` reuse the whole allocation.
            self.unread = BytesMut::new();
            let mut spare = mem::take(&mut self.spare);
            let (count, mut filled) = ready!(self.poll_runtime_read(context, || {
                spare.resize(READ_BYTES, 0);
                spare
            }))?;
            self.unread = filled.split_to(count);
            self.spare = filled;
        }
        let count = output.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut output[..count]);
        Poll::Ready(Ok(count))
    }
}

impl<R: LocalRuntime> AsyncWrite for LocalStream<R> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let count = slices.iter().map(|slice| slice.len()).sum();
        let mut copy = BytesMut::with_capacity(count);
        for slice in slices {
            copy.extend_from_slice(slice);
        }
        self.writer
            .start_if_idle(|mut writer| async move { (write_all::<R>(&mut writer, copy.freeze()).await, writer) });
        // This poll hands the write to the runtime. The bytes count as taken whether or not it has ended.
        let _ = self.writer.poll(context)?;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.writer.is_idle() {
            return Poll::Ready(Ok(()));
        }
        self.writer.poll(context).map_ok(drop)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        if !mem::replace(&mut self.is_shut_down, true) {
            self.writer
                .start_if_idle(|mut writer| async move { (R::shutdown_write(&mut writer).await.map(|()| 0), writer) });
        }
        self.poll_flush(context)
    }
}

/// The halves are never pinned: an operation moves its half into a box.
impl<R: LocalRuntime> Unpin for LocalStream<R> {}

impl<R: LocalRuntime> fmt::Debug for LocalStream<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalStream").finish_non_exhaustive()
    }
}

async fn write_all<R: LocalRuntime>(writer: &mut R::Writer, mut bytes: Bytes) -> io::Result<usize> {
    let total = bytes.len();
    while !bytes.is_empty() {
        match R::write(writer, vec![bytes.clone()]).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => bytes.advance(written),
        }
    }
    Ok(total)
}

/// One half `S` of a connection. It is idle, or lent to an operation that gives it back with a result `T`.
struct Half<S, T> {
    idle: Option<S>,
    operation: Option<BoxedLocal<(io::Result<T>, S)>>,
}

impl<S, T> Half<S, T> {
    fn new(half: S) -> Self {
        Self { idle: Some(half), operation: None }
    }

    fn is_idle(&self) -> bool {
        self.idle.is_some()
    }

    fn start_if_idle<F>(&mut self, operation: impl FnOnce(S) -> F)
    where
        F: Future<Output = (io::Result<T>, S)> + 'static,
    {
        if let Some(half) = self.idle.take() {
            self.operation = Some(Box::pin(operation(half)));
        }
    }

    /// Polls the operation, which must have been started.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        let operation = self.operation.as_mut().expect("an operation is under way");
        let (result, half) = ready!(operation.poll(context));
        *self = Self::new(half);
        Poll::Ready(result)
    }
}
