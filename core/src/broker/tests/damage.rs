//! A bad record costs its own message and no other.

use super::delay::send_back;
use super::*;
use crate::message::TransactionState::{Commit, Rollback};
use crate::message::name::{HALF_OP_TOPIC, HALF_TOPIC};
use crate::storage::{Backend, Entry, Status};

/// A byte of the size, magic, checksum, queue id, log offset, body's length, body, topic's length and topic
/// of a record whose body is one byte long.
const NOTICEABLE: [usize; 9] = [3, 4, 8, 15, 35, 87, 88, 89, 90];
const BODY: usize = 88;

impl Rig {
    fn flip(&mut self, log_offset: u64, position: usize) {
        self.store.damage(log_offset, |record| record[position] ^= 0x10);
    }

    /// Flips a byte in the name of a property.
    fn flip_name(&mut self, log_offset: u64, name: &str) {
        self.store.damage(log_offset, |record| {
            let position = record.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap();
            record[position] ^= 0x10;
        });
    }

    fn send_each<const N: usize>(&mut self, properties: &[(&str, &str)], bodies: [&str; N]) -> [u64; N] {
        bodies.map(|body| log_offset(&self.send_with(properties, body)))
    }

    /// Pulls as a consumer does, from the queue's start to its end.
    fn consume(&mut self, mut header: PullRequest<'_>) -> Vec<String> {
        let mut consumed = Vec::new();
        loop {
            let response = self.pull(header);
            match response.response_code() {
                ResponseCode::SUCCESS | ResponseCode::PULL_RETRY_IMMEDIATELY => consumed.extend(bodies(&response.body)),
                ResponseCode::PULL_NOT_FOUND => return consumed,
                _ => panic!("{response:?}"),
            }
            let next_offset = response.fields.parse::<PullResponse>().unwrap().next_offset.cast_signed();
            assert!(next_offset > header.queue_offset);
            header.queue_offset = next_offset;
        }
    }

    /// The log offsets of the bad records that have been reported.
    fn reported(&mut self) -> Vec<u64> {
        let offset = |event| if let Event::BadRecord { log_offset, .. } = event { Some(log_offset) } else { None };
        self.events().into_iter().filter_map(offset).collect()
    }
}

#[test]
fn every_kind_of_pull_passes_a_bad_record_which_is_reported_once() {
    let by_tag = PullRequest { expression: Some("paid"), ..PULL };
    let by_sql = PullRequest { expression: Some("TAGS = 'paid'"), expression_type: Some("SQL92"), ..PULL };
    for position in NOTICEABLE {
        let mut rig = Rig::with(BrokerConfig::default().with_sql_filters(true));
        let [_, bad, _] = rig.send_each(&[("TAGS", "paid")], ["a", "b", "c"]);
        rig.flip(bad, position);
        for header in [PULL, PullRequest { max_count: 1, ..PULL }, by_tag, by_sql] {
            assert_eq!(rig.consume(header), ["a", "c"], "byte {position}");
        }
        let mut events = rig.events();
        events.retain(|event| !matches!(event, Event::Connected(_)));
        let Event::BadRecord { log_offset, topic, queue_id, queue_offset, .. } = only(events) else { panic!() };
        assert_eq!((log_offset, topic.as_deref(), queue_id, queue_offset), (bad, Some(TOPIC), Some(0), Some(1)));
        assert_eq!((rig.broker.stats().bad_records, rig.broker.stats().storage_failures), (1, 0));
    }
}

#[test]
fn entries_that_point_at_another_record_or_at_nothing_are_passed_at_both_ends_of_a_queue() {
    let mut rig = Rig::new();
    let other = log_offset(&rig.send(SendRequest { queue_id: 1, ..SEND }, "x"));
    let offsets = rig.send_each(&[], ["a", "b", "c", "d", "e", "f", "g"]);
    for (offset, target) in [(0, other), (1, other), (2, other + 9), (5, offsets[3]), (6, u64::MAX / 2)] {
        rig.store.entry_mut(TOPIC, 0, offset).log_offset = target;
    }
    for max_count in [1, 2, 32] {
        assert_eq!(rig.consume(PullRequest { max_count, ..PULL }), ["d", "e"]);
    }
    assert_eq!(rig.broker.stats().bad_records, 5);
}

