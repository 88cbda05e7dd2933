//! What the answers that list queues have in common.

use crate::broker::common::Refusal;
use crate::storage::{QueueName, Request};
use crate::wire::Queue;

/// The most queues of one topic, and in one answer. That many fit in a frame.
pub(super) const MAX_QUEUES: usize = 65_536;

/// Apache's broker sets no such limit, so a topic that it left here may pass it.
pub(super) fn check_queue_count(count: usize) -> Result<(), Refusal> {
    if count > MAX_QUEUES {
        return Err(Refusal::error(format_args!("one answer covers at most {MAX_QUEUES} queues, not {count}")));
    }
    Ok(())
}

/// Asks when the message just before `offset` was stored.
pub(super) fn store_time_before(queue: &Queue, offset: u64) -> Request {
    // Before 0 comes a position that no queue holds.
    Request::StoreTime { queue: QueueName::new(queue.topic.clone(), queue.id), offset: offset.wrapping_sub(1) }
}
