//! Serves one call.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use futures_lite::future::or;
use h2::RecvStream;
use http::HeaderMap;
use ogive_driver::Runtime;
use tonic::Status;

use super::connection::OpenCall;
use super::context::{Begun, Context, Request};
use super::requests::Requests;
use super::response::{self, Answerer};
use super::telemetry;
use crate::translate::Method;

/// What has become of a new call.
pub(super) enum Accepted {
    /// Its request has come with its headers, as most do.
    Whole(Request, Answerer),
    /// It has more to read.
    Open(OpenCall),
    /// It has been ended with a status.
    Refused,
}

pub(super) fn accept<R: Runtime>(
    context: &Arc<Context>,
    request: http::Request<RecvStream>,
    answerer: Answerer,
) -> Accepted {
    let path = request.uri().path();
    let Some(method) = Method::from_path(path) else {
        response::refuse(answerer, Status::unimplemented(format!("{path:.200} is not served")));
        return Accepted::Refused;
    };
    let (head, body) = request.into_parts();
    let max_bytes = method.max_request_bytes().min(context.limits.max_frame_bytes);
    let mut requests = Requests::new(body, max_bytes, &context.buffers);
    if method == Method::Telemetry {
        requests.count_headers(&head);
        return Accepted::Open(Box::pin(telemetry::serve(context.clone(), head.headers, requests, answerer)));
    }
    match requests.poll_only(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(message)) => Accepted::Whole(Request { method, headers: head.headers, message }, answerer),
        Poll::Ready(Err(status)) => {
            response::refuse(answerer, status);
            Accepted::Refused
        }
        Poll::Pending => {
            requests.count_headers(&head);
            Accepted::Open(Box::pin(read_and_answer::<R>(context.clone(), method, head.headers, requests, answerer)))
        }
    }
}

/// Sends the responses to a request once the broker has replied, unless the client cancels the call.
pub(super) async fn answer(context: Arc<Context>, begun: Begun, mut answerer: Answerer) {
    let cancelled = poll_fn(|task| answerer.poll_reset(task).map(|_| None));
    if let Some(responses) = or(async { Some(begun.responses().await) }, cancelled).await {
        response::send(context, responses, answerer).await;
    }
}

async fn read_and_answer<R: Runtime>(
    context: Arc<Context>,
    method: Method,
    headers: HeaderMap,
    mut requests: Requests,
    answerer: Answerer,
) {
    let too_slow = async {
        let limit = context.limits.frame_timeout;
        R::sleep(limit).await;
        Err(Status::deadline_exceeded(format!("the request took over the limit of {limit:?} to arrive")))
    };
    match or(poll_fn(move |task| requests.poll_only(task)), too_slow).await {
        Ok(message) => {
            let begun = context.begin(Request { method, headers, message });
            answer(context, begun, answerer).await;
        }
        Err(status) => response::refuse(answerer, status),
    }
}
