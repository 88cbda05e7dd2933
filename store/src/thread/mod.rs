//! A store on threads of its own.

mod readers;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime};
use std::{fmt, io, panic};

use ogive_core::storage::{Batch, Completion, Request};

use self::readers::ReadQueue;
use crate::error::Result;
use crate::store::NOT_A_READ;
use crate::{Finished, Job, Store};

/// Up to this size, writing a batch or reading from the page cache takes less time than waking a thread for it.
const MAX_BYTES_ON_CALLER: usize = 16 << 10;
/// How many reads other than searches by key can wait for the disk at a time.
const READER_COUNT: usize = 4;

/// Runs a [`Store`] on threads of its own: one for batches, one for syncs of the log, one for checkpoints and
/// retention, one for searches by key, and four for other [reads](Self::submit_read). Batches that arrive during a sync
/// share the next one.
///
/// If any of the threads panics, the store stops as in a crash and drops its `complete` function, which is how its owner
/// finds out. [`close`](Self::close) then passes the panic on.
///
/// Dropping it closes the store and waits for that, as [`close`](Self::close) does.
#[derive(Debug)]
pub struct StoreThread {
    inbox: Sender<Message>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<()>>>,
    workers: Vec<JoinHandle<()>>,
}

/// A thread that takes both locks takes that of the store first.
#[derive(Debug)]
struct Shared {
    store: Mutex<Option<Store>>,
    owner: Mutex<Owner>,
    reads: ReadQueue,
    /// A search by key can keep a core busy for milliseconds. With only one thread, searches leave the other cores to
    /// sends, and the other threads to pulls.
    searches: ReadQueue,
}

/// Holds the function that takes the completions, until the store stops.
struct Owner(Option<Box<dyn FnMut(Completion) + Send>>);

/// Ends the reader threads and drops the owner's function when the store's thread ends, also in a panic.
struct StopOnDrop(Arc<Shared>);

enum Message {
    Batch(Batch),
    Read(Batch),
    Finished(Finished),
    ReaderEnded,
    Panicked(Box<dyn Any + Send>),
    Close,
}

impl StoreThread {
    /// Starts the threads. `complete` is called on one of them, in order, and holds up the store while it runs.
    pub fn spawn(store: Store, complete: impl FnMut(Completion) + Send + 'static) -> io::Result<Self> {
        let (inbox, messages) = mpsc::channel();
        let (syncs, sync_worker) = spawn_worker("ogive-sync", &inbox)?;
        let (maintenance, maintenance_worker) = spawn_worker("ogive-maintain", &inbox)?;
        let shared = Arc::new(Shared {
            store: Mutex::new(Some(store)),
            owner: Mutex::new(Owner(Some(Box::new(complete)))),
            reads: ReadQueue::default(),
            searches: ReadQueue::default(),
        });
        let running = StopOnDrop(shared.clone());
        let mut workers = vec![sync_worker, maintenance_worker];
        for _ in 0..READER_COUNT {
            workers.push(spawn_reader("ogive-read", |shared| &shared.reads, &shared, &inbox)?);
        }
        workers.push(spawn_reader("ogive-search", |shared| &shared.searches, &shared, &inbox)?);
        let thread = thread::Builder::new().name("ogive-store".into());
        let thread = thread.spawn(move || run(running, &messages, &syncs, &maintenance))?;
        Ok(Self { inbox, shared, thread: Some(thread), workers })
    }

    /// Queues a batch, and never blocks. The broker limits how many it has out.
    pub fn submit(&self, batch: Batch) {
        // Only a panic ends the thread early, and `close` passes that on.
        drop(self.inbox.send(Message::Batch(batch)));
    }

    /// Queues a [separate read](ogive_core::broker::Broker::poll_separate_read), and never blocks. It sees
    /// every batch that has come back so far, holds up none, and comes back in [`Completion::Read`].
    ///
    /// # Panics
    ///
    /// If the batch has a request that no separate read has, such as an append.
    pub fn submit_read(&self, batch: Batch) {
        assert!(batch.only_reads_queues(), "{NOT_A_READ}");
        drop(self.inbox.send(Message::Read(batch)));
    }

    /// Like [`submit_read`](Self::submit_read), but a small read of what was just written runs on the calling thread
    /// if the store is free, and its completion is returned.
    #[doc(hidden)]
    pub fn read_or_submit(&self, batch: Batch) -> Option<Completion> {
        assert!(batch.only_reads_queues(), "{NOT_A_READ}");
        let mut free = self.shared.store.try_lock();
        match free.as_deref_mut() {
            Ok(Some(store)) if store.is_tail_read(&batch, MAX_BYTES_ON_CALLER) => return Some(store.run_read(batch)),
            Ok(Some(_)) => {
                // The reader that this wakes needs the lock at once.
                drop(free);
                self.shared.queue_read(batch);
            }
            _ => self.submit_read(batch),
        }
        None
    }

    /// Runs a batch on the calling thread if it only appends or copies a little and the store is free, and otherwise
    /// gives it back. That saves two wake-ups, but blocks for as long as the write to the page cache takes.
    ///
    /// Every batch submitted earlier must have come back.
    // Hidden because only the driver's one task for the store can keep to that condition.
    #[doc(hidden)]
    pub fn try_run(&self, batch: Batch) -> std::result::Result<Completion, Batch> {
        if batch.only_writes().is_none_or(|bytes| bytes > MAX_BYTES_ON_CALLER) {
            return Err(batch);
        }
        let mut free = self.shared.store.try_lock();
        let Ok(Some(store)) = free.as_deref_mut() else { return Err(batch) };
        // The first copy sets where the log starts, and syncs that.
        if store.is_log_empty() && !batch.only_appends() {
            return Err(batch);
        }
        store.submit(batch);
        Ok(store.poll_completion().expect("a batch has run"))
    }

