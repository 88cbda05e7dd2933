//! What `mqadmin` and other administration tools ask of a broker.
//!
//! A change is answered once it is on disk and the name servers have heard of it.

mod clients;
mod figures;
mod groups;
mod reset;
mod topics;

pub(super) use figures::Meter;
use serde::Serialize;

use super::dispatch::Handler;
use super::documents::Document;
use super::{Broker, Refusal};
use crate::remoting::{IncomingRequest, Responder, Response};
use crate::storage::{QueueName, Request};
use crate::wire::{Queue, RequestCode, json};

/// The most queues of one topic, and in one answer. That many fit in a frame.
const MAX_QUEUES: usize = 65_536;

pub(super) const HANDLERS: &[(RequestCode, Handler)] = &[
    (RequestCode::UPDATE_AND_CREATE_TOPIC, Broker::update_topic),
    (RequestCode::DELETE_TOPIC_IN_BROKER, Broker::delete_topic),
    (RequestCode::GET_TOPIC_CONFIG, Broker::show_topic),
    (RequestCode::GET_TOPIC_STATS_INFO, Broker::show_topic_stats),
    (RequestCode::GET_SYSTEM_TOPIC_LIST_FROM_BROKER, Broker::list_system_topics),
    (RequestCode::QUERY_TOPIC_CONSUME_BY_WHO, Broker::list_groups_of_topic),
    (RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, Broker::update_group),
    (RequestCode::DELETE_SUBSCRIPTIONGROUP, Broker::delete_group),
    (RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG, Broker::show_group),
    (RequestCode::GET_CONSUME_STATS, Broker::show_progress),
    (RequestCode::QUERY_TOPICS_BY_CONSUMER, Broker::list_topics_of_group),
    (RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, Broker::reset_offsets),
    (RequestCode::GET_CONSUMER_CONNECTION_LIST, Broker::list_consumers),
    (RequestCode::GET_PRODUCER_CONNECTION_LIST, Broker::list_producers),
    (RequestCode::GET_CONSUMER_RUNNING_INFO, Broker::relay_status_request),
    (RequestCode::CONSUME_MESSAGE_DIRECTLY, Broker::relay_message),
    (RequestCode::GET_BROKER_CONFIG, Broker::show_settings),
    (RequestCode::GET_BROKER_RUNTIME_INFO, Broker::show_figures),
    (RequestCode::GET_ALL_TOPIC_CONFIG, |broker, request| broker.show_document(request, Document::Topics)),
    (RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, |broker, request| broker.show_document(request, Document::Groups)),
    (RequestCode::GET_ALL_CONSUMER_OFFSET, |broker, request| broker.show_document(request, Document::Offsets)),
    (RequestCode::GET_ALL_DELAY_OFFSET, |broker, request| broker.show_document(request, Document::DelayOffsets)),
];

impl Broker {
    fn show_document(&mut self, request: &IncomingRequest, document: Document) -> Result<(), Refusal> {
        self.answer(request.responder(), Response::success().with_body(self.render(document)));
        Ok(())
    }

    /// Returns what a processor does, so that it can end one.
    fn answer_json(&mut self, to: Responder, body: &impl Serialize) -> Result<(), Refusal> {
        self.answer(to, Response::success().with_body(json::to_vec(body)));
        Ok(())
    }

    fn own_queue(&self, topic: &str, id: u32) -> Queue {
        Queue::new(topic, &*self.config.name, id)
    }
}

/// Asks when the message just before `offset` was stored.
fn store_time_before(queue: &Queue, offset: u64) -> Request {
    // Before 0 comes a position that no queue holds.
    Request::StoreTime { queue: QueueName::new(queue.topic.clone(), queue.id), offset: offset.wrapping_sub(1) }
}

/// Apache's broker sets no such limit, so a topic that it left here may pass it.
fn check_queue_count(count: usize) -> Result<(), Refusal> {
    if count > MAX_QUEUES {
        return Err(Refusal::error(format_args!("one answer covers at most {MAX_QUEUES} queues, not {count}")));
    }
    Ok(())
}
