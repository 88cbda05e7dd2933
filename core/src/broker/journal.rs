//! The work that the store has in hand, and who waits for each piece.
//!
//! A send waits as a plain [`Ack`], so that it allocates nothing. All else waits as a closure.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::vec::Vec;
use core::mem;

use bytes::{Bytes, BytesMut};

use super::send::Ack;
use super::{Broker, Event, FlushMode, Refusal};
use crate::message::{MAX_PROPERTIES_BYTES, Properties, Record, SysFlag};
use crate::remoting::Responder;
use crate::storage::{Appended, Batch, Error, ErrorKind, Page, Reply, Request, Status, TimePosition};
use crate::wire::ResponseCode;
use crate::{ConnectionId, Instant};

/// Sends are refused as busy while this many bytes of records are on their way to the store.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;
/// How many reads the store is given at a time. Each may bring back a whole message of the largest size.
const MAX_RUNNING_READS: usize = 64;
/// Requests that need a read are refused as busy while this many wait for their turn.
const MAX_WAITING_READS: usize = 100_000;
/// The buffers of a batch that held more are freed, not kept for the next.
const MAX_RECYCLED_BYTES: usize = 4 << 20;
const MAX_SPARE_BATCHES: usize = 4;

type OnReply = Box<dyn FnOnce(&mut Broker, Result<Reply, Error>) + Send>;
type OnReplies = Box<dyn FnOnce(&mut Broker, Result<Vec<Reply>, Error>) + Send>;
type OnSync = Box<dyn FnOnce(&mut Broker, Result<(), Error>) + Send>;

pub(super) struct Journal {
    /// The batch that is being filled, and its waiters.
    batch: Batch,
    waiters: Vec<Waiter>,
    /// The waiters and record bytes of each batch that has not come back.
    submitted: VecDeque<(Vec<Waiter>, usize)>,
    spare: Vec<(Batch, Vec<Waiter>)>,
    waiting_reads: VecDeque<WaitingRead>,
    /// The reads of clients that have fallen behind in reading our responses. Serving them would only fill memory.
    set_aside: BTreeMap<ConnectionId, Vec<WaitingRead>>,
    set_aside_count: usize,
    running_reads: usize,
    unanswered_appends: usize,
    submitted_bytes: usize,
    unsynced_sends: VecDeque<UnsyncedSend>,
    /// By batch id.
    unsynced_tasks: BTreeMap<u64, Vec<OnSync>>,
    last_error: Option<Error>,
}

enum Waiter {
    Send(Ack),
    Append(OnReply),
    Read(OnReply),
    /// For so many requests in a row.
    Several(usize, OnReplies),
}

struct WaitingRead {
    /// Who gets the result, if not the broker itself.
    client: Option<ConnectionId>,
    request: Request,
    then: OnReply,
}

struct UnsyncedSend {
    batch: u64,
    deadline: Instant,
    ack: Ack,
    appended: Appended,
}

impl Journal {
    pub(super) fn new() -> Self {
        Self {
            batch: Batch::new(1),
            waiters: Vec::new(),
            submitted: VecDeque::new(),
            spare: Vec::new(),
            waiting_reads: VecDeque::new(),
            set_aside: BTreeMap::new(),
            set_aside_count: 0,
            running_reads: 0,
            unanswered_appends: 0,
            submitted_bytes: 0,
            unsynced_sends: VecDeque::new(),
            unsynced_tasks: BTreeMap::new(),
            last_error: None,
        }
    }

    pub(super) fn take_batch(&mut self, flush: FlushMode, is_behind: impl Fn(ConnectionId) -> bool) -> Option<Batch> {
        // Consumers wait for this sync, even if no sender does.
        if flush == FlushMode::Sync && self.batch.record_bytes() > 0 {
            self.batch.request_sync();
        }
        self.set_aside.retain(|&client, reads| {
            if !is_behind(client) {
                self.set_aside_count -= reads.len();
                reads.drain(..).rev().for_each(|read| self.waiting_reads.push_front(read));
            }
            !reads.is_empty()
        });
        // Reads go last, so that they see every append of the batch.
        while self.running_reads < MAX_RUNNING_READS
            && let Some(read) = self.waiting_reads.pop_front()
        {
            if let Some(client) = read.client.filter(|&client| is_behind(client))
                && self.set_aside_count < MAX_WAITING_READS
            {
                self.set_aside_count += 1;
                self.set_aside.entry(client).or_default().push(read);
                continue;
            }
            self.running_reads += 1;
            self.batch.push(read.request);
            self.waiters.push(Waiter::Read(read.then));
        }
        if self.batch.is_empty() {
            return None;
        }
        let (mut next, next_waiters) = self.spare.pop().unwrap_or_else(|| (Batch::new(0), Vec::new()));
        next.reset(self.batch.id() + 1);
        self.submitted_bytes += self.batch.record_bytes();
        self.submitted.push_back((mem::replace(&mut self.waiters, next_waiters), self.batch.record_bytes()));
        Some(mem::replace(&mut self.batch, next))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.batch.is_empty()
            && self.submitted.is_empty()
            && self.waiting_reads.is_empty()
            && self.unsynced_sends.is_empty()
            && self.unsynced_tasks.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.unsynced_sends.front().map(|send| send.deadline)
    }

