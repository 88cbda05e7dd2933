//! The two cursors that bound the open transactions in the store, and rebuilding the table from them.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::Range;

use super::{End, identity};
use crate::broker::delay::read_from;
use crate::broker::{Broker, Refusal};
use crate::message::Record;
use crate::message::name::{HALF_OP_TOPIC, HALF_TOPIC};
use crate::storage::{Error, Page, QueueName};

/// The group whose offsets are the cursors, on Apache too.
const CURSOR_GROUP: &str = "CID_RMQ_SYS_TRANS";
/// The group whose offsets are the same cursors for the first copies, which are read only if a later one is damaged.
const FIRST_CURSOR_GROUP: &str = "CID_RMQ_SYS_TRANS_FIRST";
const MAX_HELD: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Cursors {
    half: u64,
    op: u64,
}

/// The ops are read first, then the halves that no op has closed are opened.
pub(super) struct Loading {
    /// What is left to read.
    ops: Range<u64>,
    halves: Range<u64>,
    /// Where the reading of each began.
    from: Cursors,
    /// Where it would have to begin to meet the first copy of every open transaction.
    first: Cursors,
    decided: BTreeSet<u64>,
    /// Decisions that cannot be judged before the table is whole.
    held: Vec<End>,
    is_reading: bool,
}

impl Loading {
    pub(super) fn hold(&mut self, end: End) -> Result<(), Refusal> {
        if self.held.len() == MAX_HELD {
            return Err(Refusal::busy("the broker is still reading its open transactions"));
        }
        self.held.push(end);
        Ok(())
    }
}

impl Broker {
    pub(in crate::broker) fn load_transactions(&mut self) {
        let [from, first] = [CURSOR_GROUP, FIRST_CURSOR_GROUP].map(|group| self.saved_cursors(group));
        let loading = Loading {
            ops: from.op..self.queues.bounds(HALF_OP_TOPIC, 0).max,
            halves: from.half..self.queues.bounds(HALF_TOPIC, 0).max,
            from,
            first: Cursors { half: first.half.min(from.half), op: first.op.min(from.op) },
            decided: BTreeSet::new(),
            held: Vec::new(),
            is_reading: false,
        };
        self.transactions.loading = (!loading.halves.is_empty()).then_some(loading);
    }

    fn saved_cursors(&self, group: &str) -> Cursors {
        let [half, op] = [HALF_TOPIC, HALF_OP_TOPIC].map(|topic| {
            let bounds = self.queues.bounds(topic, 0);
            self.offsets.get(group, topic, 0).unwrap_or(0).min(bounds.max).max(bounds.min)
        });
        Cursors { half, op }
    }

    /// Moves the cursors up to the oldest open transaction.
    pub(in crate::broker) fn commit_transaction_cursors(&mut self) {
        let [op_end, half_end] = [HALF_OP_TOPIC, HALF_TOPIC].map(|topic| self.queues.bounds(topic, 0).max);
        if self.transactions.loading.is_some() || half_end == 0 || self.config.is_slave() {
            return;
        }
        let newest = self.transactions.open.values().map(|open| (open.newest, open.op_floor)).min();
        let first = self.transactions.open.first_key_value().map(|(&id, open)| (id, open.first_op_floor));
        for (group, oldest) in [(CURSOR_GROUP, newest), (FIRST_CURSOR_GROUP, first)] {
            let (half_cursor, op_cursor) = oldest.unwrap_or((half_end, op_end));
            self.set_offset(group, HALF_TOPIC, 0, half_cursor);
            self.set_offset(group, HALF_OP_TOPIC, 0, op_cursor);
        }
    }

    /// Reads the next page. After a failed read, the next timeout comes here again.
    pub(super) fn resume_loading(&mut self) {
        let is_serving = self.is_serving();
        let Some(loading) = self.transactions.loading.as_mut().filter(|loading| !loading.is_reading) else { return };
        let (topic, offset) = match (loading.ops.is_empty(), loading.halves.is_empty()) {
            (_, true) => return self.finish_loading(),
            _ if !is_serving => return,
            (false, _) => (HALF_OP_TOPIC, loading.ops.start),
            (true, _) => (HALF_TOPIC, loading.halves.start),
        };
        loading.is_reading = true;
        self.fetch(read_from(QueueName::new(topic, 0), offset), move |broker, page: Result<Page, Error>| {
            let Some(mut loading) = broker.transactions.loading.take() else { return };
            loading.is_reading = false;
            if let Ok(page) = &page {
                broker.load_page(&mut loading, page);
            }
            broker.transactions.loading = Some(loading);
            if page.is_ok() {
                broker.resume_loading();
            }
        });
    }

    fn load_page(&mut self, loading: &mut Loading, page: &Page) {
        let records = Record::parse_all(&page.records).flatten();
        let next_offset = page.next_offset.max(page.bounds.min);
        if !loading.ops.is_empty() {
            // Apache 5 lists several offsets in one op.
            let lists = records.filter_map(|op| str::from_utf8(op.body).ok());
            loading.decided.extend(lists.flat_map(|list| list.split(',')).filter_map(|text| text.parse::<u64>().ok()));
            loading.ops.start = next_offset;
            return;
        }
        let has_bad_record = (page.entries.len() as u64) < page.next_offset.saturating_sub(loading.halves.start);
        if has_bad_record && loading.from != loading.first {
            // Nothing tells of which transaction it was a copy.
            loading.from = loading.first;
            (loading.ops.start, loading.halves.start) = (loading.first.op, loading.first.half);
            return;
        }
        for half in records.filter(|half| half.queue_offset < loading.halves.end) {
            let id = identity(&half);
            if loading.decided.contains(&id) || loading.decided.contains(&half.queue_offset) {
                loading.decided.insert(id);
                self.transactions.open.remove(&id);
            } else {
                self.track(&half, loading.from.op, loading.first.op).maybe_delivered = true;
            }
        }
        loading.halves.start = next_offset;
    }

    fn finish_loading(&mut self) {
        for end in self.transactions.loading.take().into_iter().flat_map(|loading| loading.held) {
            let to = end.to;
            if let Err(refusal) = self.find_half(end) {
                self.refuse(to, refusal);
            }
        }
    }
}
