//! Pulls, and the ones that are parked until a message arrives.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;

use super::send::no_such_queue;
use super::{Broker, Refusal};
use crate::filter::Filter;
use crate::message::Record;
use crate::remoting::{IncomingRequest, Responder, Response};
use crate::storage::{Bounds, Page, QueueName, Read, Request, StoredRecords};
use crate::wire::commands::{CheckSubscription, MessageModel, PullFlags, PullRequest, PullResponse};
use crate::wire::{Permissions, ResponseCode};
use crate::{ConnectionId, Instant};

/// The most positions that a pull with a tag filter looks at, unless it asks for more messages than that.
const MAX_SCAN: usize = 800;
/// The longest that a pull is parked: well within the time after which a silent connection is closed.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The pulls that wait at the end of a queue.
#[derive(Default)]
pub(super) struct Parked {
    by_queue: BTreeMap<Arc<str>, BTreeMap<u32, BTreeMap<Ticket, Pull>>>,
    by_deadline: BTreeMap<Ticket, QueueName>,
    count_ever: u64,
}

/// A deadline, made unique.
type Ticket = (Instant, u64);

/// A pull that has passed its checks.
struct Pull {
    to: Responder,
    queue: QueueName,
    /// `None` if the consumer asked for a negative one.
    offset: Option<u64>,
    filter: Filter,
    max_count: usize,
    max_bytes: usize,
    wait_until: Instant,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Parked,
    /// While it was parked, messages came that it does not want.
    Skipping,
}

impl Parked {
    pub(super) fn len(&self) -> usize {
        self.by_deadline.len()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first_key_value().map(|(&(deadline, _), _)| deadline)
    }

    pub(super) fn remove_connection(&mut self, connection: ConnectionId) {
        let pulls = self.by_queue.values().flat_map(BTreeMap::values).flatten();
        let on_it = pulls.filter(|(_, pull)| pull.to.connection() == connection);
        for ticket in on_it.map(|(&ticket, _)| ticket).collect::<Vec<_>>() {
            self.remove(ticket);
        }
    }

    fn insert(&mut self, pull: Pull) {
        self.count_ever += 1;
        let ticket = (pull.wait_until, self.count_ever);
        self.by_deadline.insert(ticket, pull.queue.clone());
        self.by_queue
            .entry(pull.queue.topic.clone())
            .or_default()
            .entry(pull.queue.id)
            .or_default()
            .insert(ticket, pull);
    }

    fn remove_queue(&mut self, topic: &str, queue_id: u32) -> Vec<Pull> {
        let Some(pulls) = self.by_queue.get(topic).and_then(|queues| queues.get(&queue_id)) else { return Vec::new() };
        pulls.keys().copied().collect::<Vec<_>>().into_iter().filter_map(|ticket| self.remove(ticket)).collect()
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Pull> {
        let queue = self.by_deadline.remove(&ticket)?;
        let queues = self.by_queue.get_mut(&queue.topic)?;
        let pulls = queues.get_mut(&queue.id)?;
        let pull = pulls.remove(&ticket);
        if pulls.is_empty() {
            queues.remove(&queue.id);
        }
        if queues.is_empty() {
            self.by_queue.remove(&queue.topic);
        }
        pull
    }
}

/// Checking.
impl Broker {
    pub(super) fn pull(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let header: PullRequest<'_> = request.frame.fields.parse()?;
        let PullRequest { group, topic, queue_id, flags, .. } = header;
        if !self.allows(Permissions::READ) {
            return Err(Refusal::forbidden("the broker is write-only (brokerPermission)"));
        }
        let group_config = self.ensure_group(group)?;
        let may_broadcast = group_config.may_broadcast;
        if !group_config.may_consume {
            return Err(Refusal::forbidden(format_args!("the group {group:?} may not consume (consumeEnable)")));
        }
        if self.groups.is_barred_from(group, topic) {
            return Err(Refusal::forbidden(format_args!(
                "the group {group:?} may not read {topic:?} (forbiddenTable)"
            )));
        }
        let topic_config = self.topics.require(topic)?;
        if !topic_config.permissions.contains(Permissions::READ) {
            return Err(Refusal::forbidden(format_args!("the topic {topic:?} may not be read")));
        }
        if !topic_config.read_queues().contains(&queue_id) {
            return Err(no_such_queue(topic, queue_id.into(), topic_config.read_count));
        }
        let filter = if flags.contains(PullFlags::EXPRESSION) {
            Filter::parse(header.expression_type.unwrap_or_default(), header.expression.unwrap_or_default())?
        } else {
            self.subscribed_filter(&header, may_broadcast)?
        };
        self.check_filter(&filter)?;

        if let Some(offset) =
            self.members.consumers_mut(group).and_then(|it| it.resets.get_mut(topic)?.remove(&queue_id))
        {
            self.set_offset(group, topic, queue_id, offset);
            let moved = Response::new(ResponseCode::PULL_OFFSET_MOVED, "OFFSET_RESET");
            self.answer_pull(request.responder(), moved, offset, self.queues.bounds(topic, queue_id));
            return Ok(());
        }
        if flags.contains(PullFlags::COMMIT)
            && let Ok(offset) = header.commit_offset.try_into()
        {
            self.commit(group, topic, queue_id, offset)?;
        }
        let wait = match (flags.contains(PullFlags::WAIT), self.config.long_polling) {
            (false, _) => Duration::ZERO,
            (true, true) => Duration::from_millis(header.wait_ms.try_into().unwrap_or(0)),
            (true, false) => self.config.short_poll_time,
        };
        let at_most = |asked: i32, limit: u32| asked.max(1).cast_unsigned().min(limit) as usize;
        self.serve(Pull {
            to: request.responder(),
            queue: QueueName::new(topic, queue_id),
            offset: header.queue_offset.try_into().ok(),
            filter,
            max_count: at_most(header.max_count, self.config.max_pull_count),
            max_bytes: at_most(
                header.max_bytes.filter(|&asked| asked > 0).unwrap_or(i32::MAX),
                self.config.max_pull_size,
            )
            .min(self.config.max_frame_size as usize / 2),
            wait_until: self.now.monotonic + wait.min(MAX_WAIT),
            stage: Stage::New,
        });
        Ok(())
    }

