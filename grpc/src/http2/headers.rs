//! The headers of a request.

use std::iter;

use super::Error;
use super::hpack::{Decoder, HEADER_BYTES};

/// A request with more gets the status 431.
pub(super) const MAX_HEADER_BYTES: usize = 16 << 10;
/// More than this, compressed or not, ends the connection. A few bytes can stand for many from the table.
pub(super) const MAX_BLOCK_BYTES: usize = 4 * MAX_HEADER_BYTES;
pub(super) const FAR_TOO_LARGE: Error = Error::excess("a request's headers are far over their limit");
/// Enough for those of Apache's SDKs.
const USUAL_BYTES: usize = 768;

/// Names and values, each after its length, in one allocation.
pub(crate) struct Headers(Vec<u8>);

impl Headers {
    /// `None` if they are over [`MAX_HEADER_BYTES`]. They are read all the same, because they may change the table.
    pub(super) fn decode(decoder: &mut Decoder, block: &[u8]) -> Result<Option<Self>, Error> {
        let (mut bytes, mut size) = (Vec::with_capacity(USUAL_BYTES), 0);
        decoder.decode(block, |name, value| {
            size += HEADER_BYTES + name.len() + value.len();
            if size <= MAX_HEADER_BYTES {
                for text in [name, value] {
                    bytes.extend_from_slice(&(text.len() as u16).to_ne_bytes());
                    bytes.extend_from_slice(text);
                }
            }
            if size <= MAX_BLOCK_BYTES { Ok(()) } else { Err(FAR_TOO_LARGE) }
        })?;
        Ok((size <= MAX_HEADER_BYTES).then_some(Self(bytes)))
    }

    /// Each name with its value, those that begin with a colon included.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.0[..];
        let mut next_text = move || {
            let (length, after) = rest.split_first_chunk()?;
            let text;
            (text, rest) = after.split_at(u16::from_ne_bytes(*length).into());
            Some(text)
        };
        iter::from_fn(move || Some((next_text()?, next_text()?)))
    }

    /// Empty if the request has none.
    pub(crate) fn path(&self) -> &[u8] {
        self.iter().find(|&(name, _)| name == b":path").map_or(&[], |(_, path)| path)
    }
}
