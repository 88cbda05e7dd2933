//! Who asks for an operation, and where its result goes.

use core::net::SocketAddr;
use core::num::NonZeroU64;

use crate::ConnectionId;
use crate::acl::Identity;
use crate::remoting::{IncomingRequest, Responder};

/// Who asks for an operation.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    /// Its account, with the rights that it had when it asked.
    pub(crate) identity: Identity,
    pub(crate) peer: SocketAddr,
    /// A request that a hook has held can outlive its connection.
    pub(crate) is_connected: bool,
    pub(crate) reply_to: ReplyTo,
}

/// Where the result of an operation goes. Operations only pass it on; `dispatch` looks inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReplyTo {
    pub(crate) responder: Responder,
    /// Set if a user's processor has called the operation, and so gets the result in the client's place.
    pub(crate) call: Option<CallId>,
}

/// Names an operation that a [`Processor`](crate::broker::Processor) has called, until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub(crate) NonZeroU64);

impl Caller {
    /// The sender of `request`.
    pub(crate) fn new(request: &IncomingRequest, identity: Identity) -> Self {
        Self { identity, peer: request.peer, is_connected: true, reply_to: ReplyTo::client(request.responder()) }
    }

    pub(crate) fn connection(&self) -> ConnectionId {
        self.reply_to.connection()
    }
}

impl ReplyTo {
    pub(crate) fn client(responder: Responder) -> Self {
        Self { responder, call: None }
    }

    pub(crate) fn connection(self) -> ConnectionId {
        self.responder.connection()
    }
}

#[cfg(test)]
impl ReplyTo {
    /// A request on the connection with this number.
    pub(crate) fn on(connection: u64) -> Self {
        use crate::wire::{Encoding, Frame, Head, RequestCode};

        let frame = Frame::new(Head::request(Encoding::Binary, RequestCode(0), 0), &());
        let peer = SocketAddr::from(([127, 0, 0, 1], 1));
        Self::client(IncomingRequest { connection: ConnectionId(connection), peer, frame }.responder())
    }
}
