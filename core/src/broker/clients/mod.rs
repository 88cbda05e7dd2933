//! What is kept for clients, all of it charged to the memory budget.
//!
//! Members, held pulls and POPs end with their connection, and are found by it, so a close costs only what that client had.
//! Locks end with their lease.

mod filters;
mod held_pulls;
mod locks;
mod members;
mod notices;
mod pops;
mod subscriptions;

pub(crate) use filters::{Filters, SharedFilter};
pub(crate) use held_pulls::{HeldPulls, Pull, Stage};
pub(crate) use locks::Locks;
pub(crate) use members::{GroupKind, GroupMembers, Member, Members, Program, check_length};
pub(crate) use notices::Notices;
pub(crate) use pops::{ClaimedRecord, Found, Pop, PopId, Pops, Wanted};
pub(crate) use subscriptions::Subscriptions;

use crate::broker::common::Budget;
use crate::broker::config::BrokerConfig;

pub(crate) struct Clients {
    pub(crate) members: Members,
    pub(crate) notices: Notices,
    pub(crate) filters: Filters,
    pub(crate) held_pulls: HeldPulls,
    pub(crate) pops: Pops,
    pub(crate) locks: Locks,
}

impl Clients {
    pub(crate) fn new(config: &BrokerConfig, budget: &Budget) -> Self {
        Self {
            members: Members::new(budget.clone()),
            notices: Notices::default(),
            filters: Filters::new(budget.clone()),
            held_pulls: HeldPulls::new(config.max_parked_pulls as usize),
            pops: Pops::new(config),
            locks: Locks::new(budget.clone()),
        }
    }

    /// What is held already stays, even if it is over a new limit.
    pub(crate) fn reconfigure(&mut self, config: &BrokerConfig) {
        self.held_pulls.set_max_count(config.max_parked_pulls as usize);
        self.pops.reconfigure(config);
    }
}
