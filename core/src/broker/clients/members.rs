//! The clients that are connected, by the groups that their heartbeats name.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use super::filters::Filters;
use super::subscriptions::{Difference, Subscriptions};
use crate::acl::Identity;
use crate::broker::common::{Budget, Charge, Event, Priority, Refusal};
use crate::wire::Language;
use crate::wire::commands::{ConsumeFrom, ConsumeType, MessageModel, Subscription};
use crate::{ConnectionId, Instant};

/// A member that sends no heartbeat for this long has left its group.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(120);
/// The most pairs of a connection and a group.
const MAX_MEMBERSHIPS: usize = 100_000;
/// The longest client id or producer group.
const MAX_NAME_BYTES: usize = 1024;
/// What a membership takes beside its names, also if it is the only one of its group and of its connection.
const MEMBERSHIP_BYTES: usize = 2048;
const MAX_REPORTED_FILTER_CHARS: usize = 200;

pub(crate) struct Members {
    budget: Budget,
    producers: BTreeMap<Arc<str>, GroupMembers>,
    consumers: BTreeMap<Arc<str>, ConsumerGroup>,
    /// What each connection has joined.
    joined: BTreeMap<ConnectionId, BTreeMap<(GroupKind, Arc<str>), Charge>>,
    /// Each producer's client id, connection and group, since a reply names only the id.
    producer_ids: BTreeSet<(Arc<str>, ConnectionId, Arc<str>)>,
    membership_count: usize,
}

/// A group's members. Later connections sort last.
pub(crate) type GroupMembers = BTreeMap<ConnectionId, Member>;

#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) client_id: Arc<str>,
    pub(crate) peer: SocketAddr,
    pub(crate) program: Program,
    pub(crate) identity: Identity,
    pub(crate) last_heartbeat: Instant,
}

/// The client library that a member says it runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Program {
    pub(crate) language: Language,
    pub(crate) version: i32,
}

/// A consumer group, as its last heartbeat described it.
#[derive(Default)]
pub(crate) struct ConsumerGroup {
    members: GroupMembers,
    pub(crate) consume_type: ConsumeType,
    pub(crate) message_model: MessageModel,
    pub(crate) consume_from_where: ConsumeFrom,
    pub(crate) subscriptions: Subscriptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GroupKind {
    Producer,
    Consumer,
}

impl ConsumerGroup {
    pub(crate) fn members(&self) -> &GroupMembers {
        &self.members
    }

    /// Compares the subscriptions that a member has `listed` with the group's, and tells the first that another member
    /// has otherwise.
    pub(crate) fn compare(
        &mut self,
        name: &str,
        connection: ConnectionId,
        listed: &[Subscription],
        filters: &mut Filters,
    ) -> Option<Event> {
        let own_id = &self.members.get(&connection)?.client_id;
        let differences = self.subscriptions.compare(connection, listed, filters);
        differences.into_iter().find_map(|Difference { known, listed_by, listed }| {
            // A client that has reconnected is here twice for a while.
            let other_id = &self.members.get(&listed_by).filter(|other| other.client_id != *own_id)?.client_id;
            // The application of a pull consumer may give each member topics of its own, and a POP names its topic.
            if listed.is_none() && self.consume_type != ConsumeType::Push {
                return None;
            }
            let filter = |it: &Subscription| it.expression.chars().take(MAX_REPORTED_FILTER_CHARS).collect();
            let members = [(other_id.clone(), Some(filter(known))), (own_id.clone(), listed.map(filter))];
            Some(Event::SubscriptionsDiffer { group: name.into(), topic: known.topic.as_str().into(), members })
        })
    }
}

impl Members {
    pub(super) fn new(budget: Budget) -> Self {
        Self {
            budget,
            producers: BTreeMap::new(),
            consumers: BTreeMap::new(),
            joined: BTreeMap::new(),
            producer_ids: BTreeSet::new(),
            membership_count: 0,
        }
    }

    pub(crate) fn producers(&self, group: &str) -> Option<&GroupMembers> {
        self.producers.get(group)
    }

    pub(crate) fn consumers(&self, group: &str) -> Option<&ConsumerGroup> {
        self.consumers.get(group)
    }

    pub(crate) fn consumers_mut(&mut self, group: &str) -> Option<&mut ConsumerGroup> {
        self.consumers.get_mut(group)
    }

    pub(crate) fn producer_groups(&self) -> impl Iterator<Item = (&str, &GroupMembers)> {
        self.producers.iter().map(|(name, members)| (&**name, members))
    }

    pub(crate) fn consumer_groups(&self) -> impl Iterator<Item = (&str, &ConsumerGroup)> {
        self.consumers.iter().map(|(name, group)| (&**name, group))
    }

    /// The groups whose members subscribe to `topic`.
    pub(crate) fn subscribers(&self, topic: &str) -> impl Iterator<Item = &str> {
        let groups = self.consumers.iter().filter(move |(_, group)| group.subscriptions.get(topic).is_some());
        groups.map(|(name, _)| &**name)
    }

    /// The newest connection on which a producer has given this id.
    pub(crate) fn producer_with_id(&self, client_id: &str) -> Option<ConnectionId> {
        let after_last = (client_id.into(), ConnectionId(u64::MAX), "".into());
        let (found_id, connection, _) = self.producer_ids.range(..after_last).next_back()?;
        (**found_id == *client_id).then_some(*connection)
    }

