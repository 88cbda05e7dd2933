//! From the write of a send to its acknowledgement. In between it may wait for a sync, for a slave, and for the name
//! servers, in that order.

use core::time::Duration;

use super::{Produce, recall};
use crate::Instant;
use crate::broker::common::{Count, Environment, Refusal, RoleState};
use crate::broker::work::{Ack, AckKind, Answer, Stored};
use crate::storage::{Appended, Error};
use crate::wire::ResponseCode;

impl Produce<'_> {
    /// Takes the end of a send's write.
    pub(crate) fn handle_written(&mut self, ack: Ack, written: Result<Appended, Error>) {
        if matches!(ack.kind, AckKind::CancellingSend | AckKind::Recall) {
            self.cancellations.end_write(written.as_ref().ok().map(|appended| appended.first().queue_offset()));
        }
        let appended = match written {
            Ok(_) if !self.log.is_writable() => return self.refuse(ack, RoleState::lost()),
            Ok(appended) => appended,
            Err(error) => return self.refuse(ack, error.into()),
        };
        if ack.kind == AckKind::HalfMessage {
            self.transactions.open(self.env, self.log, &appended);
        }
        if ack.waits_for_sync {
            let deadline = self.env.now.monotonic + self.env.config.store.sync_timeout;
            self.acks.unsynced.push(self.log.last_executed(), deadline, ack, appended);
        } else {
            self.wait_for_slave(ack, appended);
        }
    }

    /// Takes the outcome of a sync that covers the batches up to `through`.
    pub(crate) fn handle_synced(&mut self, through: u64, result: &Result<(), Error>) {
        while let Some((ack, appended)) = self.acks.unsynced.pop_reached(through) {
            match result {
                Ok(()) => self.wait_for_slave(ack, appended),
                // The record is in the log, so no code may say that it was not stored.
                Err(error) => self.refuse(ack, Refusal::error(error)),
            }
        }
    }

    /// Acknowledges the sends that have waited too long for the disk.
    pub(crate) fn expire_unsynced(&mut self) {
        while let Some((ack, appended)) = self.acks.unsynced.pop_expired(self.env.now.monotonic) {
            self.acknowledge(ack, appended, ResponseCode::FLUSH_DISK_TIMEOUT);
        }
    }

    /// Acknowledges the sends that a slave has confirmed, and those that none will confirm in time.
    pub(crate) fn release_confirmed(&mut self) {
        if self.acks.unconfirmed.is_empty() {
            return;
        }
        let confirmed = match self.controller {
            Some(_) => self.log.queues().confirm_offset(),
            None => self.replication.confirmed(),
        };
        while let Some((ack, appended)) = self.acks.unconfirmed.pop_reached(confirmed) {
            self.acknowledge(ack, appended, ResponseCode::SUCCESS);
        }
        let now = if self.replication.has_stopped() { Instant::START + Duration::MAX } else { self.env.now.monotonic };
        while let Some((ack, appended)) = self.acks.unconfirmed.pop_expired(now) {
            self.acknowledge(ack, appended, ResponseCode::FLUSH_SLAVE_TIMEOUT);
        }
    }

    /// Fails every send that waits, because the broker is no longer the master.
    pub(crate) fn fail_unconfirmed(&mut self) {
        while let Some((ack, _)) =
            self.acks.unconfirmed.pop_reached(u64::MAX).or_else(|| self.acks.unsynced.pop_reached(u64::MAX))
        {
            self.refuse(ack, RoleState::lost());
        }
    }

    /// Goes on with a send that is as safe on this broker as it needs to be.
    fn wait_for_slave(&mut self, ack: Ack, appended: Appended) {
        let settings = &self.env.config.replication;
        if !ack.waits_for_slave {
            self.acknowledge(ack, appended, ResponseCode::SUCCESS);
        } else if self.controller.is_some() {
            // The record that tells the slaves of a new topic comes after the topic's first message.
            let position = if ack.waits_for_route { self.log.queues().log_end() } else { appended.log_end() };
            self.acks.unconfirmed.push(position, self.env.now.monotonic + settings.slave_timeout, ack, appended);
        } else if self.replication.lag().is_some_and(|lag| lag < u64::from(settings.max_lag)) {
            let deadline = self.env.now.monotonic + settings.slave_timeout;
            self.acks.unconfirmed.push(appended.log_end(), deadline, ack, appended);
        } else {
            self.acknowledge(ack, appended, ResponseCode::SLAVE_NOT_AVAILABLE);
        }
    }

    fn acknowledge(&mut self, ack: Ack, appended: Appended, code: ResponseCode) {
        // Clients take the codes for a timeout as success, also for a consumer's retry, and a failover may undo it.
        if code != ResponseCode::SUCCESS && self.controller.is_some() && self.env.config.controller.waits_for_all {
            return self.refuse(ack, Refusal::error(RoleState::UNCONFIRMED));
        }
        let stored = Stored { appended, queue_id: ack.queue_id, code };
        let answer = if ack.kind == AckKind::Recall {
            recall::answer(&stored)
        } else {
            self.report_send(ack, &stored);
            Answer::Stored(stored)
        };
        match ack.to {
            Some(to) if ack.waits_for_route => self.outbox.answer_once_routed(to, answer),
            Some(to) => self.outbox.answer(to, answer),
            None => {}
        }
    }

    /// Counts a send, and shows it to the hooks.
    fn report_send(&mut self, ack: Ack, stored: &Stored) {
        let Environment { now, stats, meter, traffic, .. } = &mut *self.env;
        let took = now.monotonic.duration_since(ack.arrived);
        let count = Count::once(ack.message_count as usize, stored.appended.size());
        stats.send_latencies.record(took);
        stats.messages_in += count.messages;
        stats.bytes_in += count.bytes;
        meter.note_send(took);
        traffic.count_received(now.monotonic, count);
        for hook in &mut *self.hooks {
            stored.records().for_each(|record| hook.after_send(&record));
        }
    }

    fn refuse(&mut self, ack: Ack, refusal: Refusal) {
        if let Some(to) = ack.to {
            self.outbox.refuse(to, refusal);
        }
    }
}
