//! Moving a group's offsets.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use super::cluster::{is_apache_4, master, readable};
use super::group::Lookup;
use super::plan::Peer;
use super::{AdminError, AdminErrorKind, Plan, group, members, queue, topic};
use crate::remoting::Request;
use crate::wire::commands::{
    BrokerData, CommitOffsetRequest, QueueProgress, ResetOffsetRequest, ResetOffsets, TopicRoute,
};
use crate::wire::{Language, Queue, RequestCode, ResponseCode};

/// Where a reset puts a group in each queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetTo {
    /// At the oldest message.
    First,
    /// Past the newest.
    Last,
    /// At the first message stored at or after this many Unix milliseconds. Apache 4.x may pick the one before it.
    Time(i64),
    /// At this position, from that of the oldest message to the one past the newest. Positions belong to one queue, so
    /// it takes [`OffsetReset::queue_id`].
    Offset(u64),
}

/// Which of a group's offsets to move, and where.
#[derive(Clone, Debug)]
#[must_use]
pub struct OffsetReset {
    pub(super) group: String,
    pub(super) topic: String,
    to: ResetTo,
    broker: Option<String>,
    queue_id: Option<u32>,
    dry_run: bool,
}

/// What a reset did to one queue, or in a dry run would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueReset {
    /// The queue.
    pub queue: Queue,
    /// The group's offset until now; 0 if it had none.
    pub before: u64,
    /// Its offset from now on.
    pub after: u64,
}

impl OffsetReset {
    /// Moves the offsets in every queue of a topic.
    pub fn new(group: impl Into<String>, topic: impl Into<String>, to: ResetTo) -> Self {
        Self { group: group.into(), topic: topic.into(), to, broker: None, queue_id: None, dry_run: false }
    }

    /// Moves only the offsets on this broker.
    pub fn broker(self, name: impl Into<String>) -> Self {
        Self { broker: Some(name.into()), ..self }
    }

    /// Moves only the offset in this queue. If the topic is on several brokers, name the [`broker`](Self::broker) too.
    ///
    /// Apache 4.x cannot tell running consumers of a reset in one queue, so there they must be stopped.
    pub fn queue_id(self, queue_id: u32) -> Self {
        Self { queue_id: Some(queue_id), ..self }
    }

    /// Sets whether the operation only tells what it would do, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Takes the brokers that this reset is not for out of the route.
    fn narrow(&self, mut route: TopicRoute) -> Result<TopicRoute, AdminError> {
        let topic = &self.topic;
        let names: Vec<_> = route.brokers.iter().map(|broker| broker.name.clone()).collect();
        match &self.broker {
            Some(name) if names.contains(name) => route.brokers.retain(|broker| broker.name == *name),
            Some(name) => {
                let message = format!("the topic {topic:?} is on the brokers {names:?}, and not on {name:?}");
                return Err(AdminError::new(AdminErrorKind::NotFound, message));
            }
            None if self.queue_id.is_some() && names.len() > 1 => {
                let message = format!("name the queue's broker: the topic {topic:?} is on {names:?}");
                return Err(AdminError::new(AdminErrorKind::InvalidInput, message));
            }
            None => {}
        }
        Ok(route)
    }

    fn run(self, mut route: TopicRoute) -> Plan<Vec<QueueReset>> {
        let brokers = readable(&route.brokers).collect();
        group::hosts_among(brokers, &self.group, Lookup::read_only_if(self.dry_run)).then(move |hosts| {
            // A topic may reach into a cluster in which the group has never been.
            route.brokers.retain(|broker| hosts.iter().any(|host| host.name() == broker.name));
            if route.brokers.is_empty() {
                let message = format!("no broker of the topic {:?} knows the group {:?}", self.topic, self.group);
                return Err(AdminError::new(AdminErrorKind::NotFound, message));
            }
            let on_broker = |broker: &BrokerData| {
                let count = route.queues.iter().find(|it| it.broker == broker.name).map_or(0, |it| it.read_count);
                let count = u32::try_from(count).unwrap_or(0).min(topic::MAX_QUEUES);
                let on_broker = OnBroker { broker: master(broker)?, reset: self.clone() };
                match self.queue_id {
                    Some(id) => on_broker.one_queue(id, count),
                    None => Ok(on_broker.all_queues(count)),
                }
            };
            let resets: Result<Vec<_>, AdminError> = route.brokers.iter().map(on_broker).collect();
            Ok(Plan::all(resets?).map(|resets| resets.concat()))
        })
    }
}

