//! The request and the response of each call but `Telemetry`. Every response has its status as field 1.

use super::message::{FilterExpression, Message};
use super::route::{Assignment, Endpoints, MessageQueue, Resource};
use super::time::Time;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Status {
    #[prost(int32, tag = 1)]
    pub(crate) code: i32,
    #[prost(string, tag = 2)]
    pub(crate) message: String,
}

/// The response to any call that has failed, and to those that have nothing to tell.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StatusResponse {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
}

/// The response to `RecallMessage` with the message's id, and to `ChangeInvisibleDuration` with the new handle.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TextResponse {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(string, tag = 2)]
    pub(crate) text: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct QueryRouteRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) topic: Option<Resource>,
    #[prost(message, optional, tag = 2)]
    pub(crate) dialled: Option<Endpoints>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct QueryRouteResponse {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = 2)]
    pub(crate) queues: Vec<MessageQueue>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct QueryAssignmentRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) topic: Option<Resource>,
    #[prost(message, optional, tag = 2)]
    pub(crate) group: Option<Resource>,
    #[prost(message, optional, tag = 3)]
    pub(crate) dialled: Option<Endpoints>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct QueryAssignmentResponse {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = 2)]
    pub(crate) assignments: Vec<Assignment>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct HeartbeatRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) group: Option<Resource>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SendMessageRequest {
    #[prost(message, repeated, tag = 1)]
    pub(crate) messages: Vec<Message>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SendMessageResponse {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = 2)]
    pub(crate) entries: Vec<SendResult>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SendResult {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(string, tag = 2)]
    pub(crate) message_id: String,
    #[prost(string, tag = 3)]
    pub(crate) transaction_id: String,
    #[prost(int64, tag = 4)]
    pub(crate) offset: i64,
    #[prost(string, tag = 5)]
    pub(crate) recall_handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct EndTransactionRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) topic: Option<Resource>,
    #[prost(string, tag = 2)]
    pub(crate) message_id: String,
    #[prost(string, tag = 3)]
    pub(crate) transaction_id: String,
    #[prost(int32, tag = 4)]
    pub(crate) resolution: i32,
}

pub(crate) mod resolution {
    pub(crate) const COMMIT: i32 = 1;
    pub(crate) const ROLLBACK: i32 = 2;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RecallMessageRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) topic: Option<Resource>,
    #[prost(string, tag = 2)]
    pub(crate) handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ReceiveMessageRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) group: Option<Resource>,
    #[prost(message, optional, tag = 2)]
    pub(crate) queue: Option<MessageQueue>,
    #[prost(message, optional, tag = 3)]
    pub(crate) filter: Option<FilterExpression>,
    #[prost(int32, tag = 4)]
    pub(crate) batch_size: i32,
    #[prost(message, optional, tag = 5)]
    pub(crate) invisible_time: Option<Time>,
    #[prost(bool, tag = 6)]
    pub(crate) auto_renew: bool,
    #[prost(message, optional, tag = 7)]
    pub(crate) wait: Option<Time>,
    #[prost(string, optional, tag = 8)]
    pub(crate) attempt_id: Option<String>,
}

/// Exactly one of its fields is set.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ReceiveMessageResponse {
    #[prost(message, optional, tag = 1)]
    pub(crate) status: Option<Status>,
    #[prost(message, optional, tag = 2)]
    pub(crate) message: Option<Message>,
    #[prost(message, optional, tag = 3)]
    pub(crate) delivery_time: Option<Time>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AckMessageRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) group: Option<Resource>,
    #[prost(message, optional, tag = 2)]
    pub(crate) topic: Option<Resource>,
    #[prost(message, repeated, tag = 3)]
    pub(crate) entries: Vec<AckEntry>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AckEntry {
    #[prost(string, tag = 1)]
    pub(crate) message_id: String,
    #[prost(string, tag = 2)]
    pub(crate) handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AckMessageResponse {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = 2)]
    pub(crate) entries: Vec<AckResult>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AckResult {
    #[prost(string, tag = 1)]
    pub(crate) message_id: String,
    #[prost(string, tag = 2)]
    pub(crate) handle: String,
    #[prost(message, required, tag = 3)]
    pub(crate) status: Status,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ChangeInvisibleDurationRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) group: Option<Resource>,
    #[prost(message, optional, tag = 2)]
    pub(crate) topic: Option<Resource>,
    #[prost(string, tag = 3)]
    pub(crate) handle: String,
    #[prost(message, optional, tag = 4)]
    pub(crate) invisible_time: Option<Time>,
    /// Whether this delivery is not to count as an attempt.
    #[prost(bool, tag = 7)]
    pub(crate) suspend: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct DeadLetterRequest {
    #[prost(message, optional, tag = 1)]
    pub(crate) group: Option<Resource>,
    #[prost(message, optional, tag = 2)]
    pub(crate) topic: Option<Resource>,
    #[prost(string, tag = 3)]
    pub(crate) handle: String,
}
