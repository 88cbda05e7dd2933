//! Rebuilding the table of open transactions at the start: the ops are read first, then each half message that no op
//! has closed is opened.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::cursors::Cursors;
use super::table::{Table, transaction_id};
use crate::broker::catalog::Catalog;
use crate::broker::common::{Refusal, ReplyTo};
use crate::broker::schedule::reader::{Blocked, Reader};
use crate::broker::schedule::services::Services;
use crate::broker::work::{Log, ProducerDecision, ReaderId};
use crate::message::Record;
use crate::message::name::{HALF_OP_TOPIC, HALF_TOPIC};
use crate::storage::{Error, Page, QueueName};
use crate::{Instant, Now};

const MAX_HELD: usize = 10_000;

pub(super) struct Loading {
    /// Of the op queue, then of the half queue.
    reader: Reader,
    /// Where the reading began.
    from: Cursors,
    /// Where it would have to begin to meet the first copy of every open transaction.
    first: Cursors,
    end: Cursors,
    decided: BTreeSet<u64>,
    /// Decisions that cannot be judged before the table is whole.
    held: Vec<(ReplyTo, ProducerDecision)>,
}

impl Loading {
    /// `None` if there is nothing to load.
    pub(super) fn new(catalog: &Catalog, log: &Log) -> Option<Self> {
        let (from, end) = (Cursors::of_newest(catalog, log), Cursors::at_end(log));
        (from.half < end.half).then(|| Self {
            reader: reader(HALF_OP_TOPIC, from.op, end.op),
            from,
            first: Cursors::of_first(catalog, log),
            end,
            decided: BTreeSet::new(),
            held: Vec::new(),
        })
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.reader.retry_at()
    }

    /// Keeps a producer's decision until [`into_held`](Self::into_held).
    pub(super) fn hold(&mut self, to: ReplyTo, end: ProducerDecision) -> Result<(), Refusal> {
        if self.held.len() == MAX_HELD {
            return Err(Refusal::busy("the broker is still reading its open transactions"));
        }
        self.held.push((to, end));
        Ok(())
    }

    pub(super) fn into_held(self) -> Vec<(ReplyTo, ProducerDecision)> {
        self.held
    }

    /// A failed read needs nothing more here, since the reader tries it again.
    pub(super) fn handle_page(&mut self, now: Now, page: Result<Page, Error>) {
        drop(self.reader.handle_page(now, page));
    }

    /// Reads on as far as it can. `Ok` means that the table is whole.
    pub(super) fn run(&mut self, table: &mut Table, services: &mut Services<'_>) -> Result<(), Blocked> {
        loop {
            let head = self.reader.head(services.env.now, services.log)?;
            let is_reading_ops = *self.reader.queue().topic == *HALF_OP_TOPIC;
            match head {
                Some(op) if is_reading_ops => self.load_op(&op.record()),
                None if is_reading_ops => self.reader = reader(HALF_TOPIC, self.from.half, self.end.half),
                // Nothing tells of which transaction the bad record was a copy.
                _ if self.reader.has_passed_bad_record() && self.from != self.first => {
                    self.from = self.first;
                    self.reader = reader(HALF_OP_TOPIC, self.from.op, self.end.op);
                }
                Some(half) => self.load_half(table, services, &half.record()),
                None => return Ok(()),
            }
        }
    }

    fn load_op(&mut self, op: &Record<'_>) {
        // Apache 5 lists several offsets in one op.
        let listed = str::from_utf8(op.body).unwrap_or_default().split(',');
        self.decided.extend(listed.filter_map(|offset| offset.parse::<u64>().ok()));
        self.reader.advance();
    }

    fn load_half(&mut self, table: &mut Table, services: &Services<'_>, half: &Record<'_>) {
        let id = transaction_id(half);
        if self.decided.contains(&id) || self.decided.contains(&half.queue_offset) {
            self.decided.insert(id);
            table.remove(id);
        } else {
            table.track(services.env, half, self.from.op, self.first.op).may_be_delivered = true;
        }
        self.reader.advance();
    }
}

fn reader(topic: &str, start: u64, end: u64) -> Reader {
    Reader::new(ReaderId::OpenTransactions, QueueName::new(topic, 0), start..end)
}
