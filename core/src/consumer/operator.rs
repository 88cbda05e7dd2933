//! What brokers ask of a consumer on behalf of an operator.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::error::Error;

use super::assignment::Assignments;
use super::context::Context;
use super::message::{DeliveryId, Outcome, Pulled};
use super::topics::Topics;
use crate::message::{Queue, Record};
use crate::remoting::{IncomingRequest, Responder};
use crate::wire::commands::{
    ConsumerOffsets, ConsumerOffsetsRequest, DirectResult, RelayRequest, ResetOffsetRequest, ResetOffsets, RunningInfo,
};
use crate::wire::{Frame, VERSION, json};
use crate::{Instant, Now};

const MAX_PUSHED: usize = 16;

/// Why a request is refused. It becomes the remark of the response.
type Refusal = Box<dyn Error>;

/// Messages that an operator had the broker push to this consumer. They belong to no assignment and move no offset.
#[derive(Debug, Default)]
pub(super) struct PushedMessages {
    count: u64,
    waiting: VecDeque<Pulled>,
    /// By sequence number: whom to answer, and when the message came.
    unanswered: BTreeMap<u64, (Responder, Instant)>,
    is_closed: bool,
}

impl PushedMessages {
    /// Takes a message. The response waits until it is [settled](Self::settle).
    pub(super) fn accept(&mut self, now: Instant, context: &Context, request: &IncomingRequest) -> Result<(), Refusal> {
        let frame = &request.frame;
        let header = frame.fields.parse::<RelayRequest>()?;
        check_group(context, header.group)?;
        if self.is_closed || self.unanswered.len() >= MAX_PUSHED {
            return Err(format!("the consumer is closing, or has {MAX_PUSHED} pushed messages unfinished").into());
        }
        let (record, _) = Record::parse_unchecked(&frame.body)?;
        self.count += 1;
        self.unanswered.insert(self.count, (request.responder(), now));
        self.waiting.push_back(Pulled {
            id: DeliveryId { assignment: None, sequence: self.count },
            source: context.source(Queue::new(record.topic, header.broker.unwrap_or_default(), record.queue_id)),
            offset: record.queue_offset,
            record: frame.body.clone(),
            failures: 0,
        });
        Ok(())
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn hand_out(&mut self) -> Option<Pulled> {
        self.waiting.pop_front()
    }

    /// Returns whom to answer and the body of the response, unless the message was settled before.
    pub(super) fn settle(
        &mut self,
        now: Instant,
        context: &Context,
        sequence: u64,
        outcome: Outcome,
    ) -> Option<(Responder, Vec<u8>)> {
        let (responder, since) = self.unanswered.remove(&sequence)?;
        let result = match outcome {
            Outcome::Acknowledged => "CR_SUCCESS",
            Outcome::Retry | Outcome::RetryAfter(_) | Outcome::DeadLetter => "CR_LATER",
            Outcome::Abandoned | Outcome::Released => "CR_RETURN_NULL",
            Outcome::Undecodable | Outcome::Damaged => "CR_THROW_EXCEPTION",
        };
        let spent_ms = now.duration_since(since).as_millis() as u64;
        let body = DirectResult { result: result.into(), orderly: context.config.orderly, auto_commit: true, spent_ms };
        Some((responder, json::to_vec(&body)))
    }

    /// Drops every message, and takes no more.
    pub(super) fn close(&mut self) {
        *self = Self { is_closed: true, ..Self::default() };
    }
}

/// Moves the assigned queues to the offsets in the request. Like the functions below, it returns the response's body.
pub(super) fn reset_offsets(
    now: Instant,
    context: &mut Context,
    assignments: &mut Assignments,
    frame: &Frame,
) -> Result<Vec<u8>, Refusal> {
    check_group(context, frame.fields.parse::<ResetOffsetRequest>()?.group)?;
    for (queue, &offset) in json::from_slice::<ResetOffsets>(&frame.body)?.offsets.iter() {
        assignments.reset(now, context, queue, offset);
    }
    Ok(Vec::new())
}

pub(super) fn list_offsets(context: &Context, assignments: &Assignments, frame: &Frame) -> Result<Vec<u8>, Refusal> {
    let ConsumerOffsetsRequest { topic, group } = frame.fields.parse()?;
    check_group(context, group)?;
    let of_topic = assignments.positions().filter(|(queue, _)| *queue.topic == *topic);
    let offsets = of_topic.map(|(queue, offset)| (queue.clone(), offset)).collect();
    Ok(json::to_vec(&ConsumerOffsets { offsets }))
}

pub(super) fn describe(
    now: Now,
    context: &Context,
    topics: &Topics,
    assignments: &Assignments,
    frame: &Frame,
) -> Result<Vec<u8>, Refusal> {
    check_group(context, frame.fields.parse::<RelayRequest>()?.group)?;
    // `mqadmin consumerStatus` fails without the type and the start time.
    let properties = [
        ("PROP_CLIENT_VERSION", format!("ogive {} ({VERSION})", env!("CARGO_PKG_VERSION"))),
        ("PROP_CONSUMEORDERLY", context.config.orderly.to_string()),
        ("PROP_CONSUMER_START_TIMESTAMP", context.started_ms.to_string()),
        ("PROP_CONSUME_TYPE", "CONSUME_PASSIVELY".into()),
        ("PROP_NAMESERVER_ADDR", context.config.client.name_servers.clone()),
        ("consumerGroup", context.group.clone()),
    ];
    let info = RunningInfo {
        properties: properties.into_iter().map(|(name, value)| (String::from(name), value)).collect(),
        subscriptions: topics.subscriptions(),
        queues: assignments.describe(now).collect(),
    };
    Ok(json::to_vec(&info))
}

fn check_group(context: &Context, group: &str) -> Result<(), String> {
    if group == context.group { Ok(()) } else { Err(format!("this consumer is in the group {:?}", context.group)) }
}
