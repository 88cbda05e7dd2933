//! The broker's side of replication: it gives the [`Replicator`] the store, and acts on what that achieves.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::slave::Slave;
use crate::broker::catalog::{Catalog, Document};
use crate::broker::common::{Environment, Event};
use crate::broker::config::{FlushMode, Role};
use crate::broker::work::{Asked, Log, Pending};
use crate::remoting::{Endpoint, Failure};
use crate::replication::{self, Peer, Replicator, Timing};
use crate::storage::{Error, Reply};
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
    stop_at: Option<Instant>,
    has_stopped: bool,
}

impl Replication {
    pub(crate) fn new(env: &Environment, log_end: Option<u64>) -> Self {
        let (config, settings) = (&env.config, &env.config.replication);
        let timing = Timing { heartbeat: settings.heartbeat_interval, silence: settings.silence_timeout };
        let replicator = config.role().zip(log_end).map(|(role, log_end)| match role {
            Role::AsyncMaster | Role::SyncMaster => Replicator::master(timing, log_end),
            Role::Slave => {
                let mut replicator = Replicator::slave(timing, config.store.log_file_size.into());
                if let Some(address) = &settings.master_address {
                    replicator.follow(env.now.monotonic, address);
                }
                replicator
            }
        });
        Self {
            replicator,
            flush: config.store.flush,
            unsynced_ends: VecDeque::new(),
            slave: config.is_slave().then(Slave::default),
            stop_at: None,
            has_stopped: false,
        }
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
        env: &Environment,
        catalog: &mut Catalog,
        log: &mut Log,
        connection: ConnectionId,
        reply: Result<Reply, Error>,
    ) {
        if let Ok(Reply::Copied(copied)) = &reply {
            for (queue, _) in &copied.queues {
                // Records come sooner than their topic's settings, and the master may die in between.
                catalog.topics.make_readable(env.now.unix_ms, &queue.topic, queue.id);
                self.slave.iter_mut().for_each(|slave| slave.note_queue(queue));
            }
        }
        // What a slave reports must be as safe as its own flush mode promises.
        if env.config.is_slave() && self.flush == FlushMode::Sync {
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
        master: Arc<str>,
        document: Document,
        answer: Result<Frame, Failure>,
    ) {
        if let (Some(slave), Some(replicator)) = (&mut self.slave, &self.replicator) {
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
