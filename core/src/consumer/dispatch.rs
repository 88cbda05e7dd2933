//! Passes each input to the part that it is for, and that part's results on to the others.

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::allocation::AllocationContext;
use super::config::{Position, Sharing};
use super::context::{Command, Context};
use super::lifecycle::Phase;
use super::report::Event;
use super::request::{Answer, Destination, FailureEnd, Purpose, SendBack, Server, Token, TopicId};
use super::topics::{Lookup, Topic};
use super::{Consumer, operator};
use crate::client::{Call, ClientRequest, Role};
use crate::remoting::{CloseCause, Failure, FailureCause, Incoming, IncomingRequest, Request, Response};
use crate::route::{MasterChange, RouteUpdate, shares};
use crate::wire::commands::{ConsumeFrom, ConsumeType, ConsumerData, MemberList, MembersRequest, MessageModel};
use crate::wire::{Frame, RequestCode, ResponseCode, json};
use crate::{Instant, Now};

impl Consumer {
    /// Does all that follows from the latest input.
    pub(super) fn advance(&mut self, now: Now) {
        while self.phase != Phase::Closed {
            if let Some(command) = self.context.poll_command() {
                self.carry_out(now, command);
            } else if let Some(incoming) = self.client.endpoint.poll_incoming() {
                self.handle_incoming(now, incoming);
            } else if self.periodic_work_at.is_some_and(|due| due <= now.monotonic) {
                self.periodic_work_at = self.do_periodic_work(now);
            } else if let Some(lookup) = self.client.poll_lookup(now) {
                self.send_for_client(lookup);
            } else if let Some(update) = self.client.router.poll_update() {
                self.handle_route(now, update);
            } else if let Some(change) = self.client.router.poll_master_change() {
                self.follow_master(now, &change);
            } else if let Some((id, result)) = self.pops.poll_committed() {
                self.assignments.end_commit(&mut self.context, id, &result);
            } else {
                self.pops.advance(now.monotonic, &mut self.context);
                if let Some(tracing) = &mut self.tracing {
                    tracing.send(now, &mut self.context);
                }
                self.advance_phase(now);
                if !self.context.has_commands() {
                    return;
                }
            }
        }
    }

    /// Has [`advance`](Self::advance) look at the periodic work, because one of its deadlines may have moved.
    pub(super) fn schedule_periodic_work(&mut self, now: Now) {
        self.periodic_work_at = Some(now.monotonic);
    }

    /// Does the periodic work that is due, and returns when there is more. Messages never pass through here.
    fn do_periodic_work(&mut self, now: Now) -> Option<Instant> {
        if self.commit_at.is_some_and(|due| due <= now.monotonic) {
            self.commit_at = Some(now.monotonic + self.context.config.commit_interval);
            self.assignments.auto_commit(now.monotonic, &mut self.context);
        }
        self.forget_left_topics();
        while let Some(topic) = self.topics.poll_lookup(now.monotonic) {
            self.context.look_up_route(topic.clone());
        }
        while let Some(address) = self.heartbeats.poll_due(now.monotonic) {
            let timeout = self.context.config.client.request_timeout;
            let heartbeat = self.client.heartbeat(now, &address, self.role(), timeout);
            self.send_for_client(heartbeat);
        }
        self.ask_for_members(now);
        let deadlines = [
            self.commit_at,
            self.topics.poll_timeout(),
            self.heartbeats.poll_timeout(),
            self.rebalances.poll_timeout(now.monotonic),
            self.phase.close_deadline().filter(|&due| due > now.monotonic),
        ];
        deadlines.into_iter().flatten().min()
    }
}

/// Sending.
impl Consumer {
    pub(super) fn send_for_client(&mut self, ClientRequest { connection, request, deadline, call }: ClientRequest) {
        let broker = self.client.endpoint.address(connection).cloned().unwrap_or_default();
        self.client.endpoint.request(connection, request, deadline, Token { purpose: Purpose::Client(call), broker });
    }

