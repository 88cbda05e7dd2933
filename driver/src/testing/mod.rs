//! A cluster for tests: in memory, on free ports, with faults and a clock that the test controls.

mod delivery;
mod fault;
mod invisible;
mod retries;

use std::fmt;
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::time::Duration;

pub use delivery::TestDelivery;
pub use fault::Fault;
use fault::Faults;
use invisible::Change;
use ogive_core::broker::BrokerConfig;
use ogive_core::message::{Message, Queue, Record};
use ogive_core::namesrv::NameServerConfig;
use ogive_core::storage::MemoryStore;
use ogive_core::wire::MAX_FRAME_BYTES;
pub(crate) use retries::note_retry;
use retries::{HoldRetries, Retries};

use crate::engine::Hosted;
use crate::server::broker::{Additions, HostedBroker, RunningBroker, Storage};
use crate::server::{MEMORY_BYTES, NameServer};
use crate::{Clock, Runtime, SocketOptions};

/// How long [`TestCluster::wait_for_messages`] waits.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A name server and brokers inside a test. Dropping it stops them. Its methods panic instead of returning errors.
pub struct TestCluster<R> {
    address: String,
    brokers: Vec<TestBroker<R>>,
    _name_server: NameServer<R>,
}

impl<R: Runtime> TestCluster<R> {
    /// Starts one broker, `broker-a`, with SQL92 filters and the trace topic on.
    pub async fn start() -> Self {
        Self::start_with([BrokerConfig::default().with_sql_filters(true).with_trace_topic(true)]).await
    }

    /// Starts a broker for each of these settings, which need different names. Their ports and name servers are
    /// replaced.
    pub async fn start_with(brokers: impl IntoIterator<Item = BrokerConfig>) -> Self {
        Self::start_all(brokers, &Extras::default()).await
    }

    /// Like [`start_with`](Self::start_with), and each broker also serves gRPC, with the adapter's `Grpc` as `service`.
    /// Faults and the clock hold for those clients too.
    #[cfg(feature = "grpc")]
    pub async fn start_with_grpc(
        service: impl crate::grpc::Service,
        brokers: impl IntoIterator<Item = BrokerConfig>,
    ) -> Self {
        let grpc = Some(crate::grpc::Setup { service: std::sync::Arc::new(service), is_optional: false });
        Self::start_all(brokers, &Extras { grpc }).await
    }

    async fn start_all(brokers: impl IntoIterator<Item = BrokerConfig>, extras: &Extras) -> Self {
        let settings: Vec<_> = brokers.into_iter().collect();
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        let name_server = NameServer::start(any_port, NameServerConfig::default()).await;
        let name_server = name_server.unwrap_or_else(|error| panic!("{error}"));
        let address = name_server.address().to_string();
        let mut brokers = Vec::<TestBroker<R>>::new();
        for settings in settings {
            assert!(
                brokers.iter().all(|other| other.name() != settings.name()),
                "two brokers are called {}",
                settings.name()
            );
            let settings = settings.with_port(0).with_grpc_port(None).with_name_servers(vec![address.clone()]);
            let store = settings.memory_store(MEMORY_BYTES);
            let faults = Faults::default();
            let retries = Retries::default();
            let running = TestBroker::<R>::run(settings, store, &faults, &retries, extras, Duration::ZERO).await;
            retries.watch(running.settings().listen_address().port());
            brokers.push(TestBroker { running, faults, retries, extras: extras.clone(), runtime: PhantomData });
        }
        Self { address, brokers, _name_server: name_server }
    }

    /// The name server's address, for clients in any language.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The first broker's gRPC address, from which a client finds the others. See [`TestBroker::grpc_address`].
    #[cfg(feature = "grpc")]
    pub fn grpc_address(&self) -> String {
        self.brokers[0].grpc_address()
    }

    /// One of the brokers, in the order in which they were given.
    pub fn broker(&mut self, index: usize) -> &mut TestBroker<R> {
        &mut self.brokers[index]
    }

    /// What is stored in `topic`, broker by broker. A delayed or transactional message is there once it is due.
    pub fn messages(&self, topic: &str) -> Vec<StoredMessage> {
        self.brokers.iter().flat_map(|broker| broker.messages(topic)).collect()
    }

    /// Waits until `topic` has at least `count` [messages](Self::messages), and gives them all. It is for those that
    /// nobody acknowledges to the test: oneway sends, commits, and what a handler sends. Panics after 30 s on the
    /// runtime's clock.
    pub async fn wait_for_messages(&self, topic: &str, count: usize) -> Vec<StoredMessage> {
        let clock = R::clock();
        let deadline = clock.instant() + WAIT_TIMEOUT;
        loop {
            let messages = self.messages(topic);
            if messages.len() >= count {
                return messages;
            }
            assert!(
                clock.instant() < deadline,
                "{topic:?} has {} of {count} messages after {WAIT_TIMEOUT:?}",
                messages.len()
            );
            R::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Moves every broker's wall clock forward, so that delays, timers and check-backs come due at once. Connections
    /// and clients keep the runtime's time. By default a transaction is checked within 66 s.
    ///
    /// The jump also counts for each message on which a consumer in this process has already called
    /// [`retry`](crate::consumer::PendingMessage::retry), even if the broker has not heard of that yet.
    ///
    /// It ends the invisible times of popped messages too. A group that has members keeps what they hold, as they would
    /// have renewed it, and gets only what they have retried or dropped.
    pub fn advance_clock(&self, duration: Duration) {
        for broker in &self.brokers {
            broker.running.engine.advance_unix_clock(duration);
            let TestBroker { running, retries, .. } = broker;
            let advance = |hosted: &mut HostedBroker, now| retries.advance_clock(hosted.machine(), now, duration);
            if running.engine.update_if_running(advance).is_none() {
                retries.advance_stopped_clock(duration);
            }
        }
    }
}

impl<R> fmt::Debug for TestCluster<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCluster").field("address", &self.address).field("brokers", &self.brokers).finish()
    }
}

