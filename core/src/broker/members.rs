//! The clients that are connected, by the groups that their heartbeats name.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::retry::retry_topic;
use super::{Broker, Refusal};
use crate::acl::Caller;
use crate::filter::{Filter, FilterError};
use crate::message::name;
use crate::remoting::{IncomingRequest, Request, Response};
use crate::wire::commands::{
    ConsumeFrom, ConsumeType, ConsumerData, Heartbeat, MemberList, MembersRequest, MessageModel, Subscription,
    UnregisterClientRequest,
};
use crate::wire::{Head, RequestCode, json};
use crate::{ConnectionId, Instant};

/// A member that sends no heartbeat for this long has left its group.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(120);
/// The most pairs of a connection and a group.
const MAX_MEMBERSHIPS: usize = 100_000;
/// The most topics that one group subscribes to.
const MAX_SUBSCRIPTIONS: usize = 4096;
/// The longest client id or producer group.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Members {
    producers: BTreeMap<String, Roster>,
    consumers: BTreeMap<String, Consumers>,
    /// What each connection has joined.
    joined: BTreeMap<ConnectionId, BTreeSet<(Role, String)>>,
    membership_count: usize,
}

/// A group's members. Later connections sort last.
pub(super) type Roster = BTreeMap<ConnectionId, Member>;

#[derive(Clone)]
pub(super) struct Member {
    pub(super) client_id: String,
    /// The head of its last heartbeat, which tells its language and version.
    pub(super) head: Head,
    pub(super) caller: Caller,
    heard: Instant,
}

/// A consumer group, as its last heartbeat described it.
#[derive(Default)]
pub(super) struct Consumers {
    pub(super) roster: Roster,
    pub(super) consume_type: ConsumeType,
    pub(super) message_model: MessageModel,
    pub(super) consume_from_where: ConsumeFrom,
    /// By topic.
    pub(super) subscriptions: BTreeMap<String, Subscribed>,
    /// The offsets to which the next pull of a queue is sent after a reset, by topic and queue.
    pub(super) resets: BTreeMap<String, BTreeMap<u32, u64>>,
}

pub(super) struct Subscribed {
    pub(super) subscription: Subscription,
    /// A heartbeat speaks for many groups and topics, so a bad filter fails only the pulls that need it.
    pub(super) filter: Result<Filter, FilterError>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Producer,
    Consumer,
}

impl Members {
    pub(super) fn producers(&self, group: &str) -> Option<&Roster> {
        self.producers.get(group)
    }

    pub(super) fn consumers(&self, group: &str) -> Option<&Consumers> {
        self.consumers.get(group)
    }

    pub(super) fn consumers_mut(&mut self, group: &str) -> Option<&mut Consumers> {
        self.consumers.get_mut(group)
    }

    /// The groups whose members subscribe to `topic`.
    pub(super) fn subscribers(&self, topic: &str) -> impl Iterator<Item = &str> {
        self.consumers.iter().filter(move |(_, it)| it.subscriptions.contains_key(topic)).map(|(group, _)| &**group)
    }

    /// The newest connection on which a producer has given this id.
    pub(super) fn producer_with_id(&self, client_id: &str) -> Option<ConnectionId> {
        let members = self.producers.values().flatten();
        members.filter(|(_, member)| member.client_id == client_id).map(|(&connection, _)| connection).max()
    }

    /// Adds or refreshes a member. Returns whether the group's list of ids has changed.
    fn join(&mut self, role: Role, group: &str, connection: ConnectionId, member: Member) -> Result<bool, Refusal> {
        let membership = (role, group.into());
        if !self.joined.get(&connection).is_some_and(|joined| joined.contains(&membership)) {
            if self.membership_count == MAX_MEMBERSHIPS {
                return Err(Refusal::error(format_args!(
                    "the broker has its limit of {MAX_MEMBERSHIPS} group members"
                )));
            }
            self.membership_count += 1;
            self.joined.entry(connection).or_default().insert(membership);
        }
        let roster = match role {
            Role::Producer => self.producers.entry(group.into()).or_default(),
            Role::Consumer => &mut self.consumers.entry(group.into()).or_default().roster,
        };
        let is_news = roster.get(&connection).is_none_or(|known| known.client_id != member.client_id);
        roster.insert(connection, member);
        Ok(is_news)
    }

