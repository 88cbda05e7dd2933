//! Serves a client's `Telemetry` stream: it answers the client's settings, and passes on the broker's check-backs.

use std::iter;
use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::or;
use futures_lite::stream;
use hyper::HeaderMap;
use ogive_core::broker::call::{Call, CallError, Reply};
use ogive_driver::grpc::PendingCall;
use tonic::{Code, Status};

use super::buffers::{Held, Side};
use super::context::{Context, metadata};
use super::requests::{Requests, WINDOW_BYTES};
use super::response::{self, Chunk, Response};
use crate::translate::status::{self, code};
use crate::translate::{Method, recover_transaction};

struct Telemetry {
    context: Arc<Context>,
    headers: HeaderMap,
    commands: Requests,
    /// It is made again only when the client has room for another, so one that does not read is asked no more.
    check_back: Option<PendingCall>,
    /// While a response waits for the client, nothing is read, and HTTP/2 may hold a window of its commands.
    unread: Held,
}

enum Event {
    Command(Result<Option<Bytes>, Status>),
    CheckBack(Result<Reply, CallError>),
}

pub(super) fn serve(context: Arc<Context>, headers: HeaderMap, commands: Requests) -> Result<Response, Status> {
    metadata(&headers).check().map_err(|failed| end_with(failed.code, &failed.message))?;
    let unread = context.buffers.hold(Side::Output, 0);
    let telemetry = Telemetry { context, headers, commands, check_back: None, unread };
    let responses = stream::try_unfold(telemetry, |mut telemetry| async move {
        telemetry.unread.set(0);
        let response = telemetry.next_response().await?;
        telemetry.unread.set(WINDOW_BYTES as usize);
        Ok(response.map(|response| (Chunk::gather(&telemetry.context, &mut iter::once(response)), telemetry)))
    });
    Ok(response::of_chunks(responses))
}

impl Telemetry {
    /// `None` when the client has ended the stream, or has left.
    async fn next_response(&mut self) -> Result<Option<Bytes>, Status> {
        let Self { context, headers, commands, check_back, .. } = self;
        loop {
            let awaited =
                check_back.get_or_insert_with(|| context.broker.call(metadata(headers).client(), Call::AwaitCheckBack));
            let command = async { Event::Command(commands.next().await) };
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
                    let Some(command) = command? else { return Ok(None) };
                    let mut responses = context.carry_out(Method::Telemetry, headers, command).await;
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
