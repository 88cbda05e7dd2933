//! The way of a call: past access control and the hooks, to the broker's operations, and back as a reply.

mod admit;
mod members;
mod receive;
mod route;
mod send;

use alloc::boxed::Box;
use alloc::string::ToString;

use super::as_request;
use super::error::CallError;
use super::open::{Calls, HeldCall, Open, Stage};
use super::reply::Reply;
use super::request::{Call, Client, Ticket};
use crate::ConnectionId;
use crate::acl::Identity;
use crate::broker::cluster::Registrar;
use crate::broker::common::{Caller, Priority, Refusal, ReplyTo, Verdict};
use crate::broker::dispatch::Access;
use crate::broker::parts::Parts;
use crate::broker::work::{Answer, Asked};
use crate::remoting::{Endpoint, IncomingRequest, Responder, Response};
use crate::wire::{Encoding, Head, RequestCode, ResponseCode};

/// The code in the head of a call that no remoting request matches.
const NO_CODE: RequestCode = RequestCode(0);

/// The parts that calls borrow from the broker.
pub(crate) struct Serve<'a> {
    pub(crate) calls: &'a mut Calls,
    pub(crate) parts: &'a mut Parts,
    pub(crate) access: &'a mut Access,
    pub(crate) endpoint: &'a mut Endpoint<Asked>,
    pub(crate) registrar: &'a Registrar,
}

/// What has come of one step of a call.
enum Progress {
    Ended(Reply),
    Waits(Stage),
}

type Stepped = Result<Progress, CallError>;

/// What the broker's owner does.
impl Serve<'_> {
    pub(crate) fn begin(&mut self, connection: ConnectionId, client: Client<'_>, call: Call) -> Ticket {
        let ticket = self.calls.new_ticket(connection);
        let Some(addresses) = self.endpoint.addresses(connection) else {
            self.calls.replies.push_back((ticket, Err(CallError::closed())));
            return ticket;
        };
        self.endpoint.note_traffic(self.parts.env.now, connection);
        self.parts.env.stats.requests += 1;
        let head = Head::request(Encoding::Binary, as_request::code(&call).unwrap_or(NO_CODE), ticket.number);
        let reply_to = ReplyTo::client(Responder::new(connection, Head { language: client.language, ..head }));
        let mut caller = Caller { identity: Identity::Trusted, peer: addresses.peer, is_connected: true, reply_to };
        let stepped = self.admit(&caller, client, &call).and_then(|identity| {
            caller.identity = identity;
            self.run_hooks(&caller, client.id, call)
        });
        self.go_on(caller, true, stepped);
        ticket
    }

    /// Nobody waits for the call's reply any more. What it has begun to store is stored all the same.
    pub(crate) fn cancel(&mut self, ticket: Ticket) {
        let Some(open) = self.calls.open.get_mut(&ticket) else { return };
        open.is_wanted = false;
        match open.stage {
            Stage::Held(_) => _ = self.calls.open.remove(&ticket),
            Stage::CheckBack(session) => {
                self.calls.open.remove(&ticket);
                self.stop_listening(session, ticket);
            }
            Stage::Pop { .. } => self.parts.consume().end_held_pop(open.caller.reply_to),
            Stage::Route(_) | Stage::Result | Stage::Change { .. } | Stage::DeadLetter { .. } => {}
        }
    }

    /// Serves a call that was held back.
    pub(crate) fn process(&mut self, to: ReplyTo) {
        if let Some((caller, held)) = self.take_held(Ticket::of(to)) {
            let stepped = self.serve(&caller, &held.client_id, held.call);
            self.go_on(caller, true, stepped);
        }
    }

    /// Ends a call that a hook has held with the hook's response. That has no typed reply, so it is always an error.
    pub(crate) fn respond(&mut self, to: ReplyTo, response: &Response<'_>) {
        if let Some((caller, _)) = self.take_held(Ticket::of(to)) {
            let code = if response.code == ResponseCode::SUCCESS { ResponseCode::SYSTEM_ERROR } else { response.code };
            self.go_on(caller, true, Err(Refusal::new(code, response.remark).into()));
        }
    }
}

