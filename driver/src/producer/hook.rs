//! User code around sends and requests. None of it runs under the engine's mutex, and its panics are caught.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ogive_core::message::Message;
use ogive_core::producer::{Decision, HalfMessage, InterceptedRequest, Outcome, Receipt, SendError, Sent};
use ogive_core::wire::Frame;

use crate::engine::Deferred;

/// Code that runs once for each message, however many attempts that takes.
///
/// Hooks run in the order in which they were added, and should not block. One that panics is logged and passed over,
/// except that a panic in [`allow_send`](Self::allow_send) forbids the send.
#[expect(unused_variables, reason = "the names document the arguments")]
pub trait SendHook: Send + Sync + 'static {
    /// May change the message, say to add a trace context. It runs in the task that sends.
    fn before_send(&self, message: Message) -> Message {
        message
    }

    /// May forbid the send, with a reason for its error. It sees the message after every `before_send`.
    fn allow_send(&self, message: &Message) -> Result<(), String> {
        Ok(())
    }

    /// Learns how the send ended, even if nobody awaits it. A oneway send and a request have no receipt.
    fn after_send(&self, message: &Message, result: Result<Option<&Receipt>, &SendError>) {}

    /// Learns of a decision just before it is sent, also of one that answers a check-back.
    fn end_transaction(&self, transaction: &HalfMessage, decision: Decision) {}
}

/// Code that runs for each request to a broker or a name server, retries and heartbeats included.
///
/// It costs each request a few allocations. Hooks should not block; one that panics is logged and passed over.
#[expect(unused_variables, reason = "the names document the arguments")]
pub trait RequestHook: Send + Sync + 'static {
    /// May add fields to the request's header.
    fn before_request(&self, request: &mut InterceptedRequest) {}

    /// Sees the response, if one comes.
    fn after_response(&self, request: &InterceptedRequest, response: &Frame) {}
}

#[derive(Default)]
pub(super) struct Hooks {
    pub(super) send: Vec<Box<dyn SendHook>>,
    pub(super) request: Vec<Box<dyn RequestHook>>,
}

impl Hooks {
    pub(super) fn before_send(&self, mut message: Message) -> Message {
        for hook in &self.send {
            message = catch_panic("before_send", || hook.before_send(message.clone())).unwrap_or(message);
        }
        message
    }

    pub(super) fn allow_send(&self, message: &Message) -> Result<(), String> {
        let panicked = || Err("the hook `allow_send` panicked".into());
        self.send
            .iter()
            .try_for_each(|hook| catch_panic("allow_send", || hook.allow_send(message)).unwrap_or_else(panicked))
    }

    /// Runs `after_send` for a send that failed before it was accepted, and passes the error on.
    pub(super) fn refused(&self, error: SendError) -> SendError {
        self.after_send(error.message(), Err(&error));
        error
    }

    /// Defers `after_send` with a copy of the result. Without hooks nothing is copied.
    pub(super) fn after_send_later(self: &Arc<Self>, result: &Result<Sent, SendError>, deferred: &mut Deferred) {
        if self.send.is_empty() {
            return;
        }
        let hooks = self.clone();
        match result {
            Ok(Sent { message, outcome, .. }) => {
                let message = message.clone();
                let receipt = match outcome {
                    Outcome::Stored(receipt) | Outcome::Prepared(receipt, _) => Some(receipt.clone()),
                    _ => None,
                };
                deferred.call(move || hooks.after_send(&message, Ok(receipt.as_ref())));
            }
            Err(error) => {
                let error = error.clone();
                deferred.call(move || hooks.after_send(error.message(), Err(&error)));
            }
        }
    }

    pub(super) fn end_transaction(&self, transaction: &HalfMessage, decision: Decision) {
        for hook in &self.send {
            catch_panic("end_transaction", || hook.end_transaction(transaction, decision));
        }
    }

    pub(super) fn before_request(&self, request: &mut InterceptedRequest) {
        for hook in &self.request {
            catch_panic("before_request", || hook.before_request(request));
        }
    }

    pub(super) fn after_response(&self, request: &InterceptedRequest, response: &Frame) {
        for hook in &self.request {
            catch_panic("after_response", || hook.after_response(request, response));
        }
    }

    fn after_send(&self, message: &Message, result: Result<Option<&Receipt>, &SendError>) {
        for hook in &self.send {
            catch_panic("after_send", || hook.after_send(message, result));
        }
    }
}

/// Calls the function of a retry policy or a queue selector. A panic in it would else stop the producer.
pub(super) fn guard_function(call: &mut dyn FnMut()) {
    catch_panic("RetryPolicy::decide or QueueSelector", call);
}

/// Calls a hook. If it panics, that is logged and the result is `None`.
fn catch_panic<T>(hook: &str, call: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(call)).inspect_err(|_| tracing::error!(hook, "a hook panicked")).ok()
}
