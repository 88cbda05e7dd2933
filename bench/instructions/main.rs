//! `instructions COUNT` sends so many messages of 1 KiB through the core's producer and broker, with 256 in flight.
//!
//! It has no socket, thread, clock or entropy, so each run executes the same instructions, which
//! `.ci/instructions` counts.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{env, iter};

use bytes::Bytes;
use ogive_core::broker::{Broker, BrokerConfig};
use ogive_core::message::Message;
use ogive_core::namesrv::{NameServer, NameServerConfig};
use ogive_core::producer::{Event, Producer, ProducerConfig, SendOptions};
use ogive_core::send::Mode;
use ogive_core::storage::{Batch, Completion, MemoryStore};
use ogive_core::{Action, Addresses, ConnectionId, Machine, Now};

const NAME_SERVER: &str = "127.0.0.1:9876";
const IN_FLIGHT: usize = 256;

fn main() -> Result<(), Box<dyn Error>> {
    let count: usize = env::args().nth(1).ok_or("usage: instructions COUNT")?.parse()?;
    let mut cluster = Cluster::new()?;
    while !cluster.broker.is_registered() {
        cluster.step();
    }

    let (preparer, topic, body) = (cluster.producer.preparer(), Arc::<str>::from("load"), Bytes::from(vec![7; 1024]));
    let (mut sent, mut acknowledged) = (0, 0);
    while acknowledged < count {
        while sent < count.min(acknowledged + IN_FLIGHT) {
            let message = Message::new(topic.clone(), body.clone()).with_tag("tag");
            let outgoing = preparer.message(message, Mode::Pipelined, SendOptions::new())?;
            cluster.producer.send(cluster.now, outgoing).map_err(|_| "the producer has no room")?;
            sent += 1;
        }
        cluster.step();
        while let Some(event) = cluster.producer.poll_event() {
            if let Event::Sent { result, .. } = event {
                result?;
                acknowledged += 1;
            }
        }
    }
    Ok(())
}

struct Cluster {
    now: Now,
    producer: Producer,
    broker: Broker,
    store: MemoryStore,
    name_server: NameServer,
    producer_to_broker: Option<Connection>,
    producer_to_name_server: Option<Connection>,
    broker_to_name_server: Option<Connection>,
}

impl Cluster {
    fn new() -> Result<Self, Box<dyn Error>> {
        let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
        let config = BrokerConfig::default().with_name_servers(vec![NAME_SERVER.into()]);
        let store = config.memory_store(1 << 30);
        Ok(Self {
            now,
            producer: Producer::new(ProducerConfig::new("load").name_servers(NAME_SERVER), now, 1)?,
            broker: Broker::new(config, store.recovered(), now, 2)?,
            store,
            name_server: NameServer::new(NameServerConfig::default()),
            producer_to_broker: None,
            producer_to_name_server: None,
            broker_to_name_server: None,
        })
    }

    /// Lets a millisecond pass, opens the connections that are asked for, and moves their bytes once.
    fn step(&mut self) {
        self.now += Duration::from_millis(1);
        let now = self.now;
        let Self { producer, broker, store, name_server, .. } = self;
        producer.handle_timeout(now);
        broker.handle_timeout(now);

        // These connections never fail or fill up and are all served at each step, so only `Connect` matters.
        while let Some(action) = producer.poll_action() {
            let Action::Connect { connection, address } = action else { continue };
            if &*address == NAME_SERVER {
                self.producer_to_name_server = Some(Connection::open(now, producer, connection, name_server));
            } else {
                self.producer_to_broker = Some(Connection::open(now, producer, connection, broker));
            }
        }
        while let Some(action) = broker.poll_action() {
            let Action::Connect { connection, .. } = action else { continue };
            self.broker_to_name_server = Some(Connection::open(now, broker, connection, name_server));
        }

        self.producer_to_broker.iter().for_each(|connection| connection.exchange(now, producer, broker));
        self.producer_to_name_server.iter().for_each(|connection| connection.exchange(now, producer, name_server));
        self.broker_to_name_server.iter().for_each(|connection| connection.exchange(now, broker, name_server));
        while let Some(batch) = broker.poll_storage() {
            run_store(store, batch).into_iter().for_each(|completion| broker.handle_storage(now, completion));
        }
        iter::from_fn(|| broker.poll_event()).for_each(drop);
    }
}

/// The count leaves this function out by its name, because a server has another store.
#[inline(never)]
fn run_store(store: &mut MemoryStore, batch: Batch) -> Vec<Completion> {
    store.submit(batch).collect()
}

/// The ids by which the two ends know one connection.
struct Connection {
    client: ConnectionId,
    server: ConnectionId,
}

impl Connection {
    fn open(now: Now, client: &mut impl Machine, id: ConnectionId, server: &mut impl Machine) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let addresses = Addresses { local: address, peer: address };
        client.handle_connected(now, id, addresses);
        Self { client: id, server: server.handle_accepted(now, addresses) }
    }

    fn exchange(&self, now: Now, client: &mut impl Machine, server: &mut impl Machine) {
        transfer(now, client, self.client, server, self.server);
        transfer(now, server, self.server, client, self.client);
    }
}

fn transfer(now: Now, from: &mut impl Machine, from_id: ConnectionId, to: &mut impl Machine, to_id: ConnectionId) {
    let mut chunks = Vec::new();
    from.poll_transmit(now, from_id, &mut chunks);
    for chunk in chunks {
        from.handle_written(now, from_id, chunk.len());
        to.handle_bytes(now, to_id, chunk);
    }
}
