//! Which brokers have stopped answering.

use alloc::collections::BTreeSet;
use alloc::string::ToString;
use alloc::sync::Arc;

use super::context::Context;
use super::report::Event;
use crate::remoting::{Failure, FailureCause};

/// A broker that comes back elsewhere leaves its old address here, so their number needs a limit.
const MAX_ADDRESSES: usize = 1_024;

/// The addresses whose last request got no answer. Each change is reported once.
#[derive(Debug, Default)]
pub(super) struct UnreachableBrokers(BTreeSet<Arc<str>>);

impl UnreachableBrokers {
    pub(super) fn handle_response(&mut self, context: &mut Context, address: &Arc<str>) {
        if self.0.remove(address) {
            context.report(Event::BrokerReachability(address.clone(), Ok(())));
        }
    }

    pub(super) fn handle_failure(&mut self, context: &mut Context, address: &Arc<str>, failure: &Failure) {
        if matches!(failure.cause, FailureCause::TooLarge(_)) || self.0.contains(address) {
            return;
        }
        if self.0.len() == MAX_ADDRESSES {
            self.0.pop_first();
        }
        self.0.insert(address.clone());
        context.report(Event::BrokerReachability(address.clone(), Err(failure.to_string())));
    }
}
