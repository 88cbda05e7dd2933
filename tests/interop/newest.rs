//! Ogive's clients on the newest release of Apache's servers, and through its proxy.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use ogive_core::wire::{Encoding, Frame, Head, RequestCode, ResponseCode, WriteFields};
use ogive_tests::admin::{check_admin, failure};
use ogive_tests::apache::{BrokerConfig, Cluster, Proxy, Version, eventually, unique_name};
use ogive_tests::runtimes::{Tokio, block_on_tokio};
use ogive_tests::troubled_group::check_troubled_group;
use ogive_tests::{call, exchange};
use ogive_tokio::admin::{AdminErrorKind, NewGroup, NewTopic, ResetTo, TopicType};
use ogive_tokio::consumer::TraceTopic;
use ogive_tokio::{
    Admin, AdminConfig, Consumer, ConsumerConfig, Credentials, Message, Position, Producer, ProducerConfig,
};
use serde_json::{Map, Value, json};

use crate::consumer::{Inbox, create_topic, send_batch};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Their table does not fit into a frame.
const GROUP_COUNT: usize = 46_000;
const SECRET: &str = "a secret of the test";
const CREATE_USER: RequestCode = RequestCode(3001);
const CREATE_ACL: RequestCode = RequestCode(3006);

/// A broker with the groups `tenant-00000` and on, which creates no others by itself and has ACL 2.0. The user `root`
/// may do everything, and anyone may add users and rights.
static CROWDED: LazyLock<Cluster> = LazyLock::new(|| {
    let provider = |class| format!("org.apache.rocketmq.auth.{class}MetadataProvider");
    let open_requests = format!("{},{}", CREATE_USER.0, CREATE_ACL.0);
    let config = BrokerConfig::new()
        .set("autoCreateSubscriptionGroup", false)
        .set("authenticationEnabled", true)
        .set("authenticationMetadataProvider", provider("authentication.provider.LocalAuthentication"))
        .set("authenticationWhitelist", &open_requests)
        .set("authorizationEnabled", true)
        .set("authorizationMetadataProvider", provider("authorization.provider.LocalAuthorization"))
        .set("authorizationWhitelist", &open_requests)
        .set("initAuthenticationUser", json!({ "username": "root", "password": SECRET }));
    let names = (0..GROUP_COUNT).map(|index| format!("tenant-{index:05}"));
    let groups: Map<_, _> = names.map(|name| (name.clone(), json!({ "groupName": name }))).collect();
    let directory = config.data().join("config");
    fs::create_dir(&directory).unwrap();
    fs::write(directory.join("subscriptionGroup.json"), json!({ "subscriptionGroupTable": groups }).to_string())
        .unwrap();
    Cluster::start(Version::Newest, config)
});

fn shared() -> &'static Cluster {
    Cluster::shared(Version::Newest)
}

fn admin(cluster: &Cluster, user: &str) -> Admin {
    let config = AdminConfig::new(cluster.namesrv()).request_timeout(TIME_LIMIT);
    block_on_tokio(Admin::start(config.credentials(Credentials::new(user, SECRET)))).unwrap()
}

fn consumer_config(namesrv: &str, name: &str) -> ConsumerConfig {
    ConsumerConfig::new(name)
        .name_servers(namesrv)
        .subscribe(name)
        .start_at(Position::First)
        .request_timeout(TIME_LIMIT)
}

#[track_caller]
fn post(cluster: &Cluster, code: RequestCode, fields: &dyn WriteFields, body: &Value) {
    let request = Frame::new(Head::request(Encoding::Json, code, 1), fields).with_body(body.to_string());
    let response = exchange(cluster.broker.address(), &request);
    assert_eq!(response.response_code(), ResponseCode::SUCCESS, "{:?}", response.remark);
}

fn attributes(code: RequestCode, key: &str, name: &str) -> Value {
    let response = call(shared().broker.address(), code, &[(key, name)]);
    serde_json::from_slice::<Value>(&response.body).unwrap()["attributes"].take()
}

#[test]
fn the_admin_client_works() {
    block_on_tokio(check_admin::<Tokio>(shared().namesrv()));
}

#[test]
fn a_troubled_group_is_seen_through() {
    block_on_tokio(check_troubled_group::<Tokio>(shared().namesrv(), false));
}

