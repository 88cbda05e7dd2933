//! Writes an attempt's request. The header is built anew each time, and nothing is kept.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytes::Bytes;

use super::pending::{Batch, Payload, PendingSend};
use super::prepare::{Role, Single, Traits};
use super::topics::Topic;
use super::{ProducerConfig, Ticket};
use crate::Now;
use crate::message::{BatchEntry, Message, PropertiesBuf, SysFlag, TransactionState, name, property};
use crate::wire::commands::SendRequest;
use crate::wire::{RequestCode, ShortKeys, WriteFields};

/// No less than what a request adds to the properties: a client id, a correlation id and a time to live.
const REQUEST_PROPERTIES_BYTES: usize = 700;

#[derive(Debug)]
pub(super) struct Encoder {
    config: Arc<ProducerConfig>,
    pub(super) client_id: String,
    /// Sets this producer's correlation ids apart from those of an earlier one with the same client id.
    correlation_prefix: String,
    /// Kept for its memory.
    properties: PropertiesBuf,
}

impl Encoder {
    pub(super) fn new(config: Arc<ProducerConfig>, client_id: String, random: u64) -> Self {
        Self { config, client_id, correlation_prefix: format!("{random:016x}-"), properties: PropertiesBuf::default() }
    }

    /// Hands the code, fields and body of a send's current attempt to `write`.
    pub(super) fn encode<T>(
        &mut self,
        now: Now,
        send: &PendingSend,
        topic: &Topic,
        write: impl FnOnce(RequestCode, &dyn WriteFields, &Bytes) -> T,
    ) -> T {
        let batch_body;
        let (body, sys_flag, flag, is_reply) = match &send.payload {
            Payload::Single(ticket, single) => {
                self.set_single_properties(*ticket, single, send);
                let plain = (single.message.body(), SysFlag::default());
                let (body, sys_flag) = single.compressed.as_deref().map_or(plain, |(body, sys_flag)| (body, *sys_flag));
                let state = if single.role == Role::Half { TransactionState::Prepared } else { TransactionState::None };
                (body, sys_flag.with_transaction(state), single.message.flag(), single.traits.is_reply)
            }
            Payload::Batch(batch) => {
                batch_body = self.encode_batch(batch);
                (&batch_body, SysFlag::default(), 0, false)
            }
        };

        let (config, choice) = (&*self.config, &send.current().choice);
        let is_batch = matches!(send.payload, Payload::Batch(_));
        let is_retry_topic = topic.wire_name.starts_with(name::RETRY_PREFIX);
        let retry_count = |name| is_retry_topic.then(|| self.properties.view().get(name)?.parse().ok()).flatten();
        let header = SendRequest {
            producer_group: &config.group,
            topic: &topic.wire_name,
            template_topic: Some(&config.template_topic),
            template_queue_count: config.template_queue_count.into(),
            queue_id: choice.queue_id as i32,
            sys_flag,
            born_ms: now.unix_ms,
            flag,
            properties: Some(self.properties.as_str()),
            reconsume_times: retry_count(property::RECONSUME_TIMES),
            unit_mode: config.unit_mode.then_some(true),
            max_reconsume_times: retry_count(property::MAX_RECONSUME_TIMES),
            batch: is_batch.then_some(true),
            broker_name: Some(&choice.destination.broker),
        };
        match (is_batch, is_reply, config.short_header) {
            (true, ..) => write(RequestCode::SEND_BATCH_MESSAGE, &ShortKeys(header), body),
            (_, false, true) => write(RequestCode::SEND_MESSAGE_V2, &ShortKeys(header), body),
            (_, false, false) => write(RequestCode::SEND_MESSAGE, &header, body),
            (_, true, true) => write(RequestCode::SEND_REPLY_MESSAGE_V2, &ShortKeys(header), body),
            (_, true, false) => write(RequestCode::SEND_REPLY_MESSAGE, &header, body),
        }
    }

    /// The request that a reply with this correlation id answers.
    pub(super) fn request_of(&self, correlation_id: &str) -> Option<Ticket> {
        correlation_id.strip_prefix(&self.correlation_prefix)?.parse().ok().map(Ticket)
    }

    fn set_single_properties(&mut self, ticket: Ticket, single: &Single, send: &PendingSend) {
        self.set_properties(&single.message);
        match single.role {
            Role::Half => {
                self.properties.push(property::TRANSACTIONAL, "true");
                self.properties.push(property::PRODUCER_GROUP, &self.config.group);
            }
            Role::Request => {
                let time_to_live = send.retry.deadline().duration_since(send.accepted);
                self.properties.push(property::CORRELATION_ID, &format!("{}{}", self.correlation_prefix, ticket.0));
                self.properties.push(property::REPLY_TO_CLIENT, &self.client_id);
                self.properties.push(property::TTL, itoa::Buffer::new().format(time_to_live.as_millis()));
            }
            Role::Plain | Role::Trace(_) => {}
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

    /// Leaves the header's properties behind. The broker copies them into every entry, so they have no unique key.
    fn encode_batch(&mut self, batch: &Batch) -> Bytes {
        let mut body = Vec::with_capacity(batch.encoded_bytes);
        for (_, message) in &batch.entries {
            self.set_properties(message);
            // Apache 4.9.2 and older append the header's properties with no separator of their own.
            self.properties.end_with_separator();
            BatchEntry { flag: message.flag(), body: message.body(), properties: self.properties.view() }
                .encode(&mut body);
        }
        let skips_store_wait = Traits::of(&batch.entries[0].1).skips_store_wait;
        self.properties.clear();
        self.properties.push(property::WAIT, if skips_store_wait { "false" } else { "true" });
        body.into()
    }
}

/// The size of a message's properties with those that the producer adds; for a request, a little more.
pub(super) fn properties_bytes(config: &ProducerConfig, message: &Message, role: Role) -> usize {
    let pair = |name: &str, value_bytes: usize| if value_bytes == 0 { 0 } else { name.len() + value_bytes + 2 };
    let own_key_bytes = if config.client.client_ip.is_some_and(|ip| ip.is_ipv6()) { 56 } else { 32 };
    let key_bytes = message.0.unique_key.as_ref().map_or(own_key_bytes, |key| key.as_str().len());
    let for_role = match role {
        Role::Half => pair(property::TRANSACTIONAL, "true".len()) + pair(property::PRODUCER_GROUP, config.group.len()),
        Role::Request => REQUEST_PROPERTIES_BYTES,
        Role::Plain | Role::Trace(_) => 0,
    };
    let own = message.properties().as_bytes().len();
    let added =
        pair(property::UNIQUE_KEY, key_bytes) + pair(property::NAMESPACE, config.client.namespace.as_str().len());
    own + added + for_role - usize::from(own == 0)
}

/// What a message takes in the body of a batch, with the separator after its properties.
pub(super) fn entry_bytes(config: &ProducerConfig, message: &Message) -> usize {
    BatchEntry::OVERHEAD_BYTES + message.body().len() + properties_bytes(config, message, Role::Plain) + 1
}
