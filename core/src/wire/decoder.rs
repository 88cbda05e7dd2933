//! Cuts a byte stream into frames.

use alloc::vec::Vec;
use core::mem;

use bytes::{Buf, Bytes, BytesMut};

use super::{Frame, MAX_FRAME_BYTES, MAX_HEADER_BYTES, PREFIX_BYTES, binary_header, json_header, text};

const LENGTH_BYTES: usize = 4;

/// Decodes the frames of one connection, however its bytes are split.
///
/// A frame that arrives in one piece is not copied: it is a view of that input, and keeps it alive. Only a frame that
/// straddles inputs is gathered here, in a buffer that grows with the bytes that came and not with those announced.
///
/// ```
/// use ogive_core::wire::{Decoder, Encoding, Frame, Head, RequestCode};
///
/// let head = Head::request(Encoding::Binary, RequestCode::GET_ROUTEINFO_BY_TOPIC, 1);
/// let mut first = Frame::new(head, &[("topic", "orders")]).encode();
/// let mut second = first.split_off(10);
///
/// let mut decoder = Decoder::default();
/// assert_eq!(decoder.decode(&mut first)?, None);
/// let frame = decoder.decode(&mut second)?.expect("the frame is whole now");
/// assert_eq!(frame.fields.get("topic"), Some("orders"));
/// # Ok::<(), ogive_core::wire::DecodeError>(())
/// ```
#[derive(Debug)]
pub struct Decoder {
    max_frame_bytes: usize,
    max_header_bytes: usize,
    partial: Vec<u8>,
    /// Holds the unescaped fields of JSON headers, for many frames at a time.
    arena: BytesMut,
}

impl Decoder {
    /// A decoder that refuses frames longer than `max_frame_bytes`, their length field included, and headers longer
    /// than `max_header_bytes`.
    pub fn new(max_frame_bytes: usize, max_header_bytes: usize) -> Self {
        Self { max_frame_bytes, max_header_bytes, partial: Vec::new(), arena: BytesMut::new() }
    }

    /// Takes the next frame from the front of `input`, or else takes all of `input` and waits for more.
    ///
    /// After an error the stream has no known frame boundary, and must be closed.
    pub fn decode(&mut self, input: &mut Bytes) -> Result<Option<Frame>, DecodeError> {
        if self.partial.is_empty()
            && let Some(length) = self.frame_length(input)?
            && length <= input.len()
        {
            return self.parse(input.split_to(length)).map(Some);
        }
        self.gather(input, PREFIX_BYTES);
        let Some(length) = self.frame_length(&self.partial)? else { return Ok(None) };
        self.gather(input, length);
        if self.partial.len() < length {
            return Ok(None);
        }
        let frame = mem::take(&mut self.partial);
        self.parse(frame.into()).map(Some)
    }

    /// How many bytes of an unfinished frame are held.
    pub fn buffered_bytes(&self) -> usize {
        self.partial.len()
    }

    /// The memory that they take, which can be twice as much.
    pub(crate) fn held_bytes(&self) -> usize {
        self.partial.capacity()
    }

    #[inline]
    fn frame_length(&self, start: &[u8]) -> Result<Option<usize>, DecodeError> {
        let Some((announced, rest)) = start.split_first_chunk() else { return Ok(None) };
        let length = u64::from(u32::from_be_bytes(*announced)) + LENGTH_BYTES as u64;
        if length < PREFIX_BYTES as u64 {
            return Err(DecodeError::TooShort { length });
        }
        if length > self.max_frame_bytes as u64 {
            return Err(DecodeError::TooLong { length, limit: self.max_frame_bytes });
        }
        let Some((_, header_length)) = encoding_and_header_length(rest) else { return Ok(None) };
        if header_length > self.max_header_bytes {
            return Err(DecodeError::HeaderOverLimit { limit: self.max_header_bytes });
        }
        Ok(Some(length as usize))
    }

    /// Moves input to the unfinished frame, until that has `target` bytes.
    fn gather(&mut self, input: &mut Bytes, target: usize) {
        let held = self.partial.len();
        let count = target.saturating_sub(held).min(input.len());
        if self.partial.capacity() < held + count {
            self.partial.reserve_exact(target.min(2 * (held + count)) - held);
        }
        self.partial.extend_from_slice(&input[..count]);
        input.advance(count);
    }

    fn parse(&mut self, mut bytes: Bytes) -> Result<Frame, DecodeError> {
        let parts = encoding_and_header_length(&bytes[LENGTH_BYTES..])
            .and_then(|(encoding, length)| Some((encoding, bytes[PREFIX_BYTES..].split_at_checked(length)?)));
        let (encoding, (header, body)) = parts.ok_or(DecodeError::HeaderTooLong)?;
        let mut frame = match encoding {
            0 => json_header::read(text(header).as_bytes(), &mut self.arena).ok_or(DecodeError::BadJsonHeader)?,
            1 => binary_header::read(header, &bytes).ok_or(DecodeError::BadBinaryHeader)?,
            _ => return Err(DecodeError::UnknownEncoding(encoding)),
        };
        if !body.is_empty() {
            bytes.advance(bytes.len() - body.len());
            frame.body = bytes;
        }
        Ok(frame)
    }
}

#[inline]
fn encoding_and_header_length(after_length: &[u8]) -> Option<(u8, usize)> {
    let &[encoding, high, middle, low] = after_length.first_chunk()?;
    Some((encoding, u32::from_be_bytes([0, high, middle, low]) as usize))
}

impl Default for Decoder {
    /// A decoder with the limits [`MAX_FRAME_BYTES`] and [`MAX_HEADER_BYTES`].
    fn default() -> Self {
        Self::new(MAX_FRAME_BYTES, MAX_HEADER_BYTES)
    }
}

/// Why a stream is not a run of frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// A frame is longer than the limit. Other protocols, such as TLS and HTTP, look like this too.
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLong {
        /// The announced length, with the length field.
        length: u64,
        /// The longest frame allowed.
        limit: usize,
    },
    /// A frame has no room for its header's length.
    #[error("a frame of {length} bytes is too short to hold a header")]
    TooShort {
        /// The announced length, with the length field.
        length: u64,
    },
    /// A header is longer than the limit.
    #[error("a header is over the limit of {limit} bytes")]
    HeaderOverLimit {
        /// The longest header allowed.
        limit: usize,
    },
    /// The header's length reaches past the frame's end.
    #[error("a header is longer than its frame")]
    HeaderTooLong,
    /// The encoding byte is neither 0 nor 1.
    #[error("header encoding {0} is neither JSON (0) nor binary (1)")]
    UnknownEncoding(u8),
    /// A JSON header cannot be parsed, or has a key of more than [`MAX_KEY_BYTES`](super::MAX_KEY_BYTES).
    #[error("a JSON header is malformed")]
    BadJsonHeader,
    /// The lengths within a binary header do not add up, or a key has more than
    /// [`MAX_KEY_BYTES`](super::MAX_KEY_BYTES).
    #[error("a binary header is malformed")]
    BadBinaryHeader,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_frame_gets_twice_the_room_of_what_came_and_no_more_than_it_announced() {
        let mut decoder = Decoder::default();
        let mut stream = Bytes::from([&996_u32.to_be_bytes()[..], &[0; 996]].concat());
        let capacities = [3, 3, 2, 2, 10, 1, 29, 550, 399].map(|count| {
            assert_eq!(decoder.decode(&mut stream.split_to(count)), Ok(None));
            decoder.held_bytes()
        });
        assert_eq!(capacities, [6, 6, 8, 20, 20, 42, 100, 1000, 1000]);
    }
}
