use proptest::prelude::*;

use super::*;

const RETRY_TOPIC: &str = "%RETRY%billing";
const DEAD_LETTERS: &str = "%DLQ%billing";

/// Saves progress rarely, so that days pass quickly.
pub(super) fn patient_rig() -> Rig {
    Rig::with(BrokerConfig::default().with_consumer_offset_save_interval(HOUR).with_delay_offset_save_interval(HOUR))
}

pub(super) fn send_back(rig: &mut Rig, log_offset: u64, delay_level: i32) -> Frame {
    let header =
        SendBackRequest { group: GROUP, log_offset, delay_level, max_reconsume_times: Some(2), ..Default::default() };
    rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &header, "")
}

#[test]
fn each_level_delivers_at_its_time_and_not_before() {
    let mut rig = Rig::new();
    for level in ["99", "2", "1", "0"] {
        assert_eq!(rig.send_with(&[("DELAY", level)], level).fields.get("queueId"), Some("0"));
    }
    for (wait, count) in [(SECOND, 2), (SECOND * 4, 3), (HOUR * 2 - SECOND * 5, 4)] {
        rig.wait(wait - MILLISECOND);
        assert_eq!(rig.delivered().len(), count - 1);
        rig.wait(MILLISECOND);
        assert_eq!(rig.delivered(), ["0", "1", "2", "99"][..count]);
    }
    let stored = rig.stored(TOPIC, 0);
    let properties = records(&stored)[3].properties;
    assert_eq!(["DELAY", "REAL_TOPIC", "REAL_QID"].map(|name| properties.get(name).unwrap()), ["18", TOPIC, "0"]);
}