/// What the broker's other parts do.
impl Serve<'_> {
    /// Takes the result of the operation that a call waits for.
    pub(crate) fn handle_answer(&mut self, to: ReplyTo, result: Result<Answer, Refusal>) {
        let Some(Open { caller, stage, is_wanted }) = self.calls.open.remove(&Ticket::of(to)) else { return };
        let reply = match (stage, result) {
            (_, Err(refusal)) => Err(refusal.into()),
            (Stage::Route(query), Ok(_)) => self.route_of(&query, None),
            (Stage::Pop { of, is_retry, session }, Ok(Answer::Popped(popped))) => {
                self.handle_popped(of, is_retry, session, popped)
            }
            (Stage::Change { handle }, Ok(Answer::InvisibleTimeChanged { pop_ms, invisible_time, .. })) => {
                self.changed_handle(&handle, pop_ms, invisible_time)
            }
            (Stage::DeadLetter { of, handle }, Ok(_)) => self.finish_dead_letter(&caller, &of, &handle),
            (_, Ok(Answer::Stored(stored))) => self.receipts(&stored),
            (_, Ok(Answer::Recalled { unique_key, code })) => {
                send::check_stored(code).map(|()| Reply::Recalled(unique_key))
            }
            (_, Ok(_)) => Ok(Reply::Done),
        };
        self.go_on(caller, is_wanted, reply.map(Progress::Ended));
    }

    /// Serves a call that came while the broker was starting, if it can be served now. Returns whether there was one.
    pub(crate) fn serve_early(&mut self) -> bool {
        if self.calls.early.is_empty() || self.parts.schedule.redelivery.is_replaying() {
            return false;
        }
        if let Some(open) = self.calls.early.pop_front().and_then(|ticket| self.calls.open.get(&ticket)) {
            self.process(open.caller.reply_to);
        }
        true
    }

    /// Ends the calls and the sessions of a connection that has closed.
    pub(crate) fn handle_closed(&mut self, connection: ConnectionId) {
        for session in self.calls.sessions.of_connection(connection) {
            self.end_session(session);
        }
        for ticket in self.calls.of_connection(connection) {
            if self.calls.open.get(&ticket).is_some_and(|open| open.is_wanted) {
                self.calls.replies.push_back((ticket, Err(CallError::closed())));
            }
            self.cancel(ticket);
            // The POPs of a closed connection are dropped without an answer.
            if self.calls.open.get(&ticket).is_some_and(|open| matches!(open.stage, Stage::Pop { .. })) {
                self.calls.open.remove(&ticket);
            }
        }
    }

    /// Does what is due every few seconds.
    pub(crate) fn sweep(&mut self) {
        self.sweep_sessions();
        self.calls.turns.retain(|topic| self.parts.catalog.topics.get(topic).is_some());
    }
}

