//! The admin client on Ogive's own servers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use futures_lite::future::block_on;
use ogive_core::broker::BrokerConfig;
use ogive_core::wire::{Encoding, Frame, Head, RequestCode};
use ogive_driver::Runtime;
use ogive_smol::admin::{
    AdminErrorKind, Check, GroupUpdate, Listed, NewGroup, NewTopic, OffsetReset, ResetTo, Stage, TopicUpdate, Verdict,
};
use ogive_smol::consumer::Position;
use ogive_smol::testing::Fault;
use ogive_smol::{Admin, AdminConfig, Consumer, ConsumerConfig, Message, Producer, ProducerConfig, Smol, TestCluster};
use ogive_tests::admin::{check_admin, eventually, failure};
use ogive_tests::troubled_group::check_troubled_group;
use ogive_tests::{call, exchange};

async fn admin(name_servers: &str) -> Admin {
    Admin::start(AdminConfig::new(name_servers)).await.unwrap()
}

fn broker(cluster: &str, name: &str) -> BrokerConfig {
    BrokerConfig::default().with_cluster_name(cluster).with_name(name)
}

/// The one check that did not pass.
fn trouble(checks: Vec<Check>) -> (Stage, Verdict, String) {
    let troubles: Vec<_> = checks.into_iter().filter(|check| check.verdict != Verdict::Pass).collect();
    let [check] = &troubles[..] else { panic!("{troubles:#?}") };
    (check.stage, check.verdict, format!("{} {}", check.finding, check.advice.as_ref().unwrap()))
}

#[test]
fn every_operation_works_on_every_runtime() {
    async fn check<R: Runtime>() {
        check_admin::<R>(ogive_driver::testing::TestCluster::<R>::start().await.address()).await;
    }
    block_on(check::<Smol>());
    ogive_tests::runtimes::block_on_compio(check::<ogive_compio::Compio>());
    block_on(check::<ogive_async_std::AsyncStd>());
    tokio::runtime::Runtime::new().unwrap().block_on(check::<ogive_tokio::Tokio>());
}

#[test]
fn a_troubled_group_is_seen_through() {
    block_on(async { check_troubled_group::<Smol>(TestCluster::start().await.address(), false).await });
}

#[test]
fn a_group_that_fails_every_message_has_no_lag_but_its_retries_are_shown() {
    const COUNT: u64 = 20_000;
    block_on(async {
        let cluster = TestCluster::start().await;
        let admin = admin(cluster.address()).await;
        let producer = Producer::start(ProducerConfig::new("P").name_servers(cluster.address())).await.unwrap();
        for _ in 0..COUNT / 1000 {
            producer.send_batch((0..1000).map(|_| Message::new("T", "body"))).await.unwrap();
        }
        let config = ConsumerConfig::new("G").name_servers(cluster.address()).subscribe("T");
        let consumer = Consumer::start(config.start_at(Position::First).first_retry_level(18)).await.unwrap();
        for _ in 0..COUNT {
            consumer.receive().await.unwrap().unwrap().retry();
        }
        let figures_become = async |expected: [u64; 3]| {
            let have_become = async || {
                let report = admin.lag_report("G", Some("T")).await.unwrap();
                ([report.total_lag(), report.retries.waiting, report.retries.due] == expected.map(Ok)).then_some(())
            };
            eventually::<Smol, _>(&format!("lag, waiting and due retries of {expected:?}"), have_become).await;
        };
        figures_become([0, COUNT, 0]).await;

        consumer.close().await.unwrap();
        cluster.advance_clock(Duration::from_secs(3 * 60 * 60));
        figures_become([0, 0, COUNT]).await;
    });
}

