//! A broker over the in-memory store, with a clock that the test moves.

mod admin;
mod clock;
mod closing;
mod consume;
mod damage;
mod delay;
mod deletion;
mod elected;
mod extend;
mod hidden_queues;
mod lag;
mod lifecycle;
mod lost_documents;
mod many_topics;
mod memory;
mod mixed_set;
mod pop;
mod processors;
mod recall;
mod scale;
mod send;
mod sent_on;
mod separate_reads;
mod settings;
mod size_limits;
mod slave_reads;
mod text;
mod tools;
mod transaction;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::iter;
use core::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;

use super::*;
use crate::message::{OffsetId, PropertiesBuf, Record};
use crate::storage::{self, MemoryStore, QueueName, Reply};
use crate::wire::commands::*;
use crate::wire::{Decoder, Encoding, Frame, Head, Permissions, RequestCode, ResponseCode, SysFlag, WriteFields, json};
use crate::{Action, Addresses, ConnectionId};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
/// The unique keys of a message that a power loss took, and of the one that got its place in the log.
const LOST_KEY: &str = "7F000001FC76CFC931074B5720840001";
const SUCCESSOR_KEY: &str = "7F000001FC76CFC931074B5720840002";
const HOUR: Duration = Duration::from_secs(3600);
const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);
const PEER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 7)), 5000);

/// A send to queue 0 of [`TOPIC`], which it creates with four queues.
const SEND: SendRequest<'_> = SendRequest {
    producer_group: "shop",
    topic: TOPIC,
    template_topic: Some("TBW102"),
    template_queue_count: 4,
    queue_id: 0,
    sys_flag: SysFlag(0),
    born_ms: 1234,
    flag: 0,
    properties: None,
    reconsume_times: None,
    unit_mode: None,
    max_reconsume_times: None,
    batch: None,
    broker_name: None,
};

/// A pull of everything from the start of that queue, which does not wait.
const PULL: PullRequest<'_> = PullRequest {
    group: GROUP,
    topic: TOPIC,
    queue_id: 0,
    queue_offset: 0,
    max_count: 32,
    max_bytes: None,
    flags: PullFlags::EXPRESSION,
    commit_offset: 0,
    wait_ms: 15_000,
    expression: None,
    expression_type: None,
    subscription_version: 0,
    broker_name: None,
};

struct Rig {
    broker: Broker,
    store: MemoryStore,
    disk: Disk,
    held_syncs: Vec<u64>,
    now: Now,
    /// The connection that requests go on.
    client: ConnectionId,
    inboxes: BTreeMap<ConnectionId, Vec<Frame>>,
    dialled: Vec<ConnectionId>,
    closed: Vec<ConnectionId>,
    /// The connections whose clients read nothing.
    stalled: BTreeSet<ConnectionId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Disk {
    Working,
    /// Takes no batch.
    Stalled,
    /// Writes, but ends no sync.
    Unsynced,
}

impl Rig {
    fn new() -> Self {
        Self::with(BrokerConfig::default())
    }

    fn with(config: BrokerConfig) -> Self {
        let store = MemoryStore::new(64 << 20, Duration::MAX, &config.delay_levels);
        let now = Now::new(Duration::ZERO, Duration::from_secs(1_700_000_000));
        Self::over(store, now, config.with_idle_timeout(SECOND * 100_000_000))
    }

    fn over(store: MemoryStore, now: Now, config: BrokerConfig) -> Self {
        let mut rig = Self {
            broker: Broker::new(config, store.recovered(), now, 1).unwrap(),
            store,
            disk: Disk::Working,
            held_syncs: Vec::new(),
            now,
            client: ConnectionId(0),
            inboxes: BTreeMap::new(),
            dialled: Vec::new(),
            closed: Vec::new(),
            stalled: BTreeSet::new(),
        };
        rig.connect();
        rig
    }

    /// Starts a new broker on whatever has reached the store.
    fn crash(&mut self) {
        *self = Self::over(self.store.clone(), self.now, self.broker.config().clone());
    }

    /// Starts a new broker with a document that another has left.
    fn inherit(&mut self, name: &'static str, content: impl Into<Bytes>) {
        let mut batch = Batch::new(0);
        batch.push(Request::Save { name, content: content.into() });
        batch.request_sync();
        self.store.submit(batch).for_each(drop);
        self.crash();
    }

    fn restart(&mut self) {
        self.broker.close(self.now);
        self.run();
        assert_eq!(self.events().last(), Some(&Event::Closed));
        self.crash();
    }

