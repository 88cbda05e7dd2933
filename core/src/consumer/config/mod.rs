//! What a consumer reads, how it shares it, and its limits.

#[cfg(feature = "serde")]
mod keys;

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::allocation::Allocation;
use crate::client::{ClientSettings, Namespace, member_settings};
use crate::message::{Queue, name};
use crate::route::ConfigError;
use crate::trace::TraceTopic;

/// Brokers hide no message for longer.
pub(super) const MAX_INVISIBLE_TIME: Duration = Duration::from_secs(3 * 24 * 3_600);

/// The settings of a consumer. They are checked when it starts.
///
/// ```
/// use ogive_core::consumer::{ConsumerConfig, Position};
///
/// let config = ConsumerConfig::new("billing")
///     .name_servers("127.0.0.1:9876")
///     .subscribe_tags("orders", "paid || refunded")
///     .start_at(Position::First);
/// ```
///
/// With the feature `serde`, the keys are named as the methods are. A missing key takes its default, and an unknown one
/// is an error. Durations are text such as `"500ms"`. Credentials are read but never written, and a
/// [custom allocation](Allocation::custom) fails the writing.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default = "ConsumerConfig::without_group", deny_unknown_fields))]
#[must_use]
pub struct ConsumerConfig {
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub(super) client: ClientSettings,
    pub(super) group: String,
    #[cfg_attr(feature = "serde", serde(rename = "subscribe"))]
    pub(super) subscriptions: Vec<SubscriptionConfig>,
    pub(super) sharing: Sharing,
    pub(super) allocation: Allocation,
    pub(super) orderly: bool,
    /// `None` for Java's rule.
    #[cfg_attr(feature = "serde", serde(rename = "start_at"))]
    pub(super) start: Option<Position>,
    #[cfg_attr(feature = "serde", serde(with = "keys::resume"))]
    pub(super) resume: BTreeMap<Queue, u64>,
    pub(super) auto_commit: bool,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(super) commit_interval: Duration,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(super) rebalance_interval: Duration,
    pub(super) max_retries: Option<u32>,
    pub(super) first_retry_level: u8,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(super) redelivery_delay: Duration,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(super) invisible_time: Duration,
    pub(super) pull_messages: usize,
    pub(super) max_held_per_queue: usize,
    pub(super) max_held_bytes: usize,
    pub(super) max_body_bytes: usize,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(super) drain_timeout: Duration,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) await_release: bool,
    pub(super) trace: Option<TraceTopic>,
}

/// How the members of a group divide its topics' queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Sharing {
    /// Each queue goes to one member, by the group's [`Allocation`]. Brokers keep the offsets.
    #[default]
    Clustering,
    /// Each member reads every queue. Brokers keep no offsets; see [`ConsumerConfig::resume`].
    Broadcasting,
    /// The application assigns the queues. Brokers keep the offsets, but do not count the consumer as a member.
    Manual,
    /// Brokers hand out messages one by one, so any number of members share a queue and a slow one holds up nobody. A
    /// message stays [invisible](ConsumerConfig::invisible_time) to the others while one has it. It needs Apache
    /// RocketMQ 5 or Ogive, and keeps no order.
    Pop,
}

/// A place in a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Position {
    /// The oldest message that the broker still has.
    First,
    /// The end: only messages that arrive from now on.
    #[default]
    Last,
    /// The first message that was stored at or after this many milliseconds since 1970, by the broker's clock.
    Time(i64),
    /// This offset.
    Offset(u64),
}

/// A subscription as the application gave it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(from = "keys::Subscription", into = "keys::Subscription"))]
pub(super) struct SubscriptionConfig {
    pub(super) topic: String,
    pub(super) is_sql: bool,
    pub(super) expression: String,
}

impl SubscriptionConfig {
    pub(super) fn tags(topic: String, expression: String) -> Self {
        Self { topic, is_sql: false, expression }
    }

    pub(super) fn sql(topic: String, expression: String) -> Self {
        Self { topic, is_sql: true, expression }
    }

    pub(super) fn check(&self, namespace: &Namespace) -> Result<(), ConfigError> {
        name::check_topic(&self.topic)?;
        Ok(name::check_topic(&namespace.add_to(&self.topic))?)
    }
}

impl ConsumerConfig {
    /// The defaults, for a member of `group`. It still needs name servers and a subscription.
    pub fn new(group: impl Into<String>) -> Self {
        Self {
            client: ClientSettings::default(),
            group: group.into(),
            subscriptions: Vec::new(),
            sharing: Sharing::default(),
            allocation: Allocation::default(),
            orderly: false,
            start: None,
            resume: BTreeMap::new(),
            auto_commit: true,
            commit_interval: Duration::from_secs(1),
            rebalance_interval: Duration::from_secs(20),
            max_retries: None,
            first_retry_level: 3,
            redelivery_delay: Duration::from_secs(1),
            invisible_time: Duration::from_secs(60),
            pull_messages: 256,
            max_held_per_queue: 2_000,
            max_held_bytes: 64 << 20,
            max_body_bytes: 16 << 20,
            drain_timeout: Duration::from_secs(10),
            await_release: false,
            trace: None,
        }
    }

