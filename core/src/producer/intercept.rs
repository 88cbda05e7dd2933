//! Shows each request to the caller before it goes, for hooks that must run outside the machine.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use bytes::Bytes;

use super::{Event, Producer, Ticket, Token};
use crate::remoting::{Failure, FailureCause, Request};
use crate::time::Deadlines;
use crate::wire::{Fields, RequestCode};
use crate::{ConnectionId, Instant, Now};

/// A request to a broker or a name server, as a hook sees it.
#[derive(Clone, Debug)]
pub struct InterceptedRequest {
    address: Arc<str>,
    request: Request,
}

impl InterceptedRequest {
    /// Where it goes.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// What it asks for.
    pub fn code(&self) -> RequestCode {
        self.request.code
    }

    /// The fields of its header.
    pub fn fields(&self) -> &Fields {
        &self.request.fields
    }

    /// Its body, as it is sent.
    pub fn body(&self) -> &Bytes {
        &self.request.body
    }

    /// Adds a field, unless the header has one by that name, the value is empty, or the name is over 255 bytes.
    /// Returns whether it did.
    pub fn add_field(&mut self, name: &str, value: &str) -> bool {
        let is_added = (1..=255).contains(&name.len()) && !value.is_empty() && self.fields().get(name).is_none();
        if is_added {
            self.request.fields = Fields::new(&(self.fields(), [(name, value)]));
        }
        is_added
    }
}

/// The requests that wait to be released.
#[derive(Debug, Default)]
pub(super) struct Held {
    calls: BTreeMap<Ticket, (ConnectionId, Instant, Token)>,
    deadlines: Deadlines<Ticket>,
}

impl Held {
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.next()
    }
}

impl Producer {
    /// Lets the request of an [`Event::BeforeRequest`] go. If its time ran out meanwhile, nothing is sent.
    pub fn release(&mut self, now: Now, ticket: Ticket, request: InterceptedRequest) {
        let Held { calls, deadlines } = &mut self.held;
        if let Some((connection, deadline, token)) = calls.remove(&ticket) {
            deadlines.prune(calls.len(), |_, ticket| calls.contains_key(&ticket));
            let plain = request.request.clone();
            self.client.endpoint.request(connection, plain, deadline, Token::Intercepted(Box::new((token, request))));
            self.advance(now);
        }
    }

    /// Sends any request but a deferred attempt.
    pub(super) fn call(&mut self, connection: ConnectionId, request: Request, deadline: Instant, token: Token) {
        let Some(address) = self.client.endpoint.address(connection).filter(|_| self.config.intercept_requests) else {
            self.client.endpoint.request(connection, request, deadline, token);
            return;
        };
        let request = InterceptedRequest { address: address.clone(), request };
        let ticket = self.ticket();
        self.held.calls.insert(ticket, (connection, deadline, token));
        self.held.deadlines.insert(deadline, ticket);
        self.events.push_back(Event::BeforeRequest { ticket, request });
    }

    /// Fails the held requests that are due by `until`.
    pub(super) fn fail_held(&mut self, now: Now, until: Instant, cause: &FailureCause) {
        while let Some(ticket) = self.held.deadlines.pop_due(until) {
            if let Some((.., token)) = self.held.calls.remove(&ticket) {
                self.handle_answer(now, token, Err(Failure { cause: cause.clone(), sent: false }));
            }
        }
    }
}
