//! The admin machine against answers that only Apache's servers give, on the network of `ogive-sim`.

mod groups;
mod lag_report;
mod messages;
mod one_queue;
mod queues;
mod replicas;
mod settings;
mod topic_types;

use std::collections::BTreeMap;

use ogive_core::Machine;
use ogive_core::admin::{
    Admin, AdminConfig, AdminError, AdminErrorKind, NewTopic, Operation, QueueReset, ResetTo, Verdict,
};
use ogive_core::message::Queue;
use ogive_core::wire::{Encoding, Frame, Head, Language, RequestCode, ResponseCode, WriteFields};
use ogive_sim::network::{Network, PeerEvent, ScriptedPeer};

const CLUSTER: &str = r#"{"brokerAddrTable":{"b":{"brokerName":"b","cluster":"C","brokerAddrs":{0:"10.0.0.1:1"}}}}"#;
/// As a read-only broker registers a topic of two queues, whatever the topic itself allows.
const ROUTE: &str = r#"{"brokerDatas":[{"brokerName":"b","brokerAddrs":{0:"10.0.0.1:1"}}],
    "queueDatas":[{"brokerName":"b","perm":4,"readQueueNums":2,"writeQueueNums":2}]}"#;

fn response(code: ResponseCode, fields: &dyn WriteFields) -> Frame {
    Frame::new(Head::request(Encoding::Json, RequestCode(0), 0).response(code), fields)
}

fn body(json: &str) -> Frame {
    response(ResponseCode::SUCCESS, &()).with_body(json.to_string())
}

