//! Asking and answering.

use alloc::boxed::Box;
use alloc::format;

use bytes::Bytes;
use hashbrown::hash_map::Entry;

use super::{Endpoint, Pending, memory};
use crate::remoting::{
    CloseCause, CloseOnTimeout, Failure, FailureCause, Incoming, Request, RequestId, Responder, Response,
};
use crate::wire::ResponseCode;
use crate::{ConnectionId, Instant, Now};

impl<T> Endpoint<T> {
    /// Sends `request` when the socket can take it. `token` comes back with its end, by `deadline`.
    pub(crate) fn request(
        &mut self,
        connection: ConnectionId,
        request: Request,
        deadline: Instant,
        token: T,
    ) -> RequestId {
        if let Some(connection) = self.connections.get_mut(&connection) {
            connection.enqueue(&request);
        }
        let (oneway, request) = (request.oneway, Some(Box::new(request)));
        let id = self.enqueue(Pending { token, connection, deadline, oneway, request, sent_at_read: None });
        self.enforce_limits(connection);
        id
    }

    /// Like [`request`](Self::request), but the owner writes the request when its turn comes, in
    /// [`poll_transmit_with`](Self::poll_transmit_with). That takes no allocation and no copy of the header.
    pub(crate) fn request_deferred(
        &mut self,
        connection: ConnectionId,
        oneway: bool,
        deadline: Instant,
        token: T,
    ) -> RequestId {
        self.enqueue(Pending { token, connection, deadline, oneway, request: None, sent_at_read: None })
    }

    /// Forgets a request. Returns its token and whether any of it may have left, or `None` if it has ended.
    pub(crate) fn cancel(&mut self, request: RequestId) -> Option<(T, bool)> {
        let pending = self.requests.remove(&request)?;
        self.prune_request_deadlines();
        if let Some(connection) = self.connections.get_mut(&pending.connection) {
            while connection.queued.front().is_some_and(|request| !self.requests.contains_key(request)) {
                connection.queued.pop_front();
            }
            if let Some(unencoded) = &pending.request {
                connection.dequeue(unencoded);
                memory::recount(self.now, connection, &mut self.buffered_bytes);
            }
        }
        Some((pending.token, pending.sent_at_read.is_some()))
    }

    /// How many requests of ours have not ended.
    pub(crate) fn request_count(&self) -> usize {
        self.requests.len()
    }

    /// Answers a request, in its own encoding.
    pub(crate) fn respond(&mut self, to: Responder, response: Response<'_>) {
        let connection = self.connections.get_mut(&to.connection);
        let Some(connection) = connection.filter(|it| it.foreign.is_none() && !to.request.is_oneway()) else { return };
        let Response { code, remark, fields, body } = response;
        if !connection.write_buffer.push(to.request.response(code), remark, fields, &body) {
            let remark =
                format!("the response is over the frame limit of {} bytes", self.config.limits.max_frame_bytes);
            connection.write_buffer.push(to.request.response(ResponseCode::SYSTEM_ERROR), &remark, &(), &Bytes::new());
        }
        self.actions.extend(connection.start_transmitting());
        self.enforce_limits(to.connection);
    }

    /// Answers a request that the owner has no processor for, in Apache's words.
    pub(crate) fn respond_unsupported(&mut self, to: Responder) {
        let remark = format!(" request type {} not supported", to.request.code);
        self.respond(to, Response::new(ResponseCode::REQUEST_CODE_NOT_SUPPORTED, &remark));
    }

    fn enqueue(&mut self, pending: Pending<T>) -> RequestId {
        let (connection, deadline) = (pending.connection, pending.deadline);
        let request = loop {
            let request = RequestId(self.next_opaque);
            self.next_opaque = self.next_opaque.wrapping_add(1);
            if let Entry::Vacant(slot) = self.requests.entry(request) {
                slot.insert(pending);
                break request;
            }
        };
        self.request_deadlines.insert(deadline, request);
        match self.connections.get_mut(&connection) {
            Some(connection) => {
                connection.queued.push_back(request);
                self.actions.extend(connection.start_transmitting());
            }
            None => self.fail(request, FailureCause::Closed(CloseCause::Lost("it had closed already".into()))),
        }
        request
    }

    pub(super) fn fail(&mut self, request: RequestId, cause: FailureCause) {
        if let Some((token, sent)) = self.cancel(request) {
            self.incoming.push_back(Incoming::Failed { token, failure: Failure { cause, sent } });
        }
    }

    pub(super) fn expire(&mut self, now: Now, request: RequestId) {
        let Some(pending) = self.requests.get(&request).filter(|pending| pending.deadline <= now.monotonic) else {
            return;
        };
        let connection = &self.connections[&pending.connection];
        let gives_up = |sent_at_read| match self.config.close_on_timeout {
            CloseOnTimeout::WhenSilent => sent_at_read == connection.read_count,
            CloseOnTimeout::Always => true,
        };
        // No request can leave through a full socket, so none would ever time out as sent.
        let is_stuck = connection.write_buffer.unwritten_bytes() > 0
            && now.monotonic.duration_since(connection.last_traffic) >= self.config.connect_timeout;
        let silent = (connection.dialled && pending.sent_at_read.map_or(is_stuck, gives_up)).then_some(connection.id);
        let cause = if connection.addresses.is_some() { FailureCause::TimedOut } else { FailureCause::StillConnecting };
        self.fail(request, cause);
        if let Some(connection) = silent {
            self.close_for(connection, CloseCause::Silent);
        }
    }

    pub(super) fn prune_request_deadlines(&mut self) {
        self.request_deadlines.prune(self.requests.len(), |_, request| self.requests.contains_key(&request));
    }
}
