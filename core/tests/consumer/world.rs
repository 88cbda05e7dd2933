//! Consumers joined in memory to one scripted server, which is the name server and every replica of a broker.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{iter, mem};

use ogive_core::consumer::{Consumer, ConsumerConfig, DeliveryId, Event, Outcome, Position, ReceivedMessage};
use ogive_core::message::{BatchEntry, Properties, Queue, Record, SysFlag};
use ogive_core::wire::commands::*;
use ogive_core::wire::{Encoding, Frame, Head, Language, RequestCode, ResponseCode, WriteFields, json};
use ogive_core::{Machine, Now};
use ogive_sim::network::{Network, NodeId, PeerEvent, ScriptedPeer, SocketId};
use serde_json::json;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn config() -> ConsumerConfig {
    ConsumerConfig::new("G").name_servers("namesrv:1").subscribe("T").start_at(Position::First)
}

pub(crate) fn queue(id: u32) -> Queue {
    Queue::new("T", "b", id)
}

pub(crate) fn record<'a>(body: &'a [u8], properties: &'a str) -> Record<'a> {
    let store_host = "127.0.0.1:1".parse().unwrap();
    Record { store_host, properties: Properties::new(properties), ..Record::new("T", body) }
}

/// What is wrong with one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// It has closed its connections, and refuses new ones.
    Dead,
    /// It keeps its connections, and answers nothing.
    Frozen,
    /// It answers pulls and POPs with code 2, as a slave may.
    RefusesReads,
    /// It has copied no message yet.
    Lagging,
}

pub(crate) struct World {
    pub(crate) now: Now,
    pub(crate) members: Vec<Consumer>,
    /// Each member's events so far.
    pub(crate) events: Vec<Vec<Event>>,
    pub(crate) queues: BTreeMap<Queue, Vec<Vec<u8>>>,
    pub(crate) offsets: BTreeMap<Queue, u64>,
    pub(crate) locks: BTreeMap<Queue, String>,
    /// Requests with one of these codes get that answer, or none.
    pub(crate) faults: BTreeMap<RequestCode, Option<ResponseCode>>,
    /// The remark in those answers.
    pub(crate) fault_remark: &'static str,
    /// Every frame from a consumer.
    pub(crate) seen: Vec<Frame>,
    /// The address that each of those went to, and its code.
    pub(crate) reached: Vec<(String, RequestCode)>,
    /// The address that each connection was dialled at.
    dialled: BTreeMap<SocketId, String>,
    /// By address.
    struck: BTreeMap<String, Fault>,
    network: Network,
    server: ScriptedPeer,
    /// Each member's node, until it crashes.
    nodes: Vec<Option<NodeId>>,
    /// The client id of each connection that has sent a heartbeat.
    joined: BTreeMap<SocketId, String>,
    /// With the time until which each is held.
    held_pulls: Vec<(SocketId, Duration, Frame)>,
    /// An offset that the next pull is reset to, as by Apache 5.x.
    pub(crate) reset: Option<u64>,
    /// Whether routes show every topic as a static one.
    pub(crate) is_static: bool,
    /// The broker's replicas as routes list them, by id. A master has 0.
    pub(crate) addresses: BTreeMap<i64, &'static str>,
    /// The id that the answer to a pull suggests, unless it reaches the queue's end.
    pub(crate) suggested_id: i64,
    /// The limit on retries that the broker has for the group.
    pub(crate) group_limit: i32,
    /// Whether answers to pulls look like those of Apache 4.x.
    pub(crate) is_apache_4: bool,
    /// The subscriptions that any other member tells when it is asked through the broker.
    pub(crate) relayed_subscriptions: serde_json::Value,
    /// How many messages of queue 0 have been popped. None is popped twice.
    pub(crate) popped_count: usize,
    log_end: u64,
}