    /// How many appends have not been written, or wait for a sync before they are acknowledged.
    pub(super) fn pending_appends(&self) -> usize {
        self.unanswered_appends + self.unsynced_sends.len()
    }

    pub(super) fn pending_reads(&self) -> usize {
        self.running_reads + self.waiting_reads.len()
    }

    /// Appends the records of one send.
    pub(super) fn append_send(&mut self, ack: Ack, encode: impl FnOnce(&mut BytesMut)) {
        if ack.durable {
            self.batch.request_sync();
        }
        self.append(Waiter::Send(ack), encode);
    }

    /// Adds a request that changes something and gives no data. Follow it with [`after_sync`](Self::after_sync).
    pub(super) fn push(&mut self, request: Request, when_run: impl FnOnce(&mut Broker) + Send + 'static) {
        self.batch.push(request);
        self.waiters.push(Waiter::Several(1, Box::new(|broker, _| when_run(broker))));
    }

    /// Calls `then` once all that was asked so far would survive a power loss.
    pub(super) fn after_sync(&mut self, then: impl FnOnce(&mut Broker, Result<(), Error>) + Send + 'static) {
        self.batch.request_sync();
        self.unsynced_tasks.entry(self.batch.id()).or_default().push(Box::new(then));
    }

    fn append(&mut self, waiter: Waiter, encode: impl FnOnce(&mut BytesMut)) {
        self.unanswered_appends += 1;
        self.batch.append(encode);
        self.waiters.push(waiter);
    }
}

/// Asking.
impl Broker {
    /// Refuses a request that would append while the store is too far behind.
    pub(super) fn check_room_to_append(&self) -> Result<(), Refusal> {
        let capacity = self.config.send_queue_capacity;
        if (self.journal.pending_appends() + self.unconfirmed_count()).max(self.queues.unsynced_count())
            >= capacity as usize
        {
            return Err(Refusal::busy(format_args!(
                "{capacity} sends (sendThreadPoolQueueCapacity) wait for the disk"
            )));
        }
        if self.journal.submitted_bytes + self.journal.batch.record_bytes() >= MAX_UNWRITTEN_BYTES {
            return Err(Refusal::busy(format_args!("{MAX_UNWRITTEN_BYTES} bytes of sends wait for the disk")));
        }
        Ok(())
    }

    /// A record that no producer has sent.
    pub(super) fn own_record<'a>(&self, topic: &'a str, queue_id: u32, body: &'a [u8]) -> Record<'a> {
        Record {
            topic,
            queue_id,
            queue_offset: 0,
            log_offset: 0,
            flag: 0,
            sys_flag: SysFlag::default(),
            born_ms: self.now.unix_ms,
            born_host: self.store_host,
            store_ms: self.now.unix_ms,
            store_host: self.store_host,
            reconsume_times: 0,
            half_log_offset: 0,
            body,
            properties: Properties::default(),
        }
    }

