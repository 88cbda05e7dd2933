//! The parts that scheduled work borrows from the broker.

use crate::broker::catalog::Catalog;
use crate::broker::clients::Members;
use crate::broker::common::Environment;
use crate::broker::in_flight::InFlight;
use crate::broker::work::{Log, Outbox};

pub(crate) struct Services<'a> {
    pub(crate) env: &'a mut Environment,
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) members: &'a Members,
    pub(crate) in_flight: &'a mut InFlight,
    pub(crate) log: &'a mut Log,
    pub(crate) outbox: &'a mut Outbox,
}
