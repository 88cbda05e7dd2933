//! What operations have for clients, until `dispatch` writes it as frames.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytes::Bytes;

use super::answer::Answer;
use crate::ConnectionId;
use crate::broker::catalog::Document;
use crate::broker::common::{Charge, Refusal, ReplyTo, RoleState};
use crate::remoting::Request;
use crate::wire::Language;
use crate::wire::commands::{AssignmentRequest, ResetOffsets};

#[derive(Debug, Default)]
pub(crate) struct Outbox(VecDeque<Outgoing>);

#[derive(Debug)]
pub(crate) enum Outgoing {
    Answer(ReplyTo, Result<Answer, Refusal>),
    /// An answer after which the client may look up a route, so the name servers must know the topics first.
    AnswerOnceRouted(ReplyTo, Answer),
    Request(ClientRequest),
    /// A question for a name server.
    RouteLookup(Box<AssignmentQuery>),
}

/// A consumer that has asked for its queues, and waits for its topic's route.
#[derive(Debug)]
pub(crate) struct AssignmentQuery {
    pub(crate) to: ReplyTo,
    pub(crate) request: AssignmentRequest,
    pub(crate) _charge: Charge,
}

/// A request of the broker's to its clients.
#[derive(Debug)]
pub(crate) enum ClientRequest {
    /// Tells `members` to divide the queues anew.
    MembersChanged {
        group: Arc<str>,
        members: Vec<ConnectionId>,
    },
    OffsetsReset(Box<OffsetsReset>),
    /// Asks a producer about the transaction of `half`.
    CheckTransaction {
        check_back: CheckBack,
        half: Bytes,
    },
    PushReply(Box<PushedReply>),
    /// Passes a tool's request on to a consumer, and its response back.
    Relay {
        to: ReplyTo,
        consumer: ConnectionId,
        request: Box<Request>,
    },
}

/// Tells `members` their group's new offsets in a topic.
#[derive(Debug)]
pub(crate) struct OffsetsReset {
    pub(crate) group: String,
    pub(crate) topic: String,
    pub(crate) time_ms: i64,
    pub(crate) offsets: ResetOffsets,
    pub(crate) members: Vec<(ConnectionId, Language)>,
}

/// A reply on its way to the client that waits for it.
#[derive(Debug)]
pub(crate) struct PushedReply {
    /// The responder, which is answered when the requester has.
    pub(crate) to: ReplyTo,
    pub(crate) requester: ConnectionId,
    /// The reply as an encoded record.
    pub(crate) record: Bytes,
    pub(crate) producer_group: String,
    pub(crate) template_topic: Option<String>,
    pub(crate) template_queue_count: i32,
}

/// One check-back to one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CheckBack {
    pub(crate) transaction: u64,
    pub(crate) producer: ConnectionId,
    /// The size of the half message that it carries.
    pub(crate) bytes: usize,
}

/// What waits for the end of a request that the broker has sent to a peer.
#[derive(Debug)]
pub(crate) enum Asked {
    Nothing,
    CheckBack(CheckBack),
    PushedReply {
        to: ReplyTo,
        queue_id: u32,
    },
    Relayed {
        to: ReplyTo,
    },
    /// By the index of the name server.
    Registration(usize),
    Route(Box<AssignmentQuery>),
    RouteForCall(ReplyTo),
    MasterDocument {
        master: Arc<str>,
        document: Document,
        /// The role under which it was asked for.
        role: RoleState,
    },
    /// By the controller's place in the settings.
    ControllerLeader(usize),
    /// The call that [`Controller`](crate::broker::cluster::Controller) has running.
    Controller,
}

impl Outbox {
    pub(crate) fn answer(&mut self, to: ReplyTo, answer: Answer) {
        self.0.push_back(Outgoing::Answer(to, Ok(answer)));
    }

    pub(crate) fn answer_once_routed(&mut self, to: ReplyTo, answer: Answer) {
        self.0.push_back(Outgoing::AnswerOnceRouted(to, answer));
    }

    pub(crate) fn refuse(&mut self, to: ReplyTo, refusal: impl Into<Refusal>) {
        self.0.push_back(Outgoing::Answer(to, Err(refusal.into())));
    }

    /// Ends an operation whose connection has closed. Only a processor that has called it is left to be told.
    pub(crate) fn cancel(&mut self, to: ReplyTo) {
        if to.call.is_some() {
            self.refuse(to, Refusal::error("the client's connection has closed"));
        }
    }

    pub(crate) fn request(&mut self, request: ClientRequest) {
        self.0.push_back(Outgoing::Request(request));
    }

    pub(crate) fn look_up_route(&mut self, query: AssignmentQuery) {
        self.0.push_back(Outgoing::RouteLookup(query.into()));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<Outgoing> {
        self.0.pop_front()
    }
}
