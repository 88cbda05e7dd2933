//! Processors, by which a program serves request codes of its own, and what they can do.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::fmt;
use core::num::NonZeroU64;

use super::responses::Responses;
use crate::Now;
use crate::broker::common::{CallId, Caller, Refusal, ReplyTo};
use crate::broker::consume::PullQuery;
use crate::broker::parts::Parts;
use crate::broker::produce::NewMessage;
use crate::broker::work::{Answer, Asked, Pulled, Stored};
use crate::remoting::{Endpoint, IncomingRequest, Responder, Response};

/// Serves the requests of one code. It runs inside the machine, so it must not block.
///
/// A closure is a processor. These two answer at once, and store the request's body as a message:
///
/// ```
/// use ogive_core::broker::{Broker, Context, NewMessage, Refusal};
/// use ogive_core::remoting::{IncomingRequest, Response};
/// use ogive_core::wire::RequestCode;
///
/// fn add_processors(broker: &mut Broker) {
///     broker.set_processor(RequestCode(9000), |context: &mut Context<'_>, request: &IncomingRequest| {
///         context.respond(request.responder(), Response::success().with_body(request.frame.body.clone()));
///         Ok::<(), Refusal>(())
///     });
///     broker.set_processor(RequestCode(9001), |context: &mut Context<'_>, request: &IncomingRequest| {
///         context.send(NewMessage::new("audit", &request.frame.body)).map(drop)
///     });
/// }
/// ```
///
/// The second needs to do no more: when the message is stored, its client gets the response of a send. To answer in
/// another way, or to go on with a further call, implement [`resume`](Self::resume).
pub trait Processor: Send + 'static {
    /// Answers through `context`, or refuses. To answer later, keep the request's
    /// [responder](IncomingRequest::responder) for a later `context` or for
    /// [`Broker::respond`](crate::broker::Broker::respond).
    fn process(&mut self, context: &mut Context<'_>, request: &IncomingRequest) -> Result<(), Refusal>;

    /// A [send](Context::send) or a [pull](Context::pull) has ended. This is called once for each, also if the client
    /// has gone, and `context` stands for the request that led to it. An error refuses that request.
    ///
    /// By default it responds as the broker does to a send or a pull.
    fn resume(
        &mut self,
        context: &mut Context<'_>,
        call: CallId,
        outcome: Result<Outcome, Refusal>,
    ) -> Result<(), Refusal> {
        let _ = call;
        context.respond_with(context.responder(), outcome?);
        Ok(())
    }
}

impl<F> Processor for F
where
    F: FnMut(&mut Context<'_>, &IncomingRequest) -> Result<(), Refusal> + Send + 'static,
{
    fn process(&mut self, context: &mut Context<'_>, request: &IncomingRequest) -> Result<(), Refusal> {
        self(context, request)
    }
}

/// What has come of a processor's call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// Of [`Context::send`].
    Stored(Stored),
    /// Of [`Context::pull`].
    Pulled(Pulled),
}

/// What a [`Processor`] can do.
///
/// Sends and pulls are made for the sender of the request in hand. They need its rights, and pass the same checks, hooks
/// and limits as its own would.
pub struct Context<'a> {
    parts: &'a mut Parts,
    endpoint: &'a mut Endpoint<Asked>,
    calls: &'a mut Calls,
    caller: &'a Caller,
}

/// The calls of processors that have not ended, each with the caller for whom it was made.
#[derive(Default)]
pub(super) struct Calls {
    open: BTreeMap<CallId, Caller>,
    count: u64,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        parts: &'a mut Parts,
        endpoint: &'a mut Endpoint<Asked>,
        calls: &'a mut Calls,
        caller: &'a Caller,
    ) -> Self {
        Self { parts, endpoint, calls, caller }
    }
}

impl Context<'_> {
    /// The time.
    pub fn now(&self) -> Now {
        self.parts.env.now
    }

    /// What it takes to answer the request in hand.
    pub fn responder(&self) -> Responder {
        self.caller.reply_to.responder
    }

    /// Answers a request: the one in hand, or an earlier one.
    pub fn respond(&mut self, to: Responder, response: Response<'_>) {
        Responses::new(self.parts, self.endpoint).respond(to, response);
    }

    /// Answers a request as the broker answers a send or a pull that has this outcome.
    pub fn respond_with(&mut self, to: Responder, outcome: Outcome) {
        let answer = match outcome {
            Outcome::Stored(stored) => Answer::Stored(stored),
            Outcome::Pulled(pulled) => Answer::Pulled(pulled),
        };
        Responses::new(self.parts, self.endpoint).answer(to, answer, &mut String::new());
    }

    /// Stores a message. Unless that is refused at once, [`Processor::resume`] gets the outcome when a producer would.
    pub fn send(&mut self, message: NewMessage<'_>) -> Result<CallId, Refusal> {
        self.call(|parts, caller| parts.produce().send(caller, &message))
    }

    /// Reads from a queue. Unless that is refused at once, [`Processor::resume`] gets the outcome.
    pub fn pull(&mut self, query: PullQuery<'_>) -> Result<CallId, Refusal> {
        self.call(|parts, caller| parts.consume().pull(caller, &query))
    }

    fn call(&mut self, operation: impl FnOnce(&mut Parts, &Caller) -> Result<(), Refusal>) -> Result<CallId, Refusal> {
        self.parts.env.check_serving()?;
        let call = CallId(NonZeroU64::MIN.saturating_add(self.calls.count));
        self.calls.count += 1;
        let reply_to = ReplyTo { call: Some(call), ..self.caller.reply_to };
        let caller = Caller { reply_to, ..self.caller.clone() };
        operation(self.parts, &caller)?;
        self.calls.open.insert(call, caller);
        Ok(call)
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("now", &self.now()).finish_non_exhaustive()
    }
}

impl Calls {
    pub(super) fn end(&mut self, call: CallId) -> Option<Caller> {
        self.open.remove(&call)
    }
}

impl Outcome {
    pub(super) fn of(answer: Answer) -> Self {
        match answer {
            Answer::Stored(stored) => Self::Stored(stored),
            Answer::Pulled(pulled) => Self::Pulled(pulled),
            other => unreachable!("a processor can only send and pull, which never give {other:?}"),
        }
    }
}
