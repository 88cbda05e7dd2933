//! An application that sends messages of every kind, and runs transactions.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use ogive_core::message::{Compression, Message, Queue};
use ogive_core::producer::{
    Decision, Event, HalfMessage, Outcome, Outgoing, Producer, ProducerConfig, SendError, SendOptions, SendStatus,
    Sent, Ticket,
};
use ogive_core::remoting::CloseOnTimeout;
use ogive_core::send::{Delivery, FaultTolerance, Mode, RetryPolicy};
use ogive_core::{Machine, Now};

use super::{DELAY_LEVELS, Topology, body, broker_name, ip, with_client_settings};
use crate::check::{Intent, Kind};
use crate::host::{Ending, Program, Turn};
use crate::world::World;
use ogive_sim::network::NodeId;
use ogive_sim::promises::{Limits, Submission};

const PROBE_PAUSE: Duration = Duration::from_secs(1);
/// How long after the last fault a replica set may refuse sends. Bytes that were lost in silence take 20 s to notice on
/// the replication port, and a producer may keep a route for 30 s.
const RESUME_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct ProducerProgram {
    topology: Topology,
    config: ProducerConfig,
    limits: Limits,
    timeout: Duration,
    longest_pause: Duration,
    sends_left: u32,
    /// The number from 0 to 99 that picks the kind of half of its sends.
    usual_kind: u8,
    next_burst: Option<Duration>,
    /// Sends that the producer has had no room for.
    waiting: VecDeque<Prepared>,
    numbers: BTreeMap<Ticket, i32>,
    /// Local transactions that are running, by when they end.
    running: Vec<(Duration, HalfMessage, Decision)>,
    /// The brokers that have yet to take a send in the quiet phase. `None` stands for any.
    unprobed: Vec<Option<NodeId>>,
    probe: Option<i32>,
    is_closing: bool,
}

struct Prepared {
    outgoing: Outgoing,
    submission: Submission,
    numbers: Vec<i32>,
}

impl ProducerProgram {
    pub(crate) fn new(world: &mut World, topology: &Topology) -> Self {
        let random = &mut world.random;
        let retries = random.pick([0, 2, 2, 5]);
        let timeout = random.pick_millis([1_000, 3_000]);
        let max_in_flight = random.pick([1, 6, 10_000]);
        let max_in_flight_bytes = random.pick([2_000, 100 << 20]);
        let limits = Limits::default()
            .attempts(retries as usize + 1)
            .max_in_flight(max_in_flight)
            .max_in_flight_bytes(max_in_flight_bytes);
        let retry = RetryPolicy::default()
            .retries(retries)
            .retry_when_not_durable(random.bool())
            .share_timeout(random.percent(80))
            .same_broker(random.percent(15));
        let mut config = with_client_settings!(ProducerConfig::new("shop"), random, topology)
            .topics(topology.topics.iter().copied())
            .template("TBW102", topology.queue_count)
            .retry(retry)
            .send_timeout(timeout)
            .close_timeout(random.pick_millis([100, 10_000]))
            .close_on_timeout(random.pick([CloseOnTimeout::WhenSilent, CloseOnTimeout::Always]))
            .max_in_flight(max_in_flight)
            .max_in_flight_bytes(max_in_flight_bytes)
            .max_message_bytes(random.pick([12_500, 4 << 20]))
            .compression(random.bool().then_some(Compression::Zlib { level: 1 }))
            .compress_from_bytes(2_000)
            .short_header(random.bool());
        if random.percent(30) {
            config = config.fault_tolerance(random.pick([FaultTolerance::default(), FaultTolerance::apache_5()]));
        }
        if random.percent(25) {
            config = config.auto_batch(1_000, random.pick_millis([1, 200]));
        }
        world.report.trace(format_args!("{config:?}"));
        let sends_left = random.pick([10, 20, 40]) * if topology.replica_set.is_some() { 2 } else { 1 };
        Self {
            topology: topology.clone(),
            config,
            limits,
            timeout,
            longest_pause: world.faults_stop_at * 7 / sends_left,
            sends_left,
            usual_kind: random.u8(..100),
            next_burst: None,
            waiting: VecDeque::new(),
            numbers: BTreeMap::new(),
            running: Vec::new(),
            unprobed: Vec::new(),
            probe: None,
            is_closing: false,
        }
    }

