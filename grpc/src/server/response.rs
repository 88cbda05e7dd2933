//! Writes the messages of a response as the client makes room for them, and counts them meanwhile.

use std::io::Cursor;
use std::sync::Arc;

use bytes::buf::Chain;
use bytes::{Buf, BufMut, Bytes};

use super::buffers::{Held, Side};
use super::context::Context;
use super::requests::PREFIX_BYTES;
use crate::http2::{Payload, Session, StreamId};
use crate::translate::{Encoded, Responses};

/// The responses to one request. Dropping this gives back its received messages, unless they are
/// [delivered](Self::deliver).
pub(super) struct Response {
    context: Arc<Context>,
    rest: Responses,
    /// What is left of the message that is being written.
    current: Framed,
    received_bytes: usize,
    held: Held,
}

/// A message's prefix, its head and its stored body.
type Framed = Chain<Cursor<[u8; PREFIX_BYTES]>, Chain<Cursor<Vec<u8>>, Bytes>>;

impl Response {
    pub(super) fn new(context: Arc<Context>, mut responses: Responses) -> Self {
        let received_bytes = responses.held_bytes();
        let held = match received_bytes {
            0 => context.buffers.hold(Side::Output, 0),
            _ => context.buffers.take_over(received_bytes),
        };
        let current = responses.next_encoded().map_or_else(nothing, framed);
        Self { context, rest: responses, current, received_bytes, held }
    }

    /// Frames as much as there is room for, and returns whether that was all.
    pub(super) fn write(&mut self, http2: &mut Session, id: StreamId) -> bool {
        while !self.is_written() && http2.send_data(id, |payload| self.fill(payload)) {}
        let is_written = self.is_written();
        if is_written {
            self.current = nothing();
        }
        let head = self.current.last_ref().first_ref().get_ref();
        self.held.set(self.received_bytes + head.capacity());
        is_written
    }

    pub(super) fn has_messages(&self) -> bool {
        self.received_bytes > 0
    }

    /// The socket has taken all of it, so there is nothing to give back.
    pub(super) fn deliver(mut self) {
        self.rest = Responses::default();
    }

    fn is_written(&self) -> bool {
        !self.current.has_remaining() && self.rest.is_finished()
    }

    fn fill(&mut self, mut payload: Payload<'_>) {
        while payload.has_remaining_mut() {
            if !self.current.has_remaining() {
                let Some(next) = self.rest.next_encoded() else { return };
                self.current = framed(next);
            }
            let room = payload.remaining_mut();
            payload.put((&mut self.current).take(room));
        }
    }
}

impl Drop for Response {
    fn drop(&mut self) {
        if let Some(received) = self.rest.abandon() {
            self.context.broker.give_back(received);
        }
    }
}

fn framed(Encoded { head, stored_body }: Encoded) -> Framed {
    let length = u32::try_from(head.len() + stored_body.len()).expect("no response comes near 4 GiB");
    let [a, b, c, d] = length.to_be_bytes();
    Cursor::new([0, a, b, c, d]).chain(Cursor::new(head).chain(stored_body))
}

fn nothing() -> Framed {
    let mut empty = framed(Encoded::whole(Vec::new()));
    empty.advance(PREFIX_BYTES);
    empty
}
