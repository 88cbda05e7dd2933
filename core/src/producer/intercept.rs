//! Shows each request to the caller before it goes, for hooks that must run outside the machine.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use bytes::Bytes;

use super::ticket::Ticket;
use crate::remoting::Request;
use crate::time::Deadlines;
use crate::wire::{Fields, RequestCode};
use crate::{ConnectionId, Instant};

/// A request to a broker or a name server, as a hook sees it.
#[derive(Clone, Debug)]
pub struct InterceptedRequest {
    pub(super) address: Arc<str>,
    pub(super) request: Request,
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

/// The requests that wait for the caller to release them. `P` says what each is for.
#[derive(Debug)]
pub(super) struct HeldRequests<P> {
    requests: BTreeMap<Ticket, HeldRequest<P>>,
    deadlines: Deadlines<Ticket>,
}

/// What it takes to send a request once the caller gives it back.
#[derive(Debug)]
pub(super) struct HeldRequest<P> {
    pub(super) connection: ConnectionId,
    pub(super) deadline: Instant,
    pub(super) purpose: P,
}

impl<P> HeldRequests<P> {
    pub(super) fn new() -> Self {
        Self { requests: BTreeMap::new(), deadlines: Deadlines::default() }
    }

    pub(super) fn hold(&mut self, ticket: Ticket, request: HeldRequest<P>) {
        self.deadlines.insert(request.deadline, ticket);
        self.requests.insert(ticket, request);
    }

    /// `None` if the request has expired.
    pub(super) fn release(&mut self, ticket: Ticket) -> Option<HeldRequest<P>> {
        let request = self.requests.remove(&ticket)?;
        self.deadlines.prune(self.requests.len(), |_, ticket| self.requests.contains_key(&ticket));
        Some(request)
    }

    /// Takes out a request whose deadline is `until` or earlier.
    pub(super) fn poll_expired(&mut self, until: Instant) -> Option<P> {
        loop {
            let ticket = self.deadlines.pop_due(until)?;
            if let Some(request) = self.requests.remove(&ticket) {
                return Some(request.purpose);
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.next()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_released_or_expires_but_not_both() {
        let mut held = HeldRequests::new();
        for (ticket, purpose) in [(Ticket(0), "released"), (Ticket(1), "expired")] {
            held.hold(ticket, HeldRequest { connection: ConnectionId(1), deadline: Instant::START, purpose });
        }
        assert_eq!(held.release(Ticket(0)).unwrap().purpose, "released");
        assert_eq!([(); 2].map(|()| held.poll_expired(Instant::START)), [Some("expired"), None]);
        assert!(held.release(Ticket(1)).is_none() && held.is_empty());
    }
}
