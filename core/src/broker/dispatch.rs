//! From a request to its processor, and from a response back to the peer, past the hooks both ways.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use serde::de::DeserializeOwned;

use super::{Broker, Context, Hook, IncomingMessage, Processor, Refusal, Verdict};
use crate::message::PropertiesBuf;
use crate::remoting::{Endpoint, Failure, IncomingRequest, Request, Responder, Response};
use crate::wire::commands::SendRequest;
use crate::wire::{Frame, RequestCode, ResponseCode, json};
use crate::{ConnectionId, Now};

impl Broker {
    /// Serves `code` with `processor`, in place of whatever served it.
    pub fn set_processor(&mut self, code: RequestCode, processor: impl Processor) {
        self.dispatch.table.insert(code, Entry::Custom(Box::new(processor)));
    }

    /// Serves every code that has no processor of its own. Otherwise those get code 3.
    pub fn set_default_processor(&mut self, processor: impl Processor) {
        self.dispatch.default = Entry::Custom(Box::new(processor));
    }

    /// Adds a hook, after those that are there.
    pub fn add_hook(&mut self, hook: impl Hook) {
        self.dispatch.hooks.push(Box::new(hook));
    }

    /// The codes that have a processor of their own, in rising order.
    pub fn request_codes(&self) -> impl Iterator<Item = RequestCode> {
        self.dispatch.table.keys().copied()
    }

    /// Gives a request that a hook has [held](Verdict::Hold) to its processor.
    pub fn process(&mut self, now: Now, request: &IncomingRequest) {
        self.now = now;
        self.run_processor(request);
        self.advance(now);
    }

    /// Answers a request that a processor or a hook has left for later.
    pub fn respond(&mut self, now: Now, to: Responder, response: Response<'_>) {
        self.now = now;
        self.answer(to, response);
        self.advance(now);
    }
}

/// A built-in processor.
pub(super) type Handler = fn(&mut Broker, &IncomingRequest) -> Result<(), Refusal>;

/// What to do when a request of ours ends.
pub(super) type OnAnswer = Box<dyn FnOnce(&mut Broker, Result<Frame, Failure>) + Send>;

const HANDLERS: &[(RequestCode, Handler)] = &[
    (RequestCode::SEND_MESSAGE, Broker::send),
    (RequestCode::SEND_MESSAGE_V2, Broker::send),
    (RequestCode::SEND_BATCH_MESSAGE, Broker::send),
    (RequestCode::SEND_REPLY_MESSAGE, Broker::send_reply),
    (RequestCode::SEND_REPLY_MESSAGE_V2, Broker::send_reply),
    (RequestCode::CONSUMER_SEND_MSG_BACK, Broker::send_back),
    (RequestCode::END_TRANSACTION, Broker::end_transaction),
    (RequestCode::PULL_MESSAGE, Broker::pull),
    (RequestCode::LITE_PULL_MESSAGE, Broker::pull),
    (RequestCode::CHECK_CLIENT_CONFIG, Broker::check_subscription),
    (RequestCode::HEART_BEAT, Broker::heartbeat),
    (RequestCode::UNREGISTER_CLIENT, Broker::unregister_client),
    (RequestCode::GET_CONSUMER_LIST_BY_GROUP, Broker::list_members),
    (RequestCode::LOCK_BATCH_MQ, Broker::lock_queues),
    (RequestCode::UNLOCK_BATCH_MQ, Broker::unlock_queues),
    (RequestCode::QUERY_CONSUMER_OFFSET, Broker::query_offset),
    (RequestCode::UPDATE_CONSUMER_OFFSET, Broker::commit_offset),
    (RequestCode::GET_MIN_OFFSET, Broker::min_offset),
    (RequestCode::GET_MAX_OFFSET, Broker::max_offset),
    (RequestCode::SEARCH_OFFSET_BY_TIMESTAMP, Broker::search_offset),
    (RequestCode::GET_EARLIEST_MSG_STORETIME, Broker::earliest_store_time),
    (RequestCode::QUERY_MESSAGE, Broker::query_message),
    (RequestCode::VIEW_MESSAGE_BY_ID, Broker::view_message),
];

/// How long a client has to take a request of ours, and to answer it.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many requests of ours may wait for clients.
const MAX_CLIENT_REQUESTS: usize = 65_536;

pub(super) struct Dispatch {
    table: BTreeMap<RequestCode, Entry>,
    default: Entry,
    pub(super) hooks: Vec<Box<dyn Hook>>,
}

enum Entry {
    BuiltIn(Handler),
    Custom(Box<dyn Processor>),
}

