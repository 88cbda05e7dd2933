//! Receiving messages, and what a consumer does with them afterwards.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use core::time::Duration;

use super::{Progress, Serve, Stepped};
use crate::ConnectionId;
use crate::broker::call::error::{CallError, CallErrorKind};
use crate::broker::call::ids::Handle;
use crate::broker::call::leases::RENEWED_TIME;
use crate::broker::call::open::Stage;
use crate::broker::call::reply::{Received, Reply};
use crate::broker::call::request::{Filter, Invisibility, MessageKind};
use crate::broker::common::clock::millis;
use crate::broker::common::{Caller, Refusal};
use crate::broker::consume::{HandleState, InvisibleTimeChange, MAX_POP_COUNT, PopQuery, PopTarget};
use crate::broker::in_flight::GroupTopic;
use crate::broker::produce::FailedMessage;
use crate::broker::work::Popped;
use crate::message::name::RETRY_PREFIX;
use crate::wire::ResponseCode;
use crate::wire::commands::PopHandle;

/// Which messages a call asks for, and for how long.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) filter: &'a Filter,
    pub(super) max_count: u32,
    pub(super) invisibility: Invisibility,
    pub(super) wait: Duration,
    pub(super) attempt_id: Option<&'a str>,
}

/// Receiving.
impl Serve<'_> {
    pub(super) fn receive(
        &mut self,
        caller: &Caller,
        client_id: &str,
        group: &str,
        topic: &str,
        wanted: Wanted<'_>,
    ) -> Stepped {
        let (session, invisible_time) = match wanted.invisibility {
            Invisibility::For(time) => (None, time),
            Invisibility::Renewed => {
                (Some(self.calls.sessions.touch(&self.parts.env, caller.connection(), client_id)?), RENEWED_TIME)
            }
        };
        let is_orderly = self.parts.catalog.groups.get(group).is_some_and(|group| group.is_orderly);
        if !is_orderly && self.only_kind(topic) == Some(MessageKind::Fifo) {
            self.parts.env.events.fifo_read_out_of_order(self.parts.env.now.monotonic, group, topic);
        }
        let (expression_type, expression) = wanted.filter.parts();
        let mut query = PopQuery {
            target: PopTarget { group, topic, queue_id: None, is_orderly, wait: wanted.wait },
            max_count: wanted.max_count.min(MAX_POP_COUNT),
            invisible_time,
            starts_at_end: true,
            expression_type,
            expression,
            attempt_id: wanted.attempt_id,
        };
        // Dead letters are redriven through the group's retry topic, which these consumers do not know of.
        let retry_topic = format!("{RETRY_PREFIX}{group}");
        let is_retry = self.parts.consume().has_messages_to_pop(group, &retry_topic, is_orderly);
        if is_retry {
            let target = PopTarget { topic: &retry_topic, wait: Duration::ZERO, ..query.target };
            query = PopQuery { target, starts_at_end: false, expression_type: "", expression: "", ..query };
        }
        self.parts.consume().pop(caller, &query)?;
        Ok(Progress::Waits(Stage::Pop { of: GroupTopic::new(group, query.target.topic), is_retry, session }))
    }

    pub(super) fn handle_popped(
        &mut self,
        of: GroupTopic,
        is_retry: bool,
        session: Option<ConnectionId>,
        mut popped: Box<Popped>,
    ) -> Result<Reply, CallError> {
        if let Some(limit) = popped.limit.take() {
            return Err(limit.into());
        }
        let broker = self.parts.env.config.name.clone();
        let received = Received { of, is_retry, broker, popped, counted_index: None };
        match session.filter(|_| !received.is_empty()).map(|id| self.calls.sessions.get_mut(id)) {
            Some(Some(session)) => session.leases.insert(&self.parts.consume(), &received),
            Some(None) => {
                self.give_back(&received);
                return Err(Refusal::error("the client has left its group").into());
            }
            None => {}
        }
        Ok(Reply::Received(received))
    }

    /// Makes messages visible again that have not reached their consumer.
    pub(crate) fn give_back(&mut self, received: &Received) {
        self.parts.consume().undo_delivery(&received.of, &received.popped, received.counted_index);
    }
}

