//! The producer's trace records, and the sends that carry them.

use super::admit::Submission;
use super::pending::{Payload, SendId};
use super::prepare::{Role, Single, Traits};
use super::{Decision, HalfMessage, Producer, SendOptions, SendStatus};
use crate::Now;
use crate::message::{Message, Properties, name, property};
use crate::send::{Mode, QueueChoice};
use crate::trace::DEFAULT_REGION;
use crate::wire::commands::SendResponse;

/// Trace messages do not count against the application's limits, so they have their own.
const MAX_TRACES_IN_FLIGHT: usize = 4;

// Positions in Java's `MessageType`.
const NORMAL: u8 = 0;
const HALF: u8 = 1;
const COMMIT: u8 = 2;
const DELAYED: u8 = 3;

impl Producer {
    pub(super) fn trace_stored(
        &mut self,
        now: Now,
        id: SendId,
        choice: &QueueChoice,
        status: SendStatus,
        response: &SendResponse<'_>,
    ) {
        let Some(tracer) = self.tracer.as_mut().filter(|_| response.trace_on != Some(false)) else { return };
        let send = &self.sends[id];
        let group = self.config.client.namespace.strip_from(&self.config.group);
        let region = response.region.unwrap_or(DEFAULT_REGION);
        let cost_ms = now.monotonic.duration_since(send.accepted).as_millis().min(i32::MAX as u128) as i64;
        let mut offset_ids = response.offset_ids.split(',');
        let mut record = |message: &Message, body_bytes: usize, kind: u8| {
            let id = message.0.unique_key.as_ref().map_or("", |key| key.as_str());
            let (tag, keys) = tag_and_keys(message.properties());
            let offset_id = offset_ids.next().unwrap_or(response.offset_ids);
            tracer.record(
                now.monotonic,
                region,
                lookup_keys(id, message.properties()),
                &[
                    &"Pub",
                    &now.unix_ms.saturating_sub(cost_ms),
                    &region,
                    &group,
                    &self.topics[send.topic].name,
                    &id,
                    &tag,
                    &keys,
                    &choice.destination.send_address,
                    &body_bytes,
                    &cost_ms,
                    &kind,
                    &offset_id,
                    &(status == SendStatus::Ok),
                ],
            );
        };
        match &send.payload {
            Payload::Single(_, Single { role: Role::Trace(_), .. }) => {}
            Payload::Single(_, Single { message, compressed, role, traits }) => {
                let body = compressed.as_deref().map_or(message.body(), |(body, _)| body);
                let kind = match role {
                    Role::Half => HALF,
                    _ if traits.is_delayed() => DELAYED,
                    _ => NORMAL,
                };
                record(message, body.len(), kind);
            }
            Payload::Batch(batch) => batch.entries.iter().for_each(|(_, one)| record(one, one.body().len(), NORMAL)),
        }
    }

    pub(super) fn trace_decision(&mut self, now: Now, transaction: &HalfMessage, decision: Decision) {
        let Some(tracer) = &mut self.tracer else { return };
        let HalfMessage { topic, id, properties, address, from_check, .. } = transaction;
        let group = self.config.client.namespace.strip_from(&self.config.group);
        let region = properties.view().get(property::REGION).unwrap_or(DEFAULT_REGION);
        let (tag, keys) = tag_and_keys(properties.view());
        let state = match decision {
            Decision::Commit => "COMMIT_MESSAGE",
            Decision::Rollback => "ROLLBACK_MESSAGE",
            Decision::Unknown => "UNKNOW",
        };
        tracer.record(
            now.monotonic,
            region,
            lookup_keys(id, properties.view()),
            &[
                &"EndTransaction",
                &now.unix_ms,
                &region,
                &group,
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

    /// Sends the next trace message if there is one and room for it. Returns whether there was.
    pub(super) fn send_trace(&mut self, now: Now) -> bool {
        let Some(tracer) = self.tracer.as_mut().filter(|_| self.traces_in_flight < MAX_TRACES_IN_FLIGHT) else {
            return false;
        };
        let Some((message, records)) = tracer.poll_message() else { return false };
        // On the cloud channel, part of the topic comes from the broker.
        if name::check_topic(message.topic()).is_err() {
            tracer.handle_lost(records);
            return true;
        }
        self.traces_in_flight += 1;
        let single = Single { message, compressed: None, role: Role::Trace(records), traits: Traits::default() };
        let submission = Submission { mode: Mode::Pipelined, options: SendOptions::default(), start: now.monotonic };
        self.admit_single(now, single, submission);
        true
    }
}

/// Apache's tools expect the word that Java prints for a missing value.
fn tag_and_keys(properties: Properties<'_>) -> (&str, &str) {
    [property::TAGS, property::KEYS].map(|name| properties.get(name).unwrap_or("null")).into()
}

fn lookup_keys<'a>(id: &'a str, properties: Properties<'a>) -> impl Iterator<Item = &'a str> + Clone {
    [id].into_iter().chain(properties.get(property::KEYS))
}
