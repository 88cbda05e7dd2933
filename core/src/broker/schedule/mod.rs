//! Work that no request starts: delivering delayed messages, checking back on transactions, and making popped messages
//! visible again.
//!
//! Each keeps its state in system queues, and reads those through [`reader`]. Nothing here runs on a slave, which
//! gets its master's deliveries.

mod delay;
mod delivery;
mod reader;
mod redelivery;
mod services;
mod transaction;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use delay::Delays;
pub(crate) use delay::{Cancellation, Cancellations, Wait, lacks_logged_progress, waiting_timer_count};
pub(crate) use delivery::{is_deliverable, redirected, to_real_queue};
use redelivery::Redelivery;
pub(crate) use services::Services;
pub(crate) use transaction::{Transactions, check_repeated_decision};

use crate::Instant;
use crate::broker::catalog::Catalog;
use crate::broker::common::Environment;
use crate::broker::in_flight::InFlight;
use crate::broker::log::StoreResult;
use crate::broker::work::{CheckBack, Log, ReaderId, Task};
use crate::storage::QueueName;

pub(crate) struct Schedule {
    delays: Delays,
    pub(crate) cancellations: Cancellations,
    pub(crate) transactions: Transactions,
    pub(crate) redelivery: Redelivery,
    /// Whether anything has happened since [`run`](Self::run) that may let more be done.
    needs_run: bool,
}

impl Schedule {
    pub(crate) fn new(env: &Environment, catalog: &mut Catalog, log: &Log) -> Self {
        Self {
            delays: Delays::new(env, catalog, log),
            cancellations: Cancellations::new(catalog, log),
            transactions: Transactions::new(catalog, log),
            redelivery: Redelivery::new(catalog, log),
            needs_run: true,
        }
    }

    pub(crate) fn next_deadline(&self, in_flight: &InFlight) -> Option<Instant> {
        let Self { delays, cancellations, transactions, redelivery, .. } = self;
        [
            delays.next_deadline(),
            cancellations.retry_at(),
            transactions.next_deadline(),
            redelivery.next_deadline(in_flight),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// How many failed messages of each group wait out their delay. A slave does not know, nor does a broker that is
    /// still counting those that it found at its start.
    pub(crate) fn waiting_retries(&self) -> Option<&BTreeMap<Arc<str>, u64>> {
        self.delays.waiting_retries()
    }

    /// Notes that a topic is being deleted.
    pub(crate) fn forget_topic(&mut self, topic: &str) {
        self.delays.forget_topic(topic);
    }

    /// Looks at both clocks.
    pub(crate) fn handle_timeout(&mut self, env: &Environment) {
        self.delays.handle_timeout(env.now);
        self.transactions.handle_timeout(env);
        self.needs_run = true;
    }

    /// Notes that a queue has new records.
    pub(crate) fn queue_changed(&mut self, now: Instant, log: &Log, queue: &QueueName) {
        self.needs_run |= self.delays.queue_changed(now, log, queue);
    }

    /// Takes the end of a check-back. Only one that `was_sent` counts towards `transactionCheckMax`.
    pub(crate) fn handle_check_back_end(&mut self, env: &Environment, check_back: CheckBack, was_sent: bool) {
        self.transactions.handle_check_back_end(env, check_back, was_sent);
        self.needs_run = true;
    }

    pub(crate) fn needs_run(&self) -> bool {
        self.needs_run
    }

    /// Does all that is ready, as far as the log has room for it.
    pub(crate) fn run(&mut self, services: &mut Services<'_>) {
        self.needs_run = false;
        if services.log.is_writable() {
            // Checks and dead letters take little room, and a backlog of delays would take all of it.
            self.transactions.run(services);
            self.redelivery.run(services);
            self.delays.run(services, &mut self.cancellations);
        }
    }

    /// Takes the step that follows some work of the store's.
    pub(crate) fn resume(&mut self, services: &mut Services<'_>, task: Task, result: StoreResult) {
        self.needs_run = true;
        let Self { delays, cancellations, transactions, redelivery, .. } = self;
        let now = services.env.now;
        match task {
            Task::Read(ReaderId::DelayQueue(index)) => delays.handle_page(now, index, result.into_one()),
            Task::Read(ReaderId::AgeScan(index)) => delays.handle_age_scan_page(now, index, result.into_one()),
            Task::Read(ReaderId::WaitingRetries(index)) => delays.handle_retries_page(now, index, result.into_one()),
            Task::Read(ReaderId::DelayProgress) => delays.handle_progress_page(now, result.into_one()),
            Task::Read(ReaderId::Cancellations) => cancellations.handle_page(now, result.into_one()),
            Task::Read(ReaderId::EarliestTimer(index)) => {
                delays.handle_earliest_timer_page(now, index, result.into_one());
            }
            Task::DelayedCopy { queue, queue_offset, log_offset } => {
                delays.handle_copied(services, queue, queue_offset, log_offset, result.into_result());
            }
            Task::DelayProgress => delays.handle_progress_logged(services.env, result.into_result()),

            Task::Read(ReaderId::OpenTransactions) => transactions.handle_loading_page(now, result.into_one()),
            Task::Read(ReaderId::Check(id)) => transactions.handle_check_page(services, id, result.into_one()),
            Task::Read(ReaderId::CheckBack(id)) => transactions.handle_check_back_page(now, id, result.into_one()),
            Task::HalfCopy { transaction, op_floor } => {
                transactions.handle_copy(services, transaction, op_floor, result.into_one());
            }
            Task::DeliverySearch { transaction, half } => {
                transactions.decisions(services).handle_search(transaction, half, result.into_one());
            }
            Task::Delivery { transaction, log_offset } => {
                transactions.decisions(services).handle_delivery(transaction, log_offset, result.into_result());
            }
            Task::Op { transaction } => transactions.decisions(services).handle_op(transaction, result.into_result()),
            Task::OpOfCopy => {}

            Task::Read(ReaderId::Journal) => redelivery.handle_journal_page(now, result.into_one()),
            Task::Read(ReaderId::DeadLetters) => redelivery.handle_dead_page(services, result.into_one()),
            Task::Journal { snapshot_start } => {
                redelivery.handle_journal_written(services, snapshot_start, result.into_result());
            }
            Task::DeadLetter { queue, offset } => {
                Redelivery::handle_dead_letter(services, &queue, offset, result.into_result());
            }
        }
    }

    /// Appends the delay queues' progress if it has moved, and returns whether it had.
    pub(crate) fn log_progress(&mut self, services: &mut Services<'_>) -> bool {
        self.delays.log_progress(services)
    }
}
