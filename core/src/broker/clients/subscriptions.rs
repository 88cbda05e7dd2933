//! The topics that one consumer group subscribes to.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::filters::{Filters, SharedFilter};
use crate::ConnectionId;
use crate::broker::common::{Budget, Charge, Priority, Refusal};
use crate::message::name::RETRY_PREFIX;
use crate::wire::commands::Subscription;

/// The most topics that one group subscribes to.
const MAX_SUBSCRIPTIONS: usize = 4096;
/// What a subscription takes beside its text, also if it is the only one of its group.
const SUBSCRIPTION_BYTES: usize = 1024;
/// What each tag, and each offset of a reset, takes in its list.
const ITEM_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Subscriptions {
    by_topic: BTreeMap<String, Subscribed>,
    /// By topic, the offset to which the next pull of each queue is sent after a reset.
    resets: BTreeMap<String, (BTreeMap<u32, u64>, Charge)>,
}

pub(crate) struct Subscribed {
    pub(crate) subscription: Subscription,
    /// A heartbeat speaks for many groups and topics, so a bad filter fails only the pulls that need it.
    pub(crate) filter: Result<SharedFilter, Refusal>,
    /// The member that was the last to list this filter.
    listed_by: ConnectionId,
    _charge: Charge,
}

/// A subscription of the group's that a member has otherwise, or lacks.
pub(super) struct Difference<'a> {
    pub(super) known: &'a Subscription,
    pub(super) listed_by: ConnectionId,
    pub(super) listed: Option<&'a Subscription>,
}

impl Subscriptions {
    /// Refuses a list that is too long for [`update`](Self::update).
    pub(crate) fn check(listed: &[Subscription]) -> Result<(), Refusal> {
        if listed.len() > MAX_SUBSCRIPTIONS {
            return Err(Refusal::error(format_args!("a group subscribes to at most {MAX_SUBSCRIPTIONS} topics")));
        }
        Ok(())
    }

    pub(crate) fn get(&self, topic: &str) -> Option<&Subscribed> {
        self.by_topic.get(topic)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Subscription> {
        self.by_topic.values().map(|subscribed| &subscribed.subscription)
    }

    /// Finds the subscriptions that `member` has not `listed` as they are known, and notes that it has the others.
    pub(super) fn compare<'a>(
        &'a mut self,
        member: ConnectionId,
        listed: &'a [Subscription],
        filters: &mut Filters,
    ) -> Vec<Difference<'a>> {
        let by_topic: BTreeMap<_, _> = listed.iter().map(|subscription| (&subscription.topic, subscription)).collect();
        let mut differences = Vec::new();
        for (topic, known) in self.by_topic.iter_mut().filter(|(topic, _)| !topic.starts_with(RETRY_PREFIX)) {
            let listed = by_topic.get(topic).copied();
            if listed.is_some_and(|listed| known.has_filter_of(listed, filters)) {
                known.listed_by = member;
            } else {
                differences.push(Difference { known: &known.subscription, listed_by: known.listed_by, listed });
            }
        }
        differences
    }

    /// Takes the list of a heartbeat. For each topic, the newest version holds. Returns whether the set of topics has
    /// changed, and on an error changes nothing.
    pub(crate) fn update(
        &mut self,
        member: ConnectionId,
        listed: Vec<Subscription>,
        filters: &mut Filters,
        budget: &Budget,
    ) -> Result<bool, Refusal> {
        // `None` stands for the subscription that is known.
        let mut next = BTreeMap::<String, Option<Subscribed>>::new();
        for subscription in listed {
            let chosen = next.entry(subscription.topic.clone()).or_default();
            let best = chosen.as_ref().or_else(|| self.by_topic.get(&subscription.topic));
            if best.is_none_or(|best| best.gives_way_to(&subscription)) {
                *chosen = Some(Subscribed::new(member, subscription, filters, budget)?);
            }
        }
        let has_changed = !next.keys().eq(self.by_topic.keys());
        self.by_topic.retain(|topic, _| next.contains_key(topic));
        self.by_topic.extend(next.into_iter().filter_map(|(topic, subscribed)| Some((topic, subscribed?))));
        Ok(has_changed)
    }

    /// What [`add_resets`](Self::add_resets) needs for a topic with so many queues.
    pub(crate) fn charge_for_resets(budget: &Budget, queue_count: usize) -> Result<Charge, Refusal> {
        budget.charge(Priority::Normal, SUBSCRIPTION_BYTES + ITEM_BYTES * queue_count)
    }

    /// Has the next pull of each of these queues sent to a new offset.
    pub(crate) fn add_resets(&mut self, topic: &str, offsets: impl Iterator<Item = (u32, u64)>, charge: Charge) {
        let mut all = self.resets.remove(topic).map(|(earlier, _)| earlier).unwrap_or_default();
        all.extend(offsets);
        self.resets.insert(topic.into(), (all, charge));
    }

    /// The offset to which a pull of this queue must be sent, which is told only once.
    pub(crate) fn take_reset(&mut self, topic: &str, queue_id: u32) -> Option<u64> {
        let (offsets, _) = self.resets.get_mut(topic)?;
        let offset = offsets.remove(&queue_id);
        if offsets.is_empty() {
            self.resets.remove(topic);
        }
        offset
    }

    pub(super) fn forget_resets(&mut self, topic: &str) {
        self.resets.remove(topic);
    }
}

