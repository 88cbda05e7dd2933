//! The broker's only way to its store: batches of requests, and what waits for each.
//!
//! Whoever asks for something leaves a value of type `T`, and gets it back from [`Log::poll_finished`] with the
//! [`StoreResult`]. The log never looks at that value, and calls nobody.

mod batches;
mod confirmation;
mod queues;
mod reads;
mod result;
mod separate_reads;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use batches::Batches;
use bytes::BytesMut;
use confirmation::AwaitingSlaves;
pub(crate) use queues::Queues;
pub(crate) use reads::MAX_WAITING as MAX_WAITING_READS;
use reads::{LineId, Reads, Reservation};
pub(crate) use result::StoreResult;
use separate_reads::SeparateReads;

use crate::broker::common::{Budget, Charge, EventQueue, Priority, Refusal, RoleState};
use crate::broker::config::{BrokerConfig, FlushMode};
use crate::message::{MAX_PROPERTIES_BYTES, Record};
use crate::storage::{Batch, Bounds, Content, Error, ErrorKind, QueueName, Reply, Request, RetentionPolicy};
use crate::wire::ResponseCode;
use crate::{ConnectionId, Instant};

/// The broker's scheduled work pauses while it has this much in the store's hands. A send then waits behind a few
/// milliseconds of it at most, however large the backlog.
const MAX_SCHEDULED: Load = Load { count: 512, bytes: 4 << 20 };
/// What is charged for each request of [`Log::read_all`], with what its caller keeps until the reply.
const SMALL_READ_BYTES: usize = 256;

pub(crate) struct Log<T> {
    flush: FlushMode,
    role: RoleState,
    budget: Budget,
    batches: Batches<Waiter<T>>,
    reads: Reads<T>,
    separate_reads: SeparateReads<Waiter<T>>,
    /// By the id of the batch whose sync they wait for.
    awaiting_sync: BTreeMap<u64, Vec<Awaiting<T>>>,
    awaiting_slaves: AwaitingSlaves<T>,
    queues: Queues,
    client_appends: Load,
    scheduled_appends: Load,
    finished: VecDeque<(T, StoreResult)>,
}

/// On whose behalf a record is appended. Each has its own limit, so that neither crowds out the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Client,
    Schedule,
}

/// Appends that have not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) count: usize,
    pub(crate) bytes: usize,
}

/// What waits for the reply to one request of a batch.
enum Waiter<T> {
    /// Finishes when its records are written.
    Send {
        then: T,
        bytes: usize,
    },
    /// Finishes when its record is as safe as the flush mode promises, and confirmed.
    Append {
        then: T,
        bytes: usize,
        origin: Origin,
    },
    Read {
        then: T,
        reservation: Option<Reservation>,
    },
    /// Takes the replies to `count` requests in a row.
    Several {
        then: T,
        count: usize,
        _charge: Option<Charge>,
    },
    Deletion(Arc<str>),
    /// For a request that cannot fail.
    Nobody,
}

/// Work that the store has run, and that waits for a sync, for the slaves, or for one after the other.
struct Awaiting<T> {
    then: T,
    reply: Reply,
    /// For an append, its origin and size.
    load: Option<(Origin, usize)>,
    needs_confirmation: bool,
}

/// What the log knows.
impl<T> Log<T> {
    pub(crate) fn new(
        config: &BrokerConfig,
        budget: Budget,
        recovered: Vec<(QueueName, Bounds)>,
        log_end: u64,
    ) -> Self {
        Self {
            flush: config.store.flush,
            role: RoleState::at_start(config),
            batches: Batches::new(),
            reads: Reads::new(budget.clone(), config.max_message_size as usize),
            separate_reads: SeparateReads::new(),
            awaiting_sync: BTreeMap::new(),
            awaiting_slaves: AwaitingSlaves::new(config),
            queues: Queues::new(recovered, log_end, config.is_controller_mode()),
            client_appends: Load::default(),
            scheduled_appends: Load::default(),
            finished: VecDeque::new(),
            budget,
        }
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.queues
    }

    pub(crate) fn role(&self) -> RoleState {
        self.role
    }

    /// A slave's log changes only by what it copies from its master.
    pub(crate) fn is_writable(&self) -> bool {
        self.role.is_master()
    }

    pub(crate) fn check_writable(&self) -> Result<(), Refusal> {
        self.role.check_master(ResponseCode::SERVICE_NOT_AVAILABLE)
    }

    pub(crate) fn appends(&self, origin: Origin) -> Load {
        match origin {
            Origin::Client => self.client_appends,
            Origin::Schedule => self.scheduled_appends,
        }
    }

    pub(crate) fn has_room_for_scheduled_work(&self) -> bool {
        self.scheduled_appends.count < MAX_SCHEDULED.count && self.scheduled_appends.bytes < MAX_SCHEDULED.bytes
    }

    pub(crate) fn read_count(&self) -> usize {
        self.reads.len()
    }

    /// The id of the newest batch that the store has run.
    pub(crate) fn last_executed(&self) -> u64 {
        self.batches.last_executed()
    }

