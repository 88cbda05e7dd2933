//! Random work, with jobs in any order, failing writes and syncs, and power lost at any point, recovery included.
//!
//! `OGIVE_SEEDS=100000` runs more seeds, and `OGIVE_SEED=7` starts with that one.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use ogive_core::message::Record;
use ogive_core::storage::{Completion, ErrorKind, Recovered, Reply, Request};
use ogive_store::disk::FakeDisk;
use ogive_store::{Job, Options, Store};

use crate::support::*;

const TOPICS: [&str; 3] = ["a", "b", "c"];

#[test]
fn nothing_synced_is_lost_and_nothing_torn_is_served() {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let seeds = (number("OGIVE_SEED").unwrap_or(0)..).take(number("OGIVE_SEEDS").unwrap_or(100) as usize);
    let mut lost = 0;
    for seed in seeds {
        let run = std::panic::catch_unwind(|| World::new(seed).run());
        lost += run.unwrap_or_else(|_| panic!("failed with OGIVE_SEED={seed}"));
    }
    assert!(lost > 0, "the disk never lost an unsynced record");
}

#[test]
fn a_checkpoint_can_be_stopped_at_any_step() {
    // The slots fill a sector of their own, and the keys fill one index file and start another.
    let config = small_files().with_log_file_size(1 << 15).with_index_slots(118).with_index_entries(130);
    let config = config.with_queue_file_size(2000);
    for step in 0.. {
        let mut finished = false;
        for seed in 0..10 {
            let disk = FakeDisk::new(step * 10 + seed);
            let open = || Store::open(options_with(&disk, config.clone())).unwrap().0;
            let mut store = open();
            store.fill(0..100);
            store.close().unwrap();
            let mut store = open();
            store.fill(100..140);
            store.sync().unwrap();

            disk.stop_after(step);
            finished = store.close().is_ok();
            disk.clear_faults();
            // Either the power goes at once, or only the process does and a whole checkpoint comes first.
            if seed % 2 == 0 {
                disk.lose_power();
            }
            open().close().unwrap();
            disk.lose_power();
            open().assert_filled(0..140);
        }
        if finished {
            return assert!(step > 20);
        }
    }
}

/// A message that the store was asked to append.
#[derive(Debug)]
struct Sent {
    topic: &'static str,
    body: Vec<u8>,
    properties: String,
    store_ms: i64,
    /// Its queue id and offset, once it was acknowledged or served.
    place: Option<(u32, u64)>,
    fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// May be there or not.
    Unknown,
    /// Survives the process, but maybe not the power.
    Written,
    Synced,
    /// Refused, deleted for good, or seen to be lost.
    Gone,
}

/// What a batch did that a sync makes certain.
enum Effect {
    Appended(usize),
    Deleted(Vec<usize>),
    /// The document holds how many messages had been sent.
    Saved(usize),
}

