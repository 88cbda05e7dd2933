//! Clients join their groups with heartbeats, and leave by request, by closing, or by falling silent.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::Consume;
use crate::ConnectionId;
use crate::broker::clients::{Clients, GroupKind, Member, Program, Subscriptions, check_length};
use crate::broker::common::{Caller, Refusal};
use crate::broker::work::{Answer, ClientRequest};
use crate::message::name::{self, RETRY_PREFIX};
use crate::wire::commands::{ConsumerData, Heartbeat};

impl Consume<'_> {
    pub(crate) fn heartbeat(&mut self, caller: &Caller, program: Program, heartbeat: Heartbeat) -> Result<(), Refusal> {
        // No close would come to take the member out again.
        if !caller.is_connected {
            return Ok(());
        }
        let (topics_revision, is_short) = (self.catalog.topics.revision(), heartbeat.is_short);
        self.join(caller, caller.connection(), program, heartbeat)?;

        // This broker never offers 5.x clients to leave out their subscriptions. But one may remember that offer from
        // Apache's broker at the same address, until it is told that they are wanted.
        let answer = Answer::Heartbeat { wants_subscriptions: is_short };
        if self.catalog.topics.revision() == topics_revision {
            self.outbox.answer(caller.reply_to, answer);
        } else {
            // The consumer looks up its new retry topic next.
            self.outbox.answer_once_routed(caller.reply_to, answer);
        }
        Ok(())
    }

    /// Puts the caller into the groups that `heartbeat` names, as the member `id`.
    pub(crate) fn join(
        &mut self,
        caller: &Caller,
        id: ConnectionId,
        program: Program,
        heartbeat: Heartbeat,
    ) -> Result<(), Refusal> {
        let Heartbeat { client_id, consumers, producers, is_short, .. } = heartbeat;
        check_length("client id", &client_id)?;
        let member = Member {
            client_id: client_id.into(),
            peer: caller.peer,
            program,
            identity: caller.identity.clone(),
            last_heartbeat: self.env.now.monotonic,
        };
        // One bad group must not cost the client's other groups their places.
        let mut result = Ok(());
        for producer in producers {
            result = result.and(self.join_producers(id, member.clone(), &producer.group));
        }
        for consumer in consumers {
            result = result.and(self.join_consumers(id, member.clone(), consumer, is_short));
        }
        result
    }

    /// The client ids of a consumer group's members, sorted.
    pub(crate) fn member_ids(&self, caller: &Caller, group: &str) -> Result<Vec<String>, Refusal> {
        caller.identity.check_group(group)?;
        name::check_group(group)?;
        self.member_ids_of(group).ok_or_else(|| Refusal::error(format_args!("no consumer of {group:?} is connected")))
    }

    /// `None` for a group without members.
    pub(super) fn member_ids_of(&self, group: &str) -> Option<Vec<String>> {
        let consumers = self.clients.members.consumers(group)?;
        // A client that has reconnected is here twice for a while, and the queues of its second entry would go unread.
        let client_ids: BTreeSet<_> = consumers.members().values().map(|member| &*member.client_id).collect();
        Some(client_ids.into_iter().map(String::from).collect())
    }

    /// Takes a connection out of one group. That needs no right, since it touches no other client.
    pub(crate) fn leave(&mut self, kind: GroupKind, group: &str, connection: ConnectionId) {
        if self.clients.members.leave(kind, group, connection) && kind == GroupKind::Consumer {
            self.announce_change(group);
        }
    }

    pub(crate) fn leave_all(&mut self, connection: ConnectionId) {
        for (kind, group) in self.clients.members.groups_of(connection) {
            self.leave(kind, &group, connection);
        }
    }

    pub(crate) fn expire_members(&mut self) {
        for (kind, group, connection) in self.clients.members.silent(self.env.now.monotonic) {
            self.leave(kind, &group, connection);
        }
    }

    /// Tells the members of each group that has changed, and whose turn it is, to divide the queues anew.
    pub(crate) fn send_notices(&mut self) {
        let Clients { members, notices, .. } = self.clients;
        let member_count = |group: &str| members.consumers(group).map_or(0, |group| group.members().len());
        while let Some(group) = notices.pop_due(self.env.now.monotonic, member_count) {
            let members = members.consumers(&group).into_iter().flat_map(|group| group.members().keys());
            self.outbox.request(ClientRequest::MembersChanged { members: members.copied().collect(), group });
        }
    }

    fn join_producers(&mut self, id: ConnectionId, member: Member, group: &str) -> Result<(), Refusal> {
        check_length("producer group", group)?;
        self.clients.members.join(GroupKind::Producer, group, id, member).map(drop)
    }

    /// A short heartbeat leaves the subscriptions as they are.
    fn join_consumers(
        &mut self,
        id: ConnectionId,
        member: Member,
        data: ConsumerData,
        is_short: bool,
    ) -> Result<(), Refusal> {
        let name = &*data.group;
        member.identity.check_consumer(name, data.subscriptions.iter().map(|subscription| &*subscription.topic))?;
        name::check_group(name)?;
        Subscriptions::check(&data.subscriptions)?;
        // A group or retry topic that cannot be created is reported by the first pull or send-back that needs it.
        let now_ms = self.env.now.unix_ms;
        if let Ok(config) = self.catalog.groups.ensure(now_ms, name) {
            drop(self.catalog.topics.ensure(now_ms, &format!("{RETRY_PREFIX}{name}"), config.retry_queue_count));
        }
        if self.clients.members.join(GroupKind::Consumer, name, id, member)? {
            self.announce_change(name);
        }

        let Clients { members, filters, .. } = self.clients;
        let Some(group) = members.consumers_mut(name) else { return Ok(()) };
        group.consume_type = data.consume_type;
        group.message_model = data.message_model;
        group.consume_from_where = data.consume_from_where;
        if is_short {
            return Ok(());
        }
        if let Some(event) = group.compare(name, id, &data.subscriptions, filters) {
            self.env.events.subscriptions_differ(self.env.now.monotonic, name, event);
        }
        if group.subscriptions.update(id, data.subscriptions, filters, &self.env.budget)? {
            self.announce_change(name);
        }
        Ok(())
    }

    fn announce_change(&mut self, group: &str) {
        let is_wanted = self.env.config.notify_member_changes
            && self.catalog.groups.get(group).is_none_or(|config| config.notify_member_changes);
        if self.clients.members.consumers(group).is_none() {
            self.clients.notices.forget(group);
        } else if is_wanted {
            self.clients.notices.request(self.env.now.monotonic, group);
        }
    }
}