#[test]
fn a_record_that_names_another_queue_offset_is_served_under_the_right_one() {
    let mut rig = Rig::new();
    let [_, changed, _] = rig.send_each(&[], ["a", "b", "c"]);
    rig.flip(changed, 27);
    assert!(records(&rig.pull(PULL).body).iter().map(|record| record.queue_offset).eq(0..3));
}

#[test]
fn a_held_pull_waits_on_behind_a_bad_record() {
    let mut rig = Rig::new();
    let [first] = rig.send_each(&[], ["a"]);
    rig.post(
        RequestCode::PULL_MESSAGE,
        &PullRequest { queue_offset: 1, flags: PULL.flags | PullFlags::WAIT, ..PULL },
        "",
    );
    rig.run();
    let consumer = rig.client;
    rig.connect();
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "b");
    rig.run_batch();
    let size = rig.store.entry_mut(TOPIC, 0, 0).size;
    rig.flip(first + u64::from(size), BODY);
    assert!(rig.take(consumer, true).is_empty());
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "c");
    assert_eq!(bodies(&only(rig.take(consumer, true)).body), ["c"]);
}

#[test]
fn reports_are_limited_and_the_count_is_not() {
    let mut rig = Rig::new();
    for bad in rig.send_each(&[], ["x"; 300]) {
        rig.flip(bad, BODY);
    }
    assert!(rig.consume(PULL).is_empty());
    assert_eq!((rig.reported().len(), rig.broker.stats().bad_records), (100, 300));
}

#[test]
fn a_bad_delayed_message_or_timer_does_not_stop_the_others() {
    for wait in [("DELAY", "2"), ("TIMER_DELAY_SEC", "5")] {
        for (position, bad) in NOTICEABLE.into_iter().zip((0..3).cycle()) {
            let mut rig = Rig::new();
            let mut expected = vec!["a", "b", "c", "d"];
            let offsets = rig.send_each(&[wait], ["a", "b", "c"]);
            rig.flip(offsets[bad], position);
            expected.remove(bad);
            rig.crash();
            rig.wait(SECOND * 6);
            rig.send_with(&[wait], "d");
            rig.wait(SECOND * 6);
            assert_eq!(
                (rig.delivered(), rig.reported()),
                (expected.iter().map(|&it| it.into()).collect(), vec![offsets[bad]])
            );
        }
    }
}

#[test]
fn a_flipped_store_time_does_not_hold_back_a_level() {
    let mut rig = Rig::new();
    let [first, _] = rig.send_each(&[("DELAY", "2")], ["a", "b"]);
    rig.flip(first, 57);
    rig.wait(SECOND * 5);
    assert_eq!(rig.delivered(), ["a", "b"]);
}

#[test]
fn a_bad_half_message_costs_its_own_transaction_alone() {
    for (position, restarts) in NOTICEABLE.into_iter().flat_map(|position| [(position, false), (position, true)]) {
        let mut rig = Rig::new();
        let [first, bad, _] = ["a", "b", "c"].map(|body| rig.prepare(body));
        rig.flip(bad.log_offset, position);
        if restarts {
            rig.crash();
        }
        assert_eq!(codes(&[rig.end(bad, Commit), rig.end(first, Commit)]), [1, 0]);
        let (last, _) = only(rig.checks());
        rig.end(last, Commit);
        assert_eq!(rig.delivered(), ["a", "c"]);
        assert_eq!(rig.broker.stats().open_transactions, 0);
        assert!(rig.reported().contains(&bad.log_offset));
    }
}