    fn carry_out(&mut self, now: Now, command: Command) {
        match command {
            Command::Send { destination, request, wait, purpose } => {
                self.send(now, destination, request, wait, purpose);
            }
            Command::FailUnroutable { topic, purpose } => self.fail_unroutable(now, topic, purpose),
            Command::CancelRead(reader) => {
                if let Some(request) = self.reads.remove(&reader) {
                    self.client.endpoint.cancel(request);
                }
            }
            Command::LookUpRoute(topic) => {
                self.client.router.look_up(now.monotonic, &topic, Instant::NEVER);
            }
            Command::RefreshRoute(topic) => self.client.router.refresh(now.monotonic, &topic),
        }
    }

    fn send(&mut self, now: Now, destination: Destination, request: Request, wait: Duration, purpose: Purpose) {
        let broker = match destination {
            Destination::Address(address) => address,
            Destination::Broker { topic, name, server } => match self.address_of(topic, &name, server) {
                Some(address) => address,
                None => return self.fail_unroutable(now, name, purpose),
            },
        };
        let reader = if let Purpose::Read(reader) = purpose { Some(reader) } else { None };
        let connection = self.client.endpoint.connect(now, &broker);
        let deadline = now.monotonic + wait + self.context.config.client.request_timeout;
        let request = self.client.endpoint.request(connection, request, deadline, Token { purpose, broker });
        if let Some(reader) = reader {
            self.reads.insert(reader, request);
        }
    }

    /// A master that routes have just stopped listing is used for as long as it answers, because a name server that has
    /// restarted may hear from a slave first.
    fn address_of(&self, topic: TopicId, broker: &str, server: Server) -> Option<Arc<str>> {
        let topic = self.topics.get(topic)?;
        match self.client.router.replica_sets().unlisted_master(broker) {
            Some(master) if !self.unreachable.contains(master) => Some(master.clone()),
            _ => topic.address_of(broker, server).map(Arc::from),
        }
    }

    /// Fails a request for which the route has no address. The error shows `name` instead.
    fn fail_unroutable(&mut self, now: Now, name: Arc<str>, purpose: Purpose) {
        let cause = FailureCause::Closed(CloseCause::Unreachable("the route has no address for it".into()));
        self.handle_answer(now, Token { purpose, broker: name }, Err(Failure { cause, sent: false }));
    }
}

/// Receiving.
impl Consumer {
    fn handle_incoming(&mut self, now: Now, incoming: Incoming<Token>) {
        match incoming {
            Incoming::Opened(connection) => {
                self.client.adopt_ip(connection, |_| true);
                self.context.client_id = self.client.id().into();
            }
            Incoming::Closed(closed) => {
                if self.client.handle_closed(closed.connection) {
                    self.heartbeats.send_soon(now.monotonic, &closed.address);
                    self.schedule_periodic_work(now);
                }
            }
            Incoming::Request(request) => self.serve(now, &request),
            Incoming::Response { token, frame } => {
                self.unreachable.handle_response(&mut self.context, &token.broker);
                self.handle_answer(now, token, Ok(frame));
            }
            Incoming::Failed { token, failure } => {
                if token.purpose.depends_on_broker_alone() {
                    self.unreachable.handle_failure(&mut self.context, &token.broker, &failure);
                }
                self.handle_answer(now, token, Err(failure));
            }
            Incoming::Written(_) => {}
        }
    }