    /// Reads every message of `topic`. All members of a group must subscribe to the same topics and filters.
    pub fn subscribe(self, topic: impl Into<String>) -> Self {
        self.subscribe_tags(topic, "*")
    }

    /// Reads the messages of `topic` that have one of `tags`, written as `paid || refunded`.
    pub fn subscribe_tags(mut self, topic: impl Into<String>, tags: impl Into<String>) -> Self {
        self.subscriptions.push(SubscriptionConfig::tags(topic.into(), tags.into()));
        self
    }

    /// Reads the messages of `topic` whose properties meet an SQL92 `condition`, such as `amount > 100`. The broker
    /// needs `enablePropertyFilter`.
    pub fn subscribe_sql(mut self, topic: impl Into<String>, condition: impl Into<String>) -> Self {
        self.subscriptions.push(SubscriptionConfig::sql(topic.into(), condition.into()));
        self
    }

    /// Sets how the group divides the queues. The default is [`Sharing::Clustering`].
    pub fn sharing(self, sharing: Sharing) -> Self {
        Self { sharing, ..self }
    }

    /// Sets the rule by which a cluster divides the queues. The default is Java's, [`Allocation::average`].
    pub fn allocation(self, allocation: Allocation) -> Self {
        Self { allocation, ..self }
    }

    /// Hands out one message or batch of a queue at a time, and retries in place. In a cluster, a member reads a queue
    /// only while it holds the broker's lock on it. Off by default.
    pub fn orderly(self, orderly: bool) -> Self {
        Self { orderly, ..self }
    }

    /// Sets where to start in a queue for which the group has no offset.
    ///
    /// Without this, Java's rule holds: a young queue is read from its beginning and any other from its end, so nothing
    /// is missed in a queue that was added while the group was stopped.
    ///
    /// Apache 4.x reports the offset 0 instead of none while a queue's first message is recent, so reading starts there.
    pub fn start_at(self, start: Position) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Starts these queues at these offsets, whatever the broker has. This is how a broadcasting consumer, or one that
    /// stores offsets beside its own data, goes on where it stopped. Only for [`Sharing::Broadcasting`] and
    /// [`Sharing::Manual`].
    pub fn resume(mut self, offsets: impl IntoIterator<Item = (Queue, u64)>) -> Self {
        self.resume.extend(offsets);
        self
    }

    /// Commits at intervals, on giving up a queue and on closing. If off, only `commit` does. On by default.
    pub fn auto_commit(self, auto_commit: bool) -> Self {
        Self { auto_commit, ..self }
    }

    /// Sets how often offsets that have moved are committed. The default is 1 s. One that stands still is sent again
    /// after 5 s, for a broker that has lost it.
    pub fn commit_interval(self, commit_interval: Duration) -> Self {
        Self { commit_interval, ..self }
    }

    /// Sets how often the queues are divided again without a broker's prompt. The default is 20 s.
    pub fn rebalance_interval(self, rebalance_interval: Duration) -> Self {
        Self { rebalance_interval, ..self }
    }

    /// Sets how often a message is retried before it goes to the group's dead-letter topic. A delivery after a drop, or
    /// after a retry that no broker took, does not count.
    ///
    /// Without this the group's limit on the broker holds, which is 16 unless someone has set it. An orderly consumer
    /// takes that 16 for no limit.
    pub fn max_retries(self, count: u32) -> Self {
        Self { max_retries: Some(count), ..self }
    }

    /// Sets the broker's delay level for a first retry; each further one waits a level longer. The default is 3, which
    /// gives 10 s, 30 s, 1 min and so on up to 2 h.
    pub fn first_retry_level(self, first_retry_level: u8) -> Self {
        Self { first_retry_level, ..self }
    }

    /// Sets how long a message waits when the consumer itself delivers it again. The wait doubles each time, up to 32
    /// times this. The default is 1 s.
    pub fn redelivery_delay(self, redelivery_delay: Duration) -> Self {
        Self { redelivery_delay, ..self }
    }

    /// Sets how long a [popped](Sharing::Pop) message is hidden from the group, from 1 s to 3 days. The consumer renews
    /// that for as long as it has the message, so this is how long one waits after a crash. The default is 60 s.
    pub fn invisible_time(self, invisible_time: Duration) -> Self {
        Self { invisible_time, ..self }
    }

    /// Sets how many messages one pull asks for. The default is 256; Apache's brokers give at most 32 unless told to.
    pub fn pull_messages(self, pull_messages: usize) -> Self {
        Self { pull_messages, ..self }
    }

