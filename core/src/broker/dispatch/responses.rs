//! Writing results as responses, past the hooks.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::pop_lists::PopLists;
use crate::Now;
use crate::broker::common::clock::millis;
use crate::broker::common::{Environment, Hook, Refusal};
use crate::broker::parts::Parts;
use crate::broker::work::{Answer, Asked, Popped, PullStatus, Pulled, Stored};
use crate::message::name::{HALF_TOPIC, TIMER_TOPIC};
use crate::message::{OffsetId, property};
use crate::remoting::{Endpoint, Responder, Response};
use crate::wire::commands::{
    BrokerData, ChangeInvisibleTimeResponse, NotificationResponse, OffsetResponse, PopHandle, PopResponse,
    PullResponse, QueryMessageResponse, RecallResponse, SendResponse, StoreTimeResponse,
};
use crate::wire::{ResponseCode, json};

/// The only way in which a response leaves the broker.
pub(crate) struct Responses<'a> {
    env: &'a mut Environment,
    hooks: &'a mut [Box<dyn Hook>],
    endpoint: &'a mut Endpoint<Asked>,
}

impl<'a> Responses<'a> {
    pub(crate) fn new(parts: &'a mut Parts, endpoint: &'a mut Endpoint<Asked>) -> Self {
        Self { env: &mut parts.env, hooks: &mut parts.hooks, endpoint }
    }

    pub(crate) fn respond(&mut self, to: Responder, response: Response<'_>) {
        write(self.env.now, self.hooks, self.endpoint, to, response);
    }

    pub(super) fn refuse(&mut self, to: Responder, refusal: &Refusal) {
        self.env.stats.refusals += 1;
        self.env.stats.busy_refusals += u64::from(refusal.code() == ResponseCode::SYSTEM_BUSY);
        self.respond(to, Response::new(refusal.code(), refusal.remark()));
    }

    /// `offset_ids` is a buffer.
    pub(super) fn answer(&mut self, to: Responder, answer: Answer, offset_ids: &mut String) {
        let success = Response::success();
        match answer {
            Answer::Done => self.respond(to, success),
            Answer::Stored(stored) => self.stored(to, &stored, offset_ids),
            Answer::Recalled { unique_key, code } => {
                self.respond(to, Response::new(code, "").with_fields(&RecallResponse { unique_key: &unique_key }));
            }
            Answer::Pulled(pulled) => self.pulled(to, pulled),
            Answer::Popped(popped) => self.popped(to, &popped),
            Answer::Notification { has_messages, is_full } => {
                let fields = NotificationResponse { has_messages, polling_full: Some(is_full) };
                self.respond(to, success.with_fields(&fields));
            }
            Answer::InvisibleTimeChanged { pop_ms, invisible_time, is_orderly } => {
                let (invisible_ms, revive_queue_id) =
                    (millis(invisible_time), PopHandle::revive_queue_id_for(is_orderly));
                let fields = ChangeInvisibleTimeResponse { pop_ms, invisible_ms, revive_queue_id };
                self.respond(to, success.with_fields(&fields));
            }
            Answer::Heartbeat { wants_subscriptions } => {
                let fields = [("IS_SUB_CHANGE", if wants_subscriptions { "true" } else { "" })];
                self.respond(to, success.with_fields(&fields));
            }
            Answer::Offset(offset) => {
                self.respond(to, success.with_fields(&OffsetResponse { offset: offset.cast_signed() }));
            }
            Answer::StoreTime(time_ms) => {
                self.respond(to, success.with_fields(&StoreTimeResponse { time_ms: time_ms.unwrap_or(-1) }));
            }
            Answer::Found { records, newest_log_offset } => {
                // The index never lags, so it reaches to the present.
                let fields =
                    QueryMessageResponse { indexed_ms: self.env.now.unix_ms, indexed_log_offset: newest_log_offset };
                self.respond(to, success.with_fields(&fields).with_body(records));
            }
            Answer::Body(body) => self.respond(to, success.with_body(body)),
            Answer::Assignments(assignments) => self.respond(to, success.with_body(json::to_vec(&assignments))),
            Answer::TopicStats(stats) => self.respond(to, success.with_body(json::to_vec(&stats))),
            Answer::ConsumeStats(stats) => self.respond(to, success.with_body(json::to_vec(&stats))),
            Answer::RuntimeInfo(figures) => self.respond(to, success.with_body(json::to_vec(&figures))),
            Answer::Reset(offsets) => self.respond(to, success.with_body(json::to_vec(&offsets))),
        }
    }

