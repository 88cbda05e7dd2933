//! Passes each input to the part that it is for, sends the requests that are not attempts, and closes.

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::net::IpAddr;

use super::Producer;
use super::error::{Cause, Problem};
use super::event::Event;
use super::intercept::{HeldRequest, InterceptedRequest};
use super::purpose::Purpose;
use super::recall::{self, Recall, RecallError};
use super::receipt::SendStatus;
use super::reply::Reply;
use super::sends::{SendId, Wait};
use super::ticket::Ticket;
use super::trace::Tracing;
use super::transaction::{Decision, HalfMessage};
use crate::client::{Call, ClientRequest, Registration, Role};
use crate::message::{RecallHandle, UniqueKeys};
use crate::remoting::{CloseCause, Failure, FailureCause, Incoming, IncomingRequest, Request, Response};
use crate::route::{MasterChange, RouteError, RouteErrorKind, RouteUpdate, excerpt};
use crate::send::vip_address;
use crate::wire::commands::{ProducerData, RecallRequest};
use crate::wire::{Frame, RequestCode, ResponseCode};
use crate::{ConnectionId, Instant, Now};

/// How a request ends that the producer's closing has kept from being sent.
pub(super) const CLOSED: Failure = Failure { cause: FailureCause::Closed(CloseCause::Local), sent: false };

/// A producer goes through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// What is in flight may finish until the deadline.
    Draining {
        deadline: Instant,
    },
    /// The brokers are being told that the producer leaves.
    Unregistering,
    /// The connections are closed, and the failures of their requests are being handled.
    Stopping,
    Closed,
}

impl Phase {
    pub(super) fn is_open(self) -> bool {
        self == Self::Open
    }

    /// Whether it is too late to begin a request.
    pub(super) fn is_stopped(self) -> bool {
        !matches!(self, Self::Open | Self::Draining { .. })
    }
}

/// Inputs.
impl Producer {
    /// Does all that follows from the latest input.
    pub(super) fn advance(&mut self, now: Now) {
        loop {
            if let Some(incoming) = self.client.endpoint.poll_incoming() {
                self.handle_incoming(now, incoming);
            } else if let Some(id) = self.sends.poll_unblocked() {
                self.begin_attempt(now, id);
            } else if !self.phase.is_stopped()
                && let Some(lookup) = self.client.poll_lookup(now)
            {
                self.send_for_client(lookup);
            } else if let Some(update) = self.client.router.poll_update() {
                if !self.phase.is_stopped() {
                    self.handle_route(now, update);
                }
            } else if let Some(change) = self.client.router.poll_master_change() {
                self.leave_old_master(now, &change);
            } else if let Some(message) = self.tracing.as_mut().and_then(Tracing::poll_message) {
                self.start_trace_message(now, message);
            } else if !self.advance_phase(now) {
                return;
            }
        }
    }

    /// Does the work that is due in each part.
    pub(super) fn handle_timers(&mut self, now: Now) {
        self.fail_held_requests(now, now.monotonic, &Failure { cause: FailureCause::TimedOut, sent: false });
        self.fail_queue_queries(now.monotonic);
        self.fail_unrouted_recalls(now.monotonic);
        self.start_auto_batches(now, now.monotonic);
        while let Some((id, wait)) = self.sends.poll_expired(now.monotonic) {
            self.handle_expired_wait(now, id, wait);
        }
        if self.phase.is_stopped() {
            return;
        }
        self.client.router.handle_timeout(now.monotonic);
        if self.next_heartbeat.take_if(|due| *due <= now.monotonic).is_some() {
            for master in self.topics.masters() {
                self.send_heartbeat(now, &master);
            }
        }
        if let Some(tracing) = &mut self.tracing {
            tracing.handle_timeout(now.monotonic);
        }
    }