    /// Sets how many messages of one queue are held, counted from its oldest unfinished one. The default is 2,000.
    /// With [`Sharing::Pop`] it is the limit for all popped messages together.
    pub fn max_held_per_queue(self, max_held_per_queue: usize) -> Self {
        Self { max_held_per_queue, ..self }
    }

    /// Sets how many bytes of messages are held, in equal shares for the queues. A queue's last pull may take it past
    /// its share. The default is 64 MiB.
    pub fn max_held_bytes(self, max_held_bytes: usize) -> Self {
        Self { max_held_bytes, ..self }
    }

    /// Sets how large a body may grow when it is decompressed. The default is 16 MiB.
    pub fn max_body_bytes(self, max_body_bytes: usize) -> Self {
        Self { max_body_bytes, ..self }
    }

    /// Sets how long closing waits for the messages that the application still has, and how long a queue that is about
    /// to go waits for the application to flush. The default is 10 s.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// Keeps the queues of each [`Event::Revoking`](super::Event::Revoking) until
    /// [`release`](super::Consumer::release), for up to the drain timeout. Off by default.
    ///
    /// It is for an owner of the machine. A runtime's handle sets it when the application takes events.
    pub fn await_release(self, await_release: bool) -> Self {
        Self { await_release, ..self }
    }

    /// Writes a trace record before and after each message, in Apache's format. Off by default.
    pub fn trace(self, topic: TraceTopic) -> Self {
        Self { trace: Some(topic), ..self }
    }

    member_settings!();

    /// What serde takes missing keys from. A consumer does not start with it.
    #[cfg(feature = "serde")]
    fn without_group() -> Self {
        Self::new("")
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        self.client.check()?;
        name::check_group(&self.group)?;
        self.allocation.check()?;
        for (index, subscription) in self.subscriptions.iter().enumerate() {
            subscription.check(&self.client.namespace)?;
            let is_new = self.subscriptions[..index].iter().all(|earlier| earlier.topic != subscription.topic);
            ConfigError::unless(is_new, "subscribe", "used once for each topic")?;
        }
        if let Some(TraceTopic::Custom(topic)) = &self.trace {
            name::check_topic(topic)?;
        }
        let fits = self.retry_topic().len() <= name::MAX_TOPIC_BYTES;
        ConfigError::unless(fits, "group", "at most 120 bytes with its namespace, to fit in its retry topic's name")?;
        ConfigError::unless(!self.subscriptions.is_empty(), "subscribe", "used at least once")?;
        let may_resume = self.resume.is_empty() || matches!(self.sharing, Sharing::Broadcasting | Sharing::Manual);
        ConfigError::unless(may_resume, "resume", "used with broadcasting or manual sharing")?;
        for (setting, is_zero) in [
            ("commit_interval", self.commit_interval.is_zero()),
            ("rebalance_interval", self.rebalance_interval.is_zero()),
            ("redelivery_delay", self.redelivery_delay.is_zero()),
            ("first_retry_level", self.first_retry_level == 0),
            ("pull_messages", self.pull_messages == 0),
            ("max_held_per_queue", self.max_held_per_queue == 0),
            ("max_held_bytes", self.max_held_bytes == 0),
            ("max_body_bytes", self.max_body_bytes == 0),
        ] {
            ConfigError::unless(!is_zero, setting, "more than zero")?;
        }
        if self.sharing == Sharing::Pop { self.check_pop() } else { Ok(()) }
    }

    fn check_pop(&self) -> Result<(), ConfigError> {
        ConfigError::unless(!self.orderly, "orderly", "off with POP, which keeps no order")?;
        ConfigError::unless(self.auto_commit, "auto_commit", "on with POP, which sends each acknowledgement at once")?;
        let is_at_an_end = matches!(self.start, None | Some(Position::First | Position::Last));
        ConfigError::unless(is_at_an_end, "start_at", "first or last with POP; reset the group to start elsewhere")?;
        let is_in_range = (Duration::from_secs(1)..=MAX_INVISIBLE_TIME).contains(&self.invisible_time);
        ConfigError::unless(is_in_range, "invisible_time", "from 1 s to 3 days")
    }

    /// How a topic is read, given its name on the wire. Java's members pull a retry topic in any case, so all must.
    pub(super) fn sharing_of(&self, topic: &str) -> Sharing {
        match self.sharing {
            Sharing::Pop if topic.starts_with(name::RETRY_PREFIX) => Sharing::Clustering,
            sharing => sharing,
        }
    }

    pub(super) fn wire_group(&self) -> String {
        self.client.namespace.add_to(&self.group).into()
    }

    /// As brokers name it.
    pub(super) fn retry_topic(&self) -> String {
        format!("{}{}", name::RETRY_PREFIX, self.wire_group())
    }

    /// Only a cluster reads a retry topic, and a detour through it would break the order.
    pub(super) fn retries_through_broker(&self) -> bool {
        matches!(self.sharing, Sharing::Clustering | Sharing::Pop) && !self.orderly
    }
}
