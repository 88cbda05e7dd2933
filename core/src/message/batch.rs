//! The body of a batch send: entries back to back, with no count.

use core::iter;

use bytes::BufMut;
use nom::multi::length_data;
use nom::number::complete::{be_i32, be_u16, be_u32, be_u64};
use nom::{IResult, Parser};

use super::{MAX_PROPERTIES_BYTES, Properties};
use crate::wire::EncodeError;

/// One message of a batch. Its topic and queue are those of the request.
///
/// ```
/// use ogive_core::message::{BatchEntry, Properties};
///
/// let entries = [BatchEntry::new(b"tea"), BatchEntry::new(b"coffee").with_properties(Properties::new("TAGS\x01hot"))];
/// let mut batch = Vec::new();
/// for entry in entries {
///     entry.try_encode(&mut batch)?;
/// }
/// assert!(BatchEntry::parse_all(&batch).eq(entries.map(Ok)));
/// # Ok::<(), ogive_core::wire::EncodeError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchEntry<'a> {
    /// The application's own flag.
    pub flag: i32,
    /// The body, which is never compressed.
    pub body: &'a [u8],
    /// At most [`MAX_PROPERTIES_BYTES`] of them.
    pub properties: Properties<'a>,
}

impl<'a> BatchEntry<'a> {
    /// What an entry takes beside its body and properties.
    pub(crate) const OVERHEAD_BYTES: usize = 22;

    /// An entry with flag 0 and no properties.
    pub fn new(body: &'a [u8]) -> Self {
        Self { flag: 0, body, properties: Properties::default() }
    }

    /// Sets the application's own flag.
    #[must_use]
    pub fn with_flag(self, flag: i32) -> Self {
        Self { flag, ..self }
    }

    /// Sets the properties.
    #[must_use]
    pub fn with_properties(self, properties: Properties<'a>) -> Self {
        Self { properties, ..self }
    }

    /// Reads the entries of `batch`. An error ends them.
    pub fn parse_all(mut batch: &'a [u8]) -> impl Iterator<Item = Result<Self, BatchError>> {
        iter::from_fn(move || {
            let parsed = (!batch.is_empty()).then(|| Self::parse(batch))?;
            batch = parsed.map_or(&[], |(_, rest)| rest);
            Some(parsed.map(|(entry, _)| entry))
        })
    }

    /// How many bytes [`try_encode`](Self::try_encode) writes.
    pub fn encoded_len(&self) -> usize {
        Self::OVERHEAD_BYTES + self.body.len() + self.properties.as_bytes().len()
    }

    /// Appends the entry to `out`.
    ///
    /// # Errors
    ///
    /// If the entry is outside the [domain](crate::wire#what-survives-encoding), or `out` has no room for it.
    /// Nothing is written then.
    pub fn try_encode(&self, out: &mut impl BufMut) -> Result<(), EncodeError> {
        self.properties.check_length()?;
        EncodeError::check_length("the batch entry", self.encoded_len(), out.remaining_mut().min(i32::MAX as usize))?;
        self.encode(out);
        Ok(())
    }

    /// Appends an entry that is known to be within the limits.
    pub(crate) fn encode(&self, out: &mut impl BufMut) {
        out.put_u32(self.encoded_len() as u32);
        // Room for a magic number and a CRC, which nobody writes or reads.
        out.put_u64(0);
        out.put_i32(self.flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u16(self.properties.as_bytes().len() as u16);
        out.put_slice(self.properties.as_bytes());
    }

    /// Like Apache's broker, this goes by the inner lengths and ignores the entry's own size.
    fn parse(input: &'a [u8]) -> Result<(Self, &'a [u8]), BatchError> {
        let parsed: IResult<_, _, ()> =
            (be_u32, be_u64, be_i32, length_data(be_u32), length_data(be_u16)).parse_complete(input);
        let (rest, (_, _, flag, body, properties)) = parsed.map_err(|_| BatchError::Truncated)?;
        if properties.len() > MAX_PROPERTIES_BYTES {
            return Err(BatchError::PropertiesTooLong);
        }
        Ok((Self { flag, body, properties: Properties::new(properties) }, rest))
    }
}

/// Why a body is not a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The body ends within an entry.
    #[error("the batch ends in the middle of a message")]
    Truncated,
    /// An entry's properties are over the limit.
    #[error("a message in the batch has more than {MAX_PROPERTIES_BYTES} bytes of properties")]
    PropertiesTooLong,
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn entries_survive_encoding(parts in prop::collection::vec(any::<(i32, Vec<u8>, Vec<u8>)>(), 1..5)) {
            let entries = parts.iter().map(|(flag, body, rest)| BatchEntry { flag: *flag, body, properties: Properties::new(rest) });
            let mut batch = Vec::new();
            entries.clone().for_each(|entry| entry.encode(&mut batch));
            prop_assert_eq!(batch.len(), entries.clone().map(|entry| entry.encoded_len()).sum::<usize>());
            prop_assert!(BatchEntry::parse_all(&batch).eq(entries.map(Ok)));
            prop_assert_eq!(BatchEntry::parse_all(&batch[..batch.len() - 1]).last(), Some(Err(BatchError::Truncated)));
        }
    }
}