    fn handle_incoming(&mut self, now: Now, incoming: Incoming<Purpose>) {
        match incoming {
            Incoming::Response { token, frame } => self.handle_answer(now, token, Ok(frame)),
            Incoming::Failed { token, failure } => self.handle_answer(now, token, Err(failure)),
            Incoming::Written(token) => self.handle_oneway_written(now, token),
            Incoming::Request(request) => match request.frame.request_code() {
                RequestCode::CHECK_TRANSACTION_STATE => self.serve_check_back(&request),
                RequestCode::PUSH_REPLY_MESSAGE_TO_CLIENT => self.serve_reply(&request),
                _ => self.client.endpoint.respond_unsupported(request.responder()),
            },
            Incoming::Opened(connection) => {
                // Messages were checked against the size limit with the length of a unique key that holds IPv4.
                if let Some(ip) = self.client.adopt_ip(connection, IpAddr::is_ipv4) {
                    self.unique_keys = UniqueKeys::new(ip, self.random.u64(..));
                    self.encoder.set_client_id(self.client.id());
                }
                if let Some(address) = self.client.endpoint.address(connection) {
                    self.output.report(Event::Connected(address.clone()));
                }
            }
            Incoming::Closed(closed) => {
                self.client.handle_closed(closed.connection);
                self.output.report(Event::Disconnected(closed));
            }
        }
    }

    fn handle_answer(&mut self, now: Now, purpose: Purpose, answer: Result<Frame, Failure>) {
        match purpose {
            Purpose::Attempt(id) => match answer {
                Ok(frame) => self.handle_attempt_answer(now, id, &frame),
                Err(failure) => self.fail_attempt(now, id, Problem::Transport(failure)),
            },
            Purpose::Client(call) => {
                self.client.handle_answer(now.monotonic, &call, &answer);
                if let Call::Heartbeat(connection) = call {
                    self.handle_heartbeat_answer(now, connection, answer);
                }
            }
            Purpose::Decision(ticket) => self.handle_decision_ended(ticket, answer.map(drop)),
            Purpose::Recall(recall) => self.handle_recall_answer(now, &recall, answer),
            Purpose::Intercepted(intercepted) => {
                let (purpose, request) = *intercepted;
                if let Ok(response) = &answer {
                    self.output.report(Event::AfterResponse { request, response: response.clone().into() });
                }
                self.handle_answer(now, purpose, answer);
            }
        }
    }

    fn handle_oneway_written(&mut self, now: Now, purpose: Purpose) {
        match purpose {
            Purpose::Attempt(id) => self.handle_attempt_written(now, id),
            Purpose::Decision(ticket) => self.handle_decision_ended(ticket, Ok(())),
            Purpose::Intercepted(intercepted) => self.handle_oneway_written(now, intercepted.0),
            Purpose::Client(_) | Purpose::Recall(_) => unreachable!("these expect an answer"),
        }
    }
}

/// Requests.
impl Producer {
    /// Sends a request, or holds it for the caller to see first.
    pub(super) fn request(&mut self, connection: ConnectionId, request: Request, deadline: Instant, purpose: Purpose) {
        let Some(address) = self.client.endpoint.address(connection).filter(|_| self.config.intercept_requests) else {
            self.client.endpoint.request(connection, request, deadline, purpose);
            return;
        };
        let request = InterceptedRequest { address: address.clone(), request };
        let ticket = self.output.new_ticket();
        self.held_requests.hold(ticket, HeldRequest { connection, deadline, purpose });
        self.output.report(Event::BeforeRequest { ticket, request });
    }

    fn send_for_client(&mut self, ClientRequest { connection, request, deadline, call }: ClientRequest) {
        self.request(connection, request, deadline, Purpose::Client(call));
    }

    /// Fails the held requests whose deadline is `until` or earlier.
    fn fail_held_requests(&mut self, now: Now, until: Instant, failure: &Failure) {
        while let Some(purpose) = self.held_requests.poll_expired(until) {
            self.handle_answer(now, purpose, Err(failure.clone()));
        }
    }
}

