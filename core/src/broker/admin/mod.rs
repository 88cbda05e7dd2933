//! The operations of `mqadmin` and other administration tools.
//!
//! One that needs only memory returns its result, and any other puts it in the outbox. A change is answered once it is
//! on disk and the name servers have heard of it. The rights for these operations are checked by `dispatch` alone,
//! since nothing else calls them.

mod clients;
mod figures;
mod groups;
mod queues;
mod reset;
mod topics;

use super::catalog::Catalog;
use super::clients::Clients;
use super::common::Environment;
use super::work::{Log, Outbox};

/// The parts that these operations borrow from the broker.
pub(crate) struct Administer<'a> {
    pub(crate) env: &'a mut Environment,
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) clients: &'a mut Clients,
    pub(crate) log: &'a mut Log,
    pub(crate) outbox: &'a mut Outbox,
}