/// A table of offsets that has `value` for the first queue of the topic `T`.
fn of_queue_0(value: &str) -> String {
    format!(r#"{{"offsetTable":{{{{"brokerName":"b","queueId":0,"topic":"T"}}:{value}}}}}"#)
}

/// Runs an operation on a cluster of one broker. Gives its result, and the requests that `serve` left unanswered.
fn run<T>(
    operation: Operation<T>,
    serve: impl Fn(RequestCode) -> Option<Frame>,
) -> (Result<T, AdminError>, Vec<Frame>) {
    run_by_request(operation, |request| serve(request.request_code()))
}

/// Like [`run`], for answers that depend on more than the request's code.
fn run_by_request<T>(
    operation: Operation<T>,
    mut serve: impl FnMut(&Frame) -> Option<Frame>,
) -> (Result<T, AdminError>, Vec<Frame>) {
    let mut changes = Vec::new();
    let result = run_by_address(operation, "ns:1", |_, request| {
        serve(request).or_else(|| usual_response(request.request_code())).or_else(|| {
            changes.push(request.clone());
            Some(body(""))
        })
    });
    (result, changes)
}

/// Runs an operation against servers that `serve` plays, given the address that was dialled. `None` is silence.
fn run_by_address<T>(
    operation: Operation<T>,
    name_servers: &str,
    mut serve: impl FnMut(&str, &Frame) -> Option<Frame>,
) -> Result<T, AdminError> {
    let mut network = Network::new(1);
    let mut servers = ScriptedPeer::new(&mut network, [10, 0, 0, 1]);
    let node = network.add_node([10, 0, 0, 2]);
    let mut admin = Admin::new(AdminConfig::new(name_servers)).unwrap();
    admin.start(network.now(node), operation);

    let mut addresses = BTreeMap::new();
    loop {
        network.drive(node, &mut admin);
        match servers.poll(&mut network) {
            Some(PeerEvent::Dialled(socket, address)) => {
                addresses.insert(socket, address);
                servers.accept(&mut network, socket);
            }
            Some(PeerEvent::Frame(socket, request)) => {
                if let Some(mut response) = serve(&addresses[&socket], &request) {
                    response.head.opaque = request.head.opaque;
                    servers.send(&mut network, socket, response.encode());
                }
            }
            Some(_) => {}
            None => match admin.poll_event() {
                Some(finished) => return finished.result,
                None => network.advance_to(network.next_turn(node).expect("the operation waits for something")),
            },
        }
    }
}

/// Each queue with its offset before and after.
fn moves(resets: Vec<QueueReset>) -> Vec<(Queue, u64, u64)> {
    resets.into_iter().map(|reset| (reset.queue, reset.before, reset.after)).collect()
}

fn usual_response(code: RequestCode) -> Option<Frame> {
    match code {
        RequestCode::GET_BROKER_CLUSTER_INFO => Some(body(CLUSTER)),
        RequestCode::GET_ROUTEINFO_BY_TOPIC => Some(body(ROUTE)),
        RequestCode::GET_BROKER_RUNTIME_INFO => Some(body("{}")),
        RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => Some(body(r#"{"subscriptionGroupTable":{"G":{}}}"#)),
        _ => None,
    }
}

#[test]
fn a_topic_is_compared_with_the_brokers_own_settings_and_keeps_those_that_are_not_named() {
    let apache_4 = |code| match code {
        RequestCode::GET_BROKER_RUNTIME_INFO => {
            let head = Head { language: Language::JAVA, version: 393, ..body("").head };
            Some(Frame::new(head, &()))
        }
        RequestCode::GET_TOPIC_CONFIG => panic!("Apache 4.9.0 would never answer"),
        RequestCode::GET_ALL_TOPIC_CONFIG => Some(body(
            r#"{"topicConfigTable":{"T":{"readQueueNums":2,"writeQueueNums":2,"order":true,"topicFilterType":"MULTI_TAG"}}}"#,
        )),
        _ => None,
    };
    let (same, changes) = run(Operation::create_topic(NewTopic::new("T").queue_count(2)), apache_4);
    assert_eq!((same.unwrap(), changes.len()), (vec!["b".into()], 0));

    let (_, changes) = run(Operation::create_topic(NewTopic::new("T").queue_count(3).replace(true)), apache_4);
    let sent = ["readQueueNums", "order", "topicFilterType"].map(|key| changes[0].fields.get(key));
    assert_eq!(sent, ["3", "true", "MULTI_TAG"].map(Some));
}

#[test]
fn a_topic_that_the_name_server_has_yet_to_hear_of_is_registered_and_ends_as_it_was() {
    let serve = |code| match code {
        RequestCode::GET_ROUTEINFO_BY_TOPIC => Some(response(ResponseCode::TOPIC_NOT_EXIST, &())),
        RequestCode::GET_TOPIC_CONFIG => Some(body(r#"{"readQueueNums":64,"writeQueueNums":64}"#)),
        _ => None,
    };
    let (result, changes) = run(Operation::create_topic(NewTopic::new("T")), serve);
    assert_eq!((result.unwrap_err().kind(), changes.len()), (AdminErrorKind::AlreadyExists, 0));
    let (result, changes) = run(Operation::create_topic(NewTopic::new("T").queue_count(64)), serve);
    assert_eq!(result.unwrap(), ["b"]);
    assert!(changes.iter().all(|change| change.fields.get("readQueueNums") == Some("64")));
    // Apache 5.x registers nothing for the first of these, as it changes nothing.
    let taggings = Vec::from_iter(changes.iter().map(|change| change.fields.get("topicFilterType").unwrap()));
    assert_eq!(taggings, ["SINGLE_TAG", "MULTI_TAG", "SINGLE_TAG"]);
}

#[test]
fn a_reset_is_committed_directly_if_the_running_consumers_do_not_read_the_topic() {
    let (result, changes) = run(Operation::reset_offsets("G", "T", ResetTo::Last), |code| match code {
        RequestCode::GET_CONSUME_STATS | RequestCode::INVOKE_BROKER_TO_RESET_OFFSET => Some(body("{}")),
        RequestCode::QUERY_CONSUMER_OFFSET => Some(response(ResponseCode::SUCCESS, &[("offset", "3")])),
        RequestCode::GET_MAX_OFFSET => Some(response(ResponseCode::SUCCESS, &[("offset", "9")])),
        _ => None,
    });
    assert_eq!(moves(result.unwrap()), [0, 1].map(|id| (Queue::new("T", "b", id), 3, 9)));
    assert_eq!(Vec::from_iter(changes.iter().map(|change| change.fields.get("commitOffset"))), [Some("9"); 2]);
}

#[test]
fn a_denied_lookup_by_id_is_not_taken_for_a_missing_message() {
    let find = |remark: &str| {
        let refusal = response(ResponseCode::SYSTEM_ERROR, &()).with_remark(remark);
        let operation = Operation::find_by_id("0A000001000000010000000000000000", None);
        run(operation, |code| (code == RequestCode::VIEW_MESSAGE_BY_ID).then(|| refusal.clone())).0
    };
    assert_eq!(find("can not find message by the offset, 0"), Ok(vec![]));
    let denied = find("org.apache.rocketmq.acl.common.AclException: No accessKey is configured");
    assert_eq!(denied.unwrap_err().kind(), AdminErrorKind::Refused);
}

#[test]
fn a_static_topic_is_named_as_such_and_left_alone() {
    let route = body(r#"{"topicQueueMappingByBroker":{"b":{"currIdMap":{1:0}}}}"#);
    let serve = |code| (code == RequestCode::GET_ROUTEINFO_BY_TOPIC).then(|| route.clone());
    let (result, changes) = run(Operation::create_topic(NewTopic::new("T").replace(true)), serve);
    assert!(result.unwrap_err().to_string().contains("static") && changes.is_empty());

    let check = run(Operation::diagnose(Some("T")), serve).0.unwrap().pop().unwrap();
    assert_eq!((check.verdict, check.advice.as_deref()), (Verdict::Failure, Some("Use an ordinary topic.")));
}

#[test]
fn a_reset_announces_a_language_that_old_brokers_know() {
    let (result, _) =
        run_by_request(Operation::reset_offsets("G", "T", ResetTo::First), |request| match request.request_code() {
            RequestCode::GET_CONSUME_STATS => Some(body(&of_queue_0(r#"{"consumerOffset":3}"#))),
            RequestCode::INVOKE_BROKER_TO_RESET_OFFSET if request.head.language == Language::RUST => {
                Some(response(ResponseCode::SYSTEM_ERROR, &()).with_remark("java.lang.NullPointerException"))
            }
            RequestCode::INVOKE_BROKER_TO_RESET_OFFSET => Some(body(&of_queue_0("1"))),
            _ => None,
        });
    assert_eq!(moves(result.unwrap()), [(Queue::new("T", "b", 0), 3, 1)]);
}

#[test]
fn the_system_topics_of_5_5_are_marked_as_such() {
    let names = r#"{"topicList":["RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC","RMQ_SYS_ROCKSDB_TRANS_OP_HALF_TOPIC",
        "CHECKPOINT_TOPIC","rmq_sys_wheel_timer","DefaultHeartBeatSyncerTopic","orders"]}"#;
    let serve = |code| (code == RequestCode::GET_ALL_TOPIC_LIST_FROM_NAMESERVER).then(|| body(names));
    let topics = run(Operation::list_topics(), serve).0.unwrap();
    assert_eq!(Vec::from_iter(topics.iter().filter(|topic| !topic.is_system).map(|topic| &topic.name)), ["orders"]);
}

#[test]
fn a_topic_is_found_on_a_later_page() {
    let (result, _) = run_by_request(Operation::apply_topic(NewTopic::new("T").replace(true)), |request| {
        let page = |table: &str| {
            let body = format!(r#"{{"topicConfigTable":{table}}}"#);
            Some(response(ResponseCode::SUCCESS, &[("totalTopicNum", "2")]).with_body(body))
        };
        match (request.request_code(), request.fields.get("topicSeq")) {
            (RequestCode::GET_TOPIC_CONFIG, _) => Some(response(ResponseCode::SYSTEM_ERROR, &())),
            (RequestCode::GET_ALL_TOPIC_CONFIG, Some("1")) => page(r#"{"T":{"readQueueNums":5}}"#),
            (RequestCode::GET_ALL_TOPIC_CONFIG, _) => page(r#"{"A":{}}"#),
            _ => None,
        }
    });
    assert_eq!(result.unwrap()[0].after.read_queue_count, 5);
}

#[test]
fn a_reset_commits_in_other_queues_only_once_the_first_commit_is_done() {
    let mut asked = Vec::new();
    let (result, _) = run_by_request(Operation::reset_offsets("G", "T", ResetTo::Last), |request| {
        asked.extend(request.fields.get("queueId").map(String::from));
        match request.request_code() {
            RequestCode::GET_CONSUME_STATS => Some(body("{}")),
            RequestCode::QUERY_CONSUMER_OFFSET | RequestCode::GET_MAX_OFFSET => {
                Some(response(ResponseCode::SUCCESS, &[("offset", "9")]))
            }
            _ => None,
        }
    });
    assert_eq!(result.unwrap().len(), 2);
    assert_eq!(asked, ["0", "0", "0", "1", "1", "1"]);
}
