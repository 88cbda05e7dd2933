//! How a slave finds its master, and how it keeps its catalog like the master's.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use super::success;
use crate::Instant;
use crate::broker::catalog::{Catalog, Change, Document};
use crate::broker::common::{Environment, Event, RoleState};
use crate::broker::log::Queues;
use crate::broker::work::Asked;
use crate::message::Record;
use crate::message::name::CATALOG_CHANGES_TOPIC;
use crate::remoting::{Endpoint, Failure, Request};
use crate::replication::Replicator;
use crate::storage::{Page, QueueName, Read};
use crate::wire::commands::RegisterBrokerResponse;
use crate::wire::{Frame, RequestCode, ResponseCode, json};

const DOCUMENTS: [(RequestCode, Document); 5] = [
    (RequestCode::GET_ALL_TOPIC_CONFIG, Document::Topics),
    (RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, Document::Groups),
    (RequestCode::GET_ALL_CONSUMER_OFFSET, Document::Offsets),
    (RequestCode::GET_ALL_DELAY_OFFSET, Document::LevelOffsets),
    (RequestCode::GET_ALL_MESSAGE_REQUEST_MODE, Document::RequestModes),
];
/// How soon documents are fetched again that came before the logs were known to match.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The least time between two fetches that records have prompted.
const MIN_FETCH_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Slave {
    role: RoleState,
    /// In controller mode, the main address of the only master that it may follow.
    elected: Option<Arc<str>>,
    /// The master's main address.
    master: Option<Arc<str>>,
    /// The address of its replication port.
    source: Option<Arc<str>>,
    /// In controller mode, the documents that must come before it copies the log. A crash may have come between storing
    /// a change and saving it, and copying makes the broker one that can be elected.
    awaited: Vec<Document>,
    last_fetch: Instant,
    next_fetch: Instant,
    fetching_count: usize,
    /// The highest queue of each topic that got records since the topics were asked for. The answer may lack them.
    newer_queues: BTreeMap<Arc<str>, u32>,
    /// Likewise the changes that the log has brought while documents were on their way.
    newer_changes: Vec<Change>,
    /// The queue offset of the first change in the log that it has not applied.
    next_change: u64,
    last_failure: Option<String>,
}

impl Slave {
    pub(super) fn new(role: RoleState, elected: Option<Arc<str>>, queues: &Queues) -> Self {
        Self {
            role,
            awaited: if elected.is_some() { [Document::Topics, Document::Groups].into() } else { Vec::new() },
            elected,
            master: None,
            source: None,
            last_fetch: Instant::START,
            next_fetch: Instant::START,
            fetching_count: 0,
            newer_queues: BTreeMap::new(),
            newer_changes: Vec::new(),
            next_change: queues.bounds(CATALOG_CHANGES_TOPIC, 0).max,
            last_failure: None,
        }
    }

    pub(super) fn role(&self) -> RoleState {
        self.role
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        (self.master.is_some() && self.fetching_count == 0).then_some(self.next_fetch)
    }

    /// Reads a name server's response to a registration. Returns whether the slave need not ask again soon.
    pub(super) fn find_master(&mut self, env: &mut Environment, replicator: &mut Replicator, response: &Frame) -> bool {
        let RegisterBrokerResponse { master_address, replication_address } =
            response.fields.parse().unwrap_or_default();
        let is_controlled = env.config.is_controller_mode();
        if is_controlled && master_address != self.elected.as_deref() {
            // The name server has yet to hear from the new master, or to forget the old.
            return self.master.is_some() || self.elected.is_none();
        }
        let Some(master) = master_address else { return self.master.is_some() || is_controlled };
        if self.master.as_deref() != Some(master) {
            self.master = Some(master.into());
            self.next_fetch = env.now.monotonic;
        }
        match replication_address.filter(|&address| address != master) {
            // The settings name the master.
            _ if env.config.replication.master_address.is_some() && !is_controlled => {}
            Some(address) => {
                self.source = Some(address.into());
                self.follow_if_ready(env, replicator);
            }
            None => {
                self.report_once(env, master.into(), "the master serves no slaves; give it a brokerRole".into());
                return false;
            }
        }
        true
    }

