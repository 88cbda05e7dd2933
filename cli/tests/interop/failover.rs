//! Replica sets under Apache's controller. The fault campaign measures how long each step takes.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use ogive_core::wire::commands::{TopicTable, TopicType};
use ogive_core::wire::{RequestCode, json};
use ogive_tests::apache::{Java, Message, Mode, Port, Process, Version, eventually, scratch_dir};
use ogive_tests::failover::{Controller, Fault, Host, Load, Program, ReplicaSet};
use ogive_tests::{ServerSetup, call};
use ogive_tokio::admin::NewTopic;
use ogive_tokio::producer::RetryPolicy;
use serde_json::Value;

use crate::support::ogive;

const OGIVE: Program = Program::Ogive(ogive);
const SENDS_PER_SECOND: u32 = 200;
const MIXED_WARNING: &str = "the replica set has a broker of Apache's";

/// Tests that share it each have a `brokerName` of its own.
static CONTROLLER: LazyLock<Controller> =
    LazyLock::new(|| Controller::start(Host::LOOPBACK, "scanNotActiveBrokerInterval=500\n"));

#[test]
fn ogives_brokers_lose_nothing_to_a_kill_or_a_freeze() {
    // This controller never looks for silent masters, so the slave has to ask for the election.
    let controller =
        Controller::start(Host::LOOPBACK, "scanNotActiveBrokerInterval=3600000\nscanInactiveMasterInterval=3600000\n");
    let (_name_server, port) = start_name_server();
    let mut set = start_set(&controller, &port.address(), "pair", &[OGIVE; 2]);
    let load = Load::start(&set, "orders", SENDS_PER_SECOND, |config| config);

    for (fault, topic) in [(Fault::Kill, "before-the-kill"), (Fault::Freeze, "before-the-freeze")] {
        set.create_topic(NewTopic::new(topic).queue_count(3));
        let outage = set.fail_master(fault, &load);
        assert_eq!(topics_of(set.master().address()).topics[topic].write_count, 3);
        set.recover(&outage);
    }
    assert_nothing_is_lost(&set, load);
}

#[test]
fn ogives_broker_and_apaches_take_over_from_each_other() {
    let mut set = start_set(&CONTROLLER, CONTROLLER.namesrv(), "mixed", &[OGIVE]);
    set.create_topic(NewTopic::new("with-attribute").topic_type(TopicType::Fifo));
    run(&set, &["group", "create", "billing", "--cluster", "mixed"]);
    let load = Load::start(&set, "payments", SENDS_PER_SECOND, |config| config);
    add_apache(&mut set);
    let has_topics = |table: TopicTable| {
        let topic_type = table.topics.get("with-attribute").map(|topic| topic.topic_type());
        (table.topics.contains_key("payments") && topic_type == Some(TopicType::Fifo)).then_some(())
    };
    eventually("Apache's slave to fetch the topics", || has_topics(topics_of(set.members[1].address())));
    eventually("Apache's slave to fetch the groups", || {
        let groups = call(set.members[1].address(), RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, &()).body;
        String::from_utf8_lossy(&groups).contains("\"billing\"").then_some(())
    });
    set.members[0].process.wait_for_output(MIXED_WARNING);

    let outage = set.fail_master(Fault::Kill, &load);
    set.recover(&outage);
    set.members[0].process.wait_for_output(MIXED_WARNING);
    for _ in ["Apache's", "Ogive's"] {
        let outage = set.fail_master(Fault::Freeze, &load);
        set.recover(&outage);
    }

    set.fail_master(Fault::Kill, &load);
    assert_eq!(load.finish().lost_on(set.master().address()), 0);
    assert_eq!(has_topics(topics_of(set.master().address())), Some(()));
}

#[test]
fn an_operator_sees_the_set_and_moves_the_master_with_no_failed_send() {
    let (_name_server, port) = start_name_server();
    let mut set = ReplicaSet::new(&CONTROLLER, &port.address(), "operated");
    // No election but those that the test asks for, and no timeout, however slow the machine is.
    set.config = set.config.set("controllerHeartBeatTimeoutMills", 120_000).set("slaveTimeout", 60_000);
    set.add(OGIVE, Host::LOOPBACK);
    set.add(OGIVE, Host::LOOPBACK);
    let load = Load::start(&set, "orders", SENDS_PER_SECOND, |config| {
        config.send_timeout(Duration::from_secs(120)).retry(RetryPolicy::default().until_deadline())
    });
    let [first, second] = [0, 1].map(|index| set.members[index].address());

    let roles = Vec::from_iter(run(&set, &["cluster"]).iter().map(|row| (row["address"].clone(), row["role"].clone())));
    assert_eq!(roles, [(first.into(), "master".into()), (second.into(), "slave".into())]);
    assert_eq!(run(&set, &["cluster", "handover", "operated"])[0]["master_address"], second);
    load.wait_for_acknowledgement(load.mark());
    assert_eq!(set.wait_until_whole().master_address.as_deref(), Some(second));

    let (java, controller) = (Java::new(Version::V5, set.namesrv()), CONTROLLER.address());
    let expect = |command: String, pieces: &[&str]| {
        // A JVM that has just started can run into its own timeouts.
        let output = eventually(&command, || java.try_mqadmin(&command).ok());
        let output = output.split_whitespace().collect::<Vec<_>>().join(" ");
        pieces.iter().for_each(|piece| assert!(output.contains(piece), "{command} did not print {piece}: {output}"));
    };
    expect(format!("getSyncStateSet -a {controller} -b operated"), &["#MasterBrokerId 2", "#SyncStateSetNums 2"]);
    expect("getBrokerEpoch -b operated".into(), &[first, second, "epoch=1, startOffset=0", "epoch=2"]);
    expect(format!("haStatus -b {second}"), &["#SlaveNum 1", "#InSyncSlaveNum 1"]);
    expect(format!("haStatus -b {first}"), &["#MasterAddr 127.0.0.1:", "#CommitLogMaxOffset"]);
    eventually("mqadmin to have the first broker elected", || {
        drop(java.try_mqadmin(&format!("electMaster -a {controller} -c operated -bn operated -b 1")));
        (set.master().address() == first).then_some(())
    });
    assert_eq!(set.wait_until_whole().master_epoch, 3);

    assert_eq!(assert_nothing_is_lost(&set, load), [""; 0]);
}

