//! Where frames become operations, and results become frames. No other folder of the broker reads a client's frame.
//!
//! A request passes access control, then the hooks, and then goes to a user's processor or to the handler in its row of
//! the [`table`].

mod access;
mod client_requests;
mod handlers;
mod pop_lists;
mod processor;
mod responses;
mod rights;
mod table;
mod waiting;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;

pub(super) use access::Access;
pub(super) use client_requests::{answer_reply_sender, answer_tool, ask_client};
use handlers::{Input, Served};
use processor::Calls;
pub use processor::{Context, Outcome, Processor};
pub(super) use responses::Responses;
use table::Row;
use waiting::Waiting;

use super::common::{Caller, Refusal, ReplyTo, Verdict};
use super::config::BrokerConfig;
use super::parts::Parts;
use super::work::{Answer, Asked};
use crate::remoting::{Endpoint, IncomingRequest, Response};
use crate::wire::{RequestCode, ResponseCode};

pub(super) struct Dispatch {
    pub(super) access: Access,
    rows: BTreeMap<RequestCode, &'static Row>,
    processors: BTreeMap<RequestCode, Box<dyn Processor>>,
    /// Serves the codes that have neither a row nor a processor.
    default_processor: Option<Box<dyn Processor>>,
    calls: Calls,
    waiting: Waiting,
    /// A buffer that the response to every send uses and leaves for the next.
    offset_ids: String,
}

impl Dispatch {
    pub(super) fn new(config: &BrokerConfig) -> Self {
        Self {
            access: Access::new(config.access_control),
            rows: table::ROWS.iter().map(|row| (row.code, row)).collect(),
            processors: BTreeMap::new(),
            default_processor: None,
            calls: Calls::default(),
            waiting: Waiting::default(),
            offset_ids: String::new(),
        }
    }

    pub(super) fn set_processor(&mut self, code: RequestCode, processor: Box<dyn Processor>) {
        self.processors.insert(code, processor);
    }

    pub(super) fn set_default_processor(&mut self, processor: Box<dyn Processor>) {
        self.default_processor = Some(processor);
    }

    pub(super) fn request_codes(&self) -> BTreeSet<RequestCode> {
        self.rows.keys().chain(self.processors.keys()).copied().collect()
    }

    /// Takes a request that has just arrived.
    pub(super) fn receive(&mut self, parts: &mut Parts, endpoint: &mut Endpoint<Asked>, request: &IncomingRequest) {
        parts.env.stats.requests += 1;
        if let Some(controller) = &mut parts.controller
            && request.frame.request_code() == RequestCode::NOTIFY_BROKER_ROLE_CHANGED
        {
            // The controller has no account, and the notice is believed no further than to ask the controller.
            controller.handle_notice();
            Responses::new(parts, endpoint).respond(request.responder(), Response::success());
        } else if !parts.schedule.redelivery.is_replaying() {
            self.admit(parts, endpoint, request, true);
        } else if let Err(refusal) = self.waiting.push(&parts.env.budget, request) {
            Responses::new(parts, endpoint).refuse(request.responder(), &refusal);
        }
    }

    /// Takes a request that came while the broker was starting, if it can be served now. Returns whether there was one.
    pub(super) fn receive_waiting(&mut self, parts: &mut Parts, endpoint: &mut Endpoint<Asked>) -> bool {
        if parts.schedule.redelivery.is_replaying() {
            return false;
        }
        let Some(request) = self.waiting.pop() else { return false };
        let is_connected = endpoint.addresses(request.connection).is_some();
        self.admit(parts, endpoint, &request, is_connected);
        true
    }

    /// Takes a request through access control and the hooks.
    fn admit(
        &mut self,
        parts: &mut Parts,
        endpoint: &mut Endpoint<Asked>,
        request: &IncomingRequest,
        is_connected: bool,
    ) {
        let row = self.rows.get(&request.frame.request_code()).copied();
        let right = row.map_or(rights::admin as rights::Right, |row| row.right);
        let served = self.access.admit(&mut parts.env, request, right).and_then(|identity| {
            match Verdict::of(&mut parts.hooks, parts.env.now, request) {
                Verdict::Proceed => self.serve(
                    parts,
                    endpoint,
                    &Caller { is_connected, ..Caller::new(request, identity) },
                    request,
                    row,
                ),
                Verdict::Refuse(refusal) => Err(refusal),
                Verdict::Hold => Ok(()),
                Verdict::Disconnect => {
                    endpoint.close(request.connection);
                    Ok(())
                }
            }
        });
        if let Err(refusal) = served {
            Responses::new(parts, endpoint).refuse(request.responder(), &refusal);
        }
    }

    /// Serves a request that a hook has held.
    pub(super) fn process_held(
        &mut self,
        parts: &mut Parts,
        endpoint: &mut Endpoint<Asked>,
        request: &IncomingRequest,
    ) {
        let row = self.rows.get(&request.frame.request_code()).copied();
        let served = self.access.identify_again(request).and_then(|identity| {
            let is_connected = endpoint.addresses(request.connection).is_some();
            self.serve(parts, endpoint, &Caller { is_connected, ..Caller::new(request, identity) }, request, row)
        });
        if let Err(refusal) = served {
            Responses::new(parts, endpoint).refuse(request.responder(), &refusal);
        }
    }

    /// Gives the result of an operation to the client, or to the processor that has called it.
    pub(super) fn answer(
        &mut self,
        parts: &mut Parts,
        endpoint: &mut Endpoint<Asked>,
        to: ReplyTo,
        result: Result<Answer, Refusal>,
    ) {
        let result = match to.call {
            None => {
                result.map(|answer| Responses::new(parts, endpoint).answer(to.responder, answer, &mut self.offset_ids))
            }
            Some(call) => {
                let code = RequestCode(to.responder.request().code);
                let processor = self.processors.get_mut(&code).or(self.default_processor.as_mut());
                let Some((processor, caller)) = processor.zip(self.calls.end(call)) else { return };
                let mut context = Context::new(parts, endpoint, &mut self.calls, &caller);
                processor.resume(&mut context, call, result.map(Outcome::of))
            }
        };
        if let Err(refusal) = result {
            Responses::new(parts, endpoint).refuse(to.responder, &refusal);
        }
    }

    fn serve(
        &mut self,
        parts: &mut Parts,
        endpoint: &mut Endpoint<Asked>,
        caller: &Caller,
        request: &IncomingRequest,
        row: Option<&Row>,
    ) -> Result<(), Refusal> {
        parts.env.check_serving()?;
        let code = request.frame.request_code();
        match (self.processors.get_mut(&code), row, &mut self.default_processor) {
            (Some(processor), ..) | (None, None, Some(processor)) => {
                processor.process(&mut Context::new(parts, endpoint, &mut self.calls, caller), request)
            }
            (None, Some(row), _) => {
                row.on_slave.map_or(Ok(()), |code| parts.log.role().check_master(code))?;
                if let Served::Now(answer) = (row.handler)(Input { parts, caller, frame: &request.frame, endpoint })? {
                    parts.outbox.answer(caller.reply_to, answer);
                }
                Ok(())
            }
            (None, None, None) => {
                let remark = format_args!(" request type {} not supported", code.0);
                Err(Refusal::new(ResponseCode::REQUEST_CODE_NOT_SUPPORTED, remark))
            }
        }
    }
}
