//! The calls that have not ended, and the replies that wait for the broker's owner.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;

use super::error::CallError;
use super::reply::Reply;
use super::request::{Call, Ticket};
use super::sessions::Sessions;
use super::turns::Turns;
use crate::ConnectionId;
use crate::broker::common::{Caller, Charge, ReplyTo};
use crate::broker::in_flight::GroupTopic;

#[derive(Default)]
pub(crate) struct Calls {
    pub(super) open: BTreeMap<Ticket, Open>,
    pub(crate) sessions: Sessions,
    pub(super) turns: Turns,
    /// The calls that came while the broker was still reading which messages are in flight.
    pub(super) early: VecDeque<Ticket>,
    pub(super) replies: VecDeque<(Ticket, Result<Reply, CallError>)>,
    next_number: i32,
}

pub(super) struct Open {
    pub(super) caller: Caller,
    pub(super) stage: Stage,
    /// Whether anybody still waits for the reply.
    pub(super) is_wanted: bool,
}

/// What a call waits for, with the data that its next step needs.
pub(super) enum Stage {
    /// A hook, or the start of the broker, holds it back.
    Held(Box<HeldCall>),
    /// A name server's answer, or the creation of the topic.
    Route(Box<RouteQuery>),
    /// A check-back for this session.
    CheckBack(ConnectionId),
    /// The result of an operation, which is all that the reply needs.
    Result,
    /// A POP, whose messages are renewed for `session` if there is one.
    Pop { of: GroupTopic, is_retry: bool, session: Option<ConnectionId> },
    /// The change of this handle's invisible time.
    Change { handle: String },
    /// The dead letter, after which its message is finished.
    DeadLetter { of: GroupTopic, handle: String },
}

pub(super) struct HeldCall {
    pub(super) client_id: String,
    pub(super) call: Call,
    pub(super) _charge: Charge,
}

pub(super) struct RouteQuery {
    pub(super) topic: String,
    /// For a consumer's assignment.
    pub(super) group: Option<String>,
    pub(super) _charge: Charge,
}

impl Calls {
    /// Whether `to` stands for a call, and not for a remoting request.
    pub(crate) fn owns(&self, to: ReplyTo) -> bool {
        !self.open.is_empty() && self.open.contains_key(&Ticket::of(to))
    }

    pub(crate) fn poll_reply(&mut self) -> Option<(Ticket, Result<Reply, CallError>)> {
        self.replies.pop_front()
    }

    /// The numbers wrap around, and a call may wait for longer than that takes.
    pub(super) fn new_ticket(&mut self, connection: ConnectionId) -> Ticket {
        loop {
            self.next_number = self.next_number.wrapping_add(1);
            let ticket = Ticket { connection, number: self.next_number };
            if !self.open.contains_key(&ticket) {
                return ticket;
            }
        }
    }

    pub(super) fn of_connection(&self, connection: ConnectionId) -> Vec<Ticket> {
        let tickets = Ticket { connection, number: i32::MIN }..=Ticket { connection, number: i32::MAX };
        self.open.range(tickets).map(|(&ticket, _)| ticket).collect()
    }
}
