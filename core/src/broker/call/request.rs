//! What a client can ask for, and who it says it is.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use bytes::Bytes;

use crate::ConnectionId;
use crate::broker::common::ReplyTo;
use crate::message::{DeliveryOptions, Properties, PropertiesBuf, property};
use crate::wire::Language;

/// An operation that a client asks for. Each names the [`Reply`](super::Reply) that it ends with.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each case describes its fields")]
pub enum Call {
    /// Finds the brokers of a topic that serve gRPC: `Route`. A topic that no broker has is created here, if the settings
    /// and the client's rights allow that.
    Route { topic: String },
    /// The same for a consumer in `group`, which also learns whether the group is orderly. It creates no topic.
    Assignment { group: String, topic: String },
    /// Makes the client a member of its groups, until it leaves, falls silent or loses its connection: `Settings`.
    Join(Role),
    /// Keeps the client a member: `Done`. A consumer names its `group`, and so needs no `Join` on a new connection.
    Heartbeat { group: Option<String> },
    /// Takes the client out of its groups, and ends the renewal of its messages: `Done`.
    Leave,
    /// Waits until the broker asks this producer about an open transaction: `CheckBack`. A client that cancels its last
    /// such call is asked no more. The call ends with `Done` when the client has left.
    AwaitCheckBack,
    /// Stores one message, or several as a batch in the queue of the first: `Stored`.
    Send { topic: String, messages: Vec<NewRecord> },
    /// Commits a transaction or rolls it back: `Done`. Repeating the decision that was taken succeeds.
    EndTransaction { topic: String, message_id: String, transaction_id: String, commits: bool },
    /// Cancels a timer by the handle of its receipt: `Recalled`.
    Recall { topic: String, handle: String },
    /// Pops up to `max_count` messages from any queue, and waits for `wait` if there is none: `Received`. In an orderly
    /// group, repeating an `attempt_id` takes back what that attempt was given.
    Receive {
        group: String,
        topic: String,
        filter: Filter,
        max_count: u32,
        invisibility: Invisibility,
        wait: Duration,
        attempt_id: Option<String>,
    },
    /// Finishes received messages: `Acknowledged`.
    Acknowledge { group: String, topic: String, handles: Vec<String> },
    /// Gives a received message a new invisible time from now on: `Handle`. Unless the delivery `is_counted`, it uses up
    /// none of the group's retries.
    ChangeInvisibleTime { group: String, topic: String, handle: String, invisible_time: Duration, is_counted: bool },
    /// Copies a received message to its group's dead-letter topic, and then finishes it: `Done`.
    DeadLetter { group: String, topic: String, handle: String },
}

/// What a client does.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each case describes its fields")]
pub enum Role {
    /// It sends to `topics`, and answers for their transactions.
    Producer { topics: Vec<String> },
    /// It receives in `group`, from each topic with its filter.
    Consumer { group: String, subscriptions: Vec<(String, Filter)> },
}

/// Which messages of a topic a consumer wants.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// Tags that `||` divides, or `*` for all.
    Tags(String),
    /// An SQL92 condition.
    Sql(String),
}

/// How long received messages stay hidden from the rest of their group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Invisibility {
    /// For this long.
    For(Duration),
    /// For as long as the client stays a member on this connection, up to 3 hours. Their handles do not change.
    Renewed,
}

/// A message to store. Its properties say what [kind](MessageKind) it is.
#[derive(Clone, Debug)]
pub struct NewRecord {
    pub(super) properties: PropertiesBuf,
    pub(super) body: Bytes,
    pub(super) born_ms: Option<i64>,
    kind: MessageKind,
}

/// The kinds of message that RocketMQ 5 tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageKind {
    /// None of the others.
    Normal,
    /// It has a message group, within which it keeps its order.
    Fifo,
    /// It has a timer or a delay level.
    Delay,
    /// It waits for its producer's decision.
    Transaction,
}

/// The sender of a call.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub(super) id: &'a str,
    pub(super) language: Language,
    pub(super) signature: Option<Signature<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Signature<'a> {
    pub(super) access_key: &'a str,
    pub(super) signed: &'a [u8],
    pub(super) digest: &'a [u8],
}

/// Names a call until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub(super) connection: ConnectionId,
    pub(super) number: i32,
}

impl Filter {
    /// Its type and its expression, as remoting has them.
    pub(super) fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Tags(expression) => ("TAG", expression),
            Self::Sql(expression) => ("SQL92", expression),
        }
    }
}

impl NewRecord {
    /// A message that was born at `born_ms`, in Unix time, or else on the broker.
    pub fn new(properties: PropertiesBuf, body: Bytes, born_ms: Option<i64>) -> Self {
        Self { kind: MessageKind::of(properties.view()), properties, body, born_ms }
    }

    /// The kind that its properties make it.
    pub fn kind(&self) -> MessageKind {
        self.kind
    }
}

impl MessageKind {
    /// The kind of a message that has `properties`.
    pub fn of(properties: Properties<'_>) -> Self {
        let (mut has_group, mut has_run_timer) = (false, false);
        let options = DeliveryOptions::read(properties.iter().inspect(|&(name, _)| {
            has_group |= name == property::SHARDING_KEY;
            has_run_timer |= name == property::TIMER_OUT_MS;
        }));
        match options {
            _ if options.transactional => Self::Transaction,
            _ if options.has_timer() || options.has_delay_level() || has_run_timer => Self::Delay,
            _ if has_group => Self::Fifo,
            _ => Self::Normal,
        }
    }
}

impl<'a> Client<'a> {
    /// The client that calls itself `id`.
    pub fn new(id: &'a str) -> Self {
        Self { id, language: Language::OTHER, signature: None }
    }

    /// The language that tools show for it.
    #[must_use]
    pub fn language(self, language: Language) -> Self {
        Self { language, ..self }
    }

    /// It claims the account `access_key`, and gives `digest` as the HMAC-SHA1 of `signed` under that account's secret.
    #[must_use]
    pub fn signature(self, access_key: &'a str, signed: &'a [u8], digest: &'a [u8]) -> Self {
        Self { signature: Some(Signature { access_key, signed, digest }), ..self }
    }
}

/// It leaves out the signature, which could be used again.
impl fmt::Debug for Client<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("id", &self.id).field("language", &self.language).finish_non_exhaustive()
    }
}

impl Ticket {
    pub(super) fn of(to: ReplyTo) -> Self {
        Self { connection: to.connection(), number: to.responder.request().opaque }
    }
}