#[test]
fn a_topic_and_a_group_are_changed_and_keep_their_attributes() {
    let (admin, name) = (admin(shared(), "root"), unique_name("attributes"));
    create_topic(shared().broker.address(), &name, Some("+message.type=FIFO"));
    let group = json!({ "groupName": name, "attributes": { "+priority.factor": "50" } });
    post(shared(), RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, &(), &group);
    block_on_tokio(async {
        admin.create_topic(NewTopic::new(&name).queue_count(1)).await.unwrap();
        admin.create_topic(NewTopic::new(&name).queue_count(2).replace(true)).await.unwrap();
        admin.create_group(NewGroup::new(&name)).await.unwrap();
        admin.create_group(NewGroup::new(&name).max_retries(3).replace(true)).await.unwrap();
        assert_eq!(admin.describe_topic(&name).await.unwrap().queues.len(), 2);
        assert_eq!(admin.describe_group(&name).await.unwrap().max_retries, 3);
    });
    assert_eq!(attributes(RequestCode::GET_TOPIC_CONFIG, "topic", &name), json!({ "message.type": "FIFO" }));
    assert_eq!(
        attributes(RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG, "group", &name),
        json!({ "priority.factor": "50" })
    );
}

#[test]
fn a_topics_type_and_a_groups_order_are_set_and_taken_off() {
    let (admin, name) = (admin(shared(), "root"), unique_name("type"));
    block_on_tokio(async {
        for topic_type in [TopicType::Fifo, TopicType::Unspecified, TopicType::Unspecified, TopicType::Delay] {
            admin.create_topic(NewTopic::new(&name).topic_type(topic_type).replace(true)).await.unwrap();
            assert_eq!(admin.describe_topic(&name).await.unwrap().brokers[0].topic_type, topic_type);
        }
        for is_orderly in [true, false] {
            admin.create_group(NewGroup::new(&name).orderly(is_orderly).replace(true)).await.unwrap();
            assert_eq!(admin.describe_group(&name).await.unwrap().is_orderly, is_orderly);
        }
    });
}

#[test]
fn creating_a_topic_that_the_broker_has_already_gives_it_a_route() {
    let (admin, name) = (admin(shared(), "root"), unique_name("unrouted"));
    block_on_tokio(async {
        admin.create_topic(NewTopic::new(&name)).await.unwrap();
        for replace in [false, true] {
            let deleted = call(shared().namesrv(), RequestCode::DELETE_TOPIC_IN_NAMESRV, &[("topic", &*name)]);
            assert_eq!(deleted.response_code(), ResponseCode::SUCCESS);
            admin.create_topic(NewTopic::new(&name).replace(replace)).await.unwrap();
            assert_eq!(admin.describe_topic(&name).await.unwrap().queues.len(), 8);
        }
    });
}

#[test]
fn an_empty_batch_queue_is_empty() {
    let (admin, name) = (admin(shared(), "root"), unique_name("empty-batch"));
    create_topic(shared().broker.address(), &name, Some("+queue.type=BatchCQ"));
    block_on_tokio(async {
        // A pull from beyond the end is answered at once, where one from the end would be held.
        let config = consumer_config(shared().namesrv(), &name).start_at(Position::Offset(5));
        let consumer = Consumer::start(config).await.unwrap();
        let has_moved =
            async || consumer.status().into_iter().find(|it| *it.queue.topic == name && it.position == Some(0));
        ogive_tests::admin::eventually::<Tokio, _>("the answer to the pull", has_moved).await;
        let queue = admin.describe_topic(&name).await.unwrap().queues.remove(0);
        assert_eq!((queue.start, queue.end), (0, 0));
        consumer.close().await.unwrap();
        assert_eq!(admin.reset_offsets(&name, &name, ResetTo::First).await.unwrap()[0].after, 0);
        assert_eq!(admin.lag(&name, Some(&name)).await.unwrap()[0].lag, 0);
    });
}