    /// Returns whether it was a member.
    fn leave(&mut self, role: Role, group: &str, connection: ConnectionId) -> bool {
        let Some(joined) = self.joined.get_mut(&connection) else { return false };
        if !joined.remove(&(role, group.into())) {
            return false;
        }
        if joined.is_empty() {
            self.joined.remove(&connection);
        }
        self.membership_count -= 1;
        let was_last = |roster: &mut Roster| roster.remove(&connection).is_some() && roster.is_empty();
        match role {
            Role::Producer if self.producers.get_mut(group).is_some_and(was_last) => _ = self.producers.remove(group),
            Role::Consumer if self.consumers.get_mut(group).is_some_and(|group| was_last(&mut group.roster)) => {
                self.consumers.remove(group);
            }
            _ => {}
        }
        true
    }
}

impl Consumers {
    /// Takes a heartbeat's description. Returns whether the set of topics has changed.
    fn update(&mut self, data: ConsumerData, is_short: bool) -> bool {
        (self.consume_type, self.message_model) = (data.consume_type, data.message_model);
        self.consume_from_where = data.consume_from_where;
        if is_short {
            return false;
        }
        let mut known = core::mem::take(&mut self.subscriptions);
        let mut has_new_topic = false;
        for subscription in data.subscriptions {
            let topic = subscription.topic.clone();
            let subscribed = match known.remove(&topic).or_else(|| self.subscriptions.remove(&topic)) {
                Some(known) if known.subscription.version >= subscription.version => known,
                older => {
                    has_new_topic |= older.is_none();
                    Subscribed { filter: filter_of(&subscription), subscription }
                }
            };
            self.subscriptions.insert(topic, subscribed);
        }
        has_new_topic || !known.is_empty()
    }
}

impl Broker {
    pub(super) fn heartbeat(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let Heartbeat { client_id, consumers, producers, is_short } = self.body_of(request)?;
        check_length("client id", &client_id)?;
        // A held request can outlive its connection, and nothing would then take the member out again.
        if self.endpoint.addresses(request.connection).is_none() {
            return Ok(());
        }
        let member =
            Member { client_id, head: request.frame.head, caller: self.caller(request)?, heard: self.now.monotonic };
        let topics_version = self.topics.table().version;
        // One bad group must not cost the client's other groups their places.
        let mut result = Ok(());
        for producer in producers {
            let join = |()| self.members.join(Role::Producer, &producer.group, request.connection, member.clone());
            result = result.and(check_length("producer group", &producer.group).and_then(join).map(drop));
        }
        for consumer in consumers {
            result = result.and(self.join_consumers(request.connection, member.clone(), consumer, is_short));
        }
        result?;

        let to = request.responder();
        // Short heartbeats are never invited, but a client remembers that of Apache's broker at the same address, until
        // it is told that its subscriptions are wanted.
        let fields = [("IS_SUB_CHANGE", if is_short { "true" } else { "" })];
        let answer = move |broker: &mut Self| broker.answer(to, Response::success().with_fields(&fields));
        if self.topics.table().version == topics_version {
            answer(self);
        } else {
            // The consumer looks up its new retry topic next.
            self.when_routable(answer);
        }
        Ok(())
    }

    pub(super) fn unregister_client(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let UnregisterClientRequest { producer_group, consumer_group, .. } = request.frame.fields.parse()?;
        for (role, group) in [(Role::Producer, producer_group), (Role::Consumer, consumer_group)] {
            if let Some(group) = group {
                self.leave(role, group, request.connection);
            }
        }
        self.answer(request.responder(), Response::success());
        Ok(())
    }

