//! What a POP finds, and how it waits.

use super::*;

const WAITING: PopRequest<'_> = PopRequest { wait_ms: 15_000, ..POP };

#[test]
fn a_pop_takes_from_all_queues_and_lists_them_as_apache_does() {
    let mut rig = Rig::new();
    rig.fill(0, 3);
    rig.fill(1, 1);
    let response = rig.ask_pop(POP);
    let expected = PopResponse {
        pop_ms: rig.now.unix_ms,
        invisible_ms: 60_000,
        revive_queue_id: 0,
        rest_count: 0,
        start_offsets: Some("0 0 0;0 1 0"),
        message_offsets: Some("0 0 0,1,2;0 1 0"),
        order_counts: None,
    };
    assert_eq!(response.fields.parse(), Ok(expected));
    assert_eq!(response.body, [rig.stored(TOPIC, 0), rig.stored(TOPIC, 1)].concat());
    assert_eq!(rig.ask_pop(POP).response_code(), ResponseCode::POLLING_TIMEOUT);
}

#[test]
fn pops_that_arrive_together_share_one_queue() {
    let mut rig = Rig::new();
    rig.fill(0, 10);
    for _ in 0..3 {
        rig.post(RequestCode::POP_MESSAGE, &PopRequest { max_count: 3, ..POP }, "");
    }
    let responses = rig.responses();
    let taken: Vec<_> = responses.iter().map(|response| offsets(&got(GROUP, response))).collect();
    assert_eq!(taken, [[0, 1, 2], [3, 4, 5], [6, 7, 8]]);
    assert_eq!(responses[2].fields.get("restNum"), Some("1"));
}

#[test]
fn the_offset_stays_at_the_oldest_unacknowledged_message_and_the_lag_leaves_out_the_rest() {
    let mut rig = Rig::new();
    rig.fill(0, 5);
    let got = rig.pop(PopRequest { max_count: 4, ..POP });
    [0, 2, 3].into_iter().for_each(|index| rig.ack(&got[index]));
    assert_eq!(rig.committed(0), Some(1));
    assert_eq!(rig.broker.progress().filter(|it| it.group == GROUP).map(|it| it.lag).sum::<u64>(), 2);
    rig.ack(&got[1]);
    assert_eq!((rig.committed(0), rig.in_flight_count()), (Some(4), 0));
}

#[test]
fn a_held_pop_wakes_for_a_message_in_any_queue_and_the_oldest_goes_first() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    rig.pop(POP);
    let producer = rig.client;
    let consumers = [(); 2].map(|()| {
        let consumer = rig.connect();
        rig.post(RequestCode::POP_MESSAGE, &WAITING, "");
        consumer
    });
    rig.client = producer;
    rig.fill(3, 1);
    assert_eq!(got(GROUP, &only(rig.take(consumers[0], true)))[0].handle.queue_id, 3);

    rig.wait(SECOND * 15 - MILLISECOND);
    assert_eq!((rig.take(consumers[1], true).len(), rig.broker.stats().held_pops), (0, 1));
    rig.wait(MILLISECOND);
    assert_eq!(codes(&rig.take(consumers[1], true)), [210]);
}

#[test]
fn the_clients_clock_does_not_matter() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    assert_eq!(rig.pop(PopRequest { born_ms: Some(1), ..POP }).len(), 1);
}

#[test]
fn a_filter_finishes_what_it_leaves_out() {
    let mut rig = Rig::with(BrokerConfig::default().with_sql_filters(true));
    // "Aa" and "BB" have the same hash.
    for (tag, count) in [("other", 100), ("BB", 1), ("Aa", 1), ("other", 3)] {
        (0..count).for_each(|_| drop(rig.send_with(&[("TAGS", tag)], tag)));
    }
    assert_eq!(offsets(&rig.pop(PopRequest { expression: Some("Aa"), ..POP })), [101]);
    assert_eq!((rig.committed(0), rig.in_flight_count()), (Some(101), 1));

    let sql = PopRequest { group: "audit", expression_type: Some("SQL92"), expression: Some("TAGS = 'BB'"), ..POP };
    assert_eq!(offsets(&rig.pop(sql)), [100]);
}

