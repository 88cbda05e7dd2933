//! How any number of tasks wait for a change in an engine's state.

use std::mem;
use std::sync::Arc;

use event_listener::{Event, EventListener};

use super::Deferred;

/// A condition variable for tasks. It lives under the engine's mutex, beside the state that it is about.
///
/// A task checks its condition and calls [`listen`](Self::listen) without releasing the mutex in between, so it misses
/// no change. It then awaits the listener, and checks again.
#[derive(Default)]
pub(crate) struct Signal {
    event: Arc<Event>,
    /// Notifying an `Event` takes its lock. This flag spares that cost to the inputs that find nobody waiting.
    has_listeners: bool,
}

impl Signal {
    /// Returns a future that is ready after the next [`notify`](Self::notify).
    pub(crate) fn listen(&mut self) -> EventListener {
        self.has_listeners = true;
        self.event.listen()
    }

    /// Wakes every listener, once the mutex is released.
    pub(crate) fn notify(&mut self, deferred: &mut Deferred) {
        if mem::take(&mut self.has_listeners) {
            deferred.notify(Notification(self.event.clone()));
        }
    }
}

/// A notification that waits for the mutex to be released.
pub(super) struct Notification(Arc<Event>);

impl Notification {
    pub(super) fn send(&self) {
        self.0.notify(usize::MAX);
    }
}
