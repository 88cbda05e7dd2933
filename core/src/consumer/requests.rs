//! What brokers ask of a consumer, mostly on behalf of an operator.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::error::Error;

use super::lane::Lane;
use super::{Consumer, DeliveryId, Event, Outcome, Position, Pulled};
use crate::message::{Queue, Record};
use crate::remoting::{IncomingRequest, Responder, Response};
use crate::wire::commands::{
    ConsumerOffsets, ConsumerOffsetsRequest, DirectResult, HeldQueue, RelayRequest, ResetOffsetRequest, ResetOffsets,
    RunningInfo,
};
use crate::wire::{Frame, RequestCode, ResponseCode, VERSION, json};
use crate::{Instant, Now};

const MAX_PUSHED: usize = 16;

/// Messages that an operator had the broker push to this consumer. They belong to no lane and move no offset.
#[derive(Debug, Default)]
pub(super) struct Pushed {
    waiting: VecDeque<Pulled>,
    unanswered: BTreeMap<u64, (Responder, Instant)>,
}

impl Pushed {
    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn hand_out(&mut self) -> Option<Pulled> {
        self.waiting.pop_front()
    }
}

/// The body of a successful response, or `None` if that comes later.
type Served = Result<Option<Vec<u8>>, Box<dyn Error>>;

impl Consumer {
    pub(super) fn serve(&mut self, now: Now, request: &IncomingRequest) {
        let (frame, responder) = (&request.frame, request.responder());
        let served = match frame.request_code() {
            RequestCode::NOTIFY_CONSUMER_IDS_CHANGED => {
                self.rebalance_now(now);
                Ok(Some(Vec::new()))
            }
            RequestCode::RESET_CONSUMER_CLIENT_OFFSET => self.reset_offsets(now, frame),
            RequestCode::GET_CONSUMER_STATUS_FROM_CLIENT => self.list_offsets(frame),
            RequestCode::GET_CONSUMER_RUNNING_INFO => self.describe(now, frame),
            RequestCode::CONSUME_MESSAGE_DIRECTLY => self.accept_pushed(now, frame, responder),
            _ => return self.endpoint.respond_unsupported(responder),
        };
        match served {
            Ok(Some(body)) => self.endpoint.respond(responder, Response::success().with_body(body)),
            Ok(None) => {}
            Err(error) => {
                self.endpoint.respond(responder, Response::new(ResponseCode::SYSTEM_ERROR, &error.to_string()));
            }
        }
    }

    pub(super) fn settle_pushed(&mut self, now: Now, sequence: u64, outcome: Outcome) {
        let Some((responder, since)) = self.pushed.unanswered.remove(&sequence) else { return };
        let result = match outcome {
            Outcome::Acknowledged => "CR_SUCCESS",
            Outcome::Retry | Outcome::DeadLetter => "CR_LATER",
            Outcome::Abandoned => "CR_RETURN_NULL",
            Outcome::Undecodable | Outcome::Damaged => "CR_THROW_EXCEPTION",
        };
        let spent_ms = now.monotonic.duration_since(since).as_millis() as u64;
        let body = DirectResult { result: result.into(), orderly: self.config.orderly, auto_commit: true, spent_ms };
        self.endpoint.respond(responder, Response::success().with_body(json::to_vec(&body)));
    }

    fn reset_offsets(&mut self, now: Now, frame: &Frame) -> Served {
        self.check_group(frame.fields.parse::<ResetOffsetRequest>()?.group)?;
        for (queue, &to) in json::from_slice::<ResetOffsets>(&frame.body)?.offsets.iter() {
            let Some(&id) = self.lane_ids.get(queue) else { continue };
            let Some(lane) = self.lanes.get_mut(&id) else { continue };
            lane.commits.is_wanted = true;
            let (queue, from) = (lane.source.shown.clone(), lane.window.next_offset);
            self.events.push_back(Event::OffsetMoved { queue, from, to });
            self.restart_lane(id, Some(Position::Offset(to)));
            self.drive(now, id);
        }
        Ok(Some(Vec::new()))
    }

    fn list_offsets(&self, frame: &Frame) -> Served {
        let ConsumerOffsetsRequest { topic, group } = frame.fields.parse()?;
        self.check_group(group)?;
        let lanes = self.lanes.values().filter(|lane| *lane.source.on_wire.topic == *topic);
        let offsets = lanes.filter_map(|lane| Some((lane.source.on_wire.clone(), lane.position()?))).collect();
        Ok(Some(json::to_vec(&ConsumerOffsets { offsets })))
    }

    fn describe(&self, now: Now, frame: &Frame) -> Served {
        self.check_group(frame.fields.parse::<RelayRequest>()?.group)?;
        // `mqadmin consumerStatus` fails without the type and the start time.
        let properties = [
            ("PROP_CLIENT_VERSION", format!("ogive {} ({VERSION})", env!("CARGO_PKG_VERSION"))),
            ("PROP_CONSUMEORDERLY", self.config.orderly.to_string()),
            ("PROP_CONSUMER_START_TIMESTAMP", self.started_ms.to_string()),
            ("PROP_CONSUME_TYPE", "CONSUME_PASSIVELY".into()),
            ("PROP_NAMESERVER_ADDR", self.config.client.name_servers.clone()),
            ("consumerGroup", self.group.clone()),
        ];
        let describe = |lane: &Lane| HeldQueue {
            commit_offset: lane.position().map_or(-1, u64::cast_signed),
            min_offset: lane.window.position(),
            max_offset: lane.window.next_offset.saturating_sub(1).max(lane.window.position()),
            message_count: lane.window.len(),
            size_mib: lane.window.bytes() >> 20,
            locked: lane.lock.as_ref().is_some_and(|lock| lock.is_held(now.monotonic)),
            dropped: lane.leaving.is_some(),
            last_consume_ms: now.unix_ms
                - now.monotonic.duration_since(lane.window.last_handed_out_at).as_millis() as i64,
        };
        let info = RunningInfo {
            properties: properties.into_iter().map(|(name, value)| (String::from(name), value)).collect(),
            subscriptions: self.topics.iter().map(|topic| topic.subscription.clone()).collect(),
            queues: self.lanes.values().map(|lane| (lane.source.on_wire.clone(), describe(lane))).collect(),
        };
        Ok(Some(json::to_vec(&info)))
    }

    fn accept_pushed(&mut self, now: Now, frame: &Frame, responder: Responder) -> Served {
        let header = frame.fields.parse::<RelayRequest>()?;
        self.check_group(header.group)?;
        if self.closing.is_some() || self.pushed.unanswered.len() >= MAX_PUSHED {
            return Err(format!("the consumer is closing, or has {MAX_PUSHED} pushed messages unfinished").into());
        }
        let (record, _) = Record::parse_unchecked(&frame.body)?;
        self.id_count += 1;
        self.pushed.unanswered.insert(self.id_count, (responder, now.monotonic));
        self.pushed.waiting.push_back(Pulled {
            id: DeliveryId { lane: None, sequence: self.id_count },
            source: self.source(Queue::new(record.topic, header.broker.unwrap_or_default(), record.queue_id)),
            offset: record.queue_offset,
            record: frame.body.clone(),
            failures: 0,
        });
        Ok(None)
    }

    fn check_group(&self, group: &str) -> Result<(), String> {
        if group == self.group { Ok(()) } else { Err(format!("this consumer is in the group {:?}", self.group)) }
    }
}