/// Routes.
impl Producer {
    fn handle_route(&mut self, now: Now, update: RouteUpdate) {
        let Some(topic) = self.topics.find(&update.topic) else { return };
        let has_changed = update.changed;
        let had_unlisted_master = self.topics[topic].queues.has_unlisted();
        if has_changed && let Ok(route) = &update.result {
            let replica_sets = self.client.router.replica_sets();
            self.topics.set_route(topic, route, replica_sets, self.config.vip_channel, self.random.u32(..));
            self.output.report_route_change(self.topics[topic].name.clone(), self.topics[topic].queues.len());
            for master in self.topics[topic].masters.clone() {
                self.register(now, &master);
            }
        }

        // A broker that takes no sends still takes recalls, so these do not need a writable queue.
        for recall in self.recalls.take_waiting(topic) {
            match &update.result {
                Ok(_) => self.send_recall(now, recall),
                Err(error) => self.end_recall(&recall, Err(recall::Cause::NoRoute(error.clone()))),
            }
        }

        let result = self.topics.lookup_result(topic, update);
        for ticket in self.topics.take_queries(topic) {
            let result = result.clone().map(|()| self.topics.listing(topic));
            self.output.report(Event::Queues { ticket, result });
        }
        if self.reply_topics.handle_route(topic) {
            self.resume_requests(now);
        }
        match result {
            Ok(()) => {
                self.resume_waiting(now, &Wait::Route(topic));
                // The new route may have a broker that these can try at once.
                if has_changed {
                    self.resume_waiting(now, &Wait::Backoff(topic));
                }
            }
            Err(error) => {
                let mut waiting = self.sends.wake_all(&Wait::Route(topic));
                // These have waited for a new master, and routes have now had none for too long.
                if has_changed && had_unlisted_master {
                    waiting.extend(self.sends.wake_all(&Wait::Backoff(topic)));
                }
                for id in waiting {
                    self.give_up(now, id, Cause::NoRoute(error.clone()));
                }
                self.output.report(Event::RouteFailed(error));
                self.topics.forget_if_unknown(topic, &mut self.client.router);
            }
        }
    }

    /// Ends the attempts at a master that another replica has replaced, so that they are retried at that one. A master
    /// that is frozen would let them run until their deadlines.
    fn leave_old_master(&mut self, now: Now, MasterChange { broker, from, .. }: &MasterChange) {
        if !self.client.router.replica_sets().has_replicas(broker) {
            return;
        }
        self.client.endpoint.close_to(from, CloseCause::MasterReplaced);
        if let Some(address) = vip_address(from).filter(|_| self.config.vip_channel) {
            self.client.endpoint.close_to(&address, CloseCause::MasterReplaced);
        }
        // These failures count against the broker, so they must come before its health is forgotten.
        while let Some(incoming) = self.client.endpoint.poll_incoming() {
            self.handle_incoming(now, incoming);
        }
        self.health.forget(broker);
    }

    fn resume_waiting(&mut self, now: Now, wait: &Wait) {
        for id in self.sends.wake_all(wait) {
            self.begin_attempt(now, id);
        }
    }

    /// Fails the calls of `list_queues` whose deadline is `until` or earlier.
    fn fail_queue_queries(&mut self, until: Instant) {
        while let Some((ticket, topic)) = self.topics.poll_expired_query(until) {
            let error = if self.phase.is_stopped() {
                RouteError::new(RouteErrorKind::Closed, topic, Vec::new())
            } else {
                self.client.router.unanswered(&topic)
            };
            self.output.report(Event::Queues { ticket, result: Err(error) });
        }
    }
}

/// Heartbeats. A broker sends check-backs and replies only on a connection that has carried one.
impl Producer {
    /// Makes sure that the connection to `master` carries a heartbeat. Returns it, and what has become of that.
    pub(super) fn register(&mut self, now: Now, master: &str) -> (ConnectionId, Registration) {
        let registration = self.client.registration(master);
        if registration.is_none() {
            self.send_heartbeat(now, master);
        }
        (self.client.endpoint.connect(now, master), registration.unwrap_or(Registration::Pending))
    }

    fn send_heartbeat(&mut self, now: Now, master: &str) {
        self.next_heartbeat.get_or_insert(now.monotonic + self.config.client.heartbeat_interval);
        // Its timeout can close the connection, so it must not be shorter than that of the sends beside it.
        let timeout = self.config.client.request_timeout.max(self.config.send_timeout);
        let heartbeat = self.client.heartbeat(now, master, self.role(), timeout);
        self.send_for_client(heartbeat);
    }

