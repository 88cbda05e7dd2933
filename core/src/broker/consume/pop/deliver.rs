//! Answering a POP, with the messages that it has found or with none.

use alloc::vec::Vec;
use core::mem;
use core::ops::Range;
use core::time::Duration;

use bytes::Bytes;

use crate::broker::clients::{ClaimedRecord, Found, Pop};
use crate::broker::common::{Count, Refusal};
use crate::broker::consume::Consume;
use crate::broker::in_flight::{GroupQueue, GroupTopic, Message, QueueInFlight, State, Token};
use crate::broker::work::{Answer, Popped, PoppedMessage};
use crate::message::{PropertiesBuf, Record, property};

impl Consume<'_> {
    /// Starts the invisible time of the messages that `pop` still has claims on, and answers with them. Returns whether
    /// there were any.
    pub(super) fn answer_found(&mut self, pop: &mut Pop) -> bool {
        let Found { pop_ms, mut records, read_count, .. } = mem::take(&mut pop.found);
        pop.found.read_count = read_count;
        let (token, until) = (Token::of(pop_ms), self.env.now.monotonic + invisible_time(pop));
        records.sort_unstable_by_key(|record| (record.queue_id, record.offset));
        let mut messages = Vec::with_capacity(records.len());
        for records in records.chunk_by(|a, b| a.queue_id == b.queue_id) {
            self.in_flight.update(self.env, self.catalog, &pop.of.queue(records[0].queue_id), |queue| {
                for &ClaimedRecord { queue_id, offset, ref bytes } in records {
                    let Some(message) = queue.claimed(offset, token) else { continue };
                    queue.change(offset, Message { until, state: State::Delivered, ..message });
                    let retry_count = message.delivery_count.saturating_sub(1);
                    messages.push(PoppedMessage { queue_id, offset, retry_count, record: adapt(bytes, retry_count) });
                }
            });
        }
        if messages.is_empty() {
            return false;
        }
        let GroupTopic { group, topic } = &pop.of;
        // The group may have been deleted while the POP was held.
        let group = self.catalog.groups.get(group).and_then(|_| self.env.traffic.add_reader(topic, group));
        let bytes = messages.iter().map(|message| message.record.len()).sum();
        self.count_answer(topic, group.as_deref(), Count::once(messages.len(), bytes));
        self.env.stats.redeliveries += messages.iter().filter(|message| message.retry_count > 0).count() as u64;
        self.outbox.answer(pop.to, Answer::Popped(Popped { messages, pop_ms, ..self.nothing_for(pop) }.into()));
        true
    }

    /// `limit` names the limit that keeps the POP from waiting, or from taking messages.
    pub(super) fn answer_nothing(&mut self, pop: &Pop, limit: Option<Refusal>) {
        let answer = match pop.wanted {
            Some(_) => {
                self.env.meter.note_answer(false);
                Answer::Popped(Popped { limit, ..self.nothing_for(pop) }.into())
            }
            None => Answer::Notification { has_messages: false, is_full: limit.is_some() },
        };
        self.outbox.answer(pop.to, answer);
    }

    /// The queues that `pop` may read. There are none if its topic has been deleted.
    pub(super) fn queue_ids(&self, pop: &Pop) -> Range<u32> {
        let all = self.catalog.topics.get(&pop.of.topic).map_or(0..0, |topic| topic.read_queues());
        pop.queue_id.map_or(all.clone(), |id| id.min(all.end)..(id + 1).min(all.end))
    }

    /// How many of a queue's messages are visible to the group, whose offset there is `committed`.
    pub(super) fn waiting_count(&self, name: &GroupQueue, committed: Option<u64>) -> u64 {
        let new_offsets = self.new_offsets(name, committed);
        let visible_count = self.in_flight.get(name).map_or(0, QueueInFlight::visible_count);
        new_offsets.end - new_offsets.start + visible_count as u64
    }

    /// The offsets of the messages that no POP of the group has claimed yet.
    pub(super) fn new_offsets(&self, name: &GroupQueue, committed: Option<u64>) -> Range<u64> {
        let readable = self.log.queues().readable(&name.of.topic, name.id);
        let next = self.in_flight.get(name).map(QueueInFlight::next).or(committed).unwrap_or(0).max(readable.min);
        next..readable.max.max(next)
    }

    fn nothing_for(&self, pop: &Pop) -> Popped {
        let committed = self.catalog.offsets.of(&pop.of.group, &pop.of.topic);
        Popped {
            messages: Vec::new(),
            pop_ms: self.env.now.unix_ms,
            invisible_time: invisible_time(pop),
            is_orderly: pop.is_orderly,
            rest_count: self.queue_ids(pop).map(|id| self.waiting_count(&pop.of.queue(id), committed(id))).sum(),
            limit: None,
        }
    }
}

fn invisible_time(pop: &Pop) -> Duration {
    pop.wanted.as_ref().map_or(Duration::ZERO, |wanted| wanted.invisible_time)
}

/// A stored record as its consumer gets it: with its retries counted, and without the handle of a message that it was
/// copied from, which clients would take for its own.
fn adapt(stored: &Bytes, retry_count: u16) -> Bytes {
    let Ok((record, _)) = Record::parse_unchecked(stored) else { return stored.clone() };
    let has_handle = record.properties.get(property::POP_HANDLE).is_some();
    if retry_count == 0 && !has_handle {
        return stored.clone();
    }
    let mut record = Record { reconsume_times: record.reconsume_times.saturating_add(retry_count.into()), ..record };
    let mut properties;
    if has_handle {
        properties = PropertiesBuf::from(record.properties);
        properties.remove(property::POP_HANDLE);
        record.properties = properties.view();
    }
    let mut adapted = Vec::with_capacity(stored.len());
    record.encode(&mut adapted);
    adapted.into()
}
