//! The rights that a row of the table can ask for. Each checks all that a request names.
//!
//! The operations of `produce` and `consume` check their caller too, since processors reach them without a row. These
//! checks come first so that no hook or processor sees a request that its sender may not make.

use crate::acl::{Denial, Identity, Use};
use crate::wire::commands::{
    AssignmentRequest, BatchAcks, CheckSubscription, ConsumersRequest, GroupRequest, Heartbeat, LockRequest,
    MembersRequest, QueueEntriesRequest, ResetOffsetRequest, SendRequest, TopicRequest, TrafficRequest,
    UnregisterClientRequest,
};
use crate::wire::{Frame, json};

pub(super) type Right = fn(&Identity, &Frame) -> Result<(), Denial>;

pub(super) fn admin(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    identity.check_admin(format_args!("request {}", frame.request_code()))
}

/// For totals, which have no name in them.
pub(super) fn any_account(_: &Identity, _: &Frame) -> Result<(), Denial> {
    Ok(())
}

/// For a request that names only a place in the log. Its operation checks the record that it finds there.
pub(super) const BY_RECORD: Right = any_account;

pub(super) fn publish(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    identity.check_topic(Use::Publish, frame.fields.parse::<SendRequest<'_>>()?.topic)
}

pub(super) fn recall(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    identity.check_topic(Use::Publish, frame.fields.parse::<TopicRequest<'_>>()?.topic)
}

pub(super) fn read_topic(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    identity.check_topic(Use::Subscribe, frame.fields.parse::<TopicRequest<'_>>()?.topic)
}

pub(super) fn inspect_topic(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    identity.check_topic(Use::Inspect, frame.fields.parse::<TopicRequest<'_>>()?.topic)
}

/// For a request that names its group in the field `group`.
pub(super) fn group(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    identity.check_group(frame.fields.parse::<GroupRequest<'_>>()?.group)
}

/// For one that names it in `consumerGroup`.
pub(super) fn consumer_group(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    identity.check_group(frame.fields.parse::<MembersRequest<'_>>()?.group)
}

pub(super) fn group_and_topic(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    consumer_group(identity, frame)?;
    read_topic(identity, frame)
}

pub(super) fn reset(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let ResetOffsetRequest { group, topic, .. } = frame.fields.parse()?;
    identity.check_consumer(group, [topic])
}

pub(super) fn progress(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let ConsumersRequest { group, topic, topics } = frame.fields.parse()?;
    let listed = topics.into_iter().flat_map(|topics| topics.split(';')).filter(|topic| !topic.is_empty());
    identity.check_consumer(group, listed.chain(topic))
}

pub(super) fn traffic(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let TrafficRequest { name, key } = frame.fields.parse()?;
    match key.split_once('@') {
        _ if name.starts_with("BROKER_") => Ok(()),
        Some((topic, group)) => identity.check_consumer(group, [topic]),
        None => identity.check_topic(Use::Inspect, key),
    }
}

pub(super) fn entries(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let QueueEntriesRequest { topic, group, .. } = frame.fields.parse()?;
    identity.check_topic(Use::Inspect, topic)?;
    group.map_or(Ok(()), |group| identity.check_group(group))
}

pub(super) fn unregister(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let UnregisterClientRequest { consumer_group, .. } = frame.fields.parse()?;
    consumer_group.map_or(Ok(()), |group| identity.check_group(group))
}

pub(super) fn heartbeat(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    json::from_slice::<Heartbeat>(&frame.body)?.consumers.iter().try_for_each(|data| {
        identity.check_consumer(&data.group, data.subscriptions.iter().map(|subscription| &*subscription.topic))
    })
}

pub(super) fn locks(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let LockRequest { group, queues, .. } = json::from_slice(&frame.body)?;
    identity.check_consumer(&group, queues.iter().map(|queue| &*queue.topic))
}

pub(super) fn subscription(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let CheckSubscription { group, subscription, .. } = json::from_slice(&frame.body)?;
    identity.check_consumer(&group, [&*subscription.topic])
}

pub(super) fn batch_acks(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let BatchAcks { acks, .. } = json::from_slice(&frame.body)?;
    acks.iter().try_for_each(|ack| identity.check_consumer(&ack.group, [&*ack.topic]))
}

pub(super) fn assignment(identity: &Identity, frame: &Frame) -> Result<(), Denial> {
    let AssignmentRequest { group, topic, .. } = json::from_slice(&frame.body)?;
    identity.check_consumer(&group, [&*topic])
}
