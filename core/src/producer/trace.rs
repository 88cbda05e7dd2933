//! The producer's trace records, and the messages that carry them.

use alloc::string::String;

use super::acknowledgement::Acknowledgement;
use super::config::ProducerConfig;
use super::payload::{Kind, Payload, PropertyFlags, Single};
use super::pending::PendingSend;
use super::receipt::SendStatus;
use super::transaction::{Decision, HalfMessage};
use crate::message::{Message, Properties, name, property};
use crate::send::QueueChoice;
use crate::trace::{DEFAULT_REGION, Tracer};
use crate::wire::commands::SendResponse;
use crate::{Instant, Now};

/// Trace messages do not count against the application's limits, so they have their own.
const MAX_TRACES_IN_FLIGHT: usize = 4;

// Positions in Java's `MessageType`.
const NORMAL: u8 = 0;
const HALF: u8 = 1;
const COMMIT: u8 = 2;
const DELAYED: u8 = 3;

#[derive(Debug)]
pub(super) struct Tracing {
    tracer: Tracer,
    /// As the application names it.
    group: String,
    messages_in_flight: usize,
}

impl Tracing {
    /// `None` if tracing is off.
    pub(super) fn new(config: &ProducerConfig) -> Option<Self> {
        Some(Self {
            tracer: Tracer::new(config.trace.clone()?),
            group: config.client.namespace.strip_from(&config.group).into(),
            messages_in_flight: 0,
        })
    }

    /// Records each message of a send that was stored in the queue `choice` of `topic`.
    pub(super) fn record_stored(
        &mut self,
        now: Now,
        send: &PendingSend,
        topic: &str,
        choice: &QueueChoice,
        Acknowledgement { status, response, fields }: &Acknowledgement<'_>,
    ) {
        let SendResponse { trace_on, region, .. } = fields.parse().unwrap_or_default();
        if trace_on == Some(false) {
            return;
        }
        let region = region.unwrap_or(DEFAULT_REGION);
        let cost_ms = now.monotonic.duration_since(send.accepted()).as_millis().min(i32::MAX as u128) as i64;
        let mut offset_ids = response.offset_ids.split(',');
        let mut record = |message: &Message, body_bytes: usize, message_type: u8| {
            let id = message.0.unique_key.as_ref().map_or("", |key| key.as_str());
            let (tag, keys) = tag_and_keys(message.properties());
            let offset_id = offset_ids.next().unwrap_or(response.offset_ids);
            self.tracer.record(
                now.monotonic,
                region,
                lookup_keys(id, message.properties()),
                &[
                    &"Pub",
                    &now.unix_ms.saturating_sub(cost_ms),
                    &region,
                    &self.group,
                    &topic,
                    &id,
                    &tag,
                    &keys,
                    &choice.destination.send_address,
                    &body_bytes,
                    &cost_ms,
                    &message_type,
                    &offset_id,
                    &(*status == SendStatus::Ok),
                ],
            );
        };
        match send.payload() {
            Payload::Single(_, single) => {
                let message_type = match single.kind {
                    Kind::Trace(_) => return,
                    Kind::Half => HALF,
                    _ if single.flags.is_delayed() => DELAYED,
                    _ => NORMAL,
                };
                let (body, _) = single.body();
                record(&single.message, body.len(), message_type);
            }
            Payload::Batch(batch) => batch.messages().for_each(|message| record(message, message.body().len(), NORMAL)),
        }
    }

    pub(super) fn record_decision(&mut self, now: Now, transaction: &HalfMessage, decision: Decision) {
        let HalfMessage { topic, id, properties, address, from_check, .. } = transaction;
        let region = properties.view().get(property::REGION).unwrap_or(DEFAULT_REGION);
        let (tag, keys) = tag_and_keys(properties.view());
        let state = match decision {
            Decision::Commit => "COMMIT_MESSAGE",
            Decision::Rollback => "ROLLBACK_MESSAGE",
            Decision::Unknown => "UNKNOW",
        };
        self.tracer.record(
            now.monotonic,
            region,
            lookup_keys(id, properties.view()),
            &[
                &"EndTransaction",
                &now.unix_ms,
                &region,
                &self.group,
                topic,
                id,
                &tag,
                &keys,
                address,
                &COMMIT,
                id,
                &state,
                from_check,
            ],
        );
    }

    /// The next trace message to send, if there is room for it. Its end goes to [`handle_ended`](Self::handle_ended).
    pub(super) fn poll_message(&mut self) -> Option<Single> {
        while self.messages_in_flight < MAX_TRACES_IN_FLIGHT {
            let (message, records) = self.tracer.poll_message()?;
            // On the cloud channel, part of the topic comes from the broker.
            if name::check_topic(message.topic()).is_ok() {
                self.messages_in_flight += 1;
                let kind = Kind::Trace(records);
                return Some(Single { message, compressed: None, kind, flags: PropertyFlags::default() });
            }
            self.tracer.handle_lost(records);
        }
        None
    }

    pub(super) fn handle_ended(&mut self, lost_records: u64) {
        self.messages_in_flight -= 1;
        self.tracer.handle_lost(lost_records);
    }

    /// Makes a message of the records gathered so far. Returns whether there were any.
    pub(super) fn flush(&mut self) -> bool {
        let has_records = self.tracer.poll_timeout().is_some();
        self.tracer.flush();
        has_records
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.tracer.handle_timeout(now);
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.tracer.poll_timeout()
    }

    pub(super) fn dropped_records(&self) -> u64 {
        self.tracer.dropped()
    }
}

/// Apache's tools expect the word that Java prints for a missing value.
fn tag_and_keys(properties: Properties<'_>) -> (&str, &str) {
    [property::TAGS, property::KEYS].map(|name| properties.get(name).unwrap_or("null")).into()
}

fn lookup_keys<'a>(id: &'a str, properties: Properties<'a>) -> impl Iterator<Item = &'a str> + Clone {
    [id].into_iter().chain(properties.get(property::KEYS))
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;
    use crate::trace::TraceTopic;

    #[test]
    fn only_a_few_trace_messages_are_in_flight_and_a_lost_one_is_counted() {
        let mut tracing = Tracing::new(&ProducerConfig::new("G").trace(TraceTopic::System)).unwrap();
        let now = Now::new(Duration::ZERO, Duration::ZERO);
        for _ in 0..=MAX_TRACES_IN_FLIGHT {
            tracing.tracer.record(now.monotonic, DEFAULT_REGION, ["key"].into_iter(), &[&"Pub"]);
            assert!(tracing.flush());
        }
        assert!(!tracing.flush());
        assert_eq!(core::iter::from_fn(|| tracing.poll_message()).count(), MAX_TRACES_IN_FLIGHT);
        tracing.handle_ended(1);
        assert_eq!(tracing.poll_message().unwrap().kind, Kind::Trace(1));
        assert_eq!(tracing.dropped_records(), 1);
    }
}
