//! The broker as a [`Machine`]: where each input goes, and how results pass between its parts.

use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;

use super::call::Sessions;
use super::catalog::Document;
use super::common::{Event, Refusal, ReplyTo};
use super::parts::Parts;
use super::work::{Answer, Asked, ClientRequest, Outgoing};
use super::{Broker, Phase, cluster, dispatch};
use crate::remoting::{Failure, FailureCause, FrameReader, Incoming};
use crate::replication::Replicator;
use crate::wire::Frame;
use crate::{Action, Addresses, ConnectionId, Instant, Machine, Now};

/// How often silent members and expired locks are dropped, and rates are sampled.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

impl Machine for Broker {
    type Event = Event;

    fn handle_accepted(&mut self, now: Now, addresses: Addresses) -> ConnectionId {
        let slave = self.accept_slave(now.monotonic, addresses);
        let connection = slave.unwrap_or_else(|| self.endpoint.handle_accepted(now, addresses));
        self.advance(now);
        connection
    }

    fn handle_connected(&mut self, now: Now, connection: ConnectionId, addresses: Addresses) {
        match self.parts.replication.replicator_of(connection) {
            Some(replicator) => replicator.handle_connected(connection),
            None => self.endpoint.handle_connected(now, connection, addresses),
        }
        self.advance(now);
    }

    fn handle_closed(&mut self, now: Now, connection: ConnectionId, reason: &str) {
        match self.parts.replication.replicator_of(connection) {
            Some(replicator) => replicator.handle_closed(now.monotonic, connection, reason),
            None => self.endpoint.handle_closed(connection, reason),
        }
        self.advance(now);
    }

    fn handle_bytes(&mut self, now: Now, connection: ConnectionId, bytes: Bytes) {
        match self.parts.replication.replicator_of(connection) {
            Some(replicator) => replicator.handle_bytes(now.monotonic, connection, &bytes),
            None => self.endpoint.handle_bytes(now, connection, bytes),
        }
        self.advance(now);
    }

    fn handle_written(&mut self, now: Now, connection: ConnectionId, count: usize) {
        match self.parts.replication.replicator_of(connection) {
            Some(replicator) => replicator.handle_written(connection, count),
            None => self.endpoint.handle_written(now, connection, count),
        }
        self.parts.log.resume_reads(connection);
        self.advance_after_output(now, connection);
    }

    /// Delays, timers and check-backs go by the Unix clock, so a test can move that one alone.
    fn handle_timeout(&mut self, now: Now) {
        let parts = &mut self.parts;
        parts.env.set_now(now);
        self.endpoint.handle_timeout(now);
        if parts.log.handle_timeout(now.monotonic) {
            self.endpoint.set_other_bytes(parts.client_bytes());
            self.endpoint.close_stalled();
        }
        parts.consume().expire_pulls(now.monotonic);
        parts.consume().expire_pops(now.monotonic);
        parts.produce().expire_unsynced();
        parts.replication.handle_timeout(&parts.env, &mut self.endpoint);
        if self.phase == Phase::Serving {
            parts.schedule.handle_timeout(&parts.env);
            let (survey, mut surveyed) = parts.lag_survey();
            survey.handle_timeout(&mut surveyed);
            self.save_if_due(now.monotonic);
            self.sweep_if_due(now);
        }
        self.advance(now);
        self.parts.write_journal();
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.endpoint.poll_action().or_else(|| self.parts.replication.replicator().and_then(Replicator::poll_action))
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        match self.parts.replication.replicator_of(connection) {
            Some(replicator) => replicator.poll_transmit(connection, chunks),
            None => self.endpoint.poll_transmit(now, connection, chunks),
        }
        self.advance_after_output(now, connection);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.parts.env.events.pop()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let parts = &self.parts;
        let by_phase = match self.phase {
            Phase::Serving => earliest([
                Some(self.next_sweep.min(parts.catalog.next_deadline())),
                self.registrar.next_deadline(),
                self.controller_deadline(),
                parts.clients.held_pulls.next_deadline(),
                parts.clients.pops.next_deadline(),
                parts.clients.notices.next_deadline(),
                parts.schedule.next_deadline(&parts.in_flight),
                parts.lag_survey.next_deadline(),
            ]),
            // The store can fall idle without an input, when the last reads turn out to be for a client that is behind.
            Phase::Draining { .. } if self.is_store_idle() && !parts.replication.is_stopping() => {
                Some(parts.env.now.monotonic)
            }
            Phase::Saving { deadline } if self.is_store_idle() => Some(self.endpoint.flush_deadline(deadline)),
            _ => None,
        };
        let work = earliest([parts.log.next_deadline(), parts.acks.next_deadline(), parts.replication.next_deadline()]);
        earliest([self.endpoint.poll_timeout(), work, by_phase])
    }
}

