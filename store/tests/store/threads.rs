//! The store on real files and its own threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ogive_core::broker::BrokerConfig;
use ogive_core::storage::{Completion, Request};
use ogive_store::disk::FakeDisk;
use ogive_store::{ErrorKind, Options, Store, StoreThread};

use crate::support::*;
use crate::watched::Watched;

fn real_options(directory: &tempfile::TempDir) -> Options {
    let config = small_files().with_log_file_size(1 << 16).with_disk_full_percent(100).with_force_clean(false);
    Options::new(directory.path().join("new/data"), &BrokerConfig::default().with_store(config))
}

#[test]
fn closing_completes_every_batch_in_order() {
    let directory = tempfile::tempdir().unwrap();
    let (sender, completions) = mpsc::channel();
    let store = Store::open(real_options(&directory)).unwrap().0;
    let store = StoreThread::spawn(store, move |completion| sender.send(completion).unwrap()).unwrap();
    let submit = |number| {
        let mut batch = new_batch();
        batch.append_records(&[message("t", 0, &numbered(number))]).unwrap();
        batch.request_sync();
        let id = batch.id();
        store.submit(batch);
        id
    };
    let ids = Vec::from_iter((0..300).map(submit));
    store.close().unwrap();

    let (mut executed, mut synced) = (Vec::new(), 0);
    for completion in completions {
        match completion {
            Completion::Executed(batch) => executed.push(batch.id()),
            Completion::Synced { through, result: Ok(()) } if executed.contains(&through) => synced = through,
            other => panic!("unexpected {other:?}"),
        }
    }
    assert_eq!((&executed, synced), (&ids, ids[299]));
    assert!(Store::open(real_options(&directory)).unwrap().0.bodies("t", 0).into_iter().eq((0..300).map(numbered)));
}

#[test]
fn only_a_small_append_or_copy_runs_on_the_callers_thread() {
    let directory = tempfile::tempdir().unwrap();
    let store = StoreThread::spawn(Store::open(real_options(&directory)).unwrap().0, drop).unwrap();
    let append = |body: &str| {
        let mut batch = new_batch();
        batch.append_records(&[message("t", 0, body)]).unwrap();
        batch
    };
    let copy = |log_offset, queue_offset, body: &str| {
        let (mut record, mut bytes) = (message("t", 0, body), Vec::new());
        (record.log_offset, record.queue_offset) = (log_offset, queue_offset);
        record.try_encode(&mut bytes).unwrap();
        let mut batch = new_batch();
        batch.push(Request::Copy(bytes.into()));
        batch
    };
    let (mut synced, mut reading) = (append("synced"), append("reading"));
    synced.request_sync();
    reading.push(Request::Status);
    for batch in [synced, reading, append(&"x".repeat(16 << 10)), copy(0, 0, "first")] {
        assert!(store.try_run(batch).is_err());
    }
    // The store's own thread has it for a moment at each tick.
    let run = |batch: &dyn Fn() -> _| {
        (0..6000).find_map(|_| {
            thread::sleep(Duration::from_millis(10));
            store.try_run(batch()).ok()
        })
    };
    let Some(Completion::Executed(appended)) = run(&|| append("small")) else { panic!() };
    let log_end = appended.log_end().unwrap();
    assert!(store.try_run(copy(log_end, 1, &"x".repeat(16 << 10))).is_err());
    assert!(run(&|| copy(log_end, 1, "copied")).is_some());
    store.close().unwrap();
    assert_eq!(Store::open(real_options(&directory)).unwrap().0.bodies("t", 0), ["small", "copied"]);
}

#[test]
fn the_log_is_flushed_without_being_asked() {
    let directory = tempfile::tempdir().unwrap();
    let store = StoreThread::spawn(Store::open(real_options(&directory)).unwrap().0, drop).unwrap();
    let mut batch = new_batch();
    batch.append_records(&[message("t", 0, "x")]).unwrap();
    store.submit(batch);
    let note = directory.path().join("new/data/ogive/synced");
    let flushed = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        std::fs::read(&note).is_ok_and(|note| note.starts_with(&93u64.to_be_bytes()))
    });
    assert!(flushed);
}

#[test]
fn a_second_store_in_the_same_process_is_refused_until_the_first_is_gone() {
    let directory = tempfile::tempdir().unwrap();
    let first = Store::open(real_options(&directory)).unwrap();
    assert_eq!(Store::open(real_options(&directory)).unwrap_err().kind(), ErrorKind::Locked);
    assert_eq!(ogive_store::repair(real_options(&directory), None).unwrap_err().kind(), ErrorKind::Locked);
    drop(first);
    Store::open(real_options(&directory)).unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn open_files_do_not_grow_with_the_queues() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = Store::open(real_options(&directory)).unwrap().0;
    (0..1000).for_each(|id| drop(store.append(message("t", id, "x"))));
    idle(&mut store, START_MS);
    assert!((0..1000).all(|id| store.bodies("t", id) == ["x"]));

    let targets = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    let root = directory.path().canonicalize().unwrap();
    assert_eq!(targets.filter(|target| target.starts_with(&root)).count(), 9);
}

#[test]
fn a_panic_in_a_worker_ends_the_store_and_reaches_its_owner() {
    let disk = FakeDisk::new(0);
    let panic_on_sync_thread = |_: &Path| assert!(thread::current().name() != Some("ogive-sync"), "planted");
    let store = Store::open(options(&disk).disk(Watched(disk, panic_on_sync_thread))).unwrap().0;
    let (sender, completions) = mpsc::channel();
    let store = StoreThread::spawn(store, move |completion| sender.send(completion).unwrap()).unwrap();
    let mut batch = new_batch();
    batch.append_records(&[message("t", 0, "x")]).unwrap();
    batch.request_sync();
    store.submit(batch);

    let next = || completions.recv_timeout(Duration::from_secs(60));
    assert!(matches!(next(), Ok(Completion::Executed(_))));
    assert!(matches!(next(), Err(RecvTimeoutError::Disconnected)));
    let payload = catch_unwind(AssertUnwindSafe(|| store.close())).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"planted"));
}
