//! Failed writes and syncs, and what waits for a sync.

use ogive_core::storage::{Completion, ErrorKind, Request};
use ogive_store::Store;
use ogive_store::disk::{Disk, FakeDisk};

use crate::support::*;

fn append_error(store: &mut Store) -> ErrorKind {
    store.try_append(&[message("orders", 0, &numbered(999)); 3]).unwrap_err().kind()
}

#[test]
fn a_failed_write_is_uncertain_and_later_appends_are_refused_until_the_disk_is_back() {
    for seed in 0..20 {
        let disk = FakeDisk::new(seed);
        let mut store = open(&disk);
        store.fill(0..2);
        disk.fail_next_write();
        assert_eq!(append_error(&mut store), ErrorKind::Uncertain);
        assert_eq!(append_error(&mut store), ErrorKind::Unavailable);
        store.assert_filled(0..2);

        store.tick(START_MS);
        store.run_jobs();
        store.fill(2..3);
        drop(store);
        open(&disk).assert_filled(0..3);
    }
}

#[test]
fn a_full_disk_serves_reads_and_takes_appends_again_when_space_returns() {
    let disk = FakeDisk::new(0);
    let config = small_files().with_disk_full_percent(100).with_force_clean(false);
    let mut store = Store::open(options_with(&disk, config)).unwrap().0;
    store.fill(0..10);
    disk.set_capacity(0);
    assert_eq!(append_error(&mut store), ErrorKind::Uncertain);
    idle(&mut store, START_MS);
    assert_eq!(append_error(&mut store), ErrorKind::Unavailable);
    assert!(store.status().refusal.unwrap().to_string().contains("no storage space"));
    store.assert_filled(0..10);

    disk.set_capacity(1 << 30);
    idle(&mut store, START_MS);
    store.fill(10..20);
    store.close().unwrap();
    open(&disk).assert_filled(0..20);
}

#[test]
fn a_store_that_died_on_a_full_disk_opens_there_and_serves_reads() {
    let (disk, _) = filled(2);
    // The unsynced tail spans files, whose unused ends take no space.
    let mut store = open(&disk);
    for _ in 0..3 {
        store.append(message("large", 0, &[7; 2500]));
    }
    store.fill(2..4);
    drop(store);
    disk.set_capacity(0);
    open(&disk).assert_filled(0..4);
}

#[test]
fn a_failed_sync_leaves_no_hole_before_later_acknowledged_records() {
    for restart in [false, true] {
        let disk = FakeDisk::new(0);
        let mut store = open(&disk);
        store.fill(0..1);
        store.sync().unwrap();
        store.fill(1..4);
        disk.fail_next_sync();
        assert_eq!(store.sync().unwrap_err().kind(), ErrorKind::Uncertain);
        assert_eq!(append_error(&mut store), ErrorKind::Unavailable);

        if restart {
            drop(store);
            store = open(&disk);
        }
        store.tick(START_MS);
        store.run_jobs();
        store.fill(4..5);
        store.sync().unwrap();
        disk.lose_power();
        open(&disk).assert_filled(0..5);
    }
}

#[test]
fn appends_stay_refused_until_a_restart_if_a_failed_sync_lost_pages() {
    let (disk, _) = filled(1);
    let mut store = open(&disk);
    let offset = store.fill(1..4)[1];
    disk.fail_next_sync();
    store.sync().unwrap_err();
    // The kernel counts those pages as clean, so it is free to drop them.
    overwrite(&disk, &log_file(offset), offset, &[0; 512]);

    idle(&mut store, START_MS);
    assert_eq!(append_error(&mut store), ErrorKind::Unavailable);
    let refusal = store.status().refusal.unwrap().to_string();
    assert!(refusal.contains("a failed sync lost data") && refusal.contains(&format!("byte {offset} ")), "{refusal}");
    drop(store);
    open(&disk).assert_filled(0..2);
}

