//! Access control, which every request passes before any hook sees it.

use alloc::string::ToString;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use super::rights::Right;
use crate::Instant;
use crate::acl::{Denial, Identity, Rules};
use crate::broker::common::{Environment, Event, Refusal};
use crate::remoting::IncomingRequest;
use crate::wire::RequestCode;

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
        let admitted =
            self.admit_by(env, request.peer, request.frame.request_code(), |rules| match rules.identify(request)? {
                Identity::Trusted => Ok(Identity::Trusted),
                identity => right(&identity, &request.frame).map(|()| identity),
            });
        Ok(admitted?)
    }

    /// Has `check` find out who `peer` is and whether it may do what it asks for, if access control is on.
    pub(crate) fn admit_by(
        &mut self,
        env: &mut Environment,
        peer: SocketAddr,
        code: RequestCode,
        check: impl FnOnce(&Rules) -> Result<Identity, Denial>,
    ) -> Result<Identity, Denial> {
        let admitted = self.rules.as_ref().map_or(Ok(Identity::Trusted), check);
        if let Err(denial) = &admitted
            && self.next_report <= env.now.monotonic
        {
            self.next_report = env.now.monotonic + REPORT_INTERVAL;
            env.events.push(Event::Denied { peer, code, reason: denial.to_string() });
        }
        admitted
    }

    /// Finds out who has sent a request that was admitted earlier. Its signature is not checked again, because the
    /// hook that has held it may have changed it.
    pub(super) fn identify_again(&self, request: &IncomingRequest) -> Result<Identity, Refusal> {
        Ok(self.rules.as_ref().map_or(Ok(Identity::Trusted), |rules| rules.claimed_identity(request))?)
    }
}
