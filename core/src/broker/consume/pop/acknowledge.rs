//! Ending a delivery, or giving it more or less time.

use alloc::boxed::Box;
use core::time::Duration;

use super::request::check_invisible_time;
use crate::Instant;
use crate::broker::common::clock::between;
use crate::broker::common::{Caller, Refusal};
use crate::broker::consume::Consume;
use crate::broker::in_flight::{GroupQueue, GroupTopic, Message, QueueInFlight, State, Token};
use crate::broker::work::{Answer, Pending, Popped, PoppedMessage, Step};
use crate::wire::ResponseCode;

/// How long a message stays invisible if its consumer may have refused it, so that it does not hold up the others.
const COUNTED_DELAY: Duration = Duration::from_secs(1);

/// The deliveries that one POP has made from one queue, as their handles name them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deliveries<'a> {
    pub(crate) group: &'a str,
    pub(crate) topic: &'a str,
    pub(crate) queue_id: u32,
    /// `None` if the handle is not one that this broker could have given out.
    pub(crate) pop_ms: Option<i64>,
    pub(crate) is_orderly: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct InvisibleTimeChange {
    pub(crate) offset: u64,
    /// From now on.
    pub(crate) invisible_time: Duration,
    /// Whether this delivery counts towards the group's limit of retries.
    pub(crate) is_counted: bool,
}

/// What has become of the delivery that a handle names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandleState {
    Good,
    /// Its message is finished, by this handle or by a later one.
    Finished,
    /// Its message is unfinished, and this handle can no longer change that.
    Stale,
}

