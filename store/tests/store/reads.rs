//! Reads on the store's reader threads. A test holds one up just before it opens a file, and acts meanwhile.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ogive_core::storage::{Batch, Completion, Reply, Request};
use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{Options, Store, StoreThread};

use crate::support::*;
use crate::watched::Watched;

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const READER: &str = "ogive-read";

/// Where threads are to be held up. Each place holds one thread, once.
#[derive(Clone, Default)]
struct Holds(Arc<Mutex<Vec<Place>>>);

struct Place {
    thread: &'static str,
    folder: &'static str,
    reached: Sender<()>,
    released: Receiver<()>,
}

/// Dropping this lets the thread go on.
struct Hold {
    reached: Receiver<()>,
    _release: Sender<()>,
}

struct Rig {
    disk: FakeDisk,
    holds: Holds,
    store: StoreThread,
    completions: Receiver<Completion>,
}

impl Holds {
    fn add(&self, thread: &'static str, folder: &'static str) -> Hold {
        let (reached_sender, reached) = mpsc::channel();
        let (release, released) = mpsc::channel();
        self.0.lock().unwrap().push(Place { thread, folder, reached: reached_sender, released });
        Hold { reached, _release: release }
    }

    fn pass(&self, path: &Path) {
        let is_here = |place: &mut Place| {
            thread::current().name() == Some(place.thread) && path.starts_with(Path::new("/data").join(place.folder))
        };
        let place = self.0.lock().unwrap().extract_if(.., is_here).next();
        if let Some(place) = place
            && place.reached.send(()).is_ok()
        {
            place.released.recv().unwrap_err();
        }
    }
}

impl Hold {
    fn wait(&self) {
        self.reached.recv_timeout(PATIENCE).unwrap();
    }
}

impl Rig {
    /// A store whose files have `count` messages, and their log offsets.
    fn filled(count: u64) -> (Self, Vec<u64>) {
        let (disk, offsets) = filled(count);
        (Self::start(disk, Holds::default(), |_| ()), offsets)
    }

    fn start(disk: FakeDisk, holds: Holds, prepare: impl FnOnce(&mut Store)) -> Self {
        let watching = holds.clone();
        let watched = Watched(disk.clone(), move |path: &Path| watching.pass(path));
        let mut store = Store::open(lasting_options(&disk).disk(watched)).unwrap().0;
        prepare(&mut store);
        let (sender, completions) = mpsc::channel();
        let store = StoreThread::spawn(store, move |completion| drop(sender.send(completion))).unwrap();
        Self { disk, holds, store, completions }
    }

    /// Begins a read, and holds it up at its first file in `folder`.
    fn hold_read(&self, folder: &'static str, request: Request) -> Hold {
        let thread = if matches!(request, Request::FindKey(_)) { "ogive-search" } else { READER };
        let hold = self.holds.add(thread, folder);
        self.store.submit_read(batch_of(request));
        hold.wait();
        hold
    }

    fn next(&self) -> Completion {
        let is_wanted = |completion: &Completion| !matches!(completion, Completion::Synced { .. });
        std::iter::repeat_with(|| self.completions.recv_timeout(PATIENCE).unwrap()).find(is_wanted).unwrap()
    }

    /// Runs a batch, which must come back before any read does.
    fn run(&self, batch: Batch) {
        self.store.submit(batch);
        let Completion::Executed(mut batch) = self.next() else { panic!("expected the batch") };
        assert!(batch.replies().all(|reply| reply.is_ok()));
    }

    fn append(&self, topic: &str, body: &str) {
        let mut batch = new_batch();
        batch.append_records(&[message(topic, 0, body)]).unwrap();
        self.run(batch);
    }
}

/// Nothing expires, whatever the date.
fn lasting_options(disk: &FakeDisk) -> Options {
    options_with(disk, small_files().with_retention(Duration::MAX))
}

fn batch_of(request: Request) -> Batch {
    let mut batch = new_batch();
    batch.push(request);
    batch
}

fn orders_from(offset: u64) -> Request {
    Request::Read(read_from("orders", 0, offset))
}

/// The bodies that a read has brought, with no record taken for damaged.
fn found(completion: Completion) -> Vec<String> {
    let Completion::Read(mut batch) = completion else { panic!("expected a read, not {completion:?}") };
    assert_eq!(batch.take_bad_records(), []);
    match batch.replies().next().unwrap().unwrap() {
        Reply::Page(page) => bodies(&page.records),
        Reply::Records(records) | Reply::Record(Some(records)) => bodies(&records),
        other => panic!("a read gave {other:?}"),
    }
}

