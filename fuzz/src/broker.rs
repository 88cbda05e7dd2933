//! A broker on a store in memory, with one client.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use ogive_core::broker::{Broker, BrokerConfig, Event};
use ogive_core::storage::MemoryStore;
use ogive_core::wire::{Decoder, Frame};
use ogive_core::{Action, Addresses, ConnectionId, Machine, Now};

/// Longer than a pull is held, and than a client gets to answer the broker.
const LONGEST_WAIT: Duration = Duration::from_secs(61);

/// Checks that each request gets one answer.
pub struct TestBroker {
    broker: Broker,
    store: MemoryStore,
    now: Now,
    client: ConnectionId,
    last_opaque: i32,
    unanswered: BTreeMap<ConnectionId, BTreeSet<i32>>,
    pop_time: String,
}

impl Default for TestBroker {
    fn default() -> Self {
        Self::start(crate::START, config().memory_store(1 << 20))
    }
}

impl TestBroker {
    /// Sends a request, under an opaque of its own. One that cannot be encoded is left out.
    pub fn ask(&mut self, mut request: Frame) {
        self.last_opaque += 1;
        request.head.opaque = self.last_opaque;
        let Ok(bytes) = request.try_encode() else { return };
        self.unanswered.entry(self.client).or_default().insert(self.last_opaque);
        self.broker.handle_bytes(self.now, self.client, bytes);
    }

    /// What it takes to make a typed call: the broker, the time and the client's connection.
    pub fn parts(&mut self) -> (&mut Broker, Now, ConnectionId) {
        (&mut self.broker, self.now, self.client)
    }

    /// The `popTime` of the last POP or change that has succeeded.
    pub fn pop_time(&self) -> &str {
        &self.pop_time
    }

    /// Makes further requests go on a new connection.
    pub fn reconnect(&mut self) {
        self.client = connect(&mut self.broker, self.now);
    }

    /// Starts a new broker on what the store has.
    pub fn crash(self) -> Self {
        Self { pop_time: self.pop_time, ..Self::start(self.now, self.store) }
    }

    /// Checks that every request is answered, that the broker closes, and that it starts again on what it has saved.
    pub fn finish(mut self) {
        self.wait(LONGEST_WAIT);
        assert!(self.unanswered.values().all(BTreeSet::is_empty), "no answer to {:?}", self.unanswered);

        self.broker.close(self.now);
        self.wait(Duration::from_secs(3));
        assert!(std::iter::from_fn(|| self.broker.poll_event()).any(|event| event == Event::Closed));
        self.crash().wait(Duration::ZERO);
    }

    /// Lets time pass, and the store run.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.run_until_idle();
        while let Some(deadline) = self.broker.poll_timeout().filter(|&deadline| deadline <= end.monotonic) {
            self.now += deadline.duration_since(self.now.monotonic);
            self.broker.handle_timeout(self.now);
            self.run_until_idle();
        }
        self.now = end;
    }

    fn start(now: Now, store: MemoryStore) -> Self {
        let mut broker = Broker::new(config(), store.recovered(), now, 1).expect("it can read what it has saved");
        Self {
            client: connect(&mut broker, now),
            broker,
            store,
            now,
            last_opaque: 0,
            unanswered: BTreeMap::new(),
            pop_time: String::new(),
        }
    }

    fn run_until_idle(&mut self) {
        loop {
            if let Some(action) = self.broker.poll_action() {
                match action {
                    Action::Transmit(connection) => while self.transmit(connection) {},
                    Action::Close(connection) => {
                        self.unanswered.remove(&connection);
                        if connection == self.client {
                            self.reconnect();
                        }
                    }
                    Action::Connect { address, .. } => panic!("a request made the broker dial {address:?}"),
                    Action::PauseReading(_) | Action::ResumeReading(_) => {}
                }
            } else if let Some(batch) = self.broker.poll_storage() {
                self.store.submit(batch).for_each(|completion| self.broker.handle_storage(self.now, completion));
            } else {
                return;
            }
        }
    }

    fn transmit(&mut self, connection: ConnectionId) -> bool {
        let mut chunks = Vec::new();
        self.broker.poll_transmit(self.now, connection, &mut chunks);
        let mut bytes = Bytes::from(chunks.concat());
        let mut decoder = Decoder::default();
        self.broker.handle_written(self.now, connection, bytes.len());
        while !bytes.is_empty() {
            let Frame { head, fields, .. } = decoder.decode(&mut bytes).unwrap().expect("the frame is whole");
            if let Some(pop_time) = fields.get("popTime").filter(|_| head.code == 0) {
                self.pop_time = pop_time.into();
            }
            let was_open = |open: &mut BTreeSet<_>| open.remove(&head.opaque);
            assert!(!head.is_response() || self.unanswered.get_mut(&connection).is_some_and(was_open), "{head:?}");
        }
        !chunks.is_empty()
    }
}

fn config() -> BrokerConfig {
    BrokerConfig::default().with_sql_filters(true).with_max_transaction_checks(2)
}

fn connect(broker: &mut Broker, now: Now) -> ConnectionId {
    let local = ([127, 0, 0, 1], 10_911).into();
    let peer = ([127, 0, 0, 1], 50_000).into();
    broker.handle_accepted(now, Addresses { local, peer })
}