#[test]
fn the_first_half_stands_in_for_a_bad_copy() {
    let flips: [fn(&mut Rig, u64); 2] = [|rig, at| rig.flip(at, BODY), |rig, at| rig.flip_name(at, "REAL_TOPIC")];
    for (flip, restart_count) in flips.into_iter().flat_map(|flip| [0, 1, 2].map(|count| (flip, count))) {
        let mut rig = Rig::new();
        let [open, dropped, committed] = ["a", "b", "c"].map(|body| rig.prepare(body));
        rig.end(dropped, Rollback);
        rig.end(committed, Commit);
        rig.checks();
        let (copy, _) = only(rig.checks());
        flip(&mut rig, copy.log_offset);
        (0..restart_count).for_each(|_| rig.restart());
        assert_refused(&rig.end(copy, Commit), ResponseCode::SYSTEM_ERROR, "damaged");
        assert_eq!(rig.asked_about(), ["a"]);
        assert_eq!(codes(&[rig.end(open, Commit), rig.end(dropped, Commit)]), [0, 1]);
        assert_eq!((rig.delivered(), rig.reported()), (vec!["c".into(), "a".into()], vec![copy.log_offset]));
        rig.restart();
        assert!(rig.asked_about().is_empty());
    }
}

#[test]
fn a_half_that_no_longer_names_its_queue_is_counted_and_its_commit_refused() {
    for name in ["REAL_TOPIC", "REAL_QID"] {
        let mut rig = Rig::new();
        let half = rig.prepare("x");
        rig.flip_name(half.log_offset, name);
        assert_refused(&rig.end(half, Commit), ResponseCode::SYSTEM_ERROR, "damaged");
        assert!(rig.asked_about().is_empty());
        let stats = rig.broker.stats();
        assert_eq!((stats.bad_records, stats.commits, stats.open_transactions), (1, 0, 0));
        assert_eq!(rig.reported(), [half.log_offset]);
    }
}

#[test]
fn a_delayed_message_or_timer_that_no_longer_names_its_queue_is_counted() {
    for wait in [("DELAY", "2"), ("TIMER_DELAY_SEC", "5")] {
        let mut rig = Rig::new();
        let [first, second, _] = rig.send_each(&[wait], ["a", "b", "c"]);
        rig.flip_name(first, "REAL_TOPIC");
        rig.flip_name(second, "REAL_QID");
        rig.crash();
        rig.wait(SECOND * 5);
        assert_eq!((rig.delivered(), rig.reported()), (vec!["c".into()], vec![first, second]));
        assert_eq!(rig.broker.stats().bad_records, 2);
    }
}

#[test]
fn a_timer_that_no_longer_names_its_end_comes_on_time() {
    let mut rig = Rig::new();
    let end_ms = (rig.now.unix_ms + 19_000).to_string();
    for wait in [("TIMER_DELAY_SEC", "19"), ("TIMER_DELIVER_MS", &end_ms)] {
        let [timer] = rig.send_each(&[wait], ["x"]);
        rig.flip_name(timer, "TIMER_OUT_MS");
    }
    rig.wait(SECOND * 19 - MILLISECOND);
    assert!(rig.delivered().is_empty());
    rig.wait(MILLISECOND);
    assert_eq!(rig.delivered(), ["x", "x"]);
}

#[test]
fn a_bad_op_has_its_transaction_checked_again_and_delivers_nothing_twice() {
    let mut rig = Rig::new();
    let [committed, dropped, _] = ["a", "b", "c"].map(|body| rig.prepare(body));
    rig.end(committed, Commit);
    rig.end(dropped, Rollback);
    let op = rig.store.entry_mut(HALF_OP_TOPIC, 0, 0).log_offset;
    rig.flip(op, BODY);
    rig.crash();
    let checks = rig.checks();
    assert_eq!(checks.iter().flat_map(|(_, record)| bodies(record)).collect::<Vec<_>>(), ["a", "c"]);
    for (half, _) in checks {
        rig.end(half, Commit);
    }
    assert_eq!((rig.delivered(), rig.reported()), (vec!["a".into(), "c".into()], vec![op]));
}

