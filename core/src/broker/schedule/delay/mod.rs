//! Messages that wait: delay levels, and the timers of 5.x.
//!
//! Both wait in *delay queues*: system queues in which every record waits equally long, so that they come due in
//! order and only the head needs watching. A delay level is one such queue. A timer takes the longest queue that does
//! not overshoot, and at its end is delivered or takes a shorter one. There is a queue for each digit of each decade
//! from 0.1 s to 90,000 s, so a day-long timer is copied at most six times. All that waits lies in the store.

mod ages;
mod cancellations;
mod earliest_timer;
mod progress;
mod queue;
mod retries;
mod timer;
mod wait;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

pub(crate) use cancellations::{Cancellation, Cancellations};
use earliest_timer::EarliestTimer;
use progress::ProgressLog;
pub(crate) use progress::lacks_logged_progress;
pub(crate) use queue::waiting_timer_count;
use queue::{DelayQueue, State};
use retries::WaitingRetries;
use timer::timer_queue_delay_ms;
pub(crate) use wait::Wait;

use super::services::Services;
use crate::broker::catalog::{Catalog, TIMER_QUEUE_COUNT};
use crate::broker::common::Environment;
use crate::broker::common::clock::millis;
use crate::broker::work::Log;
use crate::message::name::{SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::storage::{Error, Page, QueueName};
use crate::{Instant, Now};

pub(super) struct Delays {
    /// The timers' queues, then those of the levels.
    queues: Vec<DelayQueue>,
    /// The indexes of those that are [`State::Ready`]. They take turns, so a backlog in one does not stop the others.
    ready: VecDeque<usize>,
    /// No queue is expected to wake before this.
    next_wake: Option<Instant>,
    progress: ProgressLog,
    retries: WaitingRetries,
    earliest_timer: EarliestTimer,
}

impl Delays {
    pub(super) fn new(env: &Environment, catalog: &mut Catalog, log: &Log) -> Self {
        let timers = (0..TIMER_QUEUE_COUNT).map(|id| (QueueName::new(TIMER_TOPIC, id), timer_queue_delay_ms(id)));
        // Levels that the settings no longer have are drained at the longest delay that is left.
        let delays = &env.config.delay_levels;
        let level_count = delays.len() as u32;
        let left_over = log.queues().of_topic(SCHEDULE_TOPIC).map(|(id, _)| id).filter(|&id| id >= level_count);
        let levels = (0..level_count).chain(left_over).map(|id| {
            let delay = delays.get(id as usize).or(delays.last()).copied().unwrap_or(Duration::ZERO);
            (QueueName::new(SCHEDULE_TOPIC, id), millis(delay))
        });
        let new_queue = |(index, (name, delay_ms))| DelayQueue::new(env.now, catalog, log, index, name, delay_ms);
        let queues: Vec<_> = timers.chain(levels).enumerate().map(new_queue).collect();
        let retries = WaitingRetries::new(queues.iter().map(|queue| queue.name().clone()));
        let earliest_timer = EarliestTimer::new(&queues[..TIMER_QUEUE_COUNT as usize]);
        Self {
            ready: (0..queues.len()).collect(),
            queues,
            next_wake: None,
            progress: ProgressLog::new(log),
            retries,
            earliest_timer,
        }
    }

    pub(super) fn waiting_retries(&self) -> Option<&BTreeMap<Arc<str>, u64>> {
        self.retries.counts()
    }

    pub(super) fn forget_topic(&mut self, topic: &str) {
        self.retries.forget_topic(topic);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.next_wake.into_iter().chain(self.progress.retry_at()).min()
    }

    /// Every queue is looked at, since a jump of the Unix clock may have made any of them due.
    pub(super) fn handle_timeout(&mut self, now: Now) {
        self.next_wake = None;
        for index in 0..self.queues.len() {
            self.queues[index].wake_if_due(now);
            self.note_state(index);
        }
    }

    /// Returns whether `name` is a delay queue.
    pub(super) fn queue_changed(&mut self, now: Instant, log: &Log, name: &QueueName) -> bool {
        let index = match &*name.topic {
            TIMER_TOPIC => name.id as usize,
            SCHEDULE_TOPIC => TIMER_QUEUE_COUNT as usize + name.id as usize,
            _ => return false,
        };
        let Some(queue) = self.queues.get_mut(index).filter(|queue| queue.name() == name) else { return false };
        queue.handle_growth(now, log);
        self.retries.handle_growth(index);
        self.note_state(index);
        true
    }

    pub(super) fn run(&mut self, services: &mut Services<'_>, cancellations: &mut Cancellations) {
        if services.env.is_closing
            || !self.progress.restore(services, &mut self.queues)
            || !cancellations.load(services.env.now, services.log)
        {
            return;
        }
        while services.log.has_room_for_scheduled_work()
            && let Some(index) = self.ready.pop_front()
        {
            self.queues[index].run(services, cancellations);
            self.note_state(index);
        }
        self.retries.run(services);
        self.earliest_timer.run(services, &self.queues, cancellations);
    }

    pub(super) fn handle_earliest_timer_page(&mut self, now: Now, index: usize, page: Result<Page, Error>) {
        self.earliest_timer.handle_page(now, index, page);
    }

    pub(super) fn handle_retries_page(&mut self, now: Now, index: usize, page: Result<Page, Error>) {
        self.retries.handle_page(now, index, page);
    }

    pub(super) fn handle_page(&mut self, now: Now, index: usize, page: Result<Page, Error>) {
        self.queues[index].handle_page(now, page);
        self.note_state(index);
    }

    pub(super) fn handle_age_scan_page(&mut self, now: Now, index: usize, page: Result<Page, Error>) {
        self.queues[index].handle_age_scan_page(now, page);
        self.note_state(index);
    }

    /// Takes the end of the append that copies the record at `queue_offset` out of the queue `index`.
    pub(super) fn handle_copied(
        &mut self,
        services: &mut Services<'_>,
        index: usize,
        queue_offset: u64,
        log_offset: u64,
        result: Result<(), Error>,
    ) {
        self.queues[index].handle_copied(services, queue_offset, log_offset, result);
        self.note_state(index);
    }

    pub(super) fn handle_progress_page(&mut self, now: Now, page: Result<Page, Error>) {
        self.progress.handle_page(now, page);
    }

    pub(super) fn log_progress(&mut self, services: &mut Services<'_>) -> bool {
        self.progress.append_if_changed(services, &self.queues)
    }

    pub(super) fn handle_progress_logged(&mut self, env: &Environment, result: Result<(), Error>) {
        // A broker that is closing would try for ever.
        if result.is_err() && !env.is_closing {
            self.progress.forget_logged();
        }
    }

    /// Makes sure that a queue gets its turn or its wake-up, after its state or its offset may have changed.
    fn note_state(&mut self, index: usize) {
        self.retries.forget_before(index, self.queues[index].offset());
        match self.queues[index].state() {
            State::Ready if !self.ready.contains(&index) => self.ready.push_back(index),
            State::Sleeping(alarm) => {
                self.next_wake = Some(self.next_wake.map_or(alarm.expected, |next| next.min(alarm.expected)));
            }
            _ => {}
        }
    }
}
