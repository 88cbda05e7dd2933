//! A tokio socket behind the traits of `futures-io`.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::traffic;

/// A connection, as the driver uses it on tokio. An application has no need to name it.
#[derive(Debug)]
pub struct Stream {
    socket: TcpStream,
    outgoing: traffic::Direction,
}

impl Stream {
    pub(crate) fn new(socket: std::net::TcpStream) -> io::Result<Self> {
        let outgoing = (socket.local_addr()?.port(), socket.peer_addr()?.port());
        // The first write waits until tokio has polled the new socket.
        traffic::wrote(outgoing, 0);
        Ok(Self { socket: TcpStream::from_std(socket)?, outgoing })
    }
}

impl futures_io::AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(&mut self.socket).poll_read(context, &mut buffer))?;
        traffic::read(self.outgoing, buffer.filled().len());
        Poll::Ready(Ok(buffer.filled().len()))
    }
}

impl futures_io::AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write(context, bytes));
        Poll::Ready(written.inspect(|&count| traffic::wrote(self.outgoing, count)))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write_vectored(context, slices));
        Poll::Ready(written.inspect(|&count| traffic::wrote(self.outgoing, count)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The peer has the end of the stream to read, though no bytes.
        traffic::wrote(self.outgoing, 0);
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        traffic::closed(self.outgoing);
    }
}