fn all_numbered(numbers: impl Iterator<Item = u64>) -> Vec<String> {
    numbers.map(numbered).collect()
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let step = Duration::from_millis(10);
    let mut steps = 0..PATIENCE.as_millis() / step.as_millis();
    while !is_done() {
        steps.next().expect("it never happened");
        thread::sleep(step);
    }
}

#[test]
fn reads_that_keep_every_reader_waiting_hold_up_neither_an_append_nor_its_delivery() {
    let (rig, offsets) = Rig::filled(10);
    let held = [
        (rig.hold_read("consumequeue", orders_from(8)), 8..10),
        (rig.hold_read("commitlog", orders_from(0)), 0..10),
        (rig.hold_read("commitlog", orders_from(9)), 9..10),
        (rig.hold_read("index", Request::FindKey(key_query("orders", "key3"))), 3..4),
        (rig.hold_read("commitlog", Request::Record(offsets[5])), 5..6),
    ];
    rig.append("news", "just written");
    rig.store.submit_read(batch_of(Request::Read(read_from("news", 0, 0))));
    assert_eq!(found(rig.next()), ["just written"]);

    for (hold, numbers) in held.into_iter().rev() {
        drop(hold);
        assert_eq!(found(rig.next()), all_numbered(numbers));
    }
}

#[test]
fn searches_run_one_at_a_time_and_hold_up_no_other_read() {
    let (rig, _) = Rig::filled(10);
    let search = |number| Request::FindKey(key_query("orders", &format!("key{number}")));
    let hold = rig.hold_read("index", search(0));
    (1..8).for_each(|number| rig.store.submit_read(batch_of(search(number))));
    rig.store.submit_read(batch_of(orders_from(9)));
    assert_eq!(found(rig.next()), [numbered(9)]);
    drop(hold);
    assert_eq!(Vec::from_iter((0..8).flat_map(|_| found(rig.next()))), all_numbered(0..8));
}

#[test]
fn a_read_sees_entries_in_the_files_and_in_memory() {
    let (rig, _) = Rig::filled(10);
    rig.append("orders", &numbered(10));
    rig.store.submit_read(batch_of(orders_from(7)));
    assert_eq!(found(rig.next()), all_numbered(7..11));
}

#[test]
fn only_a_small_read_of_what_was_just_written_runs_on_the_callers_thread() {
    let (rig, _) = Rig::filled(10);
    (10..50).for_each(|number| rig.append("orders", &numbered(number)));
    let mut in_files = read_from("orders", 0, 9);
    in_files.max_count = 1;
    for (request, numbers) in [(Request::Read(in_files), 9..10), (orders_from(10), 10..50)] {
        assert!(rig.store.read_or_submit(batch_of(request)).is_none());
        assert_eq!(found(rig.next()), all_numbered(numbers));
    }
    // The store's own thread has it for a moment at each tick.
    wait_until(|| rig.store.read_or_submit(batch_of(orders_from(48))).map(found) == Some(all_numbered(48..50)));
}

#[test]
fn a_read_that_a_deletion_meets_sees_only_the_new_topic() {
    let (rig, _) = Rig::filled(10);
    let hold = rig.hold_read("commitlog", orders_from(0));
    rig.run(batch_of(Request::DeleteTopic("orders".into())));
    rig.append("orders", "new");
    drop(hold);
    assert_eq!(found(rig.next()), ["new"]);
}

#[test]
fn a_read_that_a_cut_meets_sees_the_log_after_it() {
    for folder in ["consumequeue", "commitlog"] {
        let (rig, offsets) = Rig::filled(10);
        let hold = rig.hold_read(folder, orders_from(2));
        rig.run(batch_of(Request::Cut { offset: offsets[4] }));
        rig.append("orders", "in the place of 4");
        drop(hold);
        assert_eq!(found(rig.next()), [numbered(2), numbered(3), "in the place of 4".into()]);
        assert!(!list(&rig.disk, "ogive").contains(&"rebuild-queues".into()));
    }
}

