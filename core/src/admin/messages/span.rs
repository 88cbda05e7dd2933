//! A range of offsets in one queue.

use core::ops::Range;

use crate::admin::cluster::readable;
use crate::admin::plan::Peer;
use crate::admin::topic::MAX_QUEUES;
use crate::admin::{Plan, queue};
use crate::wire::Queue;
use crate::wire::commands::TopicRoute;

/// A pull must name a group. Every broker has this one built in, so reading in it leaves no group behind.
pub(super) const READER_GROUP: &str = "TOOLS_CONSUMER";

/// The messages of a queue that are still to be read.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub broker: Peer,
    pub queue: Queue,
    pub offsets: Range<u64>,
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