#[test]
fn a_report_without_one_broker_has_the_others_queues_and_no_totals() {
    block_on(async {
        let mut cluster = TestCluster::start_with([broker("east", "a"), broker("east", "b")]).await;
        let admin = admin(cluster.address()).await;
        admin.create_topic(NewTopic::new("T").queue_count(1)).await.unwrap();
        admin.create_group(NewGroup::new("G")).await.unwrap();
        cluster.broker(0).inject(Fault::disconnect().on_all_requests());

        let report = admin.lag_report("G", Some("T")).await.unwrap();
        assert_eq!(Vec::from_iter(report.queues.iter().map(|it| &*it.progress.queue.broker)), ["b"]);
        for total in [report.total_lag(), report.retries.waiting, report.retries.due] {
            assert!(total.unwrap_err().to_string().starts_with("broker a at"));
        }
        cluster.broker(1).inject(Fault::disconnect().on_all_requests());
        assert_eq!(failure(admin.lag_report("G", None).await), Some(AdminErrorKind::Unreachable));
    });
}

#[test]
fn a_queue_needs_its_broker_named_if_the_topic_is_on_two() {
    block_on(async {
        let cluster = TestCluster::start_with([broker("east", "a"), broker("east", "b")]).await;
        let admin = admin(cluster.address()).await;
        admin.create_topic(NewTopic::new("T").queue_count(2)).await.unwrap();
        admin.create_group(NewGroup::new("G")).await.unwrap();
        let reset = OffsetReset::new("G", "T", ResetTo::Last).queue_id(1);
        assert_eq!(failure(admin.apply_reset(reset.clone()).await), Some(AdminErrorKind::InvalidInput));
        let moved = admin.apply_reset(reset.broker("b")).await.unwrap();
        assert_eq!(Vec::from_iter(moved.iter().map(|it| (&*it.queue.broker, it.queue.id))), [("b", 1)]);
    });
}

#[test]
fn an_update_creates_nothing_on_a_broker_that_lacks_the_topic() {
    block_on(async {
        let cluster = TestCluster::start_with([broker("east", "a"), broker("east", "b")]).await;
        let admin = admin(cluster.address()).await;
        admin.create_topic(NewTopic::new("T").broker("b")).await.unwrap();
        let update = TopicUpdate::new("T").queue_count(9);
        assert_eq!(failure(admin.update_topic(update.clone().broker("a")).await), Some(AdminErrorKind::NotFound));
        let changed = admin.update_topic(update).await.unwrap().remove(0).after;
        assert_eq!(admin.describe_topic("T").await.unwrap().brokers, [changed]);
    });
}

#[test]
fn a_change_goes_to_one_cluster_which_must_be_named_if_there_are_two() {
    block_on(async {
        let cluster = TestCluster::start_with([broker("east", "a"), broker("east", "b"), broker("west", "c")]).await;
        let (admin, topic) = (admin(cluster.address()).await, || NewTopic::new("T").queue_count(1));
        assert_eq!(failure(admin.create_topic(topic()).await), Some(AdminErrorKind::InvalidInput));
        assert_eq!(failure(admin.create_topic(topic().cluster("north")).await), Some(AdminErrorKind::NotFound));
        assert_eq!(
            failure(admin.create_topic(topic().cluster("east").broker("c")).await),
            Some(AdminErrorKind::NotFound)
        );
        assert_eq!(admin.create_topic(topic().cluster("east").broker("b")).await.unwrap(), ["b"]);
        assert_eq!(admin.create_topic(topic().cluster("east")).await.unwrap(), ["a", "b"]);
        assert_eq!(admin.create_topic(topic().cluster("west")).await.unwrap(), ["c"]);

        admin.create_group(NewGroup::new("G").cluster("east")).await.unwrap();
        assert_eq!(admin.lag("G", Some("T")).await.unwrap().len(), 3);
        assert_eq!(admin.reset_offsets("G", "T", ResetTo::First).await.unwrap().len(), 2);

        assert_eq!(failure(admin.delete_topic("T", None).await), Some(AdminErrorKind::InvalidInput));
        assert_eq!(admin.delete_topic("T", Some("east")).await.unwrap(), ["a", "b"]);
        assert_eq!(admin.describe_topic("T").await.unwrap().brokers[0].broker, "c");
    });
}

