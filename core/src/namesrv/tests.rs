use alloc::string::ToString;
use alloc::{format, vec};
use core::iter;

use super::*;
use crate::Addresses;
use crate::message::Compression;
use crate::wire::commands::*;
use crate::wire::{Decoder, Encoding, Frame, Head, Permissions, RequestCode, ResponseCode, WriteFields, json};

const A: BrokerIdentity<'_> = BrokerIdentity { cluster: "east", name: "a", id: 0, address: "a0:1" };
const A_SLAVE: BrokerIdentity<'_> = BrokerIdentity { id: 1, address: "a1:1", ..A };
const B: BrokerIdentity<'_> = BrokerIdentity { cluster: "west", name: "b", id: 0, address: "[::1]:1" };

struct Fixture {
    server: NameServer,
    now: Now,
    connection: ConnectionId,
}

impl Fixture {
    fn new() -> Self {
        Self::with(NameServerConfig::default())
    }

    fn with(config: NameServerConfig) -> Self {
        let now = Now::new(Duration::ZERO, Duration::ZERO);
        let mut fixture = Self { server: NameServer::new(config), now, connection: ConnectionId(0) };
        fixture.reconnect();
        fixture
    }

    /// Moves to a new connection, and returns the one before.
    fn reconnect(&mut self) -> ConnectionId {
        let address = ([127, 0, 0, 1], 1).into();
        let new = self.server.handle_accepted(self.now, Addresses { local: address, peer: address });
        core::mem::replace(&mut self.connection, new)
    }

    fn exchange(&mut self, request: &Frame) -> Frame {
        self.server.handle_bytes(self.now, self.connection, request.encode());
        let mut chunks = Vec::new();
        self.server.poll_transmit(self.now, self.connection, &mut chunks);
        let bytes = chunks.concat();
        self.server.handle_written(self.now, self.connection, bytes.len());
        frames(bytes.into()).remove(0)
    }

    fn ask(&mut self, code: RequestCode, fields: &dyn WriteFields) -> Frame {
        self.exchange(&request(code, fields))
    }

    fn register(&mut self, broker: BrokerIdentity<'_>, version: i64, topics: &[(&str, i32)]) -> Frame {
        let fields = (broker, [("haServerAddr", "ha:2")]);
        self.exchange(&request(RequestCode::REGISTER_BROKER, &fields).with_body(registration(version, topics)))
    }

    fn register_in_epoch(&mut self, broker: BrokerIdentity<'_>, state_version: i64, topics: &[(&str, i32)]) -> Frame {
        let body = registration_at(DataVersion { state_version, ..DataVersion::default() }, topics);
        self.exchange(&request(RequestCode::REGISTER_BROKER, &broker).with_body(body))
    }

    /// Each process of the first broker in the route of `T`, as `id=address`.
    fn addresses(&self) -> Vec<String> {
        let route = self.server.route("T").unwrap();
        route.brokers[0].addresses.iter().map(|(id, address)| format!("{id}={address}")).collect()
    }

    /// Each broker of the route as `name:queues`, with `r` for read-only.
    fn queues(&self, topic: &str) -> Vec<String> {
        let describe = |queues: &QueueData| {
            let mark = if queues.permissions.contains(Permissions::WRITE) { "" } else { "r" };
            format!("{}:{}{mark}", queues.broker, queues.write_count)
        };
        self.server.route(topic).unwrap_or_default().queues.iter().map(describe).collect()
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        if self.server.poll_timeout().is_some_and(|due| due <= self.now.monotonic) {
            self.server.handle_timeout(self.now);
        }
    }

    fn departures(&mut self) -> Vec<(String, Departure)> {
        let events = iter::from_fn(|| self.server.poll_event());
        events
            .filter_map(|event| if let Event::BrokerLeft(who, why) = event { Some((who.address, why)) } else { None })
            .collect()
    }
}

fn request(code: RequestCode, fields: &dyn WriteFields) -> Frame {
    Frame::new(Head::request(Encoding::Binary, code, 7), fields)
}

fn registration(counter: i64, topics: &[(&str, i32)]) -> Vec<u8> {
    registration_at(DataVersion { counter, ..DataVersion::default() }, topics)
}

