//! One test for each rule.

use alloc::format;
use alloc::vec::Vec;
use core::net::{Ipv6Addr, SocketAddr};

use super::tester::{TestedStore, Tester, add_append, bodies};
use crate::message::{Properties, Record, SysFlag, java_hash};
use crate::storage::reader::MAX_KEY_CANDIDATES;
use crate::storage::{Bounds, Error, ErrorKind, KeyQuery, QueueName, Read, Reply, Request, TimePosition};

/// The store time of the records, unless a test chooses another.
const STORE_MS: i64 = 1_767_240_000_000;
/// The size of a record whose topic and body have one byte each.
const SMALL_RECORD_BYTES: usize = Record::MIN_BYTES + 2;
const NOTHING: [&str; 0] = [];

type Test<S> = fn(&mut Tester<S>);

pub(super) fn all<S: TestedStore>() -> [(&'static str, Test<S>); 14] {
    [
        ("each queue counts from zero", queue_offsets),
        ("a stored record differs only in its offsets", stored_bytes),
        ("the records of one append are consecutive", several_records),
        ("a request sees the earlier ones of its batch", order_in_batch),
        ("an illegal append is refused whole, and the others of its batch are stored", illegal_appends),
        ("a read stops at each of its limits", read_limits),
        ("a read outside a queue's bounds is empty", read_outside_bounds),
        ("a tag filter passes over other records", tag_filter),
        ("a delayed record has its due time as its tag code", due_times),
        ("store times never fall, and can be searched", store_times),
        ("only the start of a stored record is found by log offset", log_offsets),
        ("keys are found newest first, within their topic and time", keys),
        ("a deleted topic starts again at zero", deleted_topic),
        ("documents and bounds come back after a restart", restart),
    ]
}

fn queue_offsets(tester: &mut Tester<impl TestedStore>) {
    let queues = [("a", 0), ("a", 1), ("b", 0), ("a", 0)];
    let offsets = queues.map(|(topic, id)| tester.append(&[record(topic, id, "x")]).first().queue_offset());
    tester.compare(offsets, [0, 0, 0, 1]);
    tester.expect(|tester| tester.status().log_end, 4 * SMALL_RECORD_BYTES as u64);
}

fn stored_bytes(tester: &mut Tester<impl TestedStore>) {
    let log_offset = tester.append(&[record("t", 3, "first")]).log_end();
    let host = SocketAddr::from((Ipv6Addr::LOCALHOST, 7));
    let sent = Record {
        born_host: host,
        store_host: host,
        sys_flag: SysFlag::BORN_HOST_V6 | SysFlag::STORE_HOST_V6,
        flag: -1,
        properties: Properties::new("城市\x01上\0海\x02"),
        ..record("t", 3, "订单")
    };
    let appended = tester.append(&[sent]).into_bytes();
    tester.compare(Record::parse(&appended), Ok((Record { queue_offset: 1, log_offset, ..sent }, &[][..])));
    tester.expect(|tester| tester.read(read_from("t", 3, 1)).records, appended);
}

fn several_records(tester: &mut Tester<impl TestedStore>) {
    // In a store with log files of 4 KiB, the second append does not fit the first file.
    let body = "x".repeat(900);
    tester.append(&[record("t", 0, &body); 2]);
    let appended = tester.append(&[record("t", 0, &body); 3]);
    let start = appended.first().log_offset();
    let offsets = appended.records().map(|record| (record.queue_offset(), record.log_offset() - start));
    tester.compare(Vec::from_iter(offsets), [(2, 0), (3, 992), (4, 1984)]);
    tester.expect(|tester| tester.bodies_in("t").len(), 5);
}

fn order_in_batch(tester: &mut Tester<impl TestedStore>) {
    let replies = tester.run(|batch| {
        add_append(batch, &[record("t", 0, "old")]);
        batch.push(Request::Read(read_from("t", 0, 0)));
        batch.push(Request::DeleteTopic("t".into()));
        add_append(batch, &[record("t", 0, "new")]);
    });
    match &replies[..] {
        [Ok(_), Ok(Reply::Page(page)), Ok(_), Ok(_)] => tester.compare(bodies(&page.records), ["old"]),
        other => tester.fail(format_args!("it gave {other:?}")),
    }
    tester.expect(|tester| tester.bodies_in("t"), ["new"]);
}

fn illegal_appends(tester: &mut Tester<impl TestedStore>) {
    let legal = record("t", 0, "refused");
    let zeros = format!("a\x01{}b", "\0".repeat(512));
    let illegal: [&[Record<'_>]; 8] = [
        &[],
        &[legal, Record { queue_id: 1, ..legal }],
        &[Record { topic: "..", ..legal }],
        &[Record { topic: "a/b", ..legal }],
        &[Record { queue_id: u32::MAX, ..legal }],
        &[legal, with_properties(legal, "a\x01\0")],
        &[with_properties(legal, &zeros)],
        &[Record { sys_flag: SysFlag(4), ..legal }],
    ];
    let replies = tester.run(|batch| {
        for records in illegal {
            add_append(batch, &[record("t", 0, "stored")]);
            add_append(batch, records);
        }
    });
    let errors = replies.iter().map(|reply| reply.as_ref().err().map(Error::kind));
    tester.compare(Vec::from_iter(errors), [None, Some(ErrorKind::Illegal)].repeat(8));
    tester.expect(|tester| tester.bodies_in("t"), ["stored"; 8]);
}

fn read_limits(tester: &mut Tester<impl TestedStore>) {
    tester.append(&["0", "1", "2", "3", "4", "5", "6"].map(|body| record("t", 0, body)));
    let from_three = || read_from("t", 0, 3);
    for (read, expected) in [
        (from_three(), &["3", "4", "5", "6"][..]),
        (Read { max_count: 3, ..from_three() }, &["3", "4", "5"]),
        (Read { max_scan: 2, ..from_three() }, &["3", "4"]),
        (Read { max_bytes: 2 * SMALL_RECORD_BYTES, ..from_three() }, &["3", "4"]),
        (Read { max_bytes: 0, ..from_three() }, &["3"]),
        (Read { max_count: 0, ..from_three() }, &[]),
    ] {
        let page = tester.read(read);
        tester.compare(bodies(&page.records), expected);
        tester.compare((page.entries.len(), page.next_offset), (expected.len(), 3 + expected.len() as u64));
    }
}

fn read_outside_bounds(tester: &mut Tester<impl TestedStore>) {
    tester.append(&[record("t", 0, "x")]);
    for (topic, offset, max) in [("t", 1, 1), ("t", u64::MAX, 1), ("../t", 0, 0)] {
        let page = tester.read(read_from(topic, 0, offset));
        tester.compare((page.records.len(), page.next_offset, page.bounds), (0, offset, Bounds { min: 0, max }));
    }
}

fn tag_filter(tester: &mut Tester<impl TestedStore>) {
    let tagged = [("0", "TAGS\x01a"), ("1", ""), ("2", "TAGS\x01a\x02TAGS\x01已经付款了"), ("3", "TAGS\x01a")];
    tester.append(&tagged.map(|(body, tags)| with_properties(record("t", 0, body), tags)));
    let tag_code = i64::from(java_hash("已经付款了"));
    let read = Read { tag_codes: Some([tag_code].into()), ..read_from("t", 0, 0) };

    let page = tester.read(read.clone());
    tester.compare(bodies(&page.records), ["2"]);
    tester.compare((page.entries[0].tag_code, page.next_offset), (tag_code, 4));
    tester.expect(|tester| tester.read(Read { max_count: 1, ..read.clone() }).next_offset, 3);
    let page = tester.read(Read { max_scan: 2, ..read });
    tester.compare((page.records.len(), page.next_offset), (0, 2));
}

fn due_times(tester: &mut Tester<impl TestedStore>) {
    for (topic, id, properties, tag_code) in [
        ("SCHEDULE_TOPIC_XXXX", 1, "TAGS\x01a\x02DELAY\x012", STORE_MS + 5000),
        ("SCHEDULE_TOPIC_XXXX", 17, "DELAY\x0199", STORE_MS + 7_200_000),
        ("t", 0, "TAGS\x01a\x02DELAY\x012", java_hash("a").into()),
    ] {
        tester.append(&[with_properties(record(topic, id, "x"), properties)]);
        let entries = tester.read(read_from(topic, id, 0)).entries;
        tester.compare(entries.first().map(|entry| entry.tag_code), Some(tag_code));
    }
}

fn store_times(tester: &mut Tester<impl TestedStore>) {
    for store_ms in [100, 200, 150, 300] {
        tester.append(&[Record { store_ms, ..record("t", 0, "x") }]);
    }
    let queue = || QueueName::new("t", 0);
    for (time, position) in [
        (0, TimePosition { offset: 0, before: None, at: Some(100) }),
        (200, TimePosition { offset: 1, before: Some(100), at: Some(200) }),
        (201, TimePosition { offset: 3, before: Some(200), at: Some(300) }),
        (301, TimePosition { offset: 4, before: Some(300), at: None }),
    ] {
        let search = Request::Search { queue: queue(), time, now: i64::MAX };
        tester.expect(|tester| tester.ask(search), Reply::Position(position));
    }
    for (offset, store_ms) in [(2, Some(200)), (4, None)] {
        tester.expect(|tester| tester.ask(Request::StoreTime { queue: queue(), offset }), Reply::StoreTime(store_ms));
    }
    tester.expect(|tester| tester.status().earliest_store_ms, Some(100));
}

fn log_offsets(tester: &mut Tester<impl TestedStore>) {
    // The first record's body is a sound record that names the offset at which that body lies.
    const BODY_OFFSET: u64 = 88;
    let mut forged = Vec::new();
    Record { log_offset: BODY_OFFSET, ..record("t", 0, "forged") }.encode(&mut forged);
    let stored = tester.append(&[Record { body: &forged, ..record("t", 0, "") }]).into_bytes();
    tester.expect(|tester| tester.record_at(0), Some(stored.clone()));
    for offset in [1, BODY_OFFSET, stored.len() as u64, u64::MAX] {
        tester.expect(|tester| tester.record_at(offset), None);
    }
}

fn keys(tester: &mut Tester<impl TestedStore>) {
    // "Aa" and "BB" have the same hash.
    let keyed = [
        ("t", "0", "KEYS\x01Aa  订单"),
        ("t", "1", "KEYS\x01BB"),
        ("u", "2", "KEYS\x01Aa"),
        ("t", "3", "UNIQ_KEY\x01Aa\x02KEYS\x01Aa"),
    ];
    for ((topic, body, keys), store_ms) in keyed.into_iter().zip(STORE_MS + 998..) {
        tester.append(&[Record { store_ms, ..with_properties(record(topic, 0, body), keys) }]);
    }
    let query = || KeyQuery::new("t", "Aa");
    for (query, expected) in [
        (query(), &["3", "0"][..]),
        (KeyQuery::new("t", "订单"), &["0"]),
        (KeyQuery { max_count: 1, ..query() }, &["3"]),
        (KeyQuery { max_bytes: 0, ..query() }, &["3"]),
        (KeyQuery { times: STORE_MS + 998..=STORE_MS + 1000, ..query() }, &["0"]),
        (KeyQuery::new("t", "absent"), &[]),
    ] {
        tester.expect(|tester| tester.find(query), expected);
    }

    // A store that ignored the times would give only these later records as its candidates.
    let later = [Record { store_ms: STORE_MS + 60_000, ..with_properties(record("t", 0, "4"), "KEYS\x01Aa") }; 32];
    for _ in 0..MAX_KEY_CANDIDATES.div_ceil(later.len()) {
        tester.append(&later);
    }
    tester.expect(|tester| tester.find(KeyQuery { times: STORE_MS..=STORE_MS + 2000, ..query() }), ["3", "0"]);
}

fn deleted_topic(tester: &mut Tester<impl TestedStore>) {
    tester.append(&[with_properties(record("t", 0, "old"), "KEYS\x01k"); 7]);
    tester.append(&[record("t", 1, "old")]);
    tester.append(&[record("other", 0, "kept")]);
    tester.ask(Request::DeleteTopic("t".into()));
    tester.ask(Request::DeleteTopic("..".into()));
    tester.expect(|tester| tester.append(&[record("t", 0, "new")]).first().queue_offset(), 0);

    let mut queues = tester.restart().queues;
    queues.sort_by(|one, other| one.0.cmp(&other.0));
    tester.compare(queues, ["other", "t"].map(|topic| (QueueName::new(topic, 0), Bounds { min: 0, max: 1 })));
    tester.expect(|tester| tester.bodies_in("t"), ["new"]);
    tester.expect(|tester| tester.record_at(0), None);
    tester.expect(|tester| tester.find(KeyQuery::new("t", "k")), NOTHING);
}

fn restart(tester: &mut Tester<impl TestedStore>) {
    tester.run(|batch| {
        add_append(batch, &[record("t", 2, "x")]);
        batch.push(Request::Save { name: "topics.json", content: "old and long".into() });
        batch.push(Request::Save { name: "topics.json", content: "new".into() });
    });
    let recovered = tester.restart();
    tester.compare(recovered.queues, [(QueueName::new("t", 2), Bounds { min: 0, max: 1 })]);
    tester.compare(recovered.documents, [("topics.json".into(), "new".into())].into());
    tester.compare(recovered.last_store_ms, STORE_MS);
}

fn record<'a>(topic: &'a str, queue_id: u32, body: &'a str) -> Record<'a> {
    Record { queue_id, born_ms: STORE_MS, store_ms: STORE_MS, ..Record::new(topic, body.as_bytes()) }
}

fn with_properties<'a>(record: Record<'a>, properties: &'a str) -> Record<'a> {
    Record { properties: Properties::new(properties), ..record }
}

fn read_from(topic: &str, queue_id: u32, offset: u64) -> Read {
    Read::new(QueueName::new(topic, queue_id), offset)
}