#[test]
fn a_retry_copy_and_a_trace_get_through_the_proxy() {
    let (admin, name) = (admin(shared(), "root"), unique_name("proxied"));
    // A message of a packed batch cannot be sent back, so the consumer makes the copy.
    create_topic(shared().broker.address(), &name, Some("+queue.type=BatchCQ"));
    send_batch(shared().broker.address(), &name, &["0", "fail"]);
    let (retries, traces) = (format!("%RETRY%{name}"), unique_name("traces"));
    create_topic(shared().broker.address(), &retries, None);
    create_topic(shared().broker.address(), &traces, Some("+message.type=NORMAL"));

    let proxy = Proxy::start(shared().namesrv());
    let config = consumer_config(&proxy.address(), &name).trace(TraceTopic::Custom(traces.clone()));
    let _inbox = Inbox::start(config);
    for topic in [retries, traces] {
        let end = || block_on_tokio(admin.describe_topic(&topic)).unwrap().queues[0].end;
        eventually(&format!("a message in {topic}"), || (end() > 0).then_some(()));
    }
}

#[test]
fn many_groups_are_listed_and_one_of_them_is_found() {
    let admin = admin(&CROWDED, "root");
    block_on_tokio(async {
        let groups = admin.list_groups().await.unwrap();
        assert_eq!(groups.iter().filter(|group| !group.is_system).count(), GROUP_COUNT);
        assert_eq!(admin.lag("tenant-45999", None).await.unwrap(), []);
        assert_eq!(failure(admin.lag("typo", None).await), Some(AdminErrorKind::NotFound));
    });
}

#[test]
fn a_groups_owner_sees_its_lag_and_its_settings() {
    const GROUP: &str = "tenant-00007";
    let (root, topic) = (admin(&CROWDED, "root"), unique_name("owned"));
    let user = json!({ "username": "owner", "password": SECRET, "userType": "Normal" });
    post(&CROWDED, CREATE_USER, &[("username", "owner")], &user);
    let allow = |resource, actions: &[&str]| json!({ "resource": resource, "actions": actions, "decision": "Allow" });
    let entries = [allow(format!("Group:{GROUP}"), &["Sub", "Get"]), allow(format!("Topic:{topic}"), &["Sub"])];
    let acl = json!({ "subject": "User:owner", "policies": [{ "policyType": "Custom", "entries": entries }] });
    post(&CROWDED, CREATE_ACL, &[("subject", "User:owner")], &acl);

    let owner = admin(&CROWDED, "owner");
    block_on_tokio(async {
        assert_eq!(failure(owner.list_groups().await), Some(AdminErrorKind::Refused));
        assert_eq!(owner.lag(GROUP, None).await.unwrap(), []);

        root.create_topic(NewTopic::new(&topic).queue_count(1)).await.unwrap();
        let config = ProducerConfig::new("root").name_servers(CROWDED.namesrv()).send_timeout(TIME_LIMIT);
        let config = config.request_timeout(TIME_LIMIT).credentials(Credentials::new("root", SECRET));
        Producer::start(config).await.unwrap().send(Message::new(&*topic, "waits")).await.unwrap();
        root.reset_offsets(GROUP, &topic, ResetTo::First).await.unwrap();

        let lag_of_one = async || owner.lag(GROUP, None).await.unwrap().pop().filter(|queue| queue.lag == 1);
        ogive_tests::admin::eventually::<Tokio, _>("the lag", lag_of_one).await;
        let report = owner.lag_report(GROUP, None).await.unwrap();
        let as_root = root.lag_report(GROUP, None).await.unwrap();
        assert_eq!(report.queues[0].oldest_stored_ms, as_root.queues[0].oldest_stored_ms);
        assert_eq!((report.total_lag(), failure(report.retries.waiting)), (Ok(1), Some(AdminErrorKind::Refused)));
        assert_eq!(owner.describe_group(GROUP).await.unwrap().max_retries, 16);
    });
}

#[test]
fn a_consumer_whose_group_the_broker_will_not_create_is_told_to_create_it() {
    let (root, name) = (admin(&CROWDED, "root"), unique_name("uncreated"));
    block_on_tokio(async {
        root.create_topic(NewTopic::new(&name)).await.unwrap();
        let config = consumer_config(CROWDED.namesrv(), &name).credentials(Credentials::new("root", SECRET));
        let error = Consumer::start(config).await.unwrap_err().to_string();
        assert!(error.contains("ogive group create"), "{error}");
    });
}
