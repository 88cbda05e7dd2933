//! What one request carries: a message or a batch, and how large that is.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use bytes::Bytes;

use super::config::ProducerConfig;
use super::ticket::Ticket;
use crate::message::{BatchEntry, DeliveryOptions, MAX_PROPERTIES_BYTES, Message, SysFlag, property};
use crate::send::Mode;

/// The property that marks a reply, with its value.
const REPLY: (&str, &str) = (property::MESSAGE_TYPE, property::REPLY);
/// No less than what a request adds to the properties: a client id, a correlation id and a time to live.
const REQUEST_PROPERTIES_BYTES: usize = 700;
/// A broker answers a batch with each message's id in one header, which must stay within what we read.
pub(super) const MAX_BATCH_MESSAGES: usize = 16_384;
/// A broker may refuse properties that are near their limit, and would then refuse the whole batch.
const MAX_GATHERED_PROPERTIES_BYTES: usize = MAX_PROPERTIES_BYTES / 2;
/// Apache acts on these only in the header of a request, and so would miss them in a batch.
const HEADER_PROPERTIES: [&str; 2] = [property::SHARDING_KEY, property::MULTI_DISPATCH];

#[derive(Debug)]
pub(super) enum Payload {
    Single(Ticket, Single),
    Batch(Batch),
}

/// Messages of one topic. It is never empty when it is sent.
#[derive(Debug, Default)]
pub(super) struct Batch {
    entries: Vec<(Ticket, Message)>,
    encoded_bytes: usize,
}

#[derive(Debug)]
pub(super) struct Single {
    pub(super) message: Message,
    pub(super) compressed: Option<Box<(Bytes, SysFlag)>>,
    pub(super) kind: Kind,
    pub(super) flags: PropertyFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// The half message of a transaction.
    Half,
    /// A message that expects a reply.
    Request,
    /// The producer's own message with this many trace records.
    Trace(u64),
}

/// What a message's properties ask of the producer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PropertyFlags {
    pub(super) has_delay_level: bool,
    pub(super) has_timer: bool,
    pub(super) is_reply: bool,
    pub(super) skips_store_wait: bool,
    /// Whether a broker treats it the same in a batch as alone.
    is_same_in_batch: bool,
}

impl Payload {
    /// That of its first message.
    pub(super) fn ticket(&self) -> Ticket {
        match self {
            Self::Single(ticket, _) => *ticket,
            Self::Batch(batch) => batch.entries[0].0,
        }
    }

    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Single(_, single) => single.kind,
            Self::Batch(_) => Kind::Plain,
        }
    }

    pub(super) fn has_timer(&self) -> bool {
        matches!(self, Self::Single(_, single) if single.flags.has_timer)
    }

    pub(super) fn first_message(&self) -> &Message {
        match self {
            Self::Single(_, single) => &single.message,
            Self::Batch(batch) => &batch.entries[0].1,
        }
    }

    pub(super) fn message_count(&self) -> usize {
        match self {
            Self::Single(..) => 1,
            Self::Batch(batch) => batch.entries.len(),
        }
    }

    /// Adds a message that takes `bytes` in a batch, and becomes a batch for that if it is none yet.
    pub(super) fn push(&mut self, config: &ProducerConfig, ticket: Ticket, message: Message, bytes: usize) {
        let mut batch = match core::mem::replace(self, Self::Batch(Batch::default())) {
            Self::Batch(batch) => batch,
            Self::Single(first_ticket, Single { message: first, .. }) => {
                Batch { encoded_bytes: entry_bytes(config, &first), entries: vec![(first_ticket, first)] }
            }
        };
        batch.push(ticket, message, bytes);
        *self = Self::Batch(batch);
    }

    /// Keeps the first half of a batch of gathered messages, and returns the second. `None` for a single message.
    pub(super) fn split_in_half(&mut self, config: &ProducerConfig) -> Option<Self> {
        let Self::Batch(Batch { entries, .. }) = self else { return None };
        let second = entries.split_off(entries.len() / 2);
        *self = Self::of_gathered(config, core::mem::take(entries));
        Some(Self::of_gathered(config, second))
    }

    fn of_gathered(config: &ProducerConfig, entries: Vec<(Ticket, Message)>) -> Self {
        match <[_; 1]>::try_from(entries) {
            Ok([(ticket, message)]) => {
                let flags = PropertyFlags::of(&message);
                Self::Single(ticket, Single { message, compressed: None, kind: Kind::Plain, flags })
            }
            Err(entries) => {
                let encoded_bytes = entries.iter().map(|(_, message)| entry_bytes(config, message)).sum();
                Self::Batch(Batch { entries, encoded_bytes })
            }
        }
    }

    pub(super) fn into_messages(self) -> impl Iterator<Item = (Ticket, Message)> {
        let (single, batch) = match self {
            Self::Single(ticket, single) => (Some((ticket, single.message)), Vec::new()),
            Self::Batch(batch) => (None, batch.entries),
        };
        single.into_iter().chain(batch)
    }
}

