//! The checkers. They use none of the machines' code, and believe only three things: the frames on the wire, the
//! bytes of each commit log, and what the applications were told. The producer's promises have their checker in
//! `ogive_sim::promises`.

mod consumers;
mod damage;
mod deliveries;
mod format;
mod log;
mod pops;
mod replica_set;
mod replicas;
mod sends;
mod stored;
mod transactions;

use std::collections::BTreeMap;

pub(super) use consumers::Delivered;
pub(super) use format::Frame;
use format::Send;
pub(super) use log::{BrokerSettings, LogFiles};
use ogive_sim::network::{NodeId, Path};
use pops::{ACK, BATCH_ACK, CHANGE, POP};
pub(super) use replica_set::{Created, MemberState};
pub(super) use sends::{Intent, Kind};

use super::report::Report;

/// The topics that the applications may use.
pub(super) static TOPICS: [&str; 2] = ["orders", "refunds"];
/// The group that consumes message by message.
pub(super) const POP_GROUP: &str = "audit";

const PULL: i32 = 11;
const COMMIT_OFFSET: i32 = 15;
const SEND_BACK: i32 = 36;
const END_TRANSACTION: i32 = 37;

/// All that has been seen, and promised.
pub(super) struct Checker {
    report: Report,
    /// The message with number 1 comes first.
    sends: Vec<sends::SendHistory>,
    logs: BTreeMap<NodeId, log::Log>,
    /// What brokers have been asked and have not answered, by connection and opaque.
    requests: BTreeMap<(usize, i32), Frame>,
    has_pop_group: bool,
    replica_set: Option<replica_set::ReplicaSet>,
}

impl Checker {
    pub(super) fn new(report: Report) -> Self {
        Self {
            report,
            sends: Vec::new(),
            logs: BTreeMap::new(),
            requests: BTreeMap::new(),
            has_pop_group: false,
            replica_set: None,
        }
    }

    /// A machine has handed a frame to its event loop, and can no longer take it back.
    pub(super) fn left(&mut self, path: Path, frame: &Frame) {
        self.report.trace(format_args!("c{} -> {}: {frame}", path.connection, path.to.index()));
        let path = self.between_brokers(path);
        if let Some(copy) = frame.as_send().filter(Send::is_copy) {
            self.copy_left(path.to, &copy);
        } else if let Some(send) = frame.as_send() {
            self.attempt_left(path, frame.opaque, send);
        } else if !frame.is_response() && frame.code == COMMIT_OFFSET {
            self.check_commit(path.to, frame);
        } else if frame.is_response()
            && self.logs.contains_key(&path.from)
            && let Some(request) = self.requests.remove(&(path.connection, frame.opaque))
        {
            match (request.as_send(), request.code, frame.code) {
                (Some(copy), ..) if copy.is_copy() => self.check_copied(path.from, &request, frame),
                (Some(send), ..) => self.attempt_answered(path, &send, frame),
                (_, PULL, 0) => self.check_pulled(path.from, &request, frame),
                (_, SEND_BACK, 0) => self.check_sent_back(path.from, &request),
                (_, POP, 0) => self.check_popped(path.from, &request, frame),
                (_, ACK | BATCH_ACK, 0) => self.ack_answered(path.from, &request),
                (_, CHANGE, 0) => self.change_succeeded(path.from, (path.connection, frame.opaque), &request, frame),
                _ => {}
            }
        }
    }

    /// A machine is about to read the last byte of a frame.
    pub(super) fn arrived(&mut self, path: Path, mut frame: Frame) {
        let sender = path.from;
        let path = self.between_brokers(path);
        if frame.is_response() || !self.logs.contains_key(&path.to) {
            return;
        }
        self.report.trace(format_args!(
            "c{} <- {}: request {} [{}]",
            path.connection,
            sender.index(),
            frame.code,
            frame.opaque
        ));
        frame.arrived_ms = self.logs[&path.to].clock.passed_ms;
        if let Some(send) = frame.as_send().filter(|send| !send.is_copy()) {
            self.attempt_arrived(path, frame.opaque, &send);
        } else if frame.code == END_TRANSACTION {
            self.decision_arrived(path.to, &frame);
        } else if [ACK, BATCH_ACK].contains(&frame.code) {
            self.ack_arrived(path.to, &frame);
        } else if frame.code == CHANGE {
            self.change_arrived(path.to, (path.connection, frame.opaque), &frame);
        }
        self.requests.insert((path.connection, frame.opaque), frame);
    }

    /// Something that must still happen.
    pub(super) fn outstanding_work(&self) -> Option<String> {
        let of_a_broker = self.logs.iter().find_map(|(broker, log)| {
            let outstanding_work = match log.settings.master {
                Some(master) => self.still_uncopied(log, master),
                None => log
                    .still_delayed()
                    .or_else(|| log.still_undecided())
                    .or_else(|| log.still_unconsumed())
                    .or_else(|| if self.has_pop_group { log.still_unpopped() } else { None }),
            }?;
            Some(format!("{outstanding_work} on broker-{}", broker.index()))
        });
        self.still_to_join().or(of_a_broker)
    }

    /// `path` with a replica set in place of any of its members.
    fn between_brokers(&self, mut path: Path) -> Path {
        path.from = self.broker_of(path.from);
        path.to = self.broker_of(path.to);
        path
    }
}
