//! A broker's answer to a send, and the receipts that follow from it.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::error::Problem;
use super::headers::ReceiptFields;
use super::receipt::{Receipt, SendStatus, Stored};
use crate::message::{Message, Queue, UnreadOffsetId};
use crate::route::excerpt;
use crate::send::QueueChoice;
use crate::wire::{Fields, Frame};

/// An answer that says that the messages are stored.
pub(super) struct Acknowledgement<'a> {
    pub(super) status: SendStatus,
    pub(super) response: ReceiptFields<'a>,
    /// All of the answer's fields, for a trace.
    pub(super) fields: &'a Fields,
}

impl<'a> Acknowledgement<'a> {
    #[inline]
    pub(super) fn read(frame: &'a Frame) -> Result<Self, Problem> {
        let code = frame.response_code();
        let status = SendStatus::of(code).ok_or_else(|| Problem::Answered { code, remark: excerpt(&frame.remark) })?;
        Ok(Self { status, response: frame.fields.parse().map_err(Problem::Unreadable)?, fields: &frame.fields })
    }

    /// The offset id of each message. The answer to a batch separates them with commas.
    pub(super) fn offset_ids(&self, is_batch: bool) -> impl Iterator<Item = &'a str> {
        self.response.offset_ids.splitn(if is_batch { usize::MAX } else { 1 }, ',')
    }

    /// The receipt for the message at `index` of a request to the queue `choice` of `topic`.
    pub(super) fn receipt(
        &self,
        message: &Message,
        index: u64,
        offset_id: &str,
        topic: &Arc<str>,
        choice: &QueueChoice,
    ) -> Receipt {
        Receipt(Box::new(Stored {
            status: self.status,
            unique_key: message.unique_key().expect("an accepted message has a key"),
            offset_id: UnreadOffsetId::new(offset_id),
            queue: Queue {
                topic: topic.clone(),
                broker: choice.destination.broker.clone(),
                id: self.response.queue_id.try_into().unwrap_or(choice.queue_id),
            },
            queue_offset: u64::try_from(self.response.queue_offset).unwrap_or(0) + index,
            recall_handle: self.response.recall_handle.map(Box::from),
        }))
    }
}
