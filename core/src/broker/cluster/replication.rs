//! The broker's side of replication: it gives the [`Replicator`] the store, and acts on what that achieves.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::mixed_set::MixedSet;
use super::slave::Slave;
use crate::broker::catalog::{Catalog, Change, Document};
use crate::broker::common::{Environment, Event, RoleState, StartError};
use crate::broker::config::{FlushMode, Role};
use crate::broker::work::{Asked, Log, Pending};
use crate::remoting::{Endpoint, Failure};
use crate::replication::{self, Epochs, Master, Peer, Replicator, SlaveSettings, Timing};
use crate::storage::{Copied, Cut, Error, Page, Recovered, ReplicaFile, Reply, Request};
use crate::wire::Frame;
use crate::{ConnectionId, Instant};

/// How long a closing master lets its slaves catch up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// Without a role or without a log in files, all of this does nothing.
pub(crate) struct Replication {
    replicator: Option<Replicator>,
    flush: FlushMode,
    /// Under `SYNC_FLUSH`, the id of each batch that is not synced yet, with the log's end after it.
    unsynced_ends: VecDeque<(u64, u64)>,
    /// Set on a slave, until it stops.
    slave: Option<Slave>,
    pub(crate) mixed_set: MixedSet,
    stop_at: Option<Instant>,
    has_stopped: bool,
    cut_bytes: u64,
}

impl Replication {
    pub(crate) fn new(env: &Environment, log: &Log, recovered: &Recovered) -> Result<Self, StartError> {
        let (config, settings) = (&env.config, &env.config.replication);
        let timing = Timing { heartbeat: settings.heartbeat_interval, silence: settings.silence_timeout };
        let replicator = match (config.role(), recovered.log_end) {
            (_, Some(log_end)) if config.is_controller_mode() => {
                Some(Replicator::without_role(timing, load_epochs(recovered, log_end)?))
            }
            (Some(Role::AsyncMaster | Role::SyncMaster), Some(log_end)) => Some(Replicator::master(timing, log_end)),
            (Some(Role::Slave), Some(_)) => {
                let mut replicator = Replicator::slave(timing, config.store.log_file_size.into());
                if let Some(address) = &settings.master_address {
                    replicator.follow(env.now.monotonic, address);
                }
                Some(replicator)
            }
            _ => None,
        };
        Ok(Self {
            replicator,
            flush: config.store.flush,
            unsynced_ends: VecDeque::new(),
            slave: config.is_slave().then(|| Slave::new(log.role(), None, log.queues())),
            mixed_set: MixedSet::default(),
            stop_at: None,
            has_stopped: false,
            cut_bytes: 0,
        })
    }

    /// Ends the role that the controller had given, and closes its connections.
    pub(crate) fn resign(&mut self, now: Instant) {
        self.replicator.iter_mut().for_each(|replicator| replicator.resign(now));
        self.unsynced_ends.clear();
        self.slave = None;
    }

    /// `master` is the elected master's main address. The name servers tell that of its replication port.
    pub(crate) fn become_slave(&mut self, env: &Environment, log: &Log, id: u64, master: Option<Arc<str>>) {
        let Some(replicator) = &mut self.replicator else { return };
        replicator.become_slave(SlaveSettings {
            id,
            is_learner: env.config.controller.is_learner,
            from_last_file: env.config.controller.starts_at_last_file,
            file_size: env.config.store.log_file_size.into(),
        });
        self.slave = Some(Slave::new(log.role(), master, log.queues()));
    }

    pub(crate) fn become_master(&mut self, env: &Environment, epochs: Epochs, log_end: u64) {
        let Some(replicator) = &mut self.replicator else { return };
        replicator.become_master(epochs, log_end);
        replicator.set_confirm_offset(env.now.monotonic, log_end, false);
    }

    pub(crate) fn epochs(&self) -> Epochs {
        self.replicator.as_ref().map(|replicator| replicator.epochs().clone()).unwrap_or_default()
    }

    /// The id of each slave of an elected master, and how much of the log it has.
    pub(crate) fn slave_positions(&self) -> impl Iterator<Item = (u64, u64)> {
        let master = self.replicator.as_ref().and_then(Replicator::as_master);
        master.into_iter().flat_map(Master::replicas).map(|replica| (replica.id, replica.stored))
    }

    pub(crate) fn cut_bytes(&self) -> u64 {
        self.cut_bytes
    }

    pub(crate) fn as_replicator(&self) -> Option<&Replicator> {
        self.replicator.as_ref()
    }

    pub(crate) fn replicator(&mut self) -> Option<&mut Replicator> {
        self.replicator.as_mut()
    }

    /// The replicator, if `connection` is one of its own.
    pub(crate) fn replicator_of(&mut self, connection: ConnectionId) -> Option<&mut Replicator> {
        self.replicator.as_mut().filter(|_| Replicator::owns(connection))
    }

    /// How many bytes of the log the nearest slave lacks. `None` unless this is a master with a slave connected.
    pub(crate) fn lag(&self) -> Option<u64> {
        self.replicator.as_ref()?.as_master()?.lags().min()
    }

