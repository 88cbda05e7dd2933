//! A message on its way to the application: first as stored, then decoded.

use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddr;
use core::time::Duration;

use bytes::Bytes;

use crate::Instant;
use crate::client::Namespace;
use crate::message::{
    DecompressError, Message, OffsetId, Properties, PropertiesBuf, Queue, Record, RecordError, SysFlag, decompress,
    property,
};

/// The property in which a dead letter says why it is one.
pub const DEAD_LETTER_REASON: &str = property::DEAD_LETTER_REASON;
/// Properties that an application may set, but that speak of one stored copy of a message.
const OF_ONE_COPY: [&str; 4] = [DEAD_LETTER_REASON, "INNER_NUM", "INNER_BASE", "__transactionId__"];

/// A message as it was pulled. [`decode`](Self::decode) is a step of its own because it takes time in proportion to
/// the body, which an owner that keeps the machine behind a lock will want to spend outside it.
#[derive(Debug)]
pub struct Pulled {
    pub(super) id: DeliveryId,
    pub(super) source: Arc<Source>,
    pub(super) offset: u64,
    pub(super) record: Bytes,
    pub(super) failures: u32,
}

impl Pulled {
    /// What to [`settle`](super::Consumer::settle) the message by.
    pub fn id(&self) -> DeliveryId {
        self.id
    }

    /// Checks the body's checksum and decompresses it. A body that was not compressed is not copied.
    pub fn decode(self) -> Result<ReceivedMessage, Undecodable> {
        let Self { source, offset, record, failures, .. } = self;
        let decoded = Record::parse(&record).map_err(UndecodableCause::from).and_then(|(parsed, _)| {
            // A sound one was taken apart when it was pulled.
            if parsed.sys_flag.contains(SysFlag::PACKED_BATCH) {
                return Err(UndecodableCause::Batch);
            }
            let body = decompress(record.slice_ref(parsed.body), parsed.sys_flag, source.max_body_bytes)?;
            let converted_properties = match parsed.properties.to_text() {
                Cow::Borrowed(_) => None,
                Cow::Owned(text) => Some(text.into()),
            };
            Ok((body, converted_properties))
        });
        match decoded {
            Ok((body, converted_properties)) => {
                Ok(ReceivedMessage { source, record, body, converted_properties, failures })
            }
            Err(cause) => Err(Undecodable { source, offset, record, cause }),
        }
    }
}

/// Names a message that was handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeliveryId {
    /// `None` for a message that an operator pushed to this consumer.
    pub(super) assignment: Option<AssignmentId>,
    pub(super) sequence: u64,
}

impl DeliveryId {
    /// Whether the message was popped, and not pulled.
    #[doc(hidden)]
    pub fn is_popped(self) -> bool {
        self.assignment == Some(AssignmentId::POPPED)
    }
}

/// Names a queue for as long as it is assigned to this consumer. One that is lost and gained again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AssignmentId(pub(super) u64);

impl AssignmentId {
    /// Stands in for the assignment of a popped message, which has none. Those of queues begin at 1.
    pub(super) const POPPED: Self = Self(0);
}

/// A message that the application has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivered<'a> {
    pub(super) record: &'a Bytes,
    /// How often this consumer has had to deliver it again.
    pub(super) failures: u32,
    pub(super) since: Instant,
}

/// What the application made of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It is dealt with.
    Acknowledged,
    /// It failed, and should come again later. Past the retry limit it goes to the dead-letter topic.
    ///
    /// A cluster sends it back to the broker, so that it holds up nothing. An orderly, broadcasting or manual consumer
    /// keeps it and delivers it again itself.
    Retry,
    /// No retry would help, so it goes to the dead-letter topic now.
    DeadLetter,
    /// It was let go without a verdict. The consumer delivers it again, however often that happens.
    Abandoned,
    /// It could not be decoded. Where retries go through the broker it is retried, since another member or a later
    /// build may read it. Otherwise it would hold up its queue, and goes to the dead-letter topic.
    Undecodable,
    /// It is damaged, so that no consumer can read it. It goes to the dead-letter topic if it can be copied and a broker
    /// takes it. Either way its queue goes on.
    Damaged,
    /// Like [`Retry`](Self::Retry), after this delay.
    ///
    /// A cluster uses the broker's timers. Where there are none, as on Apache 4.x, it gets the first of the default
    /// delay levels that is no shorter, and 2 h at most.
    RetryAfter(Duration),
    /// It was not tried, as when a message before it in its batch has failed. It is ready again at once, and that
    /// does not count as a retry.
    Released,
}