    fn make_work(&mut self, producer: &Producer, turn: &mut Turn<'_>) {
        let now = turn.world.now();
        if turn.world.is_fault_phase() && self.sends_left > 0 {
            for _ in 0..turn.world.random.u32(1..=6).min(self.sends_left) {
                self.sends_left -= 1;
                self.prepare_any(producer, turn);
            }
            self.next_burst = Some(now + turn.world.random.up_to(self.longest_pause));
        } else if now < turn.world.healed_at {
            self.next_burst = Some(turn.world.healed_at);
        } else if let Some(&broker) = self.unprobed.last() {
            let random = &mut turn.world.random;
            let level = random.pick(DELAY_LEVELS);
            let timer = random.millis(1..=4_500);
            let kind = random.pick([Kind::Plain, Kind::Delayed(level), Kind::Delayed(timer)]);
            let (message, intent) = message(turn, self.topology.topics[0], kind, 1);
            let queue = broker.map(|broker| Queue::new(message.topic(), broker_name(broker), 0));
            let options = queue.into_iter().fold(SendOptions::new(), SendOptions::queue);
            self.probe = Some(intent.number);
            turn.world.checker.add_send(intent);
            self.waiting.push_back(Prepared::new(producer, vec![message], kind, Mode::Awaited, options, self.timeout));
        }
    }

    fn prepare_any(&mut self, producer: &Producer, turn: &mut Turn<'_>) {
        let random = &mut turn.world.random;
        let topic = self.topology.topics[random.usize(..self.topology.topics.len())];
        let (kind, count) = match if random.bool() { self.usual_kind } else { random.u8(..100) } {
            0..45 => (Kind::Plain, 1),
            45..55 => (Kind::Plain, random.usize(2..=4)),
            55..60 => (Kind::Oneway, 1),
            60..70 => (Kind::Delayed(random.pick(DELAY_LEVELS)), 1),
            70..80 => (Kind::Delayed(random.millis(1..=4_500)), 1),
            _ => (Kind::Transactional, 1),
        };
        let key = (kind == Kind::Plain && random.bool()).then(|| random.i32(0..3));
        let own_timeout = random.percent(15).then(|| random.millis(1..=4_000));
        let options = key.into_iter().fold(SendOptions::new(), SendOptions::key);
        let options = own_timeout.into_iter().fold(options, SendOptions::timeout);
        let mode = if kind == Kind::Oneway { Mode::Oneway } else { random.pick([Mode::Awaited, Mode::Pipelined]) };
        let skips_disk = random.percent(10);

        let mut messages = Vec::new();
        for _ in 0..count {
            let random = &mut turn.world.random;
            let largest = if kind == Kind::Plain && random.percent(3) { 12_000 } else { random.pick([20, 300, 2_500]) };
            let size = random.usize(1..=largest);
            let (message, intent) = message(turn, topic, kind, size);
            messages.push(if skips_disk { message.without_waiting_for_store() } else { message });
            turn.world.checker.add_send(Intent { key, skips_disk, ..intent });
        }
        let timeout = own_timeout.unwrap_or(self.timeout);
        self.waiting.push_back(Prepared::new(producer, messages, kind, mode, options, timeout));
    }

    /// Offers the oldest waiting send to the producer. Returns whether it took one.
    fn submit_next(&mut self, producer: &mut Producer, turn: &mut Turn<'_>) -> bool {
        let Some(Prepared { outgoing, submission, numbers }) = self.waiting.pop_front() else { return false };
        let world = &mut *turn.world;
        match producer.send(turn.now, outgoing) {
            Ok(first) => {
                for (index, number) in numbers.into_iter().enumerate() {
                    world.report.trace(format_args!("sends #{number}: {}", world.checker.intent(number)));
                    self.numbers.insert(first.nth(index), number);
                }
                world.promises.handle_accepted(&world.network, turn.node, first, submission);
                true
            }
            Err(outgoing) => {
                assert!(!self.numbers.is_empty(), "a send must wait, though none is in flight");
                self.waiting.push_front(Prepared { outgoing, submission, numbers });
                false
            }
        }
    }

