//! The remoting request that does the same as a call. Hooks see a call as that request, so one hook serves both.

use alloc::string::String;
use alloc::vec::Vec;

use super::ids::{Handle, TransactionId};
use super::request::{Call, Invisibility, NewRecord, Role};
use crate::broker::common::clock::millis;
use crate::message::{BatchEntry, TransactionState};
use crate::wire::commands::{
    AckRequest, ChangeInvisibleTimeRequest, ConsumeType, ConsumerData, EndTransactionRequest, Heartbeat, PopRequest,
    ProducerData, RecallRequest, RouteRequest, SendBackRequest, SendRequest, Subscription, UnregisterClientRequest,
};
use crate::wire::{Frame, Head, RequestCode, json};

/// `None` for a call that only waits for the broker to speak, which hooks do not see.
pub(super) fn code(call: &Call) -> Option<RequestCode> {
    Some(match call {
        Call::Route { .. } | Call::Assignment { .. } => RequestCode::GET_ROUTEINFO_BY_TOPIC,
        Call::Join(_) | Call::Heartbeat { .. } => RequestCode::HEART_BEAT,
        Call::Leave => RequestCode::UNREGISTER_CLIENT,
        Call::AwaitCheckBack => return None,
        Call::Send { .. } => RequestCode::SEND_MESSAGE,
        Call::EndTransaction { .. } => RequestCode::END_TRANSACTION,
        Call::Recall { .. } => RequestCode::RECALL_MESSAGE,
        Call::Receive { .. } => RequestCode::POP_MESSAGE,
        Call::Acknowledge { .. } => RequestCode::ACK_MESSAGE,
        Call::ChangeInvisibleTime { .. } => RequestCode::CHANGE_MESSAGE_INVISIBLETIME,
        Call::DeadLetter { .. } => RequestCode::CONSUMER_SEND_MSG_BACK,
    })
}

/// The request of the client `client_id` to the broker `broker`. Of several acknowledgements it shows the first.
pub(super) fn frame(head: Head, client_id: &str, broker: &str, call: &Call) -> Frame {
    let beat = |role: &Role| Frame::new(head, &()).with_body(json::to_vec(&heartbeat(client_id, role)));
    match call {
        Call::Route { topic } | Call::Assignment { topic, .. } => {
            Frame::new(head, &RouteRequest { topic, ..RouteRequest::default() })
        }
        Call::Join(role) => beat(role),
        Call::Heartbeat { group: Some(group) } => {
            beat(&Role::Consumer { group: group.clone(), subscriptions: [].into() })
        }
        Call::Heartbeat { group: None } | Call::AwaitCheckBack => beat(&Role::Producer { topics: Vec::new() }),
        Call::Leave => Frame::new(head, &UnregisterClientRequest { client_id, ..UnregisterClientRequest::default() }),
        Call::Send { topic, messages } => {
            let header = SendRequest { producer_group: topic, topic, queue_id: -1, ..SendRequest::default() };
            match &messages[..] {
                [NewRecord { properties, body, born_ms, .. }] => {
                    let (properties, born_ms) = (Some(properties.as_str()), born_ms.unwrap_or(0));
                    Frame::new(head, &SendRequest { properties, born_ms, ..header }).with_body(body.clone())
                }
                _ => Frame::new(head, &SendRequest { batch: Some(true), ..header }).with_body(batch(messages)),
            }
        }
        Call::EndTransaction { topic, message_id, transaction_id, commits } => {
            let id = TransactionId::parse(transaction_id).ok();
            let header = EndTransactionRequest {
                producer_group: topic,
                queue_offset: id.map_or(0, |id| id.queue_offset),
                log_offset: id.map_or(0, |id| id.log_offset),
                decision: decision(*commits),
                unique_key: Some(message_id),
                transaction_id: Some(transaction_id),
                topic: Some(topic),
                ..EndTransactionRequest::default()
            };
            Frame::new(head, &header)
        }
        Call::Recall { topic, handle } => {
            Frame::new(head, &RecallRequest { topic, handle, ..RecallRequest::default() })
        }
        Call::Receive { group, topic, filter, max_count, invisibility, wait, attempt_id } => {
            let (expression_type, expression) = filter.parts();
            let header = PopRequest {
                group,
                topic,
                queue_id: -1,
                max_count: (*max_count).try_into().unwrap_or(i32::MAX),
                invisible_ms: if let Invisibility::For(time) = invisibility { millis(*time) } else { 0 },
                wait_ms: millis(*wait),
                expression_type: Some(expression_type),
                expression: Some(expression),
                attempt_id: attempt_id.as_deref(),
                ..PopRequest::default()
            };
            Frame::new(head, &header)
        }
        Call::Acknowledge { group, topic, handles } => {
            Frame::new(head, &ack(group, topic, handles.first().map_or("", String::as_str), broker))
        }
        Call::ChangeInvisibleTime { group, topic, handle, invisible_time, is_counted } => {
            let change =
                ChangeInvisibleTimeRequest { invisible_ms: millis(*invisible_time), suspend: Some(!is_counted) };
            Frame::new(head, &(ack(group, topic, handle, broker), change))
        }
        Call::DeadLetter { group, topic, handle } => {
            let log_offset = Handle::parse(handle, broker).map_or(0, |handle| handle.log_offset);
            let topic = Some(&**topic);
            Frame::new(
                head,
                &SendBackRequest { group, log_offset, delay_level: -1, topic, ..SendBackRequest::default() },
            )
        }
    }
}

/// The heartbeat by which a client takes `role`. As on Apache's proxy, a producer's groups are named after its topics.
pub(super) fn heartbeat(client_id: &str, role: &Role) -> Heartbeat {
    let mut heartbeat = Heartbeat { client_id: client_id.into(), ..Heartbeat::default() };
    match role {
        Role::Producer { topics } => {
            heartbeat.producers = topics.iter().map(|topic| ProducerData { group: topic.clone() }).collect();
        }
        Role::Consumer { group, subscriptions } => {
            let subscriptions = subscriptions.iter().map(|(topic, filter)| {
                let (expression_type, expression) = filter.parts();
                let (expression_type, expression) = (Some(expression_type.into()), expression.into());
                Subscription { topic: topic.clone(), expression, expression_type, ..Subscription::default() }
            });
            heartbeat.consumers.push(ConsumerData { subscriptions: subscriptions.collect(), ..consumer(group) });
        }
    }
    heartbeat
}

pub(super) fn consumer(group: &str) -> ConsumerData {
    ConsumerData { group: group.into(), consume_type: ConsumeType::Pop, ..Default::default() }
}

pub(super) fn decision(commits: bool) -> TransactionState {
    if commits { TransactionState::Commit } else { TransactionState::Rollback }
}

/// The body of a batch. Each message's properties must be within the limit of a record's.
pub(super) fn batch(messages: &[NewRecord]) -> Vec<u8> {
    let mut batch = Vec::new();
    for message in messages {
        BatchEntry::new(&message.body).with_properties(message.properties.view()).encode(&mut batch);
    }
    batch
}

fn ack<'a>(group: &'a str, topic: &'a str, handle: &'a str, broker: &str) -> AckRequest<'a> {
    let pop = Handle::parse(handle, broker).map(|handle| handle.pop).unwrap_or_default();
    let (queue_id, offset) = (pop.queue_id.cast_signed(), pop.offset.cast_signed());
    AckRequest { group, topic, queue_id, offset, handle, broker_name: None }
}
