//! The messages that are invisible to the group because this consumer has them.
//!
//! Each has at most one request in flight. A change of the invisible time gives it a new handle, and on Apache's broker
//! one that came after the acknowledgement would bring the message back.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use bytes::Bytes;

use super::acks::{Acks, request_about};
use super::response::Handle;
use super::waits::Waits;
use crate::Instant;
use crate::consumer::context::{Context, RETRY_DELAY};
use crate::consumer::message::Source;
use crate::consumer::report::{CommitId, ConsumerError};
use crate::consumer::request::{Answer, PopCall, Purpose, TopicAtBroker, TopicId};
use crate::time::Deadlines;
use crate::wire::commands::{ChangeInvisibleTimeRequest, ChangeInvisibleTimeResponse};
use crate::wire::{RequestCode, ResponseCode};

/// Messages are known by a sequence number that is never reused.
#[derive(Debug, Default)]
pub(super) struct HeldMessages {
    by_sequence: BTreeMap<u64, Held>,
    count: u64,
    bytes: usize,
    timers: Deadlines<u64>,
    acks: Acks,
    pub(super) waits: Waits,
    /// If so, a request that fails is not repeated.
    pub(super) is_closing: bool,
    are_requests_failing: bool,
    are_messages_expiring: bool,
}

#[derive(Debug)]
pub(super) struct Held {
    pub(super) origin: Arc<Origin>,
    pub(super) handle: Handle,
    pub(super) record: Bytes,
    pub(super) state: State,
    /// When the invisible time ends at the earliest. It is counted from the sending of the request that began it.
    pub(super) expires_at: Instant,
    /// Whether a request about it is in flight, or waits for its batch.
    is_busy: bool,
    /// When a request that failed may be repeated.
    not_before: Instant,
    /// The time of its latest timer. Any other is a leftover.
    timer: Instant,
}

/// What the messages of one queue in one POP have in common.
#[derive(Debug)]
pub(super) struct Origin {
    pub(super) at: TopicAtBroker,
    pub(super) source: Arc<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It waits to be handed out.
    Ready {
        since: Instant,
    },
    /// With the application.
    Delivered {
        since: Instant,
    },
    /// It waits for the limit on retries, or to be stored as a dead letter.
    Failed,
    Acknowledged,
    /// The broker is to deliver it again after `delay`.
    GivenBack {
        delay: Duration,
        is_retry: bool,
    },
}

impl State {
    /// For a message that the application has not worked on.
    pub(super) const UNTRIED: Self = Self::GivenBack { delay: Duration::ZERO, is_retry: false };

    fn is_settled(self) -> bool {
        !matches!(self, Self::Ready { .. } | Self::Delivered { .. })
    }
}

impl Held {
    pub(super) fn new(origin: Arc<Origin>, handle: Handle, record: Bytes, state: State, expires_at: Instant) -> Self {
        Self {
            origin,
            handle,
            record,
            state,
            expires_at,
            is_busy: false,
            not_before: Instant::START,
            timer: Instant::START,
        }
    }
}

impl HeldMessages {
    pub(super) fn len(&self) -> usize {
        self.by_sequence.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, sequence: u64) -> Option<&Held> {
        self.by_sequence.get(&sequence)
    }

    pub(super) fn has_topic(&self, topic: TopicId) -> bool {
        self.by_sequence.values().any(|held| held.origin.at.topic == topic)
    }

    pub(super) fn sequences(&self, is_wanted: impl Fn(&Held) -> bool) -> Vec<u64> {
        self.by_sequence.iter().filter(|(_, held)| is_wanted(held)).map(|(&sequence, _)| sequence).collect()
    }

    /// Returns its sequence number.
    pub(super) fn insert(&mut self, now: Instant, context: &mut Context, held: Held) -> u64 {
        self.count += 1;
        self.bytes += held.record.len();
        self.by_sequence.insert(self.count, held);
        self.advance(now, context, self.count);
        self.count
    }

