//! The messages that one group has in flight in one queue.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;
use core::ops::{Range, RangeBounds};
use core::time::Duration;

use super::token::Token;
use crate::Instant;

/// Every message before [`next`](Self::next) that is not listed here is finished.
#[derive(Debug)]
pub(crate) struct QueueInFlight {
    next: u64,
    /// By offset.
    messages: BTreeMap<u64, Message>,
    /// Each message is in one of these two.
    visible: BTreeSet<u64>,
    invisible: BTreeSet<(Instant, u64)>,
    /// The offsets at which anything has changed that must outlive a crash.
    changed: Vec<Range<u64>>,
    /// A hash of the `attemptId` of the last orderly POP.
    pub(crate) attempt: Option<u64>,
}

/// It takes 16 bytes, which keeps a million of them with their indexes under 100 MB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    /// When it stops being invisible.
    pub(crate) until: Instant,
    pub(crate) token: Token,
    /// It includes the delivery that is being read, and stays at its maximum.
    pub(crate) delivery_count: u16,
    pub(crate) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// A POP has claimed it, and waits for the store.
    Claimed,
    Delivered,
    /// The next POP may claim it.
    Visible,
    /// It has used up its retries, and is to be copied to the dead-letter topic.
    Dead,
}

/// What a POP wants to claim.
pub(crate) struct Claim {
    pub(crate) max_count: usize,
    /// The offsets from which it may take messages that were never delivered.
    pub(crate) new_offsets: Range<u64>,
    pub(crate) pop_ms: i64,
    pub(crate) until: Instant,
    /// A message that was delivered this often is claimed only as the first.
    pub(crate) first_only_from: u32,
}

/// What is in flight.
impl QueueInFlight {
    /// `messages` all lie before `next`.
    pub(crate) fn new(next: u64, messages: BTreeMap<u64, Message>) -> Self {
        let (mut visible, mut invisible) = (BTreeSet::new(), BTreeSet::new());
        for (&offset, message) in &messages {
            match message.state {
                State::Visible => visible.insert(offset),
                _ => invisible.insert((message.until, offset)),
            };
        }
        Self { next, messages, visible, invisible, changed: Vec::new(), attempt: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.messages.len()
    }

    /// The first offset that is not finished. It is the group's committed offset.
    pub(crate) fn first(&self) -> u64 {
        self.messages.first_key_value().map_or(self.next, |(&offset, _)| offset)
    }

    /// The first offset that no POP has claimed yet.
    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    pub(crate) fn messages(&self, offsets: impl RangeBounds<u64>) -> impl Iterator<Item = (u64, Message)> {
        self.messages.range(offsets).map(|(&offset, &message)| (offset, message))
    }

    pub(crate) fn get(&self, offset: u64) -> Option<Message> {
        self.messages.get(&offset).copied()
    }

    pub(crate) fn visible_count(&self) -> usize {
        self.visible.len()
    }

    pub(crate) fn first_visible(&self) -> Option<Message> {
        self.get(*self.visible.first()?)
    }

    pub(crate) fn has_invisible(&self) -> bool {
        !self.invisible.is_empty()
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.invisible.first().map(|&(until, _)| until).filter(|&until| until != Instant::NEVER)
    }

    pub(super) fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }
}

/// What consumers do.
impl QueueInFlight {
    /// Claims offsets in a row, which one read of the store can fetch. Visible messages come before new ones.
    pub(crate) fn claim(&mut self, claim: &Claim) -> Range<u64> {
        let is_new = self.visible.is_empty();
        let start = self.visible.first().copied().unwrap_or(claim.new_offsets.start);
        let mut offsets = start..start;
        while offsets.end - start < claim.max_count as u64 {
            let delivery_count = match self.get(offsets.end) {
                None if is_new && claim.new_offsets.contains(&offsets.end) => 0,
                Some(Message { state: State::Visible, token, delivery_count, .. })
                    if token.next_pop_ms(claim.pop_ms) == claim.pop_ms =>
                {
                    delivery_count
                }
                _ => break,
            };
            if !offsets.is_empty() && u32::from(delivery_count) >= claim.first_only_from {
                break;
            }
            let (token, delivery_count) = (Token::of(claim.pop_ms), delivery_count.saturating_add(1));
            self.put(offsets.end, Message { until: claim.until, token, delivery_count, state: State::Claimed });
            offsets.end += 1;
        }
        if !offsets.is_empty() {
            self.next = self.next.max(offsets.end);
            self.note_change(offsets.clone());
        }
        offsets
    }

    /// The message at `offset`, if the claim with `token` still has it.
    pub(crate) fn claimed(&self, offset: u64, token: Token) -> Option<Message> {
        self.get(offset).filter(|message| message.state == State::Claimed && message.token == token)
    }

    /// Replaces the message at `offset`.
    pub(crate) fn change(&mut self, offset: u64, message: Message) {
        self.put(offset, message);
        self.note_change(offset..offset + 1);
    }

    /// Makes a message visible that no consumer has got after all.
    pub(crate) fn give_back(&mut self, offset: u64, message: Message) {
        let delivery_count = message.delivery_count.saturating_sub(1);
        self.change(offset, Message { delivery_count, state: State::Visible, ..message });
    }

    pub(crate) fn finish(&mut self, offset: u64) {
        if let Some(message) = self.messages.remove(&offset) {
            self.unlist(offset, message);
            self.note_change(offset..offset + 1);
        }
    }
}

