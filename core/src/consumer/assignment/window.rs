//! The messages of one queue from the oldest unfinished one to the newest pulled.
//!
//! The offset to commit is the front of this window, so it cannot pass an unfinished message. Flow control measures the
//! whole window, finished messages in it included. That bounds the buffers that views keep alive, and how much comes
//! again after a crash.

use alloc::collections::VecDeque;

use bytes::Bytes;

use crate::Instant;

/// Messages are known by a sequence number that is never reused, so an id from before a seek finds nothing.
#[derive(Debug, Default)]
pub(super) struct Window {
    orderly: bool,
    held: VecDeque<Held>,
    /// The sequence number of the front.
    first: u64,
    /// The sequence number of the first message that was never handed out.
    fresh: u64,
    due_again: VecDeque<u64>,
    bytes: usize,
    /// How many are `Delivered` or `Returning`.
    busy_count: usize,
    /// A message that the application still has from before a restart. If orderly, no other goes out meanwhile.
    outstanding: Option<u64>,
    /// Where the next pull starts.
    pub(super) next_offset: u64,
    /// The offset after the newest message that was handed out, or 0.
    pub(super) handed_out_end: u64,
    pub(super) last_handed_out_at: Instant,
}

#[derive(Debug)]
pub(in crate::consumer) struct Held {
    pub(super) offset: u64,
    pub(in crate::consumer) record: Bytes,
    /// How often this consumer has had to deliver it again.
    pub(in crate::consumer) failures: u32,
    /// How many of those were retries in place. Only they count against the limit.
    pub(super) retried: u32,
    pub(in crate::consumer) handed_out_at: Instant,
    pub(super) is_damaged: bool,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Waiting,
    /// With the application.
    Delivered,
    /// On its way back to the broker.
    Returning,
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

    /// Whether no message is with the application or on its way back.
    pub(super) fn is_idle(&self) -> bool {
        self.busy_count == 0 && self.outstanding.is_none()
    }

    pub(super) fn has_ready(&self) -> bool {
        let has_fresh = self.fresh < self.end() && (!self.orderly || self.fresh == self.first);
        self.outstanding.is_none() && (has_fresh || !self.due_again.is_empty())
    }

    pub(super) fn push(&mut self, offset: u64, record: Bytes) {
        self.bytes += record.len();
        self.held.push_back(Held {
            offset,
            record,
            failures: 0,
            retried: 0,
            handed_out_at: Instant::START,
            is_damaged: false,
            state: State::Waiting,
        });
    }

    pub(super) fn hand_out(&mut self, now: Instant) -> Option<(u64, &Held)> {
        if !self.has_ready() {
            return None;
        }
        let sequence = self.due_again.pop_front().unwrap_or(self.fresh);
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
        self.outstanding.take_if(|outstanding| *outstanding == sequence);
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

    pub(super) fn finish(&mut self, sequence: u64) {
        self.end_return(sequence, State::Finished);
        while let Some(Held { state: State::Finished, record, .. }) = self.held.front() {
            self.bytes -= record.len();
            self.held.pop_front();
            self.first += 1;
        }
    }

    /// Keeps a message until it is [due again](Self::make_due). Returns how often it had failed before.
    pub(super) fn put_back(&mut self, sequence: u64) -> Option<u32> {
        let held = self.end_return(sequence, State::Waiting)?;
        let before = held.failures;
        held.failures = before.saturating_add(1);
        Some(before)
    }

    pub(super) fn make_due(&mut self, sequence: u64) {
        if self.get(sequence).is_some() {
            self.due_again.push_back(sequence);
        }
    }

    /// Forgets every message.
    pub(super) fn clear(&mut self) {
        let is_out = self.orderly && self.held.front().is_some_and(|held| held.state == State::Delivered);
        let outstanding = if is_out { Some(self.first) } else { self.outstanding };
        *self = Self { first: self.end(), fresh: self.end(), outstanding, ..Self::new(self.orderly) };
    }

    fn end_return(&mut self, sequence: u64, state: State) -> Option<&mut Held> {
        self.get(sequence).filter(|held| held.state == State::Returning)?.state = state;
        self.busy_count -= 1;
        self.get(sequence)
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
