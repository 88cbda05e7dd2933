//! What becomes of popped messages that nobody acknowledges, and how that outlives a restart.

mod dead_letters;
mod journal;
mod record;
mod replay;

use dead_letters::DeadLetters;
use journal::Journal;
use replay::Replay;

use super::services::Services;
use crate::broker::catalog::Catalog;
use crate::broker::in_flight::{GroupQueue, InFlight};
use crate::broker::work::Log;
use crate::storage::{Error, Page};
use crate::{Instant, Now};

pub(crate) struct Redelivery {
    /// Set until the journal of the last run has been read.
    replay: Option<Replay>,
    journal: Journal,
    dead_letters: DeadLetters,
}

impl Redelivery {
    /// A slave has the journal too, and reads it once it is the master.
    pub(super) fn new(catalog: &Catalog, log: &Log) -> Self {
        Self {
            replay: catalog.offsets.journal().filter(|_| log.is_writable()).map(Replay::new),
            journal: Journal::new(),
            dead_letters: DeadLetters::default(),
        }
    }

    /// Whether it is still unknown which messages are in flight, and so how far groups have come.
    pub(crate) fn is_replaying(&self) -> bool {
        self.replay.is_some()
    }

    pub(crate) fn next_deadline(&self, in_flight: &InFlight) -> Option<Instant> {
        in_flight.next_deadline().into_iter().chain(self.journal.next_deadline(in_flight)).min()
    }

    /// Appends to the journal what must not wait any longer, and returns whether there was any. Once the broker closes,
    /// that is everything.
    pub(crate) fn write_journal(&mut self, services: &mut Services<'_>) -> bool {
        let is_due = self.journal.is_due(services.env.now.monotonic, services.in_flight)
            || services.env.is_closing && services.in_flight.save_deadline().is_some();
        if is_due {
            self.journal.write(services);
        }
        is_due
    }

    pub(super) fn run(&mut self, services: &mut Services<'_>) {
        if let Some(replay) = self.replay.take_if(|replay| replay.read(services).is_ok()) {
            replay.restore(services);
        }
        if !services.env.is_closing {
            services.in_flight.expire(services.env, services.catalog);
            self.dead_letters.run(services);
        }
    }

    pub(super) fn handle_journal_page(&mut self, now: Now, page: Result<Page, Error>) {
        if let Some(replay) = &mut self.replay {
            replay.handle_page(now, page);
        }
    }

    pub(super) fn handle_journal_written(
        &mut self,
        services: &mut Services<'_>,
        snapshot_start: Option<u64>,
        result: Result<(), Error>,
    ) {
        self.journal.handle_written(services, snapshot_start, result);
    }

    pub(super) fn handle_dead_page(&mut self, services: &mut Services<'_>, page: Result<Page, Error>) {
        self.dead_letters.handle_page(services, page);
    }

    pub(super) fn handle_dead_letter(
        services: &mut Services<'_>,
        name: &GroupQueue,
        offset: u64,
        result: Result<(), Error>,
    ) {
        dead_letters::handle_copied(services, name, offset, result);
    }
}
