//! The prefix that keeps one tenant's topics and groups apart from another's.

use alloc::borrow::Cow;
use alloc::sync::Arc;

use crate::message::name;

/// Turns the application's names into those on the wire, and back. An empty namespace changes nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Namespace(Arc<str>);

impl Namespace {
    pub(crate) fn new(namespace: impl Into<Arc<str>>) -> Self {
        Self(namespace.into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// A topic or group as brokers name it.
    pub(crate) fn add_to<'a>(&self, name: &'a str) -> Cow<'a, str> {
        name::with_namespace(&self.0, name)
    }

    /// A topic or group as the application names it.
    pub(crate) fn strip_from<'a>(&self, name: &'a str) -> Cow<'a, str> {
        name::without_namespace(&self.0, name)
    }
}
