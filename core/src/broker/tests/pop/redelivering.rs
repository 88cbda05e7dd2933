//! Invisible times, handles and dead letters.

use super::*;

#[test]
fn a_message_comes_again_to_a_held_pop_the_moment_its_time_is_over() {
    let mut rig = Rig::new();
    rig.fill(0, 2);
    let first = rig.pop(PopRequest { invisible_ms: 5000, ..POP });
    rig.ack(&first[0]);
    rig.post(RequestCode::POP_MESSAGE, &PopRequest { wait_ms: 15_000, ..POP }, "");
    rig.wait(SECOND * 5 - MILLISECOND);
    assert!(rig.responses().is_empty());
    rig.wait(MILLISECOND);
    let again = only(got(GROUP, &only(rig.responses())));
    assert_eq!((again.handle.offset, again.reconsume_times, rig.broker.stats().redeliveries), (1, 1, 1));
}

#[test]
fn a_message_that_is_due_again_comes_before_a_backlog_in_other_queues() {
    let mut rig = Rig::new();
    rig.fill(2, 1);
    rig.pop(POP);
    [0, 1, 3].into_iter().for_each(|queue_id| rig.fill(queue_id, 20));
    for retry in 1..=10 {
        rig.wait(MINUTE);
        assert_eq!(only(rig.pop(PopRequest { max_count: 1, ..POP })).reconsume_times, retry);
    }
}

#[test]
fn a_jump_of_the_unix_clock_ends_no_invisible_time() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    rig.pop(POP);
    rig.now.unix_ms += 3_600_000;
    rig.broker.handle_timeout(rig.now);
    assert!(rig.pop(POP).is_empty());
    rig.broker.shorten_invisible_times(rig.now, MINUTE);
    assert_eq!(rig.pop(POP).len(), 1);
}

#[test]
fn a_made_up_or_stale_handle_acknowledges_nothing() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    let first = only(rig.pop(POP));
    let handle = first.handle;
    for handle in [
        PopHandle { pop_ms: handle.pop_ms + 1, ..handle },
        PopHandle { broker: "broker-b", ..handle },
        PopHandle { retry: 1, ..handle },
    ] {
        rig.ack(&Got { handle, ..first.clone() });
    }
    rig.ack(&Got { group: "other".into(), ..first.clone() });
    rig.wait(MINUTE);
    rig.ack(&first);
    assert_refused(&rig.ask_change(&first, MINUTE, None), ResponseCode::NO_MESSAGE, "no longer good");

    // All in one millisecond, as under a clock that a test has paused.
    let second = only(rig.pop(POP));
    let changed = rig.change(&second, Duration::ZERO);
    let third = only(rig.pop(POP));
    rig.reset_to(0);
    let last = only(rig.pop(POP));
    [first, second, changed, third].iter().for_each(|stale| rig.ack(stale));
    assert_eq!(rig.in_flight_count(), 1);
    rig.ack(&last);
    assert_eq!(rig.in_flight_count(), 0);
    assert_refused(&rig.ask_change(&last, MINUTE, None), ResponseCode::NO_MESSAGE, "no longer good");
}

#[test]
fn a_change_counts_from_now_and_replaces_the_handle() {
    let mut rig = Rig::new();
    rig.fill(0, 2);
    let got = rig.pop(POP);
    rig.wait(SECOND * 50);
    let changed = [0, 1].map(|index| rig.change(&got[index], MINUTE));
    rig.ack(&got[0]);
    rig.wait(MINUTE - MILLISECOND);
    assert!(rig.pop(POP).is_empty());
    rig.ack(&changed[1]);
    rig.wait(MILLISECOND);
    let again = only(rig.pop(POP));
    assert_eq!((again.handle.offset, again.reconsume_times), (0, 1));
}

#[test]
fn a_suspended_delivery_does_not_count() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    rig.limit_retries(0);
    let got = only(rig.pop(POP));
    assert_eq!(rig.ask_change(&got, Duration::ZERO, Some(true)).head.code, 0);
    assert_eq!(only(rig.pop(POP)).reconsume_times, 0);
}

#[test]
fn past_the_groups_limit_a_message_becomes_a_dead_letter() {
    let mut rig = Rig::new();
    rig.send_with(&[("TAGS", "paid")], "poison");
    rig.limit_retries(2);
    for retry in 0..=2 {
        assert_eq!(only(rig.pop(POP)).reconsume_times, retry);
        rig.wait(MINUTE + SECOND);
    }
    assert!(rig.pop(POP).is_empty());
    let stored = rig.stored("%DLQ%billing", 0);
    let letter = only(records(&stored));
    let properties = ["TAGS", "RETRY_TOPIC"].map(|name| letter.properties.get(name).unwrap());
    assert_eq!((letter.body, letter.reconsume_times, properties), (&b"poison"[..], 3, ["paid", TOPIC]));
    assert_eq!((rig.committed(0), rig.broker.stats().dead_letters), (Some(1), 1));
}

#[test]
fn a_dead_letter_waits_for_a_full_disk_and_outlives_a_crash() {
    let mut rig = Rig::new();
    rig.fill(0, 3);
    rig.limit_retries(0);
    rig.pop(POP);
    rig.fill_store();
    rig.wait(MINUTE * 2);
    assert!(rig.pop(POP).is_empty());
    assert_eq!((rig.dead_letters().len(), rig.committed(0)), (0, Some(0)));
    assert!(rig.events().iter().any(|event| matches!(event, Event::DeadLettersWait { .. })));

    rig.make_room();
    rig.wait(SECOND * 2);
    rig.crash();
    rig.wait(SECOND * 6);
    assert_eq!(rig.dead_letters(), ["0", "1", "2"]);
}

#[test]
fn a_group_that_goes_back_to_pulling_gets_all_that_was_in_flight() {
    let mut rig = Rig::new();
    rig.fill(0, 4);
    let got = rig.pop(POP);
    [0, 2].into_iter().for_each(|index| rig.ack(&got[index]));
    let header = QueryOffsetRequest::default().group(GROUP).topic(TOPIC);
    assert_eq!(rig.ask(RequestCode::QUERY_CONSUMER_OFFSET, &header, "").fields.get("offset"), Some("1"));

    let commit = CommitOffsetRequest::default().group(GROUP).topic(TOPIC).offset(3);
    rig.ask(RequestCode::UPDATE_CONSUMER_OFFSET, &commit, "");
    assert_eq!(rig.in_flight_count(), 0);
    assert_eq!(offsets(&rig.pop(POP)), [3]);
}

#[test]
fn a_reset_wakes_a_held_pop_and_deletions_forget_what_is_in_flight() {
    let mut rig = Rig::new();
    rig.fill(0, 2);
    let first = rig.pop(POP);
    rig.ack(&first[1]);
    let consumer = rig.client;
    rig.post(RequestCode::POP_MESSAGE, &PopRequest { wait_ms: 15_000, ..POP }, "");
    rig.connect();
    rig.reset_to(0);
    assert_eq!(offsets(&got(GROUP, &only(rig.take(consumer, true)))), [0, 1]);

    let delete = DeleteGroupRequest::default().group(GROUP).clean_offsets(Some(true));
    rig.ask(RequestCode::DELETE_SUBSCRIPTIONGROUP, &delete, "");
    assert_eq!((rig.in_flight_count(), rig.pop(POP).len()), (0, 2));
    rig.delete_topic(TOPIC);
    rig.crash();
    rig.fill(0, 1);
    assert_eq!((rig.in_flight_count(), offsets(&rig.pop(POP))), (0, vec![0]));
}