    /// The groups that a connection has joined.
    pub(crate) fn groups_of(&self, connection: ConnectionId) -> Vec<(GroupKind, Arc<str>)> {
        self.joined.get(&connection).into_iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    /// The members whose last heartbeat is too long ago.
    pub(crate) fn silent(&self, now: Instant) -> Vec<(GroupKind, Arc<str>, ConnectionId)> {
        let producers = self.producers.iter().map(|(name, members)| (GroupKind::Producer, name, members));
        let consumers = self.consumers.iter().map(|(name, group)| (GroupKind::Consumer, name, &group.members));
        let mut silent = Vec::new();
        for (kind, group, members) in producers.chain(consumers) {
            let members = members.iter().filter(|(_, member)| member.last_heartbeat + MEMBER_TIMEOUT <= now);
            silent.extend(members.map(|(&connection, _)| (kind, group.clone(), connection)));
        }
        silent
    }

    /// Adds or refreshes a member. Returns whether the group's list of ids has changed.
    pub(crate) fn join(
        &mut self,
        kind: GroupKind,
        group: &str,
        connection: ConnectionId,
        member: Member,
    ) -> Result<bool, Refusal> {
        let known = self.members_mut(kind, group).and_then(|members| members.get_mut(&connection));
        let is_new = known.is_none();
        if let Some(known) = known.filter(|known| known.client_id == member.client_id) {
            *known = Member { client_id: known.client_id.clone(), ..member };
            return Ok(false);
        }
        if is_new && self.membership_count == MAX_MEMBERSHIPS {
            return Err(Refusal::error(format_args!("the broker has its limit of {MAX_MEMBERSHIPS} group members")));
        }
        let charge = self.budget.charge(Priority::Normal, MEMBERSHIP_BYTES + group.len() + member.client_id.len())?;
        let group = Arc::<str>::from(group);
        self.joined.entry(connection).or_default().insert((kind, group.clone()), charge);
        self.membership_count += usize::from(is_new);
        match kind {
            GroupKind::Producer => {
                self.producer_ids.insert((member.client_id.clone(), connection, group.clone()));
                if let Some(old) = self.producers.entry(group.clone()).or_default().insert(connection, member) {
                    self.producer_ids.remove(&(old.client_id, connection, group));
                }
            }
            GroupKind::Consumer => _ = self.consumers.entry(group).or_default().members.insert(connection, member),
        }
        Ok(true)
    }

    /// Takes a member out of a group, which is forgotten with its last. Returns whether it was a member.
    pub(crate) fn leave(&mut self, kind: GroupKind, group: &str, connection: ConnectionId) -> bool {
        let Some(members) = self.members_mut(kind, group) else { return false };
        let Some(member) = members.remove(&connection) else { return false };
        if members.is_empty() {
            match kind {
                GroupKind::Producer => _ = self.producers.remove(group),
                GroupKind::Consumer => _ = self.consumers.remove(group),
            }
        }
        let group = Arc::<str>::from(group);
        if kind == GroupKind::Producer {
            self.producer_ids.remove(&(member.client_id, connection, group.clone()));
        }
        if let Some(joined) = self.joined.get_mut(&connection) {
            joined.remove(&(kind, group));
            if joined.is_empty() {
                self.joined.remove(&connection);
            }
        }
        self.membership_count -= 1;
        true
    }

    /// Forgets what the groups keep for a topic that has been deleted.
    pub(crate) fn forget_topic(&mut self, topic: &str) {
        for group in self.consumers.values_mut() {
            group.subscriptions.forget_resets(topic);
        }
    }

    fn members_mut(&mut self, kind: GroupKind, group: &str) -> Option<&mut GroupMembers> {
        match kind {
            GroupKind::Producer => self.producers.get_mut(group),
            GroupKind::Consumer => self.consumers.get_mut(group).map(|group| &mut group.members),
        }
    }
}

/// Checks text that may hold any characters, but is kept.
pub(crate) fn check_length(what: &str, text: &str) -> Result<(), Refusal> {
    if (1..=MAX_NAME_BYTES).contains(&text.len()) {
        return Ok(());
    }
    Err(Refusal::error(format_args!("a {what} is 1 to {MAX_NAME_BYTES} bytes long, not {}", text.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(members: &mut Members, group: &str, connection: u64, client_id: &str) -> bool {
        let member = Member {
            client_id: client_id.into(),
            peer: ([127, 0, 0, 1], 1).into(),
            program: Program { language: Language::RUST, version: 0 },
            identity: Identity::Trusted,
            last_heartbeat: Instant::START,
        };
        members.join(GroupKind::Producer, group, ConnectionId(connection), member).unwrap()
    }

    #[test]
    fn a_client_id_leads_to_its_newest_connection_that_is_in_any_group() {
        let mut members = Members::new(Budget::of(1 << 20));
        for (group, connection, client_id) in [("g", 1, "a"), ("g", 2, "a"), ("h", 2, "a"), ("g", 3, "ab")] {
            join(&mut members, group, connection, client_id);
        }
        for (group, expected) in [("g", 2), ("h", 1)] {
            members.leave(GroupKind::Producer, group, ConnectionId(2));
            assert_eq!(members.producer_with_id("a"), Some(ConnectionId(expected)));
        }
        assert_eq!(members.producer_with_id("aa"), None);
    }

    #[test]
    fn a_member_that_changes_its_id_and_then_leaves_leaves_nothing_behind() {
        let budget = Budget::of(1 << 20);
        let mut members = Members::new(budget.clone());
        assert_eq!(["a", "a", "b"].map(|client_id| join(&mut members, "g", 1, client_id)), [true, false, true]);
        assert_eq!(members.producer_with_id("a"), None);
        assert_eq!([(); 2].map(|()| members.leave(GroupKind::Producer, "g", ConnectionId(1))), [true, false]);
        assert!(members.producers.is_empty() && members.joined.is_empty() && members.producer_ids.is_empty());
        assert_eq!((members.membership_count, budget.charged_bytes()), (0, 0));
    }
}
