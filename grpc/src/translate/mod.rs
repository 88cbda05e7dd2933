//! Turns a request into the broker's [typed calls](ogive_core::broker::call), and their replies into responses.
//!
//! It does no I/O and keeps no state, so any bytes can be fed to it. It checks only what gRPC itself adds, such as the form
//! of a field. All else is the broker's to decide.
//!
//! ```
//! use std::time::Duration;
//!
//! use ogive_grpc::translate::{Metadata, Method, translate};
//!
//! let method = Method::from_path("/apache.rocketmq.v2.MessagingService/Heartbeat").expect("it is served");
//! let metadata = Metadata::read(|key| (key == "x-mq-client-id").then_some("shop"));
//! let (calls, responder) = translate(method, &metadata, bytes::Bytes::new());
//! assert_eq!(calls.len(), 1);
//!
//! // A server gives each call to `Broker::call`, with `metadata.client()`, and passes the results on in their order.
//! let responses = responder.respond(vec![Ok(ogive_core::broker::call::Reply::Done)], Duration::ZERO);
//! assert_eq!(responses.count(), 1);
//! ```

mod consume;
mod incoming;
mod metadata;
mod method;
mod outgoing;
mod produce;
mod responses;
mod route;
pub(crate) mod status;
mod telemetry;

use std::time::Duration;

use bytes::Bytes;
pub use metadata::Metadata;
pub use method::Method;
use ogive_core::broker::call::{Call, CallError, Reply};
#[cfg(feature = "server")]
pub(crate) use responses::Encoded;
pub use responses::Responses;
use status::{Failed, code, failure};
pub use telemetry::recover_transaction;

use crate::messages::{AckEntry, Settings, Status, StatusResponse, TextResponse};

/// What it takes to answer a request, once its calls have ended.
#[derive(Debug)]
pub struct Responder(Expected);

#[derive(Debug)]
enum Expected {
    /// The request is at fault, and makes no call.
    Refused(Status),
    /// The response has only a status, or a status and one text.
    Plain,
    /// A telemetry command that gets no answer.
    Nothing,
    Route(route::Asked),
    Sent(produce::Sent),
    Acknowledged(Vec<AckEntry>),
    Settings(Box<Settings>),
}

/// The calls that carry out a request, or one command of a `Telemetry` stream, in the order in which they must be made.
/// A request that is at fault has none, and its responder has the status that says why.
pub fn translate(method: Method, metadata: &Metadata<'_>, request: Bytes) -> (Vec<Call>, Responder) {
    let (calls, expected) =
        read(method, metadata, request).unwrap_or_else(|status| (Vec::new(), Expected::Refused(status)));
    (calls, Responder(expected))
}

fn read(method: Method, metadata: &Metadata<'_>, request: Bytes) -> Result<(Vec<Call>, Expected), Failed> {
    metadata.check()?;
    if request.len() > method.max_request_bytes() {
        let limit = method.max_request_bytes();
        return Err(failure(code::BAD_REQUEST, format_args!("this request is limited to {limit} bytes")));
    }
    let plain = |call| (vec![call], Expected::Plain);
    let routed = |(call, asked)| (vec![call], Expected::Route(asked));
    Ok(match method {
        Method::QueryRoute => routed(route::read_route(decode(request)?)?),
        Method::QueryAssignment => routed(route::read_assignment(decode(request)?)?),
        Method::Heartbeat => plain(telemetry::read_heartbeat(decode(request)?)),
        Method::NotifyClientTermination => plain(Call::Leave),
        Method::Telemetry => match telemetry::read_command(decode(request)?)? {
            Some((call, settings)) => (vec![call], Expected::Settings(settings.into())),
            None => (Vec::new(), Expected::Nothing),
        },
        Method::SendMessage => {
            let (calls, sent) = produce::read_send(produce::decode_send(request)?)?;
            (calls, Expected::Sent(sent))
        }
        Method::EndTransaction => (produce::read_end(decode(request)?)?.into_iter().collect(), Expected::Plain),
        Method::RecallMessage => plain(produce::read_recall(decode(request)?)),
        Method::ReceiveMessage => plain(consume::read_receive(decode(request)?, metadata.timeout())?),
        Method::AckMessage => {
            let (call, entries) = consume::read_ack(decode(request)?)?;
            (vec![call], Expected::Acknowledged(entries))
        }
        Method::ChangeInvisibleDuration => plain(consume::read_change(decode(request)?)?),
        Method::ForwardMessageToDeadLetterQueue => plain(consume::read_dead_letter(decode(request)?)),
    })
}

fn decode<M: prost::Message + Default>(request: Bytes) -> Result<M, Failed> {
    M::decode(request).map_err(status::malformed)
}

impl Responder {
    /// The responses for the `results` of the request's calls, which are in their order. `unix_time` is the time now.
    pub fn respond(self, mut results: Vec<Result<Reply, CallError>>, unix_time: Duration) -> Responses {
        let expected = match self.0 {
            Expected::Sent(sent) => return Responses::one(&sent.response(results)),
            other => other,
        };
        let status = status::ok();
        match (expected, results.pop().transpose()) {
            (Expected::Refused(status), _) => Responses::failure(status),
            (_, Err(error)) => Responses::failure(status::of(&error)),
            (Expected::Nothing, _) => Responses::none(),
            (Expected::Route(asked), Ok(Some(Reply::Route(route)))) => asked.responses(&route),
            (Expected::Settings(sent), Ok(Some(Reply::Settings(own)))) => {
                Responses::one(&telemetry::answer(*sent, own))
            }
            (Expected::Acknowledged(entries), Ok(Some(Reply::Acknowledged(results)))) => {
                Responses::one(&consume::ack_response(entries, results))
            }
            (_, Ok(Some(Reply::Received(received)))) => Responses::received(received, unix_time),
            (_, Ok(Some(Reply::Recalled(text) | Reply::Handle(text)))) => {
                Responses::one(&TextResponse { status, text })
            }
            _ => Responses::one(&StatusResponse { status }),
        }
    }
}
