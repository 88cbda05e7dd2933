//! An operator who creates topics and groups while faults strike, on any member of the replica set that takes them.

use std::ops::ControlFlow;
use std::time::Duration;

use ogive_core::wire::commands::GroupConfig;
use ogive_core::wire::{Encoding, Frame, Head, RequestCode, ResponseCode, json};
use ogive_core::{Machine, Now};
use ogive_sim::network::NodeId;

use super::raw_client::RawClient;
use super::{BROKER_PORT, Topology, address};
use crate::check::Created;
use crate::host::{Program, Turn};
use crate::world::World;

pub(crate) struct OperatorProgram {
    members: Vec<NodeId>,
    longest_pause: Duration,
    next_request: Option<Duration>,
    request_count: u32,
}

impl OperatorProgram {
    pub(crate) fn new(world: &mut World, topology: &Topology) -> Self {
        let longest_pause = world.faults_stop_at / world.random.pick([2, 10]);
        Self { members: topology.members().to_vec(), longest_pause, next_request: None, request_count: 0 }
    }

    /// Each request has a name of its own, so that none makes up for the loss of another.
    fn create(&mut self, client: &mut RawClient<Created>, turn: &mut Turn<'_>, member: NodeId) {
        self.request_count += 1;
        let name = format!("new-{}", self.request_count);
        let head = |code| Head::request(Encoding::Json, code, 0);
        let (request, created) = if turn.world.random.percent(70) {
            let counts = [("readQueueNums", "1"), ("writeQueueNums", "1"), ("perm", "6")];
            let fields = ([("topic", name.as_str()), ("defaultTopic", "TBW102")], counts);
            let fields = (fields, [("topicFilterType", "SINGLE_TAG"), ("order", "false")]);
            (Frame::new(head(RequestCode::UPDATE_AND_CREATE_TOPIC), &fields), Created::Topic(name))
        } else {
            let request = Frame::new(head(RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP), &());
            (request.with_body(json::to_vec(&GroupConfig::new(name.as_str()))), Created::Group(name))
        };
        client.request(turn.now, &address(member, BROKER_PORT), request, created);
    }
}

impl Program for OperatorProgram {
    type Machine = RawClient<Created>;

    fn start(&mut self, turn: &mut Turn<'_>) -> Option<Self::Machine> {
        self.next_request = Some(turn.world.now());
        Some(RawClient::new())
    }

    fn work(&mut self, client: &mut Self::Machine, turn: &mut Turn<'_>) -> ControlFlow<()> {
        while let Some((created, response)) = client.poll_event() {
            if response.is_some_and(|response| response.response_code() == ResponseCode::SUCCESS) {
                turn.world.checker.created(created);
            }
        }
        let now = turn.world.now();
        if self.next_request.take_if(|at| *at <= now).is_some() && turn.world.is_fault_phase() {
            for member in self.members.clone() {
                self.create(client, turn, member);
            }
            self.next_request = Some(now + turn.world.random.up_to(self.longest_pause));
        }
        ControlFlow::Continue(())
    }

    fn next_work(&self) -> Option<Duration> {
        self.next_request
    }

    fn close(&mut self, _: &mut Self::Machine, _: Now) -> ControlFlow<()> {
        ControlFlow::Break(())
    }
}
