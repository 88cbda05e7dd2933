//! Queues that a topic's settings hide, and queues with no first message.

use crate::{body, of_queue_0, response, run, run_by_request};
use ogive_core::admin::{NewTopic, Operation};
use ogive_core::wire::{Frame, RequestCode, ResponseCode};

/// Each of the queues `used` holds the offsets 2 to 9, and the group has consumed up to 6.
fn serve_offsets(request: &Frame, used: &[u32]) -> Option<Frame> {
    let is_used = used.contains(&request.fields.get("queueId")?.parse().unwrap());
    let offset = match request.request_code() {
        _ if !is_used => 0,
        RequestCode::GET_MIN_OFFSET => 2,
        RequestCode::QUERY_CONSUMER_OFFSET => 7,
        _ => 10,
    };
    Some(response(ResponseCode::SUCCESS, &[("offset", &*offset.to_string())]))
}

#[test]
fn the_messages_of_every_queue_that_a_change_hides_are_counted() {
    let topic = NewTopic::new("T").queue_count(4).replace(true);
    let (result, _) = run_by_request(Operation::apply_topic(topic), |request| match request.request_code() {
        RequestCode::GET_TOPIC_CONFIG => Some(body(r#"{"readQueueNums":1000,"writeQueueNums":1000}"#)),
        _ => serve_offsets(request, &[3, 4, 999]),
    });
    assert_eq!(result.unwrap()[0].hidden_messages, 16);
}

#[test]
fn lag_finds_hidden_queues_behind_unused_ones() {
    let (result, _) = run_by_request(Operation::lag("G", None), |request| match request.request_code() {
        RequestCode::GET_CONSUME_STATS | RequestCode::GET_TOPIC_STATS_INFO => Some(body(&of_queue_0("{}"))),
        _ => serve_offsets(request, &[64, 128]),
    });
    let lags = Vec::from_iter(result.unwrap().iter().map(|it| (it.queue.id, it.lag, it.is_hidden)));
    assert_eq!(lags, [(0, 0, false), (64, 3, true), (128, 3, true)]);
}

#[test]
fn a_queue_that_starts_at_minus_one_is_empty() {
    let (result, _) = run(Operation::describe_topic("T"), |code| match code {
        RequestCode::GET_TOPIC_STATS_INFO => Some(body(&of_queue_0(r#"{"minOffset":-1,"maxOffset":0}"#))),
        RequestCode::QUERY_TOPIC_CONSUME_BY_WHO | RequestCode::GET_TOPIC_CONFIG => Some(body("{}")),
        _ => None,
    });
    assert_eq!(Vec::from_iter(result.unwrap().queues.iter().map(|queue| (queue.start, queue.end))), [(0, 0)]);
}
