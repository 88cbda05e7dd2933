//! The store as a state machine: when to sync, checkpoint and trim, and what follows from each.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ogive_core::storage::{self, Batch, Completion, Content, Recovered, Request};

use crate::contents::{CHECKPOINT_ENTRIES, Contents};
use crate::directory::Directory;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{CheckpointWrite, Finished, Job, LogSync, Outcome, Trim, Work};
use crate::lock::Lock;
use crate::retention::{self, Retention};
use crate::{Options, documents, recovery, replica_files};

/// A checkpoint starts once the log has grown by this much, which bounds what a restart reads again.
const CHECKPOINT_BYTES: u64 = 256 << 20;
/// Or after this long, if anything has changed.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// A checkpoint opens and syncs a file for each queue that has changed. That is slow with many queues, so for each
/// so many queues in one checkpoint, the usual amount of log may be written once more before the next.
const QUEUES_PER_CHECKPOINT: usize = 2_500;
const MAX_CHECKPOINT_SCALE: usize = 4;

pub(crate) const NOT_A_READ: &str = "a batch that was submitted as a read may only read queues, records and keys";

/// A data directory, opened and locked.
///
/// Hand it to a [`StoreThread`](crate::StoreThread), which runs it. Or step it yourself: [`submit`](Self::submit)
/// batches, [`tick`](Self::tick) at intervals, and after each [run the jobs](Self::run_jobs) and
/// [poll the completions](Self::poll_completion).
///
/// Dropping it without [`close`](Self::close) is like a crash of the process: the next open recovers.
#[derive(Debug)]
pub struct Store {
    contents: Contents,
    /// A batch that cuts the log and waits for the jobs that are out, and the batches behind it.
    waiting: VecDeque<Batch>,
    completions: VecDeque<Completion>,
    /// The newest batch that asked for a sync since the last one started.
    awaiting_sync: Option<u64>,
    /// Whether a sync should start although no batch has asked for one.
    sync_due: bool,
    syncing: bool,
    checkpoint: CheckpointState,
    since_checkpoint: Duration,
    /// How many times the usual amount of log or entries starts the next checkpoint.
    checkpoint_scale: usize,
    /// Whether the last checkpoint failed for lack of space.
    checkpoint_needs_space: bool,
    saved_documents: documents::Saved,
    retention: Retention,
    /// Where retention wants the log to start.
    wanted_start: u64,
    /// Whether retention wants the index removed too.
    index_must_go: bool,
    /// Whether expired files are being removed.
    removing: bool,
    maintenance: Maintenance,
    lock: Lock,
}

#[derive(Debug)]
enum CheckpointState {
    /// Starts once the log or the pending entries have grown enough.
    Waiting,
    Due,
    /// Is tried again when its time next comes.
    Failed(Error),
}

/// Checkpoints and retention take turns, since both change the queue and index files.
#[derive(Debug)]
enum Maintenance {
    Idle,
    Ready(Work),
    Busy,
}

impl Store {
    /// Opens a data directory, making it if need be, and recovers it if it was not closed.
    ///
    /// # Errors
    ///
    /// If another server has it, if a later release has changed its format, if the options do not fit its files, or if
    /// data that was synced is damaged.
    pub fn open(options: Options) -> Result<(Self, Recovered)> {
        let directory = Directory::new(options)?;
        let lock = recovery::lock(&directory)?;
        let (store, recovered) = Self::open_locked(&directory, lock)?;
        retention::warn_if_partition_is_small(&store.contents);
        Ok((store, recovered))
    }

    /// Runs a batch on the caller's thread, through the page cache. Every sync is handed out as a [`Job`], so after any
    /// call, drain [`poll_job`](Self::poll_job) and [`poll_completion`](Self::poll_completion).
    ///
    /// A batch that cuts the log is the exception. It waits, with all after it, until no job is out, and then syncs on
    /// the thread that calls this or `poll_job`. A replica file is synced there too.
    pub fn submit(&mut self, batch: Batch) {
        self.waiting.push_back(batch);
        self.run_waiting();
    }

