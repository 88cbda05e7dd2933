//! The reads that wait for their turn at the store.
//!
//! A read may bring back a whole message of the largest size, and that stays in memory until its client has taken it.
//! So each reserves the most that it can bring, and waits while its client's backlog or the memory budget has no room
//! for that. Each client has a line of its own. The lines take turns, and a client that is behind holds up nobody else.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use crate::broker::common::{Budget, Charge, Priority, Refusal};
use crate::storage::Request;
use crate::{ConnectionId, HashMap, Instant};

/// How many clients' reads the store is given at a time.
const MAX_RUNNING: usize = 64;
/// Requests that need a read are refused as busy while this many wait.
pub(crate) const MAX_WAITING: usize = 100_000;
/// The most that a queue's entry takes in an answer.
const ENTRY_BYTES: usize = 128;
/// What is charged for a waiting read, with what its caller keeps until the reply.
const WAITING_BYTES: usize = 1024;
/// What a record takes at most beside its body.
const RECORD_OVERHEAD_BYTES: usize = 64 << 10;
/// While reads wait for memory, the broker looks this often for stalled clients to take it from.
const SHORTAGE_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Reads<T> {
    budget: Budget,
    max_record_bytes: usize,
    /// The broker's own reads, which never wait.
    own: VecDeque<(Request, T)>,
    lines: HashMap<LineId, Line<T>>,
    /// The lines whose next read may be able to start.
    turns: VecDeque<LineId>,
    waiting_count: usize,
    own_running_count: usize,
    running_count: usize,
    reserved_bytes: usize,
    /// Set from when a read has had to wait for memory until no read waits.
    shortage: Option<Shortage>,
}

/// Reads in one line start in the order in which they were asked for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum LineId {
    /// What they bring goes to this client.
    Client(ConnectionId),
    /// What they bring stays in the broker, so no client's backlog matters.
    Shared,
}

struct Line<T> {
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

/// The room that a running read has taken.
pub(super) struct Reservation {
    line: LineId,
    bytes: usize,
}

struct Shortage {
    /// When to look for stalled clients, if a read waits for memory now.
    deadline: Option<Instant>,
    /// Every other read is the newest. Otherwise a client that keeps up would wait behind thousands that do not.
    is_newest_next: bool,
}

impl<T> Reads<T> {
    pub(super) fn new(budget: Budget, max_body_bytes: usize) -> Self {
        Self {
            budget,
            max_record_bytes: max_body_bytes.saturating_add(RECORD_OVERHEAD_BYTES),
            own: VecDeque::new(),
            lines: HashMap::default(),
            turns: VecDeque::new(),
            waiting_count: 0,
            own_running_count: 0,
            running_count: 0,
            reserved_bytes: 0,
            shortage: None,
        }
    }

    /// The room for a record never shrinks, because the larger ones are still in the log.
    pub(super) fn allow_body_bytes(&mut self, max_body_bytes: usize) {
        self.max_record_bytes = self.max_record_bytes.max(max_body_bytes.saturating_add(RECORD_OVERHEAD_BYTES));
    }

    /// How many reads wait or run.
    pub(super) fn len(&self) -> usize {
        self.own.len() + self.own_running_count + self.waiting_count + self.running_count
    }

    /// Whether no read could start now. Those of clients that are behind do not count.
    pub(super) fn is_idle(&self) -> bool {
        self.own.is_empty() && self.turns.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.shortage.as_ref()?.deadline
    }

    /// Returns whether reads have waited for memory for a while.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> bool {
        self.shortage.as_mut().and_then(|shortage| shortage.deadline.take_if(|deadline| *deadline <= now)).is_some()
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

    pub(super) fn push(&mut self, id: LineId, request: Request, then: T) -> Result<(), Refusal> {
        self.check_room(0)?;
        let key_bytes = if let Request::FindKey(query) = &request { query.key.len() } else { 0 };
        let waiting =
            Waiting { request, then, _charge: self.budget.charge(Priority::High, WAITING_BYTES + key_bytes)? };
        let new = || Line { waiting: VecDeque::new(), running_count: 0, reserved_bytes: 0, has_turn: false };
        let is_known = self.shortage.is_some() && self.lines.contains_key(&id);
        let line = self.lines.entry(id).or_insert_with(new);
        // A client that asks again has kept up, or its request would not have been read. It will free what it takes.
        if is_known && line.waiting.is_empty() && !mem::replace(&mut line.has_turn, true) {
            self.turns.push_front(id);
        }
        line.waiting.push_back(waiting);
        line.take_turn(id, &mut self.turns);
        self.waiting_count += 1;
        Ok(())
    }

    /// Gives a line a turn if it has reads that wait.
    pub(super) fn resume(&mut self, id: LineId) {
        if let Some(line) = self.lines.get_mut(&id) {
            line.take_turn(id, &mut self.turns);
        }
    }

