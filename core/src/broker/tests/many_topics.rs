//! Saving and registering a large table of topics.

use super::*;

const COUNT: usize = 1000;

/// A broker with [`COUNT`] topics that has just dialled its name server.
fn with_many_topics() -> Rig {
    let mut rig = Rig::with(BrokerConfig::default().with_name_servers(vec!["names:9876".into()]));
    (0..COUNT).for_each(|serial| rig.put_topic(TopicConfig::new(format!("t{serial}"), 1, Permissions::READ_WRITE)));
    rig.run();
    rig.crash();
    rig.run();
    rig
}

/// Answers registrations as Ogive's name server does until no other follows, and returns them.
fn registrations(rig: &mut Rig) -> Vec<TopicTable> {
    answer_registrations(rig, |request| request.fields.parse().unwrap())
}

fn registrations_with_apache(rig: &mut Rig) -> Vec<TopicTable> {
    answer_registrations(rig, |_| PartialRegistrations::default())
}

fn answer_registrations(rig: &mut Rig, fields_for: fn(&Frame) -> PartialRegistrations) -> Vec<TopicTable> {
    let name_server = *rig.dialled.last().unwrap();
    let next = || {
        let request = rig.requests_on(name_server).pop()?;
        let response = Frame::new(request.head.response(ResponseCode::SUCCESS), &fields_for(&request));
        rig.broker.handle_bytes(rig.now, name_server, response.encode());
        Some(json::from_slice::<Registration>(&request.body).unwrap().table)
    };
    iter::from_fn(next).collect()
}

#[track_caller]
fn assert_whole_table(rig: &Rig, tables: &[TopicTable]) {
    assert_eq!(tables.len(), 1);
    assert!(tables[0].topics.keys().eq(rig.broker.parts.catalog.topics.names()));
}

#[track_caller]
fn assert_all_topics_in_parts(rig: &Rig, tables: &[TopicTable]) {
    assert!(tables.iter().flat_map(|table| table.topics.keys()).eq(rig.broker.parts.catalog.topics.names()));
    assert!(tables.iter().all(|table| table.topics.len() <= 256));
}

/// A name server ignores the changes in a registration whose version is that of the one before.
fn has_new_versions(tables: &[TopicTable]) -> bool {
    tables.windows(2).all(|pair| pair[0].version != pair[1].version)
}

#[test]
fn a_large_table_is_registered_in_parts_and_a_new_topic_alone() {
    let mut rig = with_many_topics();
    let mut tables = registrations(&mut rig);
    assert_whole_table(&rig, &tables);
    assert!(rig.broker.is_registered());

    rig.wait(SECOND * 20);
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
    assert_eq!(rig.responses(), []);
    let change = only(registrations(&mut rig));
    assert_eq!(Vec::from_iter(change.topics.keys()), [TOPIC]);
    assert_eq!(codes(&rig.responses()), [0]);
    tables.push(change.clone());
    assert!(has_new_versions(&tables));

    // A new version would undo `mqadmin addWritePerm`.
    rig.wait(SECOND * 10);
    let repeated = registrations(&mut rig);
    assert_all_topics_in_parts(&rig, &repeated);
    assert!(repeated.iter().all(|table| table.version == change.version));
}

#[test]
fn a_new_connection_or_permission_has_every_topic_registered_anew() {
    let mut rig = with_many_topics();
    registrations(&mut rig);
    rig.broker.handle_closed(rig.now, rig.dialled[0], "gone");
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
    rig.run();
    let mut tables = registrations(&mut rig);
    assert_whole_table(&rig, &tables);

    rig.post(RequestCode::UPDATE_BROKER_CONFIG, &(), "brokerPermission=4");
    let read_only = registrations(&mut rig);
    assert_all_topics_in_parts(&rig, &read_only);
    assert!(read_only.iter().flat_map(|it| it.topics.values()).all(|it| !it.permissions.contains(Permissions::WRITE)));
    tables.extend(read_only);
    assert!(has_new_versions(&tables));
}

#[test]
fn apaches_name_server_always_gets_the_whole_table() {
    let mut rig = with_many_topics();
    let first = registrations_with_apache(&mut rig);
    assert_whole_table(&rig, &first);

    rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
    let changed = registrations_with_apache(&mut rig);
    assert_whole_table(&rig, &changed);
    assert_ne!(changed[0].version, first[0].version);

    // A new version would undo `mqadmin wipeWritePerm`.
    rig.wait(SECOND * 30);
    assert_eq!(registrations_with_apache(&mut rig), changed);
}

#[test]
fn a_new_topic_outlives_a_crash_and_is_in_apaches_file_after_a_stop() {
    let mut rig = with_many_topics();
    let is_in_table = |rig: &Rig, topic: &str| {
        let table: TopicTable = json::from_slice(&rig.store.recovered().documents["topics.json"]).unwrap();
        table.topics.contains_key(topic)
    };
    for (topic, is_clean) in [("crash", false), ("stop", true)] {
        // The first change after a start has the tables saved.
        for topic in [&format!("before-{topic}"), topic] {
            rig.post(RequestCode::SEND_MESSAGE, &SendRequest { topic, ..SEND }, "x");
            rig.run();
            registrations(&mut rig);
            assert_eq!(codes(&rig.responses()), [0]);
        }
        assert!(!is_in_table(&rig, topic));
        if is_clean {
            rig.broker.close(rig.now);
            rig.wait(SECOND * 2);
            assert!(is_in_table(&rig, topic));
            assert_eq!(rig.store.recovered().documents["ogiveCatalog1.json"], "{}");
        }
        rig.crash();
        assert_eq!(bodies(&rig.pull(PullRequest { topic, ..PULL }).body), ["x"]);
    }
}
