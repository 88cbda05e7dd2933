//! Sockets and a clock for any machine. Nothing in this file knows about RocketMQ.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::{Buf, Bytes};
use mio::event::Source;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Registry, Token};
use ogive_core::{Action, Addresses, ConnectionId, Machine, Now};

const READ_AND_WRITE: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub(crate) fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now::new(START.elapsed(), UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

/// Sleeps until a socket is ready or the first of `timeouts` is over.
pub(crate) fn wait(poll: &mut Poll, ready: &mut Events, timeouts: &[Option<Duration>]) -> io::Result<()> {
    match poll.poll(ready, timeouts.iter().flatten().min().copied()) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
        result => result,
    }
}

/// A machine and its sockets. Any number of hosts can share one [`Poll`].
pub(crate) struct Host<M> {
    pub(crate) machine: M,
    registry: Registry,
    listener: Option<(Token, TcpListener)>,
    connections: HashMap<Token, ConnectionId>,
    sockets: HashMap<ConnectionId, Socket>,
    read_buffer: Vec<u8>,
}

struct Socket {
    stream: TcpStream,
    token: Token,
    connecting: bool,
    paused: bool,
    unwritten: Vec<Bytes>,
}

impl<M: Machine> Host<M> {
    pub(crate) fn new(machine: M, poll: &Poll) -> io::Result<Self> {
        Ok(Self {
            machine,
            registry: poll.registry().try_clone()?,
            listener: None,
            connections: HashMap::new(),
            sockets: HashMap::new(),
            read_buffer: vec![0; 64 * 1024],
        })
    }

    pub(crate) fn listen(mut self, mut listener: TcpListener) -> io::Result<Self> {
        self.listener = Some((self.register(&mut listener, Interest::READABLE)?, listener));
        Ok(self)
    }

    /// How long the loop may sleep, as far as this machine is concerned.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.machine.poll_timeout().map(|due| due.duration_since(now().monotonic))
    }

    /// Tells the machine what has happened to its sockets, and what time it is.
    pub(crate) fn handle_ready(&mut self, ready: &Events) -> io::Result<()> {
        for token in ready.iter().map(|event| event.token()) {
            if let Some(&connection) = self.connections.get(&token) {
                self.try_io(connection, Self::finish_connecting);
                self.try_io(connection, Self::write);
                self.try_io(connection, Self::read);
            } else if self.listener.as_ref().is_some_and(|(own, _)| *own == token) {
                self.accept()?;
            }
        }
        self.machine.handle_timeout(now());
        Ok(())
    }

    /// The machine's next event. An action can cause an event and an event's handler can cause an action, so the loop
    /// may sleep only once this has returned `None`.
    pub(crate) fn poll_event(&mut self) -> Option<M::Event> {
        self.act();
        self.machine.poll_event()
    }

    fn act(&mut self) {
        while let Some(action) = self.machine.poll_action() {
            match action {
                Action::Connect { connection, address } => {
                    self.try_io(connection, |host, connection| host.connect(connection, &address));
                }
                Action::Transmit(connection) => self.try_io(connection, Self::write),
                Action::PauseReading(connection) => self.try_io(connection, |host, id| host.set_paused(id, true)),
                Action::ResumeReading(connection) => self.try_io(connection, |host, id| host.set_paused(id, false)),
                Action::Close(connection) => self.remove(connection),
            }
        }
    }

    /// Runs `step` until it is done or would block. Any other error ends that one connection.
    fn try_io(&mut self, connection: ConnectionId, step: impl FnOnce(&mut Self, ConnectionId) -> io::Result<()>) {
        if let Err(error) = step(self, connection)
            && error.kind() != ErrorKind::WouldBlock
        {
            self.remove(connection);
            self.machine.handle_closed(now(), connection, &error.to_string());
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Some((_, listener)) = &self.listener {
            let (stream, peer) = match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                accepted => accepted?,
            };
            let connection = self.machine.handle_accepted(now(), Addresses { local: stream.local_addr()?, peer });
            self.try_io(connection, |host, connection| host.insert(connection, stream, false));
        }
        Ok(())
    }

    fn connect(&mut self, connection: ConnectionId, address: &str) -> io::Result<()> {
        // Looking up a name blocks. A loop that cannot afford that does it on another thread.
        let address: SocketAddr = address.to_socket_addrs()?.next().ok_or(ErrorKind::NotFound)?;
        self.insert(connection, TcpStream::connect(address)?, true)
    }

    fn finish_connecting(&mut self, connection: ConnectionId) -> io::Result<()> {
        let Some(socket) = self.sockets.get_mut(&connection).filter(|socket| socket.connecting) else { return Ok(()) };
        if let Some(error) = socket.stream.take_error()? {
            return Err(error);
        }
        // Without a peer, the wake-up was a spurious one.
        if let Ok(peer) = socket.stream.peer_addr() {
            socket.connecting = false;
            self.machine.handle_connected(now(), connection, Addresses { local: socket.stream.local_addr()?, peer });
        }
        Ok(())
    }

    fn read(&mut self, connection: ConnectionId) -> io::Result<()> {
        while let Some(socket) = self.sockets.get_mut(&connection).filter(|socket| !socket.connecting && !socket.paused)
        {
            let count = socket.stream.read(&mut self.read_buffer)?;
            if count == 0 {
                return Err(io::Error::other("closed by the peer"));
            }
            self.machine.handle_bytes(now(), connection, Bytes::copy_from_slice(&self.read_buffer[..count]));
            // The machine may want this connection paused or closed before more is read.
            self.act();
        }
        Ok(())
    }

    fn write(&mut self, connection: ConnectionId) -> io::Result<()> {
        let Some(socket) = self.sockets.get_mut(&connection).filter(|socket| !socket.connecting) else { return Ok(()) };
        loop {
            if socket.unwritten.is_empty() {
                self.machine.poll_transmit(now(), connection, &mut socket.unwritten);
            }
            let Some(chunk) = socket.unwritten.first_mut() else { return Ok(()) };
            let count = socket.stream.write(chunk)?;
            chunk.advance(count);
            socket.unwritten.retain(|chunk| !chunk.is_empty());
            self.machine.handle_written(now(), connection, count);
        }
    }

    /// Registering anew also reports the bytes that arrived during a pause.
    fn set_paused(&mut self, connection: ConnectionId, paused: bool) -> io::Result<()> {
        let Some(socket) = self.sockets.get_mut(&connection) else { return Ok(()) };
        socket.paused = paused;
        let interest = if paused { Interest::WRITABLE } else { READ_AND_WRITE };
        self.registry.reregister(&mut socket.stream, socket.token, interest)
    }

    fn insert(&mut self, connection: ConnectionId, mut stream: TcpStream, connecting: bool) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let token = self.register(&mut stream, READ_AND_WRITE)?;
        self.connections.insert(token, connection);
        self.sockets.insert(connection, Socket { stream, token, connecting, paused: false, unwritten: Vec::new() });
        Ok(())
    }

    fn remove(&mut self, connection: ConnectionId) {
        if let Some(socket) = self.sockets.remove(&connection) {
            self.connections.remove(&socket.token);
        }
    }

    fn register(&self, source: &mut impl Source, interest: Interest) -> io::Result<Token> {
        static NEXT_TOKEN: AtomicUsize = AtomicUsize::new(0);
        let token = Token(NEXT_TOKEN.fetch_add(1, Ordering::Relaxed));
        self.registry.register(source, token, interest)?;
        Ok(token)
    }
}
