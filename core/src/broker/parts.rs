//! The parts that operations work on. This lends each kind of operation the ones that it needs, and takes every piece
//! of work that the store has finished to its next step.

use alloc::boxed::Box;
use alloc::vec::Vec;

use bytes::Bytes;

use super::admin::{Administer, LagSurvey, Settings};
use super::catalog::{Catalog, Document, Documents};
use super::clients::Clients;
use super::cluster::{Controller, Replication};
use super::common::{Environment, Event, Hook, Refusal, ReplyTo, StartError, Stats};
use super::consume::Consume;
use super::in_flight::InFlight;
use super::log::{Origin, StoreResult};
use super::produce::{Acks, Produce};
use super::schedule::{Schedule, Services, check_repeated_decision};
use super::startup;
use super::work::{Answer, Log, Outbox, Pending, Step};
use crate::message::PropertiesBuf;
use crate::message::name::CATALOG_CHANGES_TOPIC;
use crate::storage::{Completion, Recovered, Status, TimePosition};
use crate::wire::{ResponseCode, json};

/// Only the machine and `dispatch` see this. No part can reach it.
pub(crate) struct Parts {
    pub(super) env: Environment,
    pub(super) catalog: Catalog,
    pub(super) clients: Clients,
    pub(super) in_flight: InFlight,
    pub(super) log: Log,
    pub(super) outbox: Outbox,
    pub(super) schedule: Schedule,
    pub(super) replication: Replication,
    pub(super) controller: Option<Controller>,
    pub(super) acks: Acks,
    pub(super) hooks: Vec<Box<dyn Hook>>,
    pub(super) lag_survey: LagSurvey,
    settings: Settings,
    properties: PropertiesBuf,
}

/// Lending.
impl Parts {
    pub(super) fn new(mut env: Environment, mut recovered: Recovered) -> Result<Self, StartError> {
        let queues = core::mem::take(&mut recovered.queues);
        let Recovered { ref documents, log_end, .. } = recovered;
        let missing: Vec<_> = Document::ALL.into_iter().filter(|it| !documents.contains_key(it.file_name())).collect();
        let mut settings = Settings::load(&mut env, documents)?;
        let mut catalog = Catalog::new(env.now, &env.config, Documents::load(documents)?);
        let mut log = Log::new(&env.config, env.budget.clone(), queues, log_end.unwrap_or(0));
        settings.start(&env, &mut log);
        startup::reconcile(&mut env, &mut catalog, log.queues(), &missing, log_end);
        Ok(Self {
            clients: Clients::new(&env.config, &env.budget),
            in_flight: InFlight::default(),
            outbox: Outbox::default(),
            schedule: Schedule::new(&env, &mut catalog, &log),
            replication: Replication::new(&env, &log, &recovered)?,
            controller: env
                .config
                .is_controller_mode()
                .then(|| Controller::new(&env.config, &recovered))
                .transpose()?,
            acks: Acks::default(),
            hooks: Vec::new(),
            lag_survey: LagSurvey::default(),
            properties: PropertiesBuf::default(),
            settings,
            env,
            catalog,
            log,
        })
    }

