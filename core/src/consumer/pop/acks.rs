//! Sending acknowledgements. One goes at once, and those that come while it is in flight share the next request.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::ToString;
use alloc::vec::Vec;

use super::response::{Handle, real_topic};
use crate::consumer::context::Context;
use crate::consumer::request::{PopCall, Purpose, TopicAtBroker};
use crate::remoting::Request;
use crate::wire::commands::{AckRequest, BatchAck, BatchAcks, PopHandle};
use crate::wire::{RequestCode, WriteFields, json};

const MAX_ACKS_PER_REQUEST: usize = 1_024;

/// It has an entry for as long as a request to that broker is in flight, with the acknowledgements that wait for it.
#[derive(Debug, Default)]
pub(super) struct Acks(BTreeMap<TopicAtBroker, VecDeque<(u64, Handle)>>);

impl Acks {
    pub(super) fn push(&mut self, context: &mut Context, at: &TopicAtBroker, sequence: u64, handle: Handle) {
        if let Some(waiting) = self.0.get_mut(at) {
            waiting.push_back((sequence, handle));
        } else {
            self.0.insert(at.clone(), [(sequence, handle)].into());
            self.send_next(context, at);
        }
    }

    /// Sends what has waited for the request that has just ended.
    pub(super) fn send_next(&mut self, context: &mut Context, at: &TopicAtBroker) {
        let Some(waiting) = self.0.get_mut(at) else { return };
        let fits = |(_, handle): &&(u64, Handle)| distance(handle).is_some();
        let batch_len = waiting.iter().take(MAX_ACKS_PER_REQUEST).take_while(fits).count();
        let (request, count) = match waiting.front() {
            None => {
                self.0.remove(at);
                return;
            }
            Some((_, handle)) if batch_len == 0 => {
                (request_about(context, at, handle, RequestCode::ACK_MESSAGE, ()), 1)
            }
            Some(_) => (batch_request(context, at, waiting.range(..batch_len).map(|(_, handle)| handle)), batch_len),
        };
        let sequences = waiting.drain(..count).map(|(sequence, _)| sequence).collect();
        context.send(at.master(), request, Purpose::Pop(PopCall::Acks { at: at.clone(), sequences }));
    }
}

/// A request that names one delivery, and has `more_fields`.
pub(super) fn request_about(
    context: &Context,
    at: &TopicAtBroker,
    handle: &Handle,
    code: RequestCode,
    more_fields: impl WriteFields,
) -> Request {
    let header = AckRequest {
        group: &context.group,
        topic: &real_topic(&context.group, &at.name, handle.retry),
        queue_id: handle.queue_id.cast_signed(),
        offset: handle.offset.cast_signed(),
        handle: &PopHandle { broker: &at.broker, ..*handle }.to_string(),
        broker_name: Some(&at.broker),
    };
    Request::new(code, &(header, more_fields))
}

/// Which bit stands for a message in a batch. `None` if it lies too far from the start of its POP for that.
fn distance(handle: &Handle) -> Option<u16> {
    handle.offset.checked_sub(handle.start_offset)?.try_into().ok()
}

fn batch_request<'a>(context: &Context, at: &TopicAtBroker, handles: impl Iterator<Item = &'a Handle>) -> Request {
    let mut entries = BTreeMap::new();
    for handle in handles {
        let PopHandle { start_offset, pop_ms, invisible_ms, revive_queue_id, retry, queue_id, .. } = *handle;
        let key = (pop_ms, queue_id, start_offset, retry, revive_queue_id, invisible_ms);
        let entry = entries.entry(key).or_insert_with(|| BatchAck {
            group: context.group.clone(),
            topic: at.name.to_string(),
            retry: retry.to_string(),
            start_offset,
            queue_id,
            revive_queue_id,
            pop_ms,
            invisible_ms,
            bits: Vec::new(),
        });
        entry.insert(distance(handle).expect("only handles that fit are in a batch"));
    }
    let body = BatchAcks { broker: Some(at.broker.to_string()), acks: entries.into_values().collect() };
    Request::new(RequestCode::BATCH_ACK_MESSAGE, &()).with_body(json::to_vec(&body))
}
