//! Finding the messages for a POP that has passed its checks.
//!
//! A POP claims messages first and reads them afterwards, so any number can read one queue at a time. It goes on with
//! more claims until it has enough or there are no more. One that has found nothing is held.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::ops::Range;
use core::time::Duration;

use crate::broker::clients::{ClaimedRecord, Pop, PopId, Wanted};
use crate::broker::common::{Priority, Refusal, ReplyTo};
use crate::broker::consume::Consume;
use crate::broker::consume::checks::passes;
use crate::broker::in_flight::{Claim, GroupQueue, GroupTopic, Message, QueueInFlight, Token, max_retries};
use crate::broker::work::{Answer, Pending};
use crate::storage::{Error, Page, QueueName, Read, Request, StoredRecords};
use crate::wire::Permissions;
use crate::wire::commands::TopicConfig;
use crate::{ConnectionId, Instant};

/// A claim lasts at least this long, or a POP with a very short invisible time would lose it while the store reads.
const MIN_CLAIM_TIME: Duration = Duration::from_secs(1);
/// After this many reads, a POP reads on only while it has found nothing and may still wait.
const MAX_READS: u32 = 32;

/// What starts a step.
impl Consume<'_> {
    /// Serves the POPs of every group that are held for a queue, which has grown.
    pub(crate) fn wake_pops(&mut self, queue: &QueueName) {
        for of in self.clients.pops.waiting_groups(&queue.topic) {
            self.wake_pops_of_group(&GroupQueue { of, id: queue.id });
        }
    }

    /// Serves held POPs, oldest first, for as long as the queue has messages for them.
    pub(crate) fn wake_pops_of_group(&mut self, queue: &GroupQueue) {
        // An orderly POP that must pass over the queue does not keep the others waiting.
        for is_orderly in [true, false] {
            self.wake_pops_of_kind(queue, is_orderly);
        }
    }

    fn wake_pops_of_kind(&mut self, queue: &GroupQueue, is_orderly: bool) {
        // One that is held again has found that it may not read this queue, and so would the rest.
        let mut last = None;
        while let Some(pop) = self.clients.pops.oldest_held(queue, is_orderly)
            && last.replace(pop.id) != Some(pop.id)
            && self.has_messages(
                queue,
                is_orderly,
                self.catalog.offsets.get(&queue.of.group, &queue.of.topic, queue.id),
            )
            && let Some(mut pop) = self.clients.pops.take_held(pop.id)
        {
            pop.next_queue_id = queue.id;
            // The group or the topic may have lost a permission meanwhile.
            match self.check_readable(&queue.of.group, &queue.of.topic) {
                Ok(_) => self.serve_pop(pop),
                Err(refusal) => self.outbox.refuse(pop.to, refusal),
            }
        }
    }

    /// Ends the held POPs that would wait no longer than until `deadline`.
    pub(crate) fn expire_pops(&mut self, deadline: Instant) {
        while let Some(pop) = self.clients.pops.take_expired(deadline) {
            self.answer_nothing(&pop, None);
        }
    }

    /// Answers the POP that `to` waits for now, if it is held.
    pub(crate) fn end_held_pop(&mut self, to: ReplyTo) {
        if let Some(pop) = self.clients.pops.take_held_for(to) {
            self.answer_nothing(&pop, None);
        }
    }

    /// Whether a POP of `group` would find a message in `topic`, if it started at the first.
    pub(crate) fn has_messages_to_pop(&self, group: &str, topic: &str, is_orderly: bool) -> bool {
        let readable = self.catalog.topics.get(topic).filter(|topic| topic.permissions.contains(Permissions::READ));
        let mut written = readable
            .into_iter()
            .flat_map(TopicConfig::read_queues)
            .filter(|&id| self.log.queues().bounds(topic, id).max > 0);
        written.any(|id| {
            self.has_messages(
                &GroupTopic::new(group, topic).queue(id),
                is_orderly,
                self.catalog.offsets.get(group, topic, id),
            )
        })
    }

    /// Drops the POPs of a connection that has closed. What they have claimed is visible again at once.
    pub(crate) fn drop_pops(&mut self, connection: ConnectionId) {
        self.log.cancel_reads(connection, |pending| matches!(pending, Pending::PopPage(_)));
        for pop in self.clients.pops.take_of_connection(connection) {
            self.give_back(&pop, pop.next_queue_id, pop.found.unread.clone());
            for &ClaimedRecord { queue_id, offset, .. } in &pop.found.records {
                self.give_back(&pop, queue_id, offset..offset + 1);
            }
            self.outbox.cancel(pop.to);
        }
    }

    /// Refuses every POP, held or reading, if the broker is no longer the master.
    pub(crate) fn refuse_pops(&mut self) {
        let Err(refusal) = self.log.check_writable() else { return };
        for pop in self.clients.pops.take_all() {
            self.outbox.refuse(pop.to, refusal.clone());
        }
    }

    /// Takes the page that was read for a POP's claim.
    pub(crate) fn handle_pop_page(&mut self, id: PopId, page: Result<Page, Error>) {
        let Some(mut pop) = self.clients.pops.take_reading(id) else { return };
        let claimed = core::mem::take(&mut pop.found.unread);
        let page = match page {
            Ok(page) => page,
            Err(error) => return self.fail(pop, claimed, error.into()),
        };
        // A page has its first record whatever its size, which is allowed only for the first of a response.
        let fits = pop.found.records.is_empty() || pop.found.bytes + page.records.len() <= self.max_pop_bytes();
        let read_end = if fits { self.take_records(&mut pop, claimed.clone(), &page) } else { claimed.start };
        self.give_back(&pop, pop.next_queue_id, read_end..claimed.end);

        let may_read_on = read_end == claimed.end && self.wants_more(&pop);
        if pop.found.records.is_empty() {
            self.serve_pop(pop);
        } else if let Some(Ok(charge)) = may_read_on.then(|| self.env.budget.charge(Priority::Low, page.records.len()))
        {
            pop.found.charges.push(charge);
            self.serve_pop(pop);
        } else {
            self.deliver(pop);
        }
    }
}

