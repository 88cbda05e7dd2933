//! What a POP asks for, and the checks that it must pass before it is served.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hash::BuildHasher;
use core::ops::Range;
use core::time::Duration;

use rustc_hash::FxBuildHasher;

use crate::broker::catalog::{Document, JournalPosition};
use crate::broker::clients::{Found, Pop, Wanted};
use crate::broker::common::{Caller, Priority, Refusal};
use crate::broker::consume::Consume;
use crate::broker::consume::checks::{MAX_WAIT, YOUNG_BYTES};
use crate::broker::in_flight::{GroupTopic, State};
use crate::broker::work::Pending;
use crate::message::name::POP_JOURNAL_TOPIC;
use crate::wire::ResponseCode;

/// The most messages that one POP may ask for, as on Apache.
pub(crate) const MAX_POP_COUNT: u32 = 32;
/// Log files are kept this long by default, so a message that stayed invisible for longer would be gone.
const MAX_INVISIBLE_TIME: Duration = Duration::from_secs(3 * 24 * 3600);

/// Where a POP or a notification request looks for messages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PopTarget<'a> {
    pub(crate) group: &'a str,
    pub(crate) topic: &'a str,
    /// `None` for all of the topic's queues.
    pub(crate) queue_id: Option<u32>,
    /// Whether a queue is passed over while any of its messages is invisible.
    pub(crate) is_orderly: bool,
    /// How long to wait for a message.
    pub(crate) wait: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PopQuery<'a> {
    pub(crate) target: PopTarget<'a>,
    pub(crate) max_count: u32,
    pub(crate) invisible_time: Duration,
    /// Whether a group that is new to the topic leaves out what its old queues hold.
    pub(crate) starts_at_end: bool,
    pub(crate) expression_type: &'a str,
    pub(crate) expression: &'a str,
    pub(crate) attempt_id: Option<&'a str>,
}

