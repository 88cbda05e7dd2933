//! Which brokers have stopped answering.

use alloc::collections::BTreeSet;
use alloc::string::ToString;
use alloc::sync::Arc;
use core::fmt::Display;

use super::context::Context;
use super::report::Event;
use crate::remoting::{CloseCause, Failure, FailureCause};
use crate::wire::commands::TopicRoute;

/// A broker that comes back elsewhere leaves its old address here, so their number needs a limit.
const MAX_ADDRESSES: usize = 1_024;

/// The addresses whose last request got no answer, and the names of the brokers whose last route had no master. Each
/// change is reported once.
#[derive(Debug, Default)]
pub(super) struct UnreachableBrokers(BTreeSet<Arc<str>>);

impl UnreachableBrokers {
    pub(super) fn contains(&self, address: &str) -> bool {
        self.0.contains(address)
    }

    pub(super) fn handle_response(&mut self, context: &mut Context, address: &str) {
        self.remove(context, address);
    }

    pub(super) fn handle_failure(&mut self, context: &mut Context, address: &str, failure: &Failure) {
        if !matches!(failure.cause, FailureCause::TooLarge(_) | FailureCause::Closed(CloseCause::MasterReplaced)) {
            self.insert(context, address, failure);
        }
    }

    /// Commits and locks need a master. Without one they fail before they are sent, so no address tells of it.
    pub(super) fn handle_route(&mut self, context: &mut Context, route: Option<&TopicRoute>) {
        for broker in route.iter().flat_map(|route| &route.brokers) {
            match broker.master() {
                Some(_) => self.remove(context, &broker.name),
                None => self.insert(context, &broker.name, "the route lists no master for it"),
            }
        }
    }

    fn insert(&mut self, context: &mut Context, broker: &str, reason: impl Display) {
        if self.0.contains(broker) {
            return;
        }
        if self.0.len() == MAX_ADDRESSES {
            self.0.pop_first();
        }
        self.0.insert(broker.into());
        context.report(Event::BrokerReachability(broker.into(), Err(reason.to_string())));
    }

    fn remove(&mut self, context: &mut Context, broker: &str) {
        if let Some(broker) = self.0.take(broker) {
            context.report(Event::BrokerReachability(broker, Ok(())));
        }
    }
}
