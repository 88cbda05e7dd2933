//! Creating a topic, or changing one that exists.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::change::{Mode, nothing_to_update};
use super::cluster::{is_apache_4, masters, require_5_x};
use super::plan::Peer;
use super::table::Table;
use super::topic::{MAX_QUEUES, optional_route};
use super::{AdminError, AdminErrorKind, Plan, TopicOnBroker, queue};
use crate::message::name::{self, TEMPLATE_TOPIC};
use crate::remoting::Request;
use crate::wire::commands::{Tagging, TopicConfig, TopicRequest, TopicRoute, TopicType, UpdateTopicRequest};
use crate::wire::{Permissions, Queue, RequestCode, ResponseCode};

const DEFAULT_QUEUE_COUNT: i32 = 8;

/// A topic to create, or with [`replace`](Self::replace) the settings to change in one that exists.
#[derive(Clone, Debug)]
pub struct NewTopic {
    pub(super) settings: TopicUpdate,
    pub(super) mode: Mode,
}

/// The settings to change in a topic that exists. Those that are not set here stay as they are.
#[derive(Clone, Debug)]
#[must_use]
pub struct TopicUpdate {
    pub(super) name: String,
    queue_count: Option<u32>,
    readable: Option<bool>,
    writable: Option<bool>,
    topic_type: Option<TopicType>,
    cluster: Option<String>,
    broker: Option<String>,
    dry_run: bool,
}

/// What creating or updating a topic did on one broker, or in a dry run would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicChange {
    /// The settings until now, unless the broker did not have the topic.
    pub before: Option<TopicOnBroker>,
    /// The settings from now on.
    pub after: TopicOnBroker,
    /// If there are fewer read queues now, how many messages the others hold, consumed or not. No consumer gets them
    /// until the count is raised again.
    pub hidden_messages: u64,
}

impl NewTopic {
    /// A topic with 8 queues on each broker of the only cluster, open to producers and consumers.
    pub fn new(name: impl Into<String>) -> Self {
        Self { settings: TopicUpdate::new(name).readable(true).writable(true), mode: Mode::Create }
    }

    /// Sets how many queues it has on each broker, from 1 to 65,536.
    #[must_use]
    pub fn queue_count(self, queue_count: u32) -> Self {
        Self { settings: self.settings.queue_count(queue_count), ..self }
    }

    /// Sets whether routes offer it to consumers, and whether to producers.
    #[must_use]
    pub fn access(self, readable: bool, writable: bool) -> Self {
        Self { settings: self.settings.readable(readable).writable(writable), ..self }
    }

    /// Sets the kind of message that gRPC clients may send to it. Without this call a new topic has no type, and one
    /// that exists keeps its own.
    #[must_use]
    pub fn topic_type(self, topic_type: TopicType) -> Self {
        Self { settings: self.settings.topic_type(topic_type), ..self }
    }

    /// Names the cluster, which is needed if there are several.
    #[must_use]
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { settings: self.settings.cluster(name), ..self }
    }

    /// Creates it on this broker only.
    #[must_use]
    pub fn broker(self, name: impl Into<String>) -> Self {
        Self { settings: self.settings.broker(name), ..self }
    }

    /// Sets whether a topic that exists is changed. It keeps its queue count unless one is set here, and is open to
    /// producers and consumers unless [`access`](Self::access) says otherwise. Its other settings stay. With fewer
    /// queues, consumers no longer see the messages in the others, which [`TopicChange::hidden_messages`] counts.
    #[must_use]
    pub fn replace(self, replace: bool) -> Self {
        Self { mode: if replace { Mode::Replace } else { Mode::Create }, ..self }
    }

    /// Sets whether the operation only tells what it would do, and changes nothing.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { settings: self.settings.dry_run(dry_run), ..self }
    }
}

