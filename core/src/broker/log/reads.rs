//! The reads that wait for their turn at the store.
//!
//! A read may bring back a whole message of the largest size, and that stays in memory until its client has taken it.
//! So each reserves the most that it can bring, and waits while its client's backlog or the memory budget has no room
//! for that. Clients take turns, and one that is behind holds up nobody else.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use crate::broker::common::{Budget, Charge, Refusal};
use crate::storage::Request;
use crate::{ConnectionId, Instant};

/// How many clients' reads the store is given at a time.
const MAX_RUNNING: usize = 64;
/// Requests that need a read are refused as busy while this many wait.
const MAX_WAITING: usize = 100_000;
/// What is charged for a waiting read, with what its caller keeps until the reply.
const WAITING_BYTES: usize = 1024;
/// What a record takes at most beside its body.
const RECORD_OVERHEAD_BYTES: usize = 64 << 10;
/// How long reads wait for clients to free memory by reading. After that they run one at a time, and a client that does
/// not read is closed when their responses pass the limit.
const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_millis(250);

pub(super) struct Reads<T> {
    budget: Budget,
    max_record_bytes: usize,
    /// The broker's own reads, which never wait.
    own: VecDeque<(Request, T)>,
    clients: BTreeMap<ConnectionId, Client<T>>,
    /// The clients whose next read may be able to start.
    turns: VecDeque<ConnectionId>,
    waiting_count: usize,
    own_running_count: usize,
    running_count: usize,
    reserved_bytes: usize,
    shortage: Shortage,
}

/// A client with reads that wait or run.
struct Client<T> {
    waiting: VecDeque<Waiting<T>>,
    running_count: usize,
    reserved_bytes: usize,
    has_turn: bool,
}

struct Waiting<T> {
    request: Request,
    then: T,
    _charge: Charge,
}

/// The room that a client's running read has taken.
pub(super) struct Reservation {
    client: ConnectionId,
    bytes: usize,
}

/// Whether reads wait because the memory budget is used up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shortage {
    None,
    WaitingUntil(Instant),
    /// They have waited long enough. This lasts until no read waits.
    Lasting,
}

impl<T> Reads<T> {
    pub(super) fn new(budget: Budget, max_body_bytes: usize) -> Self {
        Self {
            budget,
            max_record_bytes: max_body_bytes.saturating_add(RECORD_OVERHEAD_BYTES),
            own: VecDeque::new(),
            clients: BTreeMap::new(),
            turns: VecDeque::new(),
            waiting_count: 0,
            own_running_count: 0,
            running_count: 0,
            reserved_bytes: 0,
            shortage: Shortage::None,
        }
    }

    /// How many reads wait or run.
    pub(super) fn len(&self) -> usize {
        self.own.len() + self.own_running_count + self.waiting_count + self.running_count
    }

