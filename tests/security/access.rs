//! Signatures, the file of rules, and clients that sign.

use std::fs;

use ogive_core::Now;
use ogive_core::broker::{Hook, Verdict};
use ogive_core::producer::InterceptedRequest;
use ogive_core::remoting::IncomingRequest;
use ogive_core::wire::{Encoding, ResponseCode};
use ogive_tests::apache::eventually;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::admin::{Admin, AdminConfig};
use ogive_tokio::producer::{Delivery, RequestHook};
use ogive_tokio::server::ServerErrorKind;
use ogive_tokio::{Consumer, ConsumerConfig, Credentials, Message, Position, Producer, ProducerConfig};
use ogive_tokio::{Server, ServerConfig};

use crate::support::{Peer, Request, SECRET, account, save_rules, start, with_broker};

const ALL_RIGHTS: &str = "defaultTopicPerm: PUB|SUB, defaultGroupPerm: SUB";

fn with_rules(text: impl AsRef<[u8]>) -> ServerConfig {
    ServerConfig::default().access_rules(save_rules(text))
}

fn only(name: &str) -> String {
    format!("accounts:\n{}", account(name, ALL_RIGHTS))
}

fn wait_until_let_in(peer: &mut Peer, name: &str) {
    let is_let_in = |peer: &mut Peer| peer.call(&Request::send_to("Probe").by(name)).head.code == 0;
    eventually("the rules to be reloaded", || is_let_in(peer).then_some(()));
}

#[test]
fn only_a_request_as_its_account_signed_it_gets_in() {
    let server = start(with_rules(only("app")));
    let (mut peer, send) = (Peer::of(&server), Request::send_to("T"));
    peer.succeeds(&send.clone().by("app"));
    for forged in [
        send.clone().by("nobody"),
        send.clone().signed("app", "another secret"),
        send.clone().with("AccessKey", "app"),
        send.clone().by("app").with("topic", "U"),
        send.clone().by("app").with_body("another body"),
        send.by("app").with("Signature", "not Base64"),
    ] {
        peer.is_refused(&forged, "the access key is unknown, or the request was not signed with its secret key");
    }
    assert_eq!(server.with_broker(|broker, _| broker.stats().messages_in), 1);
}

#[test]
fn a_broker_with_access_control_and_no_rules_lets_nobody_in() {
    let server = start(with_broker(|broker| broker.with_access_control(true)));
    Peer::of(&server).is_refused(&Request::send_to("T").by("app"), "unknown");
}

#[test]
fn a_whitelisted_address_needs_no_signature_and_another_does() {
    for (pattern, code) in [("127.0.0.*", ResponseCode::SUCCESS), ("127.0.1.*", ResponseCode::NO_PERMISSION)] {
        let for_all = format!("globalWhiteRemoteAddresses:\n- {pattern}");
        let for_one = format!("accounts:\n{}", account("app", &format!("whiteRemoteAddress: {pattern}")));
        for (rules, request) in
            [(for_all, Request::send_to("T")), (for_one, Request::send_to("T").with("AccessKey", "app"))]
        {
            let server = start(with_rules(&rules));
            assert_eq!(Peer::of(&server).call(&request).response_code(), code, "{rules}");
        }
    }
}

#[test]
fn a_file_gives_the_same_rules_however_it_was_saved() {
    let clean = "# 权限
globalWhiteRemoteAddresses:

accounts:
  - accessKey: 20240101
    secretKey: 00123456
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: PUB
    defaultGroupPerm: SUB
    topicPerms:
      # A comment.
      - Closed=DENY
      - Both=PUB|SUB
      -
    groupPerms:
dataVersion:
  - {counter: 3, timestamp: 1700000000000}
";
    let marked = format!("\u{feff}{clean}");
    for variant in [
        clean.into(),
        clean.replace('\n', "  \r\n").into_bytes(),
        clean.replace('=', " = ").replace("PUB|SUB", "sub | pub").replace("DENY", "Deny").into_bytes(),
        format!("---\n{}", clean.replace("false", "No").replace("00123456", "'00123456'")).into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into_bytes(),
    ] {
        let server = start(with_rules(variant));
        let (mut peer, sign) = (Peer::of(&server), |request: Request| request.signed("20240101", "00123456"));
        for request in [Request::send_to("Other"), Request::send_to("Both"), Request::pull("G", "Both")] {
            peer.succeeds(&sign(request));
        }
        peer.is_refused(&sign(Request::send_to("Closed")), "needs PUB");
        peer.is_refused(&sign(Request::pull("G", "Other")), "needs SUB");
    }
}

