//! Writing the broker's own requests to its clients, and passing on what they answer.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use serde::Serialize;

use super::responses::Responses;
use crate::ConnectionId;
use crate::broker::common::{Environment, Refusal, ReplyTo};
use crate::broker::parts::Parts;
use crate::broker::schedule::to_real_queue;
use crate::broker::work::{Asked, ClientRequest, OffsetsReset, PushedReply};
use crate::message::{Record, property};
use crate::remoting::{Endpoint, Failure, FailureCause, Request, Response};
use crate::wire::commands::{
    CheckTransactionRequest, MembersRequest, PushReplyRequest, ResetOffsetRequest, ResetOffsets, SendResponse,
};
use crate::wire::{Frame, Language, Queue, RequestCode, ResponseCode, json};

/// How long a client has to take a request of ours, and to answer it.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many requests of ours may wait for clients.
const MAX_CLIENT_REQUESTS: usize = 65_536;

pub(crate) fn ask_client(parts: &mut Parts, endpoint: &mut Endpoint<Asked>, request: ClientRequest) {
    let env = &parts.env;
    match request {
        ClientRequest::MembersChanged { group, members } => {
            let request = Request::new(RequestCode::NOTIFY_CONSUMER_IDS_CHANGED, &MembersRequest { group: &group });
            // A member that misses this finds out by itself, at its next rebalance.
            for member in members {
                drop(ask(env, endpoint, member, request.clone().oneway(), Asked::Nothing));
            }
        }
        ClientRequest::OffsetsReset(reset) => {
            let OffsetsReset { group, topic, time_ms, offsets, members } = &*reset;
            let header =
                ResetOffsetRequest { topic, group, time_ms: *time_ms, force: Some(true), ..Default::default() };
            let request =
                |body| Request::new(RequestCode::RESET_CONSUMER_CLIENT_OFFSET, &header).with_body(body).oneway();
            let (as_map, as_list) = (request(json::to_vec(offsets)), request(list_for_cpp(offsets)));
            for &(member, language) in members {
                let request = if language == Language::CPP { &as_list } else { &as_map };
                drop(ask(env, endpoint, member, request.clone(), Asked::Nothing));
            }
        }
        // The schedule limits these itself, and must hear of the end of each.
        ClientRequest::CheckTransaction { check_back, half } => match check_back_request(env, &half) {
            Some(request) => {
                let deadline = env.now.monotonic + CLIENT_TIMEOUT;
                endpoint.request(check_back.producer, request, deadline, Asked::CheckBack(check_back));
            }
            None => parts.schedule.handle_check_back_end(env, check_back, true),
        },
        ClientRequest::PushReply(reply) => {
            if let Err(refusal) = push_reply(env, endpoint, &reply) {
                parts.outbox.refuse(reply.to, refusal);
            }
        }
        ClientRequest::Relay { to, consumer, request } => {
            if let Err(refusal) = ask(env, endpoint, consumer, *request, Asked::Relayed { to }) {
                parts.outbox.refuse(to, refusal);
            }
        }
    }
}

/// Tells the sender of a reply how its push to the requester has ended.
pub(crate) fn answer_reply_sender(
    parts: &mut Parts,
    endpoint: &mut Endpoint<Asked>,
    to: ReplyTo,
    queue_id: u32,
    answer: Result<Frame, Failure>,
) {
    let refusal = match answer.map(|response| response.response_code()) {
        Ok(ResponseCode::SUCCESS) => {
            let fields = SendResponse { offset_ids: "0", queue_id: queue_id.cast_signed(), ..SendResponse::default() };
            return Responses::new(parts, endpoint).sent(to.responder, ResponseCode::SUCCESS, fields);
        }
        Ok(code) => Refusal::error(format_args!("the requester answered the reply with {code}")),
        Err(failure) => Refusal::error(format_args!("pushing the reply failed: {failure}")),
    };
    parts.outbox.refuse(to, refusal);
}

