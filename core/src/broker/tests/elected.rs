//! A master in controller mode. The test answers for the controller, and moves the confirm offset for the slaves.

use super::*;
use crate::storage::ReplicaFile;

const CONTROLLER: &str = "controller:9878";

fn fenced(controller: ControllerConfig) -> Rig {
    let controller = controller.with_enabled(true).with_addresses(vec![CONTROLLER.into()]);
    let mut rig = Rig::new();
    let identity = "DefaultCluster#broker-a#1".into();
    let recovered = rig.store.recovered().with_log_end(0).with_replica_file(ReplicaFile::Identity, identity);
    rig.broker = Broker::new(BrokerConfig::default().with_controller(controller), recovered, rig.now, 1).unwrap();
    rig.connect();
    rig
}

/// A master with the topic, that is alone in its sync-state set.
fn elected(controller: ControllerConfig) -> Rig {
    let mut rig = fenced(controller);
    rig.put_topic(TopicConfig::new(TOPIC, 1, Permissions::READ_WRITE));
    rig.put_group(GroupConfig::new(GROUP));
    rig.wait(SECOND / 10);
    let leader =
        ControllerLeaderResponse { leader_address: Some(CONTROLLER), is_leader: Some(true), ..Default::default() };
    rig.answer_for_controller(RequestCode::CONTROLLER_GET_METADATA_INFO, &leader, Vec::new());
    rig.name_members(RequestCode::CONTROLLER_REGISTER_BROKER, &[1]);
    rig.name_members(RequestCode::CONTROLLER_GET_REPLICA_INFO, &[1]);
    rig.run_batch();
    // The store in memory has no file for the epochs, so it is given another request with the same reply.
    let save = rig.broker.poll_storage().unwrap();
    assert!(matches!(only(save.requests().collect()), Request::SaveReplicaFile { .. }));
    let mut substitute = Batch::new(save.id());
    substitute.push(Request::DeleteTopic("none".into()));
    for completion in rig.store.submit(substitute) {
        rig.broker.handle_storage(rig.now, completion);
    }
    assert!(rig.broker.parts.log.is_writable());
    rig
}

impl Rig {
    fn answer_for_controller(&mut self, code: RequestCode, fields: &dyn WriteFields, body: Vec<u8>) {
        let controller = self.dialled[0];
        let request = only(self.requests_on(controller).into_iter().filter(|it| it.request_code() == code).collect());
        let response = Frame::new(request.head.response(ResponseCode::SUCCESS), fields).with_body(body);
        self.broker.handle_bytes(self.now, controller, response.encode());
    }

    /// Answers the request `code` with this broker as the master of `members`.
    fn name_members(&mut self, code: RequestCode, members: &[u64]) {
        let set = SyncStateSet { members: members.iter().copied().collect(), epoch: members.len() as u32 };
        let master =
            ElectedMaster { id: Some(1), address: Some("127.0.0.1:10911"), epoch: Some(1), ..Default::default() };
        self.answer_for_controller(code, &master, json::to_vec(&set));
    }

    /// Has a slave join the sync-state set. It confirms nothing until [`confirm_all`](Self::confirm_all).
    fn add_slave(&mut self) {
        self.broker.parts.controller.as_mut().unwrap().handle_notice();
        self.wait(SECOND / 10);
        self.name_members(RequestCode::CONTROLLER_GET_REPLICA_INFO, &[1, 2]);
    }

    fn confirm_all(&mut self) {
        self.run();
        let log = &mut self.broker.parts.log;
        log.confirm(log.queues().log_end());
        self.broker.handle_timeout(self.now);
        self.run();
    }
}

#[test]
fn a_start_warns_if_a_failover_may_lose_messages() {
    for waits_for_all in [false, true] {
        let mut rig = fenced(ControllerConfig::default().with_wait_for_all(waits_for_all));
        assert_eq!(rig.events().contains(&Event::FailoverMayLoseMessages), !waits_for_all);
    }
}

#[test]
fn a_dead_controller_is_reported_once() {
    let mut rig = fenced(ControllerConfig::default());
    let mut dial_count = 0;
    for _ in 0..10 {
        while let Some(action) = rig.broker.poll_action() {
            if let Action::Connect { connection, .. } = action {
                dial_count += 1;
                rig.broker.handle_closed(rig.now, connection, "refused");
            }
        }
        rig.now += SECOND;
        rig.broker.handle_timeout(rig.now);
    }
    let mut events = rig.events();
    events.retain(|event| matches!(event, Event::Disconnected(_) | Event::ControllerFailed { .. }));
    assert_eq!((dial_count, events.len()), (10, 2), "{events:?}");
}

#[test]
fn sends_are_refused_while_the_sync_state_set_is_too_small() {
    let mut rig = elected(ControllerConfig::default().with_min_member_count(2));
    assert_refused(&rig.send(SEND, "x"), ResponseCode::SERVICE_NOT_AVAILABLE, "minInSyncReplicas is 2");
    rig.add_slave();
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "y");
    rig.confirm_all();
    assert_eq!(codes(&rig.responses()), [0]);
    assert_eq!(rig.delivered(), ["y"]);
}

#[test]
fn a_topic_is_deleted_only_once_the_slaves_have_confirmed_something_new() {
    let mut rig = elected(ControllerConfig::default());
    rig.send(SEND, "x");
    rig.add_slave();
    rig.post(RequestCode::DELETE_TOPIC_IN_BROKER, &TopicRequest { topic: TOPIC }, "");
    assert_eq!(rig.delivered(), ["x"]);

    rig.confirm_all();
    assert!(rig.delivered().is_empty() && rig.responses().is_empty());
    let changes = bodies(&rig.stored(crate::message::name::CATALOG_CHANGES_TOPIC, 0));
    assert!(changes.contains(&format!(r#"{{"topicDeleted":"{TOPIC}"}}"#)), "{changes:?}");
    rig.confirm_all();
    assert_eq!(codes(&rig.responses()), [0]);
}

#[test]
fn searches_and_resets_stay_below_the_confirm_offset() {
    let mut rig = elected(ControllerConfig::default());
    rig.send(SEND, "confirmed");
    rig.add_slave();
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "unconfirmed");
    rig.run();
    rig.connect();
    let later_ms = rig.now.unix_ms + 1000;
    assert_eq!((rig.bounds(TOPIC, 0).max, rig.offset_at(later_ms)), (2, 1));

    let to_end = ResetOffsetRequest { topic: TOPIC, group: GROUP, time_ms: -1, ..Default::default() };
    for reset in [to_end, ResetOffsetRequest { queue_id: Some(0), offset: Some(2), ..to_end }] {
        rig.post(RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, &ResetOffsetRequest { force: Some(true), ..reset }, "");
        assert_eq!(rig.responses(), []);
        assert_eq!(rig.broker.parts.catalog.offsets.get(GROUP, TOPIC, 0), Some(1));
    }
    rig.confirm_all();
    assert_eq!(codes(&rig.responses()), [0, 0]);
    assert_eq!(rig.offset_at(later_ms), 2);
}
