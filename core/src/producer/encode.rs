//! Writes an attempt's request. Nothing of it is kept for a retry.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytes::Bytes;

use super::config::ProducerConfig;
use super::headers::{AttemptFields, TopicFields};
use super::payload::{Batch, Kind, Payload, PropertyFlags, Single};
use super::pending::PendingSend;
use super::ticket::Ticket;
use super::topics::Topic;
use crate::Now;
use crate::message::{BatchEntry, Message, PropertiesBuf, SysFlag, TransactionState, name, property};
use crate::wire::{EncodedFields, RequestCode, ShortKeys, WriteFields};

#[derive(Debug)]
pub(super) struct Encoder {
    config: Arc<ProducerConfig>,
    client_id: String,
    /// Sets this producer's correlation ids apart from those of an earlier one with the same client id.
    correlation_prefix: String,
    /// Reused for each request, so that encoding allocates nothing.
    properties: PropertiesBuf,
}

impl Encoder {
    pub(super) fn new(config: Arc<ProducerConfig>, client_id: String, random: u64) -> Self {
        Self { config, client_id, correlation_prefix: format!("{random:016x}-"), properties: PropertiesBuf::default() }
    }

    pub(super) fn set_client_id(&mut self, client_id: &str) {
        self.client_id = client_id.into();
    }

    /// Hands the code, fields and body of a send's current attempt to `write`.
    pub(super) fn encode<T>(
        &mut self,
        now: Now,
        send: &PendingSend,
        topic: &mut Topic,
        write: impl FnOnce(RequestCode, &dyn WriteFields, &Bytes) -> T,
    ) -> T {
        let batch_body;
        let (body, sys_flag, flag, is_reply) = match send.payload() {
            Payload::Single(ticket, single) => {
                self.set_single_properties(*ticket, single, send);
                let (body, sys_flag) = single.body();
                let state = if single.kind == Kind::Half { TransactionState::Prepared } else { TransactionState::None };
                (body, sys_flag.with_transaction(state), single.message.flag(), single.flags.is_reply)
            }
            Payload::Batch(batch) => {
                batch_body = self.encode_batch(batch);
                (&batch_body, SysFlag::default(), 0, false)
            }
        };

        let config = &*self.config;
        let choice = &send.attempt().choice;
        let is_batch = matches!(send.payload(), Payload::Batch(_));
        let is_retry_topic = topic.wire_name.starts_with(name::RETRY_PREFIX);
        let retry_count = |name| is_retry_topic.then(|| self.properties.view().get(name)?.parse().ok()).flatten();
        let of_attempt = AttemptFields {
            queue_id: choice.queue_id as i32,
            sys_flag,
            born_ms: now.unix_ms,
            flag,
            properties: self.properties.as_str(),
            reconsume_times: retry_count(property::RECONSUME_TIMES),
            unit_mode: config.unit_mode.then_some(true),
            max_reconsume_times: retry_count(property::MAX_RECONSUME_TIMES),
            batch: is_batch.then_some(true),
            broker_name: &choice.destination.broker,
        };
        let of_topic = TopicFields {
            producer_group: &config.group,
            topic: &topic.wire_name,
            template_topic: &config.template_topic,
            template_queue_count: config.template_queue_count.into(),
        };
        if !is_batch && !config.short_header {
            let code = if is_reply { RequestCode::SEND_REPLY_MESSAGE } else { RequestCode::SEND_MESSAGE };
            return write(code, &(of_topic, of_attempt), body);
        }
        let code = match (is_batch, is_reply) {
            (true, _) => RequestCode::SEND_BATCH_MESSAGE,
            (false, true) => RequestCode::SEND_REPLY_MESSAGE_V2,
            (false, false) => RequestCode::SEND_MESSAGE_V2,
        };
        let of_topic = topic.short_fields.get_or_insert_with(|| EncodedFields::new(&ShortKeys(of_topic)));
        write(code, &(&*of_topic, ShortKeys(of_attempt)), body)
    }

    /// The request that a reply with this correlation id answers.
    pub(super) fn request_of(&self, correlation_id: &str) -> Option<Ticket> {
        correlation_id.strip_prefix(&self.correlation_prefix)?.parse().ok().map(Ticket)
    }

    fn set_single_properties(&mut self, ticket: Ticket, single: &Single, send: &PendingSend) {
        self.set_properties(&single.message);
        match single.kind {
            Kind::Half => {
                self.properties.push(property::TRANSACTIONAL, "true");
                self.properties.push(property::PRODUCER_GROUP, &self.config.group);
            }
            Kind::Request => {
                let time_to_live = send.timeout();
                self.properties.push(property::CORRELATION_ID, &format!("{}{}", self.correlation_prefix, ticket.0));
                self.properties.push(property::REPLY_TO_CLIENT, &self.client_id);
                self.properties.push(property::TTL, itoa::Buffer::new().format(time_to_live.as_millis()));
            }
            Kind::Plain | Kind::Trace(_) => {}
        }
    }

    fn set_properties(&mut self, message: &Message) {
        self.properties.copy_from(&message.0.properties);
        if let Some(key) = &message.0.unique_key {
            self.properties.push(property::UNIQUE_KEY, key.as_str());
        }
        if !self.config.client.namespace.as_str().is_empty() {
            self.properties.push(property::NAMESPACE, self.config.client.namespace.as_str());
        }
    }

    /// Returns the body, and puts the header's properties in `self.properties`. The broker copies those into every
    /// entry, so they have no unique key.
    fn encode_batch(&mut self, batch: &Batch) -> Bytes {
        let mut body = Vec::with_capacity(batch.encoded_bytes());
        for message in batch.messages() {
            self.set_properties(message);
            // Apache 4.9.2 and older append the header's properties with no separator of their own.
            self.properties.end_with_separator();
            BatchEntry { flag: message.flag(), body: message.body(), properties: self.properties.view() }
                .encode(&mut body);
        }
        let skips_store_wait = batch.messages().next().is_some_and(|first| PropertyFlags::of(first).skips_store_wait);
        self.properties.clear();
        self.properties.push(property::WAIT, if skips_store_wait { "false" } else { "true" });
        body.into()
    }
}
