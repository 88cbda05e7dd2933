//! The body of a batch send: entries back to back, with no count.

use core::iter;

use bytes::BufMut;
use nom::multi::length_data;
use nom::number::complete::{be_i32, be_u16, be_u32, be_u64};
use nom::{IResult, Parser};

use super::{MAX_PROPERTIES_BYTES, Properties};

/// One message of a batch. Its topic and queue are those of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// Reads the entries of `batch`. An error ends them.
    pub fn parse_all(mut batch: &'a [u8]) -> impl Iterator<Item = Result<Self, BatchError>> {
        iter::from_fn(move || {
            let parsed = (!batch.is_empty()).then(|| Self::parse(batch))?;
            batch = parsed.map_or(&[], |(_, rest)| rest);
            Some(parsed.map(|(entry, _)| entry))
        })
    }

    /// How many bytes [`encode`](Self::encode) writes.
    pub fn encoded_len(&self) -> usize {
        Self::OVERHEAD_BYTES + self.body.len() + self.properties.as_bytes().len()
    }

    /// Appends the entry to `out`.
    pub fn encode(&self, out: &mut impl BufMut) {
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