impl Dispatch {
    pub(super) fn new() -> Self {
        let table = HANDLERS
            .iter()
            .chain(super::admin::HANDLERS)
            .map(|&(code, handler)| (code, Entry::BuiltIn(handler)))
            .collect();
        Self { table, default: Entry::BuiltIn(Broker::unsupported), hooks: Vec::new() }
    }

    pub(super) fn replace(&mut self, code: RequestCode, handler: Handler) {
        self.table.insert(code, Entry::BuiltIn(handler));
    }

    pub(super) fn before_send(
        &mut self,
        &SendRequest { producer_group, topic, .. }: &SendRequest<'_>,
        body: &[u8],
        properties: &mut PropertiesBuf,
    ) -> Result<(), Refusal> {
        let mut hooks = self.hooks.iter_mut();
        hooks.try_for_each(|hook| hook.before_send(IncomingMessage { producer_group, topic, body, properties }))
    }

    pub(super) fn context<'a>(&'a mut self, now: Now, endpoint: &'a mut Endpoint<Option<OnAnswer>>) -> Context<'a> {
        Context { now, endpoint, hooks: &mut self.hooks }
    }
}

impl Broker {
    pub(super) fn receive(&mut self, request: &IncomingRequest) {
        self.stats.requests += 1;
        if let Err(refusal) = self.admit(request) {
            return self.refuse(request.responder(), refusal);
        }
        let mut verdicts = self.dispatch.hooks.iter_mut().map(|hook| hook.before(self.now, request));
        match verdicts.find(|verdict| *verdict != Verdict::Proceed).unwrap_or(Verdict::Proceed) {
            Verdict::Proceed => self.run_processor(request),
            Verdict::Refuse(refusal) => self.refuse(request.responder(), refusal),
            Verdict::Hold => {}
            Verdict::Disconnect => self.endpoint.close(request.connection),
        }
    }

    /// Reads a request's JSON body.
    pub(super) fn body_of<T: DeserializeOwned>(&self, request: &IncomingRequest) -> Result<T, Refusal> {
        Ok(json::from_slice_to_depth(&request.frame.body, self.config.max_json_depth as usize)?)
    }

    pub(super) fn answer(&mut self, to: Responder, response: Response<'_>) {
        self.dispatch.context(self.now, &mut self.endpoint).respond(to, response);
    }

    pub(super) fn refuse(&mut self, to: Responder, refusal: impl Into<Refusal>) {
        let Refusal { code, remark } = refusal.into();
        self.stats.refusals += 1;
        self.stats.busy_refusals += u64::from(code == ResponseCode::SYSTEM_BUSY);
        self.answer(to, Response::new(code, &remark));
    }

    /// Sends a client a request, and has `then` deal with its end.
    pub(super) fn ask(
        &mut self,
        client: ConnectionId,
        request: Request,
        then: impl FnOnce(&mut Self, Result<Frame, Failure>) + Send + 'static,
    ) -> Result<(), Refusal> {
        if self.endpoint.request_count() >= MAX_CLIENT_REQUESTS {
            return Err(Refusal::busy(format_args!("{MAX_CLIENT_REQUESTS} requests are waiting for clients")));
        }
        self.endpoint.request(client, request, self.now.monotonic + CLIENT_TIMEOUT, Some(Box::new(then)));
        Ok(())
    }

    /// Sends a client a oneway request, if there is room for one.
    pub(super) fn tell(&mut self, client: ConnectionId, request: Request) {
        if self.endpoint.request_count() < MAX_CLIENT_REQUESTS {
            self.endpoint.request(client, request.oneway(), self.now.monotonic + CLIENT_TIMEOUT, None);
        }
    }

    fn run_processor(&mut self, request: &IncomingRequest) {
        let Dispatch { table, default, hooks } = &mut self.dispatch;
        let result = match table.get_mut(&request.frame.request_code()).unwrap_or(default) {
            _ if self.phase != super::Phase::Serving => {
                Err(Refusal::new(ResponseCode::SERVICE_NOT_AVAILABLE, "the broker is shutting down"))
            }
            &mut Entry::BuiltIn(handler) => handler(self, request),
            Entry::Custom(processor) => {
                processor.process(&mut Context { now: self.now, endpoint: &mut self.endpoint, hooks }, request)
            }
        };
        if let Err(refusal) = result {
            self.refuse(request.responder(), refusal);
        }
    }

    fn unsupported(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let remark = format_args!(" request type {} not supported", request.frame.head.code);
        Err(Refusal::new(ResponseCode::REQUEST_CODE_NOT_SUPPORTED, remark))
    }
}