    /// Runs a [separate read](ogive_core::broker::Broker::poll_separate_read) on the caller's thread, and gives
    /// its [`Completion::Read`].
    ///
    /// # Panics
    ///
    /// If the batch has a request that no separate read has, such as an append.
    pub fn run_read(&mut self, mut batch: Batch) -> Completion {
        assert!(batch.only_reads_queues(), "{NOT_A_READ}");
        batch.execute(&mut self.contents);
        Completion::Read(batch)
    }

    /// How often to call [`tick`](Self::tick).
    pub fn tick_interval(&self) -> Duration {
        self.contents.directory.options().config.flush_interval
    }

    /// Starts whatever is periodic: the flush, checkpoints, retention, and trying a failed disk again. `unix_ms`
    /// is the time on the clock that stamps the records.
    pub fn tick(&mut self, unix_ms: i64) {
        self.renew_lock();
        for (name, content) in self.saved_documents.take_changed(&self.contents.directory) {
            self.contents.unsaved_documents.entry(name).or_insert(content);
        }
        let contents = &self.contents;
        self.sync_due |= contents.log.end() > contents.synced
            || contents.fault.is_some()
            || contents.deletions_unsaved
            || !contents.unsaved_documents.is_empty();

        let changed = contents.log.end() > contents.checkpointed || !contents.topics_to_remove.is_empty();
        self.since_checkpoint += self.tick_interval();
        if changed && self.since_checkpoint >= CHECKPOINT_INTERVAL {
            self.checkpoint = CheckpointState::Due;
        }
        if let Err(cause) = self.apply_retention(unix_ms) {
            tracing::warn!(%cause, "cannot apply retention");
        }
    }

    /// The next work to run. Its outcome must come back through [`handle_finished`](Self::handle_finished).
    pub fn poll_job(&mut self) -> Option<Job> {
        self.run_waiting();
        // While a batch waits, work that has begun is finished and no other begins.
        let holds_back = !self.waiting.is_empty() && !matches!(self.maintenance, Maintenance::Ready(_));
        if holds_back || self.contents.halted_by.is_some() {
            return None;
        }
        let work = self.next_maintenance().or_else(|| self.next_background_save()).or_else(|| self.next_sync())?;
        Some(Job { directory: self.contents.directory.clone(), work })
    }

    /// Takes the outcome of a job.
    pub fn handle_finished(&mut self, finished: Finished) {
        if !matches!(finished.0, Outcome::Sync { .. }) {
            self.maintenance = Maintenance::Idle;
            self.removing = false;
        }
        match finished.0 {
            Outcome::Sync { sync, log, documents, writable } => self.finish_sync(sync, log, documents, writable),
            Outcome::Checkpoint { log_end, entries, index: Ok(index_files), .. } => {
                self.contents.mark_written(entries, index_files);
                self.contents.checkpointed = log_end;
                self.checkpoint_needs_space = false;
            }
            Outcome::Checkpoint { topics_to_remove, index: Err(cause), .. } => {
                tracing::error!(%cause, "cannot write a checkpoint; will try again");
                self.fail_checkpoint(topics_to_remove, cause);
            }
            Outcome::Save(name, content, result) => self.finish_background_save(name, content, result),
            Outcome::Trim(Ok(trim)) => self.finish_trim(trim),
            Outcome::Trim(Err(cause)) | Outcome::Remove(Err(cause)) => {
                tracing::warn!(%cause, "cannot remove old files");
            }
            // Until a checkpoint notes the new starts, a queue file that is lost looks like one that has expired.
            Outcome::Remove(Ok(())) => self.checkpoint = CheckpointState::Due,
        }
    }

    /// The next thing to tell the broker.
    pub fn poll_completion(&mut self) -> Option<Completion> {
        self.completions.pop_front()
    }

    /// Runs jobs on this thread until none is left.
    pub fn run_jobs(&mut self) {
        while let Some(job) = self.poll_job() {
            self.handle_finished(job.run());
        }
    }

