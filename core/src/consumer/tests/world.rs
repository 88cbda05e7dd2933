//! Consumers joined in memory to one scripted server, which is both name server and broker.

use std::collections::BTreeMap;
use std::string::String;
use std::time::Duration;
use std::vec::Vec;
use std::{format, iter, vec};

use bytes::Bytes;

use crate::consumer::{Consumer, ConsumerConfig, DeliveryId, Event, Outcome, Position, ReceivedMessage};
use crate::message::{BatchEntry, Properties, Queue, Record, SysFlag};
use crate::wire::commands::*;
use crate::wire::{Decoder, Encoding, Frame, Head, Permissions, RequestCode, ResponseCode, WriteFields, json};
use crate::{Action, Addresses, ConnectionId, Machine, Now};

pub(super) const SECOND: Duration = Duration::from_secs(1);

pub(super) fn config() -> ConsumerConfig {
    ConsumerConfig::new("G").name_servers("namesrv:1").subscribe("T").start_at(Position::First)
}

pub(super) fn queue(id: u32) -> Queue {
    Queue::new("T", "b", id)
}

pub(super) fn record<'a>(body: &'a [u8], properties: &'a str) -> Record<'a> {
    let host = "127.0.0.1:1".parse().unwrap();
    Record {
        topic: "T",
        queue_id: 0,
        queue_offset: 0,
        log_offset: 0,
        flag: 0,
        sys_flag: SysFlag::default(),
        born_ms: 0,
        born_host: host,
        store_ms: 0,
        store_host: host,
        reconsume_times: 0,
        half_log_offset: 0,
        body,
        properties: Properties::new(properties),
    }
}

/// A member's index, and one of its connections.
type Link = (usize, ConnectionId);

pub(super) struct World {
    pub(super) now: Now,
    pub(super) members: Vec<Consumer>,
    /// Each member's events so far.
    pub(super) events: Vec<Vec<Event>>,
    pub(super) queues: BTreeMap<Queue, Vec<Vec<u8>>>,
    pub(super) offsets: BTreeMap<Queue, u64>,
    pub(super) locks: BTreeMap<Queue, String>,
    /// Requests with one of these codes get that answer, or none.
    pub(super) faults: BTreeMap<RequestCode, Option<ResponseCode>>,
    /// Every frame from a consumer.
    pub(super) seen: Vec<Frame>,
    joined: BTreeMap<Link, String>,
    crashed: Vec<usize>,
    held_pulls: Vec<(Link, Now, Frame)>,
    /// An offset that the next pull is reset to, as by Apache 5.x.
    pub(super) reset: Option<u64>,
    /// Whether routes show every topic as a static one.
    pub(super) is_static: bool,
    log_end: u64,
}

impl World {
    pub(super) fn new(queue_count: u32) -> Self {
        Self {
            now: Now::new(Duration::ZERO, 1_000 * SECOND),
            members: Vec::new(),
            events: Vec::new(),
            queues: (0..queue_count).map(|id| (queue(id), Vec::new())).collect(),
            offsets: BTreeMap::new(),
            locks: BTreeMap::new(),
            faults: BTreeMap::new(),
            seen: Vec::new(),
            joined: BTreeMap::new(),
            crashed: Vec::new(),
            held_pulls: Vec::new(),
            reset: None,
            is_static: false,
            log_end: 0,
        }
    }

    /// Starts a member. Members sort in the order in which they joined.
    pub(super) fn join(&mut self, config: ConsumerConfig) -> usize {
        let member = self.members.len();
        self.members
            .push(Consumer::new(config.instance_name(format!("{member:03}")), self.now, member as u64).unwrap());
        self.events.push(Vec::new());
        self.exchange();
        member
    }

    pub(super) fn crash(&mut self, member: usize) {
        self.crashed.push(member);
        self.disconnect(member);
    }