/// A message that a consumer received.
///
/// It is a view of the pull that brought it and keeps that whole buffer alive, so copy what you keep for long.
#[derive(Clone)]
pub struct ReceivedMessage {
    source: Arc<Source>,
    record: Bytes,
    body: Bytes,
    /// Stands in for the record's properties if those are not UTF-8.
    converted_properties: Option<Arc<str>>,
    failures: u32,
}

impl ReceivedMessage {
    /// The body, decompressed.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The topic that it was sent to, without any namespace. A retry shows that topic too.
    pub fn topic(&self) -> &str {
        let original = self.source.is_retry.then(|| self.property(property::RETRY_TOPIC)).flatten();
        original.map_or(&self.source.shown.topic, |topic| match self.source.namespace.strip_from(topic) {
            Cow::Borrowed(bare) => bare,
            Cow::Owned(_) => topic,
        })
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        self.property(property::TAGS)
    }

    /// The lookup keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.property(property::KEYS).unwrap_or_default().split(' ').filter(|key| !key.is_empty())
    }

    /// The value of a property.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties().get(name)
    }

    /// Every property, RocketMQ's own included. Bytes that are not UTF-8 read as U+FFFD, as in Java.
    pub fn properties(&self) -> Properties<'_> {
        self.converted_properties.as_deref().map_or_else(|| self.record().properties, Properties::new)
    }

    /// The application's flag.
    pub fn flag(&self) -> i32 {
        self.record().flag
    }

    /// The id that the producer gave it. Every duplicate and retry has the same, so this is what to deduplicate by.
    pub fn unique_key(&self) -> Option<&str> {
        self.property(property::UNIQUE_KEY)
    }

    /// Where this copy is stored.
    pub fn offset_id(&self) -> OffsetId {
        self.record().offset_id()
    }

    /// The queue that it was read from. For a retry that is a queue of the group's retry topic.
    pub fn queue(&self) -> &Queue {
        &self.source.shown
    }

    /// Its position in that queue.
    pub fn queue_offset(&self) -> u64 {
        self.record().queue_offset
    }

    /// How often it has come before, by a retry or because it was dropped. Duplicates after a rebalance do not count.
    pub fn retries(&self) -> u32 {
        retries(&self.record(), self.failures)
    }

    /// When the producer sent it, in Unix milliseconds.
    pub fn born_ms(&self) -> i64 {
        self.record().born_ms
    }

    /// The producer's address, as the broker saw it.
    pub fn born_host(&self) -> SocketAddr {
        self.record().born_host
    }

    /// When the broker stored it, in Unix milliseconds.
    pub fn store_ms(&self) -> i64 {
        self.record().store_ms
    }

    /// A message for `topic` with the same body, flag, tag, keys and application's properties.
    ///
    /// RocketMQ's own properties are left out, so it is not delayed, is no retry, and gets a unique key of its own.
    pub fn to_message(&self, topic: &str) -> Message {
        let is_kept = |name: &str| {
            matches!(name, property::TAGS | property::KEYS)
                || !(property::is_reserved(name) || OF_ONE_COPY.contains(&name))
        };
        let properties: PropertiesBuf = self.properties().iter().filter(|(name, _)| is_kept(name)).collect();
        Message::received(topic, self.body.clone(), self.flag(), properties.view())
    }

    fn record(&self) -> Record<'_> {
        Record::parse_unchecked(&self.record).expect("it was parsed when it was decoded").0
    }
}

/// Building one, to test a handler with no broker.
impl ReceivedMessage {
    /// `message` as a consumer would get it for the first time, from offset 0 of queue 0 of `broker-a`.
    ///
    /// ```
    /// use ogive_core::consumer::ReceivedMessage;
    /// use ogive_core::message::Message;
    ///
    /// let message = ReceivedMessage::for_test(Message::new("orders", "2 coffees").with_tag("paid")).with_retries(3);
    /// assert_eq!((message.topic(), message.tag(), message.retries()), ("orders", Some("paid"), 3));
    /// ```
    ///
    /// # Panics
    ///
    /// If no producer would send `message`.
    pub fn for_test(message: Message) -> Self {
        if let Err(error) = message.check(usize::MAX) {
            panic!("no consumer can receive this message: {error}");
        }
        let mut properties = PropertiesBuf::from(message.properties());
        if let Some(key) = message.unique_key() {
            properties.set(property::UNIQUE_KEY, key.as_str());
        }
        let record =
            Record { flag: message.flag(), properties: properties.view(), ..Record::new(message.topic(), &[]) };
        Self {
            source: Source::for_test(Queue::new(message.topic(), "broker-a", 0)),
            record: encode(&record),
            body: message.into_body(),
            converted_properties: None,
            failures: 0,
        }
    }