impl Plan<Vec<QueueReset>> {
    pub(super) fn apply_reset(reset: OffsetReset) -> Self {
        Self::checked(|| {
            if matches!(reset.to, ResetTo::Offset(_)) && reset.queue_id.is_none() {
                let message = "an offset is a position in one queue, so name the queue";
                return Err(AdminError::new(AdminErrorKind::InvalidInput, message));
            }
            Ok(topic::route(&reset.topic).then(|route| reset.narrow(route).map(|route| reset.run(route))))
        })
    }
}

/// A reset on one broker.
#[derive(Clone)]
struct OnBroker {
    broker: Peer,
    reset: OffsetReset,
}

impl OnBroker {
    fn all_queues(self, queue_count: u32) -> Plan<Vec<QueueReset>> {
        let queues: Vec<_> = (0..queue_count).map(|id| self.queue(id)).collect();
        if self.reset.dry_run {
            return Plan::in_turns(queues.into_iter().map(|queue| self.preview(queue)));
        }
        group::progress(&self.broker, &self.reset.group, Some(&self.reset.topic)).then(move |before| {
            // Apache 4.x hides the topic while the group runs without it, and would leave the reset to those consumers.
            if before.queues.is_empty() {
                return Ok(commit_all(queues.into_iter().map(|queue| self.clone().preview_and_commit(queue))));
            }
            Ok(self.through_broker(before.queues.keys().cloned().collect()).map(move |after| {
                let before = |queue: &Queue| before.queues.get(queue).map_or(0, QueueProgress::committed);
                after.into_iter().map(|(queue, after)| QueueReset { before: before(&queue), queue, after }).collect()
            }))
        })
    }

    fn through_broker(self, queues: Vec<Queue>) -> Plan<BTreeMap<Queue, u64>> {
        let time_ms = match self.reset.to {
            ResetTo::First => 0,
            ResetTo::Last => -1,
            ResetTo::Time(time_ms) => time_ms.max(0),
            ResetTo::Offset(_) => unreachable!("a reset to an offset is for one queue"),
        };
        let OffsetReset { group, topic, .. } = &self.reset;
        let header = ResetOffsetRequest { topic, group, time_ms, force: Some(true), queue_id: None, offset: None };
        self.broker.ask(reset_request(&header)).then(|answer| {
            let refusal = match (answer.json::<ResetOffsets>(), answer.code()) {
                (Ok(reset), _) => return Ok(Plan::done(reset.offsets.0)),
                (Err(refusal), Some(ResponseCode::CONSUMER_NOT_ONLINE | ResponseCode::SYSTEM_ERROR)) => refusal,
                (Err(error), _) => return Err(error),
            };
            // Apache 4.x resets only through running consumers. With none, nothing overwrites a plain commit.
            Ok(members::connections(&self.broker, &self.reset.group).then(move |connected| match connected {
                Some(_) => Err(refusal),
                None => {
                    let commits = commit_all(queues.into_iter().map(|queue| self.clone().preview_and_commit(queue)));
                    Ok(commits.map(|resets| resets.into_iter().map(|reset| (reset.queue, reset.after)).collect()))
                }
            }))
        })
    }

    fn one_queue(self, id: u32, queue_count: u32) -> Result<Plan<Vec<QueueReset>>, AdminError> {
        let OffsetReset { group, topic, .. } = &self.reset;
        if id >= queue_count {
            let broker = &self.broker;
            let message = format!("the topic {topic:?} has no queue {id} on {broker}: ids are below {queue_count}");
            return Err(AdminError::new(AdminErrorKind::NotFound, message));
        }
        let known = is_apache_4(&self.broker).zip(members::connections(&self.broker, group));
        Ok(self.preview(self.queue(id)).zip(known).then(move |(planned, (is_apache_4, connected))| {
            let is_being_read = connected.is_some_and(|it| it.subscriptions.contains_key(&self.reset.topic));
            let moved = match (is_apache_4, is_being_read) {
                (true, true) => return Err(self.cannot_reset_one_queue()),
                _ if self.reset.dry_run => Plan::done(()),
                (true, false) => self.commit(&planned),
                (false, _) => self.one_through_broker(planned.clone(), is_being_read),
            };
            Ok(moved.map(|()| vec![planned]))
        }))
    }