    pub(crate) fn peers(&self) -> Vec<Peer> {
        self.replicator.as_ref().map(Replicator::peers).unwrap_or_default()
    }

    /// The offset up to which a slave has the log.
    pub(crate) fn confirmed(&self) -> u64 {
        self.replicator.as_ref().and_then(Replicator::as_master).map_or(0, |master| master.confirmed())
    }

    /// Whether a closing master waits for its slaves to catch up.
    pub(crate) fn is_stopping(&self) -> bool {
        self.stop_at.is_some()
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let replicator = self.replicator.as_ref()?.poll_timeout();
        [replicator, self.stop_at, self.slave.as_ref().and_then(Slave::next_deadline)].into_iter().flatten().min()
    }

    pub(crate) fn handle_timeout(&mut self, env: &Environment, endpoint: &mut Endpoint<Asked>) {
        let now = env.now.monotonic;
        if let Some(replicator) = &mut self.replicator {
            replicator.handle_timeout(now);
        }
        if let Some(slave) = &mut self.slave {
            slave.fetch_documents_if_due(env, endpoint);
        }
        if self.stop_at.is_some_and(|due| due <= now) {
            self.stop(now);
        }
    }

    /// Notes that the log ends at `end` after the batch with this id. Under `SYNC_FLUSH` slaves get only what is synced,
    /// so that a power loss never leaves one ahead of its master.
    pub(crate) fn handle_written(&mut self, batch: u64, end: impl FnOnce() -> Option<u64>) {
        if let Some(replicator) = &mut self.replicator
            && let Some(end) = end()
        {
            match self.flush {
                FlushMode::Sync => self.unsynced_ends.push_back((batch, end)),
                FlushMode::Async => replicator.log_grew(end),
            }
        }
    }

    /// Notes that the batches up to `through` are on disk.
    pub(crate) fn handle_synced(&mut self, through: u64) {
        let Some(replicator) = &mut self.replicator else { return };
        let count = self.unsynced_ends.partition_point(|&(batch, _)| batch <= through);
        self.unsynced_ends.drain(..count).for_each(|(_, end)| replicator.log_grew(end));
    }

    /// Gives the log what the replicator wants of the store.
    pub(crate) fn ask_store(&mut self, log: &mut Log) {
        while let Some((connection, request)) = self.replicator().and_then(Replicator::poll_request) {
            log.replicate(request, Pending::Replication(connection));
        }
    }

    /// Takes the store's reply to one of those requests.
    pub(crate) fn handle_reply(
        &mut self,
        env: &mut Environment,
        catalog: &mut Catalog,
        log: &mut Log,
        connection: ConnectionId,
        reply: Result<Reply, Error>,
    ) {
        if let Ok(Reply::Cut(Cut { log_end, removed_bytes: removed_bytes @ 1.., removed_count, .. })) = reply {
            self.cut_bytes += removed_bytes;
            env.events.push(Event::LogCut { log_end, removed_bytes, removed_count });
        }
        if let Ok(Reply::Copied(copied)) = &reply {
            for (queue, _) in &copied.queues {
                match &mut self.slave {
                    Some(slave) => slave.note_queue(env, catalog, queue),
                    None => catalog.topics.make_readable(env.now.unix_ms, &queue.topic, queue.id),
                }
            }
        }
        // New changes that were not copied are the broker's own last ones as a master, which it has made already.
        match (self.slave.as_mut().and_then(|slave| slave.read_new_changes(log.queues())), reply) {
            (Some(read), Ok(Reply::Copied(copied))) => {
                log.read(Request::Read(read), Pending::CopiedChanges(connection, copied.into()));
            }
            (_, reply) => self.pass_on(env, catalog, log, connection, reply, false),
        }
    }

    /// Takes the changes to the catalog that came with the `copied` records.
    pub(crate) fn handle_changes(
        &mut self,
        env: &Environment,
        catalog: &mut Catalog,
        log: &mut Log,
        connection: ConnectionId,
        copied: Copied,
        page: Result<Page, Error>,
    ) {
        let Some(slave) = &mut self.slave else { return };
        let changes = slave.take_changes(page.ok());
        for change in &changes {
            // Records that came with the deletion may be those of a new topic with that name.
            if let Change::TopicDeleted(topic) = change
                && copied.queues.iter().all(|(queue, _)| *queue.topic != **topic)
            {
                log.follow_deletion(topic.as_str().into());
            }
            catalog.apply(env.now.unix_ms, change.clone());
        }
        self.pass_on(env, catalog, log, connection, Ok(Reply::Copied(copied)), !changes.is_empty());
    }

    /// What a slave reports must be as safe as its own flush mode promises. One that may be elected also vouches for
    /// the changes to the catalog in that part of the log, including any whose save has failed before.
    fn pass_on(
        &mut self,
        env: &Environment,
        catalog: &mut Catalog,
        log: &mut Log,
        connection: ConnectionId,
        reply: Result<Reply, Error>,
        has_changes: bool,
    ) {
        let may_be_elected = env.config.is_controller_mode() && self.slave.is_some();
        let must_save = may_be_elected && catalog.save_definitions() || has_changes;
        if must_save || !log.is_writable() && self.flush == FlushMode::Sync {
            log.after_sync(Pending::ReplicationSync(connection, reply.into()));
        } else {
            self.tell_replicator(env.now.monotonic, connection, reply);
        }
    }