#[test]
fn changes_survive_a_crash_and_a_topic_created_again_is_empty() {
    block_on(async {
        let mut cluster = TestCluster::start().await;
        let admin = admin(cluster.address()).await;
        let producer = Producer::start(ProducerConfig::new("P").name_servers(cluster.address())).await.unwrap();
        admin.create_group(NewGroup::new("G").max_retries(2)).await.unwrap();
        for topic in ["kept", "renewed"] {
            admin.create_topic(NewTopic::new(topic).queue_count(1)).await.unwrap();
            producer.send(Message::new(topic, "body")).await.unwrap();
            admin.reset_offsets("G", topic, ResetTo::Last).await.unwrap();
        }
        admin.delete_topic("renewed", None).await.unwrap();
        admin.create_topic(NewTopic::new("renewed").queue_count(1)).await.unwrap();

        cluster.broker(0).kill().await;
        cluster.broker(0).restart().await;
        let admin = self::admin(cluster.address()).await;
        assert_eq!(admin.describe_group("G").await.unwrap().max_retries, 2);
        for (topic, offset) in [("kept", 1), ("renewed", 0)] {
            let lag = admin.lag("G", Some(topic)).await.unwrap().remove(0);
            assert_eq!((lag.committed, lag.end), (offset, offset), "{topic}");
        }
    });
}

#[test]
fn a_change_to_a_group_keeps_its_attributes() {
    block_on(async {
        let mut cluster = TestCluster::start().await;
        let (admin, broker) = (admin(cluster.address()).await, cluster.broker(0).address());
        let head = Head::request(Encoding::Json, RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, 1);
        exchange(
            &broker,
            &Frame::new(head, &()).with_body(r#"{"groupName":"G","attributes":{"priority.factor":"50"}}"#),
        );
        admin.create_group(NewGroup::new("G").max_retries(3).replace(true)).await.unwrap();

        let answer = call(&broker, RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG, &[("group", "G")]);
        let group: serde_json::Value = serde_json::from_slice(&answer.body).unwrap();
        assert!(group["retryMaxTimes"] == 3 && group["attributes"]["priority.factor"] == "50", "{group}");
    });
}

#[test]
fn a_silent_name_server_does_not_hold_up_a_question() {
    block_on(async {
        let (cluster, silent) = (TestCluster::start().await, TcpListener::bind("127.0.0.1:0").unwrap());
        let config = AdminConfig::new(format!("{};{}", silent.local_addr().unwrap(), cluster.address()));
        let admin = Admin::start(config.request_timeout(Duration::MAX)).await.unwrap();
        assert_eq!(admin.list_brokers().await.unwrap().len(), 1);
    });
}

#[test]
fn a_failing_broker_is_named_and_the_others_are_still_changed() {
    block_on(async {
        let mut cluster = TestCluster::start_with([broker("east", "a"), broker("east", "b")]).await;
        let admin = admin(cluster.address()).await;
        cluster.broker(0).inject(Fault::answer(16).on_all_requests());
        let error = admin.create_topic(NewTopic::new("T")).await.unwrap_err();
        let expected = format!("broker a at {} answered 16 (NO_PERMISSION)", cluster.broker(0).address());
        assert!(error.kind() == AdminErrorKind::Refused && error.to_string().starts_with(&expected), "{error}");
        assert_eq!(admin.describe_topic("T").await.unwrap().brokers[0].broker, "b");

        cluster.broker(0).inject(Fault::disconnect().on_all_requests());
        let outcomes = admin.list_brokers().await.unwrap().into_iter().map(|broker| failure(broker.figures));
        assert_eq!(Vec::from_iter(outcomes), [Some(AdminErrorKind::Unreachable), None]);
        cluster.broker(0).heal();
        assert_eq!(admin.create_topic(NewTopic::new("T")).await.unwrap(), ["a", "b"]);
    });
}

#[test]
fn an_id_leads_only_to_brokers_that_the_name_server_lists() {
    block_on(async {
        let (cluster, bystander) = (TestCluster::start().await, TcpListener::bind("127.0.0.1:0").unwrap());
        let id = format!("7F000001{:08X}{:016X}", bystander.local_addr().unwrap().port(), 0);
        assert_eq!(admin(cluster.address()).await.find_by_id(&id, None).await.unwrap(), []);
        bystander.set_nonblocking(true).unwrap();
        assert!(bystander.accept().is_err());
    });
}

#[test]
fn bad_arguments_are_refused_before_anything_is_asked() {
    block_on(async {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let admin = admin(&silent.local_addr().unwrap().to_string()).await;
        let failures = [
            failure(admin.create_topic(NewTopic::new("a b")).await),
            failure(admin.create_topic(NewTopic::new("T").queue_count(0)).await),
            failure(admin.create_group(NewGroup::new("")).await),
            failure(admin.find_by_id("not an id", None).await),
            failure(admin.find_by_key("T", "").await),
            failure(admin.diagnose(Some("../T")).await),
        ];
        assert_eq!(failures, [Some(AdminErrorKind::InvalidInput); 6]);
    });
}

#[test]
fn an_operation_ends_when_its_runtime_does() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let config = AdminConfig::new(silent.local_addr().unwrap().to_string());
    let admin = runtime.block_on(ogive_tokio::Admin::start(config)).unwrap();
    let (result, ()) = block_on(futures_lite::future::zip(admin.list_topics(), async { drop(runtime) }));
    assert_eq!(failure(result), Some(AdminErrorKind::Stopped));
}

