//! A producer's settings.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::client::{ClientSettings, member_settings};
use crate::message::{Compression, name};
use crate::remoting::CloseOnTimeout;
use crate::route::ConfigError;
use crate::send::{FaultTolerance, Mode, QueueSelector, RetryPolicy};
use crate::trace::TraceTopic;
use crate::wire::MAX_FRAME_BYTES;

/// A producer's settings. They are checked when it starts.
///
/// ```
/// use std::time::Duration;
/// use ogive_core::producer::ProducerConfig;
/// use ogive_core::send::RetryPolicy;
///
/// let config = ProducerConfig::new("checkout")
///     .name_servers("10.0.0.1:9876;10.0.0.2:9876")
///     .send_timeout(Duration::from_secs(5))
///     .retry(RetryPolicy::default().retries(4));
/// ```
///
/// With the feature `serde`, the keys are named as the methods are. A missing key takes its default, and an unknown one
/// is an error. Durations are text such as `"500ms"`. Credentials are read but never written, and functions are neither.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default = "ProducerConfig::without_group", deny_unknown_fields))]
pub struct ProducerConfig {
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub(super) client: ClientSettings,
    pub(super) group: String,
    pub(super) topics: Vec<String>,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(super) send_timeout: Duration,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(super) close_timeout: Duration,
    pub(super) retry: RetryPolicy,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) queue_selector: QueueSelector,
    pub(super) fault_tolerance: Option<FaultTolerance>,
    pub(super) refresh_on_failure: bool,
    pub(super) max_message_bytes: usize,
    pub(super) max_in_flight: usize,
    pub(super) max_in_flight_bytes: usize,
    #[cfg_attr(feature = "serde", serde(with = "crate::message::compression_text"))]
    pub(super) compression: Option<Compression>,
    pub(super) compress_from_bytes: usize,
    pub(super) auto_batch: Option<AutoBatch>,
    pub(super) ordered_batch_bytes: usize,
    pub(super) stop_on_failure: bool,
    pub(super) template_topic: String,
    pub(super) template_queue_count: u16,
    pub(super) trace: Option<TraceTopic>,
    pub(super) unit_mode: bool,
    pub(super) vip_channel: bool,
    pub(super) short_header: bool,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) intercept_requests: bool,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(deny_unknown_fields))]
pub(super) struct AutoBatch {
    pub(super) bytes: usize,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    pub(super) linger: Duration,
}

impl ProducerConfig {
    /// The default settings for a producer in `group`. It still needs [`name_servers`](Self::name_servers).
    pub fn new(group: impl Into<String>) -> Self {
        Self {
            client: ClientSettings::default(),
            group: group.into(),
            topics: Vec::new(),
            send_timeout: Duration::from_secs(3),
            close_timeout: Duration::from_secs(10),
            retry: RetryPolicy::default(),
            queue_selector: QueueSelector::default(),
            fault_tolerance: None,
            refresh_on_failure: true,
            max_message_bytes: 4 << 20,
            max_in_flight: 10_000,
            max_in_flight_bytes: 100 << 20,
            compression: Some(Compression::default()),
            compress_from_bytes: 4096,
            auto_batch: None,
            ordered_batch_bytes: 128 << 10,
            stop_on_failure: false,
            template_topic: name::TEMPLATE_TOPIC.into(),
            template_queue_count: 4,
            trace: None,
            unit_mode: false,
            vip_channel: false,
            short_header: true,
            intercept_requests: false,
        }
    }

    member_settings!();