    /// Appends a record of the broker's own making, and calls `then` once it is as safe as the flush mode promises.
    pub(super) fn append(
        &mut self,
        record: Record<'_>,
        then: impl FnOnce(&mut Self, Result<Appended, Error>) + Send + 'static,
    ) {
        let record = Record { store_ms: self.now.unix_ms, store_host: self.store_host, ..record };
        if let Some(event) = self.hidden_queues.check(self.now.monotonic, &self.topics, &record) {
            self.report(event);
        }
        let checked = check_properties(&record);
        let fits = checked.is_ok();
        let sync = (self.config.store.flush == FlushMode::Sync).then(|| self.journal.batch.id());
        if sync.is_some() {
            self.journal.batch.request_sync();
        }
        let waiter = Waiter::Append(Box::new(move |broker, reply| match (checked.and(reply).and_then(typed), sync) {
            (Ok(appended), Some(batch)) => {
                broker.journal.unanswered_appends += 1;
                broker.journal.unsynced_tasks.entry(batch).or_default().push(Box::new(move |broker, synced| {
                    broker.journal.unanswered_appends -= 1;
                    then(broker, synced.map(|()| appended));
                }));
            }
            (result, _) => then(broker, result),
        }));
        // A record that cannot be encoded still takes its turn, so that `then` never runs inside its caller.
        self.journal.append(waiter, |out| {
            if fits {
                record.encode(out);
            }
        });
    }

    /// Asks the store for a `T`.
    pub(super) fn fetch<T: FromReply>(
        &mut self,
        request: Request,
        then: impl FnOnce(&mut Self, Result<T, Error>) + Send + 'static,
    ) {
        let then: OnReply = Box::new(|broker, reply| then(broker, reply.and_then(typed)));
        self.journal.waiting_reads.push_back(WaitingRead { client: None, request, then });
    }

    /// Asks the store for a `T` on behalf of a request, which is refused if the store or `then` fails.
    pub(super) fn fetch_for<T: FromReply>(
        &mut self,
        to: Responder,
        request: Request,
        then: impl FnOnce(&mut Self, T) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        self.check_room_to_read()?;
        let then: OnReply = Box::new(move |broker, reply| broker.continue_with(to, reply.and_then(typed), then));
        self.journal.waiting_reads.push_back(WaitingRead { client: Some(to.connection()), request, then });
        Ok(())
    }

    /// Like [`fetch_for`](Self::fetch_for), for any number of requests whose replies are small.
    pub(super) fn fetch_all_for<T: FromReply>(
        &mut self,
        to: Responder,
        requests: impl IntoIterator<Item = Request>,
        then: impl FnOnce(&mut Self, Vec<T>) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        self.check_room_to_read()?;
        let before = self.journal.batch.len();
        requests.into_iter().for_each(|request| self.journal.batch.push(request));
        let count = self.journal.batch.len() - before;
        if count == 0 {
            return then(self, Vec::new());
        }
        let then: OnReplies = Box::new(move |broker, replies| {
            broker.continue_with(to, replies.and_then(|replies| replies.into_iter().map(typed).collect()), then);
        });
        self.journal.waiters.push(Waiter::Several(count, then));
        Ok(())
    }

    fn check_room_to_read(&self) -> Result<(), Refusal> {
        if self.journal.waiting_reads.len() + self.journal.batch.len() >= MAX_WAITING_READS {
            return Err(Refusal::busy(format_args!("{MAX_WAITING_READS} requests wait for the disk")));
        }
        Ok(())
    }

    fn continue_with<T>(
        &mut self,
        to: Responder,
        reply: Result<T, Error>,
        then: impl FnOnce(&mut Self, T) -> Result<(), Refusal>,
    ) {
        if let Err(refusal) = reply.map_err(Refusal::from).and_then(|reply| then(self, reply)) {
            self.refuse(to, refusal);
        }
    }
}

/// Hearing back.
impl Broker {
    pub(super) fn executed(&mut self, mut batch: Batch) {
        let Some((mut waiters, bytes)) = self.journal.submitted.pop_front() else { return };
        self.journal.submitted_bytes -= bytes;
        let id = batch.id();
        if let Some(end) = self.replication.as_ref().and_then(|_| batch.log_end()) {
            self.log_written(id, end);
        }
        for record in batch.take_bad_records() {
            self.note_bad_record(record);
        }
        let mut replies = batch.replies();
        for waiter in waiters.drain(..) {
            let mut next_reply =
                |broker: &mut Self| broker.observe(id, replies.next().unwrap_or_else(|| Err(misbehaved())));
            match waiter {
                Waiter::Send(ack) => {
                    let reply = next_reply(self).and_then(typed);
                    self.journal.unanswered_appends -= 1;
                    self.send_written(id, ack, reply);
                }
                Waiter::Append(then) => {
                    let reply = next_reply(self);
                    self.journal.unanswered_appends -= 1;
                    then(self, reply);
                }
                Waiter::Read(then) => {
                    let reply = next_reply(self);
                    self.journal.running_reads -= 1;
                    then(self, reply);
                }
                Waiter::Several(count, then) => {
                    // All are taken before an error can cut the list short, or later waiters would get the rest.
                    let replies: Vec<_> = (0..count).map(|_| next_reply(self)).collect();
                    then(self, replies.into_iter().collect());
                }
            }
        }
        drop(replies);
        if bytes <= MAX_RECYCLED_BYTES && self.journal.spare.len() < MAX_SPARE_BATCHES {
            self.journal.spare.push((batch, waiters));
        }
    }

