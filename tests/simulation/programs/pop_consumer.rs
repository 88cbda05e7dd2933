//! A POP consumer that writes its own requests, so that it can do what no library would: while faults strike, it leaves
//! messages and uses stale and made-up handles. All of a run's POP consumers are one group.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use ogive_core::message::Record;
use ogive_core::wire::commands::{
    AckRequest, BatchAck, BatchAcks, ChangeInvisibleTimeRequest, ChangeInvisibleTimeResponse, GroupConfig, PopHandle,
    PopRequest, PopResponse,
};
use ogive_core::wire::{Encoding, Frame, Head, RequestCode, ResponseCode, WriteFields, json};
use ogive_core::{Machine, Now};
use ogive_sim::network::NodeId;

use super::raw_client::RawClient;
use super::{BROKER_PORT, Topology, address, broker_name};
use crate::check::POP_GROUP;
use crate::host::{Ending, Program, Turn};
use crate::random::Random;
use crate::world::World;

/// The pause after a POP that has failed.
const ERROR_PAUSE: Duration = Duration::from_secs(1);

/// What the members of the group agree on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PopGroup {
    is_orderly: bool,
    max_retries: i32,
}

pub(crate) struct PopConsumerProgram {
    topology: Topology,
    group: PopGroup,
    max_count: i32,
    invisible_ms: i64,
    longest_work: Duration,
    failure_percent: u8,
    batches_acks: bool,
    /// When the next POP is due, for each source that has none unanswered.
    next_pops: BTreeMap<Source, Duration>,
    /// The messages that it is working on, by when it is done.
    in_progress: Vec<(Duration, Delivery)>,
    /// Every handle that it has had, in this process or an earlier one.
    history: Vec<Delivery>,
}

/// A topic on one broker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    broker: NodeId,
    /// The broker's own, or that of any member if it is a replica set.
    node: NodeId,
    topic: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    source: Source,
    /// Without the broker's name.
    handle: PopHandle<'static>,
}

/// What to do with a response.
pub(crate) enum Purpose {
    Pop(Source),
    Change(Delivery),
    Nothing,
}

type Client = RawClient<Purpose>;

impl PopGroup {
    pub(crate) fn new(random: &mut Random) -> Self {
        Self { is_orderly: random.percent(35), max_retries: random.pick([0, 2, 16]) }
    }
}

impl PopConsumerProgram {
    pub(crate) fn new(world: &mut World, topology: &Topology, group: PopGroup) -> Self {
        world.checker.add_pop_group();
        let random = &mut world.random;
        Self {
            topology: topology.clone(),
            group,
            max_count: random.pick([1, 4, 32]),
            invisible_ms: random.pick([200, 1_500, 6_000]),
            longest_work: random.pick_millis([0, 30, 400]),
            failure_percent: random.pick([0, 15, 50]),
            batches_acks: random.bool(),
            next_pops: BTreeMap::new(),
            in_progress: Vec::new(),
            history: Vec::new(),
        }
    }

    fn pop(&self, client: &mut Client, turn: &mut Turn<'_>, source: Source) {
        // The broker may have lost the group's settings with the last connection.
        if client.connection_to(&address(source.node, BROKER_PORT)).is_none() {
            let mut config = GroupConfig::new(POP_GROUP);
            config.max_retries = self.group.max_retries;
            let update = frame(RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, &()).with_body(json::to_vec(&config));
            source.ask(client, turn.now, update, Purpose::Nothing);
        }
        let header = PopRequest::default().group(POP_GROUP).topic(source.topic).orderly(Some(self.group.is_orderly));
        let header = if turn.world.is_fault_phase() {
            let random = &mut turn.world.random;
            let one_queue = random.i32(0..self.topology.queue_count.into());
            let header = header.queue_id(random.pick([-1, -1, -1, one_queue])).wait_ms(random.pick([0, 500, 5_000]));
            header.max_count(self.max_count).invisible_ms(self.invisible_ms)
        } else {
            // Even the slowest network brings these in time.
            header.queue_id(-1).wait_ms(10_000).max_count(8).invisible_ms(20_000)
        };
        source.ask(client, turn.now, frame(RequestCode::POP_MESSAGE, &header), Purpose::Pop(source));
    }

    fn handle_response(&mut self, world: &mut World, purpose: Purpose, response: Option<Frame>) {
        let code = response.as_ref().map(Frame::response_code);
        match (purpose, response.filter(|_| code == Some(ResponseCode::SUCCESS))) {
            (Purpose::Pop(source), Some(response)) => {
                self.take_messages(world, source, &response);
                self.next_pops.insert(source, world.now() + world.random.up_to(self.longest_work));
            }
            (Purpose::Pop(source), None) => {
                let pause = if code == Some(ResponseCode::POLLING_TIMEOUT) { ERROR_PAUSE / 10 } else { ERROR_PAUSE };
                self.next_pops.insert(source, world.now() + pause);
            }
            (Purpose::Change(mut delivery), Some(response)) => {
                let changed: ChangeInvisibleTimeResponse = response.fields.parse().expect("a change gives a handle");
                delivery.handle.pop_ms = changed.pop_ms;
                delivery.handle.invisible_ms = changed.invisible_ms;
                self.begin_work(world, delivery);
            }
            _ => {}
        }
    }

