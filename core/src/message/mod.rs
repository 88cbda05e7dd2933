//! Messages: as an application writes them, as a batch carries them, and as a broker stores them.

mod batch;
mod compression;
mod delivery;
mod delivery_options;
mod id;
pub(crate) mod name;
mod outgoing;
mod properties;
pub(crate) mod property;
mod record;

#[doc(hidden)]
pub use batch::{BatchEntry, BatchError};
#[doc(hidden)]
pub use compression::decompress;
pub use compression::{Compression, DecompressError};
pub(crate) use delivery_options::DeliveryOptions;
pub use id::{OffsetId, ParseIdError, UniqueKey};
pub(crate) use id::{UniqueKeys, UnreadOffsetId};
pub use name::InvalidName;
pub use outgoing::{InvalidMessage, Message};
pub use properties::{MAX_PROPERTIES_BYTES, Properties, PropertiesBuf};
pub use record::{Record, RecordError};

pub use crate::wire::queue::Queue;
pub use crate::wire::sys_flag::{SysFlag, TransactionState};

/// Java's `String.hashCode`, by which Apache's programs filter tags, index keys and choose a key's queue.
#[doc(hidden)]
pub fn java_hash(text: &str) -> i32 {
    extend_java_hash(0, text)
}

/// The [`java_hash`] of `text` appended to a string whose hash is `hash`.
pub(crate) fn extend_java_hash(hash: i32, text: &str) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    if text.is_ascii() { text.bytes().map(u16::from).fold(hash, step) } else { text.encode_utf16().fold(hash, step) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_agree_with_java() {
        assert_eq!(java_hash(""), 0);
        assert_eq!(java_hash("hello"), 99_162_322);
        assert_eq!(java_hash("polygenelubricants"), i32::MIN);
        assert_eq!(java_hash("😀"), 0xD83D * 31 + 0xDE00);
    }
}