/// Gives a tool the response of the consumer to which its request was passed on.
pub(crate) fn answer_tool(
    parts: &mut Parts,
    endpoint: &mut Endpoint<Asked>,
    to: ReplyTo,
    answer: Result<Frame, Failure>,
) {
    match answer {
        Ok(frame) => {
            let remark = frame.remark();
            let response = Response::new(frame.response_code(), &remark).with_fields(&frame.fields);
            Responses::new(parts, endpoint).respond(to.responder, response.with_body(frame.body.clone()));
        }
        Err(failure) => {
            let timed_out = failure.cause == FailureCause::TimedOut;
            let code = if timed_out { ResponseCode::CONSUME_MSG_TIMEOUT } else { ResponseCode::SYSTEM_ERROR };
            parts.outbox.refuse(to, Refusal::new(code, format_args!("asking the consumer failed: {failure}")));
        }
    }
}

/// Sends a client a request, unless too much is waiting for it or for all clients.
fn ask(
    env: &Environment,
    endpoint: &mut Endpoint<Asked>,
    client: ConnectionId,
    request: Request,
    asked: Asked,
) -> Result<(), Refusal> {
    if endpoint.request_count() >= MAX_CLIENT_REQUESTS {
        return Err(Refusal::busy(format_args!("{MAX_CLIENT_REQUESTS} requests are waiting for clients")));
    }
    let backlog = endpoint.backlog_bytes(client);
    if backlog >= env.budget.max_backlog_bytes() {
        return Err(Refusal::busy(format_args!("the client that this is for has {backlog} bytes yet to read")));
    }
    endpoint.request(client, request, env.now.monotonic + CLIENT_TIMEOUT, asked);
    Ok(())
}

fn push_reply(env: &Environment, endpoint: &mut Endpoint<Asked>, reply: &PushedReply) -> Result<(), Refusal> {
    let (record, _) = Record::parse_unchecked(&reply.record)?;
    let header = PushReplyRequest {
        producer_group: &reply.producer_group,
        topic: record.topic,
        template_topic: reply.template_topic.as_deref(),
        template_queue_count: reply.template_queue_count,
        queue_id: record.queue_id.cast_signed(),
        sys_flag: record.sys_flag,
        born_ms: record.born_ms,
        flag: record.flag,
        properties: Some(&record.properties.to_text()),
        // The Java client fails on a push without these two.
        reconsume_times: Some(record.reconsume_times),
        unit_mode: Some(false),
        born_host: &record.born_host.to_string(),
        store_host: &record.store_host.to_string(),
        store_ms: record.store_ms,
    };
    let request = Request::new(RequestCode::PUSH_REPLY_MESSAGE_TO_CLIENT, &header);
    let asked = Asked::PushedReply { to: reply.to, queue_id: record.queue_id };
    ask(env, endpoint, reply.requester, request.with_body(reply.record.slice_ref(record.body)), asked)
}

/// `None` if `half` is damaged.
fn check_back_request(env: &Environment, half: &[u8]) -> Option<Request> {
    let (half, _) = Record::parse_unchecked(half).ok()?;
    let mut body = Vec::with_capacity(half.encoded_len());
    to_real_queue(half)?.encode(&mut body);
    let unique_key = half.properties.get(property::UNIQUE_KEY);
    let header = CheckTransactionRequest {
        queue_offset: half.queue_offset,
        log_offset: half.log_offset,
        unique_key,
        transaction_id: unique_key,
        offset_id: Some(&half.offset_id().to_string()),
        broker_name: Some(&env.config.name),
        topic: None,
    };
    Some(Request::new(RequestCode::CHECK_TRANSACTION_STATE, &header).with_body(body).oneway())
}

/// The C++ client cannot read a map whose keys are objects.
fn list_for_cpp(moved: &ResetOffsets) -> Vec<u8> {
    #[derive(Serialize)]
    struct Entry<'a> {
        #[serde(flatten)]
        queue: &'a Queue,
        offset: u64,
    }
    let entries: Vec<_> = moved.offsets.iter().map(|(queue, &offset)| Entry { queue, offset }).collect();
    json::to_vec(&serde_json::json!({ "offsetTable": entries }))
}
