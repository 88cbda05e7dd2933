//! Getting the messages of one topic from one broker.
//!
//! A POP never waits at the broker. A notification request does, which takes no message. A POP that waited could not be
//! called back, and would take messages for a consumer that has since paused, closed or become busy.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use super::demand::MAX_POP_MESSAGES;
use super::response::{self, Popped};
use crate::Instant;
use crate::consumer::config::Position;
use crate::consumer::context::{Context, RETRY_DELAY};
use crate::consumer::report::ConsumerError;
use crate::consumer::request::{Answer, PopCall, Purpose, TopicAtBroker};
use crate::consumer::topics::Subscribed;
use crate::remoting::Request;
use crate::wire::commands::{NotificationRequest, NotificationResponse, PopRequest};
use crate::wire::{RequestCode, ResponseCode};

/// How long a broker may hold a notification request. It is short, since Apache 5.3 wakes none for a retry.
const WAIT: Duration = Duration::from_secs(5);
/// The pause after a POP that has found nothing, because another member was quicker or the filter took nothing.
const EMPTY_PAUSE: Duration = Duration::from_millis(20);
/// The most messages that are asked of one broker at a time.
const MAX_REQUESTED: usize = 16 * MAX_POP_MESSAGES;
const ALL_QUEUES: i32 = -1;
const NO_MESSAGES: [ResponseCode; 2] = [ResponseCode::POLLING_TIMEOUT, ResponseCode::PULL_NOT_FOUND];

#[derive(Debug)]
pub(super) struct Poller {
    at: TopicAtBroker,
    pub(super) topic: Arc<Subscribed>,
    /// False once the topic or the broker has been left. It then only waits for its POPs.
    pub(super) is_active: bool,
    step: Step,
    /// How many messages the POPs in flight ask for.
    requested: usize,
    /// How the first POP ended.
    first_result: Option<Result<(), ConsumerError>>,
    is_failing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// The broker may have this many messages.
    Pop { backlog: usize },
    /// A notification request follows, once the POPs have ended too.
    Pause { until: Instant },
    /// A notification request is in flight.
    Wait,
}

impl Poller {
    pub(super) fn new(at: TopicAtBroker, topic: Arc<Subscribed>) -> Self {
        let step = Step::Pop { backlog: 1 };
        Self { at, topic, is_active: true, step, requested: 0, first_result: None, is_failing: false }
    }

    pub(super) fn requested(&self) -> usize {
        self.requested
    }

    pub(super) fn first_result(&self) -> Option<&Result<(), ConsumerError>> {
        self.first_result.as_ref()
    }

    /// Whether the broker may have more messages than it has been asked for.
    pub(super) fn may_pop(&self) -> bool {
        self.is_active && matches!(self.step, Step::Pop { backlog } if self.requested < backlog.min(MAX_REQUESTED))
    }

    pub(super) fn pop(&mut self, now: Instant, context: &mut Context, count: usize) {
        let Context { config, group, .. } = &*context;
        let count = count.min(config.pull_messages).min(MAX_POP_MESSAGES);
        let subscription = &self.topic.subscription;
        let header = PopRequest {
            group,
            topic: &self.topic.name,
            queue_id: ALL_QUEUES,
            max_count: count as i32,
            invisible_ms: config.invisible_time.as_millis() as i64,
            wait_ms: 0,
            born_ms: Some(0),
            init_mode: (config.start != Some(Position::First)).into(),
            expression_type: subscription.expression_type.as_deref(),
            expression: Some(&subscription.expression),
            orderly: Some(false),
            attempt_id: None,
            broker_name: Some(&self.at.broker),
        };
        let request = Request::new(RequestCode::POP_MESSAGE, &header);
        let call = PopCall::Pop { at: self.at.clone(), count, asked_at: now };
        context.send(self.at.master(), request, Purpose::Pop(call));
        self.requested += count;
    }

    /// Ends the pause after a failure at the old master.
    pub(super) fn handle_new_master(&mut self, now: Instant) {
        if let Step::Pause { until } = &mut self.step {
            *until = now;
        }
    }

    /// Asks to be told of the next message, if it is time to.
    pub(super) fn wait_if_due(&mut self, now: Instant, context: &mut Context) {
        if self.poll_timeout().is_none_or(|due| now < due) {
            return;
        }
        let header = NotificationRequest {
            group: &context.group,
            topic: &self.topic.name,
            queue_id: ALL_QUEUES,
            wait_ms: WAIT.as_millis() as i64,
            born_ms: Some(0),
            orderly: Some(false),
            attempt_id: None,
            broker_name: Some(&self.at.broker),
        };
        let request = Request::new(RequestCode::NOTIFICATION, &header);
        context.send_with_wait(self.at.master(), request, WAIT, Purpose::Pop(PopCall::Notification(self.at.clone())));
        self.step = Step::Wait;
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        match self.step {
            Step::Pause { until } if self.is_active && self.requested == 0 => Some(until),
            _ => None,
        }
    }

    /// Takes the answer to a POP that asked for `count` messages, and returns those that it brings.
    pub(super) fn handle_pop(
        &mut self,
        now: Instant,
        context: &mut Context,
        count: usize,
        answer: &Answer,
    ) -> Vec<Popped> {
        self.requested -= count;
        let found = answer.read(format_args!("pop from {}", self.topic.shown), &NO_MESSAGES, |frame| {
            response::parse(frame, &context.group, &self.topic)
        });
        let found = found.map_err(name_missing_support);
        self.first_result.get_or_insert_with(|| found.as_ref().map(drop).map_err(Clone::clone));
        let found = match found {
            Ok(found) => found,
            Err(error) => {
                self.fail(now, context, error);
                return Vec::new();
            }
        };
        self.is_failing = false;
        self.step = match found.rest_count {
            _ if found.messages.is_empty() => Step::Pause { until: now + EMPTY_PAUSE },
            0 => Step::Pause { until: now },
            backlog => Step::Pop { backlog },
        };
        found.messages
    }

    pub(super) fn handle_notification(&mut self, now: Instant, context: &mut Context, answer: &Answer) {
        if self.step != Step::Wait {
            return;
        }
        let header = answer.read(format_args!("wait for messages of {}", self.topic.shown), &[], |frame| {
            Ok(frame.fields.parse::<NotificationResponse>()?)
        });
        match header {
            Ok(NotificationResponse { has_messages: false, polling_full: Some(true) }) => {
                self.step = Step::Pause { until: now + RETRY_DELAY };
            }
            // A POP follows a wait that has run out too, since Apache does not tell of every message.
            Ok(_) => self.step = Step::Pop { backlog: 1 },
            Err(error) => self.fail(now, context, name_missing_support(error)),
        }
    }

    fn fail(&mut self, now: Instant, context: &mut Context, error: ConsumerError) {
        self.step = Step::Pause { until: now + RETRY_DELAY };
        context.refresh_route(self.topic.name.clone());
        context.report_failure(error, mem::replace(&mut self.is_failing, true));
    }
}

fn name_missing_support(error: ConsumerError) -> ConsumerError {
    match error {
        ConsumerError::Refused { code: ResponseCode::REQUEST_CODE_NOT_SUPPORTED, broker, .. } => {
            ConsumerError::PopUnsupported(broker)
        }
        other => other,
    }
}
