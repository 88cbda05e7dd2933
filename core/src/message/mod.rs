//! Messages: as an application writes them, as a batch carries them, and as a broker stores them.

mod batch;
mod compression;
#[cfg(feature = "serde")]
pub(crate) mod compression_text;
pub(crate) mod dead_letter;
mod delivery;
mod delivery_options;
mod hash;
mod id;
pub(crate) mod name;
pub(crate) mod order_key;
mod outgoing;
mod properties;
pub mod property;
mod recall_handle;
mod record;
#[cfg(feature = "serde")]
mod saved;

pub use batch::{BatchEntry, BatchError};
pub use compression::{Compression, DecompressError, decompress};
pub(crate) use delivery_options::DeliveryOptions;
pub(crate) use hash::extend_java_hash;
pub use hash::java_hash;
pub use id::{OffsetId, ParseIdError, UniqueKey};
pub(crate) use id::{UniqueKeys, UnreadOffsetId};
pub use name::InvalidName;
pub use outgoing::{InvalidMessage, Message};
pub(crate) use properties::text_properties;
pub use properties::{MAX_PROPERTIES_BYTES, Properties, PropertiesBuf};
pub(crate) use recall_handle::{InvalidRecallHandle, RecallHandle};
pub use record::{Record, RecordError};

pub use crate::wire::queue::Queue;
pub use crate::wire::sys_flag::{SysFlag, TransactionState};
