//! What goes both ways on a client's `Telemetry` stream.

use bytes::Bytes;

use super::message::{FilterExpression, Message};
use super::route::Resource;
use super::rpc::Status;
use super::time::Time;

/// Beside the status, one field at most is set.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TelemetryCommand {
    #[prost(message, optional, tag = 1)]
    pub(crate) status: Option<Status>,
    #[prost(message, optional, tag = 2)]
    pub(crate) settings: Option<Settings>,
    #[prost(message, optional, tag = 5)]
    pub(crate) recover: Option<RecoverTransaction>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RecoverTransaction {
    #[prost(message, required, tag = 1)]
    pub(crate) message: Message,
    #[prost(string, tag = 2)]
    pub(crate) transaction_id: String,
}

/// The server sends these back with its changes. Those that it only passes on stay encoded.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Settings {
    #[prost(int32, optional, tag = 1)]
    pub(crate) client_type: Option<i32>,
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub(crate) access_point: Option<Bytes>,
    #[prost(message, optional, tag = 3)]
    pub(crate) retry_policy: Option<RetryPolicy>,
    #[prost(bytes = "bytes", optional, tag = 4)]
    pub(crate) request_timeout: Option<Bytes>,
    #[prost(message, optional, tag = 5)]
    pub(crate) publishing: Option<Publishing>,
    #[prost(message, optional, tag = 6)]
    pub(crate) subscription: Option<Subscription>,
    #[prost(bytes = "bytes", optional, tag = 7)]
    pub(crate) user_agent: Option<Bytes>,
    /// Empty, it tells the client to export no metrics.
    #[prost(message, optional, tag = 8)]
    pub(crate) metrics: Option<()>,
}

impl Settings {
    /// The types of the clients that consume lite topics.
    pub(crate) const LITE_CLIENT_TYPES: [i32; 2] = [5, 6];
}

/// One of its two kinds of delay is set.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RetryPolicy {
    #[prost(int32, tag = 1)]
    pub(crate) max_attempts: i32,
    #[prost(message, optional, tag = 2)]
    pub(crate) exponential: Option<ExponentialDelays>,
    #[prost(message, optional, tag = 3)]
    pub(crate) listed: Option<ListedDelays>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ExponentialDelays {
    #[prost(message, required, tag = 1)]
    pub(crate) initial: Time,
    #[prost(message, required, tag = 2)]
    pub(crate) max: Time,
    #[prost(float, tag = 3)]
    pub(crate) multiplier: f32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ListedDelays {
    #[prost(message, repeated, tag = 1)]
    pub(crate) delays: Vec<Time>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Publishing {
    #[prost(message, repeated, tag = 1)]
    pub(crate) topics: Vec<Resource>,
    #[prost(int32, tag = 2)]
    pub(crate) max_body_size: i32,
    #[prost(bool, tag = 3)]
    pub(crate) validate_message_type: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Subscription {
    #[prost(message, optional, tag = 1)]
    pub(crate) group: Option<Resource>,
    #[prost(message, repeated, tag = 2)]
    pub(crate) entries: Vec<SubscriptionEntry>,
    #[prost(bool, optional, tag = 3)]
    pub(crate) fifo: Option<bool>,
    #[prost(int32, optional, tag = 4)]
    pub(crate) receive_batch_size: Option<i32>,
    #[prost(message, optional, tag = 5)]
    pub(crate) wait: Option<Time>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SubscriptionEntry {
    #[prost(message, optional, tag = 1)]
    pub(crate) topic: Option<Resource>,
    #[prost(message, optional, tag = 2)]
    pub(crate) filter: Option<FilterExpression>,
}