#[test]
fn a_bad_record_is_not_viewed_or_sent_back_and_is_left_out_of_a_search_by_key() {
    let query = QueryMessageRequest { topic: TOPIC, key: "k", max_count: 9, end_ms: i64::MAX, ..Default::default() };
    for position in [3, 4, BODY] {
        let mut rig = Rig::new();
        let [_, bad, _] = rig.send_each(&[("KEYS", "k")], ["a", "b", "c"]);
        rig.flip(bad, position);
        let viewed =
            rig.ask(RequestCode::VIEW_MESSAGE_BY_ID, &ViewMessageRequest { log_offset: bad, ..Default::default() }, "");
        assert_refused(&viewed, ResponseCode::SYSTEM_ERROR, "damaged");
        assert_refused(&send_back(&mut rig, bad, 0), ResponseCode::SYSTEM_ERROR, "damaged");
        assert_eq!(bodies(&rig.ask(RequestCode::QUERY_MESSAGE, &query, "").body), ["c", "a"]);
        send_back(&mut rig, bad + 1, 0);
        assert_eq!(rig.reported(), [bad]);
    }
}

#[test]
fn a_search_by_time_goes_around_bad_records() {
    let mut rig = Rig::new();
    let start_ms = rig.now.unix_ms;
    for offset in 0..9 {
        let [stored] = rig.send_each(&[], ["x"]);
        if [0, 4, 5, 8].contains(&offset) {
            rig.flip(stored, 4);
        }
        rig.wait(SECOND);
    }
    let found = [2, 3, 6, 7].map(|second| rig.offset_at(start_ms + second * 1000));
    assert!(matches!(found, [2, 3, 4..=6, 7]), "{found:?}");
    assert_eq!(rig.ask(RequestCode::GET_TOPIC_STATS_INFO, &TopicRequest { topic: TOPIC }, "").head.code, 0);
}

/// A store whose log cannot be read.
pub(super) struct Unreadable<'a>(pub(super) &'a mut MemoryStore);

impl Backend for Unreadable<'_> {
    fn read_log(&mut self, _: u64, _: &mut [u8]) -> Result<bool, storage::Error> {
        Err(storage::Error::new(storage::ErrorKind::Unreadable, "the disk failed"))
    }

    fn stage(&mut self, records: &mut [u8]) -> Result<(), storage::Error> {
        self.0.stage(records)
    }

    fn write_staged(&mut self, records: &[u8]) -> Result<(), storage::Error> {
        self.0.write_staged(records)
    }

    fn bounds(&self, topic: &str, id: u32) -> Bounds {
        self.0.bounds(topic, id)
    }

    fn entries(&mut self, topic: &str, id: u32, offsets: core::ops::Range<u64>) -> Result<Vec<Entry>, storage::Error> {
        self.0.entries(topic, id, offsets)
    }

    fn key_candidates(
        &mut self,
        hash: u32,
        times: &core::ops::RangeInclusive<i64>,
        limit: usize,
    ) -> Result<Vec<u64>, storage::Error> {
        self.0.key_candidates(hash, times, limit)
    }

    fn delete_topic(&mut self, topic: &alloc::sync::Arc<str>) {
        self.0.delete_topic(topic);
    }

    fn save(&mut self, name: &'static str, content: Bytes) {
        self.0.save(name, content);
    }

    fn status(&mut self) -> Result<Status, storage::Error> {
        self.0.status()
    }
}

#[test]
fn a_failed_read_of_the_disk_loses_nothing() {
    let mut rig = Rig::new();
    rig.send(SEND, "plain");
    rig.send_with(&[("DELAY", "2")], "delayed");
    rig.prepare("half");
    rig.disk = Disk::Stalled;
    rig.wait(SECOND * 60);
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    while let Some(mut batch) = rig.broker.poll_storage() {
        batch.execute(&mut Unreadable(&mut rig.store));
        rig.broker.handle_storage(rig.now, Completion::Executed(batch));
    }
    rig.disk = Disk::Working;
    assert_refused(&only(rig.responses()), ResponseCode::SYSTEM_ERROR, "the disk failed");
    assert_eq!(rig.broker.stats().storage_failures, 3);

    assert_eq!(rig.asked_about(), ["half"]);
    assert_eq!((rig.consume(PULL), rig.broker.stats().bad_records), (vec!["plain".into(), "delayed".into()], 0));
    assert_eq!(rig.bounds(HALF_TOPIC, 0).max, 2);
}
