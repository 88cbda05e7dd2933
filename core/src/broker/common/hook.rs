//! Hooks, by which a program watches or steers the requests that a broker gets.

use alloc::boxed::Box;

use super::refusal::Refusal;
use crate::Now;
use crate::message::{PropertiesBuf, Record};
use crate::remoting::{IncomingRequest, Responder, Response};

/// Watches or steers every request that access control lets in. Hooks run inside the machine, in the order in which
/// they were added.
#[expect(unused_variables, reason = "the names document the arguments")]
pub trait Hook: Send + 'static {
    /// A request has arrived. Any verdict but [`Verdict::Proceed`] hides it from later hooks.
    fn before(&mut self, now: Now, request: &IncomingRequest) -> Verdict {
        Verdict::Proceed
    }

    /// A response is about to go out, or would be if its request were not oneway.
    fn after(&mut self, now: Now, to: Responder, response: &Response<'_>) {}

    /// A new message is about to be stored: a producer's, a reply, or one that a processor sends. Refusing one message
    /// of a batch refuses them all.
    fn before_send(&mut self, message: IncomingMessage<'_>) -> Result<(), Refusal> {
        Ok(())
    }

    /// Such a message has been stored. A delayed or half message lies in a system topic.
    fn after_send(&mut self, record: &Record<'_>) {}
}

/// A new message, as a [`Hook`] sees it before it is stored.
#[derive(Debug)]
#[non_exhaustive]
pub struct IncomingMessage<'a> {
    /// The group of the producer that sent it.
    pub producer_group: &'a str,
    /// The topic that it was sent to.
    pub topic: &'a str,
    /// Its body as sent, which may be compressed.
    pub body: &'a [u8],
    /// The properties that it will be stored with.
    pub properties: &'a mut PropertiesBuf,
}

/// What a [`Hook`] wants done with a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Pass it on.
    Proceed,
    /// Answer it with this.
    Refuse(Refusal),
    /// Do nothing. The hook's owner may later [`process`](crate::broker::Broker::process) it or
    /// [`respond`](crate::broker::Broker::respond) to it.
    Hold,
    /// Close its connection.
    Disconnect,
}

impl Verdict {
    /// Shows `request` to each hook in turn, until one does not let it proceed.
    pub(crate) fn of(hooks: &mut [Box<dyn Hook>], now: Now, request: &IncomingRequest) -> Self {
        let mut verdicts = hooks.iter_mut().map(|hook| hook.before(now, request));
        verdicts.find(|verdict| *verdict != Self::Proceed).unwrap_or(Self::Proceed)
    }
}