    /// Breaks a member's connection to the broker.
    pub(super) fn disconnect(&mut self, member: usize) {
        for link in self.joined.keys().copied().filter(|link| link.0 == member).collect::<Vec<_>>() {
            self.members[member].handle_closed(self.now, link.1, "reset");
            self.leave(link);
        }
        self.exchange();
    }

    pub(super) fn store(&mut self, queue: &Queue, record: Record<'_>) {
        let (records, mut bytes) = (self.queues.entry(queue.clone()).or_default(), Vec::new());
        let (queue_offset, log_offset, store_ms) = (records.len() as u64, self.log_end, self.now.unix_ms);
        Record { topic: &queue.topic, queue_id: queue.id, queue_offset, log_offset, store_ms, ..record }
            .encode(&mut bytes);
        self.log_end += bytes.len() as u64;
        records.push(bytes);
    }

    /// Stores `entries` as a batch queue of Apache 5.x does: as one record, with an offset for each.
    pub(super) fn store_packed(&mut self, entries: &[BatchEntry<'_>]) {
        let mut body = Vec::new();
        entries.iter().for_each(|entry| entry.encode(&mut body));
        self.store(&queue(0), Record { sys_flag: SysFlag(0xC0), ..record(&body, "UNIQ_KEY\u{1}BATCH") });
        self.queues.get_mut(&queue(0)).unwrap().extend(entries[1..].iter().map(|_| Vec::new()));
    }

    pub(super) fn send(&mut self, queue_id: u32, bodies: &[&str]) {
        bodies.iter().for_each(|body| self.store(&queue(queue_id), record(body.as_bytes(), "")));
        self.exchange();
    }

    /// Every message that a member will hand out now.
    pub(super) fn take(&mut self, member: usize) -> Vec<(DeliveryId, ReceivedMessage)> {
        self.exchange();
        let pulled = iter::from_fn(|| self.members[member].poll_message(self.now));
        pulled.map(|pulled| (pulled.id(), pulled.decode().unwrap())).collect()
    }

    /// Settles all that a member has ready, and returns the bodies.
    pub(super) fn consume(&mut self, member: usize, outcome: Outcome) -> Vec<String> {
        let taken = self.take(member);
        taken.iter().for_each(|(delivery, _)| self.settle(member, *delivery, outcome));
        taken.iter().map(|(_, message)| String::from_utf8_lossy(message.body()).into()).collect()
    }

    pub(super) fn settle(&mut self, member: usize, delivery: DeliveryId, outcome: Outcome) {
        self.members[member].settle(self.now, delivery, outcome);
        self.exchange();
    }

    pub(super) fn close(&mut self, member: usize) {
        self.members[member].close(self.now);
        self.exchange();
    }

    pub(super) fn seen(&self, code: RequestCode) -> Vec<&Frame> {
        self.seen.iter().filter(|frame| !frame.head.is_response() && frame.request_code() == code).collect()
    }

    /// Sends a broker's request to a member.
    pub(super) fn ask(&mut self, member: usize, code: RequestCode, fields: &dyn WriteFields, body: Vec<u8>) {
        let link = *self.joined.keys().find(|link| link.0 == member).unwrap();
        self.write(link, &Frame::new(Head::request(Encoding::Json, code, 0), fields).with_body(body));
        self.exchange();
    }

    /// Lets time pass, waking each member only when it asks to be.
    pub(super) fn wait(&mut self, duration: Duration) {
        let end = self.now.monotonic + duration;
        while self.now.monotonic < end {
            let timeouts = self.running().into_iter().filter_map(|member| self.members[member].poll_timeout());
            let next = timeouts.chain(self.held_pulls.iter().map(|(_, until, _)| until.monotonic)).fold(end, Ord::min);
            self.now += next.duration_since(self.now.monotonic);
            for member in self.running() {
                if self.members[member].poll_timeout().is_some_and(|due| due <= self.now.monotonic) {
                    self.members[member].handle_timeout(self.now);
                }
            }
            self.exchange();
        }
    }

    /// Moves bytes until nobody has any.
    pub(super) fn exchange(&mut self) {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for (link, until, pull) in std::mem::take(&mut self.held_pulls) {
                self.pull(link, until, pull);
            }
            for member in self.running() {
                while let Some(action) = self.members[member].poll_action() {
                    is_busy = true;
                    self.act(member, action);
                }
                self.events[member].extend(iter::from_fn(|| self.members[member].poll_event()));
            }
        }
    }

