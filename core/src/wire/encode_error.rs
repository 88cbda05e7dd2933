//! Why a value cannot be written so that it reads back the same.

use alloc::string::String;

/// Why a value is outside the [domain](crate::wire#what-survives-encoding) on which decoding inverts encoding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// A part is longer than its length field can say, than a receiver accepts, or than the buffer has room for.
    #[error("{part} is over the limit of {limit_bytes} bytes")]
    #[non_exhaustive]
    TooLong {
        /// The part in words, such as `a header key`.
        part: &'static str,
        /// The most that it may take.
        limit_bytes: usize,
    },
    /// A value would read back as another, or not at all.
    #[error("cannot encode {name:?}: {reason}")]
    #[non_exhaustive]
    Value {
        /// The field, header key or property that holds the value.
        name: String,
        /// What is wrong with it.
        reason: &'static str,
    },
}

impl EncodeError {
    #[cold]
    pub(crate) fn value(name: &str, reason: &'static str) -> Self {
        Self::Value { name: name.into(), reason }
    }

    pub(crate) fn check_length(part: &'static str, length: usize, limit_bytes: usize) -> Result<(), Self> {
        if length > limit_bytes { Err(Self::TooLong { part, limit_bytes }) } else { Ok(()) }
    }
}