/// The steps.
impl Consume<'_> {
    /// Claims and reads more messages for a POP. If there are none, it is answered or held.
    pub(super) fn serve_pop(&mut self, mut pop: Box<Pop>) {
        let may_wait = pop.wait_until > self.env.now.monotonic && !self.env.is_closing;
        let may_read = pop.found.read_count < MAX_READS && !self.env.is_closing || may_wait;
        match (self.choose_queue(&pop).filter(|_| may_read), &pop.wanted) {
            (Some(_), None) => self.outbox.answer(pop.to, Answer::Notification { has_messages: true, is_full: false }),
            (Some(queue_id), Some(_)) => {
                pop.next_queue_id = queue_id;
                match self.claim(&mut pop) {
                    Ok(claimed) if claimed.is_empty() => self.deliver(pop),
                    Ok(claimed) => self.read_claimed(pop, claimed),
                    Err(refusal) if pop.found.records.is_empty() => self.answer_nothing(&pop, Some(refusal)),
                    Err(_) => self.deliver(pop),
                }
            }
            (None, _) if !pop.found.records.is_empty() => self.deliver(pop),
            (None, _) if !may_wait => self.answer_nothing(&pop, None),
            (None, _) => self.hold(pop),
        }
    }

    /// A queue that has messages for `pop`. Those that are due again come first, so a backlog does not make them late.
    fn choose_queue(&self, pop: &Pop) -> Option<u32> {
        let ids = self.queue_ids(pop);
        let committed = self.catalog.offsets.of(&pop.of.group, &pop.of.topic);
        let with_visible = self.in_flight.queues_of(&pop.of).filter(|(_, queue)| queue.visible_count() > 0);
        let first = pop.next_queue_id.clamp(ids.start, ids.end);
        let mut candidates = with_visible.map(|(id, _)| id).chain(first..ids.end).chain(ids.start..first);
        candidates.find(|&id| ids.contains(&id) && self.has_messages(&pop.of.queue(id), pop.is_orderly, committed(id)))
    }

    /// `committed` is the group's offset in the queue.
    fn has_messages(&self, name: &GroupQueue, is_orderly: bool, committed: Option<u64>) -> bool {
        let is_blocked = is_orderly && self.in_flight.get(name).is_some_and(QueueInFlight::has_invisible);
        !is_blocked && self.waiting_count(name, committed) > 0
    }

    /// Claims messages in a row from the queue [`Pop::next_queue_id`].
    fn claim(&mut self, pop: &mut Pop) -> Result<Range<u64>, Refusal> {
        let Some(Wanted { max_count, invisible_time, attempt, .. }) = pop.wanted else { return Ok(0..0) };
        let name = pop.of.queue(pop.next_queue_id);
        let GroupTopic { group, topic } = &pop.of;
        let has_visible = self.in_flight.get(&name).is_some_and(|queue| queue.visible_count() > 0);
        let room = if has_visible { 0 } else { self.in_flight.room(&self.env.config, &name)? };
        let mut new_offsets = self.new_offsets(&name, self.catalog.offsets.get(group, topic, name.id));
        new_offsets.end = new_offsets.end.min(new_offsets.start + room as u64);
        if self.in_flight.get(&name).is_none() {
            self.catalog.commit(self.env.now.unix_ms, group, topic, name.id, new_offsets.start)?;
            self.in_flight.insert(
                self.env,
                self.catalog,
                &name,
                QueueInFlight::new(new_offsets.start, BTreeMap::new()),
            );
        }
        if pop.found.records.is_empty() {
            pop.found.pop_ms = self.in_flight.next_pop_ms(self.env.now.unix_ms, &name);
        }
        let claim = Claim {
            max_count: max_count - pop.found.records.len(),
            new_offsets,
            pop_ms: pop.found.pop_ms,
            until: self.env.now.monotonic + invisible_time.max(MIN_CLAIM_TIME),
            // An orderly consumer that fails on one message never gets to those behind it, which must not die with it.
            first_only_from: if pop.is_orderly { max_retries(self.catalog, group) } else { u32::MAX },
        };
        let claimed = self.in_flight.update(self.env, self.catalog, &name, |queue| {
            queue.attempt = attempt;
            queue.claim(&claim)
        });
        // The claim then reaches the log before its read finishes, so before any consumer has the messages.
        self.in_flight.save_with_next_batch();
        Ok(claimed.unwrap_or_default())
    }

    fn read_claimed(&mut self, mut pop: Box<Pop>, claimed: Range<u64>) {
        let count = claimed.clone().count();
        let read = Read {
            queue: QueueName::new(pop.of.topic.clone(), pop.next_queue_id),
            offset: claimed.start,
            max_count: count,
            max_bytes: self.max_pop_bytes().saturating_sub(pop.found.bytes),
            max_scan: count,
            tag_codes: pop.wanted.as_ref().and_then(|wanted| wanted.filter.tag_codes().cloned()),
        };
        if let Err(refusal) = self.log.read_for(pop.to.connection(), Request::Read(read), Pending::PopPage(pop.id)) {
            return self.fail(pop, claimed, refusal);
        }
        pop.found.unread = claimed;
        pop.found.read_count = pop.found.read_count.saturating_add(1);
        self.clients.pops.insert_reading(pop);
    }

    /// Keeps the records that `pop` wants, and returns how far the page covers its claim. The other messages up to there
    /// are finished: the filter has left them out, or they are damaged or have expired.
    fn take_records(&mut self, pop: &mut Pop, claimed: Range<u64>, page: &Page) -> u64 {
        let (queue_id, earlier_count) = (pop.next_queue_id, pop.found.records.len());
        for record in StoredRecords::new(&page.records) {
            if pop.wanted.as_ref().is_some_and(|wanted| passes(&wanted.filter, record.as_bytes())) {
                let bytes = page.records.slice_ref(record.as_bytes());
                pop.found.bytes += bytes.len();
                pop.found.records.push(ClaimedRecord { queue_id, offset: record.queue_offset(), bytes });
            }
        }
        let read_end = if page.bounds.contains(claimed.start) { page.next_offset } else { page.bounds.min };
        let read_end = read_end.clamp(claimed.start, claimed.end);
        let kept = &pop.found.records[earlier_count..];
        if kept.len() as u64 != read_end - claimed.start {
            let token = Token::of(pop.found.pop_ms);
            self.in_flight.update(self.env, self.catalog, &pop.of.queue(queue_id), |queue| {
                for offset in (claimed.start..read_end).filter(|&offset| kept.iter().all(|it| it.offset != offset)) {
                    if queue.claimed(offset, token).is_some() {
                        queue.finish(offset);
                    }
                }
            });
        }
        read_end
    }

    fn hold(&mut self, mut pop: Box<Pop>) {
        if let Err(refusal) = self.clients.pops.check_room(&pop) {
            return self.answer_nothing(&pop, Some(refusal));
        }
        if let Err(refusal) = self.env.budget.check_room(Priority::Low, Pop::BYTES) {
            return self.outbox.refuse(pop.to, refusal);
        }
        pop.found.read_count = 0;
        self.clients.pops.hold(pop);
    }

    /// Delivers what a POP has found. If all of that has gone to others while the store was slow, it starts again.
    fn deliver(&mut self, mut pop: Box<Pop>) {
        let has_found = !pop.found.records.is_empty();
        if !self.answer_found(&mut pop) {
            if has_found { self.serve_pop(pop) } else { self.answer_nothing(&pop, None) }
        }
    }

    /// Ends a POP whose claim cannot be read. The claim lasts a moment longer, or every POP would take these messages
    /// first and fail as well.
    fn fail(&mut self, mut pop: Box<Pop>, claimed: Range<u64>, refusal: Refusal) {
        let (token, until) = (Token::of(pop.found.pop_ms), self.env.now.monotonic + MIN_CLAIM_TIME);
        self.in_flight.update(self.env, self.catalog, &pop.of.queue(pop.next_queue_id), |queue| {
            for offset in claimed {
                if let Some(message) = queue.claimed(offset, token) {
                    queue.change(offset, Message { until, ..message });
                }
            }
        });
        if !self.answer_found(&mut pop) {
            self.outbox.refuse(pop.to, refusal);
        }
    }

    fn give_back(&mut self, pop: &Pop, queue_id: u32, offsets: Range<u64>) {
        if offsets.is_empty() {
            return;
        }
        let token = Token::of(pop.found.pop_ms);
        self.in_flight.update(self.env, self.catalog, &pop.of.queue(queue_id), |queue| {
            for offset in offsets {
                if let Some(message) = queue.claimed(offset, token) {
                    queue.give_back(offset, message);
                }
            }
        });
    }

    fn wants_more(&self, pop: &Pop) -> bool {
        pop.wanted.as_ref().is_some_and(|wanted| pop.found.records.len() < wanted.max_count)
            && pop.found.bytes < self.max_pop_bytes()
            && pop.found.read_count < MAX_READS
    }

    fn max_pop_bytes(&self) -> usize {
        self.env.config.max_pull_size.min(self.env.config.max_frame_size / 2) as usize
    }
}
