//! Frames, as section 6 of RFC 9113 lays them out.

use super::{Error, StreamId};

pub(super) const HEAD_BYTES: usize = 9;
/// The protocol's default, which every peer takes.
pub(super) const MAX_PAYLOAD_BYTES: usize = 16 << 10;

pub(super) mod kind {
    pub(crate) const DATA: u8 = 0;
    pub(crate) const HEADERS: u8 = 1;
    pub(crate) const RST_STREAM: u8 = 3;
    pub(crate) const SETTINGS: u8 = 4;
    pub(crate) const PUSH_PROMISE: u8 = 5;
    pub(crate) const PING: u8 = 6;
    pub(crate) const GOAWAY: u8 = 7;
    pub(crate) const WINDOW_UPDATE: u8 = 8;
    pub(crate) const CONTINUATION: u8 = 9;
}

pub(super) mod flag {
    pub(crate) const END_STREAM: u8 = 1;
    pub(crate) const ACK: u8 = 1;
    pub(crate) const END_HEADERS: u8 = 4;
    pub(crate) const PADDED: u8 = 8;
    pub(crate) const PRIORITY: u8 = 0x20;
}

pub(super) mod setting {
    pub(crate) const HEADER_TABLE_SIZE: u16 = 1;
    pub(crate) const MAX_CONCURRENT_STREAMS: u16 = 3;
    pub(crate) const INITIAL_WINDOW_SIZE: u16 = 4;
    pub(crate) const MAX_HEADER_LIST_SIZE: u16 = 6;
}

/// Why a stream or a connection ends.
pub(super) mod code {
    pub(crate) const NO_ERROR: u32 = 0;
    pub(crate) const PROTOCOL_ERROR: u32 = 1;
    pub(crate) const FLOW_CONTROL_ERROR: u32 = 3;
    pub(crate) const STREAM_CLOSED: u32 = 5;
    pub(crate) const FRAME_SIZE_ERROR: u32 = 6;
    pub(crate) const REFUSED_STREAM: u32 = 7;
    pub(crate) const COMPRESSION_ERROR: u32 = 9;
    pub(crate) const ENHANCE_YOUR_CALM: u32 = 11;
}

pub(super) const WRONG_SIZE: Error = Error::new(code::FRAME_SIZE_ERROR, "a frame is too long or too short");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frame<'a> {
    pub(super) kind: u8,
    pub(super) flags: u8,
    /// 0 stands for the connection.
    pub(super) stream: StreamId,
    pub(super) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes a frame off `input`, if that has a whole one.
    pub(super) fn split_off(input: &mut &'a [u8]) -> Result<Option<Self>, Error> {
        let Some((&[a, b, c, kind, flags, ref stream @ ..], rest)) = input.split_first_chunk::<HEAD_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        if length > MAX_PAYLOAD_BYTES {
            return Err(WRONG_SIZE);
        }
        let Some((payload, rest)) = rest.split_at_checked(length) else { return Ok(None) };
        *input = rest;
        Ok(Some(Self { kind, flags, stream: u31(*stream), payload }))
    }

    pub(super) fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The payload of `DATA` or `HEADERS`, without padding and priority.
    pub(super) fn content(self) -> Result<&'a [u8], Error> {
        const PRIORITY_BYTES: usize = 5;

        let mut content = self.payload;
        let padding_bytes = if self.has(flag::PADDED) { *content.split_off_first().ok_or(WRONG_SIZE)? } else { 0 };
        if self.kind == kind::HEADERS && self.has(flag::PRIORITY) {
            content.split_off(..PRIORITY_BYTES).ok_or(WRONG_SIZE)?;
        }
        let length = content.len().checked_sub(padding_bytes.into());
        Ok(&content[..length.ok_or(Error::protocol("a frame is shorter than its padding"))?])
    }

    /// The payload of a kind of frame that always has `N` bytes.
    pub(super) fn fixed<const N: usize>(self) -> Result<[u8; N], Error> {
        self.payload.try_into().map_err(|_| WRONG_SIZE)
    }
}

pub(super) fn head(kind: u8, flags: u8, stream: StreamId, payload_bytes: usize) -> [u8; HEAD_BYTES] {
    let ([_, a, b, c], [d, e, f, g]) = ((payload_bytes as u32).to_be_bytes(), stream.to_be_bytes());
    [a, b, c, kind, flags, d, e, f, g]
}

/// The highest bit of a stream's id and of a window's increment is reserved.
pub(super) fn u31(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & (u32::MAX >> 1)
}
