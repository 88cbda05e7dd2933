use super::*;
use crate::storage::Bounds;

fn with_name_servers(count: usize, config: BrokerConfig) -> Rig {
    let mut rig =
        Rig::with(config.with_name_servers((0..count).map(|number| format!("names-{number}:9876")).collect()));
    rig.run();
    rig
}

/// Answers the one registration that waits on `connection`, and returns its topics.
fn take_registration(rig: &mut Rig, connection: ConnectionId, code: ResponseCode) -> BTreeMap<String, TopicConfig> {
    let request = only(rig.requests_on(connection));
    let identity = BrokerIdentity { cluster: "DefaultCluster", name: "broker-a", id: 0, address: "127.0.0.1:10911" };
    assert_eq!((request.request_code(), request.fields.parse()), (RequestCode::REGISTER_BROKER, Ok(identity)));
    rig.answer(connection, &request, code);
    json::from_slice::<Registration>(&request.body).unwrap().table.topics
}

fn registered() -> (Rig, ConnectionId) {
    let mut rig = with_name_servers(1, BrokerConfig::default());
    let name_server = rig.dialled[0];
    take_registration(&mut rig, name_server, ResponseCode::SUCCESS);
    (rig, name_server)
}

#[test]
fn a_broker_is_registered_once_every_name_server_has_had_its_turn() {
    let mut rig = with_name_servers(2, BrokerConfig::default().with_trace_topic(true).with_permission(4));
    let (first, second) = (rig.dialled[0], rig.dialled[1]);
    let topics = take_registration(&mut rig, first, ResponseCode::SUCCESS);
    assert_eq!(topics["RMQ_SYS_TRACE_TOPIC"].permissions, Permissions::READ);
    assert_eq!(topics["TBW102"].permissions, Permissions::READ | Permissions::INHERIT);
    assert!(!rig.broker.is_registered());

    for code in [ResponseCode::SYSTEM_ERROR, ResponseCode::SYSTEM_ERROR, ResponseCode::SUCCESS] {
        take_registration(&mut rig, second, code);
        assert!(rig.broker.is_registered());
        rig.wait(SECOND);
    }
    let mut events = rig.events();
    events.retain(|event| !matches!(event, Event::Connected(_)));
    assert!(matches!(
        events[..],
        [Event::Registered { .. }, Event::RegistrationFailed { .. }, Event::Registered { .. }]
    ));
}

#[test]
fn a_broker_registers_again_in_time_and_after_a_lost_connection() {
    let (mut rig, name_server) = registered();
    rig.wait(SECOND * 30);
    take_registration(&mut rig, name_server, ResponseCode::SUCCESS);
    rig.broker.handle_closed(rig.now, name_server, "it restarted");
    rig.wait(SECOND);
    let again = rig.dialled[1];
    take_registration(&mut rig, again, ResponseCode::SUCCESS);
}

#[test]
fn a_new_topic_is_routable_before_its_first_sends_are_acknowledged() {
    for is_retry in [false, true] {
        let (mut rig, name_server) = registered();
        if is_retry {
            rig.disk = Disk::Unsynced;
            rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
            rig.run();
            rig.end_syncs(failed_sync());
            assert_eq!(codes(&rig.responses()), [1]);
        }
        rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
        rig.post(RequestCode::SEND_MESSAGE, &SEND, "y");
        assert_eq!(rig.responses(), []);
        assert!(take_registration(&mut rig, name_server, ResponseCode::SUCCESS).contains_key(TOPIC));
        assert_eq!(codes(&rig.responses()), [0, 0]);
    }
}

#[test]
fn a_topic_that_a_crash_could_still_take_is_not_registered() {
    let (mut rig, name_server) = registered();
    rig.disk = Disk::Unsynced;
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
    assert_eq!(rig.requests_on(name_server), []);
    rig.end_syncs(failed_sync());

    // A disk that keeps failing must not cost the broker its other routes.
    rig.disk = Disk::Unsynced;
    rig.wait(SECOND * 30);
    let topics = take_registration(&mut rig, name_server, ResponseCode::SUCCESS);
    assert!(topics.contains_key("TBW102") && !topics.contains_key(TOPIC));

    rig.end_syncs(Ok(()));
    assert!(take_registration(&mut rig, name_server, ResponseCode::SUCCESS).contains_key(TOPIC));
}

#[test]
fn a_silent_name_server_holds_a_send_for_half_a_second_at_most() {
    let (mut rig, _) = registered();
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
    rig.wait(SECOND / 2);
    assert_eq!(codes(&rig.responses()), [0]);
}

#[test]
fn closing_finishes_what_is_in_hand_and_refuses_the_rest() {
    let (mut rig, name_server) = registered();
    rig.disk = Disk::Stalled;
    rig.post(RequestCode::PULL_MESSAGE, &PullRequest { topic: "DefaultCluster", flags: PullFlags(6), ..PULL }, "");
    rig.post(RequestCode::SEND_MESSAGE, &SendRequest { topic: "DefaultCluster", queue_id: 1, ..SEND }, "in hand");
    rig.broker.close(rig.now);
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "too late");
    assert_eq!(codes(&rig.responses()), [19, 14]);
    assert_eq!(codes(&rig.requests_on(name_server)), [104]);

    rig.wait(SECOND * 60);
    assert!(!rig.events().contains(&Event::Closed));
    rig.disk = Disk::Working;
    assert_eq!(codes(&rig.responses()), [0]);
    assert_eq!(rig.events().last(), Some(&Event::Closed));
    assert!(rig.closed.contains(&rig.client));
    assert_eq!(rig.broker.poll_timeout(), None);
}

#[test]
fn closing_does_not_wait_long_for_a_silent_name_server() {
    let (mut rig, _) = registered();
    rig.broker.close(rig.now);
    rig.wait(SECOND * 2);
    assert_eq!(rig.events().last(), Some(&Event::Closed));
}

fn start_with(name: &str, content: &str) -> Result<Broker, StartError> {
    let documents = [(name.to_string(), content.to_string().into())].into();
    let queues = [(QueueName::new("T", 0), Bounds { min: 0, max: 9 })].into();
    Broker::new(
        BrokerConfig::default(),
        Recovered { documents, queues, ..Recovered::default() },
        Now::new(Duration::ZERO, Duration::ZERO),
        1,
    )
}

#[test]
fn documents_load_as_apache_writes_them() {
    let saved = "\u{feff}{\r\n\t\"dataVersion\":{\"counter\":1},\r\n\t\"offsetTable\":{\r\n\t\t\"T@g\":{0:7,1:-1\r\n\t\t}\r\n\t}\r\n}";
    let broker = start_with("consumerOffset.json", saved).unwrap();
    assert_eq!([0, 1].map(|queue_id| broker.parts.catalog.offsets.get("g", "T", queue_id)), [Some(7), None]);
}

#[test]
fn a_damaged_document_stops_the_start_and_is_named() {
    let error = start_with("topics.json", "{\"topicConfigTable\":{").unwrap_err();
    assert!(error.to_string().contains("config/topics.json"), "{error}");
}

#[test]
fn an_idle_broker_asks_nothing_of_its_store() {
    let mut rig = Rig::new();
    rig.wait(SECOND * 10);
    assert_eq!(rig.store.recovered().documents.len(), 5);
    rig.send(SEND, "x");
    rig.disk = Disk::Stalled;
    rig.wait(SECOND * 3600);
    assert!(rig.broker.poll_storage().is_none());
}
