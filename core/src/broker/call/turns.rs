//! Choosing the queue of a message, as Apache's proxy does.

use alloc::string::String;

use crate::HashMap;
use crate::message::java_hash;

/// By topic, the queue whose turn it is.
#[derive(Default)]
pub(super) struct Turns(HashMap<String, u32>);

impl Turns {
    /// The next of the topic's `queue_count` queues, of which there is at least one.
    pub(super) fn next(&mut self, topic: &str, queue_count: u32) -> u32 {
        let next = self.0.entry_ref(topic).or_default();
        let queue_id = *next % queue_count;
        *next = queue_id + 1;
        queue_id
    }

    /// Forgets the topics that no longer exist.
    pub(super) fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.0.retain(|topic, _| exists(topic));
    }
}

/// The queue of a message group: the jump consistent hash of Lamping and Veach, in the variant that Guava has.
pub(super) fn queue_of_group(group: &str, queue_count: u32) -> u32 {
    let mut state = i64::from(java_hash(group)).cast_unsigned();
    let mut queue_id = 0;
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let next = ((u64::from(queue_id) + 1) << 31) / ((state >> 33) + 1);
        match u32::try_from(next) {
            Ok(next) if next < queue_count => queue_id = next,
            _ => return queue_id,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_goes_to_the_queue_that_apaches_proxy_picks() {
        assert_eq!(["a", "b", "c", "d", "order-1"].map(|group| queue_of_group(group, 8)), [0, 5, 2, 4, 3]);
    }

    #[test]
    fn each_topic_has_its_own_turns() {
        let mut turns = Turns::default();
        assert_eq!(["a", "b", "a", "b", "a"].map(|topic| turns.next(topic, 2)), [0, 0, 1, 1, 0]);
    }
}