impl World {
    pub(crate) fn new(queue_count: u32) -> Self {
        let mut network = Network::new(1).with_unix_start(1_000 * SECOND);
        let server = ScriptedPeer::new(&mut network, [10, 0, 0, 2]);
        Self {
            now: network.now(server.node()),
            network,
            server,
            nodes: Vec::new(),
            members: Vec::new(),
            events: Vec::new(),
            queues: (0..queue_count).map(|id| (queue(id), Vec::new())).collect(),
            offsets: BTreeMap::new(),
            locks: BTreeMap::new(),
            faults: BTreeMap::new(),
            fault_remark: "as scripted",
            seen: Vec::new(),
            reached: Vec::new(),
            dialled: BTreeMap::new(),
            struck: BTreeMap::new(),
            joined: BTreeMap::new(),
            held_pulls: Vec::new(),
            reset: None,
            is_static: false,
            addresses: [(0, "broker:1")].into(),
            suggested_id: 0,
            group_limit: 16,
            is_apache_4: false,
            relayed_subscriptions: json!([]),
            popped_count: 0,
            log_end: 0,
        }
    }

    /// Starts a member. Members sort in the order in which they joined.
    pub(crate) fn join(&mut self, config: ConsumerConfig) -> usize {
        let member = self.members.len();
        self.members
            .push(Consumer::new(config.instance_name(format!("{member:03}")), self.now, member as u64).unwrap());
        self.events.push(Vec::new());
        self.nodes.push(Some(self.network.add_node([10, 0, 0, 1])));
        self.exchange();
        member
    }

    pub(crate) fn crash(&mut self, member: usize) {
        if let Some(node) = self.nodes[member].take() {
            self.network.end_process(node);
        }
        self.exchange();
    }

    /// Breaks a member's connection to the broker.
    pub(crate) fn disconnect(&mut self, member: usize) {
        if let Some(socket) = self.socket_of(member) {
            self.network.reset(socket);
        }
        self.exchange();
    }

    /// Gives the replica at `address` a fault, or takes it away.
    pub(crate) fn strike(&mut self, address: &str, fault: Option<Fault>) {
        match fault {
            Some(fault) => self.struck.insert(address.into(), fault),
            None => self.struck.remove(address),
        };
        if fault == Some(Fault::Dead) {
            for (socket, _) in self.dialled.clone().into_iter().filter(|(_, dialled)| dialled == address) {
                self.server.close(&mut self.network, socket);
                self.leave(socket);
            }
        }
        self.exchange();
    }

    pub(crate) fn store(&mut self, queue: &Queue, record: Record<'_>) {
        let (records, mut bytes) = (self.queues.entry(queue.clone()).or_default(), Vec::new());
        let (queue_offset, log_offset, store_ms) = (records.len() as u64, self.log_end, self.now.unix_ms);
        Record { topic: &queue.topic, queue_id: queue.id, queue_offset, log_offset, store_ms, ..record }
            .try_encode(&mut bytes)
            .unwrap();
        self.log_end += bytes.len() as u64;
        records.push(bytes);
    }

