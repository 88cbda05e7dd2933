//! How sockets are set up.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};

use ogive_core::Addresses;
use socket2::{Domain, SockRef, Socket, Type};

const BACKLOG: i32 = 1024;

/// Settings for TCP connections. `TCP_NODELAY` is always on: Ogive merges small writes itself.
///
/// By default the system sizes the buffers, and on Linux it grows them with the traffic. A set size turns that off.
#[derive(Clone, Debug, Default)]
pub struct SocketOptions {
    send_buffer_bytes: Option<usize>,
    receive_buffer_bytes: Option<usize>,
    #[cfg(feature = "tls")]
    tls_client: Option<crate::tls::TlsClient>,
    #[cfg(feature = "tls")]
    pub(super) tls_server: Option<crate::tls::TlsServer>,
    /// The address of a server in this process that has these same options.
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    own_server: Option<String>,
}

impl SocketOptions {
    /// Sets `SO_SNDBUF`.
    pub fn send_buffer_bytes(self, bytes: usize) -> Self {
        Self { send_buffer_bytes: Some(bytes), ..self }
    }

    /// Sets `SO_RCVBUF`.
    pub fn receive_buffer_bytes(self, bytes: usize) -> Self {
        Self { receive_buffer_bytes: Some(bytes), ..self }
    }

    /// Uses TLS on every connection that this side opens, to name servers too.
    #[cfg(feature = "tls")]
    pub fn tls_client(self, tls: crate::tls::TlsClient) -> Self {
        Self { tls_client: Some(tls), ..self }
    }

    /// Offers TLS on the connections that a server accepts.
    #[cfg(feature = "tls")]
    pub fn tls_server(self, tls: crate::tls::TlsServer) -> Self {
        Self { tls_server: Some(tls), ..self }
    }

    pub(crate) fn with_own_server(self, address: &str) -> Self {
        Self { own_server: Some(address.into()), ..self }
    }

    /// The TLS, if any, with which to connect to `address`.
    #[cfg(feature = "tls")]
    pub(super) fn tls_client_for(&self, address: &str) -> Option<&crate::tls::TlsClient> {
        match &self.own_server {
            Some(own) if own == address => self.tls_server.as_ref().map(|server| &server.own_client),
            _ => self.tls_client.as_ref(),
        }
    }

    #[cfg(feature = "grpc")]
    pub(crate) fn offered_tls(&self) -> Option<&crate::tls::TlsServer> {
        self.tls_server.as_ref()
    }

    /// Whether only clients with a trusted certificate get in.
    pub(crate) fn verifies_every_client(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls_server.as_ref().is_some_and(crate::tls::TlsServer::verifies_every_client);
        #[cfg(not(feature = "tls"))]
        false
    }

    pub(crate) fn bind(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows this option would let a second server take the port.
        socket.set_reuse_address(cfg!(unix))?;
        self.configure(&socket)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    }

    pub(super) fn prepare(&self, stream: &TcpStream) -> io::Result<Addresses> {
        stream.set_nodelay(true)?;
        self.configure(&SockRef::from(stream))?;
        // A listener on `::` sees IPv4 peers as mapped addresses, which would lengthen their records and ids.
        let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Ok(Addresses { local: plain(stream.local_addr()?), peer: plain(stream.peer_addr()?) })
    }

    fn configure(&self, socket: &Socket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        self.send_buffer_bytes.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
        self.receive_buffer_bytes.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))
    }
}