    pub(super) fn synced(&mut self, through: u64, result: &Result<(), Error>) {
        match result {
            Ok(()) => {
                self.queues_synced(through);
                self.log_synced(through);
            }
            Err(error) => self.note_failure(error),
        }
        while let Some(send) = self.journal.pop_unsynced_send(|send| send.batch <= through) {
            match result {
                Ok(()) => self.acknowledge_stored(send.ack, send.appended),
                // The record is in the log, so no code may say that it was not stored.
                Err(error) => self.refuse(send.ack.to, Refusal::error(error)),
            }
        }
        while let Some(tasks) = self.journal.unsynced_tasks.first_entry().filter(|tasks| *tasks.key() <= through) {
            for then in tasks.remove() {
                then(self, result.clone());
            }
        }
    }

    pub(super) fn expire_unsynced_sends(&mut self) {
        let now = self.now.monotonic;
        while let Some(send) = self.journal.pop_unsynced_send(|send| send.deadline <= now) {
            self.acknowledge(send.ack, send.appended, ResponseCode::FLUSH_DISK_TIMEOUT);
        }
    }

    fn send_written(&mut self, batch: u64, ack: Ack, reply: Result<Appended, Error>) {
        match reply {
            Ok(appended) if ack.durable => {
                let deadline = self.now.monotonic + self.config.store.sync_timeout;
                self.journal.unsynced_sends.push_back(UnsyncedSend { batch, deadline, ack, appended });
            }
            Ok(appended) => self.acknowledge_stored(ack, appended),
            Err(error) => self.refuse(ack.to, error),
        }
    }

    fn observe(&mut self, batch: u64, reply: Result<Reply, Error>) -> Result<Reply, Error> {
        match &reply {
            Ok(Reply::Appended(appended)) => self.queue_grew(batch, appended),
            Err(error) if error.kind() != ErrorKind::Illegal => self.note_failure(error),
            _ => {}
        }
        reply
    }

    fn note_failure(&mut self, error: &Error) {
        self.stats.storage_failures += 1;
        if self.journal.last_error.as_ref() != Some(error) {
            self.journal.last_error = Some(error.clone());
            self.report(Event::StorageFailed(error.clone()));
        }
    }
}

impl Journal {
    fn pop_unsynced_send(&mut self, is_done: impl FnOnce(&UnsyncedSend) -> bool) -> Option<UnsyncedSend> {
        self.unsynced_sends.front().filter(|send| is_done(send))?;
        self.unsynced_sends.pop_front()
    }
}

/// The content of one kind of [`Reply`].
pub(super) trait FromReply: Sized + 'static {
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl FromReply for Reply {
    fn from_reply(reply: Reply) -> Option<Self> {
        Some(reply)
    }
}

macro_rules! from_reply {
    ($($variant:ident($type:ty),)+) => {$(
        impl FromReply for $type {
            fn from_reply(reply: Reply) -> Option<Self> {
                if let Reply::$variant(content) = reply { Some(content) } else { None }
            }
        }
    )+};
}

from_reply! {
    Appended(Appended),
    Page(Page),
    Position(TimePosition),
    Record(Option<Bytes>),
    Records(Bytes),
    Status(Status),
    StoreTime(Option<i64>),
}

fn typed<T: FromReply>(reply: Reply) -> Result<T, Error> {
    T::from_reply(reply).ok_or_else(misbehaved)
}

fn misbehaved() -> Error {
    Error::new(ErrorKind::Uncertain, "the store's replies do not match its requests")
}

fn check_properties(record: &Record<'_>) -> Result<(), Error> {
    let size = record.properties.as_bytes().len();
    if size > MAX_PROPERTIES_BYTES {
        let message = format!("a copy would have {size} bytes of properties; the limit is {MAX_PROPERTIES_BYTES}");
        return Err(Error::new(ErrorKind::Illegal, message));
    }
    Ok(())
}
