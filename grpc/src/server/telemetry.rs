//! Serves a client's `Telemetry` stream: it answers the client's settings, and passes on the broker's check-backs.

use std::collections::VecDeque;
use std::sync::Arc;

use ogive_core::broker::call::{Call, CallError, Reply};
use tonic::{Code, Status};

use super::context::{Context, metadata};
use super::requests::Requests;
use super::response::Response;
use super::waits::{Outcome, Wait, Waits};
use crate::http2::{Headers, Session, StreamId};
use crate::translate::status::{self, code};
use crate::translate::{Method, Responses, recover_transaction};

/// The most that a client may send ahead of its answers. Two of the largest commands fit.
const MAX_PENDING_BYTES: usize = 1 << 20;

pub(super) struct Telemetry {
    id: StreamId,
    context: Arc<Context>,
    headers: Headers,
    commands: Requests,
    has_client_ended: bool,
    /// The command that the broker is carrying out.
    command: Option<Wait>,
    /// It is made again only when the client has room for another, so one that does not read is asked no more.
    check_back: Option<Wait>,
    /// At most an answer and a check-back.
    unwritten: VecDeque<Response>,
    /// How the stream ends, once those are written.
    end: Option<Status>,
}

/// What a stream waits for.
pub(super) enum Progress {
    /// A command, or the broker.
    Idle,
    /// Room for its responses.
    Blocked,
    /// Nothing more.
    Ended,
}

impl Telemetry {
    pub(super) fn new(
        id: StreamId,
        context: Arc<Context>,
        headers: Headers,
        mut commands: Requests,
    ) -> Result<Self, Status> {
        metadata(&headers).check().map_err(|failed| end_with(failed.code, &failed.message))?;
        commands.count(&headers, &context.buffers);
        Ok(Self {
            id,
            context,
            headers,
            commands,
            has_client_ended: false,
            command: None,
            check_back: None,
            unwritten: VecDeque::new(),
            end: None,
        })
    }

    pub(super) fn handle_data(&mut self, bytes: &[u8], is_last: bool) {
        self.has_client_ended = is_last;
        if self.commands.pending_bytes() + bytes.len() > MAX_PENDING_BYTES {
            let limit = || format!("a stream has at most {MAX_PENDING_BYTES} bytes of commands that wait");
            self.end.get_or_insert_with(|| Status::resource_exhausted(limit()));
        } else {
            self.commands.push(bytes);
        }
    }

    pub(super) fn handle_responses(&mut self, responses: Responses) {
        self.command = None;
        match responses.error() {
            Some((code, message)) => _ = self.end.get_or_insert(end_with(code, message)),
            None => self.unwritten.push_back(Response::new(self.context.clone(), responses)),
        }
    }

    pub(super) fn handle_check_back(&mut self, result: Result<Reply, CallError>) {
        self.check_back = None;
        match result.map_err(|error| status::of(&error)) {
            Ok(Reply::CheckBack(question)) => {
                let responses = Responses::encoded(recover_transaction(&question).into());
                self.unwritten.push_back(Response::new(self.context.clone(), responses));
            }
            // The client has left, or the broker stops.
            Ok(_) => _ = self.end.get_or_insert(Status::ok("")),
            Err(failed) => _ = self.end.get_or_insert(end_with(failed.code, &failed.message)),
        }
    }

    /// Does what follows from the methods above, or from more room.
    pub(super) fn advance(&mut self, http2: &mut Session, waits: &mut Waits) -> Progress {
        while let Some(response) = self.unwritten.front_mut() {
            if !response.write(http2, self.id) {
                return Progress::Blocked;
            }
            self.unwritten.pop_front();
        }
        if self.end.is_none() && self.command.is_none() {
            self.end = self.begin_next(waits).err();
        }
        let Some(end) = &self.end else { return Progress::Idle };
        super::status::fail(http2, self.id, end);
        Progress::Ended
    }

    /// An error is the status that ends the stream, which may be OK.
    fn begin_next(&mut self, waits: &mut Waits) -> Result<(), Status> {
        self.check_back.get_or_insert_with(|| {
            let call = self.context.broker.call(metadata(&self.headers).client(), Call::AwaitCheckBack);
            waits.add(self.id, async { Outcome::CheckBack(call.await) })
        });
        match self.commands.next(self.has_client_ended)? {
            Some(command) => {
                let begun = self.context.begin(Method::Telemetry, &self.headers, command);
                self.command = Some(waits.add(self.id, begun.outcome()));
                Ok(())
            }
            None if self.has_client_ended => Err(Status::ok("")),
            None => Ok(()),
        }
    }
}

/// Unlike any other call, this one fails with a status of gRPC's own.
fn end_with(code: i32, message: &str) -> Status {
    let code = match code {
        code::UNAUTHORIZED => Code::Unauthenticated,
        code::CONSUMER_GROUP_NOT_FOUND => Code::NotFound,
        code::TOO_MANY_REQUESTS => Code::ResourceExhausted,
        code::NOT_IMPLEMENTED => Code::Unimplemented,
        code::INTERNAL_SERVER_ERROR => Code::Unavailable,
        _ => Code::InvalidArgument,
    };
    Status::new(code, message)
}
