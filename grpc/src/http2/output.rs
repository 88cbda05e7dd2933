//! The frames that wait for the socket.

use bytes::buf::Limit;
use bytes::{Buf, BufMut, BytesMut};

use super::frame::{self, HEAD_BYTES, MAX_PAYLOAD_BYTES, flag, kind};
use super::{StreamId, hpack};

/// Where the payload of a `DATA` frame is put.
pub(crate) type Payload<'a> = Limit<&'a mut BytesMut>;

#[derive(Default)]
pub(crate) struct Output {
    unwritten: BytesMut,
    written_bytes: u64,
    /// A client that has set the size of its table expects the next headers to confirm one.
    pub(super) owes_table_size: bool,
    /// Kept for its allocation.
    block: Vec<u8>,
}

impl Output {
    pub(crate) fn unwritten(&self) -> &[u8] {
        &self.unwritten
    }

    /// The socket has taken the first `count` bytes.
    pub(crate) fn advance(&mut self, count: usize) {
        self.unwritten.advance(count);
        self.written_bytes += count as u64;
    }

    /// How much the socket has taken since the connection was opened.
    pub(crate) fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// What [`written_bytes`](Self::written_bytes) will be once the socket has taken all that waits now.
    pub(crate) fn end(&self) -> u64 {
        self.written_bytes + self.unwritten.len() as u64
    }

    /// Frees the buffers, unless they are in use.
    pub(crate) fn shrink(&mut self) {
        if self.unwritten.is_empty() {
            (self.unwritten, self.block) = Default::default();
        }
    }

    pub(super) fn put(&mut self, kind: u8, flags: u8, stream: StreamId, payload: &[u8]) {
        put_frame(&mut self.unwritten, kind, flags, stream, payload);
    }

    /// `flags` is [`flag::END_STREAM`] or none.
    pub(super) fn put_headers(&mut self, stream: StreamId, mut flags: u8, headers: &[(&[u8], &[u8])]) {
        self.block.clear();
        if std::mem::take(&mut self.owes_table_size) {
            self.block.push(hpack::NO_TABLE);
        }
        for (name, value) in headers {
            hpack::encode(&mut self.block, name, value);
        }
        let (mut rest, mut kind) = (&self.block[..], kind::HEADERS);
        while rest.len() > MAX_PAYLOAD_BYTES {
            put_frame(&mut self.unwritten, kind, flags, stream, &rest[..MAX_PAYLOAD_BYTES]);
            (rest, kind, flags) = (&rest[MAX_PAYLOAD_BYTES..], kind::CONTINUATION, 0);
        }
        put_frame(&mut self.unwritten, kind, flags | flag::END_HEADERS, stream, rest);
    }

    /// Returns how many bytes `fill` has put into the frame.
    pub(super) fn put_data(&mut self, stream: StreamId, max_bytes: usize, fill: impl FnOnce(Payload<'_>)) -> usize {
        let start = self.unwritten.len();
        self.unwritten.extend_from_slice(&[0; HEAD_BYTES]);
        fill((&mut self.unwritten).limit(max_bytes.min(MAX_PAYLOAD_BYTES)));
        let (head, payload) = self.unwritten[start..].split_at_mut(HEAD_BYTES);
        head.copy_from_slice(&frame::head(kind::DATA, 0, stream, payload.len()));
        payload.len()
    }
}

fn put_frame(buffer: &mut BytesMut, kind: u8, flags: u8, stream: StreamId, payload: &[u8]) {
    buffer.extend_from_slice(&frame::head(kind, flags, stream, payload.len()));
    buffer.extend_from_slice(payload);
}
