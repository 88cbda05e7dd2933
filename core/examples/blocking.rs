//! A blocking producer for programs with no async runtime, on `std::net` and `ogive-core` alone.
//!
//! It sends to the cluster in `NAMESRV_ADDR`, or else to `127.0.0.1:9876`, where `ogive serve` listens.
//!
//! Threads do the waiting on sockets and report to the caller's thread, which runs the machine while it is in a call.

use std::collections::BTreeMap;
use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ogive_core::message::Message;
use ogive_core::producer::{Event, Outcome, Producer, ProducerConfig, Receipt, SendError, SendOptions};
use ogive_core::route::ConfigError;
use ogive_core::send::Mode;
use ogive_core::{Action, Addresses, ConnectionId, Machine, Now};

fn main() -> Result<(), Box<dyn Error>> {
    let name_servers = std::env::var("NAMESRV_ADDR").unwrap_or_else(|_| "127.0.0.1:9876".into());
    let mut producer = BlockingProducer::start(ProducerConfig::new("blocking").name_servers(name_servers))?;
    let receipt = producer.send(Message::new("greetings", "hello"))?;
    println!("{} is in {} at offset {}", receipt.unique_key(), receipt.queue(), receipt.queue_offset());
    producer.close();
    Ok(())
}

pub(crate) struct BlockingProducer {
    machine: Producer,
    started: Instant,
    /// `None` while connecting.
    sockets: BTreeMap<ConnectionId, Option<Socket>>,
    reporter: Sender<(ConnectionId, Report)>,
    reports: Receiver<(ConnectionId, Report)>,
}

struct Socket {
    stream: Arc<TcpStream>,
    writer: Sender<Vec<u8>>,
    is_writing: bool,
}

enum Report {
    Connected(Socket, Addresses),
    Read(Vec<u8>),
    Written(usize),
    Closed(io::Error),
}

impl BlockingProducer {
    pub(crate) fn start(config: ProducerConfig) -> Result<Self, ConfigError> {
        let (started, (reporter, reports)) = (Instant::now(), mpsc::channel());
        let machine = Producer::new(config, now(started), RandomState::new().hash_one(()))?;
        Ok(Self { machine, started, sockets: BTreeMap::new(), reporter, reports })
    }

    pub(crate) fn send(&mut self, message: Message) -> Result<Receipt, SendError> {
        let outgoing = self.machine.preparer().message(message, Mode::Awaited, SendOptions::new())?;
        // A connection may have ended since the last call.
        while let Ok((connection, report)) = self.reports.try_recv() {
            self.handle(connection, report);
        }
        self.machine.handle_timeout(now(self.started));
        self.machine.send(now(self.started), outgoing).expect("nothing else is in flight");
        loop {
            if let Event::Sent { result, .. } = self.next_event() {
                let Outcome::Stored(receipt) = result?.outcome else { unreachable!("it was an ordinary send") };
                return Ok(receipt);
            }
        }
    }

    pub(crate) fn close(mut self) {
        self.machine.close(now(self.started));
        while !matches!(self.next_event(), Event::Closed) {}
    }

    /// The event loop.
    fn next_event(&mut self) -> Event {
        loop {
            while let Some(action) = self.machine.poll_action() {
                match action {
                    Action::Connect { connection, address } => {
                        self.sockets.insert(connection, None);
                        let reporter = self.reporter.clone();
                        thread::spawn(move || connect_and_read(connection, &address, &reporter));
                    }
                    Action::Transmit(connection) => self.transmit(connection),
                    Action::Close(connection) => drop(self.sockets.remove(&connection)),
                    Action::PauseReading(_) | Action::ResumeReading(_) => {}
                }
            }
            if let Some(event) = self.machine.poll_event() {
                return event;
            }
            let wait = self.machine.poll_timeout().map(|due| due.duration_since(now(self.started).monotonic));
            if let Ok((connection, report)) = self.reports.recv_timeout(wait.unwrap_or(Duration::MAX)) {
                self.handle(connection, report);
            }
            self.machine.handle_timeout(now(self.started));
        }
    }

    fn handle(&mut self, connection: ConnectionId, report: Report) {
        let now = now(self.started);
        match report {
            // The machine may have given this connection up meanwhile, and would then never close it.
            Report::Connected(socket, addresses) => {
                if let Some(slot) = self.sockets.get_mut(&connection) {
                    *slot = Some(socket);
                    self.machine.handle_connected(now, connection, addresses);
                }
            }
            Report::Read(bytes) => self.machine.handle_bytes(now, connection, bytes.into()),
            Report::Written(count) => {
                self.machine.handle_written(now, connection, count);
                if let Some(Some(socket)) = self.sockets.get_mut(&connection) {
                    socket.is_writing = false;
                }
                self.transmit(connection);
            }
            Report::Closed(error) => {
                self.sockets.remove(&connection);
                self.machine.handle_closed(now, connection, &error.to_string());
            }
        }
    }

    /// Fetches bytes only when the socket is free, so that a send which times out in line is never written.
    fn transmit(&mut self, connection: ConnectionId) {
        let Some(Some(socket @ Socket { is_writing: false, .. })) = self.sockets.get_mut(&connection) else { return };
        let mut chunks = Vec::new();
        self.machine.poll_transmit(now(self.started), connection, &mut chunks);
        socket.is_writing = !chunks.is_empty() && socket.writer.send(chunks.concat()).is_ok();
    }
}

/// Ends both of the socket's threads.
impl Drop for Socket {
    fn drop(&mut self) {
        self.stream.shutdown(Shutdown::Both).ok();
    }
}

fn connect_and_read(connection: ConnectionId, address: &str, reporter: &Sender<(ConnectionId, Report)>) {
    let report = |report| drop(reporter.send((connection, report)));
    let serve = || -> io::Result<()> {
        let stream = Arc::new(TcpStream::connect(address)?);
        stream.set_nodelay(true)?;
        let addresses = Addresses { local: stream.local_addr()?, peer: stream.peer_addr()? };
        let (writer, to_write) = mpsc::channel::<Vec<u8>>();
        let (writing, reporter) = (stream.clone(), reporter.clone());
        thread::spawn(move || {
            for bytes in to_write {
                let report =
                    (&*writing).write_all(&bytes).map_or_else(Report::Closed, |()| Report::Written(bytes.len()));
                reporter.send((connection, report)).ok();
            }
        });
        report(Report::Connected(Socket { stream: stream.clone(), writer, is_writing: false }, addresses));
        let mut buffer = [0; 16 * 1024];
        loop {
            match (&*stream).read(&mut buffer)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => report(Report::Read(buffer[..count].into())),
            }
        }
    };
    if let Err(error) = serve() {
        report(Report::Closed(error));
    }
}

fn now(started: Instant) -> Now {
    Now::new(started.elapsed(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