#[test]
fn the_doctor_tells_the_ways_in_which_a_name_server_can_be_wrong() {
    block_on(async {
        let (mut cluster, empty) = (TestCluster::start().await, TestCluster::start_with([]).await);
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        for (address, timeout_ms, advice) in [
            (silent.local_addr().unwrap().to_string(), 50, "that a name server runs there"),
            (cluster.broker(0).address(), 60_000, "looks like a broker's port"),
            (empty.address().to_owned(), 60_000, "no broker has registered"),
        ] {
            let admin =
                Admin::start(AdminConfig::new(&address).request_timeout(Duration::from_millis(timeout_ms))).await;
            let (stage, verdict, text) = trouble(admin.unwrap().diagnose(Some("T")).await.unwrap());
            assert_eq!((stage, verdict), (Stage::NameServer, Verdict::Failure));
            assert!(text.contains(&address) && text.contains(advice), "{text}");
        }
    });
}

#[test]
fn the_doctor_finds_a_missing_topic_and_one_that_it_may_be_meant_for() {
    block_on(async {
        let cluster = TestCluster::start_with([BrokerConfig::default().with_auto_create_topics(false)]).await;
        let admin = admin(cluster.address()).await;
        admin.create_topic(NewTopic::new("shop%Orders")).await.unwrap();
        let (stage, verdict, text) = trouble(admin.diagnose(Some("orders")).await.unwrap());
        assert_eq!((stage, verdict), (Stage::Route, Verdict::Failure));
        assert!(text.contains("\"shop%Orders\"") && text.contains("ogive topic create orders"), "{text}");
    });
}

#[test]
fn the_doctor_finds_name_servers_that_disagree() {
    block_on(async {
        let (first, second) = (TestCluster::start().await, TestCluster::start().await);
        admin(first.address()).await.create_topic(NewTopic::new("T")).await.unwrap();
        let both = admin(&format!("{};{}", first.address(), second.address())).await;
        let (stage, verdict, text) = trouble(both.diagnose(Some("T")).await.unwrap());
        assert_eq!((stage, verdict), (Stage::Route, Verdict::Failure));
        assert!(text.contains(second.address()) && text.contains("namesrvAddr"), "{text}");
    });
}

