//! What follows when the store has run a batch, ended a sync or removed old records.

use alloc::vec::Vec;

use super::{Awaiting, Log, StoreResult, Waiter, result};
use crate::Instant;
use crate::broker::common::EventQueue;
use crate::broker::config::FlushMode;
use crate::storage::{Batch, Error, ErrorKind, QueueName, Reply};

impl<T> Log<T> {
    /// Takes a batch that the store has run.
    pub(crate) fn handle_executed(&mut self, now: Instant, mut batch: Batch, events: &mut EventQueue) {
        let id = batch.id();
        self.awaiting_slaves.last_write = now;
        let Some(mut waiters) = self.batches.take_waiters(id) else { return };
        for record in batch.take_bad_records() {
            events.bad_record(now, record);
        }
        let mut replies = batch.replies();
        for waiter in waiters.list.drain(..) {
            self.finish(id, waiter, &mut replies, events);
        }
        drop(replies);
        self.batches.recycle(batch, waiters);
        self.finish_separate_reads(now, events);
    }

    /// Takes a batch from [`take_separate_read`](Self::take_separate_read) that the store has run.
    pub(crate) fn handle_read(&mut self, now: Instant, batch: Batch, events: &mut EventQueue) {
        self.separate_reads.handle_returned(batch);
        self.finish_separate_reads(now, events);
    }

    /// Takes the result of a sync that covers the batches up to `through`.
    pub(crate) fn handle_synced(&mut self, through: u64, result: &Result<(), Error>, events: &mut EventQueue) {
        match result {
            Ok(()) => self.queues.handle_synced(through),
            Err(error) => events.storage_failed(error),
        }
        while let Some(waiting) = self.awaiting_sync.first_entry().filter(|waiting| *waiting.key() <= through) {
            for awaiting in waiting.remove() {
                match result {
                    Ok(()) => self.await_slaves(awaiting),
                    Err(error) => self.end(awaiting, Err(error.clone())),
                }
            }
        }
    }

    /// Takes the new first offsets of the queues that retention has shortened.
    pub(crate) fn handle_trimmed(&mut self, starts: Vec<(QueueName, u64)>) {
        self.queues.trim(starts);
    }

    /// The next piece of work that has ended, oldest first.
    pub(crate) fn poll_finished(&mut self) -> Option<(T, StoreResult)> {
        self.finished.pop_front()
    }

    /// The next queue that has more for its readers, or has been deleted.
    pub(crate) fn poll_changed_queue(&mut self) -> Option<QueueName> {
        self.queues.poll_changed()
    }

    fn finish_separate_reads(&mut self, now: Instant, events: &mut EventQueue) {
        while let Some((mut batch, waiter)) = self.separate_reads.poll_finished(self.last_executed()) {
            for record in batch.take_bad_records() {
                events.bad_record(now, record);
            }
            self.finish(self.last_executed(), waiter, &mut batch.replies(), events);
        }
    }

    fn finish(
        &mut self,
        batch: u64,
        waiter: Waiter<T>,
        replies: &mut impl Iterator<Item = Result<Reply, Error>>,
        events: &mut EventQueue,
    ) {
        let sync = (self.flush == FlushMode::Sync).then_some(batch);
        let mut next_reply = || {
            let reply = replies.next().unwrap_or_else(|| Err(result::mismatch()));
            match &reply {
                Ok(Reply::Appended(appended)) => self.queues.handle_appended(appended, sync),
                Ok(Reply::Copied(copied)) => self.queues.handle_copied(copied),
                Ok(Reply::Cut(cut)) => self.queues.handle_cut(cut),
                Err(error) if error.kind() != ErrorKind::Illegal => events.storage_failed(error),
                _ => {}
            }
            reply
        };
        let (then, result) = match waiter {
            Waiter::Send { then, bytes } => {
                self.client_appends.remove(bytes);
                (then, StoreResult::One(next_reply()))
            }
            Waiter::Append { then, bytes, origin } => match next_reply() {
                Ok(reply) => {
                    let awaiting = Awaiting { then, reply, load: Some((origin, bytes)), needs_confirmation: true };
                    return match sync.filter(|_| self.is_writable()) {
                        Some(batch) => self.awaiting_sync.entry(batch).or_default().push(awaiting),
                        None => self.await_slaves(awaiting),
                    };
                }
                reply => {
                    self.appends_mut(origin).remove(bytes);
                    (then, StoreResult::One(reply))
                }
            },
            Waiter::Read { then, reservation } => {
                self.reads.finish(reservation);
                (then, StoreResult::One(next_reply()))
            }
            Waiter::Several { then, count, .. } => {
                // All are taken before an error can cut the list short, or later waiters would get the rest.
                let replies: Vec<_> = (0..count).map(|_| next_reply()).collect();
                (then, StoreResult::Several(replies.into_iter().collect()))
            }
            // Only now, because the appends that were ahead of it have still moved the queues' ends.
            Waiter::Deletion(topic) => {
                drop(next_reply());
                return self.queues.remove_topic(&topic);
            }
            Waiter::Nobody => return drop(next_reply()),
        };
        self.finished.push_back((then, result));
    }
}
