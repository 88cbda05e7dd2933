//! The messages of the service `apache.rocketmq.v2.MessagingService`, as far as the SDKs use them.
//!
//! They are written by hand, so no build needs `protoc`. Fields that the broker has no use for are left out, and decoding
//! passes over them. An enum is a plain number here, with its values beside it.

mod message;
mod route;
mod rpc;
mod telemetry;
mod time;

pub(crate) use message::*;
pub(crate) use route::*;
pub(crate) use rpc::*;
pub(crate) use telemetry::*;
pub(crate) use time::Time;