#[test]
fn the_doctor_finds_an_advertised_address_that_leads_nowhere_or_to_another_broker() {
    block_on(async {
        let mut cluster = TestCluster::start_with([broker("east", "a"), broker("east", "b")]).await;
        let (a, b) = (cluster.broker(0).address(), cluster.broker(1).address());
        let misled = Admin::start(AdminConfig::new(cluster.address()).rewrite_address(&a, &b)).await.unwrap();
        cluster.broker(0).inject(Fault::disconnect().on_all_requests());
        for (admin, finding) in
            [(admin(cluster.address()).await, "connection was lost"), (misled, "another broker, \"b\"")]
        {
            let (stage, verdict, text) = trouble(admin.diagnose(None).await.unwrap());
            assert_eq!((stage, verdict), (Stage::Broker, Verdict::Failure));
            assert!([finding, &a, "brokerIP1"].iter().all(|piece| text.contains(piece)), "{text}");
        }
    });
}

#[test]
fn the_name_servers_can_come_from_a_url() {
    block_on(async {
        let cluster = TestCluster::start().await;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = AdminConfig::new("").name_server_url(format!("http://{}/nsaddr", listener.local_addr().unwrap()));
        let response = format!("HTTP/1.1 200 OK\r\n\r\n{}\r\n", cluster.address());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
            stream.write_all(response.as_bytes()).unwrap();
        });
        assert_eq!(Admin::start(config).await.unwrap().list_brokers().await.unwrap().len(), 1);
    });
}

#[test]
fn a_client_in_a_namespace_sees_its_own_topics_and_groups_by_their_bare_names() {
    block_on(async {
        let cluster = TestCluster::start().await;
        let plain = admin(cluster.address()).await;
        let tenant = Admin::start(AdminConfig::new(cluster.address()).namespace("ns")).await.unwrap();
        plain.create_topic(NewTopic::new("other")).await.unwrap();
        tenant.create_topic(NewTopic::new("T").queue_count(1)).await.unwrap();
        tenant.create_group(NewGroup::new("G")).await.unwrap();
        let own = |all: Vec<Listed>| Vec::from_iter(all.into_iter().filter(|one| !one.is_system).map(|one| one.name));
        assert_eq!(own(plain.list_topics().await.unwrap()), ["ns%T", "other"]);
        assert_eq!(own(tenant.list_topics().await.unwrap()), ["T"]);
        assert_eq!(own(plain.list_groups().await.unwrap()), ["ns%G"]);
        assert_eq!(own(tenant.list_groups().await.unwrap()), ["G"]);

        let config = ProducerConfig::new("P").name_servers(cluster.address()).namespace("ns");
        let producer = Producer::start(config).await.unwrap();
        let receipt = producer.send(Message::new("T", "body").with_key("k")).await.unwrap();
        let queue = receipt.queue();
        assert_eq!(tenant.find_by_key("T", "k").await.unwrap()[0].queue, *queue);
        assert_eq!(tenant.find_by_id(receipt.unique_key().as_str(), Some("T")).await.unwrap()[0].queue, *queue);
        assert_eq!(tenant.reset_offsets("G", "T", ResetTo::Last).await.unwrap()[0].queue, *queue);
        assert_eq!(tenant.lag("G", Some("T")).await.unwrap()[0].queue, *queue);
        assert_eq!(tenant.lag_report("G", Some("T")).await.unwrap().queues[0].progress.queue, *queue);
        assert_eq!(tenant.preview_group_deletion("G", None).await.unwrap().offsets[0].queue, *queue);
        assert_eq!(tenant.preview_topic_deletion("T", None).await.unwrap().unconsumed, [("G".into(), 0)].into());
        tenant.update_topic(TopicUpdate::new("T").writable(false).dry_run(true)).await.unwrap();
        tenant.update_group(GroupUpdate::new("G").max_retries(1)).await.unwrap();
        let details = tenant.describe_topic("T").await.unwrap();
        assert_eq!((&details.queues[0].queue, &details.groups[..]), (queue, &["G".to_owned()][..]));
        assert_eq!(tenant.describe_group("G").await.unwrap().brokers.len(), 1);
        assert!(tenant.diagnose(Some("T")).await.unwrap().iter().all(|check| check.verdict != Verdict::Failure));

        tenant.delete_group("G", None).await.unwrap();
        tenant.delete_topic("T", None).await.unwrap();
        assert_eq!(own(plain.list_topics().await.unwrap()), ["other"]);
    });
}