    /// Does nothing if the message is no longer held.
    pub(super) fn set_state(&mut self, now: Instant, context: &mut Context, sequence: u64, state: State) {
        let Some(held) = self.by_sequence.get_mut(&sequence) else { return };
        held.state = state;
        if matches!(state, State::Acknowledged | State::GivenBack { .. }) {
            self.advance(now, context, sequence);
        }
    }

    pub(super) fn commit(&mut self, id: CommitId) {
        let unconfirmed = self.sequences(|held| held.state.is_settled());
        self.waits.start_commit(id, unconfirmed.into_iter().collect());
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant, context: &mut Context) {
        while let Some(sequence) = self.timers.pop_due(now) {
            self.advance(now, context, sequence);
        }
    }

    /// Repeats at once the requests that have failed at the old master of `broker`.
    pub(super) fn handle_new_master(&mut self, now: Instant, context: &mut Context, broker: &str) {
        for sequence in self.sequences(|held| now < held.not_before && *held.origin.at.broker == *broker) {
            self.by_sequence.entry(sequence).and_modify(|held| held.not_before = now);
            self.advance(now, context, sequence);
        }
    }

    pub(super) fn handle_acks(
        &mut self,
        now: Instant,
        context: &mut Context,
        at: &TopicAtBroker,
        sequences: &[u64],
        answer: &Answer,
    ) {
        let result = answer.check(format_args!("acknowledge messages of {}", at.name));
        self.note_result(context, at, result.as_ref().err());
        self.acks.send_next(context, at);
        for &sequence in sequences {
            match &result {
                Ok(()) => self.finish(sequence),
                Err(error) => self.try_again(now, context, sequence, error),
            }
        }
    }

    /// `renewed_at` is when the request was sent, if it was to keep the message and not to give it back.
    pub(super) fn handle_change(
        &mut self,
        now: Instant,
        context: &mut Context,
        sequence: u64,
        renewed_at: Option<Instant>,
        answer: &Answer,
    ) {
        let Some(origin) = self.get(sequence).map(|held| held.origin.clone()) else { return };
        let task = format_args!("change the invisible time of a message of {}", origin.source.shown);
        let changed = answer.read(task, &[ResponseCode::NO_MESSAGE], |frame| {
            let is_changed = frame.response_code() == ResponseCode::SUCCESS;
            Ok(is_changed.then(|| frame.fields.parse::<ChangeInvisibleTimeResponse>()).transpose()?)
        });
        self.note_result(context, &origin.at, changed.as_ref().err());
        match (changed, renewed_at) {
            (Err(error), _) => self.try_again(now, context, sequence, &error),
            (Ok(_), None) => self.finish(sequence),
            (Ok(None), Some(_)) => self.expire(context, sequence),
            (Ok(Some(ChangeInvisibleTimeResponse { pop_ms, invisible_ms, revive_queue_id })), Some(renewed_at)) => {
                let Some(held) = self.by_sequence.get_mut(&sequence) else { return };
                let start_offset = held.handle.offset;
                held.handle = Handle { start_offset, pop_ms, invisible_ms, revive_queue_id, ..held.handle };
                held.expires_at = renewed_at + context.config.invisible_time;
                held.is_busy = false;
                self.advance(now, context, sequence);
            }
        }
    }

    /// Drops every message. Returns an error if one that was acknowledged will come again.
    pub(super) fn end_close(&mut self) -> Result<(), ConsumerError> {
        let unconfirmed = self.by_sequence.values().find(|held| held.state == State::Acknowledged);
        let timeout = unconfirmed.map(|held| ConsumerError::Unreachable {
            task: format!("acknowledge messages of {}", held.origin.source.shown),
            broker: held.origin.at.broker.clone(),
            reason: "no answer in time".into(),
        });
        mem::take(self).waits.close_error.or(timeout).map_or(Ok(()), Err)
    }

