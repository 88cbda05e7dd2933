//! The broker's only way to its store: batches of requests, and what waits for each.
//!
//! Whoever asks for something leaves a value of type `T`, and gets it back from [`Log::poll_finished`] with the
//! [`StoreResult`]. The log never looks at that value, and calls nobody.
//!
//! `requests.rs` has what can be asked of the store, and `completions.rs` what follows when it has answered.

mod batches;
mod completions;
mod confirmation;
mod queues;
mod reads;
mod requests;
mod result;
mod separate_reads;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use batches::Batches;
use confirmation::AwaitingSlaves;
pub(crate) use queues::Queues;
pub(crate) use reads::MAX_WAITING as MAX_WAITING_READS;
use reads::{Reads, Reservation};
pub(crate) use result::StoreResult;
use separate_reads::SeparateReads;

use crate::Instant;
use crate::broker::common::{Budget, Charge, Refusal, RoleState};
use crate::broker::config::{BrokerConfig, FlushMode};
use crate::storage::{Bounds, QueueName, Reply};
use crate::wire::ResponseCode;

/// The broker's scheduled work pauses while it has this much in the store's hands. A send then waits behind a few
/// milliseconds of it at most, however large the backlog.
const MAX_SCHEDULED: Load = Load { count: 512, bytes: 4 << 20 };

pub(crate) struct Log<T> {
    flush: FlushMode,
    role: RoleState,
    budget: Budget,
    batches: Batches<Waiter<T>>,
    reads: Reads<T>,
    separate_reads: SeparateReads<Waiter<T>>,
    /// By the id of the batch whose sync they wait for.
    awaiting_sync: BTreeMap<u64, Vec<Awaiting<T>>>,
    awaiting_slaves: AwaitingSlaves<T>,
    queues: Queues,
    client_appends: Load,
    scheduled_appends: Load,
    finished: VecDeque<(T, StoreResult)>,
}

/// On whose behalf a record is appended. Each has its own limit, so that neither crowds out the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Client,
    Schedule,
}

/// Appends that have not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) count: usize,
    pub(crate) bytes: usize,
}

/// What waits for the reply to one request of a batch.
enum Waiter<T> {
    /// Finishes when its records are written.
    Send {
        then: T,
        bytes: usize,
    },
    /// Finishes when its record is as safe as the flush mode promises, and confirmed.
    Append {
        then: T,
        bytes: usize,
        origin: Origin,
    },
    Read {
        then: T,
        reservation: Option<Reservation>,
    },
    /// Takes the replies to `count` requests in a row.
    Several {
        then: T,
        count: usize,
        _charge: Option<Charge>,
    },
    Deletion(Arc<str>),
    /// For a request that cannot fail.
    Nobody,
}

/// Work that the store has run, and that waits for a sync, for the slaves, or for one after the other.
struct Awaiting<T> {
    then: T,
    reply: Reply,
    /// For an append, its origin and size.
    load: Option<(Origin, usize)>,
    needs_confirmation: bool,
}

impl<T> Log<T> {
    pub(crate) fn new(
        config: &BrokerConfig,
        budget: Budget,
        recovered: Vec<(QueueName, Bounds)>,
        log_end: u64,
    ) -> Self {
        Self {
            flush: config.store.flush,
            role: RoleState::at_start(config),
            batches: Batches::new(),
            reads: Reads::new(budget.clone(), config.max_message_size as usize),
            separate_reads: SeparateReads::new(),
            awaiting_sync: BTreeMap::new(),
            awaiting_slaves: AwaitingSlaves::new(config),
            queues: Queues::new(recovered, log_end, config.is_controller_mode()),
            client_appends: Load::default(),
            scheduled_appends: Load::default(),
            finished: VecDeque::new(),
            budget,
        }
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.queues
    }

    pub(crate) fn role(&self) -> RoleState {
        self.role
    }

    /// A slave's log changes only by what it copies from its master.
    pub(crate) fn is_writable(&self) -> bool {
        self.role.is_master()
    }

    pub(crate) fn check_writable(&self) -> Result<(), Refusal> {
        self.role.check_master(ResponseCode::SERVICE_NOT_AVAILABLE)
    }

    pub(crate) fn appends(&self, origin: Origin) -> Load {
        match origin {
            Origin::Client => self.client_appends,
            Origin::Schedule => self.scheduled_appends,
        }
    }

    pub(crate) fn has_room_for_scheduled_work(&self) -> bool {
        self.scheduled_appends.count < MAX_SCHEDULED.count && self.scheduled_appends.bytes < MAX_SCHEDULED.bytes
    }

    pub(crate) fn read_count(&self) -> usize {
        self.reads.len()
    }

    /// The id of the newest batch that the store has run.
    pub(crate) fn last_executed(&self) -> u64 {
        self.batches.last_executed()
    }

    /// Whether the store has nothing in hand and nothing to be given. Reads for clients that do not read their
    /// responses do not count.
    pub(crate) fn is_idle(&self) -> bool {
        self.batches.is_idle() && self.reads.is_idle() && self.separate_reads.is_idle() && self.awaiting_sync.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.reads.next_deadline().into_iter().chain(self.awaiting_slaves.next_deadline()).min()
    }

    /// Frees what is kept for clients that have no read in hand.
    pub(crate) fn sweep(&mut self) {
        self.reads.forget_empty_lines();
    }

    /// Returns whether reads have waited for memory for a while, so that some should be freed.
    pub(crate) fn handle_timeout(&mut self, now: Instant) -> bool {
        self.expire_unconfirmed(now);
        self.reads.handle_timeout(now)
    }

    fn appends_mut(&mut self, origin: Origin) -> &mut Load {
        match origin {
            Origin::Client => &mut self.client_appends,
            Origin::Schedule => &mut self.scheduled_appends,
        }
    }
}

impl Load {
    pub(crate) fn add(&mut self, bytes: usize) {
        self.count += 1;
        self.bytes += bytes;
    }

    pub(crate) fn remove(&mut self, bytes: usize) {
        self.count -= 1;
        self.bytes -= bytes;
    }
}
