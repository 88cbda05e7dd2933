//! The two kinds of connection that a socket's task serves: plain TCP, and TLS.

use std::io;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures_io::AsyncWrite;

use crate::Runtime;

/// A connection to read and write. The calls are those of [`Runtime::poll_read_owned`] and
/// [`Runtime::poll_write_owned`].
pub(super) trait Transport {
    fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>>;

    fn poll_write(&mut self, context: &mut Context<'_>, chunks: &[Bytes]) -> Poll<io::Result<usize>>;

    /// The stream, to flush or close it.
    fn stream(&mut self) -> &mut (impl AsyncWrite + Unpin);
}

pub(super) struct Tcp<'a, R: Runtime>(pub(super) &'a mut R::Stream);

impl<R: Runtime> Transport for Tcp<'_, R> {
    fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        R::poll_read_owned(self.0, context, buffer)
    }

    fn poll_write(&mut self, context: &mut Context<'_>, chunks: &[Bytes]) -> Poll<io::Result<usize>> {
        R::poll_write_owned(self.0, context, chunks)
    }

    fn stream(&mut self) -> &mut (impl AsyncWrite + Unpin) {
        self.0
    }
}

#[cfg(feature = "tls")]
pub(super) struct Tls<'a, S>(pub(super) &'a mut S);

#[cfg(feature = "tls")]
impl<S: futures_io::AsyncRead + AsyncWrite + Unpin> Transport for Tls<'_, S> {
    fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        std::pin::Pin::new(&mut *self.0).poll_read(context, buffer)
    }

    fn poll_write(&mut self, context: &mut Context<'_>, chunks: &[Bytes]) -> Poll<io::Result<usize>> {
        crate::runtime::poll_write_chunks(self.0, context, chunks)
    }

    fn stream(&mut self) -> &mut (impl AsyncWrite + Unpin) {
        self.0
    }
}
