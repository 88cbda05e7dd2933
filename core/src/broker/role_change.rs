//! Changing the role without a restart, in controller mode.
//!
//! Every new assignment first fences the broker, which ends all work of the old role. A slave then begins at once. A
//! master first takes the steps of [`Promotion`]. The store runs batches in order, so by the last step it has finished
//! the old role's own work, and the broker has dropped the results. Only a client's read can end later.

use alloc::vec::Vec;

use super::cluster::Assignment;
use super::common::{Event, ReplicaStatus, RoleState, SlaveLag};
use super::config::FlushMode;
use super::in_flight::InFlight;
use super::log::StoreResult;
use super::parts::Parts;
use super::schedule::Schedule;
use super::startup;
use super::work::{Pending, Promotion};
use crate::Instant;
use crate::replication::Epochs;
use crate::storage::{Error, ReplicaFile, Request, Status};
use crate::wire::commands::{EpochEntry, EpochList};

impl Parts {
    /// Moves the confirm offset as far as replication has come, and returns whether it has moved.
    pub(super) fn advance_confirm_offset(&mut self) -> bool {
        let Self { env, log, replication, controller: Some(controller), .. } = self else { return false };
        let Some(replicator) = replication.replicator() else { return false };
        let offset = match replicator.as_master() {
            Some(master) => controller.confirm_offset(env, master),
            None => replicator.confirm_offset(),
        };
        let Some(offset) = offset.filter(|&offset| offset > log.queues().confirm_offset()) else { return false };
        replicator.set_confirm_offset(env.now.monotonic, offset, env.config.replication.slave_reads);
        log.confirm(offset);
        true
    }

    pub(super) fn change_role(&mut self, assignment: Assignment) {
        self.fence();
        match assignment {
            Assignment::Master { epoch } => {
                self.log.read(Request::Status, Pending::Promotion(epoch, Promotion::LogEnd));
            }
            Assignment::Slave { id, epoch, master } => {
                self.log.set_role(RoleState::Slave { id, epoch });
                self.replication.become_slave(&self.env, &self.log, id, master.clone());
                self.note_role(Event::RoleChanged { is_master: false, id, epoch, master });
            }
        }
    }

    fn fence(&mut self) {
        self.produce().release_confirmed();
        self.log.set_role(RoleState::Fenced);
        self.replication.resign(self.env.now.monotonic);
        self.produce().fail_unconfirmed();
        self.consume().refuse_pops();
        if self.consume().check_serves_pulls().is_err() {
            self.consume().expire_pulls(Instant::NEVER);
        }
        self.restart_schedule();
    }

    /// Takes the step of a promotion that follows `step`.
    pub(super) fn resume_promotion(&mut self, epoch: u32, step: Promotion, result: StoreResult) {
        let assignment = self.controller.as_ref().and_then(|controller| controller.assignment());
        if assignment == Some(&Assignment::Master { epoch })
            && !self.env.is_closing
            && let Err(error) = self.promote(epoch, step, result)
            && let Some(controller) = &mut self.controller
        {
            controller.assign_again(&mut self.env, &error);
        }
    }

    fn promote(&mut self, epoch: u32, step: Promotion, result: StoreResult) -> Result<(), Error> {
        match step {
            Promotion::LogEnd => {
                let log_end = result.into_one::<Status>()?.log_end;
                let mut epochs = self.replication.epochs();
                epochs.begin(epoch, log_end);
                let save = Request::SaveReplicaFile { file: ReplicaFile::Epochs, content: Some(epochs.render()) };
                self.log.replicate(save, Pending::Promotion(epoch, Promotion::EpochSaved { epochs, log_end }));
            }
            // The whole log is about to be confirmed, and under `SYNC_FLUSH` that promises that it is on disk.
            Promotion::EpochSaved { epochs, log_end } if self.env.config.store.flush == FlushMode::Sync => {
                result.into_result()?;
                self.log.after_sync(Pending::Promotion(epoch, Promotion::Synced { epochs, log_end }));
            }
            Promotion::EpochSaved { epochs, log_end } | Promotion::Synced { epochs, log_end } => {
                result.into_result()?;
                self.become_master(epoch, epochs, log_end);
            }
        }
        Ok(())
    }

    fn become_master(&mut self, epoch: u32, epochs: Epochs, log_end: u64) {
        let Self { env, catalog, log, replication, controller: Some(controller), .. } = self else { return };
        log.set_role(RoleState::Master { epoch });
        log.confirm(log_end);
        replication.become_master(env, epochs, log_end);
        controller.begin_as_master(log_end);
        startup::clamp_to_log(env.now.unix_ms, catalog, log.queues(), Some(log_end));
        let (id, master) = (controller.status().id.unwrap_or_default(), env.config.advertised_address().into());
        self.restart_schedule();
        self.note_role(Event::RoleChanged { is_master: true, id, epoch, master: Some(master) });
    }

    /// Delays, transactions and POPs go on from the documents and the log, as they do after a restart.
    fn restart_schedule(&mut self) {
        self.in_flight = InFlight::default();
        let new = Schedule::new(&self.env, &mut self.catalog, &self.log);
        for to in core::mem::replace(&mut self.schedule, new).transactions.into_waiting_producers() {
            self.outbox.refuse(to, RoleState::lost());
        }
    }

    fn note_role(&mut self, event: Event) {
        self.env.role_changes += 1;
        self.env.events.push(event);
    }

    /// `None` outside controller mode.
    pub(super) fn replica_status(&self) -> Option<ReplicaStatus> {
        let (controller, queues) = (self.controller.as_ref()?, self.log.queues());
        let lag = |(id, stored)| SlaveLag {
            id,
            lag_bytes: queues.log_end().saturating_sub(stored),
            is_in_sync: controller.is_member(id),
        };
        Some(ReplicaStatus {
            is_master: self.log.role().is_master(),
            log_end: queues.log_end(),
            confirm_offset: queues.confirm_offset(),
            slaves: self.replication.slave_positions().map(lag).collect(),
            role_changes: self.env.role_changes,
            cut_bytes: self.replication.cut_bytes(),
            ..controller.status()
        })
    }

    /// `None` outside controller mode.
    pub(super) fn epoch_list(&self) -> Option<EpochList> {
        self.controller.as_ref()?;
        let (config, log_end) = (&self.env.config, self.log.queues().log_end());
        let epochs: Vec<_> = self.replication.epochs().iter().collect();
        let ends = epochs.iter().skip(1).map(|next| next.start).chain([log_end]);
        Some(EpochList {
            cluster: config.cluster_name.clone(),
            name: config.name.clone(),
            id: self.log.role().public_id_and_epoch().map_or(-1, |(id, _)| id),
            log_end,
            epochs: epochs
                .iter()
                .zip(ends)
                .map(|(it, end)| EpochEntry { epoch: it.number, start: it.start, end })
                .collect(),
        })
    }
}
