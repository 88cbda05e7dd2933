//! The messages of one queue from the oldest unfinished one to the newest pulled.
//!
//! The offset to commit is the front of this window, so it cannot pass an unfinished message. Flow control measures the
//! whole window, finished messages in it included. That bounds the buffers that views keep alive, and how much comes
//! again after a crash.
//!
//! An orderly window hands out one run at a time: messages in a row, from its front. The next run waits until every
//! message of the last has come back.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::sync::Arc;
use core::mem;

use bytes::Bytes;

use crate::Instant;
use crate::consumer::config::ConsumerConfig;
use crate::consumer::message::{AssignmentId, DeliveryId, Pulled, Source};

/// Messages are known by a sequence number that is never reused, so an id from before a seek finds nothing.
#[derive(Debug, Default)]
pub(super) struct Window {
    orderly: bool,
    held: VecDeque<Held>,
    /// The sequence number of the front.
    first: u64,
    /// The sequence number of the first message that was never handed out.
    fresh: u64,
    /// The messages before `fresh` that are `Waiting`. An orderly window finds them by their place instead.
    due_again: VecDeque<u64>,
    bytes: usize,
    /// How many are `Delivered` or `Returning`.
    busy_count: usize,
    /// The messages that the application still has from before a restart. If orderly, no other goes out meanwhile.
    outstanding: BTreeSet<u64>,
    /// When the latest pull was answered.
    pub(super) pulled_at: Instant,
    /// Where the next pull starts.
    pub(super) next_offset: u64,
    /// The offset after the newest message that was handed out, or 0.
    pub(super) handed_out_end: u64,
    pub(super) last_handed_out_at: Instant,
}

#[derive(Debug)]
pub(super) struct Held {
    pub(super) offset: u64,
    pub(super) record: Bytes,
    /// How often this consumer has had to deliver it again.
    pub(super) failures: u32,
    /// How many of those were retries in place. Only they count against the limit.
    pub(super) retried: u32,
    pulled_at: Instant,
    pub(super) handed_out_at: Instant,
    pub(super) is_damaged: bool,
    state: State,
}