#[test]
fn a_held_pop_stays_held_when_its_filter_leaves_out_what_arrives() {
    let mut rig = Rig::new();
    rig.send_with(&[("TAGS", "other")], "first");
    let producer = rig.client;
    let consumer = rig.connect();
    rig.post(RequestCode::POP_MESSAGE, &PopRequest { expression: Some("paid"), ..WAITING }, "");
    rig.client = producer;
    rig.send_with(&[("TAGS", "other")], "second");
    assert!(rig.take(consumer, true).is_empty());
    rig.send_with(&[("TAGS", "paid")], "third");
    assert_eq!(bodies(&only(rig.take(consumer, true)).body), ["third"]);
}

#[test]
fn a_notification_tells_of_a_message_and_takes_none() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    rig.pop(POP);
    let header = NotificationRequest::default().group(GROUP).topic(TOPIC).queue_id(-1);
    assert_eq!(rig.ask(RequestCode::NOTIFICATION, &header, "").fields.get("hasMsg"), Some("false"));
    rig.post(RequestCode::NOTIFICATION, &header.wait_ms(5000), "");
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "1");
    assert!(rig.responses().iter().any(|response| response.fields.get("hasMsg") == Some("true")));
    assert_eq!(offsets(&rig.pop(POP)), [1]);
}

#[test]
fn names_that_apache_would_join_into_one_share_nothing() {
    let mut rig = Rig::new();
    let pops = [("a_b", "c"), ("a", "b_c")].map(|(group, topic)| {
        rig.send(SendRequest { topic, ..SEND }, topic);
        PopRequest { group, topic, ..POP }
    });
    for _ in 0..2 {
        assert_eq!(pops.map(|pop| only(rig.pop(pop)).body), ["c", "b_c"]);
        rig.wait(MINUTE);
    }
}

#[test]
fn a_handle_that_was_stored_with_a_message_is_left_out() {
    let mut rig = Rig::new();
    rig.send_with(&[("POP_CK", "0 1 2 3 0 broker-b 4 5"), ("colour", "red")], "sent on");
    let response = rig.ask_pop(POP);
    let properties = only(records(&response.body)).properties;
    assert_eq!((properties.get("POP_CK"), properties.get("colour")), (None, Some("red")));
}

#[test]
fn what_a_closed_connection_has_claimed_is_visible_at_once_and_not_counted() {
    let mut rig = Rig::new();
    rig.fill(0, 2);
    rig.pop(PopRequest { max_count: 1, ..POP });
    rig.post(RequestCode::POP_MESSAGE, &POP, "");
    rig.broker.handle_closed(rig.now, rig.client, "reset");
    rig.connect();
    let got = only(rig.pop(POP));
    assert_eq!((got.handle.offset, got.reconsume_times), (1, 0));
}

#[test]
fn messages_go_to_one_pop_only_when_the_store_is_slower_than_their_invisible_time() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    rig.begin_journal();
    rig.disk = Disk::Stalled;
    for _ in 0..3 {
        rig.post(RequestCode::POP_MESSAGE, &PopRequest { invisible_ms: 2000, ..POP }, "");
        rig.wait(SECOND * 3);
    }
    rig.disk = Disk::Working;
    let got: Vec<_> = rig.responses().iter().flat_map(|response| got(GROUP, response)).collect();
    assert_eq!(only(got).reconsume_times, 0);
}