/// One broker of a [`TestCluster`].
pub struct TestBroker<R> {
    running: RunningBroker,
    faults: Faults,
    retries: Retries,
    extras: Extras,
    runtime: PhantomData<R>,
}

/// What a broker serves beside remoting.
#[derive(Clone, Default)]
struct Extras {
    #[cfg(feature = "grpc")]
    grpc: Option<crate::grpc::Setup>,
}

impl Extras {
    fn additions(&self) -> Additions {
        Additions {
            setups: Vec::new(),
            #[cfg(feature = "grpc")]
            grpc: self.grpc.clone(),
        }
    }
}

impl<R: Runtime> TestBroker<R> {
    /// Its name.
    pub fn name(&self) -> &str {
        self.running.settings().name()
    }

    /// Its `host:port`.
    pub fn address(&self) -> String {
        self.running.settings().advertised_address()
    }

    /// The `host:port` at which it serves gRPC. Panics unless it came from [`TestCluster::start_with_grpc`].
    #[cfg(feature = "grpc")]
    pub fn grpc_address(&self) -> String {
        self.running.settings().grpc_address().expect("the cluster was started without gRPC")
    }

    /// What it has stored in `topic`, oldest first.
    pub fn messages(&self, topic: &str) -> Vec<StoredMessage> {
        let records = self.running.engine.inspect(|hosted| hosted.memory.as_ref().map(|store| store.records(topic)));
        let read = |record: Record<'_>| StoredMessage {
            message: record.to_message(MAX_FRAME_BYTES).unwrap_or_else(|error| panic!("{error}")),
            queue: Queue::new(topic, self.name(), record.queue_id),
            queue_offset: record.queue_offset,
        };
        let records = records.expect("a test broker's store is in memory");
        records.iter().map(|bytes| read(Record::parse(bytes).expect("the store holds records").0)).collect()
    }

    /// Treats requests as `fault` says, in place of any earlier fault.
    pub fn inject(&self, fault: Fault) {
        self.faults.set(Some(fault));
    }

    /// Ends the fault.
    pub fn heal(&self) {
        self.faults.set(None);
    }

    /// How many requests have met a fault so far.
    pub fn fault_count(&self) -> u64 {
        self.faults.count()
    }

    /// Stops it as a crash would. It keeps its messages, but not the consumer offsets of its last seconds.
    pub async fn kill(&mut self) {
        self.running.engine.stop();
        self.running.engine.stopped().await;
    }

    /// Stops it cleanly.
    pub async fn stop(&mut self) {
        self.running.close().await.unwrap_or_else(|error| panic!("{error}"));
    }

    /// Starts it again with the same port, store and clock, after a clean stop if it is still running.
    pub async fn restart(&mut self) {
        self.stop().await;
        let store =
            self.running.engine.inspect(|hosted| hosted.memory.take()).expect("a test broker's store is in memory");
        let settings = self.running.settings().clone();
        let clock_offset = self.running.engine.unix_clock_offset();
        self.running = Self::run(settings, store, &self.faults, &self.retries, &self.extras, clock_offset).await;
    }

    async fn run(
        settings: BrokerConfig,
        store: MemoryStore,
        faults: &Faults,
        retries: &Retries,
        extras: &Extras,
        clock_offset: Duration,
    ) -> RunningBroker {
        let faults = faults.clone();
        let (held, held_retries) = async_channel::unbounded();
        let hold_retries = HoldRetries { retries: retries.clone(), held };
        let mut additions = extras.additions();
        additions.setups.push(Box::new(|broker| {
            broker.add_hook(faults);
            broker.add_hook(hold_retries);
        }));
        let running =
            RunningBroker::start::<R>(settings, Storage::Memory(store), SocketOptions::default(), additions).await;
        let running = running.unwrap_or_else(|error| panic!("{error}"));
        running.engine.advance_unix_clock(clock_offset);
        let engine = running.engine.clone();
        let retries = retries.clone();
        running.engine.spawn_until_stopped::<R>(async move {
            while let Ok((request, clock_offset)) = held_retries.recv().await {
                match Change::of(&request) {
                    Some(change) => {
                        engine
                            .input(|broker, now| retries.process_change(broker, now, &request, &change, clock_offset));
                    }
                    None => {
                        engine.input_at_unix_clock_offset(clock_offset, |broker, now| broker.process(now, &request));
                    }
                }
            }
        });
        running.registered(running.settings().name_servers()).await;
        running
    }
}

impl<R> fmt::Debug for TestBroker<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestBroker").field("name", &self.running.settings().name()).finish_non_exhaustive()
    }
}

/// A message as a [`TestBroker`] holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredMessage {
    /// The message, decompressed, with the properties that the producer and the broker added.
    pub message: Message,
    /// Its queue.
    pub queue: Queue,
    /// Its position there.
    pub queue_offset: u64,
}
