//! What a program implements to extend a broker: processors and hooks.

use alloc::boxed::Box;
use core::fmt;

use super::Refusal;
use super::dispatch::OnAnswer;
use crate::Now;
use crate::message::{PropertiesBuf, Record};
use crate::remoting::{Endpoint, IncomingRequest, Responder, Response};

/// Serves the requests of one code. It runs inside the machine, so it must not block.
///
/// ```
/// use ogive_core::broker::{Broker, Context, Refusal};
/// use ogive_core::remoting::{IncomingRequest, Response};
/// use ogive_core::wire::RequestCode;
///
/// fn add_echo(broker: &mut Broker) {
///     broker.set_processor(RequestCode(9000), |context: &mut Context<'_>, request: &IncomingRequest| {
///         context.respond(request.responder(), Response::success().with_body(request.frame.body.clone()));
///         Ok::<(), Refusal>(())
///     });
/// }
/// ```
pub trait Processor: Send + 'static {
    /// Answers through `context`, or refuses. To answer later, keep the request's
    /// [responder](IncomingRequest::responder) for a later `context` or for
    /// [`Broker::respond`](super::Broker::respond).
    fn process(&mut self, context: &mut Context<'_>, request: &IncomingRequest) -> Result<(), Refusal>;
}

impl<F> Processor for F
where
    F: FnMut(&mut Context<'_>, &IncomingRequest) -> Result<(), Refusal> + Send + 'static,
{
    fn process(&mut self, context: &mut Context<'_>, request: &IncomingRequest) -> Result<(), Refusal> {
        self(context, request)
    }
}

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

    /// A producer's message is about to be stored. Refusing one message of a batch refuses them all.
    fn before_send(&mut self, message: IncomingMessage<'_>) -> Result<(), Refusal> {
        Ok(())
    }

    /// A producer's message has been stored. A delayed or half message lies in a system topic.
    fn after_send(&mut self, record: &Record<'_>) {}
}

/// A producer's message, as a [`Hook`] sees it before it is stored.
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
    /// Do nothing. The hook's owner may later [`process`](super::Broker::process) it or
    /// [`respond`](super::Broker::respond) to it.
    Hold,
    /// Close its connection.
    Disconnect,
}

/// What a [`Processor`] can do.
pub struct Context<'a> {
    pub(super) now: Now,
    pub(super) endpoint: &'a mut Endpoint<Option<OnAnswer>>,
    pub(super) hooks: &'a mut [Box<dyn Hook>],
}

impl Context<'_> {
    /// The time.
    pub fn now(&self) -> Now {
        self.now
    }

    /// Answers a request: the one in hand, or an earlier one.
    pub fn respond(&mut self, to: Responder, response: Response<'_>) {
        for hook in &mut *self.hooks {
            hook.after(self.now, to, &response);
        }
        self.endpoint.respond(to, response);
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("now", &self.now).finish_non_exhaustive()
    }
}