    pub(super) fn list_members(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let MembersRequest { group } = request.frame.fields.parse()?;
        name::check_group(group)?;
        let consumers = self.members.consumers(group);
        let consumers =
            consumers.ok_or_else(|| Refusal::error(format_args!("no consumer of {group:?} is connected")))?;
        // A client that has reconnected is here twice for a while, and a share dealt to its double would go unread.
        let client_ids: BTreeSet<_> = consumers.roster.values().map(|member| member.client_id.clone()).collect();
        let body = json::to_vec(&MemberList { client_ids: client_ids.into_iter().collect() });
        self.answer(request.responder(), Response::success().with_body(body));
        Ok(())
    }

    /// Takes a connection out of all its groups.
    pub(super) fn remove_member(&mut self, connection: ConnectionId) {
        for (role, group) in self.members.joined.get(&connection).cloned().unwrap_or_default() {
            self.leave(role, &group, connection);
        }
    }

    pub(super) fn expire_members(&mut self) {
        let producers = self.members.producers.iter().map(|(group, roster)| (Role::Producer, group, roster));
        let consumers = self.members.consumers.iter().map(|(group, data)| (Role::Consumer, group, &data.roster));
        let mut silent = Vec::new();
        for (role, group, roster) in producers.chain(consumers) {
            let members = roster.iter().filter(|(_, member)| member.heard + MEMBER_TIMEOUT <= self.now.monotonic);
            silent.extend(members.map(|(&connection, _)| (role, group.clone(), connection)));
        }
        for (role, group, connection) in silent {
            self.leave(role, &group, connection);
        }
    }

    fn join_consumers(
        &mut self,
        connection: ConnectionId,
        member: Member,
        data: ConsumerData,
        is_short: bool,
    ) -> Result<(), Refusal> {
        name::check_group(&data.group)?;
        if data.subscriptions.len() > MAX_SUBSCRIPTIONS {
            return Err(Refusal::error(format_args!("a group subscribes to at most {MAX_SUBSCRIPTIONS} topics")));
        }
        let group = data.group.clone();
        // A group or retry topic that cannot be created is reported by the first pull or send-back that needs it.
        if let Ok(queue_count) = self.ensure_group(&group).map(|config| config.retry_queue_count) {
            let _ = self.ensure_topic(&retry_topic(&group), queue_count);
        }
        let has_new_member = self.members.join(Role::Consumer, &group, connection, member)?;
        let consumers = self.members.consumers.get_mut(&group);
        if consumers.is_some_and(|consumers| consumers.update(data, is_short)) || has_new_member {
            self.announce_change(&group);
        }
        Ok(())
    }

    fn leave(&mut self, role: Role, group: &str, connection: ConnectionId) {
        if self.members.leave(role, group, connection) && role == Role::Consumer {
            self.announce_change(group);
        }
    }

    /// Tells every member to divide the queues anew.
    fn announce_change(&mut self, group: &str) {
        let is_wanted = self.groups.get(group).is_none_or(|config| config.notify_member_changes);
        if !(is_wanted && self.config.notify_member_changes && self.is_serving()) {
            return;
        }
        let request = Request::new(RequestCode::NOTIFY_CONSUMER_IDS_CHANGED, &MembersRequest { group });
        let members = self.members.consumers(group).into_iter().flat_map(|consumers| consumers.roster.keys());
        for connection in members.copied().collect::<Vec<_>>() {
            self.tell(connection, request.clone());
        }
    }
}

pub(super) fn filter_of(subscription: &Subscription) -> Result<Filter, FilterError> {
    Filter::parse(subscription.expression_type.as_deref().unwrap_or_default(), &subscription.expression)
}

/// Checks text that may hold any characters, but is kept.
pub(super) fn check_length(what: &str, text: &str) -> Result<(), Refusal> {
    if (1..=MAX_NAME_BYTES).contains(&text.len()) {
        return Ok(());
    }
    Err(Refusal::error(format_args!("a {what} is 1 to {MAX_NAME_BYTES} bytes long, not {}", text.len())))
}