    pub(super) fn check_subscription(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let CheckSubscription { subscription, .. } = self.body_of(request)?;
        self.check_filter(&super::members::filter_of(&subscription)?)?;
        self.answer(request.responder(), Response::success());
        Ok(())
    }

    fn check_filter(&self, filter: &Filter) -> Result<(), Refusal> {
        if filter.is_sql() && !self.config.sql_filters {
            return Err(Refusal::error("the broker does not filter by SQL92; set enablePropertyFilter"));
        }
        let limit = self.config.max_filter_depth;
        if filter.depth() > limit as usize {
            let remark = format_args!("the filter is nested more than {limit} levels deep (maxFilterDepth)");
            return Err(Refusal::new(ResponseCode::SUBSCRIPTION_PARSE_FAILED, remark));
        }
        Ok(())
    }

    /// The filter that the group's heartbeats have brought.
    fn subscribed_filter(&self, header: &PullRequest<'_>, may_broadcast: bool) -> Result<Filter, Refusal> {
        let &PullRequest { group, topic, .. } = header;
        let unknown = || {
            let remark = format_args!("no heartbeat of the group {group:?} has subscribed to the topic {topic:?}");
            Refusal::new(ResponseCode::SUBSCRIPTION_NOT_EXIST, remark)
        };
        let consumers = self.members.consumers(group).ok_or_else(unknown)?;
        if consumers.message_model == MessageModel::Broadcasting && !may_broadcast {
            return Err(Refusal::forbidden(format_args!(
                "the group {group:?} may not broadcast (consumeBroadcastEnable)"
            )));
        }
        let subscribed = consumers.subscriptions.get(topic).ok_or_else(unknown)?;
        if subscribed.subscription.version < header.subscription_version {
            let remark = "the pull's subscription is newer than that of the last heartbeat";
            return Err(Refusal::new(ResponseCode::SUBSCRIPTION_NOT_LATEST, remark));
        }
        Ok(subscribed.filter.clone()?)
    }
}

/// Serving.
impl Broker {
    pub(super) fn wake_pulls(&mut self, topic: &str, queue_id: u32) {
        for pull in self.parked.remove_queue(topic, queue_id) {
            self.serve(pull);
        }
    }

    pub(super) fn expire_pulls(&mut self, now: Instant) {
        while let Some(&ticket) = self.parked.by_deadline.keys().next().filter(|(deadline, _)| *deadline <= now)
            && let Some(pull) = self.parked.remove(ticket)
        {
            self.serve(pull);
        }
    }

    fn serve(&mut self, pull: Pull) {
        let QueueName { topic, id } = &pull.queue;
        let mut bounds = self.queues.readable(topic, *id);
        // A search or a reset may have put a consumer among the unsynced records. It waits where it is.
        if let Some(offset) = pull.offset.filter(|&it| it > bounds.max && it <= self.queues.bounds(topic, *id).max) {
            bounds.max = offset;
        }
        // A slave may be behind its master, or have started later than it.
        if let Some(offset) = pull.offset.filter(|&it| !bounds.contains(it) && self.leaves_offsets_alone()) {
            bounds = Bounds { min: bounds.min.min(offset), max: offset };
        }
        let to = pull.to;
        let served = match pull.offset {
            Some(offset) if bounds.contains(offset) => self.read_for(pull, offset, bounds.max),
            Some(offset) if offset == bounds.max && pull.wait_until > self.now.monotonic && self.is_serving() => {
                self.park_pull(pull)
            }
            _ => return self.answer_empty(&pull, bounds),
        };
        if let Err(refusal) = served {
            self.refuse(to, refusal);
        }
    }

