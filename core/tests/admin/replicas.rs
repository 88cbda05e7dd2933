//! Replica sets under a controller: listing them, the doctor's findings, and handing the master's role over.

use std::time::Duration;

use ogive_core::admin::{
    AdminError, AdminErrorKind, Check, Handover, Operation, ReplicaSet, ReplicaSetQuery, Stage, Verdict,
};
use ogive_core::wire::{Frame, RequestCode, ResponseCode};

use crate::{body, response, run_by_address};

/// Two name servers, the controllers `c1:1` and `c2:1`, and the set `b`, whose member N is at `bN:1`.
struct World {
    settings: Option<&'static str>,
    /// What both controllers give as the leader's address.
    leader: Option<&'static str>,
    /// The controller that says that it leads.
    leading: &'static str,
    master: Option<u64>,
    epoch: u32,
    in_sync: Vec<u64>,
    alive: Vec<u64>,
    log_ends: [u64; 3],
    /// The master that the name servers know, and how many more answers `ns2` gives before it hears of an election.
    routed: Option<u64>,
    stale_answers: u32,
    silent: Vec<&'static str>,
    requests: Vec<(String, Frame)>,
}

impl World {
    fn new() -> Self {
        Self {
            settings: Some("enableControllerMode=true\ncontrollerAddr=c1:1;c2:1\nallAckInSyncStateSet=true\n"),
            leader: Some("c2:1"),
            leading: "c2:1",
            master: Some(1),
            epoch: 3,
            in_sync: vec![1, 2, 3],
            alive: vec![1, 2, 3],
            log_ends: [1000, 900, 950],
            routed: Some(1),
            stale_answers: 0,
            silent: Vec::new(),
            requests: Vec::new(),
        }
    }

    fn run<T>(&mut self, operation: Operation<T>) -> Result<T, AdminError> {
        run_by_address(operation, "ns1:1;ns2:1", |address, request| {
            self.requests.push((address.into(), request.clone()));
            (!self.silent.contains(&address)).then(|| self.serve(address, request))
        })
    }

    fn sets(&mut self) -> Vec<ReplicaSet> {
        self.run(Operation::replica_sets(ReplicaSetQuery::new())).unwrap()
    }

    /// The doctor's findings about controllers and replicas that are no passes.
    fn findings(&mut self) -> Vec<Check> {
        let checks = self.run(Operation::diagnose(None)).unwrap().into_iter();
        checks.filter(|check| check.stage >= Stage::Controller && check.verdict != Verdict::Pass).collect()
    }

    fn sent(&self, code: RequestCode) -> Vec<&(String, Frame)> {
        self.requests.iter().filter(|(_, request)| request.request_code() == code).collect()
    }