    /// Syncs everything and marks the directory as cleanly closed, ready for Apache's broker too.
    ///
    /// # Panics
    ///
    /// If the outcome of a job has not come back.
    pub fn close(mut self) -> Result<()> {
        assert!(
            !self.syncing && !matches!(self.maintenance, Maintenance::Busy),
            "a store was closed with a job still out"
        );
        self.run_jobs();
        self.checkpoint = CheckpointState::Due;
        self.run_jobs();
        if let Some(cause) = self.contents.halted_by {
            return Err(cause);
        }
        if let CheckpointState::Failed(cause) = self.checkpoint {
            return Err(cause);
        }
        let directory = &self.contents.directory;
        directory.remove(&directory.path("abort"))?;
        directory.sync_parent_of(&directory.path("abort"))
    }

    pub(crate) fn damaged_places(&self) -> u64 {
        self.contents.damaged_places
    }

    pub(crate) fn open_locked(directory: &Directory, lock: Lock) -> Result<(Self, Recovered)> {
        let mut contents = recovery::recover(directory, &lock)?;
        contents.synced = contents.log.end();
        let recovered = Recovered::new(contents.queues.bounds(), documents::load(directory)?, contents.newest_time);
        let recovered = replica_files::load(directory, recovered.with_log_end(contents.log.end()))?;
        contents.policy = directory.options().config.retention_policy_for(&recovered);
        let store = Self {
            waiting: VecDeque::new(),
            completions: VecDeque::new(),
            awaiting_sync: None,
            sync_due: false,
            syncing: false,
            checkpoint: CheckpointState::Waiting,
            since_checkpoint: Duration::ZERO,
            checkpoint_scale: 1,
            checkpoint_needs_space: false,
            saved_documents: documents::Saved::default(),
            retention: Retention::default(),
            wanted_start: 0,
            index_must_go: false,
            removing: false,
            maintenance: Maintenance::Idle,
            contents,
            lock,
        };
        Ok((store, recovered))
    }

    pub(crate) fn contents_mut(&mut self) -> &mut Contents {
        &mut self.contents
    }

    /// Whether `batch` is one read of at most `max_bytes`, which will not wait for the disk.
    pub(crate) fn is_tail_read(&self, batch: &Batch, max_bytes: usize) -> bool {
        let is_tail =
            |request: &Request| matches!(request, Request::Read(it) if self.contents.is_tail_read(it, max_bytes));
        batch.len() == 1 && batch.requests().all(is_tail)
    }

    pub(crate) fn is_log_empty(&self) -> bool {
        self.contents.log.start() == self.contents.log.end()
    }

    fn run_waiting(&mut self) {
        while let Some(mut batch) = self.waiting.pop_front() {
            if may_cut(&batch, self.contents.log.end()) && self.contents.halted_by.is_none() {
                if self.syncing || !matches!(self.maintenance, Maintenance::Idle) {
                    return self.waiting.push_front(batch);
                }
                // It may lie past the log's new end.
                self.wanted_start = 0;
            }
            batch.execute(&mut self.contents);
            if batch.needs_sync() {
                self.awaiting_sync = Some(batch.id());
            }
            self.completions.push_back(Completion::Executed(batch));
        }
    }

    /// Another server that has got the lock may have written anything, so the store writes nothing more.
    fn renew_lock(&mut self) {
        if self.contents.halted_by.is_some() {
            return;
        }
        match self.lock.renew() {
            Ok(()) => {}
            Err(cause) if cause.kind() == ErrorKind::Locked => {
                let message = format!("the lock file was replaced, and {cause}, then restart this one");
                self.contents.halt(Error::new(ErrorKind::Locked, message));
            }
            Err(cause) => tracing::warn!(%cause, "cannot renew the lock; will try again"),
        }
    }

