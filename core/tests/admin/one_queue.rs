//! Resetting one queue on an Apache 5.x that runs without `useServerSideResetOffset`.

use ogive_core::admin::{AdminError, AdminErrorKind, OffsetReset, Operation, QueueReset, ResetTo};
use ogive_core::message::Queue;
use ogive_core::wire::{Frame, RequestCode, ResponseCode};

use crate::{body, moves, of_queue_0, response, run_by_request};

/// Moves the group from 3 to 5. The broker gives `members` and `reset` as its answers to those two requests.
fn move_to_5(members: &Frame, reset: &Frame) -> (Result<Vec<QueueReset>, AdminError>, Vec<Frame>) {
    let offset = |offset| response(ResponseCode::SUCCESS, &[("offset", offset)]);
    let operation = Operation::apply_reset(OffsetReset::new("G", "T", ResetTo::Offset(5)).queue_id(0));
    run_by_request(operation, |request| match request.request_code() {
        RequestCode::GET_CONSUME_STATS => Some(body("{}")),
        RequestCode::GET_MIN_OFFSET => Some(offset("0")),
        RequestCode::QUERY_CONSUMER_OFFSET => Some(offset("3")),
        RequestCode::GET_MAX_OFFSET => Some(offset("9")),
        RequestCode::GET_CONSUMER_CONNECTION_LIST => Some(members.clone()),
        RequestCode::INVOKE_BROKER_TO_RESET_OFFSET => {
            // Such a broker applies these two to every queue, so they must move none.
            assert_eq!(["timestamp", "isForce"].map(|key| request.fields.get(key)), [Some("-1"), Some("false")]);
            Some(reset.clone())
        }
        _ => None,
    })
}

#[test]
fn a_stopped_group_is_moved_by_a_commit() {
    let offline = response(ResponseCode::CONSUMER_NOT_ONLINE, &());
    let (result, changes) = move_to_5(&offline, &offline);
    assert_eq!(moves(result.unwrap()), [(Queue::new("T", "b", 0), 3, 5)]);
    assert_eq!(Vec::from_iter(changes.iter().map(|change| change.fields.get("commitOffset"))), [Some("5")]);
}

#[test]
fn a_running_group_is_not_reported_as_moved() {
    let members = body(r#"{"connectionSet":[{"clientId":"m"}],"subscriptionTable":{"T":{"topic":"T"}}}"#);
    let (result, changes) = move_to_5(&members, &body(&of_queue_0("3")));
    assert_eq!((result.unwrap_err().kind(), changes.len()), (AdminErrorKind::Unsupported, 0));
}