    /// Lets the sends that waited for a heartbeat go on, or fails their attempts.
    fn handle_heartbeat_answer(&mut self, now: Now, connection: ConnectionId, answer: Result<Frame, Failure>) {
        let result = match answer {
            Ok(frame) if frame.response_code() == ResponseCode::SUCCESS => Ok(()),
            Ok(frame) => Err(Problem::HeartbeatRefused { code: frame.response_code(), remark: excerpt(&frame.remark) }),
            // The heartbeat may have left, but the attempts have not.
            Err(failure) => Err(Problem::Transport(Failure { sent: false, ..failure })),
        };
        for id in self.sends.wake_all(&Wait::Heartbeat(connection)) {
            match &result {
                Ok(()) => self.send_attempt(now, id),
                Err(problem) => self.fail_attempt(now, id, problem.clone()),
            }
        }
        self.resume_requests(now);
    }

    fn role(&self) -> Role {
        Role::Producer(ProducerData { group: self.config.group.clone() })
    }
}

/// Replies.
impl Producer {
    /// Registers with the brokers that a request's reply may come through. Returns until when it may wait for them.
    pub(super) fn register_for_reply(&mut self, now: Now, id: SendId) -> Instant {
        for (cluster, name) in self.reply_topics.missing(&self.topics[self.sends[id].topic()].clusters) {
            let topic = self.topics.acquire_by_wire_name(&name, &mut self.client.router);
            self.client.router.look_up(now.monotonic, &self.topics[topic].wire_name, Instant::NEVER);
            self.reply_topics.add(now.monotonic, cluster, topic);
        }
        for topic in self.reply_topics.take_due(now.monotonic) {
            for master in self.topics[topic].masters.clone() {
                self.register(now, &master);
            }
        }
        self.reply_topics.wait_until(self.sends[id].accepted(), self.sends[id].timeout())
    }

    pub(super) fn can_get_replies(&self) -> bool {
        self.reply_topics.are_routed() && !self.client.is_registering()
    }

    fn resume_requests(&mut self, now: Now) {
        if self.can_get_replies() {
            self.resume_waiting(now, &Wait::ReplyBrokers);
        }
    }

    /// Like Java, this acknowledges a reply that comes too late, too.
    fn serve_reply(&mut self, request: &IncomingRequest) {
        match Reply::read(&request.frame, &self.config.client.namespace) {
            Ok(reply) => {
                self.client.endpoint.respond(request.responder(), Response::success());
                let ticket = reply.correlation_id.and_then(|id| self.encoder.request_of(id));
                if let Some(id) = ticket.and_then(|ticket| self.sends.find_request(ticket)) {
                    self.handle_reply(id, reply.message);
                }
            }
            Err(error) => {
                let remark = error.to_string();
                self.client.endpoint.respond(request.responder(), Response::new(ResponseCode::SYSTEM_ERROR, &remark));
            }
        }
    }
}

/// Transactions.
impl Producer {
    pub(super) fn send_decision(&mut self, now: Now, half: &HalfMessage, decision: Decision, ticket: Option<Ticket>) {
        let (connection, _) = self.register(now, &half.address);
        let deadline = now.monotonic + self.config.client.request_timeout;
        self.decisions_in_flight += 1;
        self.request(connection, half.end_request(&self.config, decision), deadline, Purpose::Decision(ticket));
        if let Some(tracing) = &mut self.tracing {
            tracing.record_decision(now, half, decision);
        }
    }

    fn handle_decision_ended(&mut self, ticket: Option<Ticket>, result: Result<(), Failure>) {
        self.decisions_in_flight -= 1;
        if let Some(ticket) = ticket {
            self.output.report(Event::TransactionEnded { ticket, result });
        }
    }

    /// A check-back is oneway, so one that cannot be read, or is for another group, gets no answer.
    fn serve_check_back(&mut self, request: &IncomingRequest) {
        if let Some(address) = self.client.endpoint.address(request.connection).cloned()
            && let Some((transaction, message)) = HalfMessage::from_check_back(&self.config, &request.frame, address)
        {
            self.output.report(Event::CheckBack { transaction, message });
        }
    }
}

