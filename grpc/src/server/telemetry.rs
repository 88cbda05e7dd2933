//! Serves a client's `Telemetry` stream: it answers the client's settings, and passes on the broker's check-backs.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::or;
use http::HeaderMap;
use ogive_core::broker::call::{Call, CallError, Reply};
use ogive_driver::grpc::PendingCall;
use tonic::{Code, Status};

use super::buffers::Side;
use super::context::{Context, Request, metadata};
use super::requests::{Requests, WINDOW_BYTES};
use super::response::{self, Answerer, Chunk, Response};
use crate::translate::status::{self, code};
use crate::translate::{Encoded, Method, recover_transaction};

struct Telemetry {
    context: Arc<Context>,
    headers: HeaderMap,
    commands: Requests,
    /// It is made again only when the client has room for another, so one that does not read is asked no more.
    check_back: Option<PendingCall>,
}

enum Event {
    Command(Result<Option<Bytes>, Status>),
    CheckBack(Result<Reply, CallError>),
}

pub(super) async fn serve(context: Arc<Context>, headers: HeaderMap, commands: Requests, answerer: Answerer) {
    if let Err(failed) = metadata(&headers).check() {
        return response::refuse(answerer, end_with(failed.code, &failed.message));
    }
    Telemetry { context, headers, commands, check_back: None }.respond(answerer).await;
}

impl Telemetry {
    /// `None` if the client cancels the call.
    async fn respond(&mut self, answerer: Answerer) -> Option<()> {
        let mut response = Response::begin(answerer)?;
        loop {
            let cancelled = async {
                response.cancelled().await;
                None
            };
            let mut message = match or(cancelled, async { Some(self.next_response().await) }).await? {
                Ok(Some(message)) => Some(Encoded::whole(message.into())),
                Ok(None) => return response.finish(),
                Err(status) => return response.fail(&status),
            };
            // While a response waits for the client, nothing is read, and HTTP/2 may hold a window of its commands.
            let _unread = self.context.buffers.hold(Side::Output, WINDOW_BYTES as usize);
            response.push(Chunk::gather(&self.context, || message.take()))?;
            response.wait_for_room().await?;
        }
    }

    /// `None` when the client has ended the stream, or has left.
    async fn next_response(&mut self) -> Result<Option<Bytes>, Status> {
        let Self { context, headers, commands, check_back } = self;
        loop {
            let awaited =
                check_back.get_or_insert_with(|| context.broker.call(metadata(headers).client(), Call::AwaitCheckBack));
            let command = poll_fn(|task| commands.poll_next(task).map(Event::Command));
            match or(async { Event::CheckBack(awaited.await) }, command).await {
                Event::CheckBack(result) => {
                    *check_back = None;
                    return match result.map_err(|error| status::of(&error)) {
                        Ok(Reply::CheckBack(question)) => Ok(Some(recover_transaction(&question))),
                        Ok(_) => Ok(None),
                        Err(failed) => Err(end_with(failed.code, &failed.message)),
                    };
                }
                Event::Command(command) => {
                    let Some(message) = command? else { return Ok(None) };
                    let begun = context.begin(Request { method: Method::Telemetry, headers: headers.clone(), message });
                    let mut responses = begun.responses().await;
                    if let Some((code, message)) = responses.error() {
                        return Err(end_with(code, message));
                    }
                    if let Some(response) = responses.next() {
                        return Ok(Some(response));
                    }
                }
            }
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
