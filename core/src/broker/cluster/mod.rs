//! The broker's dealings with other servers: its name servers, its controller, and its master or its slaves.

mod controller;
pub(crate) mod mixed_set;
mod registrar;
mod registrations;
mod replication;
mod slave;

pub(crate) use controller::{Assignment, Controller};
pub(crate) use registrar::Registrar;
pub(crate) use replication::Replication;

use alloc::format;
use alloc::string::{String, ToString};

use crate::remoting::Failure;
use crate::wire::commands::TopicRoute;
use crate::wire::{Frame, ResponseCode, json};

/// The route in a name server's answer, `None` if it knows no such topic, or else what went wrong.
pub(crate) fn route_of(answer: Result<Frame, Failure>) -> Result<Option<TopicRoute>, String> {
    if answer.as_ref().is_ok_and(|frame| frame.response_code() == ResponseCode::TOPIC_NOT_EXIST) {
        return Ok(None);
    }
    json::from_slice(&success(answer)?.body).map(Some).map_err(|error| error.to_string())
}

/// A server's response if it has code 0, or else what to tell the operator.
fn success(answer: Result<Frame, Failure>) -> Result<Frame, String> {
    match answer {
        Ok(frame) if frame.response_code() == ResponseCode::SUCCESS => Ok(frame),
        Ok(frame) => Err(format!("it answered {}: {:?}", frame.response_code(), frame.remark())),
        Err(failure) => Err(failure.to_string()),
    }
}
