//! The calls of a producer.

use std::mem;

use bytes::Bytes;
use ogive_core::broker::call::{Call, CallError, MessageKind, NewRecord, Reply};
use ogive_core::wire::MAX_FRAME_BYTES;
use prost::Message as _;

use super::incoming;
use super::status::{self, Failed, code, failure};
use crate::messages::{
    EndTransactionRequest, Message, RecallMessageRequest, SendMessageRequest, SendMessageResponse, SendResult, name_of,
    resolution,
};

const MAX_MESSAGES: usize = 4096;
/// A key and a length.
const EMPTY_MESSAGE_BYTES: usize = 2;
/// The most that a send takes beside its bodies.
const MAX_OTHER_BYTES: usize = 2 << 20;

/// The id of each message of a send, with the index of the call that stores it.
#[derive(Debug)]
pub(super) struct Sent(Vec<(usize, String)>);

/// A send with nothing of its messages, which therefore takes no memory.
#[derive(prost::Message)]
struct Counted {
    #[prost(message, repeated, tag = 1)]
    messages: Vec<()>,
}

/// A send with only the bodies of its messages, which share its bytes.
#[derive(prost::Message)]
struct Bodies {
    #[prost(message, repeated, tag = 1)]
    messages: Vec<Body>,
}

#[derive(prost::Message)]
struct Body {
    #[prost(bytes = "bytes", tag = 4)]
    bytes: Bytes,
}

pub(super) fn decode_send(request: Bytes) -> Result<SendMessageRequest, Failed> {
    if request.len() > MAX_MESSAGES * EMPTY_MESSAGE_BYTES {
        check_shape(&request)?;
    }
    // Most sends have one message. A list would begin with room for four, and they are large.
    let mut send = SendMessageRequest { messages: Vec::with_capacity(1) };
    send.merge(request).map_err(status::malformed)?;
    Ok(send)
}

/// Refuses a send that would take far more memory when decoded than it does now, as a list of empty messages would.
fn check_shape(request: &Bytes) -> Result<(), Failed> {
    if Counted::decode(&request[..]).map_err(status::malformed)?.messages.len() > MAX_MESSAGES {
        return Err(failure(code::BAD_REQUEST, format_args!("one request sends at most {MAX_MESSAGES} messages")));
    }
    if request.len() <= MAX_OTHER_BYTES {
        return Ok(());
    }
    let bodies = Bodies::decode(request.clone()).map_err(status::malformed)?.messages;
    if request.len() - bodies.iter().map(|body| body.bytes.len()).sum::<usize>() > MAX_OTHER_BYTES {
        let limit = format_args!("one request has at most {MAX_OTHER_BYTES} bytes beside its bodies");
        return Err(failure(code::MESSAGE_PROPERTIES_TOO_LARGE, limit));
    }
    Ok(())
}

/// Neighbours that go straight to the same queue share a call, and so are stored together or not at all.
pub(super) fn read_send(mut request: SendMessageRequest) -> Result<(Vec<Call>, Sent), Failed> {
    let mut topics = request.messages.iter().map(|message| message.topic.as_ref().map_or("", |topic| &topic.name));
    let topic = topics.next().ok_or_else(|| failure(code::MESSAGE_CORRUPTED, "the request has no message"))?;
    if topics.any(|other| other != topic) {
        return Err(failure(code::MESSAGE_CORRUPTED, "the messages of one request are for one topic"));
    }

    let mut room = MAX_FRAME_BYTES;
    let (mut calls, mut ids) = (Vec::with_capacity(1), Vec::with_capacity(request.messages.len()));
    // The message group of the last call, if that can take more messages.
    let mut open_batch = None;
    for Message { topic, user_properties, system, body } in &mut request.messages {
        let system = system.get_or_insert_default();
        let properties = incoming::properties(user_properties, system)?;
        let body = incoming::plain_body(mem::take(body), system, &mut room)?;
        let record = NewRecord::new(properties, body, system.born_time.map(|time| time.millis()));
        let is_direct = matches!(record.kind(), MessageKind::Normal | MessageKind::Fifo);
        let batch = is_direct.then(|| system.message_group.take().unwrap_or_default());
        match calls.last_mut().filter(|_| is_direct && batch == open_batch) {
            Some(Call::Send { messages, .. }) => messages.push(record),
            _ => calls.push(Call::Send { topic: name_of(topic.take()), messages: vec![record] }),
        }
        ids.push((calls.len() - 1, mem::take(&mut system.message_id)));
        open_batch = batch;
    }
    Ok((calls, Sent(ids)))
}

impl Sent {
    /// An entry for each message.
    pub(super) fn response(self, results: Vec<Result<Reply, CallError>>) -> SendMessageResponse {
        let mut entries = Vec::with_capacity(self.0.len());
        let mut ids = self.0.into_iter().peekable();
        for (call_index, result) in results.into_iter().enumerate() {
            let (failed, receipts) = match result {
                Ok(Reply::Stored(receipts)) => (None, receipts),
                Ok(_) => (Some(failure(code::INTERNAL_SERVER_ERROR, "the broker has given no receipt")), Vec::new()),
                Err(error) => (Some(status::of(&error)), Vec::new()),
            };
            let mut receipts = receipts.into_iter();
            while let Some((_, message_id)) = ids.next_if(|&(index, _)| index == call_index) {
                let status = failed.clone().unwrap_or_else(status::ok);
                let mut entry = SendResult { status, message_id, ..SendResult::default() };
                if let Some(receipt) = receipts.next() {
                    entry.offset = receipt.queue_offset.cast_signed();
                    entry.transaction_id = receipt.transaction_id.unwrap_or_default();
                    entry.recall_handle = receipt.recall_handle.unwrap_or_default();
                }
                entries.push(entry);
            }
        }
        SendMessageResponse { status: status::overall(entries.iter().map(|entry| &entry.status)), entries }
    }
}

/// `None` if the producer does not know yet, which leaves the transaction open.
pub(super) fn read_end(request: EndTransactionRequest) -> Result<Option<Call>, Failed> {
    let EndTransactionRequest { topic, message_id, transaction_id, resolution } = request;
    if transaction_id.trim().is_empty() {
        return Err(failure(code::INVALID_TRANSACTION_ID, "the transaction id is blank"));
    }
    let is_decided = matches!(resolution, resolution::COMMIT | resolution::ROLLBACK);
    let commits = resolution == resolution::COMMIT;
    Ok(is_decided.then(|| Call::EndTransaction { topic: name_of(topic), message_id, transaction_id, commits }))
}

pub(super) fn read_recall(request: RecallMessageRequest) -> Call {
    Call::Recall { topic: name_of(request.topic), handle: request.handle }
}
