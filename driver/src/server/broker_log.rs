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
        Event::RoleChanged { is_master: true, id, epoch, .. } => tracing::info!(id, epoch, "serving as the master"),
        Event::RoleChanged { id, epoch, master, .. } => {
            tracing::info!(id, epoch, master = master.as_deref(), "serving as a slave");
        }
        Event::SyncStateSetChanged { members, epoch, .. } => {
            tracing::info!(?members, epoch, "the sync-state set has changed");
        }
        Event::LogCut { log_end, removed_bytes, removed_count, .. } => tracing::warn!(
            log_end,
            removed_bytes,
            removed_count,
            "cut off the end of the log, which the elected master does not have"
        ),
        Event::ControllerFailed { reason, .. } => tracing::warn!(?reason, "waiting for the controller"),
        Event::FailoverMayLoseMessages => {
            tracing::warn!("allAckInSyncStateSet is off, so a failover can lose acknowledged messages");
        }
        Event::MixedReplicaSet { peer, .. } => tracing::warn!(
            ?peer,
            "the replica set has a broker of Apache's; a failover between the two kinds leaves pending timers and \
             popped messages behind, and may lose the newest topics"
        ),
        Event::StorageFailed(error) => tracing::error!(%error, "the store failed"),
        Event::SubscriptionsDiffer { group, topic, members, .. } => {
            let [one, other] = members.each_ref().map(|(id, filter)| match filter {
                Some(filter) => format!("{id:?} filters on {filter:?}"),
                None => format!("{id:?} does not subscribe"),
            });
            tracing::warn!(
                ?group,
                ?topic,
                "members of one group subscribe differently, so messages are skipped: {one}, and {other}"
            );
        }
        Event::FifoReadOutOfOrder { group, topic, .. } => {
            tracing::warn!(?group, ?topic, "a FIFO topic is read out of order; run `ogive group update --orderly`");
        }
        Event::Undeliverable { log_offset, reason, .. } => {
            tracing::error!(log_offset, ?reason, "a delayed or transactional message cannot be delivered");
        }
        Event::DeliveredToHiddenQueue { topic, queue_id, .. } => {
            tracing::warn!(
                ?topic,
                queue_id,
                "delivering to a queue that no consumer reads; create the topic, or raise its queue count"
            );
        }
        Event::DeadLettersWait { group, reason, .. } => {
            tracing::error!(?group, ?reason, "cannot store dead letters; they stay in flight until that works");
        }
        Event::BadRecord { log_offset, topic, queue_id, queue_offset, reason, .. } => tracing::error!(
            topic = topic.as_deref(),
            queue_id,
            queue_offset,
            log_offset,
            ?reason,
            "passed over a damaged record, whose message is lost; run `ogive store verify`"
        ),
        Event::ClockJumped { by_ms, unix_ms, .. } => {
            let direction = if *by_ms < 0 { "back" } else { "forward" };
            let seconds = by_ms.unsigned_abs().saturating_add(500) / 1000;
            tracing::warn!(unix_ms, "the system clock has jumped {direction} by {seconds} s");
        }
        Event::DocumentMissing { name, consequence, .. } => {
            tracing::warn!("config/{name} is missing or empty: {consequence}");
        }
        Event::SettingChanged { key, before, after, peer, .. } => {
            tracing::info!(key, ?before, ?after, peer = peer.map(tracing::field::display), "changed a setting");
        }
        Event::SavedSettingApplies { key, value, configured, .. } => {
            tracing::warn!(
                key,
                ?value,
                ?configured,
                "a setting that was changed at run time overrides the configured one"
            );
        }
        Event::SavedSettingDropped { key, value, configured, .. } => {
            tracing::warn!(
                key,
                ?value,
                ?configured,
                "forgetting a change made at run time, as the configured value is newer"
            );
        }
        Event::NothingIsSynced => {
            tracing::warn!("flushDiskType is SYNC_FLUSH, but the store is in memory: no message outlives the process");
        }
        _ => {}
    }
}