/// Decoding outside the driver's mutex.
#[doc(hidden)]
impl Broker {
    /// A reader for a connection that has had no bytes yet, unless that one carries no frames.
    pub fn frame_reader(&self, connection: ConnectionId) -> Option<FrameReader> {
        (!Replicator::owns(connection)).then(|| self.endpoint.frame_reader())
    }

    /// Takes the place of [`handle_bytes`](Machine::handle_bytes) for a connection that has a reader.
    pub fn handle_frames(&mut self, now: Now, connection: ConnectionId, reader: &mut FrameReader) {
        self.endpoint.handle_frames(now, connection, reader);
        self.advance(now);
    }
}

/// Passing results on.
impl Broker {
    /// Does all that follows from an input.
    pub(super) fn advance(&mut self, now: Now) {
        self.parts.env.set_now(now);
        self.run_to_rest();
        self.parts.replication.report_events(&mut self.parts.env);
        match self.phase {
            Phase::Serving => {
                self.parts.consume().send_notices();
                self.run_controller();
                self.registrar.register_where_due(
                    &self.parts.env,
                    self.parts.log.role(),
                    self.parts.catalog.topics.saved(),
                    &mut self.endpoint,
                );
            }
            Phase::Draining { deadline } if self.is_store_idle() => self.finish_draining(deadline),
            Phase::Saving { deadline } if self.is_store_idle() => self.finish_closing(deadline),
            _ => {}
        }
        self.parts.produce().release_confirmed();
        if !self.parts.outbox.is_empty() || self.endpoint.has_incoming() || self.phase != Phase::Serving {
            self.run_to_rest();
        }
        self.endpoint.set_other_bytes(self.parts.client_bytes());
    }

    /// Most often nothing follows from writing to a client, which happens several times for each lone request.
    fn advance_after_output(&mut self, now: Now, connection: ConnectionId) {
        if self.endpoint.has_incoming() || self.phase != Phase::Serving || Replicator::owns(connection) {
            self.advance(now);
        }
    }

    /// Goes on until no part has anything for another. What is ready for clients goes out before more is begun, so
    /// that the limits on their buffers see each response as it comes.
    fn run_to_rest(&mut self) {
        loop {
            if let Some(outgoing) = self.parts.outbox.pop() {
                self.send(outgoing);
            } else if let Some((to, answer)) = self.registrar.pop_released(&self.parts.env) {
                self.answer(to, Ok(answer));
            } else if !self.parts.step()
                && !self.dispatch.receive_waiting(&mut self.parts, &mut self.endpoint)
                && !self.serve_calls().serve_early()
            {
                let Some(incoming) = self.endpoint.poll_incoming() else { return };
                self.handle_incoming(incoming);
            }
        }
    }