    fn one_through_broker(self, planned: QueueReset, is_being_read: bool) -> Plan<()> {
        let header = ResetOffsetRequest {
            topic: &self.reset.topic,
            group: &self.reset.group,
            // Without `useServerSideResetOffset`, Apache 5.x ignores the queue and the offset, and applies these two to
            // every queue. They say to go to the end but never forward, which moves nothing.
            time_ms: -1,
            force: Some(false),
            queue_id: Some(planned.queue.id.cast_signed()),
            offset: Some(planned.after.cast_signed()),
        };
        self.broker.ask(reset_request(&header)).then(move |answer| {
            match (answer.json::<ResetOffsets>(), answer.code()) {
                (Ok(reset), _) if reset.offsets.get(&planned.queue) == Some(&planned.after) => Ok(Plan::done(())),
                (Ok(_), _) if is_being_read => Err(self.cannot_reset_one_queue()),
                (Ok(_), _) | (_, Some(ResponseCode::CONSUMER_NOT_ONLINE)) => Ok(self.commit(&planned)),
                (Err(_), Some(ResponseCode::SYSTEM_ERROR)) if !is_being_read => Ok(self.commit(&planned)),
                (Err(error), _) => Err(error),
            }
        })
    }

    fn cannot_reset_one_queue(&self) -> AdminError {
        let message = format!(
            "{} cannot tell running consumers of a reset in one queue, which takes Apache 5.x with \
             useServerSideResetOffset; stop the consumers of {:?}, or reset the whole topic",
            self.broker, self.reset.group
        );
        AdminError::new(AdminErrorKind::Unsupported, message)
    }

    fn queue(&self, id: u32) -> Queue {
        Queue::new(&*self.reset.topic, self.broker.name(), id)
    }

    /// Where the group is in a queue, and where it is to go.
    fn preview(&self, queue: Queue) -> Plan<QueueReset> {
        let after = match self.reset.to {
            ResetTo::First => queue::start(&self.broker, &queue),
            ResetTo::Last => queue::end(&self.broker, &queue),
            ResetTo::Time(time_ms) => queue::first_from(&self.broker, &queue, time_ms.max(0)),
            ResetTo::Offset(offset) => self.check_range(&queue, offset),
        };
        let before = queue::committed(&self.broker, &self.reset.group, &queue);
        before.zip(after).map(|(before, after)| QueueReset { queue, before, after })
    }

    fn check_range(&self, queue: &Queue, offset: u64) -> Plan<u64> {
        let place = format!("queue {} of {:?} on {}", queue.id, queue.topic, self.broker);
        queue::start(&self.broker, queue).zip(queue::end(&self.broker, queue)).try_map(move |(start, end)| {
            if (start..=end).contains(&offset) {
                return Ok(offset);
            }
            let message = format!("the offset {offset} is out of range: {place} goes from {start} to {end}");
            Err(AdminError::new(AdminErrorKind::InvalidInput, message))
        })
    }

    fn preview_and_commit(self, queue: Queue) -> Plan<QueueReset> {
        self.preview(queue).then(move |planned| Ok(self.commit(&planned).map(|()| planned)))
    }

    fn commit(&self, QueueReset { queue, after, .. }: &QueueReset) -> Plan<()> {
        let header = CommitOffsetRequest {
            group: &self.reset.group,
            topic: &queue.topic,
            queue_id: queue.id,
            offset: *after,
            broker_name: Some(&queue.broker),
        };
        self.broker.change(Request::new(RequestCode::UPDATE_CONSUMER_OFFSET, &header)).map(drop)
    }
}

fn reset_request(header: &ResetOffsetRequest<'_>) -> Request {
    // Apache 4.9.3 and older look at this request's language, and fail on `RUST`, which they do not know.
    Request::new(RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, header).with_language(Language::OTHER)
}

/// The first goes alone. Apache loses offsets when two commits at once are a group's first in a topic, as each of them
/// creates the table of offsets.
fn commit_all<T: Send + 'static>(mut commits: impl Iterator<Item = Plan<T>>) -> Plan<Vec<T>> {
    let first = Plan::all(commits.next());
    let rest = Plan::all(commits);
    first.then(|first| Ok(rest.map(|rest| first.into_iter().chain(rest).collect())))
}