#[test]
fn waiting_messages_outlive_a_restart_and_delivered_ones_stay_delivered() {
    let mut rig = Rig::new();
    for (name, value) in [("DELAY", "1"), ("DELAY", "5"), ("TIMER_DELAY_MS", "1500"), ("TIMER_DELAY_SEC", "75")] {
        rig.send_with(&[(name, value)], value);
    }
    rig.wait(SECOND * 2);
    rig.restart();
    assert_eq!(rig.store.recovered().documents["delayOffset.json"], r#"{"offsetTable":{1:1}}"#);
    rig.wait(SECOND * 30);
    rig.crash();
    rig.wait(SECOND * 60);
    assert_eq!(rig.delivered(), ["1", "1500", "5", "75"]);
}

#[test]
fn a_level_that_the_settings_have_lost_is_still_drained() {
    let mut rig = Rig::new();
    rig.send_with(&[("DELAY", "18")], "x");
    rig = Rig::over(rig.store, rig.now, BrokerConfig::default().with_delay_levels(vec![SECOND]));
    rig.wait(SECOND);
    assert_eq!(rig.delivered(), ["x"]);
}

#[test]
fn a_backlog_is_delivered_in_order() {
    let mut rig = Rig::new();
    let expected: Vec<_> = (0..900).map(|number| format!("{number:01000}")).collect();
    for body in &expected {
        rig.send_with(&[("DELAY", "1")], body);
    }
    rig.wait(SECOND);
    let pull = |queue_offset| bodies(&rig.pull(PullRequest { queue_offset, max_count: 30, ..PULL }).body);
    assert!((0..900).step_by(30).flat_map(pull).eq(expected));
}

#[test]
fn a_delivery_that_the_store_refuses_is_tried_again() {
    let mut rig = Rig::new();
    rig.send_with(&[("DELAY", "1")], "x");
    rig.fill_store();
    rig.wait(SECOND * 3);
    assert!(rig.delivered().is_empty());
    rig.make_room();
    rig.wait(SECOND);
    assert_eq!(rig.delivered(), ["x"]);
}

#[test]
fn delays_come_due_when_the_unix_clock_jumps_past_them() {
    let mut rig = Rig::new();
    rig.send_with(&[("DELAY", "18")], "level");
    rig.send_with(&[("TIMER_DELAY_SEC", "7100")], "timer");
    rig.now.unix_ms += 7_099_000;
    rig.broker.handle_timeout(rig.now);
    assert!(rig.delivered().is_empty());
    rig.now.unix_ms += 101_000;
    rig.broker.handle_timeout(rig.now);
    assert_eq!(rig.delivered(), ["timer", "level"]);
}

#[test]
fn timer_properties_are_read_as_5_x_reads_them() {
    let mut rig = Rig::new();
    let past = (rig.now.unix_ms - 1).to_string();
    rig.send_with(&[("TIMER_DELIVER_MS", &past)], "past");
    rig.send_with(&[("TIMER_DELAY_SEC", "2"), ("TIMER_DELAY_MS", "1")], "seconds");
    rig.send_with(&[("TIMER_DELAY_MS", "1"), ("DELAY", "1")], "level");
    assert_eq!(rig.delivered(), ["past"]);
    rig.wait(SECOND * 2);
    assert_eq!(rig.delivered(), ["past", "level", "seconds"]);

    let cases = [
        ("TIMER_DELAY_SEC", "259201", "timerMaxDelaySec"),
        ("TIMER_DELAY_MS", "1.5", "whole"),
        ("TIMER_DEL_UNIQKEY", "a", "cancel"),
    ];
    for (name, value, cause) in cases {
        assert_refused(&rig.send_with(&[(name, value)], "x"), ResponseCode::MESSAGE_ILLEGAL, cause);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn timers_fire_once_and_within_a_tenth_of_a_second(
        timers in prop::collection::vec((0..300_u32, prop_oneof![1..3000_i64, 1..100_000_i64, 1..20_000_000_i64]), 1..40),
    ) {
        let mut rig = patient_rig();
        for &(pause_ms, delay_ms) in &timers {
            rig.wait(MILLISECOND * pause_ms);
            let due_ms = (rig.now.unix_ms + delay_ms).to_string();
            rig.send_with(&[("TIMER_DELIVER_MS", &due_ms)], &due_ms);
        }
        rig.wait(HOUR * 3);
        rig.restart();
        rig.wait(HOUR * 3);
        let stored = rig.stored(TOPIC, 0);
        prop_assert_eq!(records(&stored).len(), timers.len());
        for (record, due_ms) in records(&stored).iter().zip(bodies(&stored)) {
            prop_assert!((0..=100).contains(&(record.store_ms - due_ms.parse::<i64>().unwrap())));
        }
    }
}

#[test]
fn a_message_that_is_sent_back_comes_ever_later_and_then_is_a_dead_letter() {
    let mut rig = Rig::new();
    let acknowledgement = rig.send_with(&[("TAGS", "paid")], "x");
    let mut failed = log_offset(&acknowledgement);
    for (count, wait) in [(1, SECOND * 10), (2, SECOND * 30)] {
        assert_eq!(send_back(&mut rig, failed, 0).head.code, 0);
        rig.wait(wait - MILLISECOND);
        assert_eq!(records(&rig.stored(RETRY_TOPIC, 0)).len(), count - 1);
        rig.wait(MILLISECOND);
        failed = records(&rig.stored(RETRY_TOPIC, 0))[count - 1].log_offset;
    }
    send_back(&mut rig, failed, 0);

    let stored = rig.stored(DEAD_LETTERS, 0);
    let dead = only(records(&stored));
    assert_eq!((dead.reconsume_times, dead.body, dead.born_host), (3, &b"x"[..], PEER));
    let expected = [Some(TOPIC), acknowledgement.fields.get("msgId"), Some("paid")];
    assert_eq!(["RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "TAGS"].map(|name| dead.properties.get(name)), expected);
}

#[test]
fn a_consumer_can_choose_the_level_or_the_dead_letter_topic() {
    let mut rig = Rig::new();
    let failed = log_offset(&rig.send(SEND, "x"));
    send_back(&mut rig, failed, 1);
    send_back(&mut rig, failed, -1);
    rig.wait(SECOND);
    assert_eq!([RETRY_TOPIC, DEAD_LETTERS].map(|topic| records(&rig.stored(topic, 0)).len()), [1, 1]);
}

#[test]
fn an_old_client_follows_the_retry_limit_of_its_group() {
    let mut rig = Rig::new();
    let log_offset = log_offset(&rig.send(SEND, "x"));
    let head = Head { version: 63, ..Head::request(Encoding::Json, RequestCode::CONSUMER_SEND_MSG_BACK, 0) };
    let header = SendBackRequest { group: GROUP, log_offset, max_reconsume_times: Some(0), ..Default::default() };
    rig.broker.handle_bytes(rig.now, rig.client, Frame::new(head, &header).encode());
    rig.wait(SECOND * 10);
    assert_eq!(bodies(&rig.stored(RETRY_TOPIC, 0)), ["x"]);
}

#[test]
fn a_send_back_that_is_not_stored_is_not_acknowledged() {
    let mut rig = Rig::new();
    let delayed = log_offset(&rig.send_with(&[("DELAY", "9")], "x"));
    let plain = log_offset(&rig.send(SEND, "x"));
    rig.fill_store();
    for (log_offset, cause) in [(1, "no message"), (delayed, "not been delivered"), (plain, "full")] {
        assert_refused(&send_back(&mut rig, log_offset, 0), ResponseCode::SYSTEM_ERROR, cause);
    }
}

#[test]
fn a_send_back_to_a_long_retry_topic_is_delivered_or_refused() {
    for (length, left_by_apache_5, is_taken) in
        [(127, false, true), (128, false, false), (128, true, true), (255, true, true), (256, true, false)]
    {
        let topic = format!("{:g<length$}", "%RETRY%");
        let mut rig = Rig::new();
        if left_by_apache_5 {
            rig.inherit("topics.json", format!(r#"{{"topicConfigTable":{{"{topic}":{{"topicName":"{topic}"}}}}}}"#));
        }
        let (group, log_offset) = (&topic["%RETRY%".len()..], log_offset(&rig.send(SEND, "x")));
        let header = SendBackRequest { group, log_offset, ..Default::default() };
        let is_acknowledged = rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &header, "").head.code == 0;
        rig.wait(SECOND * 10);
        let is_delivered = bodies(&rig.pull(PullRequest { topic: &topic, ..PULL }).body) == ["x"];
        assert_eq!((is_acknowledged, is_delivered), (is_taken, is_taken), "{length}");
    }
}

#[test]
fn under_sync_flush_a_send_back_waits_for_the_disk() {
    let mut rig = Rig::with(sync_flush());
    let log_offset = log_offset(&rig.send(SEND, "x"));
    send_back(&mut rig, log_offset, 0);
    rig.disk = Disk::Unsynced;
    rig.post(
        RequestCode::CONSUMER_SEND_MSG_BACK,
        &SendBackRequest { group: GROUP, log_offset, ..Default::default() },
        "",
    );
    assert_eq!((rig.responses(), rig.broker.stats().pending_appends), (vec![], 1));
    rig.end_syncs(Ok(()));
    assert_eq!((codes(&rig.responses()), rig.broker.stats().pending_appends), (vec![0], 0));
}

#[test]
fn a_send_to_a_retry_topic_is_diverted_once_its_tries_are_over() {
    let mut rig = Rig::new();
    let retry = SendRequest { topic: RETRY_TOPIC, properties: Some("DELAY\x011\x02TRAN_MSG\x01true"), ..SEND };
    rig.send(SendRequest { reconsume_times: Some(15), ..retry }, "again");
    rig.send(SendRequest { reconsume_times: Some(16), ..retry }, "group's limit");
    rig.send(SendRequest { reconsume_times: Some(1), max_reconsume_times: Some(1), ..retry }, "own limit");
    assert_eq!(bodies(&rig.stored(DEAD_LETTERS, 0)), ["group's limit", "own limit"]);
    rig.wait(SECOND);
    assert_eq!(bodies(&rig.stored(RETRY_TOPIC, 0)), ["again"]);
}

#[test]
fn a_send_back_of_a_message_that_a_power_loss_took_does_not_take_the_one_in_its_place() {
    let mut rig = Rig::new();
    let stored = rig.send_with(&[("UNIQ_KEY", SUCCESSOR_KEY)], "x");
    let header = SendBackRequest { group: GROUP, log_offset: log_offset(&stored), ..Default::default() };
    let mut ask =
        |unique_key| rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &SendBackRequest { unique_key, ..header }, "");
    assert_refused(&ask(Some(LOST_KEY)), ResponseCode::SYSTEM_ERROR, "another message");
    assert_eq!(codes(&[ask(Some(SUCCESSOR_KEY)), ask(stored.fields.get("msgId")), ask(None)]), [0, 0, 0]);
}
