//! A slave: what it refuses, how it finds its master, and the documents that it fetches from there.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::mem;

use crate::Instant;
use crate::broker::delay::Lanes;
use crate::broker::dispatch::Handler;
use crate::broker::documents::Document;
use crate::broker::groups::Groups;
use crate::broker::topics::Topics;
use crate::broker::{Broker, Event, Refusal};
use crate::remoting::{Failure, IncomingRequest, Request};
use crate::storage::{Bounds, QueueName};
use crate::wire::commands::RegisterBrokerResponse;
use crate::wire::json::{self, JsonError};
use crate::wire::{Frame, RequestCode, ResponseCode};

const REFUSED: [(RequestCode, Handler); 9] = [
    (RequestCode::SEND_MESSAGE, refuse_write),
    (RequestCode::SEND_MESSAGE_V2, refuse_write),
    (RequestCode::SEND_BATCH_MESSAGE, refuse_write),
    (RequestCode::SEND_REPLY_MESSAGE, refuse_write),
    (RequestCode::SEND_REPLY_MESSAGE_V2, refuse_write),
    (RequestCode::CONSUMER_SEND_MSG_BACK, refuse_write),
    (RequestCode::UPDATE_AND_CREATE_TOPIC, refuse_write),
    (RequestCode::DELETE_TOPIC_IN_BROKER, refuse_write),
    (RequestCode::END_TRANSACTION, |_, _| Err(Refusal::new(ResponseCode::SLAVE_NOT_AVAILABLE, IS_SLAVE))),
];
const IS_SLAVE: &str = "this broker is a slave (brokerRole); ask its master";

const DOCUMENTS: [(RequestCode, Document); 4] = [
    (RequestCode::GET_ALL_TOPIC_CONFIG, Document::Topics),
    (RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, Document::Groups),
    (RequestCode::GET_ALL_CONSUMER_OFFSET, Document::Offsets),
    (RequestCode::GET_ALL_DELAY_OFFSET, Document::DelayOffsets),
];

#[derive(Default)]
pub(super) struct Slave {
    /// The master's main address, and when to fetch from it next.
    master: Option<(Arc<str>, Instant)>,
    fetching: usize,
    /// The highest queue of each topic that got records since the topics were asked for. The answer may lack them.
    newer_queues: BTreeMap<Arc<str>, u32>,
    last_failure: Option<String>,
}

impl Slave {
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.master.as_ref().filter(|_| self.fetching == 0).map(|&(_, due)| due)
    }
}

impl Broker {
    pub(in crate::broker) fn start_as_slave(&mut self) {
        REFUSED.into_iter().for_each(|(code, handler)| self.dispatch.replace(code, handler));
        // A crash may have come between storing a topic's records and saving the topic.
        self.restore_topics_from_queues();
        if let (Some(replication), Some(address)) = (&mut self.replication, &self.config.replication.master_address) {
            replication.replicator.follow(self.now.monotonic, address);
        }
    }

    /// Reads a name server's answer to a registration. Returns whether this is a slave that has no master yet.
    pub(in crate::broker) fn seeks_master(&mut self, answer: &Frame) -> bool {
        let is_slave = self.config.is_slave() && self.is_serving();
        let Some(replication) = self.replication.as_mut().filter(|_| is_slave) else { return false };
        let RegisterBrokerResponse { master_address, replication_address } = answer.fields.parse().unwrap_or_default();
        let Some(master) = master_address else { return replication.slave.master.is_none() };
        if replication.slave.master.as_ref().is_none_or(|(known, _)| **known != *master) {
            replication.slave.master = Some((master.into(), self.now.monotonic));
        }
        match replication_address.filter(|&address| address != master) {
            _ if self.config.replication.master_address.is_some() => {}
            Some(address) => replication.replicator.follow(self.now.monotonic, address),
            None => {
                self.report_once(master.into(), "the master serves no slaves; give it a brokerRole".into());
                return true;
            }
        }
        false
    }

    /// Whether a pull at an offset that this broker does not hold should wait there.
    pub(in crate::broker) fn leaves_offsets_alone(&self) -> bool {
        self.config.is_slave() && !self.config.replication.correct_offsets
    }

