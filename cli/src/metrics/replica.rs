//! The metrics of a broker in controller mode.

use std::fmt;

use ogive_tokio::server::{ReplicaStatus, SlaveLag};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::{encode_counter, encode_gauge};

#[derive(Debug)]
pub(super) struct Replica(pub(super) ReplicaStatus);

impl Collector for Replica {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Self(status) = self;
        if let Some(id) = status.id {
            encode_gauge(&mut encoder, "replica_id", "The permanent id that the controller has given it.", id)?;
        }
        let is_in_sync = status.id.is_some_and(|id| status.sync_state_set.contains(&id));
        let gauges = [
            ("replica_is_master", "1 if it serves as the master.", u64::from(status.is_master)),
            ("replica_has_master", "1 if it knows of a master of its set.", status.master_id.is_some().into()),
            ("replica_master_epoch", "The number of the last election.", status.master_epoch.into()),
            ("replica_in_sync", "1 if it is in the sync-state set.", is_in_sync.into()),
            ("replica_set_size", "The brokers in the sync-state set.", status.sync_state_set.len() as u64),
            ("replica_set_epoch", "The number of the last change to that set.", status.sync_state_set_epoch.into()),
            ("replica_log_end_offset", "Where its log ends.", status.log_end),
            ("replica_confirm_offset", "How far consumers see the log.", status.confirm_offset),
            ("replica_controller_reachable", "1 if the leader answers.", status.is_controller_reachable.into()),
        ];
        for (name, help, value) in gauges {
            encode_gauge(&mut encoder, name, help, value)?;
        }
        encode_counter(&mut encoder, "replica_role_changes", "Roles that it has taken.", status.role_changes)?;
        encode_counter(&mut encoder, "replica_cut_bytes", "What it has cut off its log.", status.cut_bytes)?;

        let mut encode_slaves = |name: &str, help: &str, figure: fn(&SlaveLag) -> u64| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            let mut slaves = status.slaves.iter();
            slaves.try_for_each(|slave| family.encode_family(&[("slave", slave.id)])?.encode_gauge(&figure(slave)))
        };
        encode_slaves("replica_slave_lag_bytes", "What a connected slave lacks of the log.", |it| it.lag_bytes)?;
        encode_slaves("replica_slave_in_sync", "1 if that slave is in the sync-state set.", |it| it.is_in_sync.into())
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::registry::Registry;

    use super::*;

    #[test]
    fn a_master_tells_of_its_set_and_of_each_slave() {
        let mut slave = SlaveLag::default();
        (slave.id, slave.lag_bytes) = (3, 400);
        let mut status = ReplicaStatus::default();
        (status.id, status.master_id, status.is_master, status.master_epoch) = (Some(2), Some(2), true, 5);
        (status.sync_state_set, status.sync_state_set_epoch) = (vec![1, 2], 8);
        (status.log_end, status.confirm_offset, status.slaves) = (1000, 900, vec![slave]);
        (status.role_changes, status.cut_bytes) = (4, 70);

        let mut registry = Registry::default();
        registry.register_collector(Box::new(Replica(status)));
        let page = crate::metrics::encode(&registry);
        let expected = [
            "id 2",
            "is_master 1",
            "has_master 1",
            "master_epoch 5",
            "in_sync 1",
            "set_size 2",
            "set_epoch 8",
            "log_end_offset 1000",
            "confirm_offset 900",
            "controller_reachable 0",
            "role_changes_total 4",
            "cut_bytes_total 70",
            r#"slave_lag_bytes{slave="3"} 400"#,
            r#"slave_in_sync{slave="3"} 0"#,
        ];
        assert_eq!(Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("replica_"))), expected);
    }
}
