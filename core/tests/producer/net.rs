//! One producer, joined in memory to name servers and brokers that do as a test says.
//!
//! A server is named by its host. Those whose name begins with `ns` are name servers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ogive_core::message::{BatchEntry, Message, OffsetId, Properties, Record};
use ogive_core::producer::{
    Event, Outcome, Outgoing, Producer, ProducerConfig, Receipt, SendError, SendOptions, Sent, Ticket,
};
use ogive_core::send::Mode;
use ogive_core::wire::commands::{SendRequest, SendResponse};
use ogive_core::wire::{Frame, Language, RequestCode, ResponseCode};
use ogive_core::{Machine, Now};
use ogive_sim::network::{Network, NodeId, PeerEvent, ScriptedPeer, SocketId};
use ogive_sim::promises::Promises;

/// How a server treats connections and its main request: a send, a recall or a route lookup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Behavior {
    #[default]
    Healthy,
    /// Handles each request this many milliseconds after it came.
    Slow(u64),
    /// Answers this code. With 10 to 12 it has stored the message, and with 1 too.
    Answer(i32),
    /// Finds a send illegal whose body has more bytes than this.
    MaxBody(usize),
    /// Stores what it gets, and answers nothing at all.
    Silent,
    /// Stores the message and closes the connection.
    Hangup,
    /// Refuses connections.
    Down,
    /// Lets connecting go on for ever.
    BlackHole,
    /// Takes no bytes.
    NotReading,
}

/// A frame that reached a server.
#[derive(Debug)]
pub(crate) struct Seen {
    pub(crate) host: String,
    pub(crate) connection: SocketId,
    /// When it arrived.
    pub(crate) at: Duration,
    pub(crate) frame: Frame,
    /// The code of its answer, once a server has handled it.
    pub(crate) answer: Option<i32>,
}

pub(crate) struct Net {
    pub(crate) producer: Producer,
    pub(crate) now: Now,
    pub(crate) routes: BTreeMap<String, String>,
    /// The language and version in the brokers' answers.
    pub(crate) software: (Language, i32),
    pub(crate) seen: Vec<Seen>,
    /// The unique keys of what the brokers have stored, in that order.
    pub(crate) stored: Vec<String>,
    pub(crate) results: BTreeMap<Ticket, Result<Sent, SendError>>,
    /// Every event but the results.
    pub(crate) events: Vec<Event>,
    pub(crate) dialled: Vec<String>,
    /// Checks the sends that it is told of.
    pub(crate) promises: Promises,
    pub(crate) network: Network,
    pub(crate) node: NodeId,
    servers: ScriptedPeer,
    behavior: BTreeMap<String, Behavior>,
    /// The host of each connection that the servers have accepted.
    hosts: BTreeMap<SocketId, String>,
    /// Positions in `seen`, by when a slow server gets to them.
    delayed: BTreeSet<(Duration, usize)>,
}

pub(crate) fn config() -> ProducerConfig {
    ProducerConfig::new("G").name_servers("ns:9876")
}