    fn next_sync(&mut self) -> Option<Work> {
        let checkpoint_due = matches!(self.maintenance, Maintenance::Idle)
            && match self.checkpoint {
                CheckpointState::Waiting => {
                    let scale = self.checkpoint_scale;
                    let log_bytes = self.contents.log.end() - self.contents.checkpointed;
                    self.contents.pending() >= scale * CHECKPOINT_ENTRIES
                        || log_bytes >= scale as u64 * CHECKPOINT_BYTES
                }
                CheckpointState::Due => true,
                CheckpointState::Failed(_) => false,
            };
        let must_wait = self.syncing || self.contents.background_saves.is_writing_any(&self.contents.unsaved_documents);
        if must_wait || !(self.sync_due || self.awaiting_sync.is_some() || checkpoint_due) {
            return None;
        }
        self.syncing = true;
        self.sync_due = false;
        let checkpoint = checkpoint_due.then(|| self.start_checkpoint());
        let contents = &mut self.contents;
        contents.unsaved_documents.keys().for_each(|name| self.saved_documents.forget(name));
        Some(Work::Sync(LogSync {
            unsynced: contents.synced..contents.log.end(),
            follows_failure: contents.fault.is_some(),
            documents: mem::take(&mut contents.unsaved_documents),
            deletions: mem::take(&mut contents.deletions_unsaved).then(|| contents.deletions.clone()),
            through: self.awaiting_sync.take(),
            checkpoint,
        }))
    }

    /// It begins between two syncs, since one that is under way may be writing the same file.
    fn next_background_save(&mut self) -> Option<Work> {
        if self.syncing || !matches!(self.maintenance, Maintenance::Idle) {
            return None;
        }
        let contents = &mut self.contents;
        let (name, content) = contents.background_saves.start(contents.synced, &contents.unsaved_documents)?;
        self.saved_documents.forget(name);
        self.maintenance = Maintenance::Busy;
        Some(Work::Save(name, content))
    }

    fn finish_background_save(&mut self, name: &'static str, content: Content, result: Result<()>) {
        let contents = &mut self.contents;
        contents.background_saves.finish();
        match result {
            Ok(()) => self.saved_documents.note(&contents.directory, name, content),
            // The next sync tries again, and reports a failure.
            Err(_) => _ = contents.unsaved_documents.entry(name).or_insert(content),
        }
    }

    fn start_checkpoint(&mut self) -> Box<CheckpointWrite> {
        self.maintenance = Maintenance::Busy;
        self.checkpoint = CheckpointState::Waiting;
        self.since_checkpoint = Duration::ZERO;
        let contents = &mut self.contents;
        let entries = contents.pending_entries;
        let checkpoint = contents.checkpoint();
        let tables = contents.freeze();
        self.checkpoint_scale = (tables.queues.len() / QUEUES_PER_CHECKPOINT).clamp(1, MAX_CHECKPOINT_SCALE);
        Box::new(CheckpointWrite { entries, checkpoint, tables })
    }

    fn finish_sync(&mut self, mut sync: LogSync, log: Result<()>, documents: Result<()>, writable: bool) {
        self.syncing = false;
        let contents = &mut self.contents;
        match &log {
            Ok(()) => contents.synced = contents.synced.max(sync.unsynced.end),
            Err(cause) => drop(contents.fail(cause)),
        }
        if log.is_ok() && writable {
            tracing::info!("the disk takes writes again");
            contents.fault = None;
            // Rewriting the tail may have replaced the file that is open for writing.
            contents.log.close_files();
        }
        if let Err(cause) = &documents {
            tracing::error!(%cause, "cannot save the broker's settings; will try again");
        }

        let result = log.and(documents);
        if let Some(through) = sync.through {
            let result = result.as_ref().copied().map_err(|it| storage::Error::new(storage::ErrorKind::Uncertain, it));
            self.completions.push_back(Completion::Synced { through, result });
        }
        if result.is_err() {
            sync.documents.append(&mut contents.unsaved_documents);
            contents.unsaved_documents = sync.documents;
            contents.deletions_unsaved |= sync.deletions.is_some();
        } else {
            sync.documents.into_iter().for_each(|(name, it)| self.saved_documents.note(&contents.directory, name, it));
        }
        match (sync.checkpoint, result) {
            (Some(write), Ok(())) => self.maintenance = Maintenance::Ready(Work::Checkpoint(write)),
            (Some(write), Err(cause)) => self.fail_checkpoint(write.tables.topics_to_remove, cause),
            (None, _) => {}
        }
    }

