//! Listing connected clients, and passing a tool's request on to one.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use crate::ConnectionId;
use crate::broker::members::Roster;
use crate::broker::{Broker, Refusal};
use crate::message::OffsetId;
use crate::remoting::{FailureCause, IncomingRequest, Request, Responder, Response};
use crate::wire::commands::{Connection, Connections, ConsumersRequest, ProducersRequest, RelayRequest};
use crate::wire::{RequestCode, ResponseCode};

impl Broker {
    pub(super) fn list_consumers(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let ConsumersRequest { group, .. } = request.frame.fields.parse()?;
        let offline =
            || Refusal::new(ResponseCode::CONSUMER_NOT_ONLINE, format_args!("no consumer of {group:?} is connected"));
        let consumers = self.members.consumers(group).ok_or_else(offline)?;
        let subscriptions = consumers.subscriptions.iter().map(|(topic, it)| (topic.clone(), it.subscription.clone()));
        let connections = Connections {
            members: self.describe(&consumers.roster),
            subscriptions: subscriptions.collect(),
            consume_type: consumers.consume_type,
            message_model: consumers.message_model,
            consume_from_where: consumers.consume_from_where,
        };
        self.answer_json(request.responder(), &connections)
    }

    pub(super) fn list_producers(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let ProducersRequest { group } = request.frame.fields.parse()?;
        let offline = || Refusal::error(format_args!("no producer of {group:?} is connected"));
        let members = self.describe(self.members.producers(group).ok_or_else(offline)?);
        self.answer_json(request.responder(), &Connections { members, ..Connections::default() })
    }

    pub(super) fn relay_status_request(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let header = request.frame.fields.parse()?;
        let consumer = self.find_consumer(&header)?;
        self.relay(request.responder(), consumer, Request::new(RequestCode::GET_CONSUMER_RUNNING_INFO, &header))
    }

    pub(super) fn relay_message(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let header = RelayRequest { broker: Some(&self.config.name), ..request.frame.fields.parse()? };
        let (to, consumer) = (request.responder(), self.find_consumer(&header)?);
        let OffsetId { log_offset, .. } = header.message_id.unwrap_or_default().parse().map_err(Refusal::error)?;
        let relayed = Request::new(RequestCode::CONSUME_MESSAGE_DIRECTLY, &header);
        self.fetch_message(request, log_offset, move |broker, record| {
            broker.relay(to, consumer, relayed.with_body(record))
        })
    }

    fn relay(&mut self, to: Responder, consumer: ConnectionId, request: Request) -> Result<(), Refusal> {
        self.ask(consumer, request, move |broker, answer| match answer {
            Ok(frame) => {
                let remark = frame.remark();
                let response = Response::new(frame.response_code(), &remark).with_fields(&frame.fields);
                broker.answer(to, response.with_body(frame.body.clone()));
            }
            Err(failure) => {
                let timed_out = failure.cause == FailureCause::TimedOut;
                let code = if timed_out { ResponseCode::CONSUME_MSG_TIMEOUT } else { ResponseCode::SYSTEM_ERROR };
                broker.refuse(to, Refusal::new(code, format_args!("asking the consumer failed: {failure}")));
            }
        })
    }

    /// The newest connection of that client.
    fn find_consumer(
        &self,
        &RelayRequest { group, client_id, .. }: &RelayRequest<'_>,
    ) -> Result<ConnectionId, Refusal> {
        let mut members = self.members.consumers(group).into_iter().flat_map(|consumers| &consumers.roster);
        let found = members.rfind(|(_, member)| member.client_id == client_id).map(|(&connection, _)| connection);
        found.ok_or_else(|| Refusal::error(format_args!("the consumer {client_id:?} of {group:?} is not connected")))
    }

    fn describe(&self, roster: &Roster) -> Vec<Connection> {
        let connections = roster.iter().map(|(&connection, member)| Connection {
            client_id: member.client_id.clone(),
            address: self.endpoint.address(connection).map_or(String::new(), ToString::to_string),
            language: member.head.language.name().unwrap_or("OTHER").into(),
            version: member.head.version,
        });
        connections.collect()
    }
}