pub(crate) fn message() -> Message {
    Message::new("T", "body")
}

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A route as Apache 4.9 writes it, in which each of these brokers has so many queues.
pub(crate) fn route(brokers: &[(&str, u32)]) -> String {
    let (masters, queues): (Vec<_>, Vec<_>) = brokers
        .iter()
        .map(|(name, count)| {
            let master = format!(r#"{{"brokerAddrs":{{0:"{name}:10911"}},"brokerName":"{name}"}}"#);
            (master, format!(r#"{{"brokerName":"{name}","perm":6,"readQueueNums":{count},"writeQueueNums":{count}}}"#))
        })
        .unzip();
    format!(r#"{{"brokerDatas":[{}],"queueDatas":[{}]}}"#, masters.join(","), queues.join(","))
}

impl Net {
    /// The topic `T` is on `brokers`.
    pub(crate) fn new(config: ProducerConfig, brokers: &[(&str, u32)]) -> Self {
        Self::seeded(config, brokers, 1)
    }

    pub(crate) fn seeded(config: ProducerConfig, brokers: &[(&str, u32)], seed: u64) -> Self {
        let mut network = Network::new(seed).with_unix_start(Duration::from_secs(1_700_000_000)).with_observations();
        let servers = ScriptedPeer::new(&mut network, [10, 0, 0, 1]);
        let node = network.add_node([10, 0, 0, 7]);
        let now = network.now(node);
        Self {
            producer: Producer::new(config, now, seed).unwrap(),
            now,
            routes: [("T".to_owned(), route(brokers))].into(),
            software: (Language::JAVA, 479),
            seen: Vec::new(),
            stored: Vec::new(),
            results: BTreeMap::new(),
            events: Vec::new(),
            dialled: Vec::new(),
            behavior: BTreeMap::new(),
            hosts: BTreeMap::new(),
            promises: Promises::default(),
            network,
            node,
            servers,
            delayed: BTreeSet::new(),
        }
    }

    pub(crate) fn set(&mut self, host: &str, behavior: Behavior) {
        self.behavior.insert(host.to_owned(), behavior);
        for connection in self.connections_to(host) {
            if behavior == Behavior::Down {
                self.hang_up(connection);
            } else {
                self.servers.set_blocked(&mut self.network, connection, behavior == Behavior::NotReading);
            }
        }
        self.drive();
    }

    pub(crate) fn start(&mut self, message: Message, mode: Mode, options: SendOptions) -> Ticket {
        self.submit(self.producer.preparer().message(message, mode, options).unwrap())
    }

    pub(crate) fn submit(&mut self, outgoing: Outgoing) -> Ticket {
        let ticket = self.producer.send(self.now, outgoing).unwrap();
        self.drive();
        ticket
    }

    /// Sends a message and waits for its result.
    pub(crate) fn send(&mut self, message: Message) -> Result<Receipt, SendError> {
        self.send_with(message, SendOptions::new())
    }

    pub(crate) fn send_with(&mut self, message: Message, options: SendOptions) -> Result<Receipt, SendError> {
        let outgoing = self.producer.preparer().message(message, Mode::Awaited, options)?;
        let ticket = self.submit(outgoing);
        self.receipt(ticket)
    }

    pub(crate) fn receipt(&mut self, ticket: Ticket) -> Result<Receipt, SendError> {
        self.outcome(ticket).map(|outcome| match outcome {
            Outcome::Stored(receipt) => receipt,
            other => panic!("no receipt in {other:?}"),
        })
    }

    /// Lets time pass until a send has ended.
    pub(crate) fn outcome(&mut self, ticket: Ticket) -> Result<Outcome, SendError> {
        let limit = self.elapsed() + Duration::from_secs(600);
        self.drive();
        while !self.results.contains_key(&ticket) {
            assert!(self.step(limit), "the send never ended");
        }
        self.results.remove(&ticket).unwrap().map(|sent| sent.outcome)
    }

    pub(crate) fn wait(&mut self, time: Duration) {
        let until = self.elapsed() + time;
        self.drive();
        while self.step(until) {}
        self.advance_to(until);
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.network.elapsed()
    }

    pub(crate) fn requests(&self, code: RequestCode) -> Vec<&Seen> {
        self.seen.iter().filter(|seen| !seen.frame.head.is_response() && seen.frame.request_code() == code).collect()
    }

    pub(crate) fn sends(&self) -> Vec<&Seen> {
        self.seen.iter().filter(|seen| seen.is_send()).collect()
    }

    /// Has a server send a frame on its connection.
    pub(crate) fn push(&mut self, host: &str, frame: &Frame) {
        let connection = self.connections_to(host)[0];
        self.servers.send(&mut self.network, connection, frame.encode());
        self.drive();
    }

    pub(crate) fn connections_to(&self, host: &str) -> Vec<SocketId> {
        self.hosts.iter().filter(|(_, accepted_by)| *accepted_by == host).map(|(&socket, _)| socket).collect()
    }

    /// Does all that takes no time.
    pub(crate) fn drive(&mut self) {
        loop {
            self.network.receive(self.node, &mut self.producer);
            self.take_events();
            while self.network.transmit(self.node, &mut self.producer) {
                self.take_events();
            }
            match self.servers.poll(&mut self.network) {
                Some(PeerEvent::Dialled(socket, address)) => self.connect(socket, &address),
                Some(PeerEvent::Frame(socket, frame)) => self.receive(socket, frame),
                Some(PeerEvent::Closed(socket)) => drop(self.hosts.remove(&socket)),
                _ if self.network.next_turn(self.node).is_some_and(|at| at <= self.elapsed()) => {}
                _ => return,
            }
        }
    }

    pub(crate) fn take_events(&mut self) {
        while let Some(observation) = self.network.poll_observation() {
            self.promises.handle_observation(&self.network, &observation);
        }
        while let Some(event) = self.producer.poll_event() {
            self.promises.handle_event(&self.network, self.node, &event);
            if let Event::Sent { ticket, result, .. } = event {
                assert!(self.results.insert(ticket, result).is_none(), "a second result");
            } else {
                self.events.push(event);
            }
        }
    }

    /// Jumps to the next moment at which something happens, unless that is after `limit`.
    fn step(&mut self, limit: Duration) -> bool {
        let delayed = self.delayed.first().map(|&(due, _)| due);
        let next = delayed.into_iter().chain(self.network.next_turn(self.node)).min();
        let Some(next) = next.filter(|&next| next <= limit) else { return false };
        self.advance_to(next);
        self.drive();
        if delayed == Some(next) {
            let (_, index) = self.delayed.pop_first().unwrap();
            self.serve(index, Behavior::Healthy);
            self.drive();
        }
        true
    }

    fn advance_to(&mut self, moment: Duration) {
        self.network.advance_to(moment);
        self.now = self.network.now(self.node);
    }

    fn behavior(&self, host: &str) -> Behavior {
        self.behavior.get(host).copied().unwrap_or_default()
    }

    fn connect(&mut self, socket: SocketId, address: &str) {
        self.dialled.push(address.to_owned());
        let host = address.rsplit_once(':').unwrap().0.to_owned();
        match self.behavior(&host) {
            Behavior::Down => self.servers.close(&mut self.network, socket),
            Behavior::BlackHole => {}
            behavior => {
                self.servers.accept(&mut self.network, socket);
                self.servers.set_blocked(&mut self.network, socket, behavior == Behavior::NotReading);
                self.hosts.insert(socket, host);
            }
        }
    }

    fn receive(&mut self, connection: SocketId, frame: Frame) {
        // A server that has hung up reads no further.
        let Some(host) = self.hosts.get(&connection).cloned() else { return };
        let behavior = self.behavior(&host);
        self.seen.push(Seen { host, connection, at: self.elapsed(), frame, answer: None });
        self.serve(self.seen.len() - 1, behavior);
    }

    fn serve(&mut self, index: usize, behavior: Behavior) {
        let seen = &self.seen[index];
        let (connection, mut head) = (seen.connection, seen.frame.head.response(ResponseCode::SUCCESS));
        let (language, version) = self.software;
        head.language = language;
        head.version = version;
        let is_recall = seen.frame.request_code() == RequestCode::RECALL_MESSAGE;
        let is_main = seen.is_send() || is_recall || seen.frame.request_code() == RequestCode::GET_ROUTEINFO_BY_TOPIC;
        match behavior {
            _ if seen.frame.head.is_response() => return,
            Behavior::Slow(millis) => {
                self.delayed.insert((self.elapsed() + ms(millis), index));
                return;
            }
            Behavior::Answer(code) if is_main => head.code = code,
            Behavior::MaxBody(bytes) if seen.is_send() && seen.frame.body.len() > bytes => head.code = 13,
            _ => {}
        }
        let mut response = Frame::new(head, &()).with_remark("as scripted");
        if seen.is_send() && matches!(head.code, 0 | 1 | 10..=12) {
            let (first, keys) = (self.stored.len(), seen.unique_keys());
            let id =
                |index| OffsetId { host: ([10, 0, 0, 1], 10911).into(), log_offset: 100 * index as u64 }.to_string();
            let offset_ids = &(first..first + keys.len()).map(id).collect::<Vec<_>>().join(",");
            let (queue_id, queue_offset) = (seen.header().queue_id, first as i64);
            response = Frame::new(
                head,
                &SendResponse::default().offset_ids(offset_ids).queue_id(queue_id).queue_offset(queue_offset),
            );
            self.stored.extend(keys);
        } else if is_recall && head.code == 0 {
            response = Frame::new(head, &[("msgId", "K")]);
        } else if is_main && head.code == 0 {
            match self.routes.get(seen.frame.fields.get("topic").unwrap()) {
                Some(route) => response.body = route.clone().into(),
                None => response.head.code = 17,
            }
        }
        if behavior == Behavior::Hangup && is_main {
            self.hang_up(connection);
        } else if behavior != Behavior::Silent && !seen.frame.head.is_oneway() {
            self.servers.send(&mut self.network, connection, response.encode());
        }
        self.seen[index].answer = Some(response.head.code);
    }

    fn hang_up(&mut self, connection: SocketId) {
        self.hosts.remove(&connection);
        self.servers.close(&mut self.network, connection);
    }
}

impl Seen {
    pub(crate) fn header(&self) -> SendRequest<'_> {
        self.frame.fields.parse().unwrap()
    }

    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        Properties::new(self.header().properties?).get(name)
    }

    pub(crate) fn unique_keys(&self) -> Vec<String> {
        if self.header().batch != Some(true) {
            return vec![self.property("UNIQ_KEY").unwrap().to_owned()];
        }
        BatchEntry::parse_all(&self.frame.body)
            .map(|entry| entry.unwrap().properties.get("UNIQ_KEY").unwrap().into())
            .collect()
    }

    fn is_send(&self) -> bool {
        !self.frame.head.is_response() && matches!(self.frame.head.code, 10 | 310 | 320 | 324 | 325)
    }
}

#[track_caller]
pub(crate) fn assert_says(error: &impl ToString, parts: &[&str]) {
    let text = error.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

/// A message that was read from a record, and so can have properties that an application may not set.
pub(crate) fn delivered_with(properties: &str) -> Message {
    Record { properties: Properties::new(properties), ..Record::new("T", b"x") }.to_message(1).unwrap()
}