    fn handle_answer(&mut self, now: Now, Token { purpose, broker }: Token, result: Result<Frame, Failure>) {
        let answer = &Answer { broker, result };
        let context = &mut self.context;
        match purpose {
            Purpose::Client(call @ Call::Heartbeat(_)) => self.handle_heartbeat(now, &call, answer),
            Purpose::Client(call) => self.client.handle_answer(now.monotonic, &call, &answer.result),
            Purpose::CheckFilter => self.handle_filter_check(answer),
            Purpose::Members(topic) => self.handle_members(now, topic, answer),
            Purpose::Neighbour(member) => {
                self.neighbours.handle_answer(context, &self.topics.subscriptions(), &member, answer);
            }
            Purpose::Read(reader) => {
                self.reads.remove(&reader);
                self.assignments.handle_read(now.monotonic, context, reader, answer);
            }
            Purpose::QueueEnd(id) => self.assignments.handle_queue_end(now.monotonic, context, id, answer),
            Purpose::Lock { assignment, asked_at } => {
                self.assignments.handle_lock(now.monotonic, context, assignment, asked_at, answer);
            }
            Purpose::Unlock(assignment) => self.assignments.handle_unlock(now.monotonic, context, assignment),
            Purpose::Commit { assignment, offset, waiters } => {
                self.assignments.handle_commit(now.monotonic, context, assignment, offset, &waiters, answer);
            }
            Purpose::RetryLimit(broker) => {
                for back in self.retry_limits.handle_answer(now.monotonic, context, &broker, answer) {
                    self.retry_or_send_back(now, &back);
                }
            }
            Purpose::SendBack(back) => self.handle_send_back(now, *back, answer),
            Purpose::Pop(call) => self.pops.handle_answer(now.monotonic, context, call, answer),
            Purpose::Trace { records } => {
                if let Some(tracing) = &mut self.tracing {
                    tracing.handle_answer(context, records, answer);
                }
            }
        }
    }

    /// Answers a broker's request.
    fn serve(&mut self, now: Now, request: &IncomingRequest) {
        let frame = &request.frame;
        let context = &mut self.context;
        let body = match frame.request_code() {
            RequestCode::NOTIFY_CONSUMER_IDS_CHANGED => {
                self.rebalances.schedule_all(now.monotonic);
                self.schedule_periodic_work(now);
                return self.client.endpoint.respond(request.responder(), Response::success());
            }
            RequestCode::RESET_CONSUMER_CLIENT_OFFSET => {
                operator::reset_offsets(now.monotonic, context, &mut self.assignments, frame)
            }
            RequestCode::GET_CONSUMER_STATUS_FROM_CLIENT => operator::list_offsets(context, &self.assignments, frame),
            RequestCode::GET_CONSUMER_RUNNING_INFO => {
                operator::describe(now, context, &self.topics, &self.assignments, frame)
            }
            RequestCode::CONSUME_MESSAGE_DIRECTLY => match self.pushed.accept(now.monotonic, context, request) {
                Ok(()) => return,
                Err(refusal) => Err(refusal),
            },
            _ => return self.client.endpoint.respond_unsupported(request.responder()),
        };
        let endpoint = &mut self.client.endpoint;
        match body {
            Ok(body) => endpoint.respond(request.responder(), Response::success().with_body(body)),
            Err(refusal) => {
                endpoint.respond(request.responder(), Response::new(ResponseCode::SYSTEM_ERROR, &refusal.to_string()));
            }
        }
    }
}

/// Routes and membership.
impl Consumer {
    /// What a heartbeat says about this member.
    pub(super) fn role(&self) -> Role {
        let config = &self.context.config;
        Role::Consumer(ConsumerData {
            group: self.context.group.clone(),
            consume_type: ConsumeType::Push,
            message_model: match config.sharing {
                Sharing::Broadcasting => MessageModel::Broadcasting,
                _ => MessageModel::Clustering,
            },
            consume_from_where: match config.start.unwrap_or_default() {
                Position::Last => ConsumeFrom::Last,
                Position::Time(_) => ConsumeFrom::Timestamp,
                _ => ConsumeFrom::First,
            },
            subscriptions: self.topics.subscriptions(),
        })
    }

