//! Access control, which every request passes before any hook sees it.

use alloc::string::ToString;
use core::net::IpAddr;
use core::time::Duration;

use super::rights::Right;
use crate::Instant;
use crate::acl::{Identity, Rules};
use crate::broker::common::{Environment, Event, Refusal};
use crate::remoting::IncomingRequest;

/// Anyone can cause a denial, so reporting each would let anyone fill the log.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Access {
    /// `None` while access control is off.
    rules: Option<Rules>,
    next_report: Instant,
}

impl Access {
    /// If it `is_on`, it lets nobody in until it is given rules.
    pub(super) fn new(is_on: bool) -> Self {
        Self { rules: is_on.then(Rules::default), next_report: Instant::START }
    }

    pub(crate) fn set_rules(&mut self, rules: Rules) {
        self.rules = Some(rules);
    }

    /// Whether a peer at `address` may do anything, with no account.
    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.rules.as_ref().is_none_or(|rules| rules.trusts(address))
    }

    /// Finds out who has sent a request, and checks that it has `right`.
    pub(super) fn admit(
        &mut self,
        env: &mut Environment,
        request: &IncomingRequest,
        right: Right,
    ) -> Result<Identity, Refusal> {
        let Some(rules) = &self.rules else { return Ok(Identity::Trusted) };
        let admitted = rules.identify(request).and_then(|identity| match identity {
            Identity::Trusted => Ok(identity),
            Identity::Account(_) => right(&identity, &request.frame).map(|()| identity),
        });
        if let Err(denial) = &admitted
            && self.next_report <= env.now.monotonic
        {
            self.next_report = env.now.monotonic + REPORT_INTERVAL;
            let code = request.frame.request_code();
            env.events.push(Event::Denied { peer: request.peer, code, reason: denial.to_string() });
        }
        Ok(admitted?)
    }

    /// Finds out who has sent a request that was admitted earlier. Its signature is not checked again, because the
    /// hook that has held it may have changed it.
    pub(super) fn identify_again(&self, request: &IncomingRequest) -> Result<Identity, Refusal> {
        Ok(self.rules.as_ref().map_or(Ok(Identity::Trusted), |rules| rules.claimed_identity(request))?)
    }
}