struct World {
    random: Rng,
    disk: FakeDisk,
    options: Options,
    retention_ms: i64,
    now_ms: i64,
    sent: Vec<Sent>,
    unsynced: VecDeque<(u64, Effect)>,
    saved: usize,
    lost: u64,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, disk) = (Rng::with_seed(seed), FakeDisk::new(seed));
        let retention_ms = if random.bool() { 20_000 } else { 1 << 40 };
        let config = small_files().with_flush_interval(Duration::from_secs(4)).with_force_clean(false);
        let config = config.with_retention(Duration::from_millis(retention_ms as u64)).with_disk_clean_percent(0);
        let config = config.with_index_slots(300).with_index_entries(60).with_queue_file_size(random.u32(1..60) * 20);
        let options = options_with(&disk, config);
        let (sent, unsynced) = Default::default();
        Self { random, disk, options, retention_ms, now_ms: START_MS, sent, unsynced, saved: 0, lost: 0 }
    }

    fn run(mut self) -> u64 {
        for _ in 0..5 {
            let (mut store, recovered) = self.reopen();
            self.check(&mut store, &recovered);
            self.work(store);
            if self.random.u8(..4) > 0 {
                self.lose_power();
            }
        }
        let (mut store, recovered) = self.reopen();
        self.check(&mut store, &recovered);
        store.close().unwrap();
        let report = ogive_store::verify(self.options.clone()).unwrap();
        assert!(report.is_sound(), "{report:?}");

        // Apache's files alone must tell the same.
        pretend_apache_ran(&self.disk);
        let (mut store, adopted) = Store::open(self.options.clone()).unwrap();
        assert_eq!(adopted.queues(), recovered.queues());
        self.check(&mut store, &adopted);
        self.lost
    }

    fn lose_power(&mut self) {
        self.disk.lose_power();
        self.sent.iter_mut().filter(|sent| sent.fate == Fate::Written).for_each(|sent| sent.fate = Fate::Unknown);
    }

    fn reopen(&mut self) -> (Store, Recovered) {
        self.unsynced.clear();
        self.disk.clear_faults();
        self.disk.set_capacity(1 << 40);
        while self.random.bool() {
            self.disk.stop_after(self.random.u64(..30));
            drop(Store::open(self.options.clone()));
            self.lose_power();
        }
        Store::open(self.options.clone()).unwrap()
    }

    fn work(&mut self, mut store: Store) {
        let mut jobs: Vec<Job> = Vec::new();
        let mut finished = Vec::new();
        let steps = self.random.usize(..150);
        for step in 0..steps {
            self.now_ms += self.random.i64(0..300);
            if step + 15 == steps {
                self.disk.stop_after(self.random.u64(..60));
            }
            match self.random.u8(..100) {
                0..35 => self.submit(&mut store),
                35..60 if !jobs.is_empty() => finished.push(jobs.swap_remove(self.random.usize(..jobs.len())).run()),
                60..85 if !finished.is_empty() => {
                    store.handle_finished(finished.swap_remove(self.random.usize(..finished.len())));
                }
                85..97 => store.tick(self.now_ms),
                97 => self.disk.fail_next_write(),
                98 => self.disk.fail_next_sync(),
                99 => self.disk.set_capacity(if self.random.bool() { 0 } else { 1 << 40 }),
                _ => {}
            }
            jobs.extend(std::iter::from_fn(|| store.poll_job()));
            while let Some(completion) = store.poll_completion() {
                if let Completion::Synced { through, result: Ok(()) } = completion {
                    self.confirm(through);
                }
            }
        }
    }

    fn submit(&mut self, store: &mut Store) {
        let mut batch = new_batch();
        let (id, first) = (batch.id(), self.sent.len());
        for _ in 0..self.random.usize(..4) {
            let sent = self.invent();
            let record = Record { store_ms: sent.store_ms, ..message(sent.topic, self.random.u32(..2), &sent.body) };
            let record = Record { flag: self.sent.len() as i32, ..with_properties(record, &sent.properties) };
            batch.append_records(&[record]).unwrap();
            self.sent.push(sent);
        }
        let doomed = (self.random.u8(..25) == 0).then(|| TOPICS[self.random.usize(..TOPICS.len())]);
        if let Some(topic) = doomed {
            batch.push(Request::DeleteTopic(topic.into()));
        }
        let saves = self.random.u8(..8) == 0;
        if saves {
            batch.push(Request::Save { name: "count.json", content: self.sent.len().to_string().into() });
        }
        if self.random.u8(..3) == 0 {
            batch.request_sync();
        }

        store.submit(batch);
        let Some(Completion::Executed(mut batch)) = store.poll_completion() else { panic!("expected the batch") };
        for (number, reply) in (first..self.sent.len()).zip(batch.replies()) {
            let sent = &mut self.sent[number];
            match reply {
                Ok(Reply::Appended(appended)) => {
                    sent.place = Some((appended.first().queue_id(), appended.first().queue_offset()));
                    sent.fate = Fate::Written;
                    self.unsynced.push_back((id, Effect::Appended(number)));
                }
                Err(error) if error.kind() == ErrorKind::Uncertain => {}
                _ => sent.fate = Fate::Gone,
            }
        }
        if let Some(topic) = doomed {
            let stored = |&number: &usize| self.sent[number].topic == topic && self.sent[number].fate != Fate::Gone;
            let numbers = Vec::from_iter((0..self.sent.len()).filter(stored));
            numbers.iter().for_each(|&number| self.sent[number].fate = Fate::Unknown);
            self.unsynced.push_back((id, Effect::Deleted(numbers)));
        }
        if saves {
            self.unsynced.push_back((id, Effect::Saved(self.sent.len())));
        }
    }

    fn invent(&mut self) -> Sent {
        // Zeros, which a lost write cannot be told from, and properties that span sectors.
        let body = vec![self.random.u8(..3); self.random.usize(..900)];
        let filler = "p".repeat(if self.random.bool() { 1 } else { self.random.usize(1..1200) });
        let properties = format!("KEYS\x01key{}\x02filler\x01{filler}", self.sent.len());
        let topic = TOPICS[self.random.usize(..TOPICS.len())];
        Sent { topic, body, properties, store_ms: self.now_ms, place: None, fate: Fate::Unknown }
    }

    fn confirm(&mut self, through: u64) {
        let covered = self.unsynced.partition_point(|(id, _)| *id <= through);
        for (_, effect) in self.unsynced.drain(..covered) {
            match effect {
                Effect::Appended(number) if self.sent[number].fate == Fate::Written => {
                    self.sent[number].fate = Fate::Synced;
                }
                Effect::Appended(_) => {}
                Effect::Deleted(numbers) => numbers.into_iter().for_each(|number| self.sent[number].fate = Fate::Gone),
                Effect::Saved(count) => self.saved = count,
            }
        }
    }

    fn check(&mut self, store: &mut Store, recovered: &Recovered) {
        let mut served = BTreeMap::new();
        for (name, bounds) in recovered.queues() {
            let page = store.read(read_from(&name.topic, name.id, bounds.min));
            assert_eq!(page.next_offset, bounds.max);
            let mut previous = None;
            for (record, offset) in Record::parse_all(&page.records).map(Result::unwrap).zip(bounds.min..) {
                let (number, place) = (record.flag as usize, (name.id, offset));
                let sent = &self.sent[number];
                assert!(previous.replace(number) < Some(number), "message {number} is out of order");
                assert_eq!((record.topic, record.body, record.queue_offset), (sent.topic, &sent.body[..], offset));
                assert_eq!(record.properties.as_bytes(), sent.properties.as_bytes(), "message {number} is torn");
                assert_eq!(sent.place.unwrap_or(place), place, "message {number} has moved");
                served.insert(number, place);
            }
        }

        let saved =
            recovered.documents().get("count.json").map_or(0, |it| str::from_utf8(it).unwrap().parse().unwrap());
        assert!(saved >= self.saved, "a synced document was lost");
        for (number, sent) in self.sent.iter_mut().enumerate() {
            let place = served.get(&number).copied();
            let expired = sent.store_ms < self.now_ms - self.retention_ms;
            match (sent.fate, place) {
                (Fate::Gone, Some(_)) => panic!("message {number} came back"),
                (Fate::Written | Fate::Synced, None) => assert!(expired, "message {number} was lost"),
                (Fate::Unknown, None) => self.lost += 1,
                _ => {}
            }
            let found = store.find(key_query(sent.topic, &format!("key{number}")));
            assert_eq!(found.len(), usize::from(place.is_some()), "the key of message {number}");
            // Opening syncs what it finds.
            (sent.fate, sent.place) = (if place.is_some() { Fate::Synced } else { Fate::Gone }, place);
        }
    }
}