impl Batch {
    /// Splits `messages` into as few batches as the size limit allows.
    pub(super) fn split(config: &ProducerConfig, messages: impl Iterator<Item = (Ticket, Message)>) -> Vec<Self> {
        let mut batches = Vec::new();
        let mut batch = Self::default();
        for (ticket, message) in messages {
            let bytes = entry_bytes(config, &message);
            if !batch.has_room(bytes, config.max_message_bytes) {
                batches.push(core::mem::take(&mut batch));
            }
            batch.push(ticket, message, bytes);
        }
        batches.push(batch);
        batches
    }

    /// Whether one more entry of `bytes` keeps it within `max_bytes`. An empty batch takes any.
    pub(super) fn has_room(&self, bytes: usize, max_bytes: usize) -> bool {
        self.entries.is_empty() || (self.encoded_bytes + bytes <= max_bytes && self.entries.len() < MAX_BATCH_MESSAGES)
    }

    /// `bytes` is the message's [`entry_bytes`].
    pub(super) fn push(&mut self, ticket: Ticket, message: Message, bytes: usize) {
        self.entries.push((ticket, message));
        self.encoded_bytes += bytes;
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = &Message> {
        self.entries.iter().map(|(_, message)| message)
    }

    pub(super) fn encoded_bytes(&self) -> usize {
        self.encoded_bytes
    }
}

impl Single {
    /// The body as it is sent, with the flag that says how it is compressed.
    pub(super) fn body(&self) -> (&Bytes, SysFlag) {
        match self.compressed.as_deref() {
            Some((body, sys_flag)) => (body, *sys_flag),
            None => (self.message.body(), SysFlag::default()),
        }
    }

    /// What it takes in a batch that the producer gathers. `None` if a batch would change what becomes of it.
    pub(super) fn gathered_bytes(&self, config: &ProducerConfig, mode: Mode) -> Option<usize> {
        let is_batchable = self.kind == Kind::Plain
            && mode != Mode::Oneway
            && self.compressed.is_none()
            && self.message.0.properties.as_str().len() <= MAX_GATHERED_PROPERTIES_BYTES
            && self.flags.is_same_in_batch;
        is_batchable.then(|| entry_bytes(config, &self.message))
    }
}

impl PropertyFlags {
    pub(super) fn of(message: &Message) -> Self {
        let (mut is_reply, mut needs_header) = (false, false);
        let delivery = DeliveryOptions::read(message.0.properties.iter().inspect(|&(name, value)| {
            is_reply |= (name, value) == REPLY;
            needs_header |= HEADER_PROPERTIES.contains(&name);
        }));
        Self {
            has_delay_level: delivery.has_delay_level(),
            has_timer: delivery.has_timer(),
            is_reply,
            skips_store_wait: delivery.skips_store_wait,
            is_same_in_batch: !is_reply && !needs_header && delivery.why_not_batchable(message.topic()).is_none(),
        }
    }

    pub(super) fn is_delayed(self) -> bool {
        self.has_delay_level || self.has_timer
    }
}

/// What keeps `message` out of any batch.
pub(super) fn why_not_batchable(message: &Message) -> Option<&'static str> {
    let is_reply = message.0.properties.iter().any(|pair| pair == REPLY);
    DeliveryOptions::of(message.properties()).why_not_batchable(message.topic()).or(is_reply.then_some("a reply"))
}

/// What a message counts towards the limit on bytes in flight.
pub(super) fn in_flight_bytes(message: &Message) -> usize {
    message.body().len() + message.properties().as_bytes().len()
}

/// The size of a message's properties with those that the producer adds; for a request, a little more.
pub(super) fn properties_bytes(config: &ProducerConfig, message: &Message, kind: Kind) -> usize {
    let pair = |name: &str, value_bytes: usize| if value_bytes == 0 { 0 } else { name.len() + value_bytes + 2 };
    let own_key_bytes = if config.client.client_ip.is_some_and(|ip| ip.is_ipv6()) { 56 } else { 32 };
    let key_bytes = message.0.unique_key.as_ref().map_or(own_key_bytes, |key| key.as_str().len());
    let for_kind = match kind {
        Kind::Half => pair(property::TRANSACTIONAL, "true".len()) + pair(property::PRODUCER_GROUP, config.group.len()),
        Kind::Request => REQUEST_PROPERTIES_BYTES,
        Kind::Plain | Kind::Trace(_) => 0,
    };
    let own = message.properties().as_bytes().len();
    let added =
        pair(property::UNIQUE_KEY, key_bytes) + pair(property::NAMESPACE, config.client.namespace.as_str().len());
    own + added + for_kind - usize::from(own == 0)
}

/// What a message takes in the body of a batch, with the separator after its properties.
pub(super) fn entry_bytes(config: &ProducerConfig, message: &Message) -> usize {
    BatchEntry::OVERHEAD_BYTES + message.body().len() + properties_bytes(config, message, Kind::Plain) + 1
}
