//! Transactions: a half message is delivered, or dropped, by the first final decision about it.
//!
//! The store holds what Apache's would: half messages in one queue, and in another an *op* for each that is decided.
//! A round of checks appends new copies of the open halves, so that the two saved cursors can move on. Every copy names
//! the queue offset of the first, which is the transaction's id. In memory is a table of the open ones, rebuilt at the
//! start from the cursors on; a decision about any other comes too late. Where a copy is damaged, the first stands in.

mod backlogs;
mod check_backs;
mod checks;
mod cursors;
mod decisions;
mod half;
mod loading;
mod repeats;
mod table;

use bytes::Bytes;
use check_backs::CheckBacks;
use checks::Checks;
use decisions::Decisions;
use loading::Loading;
pub(crate) use repeats::check_repeated_decision;
use table::{Table, transaction_id};

use super::delivery::{self, Destination};
use super::reader::Head;
use super::services::Services;
use crate::acl::Use;
use crate::broker::catalog::Catalog;
use crate::broker::common::{Environment, Refusal, ReplyTo, check_is_meant};
use crate::broker::work::{CheckBack, Log, Pending, ProducerDecision, Step};
use crate::message::name::{HALF_OP_TOPIC, HALF_TOPIC};
use crate::message::{Record, property};
use crate::storage::{Appended, Error, Page, Request};
use crate::{Instant, Now};

pub(crate) struct Transactions {
    table: Table,
    /// Set until the table is whole.
    loading: Option<Loading>,
    checks: Checks,
    check_backs: CheckBacks,
}

/// What producers do.
impl Transactions {
    pub(crate) fn open_count(&self) -> usize {
        self.table.len()
    }

    /// Follows a change of `transactionCheckInterval`.
    pub(crate) fn plan_checks_anew(&mut self, env: &Environment) {
        self.checks.plan_anew(env);
    }

    /// Opens the transaction of a half message that has just been written.
    pub(crate) fn open(&mut self, env: &Environment, log: &Log, half: &Appended) {
        if let Ok((half, _)) = Record::parse_unchecked(half.first().as_bytes()) {
            let op_end = log.queues().bounds(HALF_OP_TOPIC, 0).max;
            self.table.track(env, &half, op_end, op_end);
            self.checks.plan_next_round(env);
        }
    }

    /// Begins to carry out a producer's decision, with a read of its half message.
    pub(crate) fn end(&mut self, log: &mut Log, to: ReplyTo, end: ProducerDecision) -> Result<(), Refusal> {
        match &mut self.loading {
            Some(loading) => loading.hold(to, end),
            None => read_half(log, to, end),
        }
    }

    /// Takes the decision if `found` is the half message that it names, and no other decision came first.
    pub(crate) fn handle_half(
        &mut self,
        services: &mut Services<'_>,
        to: ReplyTo,
        end: &ProducerDecision,
        found: Option<Bytes>,
    ) -> Result<(), Refusal> {
        let half = found.and_then(Head::new).ok_or_else(|| Refusal::no_message_at(end.log_offset))?;
        let record = half.record();
        if (record.topic, record.queue_offset) != (HALF_TOPIC, end.queue_offset) {
            return Err(Refusal::error("commitLogOffset and tranStateTableOffset do not name one half message"));
        }
        // The transaction stays open, since a check may find another copy that is sound.
        if let Destination::Damaged(damage) = delivery::destination(services, record) {
            return Err(Refusal::error(format_args!("the half message is damaged: {damage}")));
        }
        end.identity.check_record(Use::Publish, &record)?;
        if record.properties.get(property::PRODUCER_GROUP) != Some(&end.producer_group) {
            return Err(Refusal::error("the half message belongs to another producer group"));
        }
        check_is_meant(&record, end.message_id)?;

        let id = transaction_id(&record);
        let Some(open) = self.table.decide(id, end.decision, to) else {
            let taken = self.table.get(id).and_then(|open| open.decision);
            return repeats::answer_later_decision(services, to, end, taken, half);
        };
        // Otherwise a check is under way, and finds the decision when it is done.
        if !open.is_busy {
            self.decisions(services).carry_out(id, half);
        }
        Ok(())
    }

