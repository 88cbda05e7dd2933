//! How a slave finds its master, and the documents that it fetches from there.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::mem;
use core::time::Duration;

use super::success;
use crate::Instant;
use crate::broker::catalog::{Catalog, Document};
use crate::broker::common::{Environment, Event};
use crate::broker::work::Asked;
use crate::remoting::{Endpoint, Failure, Request};
use crate::replication::Replicator;
use crate::storage::QueueName;
use crate::wire::commands::RegisterBrokerResponse;
use crate::wire::{Frame, RequestCode, ResponseCode};

const DOCUMENTS: [(RequestCode, Document); 5] = [
    (RequestCode::GET_ALL_TOPIC_CONFIG, Document::Topics),
    (RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, Document::Groups),
    (RequestCode::GET_ALL_CONSUMER_OFFSET, Document::Offsets),
    (RequestCode::GET_ALL_DELAY_OFFSET, Document::LevelOffsets),
    (RequestCode::GET_ALL_MESSAGE_REQUEST_MODE, Document::RequestModes),
];
/// How soon documents are fetched again that came before the logs were known to match.
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Slave {
    /// The master's main address.
    master: Option<Arc<str>>,
    next_fetch: Instant,
    fetching_count: usize,
    /// The highest queue of each topic that got records since the topics were asked for. The answer may lack them.
    newer_queues: BTreeMap<Arc<str>, u32>,
    last_failure: Option<String>,
}

impl Slave {
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        (self.master.is_some() && self.fetching_count == 0).then_some(self.next_fetch)
    }

    /// Reads a name server's response to a registration. Returns whether the slave now has a master to follow.
    pub(super) fn find_master(&mut self, env: &mut Environment, replicator: &mut Replicator, response: &Frame) -> bool {
        let RegisterBrokerResponse { master_address, replication_address } =
            response.fields.parse().unwrap_or_default();
        let Some(master) = master_address else { return self.master.is_some() };
        if self.master.as_deref() != Some(master) {
            self.master = Some(master.into());
            self.next_fetch = env.now.monotonic;
        }
        match replication_address.filter(|&address| address != master) {
            // The settings name the master.
            _ if env.config.replication.master_address.is_some() => {}
            Some(address) => replicator.follow(env.now.monotonic, address),
            None => {
                self.report_once(env, master.into(), "the master serves no slaves; give it a brokerRole".into());
                return false;
            }
        }
        true
    }

    /// Notes that records have been copied to `queue`.
    pub(super) fn note_queue(&mut self, queue: &QueueName) {
        let highest = self.newer_queues.entry(queue.topic.clone()).or_default();
        *highest = queue.id.max(*highest);
    }

    pub(super) fn fetch_documents_if_due(&mut self, env: &Environment, endpoint: &mut Endpoint<Asked>) {
        let now = env.now.monotonic;
        let is_due = self.next_deadline().is_some_and(|due| due <= now);
        let Some(master) = self.master.as_ref().filter(|_| is_due) else { return };
        self.next_fetch = now + env.config.replication.metadata_interval;
        self.fetching_count = DOCUMENTS.len();
        self.newer_queues.clear();
        let connection = endpoint.connect(env.now, master);
        for (code, document) in DOCUMENTS {
            let asked = Asked::MasterDocument { master: master.clone(), document };
            endpoint.request(connection, Request::new(code, &()), now + env.config.register_timeout, asked);
        }
    }

    pub(super) fn handle_document(
        &mut self,
        env: &mut Environment,
        catalog: &mut Catalog,
        replicator: &Replicator,
        master: Arc<str>,
        document: Document,
        answer: Result<Frame, Failure>,
    ) {
        if env.is_closing {
            return;
        }
        self.fetching_count -= 1;
        // Apache 4 and earlier releases have no request modes.
        let is_unknown = |response: &Frame| response.response_code() == ResponseCode::REQUEST_CODE_NOT_SUPPORTED;
        if document == Document::RequestModes && answer.as_ref().is_ok_and(is_unknown) {
            return;
        }
        let adopted = success(answer).and_then(|response| {
            // A master that came back with another log would erase the topics of messages that only this slave has.
            if !replicator.has_matched() {
                self.next_fetch = self.next_fetch.min(env.now.monotonic + RETRY_DELAY);
                return Ok(());
            }
            self.adopt(env.now.unix_ms, catalog, document, &response.body)
        });
        match document {
            Document::Topics => env.traffic.forget_topics(|topic| catalog.topics.get(topic).is_none()),
            Document::Groups => env.traffic.forget_groups(|group| catalog.groups.get(group).is_none()),
            _ => {}
        }
        if let Err(reason) = adopted {
            self.report_once(env, master, format!("cannot fetch the master's topics, groups and offsets: {reason}"));
        }
    }

    fn adopt(&mut self, now_ms: i64, catalog: &mut Catalog, document: Document, content: &[u8]) -> Result<(), String> {
        catalog.adopt(now_ms, document, content).map_err(|error| error.to_string())?;
        if document == Document::Topics {
            for (topic, id) in mem::take(&mut self.newer_queues) {
                catalog.topics.make_readable(now_ms, &topic, id);
            }
        }
        Ok(())
    }

    fn report_once(&mut self, env: &mut Environment, peer: Arc<str>, reason: String) {
        if self.last_failure.as_ref() != Some(&reason) {
            self.last_failure = Some(reason.clone());
            env.events.push(Event::ReplicationFailed { peer, reason });
        }
    }
}