    /// Notes that records have been copied to `queue`. They come sooner than their topic's settings, and the master may
    /// die in between.
    pub(super) fn note_queue(&mut self, env: &Environment, catalog: &mut Catalog, queue: &QueueName) {
        let revision = catalog.topics.revision();
        catalog.topics.make_readable(env.now.unix_ms, &queue.topic, queue.id);
        if catalog.topics.revision() != revision && env.config.is_controller_mode() {
            self.fetch_soon();
        }
        let highest = self.newer_queues.entry(queue.topic.clone()).or_default();
        *highest = queue.id.max(*highest);
    }

    /// The read of the changes to the catalog that have been copied since the last call, if there are any.
    pub(super) fn read_new_changes(&mut self, queues: &Queues) -> Option<Read> {
        let bounds = queues.bounds(CATALOG_CHANGES_TOPIC, 0);
        let first = mem::replace(&mut self.next_change, bounds.max).max(bounds.min);
        (first < bounds.max).then(|| Read::new(QueueName::new(CATALOG_CHANGES_TOPIC, 0), first))
    }

    /// The changes in `page` that are to be applied now.
    pub(super) fn take_changes(&mut self, page: Option<Page>) -> Vec<Change> {
        let records = page.as_ref().map(|page| &page.records[..]).unwrap_or_default();
        // The documents make up for a change that cannot be read.
        let read = |record: Result<Record<'_>, _>| json::from_slice(record.ok()?.body).ok();
        let changes = Record::parse_all(records).map(|record| read(record).unwrap_or(Change::OtherDocument));
        let (others, changes): (Vec<_>, Vec<_>) = changes.partition(|change| *change == Change::OtherDocument);
        if page.is_none() || !others.is_empty() {
            self.fetch_soon();
        }
        if self.fetching_count > 0 {
            self.newer_changes.extend_from_slice(&changes);
        }
        changes
    }

    fn follow_if_ready(&self, env: &Environment, replicator: &mut Replicator) {
        if let Some(address) = self.source.as_ref().filter(|_| self.awaited.is_empty()) {
            replicator.follow(env.now.monotonic, address);
        }
    }

    fn fetch_soon(&mut self) {
        self.next_fetch = self.next_fetch.min(self.last_fetch + MIN_FETCH_INTERVAL);
    }

    pub(super) fn fetch_documents_if_due(&mut self, env: &Environment, endpoint: &mut Endpoint<Asked>) {
        let now = env.now.monotonic;
        let is_due = self.next_deadline().is_some_and(|due| due <= now);
        let Some(master) = self.master.as_ref().filter(|_| is_due) else { return };
        self.last_fetch = now;
        self.next_fetch = now + env.config.replication.metadata_interval;
        self.fetching_count = DOCUMENTS.len();
        self.newer_queues.clear();
        self.newer_changes.clear();
        let connection = endpoint.connect(env.now, master);
        for (code, document) in DOCUMENTS {
            let asked = Asked::MasterDocument { master: master.clone(), document, role: self.role };
            endpoint.request(connection, Request::new(code, &()), now + env.config.register_timeout, asked);
        }
    }

    pub(super) fn handle_document(
        &mut self,
        env: &mut Environment,
        catalog: &mut Catalog,
        replicator: &mut Replicator,
        master: Arc<str>,
        document: Document,
        answer: Result<Frame, Failure>,
    ) {
        if env.is_closing {
            return;
        }
        self.fetching_count = self.fetching_count.saturating_sub(1);
        // Apache 4 and earlier releases have no request modes.
        let is_unknown = |response: &Frame| response.response_code() == ResponseCode::REQUEST_CODE_NOT_SUPPORTED;
        if document == Document::RequestModes && answer.as_ref().is_ok_and(is_unknown) {
            return;
        }
        // A refusal counts too: Apache's master with access control lets a slave copy its log all the same.
        if answer.is_ok() {
            self.awaited.retain(|&awaited| awaited != document);
            self.follow_if_ready(env, replicator);
        } else if self.awaited.contains(&document) {
            self.fetch_soon();
        }
        let adopted = success(answer).and_then(|response| {
            // A master that came back with another log would erase the topics of messages that only this slave has.
            // An elected master is right whatever its log.
            if !replicator.has_matched() && !env.config.is_controller_mode() {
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
        self.newer_changes.iter().for_each(|change| catalog.apply(now_ms, change.clone()));
        Ok(())
    }

    fn report_once(&mut self, env: &mut Environment, peer: Arc<str>, reason: String) {
        if self.last_failure.as_ref() != Some(&reason) {
            self.last_failure = Some(reason.clone());
            env.events.push(Event::ReplicationFailed { peer, reason });
        }
    }
}
