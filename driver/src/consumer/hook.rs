//! User code around each message. None of it runs under the engine's mutex, and its panics are caught.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ogive_core::consumer::{Outcome, ReceivedMessage};
use tracing::Span;

use super::span;

/// Code that runs for each delivery of a message, whether it is received alone, in a batch or by a handler.
///
/// Hooks run in the order in which they were added, and should not block. One that panics is logged and passed over.
#[expect(unused_variables, reason = "the names document the arguments")]
pub trait ConsumeHook: Send + Sync + 'static {
    /// Calls `create_span`, which creates the message's `tracing` span. To give that span the sender's as its parent,
    /// make the sender's context the current one during the call.
    fn around_span(&self, message: &ReceivedMessage, create_span: &mut dyn FnMut()) {
        create_span();
    }

    /// Sees the message before the application does. It runs in the message's span.
    fn before_consume(&self, message: &ReceivedMessage) {}

    /// Learns what the application made of the message, and any reason that it gave. It runs in the message's span.
    fn after_consume(&self, message: &ReceivedMessage, outcome: Outcome, reason: Option<&str>) {}
}

/// The wrapper keeps the handles `UnwindSafe`. A hook's panic never reaches them.
#[derive(Default)]
pub(super) struct Hooks(AssertUnwindSafe<Vec<Box<dyn ConsumeHook>>>);

impl Hooks {
    pub(super) fn add(&mut self, hook: impl ConsumeHook) {
        self.0.push(Box::new(hook));
    }

    /// Returns the message's span.
    pub(super) fn before_consume(&self, group: &str, message: &ReceivedMessage) -> Span {
        let span = create_span(&self.0, group, message);
        for hook in self.0.iter() {
            span.in_scope(|| catch_panic("before_consume", || hook.before_consume(message)));
        }
        span
    }

    pub(super) fn after_consume(&self, span: &Span, message: &ReceivedMessage, outcome: Outcome, reason: Option<&str>) {
        for hook in self.0.iter() {
            span.in_scope(|| catch_panic("after_consume", || hook.after_consume(message, outcome, reason)));
        }
    }
}

/// Creates the span inside the `around_span` of every hook, or after it if the hook does not ask for it.
fn create_span(hooks: &[Box<dyn ConsumeHook>], group: &str, message: &ReceivedMessage) -> Span {
    let [hook, others @ ..] = hooks else { return span::of_message(group, message) };
    let create = || create_span(others, group, message);
    let mut span = None;
    catch_panic("around_span", || {
        hook.around_span(message, &mut || {
            span.get_or_insert_with(create);
        });
    });
    span.unwrap_or_else(create)
}

fn catch_panic(hook: &str, call: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(call)).is_err() {
        tracing::error!(hook, "a hook panicked");
    }
}
