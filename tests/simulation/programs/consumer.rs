//! An application that takes its time over messages, and fails on some. All consumers of a run are one group.

use std::ops::ControlFlow;
use std::time::Duration;

use ogive_core::consumer::{Consumer, ConsumerConfig, DeliveryId, Event, Outcome, Position};
use ogive_core::{Machine, Now};

use super::{Topology, with_client_settings};
use crate::check::Delivered;
use crate::host::{Ending, Program, Turn};
use crate::world::World;

pub(crate) struct ConsumerProgram {
    topology: Topology,
    config: ConsumerConfig,
    concurrency: usize,
    longest_work: Duration,
    failure_percent: u8,
    /// The messages that it is working on, by when it is done.
    in_progress: Vec<(Duration, DeliveryId, Delivered)>,
}

impl ConsumerProgram {
    pub(crate) fn new(world: &mut World, topology: &Topology) -> Self {
        let random = &mut world.random;
        let config = with_client_settings!(ConsumerConfig::new("billing"), random, topology)
            .start_at(Position::First)
            .orderly(topology.is_orderly)
            .commit_interval(random.pick_millis([200, 1_000, 5_000]))
            .max_retries(random.pick([0, 2, 16]))
            .first_retry_level(1)
            .redelivery_delay(random.pick_millis([50, 500]))
            .pull_messages(random.pick([1, 4, 256]))
            .max_held_per_queue(random.pick([1, 5, 2_000]))
            .max_held_bytes(random.pick([4_000, 64 << 20]))
            .drain_timeout(random.pick_millis([100, 10_000]));
        let config = topology.topics.iter().copied().fold(config, ConsumerConfig::subscribe);
        world.report.trace(format_args!("{config:?}"));
        Self {
            topology: topology.clone(),
            config,
            concurrency: random.pick([1, 4, 32]),
            longest_work: random.pick_millis([0, 30, 400]),
            failure_percent: random.pick([0, 10, 40]),
            in_progress: Vec::new(),
        }
    }

    fn outcome(&self, world: &mut World) -> Outcome {
        if world.is_fault_phase() && world.random.percent(self.failure_percent) {
            world.random.pick([Outcome::Retry, Outcome::Retry, Outcome::Retry, Outcome::Abandoned, Outcome::DeadLetter])
        } else {
            Outcome::Acknowledged
        }
    }
}

impl Program for ConsumerProgram {
    type Machine = Consumer;

    fn start(&mut self, turn: &mut Turn<'_>) -> Option<Consumer> {
        Some(Consumer::new(self.config.clone(), turn.now, turn.world.random.u64(..)).expect("a consumer starts"))
    }

    fn work(&mut self, consumer: &mut Consumer, turn: &mut Turn<'_>) -> ControlFlow<()> {
        let world = &mut *turn.world;
        loop {
            if let Some(index) = self.in_progress.iter().position(|&(at, ..)| at <= world.now()) {
                let ((_, id, copy), outcome) = (self.in_progress.swap_remove(index), self.outcome(world));
                world.report.trace(format_args!("settles #{}: {outcome:?}", copy.number));
                if outcome == Outcome::Acknowledged {
                    world.checker.acknowledged(copy);
                }
                consumer.settle(turn.now, id, outcome);
            } else if self.in_progress.len() < self.concurrency
                && let Some(pulled) = consumer.poll_message(turn.now)
            {
                let id = pulled.id();
                let message = pulled.decode().expect("a message is readable");
                let broker = self.topology.broker(&message.queue().broker);
                let copy = Delivered { number: message.flag(), broker, log_offset: message.offset_id().log_offset };
                world.report.trace(format_args!("gets #{} from {}", copy.number, message.queue()));
                world.checker.check_body(copy.number, message.body());
                world.checker.handed_out(copy, message.topic(), self.topology.is_orderly);
                self.in_progress.push((world.now() + world.random.up_to(self.longest_work), id, copy));
            } else {
                break;
            }
        }
        while let Some(event) = consumer.poll_event() {
            world.report.trace(format_args!("{event:?}"));
            match event {
                Event::Closed(_) => return ControlFlow::Break(()),
                Event::Rebalanced { .. } => world.report.count("consumers: rebalances"),
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn next_work(&self) -> Option<Duration> {
        self.in_progress.iter().map(|&(at, ..)| at).min()
    }

    fn close(&mut self, consumer: &mut Consumer, now: Now) -> ControlFlow<()> {
        consumer.close(now);
        ControlFlow::Continue(())
    }

    fn end(&mut self, _: &mut Turn<'_>, _: Ending) {
        self.in_progress.clear();
    }
}