    /// Responds to a send, whose `fields` lack only what the settings say.
    pub(super) fn sent(&mut self, to: Responder, code: ResponseCode, fields: SendResponse<'_>) {
        let config = &self.env.config;
        let fields = SendResponse { region: Some(&config.region), trace_on: Some(config.trace_on), ..fields };
        let response = Response::new(code, "").with_fields(&fields);
        write(self.env.now, self.hooks, self.endpoint, to, response);
    }

    fn stored(&mut self, to: Responder, stored: &Stored, offset_ids: &mut String) {
        offset_ids.clear();
        let mut first_queue_offset = None;
        let mut recall_handle = None;
        let mut transaction_id = None;
        for record in stored.appended.records() {
            first_queue_offset.get_or_insert(record.queue_offset());
            OffsetId { host: self.env.store_host, log_offset: record.log_offset() }.push_to(offset_ids);
            offset_ids.push(',');
            // This spares every other send the parsing of its record.
            if record.topic() == TIMER_TOPIC.as_bytes() {
                recall_handle = stored.recall_handle(&self.env.config.name).map(|handle| handle.to_string());
            } else if record.topic() == HALF_TOPIC.as_bytes() {
                transaction_id = stored.records().next().and_then(|half| half.properties.get(property::UNIQUE_KEY));
            }
        }
        offset_ids.pop();
        let fields = SendResponse {
            offset_ids,
            queue_id: stored.queue_id.cast_signed(),
            queue_offset: first_queue_offset.unwrap_or(0).cast_signed(),
            transaction_id,
            recall_handle: recall_handle.as_deref(),
            ..SendResponse::default()
        };
        self.sent(to, stored.code, fields);
    }

    /// The remarks are the names of Apache's statuses.
    fn pulled(&mut self, to: Responder, pulled: Pulled) {
        let Pulled { status, records, next_offset, bounds, suggested_slave } = pulled;
        let (code, remark) = match status {
            PullStatus::Found => (ResponseCode::SUCCESS, "FOUND"),
            PullStatus::NoMatch => (ResponseCode::PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE"),
            PullStatus::AtEnd => (ResponseCode::PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE"),
            PullStatus::EmptyQueue => (ResponseCode::PULL_NOT_FOUND, "NO_MESSAGE_IN_QUEUE"),
            PullStatus::BeyondEmptyQueue => (ResponseCode::PULL_OFFSET_MOVED, "NO_MESSAGE_IN_QUEUE"),
            PullStatus::BeyondEnd => (ResponseCode::PULL_OFFSET_MOVED, "OFFSET_OVERFLOW_BADLY"),
            PullStatus::BeforeStart => (ResponseCode::PULL_OFFSET_MOVED, "OFFSET_TOO_SMALL"),
            PullStatus::Reset => (ResponseCode::PULL_OFFSET_MOVED, "OFFSET_RESET"),
        };
        let fields = PullResponse {
            next_offset,
            min_offset: bounds.min.cast_signed(),
            max_offset: bounds.max,
            suggested_broker_id: suggested_slave.unwrap_or(BrokerData::MASTER_ID),
        };
        self.respond(to, Response::new(code, remark).with_fields(&fields).with_body(records));
    }

    fn popped(&mut self, to: Responder, popped: &Popped) {
        let (code, remark) = match &popped.limit {
            Some(limit) => (limit.code(), limit.remark()),
            None if popped.messages.is_empty() => (ResponseCode::POLLING_TIMEOUT, "NO_MESSAGE_IN_QUEUE"),
            None => (ResponseCode::SUCCESS, "FOUND"),
        };
        let lists = PopLists::new(&popped.messages, popped.is_orderly);
        let [start_offsets, message_offsets, order_counts] =
            [&lists.start_offsets, &lists.message_offsets, &lists.order_counts]
                .map(|list| (!list.is_empty()).then_some(&**list));
        let fields = PopResponse {
            pop_ms: popped.pop_ms,
            invisible_ms: millis(popped.invisible_time),
            revive_queue_id: PopHandle::revive_queue_id_for(popped.is_orderly),
            rest_count: popped.rest_count.cast_signed(),
            start_offsets,
            message_offsets,
            order_counts,
        };
        let records: Vec<_> = popped.messages.iter().map(|message| &message.record[..]).collect();
        self.respond(to, Response::new(code, remark).with_fields(&fields).with_body(records.concat()));
    }
}

fn write(now: Now, hooks: &mut [Box<dyn Hook>], endpoint: &mut Endpoint<Asked>, to: Responder, response: Response<'_>) {
    for hook in hooks {
        hook.after(now, to, &response);
    }
    endpoint.respond(to, response);
}
