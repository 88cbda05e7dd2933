//! When a consumer counts as started, and how it closes.

use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use super::call::{Answer, Purpose};
use super::group::Standing;
use super::lane::Step;
use super::{Consumer, ConsumerError, Event};
use crate::remoting::Request;
use crate::wire::commands::{CheckSubscription, UnregisterClientRequest};
use crate::wire::{RequestCode, json};
use crate::{Instant, Now};

#[derive(Debug, Default)]
pub(super) struct Starting {
    filter_checks: usize,
}

#[derive(Debug)]
pub(super) struct Closing {
    pub(super) result: Result<(), ConsumerError>,
    pub(super) deadline: Instant,
    has_unregistered: bool,
}

/// Starting.
impl Consumer {
    /// Asks a broker whether it can apply an SQL92 filter, so that the start fails and not every pull.
    pub(super) fn check_filter(&mut self, now: Now, index: usize) {
        let topic = &self.topics[index];
        let address = topic.addresses().next().filter(|_| topic.filter.is_sql()).map(String::from);
        let (Some(starting), Some(address)) = (&mut self.starting, address) else { return };
        starting.filter_checks += 1;
        let subscription = topic.subscription.clone();
        let body = CheckSubscription { client_id: self.client_id.clone(), group: self.group.clone(), subscription };
        let request = Request::new(RequestCode::CHECK_CLIENT_CONFIG, &()).with_body(json::to_vec(&body));
        self.ask(now, &address, request, Purpose::CheckFilter);
    }

    pub(super) fn handle_filter_check(&mut self, answer: &Answer) {
        let Some(starting) = &mut self.starting else { return };
        starting.filter_checks -= 1;
        if let refusal @ Err(ConsumerError::Refused { .. }) = answer.check("filter by SQL92") {
            self.end_start(refusal);
        }
    }

    /// Fails the start if no broker of a topic is left to ask.
    pub(super) fn fail_start_unless_joined(&mut self, index: usize, error: &ConsumerError) {
        let has_joined = |address| self.brokers.get(address).is_some_and(|broker| broker.standing == Standing::Joined);
        if !self.topics[index].addresses().any(has_joined) {
            self.end_start(Err(error.clone()));
        }
    }

    pub(super) fn advance_start(&mut self) {
        let Some(Starting { filter_checks: 0 }) = self.starting else { return };
        let failure = |address| match &self.brokers.get(address)?.standing {
            Standing::Failed(error) => Some(error),
            _ => None,
        };
        let subscribed = || self.topics.iter().filter(|topic| !topic.is_retry);
        let shut_out = subscribed().find_map(|topic| topic.addresses().map(failure).collect::<Option<Vec<_>>>()?.pop());
        if let Some(error) = shut_out {
            return self.end_start(Err(error.clone()));
        }
        let is_missing = |topic: &super::Topic| topic.first_queues.is_some() && topic.addresses().next().is_none();
        if subscribed().all(|topic| topic.share.is_some() || is_missing(topic))
            && self.brokers.values().all(|broker| broker.standing != Standing::Unknown)
            && self.lanes.values().all(|lane| lane.reader.step == Step::Pull || lane.reader.is_stalled)
        {
            self.end_start(Ok(()));
        }
    }

    pub(super) fn end_start(&mut self, result: Result<(), ConsumerError>) {
        if self.starting.take().is_some() {
            self.events.push_back(Event::Started(result));
        }
    }
}

/// Closing.
impl Consumer {
    /// Hands out no more messages, waits for those that are out, commits, and leaves the group. [`Event::Closed`]
    /// follows within the drain timeout and four request timeouts.
    pub fn close(&mut self, now: Now) {
        if self.closing.is_some() {
            return;
        }
        let requests = self.config.client.request_timeout.saturating_mul(4);
        let deadline = now.monotonic + self.config.drain_timeout + requests;
        let result = if self.config.auto_commit { self.uncommitted.take(self.lanes.values()) } else { Ok(()) };
        self.closing = Some(Closing { result, deadline, has_unregistered: false });
        self.starting = None;
        self.pushed = Default::default();
        for id in self.lanes.keys().copied().collect::<Vec<_>>() {
            self.leave_lane(now, id, self.config.drain_timeout);
        }
        self.upkeep_now(now);
        self.advance(now);
    }

    /// Whether [`close`](Self::close) was called.
    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    pub(super) fn advance_close(&mut self, now: Now) {
        let Some(closing) = self.closing.as_mut().filter(|_| !self.is_closed) else { return };
        if closing.deadline <= now.monotonic {
            return self.end_close();
        }
        // A heartbeat that overtook the goodbye would join again, but only until the connection closes.
        if self.lanes.is_empty() && !mem::replace(&mut closing.has_unregistered, true) {
            self.brokers.retain(|_, broker| broker.standing == Standing::Joined);
            self.brokers.values_mut().for_each(|broker| broker.heartbeat_at = None);
            let header = UnregisterClientRequest {
                client_id: &self.client_id,
                producer_group: None,
                consumer_group: Some(&self.group),
            };
            let request = Request::new(RequestCode::UNREGISTER_CLIENT, &header);
            for address in self.brokers.keys().cloned().collect::<Vec<_>>() {
                self.ask(now, &address, request.clone(), Purpose::Unregister);
            }
        }
        if self.lanes.is_empty() && self.flush_traces(now) && self.brokers.is_empty() {
            self.end_close();
        }
    }

    fn end_close(&mut self) {
        let mut result = self.closing.as_ref().map_or(Ok(()), |closing| closing.result.clone());
        for lane in mem::take(&mut self.lanes).into_values() {
            if !lane.commits.is_idle() {
                let (task, broker) =
                    (alloc::format!("commit {}", lane.source.shown), lane.source.on_wire.broker.clone());
                result = Err(ConsumerError::Unreachable { task, broker, reason: "no answer in time".into() });
            }
            self.parted.push(lane.status());
        }
        for id in mem::take(&mut self.awaited).into_keys() {
            self.events.push_back(Event::Committed(id, Err(ConsumerError::Closed)));
        }
        self.is_closed = true;
        self.endpoint.close_all();
        self.events.push_back(Event::Closed(result));
    }
}
