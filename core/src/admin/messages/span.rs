//! A range of offsets in one queue.

use alloc::format;
use core::ops::Range;

use bytes::Bytes;

use crate::admin::cluster::readable;
use crate::admin::plan::{Answer, Peer};
use crate::admin::topic::MAX_QUEUES;
use crate::admin::{AdminError, AdminErrorKind, Plan, queue};
use crate::wire::commands::{PullResponse, TopicRoute};
use crate::wire::{Queue, ResponseCode};

/// The most messages that Apache's broker gives at once.
pub(super) const MAX_PULL_COUNT: usize = 32;

/// The messages of a queue that are still to be read.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub broker: Peer,
    pub queue: Queue,
    pub offsets: Range<u64>,
}

/// The first messages of a span.
pub(super) struct Pulled {
    /// None, if retention has removed them meanwhile.
    pub records: Bytes,
    /// Where the rest of the span starts.
    pub next_offset: u64,
}

impl Span {
    /// All that the queue holds now.
    pub(super) fn whole(broker: Peer, queue: Queue) -> Plan<Self> {
        let bounds = queue::start(&broker, &queue).zip(queue::end(&broker, &queue));
        bounds.map(|(start, end)| Self { broker, queue, offsets: start.min(end)..end })
    }

    pub(super) fn len(&self) -> u64 {
        self.offsets.end.saturating_sub(self.offsets.start)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    /// Reads from the start of a span that is not empty. It commits no offset.
    pub(super) fn pull(&self, max_count: usize) -> Plan<Pulled> {
        let count = self.len().min(max_count.min(MAX_PULL_COUNT) as u64);
        let span = self.clone();
        queue::peek(&self.broker, &self.queue, self.offsets.start, count).try_map(move |answer| span.read_pull(&answer))
    }

    fn read_pull(&self, answer: &Answer) -> Result<Pulled, AdminError> {
        let frame = match answer.code() {
            Some(
                ResponseCode::PULL_NOT_FOUND | ResponseCode::PULL_RETRY_IMMEDIATELY | ResponseCode::PULL_OFFSET_MOVED,
            ) => answer.response()?,
            _ => answer.frame()?,
        };
        let PullResponse { next_offset, .. } = frame.fields.parse().map_err(|error| answer.malformed(error))?;
        let Self { broker, queue, offsets } = self;
        if next_offset <= offsets.start {
            let message = format!("{broker} no longer has offset {} of {:?}", offsets.start, queue.topic);
            return Err(AdminError::new(AdminErrorKind::NotFound, message));
        }
        Ok(Pulled { records: frame.body.clone(), next_offset: next_offset.min(offsets.end) })
    }
}

/// Each queue of `topic` that can be pulled from, with the broker to ask.
pub(super) fn read_queues<'a>(topic: &'a str, route: &'a TopicRoute) -> impl Iterator<Item = (Peer, Queue)> + 'a {
    readable(&route.brokers).flat_map(move |broker| {
        let name = broker.name();
        let count = route.queues.iter().find(|queues| queues.broker == name).map_or(0, |queues| queues.read_count);
        let ids = 0..u32::try_from(count).unwrap_or(0).min(MAX_QUEUES);
        ids.map(move |id| (broker.clone(), Queue::new(topic, &*name, id)))
    })
}
