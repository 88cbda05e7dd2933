//! What the broker can ask of its store, and how that leaves in batches.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytes::BytesMut;

use super::reads::{LineId, Reservation};
use super::{Awaiting, Log, Origin, StoreResult, Waiter};
use crate::broker::common::{Priority, Refusal};
use crate::broker::config::{BrokerConfig, FlushMode};
use crate::message::{MAX_PROPERTIES_BYTES, Record};
use crate::storage::{Batch, Content, Error, ErrorKind, Reply, Request, RetentionPolicy};
use crate::{ConnectionId, Instant};

/// What is charged for each request of [`Log::read_all`], with what its caller keeps until the reply.
const SMALL_READ_BYTES: usize = 256;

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

    /// From now on, clients' reads leave through [`take_separate_read`](Self::take_separate_read).
    pub(crate) fn enable_separate_reads(&mut self) {
        self.separate_reads.enable();
    }

    pub(crate) fn take_separate_read(&mut self) -> Option<Batch> {
        self.separate_reads.submit(self.batches.last_submitted())
    }
}