#[test]
fn files_that_retention_removes_under_a_read_are_not_taken_for_lost() {
    let (rig, _) = Rig::filled(40);
    let holds = ["consumequeue", "commitlog"].map(|folder| rig.hold_read(folder, orders_from(0)));
    rig.disk.set_capacity(rig.disk.usage("/".as_ref()).unwrap().used_bytes * 100 / 88);
    assert!(matches!(rig.next(), Completion::Trimmed(_)));
    wait_until(|| !list(&rig.disk, "consumequeue/orders/0").contains(&format!("{:020}", 0)));
    drop(holds);
    let reads = std::iter::repeat_with(|| rig.next()).filter(|it| !matches!(it, Completion::Trimmed(_)));
    assert_eq!(reads.take(2).flat_map(found).count(), 0);
    assert!(!list(&rig.disk, "ogive").contains(&"rebuild-queues".into()));
}

#[test]
fn entries_that_are_really_lost_fail_the_read_and_are_rebuilt() {
    let (rig, _) = Rig::filled(10);
    rig.disk.lose("/data/consumequeue/orders".as_ref());
    rig.store.submit_read(batch_of(orders_from(0)));
    let Completion::Read(mut batch) = rig.next() else { panic!("expected the read") };
    assert!(batch.replies().next().unwrap().unwrap_err().to_string().contains("has lost entries"));
    assert!(list(&rig.disk, "ogive").contains(&"rebuild-queues".into()));
}

#[test]
fn a_read_ends_although_a_removal_meets_every_attempt() {
    let (rig, _) = Rig::filled(10);
    let mut hold = rig.hold_read("commitlog", orders_from(9));
    for attempt in 1..=3 {
        rig.append("other", "x");
        rig.run(batch_of(Request::DeleteTopic("other".into())));
        // The last attempt uses the store's own file, but opens the queue's as any other does.
        hold = rig.holds.add(READER, if attempt < 3 { "commitlog" } else { "consumequeue" });
        hold.wait();
    }
    let mut append = new_batch();
    append.append_records(&[message("other", 0, "x")]).unwrap();
    assert!(rig.store.try_run(append).is_err(), "the last attempt has the store to itself");
    drop(hold);
    assert_eq!(found(rig.next()), [numbered(9)]);
}

#[test]
fn a_checkpoint_under_a_read_neither_hides_nor_repeats_a_record() {
    let holds = Holds::default();
    let checkpoint = holds.add("ogive-maintain", "consumequeue");
    let rig = Rig::start(FakeDisk::new(0), holds, |store| {
        for numbers in [0..4, 4..8] {
            store.run_jobs();
            numbers
                .for_each(|it| drop(store.append(with_properties(message("orders", 0, &numbered(it)), "KEYS\x01k"))));
            (0..20).for_each(|_| store.tick(START_MS));
        }
    });
    checkpoint.wait();
    let search = rig.hold_read("index", Request::FindKey(key_query("orders", "k")));
    let read = rig.hold_read("consumequeue", orders_from(0));
    let before = read_file(&rig.disk, "ogive/checkpoint.json");
    drop(checkpoint);
    wait_until(|| read_file(&rig.disk, "ogive/checkpoint.json") != before);
    drop(search);
    assert_eq!(found(rig.next()), all_numbered((0..8).rev()));
    drop(read);
    assert_eq!(found(rig.next()), all_numbered(0..8));
}

#[test]
fn keys_that_searches_have_shared_reach_the_files() {
    let disk = FakeDisk::new(0);
    let options = || options_with(&disk, small_files().with_retention(Duration::MAX).with_index_entries(10_000));
    let (sender, completions) = mpsc::channel();
    let store = StoreThread::spawn(Store::open(options()).unwrap().0, move |it| drop(sender.send(it))).unwrap();
    let rig = Rig { disk: disk.clone(), holds: Holds::default(), store, completions };
    let others = Vec::from_iter((0..400).map(|key| key.to_string())).join(" ");
    for number in 0..7 {
        let mut batch = new_batch();
        let (body, properties) = (numbered(number), format!("KEYS\x01k {others}"));
        batch.append_records(&[with_properties(message("orders", 0, &body), &properties)]).unwrap();
        rig.run(batch);
        rig.store.submit_read(batch_of(Request::FindKey(key_query("orders", "k"))));
        assert_eq!(found(rig.next()), all_numbered((0..=number).rev()));
    }
    rig.store.close().unwrap();
    assert_eq!(Store::open(options()).unwrap().0.find(key_query("orders", "k")), all_numbered((0..7).rev()));
}

