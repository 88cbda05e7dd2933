//! What the calls of one connection share, and the step that they all take: from a request to its responses.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use ogive_core::remoting::Limits;
use ogive_driver::grpc::{Connection, PendingCall};
use smallvec::SmallVec;

use super::buffers::Buffers;
use super::waits::Outcome;
use crate::http2::{Headers, StreamId};
use crate::translate::{Metadata, Method, Responder, translate};

pub(super) struct Context {
    pub(super) broker: Connection,
    pub(super) buffers: Arc<Buffers>,
    pub(super) limits: Limits,
}

/// A request that has wholly arrived.
pub(super) struct Request {
    pub(super) id: StreamId,
    pub(super) method: Method,
    pub(super) headers: Headers,
    pub(super) message: Bytes,
}

/// A request that the broker has begun. Dropping this cancels its calls.
pub(super) struct Begun {
    calls: SmallVec<[PendingCall; 1]>,
    responder: Responder,
}

impl Context {
    pub(super) fn new(broker: Connection) -> Self {
        Self {
            limits: broker.with_settings(|settings| settings.limits()),
            buffers: Buffers::new(broker.clone()),
            broker,
        }
    }

    /// Has the broker begin a request at once.
    pub(super) fn begin(&self, method: Method, headers: &Headers, message: Bytes) -> Begun {
        let sender = metadata(headers);
        let (calls, responder) = translate(method, &sender, message);
        Begun { calls: calls.into_iter().map(|call| self.broker.call(sender.client(), call)).collect(), responder }
    }

    /// Has the broker begin `requests` in their order, in one turn of its mutex. They are all decompressed before that,
    /// so together they must be small.
    pub(super) fn begin_all(&self, requests: &[Request]) -> impl Iterator<Item = Begun> + use<> {
        let senders: Vec<_> = requests.iter().map(|request| metadata(&request.headers)).collect();
        let mut calls = Vec::with_capacity(requests.len());
        let mut responders = Vec::with_capacity(requests.len());
        for (request, sender) in requests.iter().zip(&senders) {
            let (own_calls, responder) = translate(request.method, sender, request.message.clone());
            responders.push((own_calls.len(), responder));
            calls.extend(own_calls.into_iter().map(|call| (sender.client(), call)));
        }
        let mut pending = self.broker.call_all(calls).into_iter();
        responders
            .into_iter()
            .map(move |(call_count, responder)| Begun { calls: pending.by_ref().take(call_count).collect(), responder })
    }
}

impl Begun {
    pub(super) async fn outcome(self) -> Outcome {
        let mut results = Vec::with_capacity(self.calls.len());
        for call in self.calls {
            results.push(call.await);
        }
        Outcome::Responses(self.responder.respond(results, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))
    }
}

pub(super) fn metadata(headers: &Headers) -> Metadata<'_> {
    Metadata::find(headers.iter())
}
