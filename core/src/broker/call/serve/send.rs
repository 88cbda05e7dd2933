//! Storing messages, and ending their transactions.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::{Progress, Serve, Stepped};
use crate::broker::call::as_request;
use crate::broker::call::error::{CallError, CallErrorKind};
use crate::broker::call::ids::TransactionId;
use crate::broker::call::open::Stage;
use crate::broker::call::reply::{Receipt, Reply};
use crate::broker::call::request::{MessageKind, NewRecord};
use crate::broker::call::turns::queue_of_group;
use crate::broker::common::clock::millis;
use crate::broker::common::{Caller, Refusal};
use crate::broker::produce::{EndTransaction, NewMessage};
use crate::broker::work::Stored;
use crate::message::name::{HALF_TOPIC, TEMPLATE_TOPIC, TIMER_TOPIC};
use crate::message::{Record, property};
use crate::wire::ResponseCode;
use crate::wire::commands::TopicType;

impl Serve<'_> {
    pub(super) fn send(
        &mut self,
        caller: &Caller,
        client_id: &str,
        topic: &str,
        mut messages: Vec<NewRecord>,
    ) -> Stepped {
        if self.parts.catalog.topics.get(topic).is_none() {
            self.create_topic(topic)?;
        }
        let only_kind = self.only_kind(topic);
        for message in &mut messages {
            self.check_message(topic, message, only_kind)?;
            if message.kind() == MessageKind::Transaction {
                message.properties.set(property::PRODUCER_GROUP, topic);
                self.join_if_listening(caller, client_id, topic)?;
            }
        }

        let first = messages.first().ok_or_else(|| Refusal::illegal("the batch is empty"))?;
        let batch = (messages.len() > 1).then(|| as_request::batch(&messages));
        let message = match &batch {
            None => NewMessage::new(topic, &first.body).properties(first.properties.view()),
            Some(batch) => {
                self.check_size("batch", batch.len())?;
                NewMessage { is_batch: true, ..NewMessage::new(topic, batch) }
            }
        };
        let message = message.producer_group(topic).queue_id(self.choose_queue(topic, first)?);
        self.parts.produce().send(caller, &NewMessage { born_ms: first.born_ms, ..message })?;
        Ok(Progress::Waits(Stage::Result))
    }

    pub(super) fn receipts(&self, stored: &Stored) -> Result<Reply, CallError> {
        check_stored(stored.code())?;
        let receipt = |record: Record<'_>| Receipt {
            queue_offset: record.queue_offset,
            transaction_id: (record.topic == HALF_TOPIC).then(|| TransactionId::of(&record).to_string()),
            recall_handle: (record.topic == TIMER_TOPIC)
                .then(|| Some(stored.recall_handle(&self.parts.env.config.name)?.to_string()))
                .flatten(),
        };
        Ok(Reply::Stored(stored.records().map(receipt).collect()))
    }

    pub(super) fn end_transaction(
        &mut self,
        caller: &Caller,
        topic: &str,
        message_id: &str,
        transaction_id: &str,
        commits: bool,
    ) -> Stepped {
        let TransactionId { queue_offset, log_offset } = TransactionId::parse(transaction_id)?;
        self.parts.log.check_writable()?;
        let end = EndTransaction {
            producer_group: topic,
            message_id: message_id.parse().ok(),
            queue_offset,
            log_offset,
            state: as_request::decision(commits),
            may_repeat: true,
        };
        self.parts.produce().end_transaction(caller, &end)?;
        Ok(Progress::Waits(Stage::Result))
    }

    /// Creates a topic on its first use, if the settings allow that.
    pub(super) fn create_topic(&mut self, topic: &str) -> Result<(), Refusal> {
        self.parts.log.check_writable()?;
        let (now_ms, count) = (self.parts.env.now.unix_ms, self.parts.env.config.default_queue_count.cast_signed());
        self.parts.catalog.topics.create_for_send(now_ms, topic, Some(TEMPLATE_TOPIC), count).map(drop)
    }

    /// The one kind of message that `topic` takes, if its type says so.
    pub(super) fn only_kind(&self, topic: &str) -> Option<MessageKind> {
        match self.parts.catalog.topics.get(topic)?.topic_type() {
            TopicType::Normal => Some(MessageKind::Normal),
            TopicType::Fifo => Some(MessageKind::Fifo),
            TopicType::Delay => Some(MessageKind::Delay),
            TopicType::Transaction => Some(MessageKind::Transaction),
            TopicType::Unspecified | TopicType::Mixed => None,
        }
    }

    /// The operation checks the size and the timer too, but with an error that does not tell the two apart.
    fn check_message(&self, topic: &str, message: &NewRecord, only_kind: Option<MessageKind>) -> Result<(), CallError> {
        self.check_size("body", message.body.len())?;
        let kind = message.kind();
        let (now_ms, limit) = (self.parts.env.now.unix_ms, self.parts.env.config.max_timer_delay);
        let due_ms = || message.properties.view().get(property::TIMER_DELIVER_MS)?.parse::<i64>().ok();
        if kind == MessageKind::Delay && due_ms().is_some_and(|due_ms| due_ms.saturating_sub(now_ms) > millis(limit)) {
            let seconds = limit.as_secs();
            let remark = format_args!("a timer runs for at most {seconds} seconds (timerMaxDelaySec)");
            return Err(CallError::new(CallErrorKind::TimerTooLong, remark));
        }
        if let Some(only_kind) = only_kind.filter(|&only_kind| only_kind != kind) {
            let remark =
                format_args!("the topic {topic:?} takes only messages of the type {only_kind:?}, not {kind:?}");
            return Err(CallError::new(CallErrorKind::WrongMessageKind, remark));
        }
        Ok(())
    }

    fn check_size(&self, what: &str, size: usize) -> Result<(), CallError> {
        let limit = self.parts.env.config.max_message_size;
        if size > limit as usize {
            let remark = format_args!("the {what} has {size} bytes; maxMessageSize is {limit}");
            return Err(CallError::new(CallErrorKind::BodyTooLarge, remark));
        }
        Ok(())
    }

    fn choose_queue(&mut self, topic: &str, message: &NewRecord) -> Result<u32, Refusal> {
        let queue_count = self.parts.catalog.topics.require(topic)?.write_queues().end;
        let may_have_group = message.kind() != MessageKind::Normal;
        match may_have_group.then(|| message.properties.view().get(property::SHARDING_KEY)).flatten() {
            _ if queue_count == 0 => Err(Refusal::forbidden(format_args!("the topic {topic:?} has no queue to write"))),
            Some(group) => Ok(queue_of_group(group, queue_count)),
            None => Ok(self.calls.turns.next(topic, queue_count)),
        }
    }
}

/// Fails if what was written is not as safe as the settings promise. `code` is that of [`Stored::code`].
pub(super) fn check_stored(code: ResponseCode) -> Result<(), CallError> {
    if code == ResponseCode::SUCCESS {
        return Ok(());
    }
    Err(Refusal::new(code, format_args!("it is written, but the wait for the disk or a slave has ended with {code}"))
        .into())
}
