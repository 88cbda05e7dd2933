//! Nothing outlives the topic or group that it belongs to.

use super::delay::send_back;
use super::*;
use crate::message::TransactionState::Commit;
use crate::wire::Queue;

const WAITS: [(&str, &str); 3] = [("DELAY", "3"), ("TIMER_DELAY_MS", "12345"), ("TIMER_DELAY_SEC", "3000")];
/// What may come between a deletion and the time at which the topic's messages are due.
const INTERRUPTIONS: [fn(&mut Rig); 3] = [|_| {}, Rig::restart, Rig::crash];

#[test]
fn a_topic_that_is_created_again_gets_its_own_delayed_messages_and_none_of_the_old() {
    for interrupt in INTERRUPTIONS {
        let mut rig = Rig::new();
        WAITS.into_iter().for_each(|wait| _ = rig.send_with(&[wait], "old"));
        rig.delete_topic(TOPIC);
        WAITS.into_iter().for_each(|wait| _ = rig.send_with(&[wait], "new"));
        interrupt(&mut rig);
        rig.wait(HOUR);
        assert_eq!(rig.delivered(), ["new"; 3]);
        assert_eq!(rig.broker.stats().dropped_with_topic, 3);
    }
}

#[test]
fn what_comes_due_for_a_deleted_topic_is_stored_nowhere() {
    let mut rig = Rig::new();
    WAITS.into_iter().for_each(|wait| _ = rig.send_with(&[wait], "old"));
    rig.delete_topic(TOPIC);
    rig.wait(HOUR);
    rig.send(SEND, "new");
    assert_eq!(rig.delivered(), ["new"]);
}

#[test]
fn a_message_that_comes_due_while_the_store_deletes_its_topic_is_dropped() {
    let mut rig = Rig::new();
    rig.send_with(&[("DELAY", "1")], "old");
    rig.disk = Disk::Stalled;
    rig.post(RequestCode::DELETE_TOPIC_IN_BROKER, &TopicRequest { topic: TOPIC }, "");
    rig.post(RequestCode::SEND_MESSAGE, &SendRequest { properties: Some("DELAY\x011"), ..SEND }, "new");
    rig.wait(SECOND * 2);
    rig.disk = Disk::Working;
    rig.wait(SECOND);
    assert_eq!(rig.delivered(), ["new"]);
}

#[test]
fn the_open_transactions_of_a_deleted_topic_end_with_it() {
    for interrupt in INTERRUPTIONS {
        let mut rig = Rig::new();
        let [committed, _] = ["committed", "left open"].map(|body| rig.prepare(body));
        // There are now two copies of each.
        rig.checks();
        rig.delete_topic(TOPIC);
        rig.prepare("new");
        interrupt(&mut rig);
        assert_refused(&rig.end(committed, Commit), ResponseCode::SYSTEM_ERROR, "topic has been deleted");
        assert_eq!(rig.asked_about(), ["new"]);
        assert!(rig.delivered().is_empty());
        assert_eq!(rig.broker.stats().open_transactions, 1);
    }
}

#[test]
fn the_waiting_retries_of_a_deleted_retry_topic_end_with_it() {
    let mut rig = Rig::new();
    let [old, new] = ["old", "new"].map(|body| log_offset(&rig.send(SEND, body)));
    send_back(&mut rig, old, 0);
    rig.delete_topic("%RETRY%billing");
    send_back(&mut rig, new, 0);
    rig.wait(SECOND * 10);
    assert_eq!(bodies(&rig.stored("%RETRY%billing", 0)), ["new"]);
}

#[test]
fn a_lock_ends_with_its_topic_and_with_its_group() {
    let deletions: [(RequestCode, &[(&str, &str)]); 2] = [
        (RequestCode::DELETE_TOPIC_IN_BROKER, &[("topic", TOPIC)]),
        (RequestCode::DELETE_SUBSCRIPTIONGROUP, &[("groupName", GROUP)]),
    ];
    let lock = |rig: &mut Rig, client_id: &str| {
        let queues = vec![Queue::new(TOPIC, "broker-a", 0)];
        let request = LockRequest { client_id: client_id.into(), group: GROUP.into(), queues };
        let response = rig.ask(RequestCode::LOCK_BATCH_MQ, &(), json::to_vec(&request));
        !json::from_slice::<LockResponse>(&response.body).unwrap().queues.is_empty()
    };
    for (code, fields) in deletions {
        let mut rig = Rig::new();
        assert!(lock(&mut rig, "old") && !lock(&mut rig, "new"));
        rig.ask(code, &fields, "");
        assert!(lock(&mut rig, "new"));
    }
}

#[test]
fn a_deletion_does_not_cover_what_is_stored_after_the_log_was_cut() {
    let mut rig = Rig::new();
    rig.send_with(&[("DELAY", "1")], "old");
    rig.delete_topic(TOPIC);
    let documents = rig.store.recovered().documents;

    let mut rig = Rig::new();
    let recovered = Recovered { documents, log_end: Some(0), ..Recovered::default() };
    rig.broker = Broker::new(BrokerConfig::default(), recovered, rig.now, 1).unwrap();
    rig.connect();
    rig.send_with(&[("DELAY", "1")], "new");
    rig.wait(SECOND);
    assert_eq!(rig.delivered(), ["new"]);
}