impl TopicUpdate {
    /// No change yet, for each broker of the only cluster that has the topic.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            queue_count: None,
            readable: None,
            writable: None,
            topic_type: None,
            cluster: None,
            broker: None,
            dry_run: false,
        }
    }

    /// Sets how many queues it has on each broker, from 1 to 65,536. With fewer queues, consumers no longer see the
    /// messages in the others, which [`TopicChange::hidden_messages`] counts.
    pub fn queue_count(self, queue_count: u32) -> Self {
        Self { queue_count: Some(queue_count), ..self }
    }

    /// Sets whether routes offer it to consumers.
    pub fn readable(self, readable: bool) -> Self {
        Self { readable: Some(readable), ..self }
    }

    /// Sets whether routes offer it to producers.
    pub fn writable(self, writable: bool) -> Self {
        Self { writable: Some(writable), ..self }
    }

    /// Sets the kind of message that gRPC clients may send to it. [`TopicType::Unspecified`] takes its type off.
    pub fn topic_type(self, topic_type: TopicType) -> Self {
        Self { topic_type: Some(topic_type), ..self }
    }

    /// Names the cluster, which is needed if there are several.
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Changes it on this broker only.
    pub fn broker(self, name: impl Into<String>) -> Self {
        Self { broker: Some(name.into()), ..self }
    }

    /// Sets whether the operation only tells what it would do, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    fn check(&self) -> Result<(), AdminError> {
        name::check_topic(&self.name)?;
        match self.queue_count {
            Some(count) if !(1..=MAX_QUEUES).contains(&count) => {
                let message = format!("a topic has 1 to {MAX_QUEUES} queues on a broker, not {count}");
                Err(AdminError::new(AdminErrorKind::InvalidInput, message))
            }
            _ => Ok(()),
        }
    }

    fn apply(
        self,
        mode: Mode,
        mut brokers: Vec<Peer>,
        route: Option<TopicRoute>,
    ) -> Result<Plan<Vec<TopicChange>>, AdminError> {
        if let Some(name) = &self.broker {
            brokers.retain(|broker| broker.name() == *name);
            if brokers.is_empty() {
                return Err(AdminError::new(AdminErrorKind::NotFound, format!("the cluster has no broker {name:?}")));
            }
        }
        let existing = Plan::all(brokers.iter().map(|broker| settings(broker, &self.name).into_result()));
        Ok(existing.then(move |existing| {
            let mut changes = Vec::new();
            for (broker, old) in brokers.iter().zip(existing) {
                match old {
                    Ok(None) if mode == Mode::Update => {}
                    Ok(old) => changes.push(self.apply_on(mode, broker, old, includes(route.as_ref(), broker))?),
                    // It fails in the end, but keeps no other broker from the change.
                    Err(error) => changes.push(Plan::checked(|| Err(error))),
                }
            }
            if changes.is_empty() {
                return Err(nothing_to_update("topic", &self.name, &brokers));
            }
            Ok(Plan::all(changes))
        }))
    }

    fn apply_on(
        &self,
        mode: Mode,
        broker: &Peer,
        old: Option<TopicConfig>,
        has_route: bool,
    ) -> Result<Plan<TopicChange>, AdminError> {
        let defaults = TopicConfig::new("", DEFAULT_QUEUE_COUNT, Permissions::READ_WRITE);
        let new = self.set_in(old.clone().unwrap_or(defaults.clone()));
        let before = old.as_ref().map(|old| TopicOnBroker::of_settings(broker, old));
        let old_type = new.topic_type();
        let topic_type = self.topic_type.unwrap_or(old_type);
        // Apache refuses to take off an attribute that a topic does not have.
        let new_type = Some(topic_type).filter(|&it| it != old_type);
        let summary = |config: &TopicConfig| TopicOnBroker { topic_type, ..TopicOnBroker::of_settings(broker, config) };
        let after = summary(&new);
        if let Some(before) =
            before.as_ref().filter(|&it| mode == Mode::Create && *it != summary(&self.set_in(defaults)))
        {
            let TopicOnBroker { write_queue_count, readable, writable, .. } = before;
            let settings =
                format!("{write_queue_count} queues, readable: {readable}, writable: {writable}, type: {old_type}");
            let message = format!("the topic {:?} exists with other settings ({settings}) on {broker}", self.name);
            return Err(AdminError::new(AdminErrorKind::AlreadyExists, message));
        }

        let old_read_count = before.as_ref().map_or(0, |before| before.read_queue_count);
        let hidden = count_hidden(broker, &self.name, after.read_queue_count, old_read_count);
        let written = match (before.as_ref() == Some(&after), has_route) {
            _ if self.dry_run => Plan::done(()),
            (true, true) if mode == Mode::Create => Plan::done(()),
            (true, false) => register(broker.clone(), new),
            _ => write(broker, &new, new_type),
        };
        let checked = if new_type.is_some() { require_5_x(broker, "topic types") } else { Plan::done(()) };
        // The messages are counted before the change, so that the topic stays as it is if they cannot be.
        Ok(checked
            .zip(hidden)
            .then(|((), hidden_messages)| Ok(written.map(move |()| TopicChange { before, after, hidden_messages }))))
    }

    /// Gives `config` the name, and each setting that was set but for the type, which travels apart from it.
    fn set_in(&self, mut config: TopicConfig) -> TopicConfig {
        config.name.clone_from(&self.name);
        if let Some(count) = self.queue_count {
            config.read_count = count.cast_signed();
            config.write_count = count.cast_signed();
        }
        for (permission, is_given) in [(Permissions::READ, self.readable), (Permissions::WRITE, self.writable)] {
            config.permissions = match is_given {
                Some(true) => config.permissions | permission,
                Some(false) => config.permissions.without(permission),
                None => config.permissions,
            };
        }
        config
    }
}

