//! A configuration of rustls that can be replaced while it is in use.

use std::sync::{Arc, Mutex, MutexGuard};

/// Clones share the value, so a renewal reaches every listener and client that was given one.
#[derive(Clone, Debug)]
pub(super) struct Renewable<T>(Arc<Mutex<Arc<T>>>);

impl<T> Renewable<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value.into())))
    }

    /// The value for one handshake.
    pub(super) fn current(&self) -> Arc<T> {
        self.lock().clone()
    }

    pub(super) fn renew(&self, from: &Self) {
        let new = from.current();
        *self.lock() = new;
    }

    fn lock(&self) -> MutexGuard<'_, Arc<T>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}
