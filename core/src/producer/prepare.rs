//! The work on a message that needs none of the producer's state: checking and compressing it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::config::ProducerConfig;
use super::error::{Cause, SendError};
use super::payload::{Kind, PropertyFlags, Single, entry_bytes, in_flight_bytes, properties_bytes, why_not_batchable};
use super::sequence::Order;
use crate::Instant;
use crate::message::{InvalidMessage, MAX_PROPERTIES_BYTES, Message, Queue, name};
use crate::send::{Mode, OrderKey};

/// Where one send goes and how long it may take. By default, to the next queue in turn, within the producer's timeout.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SendOptions {
    pub(super) order: Option<Order>,
    pub(super) timeout: Option<Duration>,
}

impl SendOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends to the queue of this key, in order with the other sends that have it.
    pub fn key(self, key: impl Into<OrderKey>) -> Self {
        Self { order: Some(Order::Key(key.into())), ..self }
    }

    /// Sends to this queue, in order with the other sends that name it.
    pub fn queue(self, queue: Queue) -> Self {
        Self { order: Some(Order::Queue(queue.into())), ..self }
    }

    /// Sets how long the send may take, in place of the producer's timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The key or queue that is given here, or else the message's own key.
    pub(super) fn order_of(&self, message: &Message) -> Option<Order> {
        self.order.clone().or(message.order_key().map(Order::Key))
    }
}

/// Checks and compresses messages for [`Producer::send`](super::Producer::send). It is cheap to clone and needs no
/// access to the producer, so that work can be done on any thread.
#[derive(Clone, Debug)]
pub struct Preparer(pub(super) Arc<ProducerConfig>);

/// A message, or a batch of them, that is ready to send.
#[derive(Debug)]
pub struct Outgoing {
    pub(super) content: Content,
    pub(super) options: SendOptions,
    pub(super) mode: Mode,
    pub(super) start: Option<Instant>,
    pub(super) is_behind_failure: bool,
}

#[derive(Debug)]
pub(super) enum Content {
    Single(Single),
    /// Never empty.
    Batch(Vec<Message>),
}

impl Preparer {
    /// Prepares an ordinary send. It ends as [`Stored`](super::Outcome::Stored), or in the oneway mode as
    /// [`Written`](super::Outcome::Written).
    pub fn message(&self, message: Message, mode: Mode, options: SendOptions) -> Result<Outgoing, SendError> {
        self.single(message, Kind::Plain, mode, options)
    }

    /// Prepares the half message of a transaction. It ends as [`Prepared`](super::Outcome::Prepared).
    pub fn half_message(&self, message: Message, options: SendOptions) -> Result<Outgoing, SendError> {
        self.single(message, Kind::Half, Mode::Awaited, options)
    }

    /// Prepares a request, whose timeout covers the wait for its reply. It ends as
    /// [`Replied`](super::Outcome::Replied).
    pub fn request(&self, message: Message, options: SendOptions) -> Result<Outgoing, SendError> {
        self.single(message, Kind::Request, Mode::Pipelined, options)
    }

    /// Prepares messages of one topic, to go in as few requests as the size limit allows. Each ends on its own, as
    /// [`Stored`](super::Outcome::Stored).
    ///
    /// If one breaks a rule, each comes back in an error with that rule. An empty batch gives an empty list of errors.
    pub fn batch(&self, messages: Vec<Message>, options: SendOptions) -> Result<Outgoing, Vec<SendError>> {
        let first = messages.first().ok_or_else(Vec::new)?;
        let skips_store_wait = PropertyFlags::of(first).skips_store_wait;
        let checked = messages.iter().try_for_each(|message| {
            let flags = self.check(message, Kind::Plain, &options)?;
            let bytes = entry_bytes(&self.0, message);
            let limit = self.0.max_message_bytes;
            match why_not_batchable(message) {
                Some(reason) => Err(InvalidMessage::NotBatchable(reason)),
                None if message.topic() != first.topic() => Err(InvalidMessage::NotBatchable("more than one topic")),
                None if options.order.is_none() && message.order_key() != first.order_key() => {
                    Err(InvalidMessage::NotBatchable("messages with different order keys"))
                }
                None if flags.skips_store_wait != skips_store_wait => {
                    Err(InvalidMessage::NotBatchable("both messages that wait for the store and ones that do not"))
                }
                None if bytes > limit => Err(InvalidMessage::BodyTooLarge { bytes, limit }),
                None => Ok(()),
            }
        });
        match checked {
            Ok(()) => Ok(Outgoing::new(Content::Batch(messages), Mode::Awaited, options)),
            Err(rule) => {
                Err(messages.into_iter().map(|one| SendError::unsent(Cause::Invalid(rule.clone()), one)).collect())
            }
        }
    }