impl Held {
    pub(super) fn pulled(&self, assignment: AssignmentId, sequence: u64, source: &Arc<Source>) -> Pulled {
        Pulled {
            id: DeliveryId { assignment: Some(assignment), sequence },
            source: source.clone(),
            offset: self.offset,
            record: self.record.clone(),
            failures: self.failures,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Waiting,
    /// With the application.
    Delivered,
    /// On its way back to the broker.
    Returning,
    /// Waits for the time at which it is delivered again.
    Delayed,
    Acknowledged,
    /// A broker has taken it back, or it is damaged.
    Finished,
}

impl Window {
    pub(super) fn new(orderly: bool) -> Self {
        Self { orderly, ..Self::default() }
    }

    /// Every message before this offset is finished.
    pub(super) fn position(&self) -> u64 {
        self.held.front().map_or(self.next_offset, |held| held.offset)
    }

    pub(super) fn len(&self) -> usize {
        self.held.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many messages and bytes the next pull may bring, if the bytes are divided among `queue_count` windows.
    /// `None` while it is too full for a pull.
    pub(super) fn room(&self, config: &ConsumerConfig, queue_count: usize) -> Option<(usize, usize)> {
        let messages = config.max_held_per_queue.saturating_sub(self.len());
        let max_bytes = config.max_held_bytes.div_ceil(queue_count);
        let bytes = max_bytes.saturating_sub(self.bytes);
        // Waiting for some room keeps a slow application from causing one pull per message.
        let min_messages = config.pull_messages.min(config.max_held_per_queue.div_ceil(2));
        (messages >= min_messages && bytes >= max_bytes.div_ceil(4)).then_some((messages, bytes))
    }

    /// Whether no message is with the application or on its way back.
    pub(super) fn is_idle(&self) -> bool {
        self.busy_count == 0 && self.outstanding.is_empty()
    }

    pub(super) fn has_ready(&self) -> bool {
        self.next_ready().is_some()
    }

    /// How many messages one batch of up to `max` would get now, and when the first of them was pulled.
    pub(super) fn ready(&self, max: usize) -> Option<(usize, Instant)> {
        let pulled_at = self.held[(self.next_ready()? - self.first) as usize].pulled_at;
        let count = if self.orderly {
            self.run_from(self.first).take(max).count()
        } else {
            max.min((self.end() - self.fresh) as usize + self.due_again.len())
        };
        Some((count, pulled_at))
    }

    pub(super) fn push(&mut self, offset: u64, record: Bytes) {
        self.bytes += record.len();
        self.held.push_back(Held {
            offset,
            record,
            failures: 0,
            retried: 0,
            pulled_at: self.pulled_at,
            handed_out_at: Instant::START,
            is_damaged: false,
            state: State::Waiting,
        });
    }

    /// The next message. If orderly, it starts a run.
    pub(super) fn hand_out(&mut self, now: Instant) -> Option<(u64, &Held)> {
        let sequence = self.next_ready()?;
        self.due_again.pop_front();
        self.deliver(now, sequence)
    }

    /// The message that follows `last` in the run that is being handed out.
    pub(super) fn extend_run(&mut self, now: Instant, last: u64) -> Option<(u64, &Held)> {
        let sequence = self.run_from(last + 1).next()?;
        self.deliver(now, sequence)
    }

    fn next_ready(&self) -> Option<u64> {
        if self.orderly {
            return (self.is_idle() && self.held.front()?.state == State::Waiting).then_some(self.first);
        }
        self.due_again.front().copied().or((self.fresh < self.end()).then_some(self.fresh))
    }

    /// The waiting messages from `start` on, up to the first that is delayed.
    fn run_from(&self, start: u64) -> impl Iterator<Item = u64> {
        let rest = self.held.range((start - self.first) as usize..).zip(start..);
        let run = rest.take_while(|(held, _)| held.state != State::Delayed);
        run.filter(|(held, _)| held.state == State::Waiting).map(|(_, sequence)| sequence)
    }

    fn deliver(&mut self, now: Instant, sequence: u64) -> Option<(u64, &Held)> {
        self.fresh = self.fresh.max(sequence + 1);
        self.busy_count += 1;
        self.last_handed_out_at = now;
        self.handed_out_end = self.handed_out_end.max(self.get(sequence)?.offset + 1);
        let held = self.get(sequence)?;
        held.state = State::Delivered;
        held.handed_out_at = now;
        Some((sequence, held))
    }

    /// Takes a message from the application, unless it is gone or was taken before. It stays busy until it is
    /// [finished](Self::finish) or [put back](Self::put_back).
    pub(super) fn take_back(&mut self, sequence: u64) -> Option<&mut Held> {
        self.outstanding.remove(&sequence);
        let held = self.get(sequence).filter(|held| held.state == State::Delivered)?;
        held.state = State::Returning;
        Some(held)
    }

    /// A message that the application has.
    pub(super) fn delivered(&mut self, sequence: u64) -> Option<&Held> {
        self.get(sequence).map(|held| &*held).filter(|held| held.state == State::Delivered)
    }

    pub(super) fn contains(&self, sequence: u64) -> bool {
        (self.first..self.end()).contains(&sequence)
    }

    pub(super) fn is_damaged(&mut self, sequence: u64) -> bool {
        self.get(sequence).is_some_and(|held| held.is_damaged)
    }

    pub(super) fn acknowledge(&mut self, sequence: u64) {
        self.end_return(sequence, State::Acknowledged);
    }

    /// Lets go of a message that this queue must not deliver again.
    pub(super) fn finish(&mut self, sequence: u64) {
        self.end_return(sequence, State::Finished);
    }

    /// Keeps a message until it is [due again](Self::make_due). Returns how often it had failed before.
    pub(super) fn put_back(&mut self, sequence: u64) -> Option<u32> {
        self.end_return(sequence, State::Delayed)?;
        let held = self.get(sequence)?;
        let before = held.failures;
        held.failures = before.saturating_add(1);
        Some(before)
    }

    /// Makes a message ready again at once, and counts no failure.
    pub(super) fn release(&mut self, sequence: u64) {
        self.end_return(sequence, State::Delayed);
        self.make_due(sequence);
    }

    pub(super) fn count_retry(&mut self, sequence: u64) {
        if let Some(held) = self.get(sequence) {
            held.retried = held.retried.saturating_add(1);
        }
    }

    pub(super) fn make_due(&mut self, sequence: u64) {
        let Some(held) = self.get(sequence).filter(|held| held.state == State::Delayed) else { return };
        held.state = State::Waiting;
        if !self.orderly {
            self.due_again.push_back(sequence);
        }
    }

    /// Forgets every message.
    pub(super) fn clear(&mut self) {
        let mut outstanding = mem::take(&mut self.outstanding);
        if self.orderly {
            let delivered = self.held.iter().zip(self.first..).filter(|(held, _)| held.state == State::Delivered);
            outstanding.extend(delivered.map(|(_, sequence)| sequence));
        }
        *self = Self { first: self.end(), fresh: self.end(), outstanding, ..Self::new(self.orderly) };
    }

    /// `None` if the message was not on its way back.
    fn end_return(&mut self, sequence: u64, state: State) -> Option<()> {
        self.get(sequence).filter(|held| held.state == State::Returning)?.state = state;
        self.busy_count -= 1;
        while let Some(Held { state: State::Acknowledged | State::Finished, record, .. }) = self.held.front() {
            self.bytes -= record.len();
            self.held.pop_front();
            self.first += 1;
        }
        if self.orderly && self.busy_count == 0 {
            // These were acknowledged behind one that failed. They follow it again, so that it is not the last.
            let run = self.held.range_mut(..(self.fresh - self.first) as usize);
            run.filter(|held| held.state == State::Acknowledged).for_each(|held| held.state = State::Waiting);
        }
        Some(())
    }

    fn get(&mut self, sequence: u64) -> Option<&mut Held> {
        self.held.get_mut(usize::try_from(sequence.checked_sub(self.first)?).ok()?)
    }

    fn end(&self) -> u64 {
        self.first + self.held.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(orderly: bool) -> Window {
        let mut window = Window::new(orderly);
        for offset in [10, 11] {
            window.push(offset, Bytes::from_static(b"record"));
        }
        window.next_offset = 12;
        window
    }

    #[test]
    fn the_position_stays_at_the_oldest_unfinished_message() {
        let mut window = window(false);
        let [first, second] = [(); 2].map(|()| window.hand_out(Instant::START).unwrap().0);
        for (sequence, position, bytes) in [(second, 10, 12), (first, 12, 0)] {
            window.take_back(sequence).unwrap();
            window.finish(sequence);
            assert_eq!((window.position(), window.bytes()), (position, bytes));
        }
    }

    #[test]
    fn an_orderly_window_waits_for_a_message_from_before_a_restart() {
        let mut window = window(true);
        let (old, _) = window.hand_out(Instant::START).unwrap();
        window.clear();
        window.push(10, Bytes::new());
        assert!(!window.has_ready());
        assert!(window.take_back(old).is_none());
        assert!(window.has_ready());
    }
}
