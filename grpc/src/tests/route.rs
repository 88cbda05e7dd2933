use ogive_driver::admin::NewTopic;
use ogive_driver::server::{Server, ServerConfig};

use super::*;

/// The status, and each broker with its address.
async fn route(client: &Client, topic: &str, dialled: &[&str]) -> (i32, Vec<String>) {
    let addresses = dialled.iter().map(|&host| Address { host: host.into(), port: 30_081 }).collect();
    let request =
        QueryRouteRequest { topic: named(topic), dialled: Some(Endpoints { scheme: scheme::DOMAIN_NAME, addresses }) };
    let response: QueryRouteResponse = client.call("QueryRoute", &request).await;
    let show = |broker: Broker| {
        let Address { host, port } = broker.endpoints.unwrap().addresses.remove(0);
        format!("{} {host}:{port}", broker.name)
    };
    let mut brokers: Vec<_> = response.queues.into_iter().flat_map(|queue| queue.broker).map(show).collect();
    brokers.sort();
    brokers.dedup();
    (response.status.code, brokers)
}

#[tokio::test(start_paused = true)]
async fn a_route_gives_the_address_that_was_dialled_unless_one_is_set() {
    let (cluster, client) = start().await;
    assert_eq!(route(&client, TOPIC, &["mapped"]).await, (code::OK, vec!["broker-a mapped:30081".into()]));
    assert_eq!(route(&client, TOPIC, &["one", "two"]).await.1, [format!("broker-a {}", cluster.grpc_address())]);

    let broker = BrokerConfig::default().with_port(0).with_grpc_advertised_address("mq.example:443");
    let server =
        Server::<Tokio>::start(ServerConfig::default().broker(broker).grpc(Grpc::<Tokio>::new())).await.unwrap();
    let port = server.with_broker(|broker, _| broker.config().grpc_port().unwrap());
    let client = Client::connect(&format!("127.0.0.1:{port}")).await;
    assert_eq!(route(&client, TOPIC, &["mapped"]).await.1, ["broker-a mq.example:443"]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_is_created_only_if_the_broker_allows_that() {
    let (_cluster, client) = start_with([BrokerConfig::default().with_auto_create_topics(false)]).await;
    assert_eq!(route(&client, TOPIC, &[]).await.0, code::TOPIC_NOT_FOUND);
    assert_eq!(client.send_all([message("a")]).await.status.code, code::TOPIC_NOT_FOUND);
    for topic in ["", "a b", "TBW102", "rmq_sys_pop_journal"] {
        assert_eq!(route(&client, topic, &[]).await.0, code::ILLEGAL_TOPIC);
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_has_the_masters_that_are_up_and_serve_grpc() {
    let (mut cluster, client) = start_with(["a", "b"].map(|name| BrokerConfig::default().with_name(name))).await;
    let without = BrokerConfig::default().with_name("c").with_port(0).with_name_servers(vec![cluster.address().into()]);
    let _without = Server::<Tokio>::start(ServerConfig::default().broker(without).without_name_server()).await.unwrap();
    admin(&cluster).await.create_topic(NewTopic::new(TOPIC)).await.unwrap();

    let expected = ["a mapped:30081".into(), format!("b {}", cluster.broker(1).grpc_address())];
    assert_eq!(route(&client, TOPIC, &["mapped"]).await.1, expected);
    // Each broker has a topic of its own name.
    assert_eq!(route(&client, "c", &[]).await.0, code::FORBIDDEN);
    cluster.broker(1).stop().await;
    assert_eq!(route(&client, TOPIC, &["mapped"]).await.1, expected[..1]);
}

#[tokio::test(start_paused = true)]
async fn the_brokers_of_a_route_take_turns() {
    let (cluster, client) = start_with(["a", "b"].map(|name| BrokerConfig::default().with_name(name))).await;
    admin(&cluster).await.create_topic(NewTopic::new(TOPIC).queue_count(2)).await.unwrap();
    let request = QueryRouteRequest { topic: named(TOPIC), dialled: None };
    let response: QueryRouteResponse = client.call("QueryRoute", &request).await;
    let queues = response.queues.into_iter().map(|queue| format!("{}{}", queue.broker.unwrap().name, queue.id));
    assert_eq!(Vec::from_iter(queues), ["a0", "b0", "a1", "b1"]);
}