    fn send(&mut self, outgoing: Outgoing) {
        let Self { parts, endpoint, registrar, .. } = self;
        match outgoing {
            Outgoing::Answer(to, result) => self.answer(to, result),
            Outgoing::AnswerOnceRouted(to, answer) => {
                registrar.hold(parts.env.now.monotonic, parts.catalog.topics.revision(), to, answer);
            }
            Outgoing::Request(ClientRequest::CheckTransaction { check_back, half })
                if Sessions::owns(check_back.producer) =>
            {
                self.serve_calls().ask_producer(check_back, half);
            }
            Outgoing::Request(request) => dispatch::ask_client(parts, endpoint, request),
            Outgoing::RouteLookup(query) if parts.env.config.name_servers.is_empty() => {
                parts.consume().handle_route(&query, None);
            }
            Outgoing::RouteLookup(query) => {
                let topic = query.request.topic.clone();
                registrar.look_up_route(&parts.env, endpoint, &topic, Asked::Route(query));
            }
        }
    }

    fn answer(&mut self, to: ReplyTo, result: Result<Answer, Refusal>) {
        if self.calls.owns(to) {
            self.serve_calls().handle_answer(to, result);
        } else {
            self.dispatch.answer(&mut self.parts, &mut self.endpoint, to, result);
        }
    }

    fn handle_incoming(&mut self, incoming: Incoming<Asked>) {
        match incoming {
            Incoming::Request(request) => self.dispatch.receive(&mut self.parts, &mut self.endpoint, &request),
            Incoming::Response { token, frame } => self.handle_answer(token, Ok(frame)),
            Incoming::Failed { token, failure } => self.handle_answer(token, Err(failure)),
            Incoming::Written(Asked::CheckBack(check_back)) => {
                self.parts.env.stats.check_backs += 1;
                self.parts.schedule.handle_check_back_end(&self.parts.env, check_back, true);
            }
            Incoming::Written(_) => {}
            Incoming::Opened(connection) => self.parts.env.events.push(Event::Connected(connection)),
            Incoming::Closed(closed) => {
                self.parts.consume().drop_pulls(closed.connection);
                self.parts.consume().drop_pops(closed.connection);
                self.parts.consume().leave_all(closed.connection);
                self.serve_calls().handle_closed(closed.connection);
                self.registrar.handle_closed(self.parts.env.now.monotonic, &closed.address);
                self.parts.env.events.disconnected(closed);
            }
        }
    }

    /// Takes the end of a request of the broker's own.
    fn handle_answer(&mut self, asked: Asked, answer: Result<Frame, Failure>) {
        let Self { parts, endpoint, registrar, .. } = self;
        match asked {
            Asked::Nothing => {}
            Asked::CheckBack(check_back) => {
                // One that is still being written will arrive. One that is too large never can, and must count, or its
                // transaction would never end.
                let counts = matches!(
                    answer,
                    Err(Failure { cause: FailureCause::TimedOut, sent: true }
                        | Failure { cause: FailureCause::TooLarge(_), .. })
                );
                parts.schedule.handle_check_back_end(&parts.env, check_back, counts);
            }
            Asked::PushedReply { to, queue_id } => dispatch::answer_reply_sender(parts, endpoint, to, queue_id, answer),
            Asked::Relayed { to } => dispatch::answer_tool(parts, endpoint, to, answer),
            Asked::Registration(name_server) => {
                let is_master_unknown = answer
                    .as_ref()
                    .is_ok_and(|response| parts.replication.handle_registration(&mut parts.env, response));
                registrar.handle_answer(&mut parts.env, name_server, answer, is_master_unknown);
            }
            Asked::Route(query) => {
                parts.consume().handle_route(&query, cluster::route_of(answer).ok().flatten().as_ref());
            }
            Asked::RouteForCall(to) => self.serve_calls().handle_route(to, cluster::route_of(answer)),
            Asked::MasterDocument { master, document, role } => {
                parts.replication.handle_document(&mut parts.env, &mut parts.catalog, role, master, document, answer);
            }
            Asked::ControllerLeader(index) => {
                if let Some(controller) = &mut parts.controller {
                    controller.handle_leader(&mut parts.env, index, answer);
                }
            }
            Asked::Controller => {
                if let Some((controller, replicator)) = parts.controller.as_mut().zip(parts.replication.as_replicator())
                {
                    controller.handle_answer(&mut parts.env, replicator, answer);
                }
            }
        }
    }

