//! Reading several queues side by side, and merging their messages by store time.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::found::records;
use super::span::{MAX_PULL_COUNT, Pulled, Span, read_queues};
use super::{FoundMessage, MessageQuery};
use crate::admin::plan::Peer;
use crate::admin::{AdminError, AdminErrorKind, Plan, queue};
use crate::wire::Queue;
use crate::wire::commands::TopicRoute;

/// How many messages the queues of one reader pull together, if each can have [`MIN_PULL_COUNT`].
const SHARED_PULL_COUNT: usize = 1024;
const MIN_PULL_COUNT: usize = 4;
/// A queue is not pulled from while this much of its bodies waits to be merged.
const FULL_BUFFER_BYTES: usize = 256 << 10;

/// Messages, and an error for each damaged record among them.
pub(super) type Items = Vec<Result<FoundMessage, AdminError>>;

/// The messages that match a query, up to where each queue ended when the reader was opened.
pub(super) struct Reader {
    query: Arc<MessageQuery>,
    /// Those that have something left.
    queues: Vec<QueueReader>,
}

struct QueueReader {
    unread: Span,
    /// Where the broker says that the query's time ends. Apache 4.x may say it some messages early.
    end_by_time: u64,
    buffer: VecDeque<Result<FoundMessage, AdminError>>,
}

impl Reader {
    pub(super) fn open(query: MessageQuery, route: &TopicRoute) -> Plan<Self> {
        let open = |(broker, queue)| QueueReader::open(broker, queue, &query);
        let queues = Plan::all(read_queues(&query.topic, route).filter(|(_, queue)| query.covers(queue)).map(open));
        queues.map(|queues| Self { query: query.into(), queues })
    }

    /// Pulls at most once from each queue. Gives the messages whose turn has come, and the reader unless it is done.
    pub(super) fn read(self) -> Plan<(Items, Option<Self>)> {
        let Self { query, queues } = self;
        let count = (SHARED_PULL_COUNT / queues.len().max(1)).clamp(MIN_PULL_COUNT, MAX_PULL_COUNT);
        Plan::all(queues.into_iter().map(|queue| queue.fill(count, query.clone()))).map(|queues| {
            let mut reader = Self { query, queues };
            let items = core::iter::from_fn(|| reader.take_oldest()).collect();
            (items, (!reader.queues.is_empty()).then_some(reader))
        })
    }

    /// `None` as soon as one queue must be pulled from, because its next message may be the oldest.
    fn take_oldest(&mut self) -> Option<Result<FoundMessage, AdminError>> {
        self.queues.retain(|queue| !(queue.buffer.is_empty() && queue.unread.is_empty()));
        self.queues.iter_mut().min_by(|a, b| a.next_key().cmp(&b.next_key()))?.buffer.pop_front()
    }
}

/// Refuses a query that names a broker or a queue that the topic does not have.
pub(super) fn check_queues(query: &MessageQuery, route: &TopicRoute) -> Result<(), AdminError> {
    if read_queues(&query.topic, route).any(|(_, queue)| query.covers(&queue)) {
        return Ok(());
    }
    let id = query.queue_id.map(|id| format!(" {id}")).unwrap_or_default();
    let broker = query.broker.as_ref().map(|name| format!(" on the broker {name:?}")).unwrap_or_default();
    let message = format!("the topic {:?} has no read queue{id}{broker}", query.topic);
    Err(AdminError::new(AdminErrorKind::NotFound, message))
}

impl QueueReader {
    fn open(broker: Peer, queue: Queue, query: &MessageQuery) -> Plan<Self> {
        let offset_at = |time_ms: Option<i64>| match time_ms {
            Some(time_ms) => queue::first_from(&broker, &queue, time_ms.max(0)),
            None => Plan::done(0),
        };
        // Apache 4.x may answer with any message of the millisecond that it is asked for, so it is asked for the one before.
        let by_time = offset_at(query.since_ms.map(|since| since.saturating_sub(1))).zip(offset_at(query.until_ms));
        let wanted = query.offsets.clone();
        Span::whole(broker, queue).zip(by_time).map(move |(mut unread, (start_by_time, end_by_time))| {
            unread.offsets =
                unread.offsets.start.max(wanted.start).max(start_by_time)..unread.offsets.end.min(wanted.end);
            Self { unread, end_by_time, buffer: VecDeque::new() }
        })
    }

    /// An empty buffer sorts first, and then a damaged record, which has no time.
    fn next_key(&self) -> Option<Option<(i64, &str, u64)>> {
        self.buffer.front().map(|item| item.as_ref().ok().map(FoundMessage::sort_key))
    }

    fn fill(self, count: usize, query: Arc<MessageQuery>) -> Plan<Self> {
        let bytes: usize = self.buffer.iter().flatten().map(|message| message.body.len()).sum();
        if self.unread.is_empty() || self.buffer.len() >= count || bytes >= FULL_BUFFER_BYTES {
            return Plan::done(self);
        }
        self.unread.pull(count).map(move |pulled| self.with_pulled(&pulled, &query))
    }

    fn with_pulled(mut self, pulled: &Pulled, query: &MessageQuery) -> Self {
        let Span { broker, offsets, .. } = &mut self.unread;
        offsets.start = pulled.next_offset;
        for record in records(broker, &pulled.records) {
            match record.map(|record| FoundMessage::new(broker, &record)) {
                Ok(message) if query.matches(&message) => self.buffer.push_back(Ok(message)),
                Ok(message) => {
                    let is_late = query.until_ms.is_some_and(|until| message.store_ms >= until);
                    if is_late && message.queue_offset >= self.end_by_time {
                        offsets.start = offsets.end;
                    }
                }
                Err(damage) => self.buffer.push_back(Err(damage)),
            }
        }
        self
    }
}