    fn take_messages(&mut self, world: &mut World, source: Source, response: &Frame) {
        let header: PopResponse<'_> = response.fields.parse().expect("a POP's response has its header");
        let mut handle = PopHandle::default();
        handle.pop_ms = header.pop_ms;
        handle.invisible_ms = header.invisible_ms;
        handle.revive_queue_id = header.revive_queue_id;
        for record in Record::parse_all(&response.body) {
            let record = record.expect("a POP gives whole records");
            handle.queue_id = record.queue_id;
            handle.start_offset = record.queue_offset;
            handle.offset = record.queue_offset;
            self.begin_work(world, Delivery { source, handle });
        }
    }

    fn begin_work(&mut self, world: &mut World, delivery: Delivery) {
        self.history.push(delivery);
        self.in_progress.push((world.now() + world.random.up_to(self.longest_work), delivery));
    }

    /// Acknowledges the messages that it is done with, but for those on which it fails.
    fn end_work(&mut self, client: &mut Client, turn: &mut Turn<'_>) {
        let mut batches = BTreeMap::<_, BatchAcks>::new();
        let now = turn.world.now();
        let done: Vec<_> = self.in_progress.extract_if(.., |(at, _)| *at <= now).collect();
        for (_, delivery) in done {
            if turn.world.is_fault_phase() && turn.world.random.percent(self.failure_percent) {
                self.fail(client, turn, delivery);
            } else if self.batches_acks {
                batches.entry(delivery.source).or_default().acks.push(delivery.batch_entry());
            } else {
                delivery.acknowledge(client, turn.now);
            }
        }
        for (source, batch) in batches {
            let request = frame(RequestCode::BATCH_ACK_MESSAGE, &()).with_body(json::to_vec(&batch));
            source.ask(client, turn.now, request, Purpose::Nothing);
        }
    }

    /// Does anything but acknowledge `delivery`.
    fn fail(&self, client: &mut Client, turn: &mut Turn<'_>, mut delivery: Delivery) {
        let random = &mut turn.world.random;
        let same_message = self.history.iter().find(|it| it.place() == delivery.place());
        let oldest = *same_message.expect("the history has every handle");
        match random.u8(..6) {
            0 | 1 => delivery.change(client, turn.now, random.pick([0, 300, 4_000])),
            2 => oldest.change(client, turn.now, 0),
            3 if oldest.handle != delivery.handle => oldest.acknowledge(client, turn.now),
            4 => {
                delivery.handle.pop_ms -= 1_000_000;
                delivery.acknowledge(client, turn.now);
            }
            _ => turn.world.report.count("pop: messages left"),
        }
    }
}

impl Program for PopConsumerProgram {
    type Machine = Client;

    fn start(&mut self, turn: &mut Turn<'_>) -> Option<Client> {
        for &broker in &self.topology.brokers {
            for &topic in self.topology.topics {
                for node in self.topology.nodes_of(broker) {
                    self.next_pops.insert(Source { broker, node, topic }, turn.world.now());
                }
            }
        }
        Some(Client::new())
    }

    fn work(&mut self, client: &mut Client, turn: &mut Turn<'_>) -> ControlFlow<()> {
        while let Some((purpose, response)) = client.poll_event() {
            self.handle_response(turn.world, purpose, response);
        }
        self.end_work(client, turn);
        let now = turn.world.now();
        let due: Vec<_> = self.next_pops.extract_if(.., |_, at| *at <= now).collect();
        for (source, _) in due {
            self.pop(client, turn, source);
        }
        ControlFlow::Continue(())
    }

    fn next_work(&self) -> Option<Duration> {
        self.in_progress.iter().map(|&(at, _)| at).chain(self.next_pops.values().copied()).min()
    }

    fn close(&mut self, _: &mut Client, _: Now) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    fn end(&mut self, _: &mut Turn<'_>, _: Ending) {
        self.in_progress.clear();
    }
}

impl Source {
    fn ask(self, client: &mut Client, now: Now, request: Frame, purpose: Purpose) {
        client.request(now, &address(self.node, BROKER_PORT), request, purpose);
    }
}

impl Delivery {
    fn place(self) -> (Source, u32, u64) {
        (self.source, self.handle.queue_id, self.handle.offset)
    }

    fn acknowledge(self, client: &mut Client, now: Now) {
        self.source.ask(client, now, self.request(RequestCode::ACK_MESSAGE, ()), Purpose::Nothing);
    }

    fn change(self, client: &mut Client, now: Now, invisible_ms: i64) {
        let change = ChangeInvisibleTimeRequest::default().invisible_ms(invisible_ms);
        let request = self.request(RequestCode::CHANGE_MESSAGE_INVISIBLETIME, change);
        self.source.ask(client, now, request, Purpose::Change(self));
    }

    fn request(self, code: RequestCode, others: impl WriteFields) -> Frame {
        let name = broker_name(self.source.broker);
        let mut handle: PopHandle<'_> = self.handle;
        handle.broker = &name;
        let text = handle.to_string();
        let header = AckRequest::default().group(POP_GROUP).topic(self.source.topic).handle(&text);
        frame(code, &(header.queue_id(handle.queue_id.cast_signed()).offset(handle.offset.cast_signed()), others))
    }

    fn batch_entry(self) -> BatchAck {
        let mut entry = BatchAck::default();
        entry.group = POP_GROUP.into();
        entry.topic = self.source.topic.into();
        entry.queue_id = self.handle.queue_id;
        entry.revive_queue_id = self.handle.revive_queue_id;
        entry.pop_ms = self.handle.pop_ms;
        entry.insert(self.handle.offset.try_into().expect("a run has few messages"));
        entry
    }
}

fn frame(code: RequestCode, fields: &dyn WriteFields) -> Frame {
    Frame::new(Head::request(Encoding::Json, code, 0), fields)
}
