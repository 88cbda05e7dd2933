//! Messages that come due after their topic has lost their queue.

use super::*;

#[test]
fn deliveries_to_a_hidden_queue_are_reported_once_a_minute() {
    let mut rig = Rig::new();
    for (queue_id, level) in [(0, 1), (2, 2), (3, 3), (3, 6)] {
        rig.send(SendRequest { queue_id, properties: Some(&format!("DELAY\x01{level}")), ..SEND }, "x");
    }
    let fewer = [("topic", TOPIC), ("readQueueNums", "2"), ("writeQueueNums", "2"), ("perm", "6")];
    assert_eq!(rig.ask(RequestCode::UPDATE_AND_CREATE_TOPIC, &fewer, "").head.code, 0);

    rig.wait(SECOND * 130);
    let reported = rig.events().into_iter().filter_map(|event| match event {
        Event::DeliveredToHiddenQueue { topic, queue_id } if &*topic == TOPIC => Some(queue_id),
        _ => None,
    });
    assert_eq!(Vec::from_iter(reported), [2, 3]);
    assert_eq!(records(&rig.stored(TOPIC, 3)).len(), 2);
}