    /// The producers that have yet to hear what became of their decisions.
    pub(crate) fn into_waiting_producers(self) -> impl Iterator<Item = ReplyTo> {
        let held = self.loading.into_iter().flat_map(Loading::into_held).map(|(to, _)| to);
        self.table.into_deciders().chain(held)
    }

    /// Moves the saved cursors up to the oldest open transaction.
    pub(crate) fn commit_cursors(&self, now: Now, catalog: &mut Catalog, log: &Log) {
        if self.loading.is_none() && log.is_writable() {
            cursors::commit(now, catalog, log, &self.table);
        }
    }
}

/// What the schedule does.
impl Transactions {
    pub(super) fn new(catalog: &Catalog, log: &Log) -> Self {
        Self {
            table: Table::default(),
            loading: Loading::new(catalog, log),
            checks: Checks::default(),
            check_backs: CheckBacks::default(),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.checks.next_round().into_iter().chain(self.loading.as_ref().and_then(Loading::retry_at)).min()
    }

    pub(super) fn handle_timeout(&mut self, env: &Environment) {
        self.checks.begin_round_if_due(env, &self.table, self.loading.is_none());
    }

    pub(super) fn run(&mut self, services: &mut Services<'_>) {
        let table = &mut self.table;
        if !services.env.is_closing
            && let Some(loading) = self.loading.take_if(|loading| loading.run(table, services).is_ok())
        {
            for (to, end) in loading.into_held() {
                if let Err(refusal) = read_half(services.log, to, end) {
                    services.outbox.refuse(to, refusal);
                }
            }
        }
        self.checks.run(table, services);
        self.check_backs.run(table, services);
    }

    pub(super) fn handle_loading_page(&mut self, now: Now, page: Result<Page, Error>) {
        if let Some(loading) = &mut self.loading {
            loading.handle_page(now, page);
        }
    }

    pub(super) fn handle_check_page(&mut self, services: &mut Services<'_>, id: u64, page: Result<Page, Error>) {
        if let Err(error) = self.checks.handle_page(services.env.now, id, page) {
            self.decisions(services).postpone(id, &error);
        }
    }

    pub(super) fn handle_check_back_end(&mut self, env: &Environment, check_back: CheckBack, was_sent: bool) {
        self.check_backs.handle_end(&mut self.table, env, check_back, was_sent);
    }

    pub(super) fn handle_check_back_page(&mut self, now: Now, id: u64, page: Result<Page, Error>) {
        self.check_backs.handle_page(&mut self.table, now, id, page);
    }

    /// Takes the end of the append with which a check copies a half message.
    pub(super) fn handle_copy(
        &mut self,
        services: &mut Services<'_>,
        id: u64,
        op_floor: u64,
        copy: Result<Appended, Error>,
    ) {
        self.checks.handle_copied();
        let half = match copy {
            Ok(copy) => Head::new(copy.into_bytes()),
            Err(error) => return self.decisions(services).postpone(id, &error),
        };
        let Some(half) = half else { return };
        let open = self.table.track(services.env, &half.record(), op_floor, op_floor);
        open.is_busy = false;
        if open.decision.is_some() {
            self.decisions(services).carry_out(id, half);
        } else if open.is_due(services.env.now) {
            self.check_backs.ask(&mut self.table, services, id, half);
        }
    }

    pub(super) fn decisions<'a, 'b>(&'a mut self, services: &'a mut Services<'b>) -> Decisions<'a, 'b> {
        Decisions { table: &mut self.table, services }
    }
}

/// These reads come back in order, so of two decisions the one that arrived first is taken, on whichever connection.
fn read_half(log: &mut Log, to: ReplyTo, end: ProducerDecision) -> Result<(), Refusal> {
    let request = Request::Record(end.log_offset);
    log.read_in_order(request, Pending::Operation(to, Step::HalfMessage(end.into())))
}