    /// Sends the request that a message needs now, or sets the timer for its next.
    fn advance(&mut self, now: Instant, context: &mut Context, sequence: u64) {
        let Some(held) = self.by_sequence.get_mut(&sequence).filter(|held| !held.is_busy) else { return };
        if now >= held.expires_at {
            return self.expire(context, sequence);
        }
        let invisible_time = context.config.invisible_time;
        let wait = match held.state {
            State::Acknowledged | State::GivenBack { .. } => Duration::ZERO,
            // The second half of the time is for the renewal and its repeats.
            _ => held.expires_at.duration_since(now).saturating_sub(invisible_time / 2),
        };
        let due = held.not_before.max(now + wait).min(held.expires_at);
        if now < due {
            if mem::replace(&mut held.timer, due) != due {
                self.timers.insert(due, sequence);
            }
            return;
        }
        held.is_busy = true;
        let at = &held.origin.at;
        let (time, suspend, renewed_at) = match held.state {
            State::Acknowledged => return self.acks.push(context, at, sequence, held.handle),
            State::GivenBack { delay, is_retry } => (delay, (!is_retry).then_some(true), None),
            _ => (invisible_time, None, Some(now)),
        };
        let change = ChangeInvisibleTimeRequest { invisible_ms: time.as_millis() as i64, suspend };
        let request = request_about(context, at, &held.handle, RequestCode::CHANGE_MESSAGE_INVISIBLETIME, change);
        context.send(at.master(), request, Purpose::Pop(PopCall::Change { sequence, renewed_at }));
    }

    fn note_result(&mut self, context: &mut Context, at: &TopicAtBroker, error: Option<&ConsumerError>) {
        let was_failing = mem::replace(&mut self.are_requests_failing, error.is_some());
        if let Some(error) = error {
            context.refresh_route(at.name.clone());
            context.report_failure(error.clone(), was_failing);
        }
    }

    /// Repeats a request that has failed, for as long as the invisible time lasts. A commit does not wait for that.
    fn try_again(&mut self, now: Instant, context: &mut Context, sequence: u64, error: &ConsumerError) {
        let Some(held) = self.by_sequence.get_mut(&sequence) else { return };
        if self.is_closing && matches!(held.state, State::Acknowledged | State::GivenBack { .. }) {
            return self.lose(sequence, error.clone());
        }
        held.is_busy = false;
        held.not_before = now + RETRY_DELAY;
        self.waits.end(sequence, &Err(error.clone()));
        self.advance(now, context, sequence);
    }

    /// Lets go of a message that the broker may have given to another member by now.
    fn expire(&mut self, context: &mut Context, sequence: u64) {
        let Some(held) = self.get(sequence) else { return };
        if matches!(held.state, State::Ready { .. } | State::GivenBack { .. }) {
            return self.finish(sequence);
        }
        let error = ConsumerError::InvisibleTimeOver(held.origin.source.shown.clone());
        context.report_failure(error.clone(), mem::replace(&mut self.are_messages_expiring, true));
        self.lose(sequence, error);
    }

    fn lose(&mut self, sequence: u64, error: ConsumerError) {
        if self.remove(sequence).is_some_and(|held| held.state == State::Acknowledged) {
            self.waits.close_error = Some(error.clone());
        }
        self.waits.lose(sequence, error);
    }

    fn finish(&mut self, sequence: u64) {
        if self.remove(sequence).is_some_and(|held| held.state == State::Acknowledged) {
            self.are_messages_expiring = false;
        }
        self.waits.end(sequence, &Ok(()));
    }

    fn remove(&mut self, sequence: u64) -> Option<Held> {
        let held = self.by_sequence.remove(&sequence)?;
        self.bytes -= held.record.len();
        let is_live = |due, sequence| self.by_sequence.get(&sequence).is_some_and(|held| held.timer == due);
        self.timers.prune(self.by_sequence.len(), is_live);
        Some(held)
    }
}
