//! How a message gets into a system queue, and from there to the queue that it was sent to. RocketMQ calls that one
//! its real topic and real queue.

use super::services::Services;
use crate::broker::log::Origin;
use crate::broker::work::{Pending, Task};
use crate::message::{PropertiesBuf, Record, name, property};
use crate::storage::{BadRecord, Damage, QueueName};

/// What is to become of a record that leaves a system queue.
pub(super) enum Destination<'a> {
    /// The record, addressed to its real queue.
    Queue(Record<'a>),
    /// Its topic has been deleted since it was stored.
    Deleted,
    /// It names no queue that it may go to.
    Damaged(Damage),
}

/// `record`, addressed to a system queue. Its real queue is noted in `properties`.
pub(crate) fn redirected<'a>(
    record: Record<'a>,
    properties: &mut PropertiesBuf,
    topic: &'static str,
    queue_id: u32,
) -> Record<'a> {
    properties.set(property::REAL_TOPIC, record.topic);
    properties.set(property::REAL_QUEUE_ID, itoa::Buffer::new().format(record.queue_id));
    Record { topic, queue_id, ..record }
}

/// A record of a system queue, addressed to its real queue, unless it names none that it may be delivered to.
pub(crate) fn to_real_queue(record: Record<'_>) -> Option<Record<'_>> {
    let topic = record.properties.get(property::REAL_TOPIC).filter(|topic| is_deliverable(topic))?;
    let queue_id = record.properties.get(property::REAL_QUEUE_ID)?.parse().ok()?;
    Some(Record { topic, queue_id, ..record })
}

/// Whether a record of a system queue may go to `topic`. Apache 5 leaves retry topics with names as long as a group's.
pub(crate) fn is_deliverable(topic: &str) -> bool {
    let check = if topic.starts_with(name::RETRY_PREFIX) { name::check_group } else { name::check_topic };
    check(topic).is_ok() && !name::is_forbidden_topic(topic)
}

/// Finds where a record of a system queue is to go. No checksum covers the properties that say so, so damage there is
/// first noticed, and reported, here.
pub(super) fn destination<'a>(services: &mut Services<'_>, record: Record<'a>) -> Destination<'a> {
    match to_real_queue(record) {
        Some(real) if services.catalog.topics.was_deleted_after(real.topic, record.log_offset) => Destination::Deleted,
        Some(real) => Destination::Queue(real),
        None => {
            let damage = Damage::Destination;
            let position = Some((QueueName::new(record.topic, record.queue_id), record.queue_offset));
            let bad_record = BadRecord { log_offset: record.log_offset, position, damage };
            services.env.events.bad_record(services.env.now.monotonic, bad_record);
            Destination::Damaged(damage)
        }
    }
}

/// Appends a record to its real queue. It keeps that queue even if the topic has fewer by now, or has been lost.
pub(super) fn deliver(services: &mut Services<'_>, record: Record<'_>, origin: Origin, then: Task) {
    let Services { env, catalog, .. } = services;
    let Record { topic, queue_id, .. } = record;
    catalog.topics.widen_if_restored(env.now.unix_ms, topic, queue_id);
    let is_read = catalog.topics.get(topic).is_some_and(|config| config.read_queues().contains(&queue_id));
    if !is_read && !name::is_system_topic(topic) {
        env.events.hidden_queue(env.now.monotonic, topic, queue_id);
    }
    append(services, record, origin, then);
}

/// Appends a copy of `record` that is stored now.
pub(super) fn append(services: &mut Services<'_>, record: Record<'_>, origin: Origin, then: Task) {
    services.log.append_until_durable(&services.env.copy_of(record), origin, Pending::Scheduled(then));
}