/// Recalls.
impl Producer {
    pub(super) fn begin_recall(
        &mut self,
        now: Now,
        ticket: Ticket,
        handle: &str,
        deadline: Instant,
    ) -> Result<(), recall::Cause> {
        if !self.phase.is_open() {
            return Err(recall::Cause::Closed);
        }
        let RecallHandle { topic, broker, .. } = handle.parse().map_err(recall::Cause::InvalidHandle)?;
        let topic = self.topics.acquire_by_wire_name(&topic, &mut self.client.router);
        let recall = Recall { ticket, deadline, topic, broker, handle: handle.trim().into() };
        self.recalls.note_begun();
        if self.topics[topic].master_of(&recall.broker).is_some() {
            self.send_recall(now, recall);
        } else {
            self.client.router.look_up(now.monotonic, &self.topics[topic].wire_name, deadline);
            self.recalls.wait_for_route(recall);
        }
        Ok(())
    }

    fn send_recall(&mut self, now: Now, recall: Recall) {
        let topic = &self.topics[recall.topic];
        let Some(master) = topic.master_of(&recall.broker) else {
            return self.end_recall(&recall, Err(recall::Cause::NoMaster(recall.broker.clone())));
        };
        let header = RecallRequest {
            producer_group: Some(&self.config.group),
            topic: &topic.wire_name,
            handle: &recall.handle,
            broker_name: Some(&recall.broker),
        };
        let request = Request::new(RequestCode::RECALL_MESSAGE, &header);
        let connection = self.client.endpoint.connect(now, master);
        self.request(connection, request, recall.deadline, Purpose::Recall(Box::new(recall)));
    }

    fn handle_recall_answer(&mut self, now: Now, recall: &Recall, answer: Result<Frame, Failure>) {
        let result = recall.result(answer);
        // The broker may have another master by now.
        if matches!(result, Err(recall::Cause::Unanswered { .. } | recall::Cause::Refused { .. })) {
            self.client.router.refresh(now.monotonic, &self.topics[recall.topic].wire_name);
        }
        self.end_recall(recall, result);
    }

    /// Fails the recalls that wait for a route and whose deadline is `until` or earlier.
    fn fail_unrouted_recalls(&mut self, until: Instant) {
        while let Some(recall) = self.recalls.poll_expired(until) {
            let cause = if self.phase.is_stopped() {
                recall::Cause::Closed
            } else {
                recall::Cause::NoRoute(self.client.router.unanswered(&self.topics[recall.topic].wire_name))
            };
            self.end_recall(&recall, Err(cause));
        }
    }

    fn end_recall(&mut self, recall: &Recall, result: Result<SendStatus, recall::Cause>) {
        self.recalls.note_ended();
        self.topics.release(recall.topic);
        self.output.report(Event::Recalled { ticket: recall.ticket, result: result.map_err(RecallError) });
    }
}

/// Closing.
impl Producer {
    /// Closes the connections, and fails all that waits.
    pub(super) fn stop(&mut self, now: Now) {
        self.phase = Phase::Stopping;
        self.start_auto_batches(now, Instant::NEVER);
        while let Some((id, wait)) = self.sends.poll_expired(Instant::NEVER) {
            match wait {
                Wait::Heartbeat(_) => self.fail_attempt(now, id, Problem::Transport(CLOSED)),
                _ => self.give_up(now, id, Cause::Closed),
            }
        }
        self.fail_held_requests(now, Instant::NEVER, &CLOSED);
        self.fail_queue_queries(Instant::NEVER);
        self.fail_unrouted_recalls(Instant::NEVER);
        self.client.endpoint.close_all();
    }

    /// Moves on to the next phase if this one is done. Returns whether anything happened.
    fn advance_phase(&mut self, now: Now) -> bool {
        match self.phase {
            Phase::Draining { deadline } if deadline <= now.monotonic => self.stop(now),
            Phase::Draining { .. }
                if self.sends.is_empty() && self.decisions_in_flight == 0 && self.recalls.is_empty() =>
            {
                let has_last_records = self.tracing.as_mut().is_some_and(Tracing::flush);
                if !has_last_records {
                    self.unregister(now);
                }
            }
            Phase::Unregistering if !self.client.is_unregistering() => self.stop(now),
            Phase::Stopping => {
                self.phase = Phase::Closed;
                self.output.report(Event::Closed);
            }
            _ => return false,
        }
        true
    }

    fn unregister(&mut self, now: Now) {
        self.phase = Phase::Unregistering;
        for request in self.client.unregister(now.monotonic, &self.role()) {
            self.send_for_client(request);
        }
    }
}
