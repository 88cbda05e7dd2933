//! A start without a document, or with one that is out of date.

use super::*;
use crate::broker::catalog::{Document, TIMER_QUEUE_COUNT};
use crate::message::TransactionState::{Commit, Rollback};
use crate::message::name::TIMER_TOPIC;

const PROGRESS_QUEUE: u32 = TIMER_QUEUE_COUNT;
const PROGRESS_DOCUMENTS: [&str; 2] = ["consumerOffset.json", "delayOffset.json"];

impl Rig {
    fn start_without(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.store.remove_document(name));
        self.crash();
    }

    fn unreadable_queues(&mut self) -> Vec<String> {
        let name = |event| match event {
            Event::DeliveredToHiddenQueue { topic, queue_id } => Some(format!("{topic}/{queue_id}")),
            _ => None,
        };
        self.events().into_iter().filter_map(name).collect()
    }

    fn set_queue_count(&mut self, count: i32) {
        self.put_topic(TopicConfig::new(TOPIC, count, Permissions::READ_WRITE));
    }

    fn warnings(&mut self) -> Vec<String> {
        let warning = |event| match event {
            Event::DocumentMissing { name, consequence } => Some(format!("{name}: {consequence}")),
            _ => None,
        };
        self.events().into_iter().filter_map(warning).collect()
    }
}

/// 100 timers and a delayed message have been delivered, and one of each still waits.
fn after_deliveries() -> Rig {
    let mut rig = Rig::new();
    for _ in 0..100 {
        rig.send_with(&[("TIMER_DELAY_MS", "1500")], "x");
    }
    rig.send_with(&[("DELAY", "1")], "x");
    rig.send_with(&[("DELAY", "4")], "level");
    rig.send_with(&[("TIMER_DELAY_SEC", "45")], "timer");
    rig.wait(SECOND * 2);
    rig
}

#[track_caller]
fn assert_only_the_rest_comes(rig: &mut Rig) {
    rig.wait(SECOND * 60);
    assert_eq!(rig.delivered()[101..], ["level", "timer"]);
}

/// The same data as the first release leaves it, with the progress in the documents alone.
fn without_logged_progress(mut rig: Rig) -> Rig {
    let documents = [Document::Offsets, Document::LevelOffsets];
    for (name, content) in PROGRESS_DOCUMENTS.into_iter().zip(documents.map(|it| rig.broker.parts.catalog.render(it))) {
        storage::Backend::save(&mut rig.store, name, content.into());
    }
    assert_eq!(rig.bounds(TIMER_TOPIC, PROGRESS_QUEUE).max, 0);
    rig
}

#[test]
fn no_timer_or_delay_comes_again_when_their_documents_are_lost() {
    let stops: [fn(&mut Rig); 2] = [Rig::restart, |rig| rig.wait(SECOND * 5)];
    for stop in stops {
        let mut rig = after_deliveries();
        stop(&mut rig);
        rig.start_without(&PROGRESS_DOCUMENTS);
        assert_only_the_rest_comes(&mut rig);
        assert!(rig.warnings().contains(&"consumerOffset.json: consumer groups start as new ones do".into()));
    }
}

#[test]
fn no_timer_or_delay_comes_again_when_their_documents_are_out_of_date() {
    let mut rig = after_deliveries();
    rig.restart();
    for name in PROGRESS_DOCUMENTS {
        rig.inherit(name, "{}");
    }
    assert_only_the_rest_comes(&mut rig);
}

#[test]
fn progress_that_only_the_documents_hold_moves_into_the_log() {
    let mut rig = without_logged_progress(after_deliveries());
    rig.crash();
    rig.restart();
    rig.start_without(&PROGRESS_DOCUMENTS);
    assert_only_the_rest_comes(&mut rig);
}

#[test]
fn deliveries_that_must_come_again_are_announced() {
    let mut rig = without_logged_progress(after_deliveries());
    rig.start_without(&PROGRESS_DOCUMENTS);
    let warnings = rig.warnings().join("\n");
    assert!(warnings.contains("will fire again") && warnings.contains("will be delivered again"), "{warnings}");
}

