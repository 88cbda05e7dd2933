//! Sends that carry properties of the broker's own, because a delivered message is sent on or they are made up.

use super::send::{batch, send_batch};
use super::*;

fn properties_of_only(rig: &mut Rig, topic: &str) -> PropertiesBuf {
    only(records(&rig.stored(topic, 0))).properties.into()
}

#[test]
fn a_delivered_timer_message_that_is_sent_on_goes_at_once() {
    for (name, value) in [("TIMER_DELAY_SEC", "5"), ("TIMER_DELAY_MS", "5000")] {
        let mut rig = Rig::new();
        rig.send_with(&[(name, value)], "first");
        rig.wait(SECOND * 6);
        let delivered = properties_of_only(&mut rig, TOPIC);

        rig.send(SendRequest { properties: Some(delivered.as_str()), ..SEND }, "alone");
        send_batch(&mut rig, "", batch(&[(delivered.as_str(), "in a batch")]));
        assert_eq!(rig.delivered(), ["first", "alone", "in a batch"]);
    }
}

#[test]
fn a_delay_level_holds_whatever_a_timer_has_left_in_the_properties() {
    let mut rig = Rig::new();
    rig.send_with(&[("TIMER_DELAY_SEC", "60"), ("TIMER_OUT_MS", "1"), ("DELAY", "2")], "x");
    rig.wait(SECOND * 5 - MILLISECOND);
    assert!(rig.delivered().is_empty());
    rig.wait(MILLISECOND);
    assert_eq!(rig.delivered(), ["x"]);
}

#[test]
fn a_send_cannot_choose_where_its_waiting_message_is_delivered() {
    let mut rig = Rig::new();
    for wait in [("DELAY", "1"), ("TIMER_DELAY_MS", "500")] {
        rig.send_with(&[("REAL_TOPIC", "other"), wait, ("REAL_QID", "3"), ("REAL_TOPIC", "another")], wait.0);
    }
    rig.wait(SECOND);
    assert_eq!(rig.delivered(), ["TIMER_DELAY_MS", "DELAY"]);
}

#[test]
fn the_retry_of_a_message_that_was_sent_on_names_its_own_origin() {
    let mut rig = Rig::new();
    let sent = rig.send_with(&[("RETRY_TOPIC", "earlier"), ("ORIGIN_MESSAGE_ID", LOST_KEY)], "x");
    let header = SendBackRequest { group: GROUP, log_offset: log_offset(&sent), delay_level: 1, ..Default::default() };
    rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &header, "");
    rig.wait(SECOND);
    let retry = properties_of_only(&mut rig, "%RETRY%billing");
    let origin = ["RETRY_TOPIC", "ORIGIN_MESSAGE_ID"].map(|name| retry.view().get(name));
    assert_eq!(origin, [Some(TOPIC), sent.fields.get("msgId")]);
}