    pub(super) fn produce(&mut self) -> Produce<'_> {
        let Self {
            env,
            catalog,
            clients,
            in_flight,
            log,
            outbox,
            schedule,
            replication,
            controller,
            acks,
            hooks,
            properties,
            ..
        } = self;
        let Schedule { transactions, cancellations, .. } = schedule;
        let members = &clients.members;
        Produce {
            env,
            catalog,
            members,
            in_flight,
            log,
            outbox,
            transactions,
            cancellations,
            replication,
            controller: controller.as_ref(),
            hooks,
            acks,
            properties,
        }
    }

    pub(super) fn consume(&mut self) -> Consume<'_> {
        let Self { env, catalog, clients, in_flight, log, outbox, .. } = self;
        Consume { env, catalog, clients, in_flight, log, outbox }
    }

    pub(super) fn administer(&mut self) -> Administer<'_> {
        self.lag_survey().1
    }

    /// The survey of the groups' lags, with the parts that it looks at.
    pub(super) fn lag_survey(&mut self) -> (&mut LagSurvey, Administer<'_>) {
        let Self { env, catalog, clients, in_flight, log, outbox, schedule, lag_survey, .. } = self;
        (lag_survey, Administer { env, catalog, clients, in_flight, log, outbox, schedule })
    }

    /// The settings, with the parts that a change reaches.
    pub(super) fn settings(&mut self) -> (&mut Settings, Administer<'_>) {
        let Self { env, catalog, clients, in_flight, log, outbox, schedule, settings, .. } = self;
        (settings, Administer { env, catalog, clients, in_flight, log, outbox, schedule })
    }

    /// The schedule, with the parts that it works on.
    pub(super) fn schedule(&mut self) -> (&mut Schedule, Services<'_>) {
        let Self { env, catalog, clients, in_flight, log, outbox, schedule, .. } = self;
        (schedule, Services { env, catalog, members: &clients.members, in_flight, log, outbox })
    }

    /// Gives the log the changes to messages in flight that are due.
    pub(super) fn write_journal(&mut self) {
        let (schedule, mut services) = self.schedule();
        schedule.redelivery.write_journal(&mut services);
    }

    /// Gives the log the documents that are due.
    pub(super) fn save_documents(&mut self) {
        while let Some((save, content)) = self.catalog.poll_save() {
            self.append_changes();
            if save.is_in_background {
                self.log.save_in_background(save.file_name(), content, Pending::Save(save.into()));
            } else {
                self.log.save(save.file_name(), content, Pending::Save(save.into()));
            }
        }
    }

    /// Tells an elected master's slaves of changes to the catalog.
    fn append_changes(&mut self) {
        let changes = self.catalog.take_changes();
        if self.log.is_writable() && !self.replication.has_stopped() {
            for body in changes.iter().map(json::to_vec) {
                let record = self.env.new_record(CATALOG_CHANGES_TOPIC, 0, &body);
                drop(self.log.append_until_written(|out| record.encode(out), Pending::Change));
            }
        }
    }

    /// The figures, but for those of the connections.
    pub(super) fn stats(&self) -> Stats {
        let append_count = self.log.appends(Origin::Client).count + self.log.appends(Origin::Schedule).count;
        Stats {
            storage_failures: self.env.events.storage_failure_count(),
            bad_records: self.env.events.bad_record_count(),
            pending_appends: append_count + self.acks.unsynced_count(),
            pending_reads: self.log.read_count(),
            parked_pulls: self.clients.held_pulls.len(),
            held_pops: self.clients.pops.held_count(),
            in_flight_messages: self.in_flight.len(),
            open_transactions: self.schedule.transactions.open_count(),
            timer_cancellations: self.schedule.cancellations.len(),
            ..self.env.stats.clone()
        }
    }

    /// The bytes that these parts hold for clients. The connections' buffers come on top.
    pub(super) fn client_bytes(&self) -> usize {
        self.env.budget.charged_bytes() + self.log.appends(Origin::Client).bytes + self.acks.load().bytes
    }
}

/// Going on after the store.
impl Parts {
    pub(super) fn handle_storage(&mut self, completion: Completion) {
        match completion {
            Completion::Executed(batch) => {
                self.replication.handle_written(batch.id(), || batch.log_end());
                if let Some(replicator) = self.replication.replicator() {
                    replicator.send_appends(self.env.now.monotonic, batch.appended().map(|it| it.to_log_piece()));
                }
                batch.appended().for_each(|it| self.env.traffic.count_stored(self.env.now.monotonic, it));
                self.log.handle_executed(self.env.now.monotonic, batch, &mut self.env.events);
            }
            Completion::Synced { through, result } => {
                if result.is_ok() {
                    self.replication.handle_synced(through);
                }
                self.log.handle_synced(through, &result, &mut self.env.events);
                self.produce().handle_synced(through, &result);
            }
            Completion::Read(batch) => self.log.handle_read(self.env.now.monotonic, batch, &mut self.env.events),
            Completion::Trimmed(starts) => self.log.handle_trimmed(starts),
        }
    }