#[test]
fn a_bad_record_of_progress_gives_way_to_the_one_before() {
    let mut rig = after_deliveries();
    rig.wait(SECOND * 5);
    rig.send_with(&[("DELAY", "1")], "repeated");
    rig.wait(SECOND * 5);
    let last = rig.store.entry_mut(TIMER_TOPIC, PROGRESS_QUEUE, 1).log_offset;
    rig.store.damage(last, |record| record[90] ^= 1);
    rig.start_without(&PROGRESS_DOCUMENTS);
    assert_eq!(rig.delivered()[101..], ["repeated", "repeated"]);
}

#[test]
fn an_idle_broker_adds_nothing_to_its_log() {
    let mut rig = after_deliveries();
    rig.wait(SECOND * 60);
    let end = rig.bounds(TIMER_TOPIC, PROGRESS_QUEUE).max;
    rig.restart();
    rig.wait(SECOND * 60);
    assert_eq!(rig.bounds(TIMER_TOPIC, PROGRESS_QUEUE).max, end);
    assert!(rig.warnings().is_empty());
}

#[test]
fn decided_transactions_stay_decided_when_their_cursors_are_lost() {
    let mut rig = Rig::new();
    let [committed, dropped, _] = ["committed", "dropped", "open"].map(|body| rig.prepare(body));
    rig.checks();
    rig.end(committed, Commit);
    rig.end(dropped, Rollback);
    rig.restart();
    rig.start_without(&PROGRESS_DOCUMENTS);
    assert_eq!((rig.asked_about(), rig.delivered()), (vec!["open".into()], vec!["committed".into()]));
}

#[test]
fn topics_that_hold_messages_come_back_when_their_table_is_lost() {
    let mut rig = Rig::new();
    rig.send(SEND, "x");
    rig.restart();
    rig.start_without(&["topics.json"]);
    assert_eq!(bodies(&rig.pull(PULL).body), ["x"]);
    assert!(only(rig.warnings()).starts_with("topics.json"));
}

const WAITS: [&str; 2] = ["DELAY\x012", "TIMER_DELAY_SEC\x015"];

#[test]
fn a_topic_that_came_back_with_too_few_queues_grows_for_what_was_waiting() {
    let mut rig = Rig::new();
    rig.set_queue_count(16);
    rig.send(SEND, "plain");
    for (queue_id, wait) in (12..).zip(WAITS) {
        rig.send(SendRequest { queue_id, properties: Some(wait), ..SEND }, "x");
    }
    rig.send(SendRequest { queue_id: 14, properties: Some("TRAN_MSG\x01true\x02PGROUP\x01shop"), ..SEND }, "x");
    rig.start_without(&["topics.json"]);
    let (half, _) = only(rig.checks());
    rig.end(half, Commit);
    for queue_id in 12..15 {
        assert_eq!(bodies(&rig.pull(PullRequest { queue_id, ..PULL }).body), ["x"]);
    }
    assert!(rig.unreadable_queues().is_empty());
}

#[test]
fn deliveries_to_a_topic_that_is_lost_are_reported_by_name_and_do_not_bring_it_back() {
    let mut rig = Rig::new();
    for wait in WAITS {
        rig.send(SendRequest { properties: Some(wait), ..SEND }, "x");
    }
    rig.restart();
    rig.start_without(&["topics.json"]);
    rig.wait(SECOND * 5);
    assert_eq!(rig.unreadable_queues(), ["orders/0"]);
    assert_eq!(rig.pull(PULL).response_code(), ResponseCode::TOPIC_NOT_EXIST);
    rig.set_queue_count(1);
    assert_eq!(bodies(&rig.pull(PULL).body), ["x", "x"]);
}

#[test]
fn a_topic_that_was_shrunk_on_purpose_does_not_grow_for_a_delivery() {
    let mut rig = Rig::new();
    rig.send(SEND, "plain");
    rig.send(SendRequest { queue_id: 3, properties: Some(WAITS[0]), ..SEND }, "x");
    rig.start_without(&["topics.json"]);
    rig.set_queue_count(2);
    rig.wait(SECOND * 5);
    assert_eq!(rig.unreadable_queues(), ["orders/3"]);
    assert_eq!(rig.broker.parts.catalog.topics.get(TOPIC).unwrap().read_count, 2);
}