impl Consume<'_> {
    pub(crate) fn handle_state(
        &self,
        caller: &Caller,
        deliveries: Deliveries<'_>,
        offset: u64,
    ) -> Result<HandleState, Refusal> {
        let name = self.queue_of(caller, deliveries)?;
        let committed = self.catalog.offsets.get(deliveries.group, deliveries.topic, name.id).unwrap_or(0);
        Ok(match self.in_flight.get(&name) {
            Some(queue) if deliveries.find(queue, offset, self.env.now.monotonic).is_some() => HandleState::Good,
            Some(queue) if offset < queue.next() && queue.get(offset).is_none() => HandleState::Finished,
            None if offset < committed => HandleState::Finished,
            _ => HandleState::Stale,
        })
    }

    /// Makes the messages of a POP visible again, because they have not reached their consumer. The one at
    /// `counted_index` uses up an attempt, and comes after the others.
    pub(crate) fn undo_delivery(&mut self, of: &GroupTopic, popped: &Popped, counted_index: Option<usize>) {
        let (token, until) = (Token::of(popped.pop_ms), self.env.now.monotonic + COUNTED_DELAY);
        for (index, &PoppedMessage { queue_id, offset, .. }) in popped.messages.iter().enumerate() {
            self.in_flight.update(self.env, self.catalog, &of.queue(queue_id), |queue| {
                match queue.get(offset).filter(|it| (it.state, it.token) == (State::Delivered, token)) {
                    Some(message) if counted_index == Some(index) => queue.change(offset, Message { until, ..message }),
                    Some(message) => queue.give_back(offset, message),
                    None => {}
                }
            });
        }
    }

    /// Finishes those of the messages at `offsets` whose handles are still good, and returns how many they were.
    pub(crate) fn acknowledge(
        &mut self,
        caller: &Caller,
        deliveries: Deliveries<'_>,
        offsets: impl IntoIterator<Item = u64>,
    ) -> Result<usize, Refusal> {
        let name = self.queue_of(caller, deliveries)?;
        let now = self.env.now.monotonic;
        let count = self.in_flight.update(self.env, self.catalog, &name, |queue| {
            let mut count = 0;
            for offset in offsets {
                if deliveries.find(queue, offset, now).is_some() {
                    queue.finish(offset);
                    count += 1;
                }
            }
            count
        });
        Ok(count.unwrap_or(0))
    }

    /// Finishes one message. A handle that is no longer good is no error, as on Apache, since an ack may be repeated.
    pub(crate) fn acknowledge_one(
        &mut self,
        caller: &Caller,
        deliveries: Deliveries<'_>,
        offset: u64,
    ) -> Result<(), Refusal> {
        if self.acknowledge(caller, deliveries, [offset])? > 0 {
            return Ok(());
        }
        let bounds = self.log.queues().bounds(deliveries.topic, deliveries.queue_id);
        if !(bounds.min..=bounds.max).contains(&offset) {
            let remark = format_args!("the queue holds the offsets {} to {}, not {offset}", bounds.min, bounds.max);
            return Err(Refusal::new(ResponseCode::NO_MESSAGE, remark));
        }
        Ok(())
    }

    /// Gives a delivered message a new invisible time, and answers with the fields of its new handle.
    pub(crate) fn change_invisible_time(
        &mut self,
        caller: &Caller,
        deliveries: Deliveries<'_>,
        InvisibleTimeChange { offset, invisible_time, is_counted }: InvisibleTimeChange,
    ) -> Result<(), Refusal> {
        let name = self.queue_of(caller, deliveries)?;
        check_invisible_time(invisible_time)?;
        let (now, is_orderly) = (self.env.now, deliveries.is_orderly);
        let found = self.in_flight.get(&name).and_then(|queue| deliveries.find(queue, offset, now.monotonic));
        let (message, old_pop_ms) = found.zip(deliveries.pop_ms).ok_or_else(|| {
            let remark = "the handle is no longer good: its message was acknowledged, or its invisible time is over";
            Refusal::new(ResponseCode::NO_MESSAGE, remark)
        })?;
        // Orderly consumers keep their handle.
        let pop_ms = if is_orderly { old_pop_ms } else { message.token.next_pop_ms(now.unix_ms) };
        let answer = Answer::InvisibleTimeChanged {
            pop_ms,
            invisible_time: between(pop_ms, now.unix_ms) + invisible_time,
            is_orderly,
        };
        // A crash after an earlier answer would forget the new handle, and end the invisible time early.
        self.log.after_write(Pending::Operation(caller.reply_to, Step::Write(Box::new(answer))))?;
        let changed = Message {
            until: now.monotonic + invisible_time,
            token: Token::of(pop_ms),
            delivery_count: message.delivery_count.saturating_sub((!is_counted).into()),
            state: State::Delivered,
        };
        self.in_flight.update(self.env, self.catalog, &name, |queue| queue.change(offset, changed));
        self.in_flight.save_with_next_batch();
        Ok(())
    }

    fn queue_of(&self, caller: &Caller, deliveries: Deliveries<'_>) -> Result<GroupQueue, Refusal> {
        let Deliveries { group, topic, queue_id, .. } = deliveries;
        caller.identity.check_consumer(group, [topic])?;
        self.log.check_writable()?;
        let config = self.catalog.topics.require(topic)?;
        let name = GroupQueue { of: GroupTopic::new(group, topic), id: queue_id };
        // The topic may have been given fewer queues since the delivery.
        if !config.read_queues().contains(&queue_id) && self.in_flight.get(&name).is_none() {
            return Err(Refusal::illegal(Refusal::no_such_queue(topic, queue_id.into(), config.read_count).remark()));
        }
        Ok(name)
    }
}

impl Deliveries<'_> {
    /// The message at `offset`, if its handle is good. That ends with the invisible time, or for an orderly consumer when
    /// the message is delivered again.
    fn find(self, queue: &QueueInFlight, offset: u64, now: Instant) -> Option<Message> {
        let message = queue.get(offset).filter(|message| Some(message.token) == self.pop_ms.map(Token::of))?;
        let is_good = match message.state {
            State::Delivered => message.until > now || self.is_orderly,
            State::Visible => self.is_orderly,
            State::Claimed | State::Dead => false,
        };
        is_good.then_some(message)
    }
}