    pub(super) fn running(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|member| !self.crashed.contains(member)).collect()
    }

    fn act(&mut self, member: usize, action: Action) {
        match action {
            Action::Connect { connection, .. } => {
                let address = "10.0.0.1:1".parse().unwrap();
                self.members[member].handle_connected(
                    self.now,
                    connection,
                    Addresses { local: address, peer: address },
                );
            }
            Action::Transmit(connection) => loop {
                let mut chunks = Vec::new();
                self.members[member].poll_transmit(self.now, connection, &mut chunks);
                let (mut bytes, mut decoder) = (Bytes::from(chunks.concat()), Decoder::default());
                if bytes.is_empty() {
                    break;
                }
                self.members[member].handle_written(self.now, connection, bytes.len());
                while let Some(frame) = decoder.decode(&mut bytes).unwrap() {
                    self.seen.push(frame.clone());
                    self.serve((member, connection), frame);
                }
            },
            Action::Close(connection) => self.leave((member, connection)),
            _ => {}
        }
    }

    fn serve(&mut self, link: Link, request: Frame) {
        let reply = |code, fields: &dyn WriteFields| Frame::new(request.head.response(code), fields);
        let done = reply(ResponseCode::SUCCESS, &());
        let offset = |offset| reply(ResponseCode::SUCCESS, &OffsetResponse { offset: offset as i64 });
        let queue = || named_queue(&request);
        let number = |key| request.fields.get(key).unwrap().parse::<i64>().unwrap();
        let response = match request.request_code() {
            _ if request.head.is_response() => return,
            code if self.faults.contains_key(&code) => match self.faults[&code] {
                Some(code) => reply(code, &()).with_remark("as scripted"),
                None => return,
            },
            RequestCode::GET_ROUTEINFO_BY_TOPIC => match self.route(request.fields.get("topic").unwrap()) {
                Some(_) if self.is_static => {
                    done.with_body(r#"{"topicQueueMappingByBroker":{"b":{"currIdMap":{1:0}}}}"#)
                }
                Some(route) => done.with_body(json::to_vec(&route)),
                None => reply(ResponseCode::TOPIC_NOT_EXIST, &()),
            },
            RequestCode::HEART_BEAT => {
                let client = json::from_slice::<Heartbeat>(&request.body).unwrap().client_id;
                if self.joined.insert(link, client).is_none() {
                    self.notify();
                }
                done
            }
            RequestCode::GET_CONSUMER_LIST_BY_GROUP => {
                done.with_body(json::to_vec(&MemberList { client_ids: self.joined.values().rev().cloned().collect() }))
            }
            RequestCode::QUERY_CONSUMER_OFFSET => match self.offsets.get(&queue()) {
                Some(&stored) => offset(stored as usize),
                None if request.fields.get("setZeroIfNotFound") == Some("true") => offset(0),
                None => reply(ResponseCode::QUERY_NOT_FOUND, &()),
            },
            RequestCode::UPDATE_CONSUMER_OFFSET => {
                self.offsets.insert(queue(), number("commitOffset") as u64);
                done
            }
            RequestCode::GET_MIN_OFFSET => offset(0),
            RequestCode::GET_MAX_OFFSET => offset(self.queues[&queue()].len()),
            // As Apache 4.x may, this finds the message before the time.
            RequestCode::SEARCH_OFFSET_BY_TIMESTAMP => {
                let is_earlier = |bytes: &Vec<u8>| Record::parse(bytes).unwrap().0.store_ms < number("timestamp");
                offset(self.queues[&queue()].partition_point(is_earlier).saturating_sub(1))
            }
            RequestCode::LOCK_BATCH_MQ => {
                let LockRequest { client_id, mut queues, .. } = json::from_slice(&request.body).unwrap();
                queues.retain(|queue| *self.locks.entry(queue.clone()).or_insert(client_id.clone()) == client_id);
                done.with_body(json::to_vec(&LockResponse { queues }))
            }
            RequestCode::UNLOCK_BATCH_MQ => {
                let LockRequest { client_id, queues, .. } = json::from_slice(&request.body).unwrap();
                self.locks.retain(|queue, holder| *holder != client_id || !queues.contains(queue));
                done
            }
            RequestCode::PULL_MESSAGE => return self.pull(link, self.now + 15 * SECOND, request),
            _ => done,
        };
        self.write(link, &response);
    }

    fn pull(&mut self, link: Link, until: Now, request: Frame) {
        let PullRequest { queue_offset, max_count, .. } = request.fields.parse().unwrap();
        if let Some(next_offset) = self.reset.take() {
            self.offsets.insert(named_queue(&request), next_offset);
            let header = PullResponse { next_offset, ..PullResponse::default() };
            let moved = Frame::new(request.head.response(ResponseCode::PULL_OFFSET_MOVED), &header);
            return self.write(link, &moved.with_remark("OFFSET_RESET"));
        }
        let records = &self.queues[&named_queue(&request)];
        let (code, found) = match records.get(queue_offset as usize..) {
            Some([]) if self.now.monotonic < until.monotonic => return self.held_pulls.push((link, until, request)),
            Some([]) => (ResponseCode::PULL_NOT_FOUND, &[][..]),
            Some(rest) => (ResponseCode::SUCCESS, &rest[..rest.len().min(32).min(max_count as usize)]),
            None => (ResponseCode::PULL_OFFSET_MOVED, &[][..]),
        };
        let max_offset = records.len() as u64;
        let next_offset = max_offset.min(queue_offset as u64 + found.len() as u64);
        let header = PullResponse { next_offset, max_offset, ..PullResponse::default() };
        // A pull from the middle of a packed batch brings all of it.
        let is_inside = found.first().is_some_and(Vec::is_empty);
        let batch = records.iter().take(queue_offset as usize).rfind(|bytes| is_inside && !bytes.is_empty());
        let body: Vec<u8> = batch.into_iter().chain(found).flatten().copied().collect();
        self.write(link, &Frame::new(request.head.response(code), &header).with_body(body));
    }

    fn route(&self, topic: &str) -> Option<TopicRoute> {
        let count = self.queues.keys().filter(|queue| *queue.topic == *topic).count() as i32;
        let addresses = [(0, "broker:1".into())].into_iter().collect();
        let permissions = Permissions::READ_WRITE;
        (count > 0).then(|| TopicRoute {
            brokers: vec![BrokerData { name: "b".into(), addresses, ..BrokerData::default() }],
            queues: vec![QueueData {
                broker: "b".into(),
                permissions,
                read_count: count,
                write_count: count,
                sys_flag: 0,
            }],
            ..TopicRoute::default()
        })
    }

    fn leave(&mut self, link: Link) {
        self.held_pulls.retain(|(held, ..)| *held != link);
        if self.joined.remove(&link).is_some() {
            self.notify();
        }
    }

    fn notify(&mut self) {
        let head = Head::request(Encoding::Json, RequestCode::NOTIFY_CONSUMER_IDS_CHANGED, 0).oneway();
        for link in self.joined.keys().copied().collect::<Vec<_>>() {
            self.write(link, &Frame::new(head, &MembersRequest { group: "G" }));
        }
    }

    fn write(&mut self, (member, connection): Link, frame: &Frame) {
        self.members[member].handle_bytes(self.now, connection, frame.encode());
    }
}

fn named_queue(request: &Frame) -> Queue {
    let QueueRequest { topic, queue_id, .. } = request.fields.parse().unwrap();
    Queue::new(topic, "b", queue_id)
}