    fn handle_result(&mut self, turn: &mut Turn<'_>, ticket: Ticket, result: Result<Sent, SendError>) {
        let number = self.numbers.remove(&ticket).expect("the checker has found the send open");
        let world = &mut *turn.world;
        match &result {
            Ok(Sent { outcome: Outcome::Stored(receipt) | Outcome::Prepared(receipt, _), .. }) => {
                world.report.trace(format_args!("#{number} ends: {receipt:?}"));
                world.report.count("sends: stored");
                let id = receipt.offset_id().expect("a receipt has an offset id");
                let broker = self.topology.broker(&receipt.queue().broker);
                let is_its_host = self.topology.nodes_of(broker).iter().any(|node| id.host.ip() == ip(node.index()));
                assert!(is_its_host, "the receipt of #{number} names another broker");
                world.checker.got_receipt(number, broker, id.log_offset);
            }
            Ok(_) => {
                world.report.trace(format_args!("#{number} ends: written"));
                world.report.count("sends: written");
            }
            Err(error) => {
                world.report.trace(format_args!("#{number} ends: {error}"));
                world.report.count(match error.delivery() {
                    Delivery::NotSent => "sends: not sent",
                    Delivery::Refused => "sends: refused",
                    Delivery::Unknown => "sends: unknown",
                });
            }
        }

        if self.probe.take_if(|probe| *probe == number).is_some() {
            self.handle_probe_result(world, &result);
        }
        if let Ok(Sent { outcome: Outcome::Prepared(_, half), .. }) = result {
            self.decide(world, *half, number);
        }
    }

    fn handle_probe_result(&mut self, world: &World, result: &Result<Sent, SendError>) {
        let mut has_passed = result.is_ok();
        if self.topology.replica_set.is_some() {
            let outcome = result.as_ref().map(|sent| &sent.outcome);
            has_passed = matches!(outcome, Ok(Outcome::Stored(receipt)) if receipt.status() == SendStatus::Ok);
            let calm = world.now() - world.healed_at;
            assert!(has_passed || calm < RESUME_LIMIT, "sends resume: after {calm:?} without faults, {outcome:?}");
            if has_passed {
                world.report.count("failover: sends in the calm");
            }
        }
        self.unprobed.pop_if(|_| has_passed);
        self.next_burst = Some(if has_passed { world.now() } else { world.now() + PROBE_PAUSE });
    }

    /// Now and then the application forgets a transaction, or contradicts itself.
    fn decide(&mut self, world: &mut World, half: HalfMessage, number: i32) {
        let truth = if number % 3 == 0 { Decision::Rollback } else { Decision::Commit };
        let decisions = match world.random.u8(..10) {
            _ if !world.is_fault_phase() => &[truth][..],
            0 => &[],
            1 => &[Decision::Unknown],
            2 => &[Decision::Rollback, Decision::Commit],
            3 => &[Decision::Commit, Decision::Rollback],
            4 => &[truth, truth],
            _ => &[truth],
        };
        for &decision in decisions {
            let longest = world.random.pick_millis([0, 100, 3_000]);
            self.running.push((world.now() + world.random.up_to(longest), half.clone(), decision));
        }
    }
}

impl Program for ProducerProgram {
    type Machine = Producer;

    fn start(&mut self, turn: &mut Turn<'_>) -> Option<Producer> {
        let Topology { brokers, has_topics_at_start, .. } = &self.topology;
        self.unprobed = if *has_topics_at_start { brokers.iter().copied().map(Some).collect() } else { vec![None] };
        self.next_burst = Some(turn.world.now());
        self.is_closing = false;
        turn.world.promises.add_producer(turn.node, self.limits);
        Some(Producer::new(self.config.clone(), turn.now, turn.world.random.u64(..)).expect("a producer starts"))
    }