    /// Stores `entries` as a batch queue of Apache 5.x does: as one record, with an offset for each.
    pub(crate) fn store_packed(&mut self, entries: &[BatchEntry<'_>]) {
        let mut body = Vec::new();
        entries.iter().for_each(|entry| entry.try_encode(&mut body).unwrap());
        self.store(&queue(0), Record { sys_flag: SysFlag(0xC0), ..record(&body, "UNIQ_KEY\u{1}BATCH") });
        self.queues.get_mut(&queue(0)).unwrap().extend(entries[1..].iter().map(|_| Vec::new()));
    }

    pub(crate) fn send(&mut self, queue_id: u32, bodies: &[&str]) {
        bodies.iter().for_each(|body| self.store(&queue(queue_id), record(body.as_bytes(), "")));
        self.exchange();
    }

    /// Every message that a member will hand out now.
    pub(crate) fn take(&mut self, member: usize) -> Vec<(DeliveryId, ReceivedMessage)> {
        self.exchange();
        let pulled = iter::from_fn(|| self.members[member].poll_message(self.now));
        pulled.map(|pulled| (pulled.id(), pulled.decode().unwrap())).collect()
    }

    /// Settles all that a member has ready, and returns the bodies.
    pub(crate) fn consume(&mut self, member: usize, outcome: Outcome) -> Vec<String> {
        let taken = self.take(member);
        taken.iter().for_each(|(delivery, _)| self.settle(member, *delivery, outcome));
        taken.iter().map(|(_, message)| String::from_utf8_lossy(message.body()).into()).collect()
    }

    pub(crate) fn settle(&mut self, member: usize, delivery: DeliveryId, outcome: Outcome) {
        self.members[member].settle(self.now, delivery, outcome);
        self.exchange();
    }

    pub(crate) fn close(&mut self, member: usize) {
        self.members[member].close(self.now);
        self.exchange();
    }

    pub(crate) fn seen(&self, code: RequestCode) -> Vec<&Frame> {
        self.seen.iter().filter(|frame| !frame.head.is_response() && frame.request_code() == code).collect()
    }

    /// Sends a broker's request to a member.
    pub(crate) fn ask(&mut self, member: usize, code: RequestCode, fields: &dyn WriteFields, body: Vec<u8>) {
        let socket = self.socket_of(member).unwrap();
        self.write(socket, &Frame::new(Head::request(Encoding::Json, code, 0), fields).with_body(body));
        self.exchange();
    }

    /// Lets time pass, waking each member only when it asks to be.
    pub(crate) fn wait(&mut self, duration: Duration) {
        let end = self.network.elapsed() + duration;
        self.exchange();
        while self.network.elapsed() < end {
            let turns = self.nodes.iter().flatten().filter_map(|&node| self.network.next_turn(node));
            let next = turns.chain(self.held_pulls.iter().map(|&(_, until, _)| until)).fold(end, Ord::min);
            self.network.advance_to(next);
            self.now = self.network.now(self.server.node());
            self.exchange();
        }
    }

    /// Does all that takes no time.
    pub(crate) fn exchange(&mut self) {
        loop {
            for (socket, until, pull) in mem::take(&mut self.held_pulls) {
                match pull.request_code() {
                    _ if self.fault_of(socket).is_some() => self.serve(socket, pull),
                    RequestCode::NOTIFICATION => self.await_message(socket, until, pull),
                    _ => self.pull(socket, until, pull),
                }
            }
            for ((node, consumer), events) in self.nodes.iter().zip(&mut self.members).zip(&mut self.events) {
                let Some(node) = *node else { continue };
                self.network.drive(node, consumer);
                events.extend(iter::from_fn(|| consumer.poll_event()));
            }
            match self.server.poll(&mut self.network) {
                Some(PeerEvent::Dialled(socket, address)) if self.struck.get(&*address) == Some(&Fault::Dead) => {
                    self.server.close(&mut self.network, socket);
                }
                Some(PeerEvent::Dialled(socket, address)) => {
                    self.dialled.insert(socket, address.to_string());
                    self.server.accept(&mut self.network, socket);
                }
                Some(PeerEvent::Frame(socket, frame)) => {
                    self.seen.push(frame.clone());
                    self.reached
                        .extend(self.dialled.get(&socket).map(|address| (address.clone(), frame.request_code())));
                    self.serve(socket, frame);
                }
                Some(PeerEvent::Closed(socket)) => self.leave(socket),
                _ => return,
            }
        }
    }

    pub(crate) fn running(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|&member| self.nodes[member].is_some()).collect()
    }

    /// The broker's end of the connection on which a member has joined.
    fn socket_of(&self, member: usize) -> Option<SocketId> {
        let client_id = self.members[member].client_id();
        self.joined.iter().find(|(_, joined)| *joined == client_id).map(|(&socket, _)| socket)
    }

    fn fault_of(&self, socket: SocketId) -> Option<Fault> {
        self.struck.get(self.dialled.get(&socket)?).copied()
    }

