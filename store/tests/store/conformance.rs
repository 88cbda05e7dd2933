//! What every store must do. Each test runs in memory, on a fake disk, and on real files that are closed and opened
//! again before every batch, so that answers come from the files and not from what is pending.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use ogive_core::broker::{BrokerConfig, StoreConfig};
use ogive_core::message::{Record, SysFlag, java_hash};
use ogive_core::storage::{
    Batch, Bounds, Completion, ErrorKind, KeyQuery, MemoryStore, QueueName, Read, Recovered, Reply, Request,
    TimePosition,
};
use ogive_store::disk::FakeDisk;
use ogive_store::{Options, Store};

use crate::support::*;

macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        on_every_store!(@ memory, memory(), $($test)*);
        on_every_store!(@ fake_disk, Files::on_fake_disk(), $($test)*);
        on_every_store!(@ reopened_files, Files::reopening(), $($test)*);
    };
    (@ $module:ident, $store:expr, $($test:ident)*) => {
        mod $module {
            use super::*;
            $(#[test] fn $test() { super::$test(&mut $store) })*
        }
    };
}

on_every_store![
    each_queue_counts_from_zero,
    a_stored_record_differs_only_in_its_offsets,
    records_of_one_append_are_consecutive,
    requests_see_the_earlier_ones_of_their_batch,
    an_illegal_append_is_refused_whole_and_spares_its_neighbours,
    a_read_stops_at_each_cap,
    a_read_outside_the_bounds_is_empty,
    a_tag_filter_passes_over_other_records,
    a_delayed_record_has_its_due_time_as_tag_code,
    store_times_never_fall_and_can_be_searched,
    only_the_start_of_a_real_record_is_found_by_offset,
    keys_are_found_newest_first_within_their_topic_and_time,
    a_deleted_topic_starts_again_at_zero,
    documents_and_bounds_come_back_at_the_next_start,
];

trait Restartable: Subject {
    fn restart(&mut self) -> Recovered;
}

fn memory() -> MemoryStore {
    BrokerConfig::default().memory_store(1 << 20)
}

impl Restartable for MemoryStore {
    fn restart(&mut self) -> Recovered {
        self.recovered()
    }
}

struct Files {
    store: Option<Store>,
    options: Options,
    real_directory: Option<tempfile::TempDir>,
}

impl Files {
    fn on_fake_disk() -> Self {
        let disk = FakeDisk::new(0);
        Self { store: Some(open(&disk)), options: options(&disk), real_directory: None }
    }

    fn reopening() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = BrokerConfig::default().with_store(small_files().with_disk_full_percent(100));
        Self { store: None, options: Options::new(directory.path(), &config), real_directory: Some(directory) }
    }
}

impl Subject for Files {
    fn run(&mut self, batch: Batch) -> Vec<Completion> {
        if self.real_directory.is_some() {
            self.restart();
        }
        self.store.as_mut().unwrap().run(batch)
    }
}

impl Restartable for Files {
    fn restart(&mut self) -> Recovered {
        self.store.take().map(Store::close).transpose().unwrap();
        let (store, recovered) = Store::open(self.options.clone()).unwrap();
        self.store = Some(store);
        recovered
    }
}

fn each_queue_counts_from_zero(store: &mut impl Subject) {
    let places = [("a", 0), ("a", 1), ("b", 0), ("a", 0)];
    let offsets = places.map(|(topic, id)| store.append(message(topic, id, "x")).first().queue_offset());
    assert_eq!(offsets, [0, 0, 0, 1]);
    assert_eq!(store.status().log_end, 4 * 93);
}

fn a_stored_record_differs_only_in_its_offsets(store: &mut impl Subject) {
    let log_offset = store.append(message("t", 3, "first")).log_end();
    let host = SocketAddr::from((Ipv6Addr::LOCALHOST, 7));
    let sys_flag = SysFlag::BORN_HOST_V6.with(SysFlag::STORE_HOST_V6, true);
    let sent = Record { born_host: host, store_host: host, sys_flag, flag: -1, ..message("t", 3, "订单") };
    let sent = with_properties(sent, "城市\x01上\0海\x02");
    let appended = store.append(sent).into_bytes();
    assert_eq!(Record::parse(&appended).unwrap().0, Record { queue_offset: 1, log_offset, ..sent });
    assert_eq!(store.read(read_from("t", 3, 1)).records, appended);
}

fn records_of_one_append_are_consecutive(store: &mut impl Subject) {
    let body = "x".repeat(900);
    store.try_append(&[message("t", 0, &body); 2]).unwrap();
    let appended = store.try_append(&[message("t", 0, &body); 3]).unwrap();
    let start = appended.first().log_offset();
    let offsets: Vec<_> = appended.records().map(|it| (it.queue_offset(), it.log_offset() - start)).collect();
    assert_eq!(offsets, [(2, 0), (3, 992), (4, 1984)]);
    assert_eq!(appended.queue_end(), 5);
    assert_eq!(store.bodies("t", 0).len(), 5);
}

