//! Messages to store, and a way to ask either store one thing at a time.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use ogive_core::broker::{BrokerConfig, StoreConfig};
use ogive_core::message::{Properties, Record};
use ogive_core::storage::{
    Appended, Batch, Completion, Cut, Error, KeyQuery, MemoryStore, Page, QueueName, Read, Recovered, Reply, Request,
    Status,
};
use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{Options, Store};

/// 2026-01-01 at 04:00 UTC, an hour at which expired files are deleted.
pub(crate) const START_MS: i64 = 1_767_240_000_000;
pub(crate) const LOG_FILE_SIZE: u64 = 4096;

/// Files so small that a few messages cross their ends.
pub(crate) fn small_files() -> StoreConfig {
    let files = StoreConfig::default().with_log_file_size(LOG_FILE_SIZE as u32).with_queue_file_size(100);
    files.with_index_slots(7).with_index_entries(20)
}

pub(crate) fn options_with(disk: &FakeDisk, config: StoreConfig) -> Options {
    crate::logs::listen();
    Options::new("/data", &BrokerConfig::default().with_store(config)).disk(disk.clone())
}

pub(crate) fn options(disk: &FakeDisk) -> Options {
    options_with(disk, small_files())
}

pub(crate) fn open(disk: &FakeDisk) -> Store {
    Store::open(options(disk)).unwrap().0
}

/// A closed store with `count` messages, and their log offsets.
pub(crate) fn filled(count: u64) -> (FakeDisk, Vec<u64>) {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    let offsets = store.fill(0..count);
    store.close().unwrap();
    (disk, offsets)
}

pub(crate) fn log_file(offset: u64) -> String {
    format!("commitlog/{:020}", offset - offset % LOG_FILE_SIZE)
}

pub(crate) fn list(disk: &FakeDisk, folder: &str) -> Vec<String> {
    disk.list(&Path::new("/data").join(folder)).unwrap()
}

pub(crate) fn read_file(disk: &FakeDisk, path: &str) -> Vec<u8> {
    let file = disk.open(&Path::new("/data").join(path)).unwrap();
    let mut content = vec![0; file.size().unwrap() as usize];
    file.read(0, &mut content).unwrap();
    content
}

pub(crate) fn overwrite(disk: &FakeDisk, path: &str, position: u64, bytes: &[u8]) {
    disk.create(&Path::new("/data").join(path)).unwrap().write(position, bytes).unwrap();
}

pub(crate) fn remove(disk: &FakeDisk, path: &str) {
    disk.remove(&Path::new("/data").join(path)).unwrap();
}

/// Leaves the mark by which the store knows that Apache's broker has run.
pub(crate) fn pretend_apache_ran(disk: &FakeDisk) {
    overwrite(disk, "lock", 0, b"lock");
}

pub(crate) fn message<'a>(topic: &'a str, queue_id: u32, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Record<'a> {
    let host = SocketAddr::from(([127, 0, 0, 1], 10911));
    let record = Record::new(topic, body.as_ref());
    Record { queue_id, born_ms: START_MS, born_host: host, store_ms: START_MS, store_host: host, ..record }
}

pub(crate) fn with_properties<'a>(record: Record<'a>, properties: &'a str) -> Record<'a> {
    Record { properties: Properties::new(properties), ..record }
}

pub(crate) fn bodies(records: &[u8]) -> Vec<String> {
    Record::parse_all(records).map(|record| String::from_utf8(record.unwrap().body.into()).unwrap()).collect()
}

pub(crate) fn new_batch() -> Batch {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    Batch::new(NEXT_ID.fetch_add(1, Ordering::Relaxed))
}

pub(crate) fn read_from(topic: &str, id: u32, offset: u64) -> Read {
    Read::new(QueueName::new(topic, id), offset)
}

pub(crate) fn key_query_within(topic: &str, key: &str, times: RangeInclusive<i64>) -> KeyQuery {
    let mut query = key_query(topic, key);
    query.times = times;
    query
}

pub(crate) fn key_query(topic: &str, key: &str) -> KeyQuery {
    let mut query = KeyQuery::new(topic, key);
    query.max_count = 64;
    query
}

/// Body `number` of the queue that [`Subject::fill`] writes.
pub(crate) fn numbered(number: u64) -> String {
    format!("{number:0500}")
}

pub(crate) trait Subject {
    /// Runs a batch and all that it sets off.
    fn run(&mut self, batch: Batch) -> Vec<Completion>;

    fn replies(&mut self, batch: Batch) -> Vec<Result<Reply, Error>> {
        let Completion::Executed(mut batch) = self.run(batch).remove(0) else { panic!("the batch comes back first") };
        batch.replies().collect()
    }

