//! The operations of consumers: heartbeats, pulls, POPs, offsets, locks, and finding messages.
//!
//! Each takes a [`Caller`](super::common::Caller) and knows no frame. One that needs only memory returns its result.
//! One that may need the store puts its result in the outbox, now or later.

mod assignment;
mod checks;
mod locks;
mod lookup;
mod membership;
mod offsets;
mod pop;
mod pull;
mod query;
mod serve;

pub(crate) use lookup::KeySearch;
pub(crate) use pop::{Deliveries, HandleState, InvisibleTimeChange, MAX_POP_COUNT, PopQuery, PopTarget};
pub(crate) use query::FilterSource;
pub use query::PullQuery;

use super::catalog::Catalog;
use super::clients::Clients;
use super::common::Environment;
use super::in_flight::InFlight;
use super::work::{Log, Outbox};

/// The parts that these operations borrow from the broker.
pub(crate) struct Consume<'a> {
    pub(crate) env: &'a mut Environment,
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) clients: &'a mut Clients,
    pub(crate) in_flight: &'a mut InFlight,
    pub(crate) log: &'a mut Log,
    pub(crate) outbox: &'a mut Outbox,
}