/// The steps.
impl Serve<'_> {
    fn run_hooks(&mut self, caller: &Caller, client_id: &str, call: Call) -> Stepped {
        let Parts { env, hooks, .. } = self.parts;
        if hooks.is_empty() || as_request::code(&call).is_none() {
            return self.serve(caller, client_id, call);
        }
        let frame = as_request::frame(caller.reply_to.responder.request(), client_id, &env.config.name, &call);
        let request = IncomingRequest { connection: caller.connection(), peer: caller.peer, frame };
        match Verdict::of(hooks, env.now, &request) {
            Verdict::Proceed => self.serve(caller, client_id, call),
            Verdict::Refuse(refusal) => Err(refusal.into()),
            Verdict::Hold => self.hold(client_id, call),
            Verdict::Disconnect => {
                self.endpoint.close(caller.connection());
                Err(CallError::closed())
            }
        }
    }

    fn serve(&mut self, caller: &Caller, client_id: &str, call: Call) -> Stepped {
        self.parts.env.check_serving()?;
        if self.parts.schedule.redelivery.is_replaying() {
            return self.hold(client_id, call).inspect(|_| self.calls.early.push_back(Ticket::of(caller.reply_to)));
        }
        match call {
            Call::Route { topic } => self.look_up_route(caller, topic, None),
            Call::Assignment { group, topic } => self.look_up_route(caller, topic, Some(group)),
            Call::Join(role) => self.join(caller, client_id, &role),
            Call::Heartbeat { group } => self.heartbeat(caller, client_id, group.as_deref()),
            Call::Leave => Ok(self.leave(caller, client_id)),
            Call::AwaitCheckBack => self.await_check_back(caller, client_id),
            Call::Send { topic, messages } => self.send(caller, client_id, &topic, messages),
            Call::EndTransaction { topic, message_id, transaction_id, commits } => {
                self.end_transaction(caller, &topic, &message_id, &transaction_id, commits)
            }
            Call::Recall { topic, handle } => {
                self.parts.produce().recall(caller, &topic, &handle)?;
                Ok(Progress::Waits(Stage::Result))
            }
            Call::Receive { group, topic, filter, max_count, invisibility, wait, attempt_id } => {
                let attempt_id = attempt_id.as_deref();
                let wanted = receive::Wanted { filter: &filter, max_count, invisibility, wait, attempt_id };
                self.receive(caller, client_id, &group, &topic, wanted)
            }
            Call::Acknowledge { group, topic, handles } => {
                let results = handles.iter().map(|handle| self.acknowledge(caller, &group, &topic, handle));
                Ok(Progress::Ended(Reply::Acknowledged(results.collect())))
            }
            Call::ChangeInvisibleTime { group, topic, handle, invisible_time, is_counted } => {
                self.change_invisible_time(caller, &group, &topic, handle, invisible_time, is_counted)
            }
            Call::DeadLetter { group, topic, handle } => self.dead_letter(caller, &group, &topic, handle),
        }
    }

    fn hold(&self, client_id: &str, call: Call) -> Stepped {
        let charge = self.parts.env.budget.charge(Priority::High, admit::memory_bytes(&call) + client_id.len())?;
        Ok(Progress::Waits(Stage::Held(Box::new(HeldCall { client_id: client_id.to_string(), call, _charge: charge }))))
    }

    fn take_held(&mut self, ticket: Ticket) -> Option<(Caller, Box<HeldCall>)> {
        match self.calls.open.remove(&ticket)? {
            Open { caller, stage: Stage::Held(held), .. } => Some((caller, held)),
            other => self.calls.open.insert(ticket, other).and(None),
        }
    }

    /// Keeps a call that has to wait, or ends it.
    fn go_on(&mut self, caller: Caller, is_wanted: bool, stepped: Stepped) {
        let (ticket, responder) = (Ticket::of(caller.reply_to), caller.reply_to.responder);
        let result = match stepped {
            Ok(Progress::Waits(stage)) => {
                return drop(self.calls.open.insert(ticket, Open { caller, stage, is_wanted }));
            }
            Ok(Progress::Ended(reply)) => Ok(reply),
            Err(error) => Err(error),
        };
        if responder.request().code != NO_CODE.0 {
            self.report_end(responder, result.as_ref().err());
        }
        match result {
            result if is_wanted => self.calls.replies.push_back((ticket, result)),
            Ok(Reply::Received(received)) => self.give_back(&received),
            _ => {}
        }
    }

    /// Counts a refusal, and shows the hooks how a call has ended.
    fn report_end(&mut self, responder: Responder, error: Option<&CallError>) {
        let Parts { env, hooks, .. } = self.parts;
        let response = error.map_or(Response::success(), |error| Response::new(error.response_code(), error.message()));
        env.stats.refusals += u64::from(error.is_some());
        env.stats.busy_refusals += u64::from(response.code == ResponseCode::SYSTEM_BUSY);
        hooks.iter_mut().for_each(|hook| hook.after(env.now, responder, &response));
    }
}