    fn ask(&mut self, request: Request) -> Result<Reply, Error> {
        let mut batch = new_batch();
        batch.push(request);
        self.replies(batch).remove(0)
    }

    fn try_append(&mut self, records: &[Record<'_>]) -> Result<Appended, Error> {
        let mut batch = new_batch();
        batch.append_records(records).unwrap();
        match self.replies(batch).remove(0)? {
            Reply::Appended(appended) => Ok(appended),
            other => panic!("an append gave {other:?}"),
        }
    }

    fn append(&mut self, record: Record<'_>) -> Appended {
        self.try_append(&[record]).unwrap()
    }

    /// Appends to queue 0 of `orders` a message for each number, a second apart and with the key `key<number>`.
    /// Gives their log offsets.
    fn fill(&mut self, numbers: std::ops::Range<u64>) -> Vec<u64> {
        let append = |number| {
            let (body, key) = (numbered(number), format!("KEYS\x01key{number}"));
            let record = Record { store_ms: START_MS + number as i64 * 1000, ..message("orders", 0, &body) };
            self.append(with_properties(record, &key)).first().log_offset()
        };
        numbers.map(append).collect()
    }

    /// Checks that the queue and the index hold exactly what `fill` wrote for `numbers`.
    #[track_caller]
    fn assert_filled(&mut self, numbers: std::ops::Range<u64>) {
        let page = self.read(read_from("orders", 0, numbers.start));
        assert_eq!(page.bounds.min..page.bounds.max, numbers);
        assert!(bodies(&page.records).into_iter().eq(numbers.clone().map(numbered)));
        for number in 0..numbers.end + 10 {
            let expected = Vec::from_iter(numbers.contains(&number).then(|| numbered(number)));
            assert_eq!(self.find(key_query("orders", &format!("key{number}"))), expected, "key{number}");
        }
    }

    fn sync(&mut self) -> Result<(), Error> {
        let mut batch = new_batch();
        batch.request_sync();
        let synced = |completion| if let Completion::Synced { result, .. } = completion { Some(result) } else { None };
        self.run(batch).into_iter().find_map(synced).expect("a sync was asked for")
    }

    fn read(&mut self, read: Read) -> Page {
        let Reply::Page(page) = self.ask(Request::Read(read)).unwrap() else { panic!("a read gives a page") };
        page
    }

    fn bodies(&mut self, topic: &str, id: u32) -> Vec<String> {
        let min = self.read(read_from(topic, id, u64::MAX)).bounds.min;
        bodies(&self.read(read_from(topic, id, min)).records)
    }

    fn find(&mut self, query: KeyQuery) -> Vec<String> {
        let Reply::Records(records) = self.ask(Request::FindKey(query)).unwrap() else { panic!("expected records") };
        bodies(&records)
    }

    fn record(&mut self, log_offset: u64) -> Option<Bytes> {
        let Reply::Record(record) = self.ask(Request::Record(log_offset)).unwrap() else { panic!("expected a record") };
        record
    }

    fn cut(&mut self, offset: u64) -> Result<Cut, Error> {
        let Reply::Cut(cut) = self.ask(Request::Cut { offset })? else { panic!("expected a cut") };
        Ok(cut)
    }

    fn status(&mut self) -> Status {
        let Reply::Status(status) = self.ask(Request::Status).unwrap() else { panic!("expected a status") };
        status
    }
}

impl Subject for Store {
    fn run(&mut self, batch: Batch) -> Vec<Completion> {
        self.submit(batch);
        self.run_jobs();
        std::iter::from_fn(|| self.poll_completion()).collect()
    }
}

impl Subject for MemoryStore {
    fn run(&mut self, batch: Batch) -> Vec<Completion> {
        self.submit(batch).collect()
    }
}

/// Lets enough ticks pass at `unix_ms` for a checkpoint and a round of retention.
pub(crate) fn idle(store: &mut Store, unix_ms: i64) {
    for _ in 0..22 {
        store.tick(unix_ms);
        store.run_jobs();
    }
}

/// Lets as many ticks pass at `unix_ms` as retention needs to believe that the clock has jumped there.
pub(crate) fn idle_an_hour(store: &mut Store, unix_ms: i64) {
    (0..7200).for_each(|_| store.tick(unix_ms));
    idle(store, unix_ms);
}

pub(crate) fn queue_list(recovered: &Recovered) -> Vec<(&str, u32, u64, u64)> {
    recovered.queues().iter().map(|(name, bounds)| (&*name.topic, name.id, bounds.min, bounds.max)).collect()
}
