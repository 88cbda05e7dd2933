//! Where a message was stored, and how well.

use alloc::boxed::Box;

use crate::message::{OffsetId, Queue, UniqueKey, UnreadOffsetId};
use crate::wire::ResponseCode;

/// Where a message was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(from = "saved::Saved", into = "saved::Saved")
)]
pub struct Receipt(pub(super) Box<Stored>);

/// Boxed, because a receipt is moved several times on its way to the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stored {
    pub(super) status: SendStatus,
    pub(super) unique_key: UniqueKey,
    pub(super) offset_id: UnreadOffsetId,
    pub(super) queue: Queue,
    pub(super) queue_offset: u64,
    pub(super) recall_handle: Option<Box<str>>,
}

impl Receipt {
    /// Whether the message is as durable as the broker is set to make it.
    pub fn status(&self) -> SendStatus {
        self.0.status
    }

    /// The id that the message keeps through every retry and redelivery; `msgId` in Java.
    pub fn unique_key(&self) -> UniqueKey {
        self.0.unique_key
    }

    /// The id of the stored record; `offsetMsgId` in Java. A reply has none.
    pub fn offset_id(&self) -> Option<OffsetId> {
        self.0.offset_id.read()
    }

    /// The queue.
    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// The position in the queue. For a delayed or half message, that in the queue where the broker keeps it meanwhile.
    pub fn queue_offset(&self) -> u64 {
        self.0.queue_offset
    }

    /// For a message with a timer, the text by which it can be [recalled](super::Producer::recall). It can be stored,
    /// and any producer of the cluster can use it.
    pub fn recall_handle(&self) -> Option<&str> {
        self.0.recall_handle.as_deref()
    }
}

/// How well a message was stored. With any status but `Ok`, a crash of the broker may still lose it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum SendStatus {
    /// As well as the broker is set to.
    Ok,
    /// The disk did not finish in time.
    FlushDiskTimeout,
    /// The broker has no slave to copy it to.
    SlaveNotAvailable,
    /// The slave did not confirm in time.
    FlushSlaveTimeout,
}

impl SendStatus {
    /// The status that `code` stands for, if it says that the message is stored.
    pub(super) fn of(code: ResponseCode) -> Option<Self> {
        match code {
            ResponseCode::SUCCESS => Some(Self::Ok),
            ResponseCode::FLUSH_DISK_TIMEOUT => Some(Self::FlushDiskTimeout),
            ResponseCode::SLAVE_NOT_AVAILABLE => Some(Self::SlaveNotAvailable),
            ResponseCode::FLUSH_SLAVE_TIMEOUT => Some(Self::FlushSlaveTimeout),
            _ => None,
        }
    }
}

#[cfg(feature = "serde")]
mod saved {
    use alloc::boxed::Box;
    use alloc::string::ToString;
    use alloc::sync::Arc;

    use super::{Receipt, SendStatus, Stored};
    use crate::message::{OffsetId, Queue, UniqueKey, UnreadOffsetId};

    /// A receipt as serde writes and reads it.
    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(rename = "Receipt")]
    pub(super) struct Saved {
        status: SendStatus,
        unique_key: UniqueKey,
        offset_id: Option<OffsetId>,
        topic: Arc<str>,
        broker: Arc<str>,
        queue_id: u32,
        queue_offset: u64,
        #[serde(default)]
        recall_handle: Option<Box<str>>,
    }

    impl From<Receipt> for Saved {
        fn from(receipt: Receipt) -> Self {
            let Stored { status, unique_key, offset_id, queue, queue_offset, recall_handle } = *receipt.0;
            let Queue { topic, broker, id: queue_id } = queue;
            Self {
                status,
                unique_key,
                offset_id: offset_id.read(),
                topic,
                broker,
                queue_id,
                queue_offset,
                recall_handle,
            }
        }
    }

    impl From<Saved> for Receipt {
        fn from(saved: Saved) -> Self {
            Self(Box::new(Stored {
                status: saved.status,
                unique_key: saved.unique_key,
                offset_id: UnreadOffsetId::new(&saved.offset_id.map(|id| id.to_string()).unwrap_or_default()),
                queue: Queue::new(saved.topic, saved.broker, saved.queue_id),
                queue_offset: saved.queue_offset,
                recall_handle: saved.recall_handle,
            }))
        }
    }
}
