//! Apache RocketMQ's remoting protocol as sans-IO state machines.
//!
//! Nothing here opens a socket, reads a clock or starts a thread. A [`Machine`] is given bytes and the time, and says
//! what to write and when to wake it. So it runs on any runtime or on none, and a test can put it through hours of
//! faults in milliseconds. To send and receive on an async runtime, use `ogive-tokio`, `ogive-async-std`,
//! `ogive-smol` or `ogive-compio`, which drive these machines for you.
//!
//! | Machine | Role |
//! |---|---|
//! | [`producer::Producer`] | Finds routes, picks queues, sends and retries |
//! | [`consumer::Consumer`] | Shares a topic's queues with its group, pulls and commits |
//! | [`admin::Admin`] | Manages topics, groups and offsets |
//! | [`broker::Broker`] | Serves clients, over any [store](storage) |
//! | [`namesrv::NameServer`] | Keeps the routes |
//!
//! The codec can be used alone: [`wire`] has frames, typed headers and JSON bodies, and [`message`] has batches and
//! records.
//!
//! # A whole event loop
//!
//! This sends one message with nothing but `std`. A thread per socket does the waiting; the machine stays on one. The
//! example `event_loop` runs the four machines on mio.
//!
//! ```no_run
//! use std::collections::HashMap;
//! use std::io::{Read, Write};
//! use std::net::{Shutdown, TcpStream};
//! use std::time::{Duration, Instant, UNIX_EPOCH};
//! use std::{sync::mpsc, thread};
//!
//! use ogive_core::message::Message;
//! use ogive_core::producer::{Event, Producer, ProducerConfig, SendOptions};
//! use ogive_core::send::Mode;
//! use ogive_core::{Action, Addresses, Machine, Now};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let random_seed = 7;
//! let start = Instant::now();
//! let now = || Now::new(start.elapsed(), UNIX_EPOCH.elapsed().unwrap_or_default());
//! let mut producer = Producer::new(ProducerConfig::new("shop").name_servers("127.0.0.1:9876"), now(), random_seed)?;
//! let message = producer.preparer().message(Message::new("orders", "2 coffees"), Mode::Awaited, SendOptions::new())?;
//! producer.send(now(), message).expect("an idle producer has room");
//!
//! let (reads, arrived) = mpsc::channel();
//! let (mut sockets, mut chunks) = (HashMap::new(), Vec::new());
//! loop {
//!     while let Some(action) = producer.poll_action() {
//!         match action {
//!             Action::Connect { connection, address } => match TcpStream::connect(&*address) {
//!                 Ok(socket) => {
//!                     let addresses = Addresses { local: socket.local_addr()?, peer: socket.peer_addr()? };
//!                     producer.handle_connected(now(), connection, addresses);
//!                     let (mut reader, reads, mut buffer) = (socket.try_clone()?, reads.clone(), [0; 4096]);
//!                     sockets.insert(connection, socket);
//!                     thread::spawn(move || {
//!                         while let Ok(count @ 1..) = reader.read(&mut buffer) {
//!                             reads.send((connection, Some(buffer[..count].to_vec())))?;
//!                         }
//!                         reads.send((connection, None))
//!                     });
//!                 }
//!                 Err(error) => producer.handle_closed(now(), connection, &error.to_string()),
//!             },
//!             Action::Transmit(connection) => loop {
//!                 producer.poll_transmit(now(), connection, &mut chunks);
//!                 let bytes = std::mem::take(&mut chunks).concat();
//!                 match (&sockets[&connection]).write_all(&bytes) {
//!                     Ok(()) if bytes.is_empty() => break,
//!                     Ok(()) => producer.handle_written(now(), connection, bytes.len()),
//!                     Err(error) => producer.handle_closed(now(), connection, &error.to_string()),
//!                 }
//!             },
//!             Action::Close(connection) => drop(sockets.remove(&connection).map(|socket| socket.shutdown(Shutdown::Both))),
//!             // Only the side that accepts is ever asked to pause.
//!             Action::PauseReading(_) | Action::ResumeReading(_) => {}
//!         }
//!     }
//!     while let Some(event) = producer.poll_event() {
//!         if let Event::Sent { result, .. } = event {
//!             println!("{:?}", result?);
//!             return Ok(());
//!         }
//!     }
//!     let wait = producer.poll_timeout().map_or(Duration::MAX, |due| due.duration_since(now().monotonic));
//!     match arrived.recv_timeout(wait) {
//!         Ok((connection, Some(bytes))) => producer.handle_bytes(now(), connection, bytes.into()),
//!         Ok((connection, None)) => producer.handle_closed(now(), connection, "closed by the peer"),
//!         Err(_) => producer.handle_timeout(now()),
//!     }
//! }
//! # }
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `std` (default) | Lets dependencies detect SIMD. Without it the crate needs only `alloc` |
//! | `lz4`, `zstd` | Those compression formats; zlib is always there |
//! | `serde` | `Serialize` and `Deserialize` for messages, receipts, settings and statistics |
//! | `arbitrary`, `proptest` | The module `generate`: valid frames, commands, messages and retry inputs for those libraries |

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

pub mod acl;
pub mod admin;
pub mod broker;
mod client;
pub mod consumer;
pub mod filter;
#[cfg(any(feature = "arbitrary", test))]
pub mod generate;
mod machine;
pub mod message;
pub mod namesrv;
pub mod producer;
pub mod remoting;
mod replication;
pub mod route;
pub mod send;
pub mod storage;
mod time;
pub mod trace;
pub mod wire;

pub use machine::{Action, Addresses, ConnectionId, Machine};
pub use time::{Instant, Now};

/// A hash map without a random seed, so that the same inputs give the same outputs.
pub(crate) type HashMap<K, V> = hashbrown::HashMap<K, V, rustc_hash::FxBuildHasher>;
