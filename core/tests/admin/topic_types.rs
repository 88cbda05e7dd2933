//! Topics' types and orderly groups, which Apache 4.x does not have.

use ogive_core::admin::{AdminErrorKind, NewGroup, NewTopic, Operation, TopicUpdate};
use ogive_core::wire::commands::TopicType;
use ogive_core::wire::{Frame, Head, Language, RequestCode};

use crate::{body, run};

fn apache_4(code: RequestCode) -> Option<Frame> {
    let answer = Frame::new(Head { language: Language::JAVA, version: 393, ..body("").head }, &());
    match code {
        RequestCode::GET_TOPIC_CONFIG => panic!("Apache 4.9.0 would never answer"),
        RequestCode::GET_BROKER_RUNTIME_INFO
        | RequestCode::GET_ALL_TOPIC_CONFIG
        | RequestCode::GET_TOPIC_STATS_INFO
        | RequestCode::QUERY_TOPIC_CONSUME_BY_WHO => Some(answer.with_body("{}")),
        _ => None,
    }
}

#[test]
fn apache_4_is_not_sent_a_setting_that_it_would_drop() {
    for operation in [
        Operation::create_topic(NewTopic::new("T").topic_type(TopicType::Fifo)),
        Operation::create_group(NewGroup::new("new").orderly(true)),
    ] {
        let (result, changes) = run(operation, apache_4);
        let error = result.unwrap_err();
        assert_eq!((error.kind(), changes.len()), (AdminErrorKind::Refused, 0));
        assert!(error.to_string().contains("is Apache 4.x"), "{error}");
    }
}

#[test]
fn a_topic_on_apache_4_has_no_type() {
    let details = run(Operation::describe_topic("T"), apache_4).0.unwrap();
    assert_eq!(details.brokers[0].topic_type, TopicType::Unspecified);
}

#[test]
fn only_a_type_that_changes_is_sent() {
    for (old, update, sent) in [
        ("{}", TopicUpdate::new("T").topic_type(TopicType::Unspecified), None),
        ("{}", TopicUpdate::new("T").topic_type(TopicType::Delay), Some("+message.type=DELAY")),
        (r#"{"message.type":"FIFO"}"#, TopicUpdate::new("T").topic_type(TopicType::Unspecified), Some("-message.type")),
        (r#"{"message.type":"LITE"}"#, TopicUpdate::new("T").writable(false), None),
    ] {
        let settings = body(&format!(r#"{{"attributes":{old}}}"#));
        let serve = |code| (code == RequestCode::GET_TOPIC_CONFIG).then(|| settings.clone());
        let (result, changes) = run(Operation::update_topic(update), serve);
        assert_eq!((result.is_ok(), changes[0].fields.get("attributes")), (true, sent), "{old}");
    }
}