    /// Whether the store has nothing in hand and nothing to be given. Reads for clients that do not read their
    /// responses do not count.
    pub(crate) fn is_idle(&self) -> bool {
        self.batches.is_idle() && self.reads.is_idle() && self.separate_reads.is_idle() && self.awaiting_sync.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.reads.next_deadline().into_iter().chain(self.awaiting_slaves.next_deadline()).min()
    }

    /// Frees what is kept for clients that have no read in hand.
    pub(crate) fn sweep(&mut self) {
        self.reads.forget_empty_lines();
    }

    /// Returns whether reads have waited for memory for a while, so that some should be freed.
    pub(crate) fn handle_timeout(&mut self, now: Instant) -> bool {
        self.expire_unconfirmed(now);
        self.reads.handle_timeout(now)
    }
}

/// Asking the store.
impl<T> Log<T> {
    /// Appends the records of one send, which `encode` writes straight into the batch. It finishes once they are
    /// written, so that its caller can choose what else to wait for.
    pub(crate) fn append_until_written(&mut self, encode: impl FnOnce(&mut BytesMut), then: T) -> Result<(), Refusal> {
        self.check_writable()?;
        let bytes = self.batches.append(encode, |bytes| Waiter::Send { then, bytes });
        self.client_appends.add(bytes);
        Ok(())
    }

    /// Appends a record of the broker's making. It finishes once that is as safe as the flush mode promises, and
    /// confirmed. So no document that a slave fetches tells of a record that a failover could take back.
    pub(crate) fn append_until_durable(&mut self, record: &Record<'_>, origin: Origin, then: T) {
        let size = record.properties.as_bytes().len();
        let error = if let Err(refusal) = self.check_writable() {
            Error::new(ErrorKind::Unavailable, refusal.remark())
        } else if size > MAX_PROPERTIES_BYTES {
            let message = format!("a copy would have {size} bytes of properties; the limit is {MAX_PROPERTIES_BYTES}");
            Error::new(ErrorKind::Illegal, message)
        } else {
            let bytes = self.batches.append(|out| record.encode(out), |bytes| Waiter::Append { then, bytes, origin });
            return self.appends_mut(origin).add(bytes);
        };
        self.finished.push_back((then, StoreResult::One(Err(error))));
    }

    /// Forgets the queues of some topics. It finishes with the store's status just after that.
    pub(crate) fn delete_topics(&mut self, topics: impl IntoIterator<Item = Arc<str>>, then: T) -> Result<(), Refusal> {
        self.check_writable()?;
        topics.into_iter().for_each(|topic| self.follow_deletion(topic));
        self.batches.push([Request::Status], |count| Waiter::Several { then, count, _charge: None });
        Ok(())
    }

    /// Forgets the queues of a topic that the master has deleted.
    pub(crate) fn follow_deletion(&mut self, topic: Arc<str>) {
        self.batches.push([Request::DeleteTopic(topic.clone())], |_| Waiter::Deletion(topic));
    }

    /// Replaces a document. It finishes once that is synced.
    pub(crate) fn save(&mut self, name: &'static str, content: impl Into<Content>, then: T) {
        let request = match content.into() {
            Content::Rendered(content) => Request::Save { name, content },
            content => Request::SaveDeferred { name, content },
        };
        self.batches.push([request], |_| Waiter::Nobody);
        self.after_sync(then);
    }

    /// Replaces a document soon, without holding up any sync. It finishes once the records ahead of it are synced.
    pub(crate) fn save_in_background(&mut self, name: &'static str, content: Content, then: T) {
        self.batches.push([Request::SaveInBackground { name, content }], |_| Waiter::Nobody);
        self.after_sync(then);
    }

    pub(crate) fn set_retention(&mut self, policy: RetentionPolicy) {
        self.batches.push([Request::SetRetention(policy.into())], |_| Waiter::Nobody);
    }

    /// Follows a change of the settings from `old` to `new`.
    pub(crate) fn reconfigure(&mut self, old: &BrokerConfig, new: &BrokerConfig) {
        self.awaiting_slaves.timeout = new.replication.slave_timeout;
        self.reads.allow_body_bytes(new.max_message_size as usize);
        let policy = new.store.retention_policy();
        if policy != old.store.retention_policy() {
            self.set_retention(policy);
        }
    }

    /// Finishes once all that was asked so far would survive a power loss.
    pub(crate) fn after_sync(&mut self, then: T) {
        self.await_sync(then, false);
    }

    /// Finishes once all that was asked so far would survive a power loss, and a failover too. A slave has nothing to
    /// confirm, so there it is [`after_sync`](Self::after_sync).
    pub(crate) fn after_sync_and_confirmation(&mut self, then: T) {
        self.await_sync(then, self.is_writable());
    }

    fn await_sync(&mut self, then: T, needs_confirmation: bool) {
        let awaiting = Awaiting { then, reply: Reply::Done, load: None, needs_confirmation };
        self.awaiting_sync.entry(self.batches.request_sync()).or_default().push(awaiting);
    }

