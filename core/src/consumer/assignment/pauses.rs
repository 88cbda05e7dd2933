//! Which queues the application has paused.

use alloc::collections::BTreeSet;

use crate::message::Queue;

/// The pause of the whole consumer and those of single queues, which begin and end apart from each other.
#[derive(Debug, Default)]
pub(in crate::consumer) struct Pauses {
    is_whole: bool,
    /// As brokers name them. A queue stays here while another member has it.
    queues: BTreeSet<Queue>,
}

impl Pauses {
    pub(in crate::consumer) fn set_whole(&mut self, is_paused: bool) {
        self.is_whole = is_paused;
    }

    pub(in crate::consumer) fn set_queue(&mut self, queue: Queue, is_paused: bool) {
        if is_paused {
            self.queues.insert(queue);
        } else {
            self.queues.remove(&queue);
        }
    }

    pub(super) fn forget_topic(&mut self, topic: &str) {
        self.queues.retain(|queue| *queue.topic != *topic);
    }

    pub(super) fn covers(&self, queue: &Queue) -> bool {
        self.is_whole || self.queues.contains(queue)
    }
}