    fn park_pull(&mut self, mut pull: Pull) -> Result<(), Refusal> {
        let limit = self.config.max_parked_pulls;
        if self.parked.len() >= limit as usize {
            return Err(Refusal::busy(format_args!("{limit} pulls (maxParkedPulls) are parked")));
        }
        if pull.stage == Stage::New {
            pull.stage = Stage::Parked;
        }
        self.parked.insert(pull);
        Ok(())
    }

    fn read_for(&mut self, pull: Pull, offset: u64, end: u64) -> Result<(), Refusal> {
        let Pull { max_count, max_bytes, .. } = pull;
        let (queue, tag_codes) = (pull.queue.clone(), pull.filter.tag_codes().cloned());
        let max_scan = MAX_SCAN.max(max_count).min((end - offset).try_into().unwrap_or(usize::MAX));
        let read = Read { queue, offset, max_count, max_bytes, max_scan, tag_codes };
        self.fetch_for(pull.to, Request::Read(read), move |broker, page| {
            broker.page_read(pull, offset, page);
            Ok(())
        })
    }

    fn page_read(&mut self, pull: Pull, offset: u64, page: Page) {
        let Page { records, entries, next_offset, bounds } = page;
        if !bounds.contains(offset) {
            return self.answer_empty(&pull, bounds);
        }
        let (records, count) =
            if pull.filter.is_sql() { matching(&records, &pull.filter) } else { (records, entries.len()) };
        if count > 0 {
            self.stats.messages_out += count as u64;
            self.stats.bytes_out += records.len() as u64;
            let response = Response::new(ResponseCode::SUCCESS, "FOUND").with_body(records);
            self.answer_pull(pull.to, response, next_offset, bounds);
        } else if pull.stage == Stage::New || pull.wait_until <= self.now.monotonic || !self.is_serving() {
            self.answer_pull(pull.to, no_match(), next_offset, bounds);
        } else {
            self.serve(Pull { offset: Some(next_offset), stage: Stage::Skipping, ..pull });
        }
    }

    /// Answers a pull whose offset holds no message. The remarks are the names of Apache's statuses.
    fn answer_empty(&mut self, pull: &Pull, bounds: Bounds) {
        let moved = |remark| Response::new(ResponseCode::PULL_OFFSET_MOVED, remark);
        let nothing_new = |remark| Response::new(ResponseCode::PULL_NOT_FOUND, remark);
        let (response, next_offset) = match pull.offset {
            Some(0) if bounds.max == 0 => (nothing_new("NO_MESSAGE_IN_QUEUE"), 0),
            _ if bounds.max == 0 => (moved("NO_MESSAGE_IN_QUEUE"), 0),
            Some(offset) if offset > bounds.max => (moved("OFFSET_OVERFLOW_BADLY"), bounds.max),
            Some(offset) if offset == bounds.max && pull.stage == Stage::Skipping => (no_match(), offset),
            Some(offset) if offset == bounds.max => (nothing_new("OFFSET_OVERFLOW_ONE"), offset),
            _ => (moved("OFFSET_TOO_SMALL"), bounds.min),
        };
        self.answer_pull(pull.to, response, next_offset, bounds);
    }

    fn answer_pull(&mut self, to: Responder, response: Response<'_>, next_offset: u64, bounds: Bounds) {
        let fields = PullResponse {
            next_offset,
            min_offset: bounds.min.cast_signed(),
            max_offset: bounds.max,
            suggested_broker_id: 0,
        };
        self.answer(to, Response { fields: &fields, ..response });
    }
}

fn no_match() -> Response<'static> {
    Response::new(ResponseCode::PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE")
}

/// The records that pass `filter`, and how many they are.
fn matching(records: &[u8], filter: &Filter) -> (Bytes, usize) {
    let passes = |bytes: &&[u8]| {
        Record::parse_unchecked(bytes).is_ok_and(|(record, _)| {
            // A filter may ask for thousands of names, and each lookup would scan them all.
            let text = record.properties.to_text();
            let properties: BTreeMap<_, _> = crate::message::Properties::new(&*text).iter().collect();
            filter.matches(|name| properties.get(name).copied())
        })
    };
    let passed: Vec<_> = StoredRecords::new(records).map(|record| record.as_bytes()).filter(passes).collect();
    (passed.concat().into(), passed.len())
}
