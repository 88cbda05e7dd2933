//! The frames that arrive, whether the endpoint decodes them or its host does.

use bytes::Bytes;
use hashbrown::hash_map::Entry;

use super::{Endpoint, Pending};
use crate::remoting::{CloseCause, FrameReader, Incoming, IncomingRequest, RequestId};
use crate::wire::{DecodeError, Decoder, Frame};
use crate::{Addresses, ConnectionId, Now};

impl<T> Endpoint<T> {
    /// Bytes arrived. A response that no request on this connection waits for is dropped.
    pub(crate) fn handle_bytes(&mut self, now: Now, id: ConnectionId, mut bytes: Bytes) {
        if self.takes_input(id) {
            self.take_frames(now, id, 0, |decoder| decoder.decode(&mut bytes));
        }
    }

    /// A reader for one connection, which has had no bytes yet.
    pub(crate) fn frame_reader(&self) -> FrameReader {
        FrameReader::new(self.config.limits.decoder())
    }

    /// Like [`handle_bytes`](Self::handle_bytes), for bytes that the connection's `reader` has decoded.
    pub(crate) fn handle_frames(&mut self, now: Now, id: ConnectionId, reader: &mut FrameReader) {
        let mut frames = reader.take();
        if self.takes_input(id) {
            self.take_frames(now, id, reader.held_bytes(), |_| frames.next().transpose());
        } else {
            reader.stop();
        }
    }

    fn takes_input(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_some_and(|connection| {
            connection.addresses.is_some() && (connection.dialled || self.closing_since.is_none())
        })
    }

    /// Takes the frames of one read from `next`, which is lent the connection's own decoder.
    fn take_frames(
        &mut self,
        now: Now,
        id: ConnectionId,
        reader_bytes: usize,
        mut next: impl FnMut(&mut Decoder) -> Result<Option<Frame>, DecodeError>,
    ) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let Some(Addresses { peer, .. }) = connection.addresses else { return };
        connection.last_traffic = now.monotonic;
        connection.read_count += 1;
        connection.reader_bytes = reader_bytes;
        self.now = now.monotonic;
        loop {
            let frame = match next(&mut connection.decoder) {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(error) => return self.close_for(id, CloseCause::Malformed(error)),
            };
            connection.frame_started = None;
            if !frame.head.is_response() {
                self.incoming.push_back(Incoming::Request(IncomingRequest { connection: id, peer, frame }));
            } else if let Entry::Occupied(entry) = self.requests.entry(RequestId(frame.head.opaque))
                && let Pending { connection: asked_on, sent_at_read: Some(_), oneway: false, .. } = *entry.get()
                && asked_on == id
            {
                if connection.unanswered.front() == Some(entry.key()) {
                    connection.unanswered.pop_front();
                }
                self.incoming.push_back(Incoming::Response { token: entry.remove().token, frame });
            }
        }
        if connection.input_bytes() > 0 {
            connection.frame_started.get_or_insert(now.monotonic);
        }
        self.enforce_limits(id);
        self.prune_request_deadlines();
    }
}
