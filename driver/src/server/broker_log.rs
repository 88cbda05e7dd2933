//! The log line for each of the broker's events.

use ogive_core::broker::Event;

use crate::engine::log_closed;

pub(super) fn log(event: &Event) {
    match event {
        Event::Disconnected(closed) => log_closed(closed),
        Event::Registered { name_server, .. } => tracing::info!(?name_server, "registered with a name server"),
        Event::RegistrationFailed { name_server, reason, .. } => {
            tracing::warn!(?name_server, ?reason, "cannot register with a name server; trying again");
        }
        Event::Denied { peer, code, reason, .. } => tracing::warn!(%peer, %code, %reason, "denied a request"),
        Event::Replicating { peer, .. } => tracing::info!(?peer, "replicating"),
        Event::ReplicationFailed { peer, reason, .. } => tracing::warn!(?peer, ?reason, "replication is interrupted"),
        Event::StorageFailed(error) => tracing::error!(%error, "the store failed"),
        Event::Undeliverable { log_offset, reason, .. } => {
            tracing::error!(log_offset, ?reason, "a parked message cannot be delivered");
        }
        _ => {}
    }
}