    fn serve(&mut self, socket: SocketId, request: Frame) {
        let reply = |code, fields: &dyn WriteFields| Frame::new(request.head.response(code), fields);
        let done = reply(ResponseCode::SUCCESS, &());
        let offset = |offset| reply(ResponseCode::SUCCESS, &OffsetResponse::default().offset(offset as i64));
        let queue = || named_queue(&request);
        let number = |key| request.fields.get(key).unwrap().parse::<i64>().unwrap();
        let fault = self.fault_of(socket);
        let response = match request.request_code() {
            _ if request.head.is_response() || fault == Some(Fault::Frozen) => return,
            RequestCode::PULL_MESSAGE | RequestCode::POP_MESSAGE | RequestCode::NOTIFICATION
                if fault == Some(Fault::RefusesReads) =>
            {
                reply(ResponseCode::SYSTEM_BUSY, &())
            }
            RequestCode::PULL_MESSAGE if fault == Some(Fault::Lagging) => {
                let PullRequest { flags, queue_offset, .. } = request.fields.parse().unwrap();
                assert_eq!(flags, PullFlags::EXPRESSION, "the slave would hold this pull");
                reply(ResponseCode::PULL_NOT_FOUND, &PullResponse::default().next_offset(queue_offset as u64))
            }
            code if self.faults.contains_key(&code) => match self.faults[&code] {
                Some(code) => reply(code, &()).with_remark(self.fault_remark),
                None => return,
            },
            RequestCode::GET_ROUTEINFO_BY_TOPIC => match self.route(request.fields.get("topic").unwrap()) {
                Some(_) if self.is_static => {
                    done.with_body(r#"{"topicQueueMappingByBroker":{"b":{"currIdMap":{1:0}}}}"#)
                }
                Some(route) => done.with_body(route),
                None => reply(ResponseCode::TOPIC_NOT_EXIST, &()),
            },
            RequestCode::HEART_BEAT => {
                let client = json::from_slice::<Heartbeat>(&request.body).unwrap().client_id;
                if self.joined.insert(socket, client).is_none() {
                    self.notify();
                }
                done
            }
            RequestCode::GET_CONSUMER_LIST_BY_GROUP => {
                let here =
                    self.joined.iter().filter(|(joined, _)| self.dialled.get(joined) == self.dialled.get(&socket));
                let client_ids = Vec::from_iter(here.map(|(_, client_id)| client_id).rev());
                done.with_body(json!({ "consumerIdList": client_ids }).to_string())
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
            RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG if self.is_apache_4 => return,
            RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG => {
                done.with_body(json!({ "retryMaxTimes": self.group_limit }).to_string())
            }
            RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => {
                let groups = json!({ "G": { "retryMaxTimes": self.group_limit }, "H": { "retryMaxTimes": 99 } });
                done.with_body(json!({ "subscriptionGroupTable": groups }).to_string())
            }
            RequestCode::GET_CONSUMER_RUNNING_INFO => {
                done.with_body(json!({ "subscriptionSet": self.relayed_subscriptions }).to_string())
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
                let mut locked = LockResponse::default();
                locked.queues = queues;
                done.with_body(json::to_vec(&locked))
            }
            RequestCode::UNLOCK_BATCH_MQ => {
                let LockRequest { client_id, queues, .. } = json::from_slice(&request.body).unwrap();
                self.locks.retain(|queue, holder| *holder != client_id || !queues.contains(queue));
                done
            }
            RequestCode::PULL_MESSAGE => return self.pull(socket, self.network.elapsed() + 15 * SECOND, request),
            RequestCode::POP_MESSAGE => self.pop(&request),
            RequestCode::NOTIFICATION => {
                return self.await_message(socket, self.network.elapsed() + 5 * SECOND, request);
            }
            RequestCode::CHANGE_MESSAGE_INVISIBLETIME => {
                reply(ResponseCode::SUCCESS, &ChangeInvisibleTimeResponse::default().pop_ms(self.now.unix_ms))
            }
            _ => done,
        };
        self.write(socket, &response);
    }

    fn pull(&mut self, socket: SocketId, until: Duration, request: Frame) {
        let PullRequest { queue_offset, max_count, .. } = request.fields.parse().unwrap();
        if let Some(next_offset) = self.reset.take() {
            self.offsets.insert(named_queue(&request), next_offset);
            let header = PullResponse::default().next_offset(next_offset);
            let moved = Frame::new(request.head.response(ResponseCode::PULL_OFFSET_MOVED), &header);
            return self.write(socket, &moved.with_remark("OFFSET_RESET"));
        }
        let records = &self.queues[&named_queue(&request)];
        let (code, found) = match records.get(queue_offset as usize..) {
            Some([]) if self.network.elapsed() < until => return self.held_pulls.push((socket, until, request)),
            Some([]) => (ResponseCode::PULL_NOT_FOUND, &[][..]),
            Some(rest) => (ResponseCode::SUCCESS, &rest[..rest.len().min(32).min(max_count as usize)]),
            None => (ResponseCode::PULL_OFFSET_MOVED, &[][..]),
        };
        let max_offset = records.len() as u64;
        let next_offset = max_offset.min(queue_offset as u64 + found.len() as u64);
        let header = PullResponse::default().next_offset(next_offset).max_offset(max_offset);
        let header = header.suggested_broker_id(if next_offset < max_offset { self.suggested_id } else { 0 });
        // A pull from the middle of a packed batch brings all of it.
        let is_inside = found.first().is_some_and(Vec::is_empty);
        let batch = records.iter().take(queue_offset as usize).rfind(|bytes| is_inside && !bytes.is_empty());
        let body: Vec<u8> = batch.into_iter().chain(found).flatten().copied().collect();
        let mut head = request.head.response(code);
        if self.is_apache_4 {
            head.language = Language::JAVA;
        }
        self.write(socket, &Frame::new(head, &header).with_body(body));
    }

    fn pop(&mut self, request: &Frame) -> Frame {
        let PopRequest { max_count, .. } = request.fields.parse().unwrap();
        let waiting = &self.queues[&queue(0)][self.popped_count..];
        let (found, rest) = waiting.split_at(waiting.len().min(max_count as usize));
        let start = format!("0 0 {}", self.popped_count);
        self.popped_count += found.len();
        let header = PopResponse::default().pop_ms(self.now.unix_ms).rest_count(rest.len() as i64);
        let code = if found.is_empty() { ResponseCode::POLLING_TIMEOUT } else { ResponseCode::SUCCESS };
        Frame::new(request.head.response(code), &header.start_offsets(Some(&start))).with_body(found.concat())
    }

    fn await_message(&mut self, socket: SocketId, until: Duration, request: Frame) {
        let has_messages = self.queues[&queue(0)].len() > self.popped_count;
        if !has_messages && self.network.elapsed() < until {
            return self.held_pulls.push((socket, until, request));
        }
        let header = NotificationResponse::default().has_messages(has_messages);
        self.write(socket, &Frame::new(request.head.response(ResponseCode::SUCCESS), &header));
    }

    fn route(&self, topic: &str) -> Option<String> {
        let count = self.queues.keys().filter(|queue| *queue.topic == *topic).count();
        let route = json!({
            "brokerDatas": [{ "brokerName": "b", "brokerAddrs": self.addresses }],
            "queueDatas": [{ "brokerName": "b", "perm": 6, "readQueueNums": count, "writeQueueNums": count }],
        });
        (count > 0).then(|| route.to_string())
    }

    fn leave(&mut self, socket: SocketId) {
        self.dialled.remove(&socket);
        self.held_pulls.retain(|(held, ..)| *held != socket);
        if self.joined.remove(&socket).is_some() {
            self.notify();
        }
    }

    fn notify(&mut self) {
        let head = Head::request(Encoding::Json, RequestCode::NOTIFY_CONSUMER_IDS_CHANGED, 0).oneway();
        for socket in self.joined.keys().copied().collect::<Vec<_>>() {
            self.write(socket, &Frame::new(head, &MembersRequest::default().group("G")));
        }
    }

    fn write(&mut self, socket: SocketId, frame: &Frame) {
        self.server.send(&mut self.network, socket, frame.encode());
    }
}

fn named_queue(request: &Frame) -> Queue {
    let QueueRequest { topic, queue_id, .. } = request.fields.parse().unwrap();
    Queue::new(topic, "b", queue_id)
}
