//! A name server.

use std::ops::ControlFlow;

use ogive_core::namesrv::{NameServer, NameServerConfig};
use ogive_core::{Machine, Now};

use super::{NAME_SERVER_PORT, address};
use crate::host::{Program, Turn};
use crate::world::World;

pub(crate) struct NameServerProgram(NameServerConfig);

impl NameServerProgram {
    pub(crate) fn new(world: &mut World) -> Self {
        Self(NameServerConfig::default().broker_timeout(world.random.pick_millis([40_000, 120_000])))
    }
}

impl Program for NameServerProgram {
    type Machine = NameServer;

    fn start(&mut self, turn: &mut Turn<'_>) -> Option<NameServer> {
        turn.world.network.listen(turn.node, address(turn.node, NAME_SERVER_PORT));
        Some(NameServer::new(self.0.clone()))
    }

    fn work(&mut self, machine: &mut NameServer, turn: &mut Turn<'_>) -> ControlFlow<()> {
        while let Some(event) = machine.poll_event() {
            turn.world.report.trace(format_args!("{event:?}"));
        }
        ControlFlow::Continue(())
    }

    fn close(&mut self, _: &mut NameServer, _: Now) -> ControlFlow<()> {
        ControlFlow::Break(())
    }
}
