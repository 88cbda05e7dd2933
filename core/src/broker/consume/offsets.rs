//! Storing and looking up how far a group has consumed a queue.

use super::Consume;
use super::checks::YOUNG_BYTES;
use crate::broker::common::{Caller, Refusal, ReplyTo};
use crate::broker::in_flight::GroupTopic;
use crate::broker::work::{Answer, Pending, Step};
use crate::storage::{Page, QueueName, Read, Request};
use crate::wire::ResponseCode;

impl Consume<'_> {
    pub(crate) fn commit(
        &mut self,
        caller: &Caller,
        group: &str,
        topic: &str,
        queue_id: u32,
        offset: u64,
    ) -> Result<(), Refusal> {
        caller.identity.check_consumer(group, [topic])?;
        self.catalog.commit(self.env.now.unix_ms, group, topic, queue_id, offset)?;
        self.forget_in_flight(group, topic, queue_id, offset);
        Ok(())
    }

    /// Forgets a queue's popped messages if a client has moved the group to another `offset`: it has gone back to pulling.
    pub(super) fn forget_in_flight(&mut self, group: &str, topic: &str, queue_id: u32, offset: u64) {
        if self.in_flight.find(group, topic, queue_id).is_some_and(|queue| queue.first() != offset) {
            self.in_flight.forget(self.env.now, GroupTopic::new(group, topic).queue(queue_id));
        }
    }

    /// Answers with the group's offset. If it has none, then with 0 for a young queue, provided that `may_assume_zero`.
    pub(crate) fn query_offset(
        &mut self,
        caller: &Caller,
        group: &str,
        queue: QueueName,
        may_assume_zero: bool,
    ) -> Result<(), Refusal> {
        caller.identity.check_consumer(group, [&*queue.topic])?;
        let to = caller.reply_to;
        let bounds = self.log.queues().bounds(&queue.topic, queue.id);
        match self.catalog.offsets.get(group, &queue.topic, queue.id) {
            Some(offset) => self.outbox.answer(to, Answer::Offset(offset)),
            None if !may_assume_zero || bounds.min > 0 => return Err(no_offset()),
            None if bounds.max == 0 => self.outbox.answer(to, Answer::Offset(0)),
            None => self.log.read_for(to.connection(), Request::Status, Pending::Operation(to, Step::LogEnd(queue)))?,
        }
        Ok(())
    }

    pub(crate) fn handle_log_end(&mut self, to: ReplyTo, queue: QueueName, log_end: u64) -> Result<(), Refusal> {
        if log_end <= YOUNG_BYTES {
            self.outbox.answer(to, Answer::Offset(0));
            return Ok(());
        }
        let first = Request::Read(Read::one(queue, 0));
        self.log.read_for(to.connection(), first, Pending::Operation(to, Step::FirstEntry { log_end }))
    }

    pub(crate) fn handle_first_entry(&mut self, to: ReplyTo, log_end: u64, page: &Page) -> Result<(), Refusal> {
        page.entries.first().filter(|first| first.log_offset + YOUNG_BYTES >= log_end).ok_or_else(no_offset)?;
        self.outbox.answer(to, Answer::Offset(0));
        Ok(())
    }
}

fn no_offset() -> Refusal {
    Refusal::new(ResponseCode::QUERY_NOT_FOUND, "the group has no offset in this queue")
}
