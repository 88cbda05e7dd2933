//! The encoded responses to one request.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::broker::call::Received;
use ogive_core::message::SysFlag;
use prost::{Message, length_delimiter_len};

use super::outgoing;
use super::status::{self, Failed, code};
use crate::messages::{self, ReceiveMessageResponse, StatusResponse, Time};

/// The key of [`ReceiveMessageResponse::message`]: its number, and that it has a length.
const MESSAGE_KEY: u8 = 2 << 3 | 2;
/// The key of [`messages::Message::body`].
const BODY_KEY: u8 = 4 << 3 | 2;

/// The responses to one request, each as an encoded message. Only `ReceiveMessage` has more than one.
///
/// A received message is decompressed when its turn comes, so a client that does not read holds few of them.
#[derive(Debug, Default)]
pub struct Responses {
    first: Option<Vec<u8>>,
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

/// One encoded response: `head`, and then `stored_body`.
pub(crate) struct Encoded {
    pub(crate) head: Vec<u8>,
    /// The body of a received message, if it goes out as it is stored. It is part of [`Responses::held_bytes`].
    pub(crate) stored_body: Bytes,
}

impl Responses {
    pub(super) fn none() -> Self {
        Self::default()
    }

    pub(super) fn one(response: &impl Message) -> Self {
        Self::encoded(response.encode_to_vec())
    }

    pub(crate) fn encoded(response: Vec<u8>) -> Self {
        Self { first: Some(response), ..Self::default() }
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

    /// Like `next`, but without copying a stored body.
    pub(crate) fn next_encoded(&mut self) -> Option<Encoded> {
        if let Some(first) = self.first.take() {
            return Some(Encoded::whole(first));
        }
        let Delivering { received, next_index, longest_bytes, time } = self.delivering.as_mut()?;
        let Some(((record, handle), bytes)) = received.get(*next_index).zip(received.record_bytes(*next_index)) else {
            let response = ReceiveMessageResponse { delivery_time: Some(time.take()?), ..Default::default() };
            return Some(Encoded::whole(response.encode_to_vec()));
        };
        let message = outgoing::delivered(&record, bytes.slice_ref(record.body), handle, received.invisible_time());
        let encoded = if record.sys_flag.contains(SysFlag::COMPRESSED) {
            Encoded::whole(ReceiveMessageResponse { message: Some(message), ..Default::default() }.encode_to_vec())
        } else {
            Encoded::around_body(message)
        };
        let length = encoded.head.len() + encoded.stored_body.len();
        if length > *longest_bytes {
            *longest_bytes = length;
            received.count_attempt(*next_index);
        }
        *next_index += 1;
        Some(encoded)
    }
}

impl Iterator for Responses {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let Encoded { mut head, stored_body } = self.next_encoded()?;
        head.extend_from_slice(&stored_body);
        Some(head.into())
    }
}

impl Encoded {
    pub(crate) fn whole(response: Vec<u8>) -> Self {
        Self { head: response, stored_body: Bytes::new() }
    }

    /// The [`ReceiveMessageResponse`] that has `message`. prost would copy the body, so that field is written here.
    fn around_body(mut message: messages::Message) -> Self {
        const GROWS: &str = "a Vec has room for anything";

        let stored_body = mem::take(&mut message.body);
        let before_body = message.encoded_len() + 1 + length_delimiter_len(stored_body.len());
        let length = before_body + stored_body.len();
        let mut head = Vec::with_capacity(1 + length_delimiter_len(length) + before_body);
        head.push(MESSAGE_KEY);
        prost::encode_length_delimiter(length, &mut head).expect(GROWS);
        message.encode(&mut head).expect(GROWS);
        head.push(BODY_KEY);
        prost::encode_length_delimiter(stored_body.len(), &mut head).expect(GROWS);
        Self { head, stored_body }
    }
}
