//! What every part of the consumer is given: the settings to read, and a place for its output.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::sync::Arc;
use core::time::Duration;

use super::config::ConsumerConfig;
use super::message::Source;
use super::report::{ConsumerError, ConsumerStats, Event};
use super::request::{Destination, Purpose, ReaderId};
use crate::message::{Queue, name};
use crate::remoting::Request;

/// The wait before a request that failed is tried again.
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Plain data, so a part that has it still cannot reach a connection or another part.
#[derive(Debug)]
pub(super) struct Context {
    pub(super) config: ConsumerConfig,
    /// As brokers name it.
    pub(super) group: String,
    /// Empty until the first connection is open, which is before any broker is known.
    pub(super) client_id: String,
    pub(super) started_ms: i64,
    pub(super) stats: ConsumerStats,
    events: VecDeque<Event>,
    commands: VecDeque<Command>,
}

/// What a part wants the consumer to do with its connections and routes.
#[derive(Debug)]
pub(super) enum Command {
    /// Send a request that the broker may hold for `wait`, on top of the request timeout.
    Send {
        destination: Destination,
        request: Request,
        wait: Duration,
        purpose: Purpose,
    },
    /// Fail a request for which the route of this topic has no address.
    FailUnroutable {
        topic: Arc<str>,
        purpose: Purpose,
    },
    CancelRead(ReaderId),
    LookUpRoute(Arc<str>),
    /// Look a topic up again because a request failed, unless that was done a moment ago.
    RefreshRoute(Arc<str>),
}

impl Context {
    pub(super) fn new(config: ConsumerConfig, started_ms: i64) -> Self {
        Self {
            group: config.wire_group(),
            config,
            client_id: String::new(),
            started_ms,
            stats: ConsumerStats::default(),
            events: VecDeque::new(),
            commands: VecDeque::new(),
        }
    }

    pub(super) fn send(&mut self, destination: Destination, request: Request, purpose: Purpose) {
        self.send_with_wait(destination, request, Duration::ZERO, purpose);
    }

    /// Sends a request that the broker may hold for `wait`.
    pub(super) fn send_with_wait(
        &mut self,
        destination: Destination,
        request: Request,
        wait: Duration,
        purpose: Purpose,
    ) {
        self.commands.push_back(Command::Send { destination, request, wait, purpose });
    }

    pub(super) fn fail_unroutable(&mut self, topic: Arc<str>, purpose: Purpose) {
        self.commands.push_back(Command::FailUnroutable { topic, purpose });
    }

    pub(super) fn cancel_read(&mut self, reader: ReaderId) {
        self.commands.push_back(Command::CancelRead(reader));
    }

    pub(super) fn look_up_route(&mut self, topic: Arc<str>) {
        self.commands.push_back(Command::LookUpRoute(topic));
    }

    pub(super) fn refresh_route(&mut self, topic: Arc<str>) {
        self.commands.push_back(Command::RefreshRoute(topic));
    }

    pub(super) fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    pub(super) fn poll_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    pub(super) fn report(&mut self, event: Event) {
        self.events.push_back(event);
    }

    /// Counts a failed request, and reports it unless the one before failed too.
    pub(super) fn report_failure(&mut self, error: ConsumerError, is_repeat: bool) {
        self.stats.failures += 1;
        if !is_repeat {
            self.report(Event::Problem(error));
        }
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// What the messages of a queue have in common.
    pub(super) fn source(&self, on_wire: Queue) -> Arc<Source> {
        Arc::new(Source {
            shown: self.shown(&on_wire),
            namespace: self.config.client.namespace.clone(),
            is_retry: on_wire.topic.strip_prefix(name::RETRY_PREFIX) == Some(&self.group),
            max_body_bytes: self.config.max_body_bytes,
            on_wire,
        })
    }

    /// A queue as the application names it.
    pub(super) fn shown(&self, queue: &Queue) -> Queue {
        Queue { topic: self.config.client.namespace.strip_from(&queue.topic).into(), ..queue.clone() }
    }

    /// A queue as brokers name it.
    pub(super) fn on_wire(&self, queue: &Queue) -> Queue {
        Queue { topic: self.config.client.namespace.add_to(&queue.topic).into(), ..queue.clone() }
    }
}