    /// Takes one step of whatever can go on, and returns whether there was one.
    pub(super) fn step(&mut self) -> bool {
        if let Some(queue) = self.log.poll_changed_queue() {
            self.consume().wake_pulls(&queue);
            self.consume().wake_pops(&queue);
            self.schedule.queue_changed(self.env.now.monotonic, &self.log, &queue);
        } else if let Some((pending, result)) = self.log.poll_finished() {
            self.resume(pending, result);
        } else if let Some(queue) = self.in_flight.poll_available() {
            self.consume().wake_pops_of_group(&queue);
        } else if self.schedule.needs_run() {
            let (schedule, mut services) = self.schedule();
            schedule.run(&mut services);
        } else if let Some(assignment) = self.controller.as_mut().and_then(Controller::poll_assignment) {
            self.change_role(assignment);
        } else {
            return self.advance_confirm_offset();
        }
        true
    }

    fn resume(&mut self, pending: Pending, result: StoreResult) {
        match pending {
            Pending::Send(ack) => self.produce().handle_written(ack, result.into_one()),
            Pending::Operation(to, step) => {
                if let Err(refusal) = self.resume_operation(to, step, result) {
                    self.outbox.refuse(to, refusal);
                }
            }
            Pending::PopPage(id) => self.consume().handle_pop_page(id, result.into_one()),
            Pending::JournalBegun => self.consume().handle_journal_begun(),
            // The schedule that began this work has ended with the master's role.
            Pending::Scheduled(_) if !self.log.is_writable() => {}
            Pending::Scheduled(task) => {
                let (schedule, mut services) = self.schedule();
                schedule.resume(&mut services, task, result);
            }
            Pending::Save(save) => self.catalog.handle_saved(*save, result.into_result().is_ok()),
            Pending::Change => {
                if let Err(error) = result.into_result() {
                    self.log.fail_unconfirmed_changes(&error);
                    // The record of that save has the slaves fetch what they have missed.
                    self.catalog.save_later(Document::Offsets);
                }
            }
            Pending::Nothing => {}
            Pending::Replication(connection) => {
                let Self { env, catalog, log, replication, .. } = self;
                replication.handle_reply(env, catalog, log, connection, result.into_one());
            }
            Pending::ReplicationSync(connection, reply) => {
                self.replication.tell_replicator(self.env.now.monotonic, connection, result.into_result().and(*reply));
            }
            Pending::CopiedChanges(connection, copied) => {
                let Self { env, catalog, log, replication, .. } = self;
                replication.handle_changes(env, catalog, log, connection, *copied, result.into_one());
            }
            Pending::Identity => {
                if let Some(controller) = &mut self.controller {
                    controller.handle_identity_saved(self.env.now.monotonic, &mut self.log, result.into_result());
                }
            }
            Pending::Promotion(epoch, step) => self.resume_promotion(epoch, step, result),
            Pending::StoreStatus => self.env.events.push(Event::StoreStatus(result.into_one())),
            Pending::LagSurvey => {
                let (survey, mut parts) = self.lag_survey();
                survey.handle_store_times(&mut parts, result.into_all());
            }
        }
    }