    pub(super) fn cancel(&mut self, id: LineId, is_unwanted: impl Fn(&T) -> bool) -> Vec<T> {
        let Some(line) = self.lines.get_mut(&id) else { return Vec::new() };
        let (unwanted, wanted) = mem::take(&mut line.waiting).into_iter().partition(|read| is_unwanted(&read.then));
        line.waiting = wanted;
        line.take_turn(id, &mut self.turns);
        self.waiting_count -= unwanted.len();
        unwanted.into_iter().map(|read| read.then).collect()
    }

    /// An empty line is kept until this is called, since its client will most likely read again.
    pub(super) fn forget_empty_lines(&mut self) {
        self.lines.retain(|_, line| !line.waiting.is_empty() || line.running_count > 0);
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
        let is_newest = self.shortage.as_ref().is_some_and(|shortage| shortage.is_newest_next);
        while let Some(&id) = if is_newest { self.turns.back() } else { self.turns.front() } {
            let backlog_bytes = if let LineId::Client(client) = id { backlog(client) } else { Some(0) };
            let bytes = backlog_bytes.and_then(|backlog_bytes| self.next_reservation(id, backlog_bytes));
            if let Some(bytes) = bytes
                && (self.running_count == MAX_RUNNING || !self.claim_memory(now, free_bytes, bytes))
            {
                return None;
            }
            let _ = if is_newest { self.turns.pop_back() } else { self.turns.pop_front() };
            let Some(line) = self.lines.get_mut(&id) else { continue };
            line.has_turn = false;
            // Otherwise the line gets a turn again when its client has read, or when one of its reads finishes.
            if let Some(bytes) = bytes
                && let Some(Waiting { request, then, .. }) = line.waiting.pop_front()
            {
                line.running_count += 1;
                line.reserved_bytes += bytes;
                line.take_turn(id, &mut self.turns);
                self.waiting_count -= 1;
                self.running_count += 1;
                self.reserved_bytes += bytes;
                return Some((request, then, Some(Reservation { line: id, bytes })));
            }
        }
        self.shortage = None;
        None
    }

    /// Takes the end of a read, with what [`start_next`](Self::start_next) gave for it.
    pub(super) fn finish(&mut self, reservation: Option<Reservation>) {
        let Some(Reservation { line: id, bytes }) = reservation else {
            self.own_running_count -= 1;
            return;
        };
        self.running_count -= 1;
        self.reserved_bytes -= bytes;
        if let Some(line) = self.lines.get_mut(&id) {
            line.running_count -= 1;
            line.reserved_bytes -= bytes;
            line.take_turn(id, &mut self.turns);
        }
    }

    /// What a line's next read must reserve, if it has one and its client's backlog has room for that.
    fn next_reservation(&self, id: LineId, backlog_bytes: usize) -> Option<usize> {
        let line = self.lines.get(&id)?;
        let max_backlog_bytes = self.budget.max_backlog_bytes();
        let most = match &line.waiting.front()?.request {
            Request::Read(read) => read.max_bytes.max(self.max_record_bytes),
            Request::FindKey(query) => query.max_bytes.max(self.max_record_bytes),
            Request::Record(_) => self.max_record_bytes,
            Request::Entries { offsets, .. } => (offsets.end - offsets.start) as usize * ENTRY_BYTES,
            _ => 0,
        };
        // Under limits that are smaller than the largest message, reads must still be able to start.
        let bytes = most.min(max_backlog_bytes);
        let fits = backlog_bytes + line.reserved_bytes + bytes <= max_backlog_bytes;
        (fits || line.running_count == 0).then_some(bytes)
    }

    /// Whether a read that reserves `bytes` may start. If not, the wait for memory begins.
    fn claim_memory(&mut self, now: Instant, free_bytes: usize, bytes: usize) -> bool {
        let fits = self.reserved_bytes + bytes <= free_bytes;
        if !fits {
            let shortage = self.shortage.get_or_insert(Shortage { deadline: None, is_newest_next: true });
            shortage.deadline.get_or_insert(now + SHORTAGE_INTERVAL);
        } else if let Some(shortage) = &mut self.shortage {
            shortage.is_newest_next = !shortage.is_newest_next;
        }
        fits
    }
}

impl Reservation {
    /// Whether no other read needs this one to finish first.
    pub(super) fn is_unordered(&self) -> bool {
        matches!(self.line, LineId::Client(_))
    }
}

impl<T> Line<T> {
    /// Joins `turns`, unless it is there already or has nothing to read.
    fn take_turn(&mut self, id: LineId, turns: &mut VecDeque<LineId>) {
        if !self.has_turn && !self.waiting.is_empty() {
            self.has_turn = true;
            turns.push_back(id);
        }
    }
}
