//! A report of the lag, from brokers and members that cannot tell everything.

use ogive_core::admin::{AdminErrorKind, LagReport, Operation};
use ogive_core::wire::{Frame, RequestCode, ResponseCode};

use crate::{body, of_queue_0, response, run_by_request};

/// The group has consumed all of its one queue, and the broker keeps no count of retries. `serve` is asked first.
fn report(serve: impl Fn(&Frame) -> Option<Frame>) -> LagReport {
    let usual = |request: &Frame| match request.request_code() {
        RequestCode::GET_CONSUME_STATS if request.fields.get("topic").is_some() => Some(body("{}")),
        RequestCode::GET_CONSUME_STATS | RequestCode::GET_TOPIC_STATS_INFO => Some(body(&of_queue_0("{}"))),
        RequestCode::GET_ALL_DELAY_OFFSET => Some(body(r#"{"offsetTable":{1:10}}"#)),
        RequestCode::GET_CONSUMER_CONNECTION_LIST => Some(response(ResponseCode::CONSUMER_NOT_ONLINE, &())),
        RequestCode::GET_MIN_OFFSET | RequestCode::GET_MAX_OFFSET | RequestCode::QUERY_CONSUMER_OFFSET => {
            Some(response(ResponseCode::SUCCESS, &[("offset", "0")]))
        }
        _ => None,
    };
    let (result, changes) =
        run_by_request(Operation::lag_report("G", None), |request| serve(request).or_else(|| usual(request)));
    assert!(changes.is_empty(), "{changes:?}");
    result.unwrap()
}

/// Answers that the queue of the first delay level ends at `end`.
fn end_of_first_level(request: &Frame, end: &str) -> Option<Frame> {
    let queue = ["topic", "queueId"].map(|key| request.fields.get(key));
    (request.request_code() == RequestCode::GET_MAX_OFFSET && queue == [Some("SCHEDULE_TOPIC_XXXX"), Some("0")])
        .then(|| response(ResponseCode::SUCCESS, &[("offset", end)]))
}

#[test]
fn delayed_messages_that_have_been_delivered_are_not_read() {
    assert_eq!(report(|request| end_of_first_level(request, "10")).retries.waiting, Ok(0));
}

#[test]
fn too_many_delayed_messages_are_not_read_and_the_rest_is_still_reported() {
    let report = report(|request| end_of_first_level(request, "50011"));
    assert_eq!((report.total_lag(), report.retries.due), (Ok(0), Ok(0)));
    let error = report.retries.waiting.unwrap_err();
    assert!(error.kind() == AdminErrorKind::Unsupported && error.to_string().contains("50001 delayed"), "{error}");
}

#[test]
fn a_pull_of_delayed_messages_that_makes_no_progress_is_not_repeated() {
    let fields = [("nextBeginOffset", "10"), ("minOffset", "0"), ("maxOffset", "20"), ("suggestWhichBrokerId", "0")];
    let report = report(|request| match request.request_code() {
        RequestCode::PULL_MESSAGE => Some(response(ResponseCode::PULL_RETRY_IMMEDIATELY, &fields)),
        _ => end_of_first_level(request, "20"),
    });
    assert!(report.retries.waiting.unwrap_err().to_string().contains("a pull from 10 goes on at 10"));
}

#[test]
fn a_count_that_is_denied_is_unknown_and_not_zero() {
    let report = report(|request| {
        matches!(request.request_code(), RequestCode::GET_ALL_DELAY_OFFSET | RequestCode::QUERY_CONSUMER_OFFSET)
            .then(|| response(ResponseCode::NO_PERMISSION, &()))
    });
    for count in [report.retries.waiting, report.dead_letters] {
        assert_eq!(count.unwrap_err().kind(), AdminErrorKind::Refused);
    }
}

#[test]
fn a_queue_is_owned_by_who_holds_it_and_is_not_called_unowned_while_a_member_is_silent() {
    let owners = |held: &str| {
        let status = of_queue_0(held).replace("offsetTable", "mqTable");
        let mut report = report(|request| match (request.request_code(), request.fields.get("clientId")) {
            (RequestCode::GET_CONSUMER_CONNECTION_LIST, _) => {
                Some(body(r#"{"connectionSet":[{"clientId":"go"},{"clientId":"silent"}]}"#))
            }
            (RequestCode::GET_CONSUMER_RUNNING_INFO, Some("go")) => Some(body(&status)),
            (RequestCode::GET_CONSUMER_RUNNING_INFO, _) => Some(response(ResponseCode::SYSTEM_ERROR, &())),
            _ => None,
        });
        report.queues.remove(0).owners
    };
    assert_eq!(owners(r#"{"commitOffset":-1,"dropped":false}"#).unwrap(), ["go"]);
    assert!(owners(r#"{"droped":true}"#).unwrap_err().to_string().contains(r#""silent" did not answer"#));
}
