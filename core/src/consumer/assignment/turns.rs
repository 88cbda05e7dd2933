//! Which queue hands out the next message or batch.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::iter;
use core::time::Duration;

use super::queue::Assignment;
use crate::Instant;
use crate::consumer::config::ConsumerConfig;
use crate::consumer::message::{AssignmentId, Pulled};

type Queues = BTreeMap<AssignmentId, Assignment>;

/// The queues that have a message to hand out, in the order of their turns.
#[derive(Debug, Default)]
pub(super) struct Turns(VecDeque<AssignmentId>);

/// When a batch is handed out: once it is full, or once its first message has waited.
#[derive(Clone, Copy, Debug)]
pub(in crate::consumer) struct BatchLimits {
    pub(in crate::consumer) max_messages: usize,
    pub(in crate::consumer) max_wait: Duration,
}

/// What one queue has for a batch.
struct Offer {
    /// Its place in the turns.
    place: usize,
    count: usize,
    due: Instant,
}

impl Turns {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the queue a turn, if it has a message and no turn yet.
    pub(super) fn add(&mut self, id: AssignmentId, queue: &mut Assignment) {
        if queue.list_if_ready() {
            self.0.push_back(id);
        }
    }

    pub(super) fn remove(&mut self, id: AssignmentId) {
        self.0.retain(|&listed| listed != id);
    }

    /// The next message, from each queue in turn.
    pub(super) fn hand_out(&mut self, now: Instant, queues: &mut Queues) -> Option<Pulled> {
        loop {
            let id = self.0.pop_front()?;
            let Some(queue) = queues.get_mut(&id) else { continue };
            let Some(pulled) = queue.hand_out(now) else { continue };
            self.add(id, queue);
            return Some(pulled);
        }
    }

    /// When the next batch is due if no more messages come. `None` if there is no message for one.
    pub(super) fn batch_due_at(
        &self,
        now: Instant,
        config: &ConsumerConfig,
        queues: &Queues,
        limits: BatchLimits,
    ) -> Option<Instant> {
        let mut total = 0;
        let due = self.offers(now, config, queues, limits).inspect(|offer| total += offer.count).map(|offer| offer.due);
        let earliest = due.min()?;
        Some(if !config.orderly && total >= limits.max_messages { now } else { earliest })
    }

    /// The next batch, which is empty if none is due. An orderly batch is a run of one queue.
    pub(super) fn hand_out_batch(
        &mut self,
        now: Instant,
        config: &ConsumerConfig,
        queues: &mut Queues,
        limits: BatchLimits,
    ) -> Vec<Pulled> {
        if config.orderly {
            return self.hand_out_run(now, config, queues, limits).unwrap_or_default();
        }
        if self.batch_due_at(now, config, queues, limits).is_none_or(|due| now < due) {
            return Vec::new();
        }
        iter::from_fn(|| self.hand_out(now, queues)).take(limits.max_messages).collect()
    }

    fn hand_out_run(
        &mut self,
        now: Instant,
        config: &ConsumerConfig,
        queues: &mut Queues,
        limits: BatchLimits,
    ) -> Option<Vec<Pulled>> {
        let offer = self.offers(now, config, queues, limits).find(|offer| offer.due <= now)?;
        let queue = queues.get_mut(&self.0.remove(offer.place)?)?;
        let mut run = Vec::with_capacity(offer.count);
        run.push(queue.hand_out(now)?);
        while run.len() < offer.count
            && let Some(next) = queue.extend_run(now, &run[run.len() - 1])
        {
            run.push(next);
        }
        Some(run)
    }

    fn offers(
        &self,
        now: Instant,
        config: &ConsumerConfig,
        queues: &Queues,
        limits: BatchLimits,
    ) -> impl Iterator<Item = Offer> {
        self.0.iter().enumerate().filter_map(move |(place, id)| {
            let window = queues.get(id).filter(|queue| queue.may_deliver(now))?.window();
            let (count, pulled_at) = window.ready(limits.max_messages)?;
            // A window that is full gets no more messages, however long the batch waits.
            let is_complete = count == limits.max_messages || window.room(config, queues.len()).is_none();
            Some(Offer { place, count, due: if is_complete { now } else { pulled_at + limits.max_wait } })
        })
    }
}
