//! The gate that every request passes, before any hook sees it.

use alloc::string::ToString;
use core::net::IpAddr;
use core::time::Duration;

use super::{Broker, Event, Refusal};
use crate::Instant;
use crate::acl::{Caller, Denial, Rules};
use crate::remoting::IncomingRequest;

/// Anyone can cause a denial, so reporting each would let anyone fill the log.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Access {
    rules: Rules,
    next_report: Instant,
}

impl Access {
    pub(super) fn new() -> Self {
        Self { rules: Rules::default(), next_report: Instant::START }
    }
}

impl Broker {
    /// Turns access control on, if it was off, and holds every request from now on to `rules`.
    pub fn set_access_rules(&mut self, rules: Rules) {
        self.config.access_control = true;
        let now = self.now.monotonic;
        if let Some(replicator) = self.replicator() {
            replicator.keep_slaves(now, |ip| rules.trusts(ip));
        }
        self.access.rules = rules;
    }

    /// Checks who has sent a request, and its right to all that the request names.
    pub(super) fn admit(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let Err(denial) = self.caller(request).and_then(|caller| caller.check_request(&request.frame)) else {
            return Ok(());
        };
        if self.access.next_report <= self.now.monotonic {
            self.access.next_report = self.now.monotonic + REPORT_INTERVAL;
            let (peer, code, reason) = (request.peer, request.frame.request_code(), denial.to_string());
            self.report(Event::Denied { peer, code, reason });
        }
        Err(denial.into())
    }

    /// Replication has no accounts and gives the whole log, so only an address that may do anything is let in.
    pub(super) fn admits_slave(&self, address: IpAddr) -> bool {
        !self.config.access_control || self.access.rules.trusts(address)
    }

    /// For a processor that learns only from the store which topic a request touches.
    pub(super) fn caller(&self, request: &IncomingRequest) -> Result<Caller, Denial> {
        if self.config.access_control { self.access.rules.identify(request) } else { Ok(Caller::Trusted) }
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Header(_) | Denial::Body(_) => Self::error(denial),
            _ => Self::forbidden(denial),
        }
    }
}
