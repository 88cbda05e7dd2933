//! Serves one call.

use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::or;
use futures_lite::stream;
use hyper::Request;
use hyper::body::Incoming;
use ogive_driver::Runtime;
use tonic::Status;

use super::buffers::{Held, Side};
use super::context::Context;
use super::requests::Requests;
use super::response::{self, Response};
use super::telemetry;
use crate::translate::{Method, Responses};

/// An error is the status that ends the call, for one that gets no response at all.
pub(super) async fn serve<R: Runtime>(context: Arc<Context>, request: Request<Incoming>) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    let method = Method::from_path(path).ok_or_else(|| Status::unimplemented(format!("{path:.200} is not served")))?;
    let max_bytes = method.max_request_bytes().min(context.limits.max_frame_bytes);
    let requests = Requests::new(body, max_bytes, context.buffers.hold(Side::Input, 0));
    if method == Method::Telemetry {
        return telemetry::serve(context, head.headers, requests);
    }

    let too_slow = async {
        let limit = context.limits.frame_timeout;
        R::sleep(limit).await;
        Err(Status::deadline_exceeded(format!("the request took over the limit of {limit:?} to arrive")))
    };
    let request = or(requests.only(), too_slow).await?;
    let responses = context.carry_out(method, &head.headers, request).await;
    let _held = context.buffers.hold(Side::Output, responses.held_bytes());
    Ok(response::of(context.buffers.clone(), stream::iter(Unsent { responses, _held, context })))
}

/// Responses that HTTP/2 has yet to take. If the call ends before it has, their messages are given back.
struct Unsent {
    responses: Responses,
    _held: Held,
    context: Arc<Context>,
}

impl Iterator for Unsent {
    type Item = Result<Bytes, Status>;

    fn next(&mut self) -> Option<Self::Item> {
        self.responses.next().map(Ok)
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if let Some(received) = self.responses.abandon() {
            self.context.broker.give_back(received);
        }
    }
}
