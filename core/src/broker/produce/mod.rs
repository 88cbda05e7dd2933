//! The operations that add messages: sends, replies, recalls, send-backs, and the ends of transactions.
//!
//! Each takes a [`Caller`](super::common::Caller) and knows no frame. It refuses at once by returning an error, and
//! otherwise puts its result in the outbox, now or when the store is done.

mod acknowledge;
mod acks;
mod batch;
mod end_transaction;
mod message;
mod recall;
mod reply;
mod retry;
mod send;
mod send_back;
mod size_limits;

use alloc::boxed::Box;

pub(crate) use acks::Acks;
pub(crate) use end_transaction::EndTransaction;
pub use message::NewMessage;
pub(crate) use send_back::FailedMessage;

use super::catalog::Catalog;
use super::clients::Members;
use super::cluster::{Controller, Replication};
use super::common::{Environment, Hook};
use super::in_flight::InFlight;
use super::schedule::{Cancellations, Transactions};
use super::work::{Log, Outbox};
use crate::message::PropertiesBuf;

/// The parts that these operations borrow from the broker.
pub(crate) struct Produce<'a> {
    pub(crate) env: &'a mut Environment,
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) members: &'a Members,
    pub(crate) in_flight: &'a mut InFlight,
    pub(crate) log: &'a mut Log,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) transactions: &'a mut Transactions,
    pub(crate) cancellations: &'a mut Cancellations,
    pub(crate) replication: &'a Replication,
    pub(crate) controller: Option<&'a Controller>,
    pub(crate) hooks: &'a mut [Box<dyn Hook>],
    pub(crate) acks: &'a mut Acks,
    /// A buffer that every send uses and leaves for the next.
    pub(crate) properties: &'a mut PropertiesBuf,
}
