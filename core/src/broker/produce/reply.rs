//! Request-reply: a responder's reply is pushed to the client that waits for it.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::Produce;
use super::message::NewMessage;
use super::size_limits::SizeLimits;
use crate::broker::common::{Caller, Refusal};
use crate::broker::work::{ClientRequest, PushedReply};
use crate::message::{DeliveryOptions, PropertiesBuf, Record, property};

impl Produce<'_> {
    /// Passes a reply on to its requester. It has the checks and hooks of any message, also if it is not stored.
    pub(crate) fn reply(&mut self, caller: &Caller, message: &NewMessage<'_>) -> Result<(), Refusal> {
        let accepted = self.accept(caller, message)?;
        if message.is_batch {
            return Err(Refusal::illegal("a batch cannot hold a reply; send it alone"));
        }
        let mut properties = PropertiesBuf::from(message.properties);
        self.run_hooks(message, message.body, &mut properties)?;
        SizeLimits::of(&self.env.config).check(message.topic, message.body, &properties, false)?;
        if self.env.config.store_replies {
            // The copy is only a record of the exchange, so nobody waits for it.
            self.store(None, &accepted, &DeliveryOptions::of(message.properties), &mut properties.clone())?;
        }

        let client_id = properties.view().get(property::REPLY_TO_CLIENT);
        let client_id = client_id.ok_or_else(|| Refusal::error("the reply has no REPLY_TO_CLIENT property"))?;
        let requester = self.members.producer_with_id(client_id).ok_or_else(|| {
            Refusal::error(format_args!("the requester {client_id:?} has sent this broker no heartbeat as a producer"))
        })?;
        properties.set(property::PUSH_REPLY_TIME, &self.env.now.unix_ms.to_string());
        let record = Record { properties: properties.view(), sys_flag: message.sys_flag, ..accepted.record };
        let mut encoded = Vec::with_capacity(record.encoded_len());
        record.encode(&mut encoded);
        let reply = PushedReply {
            to: caller.reply_to,
            requester,
            record: encoded.into(),
            producer_group: message.producer_group.into(),
            template_topic: message.template_topic.map(Into::into),
            template_queue_count: message.template_queue_count,
        };
        self.outbox.request(ClientRequest::PushReply(reply.into()));
        Ok(())
    }
}