    fn fail_checkpoint(&mut self, topics_to_remove: BTreeSet<Arc<str>>, cause: Error) {
        self.contents.topics_to_remove.extend(topics_to_remove);
        self.checkpoint_needs_space = cause.is_disk_full();
        self.maintenance = Maintenance::Idle;
        self.checkpoint = CheckpointState::Failed(cause);
    }

    fn next_maintenance(&mut self) -> Option<Work> {
        match mem::replace(&mut self.maintenance, Maintenance::Busy) {
            Maintenance::Ready(work) => Some(work),
            Maintenance::Idle if self.wanted_start > self.contents.log.start() => {
                let queues = self.contents.queues.iter().map(|(name, queue)| (name, queue.on_disk()));
                let queues = queues.filter(|(_, on_disk)| on_disk.min < on_disk.max).collect();
                Some(Work::Trim(mem::take(&mut self.wanted_start), queues))
            }
            Maintenance::Idle if mem::take(&mut self.index_must_go) => {
                tracing::warn!(
                    "the disk is still too full, so the key index goes: stored messages are not found by key"
                );
                self.removing = true;
                Some(Work::Remove(self.contents.index.trim(u64::MAX)))
            }
            other => {
                self.maintenance = other;
                None
            }
        }
    }

    fn apply_retention(&mut self, unix_ms: i64) -> Result<()> {
        let contents = &mut self.contents;
        contents.usage = contents.directory.usage()?;
        // While files are being removed the usage is stale, and acting on it would remove more than is needed.
        let wanted = self.retention.wanted_start(contents, unix_ms, !self.removing)?;
        self.index_must_go = !self.removing && retention::must_remove_index(contents);
        // Only a checkpoint keeps the position of a queue whose records all go, so one comes first if there is space.
        let covered =
            contents.directory.log().file_start(contents.checkpointed.saturating_sub(1)).max(contents.log.start());
        self.wanted_start = if self.checkpoint_needs_space { wanted } else { wanted.min(covered) };
        if self.wanted_start < wanted
            && matches!((&self.checkpoint, &self.maintenance), (CheckpointState::Waiting, Maintenance::Idle))
        {
            self.checkpoint = CheckpointState::Due;
        }
        Ok(())
    }

    fn finish_trim(&mut self, trim: Trim) {
        let Trim { log_start, mut queues, mut expired_files } = trim;
        let contents = &mut self.contents;
        contents.removals.note();
        // A topic deleted meanwhile may have new queues of the same name.
        queues.retain(|(name, _)| !contents.topics_to_remove.contains(&name.topic));
        // So may a slave, whose master has deleted one.
        queues
            .retain(|(name, min)| contents.queues.get(&name.topic, name.id).is_some_and(|it| *min <= it.on_disk().max));
        for (name, min) in &queues {
            if let Some(queue) = contents.queues.get_mut(&name.topic, name.id) {
                queue.trim(*min);
            }
        }
        queues.extend(contents.queues.trim_pending(log_start));
        contents.log.trim(log_start);
        contents.deletions.retain(|topic, offset| *offset >= log_start || contents.topics_to_remove.contains(topic));
        expired_files.extend(contents.index.trim(log_start));
        self.maintenance = Maintenance::Ready(Work::Remove(expired_files));
        self.removing = true;
        self.completions.push_back(Completion::Trimmed(queues));
    }
}

/// Whether `batch` may remove something from a log that ends at `log_end` before it runs.
fn may_cut(batch: &Batch, log_end: u64) -> bool {
    let mut may_have_grown = batch.record_bytes() > 0;
    batch.requests().any(|request| {
        may_have_grown |= matches!(request, Request::Copy(_));
        matches!(request, Request::Cut { offset } if *offset < log_end || may_have_grown)
    })
}