fn registration_at(version: DataVersion, topics: &[(&str, i32)]) -> Vec<u8> {
    let topics =
        topics.iter().map(|&(name, count)| (name.into(), TopicConfig::new(name, count, Permissions::READ_WRITE)));
    let table = TopicTable { version, topics: topics.collect(), ..TopicTable::default() };
    json::to_vec(&Registration { table, ..Registration::default() })
}

fn frames(mut bytes: Bytes) -> Vec<Frame> {
    let mut decoder = Decoder::default();
    iter::from_fn(|| decoder.decode(&mut bytes).unwrap()).collect()
}

#[test]
fn a_recorded_broker_and_admin_tool_get_the_answers_that_apache_gave() {
    let broker = frames(Bytes::from_static(include_bytes!("../../tests/frames/broker.bin")));
    let admin = frames(Bytes::from_static(include_bytes!("../../tests/frames/mqadmin.bin")));
    let mut fixture = Fixture::new();
    assert_eq!(fixture.exchange(&broker[0]).response_code(), ResponseCode::SUCCESS);

    let clusters = fixture.exchange(&admin[0]).body;
    let route = fixture.exchange(&admin[1]).body;
    assert_eq!(json::from_slice::<TopicRoute>(&route).unwrap(), json::from_slice(&admin[2].body).unwrap());
    assert_eq!(json::from_slice::<ClusterInfo>(&clusters).unwrap(), json::from_slice(&admin[3].body).unwrap());

    for (code, route) in [(103, vec!["broker-a:2"]), (216, vec![])] {
        fixture.exchange(admin.iter().find(|frame| frame.head.code == code).unwrap());
        assert_eq!(fixture.queues("admin"), route);
    }
    assert_eq!(fixture.exchange(&broker[2]).response_code(), ResponseCode::SUCCESS);
    assert_eq!(fixture.server.route("TBW102"), None);
}

