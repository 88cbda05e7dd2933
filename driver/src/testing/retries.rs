//! Makes a jump of a test broker's clock count for the retries that were on their way to it.
//!
//! `PendingMessage::retry` returns before the broker has the request, and `TestCluster::advance_clock` cannot wait for
//! it. If the broker took the request after the jump, the retry's delay would only begin then. So `retry` notes how far
//! the broker's clock had been moved, and the broker takes the request at that time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use async_channel::Sender;
use ogive_core::Now;
use ogive_core::broker::{Broker, Hook, Verdict};
use ogive_core::consumer::{DeliveryId, Outcome, ReceivedMessage};
use ogive_core::message::Properties;
use ogive_core::remoting::IncomingRequest;
use ogive_core::wire::commands::SendRequest;

use super::invisible::{self, Change, GivenBack, Popped};

/// The test brokers in this process, with their ports. A consumer knows a broker by nothing but its address, so this
/// is global. It is empty outside tests.
static TEST_BROKERS: Mutex<Vec<(u16, Weak<Mutex<State>>)>> = Mutex::new(Vec::new());

/// Tells the test broker that stores this message, if one does, that a consumer is asking to retry it.
pub(crate) fn note_retry(group: &str, delivery: DeliveryId, message: &ReceivedMessage, outcome: Outcome) {
    let stored = message.offset_id();
    let brokers = lock(&TEST_BROKERS);
    let on_port = brokers.iter().filter(|(port, _)| *port == stored.host.port());
    for state in on_port.filter_map(|(_, state)| state.upgrade()) {
        let retry = match (outcome, message.unique_key()) {
            _ if delivery.is_popped() => {
                Retry::Change(Popped::new(group, message.topic(), message.queue().id, message.queue_offset()))
            }
            (Outcome::RetryAfter(_), Some(unique_key)) => Retry::Copy { unique_key: unique_key.into() },
            _ => Retry::SendBack { log_offset: stored.log_offset },
        };
        let State { clock_offset, on_their_way, .. } = &mut *lock(&state);
        on_their_way.entry(retry).or_default().push_back(*clock_offset);
    }
}

/// How a retry is known when it reaches the broker.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Retry {
    SendBack {
        log_offset: u64,
    },
    /// A retry with a chosen delay is a copy that the consumer sends.
    Copy {
        unique_key: String,
    },
    /// A popped message is retried by a change of its invisible time.
    Change(Popped),
}

impl Retry {
    fn of(request: &IncomingRequest) -> Option<Self> {
        if !request.frame.request_code().is_send() {
            return request.sent_back_log_offset().map(|log_offset| Self::SendBack { log_offset });
        }
        let header: SendRequest<'_> = request.frame.fields.parse().ok()?;
        let properties = header.properties.filter(|_| header.reconsume_times > Some(0))?;
        Some(Self::Copy { unique_key: Properties::new(properties).get("UNIQ_KEY")?.into() })
    }
}

/// The retries that are on their way to one test broker.
#[derive(Clone, Default)]
pub(super) struct Retries(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// How far the broker's clock has been moved.
    clock_offset: Duration,
    /// The `clock_offset` at each call of `retry`. Several groups may retry one message.
    on_their_way: BTreeMap<Retry, VecDeque<Duration>>,
    given_back: GivenBack,
}

impl Retries {
    /// Notes the retries of messages from the broker on `port`, until every clone of this is dropped.
    pub(super) fn watch(&self, port: u16) {
        let mut brokers = lock(&TEST_BROKERS);
        brokers.retain(|(_, state)| state.strong_count() > 0);
        brokers.push((port, Arc::downgrade(&self.0)));
    }

    /// Notes a jump of the clock, and ends invisible times sooner by it.
    pub(super) fn advance_clock(&self, broker: &mut Broker, now: Now, duration: Duration) {
        let mut state = lock(&self.0);
        let before = now.monotonic + state.clock_offset;
        let given_back = state.given_back.invisible_at(before);
        state.clock_offset += duration;
        // The broker may run the hook below.
        drop(state);
        invisible::let_time_pass(broker, now, duration, &given_back);
    }

    /// Notes a jump while the broker is stopped. Its next start counts that for invisible times.
    pub(super) fn advance_stopped_clock(&self, duration: Duration) {
        lock(&self.0).clock_offset += duration;
    }

    fn clock_offset(&self) -> Duration {
        lock(&self.0).clock_offset
    }

    /// Has the broker take a change that was asked for at `clock_offset`, and counts the jumps since for it.
    pub(super) fn process_change(
        &self,
        broker: &mut Broker,
        now: Now,
        request: &IncomingRequest,
        change: &Change,
        clock_offset: Duration,
    ) {
        let due = now.monotonic + clock_offset + change.invisible_time;
        lock(&self.0).given_back.insert(change.message.clone(), due);
        broker.process(now, request);
        invisible::shorten(broker, now, self.clock_offset() - clock_offset, &change.message);
    }

    /// If `request` is a retry, this forgets any note of it and returns the clock's offset at the time of the retry.
    fn take(&self, request: &IncomingRequest) -> Option<Duration> {
        let (retry, needs_note) = match Change::of(request) {
            Some(change) => (Retry::Change(change.message), change.may_be_renewal),
            None => (Retry::of(request)?, true),
        };
        let state = &mut *lock(&self.0);
        let noted = state.on_their_way.get_mut(&retry).and_then(VecDeque::pop_front);
        noted.or((!needs_note).then_some(state.clock_offset))
    }
}

/// Holds each noted retry back, and passes it on with the clock offset at which the broker is to process it.
pub(super) struct HoldRetries {
    pub(super) retries: Retries,
    /// It needs no limit, since it holds one request at most for each message that was given back.
    pub(super) held: Sender<(IncomingRequest, Duration)>,
}

impl Hook for HoldRetries {
    fn before(&mut self, _: Now, request: &IncomingRequest) -> Verdict {
        match self.retries.take(request) {
            Some(clock_offset) if self.held.try_send((request.clone(), clock_offset)).is_ok() => Verdict::Hold,
            _ => Verdict::Proceed,
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