#[test]
fn the_files_of_apaches_quick_start_make_a_set() {
    let start = |port: Port| {
        let (data, file) = (scratch_dir(), scratch_dir().join("broker.conf"));
        let text = include_str!("quick-start.conf")
            .replace("CONTROLLER", CONTROLLER.address())
            .replace("NAMESRV", CONTROLLER.namesrv())
            .replace("PORT", &port.number().to_string())
            .replace("DATA", data.to_str().unwrap());
        fs::write(&file, text).unwrap();
        let mut command = ogive();
        command.args(["serve", "--set", "diskSpaceWarningLevelRatio=100", "--config"]).arg(file);
        let mut process = Process::spawn("ogive serve", &command);
        process.wait_for_output(ServerSetup::READY);
        (process, port)
    };
    let _brokers = [Port::reserve(), Port::reserve()].map(start);
    eventually("both to be in sync", || (CONTROLLER.state("broker-a").in_sync_replicas.len() == 2).then_some(()));

    let java = Java::new(Version::V5, CONTROLLER.namesrv());
    let send = || java.try_send(Mode::Sync, &[Message::new("quick-start", "hello")]).remove(0).ok();
    eventually("Java to send", send);
    assert_eq!(java.read("quick-start", 1)[0].body, b"hello");
}

/// Shows that the harness asks nothing of Ogive's brokers that Apache's do not do.
#[test]
#[ignore = "it tests only Apache's programs"]
fn apaches_brokers_lose_nothing_to_a_freeze_or_a_kill() {
    let mut set = start_set(&CONTROLLER, CONTROLLER.namesrv(), "apache", &[]);
    add_apache(&mut set);
    add_apache(&mut set);
    let load = Load::start(&set, "refunds", SENDS_PER_SECOND, |config| config);
    let has_topic = || topics_of(set.members[1].address()).topics.contains_key("refunds");
    eventually("the slave to fetch the topic", || has_topic().then_some(()));

    let outage = set.fail_master(Fault::Freeze, &load);
    set.recover(&outage);
    set.fail_master(Fault::Kill, &load);
    assert_eq!(load.finish().lost_on(set.master().address()), 0);
}

fn start_name_server() -> (Process, Port) {
    let port = Port::reserve();
    let mut process = Process::spawn("ogive namesrv", ogive().args(["namesrv", "--port", &port.number().to_string()]));
    process.wait_for_output(ServerSetup::READY);
    (process, port)
}

/// A set that notices a freeze in half the usual time, and that Apache's slave joins without its usual pauses.
fn start_set<'a>(controller: &'a Controller, namesrv: &str, name: &str, programs: &[Program]) -> ReplicaSet<'a> {
    let mut set = ReplicaSet::new(controller, namesrv, name);
    set.config = set
        .config
        .set("controllerHeartBeatTimeoutMills", 5000)
        .set("syncBrokerMetadataPeriod", 1000)
        .set("haSendHeartbeatInterval", 1000)
        .set("registerNameServerPeriod", 10_000);
    programs.iter().for_each(|&program| set.add(program, Host::LOOPBACK));
    set
}

fn add_apache(set: &mut ReplicaSet<'_>) {
    // Otherwise 5.3.3 can spin on a record that is not confirmed, and then takes 90 s to cut it from its log.
    set.config = set.config.clone().set("readUnCommitted", true);
    set.add(Program::APACHE, Host::LOOPBACK);
}

/// Ends the load, and looks for its messages on every member. Returns why sends have failed.
fn assert_nothing_is_lost(set: &ReplicaSet<'_>, load: Load) -> Vec<String> {
    load.wait_for_acknowledgement(load.mark());
    let outcome = load.finish();
    for member in &set.members {
        assert_eq!(outcome.lost_on(member.address()), 0, "of {} on {}", outcome.acknowledged_count(), member.address());
    }
    outcome.failures
}

fn topics_of(broker: &str) -> TopicTable {
    json::from_slice(&call(broker, RequestCode::GET_ALL_TOPIC_CONFIG, &()).body).unwrap()
}

/// The objects that a command of `ogive` prints.
fn run(set: &ReplicaSet<'_>, arguments: &[&str]) -> Vec<Value> {
    let output = ogive().args(arguments).args(["-n", set.namesrv(), "--json", "--timeout", "60"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
