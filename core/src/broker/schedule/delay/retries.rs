//! How many failed messages of each group wait in the delay queues.
//!
//! Such a message is in no queue of its group until its delay is over, so the group's lag does not show it. A second
//! reader follows the end of each delay queue, and notes which positions hold retries. They count until the queue's
//! offset has passed them, so the count stays right whatever has become of the message.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use crate::Now;
use crate::broker::schedule::reader::{Blocked, Reader};
use crate::broker::schedule::services::Services;
use crate::broker::work::ReaderId;
use crate::message::name::RETRY_PREFIX;
use crate::message::property;
use crate::storage::{Error, Page, QueueName};

/// Counting stands still while this many runs are kept, so the counts are then too low.
const MAX_RUNS: usize = 1_000_000;
/// After a start these records are not in the page cache, and sends wait for each read.
const PAGE_RECORDS: usize = 128;

#[derive(Default)]
pub(super) struct WaitingRetries {
    /// In the order of the delay queues.
    queues: Vec<Followed>,
    /// The indexes of the queues that may have records to count. Only the first is read.
    behind: VecDeque<usize>,
    /// By group.
    counts: BTreeMap<Arc<str>, u64>,
    run_count: usize,
    /// Whether all that waited at the start has been counted.
    is_complete: bool,
}

struct Followed {
    reader: Reader,
    runs: VecDeque<Run>,
}

/// Positions in a row that hold retries of one group.
struct Run {
    group: Arc<str>,
    offsets: Range<u64>,
}

impl WaitingRetries {
    pub(super) fn new(names: impl Iterator<Item = QueueName>) -> Self {
        let follow = |(index, name)| Followed {
            reader: Reader::new(ReaderId::WaitingRetries(index), name, 0..u64::MAX).with_page_records(PAGE_RECORDS),
            runs: VecDeque::new(),
        };
        let queues: Vec<_> = names.enumerate().map(follow).collect();
        Self { behind: (0..queues.len()).collect(), queues, ..Self::default() }
    }

    /// By group, once they are known.
    pub(super) fn counts(&self) -> Option<&BTreeMap<Arc<str>, u64>> {
        self.is_complete.then_some(&self.counts)
    }

    pub(super) fn handle_growth(&mut self, index: usize) {
        if !self.behind.contains(&index) {
            self.behind.push_back(index);
        }
    }

    /// A failed read needs nothing more here, since the reader tries it again.
    pub(super) fn handle_page(&mut self, now: Now, index: usize, page: Result<Page, Error>) {
        drop(self.queues[index].reader.handle_page(now, page));
    }

    /// Counts the records that are new.
    pub(super) fn run(&mut self, services: &mut Services<'_>) {
        while let Some(&index) = self.behind.front()
            && self.count_queue(services, index) == Ok(())
        {
            self.behind.pop_front();
        }
        self.is_complete |= self.behind.is_empty() || self.run_count == MAX_RUNS;
    }

    /// Stops counting what lies before `offset` in a queue.
    pub(super) fn forget_before(&mut self, index: usize, offset: u64) {
        let Followed { reader, runs } = &mut self.queues[index];
        if reader.offset() < offset {
            reader.seek(offset);
        }
        while let Some(run) = runs.front_mut().filter(|run| run.offsets.start < offset) {
            let passed = run.offsets.end.min(offset) - run.offsets.start;
            run.offsets.start += passed;
            match self.counts.get_mut(&run.group) {
                Some(count) if *count > passed => *count -= passed,
                _ => _ = self.counts.remove(&run.group),
            }
            if run.offsets.is_empty() {
                runs.pop_front();
                self.run_count -= 1;
            }
        }
    }

    /// What waits for a retry topic that has been deleted will be dropped.
    pub(super) fn forget_topic(&mut self, topic: &str) {
        let Some((group, _)) = topic.strip_prefix(RETRY_PREFIX).and_then(|it| self.counts.remove_entry(it)) else {
            return;
        };
        for queue in &mut self.queues {
            queue.runs.retain(|run| run.group != group);
        }
        self.run_count = self.queues.iter().map(|queue| queue.runs.len()).sum();
    }

    fn count_queue(&mut self, services: &mut Services<'_>, index: usize) -> Result<(), Blocked> {
        while self.run_count < MAX_RUNS {
            let reader = &mut self.queues[index].reader;
            let Some(head) = reader.head(services.env.now, services.log)? else { return Ok(()) };
            reader.advance();
            let record = head.record();
            if let Some(topic) = record.properties.get(property::REAL_TOPIC)
                && let Some(group) = topic.strip_prefix(RETRY_PREFIX)
                && !services.catalog.topics.was_deleted_after(topic, record.log_offset)
            {
                self.count(index, group, record.queue_offset);
            }
        }
        Err(Blocked::Paused)
    }

    fn count(&mut self, index: usize, group: &str, offset: u64) {
        let group = self.counts.get_key_value(group).map_or_else(|| group.into(), |(known, _)| known.clone());
        *self.counts.entry(group.clone()).or_default() += 1;
        let runs = &mut self.queues[index].runs;
        match runs.back_mut() {
            Some(last) if last.offsets.end == offset && last.group == group => last.offsets.end += 1,
            _ => {
                runs.push_back(Run { group, offsets: offset..offset + 1 });
                self.run_count += 1;
            }
        }
    }
}
