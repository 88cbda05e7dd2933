//! The rules that divide a topic's queues among the members of a group.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use md5::{Digest, Md5};

use crate::message::Queue;
use crate::route::{ConfigError, shares};
use crate::send::function::Function;

/// Each costs one hash for each member in every rebalance.
const MAX_VIRTUAL_NODES: u32 = 1_000;

/// How a cluster divides each topic's queues. Every member works out its own share, so all must use the same rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct Allocation(Rule);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
enum Rule {
    #[default]
    Average,
    Circle,
    ConsistentHash(u32),
    #[cfg_attr(feature = "serde", serde(skip))]
    Custom(Function<Allocate>),
}

type Allocate = dyn Fn(&AllocationContext<'_>) -> Vec<Queue> + Send + Sync;

/// What an [`Allocation`] knows. Names are those that brokers and Java's strategies see, with any namespace.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AllocationContext<'a> {
    /// The group.
    pub group: &'a str,
    /// The queues of one topic, sorted. It may be the group's retry topic.
    pub queues: &'a [Queue],
    /// The client ids of the members, sorted as Java sorts them.
    pub members: &'a [String],
    /// Which of them this consumer is.
    pub own_index: usize,
}

impl Allocation {
    /// Gives each member a run of neighbouring queues, as Java's `AllocateMessageQueueAveragely` does. The default.
    pub fn average() -> Self {
        Self(Rule::Average)
    }

    /// Gives the queues to the members in turn, as Java's `AllocateMessageQueueAveragelyByCircle` does.
    pub fn circle() -> Self {
        Self(Rule::Circle)
    }

    /// Moves few queues when a member joins or leaves, and gives less even shares, as Java's
    /// `AllocateMessageQueueConsistentHash` does. `virtual_nodes` is from 1 to 1,000; Java's default is 10.
    pub fn consistent_hash(virtual_nodes: u32) -> Self {
        Self(Rule::ConsistentHash(virtual_nodes))
    }

    /// Takes the queues that `allocate` returns, except those that it was not offered. It runs inside the consumer, so
    /// it must not block, panic or call the consumer.
    pub fn custom(allocate: impl Fn(&AllocationContext<'_>) -> Vec<Queue> + Send + Sync + 'static) -> Self {
        Self(Rule::Custom(Function::new(Arc::new(allocate))))
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let Rule::ConsistentHash(nodes) = self.0 else { return Ok(()) };
        ConfigError::unless((1..=MAX_VIRTUAL_NODES).contains(&nodes), "allocation", "given 1 to 1,000 virtual nodes")
    }

    pub(super) fn share(&self, context: &AllocationContext<'_>) -> BTreeSet<Queue> {
        let AllocationContext { queues, members, own_index, .. } = *context;
        match &self.0 {
            Rule::Average => shares::average(queues, members.len(), own_index).into_iter().collect(),
            Rule::Circle => shares::circle(queues, members.len(), own_index).into_iter().collect(),
            Rule::ConsistentHash(virtual_nodes) => {
                let ring = Ring::new(members, *virtual_nodes);
                queues.iter().filter(|queue| ring.owner(queue) == Some(&members[own_index])).cloned().collect()
            }
            Rule::Custom(allocate) => {
                allocate(context).into_iter().filter(|queue| queues.binary_search(queue).is_ok()).collect()
            }
        }
    }
}

/// The members' virtual nodes by their hashes.
struct Ring<'a>(BTreeMap<u32, &'a String>);

impl<'a> Ring<'a> {
    fn new(members: &'a [String], virtual_nodes: u32) -> Self {
        let mut nodes = BTreeMap::new();
        // An id that is listed twice gets twice the nodes in Java.
        for equal in members.chunk_by(String::eq) {
            let member = &equal[0];
            for number in 0..equal.len() * virtual_nodes as usize {
                nodes.insert(hash(&format!("{member}-{number}")), member);
            }
        }
        Self(nodes)
    }

    fn owner(&self, Queue { topic, broker, id }: &Queue) -> Option<&'a String> {
        // Java hashes the text that it prints for a queue.
        let place = hash(&format!("MessageQueue [topic={topic}, brokerName={broker}, queueId={id}]"));
        self.0.range(place..).chain(&self.0).next().map(|(_, &member)| member)
    }
}

fn hash(text: &str) -> u32 {
    let digest = Md5::digest(text);
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ids of each member's queues.
    fn shares(allocation: &Allocation, queue_count: u32, members: &[&str]) -> Vec<Vec<u32>> {
        let queues = &Vec::from_iter((0..queue_count).map(|id| Queue::new("T", "b", id)));
        let members = &Vec::from_iter(members.iter().copied().map(String::from));
        let share = |own_index| allocation.share(&AllocationContext { group: "G", queues, members, own_index });
        (0..members.len()).map(|index| share(index).iter().map(|queue| queue.id).collect()).collect()
    }

    #[test]
    fn queues_are_divided_as_java_divides_them() {
        let members = &["a", "b", "c"];
        assert_eq!(shares(&Allocation::average(), 8, members), [&[0, 1, 2][..], &[3, 4, 5], &[6, 7]]);
        assert_eq!(shares(&Allocation::circle(), 8, members), [&[0, 3, 6][..], &[1, 4, 7], &[2, 5]]);
        for allocation in [Allocation::average(), Allocation::circle()] {
            assert_eq!(shares(&allocation, 2, members), [&[0][..], &[1], &[]]);
        }
    }

    #[test]
    fn members_sort_as_in_java() {
        let mut members = ["\u{FF21}", "😀", "a"].map(String::from);
        shares::sort_members(&mut members);
        assert_eq!(members, ["a", "😀", "\u{FF21}"]);
    }

    #[test]
    fn with_consistent_hashing_queues_move_only_to_a_new_member() {
        let allocation = Allocation::consistent_hash(10);
        let before = shares(&allocation, 64, &["a", "b"]);
        let after = shares(&allocation, 64, &["a", "b", "c"]);
        assert!(after.iter().all(|share| !share.is_empty()));
        assert!(before.iter().zip(&after).all(|(before, after)| after.iter().all(|id| before.contains(id))));
        let mut all = after.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..64));
    }

    #[test]
    fn a_custom_rule_gets_only_queues_that_exist() {
        let allocation = Allocation::custom(|_| [1, 1, 9].map(|id| Queue::new("T", "b", id)).into());
        assert_eq!(shares(&allocation, 2, &["a"]), [[1]]);
    }

    #[test]
    fn a_ring_needs_a_sane_number_of_nodes() {
        let is_valid = |nodes| Allocation::consistent_hash(nodes).check().is_ok();
        assert_eq!([0, 1, 1_000, 1_001].map(is_valid), [false, true, true, false]);
    }
}
