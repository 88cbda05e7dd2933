//! The operations of `mqadmin` and other administration tools.
//!
//! One that changes anything or needs the store takes a [`Caller`](super::common::Caller), checks its rights, and puts
//! its result in the outbox. A change is answered once it is on disk and the name servers have heard of it. The others
//! only return what is in memory, and rely on the right in their row of the table.

mod clients;
mod figures;
mod groups;
mod lag_survey;
mod progress;
mod queues;
mod replication;
mod reset;
mod settings;
mod status;
mod store;
mod topics;
mod traffic;

pub(crate) use lag_survey::LagSurvey;
pub(crate) use settings::Settings;

use super::catalog::Catalog;
use super::clients::Clients;
use super::common::Environment;
use super::in_flight::InFlight;
use super::schedule::Schedule;
use super::work::{Log, Outbox};

/// The parts that these operations borrow from the broker.
pub(crate) struct Administer<'a> {
    pub(crate) env: &'a mut Environment,
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) clients: &'a mut Clients,
    pub(crate) in_flight: &'a mut InFlight,
    pub(crate) log: &'a mut Log,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) schedule: &'a mut Schedule,
}