/// Ending a delivery.
impl Serve<'_> {
    pub(super) fn acknowledge(
        &mut self,
        caller: &Caller,
        group: &str,
        topic: &str,
        handle: &str,
    ) -> Result<(), CallError> {
        let handle = self.read_handle(handle)?;
        let topic = handle.stored_topic(group, topic);
        let (deliveries, offset) = (handle.deliveries(group, &topic), handle.pop.offset);
        let mut consume = self.parts.consume();
        if consume.acknowledge(caller, deliveries, [offset])? == 0 {
            is_unfinished(consume.handle_state(caller, deliveries, offset)?)?;
        }
        Ok(())
    }

    pub(super) fn change_invisible_time(
        &mut self,
        caller: &Caller,
        group: &str,
        topic: &str,
        text: String,
        invisible_time: Duration,
        is_counted: bool,
    ) -> Stepped {
        let handle = self.read_handle(&text)?;
        let topic = handle.stored_topic(group, topic);
        let change = InvisibleTimeChange { offset: handle.pop.offset, invisible_time, is_counted };
        self.parts
            .consume()
            .change_invisible_time(caller, handle.deliveries(group, &topic), change)
            .map_err(handle_error)?;
        Ok(Progress::Waits(Stage::Change { handle: text }))
    }

    pub(super) fn changed_handle(&self, old: &str, pop_ms: i64, invisible_time: Duration) -> Result<Reply, CallError> {
        let old = self.read_handle(old)?;
        let pop = PopHandle { pop_ms, invisible_ms: millis(invisible_time), ..old.pop };
        Ok(Reply::Handle(Handle { pop, ..old }.to_string()))
    }

    pub(super) fn dead_letter(&mut self, caller: &Caller, group: &str, topic: &str, text: String) -> Stepped {
        let handle = self.read_handle(&text)?;
        let stored_topic = handle.stored_topic(group, topic);
        let deliveries = handle.deliveries(group, &stored_topic);
        if !is_unfinished(self.parts.consume().handle_state(caller, deliveries, handle.pop.offset)?)? {
            return Ok(Progress::Ended(Reply::Done));
        }
        let log_offset = handle.log_offset;
        let failed = FailedMessage { group, log_offset, message_id: None, delay_level: -1, max_retries: None };
        self.parts.produce().send_back(caller, &failed)?;
        Ok(Progress::Waits(Stage::DeadLetter { of: GroupTopic::new(group, topic), handle: text }))
    }

    pub(super) fn finish_dead_letter(
        &mut self,
        caller: &Caller,
        of: &GroupTopic,
        handle: &str,
    ) -> Result<Reply, CallError> {
        self.acknowledge(caller, &of.group, &of.topic, handle).map(|()| Reply::Done)
    }

    fn read_handle<'h>(&self, text: &'h str) -> Result<Handle<'h>, CallError> {
        Handle::parse(text, &self.parts.env.config.name)
    }
}

/// The error for an operation on a handle, which refuses a stale one with code 208.
fn handle_error(refusal: Refusal) -> CallError {
    match refusal.code() {
        ResponseCode::NO_MESSAGE => CallError::new(CallErrorKind::BadHandle, refusal.remark()),
        _ => refusal.into(),
    }
}

/// Whether the handle's message is still to be finished. It is an error if that is no longer up to this handle.
fn is_unfinished(state: HandleState) -> Result<bool, CallError> {
    match state {
        HandleState::Good => Ok(true),
        HandleState::Finished => Ok(false),
        HandleState::Stale => {
            let remark = "the handle is no longer good: its invisible time is over, or the message has a newer one";
            Err(CallError::new(CallErrorKind::BadHandle, remark))
        }
    }
}