    fn serve(&mut self, address: &str, request: &Frame) -> Frame {
        match request.request_code() {
            RequestCode::GET_BROKER_CLUSTER_INFO => self.cluster_info(address),
            RequestCode::GET_BROKER_CONFIG => self.settings.map_or(response(ResponseCode::NO_PERMISSION, &()), body),
            RequestCode::CONTROLLER_GET_METADATA_INFO => {
                let is_leader = ("isLeader", if address == self.leading { "true" } else { "false" });
                match self.leader {
                    Some(leader) => response(ResponseCode::SUCCESS, &[is_leader, ("controllerLeaderAddress", leader)]),
                    None => response(ResponseCode::SUCCESS, &[is_leader]),
                }
            }
            RequestCode::CONTROLLER_GET_SYNC_STATE_DATA => self.table(),
            RequestCode::GET_BROKER_EPOCH_CACHE => {
                let log_end = self.log_ends[address[1..2].parse::<usize>().unwrap() - 1];
                body(&format!(r#"{{"maxOffset":{log_end}}}"#))
            }
            RequestCode::CONTROLLER_ELECT_MASTER => {
                self.elect(request.fields.get("brokerId").unwrap().parse().unwrap())
            }
            RequestCode::GET_ROUTEINFO_BY_TOPIC => response(ResponseCode::TOPIC_NOT_EXIST, &()),
            _ => body("{}"),
        }
    }

    fn cluster_info(&mut self, name_server: &str) -> Frame {
        let mut master = self.routed;
        if name_server == "ns2:1" && self.routed != Some(1) && self.stale_answers > 0 {
            self.stale_answers -= 1;
            master = Some(1);
        }
        if self.alive.is_empty() {
            return body("{}");
        }
        let entry = |&id: &u64| format!(r#"{}:"b{id}:1""#, if Some(id) == master { 0 } else { id });
        let addresses = Vec::from_iter(self.alive.iter().map(entry)).join(",");
        body(&format!(
            r#"{{"brokerAddrTable":{{"b":{{"brokerName":"b","cluster":"C","brokerAddrs":{{{addresses}}}}}}}}}"#
        ))
    }

    fn table(&self) -> Frame {
        let members = |is_in_sync: bool| {
            let ids = (1..=3).filter(|id| self.in_sync.contains(id) == is_in_sync);
            let entry =
                |id| format!(r#"{{"brokerId":{id},"brokerAddress":"b{id}:1","alive":{}}}"#, self.alive.contains(&id));
            Vec::from_iter(ids.map(entry)).join(",")
        };
        let master = self.master.map(|id| format!(r#""masterBrokerId":{id},"#)).unwrap_or_default();
        let (epoch, in_sync, others) = (self.epoch, members(true), members(false));
        body(&format!(
            r#"{{"replicasInfoTable":{{"b":{{{master}"masterEpoch":{epoch},"syncStateSetEpoch":6,
            "inSyncReplicas":[{in_sync}],"notInSyncReplicas":[{others}]}}}}}}"#
        ))
    }

    fn elect(&mut self, id: u64) -> Frame {
        let mut code = ResponseCode::CONTROLLER_MASTER_STILL_EXIST;
        if self.master != Some(id) {
            code = ResponseCode::SUCCESS;
            self.master = Some(id);
            self.routed = Some(id);
            self.epoch += 1;
        }
        response(code, &[("masterEpoch", self.epoch.to_string().as_str())])
    }
}

#[track_caller]
fn assert_finds(mut world: World, expected: &[(Verdict, &str)]) -> Vec<Check> {
    let found = world.findings();
    let matches = |(check, (verdict, text)): (&Check, &(Verdict, &str))| {
        check.verdict == *verdict && check.finding.contains(text)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(matches), "{found:#?}");
    found
}

