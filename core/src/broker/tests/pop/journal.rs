//! What outlives a crash, and what happens when the journal is lost.

use super::*;
use crate::message::name::POP_JOURNAL_TOPIC;

const SAVE_DELAY: Duration = Duration::from_millis(100);

/// Offsets 0 to 5 were popped, and all but 1 and 4 acknowledged.
fn with_two_in_flight() -> (Rig, Vec<Got>) {
    let mut rig = Rig::new();
    rig.fill(0, 6);
    let got = rig.pop(POP);
    [0, 2, 3, 5].into_iter().for_each(|index| rig.ack(&got[index]));
    rig.wait(SAVE_DELAY);
    (rig, got)
}

/// Starts again with the offsets as Apache's broker would save them.
fn void_journal(rig: &mut Rig) {
    let saved = rig.store.recovered().documents()["consumerOffset.json"].clone();
    let mut document: serde_json::Value = json::from_slice(&saved).unwrap();
    assert!(document.as_object_mut().unwrap().remove("ogivePopJournal").is_some());
    rig.inherit("consumerOffset.json", document.to_string());
}

#[test]
fn acks_handles_counts_and_invisible_times_outlive_a_crash() {
    let (mut rig, got) = with_two_in_flight();
    rig.now += SECOND * 20;
    rig.crash();
    assert!(rig.pop(POP).is_empty());
    rig.ack(&got[1]);
    rig.wait(SECOND * 40 - SAVE_DELAY - MILLISECOND);
    assert!(rig.pop(POP).is_empty());
    rig.wait(MILLISECOND);
    let again = only(rig.pop(POP));
    assert_eq!((again.handle.offset, again.reconsume_times), (4, 1));
}

#[test]
fn a_pop_and_a_change_are_written_before_they_are_answered() {
    let (mut rig, got) = with_two_in_flight();
    rig.fill(0, 1);
    let popped = only(rig.pop(POP));
    rig.crash();
    let changed = rig.change(&got[1], HOUR);
    rig.crash();
    rig.ack(&popped);
    rig.wait(MINUTE * 2);
    assert_eq!(offsets(&rig.pop(POP)), [4]);
    rig.ack(&changed);
    assert_eq!(rig.in_flight_count(), 1);
}

#[test]
fn a_clean_stop_saves_the_last_acks() {
    let (mut rig, got) = with_two_in_flight();
    rig.ack(&got[4]);
    rig.restart();
    rig.wait(MINUTE);
    assert_eq!(offsets(&rig.pop(POP)), [1]);
}

#[test]
fn requests_wait_until_the_journal_is_read() {
    let (mut rig, _) = with_two_in_flight();
    rig.crash();
    rig.post(RequestCode::QUERY_CONSUMER_OFFSET, &QueryOffsetRequest::default().group(GROUP).topic(TOPIC), "");
    assert_eq!(only(rig.responses()).fields.get("offset"), Some("1"));
}

#[test]
fn a_broker_on_another_machine_does_not_go_by_the_first_ones_clock() {
    let (mut rig, _) = with_two_in_flight();
    rig.now.unix_ms += 3_600_000;
    let config = rig.broker.config().clone().with_advertised_host("10.0.0.2");
    rig = Rig::over(rig.store.clone(), rig.now, config);
    rig.wait(MINUTE - SECOND);
    assert!(rig.pop(POP).is_empty());
    rig.wait(SECOND);
    assert_eq!(offsets(&rig.pop(POP)), [1, 4]);
}

#[test]
fn without_the_journal_messages_are_repeated_and_none_is_skipped() {
    let (mut rig, _) = with_two_in_flight();
    rig.restart();
    void_journal(&mut rig);
    assert_eq!(offsets(&rig.pop(POP)), [1, 2, 3, 4, 5]);
}

#[test]
fn a_record_that_cannot_be_read_voids_what_the_journal_lists() {
    let (mut rig, _) = with_two_in_flight();
    rig.append(&rig.broker.parts.env.new_record(POP_JOURNAL_TOPIC, 0, b"garbage"));
    rig.run();
    rig.crash();
    assert_eq!(offsets(&rig.pop(POP)), [1, 2, 3, 4, 5]);
}

#[test]
fn a_reset_outlives_a_crash_even_to_the_offset_that_the_group_has() {
    let (mut rig, _) = with_two_in_flight();
    rig.reset_to(1);
    rig.crash();
    assert_eq!(offsets(&rig.pop(POP)), [1, 2, 3, 4, 5]);
}