#[test]
fn a_broken_file_stops_the_start_with_the_place_but_not_the_secret() {
    let sound = format!("accounts:\n- accessKey: app\n  secretKey: {SECRET}\n");
    for (text, place) in [
        (String::new(), "is empty"),
        (sound.replace("secretKey: ", "secretKey:"), "line "),
        (sound.replace("secretKey: ", "  secretKey:"), "account 1, secretKey"),
        (sound.replace("secretKey: ", "secretKey: *"), "line 3"),
        (sound.replace("secretKey", "admin"), "line 3"),
        (sound.replace(SECRET, "short"), "7 characters"),
        (format!("{sound}  topicPerm: [T=DENY]"), "line 4"),
        (format!("{sound}  topicPerms: [T=PUB, T{SECRET}]"), "account 1, topicPerms entry 2"),
        (format!("{sound}  topicPerms: [orders*=DENY]"), "without wildcards"),
        (format!("{sound}  topicPerms: ['%RETRY%G=DENY']"), "groupPerms"),
        (format!("{sound}  defaultGroupPerm: ALL"), "defaultGroupPerm"),
        (format!("{sound}  whiteRemoteAddress: 10.0.0.0/8"), "whiteRemoteAddress"),
    ] {
        let error = block_on_tokio(Server::start(with_rules(&text))).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert_eq!(error.kind(), ServerErrorKind::Config);
        assert!(shown.contains("plain_acl.yml") && shown.contains(place) && !shown.contains(SECRET), "{text}\n{shown}");
    }
}

#[test]
fn a_directory_is_followed_as_files_come_and_go() {
    let first = save_rules(only("first"));
    let server = start(ServerConfig::default().access_rules(first.parent().unwrap()));
    let mut peer = Peer::of(&server);
    fs::write(first.with_file_name("notes.txt"), "not YAML: [").unwrap();
    fs::write(first.with_file_name("more.yaml"), only("second")).unwrap();
    wait_until_let_in(&mut peer, "second");
    peer.succeeds(&Request::send_to("T").by("first"));

    fs::remove_file(&first).unwrap();
    eventually("the account to go", || (peer.call(&Request::send_to("T").by("first")).head.code != 0).then_some(()));
}

#[test]
fn running_clients_rotate_their_credentials() {
    let path = save_rules(only("old"));
    let server = start(ServerConfig::default().access_rules(&path));
    block_on_tokio(async {
        let old = Credentials::new("old", SECRET);
        let config = ProducerConfig::new("P").name_servers(server.name_servers()).credentials(old.clone());
        let producer = Producer::start(config).await.unwrap();
        producer.send(Message::new("T", "before")).await.unwrap();
        let config = ConsumerConfig::new("G").name_servers(server.name_servers()).credentials(old);
        let consumer = Consumer::start(config.subscribe("T").start_at(Position::First)).await.unwrap();
        let received = consumer.receive().await.unwrap().unwrap();

        fs::write(&path, only("new")).unwrap();
        wait_until_let_in(&mut Peer::of(&server), "new");
        received.acknowledge();
        let refused = producer.send(Message::new("T", "between")).await.unwrap_err();
        assert_eq!(refused.delivery(), Delivery::Refused);
        assert!(refused.to_string().contains("access key is unknown"), "{refused}");

        let new = Credentials::new("new", SECRET).security_token("a token");
        producer.set_credentials(new.clone());
        consumer.set_credentials(new);
        producer.send(Message::new("T", "after")).await.unwrap();
        assert_eq!(consumer.receive().await.unwrap().unwrap().body(), "after");
        consumer.commit().await.unwrap();

        let admin = Admin::start(AdminConfig::new(server.name_servers())).await.unwrap();
        assert!(admin.describe_topic("T").await.unwrap_err().to_string().contains("not signed"));
        admin.set_credentials(Credentials::new("new", SECRET));
        admin.describe_topic("T").await.unwrap();
    });
}

#[test]
fn a_field_that_a_hook_adds_is_signed_too() {
    struct Tenant;
    impl RequestHook for Tenant {
        fn before_request(&self, request: &mut InterceptedRequest) {
            assert!(request.add_field("tenant", "blue"));
        }
    }
    struct OnlyTenants;
    impl Hook for OnlyTenants {
        fn before(&mut self, _: Now, request: &IncomingRequest) -> Verdict {
            if request.frame.fields.get("tenant") == Some("blue") { Verdict::Proceed } else { Verdict::Disconnect }
        }
    }

    let server = start(with_rules(only("app")).setup(|broker| broker.add_hook(OnlyTenants)));
    for encoding in [Encoding::Json, Encoding::Binary] {
        let config = ProducerConfig::new("P").name_servers(server.name_servers()).encoding(encoding);
        let builder = Producer::builder(config.credentials(Credentials::new("app", SECRET))).request_hook(Tenant);
        block_on_tokio(async { builder.start().await.unwrap().send(Message::new("T", "signed")).await.unwrap() });
    }
}

#[test]
fn no_debug_output_holds_a_secret() {
    let credentials = Credentials::new("app", SECRET).security_token(SECRET);
    let server = start(with_rules(only("app")));
    let config = ProducerConfig::new("P").name_servers(server.name_servers()).credentials(credentials.clone());
    let producer = block_on_tokio(Producer::start(config.clone())).unwrap();
    let mut rules = ogive_core::acl::Rules::default();
    let json = serde_json::json!({ "accounts": [{ "accessKey": "app", "secretKey": SECRET }] });
    let document = serde_json::from_value(json).unwrap();
    let mut shown =
        format!("{config:?} {producer:?} {:?} {document:?}", ConsumerConfig::new("G").credentials(credentials));
    rules.add(document).unwrap();
    shown += &format!("{rules:?} {server:?}");
    assert!(shown.contains("app") && !shown.contains(SECRET), "{shown}");
}