    /// Declares topics, whose brokers are contacted at the start. A transactional producer needs this to get
    /// check-backs after a restart without sending first.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.topics.extend(topics.into_iter().map(Into::into));
        self
    }

    /// Sets how long a send may take, with route lookup, connecting and every attempt. The default is 3 s.
    pub fn send_timeout(self, send_timeout: Duration) -> Self {
        Self { send_timeout, ..self }
    }

    /// Sets how long closing waits for sends in flight before it fails them. The default is 10 s.
    pub fn close_timeout(self, close_timeout: Duration) -> Self {
        Self { close_timeout, ..self }
    }

    /// Sets which failures are retried, how often, and after what wait. A count of retries is at most 100.
    pub fn retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// Sets how the queue is chosen for a send that has no key and names no queue. The default takes them in turn.
    pub fn queue_selector(self, queue_selector: QueueSelector) -> Self {
        Self { queue_selector, ..self }
    }

    /// Calls the functions in the retry policy and the queue selector through `guard`. Where that does not let one
    /// return, the default answer holds.
    // Hidden because only the driver needs it: the core has no `std`, and so cannot catch a panic itself.
    #[doc(hidden)]
    pub fn guard_functions(self, guard: fn(&mut dyn FnMut())) -> Self {
        Self { retry: self.retry.guarded(guard), queue_selector: self.queue_selector.guarded(guard), ..self }
    }

    /// Makes new sends avoid a broker that was slow or failed. Off by default.
    pub fn fault_tolerance(self, tolerance: FaultTolerance) -> Self {
        Self { fault_tolerance: Some(tolerance), ..self }
    }

    /// Sets which timeouts close a connection. By default, only those during which nothing at all arrived.
    pub fn close_on_timeout(mut self, close_on_timeout: CloseOnTimeout) -> Self {
        self.client.close_on_timeout = close_on_timeout;
        self
    }

    /// Sets whether a failed attempt asks for the topic's route again, at most once a second. For a broker with
    /// slaves it also has the master checked every 100 ms, for up to 20 s. On by default.
    pub fn refresh_on_failure(self, refresh_on_failure: bool) -> Self {
        Self { refresh_on_failure, ..self }
    }

    /// Sets the largest body, measured before compression, and the size at which batches are split. The default is
    /// 4 MiB, as on a broker.
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// Sets how many messages may be in flight before callers wait. The default is 10,000.
    pub fn max_in_flight(self, max_in_flight: usize) -> Self {
        Self { max_in_flight, ..self }
    }

    /// Sets how many bytes of bodies and properties may be in flight before callers wait. The default is 100 MiB.
    pub fn max_in_flight_bytes(self, max_in_flight_bytes: usize) -> Self {
        Self { max_in_flight_bytes, ..self }
    }

    /// Sets how large bodies are compressed, or with `None` that they are not. The default is zlib at level 5. A body
    /// that does not shrink is sent plain.
    pub fn compression(self, compression: impl Into<Option<Compression>>) -> Self {
        Self { compression: compression.into(), ..self }
    }

    /// Sets the smallest body that is compressed. The default is 4,096 bytes.
    pub fn compress_from_bytes(self, compress_from_bytes: usize) -> Self {
        Self { compress_from_bytes, ..self }
    }

    /// Gathers single sends to one topic into batches, each of at most `bytes` and sent after `linger` at the latest.
    /// Off by default. With a `linger` of zero, a batch takes the sends that are made together and waits for no more.
    ///
    /// Oneway, delayed and compressed sends, and those with a timeout of their own, still go alone. Ordered sends have
    /// [batches of their own](Self::ordered_batch_bytes).
    pub fn auto_batch(self, bytes: usize, linger: Duration) -> Self {
        Self { auto_batch: Some(AutoBatch { bytes, linger }), ..self }
    }

    /// Sets the size of the batch in which ordered sends gather while an earlier request of their
    /// [`Sequence`](super::Sequence) is in flight. The default is 128 KiB, and with 0 each goes alone.
    ///
    /// A batch also stays within `max_message_bytes`, and within a quarter of each limit on what is in flight. One
    /// that a broker refuses as illegal is sent again in halves.
    pub fn ordered_batch_bytes(self, ordered_batch_bytes: usize) -> Self {
        Self { ordered_batch_bytes, ..self }
    }

    /// Stops a [`Sequence`](super::Sequence) at its first failure, so that no message is stored behind a gap. Its later
    /// sends fail as [`SequenceStopped`](super::SendErrorKind::SequenceStopped) until the application
    /// [resumes](super::Producer::resume) it. Off by default.
    pub fn stop_on_failure(self, stop_on_failure: bool) -> Self {
        Self { stop_on_failure, ..self }
    }

    /// Sets the topic from which a broker copies one that does not exist yet, and how many queues the copy gets. The
    /// default is `TBW102` and 4.
    pub fn template(self, topic: impl Into<String>, queue_count: u16) -> Self {
        Self { template_topic: topic.into(), template_queue_count: queue_count, ..self }
    }

    /// Sends a trace record for each stored message and each ended transaction. Off by default.
    pub fn trace(self, topic: TraceTopic) -> Self {
        Self { trace: Some(topic), ..self }
    }

    /// Marks sends as coming from a unit. Off by default.
    pub fn unit_mode(self, unit_mode: bool) -> Self {
        Self { unit_mode, ..self }
    }

    /// Sends to each broker's port less 2, which takes no pulls. Off by default.
    pub fn vip_channel(self, vip_channel: bool) -> Self {
        Self { vip_channel, ..self }
    }

    /// Sets whether a send's header has one-letter keys. On by default; batches always have them.
    pub fn short_header(self, short_header: bool) -> Self {
        Self { short_header, ..self }
    }

    /// Holds each request back until [`Event::BeforeRequest`](super::Event::BeforeRequest) is answered. For event
    /// loops of your own: the async producer sets this to match its hooks.
    pub fn intercept_requests(self, intercept_requests: bool) -> Self {
        Self { intercept_requests, ..self }
    }

    /// What serde takes missing keys from. A producer does not start with it.
    #[cfg(feature = "serde")]
    fn without_group() -> Self {
        Self::new("")
    }

    /// Checks every setting, and puts the group in its namespace.
    pub(super) fn checked(mut self) -> Result<Self, ConfigError> {
        self.client.check()?;
        ConfigError::unless(self.group != "DEFAULT_PRODUCER", "group", "a name of your own, not DEFAULT_PRODUCER")?;
        self.group = self.client.namespace.add_to(&self.group).into();
        name::check_group(&self.group)?;
        let trace_topic = if let Some(TraceTopic::Custom(topic)) = &self.trace { Some(topic) } else { None };
        for topic in self.topics.iter().chain(trace_topic).chain([&self.template_topic]) {
            name::check_topic(&self.client.namespace.add_to(topic))?;
        }

        let retries = [Mode::Awaited, Mode::Pipelined, Mode::Oneway].map(|mode| self.retry.retry_count(mode));
        let has_level = match self.compression {
            Some(Compression::Zlib { level }) => (1..=9).contains(&level),
            #[cfg(feature = "zstd")]
            Some(Compression::Zstd { level }) => (1..=22).contains(&level),
            _ => true,
        };
        let batch_fits = |batch: AutoBatch| batch.bytes <= self.max_message_bytes && batch.linger < self.send_timeout;
        let rules = [
            (!self.send_timeout.is_zero(), "send_timeout", "more than zero"),
            (self.max_in_flight > 0, "max_in_flight", "more than zero"),
            (self.max_in_flight_bytes > 0, "max_in_flight_bytes", "more than zero"),
            (self.template_queue_count > 0, "template", "given at least one queue"),
            ((1..=MAX_FRAME_BYTES).contains(&self.max_message_bytes), "max_message_bytes", "from 1 byte to 16 MiB"),
            (
                retries.into_iter().flatten().all(|count| count <= 100),
                "retry",
                "at most 100 retries, or until_deadline",
            ),
            (has_level, "compression", "zlib at level 1 to 9, zstd at level 1 to 22, or LZ4"),
            (self.auto_batch.is_none_or(batch_fits), "auto_batch", "within max_message_bytes and send_timeout"),
        ];
        rules.into_iter().try_for_each(|(holds, setting, rule)| ConfigError::unless(holds, setting, rule))?;
        Ok(self)
    }
}
