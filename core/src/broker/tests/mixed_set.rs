//! Apache's slaves.

use super::*;
use crate::wire::Language;

#[test]
fn only_a_slave_that_would_fail_at_attributes_gets_them_as_changes() {
    let mut rig = Rig::new();
    let topic = UpdateTopicRequest {
        topic: TOPIC,
        read_count: 1,
        write_count: 1,
        attributes: Some("+message.type=FIFO"),
        ..Default::default()
    };
    assert_eq!(rig.ask(RequestCode::UPDATE_AND_CREATE_TOPIC, &topic, "").response_code(), ResponseCode::SUCCESS);

    for (port, language, version, name) in [
        (10909, Language::JAVA, 477, "+message.type"),
        (10909, Language::JAVA, 479, "+message.type"),
        (10909, Language::JAVA, 481, "message.type"),
        (10909, Language::RUST, 479, "message.type"),
        (10911, Language::JAVA, 479, "message.type"),
    ] {
        let local = SocketAddr::from(([127, 0, 0, 1], port));
        rig.client = rig.broker.handle_accepted(rig.now, Addresses { local, peer: PEER });
        let head = Head { language, version, ..Head::request(Encoding::Json, RequestCode::GET_ALL_TOPIC_CONFIG, 1) };
        rig.broker.handle_bytes(rig.now, rig.client, Frame::new(head, &()).encode());

        let table: TopicTable = json::from_slice(&only(rig.responses()).body).unwrap();
        assert_eq!(table.topics[TOPIC].other.0["attributes"], serde_json::json!({ name: "FIFO" }));
    }
}