#[test]
fn a_set_is_read_from_the_leader_and_each_live_member() {
    let mut world = World { in_sync: vec![1, 2], alive: vec![1, 2], ..World::new() };
    let state = world.sets().remove(0).state.unwrap();
    assert_eq!(
        (&*state.controller, state.master_id, state.master_epoch, state.sync_state_set_epoch),
        ("c2:1", Some(1), 3, 6)
    );
    let members = state.replicas.iter().map(|it| (it.id, it.is_in_sync, it.log_end.clone().ok(), it.lag_bytes));
    assert!(members.eq([(1, true, Some(1000), None), (2, true, Some(900), Some(100)), (3, false, None, None)]));

    let [(address, request)] = world.sent(RequestCode::CONTROLLER_GET_SYNC_STATE_DATA)[..] else { panic!() };
    assert_eq!((address.as_str(), &request.body[..]), ("c2:1", &br#"["b"]"#[..]));
    assert!(world.requests.iter().all(|(address, _)| address != "b3:1"));
}

#[test]
fn without_controller_mode_only_the_settings_are_read() {
    let mut world = World { settings: Some("controllerAddr=c1:1\n"), ..World::new() };
    assert_eq!(world.run(Operation::replica_sets(ReplicaSetQuery::new().controllers("c1:1"))), Ok(vec![]));
    let expected = [RequestCode::GET_BROKER_CLUSTER_INFO, RequestCode::GET_BROKER_CONFIG];
    assert!(world.requests.iter().all(|(_, request)| expected.contains(&request.request_code())));
    assert!(world.run(Operation::diagnose(None)).unwrap().iter().all(|check| check.stage < Stage::Controller));
    assert_eq!(world.run(Operation::hand_over(Handover::new("b"))).unwrap_err().kind(), AdminErrorKind::Unsupported);
}

#[test]
fn named_controllers_serve_where_settings_are_refused_or_no_broker_is_up() {
    let mut world = World { settings: None, ..World::new() };
    assert_eq!(world.sets().remove(0).state.unwrap_err().kind(), AdminErrorKind::Refused);
    let query = ReplicaSetQuery::new().controllers("c2:1");
    assert!(world.run(Operation::replica_sets(query.clone())).unwrap()[0].state.is_ok());

    let mut world = World { alive: vec![], master: None, ..World::new() };
    assert_eq!(world.sets(), []);
    let sets = world.run(Operation::replica_sets(query.clone().broker("b").broker("typo"))).unwrap();
    assert_eq!(sets[0].state.as_ref().unwrap().master(), None);
    assert_eq!(sets[1].state.as_ref().unwrap_err().kind(), AdminErrorKind::NotFound);
    let checks = world.run(Operation::diagnose_with(None, query.broker("b"))).unwrap();
    assert!(checks.last().unwrap().finding.ends_with("alive: none"), "{checks:#?}");

    let invalid = world.run(Operation::replica_sets(ReplicaSetQuery::new().controllers("c1:1,c2:1")));
    assert_eq!(invalid.unwrap_err().kind(), AdminErrorKind::InvalidInput);
}

#[test]
fn the_doctor_finds_controllers_that_cannot_elect() {
    assert_finds(World::new(), &[]);
    assert_finds(World { silent: vec!["c1:1"], ..World::new() }, &[(Verdict::Warning, "controller c1:1: no answer")]);
    let leaderless = || World { leader: None, leading: "", ..World::new() };
    assert_finds(leaderless(), &[(Verdict::Warning, "c1:1 knows no leader; controller c2:1 knows no leader")]);
    assert_finds(World { routed: None, ..leaderless() }, &[(Verdict::Failure, "knows no leader")]);
    let lost_leader = World { silent: vec!["c2:1"], ..World::new() };
    assert_finds(lost_leader, &[(Verdict::Warning, "c1:1 names c2:1 as the leader: controller c2:1: no answer")]);
}

#[test]
fn a_leader_that_is_known_by_a_loopback_address_is_reported_and_still_asked() {
    let world = || World { leader: Some("127.0.0.1:9878"), ..World::new() };
    assert_finds(world(), &[(Verdict::Warning, "the loopback address 127.0.0.1:9878")]);
    assert_eq!(world().sets().remove(0).state.unwrap().controller, "c2:1");
}

#[test]
fn the_doctor_explains_a_set_with_no_master() {
    let world = || World { master: None, routed: None, in_sync: vec![1], alive: vec![2], ..World::new() };
    let finding = r#""b" has no master; in the sync-state set: 1 at b1:1; alive: 2 at b2:1"#;
    let advice = assert_finds(world(), &[(Verdict::Failure, finding)]).remove(0).advice.unwrap();
    for way_out in ["Start a member", "enableElectUncleanMaster", "`mqadmin cleanBrokerMetadata -a c2:1 -c C -bn b`"] {
        assert!(advice.contains(way_out), "{advice}");
    }
    // Such a set may be the reason why a topic has no route.
    assert_eq!(world().run(Operation::diagnose(Some("T"))).unwrap().pop().unwrap().finding, finding);
}

#[test]
fn the_doctor_finds_sets_that_would_not_outlast_their_master() {
    let alone = [
        (Verdict::Warning, "is alone in the sync-state set"),
        (Verdict::Warning, r#"2 at b2:1 of "b" is not in the sync-state set, and is 100 bytes behind"#),
        (Verdict::Warning, r#"3 at b3:1 of "b" is not alive"#),
    ];
    assert_finds(World { in_sync: vec![1], alive: vec![1, 2], ..World::new() }, &alone);
    let lagging = World { log_ends: [100_000_000, 0, 100_000_000], ..World::new() };
    assert_finds(lagging, &[(Verdict::Warning, r#"2 at b2:1 of "b" is 100000000 bytes behind"#)]);
    let asynchronous = World { settings: Some("enableControllerMode=true\ncontrollerAddr=c2:1"), ..World::new() };
    assert_finds(asynchronous, &[(Verdict::Warning, "allAckInSyncStateSet is off on 1 at b1:1, 2 at")]);
    let stale = World { master: Some(2), routed: Some(2), stale_answers: u32::MAX, ..World::new() };
    assert_finds(
        stale,
        &[(Verdict::Failure, r#"elected 2 at b2:1 as the master of "b", but name server ns2:1 has b1:1"#)],
    );
}

#[test]
fn a_handover_elects_the_slave_with_the_longest_log_and_waits_for_every_name_server() {
    let mut world = World { stale_answers: 5, ..World::new() };
    let change = world.run(Operation::hand_over(Handover::new("b"))).unwrap();
    assert_eq!((change.previous_master_id, change.master_id, change.master_epoch), (Some(1), 3, 4));
    assert_eq!((change.master_address.as_str(), change.routed_after), ("b3:1", Ok(Duration::from_millis(500))));
    let [(address, request)] = world.sent(RequestCode::CONTROLLER_ELECT_MASTER)[..] else { panic!() };
    let fields =
        ["clusterName", "brokerName", "brokerId", "designateElect"].map(|key| request.fields.get(key).unwrap());
    assert_eq!((address.as_str(), fields), ("c2:1", ["C", "b", "3", "true"]));

    world.silent.push("ns2:1");
    let repeated = world.run(Operation::hand_over(Handover::new("b").to(3))).unwrap();
    assert_eq!((repeated.previous_master_id, repeated.master_epoch, repeated.routed_after.is_ok()), (Some(3), 4, true));
}

#[test]
fn the_wait_for_the_routes_ends_and_the_election_is_still_told() {
    let mut world = World { stale_answers: u32::MAX, ..World::new() };
    let change = world.run(Operation::hand_over(Handover::new("b").to(2))).unwrap();
    let error = "30s after the election: name server ns2:1 does not route to the new master";
    assert_eq!((change.master_id, change.routed_after.unwrap_err().to_string().as_str()), (2, error));
}

#[test]
fn a_handover_that_could_lose_messages_or_the_master_is_refused() {
    let to = |id| Handover::new("b").to(id);
    let asynchronous = Some("enableControllerMode=true\ncontrollerAddr=c2:1");
    for (mut world, handover, reason, can_be_forced) in [
        (World { in_sync: vec![1, 2], alive: vec![1, 3], ..World::new() }, Handover::new("b"), "no slave of", false),
        (World { in_sync: vec![1, 2], ..World::new() }, to(3), "is not in the sync-state set", false),
        (World { alive: vec![1, 2], ..World::new() }, to(3), "is not alive", false),
        (World::new(), to(0), "has no member with the id 0", false),
        (World::new(), Handover::new("typo"), "knows no broker", false),
        (World { settings: asynchronous, ..World::new() }, to(2), "allAckInSyncStateSet off", true),
        (World { silent: vec!["b2:1"], ..World::new() }, to(2), "the new master must answer", true),
    ] {
        let error = world.run(Operation::hand_over(handover.clone())).unwrap_err().to_string();
        assert!(error.contains(reason) && world.sent(RequestCode::CONTROLLER_ELECT_MASTER).is_empty(), "{error}");
        assert_eq!(world.run(Operation::hand_over(handover.force(true))).is_ok(), can_be_forced, "{reason}");
    }
}
