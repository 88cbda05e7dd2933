//! Which server the answer to a pull suggests for the next.

use super::*;

/// The suggestions for pulls of one message each, through a queue of four messages of 1,000 bytes.
fn suggestions(replication: ReplicationConfig, group: Option<GroupConfig>) -> [i64; 5] {
    let mut rig = Rig::with(BrokerConfig::default().with_replication(replication));
    if let Some(group) = group {
        rig.put_group(group);
    }
    for _ in 0..4 {
        rig.send(SEND, &"x".repeat(1_000));
    }
    [0, 1, 2, 3, 4].map(|queue_offset| {
        let response = rig.pull(PullRequest { queue_offset, max_count: 1, ..PULL });
        response.fields.parse::<PullResponse>().unwrap().suggested_broker_id
    })
}

#[test]
fn only_with_slave_reads_a_consumer_that_is_far_behind_is_sent_to_its_groups_slave() {
    let off = ReplicationConfig::default().with_slave_read_lag(2_000);
    let on = off.clone().with_slave_reads(true);
    assert_eq!(suggestions(off, None), [0; 5]);
    assert_eq!(suggestions(on.clone(), None), [1, 1, 0, 0, 0]);

    let mut group = GroupConfig::new(GROUP);
    group.other.0.insert("whichBrokerWhenConsumeSlowly".into(), 3.into());
    assert_eq!(suggestions(on, Some(group)), [3, 3, 0, 0, 0]);
}
