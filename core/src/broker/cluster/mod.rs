//! The broker's dealings with other servers: its name servers, and its master or its slaves.

mod registrar;
mod replication;
mod slave;

pub(crate) use registrar::Registrar;
pub(crate) use replication::Replication;

use alloc::format;
use alloc::string::{String, ToString};

use crate::remoting::Failure;
use crate::wire::commands::TopicRoute;
use crate::wire::{Frame, ResponseCode, json};

/// The route in a name server's answer, if it has one.
pub(crate) fn route_of(answer: Result<Frame, Failure>) -> Option<TopicRoute> {
    json::from_slice(&success(answer).ok()?.body).ok()
}

/// A server's response if it has code 0, or else what to tell the operator.
fn success(answer: Result<Frame, Failure>) -> Result<Frame, String> {
    match answer {
        Ok(frame) if frame.response_code() == ResponseCode::SUCCESS => Ok(frame),
        Ok(frame) => Err(format!("it answered {}: {:?}", frame.response_code(), frame.remark())),
        Err(failure) => Err(failure.to_string()),
    }
}
