//! Whatever has happened to a data directory, opening it gives an error or a store that serves only sound records,
//! and a repair gives a store that takes appends.
//!
//! The input is one byte of flags, then edits of six bytes each: a file, a position, and what to do there.

#![no_main]

use std::path::PathBuf;

use libfuzzer_sys::fuzz_target;
use ogive_core::broker::{BrokerConfig, StoreConfig};
use ogive_core::message::{Properties, Record};
use ogive_core::storage::{Batch, Completion, Error, KeyQuery, Read, Reply, Request};
use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{Options, Store};

const TOPICS: [&str; 2] = ["a", "SCHEDULE_TOPIC_XXXX"];

fuzz_target!(|input: &[u8]| {
    let [flags, edits @ ..] = input else { return };
    let disk = FakeDisk::new(0);
    let sizes = StoreConfig::default().with_log_file_size(4096).with_queue_file_size(100);
    let config = BrokerConfig::default().with_store(sizes.with_index_slots(3).with_index_entries(8));
    let options = Options::new("/data", &config).disk(disk.clone());
    write_history(&options, *flags);
    if flags & 4 != 0 {
        // As Apache's broker does when it starts.
        disk.create("/data/lock".as_ref()).unwrap().write(0, b"lock").unwrap();
    }
    let files = disk.files("/data".as_ref());
    edits.as_chunks().0.iter().take(16).for_each(|edit| apply(&disk, &files, *edit));

    if flags & 8 != 0 {
        let Ok(report) = ogive_store::verify(options.clone()) else { return };
        let cut_at = report.log_damage.map(|_| report.log_end);
        let repaired = match flags & 16 {
            0 => ogive_store::repair(options.clone(), cut_at),
            _ => ogive_store::drop_damaged(options.clone(), |_| ()),
        };
        if repaired.is_ok() {
            assert!(ogive_store::verify(options.clone()).unwrap().log_damage.is_none());
        }
    }
    let Ok((mut store, recovered)) = Store::open(options) else { return };
    for (queue, bounds) in recovered.queues() {
        let mut batch = Batch::new(0);
        batch.push(Request::Search { queue: queue.clone(), time: 9000, now: i64::MAX });
        batch.push(Request::FindKey(KeyQuery::new(queue.topic.clone(), "k")));
        let mut read = Read::new(queue.clone(), bounds.min);
        read.max_count = 99;
        read.max_bytes = 9000;
        batch.push(Request::Read(read));
        for reply in run(&mut store, batch).into_iter().flatten() {
            let records = match reply {
                Reply::Page(page) => page.records,
                Reply::Records(records) => records,
                _ => continue,
            };
            assert!(Record::parse_all(&records).all(|record| record.is_ok()));
        }
    }
    append(&mut store, 99).unwrap();
    drop(store.close());
});

/// A part that a checkpoint covers, then a part that may be synced and may be closed.
fn write_history(options: &Options, flags: u8) {
    let mut store = Store::open(options.clone()).unwrap().0;
    (0..14).for_each(|number| drop(append(&mut store, number).unwrap()));
    store.close().unwrap();
    let mut store = Store::open(options.clone()).unwrap().0;
    (14..24).for_each(|number| drop(append(&mut store, number).unwrap()));
    if flags & 1 != 0 {
        let mut batch = Batch::new(0);
        batch.push(Request::DeleteTopic(TOPICS[1].into()));
        run(&mut store, batch);
    }
    if flags & 2 != 0 {
        store.close().unwrap();
    }
}

fn apply(disk: &FakeDisk, files: &[PathBuf], [file, high, low, action, first, second]: [u8; 6]) {
    let path = &files[usize::from(file) % files.len()];
    let file = disk.create(path).unwrap();
    let position = u64::from(u16::from_be_bytes([high, low])) % (file.size().unwrap() + 1);
    match action % 8 {
        0 => disk.remove(path),
        1 => file.set_size(position),
        2 => file.write(position, &vec![second; usize::from(first).min((file.size().unwrap() - position) as usize)]),
        3 => file.write(position, &[first, second]),
        _ => file.write(position, &[first]),
    }
    .unwrap();
}

fn append(store: &mut Store, number: u8) -> Result<Reply, Error> {
    let topic = TOPICS[usize::from(number.is_multiple_of(3))];
    let body = [number; 300];
    let properties = Properties::new("KEYS\x01k\x02DELAY\x011");
    let record = Record { store_ms: i64::from(number) * 1000, properties, ..Record::new(topic, &body) };
    let mut batch = Batch::new(0);
    batch.append_records(&[record]).unwrap();
    run(store, batch).remove(0)
}

fn run(store: &mut Store, batch: Batch) -> Vec<Result<Reply, Error>> {
    store.submit(batch);
    store.run_jobs();
    let Some(Completion::Executed(mut batch)) = store.poll_completion() else { panic!("the batch comes back first") };
    batch.replies().collect()
}