    fn work(&mut self, producer: &mut Producer, turn: &mut Turn<'_>) -> ControlFlow<()> {
        let now = turn.world.now();
        loop {
            let event = producer.poll_event();
            if let Some(event) = &event {
                turn.world.promises.handle_event(&turn.world.network, turn.node, event);
            }
            match event {
                Some(Event::Sent { ticket, result, .. }) => self.handle_result(turn, ticket, result),
                Some(Event::CheckBack { transaction, message, .. }) => {
                    let message = message.unpack().expect("a check-back is readable");
                    turn.world.checker.check_body(message.flag(), message.body());
                    turn.world.report.count("transactions: check-backs");
                    self.decide(turn.world, transaction, message.flag());
                }
                Some(Event::Closed) => return ControlFlow::Break(()),
                Some(Event::RouteChanged { topic, queue_count, .. }) => {
                    turn.world.report.trace(format_args!("{topic} has {queue_count} queues"));
                }
                Some(_) => {}
                None if self.next_burst.take_if(|at| *at <= now).is_some() && !self.is_closing => {
                    self.make_work(producer, turn);
                }
                None => {
                    if let Some(index) = self.running.iter().position(|&(at, ..)| at <= now) {
                        let (_, half, decision) = self.running.remove(index);
                        producer.end_transaction(turn.now, &half, decision);
                        continue;
                    }
                    if !self.submit_next(producer, turn) {
                        break;
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn next_work(&self) -> Option<Duration> {
        self.running.iter().map(|&(at, ..)| at).chain(self.next_burst).min()
    }

    fn close(&mut self, producer: &mut Producer, now: Now) -> ControlFlow<()> {
        self.is_closing = true;
        producer.close(now);
        ControlFlow::Continue(())
    }

    fn end(&mut self, _: &mut Turn<'_>, _: Ending) {
        self.waiting.clear();
        self.numbers.clear();
        self.running.clear();
        self.probe = None;
    }

    fn outstanding_work(&self) -> Option<String> {
        let result = self.numbers.values().next().map(|number| format!("to end #{number}"));
        result.or_else(|| self.unprobed.last().map(|broker| format!("to get a send through to {broker:?}")))
    }
}

impl Prepared {
    fn new(
        producer: &Producer,
        mut messages: Vec<Message>,
        kind: Kind,
        mode: Mode,
        options: SendOptions,
        timeout: Duration,
    ) -> Self {
        let numbers = messages.iter().map(Message::flag).collect();
        let submission = Submission::new(messages.clone(), mode, options.clone(), timeout);
        let preparer = producer.preparer();
        let outgoing = match kind {
            _ if messages.len() > 1 => preparer.batch(messages, options).ok(),
            Kind::Transactional => preparer.half_message(messages.remove(0), options).ok(),
            _ => preparer.message(messages.remove(0), mode, options).ok(),
        };
        Self { outgoing: outgoing.expect("a valid message"), submission, numbers }
    }
}

/// The next message of the run. Its number is in its flag.
fn message(turn: &Turn<'_>, topic: &'static str, kind: Kind, size: usize) -> (Message, Intent) {
    let number = turn.world.checker.next_number();
    let body = body(number, size);
    let message = Message::new(topic, body.clone()).with_flag(number).with_key(&format!("order-{number}"));
    let message = match kind {
        Kind::Delayed(delay) => match (1..).zip(DELAY_LEVELS).find(|&(_, of_level)| of_level == delay) {
            Some((level, _)) => message.with_delay_level(level),
            None => message.with_delay(delay),
        },
        _ => message,
    };
    let is_in_quiet_phase = turn.world.now() >= turn.world.healed_at;
    (
        message,
        Intent { number, producer: turn.node, topic, body, kind, key: None, skips_disk: false, is_in_quiet_phase },
    )
}