    /// How long a send with these options may take.
    pub fn timeout(&self, options: &SendOptions) -> Duration {
        options.timeout.unwrap_or(self.0.send_timeout)
    }

    fn single(&self, message: Message, kind: Kind, mode: Mode, options: SendOptions) -> Result<Outgoing, SendError> {
        let flags = match self.check(&message, kind, &options) {
            Ok(flags) => flags,
            Err(rule) => return Err(SendError::unsent(Cause::Invalid(rule), message)),
        };
        let compression = self.0.compression.filter(|_| message.body().len() >= self.0.compress_from_bytes);
        let compressed = compression.and_then(|compression| compression.compress(message.body())).map(Box::new);
        Ok(Outgoing::new(Content::Single(Single { message, compressed, kind, flags }), mode, options))
    }

    fn check(&self, message: &Message, kind: Kind, options: &SendOptions) -> Result<PropertyFlags, InvalidMessage> {
        let config = &self.0;
        message.check(config.max_message_bytes)?;
        let namespace = &config.client.namespace;
        if namespace.as_str().len() + 1 + message.topic().len() > name::MAX_TOPIC_BYTES {
            name::check_topic(&namespace.add_to(message.topic()))?;
        }
        let bytes = properties_bytes(config, message, kind);
        if bytes > MAX_PROPERTIES_BYTES {
            return Err(InvalidMessage::PropertiesTooLarge { bytes });
        }
        if let Some(Order::Queue(queue)) = &options.order
            && namespace.strip_from(&queue.topic) != namespace.strip_from(message.topic())
        {
            return Err(InvalidMessage::ForeignQueue((*queue.topic).into()));
        }
        let flags = PropertyFlags::of(message);
        if kind == Kind::Half && flags.is_delayed() {
            return Err(InvalidMessage::DelayedTransaction);
        }
        Ok(flags)
    }
}

impl Outgoing {
    /// Counts its timeout from `start`, and not from when it reaches the producer. This is for a caller that queues
    /// sends on their way there.
    pub fn set_start(&mut self, start: Instant) {
        self.start = Some(start);
    }

    /// Has it fail unsent as soon as it is accepted. This is for a caller that still held it back when
    /// [`Event::SequenceFailed`](super::Event::SequenceFailed) came, or while its sequence was stopped.
    pub fn set_behind_failure(&mut self) {
        self.is_behind_failure = true;
    }

    /// Whether it keeps its order with other sends, by a key or a queue.
    pub fn is_ordered(&self) -> bool {
        self.options.order.is_some()
    }

    /// How many messages it holds. Each gets a ticket.
    pub fn message_count(&self) -> usize {
        match &self.content {
            Content::Single(_) => 1,
            Content::Batch(messages) => messages.len(),
        }
    }

    /// Gives back the messages of a send that the producer did not accept.
    pub fn into_messages(self) -> Vec<Message> {
        match self.content {
            Content::Single(single) => vec![single.message],
            Content::Batch(messages) => messages,
        }
    }

    #[inline]
    fn new(content: Content, mode: Mode, options: SendOptions) -> Self {
        let mut outgoing = Self { content, options, mode, start: None, is_behind_failure: false };
        outgoing.options.order = outgoing.options.order_of(outgoing.first_message());
        outgoing
    }

    pub(super) fn first_message(&self) -> &Message {
        match &self.content {
            Content::Single(single) => &single.message,
            Content::Batch(messages) => &messages[0],
        }
    }

    pub(super) fn in_flight_bytes(&self) -> usize {
        match &self.content {
            Content::Single(single) => in_flight_bytes(&single.message),
            Content::Batch(messages) => messages.iter().map(in_flight_bytes).sum(),
        }
    }
}
