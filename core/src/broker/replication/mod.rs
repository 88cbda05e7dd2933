//! The broker's side of replication: it lends the [`Replicator`] its store, and acts on what that achieves.

mod master;
mod slave;

use alloc::boxed::Box;

use super::{Broker, BrokerConfig, Event, FlushMode, Role};
use crate::replication::{self, Replicator, Timing};
use crate::storage::{Error, Reply};
use crate::{ConnectionId, Instant};

pub(super) struct Replication {
    pub(super) replicator: Replicator,
    master: master::Master,
    slave: slave::Slave,
}

impl Replication {
    pub(super) fn new(config: &BrokerConfig, log_end: u64) -> Option<Box<Self>> {
        let timing =
            Timing { heartbeat: config.replication.heartbeat_interval, silence: config.replication.silence_timeout };
        config.role().map(|role| {
            let replicator = match role {
                Role::Slave => Replicator::slave(timing, config.store.log_file_size.into()),
                Role::AsyncMaster | Role::SyncMaster => Replicator::master(timing, log_end),
            };
            Box::new(Self { replicator, master: master::Master::default(), slave: slave::Slave::default() })
        })
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        [self.replicator.poll_timeout(), self.master.next_deadline(), self.slave.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }
}

impl Broker {
    /// The replicator, if `connection` is one of its own.
    pub(super) fn replicator_of(&mut self, connection: ConnectionId) -> Option<&mut Replicator> {
        Replicator::owns(connection).then(|| self.replicator()).flatten()
    }

    pub(super) fn replicator(&mut self) -> Option<&mut Replicator> {
        self.replication.as_mut().map(|replication| &mut replication.replicator)
    }

    pub(super) fn request_for_replication(&mut self) {
        while let Some((connection, request)) = self.replicator().and_then(Replicator::poll_request) {
            self.fetch(request, move |broker, reply| broker.store_replied(connection, reply));
        }
    }

    pub(super) fn handle_replication_timeout(&mut self) {
        let now = self.now.monotonic;
        if let Some(replicator) = self.replicator() {
            replicator.handle_timeout(now);
            self.fetch_metadata_if_due();
        }
    }

    pub(super) fn advance_replication(&mut self) {
        while let Some(event) = self.replicator().and_then(Replicator::poll_event) {
            self.report(match event {
                replication::Event::Started { peer } => Event::Replicating { peer },
                replication::Event::Failed { peer, reason } => Event::ReplicationFailed { peer, reason },
            });
        }
        if self.replication.as_ref().is_some_and(|replication| replication.master.must_stop(self.now.monotonic)) {
            self.stop_replicating();
        }
        self.answer_confirmed_sends();
    }

    fn store_replied(&mut self, connection: ConnectionId, reply: Result<Reply, Error>) {
        if let Ok(Reply::Copied(copied)) = &reply {
            self.queues_copied(&copied.queues);
        }
        // What a slave reports must be as safe as its own flush mode promises.
        if self.config.is_slave() && self.config.store.flush == FlushMode::Sync {
            self.journal.after_sync(move |broker, synced| broker.tell_replicator(connection, synced.and(reply)));
        } else {
            self.tell_replicator(connection, reply);
        }
    }

    fn tell_replicator(&mut self, connection: ConnectionId, reply: Result<Reply, Error>) {
        if let Some(replication) = &mut self.replication {
            replication.replicator.handle_reply(self.now.monotonic, connection, reply);
        }
    }
}