impl Subscribed {
    fn new(
        listed_by: ConnectionId,
        subscription: Subscription,
        filters: &mut Filters,
        budget: &Budget,
    ) -> Result<Self, Refusal> {
        let Subscription { topic, expression, tags, .. } = &subscription;
        let expression_type = subscription.expression_type.as_deref().unwrap_or_default();
        let filter = filters.get(expression_type, expression);
        // The topic is also the key.
        let text_bytes = 2 * topic.len() + expression.len() + expression_type.len();
        let tag_bytes: usize = tags.iter().map(|tag| ITEM_BYTES + tag.len()).sum();
        let remark_bytes = filter.as_ref().err().map_or(0, |refusal| refusal.remark().len());
        let charge = budget.charge(Priority::Normal, SUBSCRIPTION_BYTES + text_bytes + tag_bytes + remark_bytes)?;
        Ok(Self { subscription, filter, listed_by, _charge: charge })
    }

    /// A filter that cannot be parsed is refused where it is used, so it needs no other warning.
    fn has_filter_of(&self, other: &Subscription, filters: &mut Filters) -> bool {
        let other = filters.get(other.expression_type.as_deref().unwrap_or_default(), &other.expression);
        self.filter.as_deref().ok().zip(other.as_deref().ok()).is_none_or(|(own, other)| own == other)
    }

    /// A filter that was refused is tried again, since the cause may have been a lack of memory.
    fn gives_way_to(&self, other: &Subscription) -> bool {
        self.subscription.version < other.version || self.subscription.version == other.version && self.filter.is_err()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(subscriptions: &mut Subscriptions, budget: &Budget, listed: &[(&str, i64)]) -> Result<bool, Refusal> {
        let subscription =
            |&(topic, version): &(&str, i64)| Subscription { topic: topic.into(), version, ..Subscription::default() };
        let listed = listed.iter().map(subscription).collect();
        subscriptions.update(ConnectionId(1), listed, &mut Filters::new(budget.clone()), budget)
    }

    fn versions(subscriptions: &Subscriptions) -> Vec<(&str, i64)> {
        subscriptions.iter().map(|subscription| (&*subscription.topic, subscription.version)).collect()
    }

    #[test]
    fn the_newest_version_holds_and_only_a_new_set_of_topics_is_a_change() {
        let (mut subscriptions, budget) = (Subscriptions::default(), Budget::of(1 << 20));
        assert_eq!(update(&mut subscriptions, &budget, &[("a", 5), ("b", 5)]), Ok(true));
        assert_eq!(update(&mut subscriptions, &budget, &[("a", 4), ("b", 7), ("b", 6)]), Ok(false));
        assert_eq!(versions(&subscriptions), [("a", 5), ("b", 7)]);
        assert_eq!(update(&mut subscriptions, &budget, &[("b", 0)]), Ok(true));
        assert_eq!(versions(&subscriptions), [("b", 7)]);
    }

    #[test]
    fn a_list_that_the_budget_has_no_room_for_changes_nothing() {
        let (mut subscriptions, budget) = (Subscriptions::default(), Budget::of(8 * SUBSCRIPTION_BYTES));
        update(&mut subscriptions, &budget, &[("a", 1)]).unwrap();
        assert!(update(&mut subscriptions, &budget, &[("b", 1), ("c", 1), ("d", 1)]).is_err());
        assert_eq!(versions(&subscriptions), [("a", 1)]);
    }
}
