//! Serves one call.

use std::convert::Infallible;
use std::sync::Arc;

use futures_lite::future::or;
use hyper::Request;
use hyper::body::Incoming;
use ogive_driver::Runtime;
use tonic::Status;

use super::context::Context;
use super::requests::Requests;
use super::response::{self, Response};
use super::telemetry;
use crate::translate::Method;

pub(super) async fn serve<R: Runtime>(
    context: Arc<Context>,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    Ok(respond::<R>(context, request).await.unwrap_or_else(Status::into_http))
}

/// An error is the status that ends the call, for one that gets no response at all.
async fn respond<R: Runtime>(context: Arc<Context>, request: Request<Incoming>) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    let method = Method::from_path(path).ok_or_else(|| Status::unimplemented(format!("{path:.200} is not served")))?;
    let max_bytes = method.max_request_bytes().min(context.limits.max_frame_bytes);
    let requests = Requests::new(&head, body, max_bytes, &context.buffers);
    if method == Method::Telemetry {
        return telemetry::serve(context, head.headers, requests);
    }

    let too_slow = async {
        let limit = context.limits.frame_timeout;
        R::sleep(limit).await;
        Err(Status::deadline_exceeded(format!("the request took over the limit of {limit:?} to arrive")))
    };
    let request = or(requests.only(), too_slow).await?;
    let responses = context.carry_out(method, &head.headers, request);
    // The call may wait for long, and nothing counts its headers from here on.
    drop(head);
    Ok(response::of(context, responses.await))
}
