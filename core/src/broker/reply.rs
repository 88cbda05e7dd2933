//! Request-reply: a responder's reply is pushed to the client that waits for it.

use alloc::string::ToString;

use super::size_limits::SizeLimits;
use super::{Broker, Refusal};
use crate::message::{PropertiesBuf, Record, property};
use crate::remoting::{IncomingRequest, Request};
use crate::wire::commands::{PushReplyRequest, SendRequest};
use crate::wire::{RequestCode, ResponseCode};

impl Broker {
    pub(super) fn send_reply(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let header: SendRequest<'_> = request.frame.fields.parse()?;
        let destination = self.accept_send(&header, &request.frame.body)?;
        let record = self.record_of(request, &header, &destination);
        if header.batch == Some(true) {
            return Err(Refusal::illegal("a batch cannot hold a reply; send it alone"));
        }
        let mut properties = PropertiesBuf::from(record.properties);
        SizeLimits::of(&self.config).check(record.topic, record.body, &properties, false)?;
        if self.config.store_replies {
            // The copy is only a record of the exchange: the answer tells whether the push worked.
            self.append(Record { properties: properties.view(), ..record }, |_, _| {});
        }

        let requester = record.properties.get(property::REPLY_TO_CLIENT);
        let requester = requester.ok_or_else(|| Refusal::error("the reply has no REPLY_TO_CLIENT property"))?;
        let connection = self.members.producer_with_id(requester).ok_or_else(|| {
            Refusal::error(format_args!("the requester {requester:?} has sent this broker no heartbeat as a producer"))
        })?;
        properties.set(property::PUSH_REPLY_TIME, &self.now.unix_ms.to_string());
        let push = PushReplyRequest {
            producer_group: header.producer_group,
            topic: header.topic,
            template_topic: header.template_topic,
            template_queue_count: header.template_queue_count,
            queue_id: header.queue_id,
            sys_flag: header.sys_flag,
            born_ms: header.born_ms,
            flag: header.flag,
            properties: Some(properties.as_str()),
            // The Java client fails on a push without these two.
            reconsume_times: Some(record.reconsume_times),
            unit_mode: Some(header.unit_mode.unwrap_or(false)),
            born_host: &record.born_host.to_string(),
            store_host: &record.store_host.to_string(),
            store_ms: record.store_ms,
        };
        let push = Request::new(RequestCode::PUSH_REPLY_MESSAGE_TO_CLIENT, &push).with_body(request.frame.body.clone());

        let (to, queue_id) = (request.responder(), destination.queue_id);
        self.ask(connection, push, move |broker, answer| match answer.map(|frame| frame.response_code()) {
            Ok(ResponseCode::SUCCESS) => broker.answer_send(to, ResponseCode::SUCCESS, "0", queue_id, 0),
            Ok(code) => broker.refuse(to, Refusal::error(format_args!("the requester answered the reply with {code}"))),
            Err(failure) => broker.refuse(to, Refusal::error(format_args!("pushing the reply failed: {failure}"))),
        })
    }
}