#[test]
fn closing_completes_the_reads_that_run_and_those_that_wait() {
    let (rig, _) = Rig::filled(10);
    let holds = [(); 4].map(|()| rig.hold_read("commitlog", orders_from(9)));
    rig.store.submit_read(batch_of(orders_from(9)));
    let closing = thread::spawn(move || rig.store.close());
    assert_eq!(Store::open(lasting_options(&rig.disk)).unwrap_err().kind(), ogive_store::ErrorKind::Locked);
    drop(holds);
    closing.join().unwrap().unwrap();
    assert_eq!(Vec::from_iter(rig.completions.into_iter().flat_map(found)), vec![numbered(9); 5]);
}

#[test]
fn a_panic_in_a_reader_ends_the_store_and_reaches_its_owner() {
    let (disk, _) = filled(10);
    let panic_on_reader = |_: &Path| assert!(thread::current().name() != Some(READER), "planted");
    let store = Store::open(lasting_options(&disk).disk(Watched(disk, panic_on_reader))).unwrap().0;
    let (sender, completions) = mpsc::channel();
    let store = StoreThread::spawn(store, move |completion| sender.send(completion).unwrap()).unwrap();
    store.submit_read(batch_of(orders_from(0)));

    assert!(matches!(completions.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected)));
    let payload = catch_unwind(AssertUnwindSafe(|| store.close())).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"planted"));
}

#[test]
fn a_read_that_a_panic_meets_does_not_report_an_empty_queue() {
    let (disk, _) = filled(10);
    let holds = Holds::default();
    let hold = holds.add(READER, "commitlog");
    let watched = Watched(disk.clone(), move |path: &Path| {
        assert!(thread::current().name() != Some("writer"), "planted");
        holds.pass(path);
    });
    let (sender, completions) = mpsc::channel();
    let store = Store::open(lasting_options(&disk).disk(watched)).unwrap().0;
    let store = StoreThread::spawn(store, move |completion| drop(sender.send(completion))).unwrap();
    let mut reads = batch_of(orders_from(9));
    reads.push(orders_from(0));
    store.submit_read(reads);
    hold.wait();

    // The store's own thread learns of a panic on this one only at its next tick.
    let write = || {
        wait_until(|| {
            let mut append = new_batch();
            append.append_records(&[message("orders", 0, "x")]).unwrap();
            store.try_run(append).is_ok()
        });
    };
    let writer = thread::Builder::new().name("writer".into());
    thread::scope(|scope| writer.spawn_scoped(scope, write).unwrap().join().unwrap_err());
    drop(hold);
    assert!(matches!(completions.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected)));
}

#[test]
fn near_records_are_read_with_what_lies_between_them_and_far_ones_alone() {
    for (gap_bytes, is_read_whole) in [(3_000, true), (10_000, false)] {
        let disk = FakeDisk::new(0);
        let mut store = Store::open(options_with(&disk, small_files().with_log_file_size(1 << 20))).unwrap().0;
        for number in 0..40 {
            store.fill(number..number + 1);
            store.append(message("other", 0, &"x".repeat(gap_bytes)));
        }
        let before = disk.bytes_read();
        let records = store.read(read_from("orders", 0, 0)).records;
        assert_eq!(bodies(&records), all_numbered(0..40));
        assert_eq!(disk.bytes_read() - before > records.len() as u64, is_read_whole);
    }
}

#[test]
fn a_search_by_key_reads_little_more_of_the_index_than_it_needs() {
    const COUNT: u64 = 1000;
    const INDEX_ENTRY_BYTES: u64 = 20;
    let disk = FakeDisk::new(0);
    let config = || small_files().with_log_file_size(1 << 20).with_queue_file_size(20_000).with_index_entries(10_000);
    let open = || Store::open(options_with(&disk, config())).unwrap().0;
    let mut store = open();
    // "Aa" and "BB" have the same hash.
    store.append(with_properties(message("orders", 0, "rare"), "KEYS\x01Aa"));
    store.try_append(&vec![with_properties(message("orders", 0, "common"), "KEYS\x01BB"); COUNT as usize]).unwrap();
    store.close().unwrap();

    let mut store = open();
    let mut newest = key_query("orders", "BB");
    newest.max_count = 2;
    let before = disk.bytes_read();
    assert_eq!(store.find(newest), ["common"; 2]);
    assert!(disk.bytes_read() - before < COUNT * INDEX_ENTRY_BYTES / 10);
    assert_eq!(store.find(key_query("orders", "Aa")), ["rare"]);
}
