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
    local_port: u16,
    peer_port: u16,
}

impl Stream {
    pub(crate) fn new(socket: std::net::TcpStream) -> io::Result<Self> {
        let local_port = socket.local_addr()?.port();
        let peer_port = socket.peer_addr()?.port();
        Ok(Self { socket: TcpStream::from_std(socket)?, local_port, peer_port })
    }

    fn report_write(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let count = if let Poll::Ready(Ok(count)) = result { count } else { 0 };
        traffic::wrote((self.local_port, self.peer_port), count);
        result
    }
}

impl futures_io::AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(&mut self.socket).poll_read(context, &mut buffer))?;
        let count = buffer.filled().len();
        traffic::read((self.peer_port, self.local_port), count);
        Poll::Ready(Ok(count))
    }
}

impl futures_io::AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.report_write(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        self.report_write(result)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The peer has the end of the stream to read, though no bytes.
        traffic::wrote((self.local_port, self.peer_port), 0);
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        traffic::closed((self.local_port, self.peer_port));
    }
}
