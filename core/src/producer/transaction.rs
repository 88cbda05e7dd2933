//! Transactions: a half message, and the request that decides it.

use alloc::string::{String, ToString};
use alloc::sync::Arc;

use super::config::ProducerConfig;
use super::packed::Packed;
use super::receipt::Receipt;
use crate::message::{Message, PropertiesBuf, Record, TransactionState, property};
use crate::remoting::Request;
use crate::wire::commands::{CheckTransactionRequest, EndTransactionRequest};
use crate::wire::{Frame, RequestCode};

/// A half message on a broker, which waits for a [`Decision`].
#[derive(Clone, Debug)]
pub struct HalfMessage {
    pub(super) topic: Arc<str>,
    pub(super) id: String,
    pub(super) properties: PropertiesBuf,
    pub(super) address: Arc<str>,
    pub(super) from_check: bool,
    broker: Option<Arc<str>>,
    queue_offset: u64,
    log_offset: u64,
}

/// How a local transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    /// Deliver the message.
    Commit,
    /// Discard the message.
    Rollback,
    /// It is not known yet. The broker asks again later.
    Unknown,
}

impl HalfMessage {
    /// The half message's unique key.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The half message's topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Whether the broker asked about it, as opposed to this producer having just sent it.
    pub fn is_check_back(&self) -> bool {
        self.from_check
    }

    /// The half message that the master at `address` has just stored. `None` if the receipt has no offset id.
    pub(super) fn from_receipt(message: &Message, receipt: &Receipt, address: Arc<str>) -> Option<Self> {
        Some(Self {
            topic: receipt.queue().topic.clone(),
            id: receipt.unique_key().to_string(),
            properties: message.0.properties.clone(),
            address,
            from_check: false,
            broker: Some(receipt.queue().broker.clone()),
            queue_offset: receipt.queue_offset(),
            log_offset: receipt.offset_id()?.log_offset,
        })
    }

    /// The half message that the broker at `address` asks about. `None` if the check-back cannot be read, or is for
    /// another group.
    pub(super) fn from_check_back(config: &ProducerConfig, frame: &Frame, address: Arc<str>) -> Option<(Self, Packed)> {
        let header: CheckTransactionRequest<'_> = frame.fields.parse().ok()?;
        let (record, _) = Record::parse_unchecked(&frame.body).ok()?;
        record.properties.get(property::PRODUCER_GROUP).filter(|&group| group == config.group)?;
        let topic = config.client.namespace.strip_from(record.topic);
        let transaction = Self {
            topic: (*topic).into(),
            id: record.properties.get(property::UNIQUE_KEY).or(header.unique_key).or(header.offset_id)?.into(),
            properties: record.properties.into(),
            address,
            from_check: true,
            broker: header.broker_name.map(Arc::from),
            queue_offset: header.queue_offset,
            log_offset: header.log_offset,
        };
        let body = frame.body.slice_ref(record.body);
        let message = Packed::new(&topic, body, record.flag, record.properties, record.sys_flag);
        Some((transaction, message))
    }

    /// The request that tells the broker of `decision`.
    pub(super) fn end_request(&self, config: &ProducerConfig, decision: Decision) -> Request {
        let topic = config.client.namespace.add_to(&self.topic);
        let header = EndTransactionRequest {
            producer_group: &config.group,
            queue_offset: self.queue_offset,
            log_offset: self.log_offset,
            decision: match decision {
                Decision::Commit => TransactionState::Commit,
                Decision::Rollback => TransactionState::Rollback,
                Decision::Unknown => TransactionState::None,
            },
            from_check: Some(self.from_check),
            unique_key: Some(&self.id),
            transaction_id: Some(&self.id),
            broker_name: self.broker.as_deref(),
            topic: Some(&topic),
        };
        Request::new(RequestCode::END_TRANSACTION, &header).oneway()
    }
}
