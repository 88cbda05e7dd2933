//! Dividing a topic's queues among a group's members, as Java does. A consumer does that for itself, or asks a broker.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::wire::commands::TopicRoute;
use crate::wire::{Permissions, Queue};

/// A route may claim any number of queues, and each takes memory.
const MAX_QUEUES: usize = 16_384;

/// The queues of `topic` that can be read, sorted.
pub(crate) fn readable_queues(topic: &Arc<str>, route: &TopicRoute) -> Vec<Queue> {
    let readable = route.queues.iter().filter(|queues| queues.permissions.contains(Permissions::READ));
    let queues = readable.flat_map(|queues| {
        let broker = Arc::<str>::from(&*queues.broker);
        (0..queues.read_count).map(move |id| Queue::new(topic.clone(), broker.clone(), id.cast_unsigned()))
    });
    let mut queues: Vec<_> = queues.take(MAX_QUEUES).collect();
    queues.sort_unstable();
    queues.dedup();
    queues
}

/// Java sorts text by its UTF-16 units.
pub(crate) fn sort_members(members: &mut [String]) {
    members.sort_by(|a, b| a.encode_utf16().cmp(b.encode_utf16()));
}

/// The run of neighbouring queues that goes to the member at `index`.
pub(crate) fn average(queues: &[Queue], member_count: usize, index: usize) -> Vec<Queue> {
    let each = queues.len() / member_count;
    let extra = queues.len() % member_count;
    queues.iter().skip(index * each + index.min(extra)).take(each + usize::from(index < extra)).cloned().collect()
}

/// The queues that go to the member at `index` when they are given out in turn.
pub(crate) fn circle(queues: &[Queue], member_count: usize, index: usize) -> Vec<Queue> {
    queues.iter().skip(index).step_by(member_count).cloned().collect()
}