#[test]
fn bad_requests_get_apaches_codes() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    for (header, code, cause) in [
        (PopRequest { max_count: 33, ..POP }, 29, "at most 32"),
        (PopRequest { queue_id: 4, ..POP }, 29, "has 4 queues"),
        (PopRequest { invisible_ms: i64::MAX, ..POP }, 29, "invisibleTime is at most"),
        (PopRequest { topic: "unknown", ..POP }, 17, "no topic"),
        (PopRequest { expression: Some("||"), ..POP }, 23, "names no tag"),
    ] {
        assert_refused(&rig.ask_pop(header), ResponseCode(code), cause);
    }
    let got = only(rig.pop(POP));
    for (wrong, code, cause) in [
        (Got { topic: "unknown".into(), ..got.clone() }, 17, "no topic"),
        (Got { handle: PopHandle { queue_id: 4, ..got.handle }, ..got.clone() }, 13, "has 4 queues"),
        (Got { handle: PopHandle { offset: 2, ..got.handle }, ..got.clone() }, 208, "offsets 0 to 1"),
    ] {
        assert_refused(&rig.ask_about(RequestCode::ACK_MESSAGE, &wrong, ()), ResponseCode(code), cause);
    }
    assert_eq!(rig.ask(RequestCode::BATCH_ACK_MESSAGE, &(), "{}").head.code, 208);
}

#[test]
fn a_batch_acknowledges_the_offsets_of_its_bits() {
    let mut rig = Rig::new();
    rig.fill(0, 12);
    let pop_ms = rig.pop(POP)[0].handle.pop_ms;
    // Bits 0, 2 and 9, counted from offset 1.
    let ack = format!(r#"{{"c":"{GROUP}","t":"{TOPIC}","r":"0","so":1,"q":0,"rq":0,"pt":{pop_ms},"it":1,"b":"BQI="}}"#);
    let body = format!(r#"{{"brokerName":"broker-a","acks":[{ack}]}}"#);
    assert_eq!(rig.ask(RequestCode::BATCH_ACK_MESSAGE, &(), body).head.code, 0);
    rig.wait(MINUTE);
    assert_eq!(offsets(&rig.pop(POP)), [0, 2, 4, 5, 6, 7, 8, 9, 11]);
}

#[test]
fn a_new_group_that_asks_for_the_end_starts_there_only_in_an_old_queue() {
    let mut rig = Rig::new();
    rig.fill(0, 3);
    assert_eq!(rig.pop(PopRequest { init_mode: 1, ..POP }).len(), 3);

    rig.broker.handle_storage(rig.now, Completion::Trimmed(vec![(QueueName::new(TOPIC, 0), 1)]));
    let late = PopRequest { group: "late", init_mode: 1, ..POP };
    assert!(rig.pop(late).is_empty());
    rig.fill(0, 1);
    rig.crash();
    assert_eq!(offsets(&rig.pop(late)), [3]);
}

#[test]
fn a_message_that_cannot_be_read_waits_uncounted_and_holds_up_no_other() {
    let mut rig = Rig::new();
    rig.fill(0, 3);
    let single = PopRequest { max_count: 1, ..POP };
    rig.pop(single);
    rig.post(RequestCode::POP_MESSAGE, &single, "");
    let mut batch = rig.broker.poll_storage().unwrap();
    batch.execute(&mut damage::Unreadable(&mut rig.store));
    rig.broker.handle_storage(rig.now, Completion::Executed(batch));
    assert_refused(&only(rig.responses()), ResponseCode::SYSTEM_ERROR, "the disk failed");

    assert_eq!(offsets(&rig.pop(single)), [2]);
    rig.wait(SECOND);
    let again = only(rig.pop(single));
    assert_eq!((again.handle.offset, again.reconsume_times), (1, 0));
}

#[test]
fn popped_messages_count_for_their_group() {
    let mut rig = Rig::new();
    rig.fill(0, 3);
    assert_eq!(rig.pop(POP).len(), 3);
    assert_eq!(rig.sums("GROUP_GET_NUMS", &format!("{TOPIC}@{GROUP}")), Some([3; 3]));
}
