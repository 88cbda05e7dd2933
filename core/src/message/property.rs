//! The names of the properties that RocketMQ itself reads or writes.

/// The one tag by which consumers filter.
pub const TAGS: &str = "TAGS";
/// The keys by which a message can be looked up, joined by spaces.
pub const KEYS: &str = "KEYS";
/// `false` asks the broker to answer without waiting for its disk or slaves.
pub(crate) const WAIT: &str = "WAIT";
/// A delay level, from 1.
pub(crate) const DELAY: &str = "DELAY";
/// The id that the producer gave the message.
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
/// The producer's namespace.
pub(crate) const NAMESPACE: &str = "INSTANCE_ID";
/// The cluster that stored the message.
pub(crate) const CLUSTER: &str = "CLUSTER";
/// The broker's region.
pub(crate) const REGION: &str = "MSG_REGION";
/// Whether the broker wants trace records.
pub(crate) const TRACE_ON: &str = "TRACE_ON";
/// `true` on a half message, and on its committed copy.
pub const TRANSACTIONAL: &str = "TRAN_MSG";
/// The group that answers check-backs.
pub(crate) const PRODUCER_GROUP: &str = "PGROUP";
/// How often the broker has asked about a transaction.
pub(crate) const CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
/// The queue offset of a half message's first copy.
pub(crate) const FIRST_HALF_OFFSET: &str = "TRAN_PREPARED_QUEUE_OFFSET";
/// The topic that a delayed or half message is to be delivered to.
pub(crate) const REAL_TOPIC: &str = "REAL_TOPIC";
/// The queue that a delayed or half message is to be delivered to.
pub(crate) const REAL_QUEUE_ID: &str = "REAL_QID";
/// The topic that a retried message came from.
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
/// The offset id of a retried message's first copy.
pub(crate) const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
/// Why a consumer made a dead letter of the message. Only Ogive's clients set it.
pub(crate) const DEAD_LETTER_REASON: &str = "DEAD_LETTER_REASON";
/// The store time of the first copy of a dead letter that was moved to the end of its queue.
pub(crate) const DEAD_LETTER_TIME: &str = "DEAD_LETTER_TIME";
/// How often a message was retried.
pub(crate) const RECONSUME_TIMES: &str = "RECONSUME_TIME";
/// How often a message may be retried.
pub(crate) const MAX_RECONSUME_TIMES: &str = "MAX_RECONSUME_TIMES";
/// Added by Java consumers: the queue's first offset.
pub(crate) const MIN_OFFSET: &str = "MIN_OFFSET";
/// Added by Java consumers: the queue's end.
pub(crate) const MAX_OFFSET: &str = "MAX_OFFSET";
/// Added by Java consumers: when the listener was called.
pub(crate) const CONSUME_START_TIME: &str = "CONSUME_START_TIME";
/// Ties a reply to its request.
pub(crate) const CORRELATION_ID: &str = "CORRELATION_ID";
/// The client id of the requester.
pub(crate) const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
/// How many milliseconds the requester waits.
pub(crate) const TTL: &str = "TTL";
/// `reply` on a reply.
pub(crate) const MESSAGE_TYPE: &str = "MSG_TYPE";
/// The value of [`MESSAGE_TYPE`] on a reply.
pub(crate) const REPLY: &str = "reply";
/// When the broker passed a reply on.
pub(crate) const PUSH_REPLY_TIME: &str = "PUSH_REPLY_TIME";
/// When a reply arrived.
pub(crate) const ARRIVE_TIME: &str = "ARRIVE_TIME";
/// A 5.x timer: deliver after this many seconds.
pub(crate) const TIMER_DELAY_SECONDS: &str = "TIMER_DELAY_SEC";
/// A 5.x timer: deliver after this many milliseconds.
pub(crate) const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
/// A 5.x timer: deliver at this Unix time.
pub const TIMER_DELIVER_MS: &str = "TIMER_DELIVER_MS";
/// When a timer message is due. The broker adds it, so a send that has it was delivered before.
pub const TIMER_OUT_MS: &str = "TIMER_OUT_MS";
/// The unique key of a 5.x timer message that is not to be delivered after all.
pub(crate) const TIMER_TO_CANCEL: &str = "TIMER_DEL_UNIQKEY";
/// Added by POP consumers: the handle by which the message is acknowledged.
pub(crate) const POP_HANDLE: &str = "POP_CK";
/// Seconds before the first check-back. Applications set it as a property of their own.
pub const CHECK_IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
/// Marks a message for a FIFO topic of 5.x.
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
/// The host on which a gRPC client says that it has made the message.
pub const BORN_HOST: &str = "__BORNHOST";
/// The context of the trace that a gRPC client has sent the message in.
pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
/// The light queues in which Apache's broker is to list the message too.
pub(crate) const MULTI_DISPATCH: &str = "INNER_MULTI_DISPATCH";

/// Whether an application may not set `name` as a property of its own.
pub(crate) fn is_reserved(name: &str) -> bool {
    RESERVED.contains(&name)
}

/// Whether a stored message's property is one that its application set, so that a new message can be given it too.
/// Tag and keys are not.
pub fn is_application_property(name: &str) -> bool {
    !is_reserved(name) && !OF_ONE_COPY.contains(&name)
}

/// These describe one stored copy of a message, though they are not reserved.
const OF_ONE_COPY: [&str; 5] = [DEAD_LETTER_REASON, DEAD_LETTER_TIME, "INNER_NUM", "INNER_BASE", "__transactionId__"];

const RESERVED: &[&str] = &[
    TAGS,
    KEYS,
    WAIT,
    DELAY,
    UNIQUE_KEY,
    NAMESPACE,
    CLUSTER,
    REGION,
    TRACE_ON,
    TRANSACTIONAL,
    PRODUCER_GROUP,
    CHECK_TIMES,
    FIRST_HALF_OFFSET,
    REAL_TOPIC,
    REAL_QUEUE_ID,
    RETRY_TOPIC,
    ORIGIN_MESSAGE_ID,
    RECONSUME_TIMES,
    MAX_RECONSUME_TIMES,
    MIN_OFFSET,
    MAX_OFFSET,
    CONSUME_START_TIME,
    CORRELATION_ID,
    REPLY_TO_CLIENT,
    TTL,
    MESSAGE_TYPE,
    PUSH_REPLY_TIME,
    ARRIVE_TIME,
    TIMER_DELAY_SECONDS,
    TIMER_DELAY_MS,
    TIMER_DELIVER_MS,
    TIMER_OUT_MS,
    TIMER_TO_CANCEL,
    "BUYER_ID",
    "TRANSFER_FLAG",
    "CORRECTION_FLAG",
    "MQ2_FLAG",
    "INNER_MULTI_QUEUE_OFFSET",
    // Reserved from 5.x on.
    POP_HANDLE,
    "POP_CK_OFFSET",
    "1ST_POP_TIME",
    "DUP_INFO",
    "EXTEND_UNIQ_INFO",
    "TIMER_ENQUEUE_MS",
    "TIMER_DEQUEUE_MS",
    "TIMER_ROLL_TIMES",
    "TIMER_DELAY_LEVEL",
    BORN_HOST,
    "BORN_TIMESTAMP",
    "DLQ_ORIGIN_TOPIC",
    "DLQ_ORIGIN_MESSAGE_ID",
    "__CRC32#",
];