#[test]
fn an_old_journal_does_not_move_a_group_that_has_gone_back_to_pulling() {
    let (mut rig, got) = with_two_in_flight();
    [1, 4].into_iter().for_each(|index| rig.ack(&got[index]));
    rig.wait(SAVE_DELAY);
    rig.crash();
    rig.ask(
        RequestCode::UPDATE_CONSUMER_OFFSET,
        &CommitOffsetRequest::default().group(GROUP).topic(TOPIC).offset(2),
        "",
    );
    rig.restart();
    rig.run();
    assert_eq!(rig.committed(0), Some(2));
}

#[test]
fn consumers_go_on_while_the_disk_is_full_and_the_journal_recovers() {
    let (mut rig, got) = with_two_in_flight();
    rig.fill(0, 2);
    rig.fill_store();
    let later = rig.pop(POP);
    rig.ack(&later[1]);
    rig.change(&got[4], SECOND);
    rig.wait(SECOND * 5);
    assert!(rig.broker.stats().storage_failures > 0);

    let mut crashed = Rig::over(rig.store.clone(), rig.now, rig.broker.config().clone());
    assert_eq!(offsets(&crashed.pop(POP)), [1, 2, 3, 4, 5, 6, 7]);

    rig.make_room();
    rig.wait(SECOND * 2);
    rig.crash();
    rig.wait(MINUTE);
    assert_eq!(offsets(&rig.pop(POP)), [1, 4, 6]);
}

#[test]
fn a_start_reads_what_is_in_flight_and_not_the_history() {
    let mut rig = Rig::new();
    rig.fill(0, 6000);
    let single = PopRequest { max_count: 1, invisible_ms: 3_600_000, ..POP };
    let stuck = only(rig.pop(single));
    while let Some(got) = rig.pop(single).pop() {
        rig.ack(&got);
    }
    rig.wait(SECOND * 5);
    rig.crash();
    let position = rig.broker.parts.catalog.offsets.journal().unwrap();
    assert!(position.end > 6000 && position.end - position.start < 1000, "{position:?}");
    rig.ack(&stuck);
    assert_eq!(rig.committed(0), Some(6000));
}

#[test]
fn a_snapshot_in_many_parts_and_records_lists_everything() {
    let mut rig = Rig::new();
    (0..3).for_each(|queue_id| rig.fill(queue_id, 4000));
    let got = rig.pop_all(POP);
    got.iter().filter(|got| got.handle.offset % 4 == 0).for_each(|got| rig.ack(got));
    rig.restart();
    rig.wait(SECOND * 5);
    rig.crash();
    rig.wait(MINUTE);
    let again = rig.pop_all(POP);
    assert_eq!(again.len(), 9000);
    assert!(again.iter().all(|got| got.handle.offset % 4 != 0 && got.reconsume_times == 1));
}

#[test]
fn the_first_pop_waits_until_a_start_would_find_the_journal() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    rig.disk = Disk::Unsynced;
    rig.post(RequestCode::POP_MESSAGE, &POP, "");
    assert!(rig.responses().is_empty());
    rig.end_syncs(Ok(()));
    assert_eq!(offsets(&got(GROUP, &only(rig.responses()))), [0]);
}

#[test]
fn a_start_with_nothing_in_flight_keeps_the_journals_position() {
    let (mut rig, got) = with_two_in_flight();
    [1, 4].into_iter().for_each(|index| rig.ack(&got[index]));
    rig.restart();
    rig.wait(MINUTE);
    assert!(rig.broker.parts.catalog.offsets.journal().is_some_and(|position| position.start == position.end));
}

#[test]
fn the_position_ends_with_the_journal_when_a_record_follows_a_snapshot_in_one_batch() {
    let mut rig = Rig::new();
    rig.fill(0, 2);
    rig.begin_journal();
    rig.disk = Disk::Stalled;
    for _ in 0..2 {
        rig.post(RequestCode::POP_MESSAGE, &POP.max_count(1), "");
        rig.wait(SAVE_DELAY);
    }
    rig.disk = Disk::Working;
    rig.run();
    let position = rig.broker.parts.catalog.offsets.journal().unwrap();
    assert_eq!((position.end, rig.bounds(POP_JOURNAL_TOPIC, 0).max), (2, 2));
}

#[test]
fn a_snapshot_that_follows_a_lost_journal_skips_nothing_in_the_queues_that_it_does_not_list() {
    let (mut rig, _) = with_two_in_flight();
    rig.fill(1, 1);
    rig.append(&rig.broker.parts.env.new_record(POP_JOURNAL_TOPIC, 0, b"garbage"));
    rig.run();
    let offsets_before = rig.store.recovered().documents()["consumerOffset.json"].clone();
    rig.crash();
    only(rig.pop(POP.queue_id(1)));
    // A second crash comes before the offsets are saved again.
    rig.inherit("consumerOffset.json", offsets_before);
    assert_eq!(offsets(&rig.pop(POP.queue_id(0))), [1, 2, 3, 4, 5]);
}