impl Plan<Vec<TopicChange>> {
    pub(super) fn apply_topic(topic: TopicUpdate, mode: Mode) -> Self {
        Self::checked(|| {
            topic.check()?;
            let known = masters(topic.cluster.clone()).zip(optional_route(&topic.name));
            Ok(known.then(move |((_, brokers), route)| topic.apply(mode, brokers, route)))
        })
    }
}

/// A topic's settings on one broker. A route will not do: it may lag, and shows a read-only broker's permissions.
fn settings(broker: &Peer, topic: &str) -> Plan<Option<TopicConfig>> {
    let in_table = Table::Topics.find(broker, topic);
    let one_topic = broker.ask(Request::new(RequestCode::GET_TOPIC_CONFIG, &TopicRequest { topic }));
    // Apache 4.x cannot be asked for one topic, and its older releases leave an unknown request unanswered.
    is_apache_4(broker).then(|is_apache_4| {
        if is_apache_4 {
            return Ok(in_table);
        }
        Ok(one_topic.then(|answer| match answer.code() {
            Some(ResponseCode::TOPIC_NOT_EXIST) => Ok(Plan::done(None)),
            // Code 1 leaves open whether the topic exists. A denial would name a right on the topic, where it takes an
            // administrator.
            Some(
                ResponseCode::REQUEST_CODE_NOT_SUPPORTED | ResponseCode::SYSTEM_ERROR | ResponseCode::NO_PERMISSION,
            ) => Ok(in_table),
            _ => answer.json().map(Some).map(Plan::done),
        }))
    })
}

/// How many messages are in the queues that a topic loses when it goes from `old_count` to `new_count`.
fn count_hidden(broker: &Peer, topic: &str, new_count: u32, old_count: u32) -> Plan<u64> {
    if new_count >= old_count {
        return Plan::done(0);
    }
    queue::find_hidden(broker, Queue::new(topic, broker.name(), new_count), old_count)
        .map(|hidden| hidden.iter().map(|it| it.offsets.end - it.offsets.start).fold(0, u64::saturating_add))
}

/// Has a broker tell its name servers of a topic that it has already.
fn register(broker: Peer, config: TopicConfig) -> Plan<()> {
    let route = optional_route(&config.name);
    write(&broker, &config, None).then(|()| Ok(route)).then(move |route| {
        if includes(route.as_ref(), &broker) {
            return Ok(Plan::done(()));
        }
        // Apache 5.x registers a topic only if the request changes it. So change the one setting that nothing acts on,
        // and change it back.
        let tagging = if config.tagging == Tagging::Single { Tagging::Multiple } else { Tagging::Single };
        let changed = write(&broker, &TopicConfig { tagging, ..config.clone() }, None);
        Ok(changed.then(move |()| Ok(write(&broker, &config, None))))
    })
}

/// A broker resets whatever the request leaves out, but for the attributes, which it keeps.
fn write(broker: &Peer, config: &TopicConfig, new_type: Option<TopicType>) -> Plan<()> {
    let header = UpdateTopicRequest {
        topic: &config.name,
        template: Some(TEMPLATE_TOPIC),
        read_count: config.read_count,
        write_count: config.write_count,
        permissions: config.permissions,
        tagging: Some(if config.tagging == Tagging::Multiple { "MULTI_TAG" } else { "SINGLE_TAG" }),
        sys_flag: Some(config.sys_flag),
        ordered: Some(config.ordered),
        attributes: new_type.map(TopicType::attribute_change),
    };
    broker.change(Request::new(RequestCode::UPDATE_AND_CREATE_TOPIC, &header)).map(drop)
}

fn includes(route: Option<&TopicRoute>, broker: &Peer) -> bool {
    route.is_some_and(|route| route.queues.iter().any(|queues| queues.broker == broker.name()))
}
