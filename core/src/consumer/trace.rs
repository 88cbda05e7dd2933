//! A trace record before and after each message. They are sent once, one message at a time, and may be lost.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;
use core::{iter, mem};

use bytes::Bytes;

use super::context::Context;
use super::message::{Delivered, DeliveryId, Outcome, Pulled, retries};
use super::request::{Answer, Destination, Purpose};
use super::topics::{WritableMaster, writable_masters};
use crate::message::{Message, Properties, Record, name, property};
use crate::remoting::Request;
use crate::route::RouteUpdate;
use crate::trace::{DEFAULT_REGION, TraceTopic, Tracer};
use crate::wire::commands::{SendRequest, TopicRoute};
use crate::wire::{RequestCode, ShortKeys};
use crate::{Instant, Now};

/// On the cloud channel brokers name the topics, so their number needs a limit.
const MAX_ROUTES: usize = 16;

#[derive(Debug)]
pub(super) struct Tracing {
    tracer: Tracer,
    group: String,
    is_cloud: bool,
    /// Tells this consumer's deliveries from those of others.
    instance: u64,
    routes: BTreeMap<Arc<str>, Arc<TopicRoute>>,
    /// The next message and how many records it holds, while its topic is looked up.
    awaiting_route: Option<(Message, u64)>,
    is_sending: bool,
    is_failing: bool,
    sent_count: usize,
}

impl Tracing {
    pub(super) fn new(topic: TraceTopic, group: String, instance: u64) -> Self {
        Self {
            is_cloud: topic == TraceTopic::Cloud,
            tracer: Tracer::new(topic),
            group,
            instance,
            routes: BTreeMap::new(),
            awaiting_route: None,
            is_sending: false,
            is_failing: false,
            sent_count: 0,
        }
    }

    /// Whether it needs the route of `topic`.
    pub(super) fn uses(&self, topic: &str) -> bool {
        self.routes.contains_key(topic) || self.awaiting_route.as_ref().is_some_and(|(next, _)| next.topic() == topic)
    }

    pub(super) fn record_before(&mut self, now: Now, pulled: &Pulled) {
        let Some(traced) = self.traced(pulled.id, &pulled.record, pulled.failures) else { return };
        let Traced { delivery, id, retries, .. } = &traced;
        let keys = traced.keys();
        let region = &traced.region();
        let fields: &[&dyn Display] =
            &[&"SubBefore", &now.unix_ms, region, &self.group, delivery, id, retries, &keys.unwrap_or("null")];
        self.tracer.record(now.monotonic, region, traced.lookup_keys(), fields);
    }

    pub(super) fn record_after(&mut self, now: Now, delivery: DeliveryId, delivered: Delivered<'_>, outcome: Outcome) {
        let Some(traced) = self.traced(delivery, delivered.record, delivered.failures) else { return };
        let Traced { delivery, id, .. } = &traced;
        let keys = traced.keys();
        let region = traced.region();
        let cost_ms = now.monotonic.duration_since(delivered.since).as_millis();
        // The positions in Java's `ConsumeReturnType`.
        let code = match outcome {
            Outcome::Acknowledged => 0,
            Outcome::Undecodable | Outcome::Damaged => 2,
            Outcome::Abandoned | Outcome::Released => 3,
            Outcome::Retry | Outcome::RetryAfter(_) | Outcome::DeadLetter => 4,
        };
        let succeeded = outcome == Outcome::Acknowledged;
        let keys = keys.unwrap_or("null");
        let fields: &[&dyn Display] =
            &[&"SubAfter", delivery, id, &cost_ms, &succeeded, &keys, &code, &now.unix_ms, &self.group];
        let fields = if self.is_cloud { &fields[..7] } else { fields };
        self.tracer.record(now.monotonic, region, traced.lookup_keys(), fields);
    }

