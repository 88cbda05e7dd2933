//! What the calls of one connection share, and the step that they all take: from a request to its responses.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use hyper::HeaderMap;
use ogive_core::remoting::Limits;
use ogive_driver::grpc::Connection;

use super::buffers::Buffers;
use crate::translate::{Metadata, Method, Responses, translate};

pub(super) struct Context {
    pub(super) broker: Connection,
    pub(super) buffers: Arc<Buffers>,
    pub(super) limits: Limits,
}

impl Context {
    pub(super) fn new(broker: Connection) -> Self {
        Self {
            limits: broker.with_settings(|settings| settings.limits()),
            buffers: Buffers::new(broker.clone()),
            broker,
        }
    }

    /// Has the broker begin a request at once. Dropping the future cancels its calls.
    pub(super) fn carry_out(
        &self,
        method: Method,
        headers: &HeaderMap,
        request: Bytes,
    ) -> impl Future<Output = Responses> + use<> {
        let metadata = metadata(headers);
        let (calls, responder) = translate(method, &metadata, request);
        let pending: Vec<_> = calls.into_iter().map(|call| self.broker.call(metadata.client(), call)).collect();
        async move {
            let mut results = Vec::with_capacity(pending.len());
            for call in pending {
                results.push(call.await);
            }
            responder.respond(results, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
        }
    }
}

pub(super) fn metadata(headers: &HeaderMap) -> Metadata<'_> {
    // Comparing a dozen names takes less time than hashing one.
    Metadata::read(|key| str::from_utf8(headers.iter().find(|(name, _)| name.as_str() == key)?.1.as_bytes()).ok())
}