    /// Completes the batches and reads submitted so far, then [closes](Store::close) the store. It blocks meanwhile.
    pub fn close(mut self) -> Result<()> {
        self.stop().unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    fn stop(&mut self) -> thread::Result<Result<()>> {
        drop(self.inbox.send(Message::Close));
        let is_current = |thread: &thread::Thread| thread.id() == thread::current().id();
        let is_on_worker = self.workers.iter().any(|worker| is_current(worker.thread()));
        match self.thread.take() {
            // `complete` may own the last reference to this handle, and a thread cannot wait for itself.
            Some(thread) if !is_on_worker && !is_current(thread.thread()) => {
                let closed = thread.join();
                // After a panic a job may still be writing, and the directory must stay locked until it is done.
                self.workers.drain(..).try_for_each(JoinHandle::join).and(closed)
            }
            _ => Ok(Ok(())),
        }
    }
}

impl Drop for StoreThread {
    fn drop(&mut self) {
        if let Ok(Err(cause)) = self.stop() {
            tracing::error!(%cause, "the store was not closed cleanly");
        }
    }
}

impl Shared {
    fn queue_read(&self, batch: Batch) {
        let is_search = batch.requests().any(|request| matches!(request, Request::FindKey(_)));
        (if is_search { &self.searches } else { &self.reads }).push(batch);
    }

    /// Has the reader threads end once no read is left.
    fn end_readers(&self) {
        self.reads.close();
        self.searches.close();
    }

    fn owner(&self) -> MutexGuard<'_, Owner> {
        self.owner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Owner {
    fn complete(&mut self, completion: Completion) {
        // If the function panics it is dropped, so no other thread calls it again.
        if let Some(mut complete) = self.0.take() {
            complete(completion);
            self.0 = Some(complete);
        }
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Owner").finish_non_exhaustive()
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.end_readers();
        self.0.owner().0 = None;
    }
}

fn spawn_reader(
    name: &str,
    queue: fn(&Shared) -> &ReadQueue,
    shared: &Arc<Shared>,
    inbox: &Sender<Message>,
) -> io::Result<JoinHandle<()>> {
    let shared = shared.clone();
    let inbox = inbox.clone();
    thread::Builder::new().name(name.into()).spawn(move || {
        let served = panic::catch_unwind(AssertUnwindSafe(|| readers::serve(&shared, queue(&shared))));
        drop(inbox.send(served.map_or_else(Message::Panicked, |()| Message::ReaderEnded)));
    })
}

fn spawn_worker(name: &str, inbox: &Sender<Message>) -> io::Result<(Sender<Job>, JoinHandle<()>)> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let inbox = inbox.clone();
    let work = move || {
        for job in jobs {
            let ran = panic::catch_unwind(AssertUnwindSafe(|| job.run()));
            drop(inbox.send(ran.map_or_else(Message::Panicked, Message::Finished)));
        }
    };
    Ok((sender, thread::Builder::new().name(name.into()).spawn(work)?))
}

fn run(
    running: StopOnDrop,
    messages: &Receiver<Message>,
    syncs: &Sender<Job>,
    maintenance: &Sender<Job>,
) -> Result<()> {
    const OPEN: &str = "only this function closes the store";
    let shared = &*running.0;
    let lock = || shared.store.lock().expect("another thread has panicked while it had the store");
    let tick_interval = lock().as_ref().expect(OPEN).tick_interval();
    let mut next_tick = Instant::now() + tick_interval;
    let mut jobs_out = 0;
    // The thread for searches counts too.
    let mut reader_count = READER_COUNT + 1;
    let mut closing = false;
    while !closing || jobs_out > 0 || reader_count > 0 {
        let message = messages.recv_timeout(next_tick.saturating_duration_since(Instant::now()));
        let mut locked = lock();
        let store = locked.as_mut().expect(OPEN);
        match message {
            Ok(Message::Batch(batch)) => store.submit(batch),
            Ok(Message::Read(batch)) if store.is_tail_read(&batch, MAX_BYTES_ON_CALLER) => {
                let completion = store.run_read(batch);
                shared.owner().complete(completion);
            }
            Ok(Message::Read(batch)) => shared.queue_read(batch),
            Ok(Message::ReaderEnded) => reader_count -= 1,
            Ok(Message::Finished(finished)) => {
                jobs_out -= 1;
                store.handle_finished(finished);
            }
            // This poisons the mutex, which keeps `try_run` away too.
            Ok(Message::Panicked(payload)) => panic::resume_unwind(payload),
            Ok(Message::Close) | Err(RecvTimeoutError::Disconnected) => {
                closing = true;
                shared.end_readers();
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        let now = Instant::now();
        if now >= next_tick {
            next_tick = now + tick_interval;
            if !closing {
                store.tick(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64));
            }
        }
        while let Some(job) = store.poll_job() {
            jobs_out += 1;
            (if job.is_sync() { syncs } else { maintenance }).send(job).expect("a worker ends only with the store");
        }
        while let Some(completion) = store.poll_completion() {
            shared.owner().complete(completion);
        }
    }
    let store = lock().take();
    store.expect(OPEN).close()
}