    /// Moves to a new connection.
    fn connect(&mut self) -> ConnectionId {
        self.client =
            self.broker.handle_accepted(self.now, Addresses { local: self.broker.parts.env.store_host, peer: PEER });
        self.client
    }

    /// Runs the store and the sockets until nothing is left to do.
    fn run(&mut self) {
        loop {
            if let Some(action) = self.broker.poll_action() {
                self.act(action);
            } else if !self.run_batch() {
                return;
            }
        }
    }

    fn run_batch(&mut self) -> bool {
        let Some(batch) = (self.disk != Disk::Stalled).then(|| self.broker.poll_storage()).flatten() else {
            return false;
        };
        for completion in self.store.submit(batch) {
            match completion {
                Completion::Synced { through, .. } if self.disk == Disk::Unsynced => self.held_syncs.push(through),
                completion => self.broker.handle_storage(self.now, completion),
            }
        }
        true
    }

    fn end_syncs(&mut self, result: Result<(), storage::Error>) {
        self.disk = Disk::Working;
        let through = self.held_syncs.drain(..).next_back().unwrap();
        self.broker.handle_storage(self.now, Completion::Synced { through, result });
        self.run();
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Connect { connection, .. } => {
                self.dialled.push(connection);
                self.broker.handle_connected(self.now, connection, Addresses { local: PEER, peer: PEER });
            }
            Action::Transmit(connection) if self.stalled.contains(&connection) => {}
            Action::Transmit(connection) => loop {
                let mut chunks = Vec::new();
                self.broker.poll_transmit(self.now, connection, &mut chunks);
                if chunks.is_empty() {
                    return;
                }
                let (mut bytes, mut decoder) = (Bytes::from(chunks.concat()), Decoder::default());
                self.broker.handle_written(self.now, connection, bytes.len());
                self.inboxes
                    .entry(connection)
                    .or_default()
                    .extend(iter::from_fn(|| decoder.decode(&mut bytes).unwrap()));
            },
            Action::Close(connection) => self.closed.push(connection),
            Action::PauseReading(_) | Action::ResumeReading(_) => {}
        }
    }