#[test]
fn old_clients_get_bare_keys_and_every_client_gets_enable_acting_master() {
    let mut fixture = Fixture::new();
    fixture.register(B, 1, &[("T", 4)]);
    for (version, standard_json, key) in [(317, None, "0"), (317, Some(true), "\"0\""), (401, None, "\"0\"")] {
        let mut lookup = request(RequestCode::GET_ROUTEINFO_BY_TOPIC, &RouteRequest { topic: "T", standard_json });
        lookup.head.version = version;
        let body = String::from_utf8(fixture.exchange(&lookup).body.into()).unwrap();
        assert!(body.contains(&format!(r#""brokerAddrs":{{{key}:"[::1]:1"}}"#)), "{body}");
        assert!(body.contains(r#""enableActingMaster":false"#) && !body.contains(' '), "{body}");
    }
}

#[test]
fn an_unknown_topic_is_told_from_an_empty_name_server() {
    let mut fixture = Fixture::new();
    for cause in ["(no broker has registered)", "(no broker has it)"] {
        let answer = fixture.ask(RequestCode::GET_ROUTEINFO_BY_TOPIC, &[("topic", "U")]);
        assert_eq!(answer.response_code(), ResponseCode::TOPIC_NOT_EXIST);
        assert!(answer.remark().ends_with(&format!("U {cause}")));
        fixture.register(A, 1, &[("T", 4)]);
    }
}

#[test]
fn a_slave_learns_its_master_and_keeps_the_route_alive_without_changing_it() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.register(A, 1, &[("T", 4)]).fields.get("masterAddr"), None);
    let answer = fixture.register(A_SLAVE, 9, &[("T", 8), ("U", 8)]);
    assert_eq!((answer.fields.get("masterAddr"), answer.fields.get("haServerAddr")), (Some("a0:1"), Some("ha:2")));

    fixture.ask(RequestCode::UNREGISTER_BROKER, &A);
    assert_eq!((fixture.queues("T"), fixture.queues("U")), (vec!["a:4".into()], vec![]));
    let members = fixture.ask(RequestCode::GET_BROKER_MEMBER_GROUP, &A).body;
    assert!(members.starts_with(br#"{"brokerMemberGroup":{"brokerAddrs":{1:"a1:1"}"#));

    fixture.ask(RequestCode::UNREGISTER_BROKER, &A_SLAVE);
    assert_eq!(
        json::from_slice(&fixture.ask(RequestCode::GET_BROKER_CLUSTER_INFO, &()).body),
        Ok(ClusterInfo::default())
    );
}

#[test]
fn a_silent_broker_expires_and_any_sign_of_life_defers_that() {
    let mut fixture = Fixture::new();
    fixture.register(A, 1, &[("T", 4)]);
    fixture.register(B, 1, &[("T", 2)]);
    fixture.wait(100);
    fixture.ask(RequestCode::BROKER_HEARTBEAT, &B);
    fixture.wait(19);
    assert_eq!(fixture.queues("T"), ["a:4", "b:2"]);
    fixture.wait(1);
    assert_eq!(fixture.queues("T"), ["b:2"]);
    assert_eq!(fixture.departures(), [("a0:1".into(), Departure::Expired)]);

    fixture.ask(RequestCode::REGISTER_BROKER, &(B, [("heartbeatTimeoutMillis", "10000")]));
    fixture.wait(10);
    assert_eq!(fixture.server.route("T"), None);
}

#[test]
fn only_the_connection_of_the_last_registration_takes_a_broker_with_it() {
    let mut fixture = Fixture::new();
    fixture.register(A, 1, &[("T", 4)]);
    let old = fixture.reconnect();
    fixture.register(A, 1, &[("T", 4)]);
    fixture.server.handle_closed(fixture.now, old, "reset");
    assert_eq!(fixture.queues("T"), ["a:4"]);
    fixture.server.handle_closed(fixture.now, fixture.connection, "reset");
    assert_eq!((fixture.queues("T"), fixture.departures()), (vec![], vec![("a0:1".into(), Departure::Disconnected)]));
}

#[test]
fn a_replaced_master_cannot_unregister_its_successor() {
    let mut fixture = Fixture::new();
    fixture.register(A, 1, &[("T", 4)]);
    fixture.register(A_SLAVE, 1, &[]);
    fixture.register(BrokerIdentity { id: 0, ..A_SLAVE }, 1, &[("T", 2)]);
    fixture.ask(RequestCode::UNREGISTER_BROKER, &A);
    let route = fixture.server.route("T").unwrap();
    assert_eq!((route.brokers[0].master(), route.brokers[0].addresses.len()), (Some("a1:1"), 1));
    assert_eq!(fixture.queues("T"), ["a:2"]);
}

#[test]
fn a_deposed_master_neither_displaces_nor_removes_the_one_elected_after_it() {
    let mut fixture = Fixture::new();
    fixture.register_in_epoch(A, 1, &[("T", 4)]);
    let deposed = fixture.reconnect();
    fixture.register_in_epoch(A_SLAVE, 1, &[("T", 4), ("U", 2)]);
    fixture.register_in_epoch(BrokerIdentity { id: 0, ..A_SLAVE }, 2, &[("T", 8), ("U", 2)]);
    assert_eq!(fixture.addresses(), ["0=a1:1"]);
    assert_eq!([fixture.queues("T"), fixture.queues("U")].concat(), ["a:8", "a:2"]);

    fixture.connection = deposed;
    assert_eq!(fixture.register_in_epoch(A, 1, &[("T", 4)]).response_code(), ResponseCode::SUCCESS);
    assert_eq!((fixture.addresses(), fixture.queues("T")), (vec!["0=a1:1".into()], vec!["a:8".into()]));
    fixture.ask(RequestCode::UNREGISTER_BROKER, &A);
    assert_eq!(fixture.addresses(), ["0=a1:1"]);

    let answer = fixture.register_in_epoch(BrokerIdentity { id: 2, ..A }, 2, &[("T", 4)]);
    assert_eq!(answer.fields.get("masterAddr"), Some("a1:1"));
    assert_eq!(fixture.addresses(), ["0=a1:1", "2=a0:1"]);
    fixture.server.handle_closed(fixture.now, deposed, "reset");
    assert_eq!(fixture.addresses(), ["0=a1:1"]);
}

#[test]
fn a_version_has_a_master_epoch_only_in_controller_mode_and_keeps_it_through_changes() {
    let plain = br#"{"counter":3,"timestamp":9}"#;
    let version: DataVersion = json::from_slice(plain).unwrap();
    assert_eq!((version.state_version, json::to_vec(&version)), (0, plain.to_vec()));

    let mut version: DataVersion = json::from_slice(br#"{"counter":3,"stateVersion":7,"timestamp":9}"#).unwrap();
    version.advance(10);
    assert_eq!(json::to_vec(&version), br#"{"counter":4,"stateVersion":7,"timestamp":10}"#);
}

#[test]
fn write_permission_stays_wiped_when_the_brokers_topics_change() {
    let mut fixture = Fixture::new();
    fixture.register(A, 1, &[("T", 4), ("U", 1)]);
    assert_eq!(fixture.ask(RequestCode::WIPE_WRITE_PERM_OF_BROKER, &A).fields.get("wipeTopicCount"), Some("2"));
    fixture.register(A, 2, &[("T", 8), ("U", 1), ("%RETRY%new", 1)]);
    fixture.register(B, 1, &[("T", 2), ("V", 1)]);
    assert_eq!([fixture.queues("T"), fixture.queues("%RETRY%new")].concat(), ["a:8r", "b:2", "a:1r"]);
    assert_eq!(fixture.ask(RequestCode::ADD_WRITE_PERM_OF_BROKER, &A).fields.get("addTopicCount"), Some("3"));
    assert_eq!([fixture.queues("T"), fixture.queues("%RETRY%new")].concat(), ["a:8", "b:2", "a:1"]);
}

#[test]
fn write_permission_comes_back_with_a_restart_of_the_master_but_not_of_a_slave() {
    let mut fixture = Fixture::new();
    let topics = [("T", 4), ("U", 1)];
    fixture.register(A, 1, &topics);
    fixture.ask(RequestCode::WIPE_WRITE_PERM_OF_BROKER, &A);
    fixture.reconnect();
    fixture.register(A_SLAVE, 1, &topics);
    assert_eq!(fixture.queues("T"), ["a:4r"]);
    fixture.reconnect();
    fixture.register(A, 1, &topics);
    assert_eq!(fixture.queues("T"), ["a:4"]);
}

#[test]
fn a_change_is_answered_once_it_is_saved_and_a_failed_save_is_tried_again() {
    let mut fixture = Fixture::with(NameServerConfig::default().confirm_saves(true));
    let put = |fixture: &mut Fixture, key| {
        let put = request(RequestCode::PUT_KV_CONFIG, &[("namespace", "N"), ("key", key), ("value", "v")]);
        fixture.server.handle_bytes(fixture.now, fixture.connection, put.encode());
    };
    let answers = |fixture: &mut Fixture| {
        let mut chunks = Vec::new();
        fixture.server.poll_transmit(fixture.now, fixture.connection, &mut chunks);
        Vec::from_iter(frames(chunks.concat().into()).iter().map(Frame::response_code))
    };
    let to_save = |content: &'static str| Some(Event::KeyValuesChanged(content.into()));

    put(&mut fixture, "a");
    assert_eq!(fixture.server.poll_event(), to_save(r#"{"configTable":{"N":{"a":"v"}}}"#));
    put(&mut fixture, "b");
    assert_eq!((answers(&mut fixture), fixture.server.poll_event()), (vec![], None));
    fixture.server.handle_saved(fixture.now, Ok(()));
    assert_eq!(answers(&mut fixture), [ResponseCode::SUCCESS]);

    let both = to_save(r#"{"configTable":{"N":{"a":"v","b":"v"}}}"#);
    assert_eq!(fixture.server.poll_event(), both);
    fixture.server.handle_saved(fixture.now, Err("the disk is full".into()));
    assert_eq!((answers(&mut fixture), fixture.server.poll_event()), (vec![ResponseCode::SYSTEM_ERROR], None));
    fixture.wait(1);
    assert_eq!(fixture.server.poll_event(), both);
}

#[test]
fn a_newcomer_that_registers_one_topic_is_asked_for_the_rest() {
    let mut fixture = Fixture::new();
    let query = request(RequestCode::QUERY_DATA_VERSION, &A).with_body(r#"{"counter":5,"timestamp":0}"#);
    for (topics, changed) in [(&[("T", 4)][..], "true"), (&[("T", 4), ("U", 4)], "false")] {
        fixture.register(A, 5, topics);
        assert_eq!(fixture.exchange(&query).fields.get("changed"), Some(changed));
    }
}

#[test]
fn a_broker_that_asks_is_allowed_partial_registrations() {
    let mut fixture = Fixture::new();
    for are_allowed in [None, Some(true)] {
        let asked = PartialRegistrations { are_allowed };
        let request = request(RequestCode::REGISTER_BROKER, &(A, asked)).with_body(registration(1, &[]));
        assert_eq!(fixture.exchange(&request).fields.parse::<PartialRegistrations>().unwrap(), asked);
    }
}

#[test]
fn topics_are_listed_deleted_and_added_by_cluster() {
    let mut fixture = Fixture::new();
    fixture.register(A, 1, &[("T", 4), ("U", 4)]);
    fixture.register(B, 1, &[("T", 2)]);
    let listed = fixture.ask(RequestCode::GET_TOPICS_BY_CLUSTER, &[("cluster", "west")]).body;
    assert_eq!(listed, r#"{"topicList":["T"]}"#);

    let route = json::to_vec(&fixture.server.route("T"));
    fixture.ask(RequestCode::DELETE_TOPIC_IN_NAMESRV, &DeleteRouteRequest { topic: "T", cluster: Some("east") });
    assert_eq!(fixture.queues("T"), ["b:2"]);
    fixture.exchange(&request(RequestCode::REGISTER_TOPIC_IN_NAMESRV, &[("topic", "T")]).with_body(route));
    assert_eq!(fixture.queues("T"), ["a:4", "b:2"]);
    fixture.ask(RequestCode::DELETE_TOPIC_IN_NAMESRV, &[("topic", "T")]);
    assert_eq!(fixture.ask(RequestCode::GET_ALL_TOPIC_LIST_FROM_NAMESERVER, &()).body, r#"{"topicList":["U"]}"#);
}

#[test]
fn a_compressed_registration_is_read_and_a_damaged_one_changes_nothing() {
    let text = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let topics = [text("T 2 4 6 SINGLE_TAG"), text("U 1 1 4 SINGLE_TAG {}")].concat();
    let plain = [text(r#"{"counter":1}"#), 2_u32.to_be_bytes().into(), topics, text("[]"), vec![0; 99]].concat();
    let deflate = |plain: &[u8]| Compression::default().compress(plain).unwrap().0;
    let mut fixture = Fixture::new();
    let mut register = |body: Bytes, checksum: u32| {
        let header = RegisterBrokerRequest { compressed: Some(true), checksum: Some(checksum), ..Default::default() };
        let code = fixture.exchange(&request(RequestCode::REGISTER_BROKER, &(A, header)).with_body(body)).head.code;
        (code, [fixture.queues("T"), fixture.queues("U")].concat())
    };

    let too_many = [&plain[..17], &[0xFF; 4], &plain[21..]].concat();
    for (body, checksum) in [(deflate(&plain), 1), (deflate(&plain).slice(..9), 0), (deflate(&too_many), 0)] {
        assert_eq!(register(body, checksum), (1, vec![]));
    }
    let checksum = Registration::checksum(&deflate(&plain));
    assert_eq!(register(deflate(&plain), checksum), (0, vec!["a:4".into(), "a:1r".into()]));

    let mislabelled = RegisterBrokerRequest { compressed: Some(false), ..Default::default() };
    fixture.exchange(&request(RequestCode::REGISTER_BROKER, &(B, mislabelled)).with_body(deflate(&plain)));
    assert_eq!(fixture.queues("T"), ["a:4", "b:4"]);
}

#[test]
fn keys_and_values_survive_a_restart() {
    let entry = KeyValueRequest { namespace: "n", key: "键", value: Some("{0:\"v\"}") };
    let mut fixture = Fixture::new();
    fixture.ask(RequestCode::PUT_KV_CONFIG, &entry);
    let Some(Event::KeyValuesChanged(saved)) = fixture.server.poll_event() else { panic!("nothing to save") };
    assert_eq!(fixture.server.poll_event(), None);

    let mut fixture = Fixture::new();
    assert!(fixture.server.load_key_values(&saved[1..]).is_err());
    fixture.server.load_key_values(&saved).unwrap();
    assert_eq!(fixture.ask(RequestCode::GET_KV_CONFIG, &entry).fields.get("value"), entry.value);
    fixture.ask(RequestCode::DELETE_KV_CONFIG, &entry);
    for code in [RequestCode::GET_KV_CONFIG, RequestCode::GET_KVLIST_BY_NAMESPACE] {
        assert_eq!(fixture.ask(code, &entry).response_code(), ResponseCode::QUERY_NOT_FOUND);
    }
}

#[test]
fn ordered_topics_reach_brokers_always_and_routes_on_request() {
    for ordered_routes in [false, true] {
        let mut fixture = Fixture::with(NameServerConfig::default().ordered_routes(ordered_routes));
        fixture.ask(
            RequestCode::PUT_KV_CONFIG,
            &KeyValueRequest { namespace: ORDERED_TOPICS, key: "T", value: Some("a:4") },
        );
        assert_eq!(fixture.register(A, 1, &[("T", 4)]).body, r#"{"table":{"T":"a:4"}}"#);
        assert_eq!(fixture.server.route("T").unwrap().order.as_deref(), ordered_routes.then_some("a:4"));
    }
}

#[test]
fn every_table_has_a_ceiling() {
    let mut fixture = Fixture::new();
    let value = "v".repeat(1_000_000);
    for (key, code) in (0..8).map(|key| (key, 0)).chain([(0, 0), (8, 1)]) {
        let entry = KeyValueRequest { namespace: "n", key: &key.to_string(), value: Some(&value) };
        assert_eq!(fixture.ask(RequestCode::PUT_KV_CONFIG, &entry).head.code, code);
    }
    assert!(fixture.register(A, 1, &[(&"T".repeat(513), 1)]).remark().contains("512 bytes"));
    let accepted = (1..5000).take_while(|&id| {
        fixture.ask(RequestCode::REGISTER_BROKER, &BrokerIdentity { id, address: &id.to_string(), ..A }).head.code == 0
    });
    assert_eq!(accepted.count(), 4096);
}

#[test]
fn an_unknown_or_incomplete_request_gets_an_answer() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.ask(RequestCode(9999), &()).response_code(), ResponseCode::REQUEST_CODE_NOT_SUPPORTED);
    assert_eq!(fixture.ask(RequestCode::GET_ROUTEINFO_BY_TOPIC, &()).remark(), "the header field `topic` is missing");
}

#[test]
fn ordered_routes_are_switched_on_over_the_wire_and_saved_with_the_keys() {
    let mut fixture = Fixture::new();
    fixture.register(A, 1, &[("T", 2)]);
    fixture.ask(RequestCode::PUT_KV_CONFIG, &[("namespace", ORDERED_TOPICS), ("key", "T"), ("value", "a:2")]);
    for (change, remark, order) in [
        ("orderMessageEnable=true\nlistenPort=1\n", r#"not "listenPort""#, None),
        ("orderMessageEnable=yes\n", r#"not "yes""#, None),
        ("orderMessageEnable = true\r\n", "", Some("a:2")),
    ] {
        let response = fixture.exchange(&request(RequestCode::UPDATE_NAMESRV_CONFIG, &()).with_body(change));
        assert!(response.remark().ends_with(remark) && (response.head.code == 0) == order.is_some(), "{response:?}");
        assert_eq!(fixture.server.route("T").unwrap().order.as_deref(), order);
    }

    let mut restarted = Fixture::new();
    restarted.server.load_key_values(&fixture.server.key_values.encode()).unwrap();
    assert!(restarted.ask(RequestCode::GET_NAMESRV_CONFIG, &()).body.ends_with(b"\norderMessageEnable=true\n"));
}