    fn handle_route(&mut self, now: Now, update: RouteUpdate) {
        if let Some(tracing) = &mut self.tracing {
            tracing.handle_route(&mut self.context, &update);
        }
        self.schedule_periodic_work(now);
        let reachability_change = self.topics.reachability_change(&update);
        match self.topics.handle_route(now.monotonic, update) {
            Some(Lookup::Changed(topic)) => self.handle_new_route(now, topic),
            Some(Lookup::Failed { error, is_repeat, prevents_start }) => {
                if prevents_start {
                    self.end_start(Err(error.clone().into()));
                }
                self.context.report_failure(error.into(), is_repeat);
            }
            None => {}
        }
        if let Some(change) = reachability_change {
            self.context.report(change);
        }
    }

    fn handle_new_route(&mut self, now: Now, id: TopicId) {
        let topic = &self.topics[id];
        let queue_count = topic.queues().len() as u32;
        self.context.report(Event::RouteChanged { topic: topic.subscribed.shown.clone(), queue_count });
        self.unreachable.handle_route(&mut self.context, topic.route());
        self.divide(now, id);
        self.check_filter(id);
        self.update_heartbeat_addresses(now);
    }

    /// Moves all that concerns a broker to its new master, which has no locks and may have older offsets.
    fn follow_master(&mut self, now: Now, MasterChange { broker, from, to }: &MasterChange) {
        // A master that is frozen would keep its held pulls until they time out.
        self.client.endpoint.close_to(from, CloseCause::MasterReplaced);
        // Each failure sets a pause before the next try, so they must come before the pauses are ended.
        while let Some(incoming) = self.client.endpoint.poll_incoming() {
            self.handle_incoming(now, incoming);
        }
        self.heartbeats.send_now(now.monotonic, to);
        self.topics.expect_retry_queue(now.monotonic, to);
        self.schedule_periodic_work(now);
        self.assignments.handle_new_master(now.monotonic, &mut self.context, broker);
        self.pops.handle_new_master(now.monotonic, &mut self.context, broker);
    }

    /// Works out this member's share of a topic that has a route, or asks for what that takes.
    pub(super) fn divide(&mut self, now: Now, id: TopicId) {
        let topic = &self.topics[id];
        match self.context.config.sharing_of(&topic.subscribed.name) {
            Sharing::Pop => self.pops.set_topic(topic),
            Sharing::Clustering => self.rebalances.schedule(now.monotonic, id),
            Sharing::Broadcasting => {
                let every_queue = topic.queues().iter().cloned().collect();
                self.assignments.set_share(now.monotonic, &mut self.context, topic, every_queue);
            }
            Sharing::Manual if self.assignments.has_share_of(id) => {}
            Sharing::Manual => self.assignments.set_share(now.monotonic, &mut self.context, topic, BTreeSet::new()),
        }
    }

    pub(super) fn update_heartbeat_addresses(&mut self, now: Now) {
        if self.context.config.sharing != Sharing::Manual && !self.is_closing() {
            self.heartbeats.set_addresses(now.monotonic, self.topics.iter().flat_map(Topic::addresses).collect());
        }
    }

    fn handle_heartbeat(&mut self, now: Now, call: &Call, answer: &Answer) {
        let was_registered = self.client.is_registered(&answer.broker);
        let was_failing = self.heartbeats.error(&answer.broker).is_some();
        self.client.handle_answer(now.monotonic, call, &answer.result);
        let result = answer.check(format_args!("join the group {}", self.context.config.group));
        if !self.heartbeats.handle_result(now.monotonic, &answer.broker, result.clone()) {
            return;
        }
        match result {
            Ok(()) if was_registered => {}
            Ok(()) => {
                self.rebalances.schedule_all(now.monotonic);
                self.topics.expect_retry_queue(now.monotonic, &answer.broker);
            }
            Err(error) => self.context.report_failure(error, was_failing),
        }
        self.schedule_periodic_work(now);
    }

    /// Starts the rebalances that are due, each at a broker that knows this member.
    fn ask_for_members(&mut self, now: Now) {
        for topic in self.topics.iter() {
            if let Some(address) = topic.addresses().find(|address| self.client.is_registered(address))
                && self.rebalances.start_if_due(now.monotonic, topic.id())
            {
                let header = MembersRequest { group: &self.context.group };
                let request = Request::new(RequestCode::GET_CONSUMER_LIST_BY_GROUP, &header);
                self.context.send(Destination::Address(address.into()), request, Purpose::Members(topic.id()));
            }
        }
    }