/// What time does, and saving.
impl QueueInFlight {
    /// Ends one invisible time that is over, and returns the message's offset and new state.
    pub(super) fn expire_one(&mut self, now: Instant, max_retries: u32) -> Option<(u64, State)> {
        let &(_, offset) = self.invisible.first().filter(|&&(until, _)| until <= now)?;
        let message = self.get(offset)?;
        if message.state == State::Claimed {
            self.give_back(offset, message);
        } else if u32::from(message.delivery_count) > max_retries {
            self.put(offset, Message { until: Instant::NEVER, state: State::Dead, ..message });
            return Some((offset, State::Dead));
        } else {
            self.put(offset, Message { state: State::Visible, ..message });
        }
        Some((offset, State::Visible))
    }

    /// Ends the invisible times of delivered messages sooner.
    pub(super) fn shorten_invisible_times(&mut self, now: Instant, by: Duration, is_chosen: impl Fn(u64) -> bool) {
        let chosen = self.messages(..).filter(|&(offset, _)| is_chosen(offset));
        let delivered: Vec<_> = chosen.filter(|(_, message)| message.state == State::Delivered).collect();
        for (offset, message) in delivered {
            let until = now + message.until.duration_since(now).saturating_sub(by);
            self.change(offset, Message { until, ..message });
        }
    }

    /// The offsets from [`first`](Self::first) on that have changed since the last call, in rising order.
    pub(super) fn take_changes(&mut self) -> Vec<Range<u64>> {
        let first = self.first();
        let mut changed = mem::take(&mut self.changed);
        changed.retain(|offsets| offsets.end > first);
        changed.sort_unstable_by_key(|offsets| offsets.start);
        changed.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        changed
    }

    /// Replaces a message in a way that a start would find out by itself.
    pub(crate) fn put(&mut self, offset: u64, message: Message) {
        if let Some(old) = self.messages.insert(offset, message) {
            self.unlist(offset, old);
        }
        match message.state {
            State::Visible => self.visible.insert(offset),
            _ => self.invisible.insert((message.until, offset)),
        };
    }

    fn unlist(&mut self, offset: u64, message: Message) {
        match message.state {
            State::Visible => self.visible.remove(&offset),
            _ => self.invisible.remove(&(message.until, offset)),
        };
    }

    fn note_change(&mut self, offsets: Range<u64>) {
        match self.changed.last_mut() {
            Some(last) if (last.start..=last.end).contains(&offsets.start) => last.end = last.end.max(offsets.end),
            _ => self.changed.push(offsets),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn claim(new_offsets: Range<u64>, pop_ms: i64) -> Claim {
        Claim { max_count: 32, new_offsets, pop_ms, until: Instant::START + SECOND, first_only_from: u32::MAX }
    }

    /// Offsets 10 to 19, each delivered once.
    fn delivered() -> QueueInFlight {
        let mut queue = QueueInFlight::new(10, BTreeMap::new());
        for offset in queue.claim(&claim(10..20, 1)) {
            queue.change(offset, Message { state: State::Delivered, ..queue.get(offset).unwrap() });
        }
        queue
    }

    fn expire_all(queue: &mut QueueInFlight, max_retries: u32) -> Vec<(u64, State)> {
        core::iter::from_fn(|| queue.expire_one(Instant::START + SECOND, max_retries)).collect()
    }

    #[test]
    fn a_message_takes_sixteen_bytes() {
        assert_eq!(size_of::<Message>(), 16);
    }

    #[test]
    fn the_first_offset_stays_at_the_oldest_unfinished_message() {
        let mut queue = delivered();
        (11..20).for_each(|offset| queue.finish(offset));
        assert_eq!((queue.first(), queue.next()), (10, 20));
        queue.finish(10);
        assert_eq!(queue.first(), 20);
    }

    #[test]
    fn a_claim_takes_visible_messages_up_to_a_finished_one_and_new_ones_last() {
        let mut queue = delivered();
        queue.finish(13);
        expire_all(&mut queue, 16);
        let claims = [(); 3].map(|()| queue.claim(&claim(20..25, 2)));
        assert_eq!(claims, [10..13, 14..20, 20..25]);
        assert_eq!([10, 20].map(|offset| queue.get(offset).unwrap().delivery_count), [2, 1]);
    }

    #[test]
    fn a_claim_never_gives_a_message_the_token_that_it_has() {
        let mut queue = delivered();
        expire_all(&mut queue, 16);
        assert!(queue.claim(&claim(20..25, 1)).is_empty());
    }

    #[test]
    fn a_claim_that_runs_out_is_not_counted_and_makes_no_dead_letter() {
        let mut queue = QueueInFlight::new(0, BTreeMap::new());
        queue.claim(&claim(0..1, 1));
        assert_eq!(expire_all(&mut queue, 0), [(0, State::Visible)]);
        assert_eq!(queue.get(0).unwrap().delivery_count, 0);
        assert_eq!(expire_all(&mut delivered(), 0)[0], (10, State::Dead));
    }

    #[test]
    fn changes_are_sorted_and_merged_and_leave_out_what_the_first_offset_tells() {
        let mut queue = delivered();
        queue.take_changes();
        [18, 10, 15, 13, 14].into_iter().for_each(|offset| queue.finish(offset));
        assert_eq!(queue.take_changes(), [13..16, 18..19]);
        assert!(!queue.has_changed());
    }
}