    /// Sends the next message, unless one is in flight or its route is not known yet.
    pub(super) fn send(&mut self, now: Now, context: &mut Context) {
        while !self.is_sending {
            let is_looking_up = self.awaiting_route.is_some();
            let Some((message, records)) = self.awaiting_route.take().or_else(|| self.tracer.poll_message()) else {
                return;
            };
            let topic = &message.0.topic;
            if !self.routes.contains_key(topic) && self.routes.len() < MAX_ROUTES {
                if !is_looking_up {
                    context.look_up_route(topic.clone());
                }
                self.awaiting_route = Some((message, records));
                return;
            }
            let Some((master, queue_id)) = self.destination(topic) else {
                self.tracer.handle_lost(records);
                continue;
            };
            self.is_sending = true;
            self.sent_count = self.sent_count.wrapping_add(1);
            let header = SendRequest {
                producer_group: &format!("_INNER_TRACE_PRODUCER-{}-CONSUME", self.group),
                topic,
                template_topic: Some(name::TEMPLATE_TOPIC),
                queue_id,
                born_ms: now.unix_ms,
                properties: Some(message.0.properties.as_str()),
                broker_name: Some(&master.name),
                ..SendRequest::default()
            };
            let request =
                Request::new(RequestCode::SEND_MESSAGE_V2, &ShortKeys(header)).with_body(message.0.body.clone());
            context.send(Destination::Address(master.address.into()), request, Purpose::Trace { records });
        }
    }

    /// Sends what is gathered without waiting for more. Returns whether nothing is left.
    pub(super) fn flush(&mut self, now: Now, context: &mut Context) -> bool {
        self.tracer.flush();
        self.send(now, context);
        !self.is_sending && self.awaiting_route.is_none()
    }

    pub(super) fn handle_route(&mut self, context: &mut Context, update: &RouteUpdate) {
        let is_awaited = self.awaiting_route.as_ref().is_some_and(|(message, _)| message.0.topic == update.topic);
        if !is_awaited && !self.routes.contains_key(&update.topic) {
            return;
        }
        // An empty route drops records at once, until one of the router's rounds finds the topic.
        let route = self.routes.entry(update.topic.clone()).or_default();
        match &update.result {
            Ok(found) => *route = found.clone(),
            Err(error) => context.report_failure(error.clone().into(), !is_awaited),
        }
    }

    pub(super) fn handle_answer(&mut self, context: &mut Context, records: u64, answer: &Answer) {
        let result = answer.check("send trace records");
        self.is_sending = false;
        let was_failing = mem::replace(&mut self.is_failing, result.is_err());
        if let Err(error) = result {
            self.tracer.handle_lost(records);
            context.report_failure(error, was_failing);
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.tracer.handle_timeout(now);
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.tracer.poll_timeout()
    }

    /// How many records were lost.
    pub(super) fn dropped(&self) -> u64 {
        self.tracer.dropped()
    }

    /// `None` for a message that is not traced, such as one that an operator pushed.
    fn traced<'a>(&self, delivery: DeliveryId, stored: &'a Bytes, failures: u32) -> Option<Traced<'a>> {
        let assignment = delivery.assignment?;
        let (record, _) = Record::parse_unchecked(stored).ok()?;
        let properties = record.properties.to_text();
        let get = |name| Properties::new(&*properties).get(name);
        if get(property::TRACE_ON) == Some("false") {
            return None;
        }
        Some(Traced {
            delivery: format!("{:016X}-{:X}-{:X}-{failures:X}", self.instance, assignment.0, delivery.sequence),
            id: get(property::UNIQUE_KEY).map_or_else(|| record.offset_id().to_string(), String::from),
            retries: retries(&record, failures),
            properties,
        })
    }

    /// The master and queue for the next message, taking the masters and their queues in turn.
    fn destination(&self, topic: &str) -> Option<(WritableMaster, i32)> {
        let masters: Vec<_> = writable_masters(self.routes.get(topic)?).collect();
        let master = &masters[self.sent_count.checked_rem(masters.len())?];
        Some((master.clone(), (self.sent_count / masters.len() % master.queue_count) as i32))
    }
}

struct Traced<'a> {
    /// Pairs the two records of one delivery.
    delivery: String,
    id: String,
    properties: Cow<'a, str>,
    retries: u32,
}

impl Traced<'_> {
    fn keys(&self) -> Option<&str> {
        Properties::new(&*self.properties).get(property::KEYS)
    }

    fn region(&self) -> &str {
        Properties::new(&*self.properties).get(property::REGION).unwrap_or(DEFAULT_REGION)
    }

    fn lookup_keys(&self) -> impl Iterator<Item = &str> + Clone {
        iter::once(&*self.id).chain(self.keys())
    }
}
