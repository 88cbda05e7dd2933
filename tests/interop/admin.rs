//! Ogive's admin client on Apache's servers, and Apache's `mqadmin` and brokers on Ogive's.

use futures_lite::future::block_on;
use ogive_smol::admin::{NewTopic, ResetTo};
use ogive_smol::{Admin, AdminConfig, Consumer, ConsumerConfig, Server, ServerConfig, Smol, TestCluster};
use ogive_tests::admin::{check_admin, eventually};
use ogive_tests::apache::{
    Broker, BrokerConfig, Cluster, Java, Member, Message, Mode, Version, check_mqadmin, unique_name,
};
use ogive_tests::troubled_group::check_troubled_group;

#[test]
fn the_admin_client_works_on_apache_4() {
    block_on(check_admin::<Smol>(Cluster::shared(Version::V4).namesrv()));
}

#[test]
fn the_admin_client_works_on_apache_5() {
    block_on(check_admin::<Smol>(Cluster::shared(Version::V5).namesrv()));
}

#[test]
fn a_troubled_group_is_seen_through_on_apache_4() {
    block_on(check_troubled_group::<Smol>(Cluster::shared(Version::V4).namesrv(), true));
}

#[test]
fn a_troubled_group_is_seen_through_on_apache_5() {
    block_on(check_troubled_group::<Smol>(Cluster::shared(Version::V5).namesrv(), false));
}

#[test]
fn a_java_member_tells_its_queues_and_its_filter() {
    for version in Version::ALL {
        let (name_servers, name) = (Cluster::shared(version).namesrv(), unique_name("mixed"));
        let admin = block_on(Admin::start(AdminConfig::new(name_servers))).unwrap();
        block_on(admin.create_topic(NewTopic::new(&name).queue_count(1))).unwrap();
        let _member = Member::join(&Java::new(version, name_servers), &name, &name, false);
        block_on(async {
            let owner = async || admin.lag_report(&name, Some(&name)).await.ok()?.queues.pop()?.owners.ok()?.pop();
            let java_id = eventually::<Smol, _>("an owner", owner).await;

            let config = ConsumerConfig::new(&name).name_servers(name_servers).subscribe_tags(&name, "x");
            let ours = Consumer::start(config).await.unwrap();
            let conflict = async || admin.describe_group(&name).await.unwrap().conflicts.pop();
            let filters = eventually::<Smol, _>("a conflict", conflict).await.filters;
            assert_eq!(filters, [("*".into(), vec![java_id]), ("x".into(), vec![ours.client_id()])].into());
            ours.close().await.unwrap();
        });
    }
}

#[test]
fn mqadmin_of_both_versions_works_on_ogive() {
    for version in Version::ALL {
        check_mqadmin(&Java::new(version, block_on(TestCluster::start()).address()));
    }
}

#[test]
fn a_reset_on_ogive_rewinds_a_running_java_consumer() {
    for version in Version::ALL {
        let (server, topic) = (block_on(Server::start(ServerConfig::default())).unwrap(), unique_name("rewound"));
        let admin = block_on(Admin::start(AdminConfig::new(server.name_servers()))).unwrap();
        block_on(admin.create_topic(NewTopic::new(&topic).queue_count(1))).unwrap();
        let java = Java::new(version, server.name_servers());
        java.send(Mode::Sync, &[Message::new(&topic, "a"), Message::new(&topic, "b")]);
        let _consumer = java.keep_consuming(&topic, 2);

        let pulled = || server.with_broker(|broker, _| broker.stats().messages_out);
        let before = pulled();
        block_on(admin.reset_offsets(&topic, &topic, ResetTo::First)).unwrap();
        block_on(eventually::<Smol, _>("both messages again", async || (pulled() >= before + 2).then_some(())));
    }
}

#[test]
fn apaches_broker_sends_ogives_name_server_a_compressed_registration() {
    for version in Version::ALL {
        let cluster = block_on(TestCluster::start_with([]));
        let config = BrokerConfig::new().set("compressedRegister", true);
        let mut broker = Broker::start(version, cluster.address(), config);
        block_on(check_admin::<Smol>(cluster.address()));
        broker.stop();
        let admin = block_on(Admin::start(AdminConfig::new(cluster.address()))).unwrap();
        block_on(eventually::<Smol, _>("no route", async || admin.list_topics().await.ok().filter(Vec::is_empty)));
    }
}