    /// Finishes, for a client, once the store has run the batch that is being filled.
    pub(crate) fn after_write(&mut self, then: T) -> Result<(), Refusal> {
        let charge = self.budget.charge(Priority::High, SMALL_READ_BYTES)?;
        self.batches.push([], |count| Waiter::Several { then, count, _charge: Some(charge) });
        Ok(())
    }

    /// Has the batch that is being filled synced, and returns its id.
    pub(crate) fn request_sync(&mut self) -> u64 {
        self.batches.request_sync()
    }

    /// Reads for the broker itself, which bounds the number of such reads.
    pub(crate) fn read(&mut self, request: Request, then: T) {
        self.reads.push_own(request, then);
    }

    /// Runs a request that serves replication: a master reads its log, and a slave adds what it is sent to its own.
    pub(crate) fn replicate(&mut self, request: Request, then: T) {
        if self.is_writable() && matches!(request, Request::Copy(_) | Request::Cut { .. }) {
            let error = Error::new(ErrorKind::Illegal, "only a slave makes its log follow another broker's");
            return self.finished.push_back((then, StoreResult::One(Err(error))));
        }
        self.reads.push_own(request, then);
    }

    /// Reads for a client, once there is room for what may come back. Such reads may finish in any order.
    pub(crate) fn read_for(&mut self, client: ConnectionId, request: Request, then: T) -> Result<(), Refusal> {
        self.reads.push(LineId::Client(client), request, then)
    }

    /// Reads for any client something that stays in the broker. All such reads finish in their order.
    pub(crate) fn read_in_order(&mut self, request: Request, then: T) -> Result<(), Refusal> {
        self.reads.push(LineId::Shared, request, then)
    }

    /// Reads for a client with any number of requests whose replies are small.
    pub(crate) fn read_all(&mut self, requests: Vec<Request>, then: T) -> Result<(), Refusal> {
        if requests.is_empty() {
            self.finished.push_back((then, StoreResult::Several(Ok(Vec::new()))));
            return Ok(());
        }
        self.reads.check_room(self.batches.request_count() + self.separate_reads.request_count())?;
        let charge = self.budget.charge(Priority::High, requests.len() * SMALL_READ_BYTES)?;
        let waiter = Waiter::Several { then, count: requests.len(), _charge: Some(charge) };
        if requests.iter().all(|request| self.separate_reads.accepts(request)) {
            self.separate_reads.push(requests, waiter);
        } else {
            self.batches.push(requests, |_| waiter);
        }
        Ok(())
    }

    /// Lets a client's reads go on, which may have waited for it to take its responses.
    pub(crate) fn resume_reads(&mut self, client: ConnectionId) {
        self.reads.resume(LineId::Client(client));
    }

    /// Takes back those of a client's reads that have not begun and that `is_unwanted` picks.
    pub(crate) fn cancel_reads(&mut self, client: ConnectionId, is_unwanted: impl Fn(&T) -> bool) -> Vec<T> {
        self.reads.cancel(LineId::Client(client), is_unwanted)
    }

    /// The next batch for the store.
    ///
    /// `free_bytes` is what the memory budget has left. `backlog` tells how much a client has yet to read, or `None` if
    /// it has fallen too far behind to be given more.
    pub(crate) fn take_batch(
        &mut self,
        now: Instant,
        free_bytes: usize,
        backlog: impl Fn(ConnectionId) -> Option<usize>,
    ) -> Option<Batch> {
        // Consumers wait for this sync, even if no sender does.
        if self.flush == FlushMode::Sync && self.batches.has_records() {
            self.batches.request_sync();
        }
        // Reads go last, so that they see every append of the batch.
        while let Some((request, then, reservation)) = self.reads.start_next(now, free_bytes, &backlog) {
            let is_unordered = reservation.as_ref().is_some_and(Reservation::is_unordered);
            let waiter = Waiter::Read { then, reservation };
            if is_unordered && self.separate_reads.accepts(&request) {
                self.separate_reads.push([request], waiter);
            } else {
                self.batches.push([request], |_| waiter);
            }
        }
        self.batches.submit()
    }

    /// From now on, clients' reads leave through [`take_read`](Self::take_read).
    pub(crate) fn separate_reads(&mut self) {
        self.separate_reads.enable();
    }

    pub(crate) fn take_read(&mut self) -> Option<Batch> {
        self.separate_reads.submit(self.batches.last_submitted())
    }

    fn appends_mut(&mut self, origin: Origin) -> &mut Load {
        match origin {
            Origin::Client => &mut self.client_appends,
            Origin::Schedule => &mut self.scheduled_appends,
        }
    }
}

/// Hearing from the store.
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

    /// Takes a batch from [`take_read`](Self::take_read) that the store has run.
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

impl Load {
    pub(crate) fn add(&mut self, bytes: usize) {
        self.count += 1;
        self.bytes += bytes;
    }

    pub(crate) fn remove(&mut self, bytes: usize) {
        self.count -= 1;
        self.bytes -= bytes;
    }
}