    pub(super) fn queues_copied(&mut self, queues: &[(QueueName, Bounds)]) {
        for (queue, bounds) in queues {
            if let Some(replication) = &mut self.replication {
                let highest = replication.slave.newer_queues.entry(queue.topic.clone()).or_default();
                *highest = queue.id.max(*highest);
            }
            // Records come sooner than their topic's settings, and the master may die in between.
            self.make_readable(&queue.topic, queue.id);
            self.queues.set_bounds(queue, *bounds);
            self.wake_pulls(&queue.topic, queue.id);
        }
    }

    pub(super) fn fetch_metadata_if_due(&mut self) {
        let now = self.now.monotonic;
        let Some(slave) = self.replication.as_mut().map(|replication| &mut replication.slave) else { return };
        let Some((master, due)) = slave.master.as_mut().filter(|(_, due)| slave.fetching == 0 && *due <= now) else {
            return;
        };
        *due = now + self.config.replication.metadata_interval;
        slave.fetching = DOCUMENTS.len();
        slave.newer_queues.clear();
        let connection = self.endpoint.connect(self.now, master);
        for (code, document) in DOCUMENTS {
            let master = master.clone();
            let then = move |broker: &mut Self, answer| broker.fetched(master, document, answer);
            let deadline = now + self.config.register_timeout;
            self.endpoint.request(connection, Request::new(code, &()), deadline, Some(Box::new(then)));
        }
    }

    fn fetched(&mut self, master: Arc<str>, document: Document, answer: Result<Frame, Failure>) {
        let is_serving = self.is_serving();
        let Some(replication) = self.replication.as_mut().filter(|_| is_serving) else { return };
        replication.slave.fetching -= 1;
        let adopted = match answer {
            // A master that came back with another log would erase the topics of messages that only this slave has.
            Ok(frame) if frame.response_code() == ResponseCode::SUCCESS && !replication.replicator.has_matched() => {
                let soon = self.now.monotonic + core::time::Duration::from_secs(1);
                replication.slave.master.iter_mut().for_each(|(_, due)| *due = soon.min(*due));
                Ok(())
            }
            Ok(frame) if frame.response_code() == ResponseCode::SUCCESS => {
                self.adopt(document, &frame.body).map_err(|error| error.to_string())
            }
            Ok(frame) => Err(format!("it answered {}: {:?}", frame.response_code(), frame.remark())),
            Err(failure) => Err(failure.to_string()),
        };
        if let Err(reason) = adopted {
            self.report_once(master, format!("cannot fetch the master's topics, groups and offsets: {reason}"));
        }
    }

    fn adopt(&mut self, document: Document, content: &[u8]) -> Result<(), JsonError> {
        match document {
            Document::Topics => {
                let topics = Topics::new(self.now, &self.config, json::from_slice(content)?);
                if topics.table().topics != self.topics.table().topics {
                    self.topics = topics;
                    self.documents.save_now(document);
                }
                let newer = self.replication.as_mut().map(|replication| mem::take(&mut replication.slave.newer_queues));
                newer.into_iter().flatten().for_each(|(topic, id)| self.make_readable(&topic, id));
            }
            Document::Groups => {
                let groups = Groups::new(json::from_slice(content)?);
                if groups.table() != self.groups.table() {
                    self.groups = groups;
                    self.documents.save_now(document);
                }
            }
            Document::Offsets => {
                self.offsets = json::from_slice(content)?;
                self.offsets.recount();
                self.documents.save_later(document);
            }
            Document::DelayOffsets => {
                self.lanes =
                    Lanes::new(self.now, &self.config, &self.queues, &json::from_slice(content)?, &self.offsets);
                self.documents.save_later(document);
            }
        }
        Ok(())
    }

    fn report_once(&mut self, peer: Arc<str>, reason: String) {
        let Some(replication) = &mut self.replication else { return };
        if replication.slave.last_failure.replace(reason.clone()).as_ref() != Some(&reason) {
            self.report(Event::ReplicationFailed { peer, reason });
        }
    }
}

fn refuse_write(_: &mut Broker, _: &IncomingRequest) -> Result<(), Refusal> {
    Err(Refusal::new(ResponseCode::SERVICE_NOT_AVAILABLE, IS_SLAVE))
}