    /// Lets time pass, waking the broker only when it has asked for that.
    fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.run();
        while let Some(deadline) = self.broker.poll_timeout().filter(|&deadline| deadline <= end.monotonic) {
            self.now += deadline.duration_since(self.now.monotonic);
            self.broker.handle_timeout(self.now);
            self.run();
            assert!(self.broker.poll_timeout().is_none_or(|next| next > self.now.monotonic), "the broker spins");
        }
        self.now = end;
    }

    fn events(&mut self) -> Vec<Event> {
        iter::from_fn(|| self.broker.poll_event()).collect()
    }

    /// Hands the broker a request, and lets nothing else happen yet.
    fn post(&mut self, code: RequestCode, fields: &dyn WriteFields, body: impl Into<Bytes>) {
        let request = Frame::new(Head::request(Encoding::Binary, code, 0), fields).with_body(body);
        self.broker.handle_bytes(self.now, self.client, request.encode());
    }

    fn responses(&mut self) -> Vec<Frame> {
        self.take(self.client, true)
    }

    /// The broker's own requests.
    fn requests_on(&mut self, connection: ConnectionId) -> Vec<Frame> {
        self.take(connection, false)
    }

    fn take(&mut self, connection: ConnectionId, responses: bool) -> Vec<Frame> {
        self.run();
        let inbox = self.inboxes.entry(connection).or_default();
        inbox.extract_if(.., |frame| frame.head.is_response() == responses).collect()
    }

    fn answer(&mut self, connection: ConnectionId, request: &Frame, code: ResponseCode) {
        self.broker.handle_bytes(self.now, connection, Frame::new(request.head.response(code), &()).encode());
    }

    fn ask(&mut self, code: RequestCode, fields: &dyn WriteFields, body: impl Into<Bytes>) -> Frame {
        self.post(code, fields, body);
        only(self.responses())
    }

    fn send(&mut self, header: SendRequest<'_>, body: &str) -> Frame {
        self.ask(RequestCode::SEND_MESSAGE, &header, body.to_string())
    }

    fn send_with(&mut self, properties: &[(&str, &str)], body: &str) -> Frame {
        let properties = PropertiesBuf::from_iter(properties.iter().copied());
        self.send(SendRequest { properties: Some(properties.as_str()), ..SEND }, body)
    }

    fn pull(&mut self, header: PullRequest<'_>) -> Frame {
        self.ask(RequestCode::PULL_MESSAGE, &header, "")
    }

    fn heartbeat(&mut self, client_id: &str, producers: &[&str], consumers: Vec<ConsumerData>) -> Frame {
        let producers = producers.iter().map(|&group| ProducerData { group: group.into() }).collect();
        let heartbeat = Heartbeat { client_id: client_id.into(), producers, consumers, is_short: false };
        self.ask(RequestCode::HEART_BEAT, &(), json::to_vec(&heartbeat))
    }

    /// The records of a queue, read from the store itself.
    fn stored(&mut self, topic: &str, queue_id: u32) -> Bytes {
        self.run();
        let mut batch = Batch::new(0);
        let one = storage::Read::one(QueueName::new(topic, queue_id), 0);
        batch.push(Request::Read(storage::Read { max_count: 1024, max_scan: 1024, max_bytes: 256 << 10, ..one }));
        batch.execute(&mut self.store);
        let Some(Ok(Reply::Page(page))) = batch.replies().next() else { panic!("the read failed") };
        page.records
    }

    /// The bodies in queue 0 of [`TOPIC`].
    fn delivered(&mut self) -> Vec<String> {
        bodies(&self.stored(TOPIC, 0))
    }

    /// Where a search puts `time_ms` in queue 0 of [`TOPIC`].
    fn offset_at(&mut self, time_ms: i64) -> i64 {
        let header = SearchOffsetRequest { topic: TOPIC, time_ms, ..Default::default() };
        self.ask(RequestCode::SEARCH_OFFSET_BY_TIMESTAMP, &header, "").fields.parse::<OffsetResponse>().unwrap().offset
    }

    /// Fills the store, so that it refuses appends until [`make_room`](Self::make_room).
    fn fill_store(&mut self) {
        let mut size = 4 << 20;
        while size > 0 {
            if self.send(SendRequest { topic: "f", ..SEND }, &"x".repeat(size)).head.code != 0 {
                size /= 2;
            }
        }
    }

    fn make_room(&mut self) {
        self.delete_topic("f");
    }

    /// Lets a client that has stalled read again.
    fn resume_reading(&mut self, connection: ConnectionId) {
        self.stalled.remove(&connection);
        self.act(Action::Transmit(connection));
    }

    fn bounds(&self, topic: &str, queue_id: u32) -> Bounds {
        self.broker.parts.log.queues().bounds(topic, queue_id)
    }

    fn put_topic(&mut self, topic: TopicConfig) {
        self.broker.parts.catalog.topics.put(self.now.unix_ms, topic).unwrap();
    }

    fn put_group(&mut self, group: GroupConfig) {
        self.broker.parts.catalog.groups.put(self.now.unix_ms, group).unwrap();
    }

    /// Deletes a topic, on a connection of its own.
    fn delete_topic(&mut self, topic: &str) {
        let client = self.client;
        self.connect();
        assert_eq!(self.ask(RequestCode::DELETE_TOPIC_IN_BROKER, &TopicRequest { topic }, "").head.code, 0);
        self.client = client;
    }

    /// Stores a record as it is, as another broker might have.
    fn append(&mut self, record: &Record<'_>) {
        self.broker.parts.log.append_until_durable(
            record,
            log::Origin::Client,
            Pending::Scheduled(work::Task::OpOfCopy),
        );
    }
}

#[track_caller]
fn only<T: fmt::Debug>(mut items: Vec<T>) -> T {
    assert_eq!(items.len(), 1, "{items:?}");
    items.remove(0)
}

#[track_caller]
fn assert_refused(response: &Frame, code: ResponseCode, cause: &str) {
    assert!(response.response_code() == code && response.remark().contains(cause), "{response:?}");
}

fn records(bytes: &[u8]) -> Vec<Record<'_>> {
    Record::parse_all(bytes).map(Result::unwrap).collect()
}

fn bodies(bytes: &[u8]) -> Vec<String> {
    records(bytes).iter().map(|record| String::from_utf8_lossy(record.body).into()).collect()
}

fn codes(frames: &[Frame]) -> Vec<i32> {
    frames.iter().map(|frame| frame.head.code).collect()
}

#[track_caller]
fn log_offset(acknowledgement: &Frame) -> u64 {
    let response: SendResponse<'_> = acknowledgement.fields.parse().unwrap();
    response.offset_ids.parse::<OffsetId>().unwrap().log_offset
}

fn failed_sync() -> Result<(), storage::Error> {
    Err(storage::Error::new(storage::ErrorKind::Uncertain, "the disk failed"))
}

fn sync_flush() -> BrokerConfig {
    BrokerConfig::default().with_store(StoreConfig::default().with_flush(FlushMode::Sync))
}