    /// Sets what [`retries`](Self::retries) gives.
    #[must_use]
    pub fn with_retries(self, retries: u32) -> Self {
        Self { record: encode(&Record { reconsume_times: 0, ..self.record() }), failures: retries, ..self }
    }

    /// Sets its queue, and its position there.
    #[must_use]
    pub fn with_queue(self, queue: Queue, queue_offset: u64) -> Self {
        let record = encode(&Record { queue_id: queue.id, queue_offset, ..self.record() });
        Self { source: Source::for_test(queue), record, ..self }
    }

    /// Sets when it was sent and when it was stored, in Unix milliseconds.
    #[must_use]
    pub fn with_times(self, born_ms: i64, store_ms: i64) -> Self {
        Self { record: encode(&Record { born_ms, store_ms, ..self.record() }), ..self }
    }
}

fn encode(record: &Record<'_>) -> Bytes {
    let mut bytes = Vec::with_capacity(record.encoded_len());
    record.encode(&mut bytes);
    bytes.into()
}

/// Leaves out the body, which does not belong in a log.
impl fmt::Debug for ReceivedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceivedMessage")
            .field("queue", self.queue())
            .field("queue_offset", &self.queue_offset())
            .field("unique_key", &self.unique_key())
            .finish_non_exhaustive()
    }
}

/// A message that cannot be read.
#[derive(Clone)]
pub struct Undecodable {
    source: Arc<Source>,
    offset: u64,
    record: Bytes,
    cause: UndecodableCause,
}

impl Undecodable {
    /// What is wrong with it.
    pub fn cause(&self) -> UndecodableCause {
        self.cause
    }

    /// What to [`settle`](super::Consumer::settle) it with: [`Outcome::Undecodable`] if a consumer with other settings
    /// or features may read it, and otherwise [`Outcome::Damaged`].
    pub fn outcome(&self) -> Outcome {
        match self.cause {
            UndecodableCause::Body(DecompressError::Corrupt)
            | UndecodableCause::Record(_)
            | UndecodableCause::Batch => Outcome::Damaged,
            UndecodableCause::Body(_) => Outcome::Undecodable,
        }
    }

    /// The queue that it was read from.
    pub fn queue(&self) -> &Queue {
        &self.source.shown
    }

    /// Its position in that queue.
    pub fn queue_offset(&self) -> u64 {
        self.offset
    }

    /// The stored record, as it arrived.
    pub fn record(&self) -> &Bytes {
        &self.record
    }
}

impl fmt::Display for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read the message at offset {} of {}: {}", self.offset, self.queue(), self.cause)
    }
}

impl fmt::Debug for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Undecodable")
            .field("queue", self.queue())
            .field("queue_offset", &self.offset)
            .field("cause", &self.cause)
            .finish_non_exhaustive()
    }
}

impl core::error::Error for Undecodable {}

/// Why a message is [`Undecodable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UndecodableCause {
    /// The stored record is damaged.
    #[error(transparent)]
    Record(#[from] RecordError),
    /// The body cannot be decompressed.
    #[error(transparent)]
    Body(#[from] DecompressError),
    /// It is a whole batch from a 5.x batch queue, which is damaged or was pushed by an operator.
    #[error("it is a batch that cannot be taken apart")]
    Batch,
}

/// What the messages of one queue have in common.
#[derive(Debug)]
pub(super) struct Source {
    /// As brokers name it.
    pub(super) on_wire: Queue,
    /// As the application names it.
    pub(super) shown: Queue,
    pub(super) namespace: Namespace,
    pub(super) is_retry: bool,
    pub(super) max_body_bytes: usize,
}

impl Source {
    fn for_test(queue: Queue) -> Arc<Self> {
        let namespace = Namespace::default();
        Arc::new(Self { on_wire: queue.clone(), shown: queue, namespace, is_retry: false, max_body_bytes: usize::MAX })
    }
}

/// The retries through the broker and those within this consumer.
pub(super) fn retries(record: &Record<'_>, failures: u32) -> u32 {
    u32::try_from(record.reconsume_times).unwrap_or(0).saturating_add(failures)
}