    fn run_controller(&mut self) {
        let Parts { env, log, replication, controller, .. } = &mut self.parts;
        if let Some((controller, replicator)) = controller.as_mut().zip(replication.as_replicator()) {
            controller.run(env, &mut self.endpoint, log, replicator);
        }
    }

    fn controller_deadline(&self) -> Option<Instant> {
        self.parts.controller.as_ref()?.next_deadline(&self.parts.env, self.parts.replication.as_replicator()?)
    }

    /// Takes a connection, if it came to the replication port.
    fn accept_slave(&mut self, now: Instant, addresses: Addresses) -> Option<ConnectionId> {
        let config = &self.parts.env.config;
        config.replication_port().filter(|&port| port == addresses.local.port())?;
        // Replication has no accounts and gives the whole log, so only an address that may do anything is let in.
        let refusal = "access control is on, and the slave is not among the globalWhiteRemoteAddresses";
        let refusal = (!self.dispatch.access.trusts(addresses.peer.ip())).then_some(refusal);
        Some(self.parts.replication.replicator()?.handle_accepted(now, addresses.peer, refusal))
    }
}

/// What is done from time to time, and closing.
impl Broker {
    fn save_if_due(&mut self, now: Instant) {
        if now < self.parts.catalog.next_deadline() {
            return;
        }
        let (schedule, mut services) = self.parts.schedule();
        schedule.log_progress(&mut services);
        schedule.transactions.commit_cursors(services.env.now, services.catalog, services.log);
        services.catalog.handle_timeout(now);
        // After a failed sync, records stay hidden until another, which no send may come to ask for.
        if services.log.queues().hidden_count() > 0 {
            services.log.request_sync();
        }
    }

    fn sweep_if_due(&mut self, now: Now) {
        if self.next_sweep <= now.monotonic {
            self.next_sweep = now.monotonic + SWEEP_INTERVAL;
            self.parts.log.sweep();
            self.parts.clients.locks.expire(now.monotonic);
            self.parts.consume().expire_members();
            self.serve_calls().sweep();
            self.parts.env.meter.sample(now, &self.parts.env.stats);
        }
    }

    fn is_store_idle(&self) -> bool {
        self.parts.log.is_idle() && self.parts.acks.unsynced_count() == 0
    }

    /// The work that was in hand is done. What is left is to save, which may take several turns of the store.
    fn finish_draining(&mut self, deadline: Instant) {
        let (schedule, mut services) = self.parts.schedule();
        // This comes before replication stops, so that a slave ends with the same log.
        if schedule.log_progress(&mut services) || schedule.redelivery.write_journal(&mut services) {
            return;
        }
        let parts = &mut self.parts;
        if parts.replication.stop(parts.env.now.monotonic) {
            self.phase = Phase::Saving { deadline };
            parts.log.fail_unconfirmed();
            parts.controller.iter().for_each(|controller| controller.disconnect(&mut self.endpoint));
            parts.schedule.transactions.commit_cursors(parts.env.now, &mut parts.catalog, &parts.log);
            Document::ALL.into_iter().for_each(|document| parts.catalog.save_now(document));
            parts.save_documents();
        }
    }

    fn finish_closing(&mut self, deadline: Instant) {
        // Now that the tables are on disk, the lists of their changes can be emptied.
        self.parts.save_documents();
        if !self.is_store_idle() {
            return;
        }
        let now = self.parts.env.now;
        self.endpoint.stop_taking_requests(now);
        let is_done = self.endpoint.request_count() == 0 && self.endpoint.is_flushed();
        if is_done || self.endpoint.flush_deadline(deadline) <= now.monotonic || !self.waits_for_clients {
            self.phase = Phase::Closed;
            self.endpoint.close_all();
            self.run_to_rest();
            self.parts.env.events.push(Event::Closed);
        }
    }
}

fn earliest<const N: usize>(deadlines: [Option<Instant>; N]) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}
