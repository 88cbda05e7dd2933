//! An application's message, and the filter that picks it.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::route::Resource;
use super::time::Time;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Message {
    #[prost(message, optional, tag = 1)]
    pub(crate) topic: Option<Resource>,
    #[prost(btree_map = "string, string", tag = 2)]
    pub(crate) user_properties: BTreeMap<String, String>,
    #[prost(message, optional, tag = 3)]
    pub(crate) system: Option<SystemProperties>,
    #[prost(bytes = "bytes", tag = 4)]
    pub(crate) body: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SystemProperties {
    #[prost(string, optional, tag = 1)]
    pub(crate) tag: Option<String>,
    #[prost(string, repeated, tag = 2)]
    pub(crate) keys: Vec<String>,
    #[prost(string, tag = 3)]
    pub(crate) message_id: String,
    #[prost(message, optional, tag = 4)]
    pub(crate) digest: Option<Digest>,
    #[prost(int32, tag = 5)]
    pub(crate) encoding: i32,
    #[prost(int32, tag = 6)]
    pub(crate) message_type: i32,
    #[prost(message, optional, tag = 7)]
    pub(crate) born_time: Option<Time>,
    #[prost(string, tag = 8)]
    pub(crate) born_host: String,
    #[prost(message, optional, tag = 9)]
    pub(crate) store_time: Option<Time>,
    #[prost(string, tag = 10)]
    pub(crate) store_host: String,
    #[prost(message, optional, tag = 11)]
    pub(crate) delivery_time: Option<Time>,
    #[prost(string, optional, tag = 12)]
    pub(crate) handle: Option<String>,
    #[prost(int32, tag = 13)]
    pub(crate) queue_id: i32,
    #[prost(int64, optional, tag = 14)]
    pub(crate) queue_offset: Option<i64>,
    #[prost(message, optional, tag = 15)]
    pub(crate) invisible_time: Option<Time>,
    #[prost(int32, optional, tag = 16)]
    pub(crate) delivery_attempt: Option<i32>,
    #[prost(string, optional, tag = 17)]
    pub(crate) message_group: Option<String>,
    #[prost(string, optional, tag = 18)]
    pub(crate) trace_context: Option<String>,
    /// How long an open transaction is left alone before its producer is asked about it.
    #[prost(message, optional, tag = 19)]
    pub(crate) recovery_time: Option<Time>,
    #[prost(message, optional, tag = 20)]
    pub(crate) dead_letter_origin: Option<DeadLetterOrigin>,
    #[prost(string, optional, tag = 21)]
    pub(crate) lite_topic: Option<String>,
    #[prost(int32, optional, tag = 22)]
    pub(crate) priority: Option<i32>,
}

pub(crate) mod encoding {
    pub(crate) const IDENTITY: i32 = 1;
    pub(crate) const GZIP: i32 = 2;
}

pub(crate) mod message_type {
    pub(crate) const NORMAL: i32 = 1;
    pub(crate) const FIFO: i32 = 2;
    pub(crate) const DELAY: i32 = 3;
    pub(crate) const TRANSACTION: i32 = 4;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Digest {
    #[prost(int32, tag = 1)]
    pub(crate) algorithm: i32,
    #[prost(string, tag = 2)]
    pub(crate) checksum: String,
}

impl Digest {
    pub(crate) const MD5: i32 = 2;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct DeadLetterOrigin {
    #[prost(string, tag = 1)]
    pub(crate) topic: String,
    #[prost(string, tag = 2)]
    pub(crate) message_id: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct FilterExpression {
    #[prost(int32, tag = 1)]
    pub(crate) language: i32,
    #[prost(string, tag = 2)]
    pub(crate) expression: String,
}

impl FilterExpression {
    /// Any other language is that of tags.
    pub(crate) const SQL: i32 = 2;
}
