//! What Apache 5.x and its proxy need or say that other brokers do not.

use crate::world::{SECOND, World, config};
use ogive_core::consumer::{ConsumerError, Event, Outcome};
use ogive_core::message::Queue;
use ogive_core::trace::TraceTopic;
use ogive_core::wire::commands::{PullResponse, SendRequest};
use ogive_core::wire::{Fields, RequestCode, ResponseCode};

#[test]
fn a_retry_copy_and_a_trace_name_their_broker() {
    let mut world = World::new(1);
    world.queues.extend(["%RETRY%G", "RMQ_SYS_TRACE_TOPIC"].map(|topic| (Queue::new(topic, "b", 0), vec![])));
    world.faults.insert(RequestCode::CONSUMER_SEND_MSG_BACK, Some(ResponseCode::NO_PERMISSION));
    world.send(0, &["a"]);
    world.join(config().trace(TraceTopic::System));
    world.wait(SECOND);
    world.consume(0, Outcome::Retry);
    world.close(0);

    let sends = world.seen(RequestCode::SEND_MESSAGE_V2);
    let headers = sends.iter().map(|send| send.fields.parse::<SendRequest<'_>>().unwrap());
    let named = Vec::from_iter(headers.map(|header| (header.topic, header.broker_name)));
    assert_eq!(named, [("%RETRY%G", Some("b")), ("RMQ_SYS_TRACE_TOPIC", Some("b"))]);
}

#[test]
fn the_answer_to_a_pull_from_an_empty_batch_queue_can_be_read() {
    let answer = [("nextBeginOffset", "0"), ("minOffset", "-1"), ("maxOffset", "0"), ("suggestWhichBrokerId", "0")];
    let header = Fields::new(&answer).parse::<PullResponse>().unwrap();
    assert_eq!((header.next_offset, header.max_offset), (0, 0));
}

#[test]
fn a_refusal_that_may_mean_a_missing_group_says_to_create_it() {
    let says_to_create = |code, remark| {
        let mut world = World::new(1);
        world.faults.insert(RequestCode::PULL_MESSAGE, Some(code));
        world.fault_remark = remark;
        world.join(config());
        let problem = world.events[0].iter().find_map(|event| match event {
            Event::Problem(error @ ConsumerError::Refused { .. }) => Some(error.to_string()),
            _ => None,
        });
        problem.expect("the refusal is reported").contains("ogive group create")
    };
    assert!(says_to_create(ResponseCode::SYSTEM_ERROR, "no consumer for this group, G"));
    assert!(says_to_create(ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST, "subscription group [G] does not exist"));
    assert!(!says_to_create(ResponseCode::SYSTEM_ERROR, "the disk is broken"));
}
