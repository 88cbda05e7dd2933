//! A trace record before and after each message. They are sent once, one message at a time, and may be lost.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;
use core::iter;
use core::time::Duration;

use super::call::{Answer, Purpose};
use super::lane::LaneId;
use super::message::retries;
use super::topic::{WritableMaster, writable_masters};
use super::window::Held;
use super::{Consumer, Outcome};
use crate::Now;
use crate::message::{Message, Properties, Record, property};
use crate::remoting::Request;
use crate::route::RouteUpdate;
use crate::trace::{DEFAULT_REGION, TraceTopic, Tracer};
use crate::wire::commands::{SendRequest, TopicRoute};
use crate::wire::{RequestCode, ShortKeys};

/// On the cloud channel a broker's word decides the topic, so the routes need a ceiling.
const MAX_ROUTES: usize = 16;

#[derive(Debug)]
pub(super) struct Tracing {
    pub(super) tracer: Tracer,
    group: String,
    is_cloud: bool,
    /// Tells this consumer's deliveries from those of others.
    instance: u64,
    routes: BTreeMap<Arc<str>, Arc<TopicRoute>>,
    /// Waits for the route of its topic.
    parked: Option<(Message, u64)>,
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
            parked: None,
            is_sending: false,
            is_failing: false,
            sent_count: 0,
        }
    }

    pub(super) fn record_before(&mut self, now: Now, lane: LaneId, sequence: u64, held: &Held) {
        let Some(traced) = self.traced(lane, sequence, held) else { return };
        let Traced { delivery, id, retries, .. } = &traced;
        let (keys, region) = (traced.keys(), &traced.region());
        let fields: &[&dyn Display] =
            &[&"SubBefore", &now.unix_ms, region, &self.group, delivery, id, retries, &keys.unwrap_or("null")];
        self.tracer.record(now.monotonic, region, traced.lookup_keys(), fields);
    }

    pub(super) fn record_after(&mut self, now: Now, lane: LaneId, sequence: u64, held: &Held, outcome: Outcome) {
        let Some(traced) = self.traced(lane, sequence, held) else { return };
        let Traced { delivery, id, .. } = &traced;
        let (keys, region) = (traced.keys(), traced.region());
        let cost_ms = now.monotonic.duration_since(held.handed_out_at).as_millis();
        // The positions in Java's `ConsumeReturnType`.
        let code = match outcome {
            Outcome::Acknowledged => 0,
            Outcome::Undecodable | Outcome::Damaged => 2,
            Outcome::Abandoned => 3,
            Outcome::Retry | Outcome::DeadLetter => 4,
        };
        let (succeeded, keys) = (outcome == Outcome::Acknowledged, keys.unwrap_or("null"));
        let fields: &[&dyn Display] =
            &[&"SubAfter", delivery, id, &cost_ms, &succeeded, &keys, &code, &now.unix_ms, &self.group];
        let fields = if self.is_cloud { &fields[..7] } else { fields };
        self.tracer.record(now.monotonic, region, traced.lookup_keys(), fields);
    }

    fn traced<'a>(&self, lane: LaneId, sequence: u64, held: &'a Held) -> Option<Traced<'a>> {
        let (record, _) = Record::parse_unchecked(&held.record).ok()?;
        let properties = record.properties.to_text();
        let get = |name| Properties::new(&*properties).get(name);
        if get(property::TRACE_ON) == Some("false") {
            return None;
        }
        Some(Traced {
            delivery: format!("{:016X}-{:X}-{sequence:X}-{:X}", self.instance, lane.0, held.failures),
            id: get(property::UNIQUE_KEY).map_or_else(|| record.offset_id().to_string(), String::from),
            retries: retries(&record, held.failures),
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

impl Consumer {
    pub(super) fn send_traces(&mut self, now: Now) {
        while let Some(tracing) = self.tracing.as_mut().filter(|tracing| !tracing.is_sending) {
            let was_parked = tracing.parked.is_some();
            let Some((message, records)) = tracing.parked.take().or_else(|| tracing.tracer.poll_message()) else {
                return;
            };
            if !tracing.routes.contains_key(&message.0.topic) && tracing.routes.len() < MAX_ROUTES {
                if !was_parked {
                    self.router.look_up(now.monotonic, &message.0.topic, now.monotonic + Duration::MAX);
                }
                tracing.parked = Some((message, records));
                return;
            }
            let Some((master, queue_id)) = tracing.destination(&message.0.topic) else {
                tracing.tracer.handle_lost(records);
                continue;
            };
            (tracing.is_sending, tracing.sent_count) = (true, tracing.sent_count.wrapping_add(1));
            let header = SendRequest {
                producer_group: &format!("_INNER_TRACE_PRODUCER-{}-CONSUME", tracing.group),
                topic: &message.0.topic,
                template_topic: Some(crate::message::name::TEMPLATE_TOPIC),
                queue_id,
                born_ms: now.unix_ms,
                properties: Some(message.0.properties.as_str()),
                broker_name: Some(&master.name),
                ..SendRequest::default()
            };
            let request =
                Request::new(RequestCode::SEND_MESSAGE_V2, &ShortKeys(header)).with_body(message.0.body.clone());
            self.ask(now, &master.address, request, Purpose::Trace { records });
        }
    }

    /// Sends what is gathered without waiting for more. Returns whether nothing is left.
    pub(super) fn flush_traces(&mut self, now: Now) -> bool {
        self.tracing.iter_mut().for_each(|tracing| tracing.tracer.flush());
        self.send_traces(now);
        self.tracing.as_ref().is_none_or(|tracing| !tracing.is_sending && tracing.parked.is_none())
    }

    pub(super) fn handle_trace_route(&mut self, update: &RouteUpdate) {
        let Some(tracing) = &mut self.tracing else { return };
        let is_awaited = tracing.parked.as_ref().is_some_and(|(message, _)| message.0.topic == update.topic);
        if !is_awaited && !tracing.routes.contains_key(&update.topic) {
            return;
        }
        // An empty route drops records at once, until one of the router's rounds finds the topic.
        let route = tracing.routes.entry(update.topic.clone()).or_default();
        match &update.result {
            Ok(found) => *route = found.clone(),
            Err(error) => self.report_failure(error.clone().into(), !is_awaited),
        }
    }

    pub(super) fn handle_trace_sent(&mut self, records: u64, answer: &Answer) {
        let Some(tracing) = &mut self.tracing else { return };
        let result = answer.check("send trace records");
        tracing.is_sending = false;
        let was_failing = core::mem::replace(&mut tracing.is_failing, result.is_err());
        if let Err(error) = result {
            tracing.tracer.handle_lost(records);
            self.report_failure(error, was_failing);
        }
    }
}