    fn resume_operation(&mut self, to: ReplyTo, step: Step, result: StoreResult) -> Result<(), Refusal> {
        match step {
            Step::FailedMessage(send_back) => {
                self.produce().handle_failed_message(to, &send_back, result.into_one()?)?;
            }
            Step::RetryCopy { is_topic_saved } => {
                self.produce().handle_retry_copy(to, is_topic_saved, result.into_result())?;
            }
            Step::HalfMessage(end) => {
                self.log.role().check_master(ResponseCode::SLAVE_NOT_AVAILABLE)?;
                self.produce().handle_half_message(to, &end, result.into_one()?)?;
            }
            Step::EarlierDeliveries { half, decision } => {
                check_repeated_decision(&half, decision, &result.into_one::<Bytes>()?)?;
                self.outbox.answer(to, Answer::Done);
            }

            Step::Page(pull) => self.consume().handle_page(pull, result.into_one()?)?,
            Step::TimePosition { wants_last, safe_end } => {
                self.consume().handle_time_position(to, wants_last, safe_end, result.into_one()?);
            }
            Step::EarliestStoreTime => self.outbox.answer(to, Answer::StoreTime(result.into_one()?)),
            Step::KeyMatches => self.consume().handle_key_matches(to, result.into_one()?)?,
            Step::Message { identity, log_offset } => {
                self.consume().handle_message(to, &identity, log_offset, result.into_one()?)?;
            }
            Step::LogEnd(queue) => self.consume().handle_log_end(to, queue, result.into_one::<Status>()?.log_end)?,
            Step::FirstEntry { log_end } => self.consume().handle_first_entry(to, log_end, &result.into_one()?)?,

            Step::ConfirmationBeforeDeletion(topic) => {
                result.into_result().map_err(Refusal::error)?;
                self.administer().begin_topic_deletion(to, &topic)?;
            }
            Step::TopicDeletion(topic) => self.administer().handle_topic_deletion(to, &topic, result.into_one())?,
            Step::NewestStoreTimes(queues) => {
                self.administer().handle_newest_store_times(to, queues, result.into_all()?);
            }
            Step::ConsumedStoreTimes { group, offsets } => {
                self.administer().handle_consumed_store_times(to, &group, offsets, result.into_all()?);
            }
            Step::AllConsumedStoreTimes(offsets) => {
                self.administer().handle_all_consumed_store_times(to, offsets, result.into_all()?);
            }
            Step::Entries { queue, group } => {
                self.administer().handle_entries(to, &queue, group.as_deref(), result.into_one()?);
            }
            Step::RemovalBegun => {
                result.into_result().map_err(Refusal::error)?;
                self.outbox.answer(to, Answer::Done);
            }
            Step::QueueDeletion => {
                result.into_result().map_err(Refusal::error)?;
                self.administer().handle_queue_deletion(to);
            }
            Step::StatusForReplication => {
                let peers = self.replication.peers();
                let members = self.replica_status().unwrap_or_default().sync_state_set;
                self.administer().handle_status_for_replication(
                    to,
                    &peers,
                    &members,
                    result.into_one::<Status>()?.log_end,
                );
            }
            Step::ResetPositions { reset, queue_ids } => {
                let offsets = result.into_all::<TimePosition>()?.into_iter().map(|found| found.offset);
                self.administer().move_group(to, *reset, queue_ids.zip(offsets))?;
            }
            Step::MessageToRelay(relay) => {
                self.administer().handle_message_to_relay(to, *relay, result.into_one()?)?;
            }
            Step::SettingsSync(change) => {
                let (settings, mut parts) = self.settings();
                settings.handle_saved(&mut parts, to, *change, result.into_result())?;
            }
            Step::StatusForRuntimeInfo => {
                let stats = self.stats();
                self.administer().handle_status_for_runtime_info(to, &stats, &result.into_one()?);
            }

            // The change may be on disk after a failed sync, and only code 1 does not promise otherwise.
            Step::SyncAndRoutes => {
                result.into_result().map_err(Refusal::error)?;
                self.outbox.answer_once_routed(to, Answer::Done);
            }
            // A consumer must be able to go on while the disk is full, so a failed write is no reason to refuse.
            Step::Write(answer) => self.outbox.answer(to, *answer),
            Step::Sync(answer) => {
                result.into_result().map_err(Refusal::error)?;
                self.outbox.answer(to, *answer);
            }
        }
        Ok(())
    }
}
