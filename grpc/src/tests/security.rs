use ogive_core::acl::Rules;
use ogive_driver::server::{Server, ServerConfig};
use tonic::Code;

use super::*;

/// The HMAC-SHA1 of `20260101T120000Z` under `a long secret`, from Python's `hmac`.
const SIGNATURE: &str = "28d46948a2b794d239729a1061ac8709435cf68d";

fn sign(client: &mut Client, access_key: &str, date_time: &str) {
    let authorization =
        format!("MQv2-HMAC-SHA1 Credential={access_key}, SignedHeaders=x-mq-date-time, Signature={SIGNATURE}");
    client.headers.truncate(1);
    client.headers.extend([("authorization", authorization), ("x-mq-date-time", date_time.into())]);
}

#[tokio::test(start_paused = true)]
async fn a_call_needs_the_signature_and_the_rights_of_an_account() {
    let accounts = r#"{"accounts": [
        {"accessKey": "checkout", "secretKey": "a long secret", "topicPerms": ["orders=PUB"]},
        {"accessKey": "invoices", "secretKey": "a long secret", "defaultTopicPerm": "SUB", "groupPerms": ["billing=SUB"]}
    ]}"#;
    let mut rules = Rules::default();
    rules.add(serde_json::from_str(accounts).unwrap()).unwrap();
    let config = ServerConfig::default().grpc(Grpc::<Tokio>::new()).setup(|broker| broker.set_access_rules(rules));
    let server = Server::<Tokio>::start(config).await.unwrap();
    let mut client = Client::connect(&server.grpc_address().unwrap()).await;

    assert_eq!(client.send_all([message("unsigned")]).await.status.code, code::UNAUTHORIZED);
    assert_eq!(client.open("Telemetry").await.next::<TelemetryCommand>().await, Err(Code::Unauthenticated));
    for (account, date_time) in
        [("checkout", "20260101T120001Z"), ("nobody", "20260101T120000Z"), ("invoices", "20260101T120000Z")]
    {
        sign(&mut client, account, date_time);
        assert_eq!(client.send_all([message("denied")]).await.status.code, code::UNAUTHORIZED);
    }
    let route = QueryRouteRequest { topic: named(TOPIC), dialled: None };
    assert_eq!(client.code("QueryRoute", &route).await, code::TOPIC_NOT_FOUND, "a consumer's account creates no topic");

    sign(&mut client, "checkout", "20260101T120000Z");
    client.send(message("allowed")).await;
    assert_eq!(client.code("ReceiveMessage", &receive()).await, code::UNAUTHORIZED);
    sign(&mut client, "invoices", "20260101T120000Z");
    let received = client.receive(receive()).await;
    assert_eq!(ids(&received), ["allowed"]);
    sign(&mut client, "checkout", "20260101T120000Z");
    assert_eq!(client.ack(&received[0]).await, code::UNAUTHORIZED);
}
