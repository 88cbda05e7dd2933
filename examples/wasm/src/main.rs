//! A producer sends to a broker that a name server points it to. Bytes pass between them in memory and the time is a
//! counter, so this runs where there are no sockets, clocks or threads. `.ci/other-targets` runs it as WebAssembly
//! under Node, and `cargo run -p wasm-example` natively.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use ogive_core::broker::{Broker, BrokerConfig};
use ogive_core::message::Message;
use ogive_core::namesrv::{NameServer, NameServerConfig};
use ogive_core::producer::{Event, Producer, ProducerConfig, SendOptions};
use ogive_core::send::Mode;
use ogive_core::storage::MemoryStore;
use ogive_core::{Action, Addresses, ConnectionId, Machine, Now};

const NAME_SERVER: &str = "127.0.0.1:9876";
const MESSAGE_COUNT: u64 = 100;

fn main() -> Result<(), Box<dyn Error>> {
    // A real program gets the time and the seeds from its host, such as `Date.now()` and `Math.random()`.
    let mut now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
    let mut cluster = Cluster::new(now)?;
    while !cluster.broker.is_registered() {
        now += Duration::from_millis(1);
        cluster.step(now);
    }

    for number in 0..MESSAGE_COUNT {
        // The later bodies are large enough to be compressed.
        let message = Message::new("orders", format!("order {number}. ").repeat(1 + 10 * number as usize));
        let outgoing = cluster.producer.preparer().message(message, Mode::Pipelined, SendOptions::new())?;
        cluster.producer.send(now, outgoing).map_err(|_| "the producer has no room")?;
    }
    let mut acknowledged = 0;
    while acknowledged < MESSAGE_COUNT {
        now += Duration::from_millis(1);
        cluster.step(now);
        while let Some(event) = cluster.producer.poll_event() {
            if let Event::Sent { result, .. } = event {
                result?;
                acknowledged += 1;
            }
        }
    }

    let queues = cluster.broker.queues().filter(|(topic, ..)| *topic == "orders");
    let stored: u64 = queues.map(|(.., bounds)| bounds.max).sum();
    assert_eq!(stored, MESSAGE_COUNT);
    println!("the broker has stored {stored} messages");
    Ok(())
}

/// The three machines, and the connection between each two once it has been asked for.
struct Cluster {
    producer: Producer,
    broker: Broker,
    store: MemoryStore,
    name_server: NameServer,
    producer_to_broker: Option<Connection>,
    producer_to_name_server: Option<Connection>,
    broker_to_name_server: Option<Connection>,
}

impl Cluster {
    fn new(now: Now) -> Result<Self, Box<dyn Error>> {
        let config = BrokerConfig::default().with_name_servers(vec![NAME_SERVER.into()]);
        let store = config.memory_store(16 << 20);
        Ok(Self {
            producer: Producer::new(ProducerConfig::new("shop").name_servers(NAME_SERVER), now, 1)?,
            broker: Broker::new(config, store.recovered(), now, 2)?,
            store,
            name_server: NameServer::new(NameServerConfig::default()),
            producer_to_broker: None,
            producer_to_name_server: None,
            broker_to_name_server: None,
        })
    }

    /// Gives each machine the time, opens the connections that they ask for, and moves their bytes once.
    fn step(&mut self, now: Now) {
        let Self { producer, broker, store, name_server, .. } = self;
        producer.handle_timeout(now);
        broker.handle_timeout(now);
        name_server.handle_timeout(now);

        // These connections never fail or fill up and are all served at each step, so only `Connect` matters.
        while let Some(action) = producer.poll_action() {
            match action {
                Action::Connect { connection, address } if &*address == NAME_SERVER => {
                    self.producer_to_name_server = Some(Connection::open(now, producer, connection, name_server));
                }
                Action::Connect { connection, .. } => {
                    self.producer_to_broker = Some(Connection::open(now, producer, connection, broker));
                }
                _ => {}
            }
        }
        while let Some(action) = broker.poll_action() {
            if let Action::Connect { connection, .. } = action {
                self.broker_to_name_server = Some(Connection::open(now, broker, connection, name_server));
            }
        }

        if let Some(connection) = &self.producer_to_broker {
            connection.exchange(now, producer, broker);
        }
        if let Some(connection) = &self.producer_to_name_server {
            connection.exchange(now, producer, name_server);
        }
        if let Some(connection) = &self.broker_to_name_server {
            connection.exchange(now, broker, name_server);
        }
        while let Some(batch) = broker.poll_storage() {
            store.submit(batch).for_each(|completion| broker.handle_storage(now, completion));
        }
    }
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
