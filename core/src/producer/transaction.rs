//! Transactions: the decision on a half message, and the broker's check-backs.

use alloc::string::{String, ToString};
use alloc::sync::Arc;

use super::error::Cause;
use super::{Event, Packed, Producer, Receipt, SendStatus, Ticket, Token};
use crate::Now;
use crate::message::{Message, PropertiesBuf, Record, TransactionState, property};
use crate::remoting::{CloseCause, Failure, FailureCause, IncomingRequest, Request};
use crate::send::QueueChoice;
use crate::wire::RequestCode;
use crate::wire::commands::{CheckTransactionRequest, EndTransactionRequest};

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

impl Producer {
    /// Tells the broker how a transaction ended. It does not answer, so [`Event::TransactionEnded`] only says whether
    /// the decision was written. This still works while the producer drains.
    pub fn end_transaction(&mut self, now: Now, transaction: &HalfMessage, decision: Decision) -> Ticket {
        let ticket = self.ticket();
        if self.is_stopped() {
            let result = Err(Failure { cause: FailureCause::Closed(CloseCause::Local), sent: false });
            self.events.push_back(Event::TransactionEnded { ticket, result });
        } else {
            self.send_decision(now, transaction, decision, Some(ticket));
            self.advance(now);
        }
        ticket
    }

    /// The transaction of a stored half message. One that a crash could still lose is rolled back instead.
    pub(super) fn open_transaction(
        &mut self,
        now: Now,
        message: &Message,
        receipt: &Receipt,
        choice: &QueueChoice,
    ) -> Result<HalfMessage, Cause> {
        let transaction = HalfMessage {
            topic: receipt.queue().topic.clone(),
            id: receipt.unique_key().to_string(),
            properties: message.0.properties.clone(),
            address: choice.destination.master.clone(),
            from_check: false,
            broker: Some(choice.destination.broker.clone()),
            queue_offset: receipt.queue_offset(),
            log_offset: receipt.offset_id().ok_or(Cause::NoOffsetId)?.log_offset,
        };
        if receipt.status() == SendStatus::Ok {
            return Ok(transaction);
        }
        if !self.is_stopped() {
            self.send_decision(now, &transaction, Decision::Rollback, None);
        }
        Err(Cause::RolledBack(receipt.status()))
    }

    /// A check-back is oneway, so one that cannot be read, or is for another group, gets no answer.
    pub(super) fn handle_check_back(&mut self, request: &IncomingRequest) -> Option<()> {
        let frame = &request.frame;
        let header: CheckTransactionRequest<'_> = frame.fields.parse().ok()?;
        let (record, _) = Record::parse_unchecked(&frame.body).ok()?;
        record.properties.get(property::PRODUCER_GROUP).filter(|&group| group == self.config.group)?;
        let topic = self.config.client.namespace.strip_from(record.topic);
        let transaction = HalfMessage {
            topic: (*topic).into(),
            id: record.properties.get(property::UNIQUE_KEY).or(header.unique_key).or(header.offset_id)?.into(),
            properties: record.properties.into(),
            address: self.client.endpoint.address(request.connection)?.clone(),
            from_check: true,
            broker: header.broker_name.map(Arc::from),
            queue_offset: header.queue_offset,
            log_offset: header.log_offset,
        };
        let body = frame.body.slice_ref(record.body);
        let message = Packed::new(&topic, body, record.flag, record.properties, record.sys_flag);
        self.events.push_back(Event::CheckBack { transaction, message });
        Some(())
    }

    pub(super) fn handle_decision_end(&mut self, ticket: Option<Ticket>, result: Result<(), Failure>) {
        self.decisions_in_flight -= 1;
        self.events.extend(ticket.map(|ticket| Event::TransactionEnded { ticket, result }));
    }

    fn send_decision(&mut self, now: Now, transaction: &HalfMessage, decision: Decision, ticket: Option<Ticket>) {
        let topic = self.config.client.namespace.add_to(&transaction.topic);
        let header = EndTransactionRequest {
            producer_group: &self.config.group,
            queue_offset: transaction.queue_offset,
            log_offset: transaction.log_offset,
            decision: match decision {
                Decision::Commit => TransactionState::Commit,
                Decision::Rollback => TransactionState::Rollback,
                Decision::Unknown => TransactionState::None,
            },
            from_check: Some(transaction.from_check),
            unique_key: Some(&transaction.id),
            transaction_id: Some(&transaction.id),
            broker_name: transaction.broker.as_deref(),
            topic: Some(&topic),
        };
        let request = Request::new(RequestCode::END_TRANSACTION, &header).oneway();
        let (connection, _) = self.register(now, &transaction.address);
        self.decisions_in_flight += 1;
        self.call(connection, request, now.monotonic + self.config.client.request_timeout, Token::Decision(ticket));
        self.trace_decision(now, transaction, decision);
    }
}