    pub(crate) fn tell_replicator(&mut self, now: Instant, connection: ConnectionId, reply: Result<Reply, Error>) {
        if let Some(replicator) = &mut self.replicator {
            replicator.handle_reply(now, connection, reply);
        }
    }

    /// Reads a name server's response to a registration. Returns whether this is a slave that has no master yet.
    pub(crate) fn handle_registration(&mut self, env: &mut Environment, response: &Frame) -> bool {
        match (&mut self.slave, &mut self.replicator) {
            (Some(slave), Some(replicator)) if !env.is_closing => !slave.find_master(env, replicator, response),
            _ => false,
        }
    }

    /// Takes the end of a slave's request for one of its master's documents.
    pub(crate) fn handle_document(
        &mut self,
        env: &mut Environment,
        catalog: &mut Catalog,
        role: RoleState,
        master: Arc<str>,
        document: Document,
        answer: Result<Frame, Failure>,
    ) {
        if let Ok(response) = &answer {
            self.mixed_set.note_frame(env, &master, response.head);
        }
        if let (Some(slave), Some(replicator)) = (&mut self.slave, &mut self.replicator)
            && slave.role() == role
        {
            slave.handle_document(env, catalog, replicator, master, document, answer);
        }
    }

    pub(crate) fn report_events(&mut self, env: &mut Environment) {
        while let Some(event) = self.replicator().and_then(Replicator::poll_event) {
            env.events.push(match event {
                replication::Event::Started { peer } => Event::Replicating { peer },
                replication::Event::Failed { peer, reason } => Event::ReplicationFailed { peer, reason },
            });
        }
    }

    /// Gives slaves a moment to get the end of the log, and then ends replication. Returns whether it has ended.
    pub(crate) fn stop(&mut self, now: Instant) -> bool {
        let Some(replicator) = &mut self.replicator else { return true };
        let is_needed = replicator.as_master().is_some_and(|master| master.lags().any(|lag| lag > 0));
        if is_needed && now < *self.stop_at.get_or_insert(now + CATCH_UP_TIMEOUT) {
            return false;
        }
        replicator.stop(now);
        self.stop_at = None;
        self.slave = None;
        self.has_stopped = true;
        true
    }
}

fn load_epochs(recovered: &Recovered, log_end: u64) -> Result<Epochs, StartError> {
    let Some(content) = recovered.replica_file(ReplicaFile::Epochs) else { return Ok(Epochs::default()) };
    let mut epochs = Epochs::parse(content).map_err(|error| {
        StartError::replica_file(
            ReplicaFile::Epochs,
            format_args!("{error}; copy it from another broker of the replica set"),
        )
    })?;
    // A power loss may have taken the end of the log.
    epochs.forget_beyond(log_end);
    Ok(epochs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Now;
    use crate::broker::catalog::Documents;
    use crate::broker::config::{BrokerConfig, ControllerConfig};
    use crate::message::name::CATALOG_CHANGES_TOPIC;
    use crate::storage::{Completion, LogPiece};

    #[test]
    fn a_change_that_a_deposed_master_has_just_written_is_not_taken_for_a_copied_one() {
        let config = BrokerConfig::default().with_controller(ControllerConfig::default().with_enabled(true));
        let mut store = config.memory_store(1 << 20);
        let mut env = Environment::new(config, Now::new(Duration::ZERO, Duration::from_secs(1)), 0);
        let mut catalog = Catalog::new(env.now, &env.config, Documents::load(&Default::default()).unwrap());
        let mut log = Log::new(&env.config, env.budget.clone(), Vec::new(), 0);
        let mut replication = Replication::new(&env, &log, &Recovered::default().with_log_end(0)).unwrap();

        log.set_role(RoleState::Master { epoch: 1 });
        let change = env.new_record(CATALOG_CHANGES_TOPIC, 0, br#""otherDocument""#);
        log.append_until_written(|out| change.encode(out), Pending::Nothing).unwrap();
        log.set_role(RoleState::Slave { id: 1, epoch: 2 });
        replication.become_slave(&env, &log, 1, Some("127.0.0.1:10921".into()));
        for completion in store.submit(log.take_batch(env.now.monotonic, usize::MAX, |_| None).unwrap()) {
            if let Completion::Executed(batch) = completion {
                log.handle_executed(env.now.monotonic, batch, &mut env.events);
            }
        }
        assert_eq!(log.queues().bounds(CATALOG_CHANGES_TOPIC, 0).max, 1);

        replication.handle_reply(
            &mut env,
            &mut catalog,
            &mut log,
            ConnectionId(1),
            Ok(Reply::Log(LogPiece::default())),
        );
        assert_eq!(log.read_count(), 0);
    }
}