    fn handle_members(&mut self, now: Now, id: TopicId, answer: &Answer) {
        if !self.topics.is_subscribed(id) {
            return;
        }
        let members = answer.read(format_args!("list the members of {}", self.context.config.group), &[], |frame| {
            Ok(json::from_slice::<MemberList>(&frame.body)?.client_ids)
        });
        self.rebalances.handle_answer(now.monotonic, id, members.is_ok());
        self.schedule_periodic_work(now);
        match members {
            Ok(members) => self.rebalance(now, id, members, &answer.broker),
            // The present share stays. Other brokers are asked until this one has accepted a heartbeat again.
            Err(error) => {
                self.register_again(now, &answer.broker);
                if !self.topics[id].addresses().any(|address| self.client.is_registered(address)) {
                    self.end_start(Err(error.clone()));
                }
                self.context.report_failure(error, false);
            }
        }
    }

    /// Takes this member's share of a topic, given the members that `broker` has listed.
    fn rebalance(&mut self, now: Now, id: TopicId, mut members: Vec<String>, broker: &Arc<str>) {
        shares::sort_members(&mut members);
        let topic = &self.topics[id];
        let Context { config, group, client_id, .. } = &self.context;
        let Some(own_index) = members.iter().position(|member| member == client_id) else {
            self.assignments.set_share(now.monotonic, &mut self.context, topic, BTreeSet::new());
            return self.register_again(now, broker);
        };
        let share =
            config.allocation.share(&AllocationContext { group, queues: topic.queues(), members: &members, own_index });
        self.assignments.set_share(now.monotonic, &mut self.context, topic, share);
        self.neighbours.ask(now.monotonic, &mut self.context, broker, &members, own_index);
    }

    fn register_again(&mut self, now: Now, address: &str) {
        self.client.expire_registration(address);
        self.heartbeats.send_soon(now.monotonic, address);
    }
}

/// Sending failed messages back.
impl Consumer {
    pub(super) fn handle_failure(&mut self, now: Now, back: SendBack) {
        if let Some(back) = self.retry_limits.apply(now.monotonic, &mut self.context, back) {
            self.retry_or_send_back(now, &back);
        }
    }

    fn retry_or_send_back(&mut self, now: Now, back: &SendBack) {
        if back.is_dead_letter || (self.context.config.retries_through_broker() && !back.is_popped()) {
            self.send_back(now, back, None);
        } else {
            self.end_failure(now, back, FailureEnd::RetriedInPlace);
        }
    }

    fn send_back(&mut self, now: Now, back: &SendBack, refused_by: Option<&str>) {
        let is_held = if back.is_popped() { self.pops.holds(back) } else { self.assignments.holds(back) };
        if is_held && self.send_backs.send(&mut self.context, &self.topics, back, refused_by).is_err() {
            self.end_failure(now, back, FailureEnd::NotStored);
        }
    }

    fn end_failure(&mut self, now: Now, back: &SendBack, end: FailureEnd) {
        if back.is_popped() {
            self.pops.end_failure(now.monotonic, &mut self.context, back, end);
        } else {
            self.assignments.end_failure(now.monotonic, &mut self.context, back, end);
        }
    }

    fn handle_send_back(&mut self, now: Now, back: SendBack, answer: &Answer) {
        if !back.is_popped() && !self.assignments.contains(back.assignment) {
            return;
        }
        if !self.send_backs.handle_answer(&mut self.context, &back, answer) {
            return self.send_back(now, &SendBack { attempts: back.attempts + 1, ..back }, Some(&answer.broker));
        }
        self.end_failure(now, &back, FailureEnd::Stored);
        if self.topics.expect_retry_queue(now.monotonic, &answer.broker) {
            self.schedule_periodic_work(now);
        }
    }
}