fn requests_see_the_earlier_ones_of_their_batch(store: &mut impl Subject) {
    let mut batch = new_batch();
    batch.append(|buffer| message("t", 0, "old").encode(buffer));
    batch.push(Request::Read(read_from("t", 0, 0)));
    batch.push(Request::DeleteTopic("t".into()));
    batch.append(|buffer| message("t", 0, "new").encode(buffer));
    let replies: Vec<_> = store.replies(batch).into_iter().map(Result::unwrap).collect();
    let [Reply::Appended(_), Reply::Page(page), Reply::Done, Reply::Appended(_)] = &replies[..] else { panic!() };
    assert_eq!(bodies(&page.records), ["old"]);
    assert_eq!(store.bodies("t", 0), ["new"]);
}

fn an_illegal_append_is_refused_whole_and_spares_its_neighbours(store: &mut impl Subject) {
    let (good, zeros) = (message("t", 0, "bad"), format!("a\x01{}b", "\0".repeat(512)));
    let illegal: [&[Record<'_>]; 8] = [
        &[],
        &[good, message("t", 1, "bad")],
        &[message("..", 0, "bad")],
        &[message("a/b", 0, "bad")],
        &[message("t", u32::MAX, "bad")],
        &[good, with_properties(good, "a\x01\0")],
        &[with_properties(good, &zeros)],
        &[Record { sys_flag: SysFlag(4), ..good }],
    ];
    let mut batch = new_batch();
    for records in illegal {
        batch.append(|buffer| message("t", 0, "good").encode(buffer));
        batch.append(|buffer| records.iter().for_each(|record| record.encode(buffer)));
    }
    for pair in store.replies(batch).chunks(2) {
        assert!(pair[0].is_ok());
        assert_eq!(pair[1].as_ref().unwrap_err().kind(), ErrorKind::Illegal);
    }
    assert_eq!(store.bodies("t", 0), ["good"; 8]);
}

fn a_read_stops_at_each_cap(store: &mut impl Subject) {
    store.try_append(&["0", "1", "2", "3", "4", "5", "6"].map(|body| message("t", 0, body))).unwrap();
    let from_three = || read_from("t", 0, 3);
    for (read, expected) in [
        (from_three(), &["3", "4", "5", "6"][..]),
        (Read { max_count: 3, ..from_three() }, &["3", "4", "5"]),
        (Read { max_scan: 2, ..from_three() }, &["3", "4"]),
        (Read { max_bytes: 2 * 93, ..from_three() }, &["3", "4"]),
        (Read { max_bytes: 0, ..from_three() }, &["3"]),
        (Read { max_count: 0, ..from_three() }, &[]),
    ] {
        let page = store.read(read);
        assert_eq!(bodies(&page.records), expected);
        assert_eq!((page.entries.len(), page.next_offset), (expected.len(), 3 + expected.len() as u64));
    }
}

fn a_read_outside_the_bounds_is_empty(store: &mut impl Subject) {
    store.append(message("t", 0, "x"));
    for (topic, offset, max) in [("t", 1, 1), ("t", u64::MAX, 1), ("../t", 0, 0)] {
        let page = store.read(read_from(topic, 0, offset));
        assert_eq!((page.records.len(), page.next_offset, page.bounds), (0, offset, Bounds { min: 0, max }));
    }
}

fn a_tag_filter_passes_over_other_records(store: &mut impl Subject) {
    let tagged = [("0", "TAGS\x01a"), ("1", ""), ("2", "TAGS\x01a\x02TAGS\x01已经付款了"), ("3", "TAGS\x01a")];
    store.try_append(&tagged.map(|(body, tags)| with_properties(message("t", 0, body), tags))).unwrap();
    let code = i64::from(java_hash("已经付款了"));
    let read = Read { tag_codes: Some([code].into()), ..read_from("t", 0, 0) };

    let page = store.read(read.clone());
    assert_eq!((bodies(&page.records), page.entries[0].tag_code, page.next_offset), (vec!["2".into()], code, 4));
    assert_eq!(store.read(Read { max_count: 1, ..read.clone() }).next_offset, 3);
    let page = store.read(Read { max_scan: 2, ..read });
    assert_eq!((page.records.len(), page.next_offset), (0, 2));
}

fn a_delayed_record_has_its_due_time_as_tag_code(store: &mut impl Subject) {
    let mut tag_code = |topic, id, properties| {
        store.append(with_properties(message(topic, id, "x"), properties));
        store.read(read_from(topic, id, 0)).entries[0].tag_code
    };
    assert_eq!(tag_code("SCHEDULE_TOPIC_XXXX", 1, "TAGS\x01a\x02DELAY\x012"), START_MS + 5000);
    assert_eq!(tag_code("SCHEDULE_TOPIC_XXXX", 17, "DELAY\x0199"), START_MS + 7_200_000);
    assert_eq!(tag_code("t", 0, "TAGS\x01a\x02DELAY\x012"), 97);
}

fn store_times_never_fall_and_can_be_searched(store: &mut impl Subject) {
    for store_ms in [100, 200, 150, 300] {
        store.append(Record { store_ms, ..message("t", 0, "x") });
    }
    let queue = QueueName::new("t", 0);
    for (time, offset, before, at) in [
        (0, 0, None, Some(100)),
        (200, 1, Some(100), Some(200)),
        (201, 3, Some(200), Some(300)),
        (301, 4, Some(300), None),
    ] {
        let position = Reply::Position(TimePosition { offset, at, before });
        assert_eq!(store.ask(Request::Search { queue: queue.clone(), time, now: i64::MAX }), Ok(position));
    }
    assert_eq!(store.ask(Request::StoreTime { queue: queue.clone(), offset: 2 }), Ok(Reply::StoreTime(Some(200))));
    assert_eq!(store.ask(Request::StoreTime { queue, offset: 4 }), Ok(Reply::StoreTime(None)));
    assert_eq!(store.status().earliest_store_ms, Some(100));
}

fn only_the_start_of_a_real_record_is_found_by_offset(store: &mut impl Subject) {
    let mut forged = Vec::new();
    Record { log_offset: 88, ..message("t", 0, "forged") }.encode(&mut forged);
    let real = store.append(message("t", 0, &forged)).into_bytes();
    assert_eq!(store.record(0), Some(real.clone()));
    for offset in [1, 88, real.len() as u64, u64::MAX] {
        assert_eq!(store.record(offset), None);
    }
}

fn keys_are_found_newest_first_within_their_topic_and_time(store: &mut impl Subject) {
    // "Aa" and "BB" have the same hash.
    let keyed = [("t", "0", "KEYS\x01Aa  订单"), ("t", "1", "KEYS\x01BB"), ("u", "2", "KEYS\x01Aa")];
    let keyed = keyed.into_iter().chain([("t", "3", "UNIQ_KEY\x01Aa\x02KEYS\x01Aa")]);
    for ((topic, body, keys), store_ms) in keyed.zip(START_MS + 998..) {
        store.append(Record { store_ms, ..with_properties(message(topic, 0, body), keys) });
    }
    assert_eq!(store.find(key_query("t", "Aa")), ["3", "0"]);
    assert_eq!(store.find(key_query("t", "订单")), ["0"]);
    assert_eq!(store.find(KeyQuery { max_count: 1, ..key_query("t", "Aa") }), ["3"]);
    assert_eq!(store.find(KeyQuery { max_bytes: 0, ..key_query("t", "Aa") }), ["3"]);
    assert_eq!(store.find(KeyQuery { times: START_MS + 998..=START_MS + 1000, ..key_query("t", "Aa") }), ["0"]);
    assert_eq!(store.find(key_query("t", "absent")), [""; 0]);
}

fn a_deleted_topic_starts_again_at_zero(store: &mut impl Restartable) {
    store.try_append(&[with_properties(message("t", 0, "old"), "KEYS\x01k"); 7]).unwrap();
    store.append(message("t", 1, "old"));
    store.append(message("other", 0, "kept"));
    store.ask(Request::DeleteTopic("t".into())).unwrap();
    store.ask(Request::DeleteTopic("..".into())).unwrap();
    assert_eq!(store.append(message("t", 0, "new")).first().queue_offset(), 0);

    assert_eq!(queue_list(&store.restart()), [("other", 0, 0, 1), ("t", 0, 0, 1)]);
    assert_eq!(store.bodies("t", 0), ["new"]);
    assert_eq!((store.record(0), store.find(key_query("t", "k")).len()), (None, 0));
}

fn documents_and_bounds_come_back_at_the_next_start(store: &mut impl Restartable) {
    let mut batch = new_batch();
    let id = batch.id();
    batch.append(|buffer| message("t", 2, "x").encode(buffer));
    batch.push(Request::Save { name: "topics.json", content: "old and long".into() });
    batch.push(Request::Save { name: "topics.json", content: "new".into() });
    assert!(matches!(store.run(batch)[1], Completion::Synced { through, result: Ok(()) } if through == id));

    let recovered = store.restart();
    assert_eq!(queue_list(&recovered), [("t", 2, 0, 1)]);
    assert_eq!(Vec::from_iter(recovered.documents), [("topics.json".into(), "new".into())]);
}

#[test]
fn a_full_memory_store_says_so_until_a_topic_is_deleted() {
    let mut store = BrokerConfig::default().memory_store(2 * 93);
    store.append(message("t", 0, "x"));
    let error = store.try_append(&[message("u", 0, "x"); 2]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("full: 93 of 186 bytes"), "{error}");
    store.ask(Request::DeleteTopic("t".into())).unwrap();
    assert_eq!(store.try_append(&[message("u", 0, "x"); 2]).unwrap().queue_end(), 2);
}

#[test]
fn the_memory_store_drops_what_has_expired() {
    let config = BrokerConfig::default().with_store(StoreConfig::default().with_retention(Duration::from_secs(2)));
    let mut store = config.memory_store(1 << 20);
    store.fill(0..3);
    let mut batch = new_batch();
    batch.append(|buffer| Record { store_ms: START_MS + 3500, ..message("t", 0, "x") }.encode(buffer));
    let Completion::Trimmed(trimmed) = store.run(batch).remove(1) else { panic!("expected a trim") };
    assert_eq!(trimmed, [(QueueName::new("orders", 0), 2)]);
    store.assert_filled(2..3);
}