#[test]
fn a_tail_is_written_again_up_to_its_last_byte() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    let body = "x".repeat(408);
    let end = store.append(message("orders", 0, &body)).log_end();
    assert_eq!(end + 8, 513, "the last byte of the end marker has a sector to itself");
    store.append(message("large", 0, &[7; 3900]));
    drop(store);
    // The store's own sync would fail at the folder, and never get to this file.
    disk.fail_next_sync();
    disk.sync(&[format!("/data/{}", log_file(0)).into()]).unwrap_err();

    drop(open(&disk));
    disk.lose_power();
    assert_eq!(open(&disk).bodies("large", 0).len(), 1);
}

#[test]
fn a_document_that_could_not_be_saved_is_saved_later() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    let mut batch = new_batch();
    batch.push(Request::Save { name: "topics.json", content: "new".into() });
    disk.fail_next_write();
    assert!(matches!(store.run(batch)[1], Completion::Synced { result: Err(_), .. }));
    store.tick(START_MS);
    store.run_jobs();
    assert_eq!(read_file(&disk, "config/topics.json"), b"new");
}

#[test]
fn a_close_that_cannot_write_says_so_and_leaves_the_directory_to_recovery() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.fill(0..3);
    disk.set_capacity(0);
    assert_eq!(store.close().unwrap_err().kind(), ogive_store::ErrorKind::Io(std::io::ErrorKind::StorageFull));
    assert!(list(&disk, "").contains(&"abort".into()));
    open(&disk).assert_filled(0..3);
}

#[test]
fn batches_run_during_a_sync_and_share_the_next() {
    let mut store = open(&FakeDisk::new(0));
    let submit = |store: &mut Store| {
        let mut batch = new_batch();
        batch.append_records(&[message("t", 0, "x")]).unwrap();
        batch.request_sync();
        let id = batch.id();
        store.submit(batch);
        assert!(matches!(store.poll_completion(), Some(Completion::Executed(_))));
        id
    };
    let first = submit(&mut store);
    let sync = store.poll_job().unwrap();
    let [_, last] = [submit(&mut store), submit(&mut store)];
    assert_eq!(store.bodies("t", 0).len(), 3);

    store.handle_finished(sync.run());
    store.run_jobs();
    let synced = std::iter::from_fn(|| store.poll_completion()).map(|completion| match completion {
        Completion::Synced { through, result: Ok(()) } => through,
        other => panic!("unexpected {other:?}"),
    });
    assert_eq!(Vec::from_iter(synced), [first, last]);
}

#[test]
fn an_idle_store_has_no_work() {
    let mut store = open(&FakeDisk::new(0));
    store.fill(0..3);
    idle(&mut store, START_MS);
    for _ in 0..50 {
        store.tick(START_MS);
        assert!(store.poll_job().is_none());
    }
}

#[test]
fn a_directory_that_a_failed_first_start_left_unsynced_survives_a_power_loss() {
    for seed in 0..20 {
        let disk = FakeDisk::new(seed);
        disk.fail_next_sync();
        Store::open(options(&disk)).unwrap_err();
        let mut store = open(&disk);
        store.fill(0..2);
        store.close().unwrap();
        disk.lose_power();
        open(&disk).assert_filled(0..2);
    }
}

#[test]
fn a_document_that_a_restart_has_seen_survives_a_power_loss() {
    for (step, seed) in (0..8).flat_map(|step| (0..8).map(move |seed| (step, seed))) {
        let disk = FakeDisk::new(seed);
        let mut store = open(&disk);
        disk.stop_after(step);
        store.ask(Request::Save { name: "topics.json", content: "new".into() }).unwrap();
        drop(store);
        disk.clear_faults();
        let seen = Store::open(options(&disk)).unwrap().1.documents().clone();
        disk.lose_power();
        assert_eq!(Store::open(options(&disk)).unwrap().1.documents(), &seen);
    }
}
