//! Listing connected clients, and passing a tool's request on to one.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;

use bytes::Bytes;

use super::Administer;
use crate::ConnectionId;
use crate::broker::clients::{GroupMembers, Member};
use crate::broker::common::clock::unix_ms_at;
use crate::broker::common::{Caller, Refusal, ReplyTo, readable_message};
use crate::broker::work::{ClientRequest, MessageToRelay, Pending, Step};
use crate::remoting::Request;
use crate::storage;
use crate::wire::ResponseCode;
use crate::wire::commands::{AllProducers, ConnectedProducer, Connection, Connections};

impl Administer<'_> {
    pub(crate) fn consumers(&self, group: &str) -> Result<Connections, Refusal> {
        let offline =
            || Refusal::new(ResponseCode::CONSUMER_NOT_ONLINE, format_args!("no consumer of {group:?} is connected"));
        let consumers = self.clients.members.consumers(group).ok_or_else(offline)?;
        Ok(Connections {
            members: describe(consumers.members()),
            subscriptions: consumers.subscriptions.iter().map(|it| (it.topic.clone(), it.clone())).collect(),
            consume_type: consumers.consume_type,
            message_model: consumers.message_model,
            consume_from_where: consumers.consume_from_where,
        })
    }

    pub(crate) fn producers(&self, group: &str) -> Result<Connections, Refusal> {
        let offline = || Refusal::error(format_args!("no producer of {group:?} is connected"));
        let members = describe(self.clients.members.producers(group).ok_or_else(offline)?);
        Ok(Connections { members, ..Connections::default() })
    }

    pub(crate) fn all_producers(&self) -> AllProducers<'_> {
        let groups = self.clients.members.producer_groups().map(|(group, members)| {
            let producers = members.values().map(|member| ConnectedProducer {
                client_id: &member.client_id,
                address: format!("/{}", member.peer),
                language: language_of(member),
                version: member.program.version,
                last_heartbeat_ms: unix_ms_at(self.env.now, member.last_heartbeat),
            });
            (group, producers.collect())
        });
        AllProducers { by_group: groups.collect() }
    }

    /// The newest connection of a consumer.
    pub(crate) fn find_consumer(&self, group: &str, client_id: &str) -> Result<ConnectionId, Refusal> {
        let mut members = self.clients.members.consumers(group).into_iter().flat_map(|group| group.members());
        let found = members.rfind(|(_, member)| *member.client_id == *client_id).map(|(&connection, _)| connection);
        found.ok_or_else(|| Refusal::error(format_args!("the consumer {client_id:?} of {group:?} is not connected")))
    }

    /// Passes `request` on to a consumer, whose response is the answer.
    pub(crate) fn relay(&mut self, to: ReplyTo, consumer: ConnectionId, request: Request) {
        self.outbox.request(ClientRequest::Relay { to, consumer, request: request.into() });
    }

    /// Like [`relay`](Self::relay), with the record at `log_offset` as the request's body.
    pub(crate) fn relay_message(
        &mut self,
        caller: &Caller,
        consumer: ConnectionId,
        request: Request,
        log_offset: u64,
    ) -> Result<(), Refusal> {
        let relay = MessageToRelay { identity: caller.identity.clone(), consumer, request, log_offset };
        let then = Pending::Operation(caller.reply_to, Step::MessageToRelay(relay.into()));
        self.log.read_for(caller.connection(), storage::Request::Record(log_offset), then)
    }

    pub(crate) fn handle_message_to_relay(
        &mut self,
        to: ReplyTo,
        relay: MessageToRelay,
        found: Option<Bytes>,
    ) -> Result<(), Refusal> {
        let record = readable_message(&relay.identity, relay.log_offset, found)?;
        self.relay(to, relay.consumer, relay.request.with_body(record));
        Ok(())
    }
}

fn describe(members: &GroupMembers) -> Vec<Connection> {
    let connections = members.values().map(|member| Connection {
        client_id: member.client_id.to_string(),
        address: member.peer.to_string(),
        language: language_of(member).into(),
        version: member.program.version,
    });
    connections.collect()
}

fn language_of(member: &Member) -> &'static str {
    member.program.language.name().unwrap_or("OTHER")
}