impl Consume<'_> {
    /// Answers with messages that then stay invisible to the group for a while, or waits for some.
    pub(crate) fn pop(&mut self, caller: &Caller, query: &PopQuery<'_>) -> Result<(), Refusal> {
        let &PopQuery { target, max_count, invisible_time, .. } = query;
        let (mut pop, queue_ids) = self.accept_pop(caller, target)?;
        if max_count > MAX_POP_COUNT {
            return Err(invalid(format_args!("a POP takes at most {MAX_POP_COUNT} messages, not {max_count}")));
        }
        check_invisible_time(invisible_time)?;
        let filter = self.clients.filters.get(query.expression_type, query.expression)?;
        self.check_filter(&filter)?;

        self.set_missing_offsets(&pop.of, queue_ids.clone(), query.starts_at_end)?;
        let attempt = query.attempt_id.filter(|_| target.is_orderly).map(|id| FxBuildHasher.hash_one(id));
        if let Some(attempt) = attempt {
            self.undo_attempt(&pop.of, queue_ids, attempt);
        }
        pop.wanted = Some(Wanted { filter, max_count: max_count.max(1) as usize, invisible_time, attempt });
        self.begin_journal();
        if let Some(pop) = self.clients.pops.admit(pop) {
            self.serve_pop(pop);
        }
        Ok(())
    }

    /// Serves the POPs that have waited for [`begin_journal`](Self::begin_journal). A failed save does not stop them,
    /// since consumers must be able to go on while the disk is full.
    pub(crate) fn handle_journal_begun(&mut self) {
        for pop in self.clients.pops.resume() {
            self.serve_pop(pop);
        }
    }

    /// Answers as soon as a POP would find a message, whatever its filter.
    pub(crate) fn notify(&mut self, caller: &Caller, target: PopTarget<'_>) -> Result<(), Refusal> {
        let (pop, _) = self.accept_pop(caller, target)?;
        self.serve_pop(pop);
        Ok(())
    }

    /// The POP for `target`, and the queues that it may read.
    fn accept_pop(&mut self, caller: &Caller, target: PopTarget<'_>) -> Result<(Box<Pop>, Range<u32>), Refusal> {
        let PopTarget { group, topic, queue_id, is_orderly, wait } = target;
        caller.identity.check_consumer(group, [topic])?;
        self.log.check_writable()?;
        if !caller.is_connected {
            return Err(Refusal::error("the client's connection has closed"));
        }
        let all = self.check_readable(group, topic)?.read_queues();
        let queue_ids = match queue_id {
            Some(id) if all.contains(&id) => id..id + 1,
            Some(id) => return Err(invalid(Refusal::no_such_queue(topic, id.into(), all.end.cast_signed()).remark())),
            None => all,
        };
        let pop = Pop {
            id: self.clients.pops.new_id(caller.connection()),
            to: caller.reply_to,
            of: GroupTopic::new(group, topic),
            queue_id,
            is_orderly,
            wait_until: self.env.now.monotonic + wait.min(MAX_WAIT),
            next_queue_id: self.env.random.u32(queue_ids.start..queue_ids.end.max(1)),
            wanted: None,
            found: Found::default(),
            _charge: self.env.budget.charge(Priority::High, Pop::BYTES)?,
        };
        Ok((pop.into(), queue_ids))
    }

    /// Notes beside the offsets where the journal begins, if this is the first POP. POPs wait until that is saved,
    /// because a start that does not find it forgets what they were given.
    fn begin_journal(&mut self) {
        if self.catalog.offsets.journal().is_none() {
            let end = self.log.queues().bounds(POP_JOURNAL_TOPIC, 0).max;
            self.catalog.offsets.set_journal(JournalPosition::at(end));
            self.catalog.save_now(Document::Offsets);
            self.log.after_sync(Pending::JournalBegun);
            self.clients.pops.pause();
        }
    }

    /// Gives the group an offset inside each of these queues. A young queue starts at its first message in any case.
    fn set_missing_offsets(&mut self, of: &GroupTopic, ids: Range<u32>, starts_at_end: bool) -> Result<(), Refusal> {
        let GroupTopic { group, topic } = of;
        let (queues, committed) = (self.log.queues(), self.catalog.offsets.of(group, topic));
        let start = |id| {
            let readable = queues.readable(topic, id);
            let offset = match committed(id) {
                Some(offset) if offset <= queues.bounds(topic, id).max => return None,
                Some(_) => readable.max,
                None if starts_at_end && !queues.begins_within(topic, id, YOUNG_BYTES) => readable.max,
                None => readable.min,
            };
            Some((id, offset))
        };
        let starts: Vec<_> = ids.filter_map(start).collect();
        drop(committed);
        for (id, offset) in starts {
            // After a crash or a failover, the group would start at a later end and skip what came in between.
            self.catalog.place(self.env.now.unix_ms, group, topic, id, offset)?;
        }
        Ok(())
    }

    /// Takes back what an orderly POP with the same `attemptId` was given, because its response was lost.
    fn undo_attempt(&mut self, of: &GroupTopic, ids: Range<u32>, attempt: u64) {
        let queues =
            self.in_flight.queues_of(of).filter(|(id, queue)| ids.contains(id) && queue.attempt == Some(attempt));
        for id in queues.map(|(id, _)| id).collect::<Vec<_>>() {
            self.in_flight.update(self.env, self.catalog, &of.queue(id), |queue| {
                let given = queue.messages(..).filter(|(_, it)| matches!(it.state, State::Claimed | State::Delivered));
                for (offset, message) in given.collect::<Vec<_>>() {
                    queue.give_back(offset, message);
                }
            });
        }
    }
}

pub(super) fn check_invisible_time(time: Duration) -> Result<(), Refusal> {
    if time > MAX_INVISIBLE_TIME {
        return Err(invalid(format_args!("invisibleTime is at most {} ms", MAX_INVISIBLE_TIME.as_millis())));
    }
    Ok(())
}

fn invalid(remark: impl core::fmt::Display) -> Refusal {
    Refusal::new(ResponseCode::INVALID_PARAMETER, remark)
}
