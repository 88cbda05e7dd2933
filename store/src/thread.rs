//! A store on threads of its own.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime};
use std::{io, panic};

use ogive_core::storage::{Batch, Completion};

use crate::error::Result;
use crate::{Finished, Job, Store};

/// Up to this size, writing a batch takes less time than waking a thread for it.
const MAX_BYTES_ON_CALLER: usize = 16 << 10;

/// Runs a [`Store`] on three threads: one for batches, one for syncs of the log, and one for checkpoints and
/// retention. Batches that arrive during a sync share the next one.
///
/// If any of the threads panics, the store stops as in a crash and drops its `complete` function, which is how its owner
/// finds out. [`close`](Self::close) then passes the panic on.
///
/// Dropping it closes the store and waits for that, as [`close`](Self::close) does.
#[derive(Debug)]
pub struct StoreThread {
    inbox: Sender<Message>,
    store: Arc<Mutex<Option<Store>>>,
    thread: Option<JoinHandle<Result<()>>>,
    workers: Vec<JoinHandle<()>>,
}

enum Message {
    Batch(Batch),
    Finished(Finished),
    JobPanicked(Box<dyn Any + Send>),
    Close,
}

impl StoreThread {
    /// Starts the threads. `complete` is called on one of them, in order, and holds up the store while it runs.
    pub fn spawn(store: Store, complete: impl FnMut(Completion) + Send + 'static) -> io::Result<Self> {
        let (inbox, messages) = mpsc::channel();
        let (syncs, sync_worker) = spawn_worker("ogive-sync", &inbox)?;
        let (maintenance, maintenance_worker) = spawn_worker("ogive-maintain", &inbox)?;
        let thread = thread::Builder::new().name("ogive-store".into());
        let store = Arc::new(Mutex::new(Some(store)));
        let shared = store.clone();
        let thread = thread.spawn(move || run(&shared, &messages, &syncs, &maintenance, complete))?;
        Ok(Self { inbox, store, thread: Some(thread), workers: vec![sync_worker, maintenance_worker] })
    }

    /// Queues a batch, and never blocks. The broker limits how many it has out.
    pub fn submit(&self, batch: Batch) {
        // Only a panic ends the thread early, and `close` passes that on.
        drop(self.inbox.send(Message::Batch(batch)));
    }

    /// Runs a batch on the calling thread if it only appends or copies a little and the store is free, and otherwise
    /// gives it back. That saves two wake-ups, but blocks for as long as the write to the page cache takes.
    ///
    /// Every batch submitted earlier must have come back.
    // Hidden because only the driver's one server thread can keep to that condition.
    #[doc(hidden)]
    pub fn try_run(&self, batch: Batch) -> std::result::Result<Completion, Batch> {
        if batch.only_writes().is_none_or(|bytes| bytes > MAX_BYTES_ON_CALLER) {
            return Err(batch);
        }
        let mut free = self.store.try_lock();
        let Ok(Some(store)) = free.as_deref_mut() else { return Err(batch) };
        // The first copy sets where the log starts, and syncs that.
        if store.is_log_empty() && !batch.only_appends() {
            return Err(batch);
        }
        store.submit(batch);
        Ok(store.poll_completion().expect("a batch has run"))
    }

    /// Completes the batches submitted so far, then [closes](Store::close) the store. It blocks meanwhile.
    pub fn close(mut self) -> Result<()> {
        self.stop().unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    fn stop(&mut self) -> thread::Result<Result<()>> {
        drop(self.inbox.send(Message::Close));
        match self.thread.take() {
            // `complete` may own the last reference to this handle, and a thread cannot wait for itself.
            Some(thread) if thread.thread().id() != thread::current().id() => {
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

fn spawn_worker(name: &str, inbox: &Sender<Message>) -> io::Result<(Sender<Job>, JoinHandle<()>)> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let inbox = inbox.clone();
    let work = move || {
        for job in jobs {
            let ran = panic::catch_unwind(AssertUnwindSafe(|| job.run()));
            drop(inbox.send(ran.map_or_else(Message::JobPanicked, Message::Finished)));
        }
    };
    Ok((sender, thread::Builder::new().name(name.into()).spawn(work)?))
}

fn run(
    shared: &Mutex<Option<Store>>,
    messages: &Receiver<Message>,
    syncs: &Sender<Job>,
    maintenance: &Sender<Job>,
    mut complete: impl FnMut(Completion),
) -> Result<()> {
    const OPEN: &str = "only this function closes the store";
    let lock = || shared.lock().expect("a write on the caller's thread has panicked");
    let tick_interval = lock().as_ref().expect(OPEN).tick_interval();
    let mut next_tick = Instant::now() + tick_interval;
    let mut jobs_out = 0;
    let mut closing = false;
    while !closing || jobs_out > 0 {
        let message = messages.recv_timeout(next_tick.saturating_duration_since(Instant::now()));
        let mut locked = lock();
        let store = locked.as_mut().expect(OPEN);
        match message {
            Ok(Message::Batch(batch)) => store.submit(batch),
            Ok(Message::Finished(finished)) => {
                jobs_out -= 1;
                store.handle_finished(finished);
            }
            // This poisons the mutex, which keeps `try_run` away too.
            Ok(Message::JobPanicked(payload)) => panic::resume_unwind(payload),
            Ok(Message::Close) | Err(RecvTimeoutError::Disconnected) => closing = true,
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
            complete(completion);
        }
    }
    let store = lock().take();
    store.expect(OPEN).close()
}