    /// Whether no read waits, but for a client that is behind.
    pub(super) fn is_idle(&self) -> bool {
        self.own.is_empty() && self.turns.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        if let Shortage::WaitingUntil(deadline) = self.shortage { Some(deadline) } else { None }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.shortage = Shortage::Lasting;
        }
    }

    /// Refuses if too many requests wait, counting `others` that are in a batch already.
    pub(super) fn check_room(&self, others: usize) -> Result<(), Refusal> {
        if self.waiting_count + others >= MAX_WAITING {
            return Err(Refusal::busy(format_args!("{MAX_WAITING} requests wait for the disk")));
        }
        Ok(())
    }

    pub(super) fn push_own(&mut self, request: Request, then: T) {
        self.own.push_back((request, then));
    }

    pub(super) fn push(&mut self, client: ConnectionId, request: Request, then: T) -> Result<(), Refusal> {
        self.check_room(0)?;
        let key_bytes = if let Request::FindKey(query) = &request { query.key.len() } else { 0 };
        let waiting = Waiting { request, then, _charge: self.budget.charge(WAITING_BYTES + key_bytes)? };
        let new = || Client { waiting: VecDeque::new(), running_count: 0, reserved_bytes: 0, has_turn: false };
        self.clients.entry(client).or_insert_with(new).waiting.push_back(waiting);
        self.waiting_count += 1;
        self.resume(client);
        Ok(())
    }

    /// Gives a client a turn if it has reads that wait, and forgets it if it has none at all.
    pub(super) fn resume(&mut self, id: ConnectionId) {
        let Some(client) = self.clients.get_mut(&id).filter(|client| !client.has_turn) else { return };
        if !client.waiting.is_empty() {
            client.has_turn = true;
            self.turns.push_back(id);
        } else if client.running_count == 0 {
            self.clients.remove(&id);
        }
    }

    pub(super) fn cancel(&mut self, id: ConnectionId, is_unwanted: impl Fn(&T) -> bool) -> Vec<T> {
        let Some(client) = self.clients.get_mut(&id) else { return Vec::new() };
        let (unwanted, wanted) = mem::take(&mut client.waiting).into_iter().partition(|read| is_unwanted(&read.then));
        client.waiting = wanted;
        self.waiting_count -= unwanted.len();
        self.resume(id);
        unwanted.into_iter().map(|read| read.then).collect()
    }

    /// The next read that may start. For the arguments, see [`Log::take_batch`](super::Log::take_batch).
    pub(super) fn start_next(
        &mut self,
        now: Instant,
        free_bytes: usize,
        backlog: impl Fn(ConnectionId) -> Option<usize>,
    ) -> Option<(Request, T, Option<Reservation>)> {
        if let Some((request, then)) = self.own.pop_front() {
            self.own_running_count += 1;
            return Some((request, then, None));
        }
        while let Some(&id) = self.turns.front() {
            let bytes = backlog(id).and_then(|backlog| self.next_reservation(id, backlog));
            if let Some(bytes) = bytes
                && (self.running_count == MAX_RUNNING || !self.claim_memory(now, free_bytes, bytes))
            {
                return None;
            }
            self.turns.pop_front();
            let client = self.clients.get_mut(&id).expect("a client with a turn is not forgotten");
            client.has_turn = false;
            match bytes.and_then(|bytes| Some((bytes, client.waiting.pop_front()?))) {
                Some((bytes, Waiting { request, then, .. })) => {
                    client.running_count += 1;
                    client.reserved_bytes += bytes;
                    self.waiting_count -= 1;
                    self.running_count += 1;
                    self.reserved_bytes += bytes;
                    self.resume(id);
                    return Some((request, then, Some(Reservation { client: id, bytes })));
                }
                None if client.waiting.is_empty() => self.resume(id),
                // It gets a turn again when it has read, or when one of its reads finishes.
                None => {}
            }
        }
        self.shortage = Shortage::None;
        None
    }

    /// Takes the end of a read, with what [`start_next`](Self::start_next) gave for it.
    pub(super) fn finish(&mut self, reservation: Option<Reservation>) {
        let Some(Reservation { client: id, bytes }) = reservation else {
            self.own_running_count -= 1;
            return;
        };
        self.running_count -= 1;
        self.reserved_bytes -= bytes;
        if let Some(client) = self.clients.get_mut(&id) {
            client.running_count -= 1;
            client.reserved_bytes -= bytes;
        }
        self.resume(id);
    }

    /// What a client's next read must reserve, if it has one and its backlog has room for that.
    fn next_reservation(&self, id: ConnectionId, backlog_bytes: usize) -> Option<usize> {
        let client = self.clients.get(&id)?;
        let max_backlog_bytes = self.budget.max_backlog_bytes();
        let most = match &client.waiting.front()?.request {
            Request::Read(read) => read.max_bytes.max(self.max_record_bytes),
            Request::FindKey(query) => query.max_bytes.max(self.max_record_bytes),
            Request::Record(_) => self.max_record_bytes,
            _ => 0,
        };
        // Under limits that are smaller than the largest message, reads must still be able to start.
        let bytes = most.min(max_backlog_bytes);
        let fits = backlog_bytes + client.reserved_bytes + bytes <= max_backlog_bytes;
        (fits || client.running_count == 0).then_some(bytes)
    }

    /// Whether a read that reserves `bytes` may start. If not, the wait for memory begins.
    fn claim_memory(&mut self, now: Instant, free_bytes: usize, bytes: usize) -> bool {
        let fits = self.reserved_bytes + bytes <= free_bytes;
        match self.shortage {
            Shortage::Lasting => return fits || self.running_count == 0,
            _ if fits => self.shortage = Shortage::None,
            Shortage::None => self.shortage = Shortage::WaitingUntil(now + MAX_WAIT_FOR_MEMORY),
            Shortage::WaitingUntil(_) => {}
        }
        fits
    }
}
