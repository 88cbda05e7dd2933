//! The encoded responses to one request.

use std::time::Duration;

use bytes::Bytes;
use ogive_core::broker::call::Received;
use prost::Message;

use super::outgoing;
use super::status::{self, Failed, code};
use crate::messages::{ReceiveMessageResponse, StatusResponse, Time};

/// The responses to one request, each as an encoded message. Only `ReceiveMessage` has more than one.
///
/// A received message is decompressed when its turn comes, so a client that does not read holds few of them.
#[derive(Debug, Default)]
pub struct Responses {
    first: Option<Bytes>,
    failure: Option<Failed>,
    delivering: Option<Delivering>,
}

#[derive(Debug)]
struct Delivering {
    received: Received,
    next_index: usize,
    /// The length of the longest response so far.
    longest_bytes: usize,
    /// For the last response. `None` once that is taken.
    time: Option<Time>,
}

impl Responses {
    pub(super) fn none() -> Self {
        Self::default()
    }

    pub(super) fn one(response: &impl Message) -> Self {
        Self { first: Some(response.encode_to_vec().into()), ..Self::default() }
    }

    pub(super) fn failure(status: Failed) -> Self {
        Self { failure: Some(status.clone()), ..Self::one(&StatusResponse { status }) }
    }

    /// The status, then each message, then the time.
    pub(super) fn received(received: Received, unix_time: Duration) -> Self {
        if received.is_empty() {
            return Self::failure(status::failure(code::MESSAGE_NOT_FOUND, "no new message"));
        }
        let delivering = Some(Delivering { received, next_index: 0, longest_bytes: 0, time: Some(unix_time.into()) });
        Self { delivering, ..Self::one(&StatusResponse { status: status::ok() }) }
    }

    /// The code and the message of its status, if the request has failed as a whole.
    pub fn error(&self) -> Option<(i32, &str)> {
        self.failure.as_ref().map(|status| (status.code, &*status.message))
    }

    /// Whether every response has been taken.
    pub fn is_finished(&self) -> bool {
        self.first.is_none() && self.delivering.as_ref().is_none_or(|delivering| delivering.time.is_none())
    }

    /// The memory that is taken by the received messages.
    pub fn held_bytes(&self) -> usize {
        self.delivering.as_ref().map_or(0, |delivering| delivering.received.bytes())
    }

    /// Returns the received messages, to be given back because the client has not got every response. If it has broken
    /// off because of a message, that is most likely the longest one that was taken, so that one uses up an attempt.
    pub fn abandon(&mut self) -> Option<Received> {
        self.first = None;
        self.delivering.take().map(|delivering| delivering.received)
    }
}

impl Iterator for Responses {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        if self.first.is_some() {
            return self.first.take();
        }
        let Delivering { received, next_index, longest_bytes, time } = self.delivering.as_mut()?;
        let mut response = ReceiveMessageResponse::default();
        let Some((record, handle)) = received.get(*next_index) else {
            response.delivery_time = Some(time.take()?);
            return Some(response.encode_to_vec().into());
        };
        response.message = Some(outgoing::delivered(&record, handle, received.invisible_time()));
        let encoded = response.encode_to_vec();
        if encoded.len() > *longest_bytes {
            *longest_bytes = encoded.len();
            received.count_attempt(*next_index);
        }
        *next_index += 1;
        Some(encoded.into())
    }
}
