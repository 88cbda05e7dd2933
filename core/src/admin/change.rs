//! What changing a topic and changing a group have in common.

use alloc::format;
use alloc::vec::Vec;

use super::plan::Peer;
use super::{AdminError, AdminErrorKind};

/// What a change does on a broker, by whether the topic or group is there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// Creates it. If it is there, it must have these settings.
    Create,
    /// Creates it, or changes it.
    Replace,
    /// Changes it, and leaves a broker alone that does not have it.
    Update,
}

/// `what` is "topic" or "group".
pub(super) fn nothing_to_update(what: &str, name: &str, brokers: &[Peer]) -> AdminError {
    let brokers: Vec<_> = brokers.iter().map(Peer::name).collect();
    AdminError::new(AdminErrorKind::NotFound, format!("there is no {what} {name:?} on {brokers:?}; create it first"))
}
